"""Exporting a comparison as a figure or a table, shared by the app and the CLI."""

import math
import re
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from rltui.compare.columns import TableColumn
from rltui.compare.curves import ArmCurve, find_shared_target, select_nearby_references
from rltui.compare.downsampling import XAxis
from rltui.compare.table import IMPUTATION_NOTE, ComparisonTable
from rltui.errors import InputError
from rltui.export.csv import CsvValue, write_csv
from rltui.export.destinations import (
    FIGURE_SUFFIXES,
    TABLE_SUFFIXES,
    check_destination,
    describe_destination,
    is_special_file,
    is_stdout,
    remove_temporary_files,
    replace_destination,
)
from rltui.export.exporter import ExportResult
from rltui.export.figure_spec import MAX_OVERLAID_CURVES, MAX_PANELS, FigureCurve, FigureLine, FigureSpec
from rltui.export.latex import find_unsupported_characters, format_latex_table
from rltui.export.markdown import format_markdown_table
from rltui.processes.rpc import call_task
from rltui.runs.downsampling import MAX_PLOT_VALUE, Metric
from rltui.runs.metric_labels import INFO_PREFIX
from rltui.utils.extras import require_extra
from rltui.utils.formatting import escape_control_characters, format_number, join_alternatives

_MAX_LISTED_NAMES = 10
_X_LABELS: dict[XAxis, str] = {"steps": "Environment steps", "seconds": "Seconds", "episodes": "Episodes"}


def check_figure_export(path: Path) -> None:
    """Raise InputError for a missing extra or an invalid `path`, before anything is written."""
    require_extra("plot", "Writing a figure", "matplotlib")
    _check_path(path, "figure", FIGURE_SUFFIXES)


def check_table_export(path: Path) -> None:
    if _get_table_suffix(path) == ".csv":
        check_destination(path)
    else:
        _check_path(path, "table", TABLE_SUFFIXES)


def build_figure_spec(
    table: ComparisonTable,
    curves: Sequence[ArmCurve],
    metric: Metric,
    axis: XAxis,
    *,
    is_log: bool = False,
    hidden_rows: Collection[int] = (),
) -> FigureSpec:
    """`curves` has one curve for each arm. Raises InputError if there is nothing to draw."""
    rows = [
        row
        for row, curve in enumerate(curves)
        if row not in hidden_rows and np.isfinite(curve.band.value).any()
    ]
    if not rows:
        raise InputError(f"There is nothing to plot: no visible run has logged {metric.title}.")
    if len(rows) > MAX_PANELS:
        rows.sort(key=lambda row: _get_rank_key(table, row))
    arms = [table.arms[row] for row in rows]
    env_ids = {snapshot.record.env.id for arm in arms for snapshot in arm.run_snapshots}
    values = np.concatenate([curves[row].band.value for row in rows])
    target = find_shared_target(arms, metric)
    if target is not None and not select_nearby_references(values[~np.isnan(values)], [target]):
        target = None
    baselines = enumerate(table.baselines if metric.is_return else (), len(table.arms))
    return FigureSpec(
        title=_to_single_line(env_ids.pop()) if len(env_ids) == 1 else "",
        note=_describe_curves([len(arm.runs) for arm in arms], [curves[row] for row in rows]),
        x_label=_X_LABELS[axis],
        y_label=_format_metric_label(metric),
        is_log=is_log,
        omitted_names=[
            _to_single_line(arm.name)
            for row, arm in enumerate(table.arms)
            if row not in rows and row not in hidden_rows
        ],
        curves=[
            FigureCurve(
                name=_to_single_line(arm.name),
                x=curves[row].x.tolist(),
                has_every_seed=curves[row].has_every_seed.tolist(),
                **{name: edge.tolist() for name, edge in curves[row].band._asdict().items()},
            )
            for row, arm in zip(rows, arms, strict=True)
        ],
        target=None if target is None else FigureLine(name=f"target {format_number(target)}", value=target),
        baselines=[
            FigureLine(name=_to_single_line(baseline.policy), value=baseline.mean)
            for row, (baseline, _) in baselines
            if row not in hidden_rows and abs(baseline.mean) <= MAX_PLOT_VALUE
        ],
    )


