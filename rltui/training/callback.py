"""Passes each logged row to the `callback` of `rltui.train`."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from rltui.errors import InputError
from rltui.training.recorder import RowListener


class CallbackListener:
    def __init__(self, callback: Callable[[dict[str, Any]], object] | None) -> None:
        if not (callback is None or callable(callback)):
            raise InputError(f"callback must be a function of one row, not a {type(callback).__name__}.")
        self._callback = callback

    @contextmanager
    def listen(self, request_stop: Callable[[], None]) -> Iterator[list[RowListener]]:
        """Yield the listeners for `run_training`. The callback's error is raised on exit, after the save."""
        errors: list[Exception] = []

        def pass_row(table: str, row: Mapping[str, float]) -> None:
            if errors or not self._callback:
                return
            try:
                result = self._callback({**row, "table": table})
            except Exception as error:
                errors.append(error)
                result = False
            if result is False or result is np.False_:
                request_stop()

        yield [pass_row] if self._callback else []
        if errors:
            raise errors[0]
