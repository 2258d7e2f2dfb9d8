"""env.processes = "auto", and single runs in the account of cores and GPUs."""

import asyncio
import os
from contextlib import closing
from pathlib import Path

import psutil
import pytest

import rltui
from rltui.config.draft import ConfigDraft
from rltui.launch.preflight import PreflightChecker
from rltui.launch.resolve import resolve_auto_values
from rltui.launch.resources import ResourceAllocator, get_gpu_lock_name
from rltui.runs.directory import Run
from rltui.runs.store import RunStore
from rltui.training import reservation
from rltui.training.reservation import ResourceReservation, count_useful_processes
from tests.support.helpers import assert_same_run, resume_run, write_preset
from tests.support.stored_runs import CARTPOLE_INFO

SLOW_ENV_INFO = CARTPOLE_INFO.model_copy(update={"step_seconds": 0.001})
SLOW_ENV = """
import time
from gymnasium.envs.classic_control import CartPoleEnv

class SlowEnv(CartPoleEnv):
    def step(self, action):
        time.sleep(0.012)
        return super().step(action)
"""


def make_config(**overrides):
    overrides = {key.replace("__", "."): value for key, value in overrides.items()}
    config = ConfigDraft.open("cartpole-ppo", {"env.backend": "gymnasium", "env.n_envs": 8, **overrides})
    return resolve_auto_values(config.to_config(), CARTPOLE_INFO)


@pytest.fixture
def reserve(monkeypatch):
    """Mock four cores, and return a function that starts a single run's reservation."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0, 1, 2, 3})
    monkeypatch.setattr("rltui.utils.cgroups.read_cgroup_settings", lambda *_, **__: [])
    monkeypatch.setattr(reservation, "_RETRY_SECONDS", 0)
    monkeypatch.setattr(psutil, "cpu_percent", lambda *_, **__: [0] * 4)
    reservations = []

    def start_reservation(gpu="", **overrides):
        config = make_config(**overrides)
        run, lock = RunStore().create(config, SLOW_ENV_INFO, preset="single", name=None, pid=os.getpid())
        lock.close()
        state = run.read_stored_state()
        state.gpu = gpu
        reservations.append(ResourceReservation(run, state, config))
        reservations[-1].acquire_free_resources()
        return reservations[-1]

    yield start_reservation
    for started in reservations:
        started.release_resources()


def count_group_slots():
    allocator, allocations = ResourceAllocator(Path.cwd()), []
    while allocation := allocator.try_allocate(make_config()):
        allocations.append(allocation)
    allocator.release_queue_lock()
    for allocation in allocations:
        allocation.close()
    return len(allocations)


@pytest.mark.parametrize(
    ("env_changes", "overrides", "expected"),
    [
        ({}, {}, 6),
        ({}, {"env__n_envs": 3}, 3),
        ({}, {"env__n_envs": 1}, 0),
        ({}, {"run__total_steps": 1000}, 0),
        ({"step_seconds": 0.0002}, {"run__total_steps": 10**6}, 3),
        ({"step_seconds": 0.00005}, {"run__total_steps": 10**6}, 0),
        ({"step_seconds": 0, "has_atari_preprocessing": True}, {}, 6),
    ],
)
def test_auto_gives_each_process_enough_work(env_changes, overrides, expected):
    env = SLOW_ENV_INFO.model_copy(update=env_changes)
    assert count_useful_processes(make_config(**overrides), env, core_count=6) == expected


def test_single_runs_take_cores_from_groups_but_never_the_last(reserve):
    first = reserve(env__processes=0)
    assert count_group_slots() == 3
    second = reserve()
    assert (second.process_count, count_group_slots()) == (3, 1)
    assert reserve().process_count == 0
    first.release_resources()
    second.release_resources()
    assert count_group_slots() == 4


def test_single_run_starts_beside_a_full_group_and_takes_a_core_when_one_is_free(reserve):
    with closing(ResourceAllocator(Path.cwd()).try_allocate(make_config(run__threads=4))):
        single = reserve()
        assert single.process_count == 0
    single.acquire_free_resources()
    assert count_group_slots() == 3


def test_single_run_locks_its_gpu(reserve):
    allocator, single = ResourceAllocator(Path.cwd()), reserve(gpu="GPU-1")
    assert allocator.is_locked(get_gpu_lock_name("GPU-1"))
    single.release_resources()
    assert not allocator.is_locked(get_gpu_lock_name("GPU-1"))


def test_auto_avoids_the_cores_that_other_programs_use(reserve, monkeypatch):
    monkeypatch.setattr(psutil, "cpu_percent", lambda *_, **__: [100, 70, 20, 0])
    assert reserve().process_count == 2


def test_auto_spreads_a_slow_env_with_the_same_result(reserve):
    Path("slow.py").write_text(SLOW_ENV)
    run_settings = {"eval_interval": 1000, "eval_episodes": 1, "final_episodes": 1, "eval_episode_cap": 10}
    preset = write_preset("slow:SlowEnv", "a2c", steps=432, n_envs=2, run=run_settings)
    checker = PreflightChecker(RunStore().path)
    config, env = asyncio.run(checker.check_config(ConfigDraft.open(preset).to_config()))
    run, lock = RunStore().create(config, env, preset="auto", name=None, pid=os.getpid())
    with lock:
        resume_run(run)
    assert run.read_state().launches[0].processes == 2
    assert_same_run(run, Run(rltui.train(preset, {"env.processes": 0}).path))
