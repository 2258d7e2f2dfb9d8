"""Watching, exporting and evaluating from the app, on real runs."""

import asyncio
from pathlib import Path

import psutil
import pytest

from benchmarks.speed.watch_bandwidth import mean_frame_bytes
from rltui.processes.rpc import RpcClient
from rltui.runs.control import stop_run
from rltui.runs.store import RunStore
from rltui.tui.screens.main.playback_pane import PlaybackPane
from rltui.tui.screens.watch import controller
from tests.support.helpers import is_running, run_cli_command, train_run, write_preset
from tests.support.terminal import RLTUI_EXECUTABLE, PseudoTerminal

SHORT_EVAL_SETTINGS = {"final_episodes": 1, "eval_episodes": 1}


@pytest.fixture(autouse=True)
def subprocess_environment(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    monkeypatch.setenv("TERM", "xterm-256color")


@pytest.fixture
def rgb_run():
    return train_run("tests.support.render_envs:RgbRenderEnv", "a2c", steps=48, run=SHORT_EVAL_SETTINGS)


def get_cell_appearances(terminal):
    """Return a key per cell: (top, bottom) colors for a space or block, otherwise the character."""
    rows = terminal._screen.buffer
    cells = (rows[y][x] for y in range(24) for x in range(80))
    return [
        {
            " ": (cell.bg, cell.bg),
            "▀": (cell.fg, cell.bg),
            "▄": (cell.bg, cell.fg),
            "█": (cell.fg, cell.fg),
        }.get(cell.data, cell.data)
        for cell in cells
    ]


def list_frame_servers():
    return [
        child
        for child in psutil.Process().children(recursive=True)
        if is_running(child) and "render_frame" in child.cmdline()
    ]


async def test_playback_pane_plays_beside_chart_and_pauses_while_hidden(open_app, mock_env_probes, rgb_run):
    async with open_app(initial_entry=rgb_run, initial_text="finished") as driver:
        assert not list_frame_servers()
        await driver.press_keys("W")
        await driver.wait_for_text("Preset", "┤", "█", "policy 48")
        playback = driver.app.screen.query_one(PlaybackPane).playback
        for hide_key in ("r", "D", "i"):
            await driver.press_keys(hide_key)
            await driver.wait_for_text_absent("policy 48")
            await asyncio.sleep(0.3)
            position = playback.options, playback.frame.step
            await asyncio.sleep(controller.FINAL_FRAME_SECONDS + 0.2)
            assert (playback.options, playback.frame.step) == position, hide_key
            await driver.press_keys("escape")
            await driver.wait_until(
                lambda previous=position: (playback.options, playback.frame.step) != previous
            )
        await driver.press_keys("W")
        await driver.wait_for_text_absent("policy 48")
        await driver.wait_until(lambda: not list_frame_servers())


async def test_playback_pane_points_to_the_reason_for_a_missing_image(open_app, mock_env_probes):
    run = train_run("tests.support.render_envs:FailingRenderEnv", "a2c", steps=48, run=SHORT_EVAL_SETTINGS)
    async with open_app(initial_entry=run, initial_text="finished") as driver:
        await driver.press_keys("W", "i", "W")
        await driver.wait_for_text("observation", "w why no image")
        await driver.press_keys("w")
        await driver.wait_for_text("render failed")


async def test_opening_another_run_closes_playback_pane(open_app, mock_env_probes, rgb_run, stored_runs):
    stored_runs.create_trained_run("another", status="finished")
    async with open_app(initial_entry=rgb_run, size=(80, 24), initial_text="finished") as driver:
        await driver.press_keys("W")
        await driver.wait_for_text_absent("Preset")
        await driver.wait_for_text("policy 48")
        await driver.press_keys("r")
        await driver.click_text("another")
        await driver.press_keys("enter")
        await driver.wait_for_text("another · finished", "latest 500")
        await driver.wait_until(lambda: not list_frame_servers())
        assert not driver.app.screen.query(PlaybackPane)


async def test_keyboard_controls_playback(open_app, mock_env_probes, rgb_run):
    async with open_app(initial_entry=rgb_run, size=(80, 24), initial_text="finished") as driver:
        await driver.press_keys("w")
        await driver.wait_for_text("Loading")
        await driver.press_keys("space")
        await driver.wait_for_text("paused", "trained 48 steps", "step 0", "probabilities", "value", "█")
        await driver.press_keys("full_stop", "full_stop")
        await driver.wait_for_text("step 2")
        await driver.press_keys(*["right"] * 4)
        await driver.wait_for_text("step 6", "ended terminated", "returns 1")
        await driver.press_keys("n")
        await driver.wait_for_text("episode 2", "step 0")
        await driver.press_keys("b", "s", "v", "plus")
        await driver.wait_for_text("Current policy", "sampled", "observation", "40 steps/s", "episode 2")
        await driver.press_keys("space")
        await driver.wait_for_text("returns 1 1")
        assert len(list_frame_servers()) == 1
        await driver.press_keys("escape")
        await driver.wait_for_text("Preset")
        await driver.wait_until(lambda: not list_frame_servers())


async def test_playback_stalled_before_first_frame_can_be_restarted(
    open_app, mock_env_probes, stored_runs, monkeypatch
):
    monkeypatch.setattr(controller, "STALL_TIMEOUT_SECONDS", 0.05)
    monkeypatch.setattr(RpcClient, "send_request", lambda *_, **__: asyncio.Future())
    async with open_app(
        initial_entry=stored_runs.create_trained_run("run"), initial_text="w watch"
    ) as driver:
        await driver.press_keys("w")
        await driver.wait_for_text("press n to restart it")
        [first_server] = await driver.wait_until(list_frame_servers)
        await driver.press_keys("n")
        await driver.wait_until(lambda: list_frame_servers() and not is_running(first_server))


def test_live_run_shares_policy_and_is_isolated_from_playback_faults(wait_until):
    run_settings = {"checkpoint_seconds": 3600}
    run_cli_command(
        "train",
        write_preset(
            "tests.support.render_envs:CrashingRenderEnv", "a2c", steps=10**8, n_envs=1, run=run_settings
        ),
        "--detach",
        "--name",
        "live",
    )
    run = RunStore().find("live")
    wait_until(lambda: run.read_state().steps)
    Path("hang").touch()
    with PseudoTerminal([RLTUI_EXECUTABLE, "watch", "live", "--last"]) as terminal:
        terminal.wait_for_pattern(r"trained +[1-9]")
        assert run.read_state().checkpoint_step == 0
        terminal.wait_for_pattern("not responding")
        Path("crash").touch()
        terminal.send_keys("n")
        terminal.wait_for_pattern("SIGSEGV")
        Path("crash").unlink()
        Path("hanging").unlink()
        terminal.send_keys("n")
        terminal.wait_until(Path("hanging").exists)
        [frame_server] = list_frame_servers()
        assert b"\x1b[2J\xff" not in terminal.output
    wait_until(lambda: not is_running(frame_server), 3)
    steps = run.read_state().steps
    wait_until(lambda: run.read_state().steps > steps)
    stop_run(run)


def test_cartpole_frame_is_under_2_kb_and_leaves_no_stale_cells():
    run = train_run("CartPole-v1", "a2c", steps=32, run=SHORT_EVAL_SETTINGS)
    with PseudoTerminal([RLTUI_EXECUTABLE, "watch", str(run.path)]) as terminal:
        assert 100 < mean_frame_bytes(terminal, frames=7) < 2000
        incremental_cells = get_cell_appearances(terminal)
        # Opening and closing the help dialog forces a full repaint.
        terminal.send_keys("?")
        terminal.wait_for_pattern("Help")
        terminal.send_keys("?")
        terminal.wait_until(lambda: get_cell_appearances(terminal) == incremental_cells, 10)


async def test_export_requires_confirmation_to_overwrite_file(open_app, mock_env_probes, rgb_run):
    async with open_app(initial_entry=rgb_run, size=(80, 24), initial_text="finished") as driver:
        await driver.press_keys("E")
        await driver.click_text("training episodes")
        await driver.paste_text("nowhere/e.csv")
        await driver.wait_for_text("no such directory")
        await driver.press_keys("down", "up")
        await driver.paste_text("[b]e.csv")
        Path("[b]e.csv").write_text("mine")
        await driver.press_keys("enter")
        await driver.wait_for_text("exists. Replace it?")
        await driver.press_keys("n")
        await driver.wait_for_text_absent("exists. Replace it?")
        assert Path("[b]e.csv").read_text() == "mine"
        await driver.press_keys("enter")
        await driver.wait_for_text("exists. Replace it?")
        await driver.press_keys("y")
        await driver.wait_for_text("Wrote 8 rows of episodes")
        assert Path("[b]e.csv").read_text().startswith("step,seconds,return,length")


async def test_evaluation_dialog_validates_input_and_shows_result(open_app, mock_env_probes, rgb_run):
    async with open_app(initial_entry=rgb_run, initial_text="finished") as driver:
        await driver.press_keys("V")
        await driver.wait_for_text("Enter the number of episodes")
        await driver.paste_text("0")
        await driver.wait_for_text("Enter an episode count from 1")
        await driver.press_keys("backspace")
        await driver.paste_text("3 current")
        await driver.press_keys("enter")
        await driver.wait_for_text("The current policy (step 48): mean return 1 over 3 episodes")
        await driver.press_keys("escape")
        await driver.wait_until(lambda: driver.app.screen is driver.app.main_screen)


async def test_form_is_copied_as_a_command(open_app, mock_env_probes):
    async with open_app(overrides={"agent.net_arch": "[8, 8]"}) as driver:
        await driver.press_keys("y")
        await driver.wait_for_text("rltui train cartpole-a2c --set 'agent.net_arch=[8, 8]'")
        assert driver.app.clipboard == "rltui train cartpole-a2c --set 'agent.net_arch=[8, 8]'"
