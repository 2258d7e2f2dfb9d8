"""Rendering of one metric of a run."""

from dataclasses import dataclass

import numpy as np
from textual.geometry import Size

from rltui.compare.curves import select_nearby_references
from rltui.runs.downsampling import (
    EVALUATION_RETURN,
    MAX_PLOT_VALUE,
    TRAINING_RETURN,
    BinnedSeries,
    Metric,
    Points,
)
from rltui.runs.models import RunState
from rltui.tui.charts.axes import compute_step_limit
from rltui.tui.charts.canvas import (
    ChartCanvas,
    EventMarker,
    RenderedChart,
    StyledLine,
    clip_line_to_range,
    select_points_in_range,
)
from rltui.tui.charts.viewport import DataBounds, Viewport
from rltui.tui.run_history import ChartHistory
from rltui.utils.formatting import format_number

# The number of bins visible at maximum zoom.
MIN_VISIBLE_BINS = 32


@dataclass(frozen=True)
class ChartData:
    history: ChartHistory
    state: RunState
    event_markers: list[EventMarker]
    # The history of the run that this one was forked from.
    parent_history: ChartHistory | None = None


def compute_bounds(chart_data: ChartData, metric: Metric) -> DataBounds:
    state, curves = chart_data.state, [curve for curve in _get_series(chart_data, metric) if curve]
    # The history is written before the state, so it can be ahead of `state.steps`.
    last_step = max([state.steps, *(int(curve.compute_means()[0][-1]) for curve in curves)])
    axis_end = compute_step_limit(last_step, state.total_steps)
    return DataBounds(last_step, axis_end, MIN_VISIBLE_BINS * (curves[0].bin_width if curves else 1))


def draw_metric(
    chart_data: ChartData, metric: Metric, viewport: Viewport, size: Size, *, show_raw_points: bool
) -> RenderedChart | None:
    """Render `metric`, or return None if it has no data. TRAINING_RETURN includes evaluation returns."""
    series, evaluations, parent = _get_series(chart_data, metric)
    if not (series or evaluations or parent):
        return None
    bounds = compute_bounds(chart_data, metric)
    visible_range = viewport.get_visible_range(bounds)
    line, parent_line = (
        curve.compute_means(viewport.smoothing * visible_range.width) for curve in (series, parent)
    )
    target = chart_data.state.target_return if metric.is_return else None
    targets = [target] if target is not None and abs(target) < MAX_PLOT_VALUE else []
    y_values = np.concatenate(
        [
            select_points_in_range(visible_range, *series.get_extrema())[1],
            *(clip_line_to_range(visible_range, *points)[1] for points in (line, parent_line)),
        ]
    )
    # An untrained greedy policy can score far below any training episode, which would flatten the curve.
    evaluation_returns = select_points_in_range(visible_range, *evaluations.get_extrema())[1]
    y_values = np.append(y_values, evaluation_returns[evaluation_returns >= y_values.min(initial=np.inf)])
    y_values = np.append(y_values, select_nearby_references(y_values, evaluation_returns.tolist()))
    references = targets if viewport.width is None else []
    y_values = np.append(y_values, select_nearby_references(y_values, references))
    canvas = ChartCanvas(size, y_values, bounds, viewport)
    if show_raw_points and viewport.smoothing:
        canvas.draw_points(*series.get_extrema(), "points")
    for height in targets:
        canvas.draw_horizontal_line(height, "target")
    canvas.draw_line(*parent_line, "parent")
    canvas.draw_line(*line, "mean")
    canvas.draw_markers(*evaluations.compute_means(), "evaluations")
    for height in references:
        canvas.draw_off_scale_label("target", height, "target")
    canvas.draw_event_markers(chart_data.event_markers)
    if viewport.cursor is None:
        return canvas.render_chart([])
    raw_line = (series if viewport.smoothing else chart_data.history.make_series()).compute_means()
    lines = {"mean": line, "raw": raw_line, "parent": parent_line}
    step, caption = _draw_cursor(
        canvas, viewport.cursor, lines, evaluations.compute_means(), chart_data.event_markers
    )
    return canvas.render_chart(caption)._replace(cursor_step=step)


def _get_series(chart_data: ChartData, metric: Metric) -> tuple[BinnedSeries, BinnedSeries, BinnedSeries]:
    """Return the series of `metric`, of the evaluations drawn with it, and of the parent run."""
    history, parent, empty = chart_data.history, chart_data.parent_history, chart_data.history.make_series()
    evaluations = history.series[EVALUATION_RETURN] if metric == TRAINING_RETURN else empty
    return history.series[metric], evaluations, parent.series[metric] if parent else empty


def _draw_cursor(
    canvas: ChartCanvas,
    cursor: float,
    lines: dict[str, Points],
    evaluations: Points,
    markers: list[EventMarker],
) -> tuple[float, StyledLine]:
    """Draw the cursor. Return the nearest logged step, and a caption with each line's value there."""
    canvas.draw_vertical_line(cursor, "│", "cursor")
    steps = np.concatenate([x for x, _ in lines.values()])
    steps = steps if len(steps) else evaluations[0]
    step = _find_nearest_value((steps, steps), cursor)
    caption = [(f"{step:,.0f}:", "cursor")]
    caption += [
        (f" {text} ", "mark")
        for position, text in markers
        if canvas.get_column(position) == canvas.get_column(cursor)
    ]
    # Runs of equal length log their last rows at slightly different steps.
    tolerance = canvas.visible_range.width / canvas.column_count
    for role, (x, y) in lines.items():
        if len(x) and x[0] - tolerance <= step <= x[-1] + tolerance:
            value = np.interp([step], x, y)
            name = "value" if role == "mean" and not len(lines["raw"][0]) else role
            caption.append((f" {name} {format_number(value[0])} ", role))
            if role != "raw":
                canvas.draw_markers(np.array([step]), value, role, "◆")
    if len(evaluations[0]):
        caption.append((f" eval {format_number(_find_nearest_value(evaluations, step))}", "evaluations"))
    return step, caption


def _find_nearest_value(points: Points, position: float) -> float:
    steps, values = points
    return float(values[np.abs(steps - position).argmin()])
