import pytest

from rltui.launch import duration
from rltui.tui.form import duration_estimate

pytestmark = pytest.mark.usefixtures("mock_env_probes")


async def test_long_run_shows_an_estimate_unless_it_has_user_code(open_app, monkeypatch):
    measured_configs = []

    async def estimate_training_seconds(config, env):
        measured_configs.append(config)
        return config.run.total_steps / 1000

    monkeypatch.setattr(duration, "estimate_training_seconds", estimate_training_seconds)
    monkeypatch.setattr(duration_estimate, "IDLE_SECONDS", 0)
    monkeypatch.setattr("rltui.tui.screens.main.launch.Launcher.prewarm_worker", lambda *_: None)
    async with open_app(size=(80, 24), prewarm_worker=True, initial_text="discrete") as driver:
        await driver.edit_setting("run.total_steps", "1.2M")
        await driver.wait_for_text("about 20 min here")
        await driver.edit_setting("group.seeds", "2")
        await driver.wait_for_text("2 runs", "about 20 min each")
        await driver.edit_setting("env.wrappers", '["mine:Wrapper"]')
        await driver.wait_for_text_absent("about 20 min")
    assert [config.run.total_steps for config in measured_configs] == [1_200_000]
