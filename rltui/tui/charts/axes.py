"""Scales and tick selection for chart axes."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rltui.compare.statistics import FloatArray
from rltui.tui.charts.viewport import AxisRange
from rltui.utils.formatting import format_count

# A log scale that includes zero is linear below the largest magnitude divided by this ratio.
LOG_RANGE_WITH_ZERO = 1e4
MAX_LOG_RANGE = 1e100


class LinearScale(NamedTuple):
    """Ticks at the centers of evenly spaced rows. The first tick is on the bottom row."""

    ticks: list[float]
    rows_per_tick: int

    @property
    def units_per_row(self) -> float:
        return (self.ticks[1] - self.ticks[0]) / self.rows_per_tick

    def compute_heights(self, values: FloatArray) -> FloatArray:
        """Return the heights of `values`, in rows above the center of the bottom row."""
        return (values - self.ticks[0]) / self.units_per_row

    def format_labels(self) -> dict[int, str]:
        """Return labels by row height, with the fewest digits that represent every tick accurately."""
        tolerance = (self.ticks[1] - self.ticks[0]) / 100
        digits = 6 if max(map(abs, self.ticks)) < 1e6 else 1
        while digits < 17 and any(abs(float(f"{t:.{digits}g}") - t) > tolerance for t in self.ticks):
            digits += 1
        return {index * self.rows_per_tick: f"{tick:.{digits}g}" for index, tick in enumerate(self.ticks)}


class LogScale(NamedTuple):
    """A symmetric log scale, since losses can be negative. It is linear within `linear_threshold` of 0."""

    low: float
    high: float
    linear_threshold: float
    row_count: int

    def compute_heights(self, values: FloatArray) -> FloatArray:
        bottom, top = np.arcsinh(np.array([self.low, self.high]) / self.linear_threshold)
        return np.asarray(
            (np.arcsinh(values / self.linear_threshold) - bottom) / (top - bottom) * (self.row_count - 1)
        )

    def format_labels(self) -> dict[int, str]:
        """Return labels by nearest row height. Zero has priority, then the powers of ten."""
        largest = max(-self.low, self.high)
        powers = [
            10.0**n
            for n in range(math.ceil(math.log10(self.linear_threshold)), math.ceil(math.log10(largest)) + 1)
        ]
        ticks = [
            0.0,
            *(sign * mantissa * p for mantissa in (1, 3, 2, 5) for p in powers[::-1] for sign in (1, -1)),
        ]
        labels: dict[int, str] = {}
        for tick, height in zip(ticks, np.rint(self.compute_heights(np.array(ticks))).tolist(), strict=True):
            if 0 <= height < self.row_count and all(abs(height - used_height) >= 2 for used_height in labels):
                labels[int(height)] = f"{tick:g}"
        return labels


def choose_scale(values: FloatArray, rows: int, *, is_log: bool) -> LinearScale | LogScale:
    low, high = float(values.min()), float(values.max())
    if is_log and (magnitudes := np.abs(values[values != 0])).size:
        min_magnitude, max_magnitude = max(float(magnitudes.min()), 1e-290), float(magnitudes.max())
        has_zero = low <= 0 <= high
        linear_threshold = (
            max(min_magnitude, max_magnitude / LOG_RANGE_WITH_ZERO)
            if has_zero
            else max(min_magnitude / 100, max_magnitude / MAX_LOG_RANGE)
        )
        # Below a ratio of 2, a log scale is nearly linear and has no round tick values.
        if (
            max_magnitude >= 2 * min_magnitude
            and len((scale := LogScale(low, high, linear_threshold, rows)).format_labels()) >= 2
        ):
            return scale
    # Ignore a negative minimum that stays within the bottom row, which would add a whole tick.
    return make_linear_scale(0 if 0 < -low < high / rows / 3 else low, high, rows)


def make_linear_scale(low: float, high: float, rows: int) -> LinearScale:
    """Return the scale on which `low` to `high` spans most of `rows`, which must be at least 3."""
    if high - low <= 1e-9 * max(abs(low), abs(high), 1e-200):
        # A constant series has no range, so extend the range to zero.
        low, high = (min(low, 0), max(high, 0)) if abs(low) > 1e-200 else (0, 1)
    min_rows_per_tick = 1 if rows < 5 else 2 if rows < 16 else 3
    scales = []
    for interval in _generate_tick_intervals((high - low) / rows, 10 * (high - low)):
        first_tick_index = math.floor(low / interval + 1e-9)
        # `high` may exceed the last tick, and half of the top row lies above its center.
        rows_per_tick = min(int((rows - 0.6) / (high / interval - first_tick_index)), rows - 1)
        if rows_per_tick >= min_rows_per_tick:
            ticks = [
                (first_tick_index + index) * interval for index in range((rows - 1) // rows_per_tick + 1)
            ]
            scales.append(LinearScale(ticks, rows_per_tick))
    # Prefer more ticks, even at a slightly lower resolution.
    return min(scales, key=lambda scale: scale.units_per_row * (1 + 1 / len(scale.ticks)))


def compute_step_limit(steps: int, total_steps: int) -> float:
    """Return the end of the step axis. It grows in discrete jumps, so most updates redraw few cells."""
    if 10 * steps >= total_steps > 0:
        return max(total_steps, steps)
    return next(_generate_tick_intervals(1.2 * max(steps, 10), math.inf))


def compute_step_ticks(axis_range: AxisRange, columns: int, min_tick_interval: float = 1) -> dict[float, str]:
    min_interval = max(axis_range.width * (10 if columns >= 32 else 7) / columns, min_tick_interval)
    interval = next(_generate_tick_intervals(min_interval, math.inf, (1, 2, 5)))
    ticks = [
        index * interval
        for index in range(math.ceil(axis_range.start / interval), int(axis_range.end / interval) + 1)
    ]
    labels = [format_count(tick) if interval >= 1 else f"{tick:.6g}" for tick in ticks]
    if interval >= 1 and axis_range.end > 20 * interval:
        # When zoomed in, `format_count` would round adjacent ticks to the same label.
        labels = [f"{tick / 1000:,g}k" if interval >= 1000 else f"{tick:,.0f}" for tick in ticks]
    return dict(zip(ticks, labels, strict=True))


def _generate_tick_intervals(
    minimum: float, maximum: float, mantissas: tuple[float, ...] = (1, 2, 2.5, 5)
) -> Iterator[float]:
    power = 10.0 ** math.floor(math.log10(minimum))
    while power <= maximum:
        yield from (mantissa * power for mantissa in mantissas if mantissa * power >= minimum)
        power *= 10
