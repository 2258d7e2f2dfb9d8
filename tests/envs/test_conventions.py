"""Envs that Stable-Baselines3 trains although they depart from Gymnasium's API."""

import sys

import gymnasium as gym
import numpy as np
import pytest

from rltui.errors import TrainingError
from tests.support.envs import GRID, get_error_message
from tests.support.helpers import read_untimed_history, run_cli_command, train_run, write_preset

ARGPARSE = """
    import argparse
    parser = argparse.ArgumentParser()
    parser.add_argument("--reward", type=int, default=7)
    parser.parse_args()
""" + GRID.replace("self.reward = reward", "self.reward = parser.parse_args().reward")


class Stages(gym.Env):
    """The observation after the last stage is `last`."""

    observation_space = gym.spaces.Dict(stage=gym.spaces.Discrete(3), noise=gym.spaces.Box(0, 1))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, last="index", truncates=False):
        self.last, self.truncates = last, truncates

    def reset(self, seed=None):
        self.stage = 0
        return {"stage": 0, "noise": [0.0]}, {}

    def step(self, action):
        self.stage += 1
        if self.stage < 3:
            return {"stage": self.stage, "noise": [0.0]}, 1.0, False, False, {}
        last = {"index": {"stage": 3, "noise": [0.0]}, "nan": {"stage": 2, "noise": [np.nan]}, "none": None}
        return last[self.last], 1.0, not self.truncates, self.truncates, {}


class SeedOnlyWrapper(gym.Wrapper):
    def reset(self, seed=None):
        return self.env.reset(seed=seed)


@pytest.mark.parametrize(("last", "algorithm"), [("index", "dqn"), ("nan", "ppo"), ("none", "a2c")])
def test_invalid_terminal_observation_trains(last, algorithm):
    run = train_run(f"{__name__}:Stages", algorithm, kwargs={"last": last}, steps=80)
    assert run.read_state().best_eval_return == 3


def test_invalid_observation_at_truncation_is_an_error():
    with pytest.raises(TrainingError, match="is 3, which is outside its space"):
        train_run(f"{__name__}:Stages", "a2c", kwargs={"truncates": True}, steps=80)


def test_env_and_wrapper_without_reset_options_train():
    wrappers = [f"{__name__}:SeedOnlyWrapper", "gymnasium.wrappers:RecordEpisodeStatistics"]
    run = train_run(f"{__name__}:Stages", "a2c", kwargs={"max_episode_steps": 2}, wrappers=wrappers, steps=16)
    assert set(read_untimed_history(run)["length"]) == {2}


def test_argparse_gets_its_defaults_in_every_process(write_module):
    write_module(ARGPARSE)
    preset = write_preset("my_env:Grid", "a2c", steps=8, n_envs=1, processes=1)
    assert '"best_eval_return": 7' in run_cli_command("train", preset, "--json").stdout


def test_argparse_gets_the_arguments_of_a_script_that_calls_train(write_module, monkeypatch):
    write_module(ARGPARSE)
    monkeypatch.setattr(sys, "argv", ["script.py", "--unknown"])
    assert "The env parses the command line" in get_error_message("my_env:Grid")
    monkeypatch.setattr(sys, "argv", ["script.py", "--reward=3"])
    assert train_run("my_env:Grid", "a2c", steps=8).read_state().best_eval_return == 3
