"""The dashboard: one widget that draws all tiles, with the main chart's zoom, smoothing and cursor.

Imports inside functions are deferred, because NumPy would delay the first paint.
"""

import asyncio
from contextlib import suppress
from dataclasses import replace
from itertools import batched, cycle
from typing import TYPE_CHECKING

from textual import events, getters
from textual.geometry import Size
from textual.message import Message

from rltui.tui.base_app import BaseApp
from rltui.tui.charts.lines_view import StyledLinesView
from rltui.tui.charts.run_chart import MetricChart
from rltui.tui.dashboard.layout import COLUMN_GAP, GridLayout, compute_grid_layout
from rltui.tui.dashboard.selection import DashboardSelection

if TYPE_CHECKING:
    from rltui.runs.downsampling import Metric
    from rltui.tui.charts.canvas import StyledLine

# The minimum interval between redraws for new data. A tile's column spans several percent of a run.
DATA_REDRAW_SECONDS = 0.3
# Lets the main chart's repaint go first.
REDRAW_DELAY_SECONDS = 0.03
# Series 0 and 1 are the main chart's training and evaluation returns.
TILE_ROLES = ("series3", "series2", "series4", "series7", "series5", "series6")


class Dashboard(StyledLinesView):
    app = getters.app(BaseApp)

    class HiddenCountChanged(Message):
        pass

    class TileClicked(Message):
        pass

    def __init__(self, main_chart: MetricChart) -> None:
        super().__init__()
        self._main_chart = main_chart
        self._selection: DashboardSelection | None = None
        self._area, self._main_chart_height, self._layout = Size(0, 0), 0, GridLayout()
        self.visible_metrics: list[Metric] = []
        # The number of selected metrics that do not fit in the grid.
        self.hidden_count = 0
        self._is_stale, self._is_urgent = asyncio.Event(), asyncio.Event()

    @property
    def selection(self) -> DashboardSelection:
        if self._selection is None:
            self._selection = DashboardSelection.load()
        return self._selection

    def set_selection(self, selection: DashboardSelection) -> None:
        self._selection = selection
        self.request_immediate_redraw()

    def set_area(self, area: Size, main_chart_height: int) -> None:
        """The grid shares `area` with the main chart. A `main_chart_height` of 0 hides that chart."""
        self._area, self._main_chart_height = area, main_chart_height
        self.request_immediate_redraw()

    def request_throttled_redraw(self) -> None:
        self._update_layout()
        self._is_stale.set()

    def request_immediate_redraw(self) -> None:
        """Redraw without waiting for the rate limit, in response to the user."""
        self.request_throttled_redraw()
        self._is_urgent.set()

    def on_mount(self) -> None:
        self.run_worker(self._run_redraw_loop())

    def on_click(self, event: events.Click) -> None:
        with suppress(IndexError):
            self._main_chart.select_metric(self.visible_metrics[self._layout.get_tile_index(event.offset)])
            self.post_message(self.TileClicked())

    def _update_layout(self) -> None:
        metrics = self._select_metrics()
        layout = compute_grid_layout(self._area, len(metrics), self._main_chart_height)
        if layout != self._layout:
            self._layout, self.styles.height = layout, layout.height
        self.visible_metrics = metrics[: layout.tile_count]
        if (hidden_count := len(metrics) - len(self.visible_metrics)) != self.hidden_count:
            self.hidden_count = hidden_count
            self.post_message(self.HiddenCountChanged())

    def _select_metrics(self) -> list[Metric]:
        if self._main_chart.chart_data is None:
            return []
        from rltui.runs.downsampling import TRAINING_RETURN

        metrics = self.selection.select_metrics(self._main_chart.chart_data.history.list_metrics())
        if not self._main_chart_height:
            return list(dict.fromkeys([TRAINING_RETURN, *metrics]))
        # The return takes the tile of the metric that replaces it in the main chart, so no other tile moves.
        main_metric = self._main_chart.metric
        metrics = metrics if main_metric in metrics or not metrics else [main_metric, *metrics]
        metrics = [TRAINING_RETURN if metric == main_metric else metric for metric in metrics]
        return [metric for metric in dict.fromkeys(metrics) if metric != main_metric]

    async def _run_redraw_loop(self) -> None:
        while await self._is_stale.wait():
            await asyncio.sleep(REDRAW_DELAY_SECONDS)
            self._is_stale.clear()
            self._is_urgent.clear()
            self.show_lines(await self._draw_grid())
            delay = await self.app.bandwidth_limiter.measure_frame_delay()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._is_urgent.wait(), delay + DATA_REDRAW_SECONDS)

    async def _draw_grid(self) -> list[StyledLine]:
        chart, layout, metrics = self._main_chart, self._layout, self.visible_metrics
        if not (metrics and chart.chart_data):
            return []
        from rltui.tui.charts.run_plot import compute_bounds
        from rltui.tui.dashboard.tile import draw_tile

        history, bounds = chart.chart_data.history, compute_bounds(chart.chart_data, chart.metric)
        viewport = replace(chart.viewport, cursor=chart.cursor_step)
        size, roles, tiles = layout.tile_size - (COLUMN_GAP, 1), cycle(TILE_ROLES), []
        for metric in metrics:
            chart.load_metric(metric)
            role = "series0" if metric.is_return else next(roles)
            tiles.append(draw_tile(history, metric, viewport, bounds, size, role))
            # Handle pending keys between tiles.
            await asyncio.sleep(0.001)
        lines: list[StyledLine] = []
        gap = (" " * COLUMN_GAP, "label")
        for row in batched(tiles, layout.column_count, strict=False):
            lines.append([])
            lines += [[part for line in parts for part in (*line, gap)] for parts in zip(*row, strict=True)]
        return lines
