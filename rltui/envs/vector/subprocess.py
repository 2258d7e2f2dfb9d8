"""An `EnvBatch` that steps envs in subprocesses, for envs slow enough to outweigh the IPC overhead.

Observations come back through shared memory, and everything else through a pipe.
"""

import mmap
import os
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any, ClassVar

import numpy as np

from rltui.config.schema import EnvSettings
from rltui.envs.env_state import EnvState
from rltui.envs.factory import EnvFactory
from rltui.envs.layout import Array, Layout
from rltui.envs.pinned_sources import get_pinned_sources, pin_sources
from rltui.envs.resumable import RestoreProblem
from rltui.envs.user_modules import get_module_search_path, use_module_search_path
from rltui.envs.vector.base import StepResult
from rltui.envs.vector.sync import SyncEnvBatch
from rltui.errors import InputError, TrainingError
from rltui.utils.seeding import SeedStream, derive_seeds, seed_global_rngs
from rltui.utils.subprocesses import build_python_command, describe_exit

_CLOSE_TIMEOUT_SECONDS = 1.0


def get_subprocess_cpu_seconds() -> float:
    """Return the CPU time of all the env subprocesses so far, as of their latest responses."""
    return _Shard.total_cpu_seconds


class _Shard:
    total_cpu_seconds: ClassVar[float] = 0.0
    # The observations of the latest call, in its order.
    rows: Array

    def __init__(self) -> None:
        self.cpu_seconds = 0.0
        self.connection, shard_connection = Pipe()
        # Both processes map it. It has no name, so the kernel frees it however they end.
        self.memory_file = tempfile.TemporaryFile()  # noqa: SIM115
        with shard_connection:
            descriptors = shard_connection.fileno(), self.memory_file.fileno()
            command = build_python_command("rltui.envs.vector.subprocess", *descriptors)
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=descriptors)

    def send(self, *message: Any) -> None:
        # A dead shard is reported by `receive`.
        with suppress(ConnectionError):
            self.connection.send(message)

    def receive(self) -> Any:
        try:
            result, error, cpu_seconds = self.connection.recv()
        except EOFError, ConnectionError:
            raise TrainingError(f"The env's process {describe_exit(self.process.wait())}.") from None
        _Shard.total_cpu_seconds += cpu_seconds - self.cpu_seconds
        self.cpu_seconds = cpu_seconds
        if error:
            raise TrainingError(error[0]) from RuntimeError(f"In the env's process:\n{error[1]}")
        return result


