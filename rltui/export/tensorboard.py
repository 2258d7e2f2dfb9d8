"""A run's history as a file of TensorBoard events."""

from pathlib import Path

from rltui.export.destinations import replace_destination, wrap_write_errors
from rltui.runs.directory import Run
from rltui.runs.tensorboard_events import EventWriter


def write_tensorboard_events(run: Run, path: Path) -> int:
    """Return the number of scalars written."""
    with wrap_write_errors(path.parent):
        path.parent.mkdir(parents=True, exist_ok=True)
    with replace_destination(path) as temporary_path, temporary_path.open("wb") as file:
        writer = EventWriter(run, file)
        writer.write_history()
    return writer.scalar_count
