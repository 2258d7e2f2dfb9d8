"""Resolves env.processes = "auto", and enters a run in the account of cores and GPUs that groups use."""

import os
import time
from contextlib import suppress

import psutil

from rltui.config.schema import Config
from rltui.envs.info import EnvInfo
from rltui.launch.gpus import read_free_memory
from rltui.launch.resources import (
    ResourceAllocator,
    count_required_cores,
    get_core_lock_name,
    get_gpu_lock_name,
)
from rltui.runs.directory import Run
from rltui.runs.lock import FileLock
from rltui.runs.models import RunState

_RETRY_SECONDS = 1.0
_LOAD_SAMPLE_SECONDS = 0.2
# A round trip to a subprocess takes about 0.1 ms, so each one needs several times that much work per step.
_MIN_STEP_SECONDS_PER_PROCESS = 0.0005
# Starting the subprocesses, for training and again for evaluation, takes about a second.
_MIN_TOTAL_ENV_SECONDS = 5.0


def count_useful_processes(config: Config, env: EnvInfo, core_count: int) -> int:
    """Return the value of env.processes that steps the envs fastest on `core_count` cores."""
    n_envs = config.env.n_envs
    if env.has_atari_preprocessing:
        return min(core_count, n_envs)
    if config.env.backend == "native" or config.run.total_steps * env.step_seconds < _MIN_TOTAL_ENV_SECONDS:
        return 0
    process_count = min(core_count, n_envs, int(n_envs * env.step_seconds / _MIN_STEP_SECONDS_PER_PROCESS))
    return process_count if process_count > 1 else 0


def count_idle_cores(cores: list[int]) -> int:
    """Return the part of `cores` that no program is using at the moment, in whole cores."""
    percentages = psutil.cpu_percent(_LOAD_SAMPLE_SECONDS, percpu=True)
    # A container may number its cores differently in /proc/stat.
    return round(len(cores) - sum(percentages[core % len(percentages)] for core in cores) / 100)


class ResourceReservation:
    """A single run never waits for resources. It locks its share as soon as that is free."""

    def __init__(self, run: Run, state: RunState, config: Config) -> None:
        record, self.state = run.read_record(), state
        self._allocator = ResourceAllocator(run.path.resolve().parent)
        self._locks: dict[str, FileLock] = {}
        self._next_attempt_time = 0.0
        # A scheduler has already allocated a group member's resources, and Slurm those of a job.
        self._is_scheduled = bool(record.group or state.job)
        # One core is never locked, so that a group always makes progress beside single runs.
        self._core_lock_names = [get_core_lock_name(core) for core in self._allocator.cores[:0:-1]]

        self.process_count = config.env.processes
        if self.process_count is None:
            self.process_count = self._choose_process_count(config, record.env)
        core_count = count_required_cores(config.replace_settings("env", processes=self.process_count))
        allocated_count = count_required_cores(config) if self._is_scheduled else 0
        self._core_count = 0 if state.job else core_count - allocated_count

    def acquire_free_resources(self) -> None:
        if (now := time.monotonic()) < self._next_attempt_time:
            return
        self._next_attempt_time = now + _RETRY_SECONDS
        with suppress(OSError):
            for name in self._core_lock_names:
                if len(self._locks.keys() & self._core_lock_names) < self._core_count:
                    self._try_lock(name)
            if self.state.gpu and not self._is_scheduled:
                self._try_lock(get_gpu_lock_name(self.state.gpu))

    def release_resources(self) -> None:
        """Release the locks, until the next `acquire_free_resources`."""
        while self._locks:
            self._locks.popitem()[1].close()
        self._next_attempt_time = 0.0

    def _choose_process_count(self, config: Config, env: EnvInfo) -> int:
        # Most envs gain from no subprocess, and then the machine need not be inspected.
        if not count_useful_processes(config, env, len(self._allocator.cores)):
            return 0
        core_count = self._count_available_cores(uses_gpu=config.run.device != "cpu")
        # On a busy machine, each step would wait for every subprocess to be scheduled.
        if core_count > 1 and not env.has_atari_preprocessing:
            core_count = min(core_count, count_idle_cores(self._allocator.cores))
        return count_useful_processes(config, env, core_count)

    def _count_available_cores(self, *, uses_gpu: bool) -> int:
        cores = self._allocator.cores
        if self.state.job:
            return min(int(os.environ.get("SLURM_CPUS_PER_TASK", 1)), len(cores))
        if self._is_scheduled and not uses_gpu:
            # A group gains more from training another run on each core.
            return 1
        free_count = sum(not self._allocator.is_locked(get_core_lock_name(core)) for core in cores)
        cores_per_gpu = len(cores) // max(len(read_free_memory()), 1) if uses_gpu else len(cores)
        return max(min(free_count + self._is_scheduled, cores_per_gpu), 1)

    def _try_lock(self, name: str) -> None:
        if name not in self._locks and (lock := self._allocator.try_lock(name)):
            self._locks[name] = lock
