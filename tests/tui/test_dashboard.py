"""The grid of small charts, and the loss log's trends."""

import json
import math
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from textual.geometry import Offset, Size

from rltui.runs.downsampling import Metric
from rltui.tui.dashboard.layout import COLUMN_GAP, MIN_TILE_SIZE, compute_grid_layout
from rltui.tui.dashboard.selection import DashboardSelection
from rltui.tui.preferences import get_preferences_path

pytestmark = pytest.mark.usefixtures("mock_env_probes")

LARGE_SIZE = (200, 55)


@pytest.fixture
def run(stored_runs):
    """A run of 1,000 steps, whose entropy is 1,000 minus the step."""
    run = stored_runs.create_run("demo", status="finished", steps=1000, total_steps=1000)
    steps = range(10, 1001, 10)
    episodes = [{"step": step, "return": step / 2, "length": 7, "info/[b]height": 3} for step in steps]
    updates = [{"step": step, "entropy": 1000 - step, "value_loss": 0.9**step} for step in steps]
    stored_runs.append_history(run, "episodes", episodes)
    stored_runs.append_history(run, "updates", updates)
    return run


def get_dashboard(driver):
    return driver.app.main_screen.run_monitor.run_pane.chart_area.dashboard


def list_tile_columns(driver):
    return [metric.column for metric in get_dashboard(driver).visible_metrics]


@given(st.integers(0, 400), st.integers(0, 150), st.integers(0, 60), st.sampled_from([0, 11, 13]))
def test_grid_fits_its_area_and_has_no_empty_row(width, height, metric_count, main_chart_height):
    layout = compute_grid_layout(Size(width, height), metric_count, main_chart_height)
    if not layout.tile_count:
        return
    assert layout.height <= height - main_chart_height
    assert layout.column_count * layout.tile_size.width <= width + COLUMN_GAP
    assert layout.tile_size.width >= MIN_TILE_SIZE.width and layout.tile_size.height >= MIN_TILE_SIZE.height
    assert layout.tile_count - layout.column_count < metric_count
    assert layout.get_tile_index(Offset(width - 1, layout.height - 1)) == layout.tile_count - 1


def test_default_metrics_are_losses_then_env_metrics_then_the_rest():
    info_columns = ["info/x", "info/x/sum", "info/is_success"]
    metrics = [Metric("episodes", column, info_columns) for column in ("return", "length", *info_columns)]
    metrics += [Metric("updates", column) for column in ("grad_norm", "custom", "entropy", "loss")]
    columns = [metric.column for metric in DashboardSelection().select_metrics(metrics)]
    assert columns == ["loss", "entropy", "info/is_success", "info/x", "custom", "grad_norm", "length"]


async def test_tiles_show_values_at_main_chart_cursor_and_follow_new_rows(open_app, run, stored_runs):
    async with open_app(initial_entry=run, size=LARGE_SIZE) as driver:
        await driver.wait_for_text("value_loss log", "info/[b]height 3", "length 7")
        await driver.press_keys("2", *["left_square_bracket"] * 3)
        await driver.wait_for_text("entropy 0 ")
        chart = driver.app.main_screen.run_monitor.run_pane.chart
        await driver.press_keys("left", "pageup", "pageup")
        await driver.wait_for_text(f"entropy {1000 - chart.cursor_step:.0f} ")
        await driver.press_keys("0")
        stored_runs.append_history(run, "updates", [{"step": 1010, "entropy": 42, "new_term": math.pi}])
        await driver.wait_for_text("entropy 42 ", "new_term 3.14")


async def test_tile_has_no_value_before_its_first_row(open_app, run, stored_runs):
    stored_runs.append_history(run, "updates", [{"step": 1000, "late": 5}])
    async with open_app(initial_entry=run, size=LARGE_SIZE, initial_text="late 5") as driver:
        await driver.press_keys("2", "left", "pageup")
        await driver.wait_for_text("late - ", "length 7")


async def test_return_has_a_tile_while_main_chart_shows_unselected_metric(open_app, run, stored_runs):
    stored_runs.append_history(run, "evaluations", [{"step": 1000, "std": 5}])
    async with open_app(initial_entry=run, size=LARGE_SIZE, initial_text="length 7") as driver:
        await driver.pick_choice("m", "evaluation std")
        await driver.wait_until(lambda: list_tile_columns(driver)[0] == "return")


