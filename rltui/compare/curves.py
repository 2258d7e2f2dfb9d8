"""The curves of several arms on one axis, each the interquartile mean of its seeds."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rltui.compare.arms import ArmRun, ComparisonArm
from rltui.compare.downsampling import MetricSeries, XAxis
from rltui.compare.statistics import ConfidenceBand, FloatArray, estimate_interquartile_band
from rltui.errors import InputError
from rltui.runs.downsampling import (
    EVALUATION_RETURN,
    MAX_PLOT_VALUE,
    TRAINING_RETURN,
    Metric,
    Points,
    smooth_bins,
)
from rltui.utils.formatting import format_suggestion

CURVE_POINT_COUNT = 240
# The half-width of the smoothing window, as a fraction of the arm's x range.
DEFAULT_SMOOTHING_FRACTION = 0.025
# The y axis extends to a reference line within this multiple of the data's range.
MAX_REFERENCE_DISTANCE = 1.0
_MAX_LISTED_METRICS = 20


class ArmCurve(NamedTuple):
    """Empty if no seed has reported the metric."""

    x: FloatArray
    band: ConfidenceBand
    # False at points where a seed has no value, for example because it is still queued.
    has_every_seed: NDArray[np.bool_]

    @property
    def lacks_seeds(self) -> bool:
        """Whether a seed is absent from the second half. Every curve starts without its slower seeds."""
        return bool(self.has_every_seed[-len(self.x) // 2 :].sum() < len(self.x) // 2)


def collect_metrics(arms: Sequence[ComparisonArm]) -> list[Metric]:
    metrics = (metric for arm in arms for arm_run in arm.runs for metric in arm_run.history.list_metrics())
    return list(dict.fromkeys([TRAINING_RETURN, EVALUATION_RETURN, *metrics]))


def find_metric(metrics: Sequence[Metric], name: str) -> Metric:
    """Return the metric with the tag `name`, as in episodes/return, or the first with that column name."""
    metrics_by_name = {metric.column: metric for metric in reversed(metrics)}
    metrics_by_name |= {f"{metric.table}/{metric.column}": metric for metric in metrics}
    if name not in metrics_by_name:
        tags = ", ".join(f"{metric.table}/{metric.column}" for metric in metrics[:_MAX_LISTED_METRICS])
        advice = format_suggestion(name, metrics_by_name) or f" The metrics include {tags}."
        raise InputError(f'No run has logged the metric "{name}".{advice}')
    return metrics_by_name[name]


def find_shared_target(arms: Sequence[ComparisonArm], metric: Metric) -> float | None:
    """Return the target return of all runs; None if they differ or `metric` is not a return."""
    targets = {snapshot.state.target_return for arm in arms for snapshot in arm.run_snapshots}
    return targets.pop() if metric.is_return and len(targets) == 1 else None


def select_nearby_references(values: FloatArray, references: list[float]) -> list[float]:
    """Return those of `references`, such as a target, that would not flatten the curve of `values`."""
    if not len(values) or (value_range := values.max() - values.min()) <= 1e-9 * np.abs(values).max():
        return references
    margin = MAX_REFERENCE_DISTANCE * value_range
    return [value for value in references if values.min() - margin <= value <= values.max() + margin]


def compute_arm_curve(
    arm: ComparisonArm, metric: Metric, axis: XAxis, smoothing: float = DEFAULT_SMOOTHING_FRACTION
) -> ArmCurve:
    """Aggregate the runs on a per-arm grid, so that a short arm keeps its resolution beside a long one."""
    series = [arm_run.history.get_series(metric, axis) for arm_run in arm.runs]
    x_ranges = [(run_series.x.min(), run_series.x.max()) for run_series in series if len(run_series.x)]
    grid = (
        np.unique(np.linspace(np.min(x_ranges), np.max(x_ranges), CURVE_POINT_COUNT))
        if x_ranges
        else np.empty(0)
    )
    lowest_return = max(arm.lowest_return, -MAX_PLOT_VALUE) if metric.is_return else None
    samples = np.array(
        [
            _resample_series(arm_run, run_series, grid, metric, lowest_return, smoothing)
            for arm_run, run_series in zip(arm.runs, series, strict=True)
        ]
    )
    return ArmCurve(grid, estimate_interquartile_band(samples), ~np.isnan(samples).any(axis=0))


def _resample_series(
    arm_run: ArmRun,
    series: MetricSeries,
    grid: FloatArray,
    metric: Metric,
    lowest_return: float | None,
    smoothing: float,
) -> FloatArray:
    """Interpolate `series` onto `grid`. Finished and failed runs are extended to avoid survivor bias."""
    # With None, np.interp repeats the last value.
    fill_value = lowest_return if arm_run.has_failed else None if arm_run.status == "finished" else np.nan
    if not len(series.x):
        return np.full(len(grid), np.nan if fill_value is None else fill_value)
    # Evaluations are sparse and already averaged, so they are not smoothed.
    x, y = (
        (series.x, series.y) if metric.table == "evaluations" else _smooth_series(series, grid[-1], smoothing)
    )
    # Restore the endpoints, which smoothing moves inwards.
    x, y = np.r_[series.x.min(), x, series.x.max()], np.r_[y[0], y, y[-1]]
    return np.asarray(np.interp(grid, x, y, left=np.nan, right=fill_value))


def _smooth_series(series: MetricSeries, x_limit: float, fraction: float) -> Points:
    """Rebin `series` from 0 to `x_limit`, and smooth it over `fraction` of that range on each side."""
    bins = (series.x / (x_limit or 1) * (CURVE_POINT_COUNT - 1)).astype(np.intp)
    totals = [np.bincount(bins, series.counts * values) for values in (1, series.x, series.y)]
    return smooth_bins(np.array(totals), min(round(fraction * CURVE_POINT_COUNT), CURVE_POINT_COUNT // 2 - 1))
