"""Envs whose instances share state run in separate processes."""

import asyncio
from pathlib import Path

import pytest

from rltui.config.schema import EnvSettings
from rltui.envs import isolation
from rltui.envs.factory import EnvFactory
from rltui.envs.info_collection import collect_env_info
from rltui.envs.user_modules import use_module_search_path
from rltui.launch.config_changes import change_settings, read_current_values
from tests.support.helpers import read_untimed_history, train_run, train_until_stopped


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("SharedSimulator", True),
        ("DefaultArgumentSimulator", True),
        ("UnseededSharedSimulator", True),
        ("SingleConnection", True),
        ("SparseSharedSimulator", True),
        ("PrivateSimulator", False),
        ("PrivateRngSimulator", False),
        ("RoundRobinTasks", False),
        ("Curriculum", False),
        ("UnseededCurriculum", False),
    ],
)
def test_shared_state_is_detected(name, expected):
    assert (
        collect_env_info(EnvFactory(EnvSettings(id=f"tests.support.stateful_envs:{name}"))).shares_state
        == expected
    )


def test_shared_simulator_gives_same_returns_as_private_simulators():
    Path("tests").symlink_to(Path(__file__).parents[1])
    settings = {"n_envs": 2, "steps": 200, "run": {"eval_interval": 50}}
    shared, private = (
        train_run(f"tests.support.stateful_envs:{name}", "a2c", **settings)
        for name in ("SharedSimulator", "PrivateSimulator")
    )
    assert (shared.read_config().env.processes, private.read_config().env.processes) == (2, None)
    for table in ("episodes", "evaluations"):
        assert (
            read_untimed_history(shared, table)["return"].tolist()
            == read_untimed_history(private, table)["return"].tolist()
        )


def test_change_of_env_processes_keeps_shared_simulators_in_separate_processes():
    Path("tests").symlink_to(Path(__file__).parents[1])
    run = train_until_stopped(1, "tests.support.stateful_envs:SharedSimulator", "a2c", n_envs=2)
    for value in (0, 1, "auto"):
        asyncio.run(change_settings(run, {"env.processes": value}))
        assert read_current_values(run)["env.processes"] == 2


def test_env_that_hangs_in_a_step_does_not_block_the_inspection(write_module, workdir, monkeypatch):
    write_module(
        """
        import time
        from gymnasium.envs.classic_control import CartPoleEnv
        class Hanging(CartPoleEnv):
            def step(self, action):
                time.sleep(600)
        """
    )
    monkeypatch.setattr(isolation, "_STEP_TIMEOUT_SECONDS", 1)
    with use_module_search_path([workdir]):
        assert not collect_env_info(EnvFactory(EnvSettings(id="my_env:Hanging"))).shares_state