class SubprocessEnvBatch:
    """Env i runs in shard i % len(shards), so that any contiguous range of envs is distributed evenly."""

    def __init__(
        self, factory: EnvFactory, size: int, seed: int, max_episode_steps: int | None, action_log_limit: int
    ) -> None:
        self.size, settings = size, factory.settings
        factory_arguments = settings.model_dump(), factory.float64
        limits = max_episode_steps, action_log_limit
        # Pinned, so that a batch created later in the run does not import sources edited since launch.
        modules = get_module_search_path(), get_pinned_sources()
        self.shards = [_Shard() for _ in range(min(settings.processes or 1, size))]
        try:
            _pin_shards(self.shards)
            for shard_index, shard in enumerate(self.shards):
                env_indices = range(shard_index, size, len(self.shards))
                shard.send(*modules, *factory_arguments, env_indices, seed, *limits)
            self.layout = Layout.from_dict([shard.receive() for shard in self.shards].pop())
            for shard in self.shards:
                shard.rows = _map_rows(shard.memory_file.fileno(), self.layout)
        except BaseException:
            self.close()
            raise

    def reset(self, env_indices: Sequence[int], seeds: Sequence[int] | None = None) -> Array:
        rows = self.layout.observations.allocate_rows(len(env_indices))
        for shard, batch_indices, _ in self._call_shards("reset", env_indices, *([seeds] if seeds else [])):
            rows[batch_indices] = shard.rows[: len(batch_indices)]
        return rows

    def step(self, env_indices: Sequence[int], actions: Array) -> StepResult:
        count = len(env_indices)
        rows = self.layout.observations.allocate_rows(count)
        merged_result = StepResult(rows, np.zeros(count), np.zeros(count, bool), np.zeros(count, bool), {})
        episodes = {}
        for shard, batch_indices, (*columns, shard_episodes) in self._call_shards(
            "step", env_indices, actions
        ):
            rows[batch_indices] = shard.rows[: len(batch_indices)]
            for merged_values, values in zip(merged_result[1:4], columns, strict=True):
                merged_values[batch_indices] = values
            for index, episode in shard_episodes.items():
                episodes[batch_indices[index]] = episode
        return merged_result._replace(episodes=dict(sorted(episodes.items())))

    def save(self, env_indices: Sequence[int]) -> list[Any]:
        return self._gather_results("save", env_indices)

    def restore(
        self, env_indices: Sequence[int], states: Sequence[Any], rows: Array
    ) -> list[RestoreProblem | None]:
        return self._gather_results("restore", env_indices, states, rows)

    def export_env_states(self, env_indices: Sequence[int]) -> list[EnvState]:
        return self._gather_results("export_env_states", env_indices)

    def load_env_states(self, env_indices: Sequence[int], states: Sequence[EnvState]) -> None:
        self._call_shards("load_env_states", env_indices, states)

    def load_for_evaluation(self, env_indices: Sequence[int], states: Sequence[EnvState]) -> list[bool]:
        return self._gather_results("load_for_evaluation", env_indices, states)

    def close(self) -> None:
        for shard in self.shards:
            shard.connection.close()
        for shard in self.shards:
            with suppress(subprocess.TimeoutExpired):
                shard.process.wait(_CLOSE_TIMEOUT_SECONDS)
            shard.process.kill()
            shard.process.wait()
            shard.memory_file.close()

    def _gather_results(self, method: str, env_indices: Sequence[int], *columns: Any) -> list[Any]:
        results: dict[int, Any] = {}
        for _, batch_indices, shard_result in self._call_shards(method, env_indices, *columns):
            results.update(zip(batch_indices, shard_result, strict=True))
        return [results[batch_index] for batch_index in range(len(env_indices))]

    def _call_shards(
        self, method: str, env_indices: Sequence[int], *columns: Any
    ) -> list[tuple[_Shard, list[int], Any]]:
        """Call `method` in each shard with its `env_indices` and their items of `columns`.

        Return each shard, its indices into `env_indices` and its result.
        """
        count = len(self.shards)
        indices_by_shard: dict[_Shard, list[int]] = {}
        for batch_index, env_index in enumerate(env_indices):
            indices_by_shard.setdefault(self.shards[env_index % count], []).append(batch_index)
        for shard, indices in indices_by_shard.items():
            arguments = (
                column[indices] if isinstance(column, np.ndarray) else [column[index] for index in indices]
                for column in columns
            )
            shard.send(method, [env_indices[index] // count for index in indices], *arguments)
        return [(shard, batch_indices, shard.receive()) for shard, batch_indices in indices_by_shard.items()]


def _pin_shards(shards: list[_Shard]) -> None:
    """If the shards fill every core, give each its own. The kernel often wakes two of them on one core."""
    cores = sorted(os.sched_getaffinity(0))
    if len(shards) == len(cores):
        for shard, core in zip(shards, cores, strict=True):
            # A dead shard is reported by `receive`, and a sandbox may forbid the call.
            with suppress(OSError):
                os.sched_setaffinity(shard.process.pid, {core})
                # Otherwise the shard on the trainer's core preempts it before the others have their actions.
                os.sched_setscheduler(shard.process.pid, os.SCHED_BATCH, os.sched_param(0))


def _map_rows(descriptor: int, layout: Layout) -> Array:
    row = layout.observations.allocate_row()
    return np.frombuffer(mmap.mmap(descriptor, 0), row.dtype).reshape(-1, len(row))


def _serve_requests(connection: Connection, memory_descriptor: int) -> None:
    directories, sources, settings, float64, env_indices, seed, *limits = connection.recv()
    seed_global_rngs(derive_seeds(SeedStream.ENV_CONSTRUCTION, seed, count=env_indices.start + 1)[-1])
    env_batch = None
    try:
        with use_module_search_path(directories), pin_sources(sources):
            factory = EnvFactory(EnvSettings(**settings), float64=float64)
            env_batch = SyncEnvBatch(factory, env_indices, seed, *limits)
            # Allocating it now turns a full disk into an error, and not a SIGBUS at a later write.
            os.posix_fallocate(
                memory_descriptor, 0, env_batch.size * env_batch.layout.observations.allocate_row().nbytes
            )
            rows = _map_rows(memory_descriptor, env_batch.layout)
            _send_response(connection, env_batch.layout.to_dict())
            while message := _receive_message(connection):
                method, *arguments = message
                result = getattr(env_batch, method)(*arguments)
                if method == "reset":
                    rows[: len(result)], result = result, None
                elif method == "step":
                    rows[: len(result.observations)] = result.observations
                    # Short lists pickle several times faster than arrays.
                    result = *(column.tolist() for column in result[1:4]), result.episodes
                _send_response(connection, result)
    except Exception as error:
        is_user_facing = isinstance(error, InputError | TrainingError)
        summary = str(error) if is_user_facing else f"{type(error).__name__}: {error}"
        with suppress(ConnectionError):
            _send_response(connection, None, (summary, traceback.format_exc()))
    finally:
        if env_batch:
            env_batch.close()


def _send_response(connection: Connection, result: Any, error: tuple[str, str] | None = None) -> None:
    connection.send((result, error, time.process_time()))


def _receive_message(connection: Connection) -> Any:
    with suppress(EOFError, ConnectionError):
        return connection.recv()


if __name__ == "__main__":
    # The trainer handles signals sent to the whole job, and needs these envs alive to save its checkpoint.
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: None)
    _serve_requests(Connection(int(sys.argv[1])), int(sys.argv[2]))
