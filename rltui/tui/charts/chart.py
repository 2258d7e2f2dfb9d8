"""The base chart widget: the legend, and keyboard and mouse navigation."""

import textwrap
from dataclasses import replace
from typing import TYPE_CHECKING

from textual import events
from textual.geometry import Size
from textual.message import Message

from rltui.tui import keymap
from rltui.tui.charts.lines_view import StyledLinesView
from rltui.tui.charts.viewport import Viewport
from rltui.tui.formatting import to_single_line

if TYPE_CHECKING:
    from rltui.tui.charts.canvas import RenderedChart, StyledLine

MIN_CHART_SIZE = Size(24, 6)
ZOOM_PER_KEY, ZOOM_PER_SCROLL_STEP = 2, 2**0.5
CHART_KEY_HINTS = [("←→", "cursor"), ("↑↓", "zoom"), ("[]", "smooth"), ("L", "log")]


class Chart(StyledLinesView, can_focus=True):
    BINDINGS = keymap.make_bindings(keymap.CHART_KEYS)

    class ViewChanged(Message):
        """Posted when the viewport or the charted metric changes."""

    class SmoothingChanged(Message):
        pass

    def __init__(self, smoothing: float) -> None:
        super().__init__()
        self.viewport = self._initial_viewport = Viewport(smoothing)
        self._rendered_chart: RenderedChart | None = None

    def draw(self, size: Size) -> RenderedChart | None:
        raise NotImplementedError

    def get_legend(self) -> StyledLine:
        raise NotImplementedError

    def get_empty_message(self) -> str:
        """Return the message to display when there is no data."""
        raise NotImplementedError

    def set_viewport(self, viewport: Viewport) -> None:
        previous, self.viewport = self.viewport, viewport
        if viewport != previous:
            self.redraw()
            self.post_message(self.ViewChanged())
        if viewport.smoothing != previous.smoothing:
            self.post_message(self.SmoothingChanged())

    def redraw(self) -> None:
        width, height = self.size
        is_large_enough = width >= MIN_CHART_SIZE.width and height >= MIN_CHART_SIZE.height
        self._rendered_chart = rendered = self.draw(Size(width, height - 1)) if is_large_enough else None
        if rendered:
            caption = rendered.cursor_caption or [*self._format_viewport_labels(rendered), *self.get_legend()]
            lines = [*rendered.lines, [(to_single_line(text), role) for text, role in caption]]
        else:
            message = to_single_line(
                self.get_empty_message()
                if is_large_enough
                else "The pane is too small. Press z to maximize it."
            )
            lines = [[(text.center(width), "label")] for text in textwrap.wrap(message, max(width, 1))]
            lines = [*[[]] * ((height - len(lines) + 1) // 2), *lines]
        self.show_lines(lines)

    def on_resize(self) -> None:
        self.redraw()

    def on_mouse_move(self, event: events.MouseEvent) -> None:
        if rendered := self._rendered_chart:
            visible_range, columns = self.viewport.get_visible_range(rendered.bounds), rendered.data_columns
            fraction = min(max((event.x - columns.start + 0.5) / len(columns), 0), 1)
            position = visible_range.start + fraction * visible_range.width
            self.set_viewport(self.viewport.set_cursor(position, rendered.bounds))

    def on_mouse_down(self, event: events.MouseDown) -> None:
        # Some terminals report the mouse position only while a button is pressed.
        self.on_mouse_move(event)

    def on_mouse_scroll_up(self) -> None:
        self._zoom(ZOOM_PER_SCROLL_STEP)

    def on_mouse_scroll_down(self) -> None:
        self._zoom(1 / ZOOM_PER_SCROLL_STEP)

    def on_leave(self) -> None:
        if not self.has_focus:
            self.set_viewport(replace(self.viewport, cursor=None))

    def on_blur(self) -> None:
        self.set_viewport(replace(self.viewport, cursor=None))

    def action_move(self, columns: int) -> None:
        if rendered := self._rendered_chart:
            self.set_viewport(
                self.viewport.move_cursor(columns / len(rendered.data_columns), rendered.bounds)
            )

    def action_zoom(self, direction: int) -> None:
        self._zoom(ZOOM_PER_KEY**direction)

    def action_smooth(self, direction: int) -> None:
        self.set_viewport(self.viewport.adjust_smoothing(direction))

    def action_toggle_log(self) -> None:
        self.set_viewport(self.viewport.set_log_scale(not self.viewport.is_log))

    def action_show_all(self) -> None:
        self.set_viewport(self.viewport.reset_view())

    def _zoom(self, factor: float) -> None:
        if self._rendered_chart:
            self.set_viewport(self.viewport.zoom_by(factor, self._rendered_chart.bounds))

    def _format_viewport_labels(self, rendered: RenderedChart) -> StyledLine:
        viewport = self.viewport
        zoom = rendered.bounds.axis_end / viewport.get_visible_range(rendered.bounds).width
        smoothing = f"smooth {100 * viewport.smoothing:g}%" if viewport.smoothing else "raw"
        labels = [
            "log" if viewport.is_log else "",
            f"zoom ×{zoom:.2g}" if 1 < zoom < 10 else f"zoom ×{zoom:.0f}" if zoom > 1 else "",
            smoothing if viewport.smoothing != self._initial_viewport.smoothing else "",
        ]
        return [(f"{label}  ", "cursor") for label in labels if label]
