"""The main screen's panes: which are visible, focused and maximized, and what the charts show.

Imports inside functions are deferred, because the first paint does not need them.
"""

from typing import TYPE_CHECKING

from textual import work

from rltui.tui.dialogs.providers import prompt_for_metric
from rltui.tui.form.controller import PresetForm
from rltui.tui.screens.base import RunActionsScreen
from rltui.tui.screens.main.run_monitor import RunMonitor

if TYPE_CHECKING:
    from rltui.tui.method.pane import MethodPane

# In a narrower terminal, opening the playback pane maximizes the run.
MIN_PLAYBACK_SCREEN_WIDTH = 110


class PaneScreen(RunActionsScreen):
    ALLOW_IN_MAXIMIZED_VIEW = "#bars"
    ESCAPE_TO_MINIMIZE = False

    def __init__(self, form: PresetForm, run_monitor: RunMonitor) -> None:
        super().__init__()
        self.form, self.run_monitor = form, run_monitor
        self._method_pane: MethodPane | None = None

    def on_mount(self) -> None:
        self.watch(self, "maximized", self._restore_main_chart, init=False)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        if action in ("choose_metric", "choose_dashboard", "toggle_dashboard", "toggle_playback"):
            return bool(self.run_monitor.snapshot)
        return super().check_action(action, parameters)

    def action_focus_pane(self, name: str) -> None:
        """Focus the pane or tab `name`. If a pane is maximized, maximize this one instead."""
        run_pane, details_pane = self.run_monitor.run_pane, self.run_monitor.details_pane
        if name != "Setup":
            self._set_method_visible(False)
        run_pane.chart_area.set_dashboard_only(False)
        if name not in ("Setup", "Run"):
            details_pane.show_tab(name)
            self.run_monitor.monitor_output()
        pane, target = {
            "Setup": (self.form, self.form.setting_list),
            "Run": (run_pane, run_pane.focus_target),
        }.get(name, (details_pane, details_pane.focus_target))
        if self.maximized:
            self.maximized = pane
        self.set_focus(target, scroll_visible=False)

    async def action_toggle_method(self) -> None:
        if self._method_pane is None:
            from rltui.tui.method.pane import MethodPane

            self._method_pane = MethodPane(self.form)
            await self.mount(self._method_pane, after=self.run_monitor)
        # A maximized form hides the pane, so the key shows it.
        is_visible = self._method_pane.display and self.maximized is not self.form
        self.maximized = None
        self._set_method_visible(not is_visible)

    def action_toggle_maximized(self) -> None:
        focused_pane = next((pane for pane in self.query(".pane") if pane.has_focus_within), self.form)
        self.maximized = None if self.maximized else focused_pane

    def action_restore_layout(self) -> None:
        if self.maximized:
            self.maximized = None
        else:
            self._set_method_visible(False)
            self.action_focus_pane("Setup")

    @work
    async def action_choose_metric(self) -> None:
        chart = self.run_monitor.run_pane.chart
        if chart.chart_data and (
            metric := await prompt_for_metric(self.app, chart.chart_data.history.list_metrics(), chart.metric)
        ):
            chart.select_metric(metric)
            self.action_focus_pane("Run")

    @work
    async def action_choose_dashboard(self) -> None:
        from rltui.tui.dashboard.picker import choose_dashboard_metrics

        chart_area = self.run_monitor.run_pane.chart_area
        if chart_data := chart_area.chart.chart_data:
            # Without a visible tile, a choice would have no visible effect.
            if chart_area.dashboard.hidden_count and not chart_area.dashboard.visible_metrics:
                self.action_toggle_dashboard()
            await choose_dashboard_metrics(chart_area.dashboard, chart_data.history.list_metrics())

    def action_toggle_dashboard(self) -> None:
        chart_area = self.run_monitor.run_pane.chart_area
        if chart_area.is_dashboard_only:
            self.maximized = None
        else:
            self._show_run_pane(is_maximized=True)
            chart_area.set_dashboard_only(True)

    def action_toggle_playback(self) -> None:
        chart_area = self.run_monitor.run_pane.chart_area
        is_chart_visible = self.run_monitor.display and self.maximized in (None, self.run_monitor.run_pane)
        if chart_area.is_playing and is_chart_visible and not chart_area.is_dashboard_only:
            chart_area.close_playback()
        else:
            chart_area.open_playback()
            self._show_run_pane(is_maximized=self.size.width < MIN_PLAYBACK_SCREEN_WIDTH)

    def _restore_main_chart(self) -> None:
        if self.maximized is not self.run_monitor.run_pane:
            self.run_monitor.run_pane.chart_area.set_dashboard_only(False)

    def _show_run_pane(self, *, is_maximized: bool) -> None:
        self._set_method_visible(False)
        if is_maximized or self.maximized:
            self.maximized = self.run_monitor.run_pane
            self.action_focus_pane("Run")

    def _set_method_visible(self, is_visible: bool) -> None:
        """Show the Method pane in place of the run's panes, or the reverse."""
        if self._method_pane is None or self._method_pane.display == is_visible:
            return
        if not self.form.has_focus_within:
            self.maximized = None
            self.set_focus(self.form.setting_list)
        self.run_monitor.display = not is_visible
        self._method_pane.set_visible(is_visible)
