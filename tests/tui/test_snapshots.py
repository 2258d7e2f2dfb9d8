"""Screen snapshots. After a deliberate change: pytest tests/tui/test_snapshots.py --snapshot-update."""

import pytest

from benchmarks.learning import presets
from rltui.config.presets import PresetMeasurement, load_preset
from rltui.runs.models import Hint, SettingChange
from rltui.tui.terminal import TerminalCapabilities
from tests.support.app_driver import AppDriver

pytestmark = pytest.mark.usefixtures("mock_env_probes")

SMALL_SIZE, LARGE_SIZE = (80, 24), (160, 48)
CHANGE = SettingChange(step=16_000, key="agent.ent_coef", before=0, after=0.01)
HINT = Hint(
    kind="entropy",
    text="Entropy fell from 0.69 to 0.002 before the return rose. Try learning_rate = 0.0003.",
    settings={"agent.learning_rate": "0.0003"},
    origin="start",
)


@pytest.fixture
def matches_snapshot(snap_compare, make_app):
    def compare(size, initial_text, keys=(), intermediate_text="", more_keys=(), final_text="", **options):
        async def prepare(pilot):
            driver = AppDriver(pilot)
            await driver.wait_for_text("discrete", initial_text)
            await driver.press_keys(*keys)
            await driver.wait_for_text(intermediate_text)
            await driver.press_keys(*more_keys)
            await driver.wait_for_text(final_text)
            # Reading a dialog's text caches its lines without the screen behind it.
            pilot.app.screen.refresh()
            await pilot.pause(0.1)

        return snap_compare(make_app(**options), terminal_size=size, run_before=prepare)

    return compare


def test_welcome_screen(matches_snapshot):
    assert matches_snapshot(SMALL_SIZE, "t train")


@pytest.mark.parametrize("size", [SMALL_SIZE, LARGE_SIZE], ids=["small", "large"])
def test_training(matches_snapshot, stored_runs, size):
    stored_runs.create_trained_run("cartpole-a2c-1")
    # Only the dashboard has a chart of the episodes' length.
    assert matches_snapshot(size, "x stop", final_text="length" if size == LARGE_SIZE else "")


def test_training_in_ascii_and_16_colors(matches_snapshot, stored_runs):
    stored_runs.create_trained_run("cartpole-a2c-1")
    assert matches_snapshot(
        SMALL_SIZE, "x stop", terminal=TerminalCapabilities(supports_unicode=False, supports_256_colors=False)
    )


def test_failed_run_with_invalid_form_value(matches_snapshot, stored_runs):
    error = "The env raised ValueError at step 41,000: the pole fell off."
    run = stored_runs.create_trained_run(
        "cartpole-a2c-1", 41_000, status="failed", error=error, traceback="..."
    )
    overrides = {"agent.learning_rate": "1e-2", "agent.gamma": "1.2"}
    assert matches_snapshot(SMALL_SIZE, "p resume", initial_entry=run, overrides=overrides)


def test_hint_bar_and_change_marker(matches_snapshot, stored_runs):
    stored_runs.create_trained_run("cartpole-a2c-1", hints=[HINT], changes=[CHANGE], requests_taken=1)
    assert matches_snapshot(SMALL_SIZE, "Hint:")


def test_change_screen_prefilled_from_hint(matches_snapshot, stored_runs):
    stored_runs.create_trained_run("cartpole-a2c-1", hints=[HINT])
    assert matches_snapshot(SMALL_SIZE, "Hint:", ["h"], "Copies")


def test_maximized_chart_with_cursor(matches_snapshot, stored_runs):
    stored_runs.create_trained_run("cartpole-a2c-1", changes=[CHANGE], requests_taken=1)
    assert matches_snapshot(
        SMALL_SIZE, "x stop", ["2", "z"], "A2C on CartPole-v1", ["L", "left", *["pageup"] * 3], "raw"
    )


def test_preset_picker(matches_snapshot):
    presets.record_measurement(load_preset("cartpole-a2c"), PresetMeasurement(10, 9, 21_300))
    assert matches_snapshot(SMALL_SIZE, "t train", ["o"], "solves 9/10 in 21k steps")


@pytest.mark.parametrize("size", [SMALL_SIZE, LARGE_SIZE], ids=["small", "large"])
def test_comparison(matches_snapshot, stored_runs, size):
    high = stored_runs.create_seed_runs(
        "high", [500, 500, 420, 300, 480], [400, 700, 900], {"agent.gamma": 0.99}
    )
    low = stored_runs.create_seed_runs("low", [40, 100, 260, 180, 150], settings={"agent.gamma": 0.5})
    stored_runs.update_state(low[0], status="failed", error="The loss is NaN at step 1,000.")
    stored_runs.create_group("gammas", {"far": high, "near": low})
    assert matches_snapshot(size, "t train", ["r"], "gammas", ["enter"], "by steps")


def test_run_list(matches_snapshot, stored_runs):
    stored_runs.create_trained_run("cartpole-dqn-1", 100_000, "dqn", status="finished")
    stored_runs.create_run("cartpole-a2c-1", status="failed", error="The loss is NaN at step 0.")
    stored_runs.create_trained_run("cartpole-a2c-2")
    assert matches_snapshot(SMALL_SIZE, "x stop", ["r"], "enter open")


def test_dashboard_in_small_terminal(matches_snapshot, stored_runs):
    stored_runs.create_trained_run("cartpole-a2c-1")
    assert matches_snapshot(SMALL_SIZE, "x stop", ["D"], "value_loss")
