"""The table of the compare screen. It is also the chart's legend."""

from collections.abc import Collection
from typing import ClassVar

from rich.segment import Segment
from rich.text import Text
from textual.coordinate import Coordinate
from textual.strip import Strip
from textual.widgets import DataTable

from rltui.tui import keymap
from rltui.tui.charts.comparison_chart import get_series_letter, get_series_role
from rltui.tui.formatting import to_single_line
from rltui.tui.themes import SERIES_COLOR_COUNT

MAX_CELL_WIDTH = 40


class ArmTable(DataTable[Text]):
    # Repeats the screen's binding, so that the footer lists it.
    BINDINGS = keymap.make_bindings([keymap.COMPARE_SCREEN_KEYS[0]._replace(action="screen.open")])
    COMPONENT_CLASSES: ClassVar[set[str]] = {
        f"chart--{get_series_role(row)}" for row in range(SERIES_COLOR_COUNT)
    }

    def __init__(self) -> None:
        super().__init__(cursor_type="row", fixed_columns=1, cursor_foreground_priority="renderable")
        self._headings: list[str] = []
        self._cells: list[list[Text]] = []

    def show_rows(self, headings: list[str], rows: list[list[str]], hidden_rows: Collection[int]) -> None:
        cells = [self._make_row(index, row, index in hidden_rows) for index, row in enumerate(rows)]
        previous_cells, self._cells = self._cells, cells
        if headings != self._headings or _measure_cells(cells) != _measure_cells(previous_cells):
            self._rebuild_table(headings)
            return
        for row, (old_cells, new_cells) in enumerate(zip(previous_cells, cells, strict=True)):
            for column, (old, new) in enumerate(zip(old_cells, new_cells, strict=True)):
                if (old, old.style) != (new, new.style):
                    self.update_cell_at(Coordinate(row, column), new)

    def render_line(self, y: int) -> Strip:
        """End a clipped line with an ellipsis, so that part of a number is not read as all of it."""
        line = super().render_line(y)
        if self.scroll_x >= self.max_scroll_x or not line.text[-1:].strip():
            return line
        visible_part, last_cell = line.divide([line.cell_length - 1, line.cell_length])
        return visible_part + Strip([Segment("…", segment.style) for segment in last_cell][:1])

    def action_cursor_right(self) -> None:
        self.scroll_relative(x=self.size.width // 3, animate=False, force=True, immediate=True)

    def action_cursor_left(self) -> None:
        self.scroll_relative(x=-(self.size.width // 3), animate=False, force=True, immediate=True)

    def _rebuild_table(self, headings: list[str]) -> None:
        self._headings, row, scroll_offset = headings, self.cursor_row, self.scroll_offset
        self.clear(columns=True)
        titles = [_make_cell(heading) for heading in (f"  {headings[0]}", *headings[1:])]
        # Textual would measure the columns only after it has drawn and cached the rows.
        for title, width in zip(titles, _measure_cells([titles, *self._cells])[1], strict=True):
            self.add_column(title, width=width)
        self.add_rows(self._cells)
        self.move_cursor(row=row, scroll=False)
        self.call_after_refresh(self.scroll_to, *scroll_offset, animate=False, force=True)

    def _make_row(self, index: int, texts: list[str], is_hidden: bool) -> list[Text]:
        color = self.get_component_rich_style(f"chart--{get_series_role(index)}", partial=True)
        name = _make_cell(f"{'-' if is_hidden else get_series_letter(index)} {texts[0]}")
        name.style = "dim" if is_hidden else color
        return [name, *map(_make_cell, texts[1:])]


def _make_cell(text: str) -> Text:
    cell = Text(to_single_line(text), no_wrap=True)
    cell.truncate(MAX_CELL_WIDTH, overflow="ellipsis")
    return cell


def _measure_cells(cells: list[list[Text]]) -> tuple[int, list[int]]:
    return len(cells), [max(cell.cell_len for cell in column) for column in zip(*cells, strict=True)]
