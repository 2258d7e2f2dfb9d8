import threading
import time
from functools import partial

import pytest

from rltui.config import draft, presets
from rltui.config.draft import ConfigDraft
from rltui.errors import InputError
from rltui.tui import key_queue
from rltui.tui.form.preset_files import load_run_draft
from rltui.tui.screens.main.launch import Launcher

pytestmark = pytest.mark.usefixtures("mock_env_probes")


async def test_picker_searches_names_and_descriptions(open_app, write_preset):
    write_preset("quick", description="For the lecture")
    async with open_app() as driver:
        await driver.pick_choice("o", "lecture", expected_text="quick For the lecture")
        await driver.wait_for_text("Preset quick")


async def test_any_file_can_be_reached_by_browsing(open_app, write_preset, workdir):
    write_preset("é one", directory=workdir / "my presets")
    async with open_app() as driver:
        await driver.press_keys("o")
        await driver.click_text("Browse files")
        await driver.click_text("my presets/")
        await driver.click_text("é one.toml")
        await driver.wait_for_text("Preset é one")


async def test_path_and_enter_typed_together_open_the_file(open_app, write_preset, tmp_path):
    write_preset("far", directory=tmp_path / "away")
    async with open_app() as driver:
        await driver.press_keys("o", *"~/away/far.toml", "enter")
        await driver.wait_for_text("Preset far")


async def test_opening_invalid_file_preserves_edits(open_app, workdir):
    (workdir / "broken.toml").write_text("[agent")
    async with open_app(overrides={"agent.gamma": "0.5"}) as driver:
        await driver.pick_choice("o", "./broken.toml")
        await driver.wait_for_text("Not opened", "not valid TOML", "gamma 0.5 *")


async def test_save_preserves_comments_and_clears_edit_indicators(open_app, write_preset):
    path = write_preset()
    original_text = path.read_text()
    async with open_app(path) as driver:
        await driver.edit_setting("agent.gamma", "0.9")
        await driver.press_keys("s")
        await driver.wait_for_text("Saved ~/presets/mine.toml")
        await driver.wait_for_text_absent("*")
    assert path.read_text() == original_text.replace("gamma = 0.99", "gamma = 0.9")


async def test_builtin_preset_is_saved_as_copy_and_never_overwritten(open_app):
    builtin_path = presets.find_preset("cartpole-a2c")
    original_text = builtin_path.read_text()
    async with open_app(overrides={"agent.gamma": "0.5"}) as driver:
        await driver.press_keys("s")
        await driver.wait_for_text("~/presets/my-cartpole-a2c.toml")
        await driver.paste_text(str(builtin_path))
        await driver.press_keys("enter")
        await driver.wait_for_text("never overwritten")
        await driver.press_keys("ctrl+u", *"ours", "enter")
        await driver.wait_for_text("Preset ours")
    assert builtin_path.read_text() == original_text
    assert ConfigDraft.open("ours").to_config().agent.gamma == 0.5


async def test_overwriting_another_file_requires_confirmation(open_app, write_preset):
    other = write_preset("other", algorithm="dqn")
    async with open_app() as driver:
        await driver.press_keys("S", *"other", "enter")
        await driver.wait_for_text("exists. Replace it?")
        await driver.press_keys("enter")
        await driver.wait_for_text("Save preset as")
        assert ConfigDraft.open(other).algorithm == "dqn"
        await driver.press_keys("enter")
        await driver.click_text("y Replace")
        await driver.wait_for_text("Saved")
        assert ConfigDraft.open(other).algorithm == "a2c"


async def test_failed_save_shows_error_and_preserves_edits(open_app, workdir):
    (workdir / "file").touch()
    async with open_app(overrides={"agent.gamma": "0.5"}) as driver:
        await driver.press_keys("S", *"./file/x", "enter")
        await driver.wait_for_text("Not saved", "Save preset as")
        assert driver.draft.get_changed_keys() == ["agent.gamma"]


@pytest.mark.parametrize(
    ("key", "expected_preset", "expected_gamma"),
    [("n", "mine", 0.99), ("y", "cartpole-dqn", 0.99), ("s", "cartpole-dqn", 0.5)],
)
async def test_opening_preset_prompts_about_unsaved_edits(
    open_app, write_preset, key, expected_preset, expected_gamma
):
    async with open_app(write_preset(), {"agent.gamma": "0.5"}) as driver:
        await driver.pick_choice("o", "cartpole-dqn")
        await driver.wait_for_text("mine has unsaved edits to gamma.")
        await driver.press_keys(key)
        await driver.wait_for_text_absent("Unsaved edits")
        await driver.wait_for_text(f"Preset {expected_preset}")
        assert bool(driver.draft.get_changed_keys()) == (key == "n")
    assert ConfigDraft.open("mine").to_config().agent.gamma == expected_gamma


