"""Allocating a machine's cores and GPUs among schedulers and single runs.

Each core and GPU has a lock file. A run's processes keep its locks open, so the kernel releases the
allocation however the run ends, and there is no registry that can become stale.
"""

import os
import socket
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rltui.config.schema import Config
from rltui.launch.gpus import VISIBLE_DEVICES_VARIABLE, list_visible_gpus
from rltui.runs.lock import FileLock, is_lock_held
from rltui.runs.store import RunStore, slugify
from rltui.utils.cgroups import list_usable_cores
from rltui.utils.files import DIRECTORY_MODE

# Schedulers of every version must use the same lock files.
_LOCK_DIRECTORY_NAME, _QUEUE_LOCK_NAME = ".places", "turn"


def count_required_cores(config: Config) -> int:
    """The trainer waits while its envs' processes step, so the two are never busy at once."""
    return max(config.run.threads, min(config.env.processes or 0, config.env.n_envs))


class Allocation(NamedTuple):
    locks: list[FileLock]
    # Added to the worker's environment.
    environment_variables: dict[str, str]

    def close(self) -> None:
        for lock in self.locks:
            lock.close()


class ResourceAllocator:
    def __init__(self, fallback_directory: Path) -> None:
        """Prefer locks in the default runs directory, so that they are shared across --runs-dir values."""
        self.cores = list_usable_cores()
        self._queue_lock: FileLock | None = None
        for store in (RunStore(), RunStore(fallback_directory)):
            self.lock_directory = _get_lock_directory(store)
            with suppress(OSError):
                store.create_directory()
                for directory in (self.lock_directory.parent, self.lock_directory):
                    directory.mkdir(DIRECTORY_MODE, exist_ok=True)
            if os.access(self.lock_directory, os.W_OK) and self.lock_directory.stat().st_uid == os.getuid():
                break

    def try_allocate(self, config: Config) -> Allocation | None:
        """Return None if the resources are busy. The requested core count is capped at `len(cores)`."""
        allocation = Allocation([], {})
        if config.run.device.startswith("cuda") and not self._allocate_gpu(config.run.device, allocation):
            self.release_queue_lock()
        elif self._allocate_cores(min(count_required_cores(config), len(self.cores)), allocation):
            return allocation
        allocation.close()
        return None

    def try_lock(self, name: str) -> FileLock | None:
        return FileLock.try_acquire(self.lock_directory / name, timeout=-1)

    def is_locked(self, name: str) -> bool:
        return bool(is_lock_held(self.lock_directory / name))

    def release_queue_lock(self) -> None:
        if self._queue_lock:
            self._queue_lock.close()
        self._queue_lock = None

    def _allocate_cores(self, core_count: int, allocation: Allocation) -> bool:
        # The queue lock is held while waiting, so schedulers alternate and multi-core runs do not starve.
        self._queue_lock = self._queue_lock or self.try_lock(_QUEUE_LOCK_NAME)
        if self._queue_lock:
            for core in self.cores:
                if lock := self.try_lock(get_core_lock_name(core)):
                    allocation.locks.append(lock)
                    core_count -= 1
                if core_count == 0:
                    self.release_queue_lock()
                    return True
        return False

    def _allocate_gpu(self, device: str, allocation: Allocation) -> bool:
        gpus, device_index = list_visible_gpus(), device.partition(":")[2]
        if device_index:
            candidates = gpus[int(device_index) :][:1]
        else:
            # If none is usable, the worker reports the cause.
            candidates = sorted(
                [gpu for gpu in gpus if gpu.is_usable] or gpus, key=lambda gpu: -gpu.free_bytes
            )
        for gpu in candidates:
            if lock := self.try_lock(get_gpu_lock_name(gpu.uuid)):
                allocation.locks.append(lock)
                if not device_index:
                    allocation.environment_variables[VISIBLE_DEVICES_VARIABLE] = gpu.selector
                return True
        # If the GPU does not exist, start the run anyway: the worker reports the error.
        return not candidates


def is_gpu_reserved(uuid: str) -> bool:
    return bool(is_lock_held(_get_lock_directory(RunStore()) / get_gpu_lock_name(uuid)))


def _get_lock_directory(store: RunStore) -> Path:
    return store.path / _LOCK_DIRECTORY_NAME / slugify(socket.gethostname())


def get_core_lock_name(core: int) -> str:
    return f"core-{core}"


def get_gpu_lock_name(uuid: str) -> str:
    return f"gpu-{slugify(uuid)}"
