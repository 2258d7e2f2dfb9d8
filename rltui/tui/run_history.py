"""The in-memory history of a run, with a size bound that is independent of the run's length."""

import asyncio
from collections.abc import AsyncIterator

import numpy as np

from rltui.compare.statistics import FloatArray
from rltui.runs.directory import Run, RunSnapshot
from rltui.runs.downsampling import BinnedHistory, BinnedSeries, Metric
from rltui.runs.history import HistoryRows, concatenate_rows, count_rows
from rltui.runs.stream import RunEvent, stream_run_events

MAX_BINS = 2048
MAX_LOG_ROWS = 5000


class ChartHistory(BinnedHistory):
    """Binned by step, with the latest rows kept for the loss log."""

    ignored_columns = ("step", "seconds", "episodes")

    def __init__(self) -> None:
        super().__init__()
        self.latest_return: float | None = None
        self.update_rows: HistoryRows = {}
        # The number of rows that precede those in `update_rows`.
        self.dropped_update_count = 0
        self.loading_metrics: set[Metric] = set()

    def make_series(self) -> BinnedSeries:
        return BinnedSeries(MAX_BINS, track_extrema=True)

    def get_x_values(self, rows: HistoryRows, first_row_index: int) -> FloatArray:
        return rows["step"] if "step" in rows else np.full(count_rows(rows), np.nan)

    def is_pending(self, metric: Metric) -> bool:
        """Return whether `metric` is logged, but its series is not completely loaded."""
        return metric in self.deferred_metrics or metric in self.loading_metrics

    def has_metric(self, metric: Metric) -> bool:
        return bool(self.series.get(metric)) or self.is_pending(metric)

    def list_metrics(self) -> list[Metric]:
        metrics = (metric for by_column in self.metrics.values() for metric in by_column.values())
        return sorted(filter(self.has_metric, metrics), key=lambda metric: not metric.is_return)

    async def load_metric(self, metric: Metric) -> None:
        """Load earlier rows of a deferred `metric`. Concurrent `add` is safe: row order is irrelevant."""
        if metric in self.deferred_metrics:
            chunks = self.read_deferred_metric(metric)
            self.loading_metrics.add(metric)
            while points := await asyncio.to_thread(next, chunks, None):
                self.series[metric].add(*points)
            self.loading_metrics.remove(metric)

    def add(self, event: RunEvent) -> None:
        super().add(event)
        if "return" in event.episodes and count_rows(event.episodes):
            self.latest_return = float(event.episodes["return"][-1])
        if count_rows(event.updates):
            rows = concatenate_rows([self.update_rows, event.updates])
            self.dropped_update_count += max(count_rows(rows) - MAX_LOG_ROWS, 0)
            self.update_rows = {name: column[-MAX_LOG_ROWS:].copy() for name, column in rows.items()}


async def stream_history(run: Run, poll_seconds: float) -> AsyncIterator[tuple[RunSnapshot, ChartHistory]]:
    """Yield the run's snapshot and complete history whenever either changes."""
    history = ChartHistory()
    async for event in stream_run_events(run, poll_seconds):
        if event.is_history_reset:
            history = ChartHistory()
        history.add(event)
        if event.is_up_to_date:
            yield event.snapshot, history
