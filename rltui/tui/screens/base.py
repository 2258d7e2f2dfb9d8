"""Base screen with the actions that apply to the selected run or group.

Imports inside methods are deferred, because the first paint does not need them.
"""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any, Literal

from textual import getters, work
from textual.screen import Screen

from rltui.config.parsing import format_setting_value
from rltui.config.validation import get_setting_declarations
from rltui.runs.directory import Run, RunSnapshot
from rltui.sweeps.directory import EntrySnapshot, Group, GroupSnapshot
from rltui.sweeps.presets import build_preset_draft
from rltui.tui.base_app import BaseApp
from rltui.tui.dialogs.base import ConfirmDialog, DialogButton, InputDialog
from rltui.tui.form.preset_files import save_preset_as
from rltui.tui.run_details import show_run_details
from rltui.tui.workers import notify_errors

if TYPE_CHECKING:
    from rltui.sweeps.controllers import Controller

# Operations on a run that only the main screen can perform.
RunIntent = Literal["open", "resume", "extend", "load_settings", "change", "fork", "hint"]


class RunActionsScreen(Screen[tuple[RunIntent, RunSnapshot] | None]):
    app = getters.app(BaseApp)

    @property
    def selected_snapshot(self) -> EntrySnapshot | None:
        """The run or group that the actions apply to."""
        raise NotImplementedError

    @property
    def selected_run(self) -> RunSnapshot | None:
        snapshot = self.selected_snapshot
        return snapshot if isinstance(snapshot, RunSnapshot) else None

    def dispatch_intent(self, intent: RunIntent, snapshot: RunSnapshot) -> object:
        """Pass `intent` to the screen below. The main screen overrides this to perform it."""
        return self.dismiss((intent, snapshot)) if self.is_active else None

    def show_pending_command(self, pending_label: str) -> None:
        """Show `pending_label`, such as "stopping", until the run handles the command; "" clears it."""

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        snapshot = self.selected_snapshot
        status = snapshot and snapshot.status
        run, group = (None, snapshot) if isinstance(snapshot, GroupSnapshot) else (snapshot, None)
        if action == "dispatch_intent":
            conditions = {"change": status != "finished", "hint": run and run.state.hints}
            return bool(run and conditions.get(str(parameters[0]), True))
        is_search = group and group.record.kind == "search"
        return {
            "pause": status in ("queued", "running"),
            "resume": status in ("paused", "stopped", "failed", "interrupted"),
            "stop": bool(snapshot and snapshot.is_live),
            "extend": bool(snapshot and not snapshot.is_live and not is_search),
            **dict.fromkeys(["details", "watch", "evaluate"], bool(run)),
            "export": bool(snapshot),
            "load_settings": bool(self.selected_run),
            "save_best_arm": bool(group and has_best_arm(group)),
        }.get(action, True)

    @work
    async def action_pause(self) -> None:
        if snapshot := self.selected_snapshot:
            await self.send_command(snapshot.entry, lambda controller: controller.pause(), "pausing")

    def action_stop(self) -> None:
        if snapshot := self.selected_snapshot:
            self._stop_entry(snapshot)

    @work
    async def _stop_entry(self, snapshot: EntrySnapshot) -> None:
        """Stop the run or group. If it is already stopping, offer to force the stop."""
        live_states = [run.state for run in snapshot.run_snapshots if run.is_live]
        if not (live_states and all(state.is_stopping for state in live_states)):
            await self.send_command(snapshot.entry, lambda controller: controller.stop(), "stopping")
            return
        unsaved_steps = sum(state.unsaved_steps for state in live_states)
        text = f"{snapshot.entry.name} has not stopped yet. Discard {unsaved_steps:,} unsaved steps?"
        if await self.app.push_screen_wait(
            ConfirmDialog("Force stop", text, DialogButton("y", "Discard and stop"))
        ):
            await self.send_command(snapshot.entry, lambda controller: controller.stop(force=True))

    @work
    async def action_resume(self) -> None:
        snapshot = self.selected_snapshot
        # The main screen relaunches an ended run, because it has the prewarmed worker.
        if isinstance(snapshot, RunSnapshot) and not snapshot.is_live:
            self.dispatch_intent("resume", snapshot)
        elif snapshot:
            await self.send_command(
                snapshot.entry, lambda controller: asyncio.run(controller.resume()), "resuming"
            )

    @work
    async def action_extend(self) -> None:
        snapshot = self.selected_snapshot
        if isinstance(snapshot, RunSnapshot):
            self.dispatch_intent("extend", snapshot)
        elif snapshot and (overrides := await self.prompt_for_total_steps(snapshot)):
            await self.send_command(
                snapshot.entry, lambda controller: asyncio.run(controller.resume(overrides))
            )

    def action_load_settings(self) -> None:
        self.action_dispatch_intent("load_settings")

    def action_dispatch_intent(self, intent: RunIntent) -> None:
        if snapshot := self.selected_run:
            self.dispatch_intent(intent, snapshot)

    def action_watch(self) -> None:
        from rltui.tui.screens.watch.screen import WatchScreen

        if snapshot := self.selected_run:
            self.app.push_screen(WatchScreen(snapshot, self.app.bandwidth_limiter))

    def action_export(self) -> None:
        from rltui.tui.dialogs.export import ExportDialog
        from rltui.tui.dialogs.export_choices import list_export_choices

        if snapshot := self.selected_snapshot:
            self.app.push_screen(ExportDialog(snapshot.entry.name, list_export_choices(snapshot)))

    def action_evaluate(self) -> None:
        from rltui.tui.dialogs.evaluation import evaluate_run

        if snapshot := self.selected_run:
            self.run_worker(evaluate_run(self.app, snapshot))

    def action_details(self) -> None:
        if snapshot := self.selected_run:
            self.run_worker(show_run_details(self.app, snapshot), group="details", exclusive=True)

    @work
    async def action_save_best_arm(self) -> None:
        if isinstance(snapshot := self.selected_snapshot, GroupSnapshot):
            with notify_errors(self.app, "Not saved"):
                arm, draft = await asyncio.to_thread(
                    lambda: (snapshot.best_arm, build_preset_draft(snapshot))
                )
                title = f"Save {arm.label if arm else 'the winner'} as a preset"
                await save_preset_as(self.app, draft, title, f"{snapshot.group.name}-winner")

    @work
    async def open_compare_screen(
        self, entries: Sequence[Run | Group], initial_run: Run | None = None
    ) -> None:
        # In a thread, because importing NumPy would block the event loop.
        await asyncio.to_thread(import_module, "rltui.tui.screens.compare.screen")
        from rltui.tui.screens.compare.screen import CompareScreen

        # A double key press starts two workers; only the first opens the screen.
        if not isinstance(self.app.screen, CompareScreen):
            await self.open_screen(CompareScreen(entries, initial_run))

    async def open_screen(self, screen: RunActionsScreen) -> None:
        if request := await self.app.push_screen_wait(screen):
            self.dispatch_intent(*request)

    async def send_command(
        self, entry: Run | Group, command: Callable[[Controller], None], pending_label: str = ""
    ) -> None:
        """Call `command` with the controller of `entry` in a thread. An error is shown as a notification."""

        def send() -> None:
            from rltui.sweeps.controllers import get_controller

            command(get_controller(entry))

        if pending_label:
            self.show_pending_command(pending_label)
        with notify_errors(self.app):
            return await asyncio.to_thread(send)
        self.show_pending_command("")

    async def prompt_for_total_steps(self, snapshot: EntrySnapshot) -> Mapping[str, Any] | None:
        """Return the override that extends the run or group, or None if the user cancels."""
        info = get_setting_declarations(None)["run.total_steps"]
        completed_steps = max((run.state.steps for run in snapshot.run_snapshots), default=0)
        planned_steps = max((run.state.total_steps for run in snapshot.run_snapshots), default=0)

        def describe_input(text: str) -> str:
            total_steps = info.parse_value(text)
            if total_steps <= completed_steps:
                raise ValueError(f"must be greater than the {completed_steps:,} completed steps")
            return f"{total_steps - completed_steps:,} more steps. Schedules keep their final value."

        title = f"Extend {snapshot.entry.type_label.lower()}"
        prompt = (
            f"{snapshot.entry.name} has reached step {completed_steps:,}. Enter the new {info.key} per run."
        )
        default = format_setting_value(2 * planned_steps)
        text = await self.app.push_screen_wait(InputDialog(title, prompt, default, describe_input))
        return None if text is None else {info.key: int(info.parse_value(text))}


def has_best_arm(snapshot: GroupSnapshot) -> bool:
    """Return whether the group has a best arm, without the disk reads that `best_arm` may need."""
    if snapshot.record.search:
        return snapshot.winner is not None
    return len(snapshot.arms) > 1 and any(
        all(member.status == "finished" for member in arm.members) for arm in snapshot.arms
    )
