"""Which metrics the dashboard shows: defaults that suit any algorithm and env, and the user's choices."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

from pydantic import ValidationError

from rltui.runs.metric_labels import INFO_PREFIX
from rltui.tui.preferences import load_preferences
from rltui.utils.models import JsonModel

if TYPE_CHECKING:
    from rltui.runs.downsampling import Metric

PREFERENCE_KEY = "dashboard"
MAX_DEFAULT_ENV_METRICS = 4
# The default order: these, the env's metrics, the agent's other metrics, and the trailing ones.
_LEADING_KEYS = [
    f"updates {column}"
    for column in ("gradient_variance", "loss", "policy_loss", "value_loss", "mean_q", "entropy", "approx_kl")
]
_TRAILING_KEYS = ["updates grad_norm", "updates clip_fraction", "episodes length", "updates learning_rate"]


class DashboardSelection(JsonModel):
    """Changes to the default metrics by `Metric.key`. One selection applies to every algorithm and env."""

    includes_defaults: bool = True
    # Shown before the defaults, most recent first, so that a new choice is visible in a small grid.
    added: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()

    @classmethod
    def load(cls) -> Self:
        try:
            return cls.model_validate(load_preferences().get(PREFERENCE_KEY, {}))
        except ValidationError:
            return cls()

    def select_metrics(self, logged_metrics: Sequence[Metric]) -> list[Metric]:
        """Return the selected ones of `logged_metrics`, in display order."""
        metrics_by_key = {metric.key: metric for metric in logged_metrics}
        added = [metrics_by_key[key] for key in self.added if key in metrics_by_key]
        defaults = _select_default_metrics(logged_metrics) if self.includes_defaults else []
        return [metric for metric in dict.fromkeys(added + defaults) if metric.key not in self.removed]

    def set_selected(self, metric: Metric, *, is_selected: bool) -> Self:
        added, removed = ([key for key in keys if key != metric.key] for keys in (self.added, self.removed))
        (added if is_selected else removed).insert(0, metric.key)
        return self.model_copy(update={"added": tuple(added), "removed": tuple(removed)})


def _select_default_metrics(logged_metrics: Sequence[Metric]) -> list[Metric]:
    metrics_by_key = {metric.key: metric for metric in logged_metrics}
    leading, trailing = (
        [metrics_by_key.pop(key) for key in keys if key in metrics_by_key]
        for keys in (_LEADING_KEYS, _TRAILING_KEYS)
    )
    other_updates = [metric for metric in metrics_by_key.values() if metric.table == "updates"]
    env_metrics = [
        metric
        for metric in logged_metrics
        if metric.table == "episodes"
        and metric.column.startswith(INFO_PREFIX)
        and metric.label.base_column == metric.column
    ]
    env_metrics.sort(key=lambda metric: "success" not in metric.column)
    return [*leading, *env_metrics[:MAX_DEFAULT_ENV_METRICS], *other_updates, *trailing]
