"""Applying one operation, such as an evaluation or an export, to every run of a group."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from rltui.errors import InputError, TrainingError
from rltui.runs.directory import RunSnapshot
from rltui.sweeps.directory import GroupSnapshot

# Each operation has a process that holds torch and the run's envs in memory.
MAX_CONCURRENT_OPERATIONS = 4


class LabeledRun(NamedTuple):
    snapshot: RunSnapshot
    seed: int
    # The arm's label. None in a group of seeds, which has one arm.
    arm: str | None

    @property
    def labels(self) -> dict[str, float | str]:
        """The columns that identify the run in a table of its group."""
        labels: dict[str, float | str] = {"run": self.snapshot.run.name, "seed": self.seed}
        return labels if self.arm is None else labels | {"arm": self.arm}


def select_runs(
    group: GroupSnapshot, *, needs_policy: bool, last: bool = False
) -> tuple[list[LabeledRun], list[str]]:
    """Return the usable runs, and a warning about the others. Raises InputError if none is usable."""
    runs: list[LabeledRun] = []
    skipped_names: dict[str, list[str]] = {}
    for arm in group.arms:
        label = None if group.record.kind == "seeds" else arm.label
        for member in arm.members:
            if member.snapshot is None:
                skipped_names.setdefault("deleted or corrupt", []).append(member.run.name)
            elif needs_policy and not _has_policy(member.snapshot, last=last):
                skipped_names.setdefault("no policy saved yet", []).append(member.run.name)
            else:
                runs.append(LabeledRun(member.snapshot, member.seed, label))
    warnings = [f"Skipped {', '.join(names)}: {reason}." for reason, names in skipped_names.items()]
    if not runs:
        condition = "has saved a policy" if needs_policy else "can be read"
        raise InputError(f"No run of {group.group.name} {condition}.")
    return runs, warnings


async def map_runs[Result](
    runs: Sequence[LabeledRun], operation: Callable[[RunSnapshot], Awaitable[Result]]
) -> list[Result]:
    """Apply `operation` concurrently. The first error cancels the rest, and is raised with its run's name."""
    semaphore = asyncio.Semaphore(min(os.process_cpu_count() or 1, MAX_CONCURRENT_OPERATIONS))

    async def apply_operation(snapshot: RunSnapshot) -> Result:
        async with semaphore:
            try:
                return await operation(snapshot)
            except (InputError, TrainingError) as error:
                raise type(error)(f"{snapshot.run.name}: {error}") from None

    try:
        async with asyncio.TaskGroup() as task_group:
            tasks = [task_group.create_task(apply_operation(run.snapshot)) for run in runs]
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return [task.result() for task in tasks]


def _has_policy(snapshot: RunSnapshot, *, last: bool) -> bool:
    return snapshot.run.checkpoint_path.exists() or (not last and snapshot.run.best_policy_path.exists())
