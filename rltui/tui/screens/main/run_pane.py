"""The Run pane: a run's status, metrics and chart."""

from functools import partial
from typing import TYPE_CHECKING

from textual import events, on
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.content import Content
from textual.widget import Widget
from textual.widgets import Static

from rltui.launch.gpu_meter import GpuUsage
from rltui.runs.directory import RunSnapshot
from rltui.runs.models import RunState
from rltui.tui.charts.chart import CHART_KEY_HINTS
from rltui.tui.dashboard.widget import Dashboard
from rltui.tui.formatting import (
    ERROR_STYLE,
    KEY_STYLE,
    MUTED_STYLE,
    STATUS_COLORS,
    WARNING_STYLE,
    fit_key_hints,
    format_pane_title,
    get_algorithm_title,
    join_with_separator,
    make_clickable,
    make_content,
    make_single_line_content,
)
from rltui.tui.run_details import get_run_warnings
from rltui.tui.screens.main.chart_area import ChartArea
from rltui.tui.screens.main.run_summary import (
    format_gpu_usage,
    format_metrics,
    format_progress,
    format_sparkline,
    format_time_profile,
)
from rltui.tui.widgets.footer import ResponsiveText

if TYPE_CHECKING:
    from rltui.tui.run_history import ChartHistory

_WELCOME_KEY_HINTS = {
    "t": "train with the settings on the left",
    "o": "open another preset",
    "e": "choose an environment",
    "i": "see how the algorithm learns",
    "g": "run a study or a sweep",
    "r": "list and compare earlier runs",
    "?": "list the key bindings",
}
_DASHBOARD_HINTS = [("D", "dashboard"), ("W", "play"), ("M", "choose charts")]
# Suggest tab, because the form would treat "2" as the first digit of a value.
_HINTS = [("tab", "chart"), ("m", "metric")]
_FORK_HINTS = [("c", "compare"), ("tab", "chart"), ("m", "metric")]
MAX_ERROR_CHARACTERS = 240
_PHASE_LABELS = {"starting": "starting", "scoring": "final evaluation"}


