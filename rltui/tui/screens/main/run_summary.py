"""A run's progress and metrics, and the sparkline of its returns."""

import math
from typing import TYPE_CHECKING

from textual.content import Content

from rltui.launch.gpu_meter import GpuUsage
from rltui.runs.models import RunState, TimeProfile
from rltui.tui.charts.sparkline import format_bars
from rltui.tui.formatting import MUTED_STYLE, STATUS_COLORS, fit_to_width, join_with_separator
from rltui.utils.formatting import format_bytes, format_count, format_duration, format_number

if TYPE_CHECKING:
    from rltui.tui.run_history import ChartHistory


def format_progress(state: RunState, width: int) -> Content:
    remaining_seconds = state.remaining_seconds
    text = join_with_separator(
        Content.assemble(
            format_count(state.steps), (f"/{format_count(state.total_steps)} steps", MUTED_STYLE)
        ),
        f"{format_duration(remaining_seconds)} left" if remaining_seconds else format_duration(state.seconds),
    )
    # Reserve the width of the longest typical text, so that the bar's width stays constant.
    bar_width = max(width - max(text.cell_length, 29 if width < 60 else 35) - 1, 0)
    filled_width = round(bar_width * min(max(state.steps / max(state.total_steps, 1), 0), 1))
    return Content.assemble(
        ("━" * filled_width, f"$text-{STATUS_COLORS[state.status]}"),
        ("─" * (bar_width - filled_width), "$border-blurred"),
        text.pad_left(max(width - bar_width - text.cell_length, 0)),
    )


def format_metrics(state: RunState, width: int) -> Content:
    """Format a row of metric names above a row of values, with as many columns as fit in `width`."""
    is_wide = width >= 80
    solved = Content.styled("no target" if state.target_return is None else "-", MUTED_STYLE)
    if state.solved_at_step is not None:
        time_suffix = (
            f" · {format_duration(state.solved_at_seconds)}" if is_wide and state.solved_at_seconds else ""
        )
        solved = Content.styled(format_count(state.solved_at_step) + time_suffix, "bold $text-success")
    speed = state.steps_per_second if state.is_live else state.steps / (state.seconds or math.inf)
    metrics = {
        "return, last 100" if is_wide else "avg return": _make_bold(
            format_number(state.mean_return), "primary"
        ),
        "best eval": _make_bold(format_number(state.best_eval_return), "accent"),
        "solved at": solved,
        "steps/s": _make_bold(format_count(speed) if speed and state.status != "paused" else "-"),
        "episodes": _make_bold(f"{state.episodes:,}"),
        "updates": _make_bold(f"{state.updates:,}"),
    }
    column_count = min(len(metrics), max((width + 3) // 11, 1))
    column_width = min((width + 3) // column_count, 22)
    names, values = [], []
    for name, value in list(metrics.items())[:column_count]:
        cell_width = max(column_width, len(name) + 2)
        names.append(name.ljust(cell_width))
        values.append(fit_to_width(value, cell_width))
    rows = (Content.styled("".join(names), MUTED_STYLE), Content("").join(values))
    return Content("\n").join(row.truncate(width) for row in rows)


def format_time_profile(profile: TimeProfile, width: int) -> Content:
    percentages = (
        Content.assemble((f"{name} ", MUTED_STYLE), percentage)
        for name, percentage in profile.format_percentages()
    )
    return join_with_separator(*percentages).truncate(width, ellipsis=True)


def format_gpu_usage(usage: GpuUsage) -> Content:
    parts = []
    if usage.utilization_percent is not None:
        parts.append(Content.assemble(("load ", MUTED_STYLE), _make_bold(f"{usage.utilization_percent}%")))
    if usage.used_bytes is not None and usage.total_bytes:
        total = (f" of {format_bytes(usage.total_bytes)}", MUTED_STYLE)
        parts.append(
            Content.assemble(("memory ", MUTED_STYLE), _make_bold(format_bytes(usage.used_bytes)), total)
        )
    return Content.styled("GPU ", MUTED_STYLE) + (
        join_with_separator(*parts) or Content.styled("usage unavailable", MUTED_STYLE)
    )


def format_sparkline(history: ChartHistory, width: int) -> Content:
    """Format the mean training return over the whole run, beside the latest return and the range of all."""
    from rltui.runs.downsampling import TRAINING_RETURN  # Deferred: NumPy would delay the first paint.

    if history.latest_return is None:
        return Content.styled("No episode has finished yet.", MUTED_STYLE)
    series = history.series[TRAINING_RETURN]
    label = Content.assemble(("latest ", MUTED_STYLE), format_number(history.latest_return))
    extrema = series.get_extrema()[1]
    if width >= 60 and len(extrema) and (low := extrema.min()) < (high := extrema.max()):
        value_range = Content.styled(f"{format_number(low)} to {format_number(high)}", MUTED_STYLE)
        label = join_with_separator(label, value_range)
    # Reserve the width of a typical label, so that the bars do not shift.
    bar_count = max(width - max(label.cell_length + 1, 13 if width < 60 else 36), 1)
    bars = format_bars(series.resample_means(bar_count), includes_zero=True)
    return bars + label.pad_left(max(width - bars.cell_length - label.cell_length, 0))


def _make_bold(text: str, color: str = "") -> Content:
    return Content.styled(text, f"bold $text-{color}" if color else "bold")
