"""A widget for frequently updated content that repaints only the changed cells."""

from functools import lru_cache

from rich.color import Color
from rich.segment import Segment
from rich.style import Style
from textual.content import Content
from textual.geometry import Size
from textual.strip import Strip
from textual.visual import Visual
from textual.widget import Widget

from rltui.playback.protocol import ColorSpan, FrameSpec, Palette, RenderMode
from rltui.tui.terminal import AsciiFilter
from rltui.tui.widgets.repaint import find_changed_regions


class FrameView(Widget):
    def __init__(self, id: str) -> None:
        super().__init__(id=id)
        self._lines: list[Strip] = []
        self._text_size = Size(0, 0)

    def get_frame_spec(self) -> FrameSpec:
        palette: Palette = "256" if self.app.console.color_system in ("256", "truecolor") else "16"
        if any(isinstance(line_filter, AsciiFilter) for line_filter in self.app.get_line_filters()):
            palette = "ascii"
        elif self.app.no_color:
            palette = "mono"
        return FrameSpec(max(self.size.width, 1), max(self.size.height, 1), palette)

    def show_text(self, text: Content) -> None:
        self._set_lines(Visual.to_strips(self, text, self.size.width, None, self.visual_style))

    def show_spans(self, lines: list[list[ColorSpan]], render_mode: RenderMode) -> None:
        strips = [
            Strip(Segment(text, _get_style(foreground, background)) for text, foreground, background in line)
            for line in lines
        ]
        size = Size(max((strip.cell_length for strip in strips), default=0), len(strips))
        if render_mode == "text":
            # Center on the largest size so far, so that the text does not shift when its size varies.
            size = self._text_size = Size(*map(max, size, self._text_size, strict=True))
        left, top = (1, 0) if render_mode == "observation" else (margin // 2 for margin in self.size - size)
        self._set_lines([Strip([])] * top + [Strip([Segment(" " * left), *strip]) for strip in strips])

    def render_line(self, y: int) -> Strip:
        line = self._lines[y] if y < len(self._lines) else Strip([])
        return line.adjust_cell_length(self.size.width).apply_style(self.rich_style)

    def _set_lines(self, lines: list[Strip]) -> None:
        previous_lines, self._lines = self._lines, lines
        if regions := find_changed_regions(previous_lines, lines, _get_cell_appearances):
            self.refresh(*regions)


@lru_cache(4096)
def _get_style(foreground: int | None, background: int | None) -> Style:
    colors = (None if index is None else Color.from_ansi(index) for index in (foreground, background))
    return Style.from_color(*colors)


def _get_cell_appearances(line: Strip) -> list[object]:
    """Return one comparison key per cell.

    Spaces and block characters map to their (top, bottom) colors, so equivalent encodings compare equal.
    """
    if len(line.text) != line.cell_length:
        return [(line, x) for x in range(line.cell_length)]
    appearances: list[object] = []
    for text, style, _ in line:
        foreground, background = (style.color or "default", style.bgcolor) if style else ("default", None)
        half_cell_colors = {
            " ": (background, background),
            "▀": (foreground, background),
            "▄": (background, foreground),
            "█": (foreground, foreground),
        }
        appearances += [half_cell_colors.get(character) or (character, style) for character in text]
    return appearances
