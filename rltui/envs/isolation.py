"""Detecting envs whose instances interfere, as clients of one global simulator or of one port do."""

import faulthandler
import gc
import mmap
import os
import signal
import time
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any, Literal, NamedTuple

import numpy as np

from rltui.envs.attribute_serialization import compute_digest
from rltui.envs.env_state import BUILTIN_ENV_MODULES, select_class_and_module_state
from rltui.envs.factory import EnvFactory
from rltui.envs.layout import Array
from rltui.envs.resumable import ResumableEnv
from rltui.envs.vector.subprocess import SubprocessEnvBatch
from rltui.errors import InputError, TrainingError
from rltui.utils.seeding import get_global_rng_states, seed_global_rngs

# Kept small, since the probe rollouts run at every launch, even for slow simulators.
_EPISODE_COUNT = 2
_STEPS_PER_EPISODE = 2
_SETUP_TIMEOUT_SECONDS = 120
_STEP_TIMEOUT_SECONDS = 10
# Codes that no env is likely to exit with.
_SHARED_STATE_EXIT_CODE = 117
_CONSTRUCTION_FAILED_EXIT_CODE = 118


class Isolation(NamedTuple):
    # Where only one instance can run, or None if instances are independent.
    scope: Literal["process", "machine"] | None
    # The shortest step, or 0 if none was timed or the env used a global RNG or changed a global.
    step_seconds: float = 0.0


class _ProbeRollout(NamedTuple):
    # The (observation, return, length) of the first env instance after each step.
    trajectory: list[Any]
    # The changed class and module attributes, after each reset and each step.
    globals: list[dict[str, str]]
    # For each reset and each step, whether it advanced a global RNG.
    global_rng_uses: list[bool]
    step_seconds: list[float]


def probe_isolation(factory: EnvFactory) -> Isolation:
    """An instance must have been constructed and closed in this process."""
    is_builtin_env = str(factory.spec.entry_point).startswith(BUILTIN_ENV_MODULES)
    if is_builtin_env and not factory.collect_user_code().files:
        return Isolation(None)
    step_seconds = np.frombuffer(mmap.mmap(-1, 8))
    exit_code = _run_probe_process(factory, step_seconds)
    if exit_code == _SHARED_STATE_EXIT_CODE:
        return Isolation("process")
    if exit_code != _CONSTRUCTION_FAILED_EXIT_CODE:
        return Isolation(None, float(step_seconds[0]))
    # An env without `close` holds its port or lock until the closed instance is collected.
    gc.collect()
    settings = factory.settings.model_copy(update={"processes": 2})
    try:
        SubprocessEnvBatch(EnvFactory(settings), 2, 0, None, 0).close()
    except TrainingError:
        return Isolation("machine")
    return Isolation("process")


def _run_probe_process(factory: EnvFactory, step_seconds: Array) -> int:
    """Run the probe rollouts in a forked process, so that they neither change this one nor crash or block it.

    If the env fails in them, the exit code is neither of this module's: training reports that failure.
    `step_seconds` is shared memory for `Isolation.step_seconds`.
    """
    # os.fork warns about locks held by other threads. The alarm would end a deadlock on one.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        pid = os.fork()
    if pid:
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    exit_code = 0
    try:
        faulthandler.disable()
        for descriptor in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(_SETUP_TIMEOUT_SECONDS)
        with closing(factory.make()) as env:
            resumable_env = ResumableEnv(env, factory.read_layout(env), None, 0)
            first = _run_probe_rollout([resumable_env])
            if _detect_interference(factory, resumable_env, first):
                exit_code = _SHARED_STATE_EXIT_CODE
            elif not (any(first.globals) or any(first.global_rng_uses)):
                step_seconds[0] = min(first.step_seconds)
    except InputError:
        exit_code = _CONSTRUCTION_FAILED_EXIT_CODE
    finally:
        os._exit(exit_code)


def _detect_interference(factory: EnvFactory, resumable_env: ResumableEnv, first: _ProbeRollout) -> bool:
    """Run the same seeded steps with and without a second instance. Return whether state is shared."""
    state = resumable_env.export_env_state()
    second = _run_probe_rollout([resumable_env])
    # A curriculum must not advance between the probe rollouts.
    resumable_env.load_env_state(state)
    signal.alarm(_SETUP_TIMEOUT_SECONDS)
    second_env = factory.make(0, 1)
    with suppress(Exception, SystemExit), closing(second_env):
        if _has_global_episode_state(first, second):
            return True
        if first.trajectory != second.trajectory:
            # The seed does not determine the trajectory, so a comparison would be inconclusive.
            changed_by_reset = _find_differences(*first.globals[_STEPS_PER_EPISODE:][:2])
            return bool(_find_differences(*first.globals[:2]) & changed_by_reset)
        resumable_envs = [resumable_env, ResumableEnv(second_env, resumable_env.layout, None, 0)]
        return _run_probe_rollout(resumable_envs).trajectory != second.trajectory
    return True


def _has_global_episode_state(first: _ProbeRollout, second: _ProbeRollout) -> bool:
    """Return whether a step changes a global that a same-seed reset restores, which excludes counters."""
    changed_by_step = _find_differences(*first.globals[:2])
    return bool(changed_by_step - _find_differences(first.globals[0], second.globals[0]))


def _find_differences(first: dict[str, str], second: dict[str, str]) -> set[str]:
    return {key for key in first | second if first.get(key) != second.get(key)}


def _run_probe_rollout(resumable_envs: list[ResumableEnv]) -> _ProbeRollout:
    rollout = _ProbeRollout([], [], [], [])
    first_env = resumable_envs[0]
    rows = first_env.layout.observations.allocate_rows(len(resumable_envs))
    for episode in range(_EPISODE_COUNT):
        for index, resumable_env in enumerate(resumable_envs):
            seed_global_rngs(seed := episode + index * _EPISODE_COUNT)
            signal.alarm(_SETUP_TIMEOUT_SECONDS)
            with _record_global_rng_use(rollout):
                resumable_env.reset(rows[index], seed)
        rollout.globals.append(_read_globals(first_env))
        for step in range(_STEPS_PER_EPISODE):
            for index, resumable_env in reversed(list(enumerate(resumable_envs))):
                # Reseeded because sampling from the global RNGs does not count as shared state.
                seed_global_rngs(seed := step + _STEPS_PER_EPISODE * (episode + index * _EPISODE_COUNT))
                resumable_env.env.action_space.seed(seed)
                if resumable_env.episode_result is None:
                    signal.alarm(_STEP_TIMEOUT_SECONDS)
                    with _record_global_rng_use(rollout):
                        rollout.step_seconds.append(time_random_step(resumable_env, rows[index]))
            rollout.trajectory.append((rows[0].tobytes(), first_env.episode_return, first_env.episode_length))
            rollout.globals.append(_read_globals(first_env))
    return rollout


def time_random_step(resumable_env: ResumableEnv, row: Array) -> float:
    action, start_time = resumable_env.sample_action(row), time.perf_counter()
    resumable_env.step(action, row)
    return time.perf_counter() - start_time


@contextmanager
def _record_global_rng_use(rollout: _ProbeRollout) -> Iterator[None]:
    digest = compute_digest(get_global_rng_states())
    yield
    rollout.global_rng_uses.append(compute_digest(get_global_rng_states()) != digest)


def _read_globals(resumable_env: ResumableEnv) -> dict[str, str]:
    attributes = select_class_and_module_state(resumable_env.export_env_state()["attributes"])["attributes"]
    return {key: repr(data) for key, (_, data) in attributes.items()}
