"""The lower part of the Method pane: source code, with the lines that use one setting marked."""

from collections.abc import Sequence
from functools import lru_cache

from textual.content import Content

from rltui.methods.definitions import Definition
from rltui.methods.listing import Listing
from rltui.methods.usage import find_usage_lines
from rltui.tui.formatting import (
    ERROR_STYLE,
    KEY_STYLE,
    MUTED_STYLE,
    join_with_separator,
    make_content,
    set_border_title,
)
from rltui.tui.method.line_view import (
    BLANK_LINE,
    HEADING_STYLE,
    MARK_STYLE,
    POINTER,
    LineView,
    wrap_paragraph,
)
from rltui.tui.method.source_layout import SourceBlock, SourceRow, wrap_block

# The pointer, four digits and a space.
_GUTTER_WIDTH = 6


class SourceView(LineView):
    def __init__(self) -> None:
        super().__init__()
        self._listing = Listing()
        self._blocks: Sequence[SourceBlock] = []
        self._marked_setting = ""
        self._preferred_functions: Sequence[str] = ()
        # The index of each block's heading among the lines.
        self._heading_indices: dict[SourceBlock, int] = {}

    def show_source(self, listing: Listing, blocks: Sequence[SourceBlock]) -> None:
        """`blocks` are the highlighted `listing.definitions`."""
        if listing != self._listing:
            if blocks[:1] != self._blocks[:1] or listing.problems:
                self.scroll_to_line(0)
            self._listing, self._blocks = listing, blocks
            self._lay_out()

    def mark_setting(self, name: str | None, preferred_functions: Sequence[str]) -> None:
        """Scroll to its first use in the user's classes, else in `preferred_functions`, else anywhere."""
        if (name or "", preferred_functions) != (self._marked_setting, self._preferred_functions):
            self._marked_setting, self._preferred_functions = name or "", preferred_functions
            self._lay_out()

    def on_resize(self) -> None:
        self._lay_out()

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        self._update_title()

    def _lay_out(self) -> None:
        if not self.size:
            return
        width, problems = self.text_width, self._listing.problems
        lines = [line for text in problems for line in wrap_paragraph(make_content(text, ERROR_STYLE), width)]
        self._heading_indices = {}
        # For each definition that uses the setting, the scroll position that shows it.
        positions: dict[Definition | None, int] = {}
        for block in self._blocks:
            lines += [BLANK_LINE] * bool(lines)
            self._heading_indices[block] = len(lines)
            rows = wrap_block(block, width - _GUTTER_WIDTH)
            if marked_numbers := find_usage_lines(block.definition.node, self._marked_setting):
                offset = _choose_scroll_offset(rows, min(marked_numbers), self.size.height)
                positions[block.definition] = len(lines) + offset
            lines.append(_format_heading(block, width))
            lines += [_format_row(row, row.line_number in marked_numbers) for row in rows]
        self.show_lines(lines)
        if positions and not problems:
            preferred = map(self._listing.functions.get, self._preferred_functions)
            candidates = [*self._listing.user_classes, *preferred, *positions]
            self.scroll_to_line(next(positions[item] for item in candidates if item in positions))
        self._update_title()

    def _update_title(self) -> None:
        """Name the file of the top line."""
        top = self.scroll_offset.y + 1
        paths = [block.path_text for block, index in self._heading_indices.items() if index <= top]
        set_border_title(self, join_with_separator("Source", *paths[-1:]))


def _choose_scroll_offset(rows: Sequence[SourceRow], line_number: int, height: int) -> int:
    """Return the offset from the block's heading that shows `line_number` and much of its block."""
    indices = [index for index, row in enumerate(rows, 1) if row.line_number == line_number]
    if not indices or indices[-1] < height:
        return 0
    min_offset = min(indices[0] - height // 6, len(rows) + 1 - height)
    return next(index for index, row in enumerate(rows, 1) if row.is_first and index >= min_offset)


@lru_cache(256)
def _format_heading(block: SourceBlock, width: int) -> Content:
    name = make_content(f" {block.definition.qualified_name}", HEADING_STYLE)
    location = make_content(f"  {block.path_text}:{block.first_line_number}", MUTED_STYLE)
    return name + location if name.cell_length + location.cell_length <= width else name


@lru_cache(4096)
def _format_row(row: SourceRow, is_marked: bool) -> Content:
    number = f"{row.line_number if row.is_first else '':>4}"
    if not is_marked:
        return Content.assemble((f" {number} ", MUTED_STYLE), row.code)
    if not row.is_first:
        return Content.assemble(" " * _GUTTER_WIDTH, row.code.stylize(KEY_STYLE))
    return Content.assemble(POINTER, (number, MARK_STYLE), " ", row.code.stylize(KEY_STYLE))
