"""Run the built-in studies, and print their tables as docs/guide/studies.md has them.

python -m benchmarks.learning.studies [NAME...] [--runs-dir DIRECTORY]
"""

import argparse
import asyncio
import tempfile
import time

import numpy as np

from rltui.compare.curves import collect_metrics, compute_arm_curve, find_metric
from rltui.compare.loader import ComparisonLoader
from rltui.compare.table import ComparisonTable
from rltui.runs.downsampling import TRAINING_RETURN
from rltui.runs.store import RunStore
from rltui.sweeps import control
from rltui.sweeps.directory import Group
from rltui.sweeps.launch import launch_sweep
from rltui.sweeps.parser import STUDIES_DIRECTORY
from rltui.utils.formatting import format_count

# The columns that do not depend on the machine's load.
COLUMNS = ("name", "seeds", "final score", "solved", "steps to solve")
METRIC_STEPS = (1_000, 20_000, 60_000)


async def run_study(name: str, store: RunStore) -> Group:
    group = await launch_sweep(STUDIES_DIRECTORY / f"{name}.toml", store)
    try:
        await control.wait_for_group(group, lambda snapshot: False)
    except asyncio.CancelledError:
        control.stop_group(group)
        await control.wait_for_group(group, lambda snapshot: False)
        raise
    return group


def format_markdown_table(group: Group) -> str:
    loader = ComparisonLoader([group])
    table = ComparisonTable(loader.load_arms(loader.read_snapshots(), for_curves=True))
    lines = [[*COLUMNS, "training return at the end"], ["---"] * (len(COLUMNS) + 1)]
    for arm, row in zip(table.arms, table.format_rows(), strict=True):
        cells = dict(zip(table.headings, row, strict=True))
        value, low, high = (part[-1] for part in compute_arm_curve(arm, TRAINING_RETURN, "steps").band)
        lines.append(
            [*(cells.get(column, "-") for column in COLUMNS), f"{value:.0f} [{low:.0f}, {high:.0f}]"]
        )
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def format_metric_table(group: Group, metric_name: str) -> str:
    """Return each arm's value of the metric at the `METRIC_STEPS`, as the compare screen charts it."""
    loader = ComparisonLoader([group])
    arms = loader.load_arms(loader.read_snapshots(), for_curves=True)
    metric = find_metric(collect_metrics(arms), metric_name)
    lines = [["name", *(f"step {step:,}" for step in METRIC_STEPS)], ["---"] * (len(METRIC_STEPS) + 1)]
    for arm in arms:
        curve = compute_arm_curve(arm, metric, "steps")
        values = (np.interp(METRIC_STEPS, curve.x, part) for part in curve.band)
        cells = ("{} [{}, {}]".format(*map(_format_metric_value, cell)) for cell in zip(*values, strict=True))
        lines.append([arm.name, *cells])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _format_metric_value(value: float) -> str:
    return format_count(value) if value >= 10 else f"{value:.2g}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", default=sorted(path.stem for path in STUDIES_DIRECTORY.glob("*.toml"))
    )
    parser.add_argument("--runs-dir", help="keep the runs there")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        for name in arguments.names:
            start_time = time.monotonic()
            group = asyncio.run(run_study(name, RunStore(arguments.runs_dir or temporary_directory)))
            print(
                f"\n{name}: {time.monotonic() - start_time:.0f} s\n\n{format_markdown_table(group)}",
                flush=True,
            )
            if metric_name := group.read_snapshot().record.study.metric:
                print(f"\n{metric_name}\n\n{format_metric_table(group, metric_name)}", flush=True)


if __name__ == "__main__":
    main()
