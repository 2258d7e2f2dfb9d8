"""The rows of the export dialog for a comparison."""

import asyncio
from collections.abc import Collection
from pathlib import Path

from rltui.export.comparison import (
    build_figure_spec,
    check_figure_export,
    check_table_export,
    export_comparison_table,
    export_figure,
)
from rltui.export.exporter import ExportResult
from rltui.tui.dialogs.export_choices import ExportChoice
from rltui.tui.screens.compare.model import Comparison


def list_comparison_choices(
    comparison: Comparison, hidden_rows: Collection[int], *, is_log: bool
) -> list[ExportChoice]:
    """As in the CLI, the suffix of the entered path selects the format."""

    def check_figure_path(path: Path) -> list[Path]:
        check_figure_export(path)
        return [path]

    def check_table_path(path: Path) -> list[Path]:
        check_table_export(path)
        return [path]

    async def write_figure(path: Path) -> ExportResult:
        arguments = comparison.table, comparison.curves, comparison.metric, comparison.axis
        spec = await asyncio.to_thread(build_figure_spec, *arguments, is_log=is_log, hidden_rows=hidden_rows)
        return await export_figure(spec, path)

    async def write_table(path: Path) -> ExportResult:
        return await asyncio.to_thread(export_comparison_table, comparison.table, path)

    name, figure, table = comparison.name, (check_figure_path, write_figure), (check_table_path, write_table)
    return [
        ExportChoice("PDF", "the chart, for a paper", f"{name}.pdf", *figure),
        ExportChoice("SVG", "the chart, with editable text", f"{name}.svg", *figure),
        ExportChoice("PNG", "the chart, at 300 dpi", f"{name}.png", *figure),
        ExportChoice("LaTeX", "the table, as a booktabs tabular", f"{name}.tex", *table),
        ExportChoice("Markdown", "the table, with its notes", f"{name}.md", *table),
        ExportChoice("CSV", "the table, unrounded", f"{name}.csv", *table),
    ]
