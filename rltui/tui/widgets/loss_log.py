"""The loss log: one row per logged update, with the algorithm's metrics as columns."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from rich.segment import Segment
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.content import Content
from textual.strip import Strip

from rltui.tui import keymap
from rltui.tui.charts.sparkline import format_bars
from rltui.tui.formatting import MUTED_STYLE, make_single_line_content
from rltui.tui.widgets.footer import ResponsiveText
from rltui.tui.widgets.log_view import TailView

if TYPE_CHECKING:
    from rltui.runs.history import HistoryRows
    from rltui.tui.run_history import ChartHistory

# Abbreviated headings for narrow layouts, in column order. Other metrics follow these.
SHORT_HEADINGS = {
    "loss": "loss",
    "mean_q": "mean Q",
    "epsilon": "epsilon",
    "policy_loss": "policy",
    "value_loss": "value",
    "entropy": "entropy",
    "grad_norm": "grad",
    "explained_variance": "expl var",
    "learning_rate": "lr",
    "approx_kl": "KL",
    "clip_fraction": "clipped",
}
CELL_WIDTH = 9
MAX_HEADING_WIDTH = 20
MAX_TREND_WIDTH = 12


class LossColumn(NamedTuple):
    name: str
    heading: Content
    width: int


class LossRows(TailView):
    """Formats only the visible rows."""

    BINDINGS = keymap.make_bindings(keymap.LOSS_LOG_KEYS)
    COMPONENT_CLASSES: ClassVar[set[str]] = {"loss-rows--step"}

    def __init__(self) -> None:
        super().__init__()
        self.columns: list[LossColumn] = []
        self._hidden_column_count = 0
        self._rows: HistoryRows = {}
        self._dropped_row_count = 0
        self._first_column_index = 0

    def get_key_hints(self) -> list[tuple[str, str]]:
        hints = [("→", f"{self._hidden_column_count} more")] if self._hidden_column_count else []
        return super().get_key_hints() + hints

    def show_rows(self, rows: HistoryRows, dropped_row_count: int) -> None:
        """`dropped_row_count` is the number of rows that precede `rows`."""
        if rows is not self._rows:
            newly_dropped_count = dropped_row_count - self._dropped_row_count
            self._rows, self._dropped_row_count = rows, dropped_row_count
            self._update_columns()
            self.set_line_count(len(rows.get("step", ())), newly_dropped_count)

    def on_resize(self) -> None:
        self._update_columns()

    def action_shift_columns(self, direction: int) -> None:
        if direction < 0 or self._hidden_column_count:
            self._first_column_index = max(self._first_column_index + direction, 0)
            self._update_columns()

    def render_line(self, y: int) -> Strip:
        index, style = self.scroll_offset.y + y, self.line_style
        if not self.columns or index >= self.virtual_size.height:
            return Strip.blank(self.size.width, style)
        step, *metric_columns = self.columns
        values = "".join(
            _format_cell(self._rows[name][index]).rjust(width) for name, _, width in metric_columns
        )
        step_style = self.get_component_rich_style("loss-rows--step")
        segments = [
            Segment(f"{self._rows['step'][index]:{step.width},.0f}", step_style),
            Segment(values.ljust(self.size.width - step.width), style),
        ]
        return Strip(segments).adjust_cell_length(self.size.width, style)

    def _update_columns(self) -> None:
        columns, hidden_count = [], 0
        if "step" in self._rows:
            names = [name for name in SHORT_HEADINGS if name in self._rows]
            names += [name for name in self._rows if name not in (*names, "step", "seconds")]
            step = LossColumn("step", Content("step"), max(len(f"{self._rows['step'][-1]:,.0f}"), 7))
            available_width = self.scrollable_content_region.width - step.width
            if len(_fit_columns(names, SHORT_HEADINGS, available_width)) == len(names):
                self._first_column_index = 0
            self._first_column_index = min(self._first_column_index, max(len(names) - 1, 0))
            names = names[self._first_column_index :]
            visible_columns = _fit_columns(names, {}, available_width)
            if len(visible_columns) < len(names):
                visible_columns = _fit_columns(names, SHORT_HEADINGS, available_width)
            columns, hidden_count = [step, *visible_columns], len(names) - len(visible_columns)
        if (columns, hidden_count) != (self.columns, self._hidden_column_count):
            self.columns, self._hidden_column_count = columns, hidden_count
            # After a resize, Textual caches the rows before `on_resize` runs, with the previous columns.
            self.refresh()
            self.post_message(self.LayoutChanged())


class LossLog(Vertical):
    def __init__(self) -> None:
        super().__init__()
        self.rows = LossRows()
        self._headings, self._trends = ResponsiveText("headings"), ResponsiveText("trends")
        self._history: ChartHistory | None = None

    def compose(self) -> ComposeResult:
        yield from (self._headings, self._trends, self.rows)

    def show_history(self, history: ChartHistory | None) -> None:
        self._history = history
        self.rows.show_rows(*((history.update_rows, history.dropped_update_count) if history else ({}, 0)))
        self._trends.set_renderer(self._format_trends)

    def on_mount(self) -> None:
        self.on_tail_view_layout_changed()

    def on_tail_view_layout_changed(self) -> None:
        rows = self.rows
        cells = [heading.pad_left(width - heading.cell_length) for _, heading, width in rows.columns]
        headings = Content("").join(cells).stylize("bold") or Content.styled(" No update yet.", MUTED_STYLE)
        self._headings.set_renderer(lambda width: headings)
        self._trends.set_renderer(self._format_trends)

    def _format_trends(self, width: int) -> Content:
        """Format each column's sparkline over the whole run."""
        if not (self._history and self.rows.columns):
            return Content("")
        step, *metric_columns = self.rows.columns
        cells = [Content.styled("trend".rjust(step.width), MUTED_STYLE)]
        for name, _, column_width in metric_columns:
            series = self._history.series[self._history.metrics["updates"][name]]
            bars = format_bars(series.resample_means(min(column_width - 2, MAX_TREND_WIDTH)))
            cells.append(bars.pad_left(column_width - bars.cell_length))
        return Content("").join(cells)


def _fit_columns(names: list[str], headings: Mapping[str, str], available_width: int) -> list[LossColumn]:
    columns = []
    for name in names:
        heading = make_single_line_content(headings.get(name, name)).truncate(
            MAX_HEADING_WIDTH, ellipsis=True
        )
        width = max(CELL_WIDTH, heading.cell_length + (1 if name in headings else 2))
        if width > available_width:
            break
        available_width -= width
        columns.append(LossColumn(name, heading, width))
    padding = min(available_width // max(len(columns), 1), 5)
    return [column._replace(width=column.width + padding) for column in columns]


def _format_cell(value: float) -> str:
    """Format `value` in at most 8 characters, with a fixed precision for typical magnitudes."""
    magnitude = abs(value)
    if math.isnan(value):
        return "-"
    if magnitude == 0 or 1e-3 <= magnitude < 99.9:
        return f"{value:.4f}"
    if 1 < magnitude < 99_999:
        return f"{value:.1f}"
    return f"{value:.1e}" if 1e-99 < magnitude < 1e99 else f"{value:.0e}"
