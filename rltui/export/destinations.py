"""Validating an export's destination, and replacing it atomically."""

import glob
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rltui.errors import InputError
from rltui.runs.directory import HISTORY_TABLES, Run
from rltui.sweeps.models import GROUP_RECORD_FILE
from rltui.utils.files import TEMPORARY_FILE_SUFFIX, replace_atomically

FIGURE_SUFFIXES = (".png", ".svg", ".pdf")
TABLE_SUFFIXES = (".csv", ".md", ".tex")
_EXPORT_SUFFIXES = (*FIGURE_SUFFIXES, *TABLE_SUFFIXES, ".onnx", ".gif")


def is_stdout(path: Path) -> bool:
    return str(path) in ("-", "/dev/stdout")


def is_special_file(path: Path) -> bool:
    """Whether `path` is a pipe or a device."""
    # Not Path's methods, which raise on a name that is too long.
    return os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))  # noqa: PTH110, PTH112, PTH113


def check_destination(path: Path) -> None:
    with wrap_write_errors(path):
        if not path.parent.is_dir() or path.is_dir():
            reason = "it is a directory" if path.is_dir() else "there is no such directory"
            raise InputError(f"Cannot write {path}: {reason}.")
        target = path.resolve()
        run = Run(target.parent)
        is_history = target in map(run.get_history_path, HISTORY_TABLES)
        is_run_file = is_history or target.suffix.lower() not in _EXPORT_SUFFIXES
        if is_run_file and target.exists() and run.record_path.exists():
            raise InputError(f"{path} belongs to the run {run.name}. Choose another file.")
        if is_run_file and target.exists() and (target.parent / GROUP_RECORD_FILE).exists():
            raise InputError(f"{path} belongs to the group {target.parent.name}. Choose another file.")


def describe_destination(path: Path, output_path: Path | None = None) -> str:
    """Return "to PATH" for a summary. Call it before writing `output_path`, which defaults to `path`."""
    output_path = output_path or path
    is_replaced = output_path.is_file() and not is_stdout(output_path)
    return f"to {path}" + ", replacing the existing file" * is_replaced


@contextmanager
def remove_temporary_files(path: Path) -> Iterator[None]:
    """Afterwards, remove the temporary files that a killed child process left while it replaced `path`."""
    target = path.resolve()
    try:
        yield
    finally:
        for temporary_path in target.parent.glob(f".{glob.escape(target.name)}.*{TEMPORARY_FILE_SUFFIX}"):
            temporary_path.unlink(missing_ok=True)


@contextmanager
def replace_destination(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path`, or its symlink target, when the block succeeds."""
    with wrap_write_errors(path), replace_atomically(path.resolve(), durable=False) as temporary_path:
        yield temporary_path


@contextmanager
def wrap_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
