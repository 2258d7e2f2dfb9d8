"""Copies a parent's files into a hidden staging directory before the fork's directory is created."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from rltui.errors import InputError
from rltui.runs.directory import HISTORY_TABLES, Run
from rltui.runs.store import RunStore
from rltui.utils.files import DIRECTORY_MODE, create_file, get_copy_mode


@contextmanager
def create_staging_directory(parent: Run, store: RunStore) -> Iterator[Run]:
    """Yield a hidden directory in `store`, and remove it with any remaining contents on exit."""
    try:
        store.create_directory()
        with tempfile.TemporaryDirectory(
            prefix=".fork-", dir=store.path, ignore_cleanup_errors=True
        ) as directory:
            yield Run(Path(directory))
    except OSError as error:
        raise InputError(f"Cannot copy {parent.name} into {store.path}: {error.strerror}.") from None


def read_recorder_section(checkpoint: Path) -> Any:
    """Return the checkpoint's "recorder" section: its counters and the history files' lengths."""
    from rltui.checkpoints.io import read_sections  # Deferred: NumPy delays the first paint.

    return read_sections(checkpoint, "recorder")["recorder"]


def copy_checkpoint(parent: Run, path: Path, staging_run: Run) -> None:
    """Copy `path`, which is the parent's checkpoint or best policy, with the replay blocks that it lists."""
    while True:
        modified_time = path.stat().st_mtime_ns
        copy_file(path, staging_run.parent_checkpoint_path)
        if path != parent.checkpoint_path or not parent.replay_directory.is_dir():
            return
        staging_run.replay_directory.mkdir(DIRECTORY_MODE, exist_ok=True)
        for block_path in parent.replay_directory.glob("[!.]*"):
            target = staging_run.replay_directory / block_path.name
            if not target.exists() and _is_file_within_run(parent, block_path):
                with suppress(FileNotFoundError):
                    copy_file(block_path, target)
        # A live parent deletes the blocks of a checkpoint only after it has replaced that checkpoint.
        if path.stat().st_mtime_ns == modified_time:
            return


def copy_history_and_code(parent: Run, staging_run: Run) -> None:
    """Copy the parent's history up to the staged checkpoint, and its copies of the user's code."""
    if staging_run.parent_checkpoint_path.exists():
        lengths = read_recorder_section(staging_run.parent_checkpoint_path)["lengths"]
        for table in HISTORY_TABLES:
            source, target = parent.get_history_path(table), staging_run.get_history_path(table)
            if _is_file_within_run(parent, source):
                copy_file(source, target)
                os.truncate(target, min(lengths[table], target.stat().st_size))
    for path in parent.path.glob("code/**/*"):
        if _is_file_within_run(parent, path):
            relative_path = path.relative_to(parent.path)
            for directory in reversed(relative_path.parents):
                (staging_run.path / directory).mkdir(DIRECTORY_MODE, exist_ok=True)
            copy_file(path, staging_run.path / relative_path)


def copy_file(source: Path, target: Path) -> None:
    """The copy is writable by this user, and no more readable than `source`."""
    create_file(target, get_copy_mode(source))
    shutil.copyfile(source, target)


def _is_file_within_run(run: Run, path: Path) -> bool:
    """Reject symlinks that leave `run`: another user's run could point to this user's private files."""
    return path.is_file() and path.resolve().is_relative_to(run.path.resolve())
