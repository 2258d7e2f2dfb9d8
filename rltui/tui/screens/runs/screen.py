"""The list of runs and groups."""

import asyncio
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING

from textual import on, work
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.content import Content
from textual.widgets import Static

from rltui.errors import InputError
from rltui.runs.directory import Run
from rltui.runs.store import RunStore
from rltui.sweeps.directory import EntrySnapshot, Group, GroupSnapshot
from rltui.tui import keymap
from rltui.tui.dialogs.base import ConfirmDialog, DialogButton
from rltui.tui.dialogs.picker import PickerChoice, PickerDialog, make_static_search
from rltui.tui.dialogs.rename import prompt_and_rename
from rltui.tui.formatting import (
    ERROR_STYLE,
    MUTED_STYLE,
    abbreviate_path,
    format_key_hints,
    join_with_separator,
    make_content,
    make_single_line_content,
    set_border_title,
)
from rltui.tui.screens.base import RunActionsScreen, has_best_arm
from rltui.tui.screens.runs.model import (
    ALL_COLUMNS,
    RunListColumn,
    RunListEntry,
    RunListRow,
    SortOrder,
    build_rows,
    read_entries,
)
from rltui.tui.screens.runs.table import FilterInput, RunTable
from rltui.tui.widgets.footer import KeyFooter
from rltui.tui.workers import Poller, notify_errors

if TYPE_CHECKING:
    from rltui.sweeps.deletion import DeletionPlan

REFRESH_SECONDS = 1.0
MAX_LISTED_NAMES = 5


