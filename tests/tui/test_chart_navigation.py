"""Metric selection, the chart cursor, maximized panes, the Output and Settings tabs, and GPU usage."""

import sys
from types import SimpleNamespace

import pytest
from textual import events

from rltui.launch import gpu_meter
from rltui.launch.devices import describe_auto_device
from rltui.tui.screens.main import run_monitor
from tests.support.stored_runs import CARTPOLE_INFO

pytestmark = pytest.mark.usefixtures("mock_env_probes")


async def test_keyboard_selects_metric_moves_cursor_and_zooms(open_app, stored_runs):
    run = stored_runs.create_trained_run("live")
    stored_runs.append_history(
        run, "updates", [{"step": step, "[b]odd": step**2} for step in range(100, 64_001, 100)]
    )
    async with open_app(size=(80, 24), initial_text="500 ┤") as driver:
        await driver.pick_choice("m", "[b]odd")
        await driver.wait_for_text("⠒⠒ [b]odd", "←→ cursor")
        await driver.press_keys("L", *["left_square_bracket"] * 3)
        await driver.wait_for_text("log raw ⠒⠒ [b]odd", "1e+08 ┤")
        await driver.press_keys("left")
        await driver.wait_for_text("64,000: value 4.1e+09")
        await driver.press_keys("up", "up", "up", "pageup", "pageup", "1")
        await driver.wait_for_text("zoom ×8", "60k 65k")
        await driver.press_keys("2", "0")
        await driver.wait_for_text(" 100k")
        assert not driver.has_text("zoom ×")


async def test_mouse_moves_cursor_and_zooms_chart(open_app, stored_runs):
    stored_runs.create_evaluated_run("line", 1000, status="running", total_steps=1000)
    async with open_app(initial_text="⠒⠒ return") as driver:
        chart = driver.app.screen.query_one("MetricChart")
        columns = range(len("1000 ┤"), chart.size.width)
        await driver.pilot.hover(chart, (columns[len(columns) // 5], 3))
        await driver.wait_for_text("200: mean 200 raw 200")
        for _ in range(4):
            chart.post_message(events.MouseScrollUp(chart, 0, 0, 0, 0, 0, False, False, False))
        await driver.wait_until(lambda: chart.viewport.width == pytest.approx(250))
        await driver.pilot.hover("SetupPane")
        await driver.wait_for_text("zoom ×4", " 200 ")
        await driver.click_text("m metric")
        await driver.wait_for_text("─ Metric ─")


async def test_each_pane_can_be_maximized(open_app, stored_runs):
    stored_runs.create_trained_run("live")
    async with open_app(size=(80, 24), initial_text="64,000") as driver:
        for keys, expected_text in (["z"], "1 Setup"), (["2"], "2 live"), (["3"], "expl var lr"):
            await driver.press_keys(*keys)
            await driver.wait_for_text(expected_text, "q quit")
            await driver.wait_until(lambda: driver.text.count("╭") == 1)
        await driver.press_keys("escape")
        await driver.wait_for_text("1 Setup", "2 live", "3 Losses")


async def test_output_tab_tails_escaped_log_and_settings_tab_shows_config(open_app, stored_runs):
    run = stored_runs.create_run("live", {"agent.gamma": 0.875})
    async with open_app(size=(80, 24), initial_text="live · running") as driver:
        await driver.click_text("4 Output")
        await driver.wait_for_text("No output yet.")
        run.output_log_path.write_bytes(b"line\n" * 20 + b"x" * 50 + b"wrapped\n[/b]\x1b[2J\xff")
        await driver.wait_for_text(r"[/b]\x1b[2J\xff", "wrapped")
        await driver.press_keys("home")
        await driver.wait_for_text("end follow")
        run.output_log_path.write_text("line\n" * 30 + "newest")
        await driver.press_keys("end")
        await driver.wait_for_text("newest")
        await driver.press_keys("5", "z")
        await driver.wait_for_text("agent.gamma = 0.875")


async def test_run_on_local_gpu_shows_utilization_and_memory(open_app, stored_runs, monkeypatch):
    class NVMLError(Exception):
        pass

    def get_device_handle(uuid):
        if uuid != "GPU-here":
            raise NVMLError
        return device

    device = SimpleNamespace(gpu=73, used=2.5e9, total=80e9)
    driver = SimpleNamespace(
        NVMLError=NVMLError,
        nvmlInit=lambda: None,
        nvmlDeviceGetHandleByUUID=get_device_handle,
        nvmlDeviceGetUtilizationRates=lambda handle: handle,
        nvmlDeviceGetMemoryInfo=lambda handle: handle,
    )
    monkeypatch.setitem(sys.modules, "pynvml", driver)
    monkeypatch.setattr(run_monitor, "GPU_POLL_SECONDS", 0.02)
    assert gpu_meter.read_gpu_usage("GPU-elsewhere") is None
    run = stored_runs.create_run("live", device="cuda:0", gpu="GPU-here")
    async with open_app(size=(80, 24), initial_text="GPU load 73% · memory 2.5 GB of 80 GB") as driver:
        device.gpu = 12
        await driver.wait_for_text("load 12%")
        stored_runs.update_state(run, status="stopped")
        await driver.wait_for_text_absent("GPU load")


async def test_form_and_settings_tab_show_reason_for_auto_device(open_app, stored_runs):
    run = stored_runs.create_run("live")
    reason = describe_auto_device(run.read_config(), CARTPOLE_INFO)[:24]
    async with open_app(size=(120, 90), initial_text="discrete") as driver:
        await driver.select_row("run.device")
        await driver.wait_for_text(reason)
        await driver.press_keys("5", "z")
        await driver.wait_for_text_absent("1 Setup")
        await driver.wait_for_text("│ Device", reason)
