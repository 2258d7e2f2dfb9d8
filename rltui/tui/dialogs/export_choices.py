"""The rows of the export dialog for a run or a group."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import NamedTuple

from rltui.export.exporter import ExportKind, ExportResult, check_export, export_run, get_export_path
from rltui.export.groups import check_group_export, export_group
from rltui.sweeps.directory import EntrySnapshot, GroupSnapshot


class ExportChoice(NamedTuple):
    format: str
    description: str
    default_path: str
    # Returns the files that `write` would write, or raises InputError.
    check_path: Callable[[Path], list[Path]]
    write: Callable[[Path], Awaitable[ExportResult]]


def list_export_choices(snapshot: EntrySnapshot) -> list[ExportChoice]:
    def make_choice(
        kind: ExportKind, file_format: str, description: str, default_path: str, *, last: bool = False
    ) -> ExportChoice:
        def check_path(path: Path) -> list[Path]:
            if isinstance(snapshot, GroupSnapshot):
                return check_group_export(snapshot, kind, path, last=last)
            check_export(snapshot.run, kind, path)
            return [get_export_path(snapshot.run, kind, path)]

        async def write(path: Path) -> ExportResult:
            if isinstance(snapshot, GroupSnapshot):
                return await export_group(snapshot, kind, path, last=last)
            return await export_run(snapshot, kind, path, last=last)

        return ExportChoice(file_format, description, default_path, check_path, write)

    name = snapshot.entry.name
    # A group's export appends each run's name to the file name.
    policy, episode = ("policy", "episode") if isinstance(snapshot, GroupSnapshot) else (name, name)
    return [
        make_choice("onnx", "ONNX", "the best policy", f"{policy}.onnx"),
        make_choice("onnx", "ONNX", "the current policy", f"{policy}-current.onnx", last=True),
        make_choice("gif", "GIF", "an episode of the best policy", f"{episode}.gif"),
        make_choice("gif", "GIF", "an episode of the current policy", f"{episode}-current.gif", last=True),
        make_choice("tensorboard", "TensorBoard", "every curve, and the settings", f"tensorboard/{name}"),
        make_choice("episodes", "CSV", "training episodes", f"{name}-episodes.csv"),
        make_choice("updates", "CSV", "the loss log", f"{name}-updates.csv"),
        make_choice("evaluations", "CSV", "evaluations", f"{name}-evaluations.csv"),
    ]
