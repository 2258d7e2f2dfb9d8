import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from rltui.tui.themes import DARK_BAND_COLORS

pytestmark = pytest.mark.usefixtures("mock_env_probes")


@pytest.fixture
def sweep(stored_runs):
    returns_by_name = {"low": [100, 300], "high": [200, 500], "mid": [150, 160]}
    arms = {name: stored_runs.create_seed_runs(name, returns) for name, returns in returns_by_name.items()}
    return stored_runs.create_group("g", arms)


async def test_exported_files_follow_the_screen(open_app, sweep):
    async with open_app(initial_entry=sweep, size=(80, 24), initial_text="A low") as driver:
        await driver.press_keys("down")
        await driver.wait_for_text("P(better than A) = 0.75", "E export")
        await driver.press_keys("r", "down", "space", "a")
        await driver.wait_for_text("P(better than B) = 0.00", "by seconds")
        await driver.press_keys("E", "down", "enter")
        await driver.wait_for_text("Wrote a figure of 2 curves")
        await driver.click_text("with its notes")
        await driver.press_keys("enter")
        await driver.wait_for_text("Wrote a table of 3 rows")
    texts = {element.text for element in ElementTree.parse("g.svg").iterfind(".//{*}text")}
    assert texts & {"low", "high", "mid", "Seconds"} == {"low", "high", "Seconds"}
    assert "0.25 [" in Path("g.md").read_text().splitlines()[2]


async def test_each_band_is_drawn_in_its_own_color(open_app, sweep):
    async with open_app(initial_entry=sweep, initial_text="A low") as driver:
        chart = driver.app.screen.query_one("ComparisonChart")

        def get_band_colors():
            segments = (segment for y in range(chart.size.height) for segment in chart.render_line(y))
            return {segment.style.color.get_truecolor().hex for segment in segments if "░" in segment.text}

        await driver.wait_until(lambda: get_band_colors() == {DARK_BAND_COLORS[0]})
        await driver.press_keys("b")
        await driver.wait_until(lambda: get_band_colors() >= set(DARK_BAND_COLORS[:2]))


async def test_group_is_exported_from_run_list(open_app, sweep):
    async with open_app() as driver:
        await driver.press_keys("r")
        await driver.wait_for_text("6/6 runs")
        await driver.press_keys("E")
        await driver.wait_for_text("No run of g has saved a policy")
        await driver.click_text("training episodes")
        await driver.press_keys("enter")
        await driver.wait_for_text("600 rows of episodes from 6 runs")
    assert Path("g-episodes.csv").read_text().startswith("run,seed,arm,step,")


def test_app_does_not_import_matplotlib():
    script = (
        "import sys, rltui.tui.main, rltui.tui.screens.compare.screen; assert 'matplotlib' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
