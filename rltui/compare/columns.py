"""The cells of the comparison table, each as rounded text and as unrounded values."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

from rltui.compare.arms import ComparisonArm
from rltui.compare.results import ArmResult
from rltui.compare.statistics import Estimate
from rltui.utils.formatting import format_count, format_duration, format_number

FINAL_SCORE_HEADING = "final score"
SUCCESS_HEADING = "success"
PROBABILITY_HEADING = "P(better)"
RESULT_HEADINGS = (
    *("name", "seeds", FINAL_SCORE_HEADING, SUCCESS_HEADING),
    *("solved", "steps to solve", "time", PROBABILITY_HEADING),
)


class TableCell(NamedTuple):
    text: str
    # By CSV column name. A cell without values is empty.
    values: Mapping[str, float | str] = {}


EMPTY_CELL = TableCell("-")


class TableColumn(NamedTuple):
    heading: str
    cells: list[TableCell]
    # False if the cells contain user-supplied text.
    is_numeric: bool = True


def make_result_cells(arm: ComparisonArm, result: ArmResult) -> dict[str, TableCell]:
    """Return the cells that depend only on `arm`, by heading."""
    seed_count, mark = len(arm.runs), "*" * bool(result.imputed_count)
    cells = {
        "name": TableCell(arm.name, {"name": arm.name}),
        "seeds": TableCell(_format_seeds(arm), {"seeds": seed_count, "unscored": result.imputed_count}),
        FINAL_SCORE_HEADING: make_estimate_cell("final_score", result.final_return, format_number, mark),
        SUCCESS_HEADING: make_estimate_cell("success_rate", result.success_rate, "{:.0%}".format, mark),
    }
    if result.solved_count is not None:
        cells["solved"] = TableCell(f"{result.solved_count}/{seed_count}", {"solved": result.solved_count})
    steps, seconds = result.steps_to_solve, result.seconds_to_solve
    if steps and seconds and math.isfinite(steps.value):
        cells["steps to solve"] = make_estimate_cell("steps_to_solve", steps, format_count)
        cells["time"] = TableCell(format_duration(seconds.value), _get_values("seconds_to_solve", seconds))
    return cells


def make_estimate_cell(
    name: str, estimate: Estimate | None, format_value: Callable[[float], str], mark: str = ""
) -> TableCell:
    if estimate is None:
        return EMPTY_CELL
    return TableCell(format_estimate(estimate, format_value) + mark, _get_values(name, estimate))


def make_parent_cell(arm: ComparisonArm) -> TableCell:
    if (parent := arm.parent) is None:
        return EMPTY_CELL
    text = f"{parent.name} at {format_count(parent.step) if parent.step else 'its start'}"
    return TableCell(text, {"parent": parent.name, "parent_step": parent.step})


def format_estimate(estimate: Estimate, format_value: Callable[[float], str]) -> str:
    value, *bounds = (
        format_value(number) if math.isfinite(number) else str(number)
        for number in estimate
        if number is not None
    )
    return f"{value} [{', '.join(bounds)}]" if bounds else value


def _get_values(name: str, estimate: Estimate) -> dict[str, float]:
    pairs = zip((name, f"{name}_low", f"{name}_high"), estimate, strict=True)
    return {key: math.nan if value is None else value for key, value in pairs}


def _format_seeds(arm: ComparisonArm) -> str:
    """Return "10" if all runs have finished, and otherwise "6/10" or "6/10, 1 failed"."""
    total, finished = len(arm.runs), arm.status_counts.get("finished", 0)
    if finished == total:
        return str(total)
    if total == 1:
        return arm.runs[0].status
    failed = sum(arm_run.has_failed for arm_run in arm.runs)
    return f"{finished}/{total}" + f", {failed} failed" * bool(failed)
