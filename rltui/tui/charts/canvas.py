"""Chart rendering into character cells. Styles are named by role and resolved by the widget."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import groupby, pairwise, product
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from rich.cells import cell_len
from textual.geometry import Size
from textual_hires_canvas import Canvas

from rltui.compare.statistics import FloatArray
from rltui.runs.directory import RunSnapshot
from rltui.tui.charts.axes import LogScale, choose_scale, compute_step_ticks
from rltui.tui.charts.viewport import AxisRange, DataBounds, Viewport
from rltui.tui.formatting import to_single_line
from rltui.utils.formatting import format_number

# (text, role) segments.
StyledLine = list[tuple[str, str]]
# A band is this character in its curve's hue, because the 256 colors have no dark tints for a background.
SHADE_CHARACTER = "░"


class EventMarker(NamedTuple):
    """The x position of a fork or a setting change, with its label."""

    position: float
    text: str


class RenderedChart(NamedTuple):
    lines: list[StyledLine]
    bounds: DataBounds
    # The screen columns that hold the data.
    data_columns: range
    # The values at the cursor; empty if there is no cursor.
    cursor_caption: StyledLine
    cursor_step: float | None = None


def get_event_markers(snapshot: RunSnapshot) -> list[EventMarker]:
    """Return one marker per step at which the run was forked or its settings changed."""
    texts: dict[int, list[str]] = defaultdict(list)
    if (parent := snapshot.record.parent) and parent.step:
        texts[parent.step].append("fork")
    for change in snapshot.state.changes:
        texts[change.step or 0].append(change.text)
    return [EventMarker(step, to_single_line(", ".join(texts[step]))) for step in sorted(texts)]


def select_points_in_range(
    axis_range: AxisRange, steps: FloatArray, values: FloatArray
) -> tuple[FloatArray, FloatArray]:
    inside = (steps >= axis_range.start) & (steps <= axis_range.end)
    return steps[inside], values[inside]


def clip_line_to_range(
    axis_range: AxisRange, steps: FloatArray, values: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the part of the line within `axis_range`, interpolated at the range's ends."""
    if not len(steps):
        return steps, values
    x = np.r_[axis_range.start, select_points_in_range(axis_range, steps, values)[0], axis_range.end]
    x = x[(x >= steps[0]) & (x <= steps[-1])]
    return x, np.asarray(np.interp(x, steps, values))