async def export_figure(spec: FigureSpec, path: Path) -> ExportResult:
    """Draw in a child process, which keeps the app responsive and can be canceled."""
    check_figure_export(path)
    destination, curve_count = describe_destination(path), len(spec.curves)
    with remove_temporary_files(path):
        warnings = await call_task(
            "export_figure",
            module_directories=[],
            path=str(path.resolve()),
            file_format=path.suffix.lower().removeprefix("."),
            spec=spec.model_dump(),
        )
    if omitted_count := len(spec.omitted_names):
        names = ", ".join(spec.omitted_names[:_MAX_LISTED_NAMES]) + ", …" * (
            omitted_count > _MAX_LISTED_NAMES
        )
        warnings.append(f"Omitted, because the metric is not logged: {names}.")
    if curve_count > MAX_PANELS:
        warnings.append(f"Of {curve_count} arms, only the {MAX_OVERLAID_CURVES} best are labeled.")
    return ExportResult(
        f"Wrote a figure of {curve_count} curve{'s' * (curve_count > 1)} {destination}", warnings
    )


def export_comparison_table(table: ComparisonTable, path: Path) -> ExportResult:
    check_table_export(path)
    suffix, destination = _get_table_suffix(path), describe_destination(path)
    warnings: list[str] = []
    if suffix == ".csv":
        _write_table_csv(table.columns, path)
    else:
        text, warnings = _format_table_document(table, suffix)
        with replace_destination(path) as temporary_path:
            temporary_path.write_text(text, encoding="utf-8")
    row_count = len(table.arms) + len(table.baselines)
    return ExportResult(f"Wrote a table of {row_count} row{'s' * (row_count != 1)} {destination}", warnings)


def _check_path(path: Path, subject: str, suffixes: Sequence[str]) -> None:
    if is_stdout(path) or is_special_file(path):
        raise InputError(f"Cannot write {path}: only CSV can be written to stdout, a pipe or a device.")
    check_destination(path)
    if path.suffix.lower() not in suffixes:
        raise InputError(
            f"Cannot write {path}: a {subject}'s name must end in {join_alternatives(suffixes)}."
        )


def _get_table_suffix(path: Path) -> str:
    return ".csv" if not path.suffix and (is_stdout(path) or is_special_file(path)) else path.suffix.lower()


def _get_rank_key(table: ComparisonTable, row: int) -> tuple[bool, float]:
    """Order a search's winner before its trials, and then by descending final score."""
    final_return = table.results[row].final_return
    return table.arms[row].is_trial, -final_return.value if final_return else math.inf


def _describe_curves(seed_counts: Sequence[int], curves: Sequence[ArmCurve]) -> str:
    min_count, max_count = min(seed_counts), max(seed_counts)
    if max_count == 1:
        return ""
    note = f"IQM of {max_count if min_count == max_count else f'{min_count}–{max_count}'} seeds, 95% CI"
    return note + ", dotted without all seeds" * any(curve.lacks_seeds for curve in curves)


def _format_metric_label(metric: Metric) -> str:
    title = _to_single_line(metric.title)
    if not metric.column.startswith(INFO_PREFIX):
        title = title.replace("_", " ")
    return title if title.startswith(INFO_PREFIX) else title[:1].upper() + title[1:]


def _write_table_csv(columns: Sequence[TableColumn], path: Path) -> None:
    """Write the unrounded values, with an interval's bounds in columns of their own."""
    values_by_name = {
        name: [cell.values.get(name, math.nan) for cell in column.cells]
        for column in columns
        for name in dict.fromkeys(name for cell in column.cells for name in cell.values)
    }
    for name in values_by_name.keys() - {"name", "parent"}:
        values_by_name[name] = list(map(_parse_number, values_by_name[name]))
    write_csv(path, list(values_by_name) or ["name"], zip(*values_by_name.values(), strict=True))


def _parse_number(value: CsvValue) -> CsvValue:
    """Convert a numeric setting, so that a spreadsheet reads -1 and 100_000 as numbers."""
    if isinstance(value, str) and re.fullmatch(r"-?\d[\d_]*", value):
        return int(value.replace("_", ""))
    if isinstance(value, str) and re.fullmatch(r"-\d+(\.\d+)?(e[-+]?\d+)?", value):
        return float(value)
    return value


def _format_table_document(table: ComparisonTable, suffix: str) -> tuple[str, list[str]]:
    """Return the table as Markdown or LaTeX, and warnings."""
    columns = [
        TableColumn(
            _to_single_line(column.heading),
            [cell._replace(text=_to_single_line(cell.text)) for cell in column.cells],
            column.is_numeric,
        )
        for column in table.columns
    ]
    lines = [*table.format_legend(), *table.describe_unfinished_arms(), *table.collect_warnings()]
    notes = list(map(_to_single_line, lines))
    if suffix == ".md":
        return format_markdown_table(columns, notes), []
    source = format_latex_table(columns, notes, IMPUTATION_NOTE if IMPUTATION_NOTE in notes else "")
    if characters := find_unsupported_characters(source):
        return source, [f"The characters {characters} need XeLaTeX or LuaLaTeX, and a font that has them."]
    return source, []


def _to_single_line(text: str) -> str:
    return " ".join(escape_control_characters(text).split())
