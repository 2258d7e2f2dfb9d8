"""Trains a temporary run for a few seconds, to measure its speed on this machine."""

from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

from rltui.runs.directory import DescriptorRun
from rltui.runs.directory_handle import DirectoryHandle
from rltui.training.commands import CommandListener
from rltui.training.session import run_training

# The first updates include lazy initialization and capturing.
WARMUP_SECONDS = 1.0
MEASURED_SECONDS = 2.0


def measure_training_speed(run_path: Path) -> float | None:
    """Return the steps per second between updates, or None if the run ends too soon. Log every update."""
    first_update_seconds: float | None = None
    # The first update after the warm-up, and the latest one after that.
    measured_rows: list[Mapping[str, float]] = []

    def record_update(table: str, row: Mapping[str, float]) -> None:
        nonlocal first_update_seconds
        if table != "updates":
            return
        if first_update_seconds is None:
            first_update_seconds = row["seconds"]
        measured_seconds = row["seconds"] - first_update_seconds - WARMUP_SECONDS
        if measured_seconds >= 0:
            measured_rows[1:] = [row]
        if measured_seconds >= MEASURED_SECONDS and len(measured_rows) == 2:
            command_listener.request_stop()

    with closing(DirectoryHandle(run_path)) as directory:
        run = DescriptorRun(directory.descriptor_path)
        command_listener = CommandListener(run)
        run_training(run, command_listener, [record_update])
    if len(measured_rows) < 2:
        return None
    first_row, last_row = measured_rows
    return (last_row["step"] - first_row["step"]) / (last_row["seconds"] - first_row["seconds"])
