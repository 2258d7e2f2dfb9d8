import pytest

from rltui.config.presets import get_user_presets_directory

pytestmark = pytest.mark.usefixtures("mock_env_probes")

ENTRIES = "default: {n_timesteps: 500}\nAcrobot-v1: {n_timesteps: 900, gamma: 0.75, clip_range_vf: '[/b]'}"


async def test_open_dialog_imports_a_zoo_entry_and_lists_its_omissions(open_app, workdir):
    (workdir / "ppo.yml").write_text(ENTRIES)
    async with open_app() as driver:
        await driver.pick_choice("o", "./pp", expected_text="ppo.yml")
        await driver.click_text("Acrobot-v1")
        await driver.wait_for_text("~/presets/zoo-acrobot-ppo.toml")
        await driver.press_keys("enter")
        await driver.wait_for_text("clip_range_vf: [/b]")
        await driver.press_keys("escape")
        await driver.wait_for_text("Preset zoo-acrobot-ppo", "gamma 0.75")


async def test_import_prompts_for_the_algorithm_and_before_overwriting(open_app, workdir, write_preset):
    (workdir / "tuned.yaml").write_text(ENTRIES)
    path = write_preset("zoo-taxi-dqn")
    original_text = path.read_text()
    async with open_app() as driver:
        await driver.pick_choice("o", "./tuned.yaml")
        await driver.wait_for_text("Algorithm of tuned.yaml")
        await driver.press_keys(*"dqn", "enter")
        await driver.wait_for_text("Import from tuned.yaml")
        await driver.press_keys(*"Taxi-v4")
        await driver.wait_for_text('With the entry "default"')
        await driver.press_keys("enter")
        await driver.wait_for_text("Save imported preset as")
        await driver.press_keys("enter")
        await driver.wait_for_text("Replace it?")
    assert list(get_user_presets_directory().iterdir()) == [path] and path.read_text() == original_text
