"""Executors that start a group's queued runs, locally or on Slurm."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import lru_cache
from typing import Protocol

from rltui.config.schema import Config
from rltui.errors import InputError
from rltui.launch.resources import ResourceAllocator
from rltui.launch.sbatch import TemporarySlurmError
from rltui.launch.slurm import submit_run
from rltui.processes.fork_server import ForkServer
from rltui.runs.directory import CANCEL_COMMAND, Run
from rltui.runs.lock import FileLock
from rltui.runs.models import RunState
from rltui.runs.slurm_status import SlurmOptions
from rltui.sweeps.directory import Group
from rltui.sweeps.store import find_owning_group

_MIN_RETRY_DELAY_SECONDS = 1.0
_MAX_RETRY_DELAY_SECONDS = 120.0
_RETRY_WARNING_PREFIX = "Runs stay queued, and submission is retried. "


class Executor(Protocol):
    # The maximum number of runs that are running or submitted at once.
    max_concurrent_runs: int

    def start_runs(self, queued_runs: Sequence[Run], active_count: int) -> int:
        """Start runs in order while resources allow. Return how many were dequeued."""

    def close(self) -> None: ...


class LocalExecutor:
    def __init__(self, group: Group) -> None:
        self.group = group
        self.allocator = ResourceAllocator(group.path.parent)
        self.max_concurrent_runs = len(self.allocator.cores)
        self.fork_server = ForkServer(group.output_log_path)

    def start_runs(self, queued_runs: Sequence[Run], active_count: int) -> int:
        if self.fork_server.has_exited:
            print("The fork server exited unexpectedly. Starting a new one.", file=sys.stderr)
            self.fork_server.close()
            self.fork_server = ForkServer(self.group.output_log_path)
        if not self.fork_server.is_ready():
            return 0
        for index, run in enumerate(queued_runs):
            with _claim_queued_run(run) as claim:
                if claim:
                    config = _read_config_cached(run, run.config_path.stat().st_mtime_ns)
                    if (allocation := self.allocator.try_allocate(config)) is None:
                        return index
                    with closing(allocation):
                        self.fork_server.spawn_worker(run, claim[0], *allocation)
        self.allocator.release_queue_lock()
        return len(queued_runs)

    def close(self) -> None:
        self.allocator.release_queue_lock()
        self.fork_server.close()


class SlurmJobExecutor:
    def __init__(self, options: SlurmOptions) -> None:
        self.options, self.max_concurrent_runs = options, options.max_jobs
        self._retry_delay = self._last_attempt_at = 0.0
        self._previous_job_count = 0
        self._warned_group: Group | None = None

    def start_runs(self, queued_runs: Sequence[Run], active_count: int) -> int:
        # One of the group's jobs has ended, which frees a slot under a submit limit.
        if active_count < self._previous_job_count:
            self._retry_delay = 0.0
        self._previous_job_count = active_count
        if not queued_runs or active_count >= self.max_concurrent_runs:
            self._set_warning(None)
            return 0
        if time.monotonic() < self._last_attempt_at + self._retry_delay:
            return 0
        # One at a time, as sbatch can be slow and commands should not wait for all of them.
        with _claim_queued_run(run := queued_runs[0]) as claim:
            try:
                if claim:
                    submit_run(run, claim[1], self.options)
                    self._retry_delay = 0.0
                    self._set_warning(None)
            except TemporarySlurmError as error:
                self._schedule_retry(run, error)
                return 0
        return 1

    def close(self) -> None:
        self._set_warning(None)

    def _schedule_retry(self, run: Run, error: TemporarySlurmError) -> None:
        self._last_attempt_at = time.monotonic()
        self._retry_delay = min(2 * self._retry_delay or _MIN_RETRY_DELAY_SECONDS, _MAX_RETRY_DELAY_SECONDS)
        self._warned_group = self._warned_group or find_owning_group(run)
        self._set_warning(f"{_RETRY_WARNING_PREFIX}{error}")
        # A stop that arrived during sbatch could not acquire the run's lock to record itself.
        if run.has_command(CANCEL_COMMAND):
            state = run.read_stored_state()
            state.mark_ended("stopped")
            run.write_state(state)

    def _set_warning(self, warning: str | None) -> None:
        """Replace the retry warning in the group's state, or remove it if `warning` is None."""
        if group := self._warned_group:
            state = group.read_state()
            state.warnings = [text for text in state.warnings if not text.startswith(_RETRY_WARNING_PREFIX)]
            state.warnings += [warning] if warning else []
            group.write_state(state)
            self._warned_group = group if warning else None


@contextmanager
def _claim_queued_run(run: Run) -> Iterator[tuple[FileLock, RunState] | None]:
    """Yield the run's lock and state, or None if it is locked, paused or no longer queued.

    An InputError or FileNotFoundError in the block marks this run as failed, and is not propagated.
    """
    lock = FileLock.try_acquire(run.lock_path, timeout=0.02) if run.path.exists() else None
    if lock is None:
        yield None
        return
    with lock:
        state = run.read_stored_state()
        is_startable = state.status == "queued" and state.job is None and not run.has_command("pause")
        try:
            yield (lock, state) if is_startable else None
        except (InputError, FileNotFoundError) as error:
            state.mark_ended("failed", str(error))
            run.write_state(state)


@lru_cache(maxsize=8)
def _read_config_cached(run: Run, mtime_ns: int) -> Config:
    return run.read_config()
