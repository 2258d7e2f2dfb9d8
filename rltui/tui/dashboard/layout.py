"""The geometry of the dashboard's grid."""

import math
from typing import NamedTuple

from textual.geometry import Offset, Size

# A tile's size includes its title, its axis labels and the gap to the next tile.
MIN_TILE_SIZE, MAX_TILE_HEIGHT = Size(34, 8), 13
COLUMN_GAP = 3
# The grid's fraction of the height that it shares with the main chart.
GRID_HEIGHT_FRACTION = 0.6


class GridLayout(NamedTuple):
    column_count: int = 0
    row_count: int = 0
    tile_size: Size = Size(0, 0)

    @property
    def height(self) -> int:
        return self.row_count * self.tile_size.height

    @property
    def tile_count(self) -> int:
        return self.row_count * self.column_count

    def get_tile_index(self, offset: Offset) -> int:
        column = min(offset.x // self.tile_size.width, self.column_count - 1)
        return offset.y // self.tile_size.height * self.column_count + column


def compute_grid_layout(area: Size, metric_count: int, main_chart_height: int) -> GridLayout:
    """Fit up to `metric_count` tiles in `area`. The grid is empty if no tile fits.

    It leaves at least `main_chart_height` rows for the main chart. If that is 0, it fills the area.
    """
    width, height, max_tile_height = area.width + COLUMN_GAP, area.height, area.height
    if main_chart_height:
        height = min(height - main_chart_height, int(height * GRID_HEIGHT_FRACTION))
        max_tile_height = MAX_TILE_HEIGHT
    max_column_count, max_row_count = width // MIN_TILE_SIZE.width, height // MIN_TILE_SIZE.height
    if min(metric_count, max_column_count, max_row_count) <= 0:
        return GridLayout()
    row_count = math.ceil(metric_count / max_column_count)
    if not main_chart_height:
        # Prefer a square grid, unless its last row would be less than half full.
        square_row_count = round(math.sqrt(metric_count))
        square_column_count = math.ceil(metric_count / square_row_count)
        is_sparse = -metric_count % square_column_count > square_column_count / 2
        row_count = max(row_count, square_row_count - is_sparse)
    row_count = min(row_count, max_row_count)
    column_count = min(max_column_count, math.ceil(metric_count / row_count))
    row_count = min(row_count, math.ceil(metric_count / column_count))
    return GridLayout(
        column_count, row_count, Size(width // column_count, min(height // row_count, max_tile_height))
    )
