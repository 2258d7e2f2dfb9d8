"""Classes, functions and data that are passed to `rltui.train`."""

import json
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import rltui
from rltui.envs.python_objects import PythonObjects, resolve_objects
from rltui.envs.user_modules import use_module_search_path
from rltui.runs.directory import Run
from tests.support.helpers import read_untimed_history, run_cli_command, write_preset

MARKET = """
    import gymnasium as gym
    class Market(gym.Env):
        observation_space = action_space = gym.spaces.Discrete(2)
        def __init__(self, df): self.price = float(df.pop("close").iloc[-1])
        def reset(self, *, seed=None, options=None): return 0, {}
        def step(self, action): return 0, self.price, True, False, {}
"""
DAYS = pd.date_range("2024-03-09", periods=3, name="day")
FRAME = pd.DataFrame({"close": [0.1, np.nan, 1 / 3], "volume": [1, 2, 2**60]}, index=DAYS)


def train_with(overrides):
    return Run(rltui.train(write_preset("CartPole-v1", "a2c", steps=40, n_envs=2), overrides).path)


def test_data_frame_is_saved_so_that_other_processes_evaluate_and_fork_the_run(write_module, monkeypatch):
    monkeypatch.syspath_prepend(write_module(MARKET).parent)
    run = train_with({"env.id": __import__("my_env").Market, "env.kwargs": {"df": FRAME}})
    assert run.read_config().env.id == "my_env:Market" and "close" in FRAME
    assert set(read_untimed_history(run)["return"]) == {1 / 3}
    assert [path.stat().st_mode & 0o777 for path in run.path.glob("code/arguments/*")] == [0o600]
    fork = json.loads(run_cli_command("fork", run.path, "--set", "run.total_steps=60", "--json").stdout)
    run_cli_command("rm", run.path, "--yes")
    assert json.loads(run_cli_command("eval", fork["path"], "--episodes=1", "--json").stdout)["mean"] == 1 / 3


@pytest.mark.parametrize(
    "value",
    [
        FRAME,
        FRAME.tz_localize("America/New_York"),
        FRAME["close"],
        FRAME.set_axis(pd.MultiIndex.from_product([["open", "close"], ["A"]]), axis=1),
        pd.DataFrame({"name": ["a", None], "kind": pd.Categorical(["x", "y"]), 3: [True, False]}),
        np.eye(2, dtype=np.float32),
        {1: (2, 3)},
        Path("data.csv"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_saved_argument_is_restored_unchanged(value, workdir):
    objects = PythonObjects({"env.kwargs.data": value})
    objects.save(workdir / "arguments")
    with use_module_search_path([workdir / "arguments"]):
        restored = resolve_objects(objects.overrides["env.kwargs.data"])
    assert restored is not value and type(restored) is type(value)
    if isinstance(value, pd.DataFrame | pd.Series):
        pd.testing.assert_frame_equal(pd.DataFrame(restored), pd.DataFrame(value), check_exact=True)
    else:
        assert repr(restored) == repr(value)


@pytest.mark.parametrize(
    "constructor",
    [lambda: gym.make("CartPole-v1", max_episode_steps=3), partial(gym.make, "CartPole-v1", 3)],
    ids=["lambda", "partial"],
)
def test_local_function_trains_and_its_policy_loads(constructor):
    run = train_with({"env.id": constructor})
    assert set(read_untimed_history(run)["length"]) == {3}
    assert "define the env in a module" in run.read_state().warnings["objects"]
    assert rltui.load_policy(run.path)(np.zeros(4, np.float32)) in (0, 1)


def test_unsaved_argument_trains_and_eval_names_it():
    wrappers = [{"path": "gymnasium.wrappers:TransformReward", "kwargs": {"func": lambda _: 0.0}}]
    run = train_with({"env.wrappers": wrappers})
    assert set(read_untimed_history(run)["return"]) == {0}
    result = run_cli_command("eval", run.path, check=False)
    assert result.returncode == 2 and "was a Python object passed to rltui.train" in result.stderr
    with pytest.raises(rltui.InputError, match=r"env\.processes cannot be used with function-"):
        train_with({"env.wrappers": wrappers, "env.processes": 1})


def test_env_instance_is_rejected_with_the_alternative():
    with pytest.raises(rltui.InputError, match="Pass its class, or a function"):
        train_with({"env.id": gym.make("CartPole-v1")})
