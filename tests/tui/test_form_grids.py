"""Grids of values in the form, and launching them under a name."""

import pytest

from rltui.config.draft import ConfigDraft
from rltui.sweeps.grid import build_grid_arms
from rltui.sweeps.models import SweepArm
from rltui.sweeps.store import find_group
from rltui.tui.form.model import build_form_model
from rltui.tui.form.state import FormState

pytestmark = pytest.mark.usefixtures("mock_env_probes")


def make_state(texts):
    state = FormState(ConfigDraft.open("cartpole-dqn"))
    for key, text in texts.items():
        state.set_text(key, text)
    return state


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ({"run.seed": "1, 2"}, "set seeds to their number"),
        ({"agent.gamma": "0.1, 0.2", "group.seeds": "501"}, "1,002 runs"),
        ({"agent.target_network": "periodic", "agent.tau": "0.1, 0.2"}, "without target_network = polyak"),
    ],
)
def test_grid_that_cannot_be_trained_is_reported(texts, message):
    [problem] = make_state(texts).resolve().problems
    assert message in problem.message


def test_grid_shows_the_settings_of_each_choice_and_belongs_to_its_algorithm():
    state = make_state({"agent.target_network": "periodic, polyak", "env.n_envs": "1, 2, 4"})
    model = build_form_model(state)
    assert model.arm_count == 6
    assert {"agent.tau", "agent.target_update_interval"} <= model.fields.keys()
    state.set_text("agent.algorithm", "a2c")
    assert state.resolve().grid == {"env.n_envs": [1, 2, 4]}


def test_argument_that_is_cleared_in_one_arm_is_absent_from_the_base_config():
    form = make_state({"env.kwargs.limit": "5, <unset>"}).resolve()
    arms = build_grid_arms([SweepArm(label="", preset="base", settings={})], form.grid)
    assert form.config.env.kwargs == {}
    assert [(arm.label, arm.settings) for arm in arms] == [
        ("limit=5", {"env.kwargs.limit": 5}),
        ("limit=None", {}),
    ]


async def test_editor_in_a_scrolled_form_stays_open_when_the_rows_are_rebuilt(open_app):
    async with open_app(size=(80, 24), initial_text="discrete") as driver:
        await driver.select_row("run.eval_episodes")
        await driver.press_keys("7")
        driver.app.main_screen.form.probe_env()
        await driver.wait_for_text("enter accept")
        await driver.pilot.resize_terminal(80, 30)
        await driver.pilot.pause(0.1)
        await driver.wait_for_text("eval_episodes 7 ")
        await driver.press_keys("7", "enter")
        await driver.wait_for_text("eval_episodes 77 *")


async def test_grid_is_counted_cannot_be_saved_and_trains_as_a_named_group(open_app, stored_runs, wait_until):
    overrides = {"run.total_steps": "64", "run.final_episodes": "1", "env.n_envs": "1"}
    async with open_app(overrides=overrides, initial_text="sutton_barto_reward") as driver:
        await driver.select_row("agent.gamma")
        await driver.press_keys("comma", "0", "enter")
        await driver.select_row("env.kwargs.sutton_barto_reward")
        await driver.press_keys("comma", "enter")
        await driver.edit_setting("group.seeds", "3")
        await driver.wait_for_text("gamma 0.99, 0 *", "false, true *", "4 arms × 3 seeds = 12 runs")
        await driver.press_keys("s")
        await driver.wait_for_text("Not saved", "A preset takes one value for agent.gamma")
        await driver.edit_setting("group.seeds", "1")
        await driver.edit_setting("group.name", "discounts")
        await driver.press_keys("t")
        await driver.wait_for_text("gamma=0, sutton")
        await driver.press_keys("escape")
        await driver.wait_for_text("name auto")
    group = find_group(stored_runs.store, "discounts")
    wait_until(lambda: group.read_snapshot().status == "finished")
    configs = [snapshot.run.read_config() for snapshot in group.read_snapshot().run_snapshots]
    assert [(config.agent.gamma, config.env.kwargs["sutton_barto_reward"]) for config in configs] == [
        (0.99, False),
        (0.99, True),
        (0, False),
        (0, True),
    ]
