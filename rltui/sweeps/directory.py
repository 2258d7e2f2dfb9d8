"""A group's directory, which lists sibling run directories, and snapshots of its state."""

import statistics
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from rltui.errors import InputError
from rltui.runs.directory import Run, RunSnapshot, StoreEntry
from rltui.runs.lock import is_owner_alive
from rltui.runs.models import LIVE_STATUSES, RunStatus
from rltui.sweeps.models import (
    GROUP_FORMAT,
    GROUP_RECORD_FILE,
    GROUP_STATE_FILE,
    GroupOverrides,
    GroupRecord,
    GroupState,
    SweepArm,
)
from rltui.sweeps.objective import Objective
from rltui.sweeps.ownership import OwnershipIndex, is_candidate_owner
from rltui.sweeps.setting_changes import RESULT_NEUTRAL_KEYS, intersect_changes, read_changes
from rltui.utils.files import DIRECTORY_MODE, write_atomically

MemberStatus = RunStatus | Literal["pruned", "missing"]


class Group(StoreEntry):
    type_label = "Group"

    @property
    def record_path(self) -> Path:
        return self.path / GROUP_RECORD_FILE

    @property
    def state_path(self) -> Path:
        return self.path / GROUP_STATE_FILE

    @property
    def overrides_path(self) -> Path:
        return self.path / "overrides"

    def resolve_symlink(self) -> Group:
        """Return the group that `path` links to, or this one if it is not a symlink."""
        if not self.path.is_symlink():
            return self
        target = self.path.resolve()
        is_sibling = target.parent == self.path.parent.resolve()
        return Group(self.path.with_name(target.name) if is_sibling else target)

    def read_record(self) -> GroupRecord:
        return self._read_model(GroupRecord, self.record_path, GROUP_FORMAT)

    def read_state(self) -> GroupState:
        return self._read_model(GroupState, self.state_path)

    def write_state(self, state: GroupState) -> None:
        write_atomically(self.state_path, state.model_dump_json(indent=2))

    def read_overrides(self) -> list[dict[str, Any]]:
        """Return the overrides applied to the whole group since its launch, oldest first."""
        paths = sorted(self.overrides_path.glob("*.json"))
        return [self._read_model(GroupOverrides, path).settings for path in paths]

    def append_overrides(self, settings: Mapping[str, Any]) -> None:
        self.overrides_path.mkdir(DIRECTORY_MODE, exist_ok=True)
        contents = GroupOverrides(settings=dict(settings)).model_dump_json(indent=2)
        write_atomically(self.overrides_path / f"{time.time_ns()}.json", contents)

    def get_run(self, name: str) -> Run:
        return Run(self.path.with_name(name))

    def has_scheduler(self) -> bool:
        return is_owner_alive(self.lock_path, self.read_state().host)

    def read_snapshot(
        self, cached_snapshots: Mapping[Run, RunSnapshot] | None = None, index: OwnershipIndex | None = None
    ) -> GroupSnapshot:
        """Read the group, reusing `cached_snapshots`. Groups in one directory can share an `index`."""
        record = self.read_record()
        # Checked before reading the state, which is final once the scheduler has exited.
        has_scheduler = self.has_scheduler()
        state, directory = self.read_state(), Group(self.resolve_symlink().path)
        if record.kind == "seeds":
            # The only arm is labeled with the name at launch, which a rename outdates.
            for arm in state.arms:
                arm.label = directory.name
        if index is None or index.directory != directory.path.parent:
            index = OwnershipIndex(directory.path.parent)
        arms = [directory._read_arm(record, arm, cached_snapshots or {}, index) for arm in state.arms]
        return GroupSnapshot(self, record, state, arms, has_scheduler)

    def owns_run(self, record: GroupRecord, snapshot: RunSnapshot, index: OwnershipIndex) -> bool:
        """Check a run listed in plan.json. Reads `index` only if the run was queued under another name."""
        return is_candidate_owner(record, snapshot) and (
            snapshot.state.queue == self.name or index.find_owners(snapshot)[:1] == [self.name]
        )

    def _read_arm(
        self,
        record: GroupRecord,
        arm: SweepArm,
        cached_snapshots: Mapping[Run, RunSnapshot],
        index: OwnershipIndex,
    ) -> ArmSnapshot:
        members = []
        for seed, name in arm.runs.items():
            run, snapshot = self.get_run(name), None
            with suppress(InputError):
                snapshot = cached_snapshots.get(run) or run.read_snapshot()
            is_owned = snapshot is not None and self.owns_run(record, snapshot, index)
            members.append(GroupMember(seed, run, snapshot if is_owned else None, arm.outcome == "pruned"))
        return ArmSnapshot(arm, members, record.objective, is_search_arm=record.search is not None)


