import pytest

from rltui.config.algorithms import ALGORITHMS
from rltui.config.draft import ConfigDraft
from rltui.launch import preflight
from rltui.tui.dialogs import env_picker
from rltui.tui.form import probes
from rltui.tui.form.model import build_form_model
from rltui.tui.form.state import FormState
from tests.support.app_driver import AppDriver

pytestmark = pytest.mark.usefixtures("mock_env_probes")


async def test_edit_is_marked_and_can_be_reverted(open_app):
    async with open_app() as driver:
        await driver.edit_setting("agent.gamma", "0.9")
        await driver.wait_for_text("gamma 0.9 *", "cartpole-a2c *", "preset 0.99")
        assert driver.draft.to_config().agent.gamma == 0.9
        await driver.press_keys("u")
        await driver.wait_for_text_absent("*")
        assert driver.draft.to_config().agent.gamma == 0.99


async def test_typed_ahead_keys_reach_editor_and_trigger_no_actions(open_app, stored_runs):
    async with open_app() as driver:
        await driver.select_row("agent.learning_rate")
        await driver.press_keys("1", "e", "-", "2", " ", "t", "o", " ", "0", "down", "0", "enter")
        await driver.wait_for_text("learning_rate 1e-2 to 0 *", "gamma 0 *")
        assert driver.app.screen is driver.app.main_screen
        assert not driver.has_text("starting")
        assert not stored_runs.store.list_runs().snapshots


async def test_invalid_value_shows_error_while_typing_and_escape_discards_it(open_app):
    async with open_app() as driver:
        await driver.select_row("agent.gamma")
        await driver.press_keys("7")
        await driver.wait_for_text("must be at least 0 and at most 1")
        await driver.press_keys("escape")
        await driver.wait_for_text_absent("must be")
        assert not driver.draft.get_changed_keys()


async def test_invalid_values_are_kept_and_block_training(open_app, stored_runs):
    async with open_app() as driver:
        await driver.edit_setting("agent.gamma", "0,99")
        await driver.edit_setting("run.seed", "1.5")
        await driver.wait_for_text("gamma 0,99 !", "has a comma", "seed 1.5 !", "must be an integer")
        await driver.press_keys("t")
        await driver.wait_for_text("Not started", "And 1 more", "Discount")
        assert not stored_runs.store.list_runs().snapshots


async def test_env_summary_shows_target_of_the_run_and_help_the_registered_one(open_app):
    async with open_app(overrides={"run.target_return": "300"}) as driver:
        await driver.press_keys("down")
        await driver.wait_for_text("discrete · target 300", "target 475 registered")


async def test_help_follows_the_cursor(open_app):
    async with open_app() as driver:
        await driver.press_keys("down")
        await driver.wait_for_text(
            "Box(-inf, inf, (4,))", "Discrete(2)", "target 475", "agents DQN, REINFORCE"
        )
        await driver.select_row("run.total_steps")
        await driver.wait_for_text("Total number of training steps", "at least 1", "default")


async def test_edits_are_kept_per_algorithm(open_app):
    async with open_app() as driver:
        await driver.edit_setting("agent.n_steps", "5")
        await driver.click_text("DQN")
        await driver.wait_for_text("buffer_size", "cartpole-dqn", "n_steps 16")
        assert not driver.has_text("gae_lambda")
        await driver.press_keys("right", "right", "right")
        await driver.wait_for_text("● A2C", "n_steps 5 *")


async def test_only_settings_that_apply_are_shown(open_app):
    async with open_app("cartpole-dqn", {"agent.target_network": "polyak"}) as driver:
        # Scrolls the rows below target_network into view.
        await driver.select_row("agent.double_q")
        await driver.select_row("agent.target_network")
        await driver.wait_for_text(" tau ")
        await driver.press_keys("enter")
        await driver.wait_for_text("target_network periodic", "target_update_interval")
        assert not driver.has_text(" tau ")


async def test_collapsed_group_is_marked_when_it_contains_edit(open_app):
    async with open_app(size=(80, 24)) as driver:
        await driver.select_row("group:Network")
        await driver.click_text("▸ Network")
        await driver.wait_for_text("▾ Network")
        await driver.press_keys("down", "down", "space")
        await driver.wait_for_text("activation_fn tanh *")
        await driver.press_keys("up", "up", "left")
        await driver.wait_for_text("▸ Network *")
        assert not driver.has_text("tanh")


async def test_clicking_outside_editor_commits_value(open_app):
    async with open_app() as driver:
        await driver.click_text("gamma")
        await driver.wait_for_text("enter accept")
        await driver.paste_text("0.5")
        await driver.click_text("watch an agent")
        await driver.wait_for_text("gamma 0.5 *")


async def test_env_search_selects_env_and_marks_incompatible_algorithms(open_app):
    async with open_app("cartpole-dqn") as driver:
        await driver.pick_choice("e", "pend", expected_text="Pendulum-v1")
        await driver.wait_for_text("Box(-2, 2, (1,))", "none registered", "DQN needs discrete actions")
        await driver.pick_choice("a", "ppo")
        await driver.wait_for_text("× DQN", "● PPO")
        assert not driver.has_text("needs discrete")


