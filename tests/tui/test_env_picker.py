import pytest

from rltui.envs.catalog import CatalogEntry
from rltui.tui.dialogs import env_picker

ENTRIES = [
    CatalogEntry(id="maze:Maze", summary="Find the [b]goal"),
    CatalogEntry(id="CartPole-v1", summary="Balance a pole", package="gymnasium", presets=["one", "two"]),
    CatalogEntry(id="Pendulum-v1", package="other"),
    CatalogEntry(id="Ant-v5", package="gymnasium", extra="mujoco", is_extra_installed=False),
]


@pytest.fixture
def probed_ids(mock_env_probes, monkeypatch):
    async def list_envs():
        return ENTRIES

    monkeypatch.setattr(env_picker, "list_envs", list_envs)
    monkeypatch.setattr(env_picker, "PROBE_DELAY_SECONDS", 0)
    return mock_env_probes


async def test_picker_describes_envs_and_runs_unknown_code_only_on_request(open_app, probed_ids):
    async with open_app() as driver:
        await driver.press_keys("e")
        await driver.wait_for_text("maze:Maze Find the [b]goal", "action Discrete(2)", "presets one, two")
        for keys, expected_text in ((["up"], "maze:Maze Find"), (["down", "down"], "Pendulum-v1")):
            await driver.press_keys(*keys)
            await driver.wait_for_text("Press tab", expected_text)
        assert set(probed_ids) == {"CartPole-v1"}
        await driver.click_text("tab load spaces")
        await driver.wait_for_text("action Box(-2, 2, (1,))")
        await driver.paste_text("mujoco")
        await driver.wait_for_text("[needs mujoco]", "extra mujoco, not installed", "pip install")
        assert "Ant-v5" not in probed_ids