class RunPane(Vertical):
    def __init__(self, *, show_raw_points: bool) -> None:
        super().__init__(classes="pane")
        self._message = Static(id="message")
        self._message.can_focus = True
        self._notices = Static(id="notices")
        self._progress, self._metrics = ResponsiveText("progress"), ResponsiveText("metrics")
        self._sparkline, self._gpu_usage = ResponsiveText("sparkline"), ResponsiveText("gpu")
        self._time_profile = ResponsiveText("time-profile")
        self.chart_area = ChartArea(show_raw_points=show_raw_points)
        self.chart = self.chart_area.chart
        self._parent_history: ChartHistory | None = None
        self._snapshot: RunSnapshot | None = None
        self._pending_label = ""
        self._titles = (Content(""), Content(""))
        self.show_welcome()

    @property
    def focus_target(self) -> Widget:
        return self.chart_area.focus_target if self._snapshot else self._message

    def compose(self) -> ComposeResult:
        yield self._message

    async def mount_run_widgets(self) -> None:
        """Call after the first paint, which shows no run."""
        summary = self._progress, self._sparkline, self._metrics, self._time_profile, self._gpu_usage
        if self.is_attached:
            await self.mount(Vertical(*summary, self._notices, self.chart_area, id="run"))

    def on_click(self, event: events.Click) -> None:
        if "key" not in event.style.meta:
            self.focus_target.focus()

    def show_welcome(self) -> None:
        hint_lines = [
            make_clickable(Content.assemble((key, KEY_STYLE), f"  {description}"), key)
            for key, description in _WELCOME_KEY_HINTS.items()
        ]
        heading = Content.assemble(("rltui", "bold $text-primary"), ("  watch an agent learn\n", MUTED_STYLE))
        self.show_message(Content("\n").join([heading, *hint_lines]))

    def show_message(self, message: Content) -> None:
        """Show `message` instead of a run."""
        self._snapshot = None
        self.chart_area.close_playback()
        self._message.update(message)
        self.remove_class("-has-run")
        self._update_titles()

    def show_pending_command(self, pending_label: str) -> None:
        """Show `pending_label`, such as "stopping", instead of the status until the status changes."""
        self._pending_label = pending_label
        self._update_titles()

    def show_run(self, snapshot: RunSnapshot, history: ChartHistory) -> None:
        previous, self._snapshot, state = self._snapshot, snapshot, snapshot.state
        if previous is None or (previous.run, previous.state.status) != (snapshot.run, state.status):
            self._pending_label = ""
        self.add_class("-has-run")
        if self._message.has_focus:
            self.chart.focus()
        self._update_titles()
        self._progress.set_renderer(partial(format_progress, state))
        self._metrics.set_renderer(partial(format_metrics, state))
        self._time_profile.set_class(bool(state.time_profile.env), "-measured")
        self._time_profile.set_renderer(partial(format_time_profile, state.time_profile))
        self._sparkline.set_renderer(partial(format_sparkline, history))
        self.chart_area.show_history(snapshot, history, self._parent_history)
        notices = _format_notices(state)
        self._notices.display = bool(notices)
        if notices != self._notices.content:
            self._notices.update(notices)

    def show_parent_history(self, history: ChartHistory | None) -> None:
        self._parent_history = history
        if history and self._snapshot and self.chart.chart_data:
            self.chart.show_history(self._snapshot, self.chart.chart_data.history, history)

    def show_gpu_usage(self, usage: GpuUsage | None) -> None:
        self._gpu_usage.display = usage is not None
        if usage:
            self._gpu_usage.set_renderer(lambda width: format_gpu_usage(usage))

    @on(Dashboard.HiddenCountChanged)
    @on(events.Resize)
    @on(events.DescendantFocus)
    @on(events.DescendantBlur)
    def _update_titles(self) -> None:
        snapshot = self._snapshot
        title = join_with_separator("Run", make_single_line_content(self._pending_label, WARNING_STYLE))
        hints = []
        if snapshot:
            title = self._format_run_title(snapshot)
            hints = self._list_key_hints(snapshot)
        titles = (format_pane_title(2, title), fit_key_hints(hints, self.outer_size.width))
        # Setting either repaints the whole pane.
        if titles != self._titles:
            self._titles = self.border_title, self.border_subtitle = titles

    def _list_key_hints(self, snapshot: RunSnapshot) -> list[tuple[str, str]]:
        """Return the hints in order of priority."""
        if self.chart_area.is_dashboard_only:
            hidden_count = self.chart_area.dashboard.hidden_count
            return [("M", f"choose ({hidden_count} more)" if hidden_count else "choose"), ("esc", "back")]
        if self.screen.focused is self.chart:
            return [*CHART_KEY_HINTS, ("m", "metric"), ("z", "maximize"), *_DASHBOARD_HINTS]
        return [*(_FORK_HINTS if snapshot.record.parent else _HINTS), *_DASHBOARD_HINTS]

    def _format_run_title(self, snapshot: RunSnapshot) -> Content:
        state, record = snapshot.state, snapshot.record
        # The periodic evaluation phase is too brief to justify a repaint of the pane.
        phase = _PHASE_LABELS.get(state.phase, "") if state.status == "running" else ""
        status = make_single_line_content(
            self._pending_label or phase or state.status, f"$text-{STATUS_COLORS[state.status]}"
        )
        suffix = join_with_separator(status, make_single_line_content(state.device, MUTED_STYLE))
        available_width = self.size.width - suffix.cell_length - 8
        name = make_single_line_content(snapshot.run.name).truncate(max(available_width, 8), ellipsis=True)
        task = make_single_line_content(
            f"{get_algorithm_title(record.algorithm)} on {record.env.id}, seed {record.seed}", MUTED_STYLE
        )
        return join_with_separator(
            name, suffix, task if name.cell_length + task.cell_length + 3 <= available_width else ""
        )


def _format_notices(state: RunState) -> Content:
    notices = []
    if state.error:
        # The key hint comes first, because a long error is truncated.
        details_label = "the traceback" if state.traceback else "the details"
        status = (state.status.capitalize(), f"bold {ERROR_STYLE}")
        error = make_single_line_content(state.error.strip(), ERROR_STYLE)
        notices.append(Content.assemble(status, ". ", ("d", KEY_STYLE), f" shows {details_label}."))
        notices.append(error.truncate(MAX_ERROR_CHARACTERS, ellipsis=True))
    notices += [
        make_single_line_content(f"Pending change: {change.text}", "$text-accent")
        for change in state.pending_changes[:2]
    ]
    if state.pending_reason:
        notices.append(make_single_line_content(f"Queued as Slurm job {state.job_text}", MUTED_STYLE))
    notices += [make_content(f"! {warning}", WARNING_STYLE) for warning in get_run_warnings(state)]
    if state.stop_error:
        discard_hint = Content.assemble(("x", KEY_STYLE), " discards the unsaved steps, ")
        notices.append(Content.assemble(discard_hint, ("p", KEY_STYLE), " resumes training."))
    return Content("\n").join(notices)
