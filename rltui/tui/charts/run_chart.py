"""The chart of one of a run's metrics by step."""

from typing import TYPE_CHECKING

from textual import work
from textual.geometry import Size

from rltui.runs.directory import RunSnapshot
from rltui.tui.charts.chart import Chart
from rltui.utils.formatting import format_number

if TYPE_CHECKING:
    from rltui.runs.downsampling import Metric
    from rltui.tui.charts.canvas import RenderedChart, StyledLine
    from rltui.tui.charts.run_plot import ChartData
    from rltui.tui.run_history import ChartHistory

DEFAULT_SMOOTHING = 0.04


class MetricChart(Chart):
    def __init__(self, *, show_raw_points: bool) -> None:
        """`show_raw_points` draws the unsmoothed values behind the smoothed line."""
        super().__init__(DEFAULT_SMOOTHING)
        self._show_raw_points = show_raw_points
        self.chart_data: ChartData | None = None
        self._selected_metric: Metric | None = None

    @property
    def metric(self) -> Metric:
        """The selected metric, or the training return while the displayed run does not log it."""
        from rltui.runs.downsampling import TRAINING_RETURN  # Deferred: NumPy would delay the first paint.

        metric = self._selected_metric
        is_logged = metric and any(history.has_metric(metric) for history in self._get_histories())
        return metric if metric and is_logged else TRAINING_RETURN

    @property
    def cursor_step(self) -> float | None:
        """The logged step nearest to the cursor, whose values the caption shows."""
        return self._rendered_chart.cursor_step if self._rendered_chart else None

    def show_history(self, snapshot: RunSnapshot, history: ChartHistory, parent: ChartHistory | None) -> None:
        from rltui.tui.charts.canvas import get_event_markers  # Deferred, as above.
        from rltui.tui.charts.run_plot import ChartData

        if self.chart_data is None or history is not self.chart_data.history:
            self.viewport = self.viewport.reset_view()
        self.chart_data = ChartData(history, snapshot.state, get_event_markers(snapshot), parent)
        self._load_and_redraw()

    def select_metric(self, metric: Metric) -> None:
        self._selected_metric = metric
        self.post_message(self.ViewChanged())
        self._load_and_redraw()

    def load_metric(self, metric: Metric) -> None:
        """Load `metric` in the background if it is deferred, and then post ViewChanged."""
        for history in self._get_histories():
            if metric in history.deferred_metrics:
                self._load_metric(history, metric)

    def _get_histories(self) -> list[ChartHistory]:
        histories = (self.chart_data.history, self.chart_data.parent_history) if self.chart_data else ()
        return [history for history in histories if history]

    def _load_and_redraw(self) -> None:
        self.load_metric(self.metric)
        self.redraw()

    @work
    async def _load_metric(self, history: ChartHistory, metric: Metric) -> None:
        await history.load_metric(metric)
        self.redraw()
        self.post_message(self.ViewChanged())

    def draw(self, size: Size) -> RenderedChart | None:
        if self.chart_data is None:
            return None
        from rltui.tui.charts.run_plot import draw_metric  # Deferred, as above.

        return draw_metric(
            self.chart_data, self.metric, self.viewport, size, show_raw_points=self._show_raw_points
        )

    def get_empty_message(self) -> str:
        return "Loading…" if self.chart_data and self.chart_data.history.is_pending(self.metric) else ""

    def get_legend(self) -> StyledLine:
        assert self.chart_data
        metric, target = self.metric, self.chart_data.state.target_return
        is_training_return = metric.is_return and metric.table == "episodes"
        entries = [("⠒⠒", "mean", "return" if is_training_return else metric.title)]
        if self.chart_data.parent_history:
            entries.append(("⠒⠒", "parent", "parent"))
        if is_training_return:
            entries.append(("•", "evaluations", "eval"))
        if metric.is_return and target is not None:
            is_wide = self.size.width >= 50 or not self.chart_data.parent_history
            entries.append(("╌╌", "target", f"{'target ' * is_wide}{format_number(target)}"))
        return [part for symbol, role, name in entries for part in ((symbol, role), (f" {name}  ", "label"))]
