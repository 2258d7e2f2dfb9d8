"""The comparison table that the app, the CLI and the exported files share."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from rltui.compare.arms import ComparisonArm
from rltui.compare.baselines import find_baselines
from rltui.compare.columns import (
    EMPTY_CELL,
    FINAL_SCORE_HEADING,
    PROBABILITY_HEADING,
    RESULT_HEADINGS,
    TableCell,
    TableColumn,
    make_estimate_cell,
    make_parent_cell,
    make_result_cells,
)
from rltui.compare.differences import find_differences, is_task_key
from rltui.compare.results import compute_arm_result, estimate_baseline_return
from rltui.compare.serialization import serialize_table
from rltui.compare.statistics import Estimate, estimate_probability_of_improvement
from rltui.forks.components import ForkComponent
from rltui.runs.history import read_history
from rltui.runs.metric_labels import get_metric_label
from rltui.utils.formatting import format_number

# With fewer seeds, a bootstrap interval is much too narrow.
MIN_BOOTSTRAP_SEEDS = 5
IMPUTATION_NOTE = "* A failed or unfinished seed counts as the lowest return in its arm."


class ComparisonTable:
    """A row for each arm, then one for each baseline."""

    def __init__(self, arms: Sequence[ComparisonArm], reference: ComparisonArm | None = None) -> None:
        """Arms are compared with `reference`: by default, the first with final scores on several seeds."""
        self.arms = list(arms)
        self.results = [compute_arm_result(arm) for arm in arms]
        self.differences = find_differences(arms)
        self.baselines = find_baselines(arms)
        self._metrics = list(dict.fromkeys(name for arm in arms for name in arm.metrics))
        self.reference = reference or next(filter(self.can_be_reference, arms), None)

    def can_be_reference(self, arm: ComparisonArm) -> bool:
        return len(self.results[self.get_index(arm)].final_scores) > 1

    @cached_property
    def probabilities(self) -> list[Estimate | None]:
        """Each arm's probability of improvement over `reference`, if both have several seeds on one task."""
        if (reference := self.reference) is None or not self.can_be_reference(reference):
            return [None] * len(self.arms)
        reference_scores = self.results[self.get_index(reference)].final_scores
        task = self.get_differing_settings(reference, only_task_settings=True)
        return [
            estimate_probability_of_improvement(result.final_scores, reference_scores)
            if arm is not reference
            and len(result.final_scores) > 1
            and self.get_differing_settings(arm, only_task_settings=True) == task
            else None
            for arm, result in zip(self.arms, self.results, strict=True)
        ]

    @cached_property
    def columns(self) -> list[TableColumn]:
        """The columns in which any row has a value. A table without rows keeps its name column."""
        columns = [
            *self._make_result_columns(),
            *map(self._make_metric_column, self._metrics),
            *self._make_setting_columns(),
            self._make_arm_column("forked from", make_parent_cell)._replace(is_numeric=False),
        ]
        return [columns[0], *(column for column in columns[1:] if any(cell.values for cell in column.cells))]

    @property
    def headings(self) -> list[str]:
        return [column.heading for column in self.columns]

    def format_rows(self) -> list[list[str]]:
        rows = zip(*(column.cells for column in self.columns), strict=True)
        return [[cell.text for cell in row] for row in rows]

    def get_differing_settings(self, arm: ComparisonArm, only_task_settings: bool = False) -> dict[str, str]:
        """Return the settings that differ among the arms and apply to `arm`."""
        index = self.get_index(arm)
        return {
            key: texts[index]
            for key, texts in self.differences.items()
            if texts[index] and (is_task_key(key) or not only_task_settings)
        }

    def format_legend(self) -> list[str]:
        """Return the lines that explain the table's statistics."""
        run_counts = {len(arm.runs) for arm in self.arms}
        lines = ["Final score: the best policy's return on held-out episodes, the same for all runs."]
        if run_counts - {1}:
            lines.append(
                "Over several seeds, the final score is the interquartile mean. Solve times are medians, "
                "with unsolved seeds as infinite. [ ] is a 95% bootstrap interval across seeds."
            )
        if 1 in run_counts or self.baselines:
            lines.append(
                "For one run or a baseline, [ ] is a 95% interval across episodes. It excludes the variation "
                "between training seeds."
            )
        if any(result.success_rate for result in self.results):
            lines.append(
                "Success: the fraction of successful episodes in a run's last evaluation, averaged over "
                "seeds. A seed without a result counts as 0."
            )
        if self.reference and any(self.probabilities):
            lines.append(
                f"{PROBABILITY_HEADING}: the probability that a seed has a higher final score than a seed of "
                f"{self.reference.name}. A tie counts as half."
            )
        return [*lines, *map(self._describe_metric, self._metrics)]

    def _describe_metric(self, name: str) -> str:
        snapshots = (
            snapshot
            for arm in self.arms
            if arm.metrics.get(name) is not None
            for snapshot in arm.run_snapshots
        )
        tables = (read_history(snapshot.run.get_history_path("evaluations")) for snapshot in snapshots)
        label = get_metric_label(name, next((rows for rows in tables if name in rows), {}))
        return f"{name}: {label.description.lower()}, averaged over the last evaluation's episodes."

    def describe_unfinished_arms(self) -> list[str]:
        """Return the status counts of each multi-run arm that has unfinished runs."""
        arms = (arm for arm in self.arms if len(arm.runs) > 1 and set(arm.status_counts) != {"finished"})
        return [f"{arm.name}: {arm.status_text}." for arm in arms]

    def collect_warnings(self) -> list[str]:
        """Return warnings about conditions that can make the comparison misleading."""
        lines = []
        if task_keys := [key for key in self.differences if is_task_key(key)]:
            lines.append(f"The task differs ({', '.join(task_keys)}), so returns may not be comparable.")
        if "run.target_return" in self.differences:
            lines.append("The targets differ, so the solve rates are not comparable.")
        if any(result.final_return and result.imputed_count for result in self.results):
            lines.append(IMPUTATION_NOTE)
        for arm in self.arms:
            if not arm.parent or ForkComponent.BEST_POLICY not in arm.parent.carried:
                continue
            if 0 < (arm.run_snapshots[0].state.best_eval_step or 0) <= arm.parent.step:
                lines.append(
                    f"The best policy of {arm.name} predates the fork: no later evaluation was better."
                )
        if any(arm.is_trial for arm in self.arms):
            lines.append("Trials have selection bias. Only the winner's row is from held-out seeds.")
        if any(1 < len(arm.runs) < MIN_BOOTSTRAP_SEEDS for arm in self.arms):
            lines.append(f"With fewer than {MIN_BOOTSTRAP_SEEDS} seeds, a bootstrap interval is too narrow.")
        return lines

    def as_json(self) -> dict[str, Any]:
        return serialize_table(self)

    def get_index(self, arm: ComparisonArm) -> int:
        return next(index for index, other in enumerate(self.arms) if other is arm)

    def _make_result_columns(self) -> list[TableColumn]:
        rows = []
        for arm, result, probability in zip(self.arms, self.results, self.probabilities, strict=True):
            cell = make_estimate_cell("probability_better", probability, "{:.2f}".format)
            cell = TableCell("reference") if arm is self.reference else cell
            rows.append(make_result_cells(arm, result) | {PROBABILITY_HEADING: cell})
        for baseline, _ in self.baselines:
            score_cell = make_estimate_cell("final_score", estimate_baseline_return(baseline), format_number)
            rows.append(
                dict.fromkeys(RESULT_HEADINGS, TableCell(""))
                | {
                    "name": TableCell(baseline.policy, {"name": baseline.policy}),
                    "seeds": TableCell("baseline"),
                    FINAL_SCORE_HEADING: score_cell,
                }
            )
        return [
            TableColumn(heading, [row.get(heading, EMPTY_CELL) for row in rows], is_numeric=heading != "name")
            for heading in RESULT_HEADINGS
        ]

    def _make_arm_column(self, heading: str, make_cell: Callable[[ComparisonArm], TableCell]) -> TableColumn:
        return TableColumn(heading, [*map(make_cell, self.arms), *[TableCell("")] * len(self.baselines)])

    def _make_metric_column(self, name: str) -> TableColumn:
        def make_cell(arm: ComparisonArm) -> TableCell:
            value = arm.metrics.get(name)
            return EMPTY_CELL if value is None else TableCell(format_number(value), {name: value})

        return self._make_arm_column(name, make_cell)

    def _make_setting_columns(self) -> list[TableColumn]:
        """A setting's table prefix is omitted from its heading if the name is unambiguous."""
        short_names = {key: key if key == "env.id" else key.rpartition(".")[2] for key in self.differences}
        name_counts = Counter([*RESULT_HEADINGS, *short_names.values()])
        rows = [
            *map(self.get_differing_settings, self.arms),
            *(self.get_differing_settings(arm, only_task_settings=True) for _, arm in self.baselines),
        ]
        return [
            TableColumn(
                name if name_counts[name] == 1 else key,
                [TableCell(row[key], {key: row[key]}) if key in row else EMPTY_CELL for row in rows],
                is_numeric=False,
            )
            for key, name in short_names.items()
        ]
