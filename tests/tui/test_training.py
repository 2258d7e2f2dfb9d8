"""The app with real workers and real probes."""

import asyncio
from pathlib import Path

import pytest

import rltui
from rltui.config.draft import ConfigDraft
from rltui.runs.directory import Run

LONG_RUN_OVERRIDES = {"run.total_steps": "1e9"}
SHORT_RUN_OVERRIDES = {"run.total_steps": "2000", "run.final_episodes": "2"}

ENV_TEMPLATE = """
    import pathlib
    import time

    import gymnasium as gym

    pathlib.Path("env was imported").touch()


    class Corridor(gym.Env):
        observation_space = gym.spaces.Discrete(7)
        action_space = gym.spaces.Discrete(3)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            {reset}
            return 0, {{}}

        def step(self, action):
            {step}
            return 0, 1.0, True, False, {{}}
"""
AGENT_SOURCE = """
    import pathlib

    from rltui import setting
    from rltui.agents.a2c import A2C
    from rltui.config.on_policy_settings import A2CSettings

    pathlib.Path("agent was imported").touch()


    class CuriousSettings(A2CSettings):
        curiosity: float = setting(0.25, "How much [b]novelty[/b] counts.", minimum=0, maximum=1)


    class Curious(A2C):
        Settings = CuriousSettings

        def update(self):
            metrics = super().update()
            return metrics and {"novelty": self.settings.curiosity}
"""


@pytest.fixture
def write_env(write_module):
    return lambda reset="", step="": write_module(ENV_TEMPLATE.format(reset=reset, step=step))


async def test_train_pause_unpause_stop_resume_and_train_again(open_app, stored_runs, list_started_processes):
    async with open_app(overrides=LONG_RUN_OVERRIDES, prewarm_worker=True) as driver:
        await driver.press_keys("t")
        await driver.wait_for_text("cartpole-a2c-1 · running", "latest", "entropy", "┤")
        for key, status in [
            ("p", "paused"),
            ("p", "running"),
            ("x", "stopped"),
            ("p", "running"),
            ("x", "stopped"),
        ]:
            await driver.press_keys(key)
            await driver.wait_for_text(
                f"cartpole-a2c-1 · {status}", "p pause" if status == "running" else "p resume"
            )
        await driver.click_text("DQN")
        await driver.edit_setting("agent.learning_rate", "1e-4")
        await driver.press_keys("t", "t")
        await driver.wait_for_text("cartpole-dqn-1 · running", "mean_q", "x stop")
        await driver.press_keys("x")
        await driver.wait_for_text("cartpole-dqn-1 · stopped")
    second, first = stored_runs.store.list_runs().snapshots
    assert second.run.read_config().to_flat_dict()["agent.learning_rate"] == 1e-4
    assert len(first.state.launches) == 2


async def test_prewarmed_worker_exits_with_app(open_app, list_started_processes, wait_until):
    async with open_app(prewarm_worker=True) as driver:
        await driver.wait_for_text("discrete")
        await driver.wait_until(lambda: len(list_started_processes()) >= 2)
    wait_until(lambda: not list_started_processes())


async def test_finished_run_is_extended_from_the_list(open_app, mock_env_probes):
    # Trained in this process, which saves the torch import of a worker.
    result = await asyncio.to_thread(rltui.train, "cartpole-a2c", SHORT_RUN_OVERRIDES)
    async with open_app(initial_entry=Run(Path(result))) as driver:
        await driver.wait_for_text("cartpole-a2c-1 · finished")
        await driver.press_keys("r")
        await driver.wait_for_text("+ extend", "total")
        await driver.press_keys("plus")
        await driver.wait_for_text("Extend run")
        await driver.press_keys(*"10", "enter")
        await driver.wait_for_text("must be greater than")
        await driver.press_keys(*"000", "enter")
        await driver.wait_for_text("10k/10k steps", "cartpole-a2c-1 · finished")


async def test_user_env_is_listed_without_import_and_its_error_is_shown(open_app, write_env, workdir):
    write_env(step="raise KeyError('[/wall]')")
    async with open_app() as driver:
        await driver.press_keys("e")
        await driver.wait_for_text("my_env:Corridor From my_env.py", "CartPole-v1")
        assert not (workdir / "env was imported").exists()
        await driver.click_text("my_env:Corridor")
        await driver.wait_for_text("Discrete(7)", "Discrete(3)")
        await driver.press_keys("t")
        await driver.wait_for_text("corridor-a2c-1 · failed", "[/wall]")
        await driver.press_keys("d")
        await driver.wait_for_text("my_env.py", "in step")


async def test_user_agent_settings_load_only_after_selection(open_app, write_module, write_preset, workdir):
    write_module(AGENT_SOURCE, "my_agent")
    async with open_app(write_preset(algorithm="my_agent:Curious"), SHORT_RUN_OVERRIDES) as driver:
        await driver.wait_for_text("discrete", "● User")
        assert not (workdir / "agent was imported").exists()
        await driver.pick_choice("a", "my_agent:Curious", expected_text="Custom agent")
        await driver.wait_for_text("curiosity 0.25")
        await driver.edit_setting("agent.curiosity", "2")
        await driver.wait_for_text("must be at least 0 and at most 1", "How much [b]novelty[/b] counts.")
        await driver.edit_setting("agent.curiosity", "0.75")
        await driver.press_keys("s", "t")
        await driver.wait_for_text("step novelty", "0.7500")
    assert ConfigDraft.open("mine").get_values()["agent.curiosity"] == 0.75


async def test_rejected_launch_shows_error_and_marks_field(open_app, stored_runs):
    async with open_app(overrides={"env.id": "Pendulum-v1", "run.stop_at_target": "true"}) as driver:
        await driver.press_keys("t")
        await driver.wait_for_text("Not started", "no registered threshold")
        await driver.press_keys("escape")
        await driver.wait_for_text("target_return auto !")
    assert not stored_runs.store.list_runs().snapshots


async def test_launch_blocked_by_user_env_can_be_canceled(
    open_app, write_env, workdir, list_started_processes
):
    write_env(reset="time.sleep(600)")
    async with open_app(overrides={"env.id": "my_env:Corridor"}) as driver:
        await driver.press_keys("t")
        await driver.wait_until((workdir / "env was imported").exists)
        await driver.wait_for_text("starting", "x stop")
        await driver.press_keys("x")
        await driver.wait_for_text_absent("starting")
        await driver.wait_until(lambda: not list_started_processes())
