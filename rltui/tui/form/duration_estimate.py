"""Estimating, while the form is idle, how long its run would train."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from textual.dom import DOMNode
from textual.worker import Worker

from rltui.config.schema import Config
from rltui.envs.info import EnvInfo
from rltui.errors import InputError, TrainingError
from rltui.runs.store import RunStore
from rltui.tui.workers import run_in_thread

IDLE_SECONDS = 2.0
MIN_SHOWN_SECONDS = 60


async def describe_duration(config: Config, env: EnvInfo, store: RunStore) -> str | None:
    """Return text such as "2 h 10 min", "" for a short run, or None if another run would skew the timing."""
    # Deferred: the first paint does not need them.
    from rltui.launch.duration import estimate_training_seconds, format_estimate, may_run_long
    from rltui.launch.preflight import PreflightChecker

    if not may_run_long(config, env):
        return ""
    if any(snapshot.status == "running" for snapshot in store.list_runs().snapshots):
        return None
    seconds = await estimate_training_seconds(*await PreflightChecker(store.path).check_config(config))
    return format_estimate(seconds) if seconds and seconds >= MIN_SHOWN_SECONDS else ""


class DurationEstimator:
    """An estimate trains a temporary run for a few seconds, so a config with user code gets none."""

    def __init__(self, owner: DOMNode, store: RunStore, on_finish: Callable[[], None]) -> None:
        self._owner, self._store, self._on_finish = owner, store, on_finish
        self._texts_by_config: dict[str, str] = {}
        self._pending_key: str | None = None
        self._worker: Worker[None] | None = None

    def get_text(self, config: Config | None) -> str:
        return self._texts_by_config.get(_make_key(config), "") if config else ""

    def request_estimate(self, config: Config | None, env: EnvInfo | None) -> None:
        """Cancel the estimate of any other config, and start one for `config` unless it is cached."""
        key = _make_key(config) if config and env and not _has_user_code(config, env) else None
        if key == self._pending_key:
            return
        if self._worker:
            self._worker.cancel()
        self._pending_key, self._worker = key, None
        if config and env and key and key not in self._texts_by_config:
            self._worker = self._owner.run_worker(self._estimate(key, config, env))

    async def _estimate(self, key: str, config: Config, env: EnvInfo) -> None:
        await asyncio.sleep(IDLE_SECONDS)
        text: str | None = ""
        # A launch reports the same errors.
        with suppress(InputError, TrainingError, OSError):
            text = await run_in_thread(describe_duration(config, env, self._store))
        if text is None:
            self._pending_key = None
        else:
            self._texts_by_config[key] = text
            if text:
                self._on_finish()


def _make_key(config: Config) -> str:
    return repr(config.to_flat_dict() | {"run.seed": 0})


def _has_user_code(config: Config, env: EnvInfo) -> bool:
    return bool(":" in config.env.id or config.env.wrappers or env.code or config.agent.user_class_paths)
