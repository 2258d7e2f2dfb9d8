"""Exporting every run of a group: one CSV file for each table, and otherwise one file for each run."""

import asyncio
from pathlib import Path
from typing import Any

from rltui.export.csv import export_combined_table
from rltui.export.destinations import describe_destination, is_stdout
from rltui.export.exporter import ExportKind, ExportResult, check_export, export_run, get_export_path
from rltui.runs.directory import HISTORY_TABLES, Run
from rltui.sweeps.batch import map_runs, select_runs
from rltui.sweeps.directory import GroupSnapshot

_POLICY_KINDS = ("onnx", "gif")


def check_group_export(
    group: GroupSnapshot, kind: ExportKind, path: Path, *, last: bool = False
) -> list[Path]:
    """Return the files that the export would write.

    Raises InputError for a missing extra, an invalid `path` or a group with no usable run.
    """
    labeled_runs, _ = select_runs(group, needs_policy=kind in _POLICY_KINDS, last=last)
    paths = {run.snapshot.run: _get_run_path(run.snapshot.run, kind, path) for run in labeled_runs}
    # A run's own directory for TensorBoard is inside `path`, which may hold other event files.
    if kind != "tensorboard" or is_stdout(path):
        check_export(next(iter(paths)), kind, path)
    if kind in HISTORY_TABLES:
        return [path]
    for run, run_path in paths.items():
        check_export(run, kind, run_path)
    return [get_export_path(run, kind, run_path) for run, run_path in paths.items()]


async def export_group(
    group: GroupSnapshot, kind: ExportKind, path: Path, *, last: bool = False, **options: Any
) -> ExportResult:
    """`options` are those of `export_run`."""
    files = check_group_export(group, kind, path, last=last)
    runs, warnings = select_runs(group, needs_policy=kind in _POLICY_KINDS, last=last)
    if kind in ("episodes", "updates", "evaluations"):
        destination = describe_destination(path)
        labels_by_run = {run.snapshot.run: run.labels for run in runs}
        row_count = await asyncio.to_thread(export_combined_table, labels_by_run, kind, path)
        source = f"{len(runs):,} run{'s' * (len(runs) > 1)}"
        return ExportResult(f"Wrote {row_count:,} rows of {kind} from {source} {destination}", warnings)
    replaced_count = sum(map(Path.exists, files))
    results = await map_runs(
        runs,
        lambda snapshot: export_run(
            snapshot, kind, _get_run_path(snapshot.run, kind, path), last=last, **options
        ),
    )
    for run, result in zip(runs, results, strict=True):
        warnings += (f"{run.snapshot.run.name}: {warning}" for warning in result.warnings)
    summary = (
        f"Wrote {len(files):,} files, from {files[0]} to {files[-1]}" if files[1:] else f"Wrote {files[0]}"
    )
    return ExportResult(summary + f", replacing {replaced_count:,}" * bool(replaced_count), warnings)


def _get_run_path(run: Run, kind: ExportKind, path: Path) -> Path:
    return path / run.name if kind == "tensorboard" else path.parent / f"{path.stem}-{run.name}{path.suffix}"
