"""The success rate of a run whose env reports success in its `info`."""

from typing import NamedTuple

import numpy as np

from rltui.runs.directory import Run
from rltui.runs.history import read_history

# The first is the convention of Stable-Baselines3 and Gymnasium-Robotics.
SUCCESS_COLUMNS = ("info/is_success", "info/success")


class SuccessRate(NamedTuple):
    fraction: float
    episode_count: int


def read_success_rate(run: Run) -> SuccessRate | None:
    """Return the success rate in the run's last evaluation, or None if its env does not report one."""
    rows = read_history(run.get_history_path("evaluations"))
    for column in SUCCESS_COLUMNS:
        values = rows.get(column, np.empty(0))
        values = values[~np.isnan(values)]
        # A key of this name with other values, such as a count, is not a rate.
        if len(values) and ((values >= 0) & (values <= 1)).all():
            # If an env sets the key only on success, the history's mean omits the failed episodes.
            sums = rows.get(f"{column}/sum", np.full(1, np.nan))
            fraction = np.nan_to_num(np.fmin(np.nan_to_num(rows[column][-1]), sums[-1]))
            episode_count = np.nan_to_num(rows.get("episodes", np.zeros(1))[-1])
            return SuccessRate(float(fraction), int(episode_count))
    return None
