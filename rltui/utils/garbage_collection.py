"""Disabling the garbage collector during startup, when nearly every new object stays alive."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def defer_garbage_collection() -> Iterator[None]:
    """Disable collection until the block ends, or until `resume_garbage_collection` is called in it."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def resume_garbage_collection() -> None:
    if not gc.isenabled():
        # Otherwise each full collection traverses every imported module, delaying a key press by about 50 ms.
        gc.freeze()
        gc.enable()