@dataclass(frozen=True)
class GroupMember:
    seed: int
    run: Run
    # None if the run was deleted, is corrupt, or belongs to another group.
    snapshot: RunSnapshot | None
    is_trial_pruned: bool = False

    @property
    def status(self) -> MemberStatus:
        if self.snapshot is None:
            return "missing"
        status = self.snapshot.state.status
        return "pruned" if self.is_trial_pruned and status in ("stopped", "interrupted") else status

    @property
    def has_failed(self) -> bool:
        """Whether the run itself raised or crashed, as opposed to losing its host or its scheduler."""
        if self.status == "interrupted":
            with suppress(InputError):
                return self.run.read_stored_state().status == "interrupted"
        return self.status == "failed"

    @property
    def is_done(self) -> bool:
        return self.status in ("finished", "pruned") or self.has_failed


@dataclass(frozen=True)
class ArmSnapshot:
    record: SweepArm
    members: list[GroupMember]
    objective: Objective
    is_search_arm: bool = False

    @property
    def label(self) -> str:
        return self.record.label

    @property
    def settings(self) -> dict[str, Any]:
        return self.record.settings

    @property
    def is_pruned(self) -> bool:
        return self.record.outcome == "pruned"

    @property
    def source_trial_label(self) -> str | None:
        return self.record.picked_from

    @property
    def is_winner(self) -> bool:
        return self.record.picked_from is not None

    @property
    def error(self) -> str | None:
        failures = (
            member.snapshot.state.error for member in self.members if member.snapshot and member.has_failed
        )
        return self.record.error or next(failures, None)

    @property
    def run_snapshots(self) -> list[RunSnapshot]:
        return [member.snapshot for member in self.members if member.snapshot]

    @property
    def solved_count(self) -> int:
        return sum(snapshot.state.solved_at_step is not None for snapshot in self.run_snapshots)

    @cached_property
    def _changes_by_run(self) -> list[dict[str, Any]]:
        return [read_changes(snapshot) for snapshot in self.run_snapshots]

    @property
    def shared_changes(self) -> dict[str, Any]:
        """The changes that can alter a result, and that every run of the arm has received."""
        shared = intersect_changes(self._changes_by_run)
        return {key: value for key, value in shared.items() if key not in RESULT_NEUTRAL_KEYS}

    @property
    def inconsistent_keys(self) -> list[str]:
        """The keys in which the runs differ from each other or, in a search, from the sampled settings."""
        changed_keys = {key for changes in self._changes_by_run for key in changes} - RESULT_NEUTRAL_KEYS
        return sorted(changed_keys if self.is_search_arm else changed_keys - self.shared_changes.keys())

    @cached_property
    def objective_value(self) -> float | None:
        """The objective's mean over seeds. None unless every seed has a value, to avoid survivor bias."""
        if self.inconsistent_keys:
            return None
        values = [
            self.objective.compute_value(snapshot.run, snapshot.state) for snapshot in self.run_snapshots
        ]
        present_values = [value for value in values if value is not None]
        is_complete = present_values and len(present_values) == len(self.members)
        return statistics.fmean(present_values) if is_complete else None

    def as_json(self) -> dict[str, Any]:
        return {
            **self.record.model_dump(mode="json", include={"label", "preset", "settings", "picked_from"}),
            "value": self.objective_value,
            "solved": self.solved_count,
            "pruned": self.is_pruned,
            "error": self.error,
            "changes": self.shared_changes,
            "inconsistent_keys": self.inconsistent_keys,
            "runs": [
                {"seed": member.seed, "name": member.run.name, "status": member.status}
                for member in self.members
            ],
        }


