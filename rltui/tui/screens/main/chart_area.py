"""The main chart, with the playback pane beside it and the dashboard under it."""

from typing import TYPE_CHECKING

from textual import events, on
from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical
from textual.widget import Widget

from rltui.runs.directory import RunSnapshot
from rltui.tui.charts.run_chart import MetricChart
from rltui.tui.dashboard.widget import Dashboard

if TYPE_CHECKING:
    from rltui.tui.run_history import ChartHistory
    from rltui.tui.screens.main.playback_pane import PlaybackPane

# The minimum height of the main chart above the dashboard, without and with the playback pane.
MIN_CHART_HEIGHT, MIN_PLAYBACK_HEIGHT = 11, 13


class ChartArea(Vertical):
    def __init__(self, *, show_raw_points: bool) -> None:
        super().__init__()
        self.chart = MetricChart(show_raw_points=show_raw_points)
        self.dashboard = Dashboard(self.chart)
        self._top_row = Horizontal(self.chart)
        self._playback_pane: PlaybackPane | None = None
        self._snapshot: RunSnapshot | None = None

    @property
    def is_playing(self) -> bool:
        return self._playback_pane is not None

    @property
    def is_dashboard_only(self) -> bool:
        return not self._top_row.display

    @property
    def focus_target(self) -> Widget:
        return self.dashboard if self.is_dashboard_only else self.chart

    def compose(self) -> ComposeResult:
        yield from (self._top_row, self.dashboard)

    def show_history(self, snapshot: RunSnapshot, history: ChartHistory, parent: ChartHistory | None) -> None:
        is_new_history = self.chart.chart_data is None or history is not self.chart.chart_data.history
        self._snapshot = snapshot
        self.chart.show_history(snapshot, history, parent)
        if is_new_history:
            self.dashboard.show_lines([])
            self.dashboard.request_immediate_redraw()
        else:
            self.dashboard.request_throttled_redraw()
        if self._playback_pane:
            self._playback_pane.show_run(snapshot)

    def open_playback(self) -> None:
        from rltui.tui.screens.main.playback_pane import PlaybackPane  # Deferred past the first paint.

        if self._snapshot and not self._playback_pane:
            self._playback_pane = PlaybackPane(self._snapshot)
            self._top_row.mount(self._playback_pane)
            self._update_dashboard_area()

    def close_playback(self) -> None:
        if self._playback_pane:
            self._playback_pane.remove()
            self._playback_pane = None
            self._update_dashboard_area()

    def set_dashboard_only(self, is_dashboard_only: bool) -> None:
        if is_dashboard_only != self.is_dashboard_only:
            # The chart's keys, which would undo a zoom, are hidden with it.
            self.chart.action_show_all()
            had_focus = self.has_focus_within
            self._top_row.display, self.dashboard.can_focus = not is_dashboard_only, is_dashboard_only
            if had_focus:
                self.screen.set_focus(self.focus_target)
            self._update_dashboard_area()

    def on_dashboard_tile_clicked(self) -> None:
        self.set_dashboard_only(False)

    @on(events.Resize)
    def _update_dashboard_area(self) -> None:
        chart_height = MIN_PLAYBACK_HEIGHT if self.is_playing else MIN_CHART_HEIGHT
        self.dashboard.set_area(self.size, 0 if self.is_dashboard_only else chart_height)

    def on_chart_view_changed(self) -> None:
        self.dashboard.request_immediate_redraw()
