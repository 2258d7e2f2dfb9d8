"""The compare screen's data model and its text. Building it blocks, so it runs in a thread."""

from collections.abc import Sequence
from dataclasses import dataclass

from textual.content import Content

from rltui.compare.arms import ArmRun, ComparisonArm
from rltui.compare.curves import ArmCurve, collect_metrics, compute_arm_curve, find_metric, find_shared_target
from rltui.compare.downsampling import XAxis
from rltui.compare.loader import ComparisonLoader, ComparisonSource, get_study_notes
from rltui.compare.table import ComparisonTable
from rltui.errors import InputError
from rltui.runs.downsampling import TRAINING_RETURN, Metric
from rltui.runs.stream import RenameTracker
from rltui.sweeps.directory import EntrySnapshot, Group, GroupSnapshot
from rltui.sweeps.study import StudyNotes
from rltui.tui.charts.canvas import EventMarker, get_event_markers
from rltui.tui.charts.comparison_chart import ReferenceLine, get_series_letter, get_series_role
from rltui.tui.formatting import (
    ERROR_STYLE,
    MUTED_STYLE,
    STATUS_COLORS,
    WARNING_STYLE,
    format_sections,
    join_with_separator,
    make_content,
    make_single_line_content,
)
from rltui.utils.formatting import format_count, format_number


@dataclass(frozen=True)
class Comparison:
    snapshots: list[EntrySnapshot]
    table: ComparisonTable
    rows: list[list[str]]
    metrics: list[Metric]
    metric: Metric
    axis: XAxis
    smoothing: float
    # One for each arm.
    curves: list[ArmCurve]
    study: StudyNotes
    # The metric that `study` names, once a run has logged it.
    study_metric: Metric | None
    # Why `study_metric` is None although a run has finished.
    study_warnings: list[str]

    @property
    def name(self) -> str:
        return self.snapshots[0].entry.name if len(self.snapshots) == 1 else "comparison"

    def get_arm(self, row: int) -> ComparisonArm | None:
        """Return the arm in `row`, or None for a baseline's row."""
        return self.table.arms[row] if 0 <= row < len(self.table.arms) else None

    def get_arm_source(self, arm: ComparisonArm) -> EntrySnapshot:
        return next(snapshot for snapshot in self.snapshots if snapshot.entry.path == arm.source_directory)

    def get_row_ids(self) -> list[object]:
        """Return an id for each row that stays stable when a search adds arms."""
        arms, baselines = self.table.arms, self.table.baselines
        return [
            *((arm.source_directory, arm.name) for arm in arms),
            *((baseline.policy, baseline.task) for baseline, _ in baselines),
        ]

    @property
    def target_return(self) -> float | None:
        """The target return shared by all runs; None if they differ or `metric` is not a return."""
        return find_shared_target(self.table.arms, self.metric)

    def get_event_markers(self, row: int) -> list[EventMarker]:
        """Return the fork and change markers of single-run arms. Only those of `row` keep their text."""
        return [
            marker if arm_index == row else marker._replace(text="")
            for arm_index, arm in enumerate(self.table.arms)
            if self.axis == "steps" and len(arm.run_snapshots) == 1
            for marker in get_event_markers(arm.run_snapshots[0])
        ]

    def get_baseline_lines(self) -> dict[int, ReferenceLine]:
        """Return the baselines' reference lines, keyed by row index."""
        rows = enumerate(self.table.baselines if self.metric.is_return else (), len(self.table.arms))
        return {
            row: ReferenceLine(baseline.mean, get_series_role(row), get_series_letter(row))
            for row, (baseline, _) in rows
        }


