"""Reading runs and groups into arms."""

from collections.abc import Sequence
from dataclasses import replace

from rltui.compare.arms import ArmRun, ComparisonArm
from rltui.compare.differences import get_applicable_settings
from rltui.compare.downsampling import DownsampledHistory
from rltui.compare.success import read_success_rate
from rltui.errors import InputError
from rltui.runs.directory import Run, RunSnapshot
from rltui.sweeps.directory import ArmSnapshot, Group, GroupMember, GroupSnapshot
from rltui.sweeps.study import StudyNotes

ComparisonSource = Run | Group
SourceSnapshot = RunSnapshot | GroupSnapshot


def get_study_notes(snapshots: Sequence[SourceSnapshot]) -> StudyNotes:
    """Return the notes of a group that is compared on its own. They are empty for any other comparison."""
    match snapshots:
        case [GroupSnapshot() as snapshot]:
            return snapshot.record.study
    return StudyNotes()


class ComparisonLoader:
    """Caches settings and histories, so that reloading a live group is cheap."""

    def __init__(self, sources: Sequence[ComparisonSource]) -> None:
        self._sources = list(dict.fromkeys(sources))
        self._arm_runs: dict[Run, ArmRun] = {}

    def read_snapshots(self) -> list[SourceSnapshot]:
        """Raise InputError if a source is corrupt or missing. A group's members may be either."""
        return [source.read_snapshot() for source in self._sources]

    def load_arms(
        self, snapshots: Sequence[SourceSnapshot], *, for_curves: bool = False
    ) -> list[ComparisonArm]:
        arms = []
        for snapshot in snapshots:
            if isinstance(snapshot, RunSnapshot):
                arms.append(ComparisonArm(snapshot.run.name, [self._load_run(snapshot)], snapshot.run.path))
            else:
                # List a search's winner before its trials.
                sorted_arms = sorted(snapshot.arms, key=lambda arm: not arm.is_winner)
                arms += [
                    self._load_group_arm(snapshot, arm, is_only_source=len(snapshots) == 1)
                    for arm in sorted_arms
                    if arm.members
                ]
        for arm in arms:
            # A table needs history only for `lowest_return`, which is imputed to runs without a result.
            if for_curves or any(arm_run.final_score is None for arm_run in arm.runs):
                for arm_run in arm.runs:
                    if arm_run.snapshot:
                        arm_run.history.read_new_rows(arm_run.snapshot)
        return arms

    def _load_group_arm(
        self, group: GroupSnapshot, arm: ArmSnapshot, *, is_only_source: bool
    ) -> ComparisonArm:
        name, objective = group.group.name, group.record.objective
        if group.record.kind != "seeds":
            name = arm.label if is_only_source and arm.label else f"{name} {arm.label}".strip()
        return ComparisonArm(
            name,
            [self._load_member(member) for member in arm.members],
            group.group.path,
            is_trial=group.record.kind == "search" and not arm.is_winner,
            metrics={objective.name: arm.objective_value} if objective.is_metric else {},
        )

    def _load_member(self, member: GroupMember) -> ArmRun:
        if member.snapshot is None:
            return ArmRun("missing", member.run, error="The run is deleted or corrupt.", has_failed=True)
        try:
            return replace(
                self._load_run(member.snapshot), status=member.status, has_failed=member.has_failed
            )
        except InputError as error:
            return ArmRun("missing", member.run, error=str(error), has_failed=True)

    def _load_run(self, snapshot: RunSnapshot) -> ArmRun:
        run, state = snapshot.run, snapshot.state
        cached = self._arm_runs.get(run)
        if cached is None or cached.snapshot != snapshot:
            self._arm_runs[run] = ArmRun(
                state.status,
                run,
                snapshot,
                state.error,
                has_failed=state.status == "failed",
                settings=get_applicable_settings(run.read_config()),
                history=cached.history if cached else DownsampledHistory(),
                success=read_success_rate(run) if state.status == "finished" else None,
            )
        return self._arm_runs[run]