async def test_main_chart_shows_return_until_next_run_logs_selected_metric(open_app, run, stored_runs):
    next_run = stored_runs.create_run("next", status="finished", steps=1000, total_steps=1000)
    stored_runs.append_history(next_run, "episodes", [{"step": 500, "return": 3}])
    async with open_app(initial_entry=run, size=LARGE_SIZE, initial_text="length 7") as driver:
        await driver.pick_choice("m", "entropy")
        await driver.wait_for_text("⠒⠒ entropy")
        driver.app.main_screen.run_monitor.monitor_run(next_run)
        await driver.wait_for_text("next · finished", "⠒⠒ return")
        stored_runs.append_history(next_run, "updates", [{"step": 1000, "entropy": 1}])
        await driver.wait_for_text("⠒⠒ entropy")


async def test_deferred_metric_is_loaded_while_keys_request_redraws(open_app, run, stored_runs):
    row = {f"info/k{index}": index for index in range(150)}
    stored_runs.append_history(run, "episodes", [{"step": 1000, **row}] * 200)
    get_preferences_path().parent.mkdir(parents=True)
    get_preferences_path().write_text(json.dumps({"dashboard": {"added": ["episodes info/k149"]}}))
    async with open_app(initial_entry=run, size=LARGE_SIZE, initial_text="finished") as driver:
        await driver.press_keys("2", *["L"] * 20)
        await driver.wait_for_text("info/k149 149")


async def test_clicked_tile_swaps_with_main_chart(open_app, run):
    async with open_app(initial_entry=run, size=LARGE_SIZE) as driver:
        await driver.click_text("info/[b]height")
        await driver.wait_for_text("⠒⠒ training info/[b]height")
        assert list_tile_columns(driver) == ["value_loss", "entropy", "return", "length"]


async def test_selection_is_saved_beside_theme_and_loaded_by_next_app(open_app, run):
    get_preferences_path().parent.mkdir(parents=True)
    get_preferences_path().write_text('{"theme": "rltui-light"}')
    async with open_app(initial_entry=run, size=LARGE_SIZE, initial_text="length 7") as driver:
        await driver.press_keys("M")
        await driver.wait_for_text("● value_loss", "● entropy")
        await driver.press_keys("down", "enter")
        await driver.wait_for_text("○ value_loss", "○ entropy")
        await driver.paste_text("entr")
        await driver.wait_for_text_absent("○ value_loss")
        await driver.press_keys("enter")
        await driver.wait_for_text("● entropy")
        await driver.press_keys("escape")
        await driver.wait_until(lambda: "dashboard" in get_preferences_path().read_text())
    async with open_app(initial_entry=run, size=LARGE_SIZE, initial_text="finished") as driver:
        await driver.wait_until(lambda: list_tile_columns(driver))
        assert (list_tile_columns(driver), driver.app.theme) == (["entropy"], "rltui-light")


@pytest.mark.parametrize("stored", [[], 5, {"added": 5}, {"added": ["updates unknown"]}])
async def test_invalid_saved_selection_gives_defaults(open_app, run, stored):
    get_preferences_path().parent.mkdir(parents=True)
    get_preferences_path().write_text(json.dumps({"dashboard": stored}))
    async with open_app(initial_entry=run, size=LARGE_SIZE, initial_text="length 7") as driver:
        assert list_tile_columns(driver) == ["value_loss", "entropy", "info/[b]height", "length"]


async def test_small_terminal_shows_dashboard_on_request(open_app, run):
    async with open_app(initial_entry=run, size=(80, 24), initial_text="D dashboard") as driver:
        assert not list_tile_columns(driver)
        await driver.press_keys("D")
        await driver.wait_for_text("value_loss log", "info/[b]height 3", "choose (1 more)")
        assert list_tile_columns(driver)[0] == "return"
        await driver.press_keys("escape")
        await driver.wait_for_text("Preset", "⠒⠒ return")
        assert not list_tile_columns(driver)


async def test_loss_log_shows_trend_of_each_column(open_app, run):
    async with open_app(initial_entry=run, initial_text="trend") as driver:
        trend_line = next(line for line in driver.text.splitlines() if "trend" in line)
        value_loss, entropy = re.findall("[▁-▇]+", trend_line)[:2]
        assert value_loss == "▇" + "▁" * (len(value_loss) - 1)
        assert [*entropy] == sorted(entropy, reverse=True) and len(set(entropy)) == 7
