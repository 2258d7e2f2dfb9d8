import subprocess
import sys

import pytest

from rltui.runs.store import RunStore
from rltui.tui import keymap
from rltui.tui.main import format_reattach_message
from rltui.tui.terminal import TerminalCapabilities

pytestmark = pytest.mark.usefixtures("mock_env_probes")

# Markup, a title-setting escape code and an 8-bit control code; then their expected escaped form.
UNSAFE_TEXT = "[/x] [b \x1b]0;pwned\x07\x9b"
ESCAPED_TEXT = r"[/x] [b \x1b]0;pwned\x07\x9b"


async def test_user_text_is_escaped_in_form_and_dialogs(open_app, write_preset):
    toml_text = UNSAFE_TEXT.encode("unicode_escape").decode().replace("\\x", "\\u00")
    async with open_app(
        write_preset("[b]\x1b", description=toml_text, env=toml_text), size=(200, 50)
    ) as driver:
        await driver.wait_for_text(r"Preset [b]\x1b", f"Env {ESCAPED_TEXT}", f"│ {ESCAPED_TEXT}")
        await driver.press_keys("o")
        await driver.wait_for_text(rf"[b]\x1b {ESCAPED_TEXT}")
        await driver.press_keys("escape")
        await driver.select_row("agent.gamma")
        await driver.press_keys("enter")
        await driver.paste_text(UNSAFE_TEXT)
        await driver.wait_for_text(r"\x07\x9b │")
        assert "\x1b" not in driver.text
        await driver.press_keys("enter", "t")
        await driver.wait_for_text(f"agent.gamma = {ESCAPED_TEXT}")
        await driver.press_keys("q")
        await driver.wait_for_text(r"[b]\x1b has unsaved edits")


async def test_user_text_is_escaped_in_run_views(open_app, stored_runs):
    run = stored_runs.create_run(
        "[red]x [b", status="failed", error=UNSAFE_TEXT, warnings={"a": f"w{UNSAFE_TEXT}"}, device="[/x]"
    )
    run.output_log_path.write_bytes(b"\x1b[2J\xff[/x]")
    async with open_app(initial_entry=run) as driver:
        await driver.wait_for_text("[red]x [b · failed · [/x]", f" {ESCAPED_TEXT}", f"w{ESCAPED_TEXT}")
        await driver.press_keys("d")
        await driver.wait_for_text("─ [red]x [b ─", r"\x1b[2J\xff[/x]")
        await driver.press_keys("escape", "r")
        await driver.wait_for_text("[red]x [b failed", ESCAPED_TEXT)
        await driver.press_keys("D")
        await driver.wait_for_text("Delete [red]x [b,")


async def test_every_screen_can_be_drawn_in_ascii(open_app, stored_runs, write_preset):
    stored_runs.create_trained_run("live")
    preset = write_preset(description="café 学")
    async with open_app(
        preset, terminal=TerminalCapabilities(supports_unicode=False), size=(80, 24)
    ) as driver:
        await driver.wait_for_text("64,000", "cafe ?", "500 +", "***")
        for key, expected_text in [
            ("o", "Browse"),
            ("r", "total"),
            ("v", "Live"),
            ("question_mark", "Training"),
            ("colon", "Details"),
        ]:
            await driver.press_keys(key)
            await driver.wait_for_text(expected_text)
            assert driver.text.isascii()
            assert {len(row) for row in driver.text.splitlines()} == {80}
            await driver.press_keys("escape")


async def test_help_lists_every_key_with_active_screen_first(open_app):
    async with open_app(size=(160, 90)) as driver:
        await driver.press_keys("question_mark")
        await driver.wait_for_text(
            *(key.help for section in keymap.HELP_SECTIONS.values() for key in section)
        )
        assert driver.has_text("│ Training ")
        await driver.pilot.resize_terminal(80, 24)
        await driver.press_keys("escape", "r")
        await driver.wait_for_text("no runs yet")
        await driver.press_keys("question_mark")
        await driver.wait_for_text("Run list")


@pytest.mark.parametrize("status", ["running", "stopped", "finished"])
async def test_footer_keeps_essential_keys_at_80_columns(open_app, stored_runs, status):
    async with open_app(
        initial_entry=stored_runs.create_run("run", status=status), size=(80, 24), initial_text="f fork"
    ) as driver:
        assert {"train", "watch", "runs", "help", "quit"} <= set(driver.text.splitlines()[-1].split())


async def test_palette_lists_and_runs_only_enabled_commands(open_app):
    async with open_app() as driver:
        command_titles = [command.title for command in driver.app.get_system_commands(driver.app.screen)]
        assert "Train (t)" in command_titles
        assert "Stop (x)" not in command_titles
        await driver.press_keys("ctrl+p")
        await driver.paste_text("save as")
        await driver.wait_for_text("Save as (S)")
        await driver.wait_for_text_absent("Details")
        await driver.wait_for_text_absent("Algorithm (a)")
        await driver.press_keys("enter")
        await driver.wait_for_text("Save preset as")


def test_every_action_has_binding_without_ctrl_or_function_key():
    for key in (key for section in keymap.HELP_SECTIONS.values() for key in section):
        assert any("ctrl" not in name and not name[1:].isdigit() for name in key.keys.split(","))


def test_reattach_message_lists_live_runs_with_shell_quoting(stored_runs, monkeypatch, tmp_path):
    displayed_run = stored_runs.create_run("it's $mine")
    stored_runs.create_run("other", status="paused")
    stored_runs.create_run("ended", status="finished")
    assert format_reattach_message(stored_runs.store, displayed_run).splitlines() == [
        "it's $mine is still running. To return: rltui attach 'it'\"'\"'s $mine'",
        "other is still paused. To return: rltui attach other",
    ]
    monkeypatch.setenv("RLTUI_RUNS", str(tmp_path / "elsewhere"))
    assert f"rltui attach {stored_runs.store.path}/other\n" in format_reattach_message(
        stored_runs.store, None
    )
    assert format_reattach_message(RunStore(), None) == ""


def test_startup_does_not_import_plotting_or_launch_modules():
    script = "import sys, rltui.cli.main, rltui.tui.main; print(*sys.modules)"
    loaded_modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    deferred_modules = {"cyclopts", "numpy", "psutil", "rltui.launch.local", "rltui.launch.slurm"}
    assert not deferred_modules & set(loaded_modules)