class ComparisonBuilder:
    def __init__(self, sources: Sequence[ComparisonSource]) -> None:
        self._sources = list(dict.fromkeys(sources))
        self._loader = ComparisonLoader(sources)
        # Groups only: a tracker for each of many marked runs could exhaust the file descriptors.
        self._trackers: dict[ComparisonSource, RenameTracker[Group]] = {
            source: RenameTracker(source) for source in sources if isinstance(source, Group)
        }
        self._comparison: Comparison | None = None

    def close(self) -> None:
        for tracker in self._trackers.values():
            tracker.close()

    def build_comparison(
        self, metric: Metric | None, axis: XAxis, smoothing: float, reference_id: object = None
    ) -> Comparison:
        """Return the comparison, which is the previous object if nothing has changed.

        `metric` defaults to the study's, or else the training return.
        `reference_id` is the row id of the arm that the others are compared with.
        Raises InputError if a source no longer exists.
        """
        snapshots = [
            (self._trackers[source].locate() if source in self._trackers else source).read_snapshot()
            for source in self._sources
        ]
        arms = self._loader.load_arms(snapshots, for_curves=True)
        reference = next((arm for arm in arms if (arm.source_directory, arm.name) == reference_id), None)
        table, previous = ComparisonTable(arms, reference), self._comparison
        metrics, study = collect_metrics(arms), get_study_notes(snapshots)
        study_metric, study_warnings = _find_study_metric(study, metrics, arms)
        metric = metric or study_metric or TRAINING_RETURN
        cached = {}
        if previous and (previous.metric, previous.axis, previous.smoothing) == (metric, axis, smoothing):
            is_same_table = (previous.table.baselines, previous.table.reference) == (
                table.baselines,
                table.reference,
            )
            if previous.snapshots == snapshots and is_same_table:
                return previous
            # Most arms of a live group are queued or finished, so their curves can be reused.
            for arm, curve in zip(previous.table.arms, previous.curves, strict=True):
                cached[arm.source_directory, arm.name] = arm, curve
        curves = []
        for arm in arms:
            hit = cached.get((arm.source_directory, arm.name))
            curves.append(
                hit[1] if hit and hit[0] == arm else compute_arm_curve(arm, metric, axis, smoothing)
            )
        # Computed here, so that the event loop does not run the table's bootstraps.
        rows = table.format_rows()
        self._comparison = Comparison(
            snapshots,
            table,
            rows,
            metrics,
            metric,
            axis,
            smoothing,
            curves,
            study,
            study_metric,
            study_warnings,
        )
        return self._comparison


def _find_study_metric(
    study: StudyNotes, metrics: Sequence[Metric], arms: Sequence[ComparisonArm]
) -> tuple[Metric | None, list[str]]:
    try:
        return (find_metric(metrics, study.metric) if study.metric else None), []
    except InputError as error:
        return None, [str(error)] if any("finished" in arm.status_counts for arm in arms) else []


def format_study_details(comparison: Comparison) -> Content:
    sections = [(title, text, "") for title, text in comparison.study.sections]
    return format_sections([*sections, ("Description", comparison.snapshots[0].record.description, "")])


def format_chart_title(comparison: Comparison) -> Content:
    return join_with_separator(comparison.metric.title, make_content(f"by {comparison.axis}", MUTED_STYLE))


def format_chart_legend(comparison: Comparison) -> str:
    entries = []
    if any(len(arm.runs) > 1 for arm in comparison.table.arms):
        entries.append("IQM, 95% band")
        if any(curve.lacks_seeds for curve in comparison.curves):
            entries.append("∙∙ not all seeds")
    if (target := comparison.target_return) is not None:
        entries.append(f"╌╌ target {format_number(target)}")
    return " · ".join(entries)


def format_table_title(comparison: Comparison) -> Content:
    match comparison.snapshots:
        case [GroupSnapshot() as snapshot]:
            status = make_single_line_content(snapshot.status, f"$text-{STATUS_COLORS[snapshot.status]}")
            progress = make_content(f"{snapshot.done_run_count}/{snapshot.total_run_count} runs", MUTED_STYLE)
            return join_with_separator(snapshot.group.name, status, progress)
    run_count = sum(len(arm.runs) for arm in comparison.table.arms)
    return join_with_separator(
        "Comparison", make_single_line_content(f"{run_count:,} run{'s' * (run_count != 1)}", MUTED_STYLE)
    )


