"""Expanding a grid of values into labeled arms."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from rltui.config.fields import find_kwargs_key
from rltui.config.secrets import REDACTED
from rltui.sweeps.models import SweepArm
from rltui.sweeps.spec import format_redacted_value


def build_grid_arms(base_arms: Sequence[SweepArm], grid: Mapping[str, Sequence[Any]]) -> list[SweepArm]:
    """Cross `base_arms` with each combination of values. A keyword argument that is None is left unset."""
    arms = []
    for base, *values in itertools.product(base_arms, *grid.values()):
        point = dict(zip(grid, values, strict=True))
        unset = {key: "None" for key, value in point.items() if value is None and find_kwargs_key(key)}
        settings = {key: value for key, value in point.items() if key not in unset}
        label = ", ".join(filter(None, [base.label, format_arm_label(point | unset)]))
        arms.append(SweepArm(label=label, preset=base.preset, settings=base.settings | settings))
    # Labels do not distinguish two secrets, or 8 and "8". Equal arms keep equal labels, and are rejected.
    label_counts = Counter(label for label, _ in {(arm.label, repr(arm.settings)) for arm in arms})
    for number, arm in enumerate(arms, 1):
        arm.label += f" #{number}" * (REDACTED in arm.label or label_counts[arm.label] > 1)
    return arms


def format_arm_label(settings: Mapping[str, Any]) -> str:
    name_counts = Counter(key.rpartition(".")[2] for key in settings)
    short_names = {key: name if name_counts[name := key.rpartition(".")[2]] == 1 else key for key in settings}
    return ", ".join(
        f"{short_names[key]}={format_redacted_value(key, value)}" for key, value in settings.items()
    )
