"""The pane under the chart: the run's losses, its output or its settings."""

from textual.app import ComposeResult
from textual.containers import Vertical, VerticalScroll
from textual.content import Content
from textual.widget import Widget
from textual.widgets import Static

from rltui.tui.formatting import MUTED_STYLE, format_key_hints, format_pane_title, make_clickable
from rltui.tui.widgets.log_view import OutputView, TailView
from rltui.tui.widgets.loss_log import LossLog

FIRST_TAB_NUMBER = 3


class RunDetailsPane(Vertical):
    def __init__(self) -> None:
        super().__init__(classes="pane")
        self.loss_log, self.output_view = LossLog(), OutputView()
        self._settings = Static(id="settings")
        self._tabs: dict[str, Widget] = {
            "Losses": self.loss_log,
            "Output": self.output_view,
            "Settings": VerticalScroll(self._settings),
        }
        self.active_tab = "Losses"
        self.show_settings(None)

    @property
    def focus_target(self) -> Widget:
        return self.loss_log.rows if self.active_tab == "Losses" else self._tabs[self.active_tab]

    def compose(self) -> ComposeResult:
        self.show_tab(self.active_tab)
        yield from self._tabs.values()

    def show_tab(self, tab_name: str) -> None:
        self.active_tab = tab_name
        titles = []
        for number, (name, tab) in enumerate(self._tabs.items(), FIRST_TAB_NUMBER):
            tab.display = name == tab_name
            title = Content(name) if name == tab_name else Content.styled(name, f"not bold {MUTED_STYLE}")
            titles.append(make_clickable(format_pane_title(number, title), str(number)))
        self.border_title = Content("  ").join(titles)
        self.on_tail_view_layout_changed()

    def clear(self) -> None:
        self.loss_log.show_history(None)
        self.output_view.show_text("")
        self.show_settings(None)

    def show_settings(self, settings: Content | None) -> None:
        self._settings.update(settings or Content.styled("No run is selected.", MUTED_STYLE))

    def on_tail_view_layout_changed(self) -> None:
        view = self.focus_target
        hints = view.get_key_hints() if isinstance(view, TailView) else []
        self.border_subtitle = format_key_hints(
            *hints, *([] if self.active_tab == "Losses" else [("z", "maximize")])
        )
