"""A widget that displays lines of (text, role) segments. The stylesheet gives each role its style."""

from typing import TYPE_CHECKING, ClassVar

from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style
from textual.strip import Strip
from textual.widget import Widget

from rltui.tui.themes import SERIES_COLOR_COUNT
from rltui.tui.widgets.repaint import find_changed_regions

if TYPE_CHECKING:
    from rltui.tui.charts.canvas import StyledLine

_ROLES = ["axis", "label", "title", "mark", "cursor"]
_ROLES += ["target", "points", "raw", "mean", "evaluations", "parent"]
_ROLES += [f"series{index}" for index in range(SERIES_COLOR_COUNT)]


class StyledLinesView(Widget):
    """Repaints only the cells that changed, which limits bandwidth over SSH."""

    ALLOW_SELECT = False
    COMPONENT_CLASSES: ClassVar[set[str]] = {f"chart--{role}" for role in _ROLES}

    def __init__(self) -> None:
        super().__init__()
        self._lines: list[StyledLine] = []

    def get_role_style(self, role: str) -> Style:
        return self.get_component_rich_style(f"chart--{role}")

    def show_lines(self, lines: list[StyledLine]) -> None:
        previous_lines, self._lines = self._lines, lines
        if regions := find_changed_regions(previous_lines, lines, _get_cells):
            self.refresh(*regions)

    def render_line(self, y: int) -> Strip:
        line = self._lines[y] if y < len(self._lines) else []
        styles = {role: self.get_role_style(role) for role in {role for _, role in line}}
        segments = [Segment(text, styles[role]) for text, role in line]
        return Strip(segments).adjust_cell_length(self.size.width, self.get_role_style("label"))


def _get_cells(line: StyledLine) -> list[object]:
    """Return one comparison key per cell. A blank cell is None, whatever its role."""
    cells: list[object] = []
    for text, role in line:
        if (width := cell_len(text)) == len(text):
            cells += [None if character == " " else (character, role) for character in text]
        else:
            cells += [(text, role, offset) for offset in range(width)]
    return cells
