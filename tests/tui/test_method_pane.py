import subprocess
import sys

import pytest

from rltui.tui.terminal import TerminalCapabilities
from rltui.tui.themes import DARK_THEME, LIGHT_THEME

pytestmark = pytest.mark.usefixtures("mock_env_probes")

REINFORCE = {"agent.algorithm": "reinforce"}
AGENT_SOURCE = """\
import rltui

open("imported", "w")

class Mine(rltui.A2C):
    def compute_loss(self, batch):
        return self.settings.gamma  # [red]first[/red]
"""


@pytest.fixture(autouse=True)
def short_source_poll_interval(monkeypatch):
    monkeypatch.setattr("rltui.tui.method.pane.SOURCE_POLL_SECONDS", 0.05)


def list_marked_rows(driver):
    """Return the text after each pointer to the right of the form."""
    rows = (row[driver.app.main_screen.form.outer_size.width :] for row in driver.text.splitlines())
    return [" ".join(row.partition("▸")[2].split()) for row in rows if "▸" in row]


async def wait_for_marks(driver, *texts):
    await driver.wait_until(
        lambda: all(any(text in row for row in list_marked_rows(driver)) for text in texts)
    )


@pytest.mark.parametrize("size", [(80, 24), (200, 55)])
async def test_cursor_marks_baseline_and_edit_rewrites_rule(open_app, size):
    async with open_app(overrides=REINFORCE, size=size) as driver:
        await driver.press_keys("i")
        await driver.select_row("agent.baseline")
        await wait_for_marks(driver, "A = G − b(s)", "baseline = learned", "baseline = self.predict_values(")
        await driver.wait_for_text("unbiased", "baseline: step 3", "rltui/agents/reinforce.py")
        await driver.press_keys("left")
        await driver.wait_for_text("No baseline", "baseline = none")
        assert not driver.has_text("G − b")
        await driver.select_row("agent.learning_rate")
        await wait_for_marks(driver, "θ ← θ − η·Adam", "learning_rate = 0.005")
        assert not any("baseline" in row for row in list_marked_rows(driver))
        await driver.select_row("agent.net_arch")
        await driver.wait_for_text("This setting is not in the rule")
        assert list_marked_rows(driver) == []


async def test_rule_follows_editor_until_it_is_canceled(open_app):
    async with open_app("cartpole-dqn") as driver:
        await driver.press_keys("i")
        await driver.select_row("agent.n_steps")
        await driver.press_keys("2")
        await wait_for_marks(driver, "y = r₀ + γ·r₁ + γ²·v(s₂)")
        await driver.paste_text(", 3")
        await driver.wait_for_text("n_steps = 2, 3 (showing 2)")
        await driver.paste_text("[b]")
        await driver.wait_for_text("n_steps = 2, 3[b] (invalid)", "γ¹⁶·v(s₁₆)")
        await driver.press_keys("escape")
        await wait_for_marks(driver, "n_steps = 16")


@pytest.mark.parametrize("key", ["i", "escape", "2", "3"])
@pytest.mark.parametrize("focus_keys", [(), ("tab",)])
async def test_key_shows_run_again(open_app, key, focus_keys):
    async with open_app() as driver:
        await driver.press_keys("i")
        await driver.wait_for_text("Method · A2C")
        assert not driver.has_text("2 Run")
        await driver.press_keys(*focus_keys, key)
        await driver.wait_for_text("2 Run")
        assert not driver.has_text("Method · A2C")
        assert all(node.display for node in driver.app.focused.ancestors_with_self)


async def test_training_shows_run_again(open_app):
    async with open_app(overrides={"run.total_steps": 64}) as driver:
        await driver.press_keys("i")
        await driver.wait_for_text("Method · A2C")
        await driver.press_keys("t")
        await driver.wait_for_text("finished")
        assert not driver.has_text("Method · A2C")


async def test_tab_focuses_views_for_scrolling_and_maximizing(open_app):
    async with open_app(size=(80, 24)) as driver:
        await driver.press_keys("i")
        await driver.wait_for_text("1 Collect", "def compute_loss")
        await driver.press_keys("tab", "end")
        await driver.wait_for_text("7 Update")
        await driver.press_keys("tab", "z")
        await driver.wait_for_text("return self.combine_losses(policy_loss, value_loss, entropy)")
        assert not driver.has_text("Setup")
        await driver.press_keys("escape")
        await driver.wait_for_text("Setup", "Method · A2C")


async def test_click_on_value_selects_its_setting(open_app):
    async with open_app() as driver:
        await driver.press_keys("i")
        await driver.click_text("lookahead = auto")
        await wait_for_marks(driver, "to the end of the rollout")
        assert driver.app.focused.current_row_id == "agent.lookahead"


async def test_theme_change_restyles_rule(open_app):
    def get_heading_color(driver):
        y, row = next((y, row) for y, row in enumerate(driver.text.splitlines()) if "1 Collect" in row)
        with driver.app._context():
            return driver.app.screen.get_style_at(row.index("1 Collect"), y).color.triplet.hex

    async with open_app() as driver:
        await driver.press_keys("i")
        await driver.wait_for_text("1 Collect")
        assert get_heading_color(driver) == DARK_THEME.primary
        driver.app.theme = LIGHT_THEME.name
        await driver.wait_until(lambda: get_heading_color(driver) == LIGHT_THEME.primary)


async def test_ascii_mode_spells_out_symbols_and_keeps_mark(open_app):
    terminal = TerminalCapabilities(supports_unicode=False, supports_256_colors=False)
    async with open_app(size=(80, 24), terminal=terminal) as driver:
        await driver.press_keys("i")
        await driver.select_row("agent.gamma")
        await driver.wait_for_text("> delta = r + gamma*V(s') - V(s)", "> gamma = 0.99")
        assert driver.text.isascii()


async def test_custom_agent_shows_base_rule_and_edits_without_import(open_app, workdir):
    path = workdir / "mine.py"
    path.write_text(AGENT_SOURCE)
    async with open_app(overrides={"agent.algorithm": "mine:Mine"}) as driver:
        await driver.press_keys("i")
        await driver.wait_for_text(
            "Method · A2C, the base of Mine", "This is the rule of A2C", "Mine mine.py:5"
        )
        await driver.select_row("agent.gamma")
        await wait_for_marks(driver, "δ = r + γ·V(s')", "7 return self.settings.gamma # [red]first[/red]")
        await driver.select_row("agent.learning_rate")
        await wait_for_marks(driver, "learning_rate = 0.002 to 0.0002")
        path.write_text(AGENT_SOURCE + "(")
        await driver.wait_for_text("mine.py, line 8: '(' was never closed.", "the base of Mine")
        path.write_text(AGENT_SOURCE.replace("first", "second").replace("A2C", "Agent"))
        await driver.wait_for_text("[red]second[/red]", "only if it extends a built-in algorithm")
    assert not (workdir / "imported").exists()


def test_pane_is_not_imported_at_startup_and_imports_no_torch():
    script = (
        "import sys, rltui.tui.main; print(*sys.modules); import rltui.tui.method.pane; print(*sys.modules)"
    )
    at_startup, with_pane = map(
        str.split, subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    )
    assert not [name for name in at_startup if name.startswith(("rltui.methods", "rltui.tui.method"))]
    assert not {"torch", "gymnasium", "numpy"} & set(with_pane)
