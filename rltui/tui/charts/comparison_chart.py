"""The chart of several arms' curves. Each curve has a letter as well as a color."""

from collections.abc import Collection
from dataclasses import dataclass
from string import ascii_letters
from typing import ClassVar, NamedTuple

import numpy as np
from textual.geometry import Size

from rltui.compare.curves import DEFAULT_SMOOTHING_FRACTION, ArmCurve, select_nearby_references
from rltui.compare.statistics import FloatArray
from rltui.runs.downsampling import MAX_PLOT_VALUE
from rltui.tui.charts.canvas import ChartCanvas, EventMarker, RenderedChart, StyledLine, clip_line_to_range
from rltui.tui.charts.chart import Chart
from rltui.tui.charts.viewport import DataBounds, Viewport
from rltui.tui.themes import SERIES_COLOR_COUNT
from rltui.utils.formatting import format_number

COLUMNS_PER_LETTER = 30
# A higher zoom shows no more detail, because the curves' points are too far apart.
MAX_ZOOM = 16


class ReferenceLine(NamedTuple):
    """A horizontal line, such as the target return or a baseline's mean return."""

    value: float
    role: str
    letter: str = ""


def get_series_letter(row: int) -> str:
    return ascii_letters.swapcase()[row % len(ascii_letters)]


def get_series_role(row: int) -> str:
    return f"series{row % SERIES_COLOR_COUNT}"


@dataclass(frozen=True)
class ComparisonChartData:
    # Keyed by table row index.
    curves: dict[int, ArmCurve]
    reference_lines: list[ReferenceLine]
    event_markers: list[EventMarker]
    banded_rows: Collection[int]
    selected_row: int
    # The minimum distance between x ticks.
    min_tick_interval: float


def draw_comparison(chart_data: ComparisonChartData, viewport: Viewport, size: Size) -> RenderedChart | None:
    """Render the curves of `chart_data`, or return None if none has any points."""
    rows = sorted(chart_data.curves, key=lambda row: row == chart_data.selected_row)
    curves = {row: chart_data.curves[row] for row in rows if len(chart_data.curves[row].x)}
    if not curves:
        return None
    limit = max(chart_data.min_tick_interval, *(float(curve.x[-1]) for curve in curves.values()))
    bounds = DataBounds(limit, limit, limit / MAX_ZOOM)
    visible_range = viewport.get_visible_range(bounds)
    reference_lines = [line for line in chart_data.reference_lines if abs(line.value) <= MAX_PLOT_VALUE]
    # Include hidden bands too, so that the y scale does not depend on the selected row.
    edges = [
        clip_line_to_range(visible_range, curve.x, edge)[1]
        for curve in curves.values()
        for edge in curve.band
    ]
    # The axis includes the baselines, which have letters, at any distance: they are results to compare with.
    unzoomed_lines = reference_lines if viewport.width is None else []
    y_values = np.concatenate([*edges, [line.value for line in unzoomed_lines if line.letter]])
    y_values = y_values[~np.isnan(y_values)]
    y_values = np.r_[y_values, select_nearby_references(y_values, [line.value for line in unzoomed_lines])]
    canvas = ChartCanvas(size, y_values, bounds, viewport, chart_data.min_tick_interval)
    for line in reference_lines:
        canvas.draw_horizontal_line(line.value, line.role)
    for row, curve in curves.items():
        if row in chart_data.banded_rows:
            canvas.draw_band(curve.x, curve.band.low, curve.band.high, f"band{row % SERIES_COLOR_COUNT}")
        _draw_curve(canvas, curve, get_series_role(row))
    for line in unzoomed_lines:
        if line.letter:
            canvas.draw_letter(limit, line.value, line.letter, line.role)
        else:
            canvas.draw_off_scale_label("target", line.value, line.role)
    _draw_letters(canvas, curves)
    canvas.draw_event_markers(chart_data.event_markers)
    if viewport.cursor is None:
        return canvas.render_chart([])
    canvas.draw_vertical_line(viewport.cursor, "│", "cursor")
    return canvas.render_chart(_format_cursor_caption(curves, viewport.cursor, chart_data.min_tick_interval))


def _draw_curve(canvas: ChartCanvas, curve: ArmCurve, role: str) -> None:
    """Draw a line where every seed has a value, and dots elsewhere."""
    x, y = _drop_nan_points(curve)
    dot_positions = canvas.column_centers[::2]
    dot_positions = dot_positions[
        np.interp(dot_positions, curve.x, curve.has_every_seed, left=1, right=1) < 1
    ]
    canvas.draw_markers(dot_positions, np.interp(dot_positions, x, y), role, "∙")
    if (has_every_seed := curve.has_every_seed).any():
        canvas.draw_line(curve.x[has_every_seed], curve.band.value[has_every_seed], role)


def _draw_letters(canvas: ChartCanvas, curves: dict[int, ArmCurve]) -> None:
    """Draw each curve's letter at staggered x positions, so that overlapping curves stay labeled."""
    spacing = canvas.visible_range.width * COLUMNS_PER_LETTER / canvas.column_count
    for index, row in enumerate(sorted(curves)):
        x, y = clip_line_to_range(canvas.visible_range, *_drop_nan_points(curves[row]))
        if len(x):
            first_position = canvas.visible_range.start + spacing * (index + 1) / len(curves)
            for position in [*np.arange(first_position, x[-1] - spacing / 2, spacing), x[-1]]:
                if position >= x[0]:
                    value = float(np.interp(position, x, y))
                    canvas.draw_letter(position, value, get_series_letter(row), get_series_role(row))


def _format_cursor_caption(
    curves: dict[int, ArmCurve], cursor: float, min_tick_interval: float
) -> StyledLine:
    caption = [(f"{cursor:,.0f}:" if min_tick_interval >= 1 else f"{cursor:,.3f}:", "cursor")]
    for row in sorted(curves):
        value = float(np.interp(cursor, *_drop_nan_points(curves[row]), np.nan, np.nan))
        caption.append((f"  {get_series_letter(row)} {format_number(value)}", get_series_role(row)))
    return caption


def _drop_nan_points(curve: ArmCurve) -> tuple[FloatArray, FloatArray]:
    is_valid = ~np.isnan(curve.band.value)
    return curve.x[is_valid], curve.band.value[is_valid]


class ComparisonChart(Chart):
    COMPONENT_CLASSES: ClassVar[set[str]] = {f"chart--band{index}" for index in range(SERIES_COLOR_COUNT)}

    def __init__(self) -> None:
        super().__init__(DEFAULT_SMOOTHING_FRACTION)
        self._chart_data: ComparisonChartData | None = None
        self._legend = self._empty_message = ""

    def show_comparison(self, chart_data: ComparisonChartData, legend: str, empty_message: str) -> None:
        self._chart_data, self._legend, self._empty_message = chart_data, legend, empty_message
        self.redraw()

    def draw(self, size: Size) -> RenderedChart | None:
        return draw_comparison(self._chart_data, self.viewport, size) if self._chart_data else None

    def get_legend(self) -> StyledLine:
        return [(self._legend, "label")]

    def get_empty_message(self) -> str:
        return self._empty_message
