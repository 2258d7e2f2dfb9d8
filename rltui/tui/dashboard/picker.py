"""The dialog that selects the dashboard's metrics."""

from typing import TYPE_CHECKING, ClassVar

from textual.content import Content

from rltui.tui.dashboard.selection import PREFERENCE_KEY, DashboardSelection
from rltui.tui.dashboard.widget import Dashboard
from rltui.tui.dialogs.picker import PickerChoice, PickerDialog
from rltui.tui.dialogs.providers import MAX_METRIC_TITLE_WIDTH, make_metric_search
from rltui.tui.formatting import MUTED_STYLE
from rltui.tui.preferences import save_preference

if TYPE_CHECKING:
    from rltui.runs.downsampling import Metric

_COMMANDS = {
    PickerChoice(
        "defaults", "Defaults", "Losses, then the env's metrics, then the rest"
    ): DashboardSelection(),
    PickerChoice("none", "None", "Only the main chart"): DashboardSelection(includes_defaults=False),
}


class DashboardPicker(PickerDialog):
    """Applies each change to `dashboard` at once, and stays open until it is dismissed."""

    KEY_HINTS: ClassVar = [("↑↓", "move"), ("enter", "show or hide")]

    def __init__(self, dashboard: Dashboard, logged_metrics: list[Metric]) -> None:
        self._dashboard, self._logged_metrics = dashboard, logged_metrics
        self._selected_keys: list[str] = []
        self._update_selected_keys()
        ranks = {key: rank for rank, key in enumerate(self._selected_keys)}
        metrics = sorted(logged_metrics, key=lambda metric: ranks.get(metric.key, len(ranks)))
        search = make_metric_search(metrics, leading_choices=[*_COMMANDS])
        super().__init__("Dashboard", "Search", search, max_title_width=MAX_METRIC_TITLE_WIDTH)

    def format_choice(self, choice: PickerChoice, title_width: int) -> Content:
        if choice.value in self._selected_keys:
            marker = Content.styled("● ", "$text-secondary")
        else:
            marker = Content.styled(
                "  " if choice in _COMMANDS or choice.is_completion else "○ ", MUTED_STYLE
            )
        return marker + super().format_choice(choice, title_width)

    def accept_choice(self, choice: PickerChoice) -> None:
        selection = _COMMANDS.get(choice)
        if selection is None:
            metric = next(metric for metric in self._logged_metrics if metric.key == choice.value)
            is_selected = choice.value not in self._selected_keys
            selection = self._dashboard.selection.set_selected(metric, is_selected=is_selected)
        self._dashboard.set_selection(selection)
        self._update_selected_keys()
        self.format_options()

    def _update_selected_keys(self) -> None:
        metrics = self._dashboard.selection.select_metrics(self._logged_metrics)
        self._selected_keys = [metric.key for metric in metrics]


async def choose_dashboard_metrics(dashboard: Dashboard, logged_metrics: list[Metric]) -> None:
    previous_selection = dashboard.selection
    await dashboard.app.push_screen_wait(DashboardPicker(dashboard, logged_metrics))
    if dashboard.selection != previous_selection:
        await save_preference(dashboard.app, PREFERENCE_KEY, dashboard.selection.model_dump())
