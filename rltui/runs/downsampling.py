"""A run's history in bounded memory: binning, smoothing, and on-demand loading of columns."""

from collections import defaultdict
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from rltui.runs.directory import HISTORY_TABLES, HistoryTable, Run
from rltui.runs.history import HistoryReader, HistoryRows, count_rows
from rltui.runs.metric_labels import INFO_PREFIX, MetricLabel, get_metric_label
from rltui.runs.stream import RunEvent

# An env may report thousands of `info` columns. Those after this many columns are loaded on demand.
MAX_PRELOADED_COLUMNS = 100
# Far enough from the largest float that sums and ranges stay finite.
MAX_PLOT_VALUE = 1e290

# Parallel arrays of x and y values.
Points = tuple[NDArray[np.float64], NDArray[np.float64]]


@dataclass(frozen=True, slots=True)
class Metric:
    table: HistoryTable
    column: str
    # All of the table's columns, which the label depends on.
    columns: Container[str] = field(default=(), compare=False, repr=False)

    @property
    def label(self) -> MetricLabel:
        return get_metric_label(self.column, self.columns)

    @property
    def title(self) -> str:
        prefix = {"episodes": "training ", "evaluations": "evaluation ", "updates": ""}[self.table]
        return prefix + self.label.title

    @property
    def short_title(self) -> str:
        # An agent may log a column with the same name as an episode's.
        is_ambiguous = self.table == "updates" and self.column in ("return", "length")
        return ("evaluation " if self.table == "evaluations" else "agent " * is_ambiguous) + self.column

    @property
    def key(self) -> str:
        """Identifies the metric in pickers and preferences."""
        return f"{self.table} {self.column}"

    @property
    def is_return(self) -> bool:
        return self.column == "return" and self.table != "updates"


TRAINING_RETURN = Metric("episodes", "return")
EVALUATION_RETURN = Metric("evaluations", "return")


def smooth_bins(totals: NDArray[np.float64], radius: int) -> Points:
    """Return each non-empty bin's mean x, and the triangular-window mean y within `radius` bins of it.

    The rows of `totals` are each bin's count, sum of x and sum of y.
    """
    counts, x_sums, y_sums = totals
    weights, indices = np.bartlett(2 * radius + 3)[1:-1], np.flatnonzero(counts)
    y_sum, count = (np.convolve(values, weights)[indices + radius] for values in (y_sums, counts))
    return x_sums[indices] / counts[indices], y_sum / count