def format_row_summary(comparison: Comparison, row: int) -> Content:
    """Format the differing settings of `row`, then its first error, the warnings and the description."""
    table, arm = comparison.table, comparison.get_arm(row)
    warnings = [*table.collect_warnings(), *comparison.study_warnings]
    notes = [make_single_line_content(warning, WARNING_STYLE) for warning in warnings]
    if arm is None:
        if not table.baselines:
            return make_content("Waiting for the first runs.", MUTED_STYLE)
        baseline, _ = table.baselines[row - len(table.arms)]
        return Content("\n").join(
            [make_single_line_content(f"Mean of {baseline.episodes:,} episodes of a fixed policy."), *notes]
        )
    source = comparison.get_arm_source(arm)
    settings = (
        f"{key.removeprefix('agent.')} = {text}" for key, text in table.get_differing_settings(arm).items()
    )
    has_unfinished_runs = len(arm.runs) > 1 and set(arm.status_counts) != {"finished"}
    lines = [
        join_with_separator(
            make_single_line_content(arm.status_text, WARNING_STYLE) if has_unfinished_runs else "",
            _format_probability(table, row),
            *settings,
        ),
        *(make_single_line_content(error, ERROR_STYLE) for error in _collect_errors(arm, source)[:1]),
        *notes,
        make_single_line_content("" if comparison.study.sections else source.record.description, MUTED_STYLE),
    ]
    return Content("\n").join(filter(None, lines))


def format_row_details(comparison: Comparison, row: int) -> Content:
    table, arm = comparison.table, comparison.get_arm(row)
    groups = [snapshot for snapshot in comparison.snapshots if isinstance(snapshot, GroupSnapshot)]
    warnings = [*table.collect_warnings(), *(warning for snapshot in groups for warning in snapshot.warnings)]
    warnings += comparison.study_warnings
    parts = [
        ("Warnings", "\n".join(warnings), WARNING_STYLE),
        ("Columns", "\n".join(table.format_legend()), ""),
    ]
    if arm:
        source = comparison.get_arm_source(arm)
        settings = (f"{key} = {text}" for key, text in table.get_differing_settings(arm).items())
        run_summaries = (f"{arm_run.run.name}: {format_seed_summary(arm_run)}" for arm_run in arm.runs)
        parts = [
            ("Description", source.record.description, ""),
            *((title, text, "") for title, text in comparison.study.sections),
            ("Errors", "\n".join(_collect_errors(arm, source)), ERROR_STYLE),
            *parts,
            ("Differing settings", "\n".join(settings), ""),
            ("Runs", "\n".join(run_summaries), ""),
        ]
    return format_sections(parts)


def format_seed_summary(arm_run: ArmRun) -> str:
    solved_at_step = arm_run.snapshot.state.solved_at_step if arm_run.snapshot else None
    parts = [
        arm_run.status,
        "" if arm_run.final_score is None else f"score {format_number(arm_run.final_score)}",
        "" if arm_run.success is None else f"success {arm_run.success.fraction:.0%}",
        "" if solved_at_step is None else f"solved at {format_count(solved_at_step)}",
    ]
    return ", ".join(filter(None, parts))


def _format_probability(table: ComparisonTable, row: int) -> str:
    """Repeat the row's P(better), whose column is out of view in a narrow terminal."""
    if table.reference is None or (probability := table.probabilities[row]) is None:
        return ""
    return f"P(better than {get_series_letter(table.get_index(table.reference))}) = {probability.value:.2f}"


def _collect_errors(arm: ComparisonArm, source: EntrySnapshot) -> list[str]:
    errors = [f"{arm_run.run.name}: {arm_run.error}" for arm_run in arm.runs if arm_run.error]
    return [source.error, *errors] if isinstance(source, GroupSnapshot) and source.error else errors
