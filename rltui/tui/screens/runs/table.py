"""The table of runs and groups, and the input that filters it."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import ClassVar

from rich.text import Text
from textual.coordinate import Coordinate
from textual.message import Message
from textual.widgets import DataTable

from rltui.runs.directory import Run, RunSnapshot
from rltui.sweeps.directory import Group
from rltui.tui import keymap
from rltui.tui.formatting import STATUS_COLORS, to_single_line
from rltui.tui.screens.runs.model import (
    NAME_COLUMN,
    OPTIONAL_COLUMNS,
    STATUS_COLUMN,
    UNREADABLE_STATUS,
    RunListCell,
    RunListColumn,
    RunListEntry,
    RunListRow,
    SortOrder,
)
from rltui.tui.widgets.text_input import TextInput

MAX_NAME_WIDTH = 48

_COLOR_BY_STATUS: dict[str, str] = dict(
    [*STATUS_COLORS.items(), ("pruned", "warning"), (UNREADABLE_STATUS, "error")]
)


class RunTable(DataTable[Text]):
    # The first binding repeats the screen's, so that the footer lists it.
    BINDINGS = keymap.make_bindings(
        [keymap.RUN_LIST_KEYS[0]._replace(action="screen.open")], keymap.EXPAND_COLLAPSE_KEYS
    )
    COMPONENT_CLASSES: ClassVar[set[str]] = {f"run-table--{color}" for color in _COLOR_BY_STATUS.values()}

    @dataclass
    class GroupToggled(Message):
        group: Group
        is_collapsed: bool

    @dataclass
    class SortRequested(Message):
        column: RunListColumn

    def __init__(self, initial_selection: Run | Group | None) -> None:
        super().__init__(cursor_type="row")
        self._pending_selection = initial_selection
        self._displayed_rows: list[RunListRow] = []
        self._marked: frozenset[Run | Group] = frozenset()
        self._visible_columns: list[RunListColumn] = []
        self._order = SortOrder()

    @property
    def selected_entry(self) -> RunListEntry | None:
        rows = self._displayed_rows
        return rows[self.cursor_row].entry if 0 <= self.cursor_row < len(rows) else None

    def show_rows(self, rows: list[RunListRow], marked: Collection[Run | Group], order: SortOrder) -> None:
        previously_marked, self._marked, self._order = self._marked, frozenset(marked), order
        is_same_list = [row.entry.run_or_group for row in rows] == [
            row.entry.run_or_group for row in self._displayed_rows
        ]
        if not is_same_list or self._select_visible_columns() != self._visible_columns:
            self._rebuild_table(rows)
            return
        toggled = previously_marked ^ self._marked
        for index, (old, new) in enumerate(zip(self._displayed_rows, rows, strict=True)):
            if old.entry.cells != new.entry.cells or new.entry.run_or_group in toggled:
                for column, cell in enumerate(self._make_row_cells(new)):
                    self.update_cell_at(Coordinate(index, column), cell)
        self._displayed_rows = rows

    def select_when_listed(self, entry: Run | Group) -> None:
        """Move the cursor to `entry`, now or when the rows next change."""
        self._pending_selection = entry
        if any(row.entry.run_or_group == entry for row in self._displayed_rows):
            self._rebuild_table(self._displayed_rows)

    def action_set_collapsed(self, is_collapsed: bool) -> None:
        if self.selected_entry:
            row = self._displayed_rows[self.cursor_row]
            group = (row.parent or row.entry).run_or_group
            if isinstance(group, Group):
                self._pending_selection = group if is_collapsed and row.parent else None
                self.post_message(self.GroupToggled(group, is_collapsed))

    def on_data_table_header_selected(self, event: DataTable.HeaderSelected) -> None:
        self.post_message(
            self.SortRequested([NAME_COLUMN, STATUS_COLUMN, *self._visible_columns][event.column_index])
        )

    def on_resize(self) -> None:
        if self._displayed_rows and self._select_visible_columns() != self._visible_columns:
            self._rebuild_table(self._displayed_rows)

    def _rebuild_table(self, rows: list[RunListRow]) -> None:
        selected = self._pending_selection or (self.selected_entry and self.selected_entry.run_or_group)
        index, self._pending_selection = self.cursor_row, None
        self._displayed_rows, self._visible_columns = rows, self._select_visible_columns()
        self.clear(columns=True)
        # From the app's width, because the first rows can arrive before the table has a size.
        name_width = self.app.size.width - 7 - STATUS_COLUMN.width
        name_width -= sum(column.width + 2 for column in self._visible_columns)
        self.add_column("  name", width=min(max(name_width, 8), MAX_NAME_WIDTH))
        for column in (STATUS_COLUMN, *self._visible_columns):
            self.add_column(_make_cell(column.heading, column.is_numeric), width=column.width)
        self.add_rows(map(self._make_row_cells, rows))
        runs_and_groups = [row.entry.run_or_group for row in rows]
        self.move_cursor(
            row=runs_and_groups.index(selected) if selected in runs_and_groups else min(index, len(rows) - 1)
        )

    def _select_visible_columns(self) -> list[RunListColumn]:
        """Return the optional columns that fit in the terminal width. The sort column has priority."""
        available_width = self.app.size.width - NAME_COLUMN.width - STATUS_COLUMN.width - 3
        by_priority = sorted(OPTIONAL_COLUMNS, key=lambda column: column != self._order.column)
        visible_columns = [
            column for column in by_priority if (available_width := available_width - column.width - 2) >= 0
        ]
        return [column for column in OPTIONAL_COLUMNS if column in visible_columns]

    def _make_row_cells(self, row: RunListRow) -> list[Text]:
        entry = row.entry
        name = entry.run_or_group.name
        if row.parent:
            # The runs of a group that was renamed while running have its name at launch.
            launch_name = entry.snapshot.record.group if isinstance(entry.snapshot, RunSnapshot) else None
            name = "  " + name.removeprefix(f"{row.parent.run_or_group.name}.").removeprefix(
                f"{launch_name}."
            )
        elif isinstance(entry.run_or_group, Group):
            name = f"{'▾' if row.is_expanded else '▸'} {name}"
        is_marked = entry.run_or_group in self._marked
        title = _make_cell(f"{'●' if is_marked else ' '} {name}")
        if is_marked:
            title.style = self.get_component_rich_style("run-table--primary", partial=True)
        style = self.get_component_rich_style(f"run-table--{_COLOR_BY_STATUS[entry.status]}", partial=True)
        optional_cells = (
            _make_cell(entry.cells.get(c.heading, RunListCell()).text, c.is_numeric)
            for c in self._visible_columns
        )
        return [title, Text(entry.status, style), *optional_cells]


def _make_cell(text: str, is_numeric: bool = False) -> Text:
    return Text(
        to_single_line(text), justify="right" if is_numeric else "left", no_wrap=True, overflow="ellipsis"
    )


class FilterInput(TextInput):
    """Displayed only while it has focus or a non-empty value."""

    BINDINGS = keymap.make_bindings(keymap.FILTER_KEYS)

    class Closed(Message):
        pass

    def __init__(self) -> None:
        super().__init__(placeholder="Filter by name, status, algorithm, env or description")

    def open(self) -> None:
        self.display = True
        self.screen.set_focus(self)

    def action_finish(self) -> None:
        self.display = bool(self.value)
        self.post_message(self.Closed())

    def action_cancel(self) -> None:
        self.value = ""
        self.action_finish()
