"""Envs that can exist only once, in a process or on a machine."""

import json

import pytest

from rltui.errors import InputError
from tests.support.envs import inspect_env
from tests.support.helpers import (
    assert_same_training,
    read_untimed_history,
    run_cli_command,
    train_run,
    train_with_interruptions,
)

SOURCE = """
    import fcntl, os
    import gymnasium as gym

    class Free(gym.Env):
        observation_space = action_space = gym.spaces.Discrete(4)
        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.step_count, self.target = 0, self.draw_target()
            return self.target, {}
        def step(self, action):
            reward, self.target = float(action == self.target), self.draw_target()
            self.step_count += 1
            return self.target, reward, self.step_count == 7, False, {}
        def draw_target(self):
            return int(self.np_random.integers(4))

    class Locked(Free):
        def __init__(self):
            self.lock = os.open("simulator.lock", os.O_CREAT)
            fcntl.flock(self.lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        def close(self):
            os.close(self.lock)

    class Unseeded(Locked):
        def draw_target(self):
            return os.urandom(1)[0] % 4

    class InitializedOnce(Free):
        def __init__(self):
            assert not hasattr(InitializedOnce, "pid")
            InitializedOnce.pid = os.getpid()
"""
SETTINGS = {"n_envs": 1, "steps": 60, "run": {"eval_interval": 5, "eval_episodes": 2, "final_episodes": 2}}


@pytest.fixture(autouse=True)
def write_envs(write_module):
    write_module(SOURCE)


def test_evaluation_in_the_only_instance_leaves_training_unchanged_even_if_interrupted():
    locked = train_with_interruptions([12], "my_env:Locked", "a2c", **SETTINGS)
    free = train_run("my_env:Free", "a2c", **SETTINGS)
    assert_same_training(locked, free)
    returns = [read_untimed_history(run, "evaluations")["return"].tolist() for run in (locked, free)]
    assert returns[0] == returns[1]
    assert json.loads(run_cli_command("eval", locked.path, "--episodes=3", "--json").stdout)["episodes"] == 3


def test_episode_that_cannot_be_replayed_restarts_after_an_evaluation():
    run = train_run("my_env:Unseeded", "ppo", **SETTINGS | {"run": {"eval_interval": 20}})
    assert run.read_state().status == "finished"
    assert set(read_untimed_history(run)["length"]) == {7}


def test_several_envs_are_rejected_if_only_one_can_exist():
    with pytest.raises(InputError, match=r"second instance of my_env:Locked .* Set env\.n_envs to 1"):
        train_run("my_env:Locked", "a2c")


def test_env_that_starts_once_per_process_gets_its_own_processes():
    info = inspect_env("my_env:InitializedOnce")
    assert (info.shares_state, info.is_single_instance) == (True, False)
