"""Tables and logs stay aligned with their headings when their size changes."""

import random
import re

import pytest

pytestmark = pytest.mark.usefixtures("mock_env_probes")

# By heading, in its long and short forms. Each column has a distinct constant value.
CELLS = {
    "step": "1,000",
    **dict.fromkeys(("policy_loss", "policy"), "-1.0000"),
    **dict.fromkeys(("value_loss", "value"), "20000.0"),
    "entropy": "3.0000",
    **dict.fromkeys(("grad_norm", "grad"), "-4.0e+10"),
    **dict.fromkeys(("learning_rate", "lr"), "5.0e-05"),
    "custom_regularizer": "6.0000",
    "loss": "7.0000",
}
COLUMNS = ("step", "policy_loss", "value_loss", "entropy", "grad_norm", "learning_rate", "custom_regularizer")
ROW = {name: float(CELLS[name].replace(",", "")) for name in COLUMNS}


def get_words_by_end_column(line):
    return {match.end(): match[0] for match in re.finditer(r"\S+", line)}


def is_loss_log_aligned(driver):
    """Check that the last visible row has each heading's value, ending in the heading's last column."""
    rows = driver.app.main_screen.query_one("LossRows")
    region = rows.scrollable_content_region
    lines = [line[region.x : region.right] for line in driver.text.splitlines()[region.y - 2 : region.bottom]]
    headings, _trends, *cells = (get_words_by_end_column(line) for line in lines if line.strip())
    return cells and cells[-1] == {end: CELLS.get(heading) for end, heading in headings.items()}


async def wait_for_alignment(driver):
    await driver.pilot.pause()
    await driver.wait_until(lambda: is_loss_log_aligned(driver), "the loss log is misaligned")


@pytest.mark.parametrize("is_ascii", [False, True])
async def test_loss_log_is_aligned_after_resize_maximize_and_scroll(
    open_app, stored_runs, monkeypatch, is_ascii
):
    if is_ascii:
        monkeypatch.setenv("RLTUI_ASCII", "1")
    run = stored_runs.create_run("ended", status="finished")
    stored_runs.append_history(run, "updates", [ROW] * 100)
    rng = random.Random(is_ascii)
    async with open_app(initial_entry=run) as driver:
        await driver.wait_for_text("20000.0")
        await driver.press_keys("3")
        for _ in range(10):
            await driver.pilot.resize_terminal(rng.randint(80, 220), rng.randint(24, 50))
            await wait_for_alignment(driver)
            await driver.press_keys(*rng.choice([["z"], ["z"], ["right"], ["left"], ["4", "z", "3"]]))
            await wait_for_alignment(driver)


async def test_loss_log_is_aligned_after_column_appears(open_app, stored_runs):
    run = stored_runs.create_run("live")
    stored_runs.append_history(run, "updates", [ROW] * 100)
    async with open_app() as driver:
        await driver.wait_for_text("20000.0")
        stored_runs.append_history(run, "updates", [{**ROW, "loss": 7}])
        await driver.wait_for_text("7.0000")
        await wait_for_alignment(driver)


@pytest.mark.parametrize("keys", [["3"], ["4"], ["r"], ["r", "space", "down", "space", "c"]])
async def test_resize_leaves_no_stale_lines(open_app, stored_runs, keys):
    for name in ("first", "second"):
        run = stored_runs.create_trained_run(name, status="finished")
        run.output_log_path.write_text("word " * 100)
    async with open_app(initial_entry=run) as driver:
        await driver.wait_for_text("64,000")
        for key in keys:
            await driver.press_keys(key)
            if key in ("r", "c"):
                await driver.wait_for_text("first", "steps to solve" if key == "c" else "status")
        for size in [(160, 40), (90, 40), (200, 30), (80, 24)]:
            await driver.pilot.resize_terminal(*size)
            await driver.pilot.pause(0.1)
            resized_text = driver.text
            for widget in driver.app.screen.query("*"):
                widget.refresh()
            await driver.pilot.pause()
            assert driver.text == resized_text
