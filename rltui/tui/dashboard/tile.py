"""Rendering of one small chart: a metric's name and value above its smoothed curve."""

import numpy as np
from rich.cells import cell_len
from textual.geometry import Size

from rltui.runs.downsampling import Metric, Points
from rltui.tui.charts.canvas import ChartCanvas, StyledLine, clip_line_to_range
from rltui.tui.charts.viewport import DataBounds, Viewport
from rltui.tui.formatting import make_single_line_content
from rltui.tui.run_history import ChartHistory
from rltui.utils.formatting import format_number

# Equal for all tiles with typical labels, so that the axes in a column of the grid are aligned.
Y_LABEL_WIDTH = 6
# These are drawn on a log scale once their maximum exceeds their minimum by MIN_LOG_RATIO.
LOG_SCALE_COLUMNS = ("loss", "value_loss", "grad_norm", "gradient_variance", "gradient_variance_per_step")
MIN_LOG_RATIO = 100
# Lower values are drawn at the bottom edge. Explained variance is unbounded below when the returns are equal.
AXIS_MINIMUMS = {"explained_variance": -1.0}


def draw_tile(
    history: ChartHistory, metric: Metric, viewport: Viewport, bounds: DataBounds, size: Size, role: str
) -> list[StyledLine]:
    """Return `size.height` lines of `size.width` cells. `viewport` and `bounds` are the main chart's."""
    visible_range = viewport.get_visible_range(bounds)
    steps, values = history.series[metric].compute_means(viewport.smoothing * visible_range.width)
    visible_values = clip_line_to_range(visible_range, steps, values)[1]
    visible_values = visible_values.clip(AXIS_MINIMUMS.get(metric.column, -np.inf))
    is_log = metric.column in LOG_SCALE_COLUMNS and _spans_orders_of_magnitude(visible_values)
    canvas = ChartCanvas(
        Size(size.width, size.height - 1),
        visible_values,
        bounds,
        viewport.set_log_scale(is_log),
        min_label_width=Y_LABEL_WIDTH,
    )
    canvas.draw_line(steps, values, role)
    if viewport.cursor is not None:
        canvas.draw_vertical_line(viewport.cursor, "│", "axis")
    value = _format_value((steps, values), viewport.cursor, visible_range.width / canvas.column_count)
    title = _format_title(metric, " log" * canvas.is_log, value, size.width, canvas.margin, role)
    return [_pad_line(line, size.width) for line in (title, *canvas.render_chart([]).lines)]


def _spans_orders_of_magnitude(values: np.ndarray) -> bool:
    return len(values) > 0 and 0 < MIN_LOG_RATIO * values.min() < values.max()


def _format_value(points: Points, cursor: float | None, tolerance: float) -> str:
    """Format the curve's last value, or its value at `cursor` if it comes within `tolerance` steps of it."""
    steps, values = points
    if not len(steps) or (cursor is not None and not steps[0] - tolerance <= cursor <= steps[-1] + tolerance):
        return "-"
    return format_number(float(values[-1] if cursor is None else np.interp(cursor, steps, values)))


def _format_title(
    metric: Metric, scale_label: str, value: str, width: int, margin: int, role: str
) -> StyledLine:
    """The name starts at the y axis, which is `margin` cells from the left, if it fits there."""
    available_width = width - len(scale_label) - len(value)
    name = make_single_line_content(metric.short_title).truncate(available_width - 2, ellipsis=True)
    name = name.pad_left(min(margin, available_width - 2 - name.cell_length))
    padding = " " * (available_width - name.cell_length)
    return [(name.plain, "title"), (scale_label + padding, "label"), (value, role)]


def _pad_line(line: StyledLine, width: int) -> StyledLine:
    *segments, (last_text, last_role) = line
    return [*segments, (last_text + " " * (width - sum(cell_len(text) for text, _ in line)), last_role)]