def select_best_arm(arms: list[ArmSnapshot]) -> ArmSnapshot | None:
    def get_sort_key(arm: ArmSnapshot) -> tuple[float, float]:
        # The mean return breaks ties, such as equal step counts when no run solves the env.
        returns = (snapshot.state.best_eval_return or 0.0 for snapshot in arm.run_snapshots)
        return arm.objective.get_signed_value(arm.objective_value or 0.0), statistics.fmean(returns)

    return max((arm for arm in arms if arm.objective_value is not None), key=get_sort_key, default=None)


@dataclass(frozen=True)
class GroupSnapshot:
    """The state of a group and its runs at one time."""

    group: Group
    record: GroupRecord
    state: GroupState
    arms: list[ArmSnapshot]
    has_scheduler: bool

    @property
    def entry(self) -> Group:
        return self.group

    @property
    def run_snapshots(self) -> list[RunSnapshot]:
        return [member.snapshot for member in self.members if member.snapshot]

    @property
    def members(self) -> list[GroupMember]:
        return [member for arm in self.arms for member in arm.members]

    @property
    def status_counts(self) -> Counter[MemberStatus]:
        return Counter(member.status for member in self.members)

    @property
    def error(self) -> str | None:
        return self.state.error

    @property
    def warnings(self) -> list[str]:
        return self.state.warnings

    @property
    def winner(self) -> ArmSnapshot | None:
        return next((arm for arm in self.arms if arm.is_winner), None)

    @property
    def best_arm(self) -> ArmSnapshot | None:
        return self.winner if self.record.search else select_best_arm(self.arms)

    @property
    def total_run_count(self) -> int:
        """The number of runs, including those of the trials that a search has not sampled yet."""
        search = self.record.search
        return search.count_runs(len(self.record.seeds)) if search else len(self.members)

    @property
    def unfinished_members(self) -> list[GroupMember]:
        """The members that still need training, excluding those of trials that have an outcome."""
        return [
            member
            for arm in self.arms
            if arm.record.outcome is None
            for member in arm.members
            if not member.is_done
        ]

    @property
    def done_run_count(self) -> int:
        return len(self.members) - len(self.unfinished_members)

    @property
    def progress(self) -> float:
        states = (member.snapshot.state for member in self.unfinished_members if member.snapshot)
        partial_progress = sum(min(state.steps / max(state.total_steps, 1), 1) for state in states)
        return (self.done_run_count + partial_progress) / max(self.total_run_count, 1)

    @property
    def is_live(self) -> bool:
        return self.has_scheduler or any(member.status in LIVE_STATUSES for member in self.members)

    @property
    def status(self) -> RunStatus:
        counts = self.status_counts
        if self.is_live:
            if counts["running"] or counts["queued"]:
                return "running" if counts["running"] else "queued"
            return "paused" if counts["paused"] or self.group.has_command("pause") else "running"
        if self.error:
            return "failed"
        unfinished = {member.status for member in self.unfinished_members}
        if unfinished or (self.record.search and not self.winner):
            was_stopped = "stopped" in unfinished or self.group.has_command("stop")
            is_stopped = unfinished == {"missing"} or (was_stopped and "interrupted" not in unfinished)
            return "stopped" if is_stopped else "interrupted"
        result_members = self.winner.members if self.winner else self.members
        return "failed" if any(member.has_failed for member in result_members) else "finished"

    def as_json(self) -> dict[str, Any]:
        fields = {"kind", "description", "study", "created", "preset", "seeds"}
        return {
            "name": self.group.name,
            "path": str(self.group.path),
            **self.record.model_dump(mode="json", include=fields),
            "status": self.status,
            "done": self.done_run_count,
            "total": self.total_run_count,
            "counts": self.status_counts,
            "objective": self.record.objective.name,
            "arms": [arm.as_json() for arm in self.arms],
            "best": best.as_json() if (best := self.best_arm) else None,
            "error": self.error,
            "warnings": self.warnings,
        }


EntrySnapshot = RunSnapshot | GroupSnapshot