class RunsScreen(RunActionsScreen):
    AUTO_FOCUS = "RunTable"
    BINDINGS = keymap.make_bindings(
        keymap.RUN_LIST_KEYS[:1],
        keymap.RUN_CONTROL_KEYS,
        keymap.hide_from_footer(keymap.EXPERIMENT_KEYS + keymap.RESULT_KEYS + keymap.BEST_ARM_KEYS),
        keymap.RUN_LIST_KEYS[1:],
        keymap.RENAME_KEYS,
    )

    def __init__(
        self,
        store: RunStore,
        displayed_run: Run | None,
        on_rename: Callable[[Mapping[Run | Group, Run | Group]], None],
    ) -> None:
        super().__init__()
        self._report_rename = on_rename
        self._store, self._poller = store, Poller(REFRESH_SECONDS)
        self._table, self._filter = RunTable(displayed_run), FilterInput()
        self._entry_summary = Static(Content.styled("Loading…", MUTED_STYLE), id="summary")
        self._list_pane = Vertical(self._filter, self._table, self._entry_summary, classes="pane")
        self._list_pane.border_title = "Runs"
        self._list_pane.border_subtitle = format_key_hints(
            ("space", "mark"),
            ("/", "filter"),
            ("s", "sort"),
            ("R", "rename"),
            ("d", "details"),
            ("l", "load settings"),
        )
        self._entries: dict[Run | Group, RunListEntry] = {}
        self._top_level_entries: list[RunListEntry] | None = None
        self._rows: list[RunListRow] = []
        self._order = SortOrder()
        # In marking order, which is also the row order of the comparison.
        self._marked: list[Run | Group] = []
        self._expanded_groups: set[Run | Group] = set()
        self._displayed_run = displayed_run

    @property
    def selected_snapshot(self) -> EntrySnapshot | None:
        entry = self._table.selected_entry
        return entry.snapshot if entry else None

    @property
    def _selection(self) -> list[RunListEntry]:
        """The marked entries, or the entry under the cursor if none is marked."""
        marked = [self._entries[run_or_group] for run_or_group in self._marked]
        return marked or ([self._table.selected_entry] if self._table.selected_entry else [])

    def compose(self) -> ComposeResult:
        yield self._list_pane
        yield KeyFooter()

    def on_mount(self) -> None:
        # The table owns the worker, because it is removed before the screen and then cannot show rows.
        self._table.run_worker(self._poll_entries())

    def on_screen_resume(self) -> None:
        self._poller.request_poll()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        selection = self._selection
        is_enabled_by_action = {
            "open": self.selected_snapshot is not None,
            "rename": self.selected_snapshot is not None,
            "compare": bool(selection) and all(entry.snapshot for entry in selection),
            "delete": bool(selection) and not any(entry.is_live for entry in selection),
        }
        return is_enabled_by_action.get(action, super().check_action(action, parameters))

    def on_data_table_row_highlighted(self) -> None:
        self._update_entry_summary()

    def on_data_table_row_selected(self) -> None:
        self.action_open()

    def on_input_changed(self) -> None:
        self._update_rows()

    @on(FilterInput.Closed)
    def _leave_filter(self) -> None:
        self._table.focus()

    @on(RunTable.GroupToggled)
    def _toggle_group(self, message: RunTable.GroupToggled) -> None:
        (self._expanded_groups.discard if message.is_collapsed else self._expanded_groups.add)(message.group)
        self._update_rows()

    @on(RunTable.SortRequested)
    def _sort_by_heading(self, message: RunTable.SortRequested) -> None:
        self._sort_by_column(message.column)

    def action_open(self) -> None:
        if isinstance(snapshot := self.selected_snapshot, GroupSnapshot):
            self.open_compare_screen([snapshot.group])
        else:
            self.action_dispatch_intent("open")

    def action_back(self) -> None:
        if self._filter.value:
            self._filter.action_cancel()
        else:
            self.dismiss(None)

    def action_mark(self) -> None:
        if entry := self._table.selected_entry:
            (self._marked.remove if entry.run_or_group in self._marked else self._marked.append)(
                entry.run_or_group
            )
            self._update_rows()
            self._table.action_cursor_down()

    def action_mark_all(self) -> None:
        # Mark an expanded group's visible runs instead of the group: a filter may hide some of them.
        self._marked = (
            [] if self._marked else [row.entry.run_or_group for row in self._rows if not row.is_expanded]
        )
        self._update_rows()

    def action_compare(self) -> None:
        self.open_compare_screen([entry.run_or_group for entry in self._selection])

    def action_filter(self) -> None:
        self._filter.open()

    @work
    async def action_sort(self) -> None:
        columns = {column.heading: column for column in ALL_COLUMNS}
        choices = make_static_search([PickerChoice(heading, heading) for heading in columns])
        picker = PickerDialog(
            "Sort by", "Select the current column to reverse the order", choices, self._order.column.heading
        )
        if heading := await self.app.push_screen_wait(picker):
            self._sort_by_column(columns[heading])

    @work
    async def action_delete(self) -> None:
        from rltui.sweeps.deletion import apply_deletion, plan_deletions  # Deferred: it is slow to import.

        runs_and_groups = [entry.run_or_group for entry in self._selection]
        confirmation: asyncio.Future[DialogButton | None] = asyncio.Future()
        with notify_errors(self.app):
            # Keys typed ahead must reach the confirmation dialog.
            async with self.app.key_queue.pause_dispatch():
                deletions = await asyncio.to_thread(plan_deletions, runs_and_groups)
                await self.app.push_screen(_make_deletion_dialog(deletions), confirmation.set_result)
            for deletion in deletions if await confirmation else ():
                with notify_errors(self.app):
                    await asyncio.to_thread(apply_deletion, deletion)
        self._poller.request_poll()

    @work
    async def action_rename(self) -> None:
        if (snapshot := self.selected_snapshot) and (
            renamed := await prompt_and_rename(self.app, snapshot.entry)
        ):
            self._marked = [renamed.get(entry, entry) for entry in self._marked]
            self._expanded_groups = {renamed.get(group, group) for group in self._expanded_groups}
            self._report_rename(renamed)
            self._table.select_when_listed(renamed[snapshot.entry])
            self._poller.request_poll()

    def _sort_by_column(self, column: RunListColumn) -> None:
        self._order = self._order.select_column(column)
        self._update_rows()

    async def _poll_entries(self) -> None:
        while True:
            try:
                # Skip polling while the compare screen covers the list.
                if self.is_current:
                    self._set_entries(await self._poller.read(partial(read_entries, self._store)))
            except InputError as error:
                self._entry_summary.update(make_content(error, ERROR_STYLE))
            await self._poller.wait_for_next_poll()

    def _set_entries(self, entries: list[RunListEntry]) -> None:
        if self._top_level_entries is None:
            for entry in entries:
                if any(member.run_or_group == self._displayed_run for member in entry.members):
                    self._expanded_groups.add(entry.run_or_group)
        self._top_level_entries = entries
        self._entries = {item.run_or_group: item for entry in entries for item in (entry, *entry.members)}
        self._marked = [run_or_group for run_or_group in self._marked if run_or_group in self._entries]
        self._update_rows()

    def _update_rows(self) -> None:
        if self._top_level_entries is None:
            return
        self._rows = build_rows(
            self._top_level_entries, self._filter.value, self._order, self._expanded_groups
        )
        self._table.show_rows(self._rows, self._marked, self._order)
        runs = [entry for entry in self._entries.values() if isinstance(entry.run_or_group, Run)]
        live_count = sum(entry.is_live for entry in runs)
        title_parts = [
            f"{len(runs):,} total",
            f"{live_count} live" if live_count else "",
            f"{len(self._marked)} marked" if self._marked else "",
            f"by {self._order.column.heading} {'↓' if self._order.is_descending else '↑'}",
        ]
        details = (make_single_line_content(part, MUTED_STYLE) for part in title_parts)
        set_border_title(self._list_pane, join_with_separator("Runs", *details))
        self._update_entry_summary()

    def _update_entry_summary(self) -> None:
        if entry := self._table.selected_entry:
            summary = _format_entry_summary(entry)
        elif self._entries:
            summary = make_content("No run matches the filter. Press esc to clear it.")
        else:
            summary = make_content("There are no runs yet. Press esc, then t to train one.")
        if summary != self._entry_summary.content:
            self._entry_summary.update(summary, layout=False)
        self.refresh_bindings()


