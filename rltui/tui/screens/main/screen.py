"""The main screen: the form beside the run. It alone passes data between them and the launcher.

Imports inside functions are deferred, because the first paint does not need them.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from textual import on, work
from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical

from rltui.config.draft import ConfigDraft
from rltui.config.schema import Config
from rltui.errors import InputError
from rltui.runs.directory import Run, RunSnapshot
from rltui.runs.models import ForkOrigin
from rltui.runs.slurm_status import SlurmOptions
from rltui.runs.store import RunStore
from rltui.sweeps.directory import Group
from rltui.sweeps.store import find_owning_group
from rltui.tui import keymap
from rltui.tui.dialogs.base import DialogButton, TextDialog
from rltui.tui.form.controller import PresetForm
from rltui.tui.form.launch_options import LaunchRequest
from rltui.tui.form.preset_files import load_run_draft
from rltui.tui.form.setting_list import SettingChanged
from rltui.tui.formatting import make_content
from rltui.tui.screens.base import RunIntent
from rltui.tui.screens.main.launch import Launcher, LaunchPrompts
from rltui.tui.screens.main.panes import PaneScreen
from rltui.tui.screens.main.run_monitor import RunMonitor
from rltui.tui.themes import SERIES_COLOR_COUNT
from rltui.tui.widgets.footer import HintBar, KeyFooter
from rltui.tui.workers import notify_errors, report_errors, run_in_thread

# Return values of check_action: None disables a key, and False hides it.
_ACTION_STATES_DURING_LAUNCH = {
    **dict.fromkeys(["train", "train_on_slurm", "sweep"]),
    **dict.fromkeys(["pause", "resume", "extend", "rename", "dispatch_intent"], False),
    "stop": True,
}


class MainScreen(PaneScreen):
    AUTO_FOCUS = "SettingList"
    BINDINGS = keymap.make_bindings(
        keymap.TRAINING_KEYS,
        keymap.RUN_CONTROL_KEYS,
        keymap.RENAME_KEYS,
        keymap.EXPERIMENT_KEYS,
        keymap.RESULT_KEYS,
        keymap.PRESET_KEYS,
        keymap.PANE_KEYS,
    )

    def __init__(
        self,
        draft: ConfigDraft,
        store: RunStore,
        initial_entry: Run | Group | None,
        *,
        prewarm_worker: bool,
        show_raw_points: bool,
    ) -> None:
        super().__init__(PresetForm(draft, store), RunMonitor(show_raw_points=show_raw_points))
        self._store, self._initial_entry = store, initial_entry
        self._last_group: Group | None = None
        self._hint_bar = HintBar()
        self._launcher, self._prompts = Launcher(store, prewarm_worker=prewarm_worker), LaunchPrompts()
        self._is_launching = self._is_cancel_requested = False
        self._allows_background_work = prewarm_worker

    @property
    def selected_snapshot(self) -> RunSnapshot | None:
        return self.run_monitor.snapshot

    def compose(self) -> ComposeResult:
        yield Horizontal(self.form, self.run_monitor)
        yield Vertical(self._hint_bar, KeyFooter(), id="bars")

    def on_mount(self) -> None:
        self.call_after_refresh(self._finish_startup)

    def on_unmount(self) -> None:
        self._launcher.close()

    @on(RunMonitor.StatusChanged)
    def _update_hint_bar_and_footer(self) -> None:
        snapshot = self.run_monitor.snapshot
        self._hint_bar.show_hints(snapshot.state.hints if snapshot else [])
        self._update_estimating()
        self.refresh_bindings()

    @on(SettingChanged)
    def _record_run_edit(self, message: SettingChanged) -> None:
        if snapshot := self.run_monitor.snapshot:
            self.form.record_run_edit(snapshot, message.key)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        if self._is_launching and action in _ACTION_STATES_DURING_LAUNCH:
            return _ACTION_STATES_DURING_LAUNCH[action]
        if action == "compare":
            return bool(self._last_group or self.run_monitor.snapshot)
        if action == "rename":
            return bool(self.run_monitor.snapshot)
        return super().check_action(action, parameters)

    def show_pending_command(self, pending_label: str) -> None:
        self.run_monitor.run_pane.show_pending_command(pending_label)

    @work
    async def dispatch_intent(self, intent: RunIntent, snapshot: RunSnapshot) -> None:
        if intent == "load_settings":
            if await self.form.load_draft(partial(load_run_draft, snapshot)):
                self.notify(f"Loaded the settings of {snapshot.run.name}.")
        elif intent in ("resume", "extend"):
            overrides = await self.prompt_for_total_steps(snapshot) if intent == "extend" else {}
            if overrides is not None:
                await self._run_launch(partial(self._resume_run, snapshot.run, overrides), "resuming")
        else:
            if intent == "open" or snapshot.run != self.run_monitor.run:
                self._last_group = None
                self._set_method_visible(False)
                # Playback runs the run's env code, which the user has not requested for this run.
                self.run_monitor.run_pane.chart_area.close_playback()
                self.run_monitor.monitor_run(snapshot.run)
            if intent != "open":
                with notify_errors(self.app):
                    await self._change_or_fork_run(snapshot, select_first_hint=intent == "hint")

    @work
    async def confirm_and_quit(self) -> None:
        if await self.form.confirm_discard_edits(DialogButton("q", "Quit without saving")):
            self.app.exit()

    def action_choose_setting(self, key: str) -> None:
        self.form.open_value_dialog(key)

    def action_revert_all(self) -> None:
        self.form.revert_all()

    def action_open_preset(self) -> None:
        self.form.open_preset()

    def action_save(self) -> None:
        self.run_worker(self.form.save())

    def action_save_as(self) -> None:
        self.run_worker(self.form.save(prompt_for_path=True))

    def action_copy_command(self) -> None:
        self.form.copy_command()

    def action_toggle_low_bandwidth(self) -> None:
        limiter = self.app.bandwidth_limiter
        limiter.is_low_bandwidth = not limiter.is_low_bandwidth
        self.notify(f"Low-bandwidth mode is {'on' if limiter.is_low_bandwidth else 'off'}.")

    @work
    async def action_train(self) -> None:
        if request := self.form.validate_form("Not started"):
            await self._run_launch(partial(self._launch_form, request, None), "starting")

    @work
    async def action_train_on_slurm(self) -> None:
        request = self.form.validate_form("Not started")
        if request and (slurm := await self._prompts.prompt_for_slurm_options(self.app)):
            await self._run_launch(partial(self._launch_form, request, slurm), "submitting")

    @work
    async def action_sweep(self) -> None:
        if selection := await self._prompts.prompt_for_sweep(self.app):
            await self._run_launch(partial(self._launch_sweep, *selection), "starting")

    def action_stop(self) -> None:
        if self._is_launching:
            self._is_cancel_requested = True
            self._launcher.cancel_launch()
        else:
            super().action_stop()

    @work
    async def action_compare(self) -> None:
        if self._last_group:
            self.open_compare_screen([self._last_group])
        elif snapshot := self.run_monitor.snapshot:
            with suppress(InputError):
                entries = await asyncio.to_thread(_find_related_runs, snapshot, self._store)
                self.open_compare_screen(entries, snapshot.run)

    @work
    async def action_rename(self) -> None:
        from rltui.tui.dialogs.rename import prompt_and_rename

        # The monitor follows the run's directory.
        if snapshot := self.run_monitor.snapshot:
            await prompt_and_rename(self.app, snapshot.run)

    def action_runs(self) -> None:
        from rltui.tui.screens.runs.screen import RunsScreen

        screen = RunsScreen(self._store, self.run_monitor.run, self._follow_renamed_group)
        self.run_worker(self.open_screen(screen))

    @work
    async def _finish_startup(self) -> None:
        self.form.probe_env()
        await self.run_monitor.run_pane.mount_run_widgets()
        entry = self._initial_entry or await asyncio.to_thread(_find_newest_live_run, self._store)
        if entry and not self.run_monitor.run:
            await self._show_entry(entry)
        # Prewarm after the run is shown: importing torch would compete with reading a long history.
        self._launcher.prewarm_worker()
        self._update_estimating()
        await self.run_monitor.preload_chart_modules()

    async def _show_entry(self, entry: Run | Group) -> None:
        if isinstance(entry, Group):
            self._last_group = entry
            self.open_compare_screen([entry])
            return
        self._last_group = None
        self.run_monitor.monitor_run(entry)
        await self.run_monitor.wait_until_loaded()
        # A prewarmed launch can finish before the second key of a double press is handled.
        await self.app.key_queue.join()

    def _follow_renamed_group(self, new_entries: Mapping[Run | Group, Run | Group]) -> None:
        if self._last_group and self._last_group in new_entries:
            self._last_group = Group(new_entries[self._last_group].path)

    async def _change_or_fork_run(self, snapshot: RunSnapshot, *, select_first_hint: bool) -> None:
        screen_result: asyncio.Future[ForkOrigin | bool | None] = asyncio.Future()
        # Keys typed ahead must reach the change screen.
        async with self.app.key_queue.pause_dispatch():
            from rltui.tui.screens.change.model import PendingEdits
            from rltui.tui.screens.change.screen import ChangeScreen

            pending = await run_in_thread(PendingEdits.load(snapshot.run, self.form.get_run_edits(snapshot)))
            screen = ChangeScreen(snapshot, self._store, pending, select_first_hint=select_first_hint)
            await self.app.push_screen(screen, screen_result.set_result)
        result = await screen_result
        if isinstance(result, str):
            result = await self._run_launch(
                partial(self._fork_run, snapshot.run, pending.edits, result), "forking"
            )
        if result:
            self.form.apply_run_edits(snapshot, pending.edits)

    async def _run_launch(self, launch: Callable[[], Awaitable[Run | Group]], pending_label: str) -> bool:
        """Await `launch`, show its run or group, and return whether it started.

        Checking the user's env can be slow, so the stop key cancels the launch.
        """
        if self._is_launching:
            self.notify("Another run is starting. Try again once it has started.", severity="warning")
            return False
        with report_errors(
            lambda error: self.app.push_screen(TextDialog("Not started", make_content(error)))
        ):
            self._is_cancel_requested = False
            self._set_method_visible(False)
            self._set_launch_label(pending_label)
            try:
                entry = await launch()
                await self._show_entry(entry)
            finally:
                self._set_launch_label("")
            if self._is_cancel_requested:
                label = "stopping" if entry == self.run_monitor.run else ""
                await self.send_command(entry, lambda controller: controller.stop(), label)
            return True
        return False

    def _set_launch_label(self, pending_label: str) -> None:
        self._is_launching = bool(pending_label)
        self.show_pending_command(pending_label)
        self._update_estimating()
        self.refresh_bindings()

    def _update_estimating(self) -> None:
        snapshot = self.run_monitor.snapshot
        is_busy = self._is_launching or (snapshot is not None and snapshot.status == "running")
        self.form.set_estimating_enabled(self._allows_background_work and not is_busy)

    async def _launch_form(self, request: LaunchRequest, slurm: SlurmOptions | None) -> Run | Group:
        try:
            entry = await self._launcher.launch(request, self.form.draft.run_name_prefix, slurm)
        except InputError as error:
            self.form.show_problems(error.problems)
            raise
        self.form.clear_launch_name()
        self.form.mark_config_launched(request.config)
        self._notify_previous_run_is_live()
        self._notify_config_warnings(request.config)
        return entry

    async def _launch_sweep(self, path: str, slurm: SlurmOptions | None) -> Group:
        group = await self._launcher.launch_sweep(path, slurm, self.form.launch_name)
        self.form.clear_launch_name()
        return group

    async def _resume_run(self, run: Run, overrides: Mapping[str, Any]) -> Run:
        await self._launcher.resume(run, overrides)
        self._notify_config_warnings(await asyncio.to_thread(run.read_config))
        return run

    async def _fork_run(self, parent: Run, overrides: Mapping[str, str], origin: ForkOrigin) -> Run:
        fork = await self._launcher.fork(parent, overrides, origin)
        self._notify_previous_run_is_live()
        return fork

    def _notify_previous_run_is_live(self) -> None:
        snapshot = self.run_monitor.snapshot
        if snapshot and snapshot.is_live and snapshot.state.phase != "scoring":
            self.notify(f"{snapshot.run.name} is still {snapshot.status}. Press r to list the runs.")

    def _notify_config_warnings(self, config: Config) -> None:
        from rltui.launch.resolve import get_config_warnings

        for warning in get_config_warnings(config):
            self.notify(warning, severity="warning", timeout=10)


def _find_newest_live_run(store: RunStore) -> Run | None:
    with suppress(InputError):
        if live_snapshots := [snapshot for snapshot in store.list_runs().snapshots if snapshot.is_live]:
            # Prefer a run that is not queued, since it has data to show.
            return min(live_snapshots, key=lambda snapshot: snapshot.status == "queued").run
    return None


def _find_related_runs(snapshot: RunSnapshot, store: RunStore) -> list[Run | Group]:
    """Return the run with its nearest ancestors and forks, oldest first; if none, its group or itself."""
    from rltui.forks.create import find_parent_run

    related_runs = {snapshot.run: snapshot}
    oldest = snapshot
    while (
        len(related_runs) < SERIES_COLOR_COUNT
        and (parent := find_parent_run(oldest))
        and parent not in related_runs
    ):
        related_runs[parent] = oldest = parent.read_snapshot()
    forks = [other for other in store.list_runs().snapshots if other.record.parent]
    related_runs |= {fork.run: fork for fork in forks if find_parent_run(fork) in related_runs}
    if len(related_runs) == 1:
        return [find_owning_group(snapshot.run) or snapshot.run]
    nearest = list(related_runs.values())[:SERIES_COLOR_COUNT]
    return [relative.run for relative in sorted(nearest, key=lambda relative: relative.record.created)]
