import asyncio
from pathlib import Path

import pytest

from rltui.config.draft import ConfigDraft
from rltui.launch.duration import estimate_training_seconds, format_estimate, may_run_long
from rltui.launch.preflight import PreflightChecker
from rltui.runs.store import RunStore
from tests.support.helpers import get_toy_env_id, run_cli_command, write_preset

SLEEPING_ENV = """
import time
from gymnasium.envs.classic_control import CartPoleEnv

class SleepingEnv(CartPoleEnv):
    def step(self, action):
        time.sleep(0.02)
        return super().step(action)
"""


def check_preset(preset, overrides=None):
    config = ConfigDraft.open(preset, overrides).to_config()
    return asyncio.run(PreflightChecker(RunStore().path).check_config(config))


def test_estimate_covers_the_steps_after_learning_starts_and_leaves_no_run():
    Path("sleeping.py").write_text(SLEEPING_ENV)
    agent = {"learning_starts": 10**6}
    preset = write_preset("sleeping:SleepingEnv", "dqn", steps=10**7, agent=agent, processes=0)
    assert asyncio.run(estimate_training_seconds(*check_preset(preset))) >= 0.02 * 10**7
    assert not RunStore().list_runs().snapshots


def test_check_reports_that_a_very_short_run_has_no_estimate():
    preset = write_preset(get_toy_env_id("RandomWalkEnv"), "a2c", steps=16)
    assert "There is no estimate" in run_cli_command("check", preset, "--time").stderr


def test_only_heavy_configs_may_run_long():
    assert not may_run_long(*check_preset("cartpole-ppo"))
    assert may_run_long(*check_preset("cartpole-ppo", {"run.total_steps": 10**7}))
    assert may_run_long(*check_preset("cartpole-ppo", {"agent.net_arch": [512, 512]}))


@pytest.mark.parametrize(
    ("seconds", "expected"),
    [(12.4, "12 s"), (94, "1 min 30 s"), (1000, "17 min"), (7300, "2 h"), (8000, "2 h 10 min")],
)
def test_estimate_is_rounded(seconds, expected):
    assert format_estimate(seconds) == expected
