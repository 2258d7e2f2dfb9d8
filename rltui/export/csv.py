"""Writing CSV, and exporting history tables with it."""

import csv
import math
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import lru_cache
from pathlib import Path
from typing import TextIO

import numpy as np

from rltui.export.destinations import (
    check_destination,
    is_special_file,
    is_stdout,
    replace_destination,
    wrap_write_errors,
)
from rltui.runs.directory import HistoryTable, Run
from rltui.runs.history import HistoryRows, count_rows, read_history
from rltui.utils.formatting import escape_control_characters

_DEFAULT_COLUMNS: dict[HistoryTable, tuple[str, ...]] = {
    "episodes": ("step", "seconds", "return", "length"),
    "updates": ("step", "seconds"),
    "evaluations": ("step", "seconds", "return", "std", "length", "episodes"),
}
_CELLS_PER_BLOCK = 100_000

CsvValue = float | str


def export_table(run: Run, table: HistoryTable, path: Path) -> int:
    """Write `table` to `path`, and return the row count."""
    columns = read_history(run.get_history_path(table))
    write_csv(path, list(columns or _DEFAULT_COLUMNS[table]), _iterate_rows(columns))
    return count_rows(columns)


def export_combined_table(
    labels_by_run: Mapping[Run, Mapping[str, CsvValue]], table: HistoryTable, path: Path
) -> int:
    """Write the rows of every run after the columns that label it, and return the row count."""
    paths = {run: run.get_history_path(table) for run in labels_by_run}
    # Each history is read twice, so that only one is in memory at a time.
    names = list(dict.fromkeys(name for source in paths.values() for name in read_history(source)))
    names = names or list(_DEFAULT_COLUMNS[table])
    row_counts = []

    def iterate_labeled_rows() -> Iterator[Iterable[CsvValue]]:
        for run, labels in labels_by_run.items():
            columns = read_history(paths[run])
            row_counts.append(count_rows(columns))
            missing = np.full(row_counts[-1], np.nan)
            for row in _iterate_rows({name: columns.get(name, missing) for name in names}):
                yield *labels.values(), *row

    label_names = list(next(iter(labels_by_run.values())))
    header = [*label_names, *(f"{table}/{name}" if name in label_names else name for name in names)]
    write_csv(path, header, iterate_labeled_rows())
    return sum(row_counts)


def write_records(path: Path, records: Sequence[Mapping[str, CsvValue]]) -> None:
    """Write a row for each record, and a column for each key of any record."""
    names = list(dict.fromkeys(name for record in records for name in record))
    write_csv(path, names, ([record.get(name, math.nan) for name in names] for record in records))


def write_csv(path: Path, names: Sequence[str], rows: Iterable[Iterable[CsvValue]]) -> None:
    """Write `rows` under the header `names`. NaN becomes an empty cell."""
    check_destination(path)
    with wrap_write_errors(path), _open_destination(path) as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(map(_escape_text, names))
        writer.writerows(map(_format_cell, row) for row in rows)


def _iterate_rows(columns: HistoryRows) -> Iterator[tuple[float, ...]]:
    block_rows = max(_CELLS_PER_BLOCK // max(len(columns), 1), 1)
    for start in range(0, count_rows(columns), block_rows):
        block = (column[start : start + block_rows].tolist() for column in columns.values())
        yield from zip(*block, strict=True)


@contextmanager
def _open_destination(path: Path) -> Iterator[TextIO]:
    if is_stdout(path):
        yield sys.stdout
        return
    # Write to a pipe or a device directly: an atomic replace would destroy it.
    with (
        nullcontext(path) if is_special_file(path) else replace_destination(path) as target,
        target.open("w", encoding="utf-8", newline="") as file,
    ):
        yield file


def _format_cell(value: CsvValue) -> str:
    if isinstance(value, str):
        return _escape_text(value)
    return "" if math.isnan(value) else repr(value).removesuffix(".0")


@lru_cache(1024)
def _escape_text(text: str) -> str:
    """Prevent formula injection in spreadsheets: names and settings come from users and their code."""
    text = escape_control_characters(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