async def test_typed_env_that_fails_to_load_shows_error(open_app):
    async with open_app() as driver:
        await driver.pick_choice("e", "mine:Maze")
        await driver.wait_for_text("mine:Maze !", 'There is no env "mine:Maze".')


async def test_table_setting_dialog_rejects_invalid_toml(open_app):
    async with open_app() as driver:
        await driver.edit_setting("env.wrappers", '["a:B", ')
        await driver.wait_for_text("must be written as in TOML")
        await driver.paste_text('"c:D"]')
        await driver.press_keys("enter")
        await driver.wait_until(lambda: driver.draft.to_config().env.wrappers[1:] == [{"path": "c:D"}])


async def test_revert_all_requires_confirmation(open_app):
    async with open_app(overrides={"agent.gamma": "0.5", "run.seed": "3"}) as driver:
        await driver.press_keys("U", "enter")
        assert len(driver.draft.get_changed_keys()) == 2
        await driver.press_keys("U", "y")
        await driver.wait_for_text_absent("*")
        assert not driver.draft.get_changed_keys()


async def test_user_code_referenced_only_by_preset_is_not_probed(open_app, write_preset, mock_env_probes):
    write_preset("untrusted", env="untrusted:Env")
    wrapped = write_preset("wrapped")
    wrapped.write_text(wrapped.read_text().replace("[env]", '[env]\nwrappers = ["untrusted:Wrapper"]'))
    async with open_app("untrusted") as driver:
        await driver.select_row("env.action_mask")
        await driver.press_keys("enter", "u")
        await driver.pick_choice("o", "wrapped")
        await driver.wait_for_text("Preset wrapped")
        await driver.pick_choice("e", "CartPole-v1")
        await driver.wait_for_text("not loaded yet")
        assert mock_env_probes == []
        await driver.pick_choice("e", "Pendulum-v1")
        await driver.edit_setting("env.wrappers", '["trusted:Wrapper"]')
        await driver.wait_for_text('["trusted:Wrapper"] *')
        await driver.pick_choice("e", "CartPole-v1")
        await driver.wait_for_text("not loaded yet")
        assert driver.draft.to_config().env.wrappers == [{"path": "untrusted:Wrapper"}]
        assert set(mock_env_probes) == {"Pendulum-v1"}


async def test_problem_without_field_is_shown_under_preset_row(open_app, write_preset):
    async with open_app(write_preset(extra_toml="learing_rate = 1")) as driver:
        await driver.wait_for_text("Preset mine !", '"learing_rate"')


@pytest.mark.parametrize(
    "text",
    [
        "",
        "env = 5\nagent = []\ndescription = 1979-05-27",
        '[env]\nid = [1]\nkwargs = 3\n[agent]\nalgorithm = "sarsa"\ngamma = { a = 1979-05-27 }',
    ],
)
async def test_invalid_preset_opens_and_can_be_corrected(open_app, workdir, text):
    (workdir / "wrong.toml").write_text(text)
    async with open_app("wrong.toml") as driver:
        await driver.press_keys(*["down"] * 12, "t", "s", "U")
        await driver.wait_for_text("Not started", "Not saved")
        await driver.pick_choice("a", "ppo")
        await driver.pick_choice("e", "CartPole-v1")
        await driver.wait_for_text("● PPO", "Env CartPole-v1")


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_every_applicable_setting_appears_once_in_form(algorithm):
    draft = ConfigDraft.open("cartpole-a2c", {"agent.algorithm": algorithm})
    groups = build_form_model(FormState(draft)).groups
    form_keys = ["env.id", "agent.algorithm", *(key for keys in groups.values() for key in keys)]
    assert sorted(form_keys) == sorted(
        ["group.seeds", "group.name", *(info.key for info in draft.get_applicable_settings())]
    )
    assert next(iter(groups)) == "Common"


async def test_deleted_working_directory_shows_error_without_crash(make_app, tmp_path, monkeypatch):
    monkeypatch.setattr(probes, "probe_env", preflight.probe_env)
    monkeypatch.setattr(env_picker, "list_envs", preflight.list_envs)
    app = make_app(overrides={"env.id": "NeverSeen-v0"})
    (deleted_directory := tmp_path / "gone").mkdir()
    monkeypatch.chdir(deleted_directory)
    deleted_directory.rmdir()
    async with app.run_test(size=(120, 40)) as pilot:
        driver = AppDriver(pilot)
        await driver.wait_for_text("Cannot load env.id: No such file")
        await driver.press_keys("e")
        await driver.wait_for_text("Nothing matches.")


@pytest.mark.parametrize("height", [24, 25, 26])
async def test_typed_ahead_value_is_kept_when_growing_help_scrolls_its_row(open_app, height):
    async with open_app(size=(80, height), initial_text="discrete") as driver:
        await driver.edit_setting("agent.gamma", "0.9, 0.99")
        await driver.press_keys(*["down"] * 5, "1", "2", "enter")
        await driver.wait_for_text("2 arms × 12 seeds")