async def test_quit_prompts_about_unsaved_edits(open_app, write_preset):
    async with open_app(write_preset(), {"agent.algorithm": "dqn"}) as driver:
        await driver.press_keys("q")
        await driver.wait_for_text("mine has unsaved edits to the algorithm.")
        await driver.press_keys("q")
        await driver.wait_until(lambda: driver.app.return_code == 0)


async def test_saving_a_runs_settings_never_changes_the_run(open_app, stored_runs):
    run = stored_runs.create_run("earlier", {"agent.gamma": 0.8}, status="finished")
    original_text = run.config_path.read_text()
    async with open_app(initial_entry=run) as driver:
        await driver.wait_for_text("earlier · finished")
        await driver.press_keys("l")
        await driver.wait_for_text("Preset earlier", "gamma 0.8")
        await driver.edit_setting("agent.gamma", "0.7")
        await driver.press_keys("s")
        await driver.wait_for_text("Save preset as")
        await driver.press_keys("enter")
        await driver.wait_for_text("Saved ~/presets/earlier.toml")
    assert run.config_path.read_text() == original_text
    assert ConfigDraft.open("earlier").to_config().agent.gamma == 0.7


def test_run_draft_restores_auto_values_and_keeps_explicit_values(stored_runs):
    run = stored_runs.create_run("earlier", {"run.log_interval": 7}, status="finished")
    settings = load_run_draft(run.read_snapshot()).to_config().run
    assert (settings.schedule_steps, settings.target_return, settings.log_interval) == (None, None, 7)


@pytest.fixture
def delay_preset_loading(monkeypatch):
    load_preset = draft.load_preset

    def load_preset_slowly(path):
        time.sleep(0.2)
        return load_preset(path)

    return partial(monkeypatch.setattr, draft, "load_preset", load_preset_slowly)


@pytest.fixture
def launch_calls(monkeypatch):
    """Mock `Launcher.launch`. Return the list that collects each call's preset name and gamma."""
    calls = []

    async def launch(self, request, preset, slurm):
        calls.append((preset, request.config.agent.gamma))
        raise InputError("Not now.")

    monkeypatch.setattr(Launcher, "launch", launch)
    return calls


@pytest.mark.parametrize(("keys", "name"), [("s t", "mine"), ("S ctrl+u n e w enter s t", "new")])
async def test_keys_typed_during_save_act_on_saved_preset(
    keys, name, open_app, write_preset, delay_preset_loading, launch_calls
):
    async with open_app(write_preset(), {"agent.gamma": "0.5"}) as driver:
        delay_preset_loading()
        await driver.press_keys(*keys.split())
        assert await driver.wait_until(lambda: launch_calls) == [(name, 0.5)]
    saved = {
        preset_name: ConfigDraft.open(preset_name).to_config().agent.gamma for preset_name in ("mine", name)
    }
    assert saved == {"mine": 0.99, name: 0.5}


async def test_train_key_typed_during_open_uses_opened_preset(
    open_app, write_preset, delay_preset_loading, launch_calls
):
    write_preset("quick", description="For the lecture")
    async with open_app() as driver:
        await driver.press_keys("o", *"lecture")
        await driver.wait_for_text("quick For the lecture")
        await driver.wait_for_text_absent("cartpole-dqn")
        delay_preset_loading()
        await driver.press_keys("enter", "t")
        assert await driver.wait_until(lambda: launch_calls) == [("quick", 0.99)]


async def test_form_preserves_values_during_slow_save(open_app, write_preset, monkeypatch):
    path, load_preset = write_preset(), draft.load_preset
    is_written, unblocked = threading.Event(), threading.Event()

    def load_preset_blocking(name):
        if "gamma = 0.5" in (preset := load_preset(name)).text:
            is_written.set()
            unblocked.wait(10)
        return preset

    monkeypatch.setattr(draft, "load_preset", load_preset_blocking)
    monkeypatch.setattr(key_queue, "_PAUSE_TIMEOUT_SECONDS", 0.01)
    async with open_app(path, {"agent.gamma": "0.5"}) as driver:
        await driver.press_keys("s")
        await driver.wait_until(is_written.is_set)
        assert driver.draft.to_config().agent.gamma == 0.5
        await driver.edit_setting("agent.n_steps", "7")
        unblocked.set()
        await driver.wait_for_text("Saved", "n_steps 7 *")
        assert driver.draft.get_changed_keys() == ["agent.n_steps"]
