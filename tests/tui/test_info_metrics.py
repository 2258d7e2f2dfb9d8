"""Charts of info columns: their labels, and loading on demand from wide tables."""

import asyncio
import json
import tracemalloc
from contextlib import aclosing

import numpy as np
import pytest

from rltui.compare.downsampling import DownsampledHistory
from rltui.compare.loader import ComparisonLoader
from rltui.compare.table import ComparisonTable
from rltui.runs.downsampling import Metric
from rltui.tui.run_history import stream_history

pytestmark = pytest.mark.usefixtures("mock_env_probes")


def append_episodes(run, steps, key_count):
    """Append rows in which every column of info key N has the value N * step."""
    names = [f"info/k{key}{suffix}" for key in range(key_count) for suffix in ("", "/sum", "/mean", "/max")]
    with run.get_history_path("episodes").open("a") as file:
        file.write(f"#{json.dumps(['step', 'return', *names])}\n")
        for step in steps:
            file.write(
                ",".join(map(str, [step, 5, *(index // 4 * step for index in range(len(names)))])) + "\n"
            )


@pytest.mark.parametrize("is_comparing", [False, True])
@pytest.mark.parametrize(
    ("column", "title", "description", "axis_label"),
    [
        ("info/k1", "info/k1 (last step)", "The value at an episode's last step", "75 ┤"),
        ("info/k100/sum", "info/k100/sum (over steps)", "The sum over an episode's steps", "7500 ┤"),
    ],
)
async def test_picker_and_chart_name_statistic(
    open_app, stored_runs, is_comparing, column, title, description, axis_label
):
    run = stored_runs.create_run("wide")
    append_episodes(run, range(1, 86), key_count=150)
    async with open_app(initial_entry=run) as driver:
        await driver.wait_for_text("latest 5")
        if is_comparing:
            await driver.press_keys("c")
            await driver.wait_for_text("A wide running")
        await driver.pick_choice("m", f"{column} (", f"training {title} {description}")
        await driver.wait_for_text(f"training {title}", axis_label)


async def test_picker_truncates_long_list_and_keeps_current_metric(open_app, stored_runs):
    run = stored_runs.create_run("wide")
    append_episodes(run, range(1, 86), key_count=150)
    async with open_app(initial_entry=run) as driver:
        await driver.wait_for_text("latest 5")
        await driver.pick_choice("m", "info/k149/max")
        await driver.press_keys("m")
        await driver.wait_for_text("training info/k149/max (over steps) The maximum")
        await driver.press_keys("down")
        await driver.wait_for_text("300 more Type to narrow the list")


@pytest.mark.parametrize(
    ("columns", "description"),
    [
        (["info/speed/max"], "the value at an episode's last"),
        (["info/speed/max", "info/speed"], "the maximum"),
    ],
)
def test_comparison_legend_describes_objective(stored_runs, columns, description):
    run = stored_runs.create_evaluated_run("g.a", 1)
    stored_runs.append_history(run, "evaluations", [{"step": 1000, **dict.fromkeys(columns, 7)}])
    loader = ComparisonLoader([stored_runs.create_group("g", {"a": [run]}, objective="info/speed/max")])
    assert (
        ComparisonTable(loader.load_arms(loader.read_snapshots()))
        .format_legend()[-1]
        .startswith(f"info/speed/max: {description}")
    )


async def test_deferred_curve_counts_each_row_once_while_run_continues(stored_runs, monkeypatch):
    monkeypatch.setattr("rltui.runs.history.CHUNK_BYTES", 10_000)
    run, metric = stored_runs.create_run("wide"), Metric("episodes", "info/k40/max")
    append_episodes(run, range(1, 11), key_count=1)
    append_episodes(run, range(11, 51), key_count=50)
    async with aclosing(stream_history(run, 0.01)) as updates:
        _, history = await anext(updates)
        assert metric in history.deferred_metrics
        append_episodes(run, range(51, 61), key_count=50)
        await asyncio.gather(history.load_metric(metric), history.load_metric(metric), anext(updates))
    curve = history.series[metric]
    np.testing.assert_array_equal(curve.compute_means(), [np.arange(11, 61), 40 * np.arange(11, 61)])
    assert curve.counts.sum() == 50


def test_deferred_series_equals_preloaded_series(stored_runs, monkeypatch):
    monkeypatch.setattr("rltui.runs.history.CHUNK_BYTES", 50_000)
    run, downsampled = stored_runs.create_run("wide"), DownsampledHistory()
    append_episodes(run, range(1, 1500), key_count=30)
    downsampled.read_new_rows(run.read_snapshot())
    append_episodes(run, range(1500, 2500), key_count=30)
    for step_count in (1499, 2499):
        preloaded, deferred = (
            downsampled.get_series(Metric("episodes", f"info/k{key}"), "steps") for key in (1, 29)
        )
        assert deferred.counts.sum() == step_count
        np.testing.assert_allclose(deferred.y, 29 * preloaded.y)
        stored_runs.update_state(run, steps=step_count)
        downsampled.read_new_rows(run.read_snapshot())


async def test_memory_for_4000_columns_is_bounded(stored_runs):
    run, downsampled = stored_runs.create_run("wide"), DownsampledHistory()
    append_episodes(run, range(1, 11), key_count=1000)
    tracemalloc.start()
    try:
        async with aclosing(stream_history(run, 0.01)) as updates:
            snapshot, history = await anext(updates)
        downsampled.read_new_rows(snapshot)
        allocated_bytes, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(history.list_metrics()) == len(downsampled.list_metrics()) == 4001
    assert allocated_bytes < 20_000_000
