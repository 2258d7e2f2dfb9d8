"""A chart's view state: smoothing, scale, zoom and cursor."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from textual.geometry import clamp

# The smoothing window on each side of a point, as a fraction of the visible range.
SMOOTHING_FRACTIONS = (0.0, 0.01, 0.025, 0.04, 0.08, 0.16)


class AxisRange(NamedTuple):
    start: float
    end: float

    @property
    def width(self) -> float:
        return self.end - self.start


class DataBounds(NamedTuple):
    """The limits of a chart's x axis."""

    # The x coordinate of the last data point, and the end of the axis without zoom.
    data_end: float
    axis_end: float
    # The width of the visible range at maximum zoom.
    min_width: float


@dataclass(frozen=True)
class Viewport:
    smoothing: float
    is_log: bool = False
    # The width of the visible range; None shows the whole axis.
    width: float | None = None
    # The start of the visible range; None follows the newest data.
    start: float | None = None
    cursor: float | None = None

    def get_visible_range(self, bounds: DataBounds) -> AxisRange:
        if self.width is None or self.width >= bounds.axis_end:
            return AxisRange(0, bounds.axis_end)
        # Scroll in discrete jumps, so that most updates redraw only the end of the curve.
        scroll_increment = self.width / 4
        start = (
            (bounds.data_end // scroll_increment - 3) * scroll_increment if self.start is None else self.start
        )
        start = min(max(start, 0), bounds.axis_end - self.width)
        return AxisRange(start, start + self.width)

    def zoom_by(self, factor: float, bounds: DataBounds) -> Self:
        """Zoom by `factor`, keeping the cursor at the same screen position."""
        visible_range = self.get_visible_range(bounds)
        width = max(visible_range.width / factor, min(bounds.min_width, visible_range.width))
        if width >= bounds.axis_end:
            return replace(self, width=None, start=None)
        if self.cursor is None:
            return replace(self, width=width, start=None)
        start = self.cursor - (self.cursor - visible_range.start) * width / visible_range.width
        return replace(self, width=width, start=start)

    def move_cursor(self, fraction: float, bounds: DataBounds) -> Self:
        """Move the cursor by `fraction` of the visible range. A new cursor starts at the newest data."""
        visible_range = self.get_visible_range(bounds)
        position = visible_range.end if self.cursor is None else self.cursor + fraction * visible_range.width
        return self.set_cursor(position, bounds)

    def set_cursor(self, position: float, bounds: DataBounds) -> Self:
        """Move the cursor to `position`, and center the range on it if it is not visible."""
        visible_range, cursor = self.get_visible_range(bounds), min(max(position, 0), bounds.data_end)
        is_visible = visible_range.start <= cursor <= visible_range.end
        start = visible_range.start if is_visible else cursor - visible_range.width / 2
        return replace(self, cursor=cursor, start=None if self.width is None else start)

    def adjust_smoothing(self, direction: int) -> Self:
        index = clamp(SMOOTHING_FRACTIONS.index(self.smoothing) + direction, 0, len(SMOOTHING_FRACTIONS) - 1)
        return replace(self, smoothing=SMOOTHING_FRACTIONS[index])

    def set_log_scale(self, is_log: bool) -> Self:
        return replace(self, is_log=is_log)

    def reset_view(self) -> Self:
        return replace(self, width=None, start=None, cursor=None)
