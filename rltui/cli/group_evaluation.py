"""Formats the results of `rltui eval GROUP` as text."""

from collections.abc import Mapping, Sequence
from typing import Any

from rltui.cli.output import format_table
from rltui.compare.columns import format_estimate
from rltui.compare.statistics import estimate_interquartile_mean
from rltui.sweeps.directory import GroupSnapshot
from rltui.utils.formatting import format_number

_HEADINGS_BY_FIELD = {"mean": "mean return", "standard_error": "standard error", "min": "min", "max": "max"}


def format_group_evaluation(group: GroupSnapshot, results: Sequence[Mapping[str, Any]]) -> str:
    """Return a table with a row for each run, then one with a row for each arm."""
    numeric_headings = ["seed", "step", *_HEADINGS_BY_FIELD.values()]
    run_rows = [
        [
            result["run"],
            "current" if result["policy"] == "last" else result["policy"],
            result["run_seed"],
            "-" if result["step"] is None else f"{result['step']:,}",
            *(format_number(result[field]) for field in _HEADINGS_BY_FIELD),
        ]
        for result in results
    ]
    means_by_run, arm_rows = {result["run"]: result["mean"] for result in results}, []
    for arm in group.arms:
        names = [member.run.name for member in arm.members]
        if means := [means_by_run[name] for name in names if name in means_by_run]:
            seeds = len(names) if len(means) == len(names) else f"{len(means)}/{len(names)}"
            estimate = format_estimate(estimate_interquartile_mean(means), format_number)
            arm_rows.append(
                [(group.record.kind != "seeds" and arm.label) or group.group.name, seeds, estimate]
            )
    episodes = results[0]["episodes"]
    return "\n".join(
        [
            *format_table(["run", "policy", *numeric_headings], run_rows, numeric_headings),
            "",
            *format_table(["arm", "seeds", "return"], arm_rows),
            "",
            f"Each run played the same {episodes:,} episode{'s' * (episodes > 1)}. "
            "An arm's return is the interquartile mean",
            "of its runs, and [ ] is a 95% bootstrap interval across seeds.",
        ]
    )