class BinnedSeries:
    """Points in at most `max_bins` bins of equal width. Adjacent bins merge when x exceeds the last bin."""

    def __init__(self, max_bins: int, *, track_extrema: bool) -> None:
        self.bin_width = 1.0
        self._max_bins, self._track_extrema = max_bins, track_extrema
        # One column per bin. The rows are those of `smooth_bins`, then the minimum and the maximum of y.
        self._empty_bin = np.array([[0], [0], [0], [np.inf], [-np.inf]])[: 5 if track_extrema else 3]
        self._bins = self._empty_bin.copy()

    def __bool__(self) -> bool:
        return bool(self._bins[0].any())

    @property
    def counts(self) -> NDArray[np.float64]:
        """The number of points in each non-empty bin."""
        return np.extract(self._bins[0], self._bins[0])

    def add(self, x: NDArray[np.float64], y: NDArray[np.float64]) -> None:
        is_valid = np.isfinite(y) & (x >= 0) & (x < 2.0**63)
        if not is_valid.all():
            x, y = x[is_valid], y[is_valid]
        y = y.clip(-MAX_PLOT_VALUE, MAX_PLOT_VALUE)
        max_x = x.max(initial=0)
        while max_x >= self._max_bins * self.bin_width:
            self._merge_adjacent_bins()
        if (missing_count := int(max_x / self.bin_width) + 1 - self._bins.shape[1]) > 0:
            self._bins = np.hstack([self._bins, self._empty_bin.repeat(missing_count, axis=1)])
        indices = (x / self.bin_width).astype(np.intp)
        # Consecutive points mostly share a bin, and summing them first is faster than `bincount` alone.
        starts = np.flatnonzero(np.diff(indices, prepend=-1) != 0)
        totals = np.diff(starts, append=len(x)), np.add.reduceat(x, starts), np.add.reduceat(y, starts)
        self._bins[:3] += [np.bincount(indices[starts], weights, self._bins.shape[1]) for weights in totals]
        if self._track_extrema:
            np.minimum.at(self._bins[3], indices, y)
            np.maximum.at(self._bins[4], indices, y)

    def compute_means(self, window_radius: float = 0) -> Points:
        """Return each non-empty bin's mean x, and the smoothed y within `window_radius` of it along x."""
        return smooth_bins(self._bins[:3], min(int(window_radius / self.bin_width), self._max_bins // 4))

    def resample_means(self, count: int) -> list[float]:
        """Return the mean y in each of `count` equal parts of the x range. Empty parts are interpolated."""
        counts, x_sums, y_sums = self._bins[:3, self._bins[0] > 0]
        if not len(counts):
            return []
        x = x_sums / counts
        indices = ((x - x[0]) / max(x[-1] - x[0], 1) * (count - 1)).round().astype(np.intp)
        part_counts, part_sums = (np.bincount(indices, weights, count) for weights in (counts, y_sums))
        filled = np.flatnonzero(part_counts)
        return list(np.interp(np.arange(count), filled, part_sums[filled] / part_counts[filled]).tolist())

    def get_extrema(self) -> Points:
        """Return each bin's minimum and maximum as points, which is lossless for up to 2 points per bin."""
        counts, x_sums, _, minima, maxima = self._bins[:, self._bins[0] > 0]
        return np.tile(x_sums / counts, 2), np.concatenate([minima, maxima])

    def _merge_adjacent_bins(self) -> None:
        self.bin_width *= 2
        starts = np.arange(0, self._bins.shape[1], 2)
        reducers = (np.add, np.add, np.add, np.minimum, np.maximum)
        self._bins = np.array(
            [reducer.reduceat(row, starts) for reducer, row in zip(reducers, self._bins, strict=False)]
        )


class BinnedHistory:
    """A `BinnedSeries` for each column of a run's history. Subclasses define the bins and x values."""

    ignored_columns: ClassVar[Container[str]] = ()

    def __init__(self) -> None:
        self.clear()

    def make_series(self) -> BinnedSeries:
        raise NotImplementedError

    def get_x_values(self, rows: HistoryRows, first_row_index: int) -> NDArray[np.float64]:
        raise NotImplementedError

    def clear(self) -> None:
        self.series: dict[Metric, BinnedSeries] = defaultdict(self.make_series)
        self.metrics: dict[HistoryTable, dict[str, Metric]] = {table: {} for table in HISTORY_TABLES}
        # The metrics that are logged, but have no series until `read_deferred_metric` is called.
        self.deferred_metrics: set[Metric] = set()
        self._row_counts = dict.fromkeys(HISTORY_TABLES, 0)
        self._run: Run | None = None

    def add(self, event: RunEvent) -> None:
        self._run = event.snapshot.run
        for table, metrics in self.metrics.items():
            rows: HistoryRows = getattr(event, table)
            x = self.get_x_values(rows, self._row_counts[table])
            self._row_counts[table] += count_rows(rows)
            for column, values in rows.items():
                if column not in metrics:
                    metrics[column] = Metric(table, column, metrics)
                    if len(metrics) > MAX_PRELOADED_COLUMNS and column.startswith(INFO_PREFIX):
                        self.deferred_metrics.add(metrics[column])
                if metrics[column] not in self.deferred_metrics and column not in self.ignored_columns:
                    self.series[metrics[column]].add(x, values)

    def read_deferred_metric(self, metric: Metric) -> Iterator[Points]:
        """Include `metric` in later calls of `add`, and return a lazy reader of its earlier points."""
        assert self._run
        self.deferred_metrics.remove(metric)
        reader = HistoryReader(self._run.get_history_path(metric.table))
        return self._read_column(reader, metric.column, self._row_counts[metric.table])

    def _read_column(self, reader: HistoryReader, column: str, row_count: int) -> Iterator[Points]:
        row_index = 0
        while row_index < row_count and not reader.is_at_end:
            rows, limit = reader.read(), row_count - row_index
            if column in rows:
                yield self.get_x_values(rows, row_index)[:limit], rows[column][:limit]
            row_index += count_rows(rows)