def _make_deletion_dialog(deletions: list[DeletionPlan]) -> ConfirmDialog:
    names = ", ".join(deletion.entry.name for deletion in deletions[:MAX_LISTED_NAMES])
    if len(deletions) > MAX_LISTED_NAMES:
        names += f" and {len(deletions) - MAX_LISTED_NAMES} more"
    run_count = sum(len(deletion.members) + isinstance(deletion.entry, Run) for deletion in deletions)
    if not run_count:
        contents = "no runs"
    elif len(deletions) == 1 and isinstance(deletions[0].entry, Run):
        contents = "its history, checkpoint and best policy"
    else:
        contents = f"the history, checkpoints and best policies of {run_count:,} run{'s' * (run_count != 1)}"
    return ConfirmDialog(
        "Delete", f"Delete {names}, with {contents}? This cannot be undone.", DialogButton("y", "Delete")
    )


def _format_entry_summary(entry: RunListEntry) -> Content:
    snapshot = entry.snapshot
    if snapshot is None:
        return make_content(entry.error, ERROR_STYLE)
    first_line = make_single_line_content(abbreviate_path(entry.run_or_group.path), MUTED_STYLE)
    if isinstance(snapshot, GroupSnapshot):
        counts = ", ".join(f"{count} {status}" for status, count in snapshot.status_counts.items())
        hints = [("→", "expand"), *[("w", "save winner")] * has_best_arm(snapshot)]
        first_line = join_with_separator(
            make_single_line_content(counts, MUTED_STYLE), format_key_hints(*hints)
        )
    text, style = (entry.error, ERROR_STYLE) if entry.error else (snapshot.record.description, "")
    return Content("\n").join([first_line, make_single_line_content(text, style)])
