"""The screen that edits a run's settings and applies them to the run or to a fork."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import ClassVar

from textual import events, getters, on, work
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.screen import Screen
from textual.widgets import Static

from rltui.errors import InputError
from rltui.forks.create import get_default_fork_origin, plan_fork
from rltui.launch.config_changes import ForkRequiredError
from rltui.runs.directory import RunSnapshot
from rltui.runs.models import ForkOrigin
from rltui.runs.store import RunStore
from rltui.sweeps.controllers import RunController
from rltui.sweeps.override_validation import check_run_overrides
from rltui.tui import keymap
from rltui.tui.base_app import BaseApp
from rltui.tui.charts.run_chart import MetricChart
from rltui.tui.form.pane import SetupPane
from rltui.tui.form.setting_list import SettingChanged, SettingList
from rltui.tui.form.value_dialogs import prompt_for_value
from rltui.tui.formatting import make_single_line_content
from rltui.tui.run_history import stream_history
from rltui.tui.screens.change.model import (
    FORK_ORIGINS,
    ForkPreview,
    PendingEdits,
    format_change_preview,
    get_apply_error,
)
from rltui.tui.widgets.footer import KeyFooter
from rltui.tui.workers import report_errors, run_in_thread

REFRESH_SECONDS = 0.5


class ChangeScreen(Screen[ForkOrigin | bool]):
    """Dismissed with the `ForkOrigin` to fork from, or with whether the changes were applied."""

    AUTO_FOCUS = "SettingList"
    BINDINGS: ClassVar = [
        *keymap.make_bindings(keymap.CHANGE_SCREEN_KEYS),
        Binding("a", "report_apply_error", show=False),
    ]
    app = getters.app(BaseApp)

    def __init__(
        self, snapshot: RunSnapshot, store: RunStore, pending_edits: PendingEdits, *, select_first_hint: bool
    ) -> None:
        super().__init__()
        self._snapshot, self._store, self._pending_edits = snapshot, store, pending_edits
        self._chart = MetricChart(show_raw_points=False)
        self._chart.can_focus = False
        self._preview = ForkPreview(get_default_fork_origin(snapshot.state))
        self._plan_ready, self._is_applying = asyncio.Event(), False
        if select_first_hint:
            self._select_hint(0)
        self._pane = SetupPane(pending_edits.build_form_model(), make_single_line_content(snapshot.run.name))
        self._preview_text = Static()

    def compose(self) -> ComposeResult:
        preview_pane = VerticalScroll(self._preview_text, id="preview", classes="pane")
        preview_pane.border_title = "Change or fork"
        yield Horizontal(
            self._pane, Vertical(preview_pane, Vertical(self._chart, id="preview-chart", classes="pane"))
        )
        yield KeyFooter()

    def on_mount(self) -> None:
        self._update_form(select_first_edit=True)
        self._stream_run()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        if action == "next_hint":
            return len(self._snapshot.state.hints) > (self._preview.hint is not None)
        return action != "apply" or not get_apply_error(self._snapshot, self._pending_edits, self._preview)

    @on(SettingChanged)
    def _set_setting(self, message: SettingChanged) -> None:
        self._pending_edits.set_value(message.key, message.text)
        self._update_form()

    @on(SettingList.Reverted)
    def _revert_setting(self, message: SettingList.Reverted) -> None:
        self._pending_edits.edits.pop(message.key, None)
        self._update_form()

    @on(SettingList.DialogRequested)
    @work
    async def _open_value_dialog(self, message: SettingList.DialogRequested) -> None:
        text = await prompt_for_value(self.app, self._pane.setting_list.model.fields[message.row_id])
        if text is not None:
            self._set_setting(SettingChanged(message.row_id, text))

    def on_click(self, event: events.Click) -> None:
        if origin := event.style.meta.get("origin"):
            self._choose_origin(origin)

    def action_back(self) -> None:
        self._dismiss_if_active(False)

    def action_next_origin(self) -> None:
        self._choose_origin(FORK_ORIGINS[(FORK_ORIGINS.index(self._preview.origin) + 1) % len(FORK_ORIGINS)])

    def _choose_origin(self, origin: ForkOrigin) -> None:
        self._preview.origin, self._preview.is_origin_explicit = origin, True
        self._update_form()

    def action_next_hint(self) -> None:
        hints, selected_hint = self._snapshot.state.hints, self._preview.hint
        self._select_hint((hints.index(selected_hint) + 1) % len(hints) if selected_hint else 0)
        self._update_form(select_first_edit=True)

    def action_apply(self) -> None:
        if self._validate_edits("Not changed") and not self._is_applying:
            self._is_applying = True
            self._apply_edits()

    def action_report_apply_error(self) -> None:
        """Handle the apply key while the footer does not offer it: the attempt reports why it fails."""
        self.action_apply()

    @work
    async def action_fork(self) -> None:
        """Wait for the fork plan, which may change the origin, then dismiss with that origin."""
        if self._validate_edits("Not forked"):
            await self._plan_ready.wait()
            if self._preview.fork_error:
                self.notify(self._preview.fork_error, title="Not forked", severity="error")
            else:
                self._dismiss_if_active(self._preview.origin)

    def _select_hint(self, index: int) -> None:
        preview, hint = self._preview, self._snapshot.state.hints[index]
        for key in preview.hint.settings if preview.hint else ():
            self._pending_edits.edits.pop(key, None)
        for key, text in hint.settings.items():
            self._pending_edits.set_value(key, text)
        preview.hint, preview.origin = hint, hint.origin or get_default_fork_origin(self._snapshot.state)

    def _validate_edits(self, error_title: str) -> bool:
        invalid_keys = [key for key in self._pending_edits.edits if self._pending_edits.get_error(key)]
        for key in invalid_keys[:1]:
            self.notify(f"{key}: {self._pending_edits.get_error(key)}", title=error_title, severity="error")
            self._pane.setting_list.select_row(key)
        return not invalid_keys

    def _update_form(self, *, select_first_edit: bool = False) -> None:
        form = self._pending_edits.build_form_model()
        self._pane.show_form(form)
        if select_first_edit:
            self._pane.setting_list.select_row([*self._pending_edits.edits, *chain(*form.groups.values())][0])
        self._preview.plan, self._preview.fork_error = None, ""
        self._plan_ready.clear()
        self._show_preview()
        self._compute_preview(dict(self._pending_edits.edits))
        self.refresh_bindings()

    def _show_preview(self) -> None:
        self._preview_text.update(format_change_preview(self._snapshot, self._pending_edits, self._preview))

    @work
    async def _stream_run(self) -> None:
        """Update the chart and the run's status. The hints stay fixed while the user reads them."""
        with suppress(InputError):
            async for snapshot, history in stream_history(self._snapshot.run, REFRESH_SECONDS):
                self._chart.show_history(snapshot, history, None)
                if snapshot.state.status != self._snapshot.state.status:
                    state = snapshot.state.model_copy(update={"hints": self._snapshot.state.hints})
                    self._snapshot = replace(snapshot, state=state)
                    self._update_form()
                await self.app.bandwidth_limiter.throttle_frame()

    @work(exclusive=True, group="plan")
    async def _compute_preview(self, edits: Mapping[str, str]) -> None:
        preview, run = self._preview, self._snapshot.run
        group_errors: list[Exception] = []
        if self._pending_edits.is_valid:
            with report_errors(group_errors.append):
                await run_in_thread(check_run_overrides(run, edits))
        preview.group_error = "".join(map(str, group_errors))
        self.refresh_bindings()
        while self._pending_edits.is_valid and not (preview.plan or preview.fork_error):
            with report_errors(self._handle_plan_error):
                preview.plan = await run_in_thread(plan_fork(run, self._store, edits, preview.origin))
        self._show_preview()
        self._plan_ready.set()

    def _handle_plan_error(self, error: Exception) -> None:
        preview = self._preview
        if not isinstance(error, ForkRequiredError):
            preview.fork_error = str(error)
        elif error.origin and error.origin != preview.origin and not preview.is_origin_explicit:
            preview.origin = error.origin
        else:
            preview.fork_error = f"{error} Press b to select another fork origin."

    @work
    async def _apply_edits(self) -> None:
        run, edits = self._snapshot.run, dict(self._pending_edits.edits)
        with report_errors(self._notify_apply_error):
            if changes := await run_in_thread(RunController(run).change_settings(edits)):
                self.app.notify(", ".join(change.text for change in changes), title=f"Changing {run.name}")
                self._dismiss_if_active(True)
            else:
                self.notify("No setting has changed. Select a setting, and press enter or type a value.")
        self._is_applying = False

    def _notify_apply_error(self, error: Exception) -> None:
        advice = " Press f to fork with these settings." if isinstance(error, ForkRequiredError) else ""
        self.notify(f"{error}{advice}", title="Not changed", severity="error", timeout=8)

    def _dismiss_if_active(self, result: ForkOrigin | bool) -> None:
        if self.is_active:
            self.dismiss(result)
