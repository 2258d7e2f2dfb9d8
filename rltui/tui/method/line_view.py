"""A scroll view of lines that are already wrapped, and the style of the marked ones."""

from collections.abc import Sequence

from rich.segment import Segment
from textual.cache import LRUCache
from textual.content import Content
from textual.geometry import Size
from textual.scroll_view import ScrollView
from textual.strip import Strip

from rltui.tui.formatting import KEY_STYLE

# Reverse video and the pointer are both visible without color.
MARK_STYLE = f"reverse {KEY_STYLE}"
POINTER = Content.styled("▸", KEY_STYLE)
BLANK_LINE = Content("")
HEADING_STYLE = "bold $text-primary"
MIN_TEXT_WIDTH = 16


def wrap_paragraph(text: Content, width: int) -> list[Content]:
    """Wrap `text` after a margin of one cell."""
    return [line.pad_left(1) for line in text.wrap(width - 1)]


class LineView(ScrollView, can_focus=True):
    def __init__(self) -> None:
        super().__init__(classes="pane")
        self._lines: Sequence[Content] = []
        # By the id of a line. The entry holds the line, so that its id is not reused.
        self._strips: LRUCache[int, tuple[Content, Strip]] = LRUCache(1024)

    @property
    def text_width(self) -> int:
        """The width of a line, which leaves a margin before the scrollbar."""
        return max(self.scrollable_content_region.width - 1, MIN_TEXT_WIDTH)

    def show_lines(self, lines: Sequence[Content]) -> None:
        self._lines = lines
        self.virtual_size = Size(0, len(lines))
        self.refresh()

    def scroll_to_line(self, index: int) -> None:
        self.scroll_to(y=index, animate=False, force=True, immediate=True)
        # Textual updates the position only while the scrollbar is visible, and it is hidden at first.
        self.vertical_scrollbar.position = self.scroll_y

    def notify_style_update(self) -> None:
        super().notify_style_update()
        self._strips.clear()

    def render_line(self, y: int) -> Strip:
        index, base_style = self.scroll_offset.y + y, self.visual_style
        line = self._lines[index] if index < len(self._lines) else BLANK_LINE
        entry = self._strips.get(id(line))
        if entry is None or entry[1].cell_length != self.size.width:
            parts = line.render(base_style, end="", parse_style=self._get_style)
            strip = Strip(Segment(text, style.rich_style) for text, style in parts)
            entry = self._strips[id(line)] = (
                line,
                strip.adjust_cell_length(self.size.width, base_style.rich_style),
            )
        return entry[1]
