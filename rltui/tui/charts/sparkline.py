"""One-row bar charts of a whole series."""

import math
from collections.abc import Sequence

from textual.content import Content

# Without the full block, so that a row of equal maxima does not look like a progress bar.
_BLOCKS = "▁▂▃▄▅▆▇"


def format_bars(values: Sequence[float], *, includes_zero: bool = False) -> Content:
    """Format one bar per value, from the minimum to the maximum. A value that is not finite is blank.

    `includes_zero` starts the bars at 0 if all values are positive, so that a constant 500 is drawn tall.
    """
    finite_values = [value for value in values if math.isfinite(value)]
    low, high = min(finite_values, default=0), max(finite_values, default=0)
    low = min(low, 0) if includes_zero else low
    # Differences within the rounding error of a mean are not a trend.
    scale = (len(_BLOCKS) - 1) / (high - low) if high - low > 1e-9 * max(-low, high, 1e-200) else 0
    bars = (_BLOCKS[round((value - low) * scale)] if math.isfinite(value) else " " for value in values)
    return Content.styled("".join(bars), "$secondary")