class ChartCanvas:
    def __init__(
        self,
        size: Size,
        y_values: FloatArray,
        bounds: DataBounds,
        viewport: Viewport,
        min_tick_interval: float = 1,
        min_label_width: int = 3,
    ) -> None:
        """The y scale covers all of `y_values`. X ticks are at least `min_tick_interval` apart."""
        self.bounds, self.visible_range = bounds, viewport.get_visible_range(bounds)
        self.row_count, self.min_tick_interval = size.height - 2, min_tick_interval
        self.scale = choose_scale(
            y_values if len(y_values) else np.zeros(1), self.row_count, is_log=viewport.is_log
        )
        self.labels = self.scale.format_labels()
        self.margin = max(min_label_width, *map(len, self.labels.values())) + 1
        self.column_count = max(size.width - self.margin - 1, 2)
        # One extra row and column, because Canvas clips lines at the near edge of its last row and column.
        self.canvas = Canvas(self.column_count + 1, self.row_count + 1)
        self.shaded_cells: dict[tuple[int, int], list[str]] = defaultdict(list)
        self._marked_columns: set[int | None] = set()

    @property
    def is_log(self) -> bool:
        """False also if the viewport's log scale does not suit the values."""
        return isinstance(self.scale, LogScale)

    @property
    def column_centers(self) -> FloatArray:
        """The x coordinate of the center of each column."""
        fractions = (np.arange(self.column_count) + 0.5) / self.column_count
        return self.visible_range.start + fractions * self.visible_range.width

    def get_column(self, step: float) -> int | None:
        if not self.visible_range.start <= step <= self.visible_range.end:
            return None
        fraction = (step - self.visible_range.start) / self.visible_range.width
        return min(int(fraction * self.column_count), self.column_count - 1)

    def draw_horizontal_line(self, value: float, role: str) -> None:
        if not self._get_off_scale_arrows(value).item():
            _, row = self._get_cell(self.visible_range.start, value)
            self.canvas.draw_line(0, row, self.column_count - 1, row, "╌", role)

    def draw_off_scale_label(self, name: str, value: float, role: str) -> None:
        """If `value` is outside the y scale, write it with an arrow in empty cells near that edge."""
        if arrow := self._get_off_scale_arrows(value).item():
            text = f"{arrow} {name} {format_number(value)}"
            rows = range(self.row_count)[:: 1 if arrow == "↑" else -1]
            self._draw_text(text, role, ((x, y) for y in rows for x in (1, self.column_count - len(text))))

    def draw_vertical_line(self, step: float, character: str, role: str) -> None:
        """Draw a full-height line at `step`, in empty cells only."""
        if (x := self.get_column(step)) is not None:
            empty_cells = [(x, y) for y in range(self.row_count) if self._is_cell_empty(x, y)]
            self.canvas.set_pixels(empty_cells, character, role)

    def draw_event_markers(self, markers: list[EventMarker]) -> None:
        """Draw a vertical line for each marker, and its label where there are enough empty cells."""
        for position, text in markers[::-1]:
            if (x := self.get_column(position)) is not None and cell_len(text) == len(text):
                self._draw_marker_label(
                    x, text if len(text) <= self.column_count else f"{text[: self.column_count - 1]}…"
                )
        for marker in markers:
            self.draw_vertical_line(marker.position, "┊", "mark")
            self._marked_columns.add(self.get_column(marker.position))

    def draw_points(self, steps: FloatArray, values: FloatArray, role: str) -> None:
        points = self._to_canvas_points(*select_points_in_range(self.visible_range, steps, values))
        self.canvas.set_hires_pixels(set(points), style=role)

    def draw_line(self, steps: FloatArray, values: FloatArray, role: str) -> None:
        points = self._to_canvas_points(*clip_line_to_range(self.visible_range, steps, values))
        self.canvas.draw_hires_lines([(*a, *b) for a, b in pairwise(points[:1] + points)], style=role)

    def draw_markers(self, steps: FloatArray, values: FloatArray, role: str, character: str = "•") -> None:
        """Draw at most one marker (the latest) per two columns, so that the line remains visible.

        A value outside the y scale is an arrow at that edge.
        """
        steps, values = select_points_in_range(self.visible_range, steps, values)
        arrows = self._get_off_scale_arrows(values)
        for arrow in ("↓", "↑", ""):
            points = self._to_canvas_points(steps[arrows == arrow], values[arrows == arrow], (1, 1))
            cells = {x // 2: (int(x), int(y)) for x, y in points}
            self.canvas.set_pixels(cells.values(), arrow or character, role)

    def draw_letter(self, step: float, value: float, letter: str, role: str) -> None:
        """Draw `letter` at the point, or in the nearest cell to its left that has no letter."""
        column, row = self._get_cell(step, value)
        free_columns = (x for x in range(column, -1, -1) if not self.canvas.get_pixel(x, row)[0].isalnum())
        self.canvas.set_pixels([(next(free_columns, 0), row)], letter, role)

    def draw_band(self, steps: FloatArray, lows: FloatArray, highs: FloatArray, role: str) -> None:
        """Shade the cells whose centers lie between `lows` and `highs`."""
        edges = (np.interp(self.column_centers, steps, edge, np.nan, np.nan) for edge in (lows, highs))
        low, high = map(self.scale.compute_heights, edges)
        heights = np.arange(self.row_count)[::-1, None]
        # Without a tolerance, rounding errors would shade parts of a zero-width band.
        tolerance = 1e-6
        inside = (low - tolerance <= heights) & (heights <= high + tolerance) & (high - low > tolerance)
        for y, x in np.argwhere(inside).tolist():
            self.shaded_cells[x, y].append(role)

    def render_chart(self, cursor_caption: StyledLine) -> RenderedChart:
        lines = [
            *(self._render_row(y) for y in range(self.row_count)),
            *self._render_x_axis(),
        ]
        return RenderedChart(
            lines, self.bounds, range(self.margin + 1, self.margin + 1 + self.column_count), cursor_caption
        )

    def _render_row(self, y: int) -> StyledLine:
        label = self.labels.get(self.row_count - 1 - y)
        line = [(f"{label} ".rjust(self.margin), "label")] if label else []
        text, role = "┤" if label else "│".rjust(self.margin + 1), "axis"
        for x in range(self.column_count):
            character, cell_role = self.canvas.get_pixel(x, y)
            if not cell_role and (band_roles := self.shaded_cells.get((x, y))):
                # Overlapping bands alternate by row, so that each remains visible.
                character, cell_role = SHADE_CHARACTER, band_roles[y % len(band_roles)]
            # Blank cells extend the previous segment, since each segment adds about 40 bytes of escape codes.
            if cell_role and cell_role != role:
                line.append((text, role))
                text, role = "", cell_role
            text += character
        return [*line, (text, role)]

    def _draw_marker_label(self, x: int, text: str) -> None:
        """Write `text` in the highest free row: right of column `x`, else left of it, else centered."""
        max_left = self.column_count - len(text)
        columns = x + 1, x - len(text), min(max(x - len(text) // 2, 0), max_left)
        self._draw_text(text, "mark", product(columns, range(self.row_count)))

    def _draw_text(self, text: str, role: str, positions: Iterable[tuple[int, int]]) -> None:
        """Write `text` at the first of the (x, y) `positions` with enough empty cells, if there is one."""
        for left, y in positions:
            if 0 <= left <= self.column_count - len(text) and all(
                self._is_cell_empty(left + offset, y) for offset in range(len(text))
            ):
                for offset, character in enumerate(text):
                    self.canvas.set_pixel(left + offset, y, character, role)
                return

    def _get_off_scale_arrows(self, values: ArrayLike) -> NDArray[np.str_]:
        """Return ↓ or ↑ for each value outside the y scale, and an empty string for the others."""
        heights = self.scale.compute_heights(np.asarray(values))
        return np.select([heights < -0.5, heights > self.row_count - 0.5], ["↓", "↑"], "")

    def _get_cell(self, step: float, value: float) -> tuple[int, int]:
        [(x, y)] = self._to_canvas_points(np.array([step]), np.array([value]), (1, 1))
        return int(x), int(y)

    def _is_cell_empty(self, x: int, y: int) -> bool:
        return not self.canvas.get_pixel(x, y)[1]

    def _render_x_axis(self) -> list[StyledLine]:
        axis_characters, labels = ["─"] * self.column_count, ""
        width = self.margin + 1 + self.column_count
        for step, label in compute_step_ticks(
            self.visible_range, self.column_count, self.min_tick_interval
        ).items():
            column = self.get_column(min(max(step, self.visible_range.start), self.visible_range.end)) or 0
            axis_characters[column] = "┬"
            start = min(self.margin + 1 + column - len(label) // 2, width - len(label))
            if start > len(labels):
                labels = labels.ljust(start) + label
        axis = [(" " * self.margin + "└", "axis")]
        # Dense data can hide a marker's vertical line, so the axis shows the marker too.
        for is_marked, columns in groupby(range(self.column_count), self._marked_columns.__contains__):
            text = "".join("▴" if is_marked else axis_characters[column] for column in columns)
            axis.append((text, "mark" if is_marked else "axis"))
        return [axis, [(labels, "label")]]

    def _to_canvas_points(
        self, steps: FloatArray, values: FloatArray, points_per_cell: tuple[int, int] = (2, 4)
    ) -> list[tuple[float, float]]:
        """Return canvas coordinates snapped to a grid of `points_per_cell` (default: the braille grid)."""
        x_resolution, y_resolution = points_per_cell
        x = (steps - self.visible_range.start) / self.visible_range.width * self.column_count
        y = self.row_count - 0.5 - self.scale.compute_heights(values)
        # The 1e-6 offset keeps a constant series on one row of dots despite rounding errors in its mean.
        x = np.floor(x * x_resolution).clip(0, self.column_count * x_resolution - 1) / x_resolution
        y = np.floor(y * y_resolution + 1e-6).clip(0, self.row_count * y_resolution - 1) / y_resolution
        # Drop consecutive duplicates, which are most of the points of a long run.
        is_new = np.r_[True, (x[1:] != x[:-1]) | (y[1:] != y[:-1])][: len(x)]
        return list(zip(x[is_new].tolist(), y[is_new].tolist(), strict=True))
