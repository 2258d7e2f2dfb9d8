"""The rows of a comparison.

An arm (a treatment group, not a bandit action) is one configuration: one run, or several seeds.
"""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rltui.compare.downsampling import DownsampledHistory
from rltui.compare.success import SuccessRate
from rltui.runs.directory import Run, RunSnapshot
from rltui.runs.models import ParentRecord


@dataclass(frozen=True)
class ArmRun:
    """One run of an arm. `snapshot` is None if it was deleted or cannot be read."""

    # A run's status, "pruned" or "missing".
    status: str
    run: Run
    snapshot: RunSnapshot | None = None
    error: str | None = None
    has_failed: bool = False
    # The applicable settings, by dotted key.
    settings: dict[str, Any] = field(default_factory=dict)
    history: DownsampledHistory = field(default_factory=DownsampledHistory, compare=False)
    # None unless the run has finished and its env reports success.
    success: SuccessRate | None = None

    @property
    def final_score(self) -> float | None:
        """The best policy's return on the held-out episodes. None unless the run has finished."""
        if self.snapshot and self.status == "finished" and self.snapshot.state.best_is_fresh:
            return self.snapshot.state.best_eval_return
        return None


@dataclass(frozen=True)
class ComparisonArm:
    name: str
    runs: list[ArmRun]
    # The directory of the run or group that the arm comes from.
    source_directory: Path
    # True for a search trial, but not for the winner.
    is_trial: bool = False
    # The info/ metric that is the group's objective, if any.
    metrics: dict[str, float | None] = field(default_factory=dict)

    @property
    def run_snapshots(self) -> list[RunSnapshot]:
        return [arm_run.snapshot for arm_run in self.runs if arm_run.snapshot]

    @property
    def parent(self) -> ParentRecord | None:
        """The fork's parent, if any. Only a single run can be a fork."""
        return next((snapshot.record.parent for snapshot in self.run_snapshots), None)

    @property
    def status_counts(self) -> dict[str, int]:
        return dict(Counter(arm_run.status for arm_run in self.runs))

    @property
    def status_text(self) -> str:
        """The status counts, formatted as "6 finished, 1 failed, 3 queued"."""
        return ", ".join(f"{count} {status}" for status, count in self.status_counts.items())

    @property
    def lowest_return(self) -> float:
        """The return imputed to a run without a result. Infinity if no episode has ended."""
        returns = [arm_run.final_score for arm_run in self.runs if arm_run.final_score is not None]
        return float(min([*returns, *(arm_run.history.lowest_return for arm_run in self.runs)]))
