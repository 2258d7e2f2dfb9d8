"""The entry point for every kind of export of one run, shared by the app and the CLI."""

import asyncio
from pathlib import Path
from typing import Any, Literal, NamedTuple

from rltui.errors import InputError
from rltui.export.csv import export_table
from rltui.export.destinations import (
    check_destination,
    describe_destination,
    is_special_file,
    is_stdout,
    remove_temporary_files,
    wrap_write_errors,
)
from rltui.processes.rpc import build_task_context, call_task
from rltui.runs.directory import HISTORY_TABLES, HistoryTable, Run, RunSnapshot
from rltui.utils.extras import require_extra
from rltui.utils.formatting import format_number

ExportKind = HistoryTable | Literal["tensorboard", "onnx", "gif"]
EXPORT_KINDS: tuple[ExportKind, ...] = (*HISTORY_TABLES, "tensorboard", "onnx", "gif")

# By kind, which is also the extra's name: the purpose for the error message, and the required modules.
_REQUIRED_EXTRAS = {
    "tensorboard": ("Writing TensorBoard events", "tensorboard"),
    "onnx": ("Writing ONNX", "onnx", "onnxscript"),
    "gif": ("Writing a GIF", "PIL"),
}


class ExportResult(NamedTuple):
    summary: str
    warnings: list[str]


def get_export_path(run: Run, kind: ExportKind, path: Path) -> Path:
    """Return the output file. An event file has a fixed name in `path`, so a second export replaces it."""
    return path / f"events.out.tfevents.0.{run.name}" if kind == "tensorboard" else path


def check_export(run: Run, kind: ExportKind, path: Path) -> None:
    """Raise InputError for a missing extra or an invalid `path`, before anything is written."""
    if kind in _REQUIRED_EXTRAS:
        require_extra(kind, *_REQUIRED_EXTRAS[kind])
    with wrap_write_errors(path):
        if kind in _REQUIRED_EXTRAS and (is_stdout(path) or is_special_file(path)):
            raise InputError(f"Cannot write {path}: only CSV can be written to stdout, a pipe or a device.")
        if kind != "tensorboard":
            check_destination(path)
        elif not next(filter(Path.exists, (path, *path.absolute().parents))).is_dir():
            raise InputError(f"Cannot write into {path}: it is not a directory.")
        elif set(path.glob("*tfevents*")) - {get_export_path(run, kind, path)}:
            raise InputError(
                f"{path} contains other event files, which TensorBoard would merge with this run. "
                f"Choose a separate directory, such as {path / run.name}."
            )


async def export_run(
    snapshot: RunSnapshot,
    kind: ExportKind,
    path: Path,
    *,
    last: bool = False,
    seed: int = 0,
    sample: bool = False,
) -> ExportResult:
    run = snapshot.run
    check_export(run, kind, path)
    output_path = get_export_path(run, kind, path)
    destination = describe_destination(path, output_path)
    if kind in ("episodes", "updates", "evaluations"):
        row_count = await asyncio.to_thread(export_table, run, kind, path)
        return ExportResult(f"Wrote {row_count:,} rows of {kind} {destination}", [])
    if kind == "tensorboard":
        scalar_count = await _export_in_subprocess("export_events", snapshot, output_path)
        return ExportResult(f"Wrote {scalar_count:,} values {destination}", [])
    result = await _export_in_subprocess(
        "export_policy", snapshot, output_path, kind=kind, last=last, seed=seed, sample=sample
    )
    subject = f"the {result['policy']} policy (step {result['step']:,})"
    if kind == "gif":
        episode_summary = f"{result['length']:,} steps and return {format_number(result['return'])}"
        subject = f"an episode of {subject}, with {episode_summary},"
    return ExportResult(f"Wrote {subject} {destination}", result["warnings"])


async def _export_in_subprocess(task: str, snapshot: RunSnapshot, output_path: Path, **options: Any) -> Any:
    with remove_temporary_files(output_path):
        path = str(output_path.resolve())
        return await call_task(task, path=path, **build_task_context(snapshot), **options)
