"""Finding the cells that changed between two frames, so that only those are sent to the terminal."""

from collections.abc import Callable, Sequence
from itertools import zip_longest

from textual.geometry import Region

# Moving the cursor and setting colors again costs about as much as sending this many cells.
_MAX_MERGE_GAP_CELLS = 24


def find_changed_regions[Line](
    old_lines: Sequence[Line], new_lines: Sequence[Line], get_cells: Callable[[Line], Sequence[object]]
) -> list[Region]:
    """`get_cells` returns one comparison key for each terminal cell of a line."""
    regions = []
    for y, (old, new) in enumerate(zip_longest(old_lines, new_lines)):
        if old == new:
            continue
        ranges: list[tuple[int, int]] = []
        cells = (() if line is None else get_cells(line) for line in (old, new))
        for x, (old_cell, new_cell) in enumerate(zip_longest(*cells)):
            if old_cell != new_cell:
                start = ranges.pop()[0] if ranges and x - ranges[-1][1] < _MAX_MERGE_GAP_CELLS else x
                ranges.append((start, x + 1))
        regions += [Region(start, y, end - start, 1) for start, end in ranges]
    return regions
