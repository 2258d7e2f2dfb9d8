"""One interface for controlling a run or a group. `deletion` builds on it to delete either."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import inf
from typing import Any, Protocol

from rltui.launch import config_changes, local, slurm
from rltui.processes.prewarmed_worker import PrewarmedWorker
from rltui.runs import control as run_control
from rltui.runs.directory import Run, RunSnapshot
from rltui.runs.lock import FileLock
from rltui.runs.models import SettingChange
from rltui.sweeps import control as group_control
from rltui.sweeps.directory import EntrySnapshot, Group
from rltui.sweeps.override_validation import check_run_overrides
from rltui.sweeps.store import find_owning_group

SnapshotPredicate = Callable[[EntrySnapshot], bool]
Overrides = Mapping[str, Any] | None


class Controller(Protocol):
    """Each command raises InputError if the current status does not allow it."""

    def pause(self) -> None:
        """Request a checkpoint and a pause, without waiting for them."""

    def stop(self, *, force: bool = False) -> None:
        """Request a checkpoint and an exit. With `force`, exit even if the checkpoint cannot be saved."""

    async def resume(self, overrides: Overrides = None, worker: PrewarmedWorker | None = None) -> None:
        """Unpause, or restart from the checkpoints. Only a local run outside a group uses `worker`."""

    def lock_for_deletion(self) -> FileLock:
        """Acquire the lock, which prevents a concurrent resume."""

    async def wait_until(self, predicate: SnapshotPredicate, timeout: float = inf) -> EntrySnapshot:
        """Return a snapshot once `predicate` holds, training has ended, or `timeout` seconds have passed."""


def get_controller(entry: Run | Group) -> Controller:
    return GroupController(entry) if isinstance(entry, Group) else RunController(entry)


def has_stop_failed(snapshot: EntrySnapshot) -> bool:
    """Return whether there are live runs and all of them failed to stop because they cannot save."""
    live_runs = [run_snapshot for run_snapshot in snapshot.run_snapshots if run_snapshot.is_live]
    return bool(live_runs) and all(run_control.has_stop_failed(live.run, live.state) for live in live_runs)


@dataclass(frozen=True)
class RunController:
    run: Run

    def pause(self) -> None:
        run_control.pause_run(self.run)

    def stop(self, *, force: bool = False) -> None:
        run_control.stop_run(self.run, force=force)

    async def resume(self, overrides: Overrides = None, worker: PrewarmedWorker | None = None) -> None:
        await check_run_overrides(self.run, overrides)
        if await local.unpause_if_live(self.run, overrides):
            return
        if group := find_owning_group(self.run):
            await group_control.resume_member(group, self.run, overrides)
        elif job := self.run.read_state().job:
            await slurm.resume_job(self.run, overrides, job.options)
        else:
            await local.resume_local_run(self.run, overrides, worker)

    async def change_settings(self, overrides: Mapping[str, Any]) -> list[SettingChange]:
        """Apply `overrides`, unless the run's group ranks it by one of these settings."""
        await check_run_overrides(self.run, overrides)
        return await config_changes.change_settings(self.run, overrides)

    def lock_for_deletion(self) -> FileLock:
        return run_control.acquire_run_lock(self.run, "deleted")

    async def wait_until(self, predicate: SnapshotPredicate, timeout: float = inf) -> EntrySnapshot:
        run, record = self.run, self.run.read_record()
        state = await run_control.wait_for_state(
            run, lambda state: predicate(RunSnapshot(run, record, state)), timeout
        )
        return RunSnapshot(run, record, state)


@dataclass(frozen=True)
class GroupController:
    group: Group

    def pause(self) -> None:
        group_control.pause_group(self.group)

    def stop(self, *, force: bool = False) -> None:
        group_control.stop_group(self.group, force=force)

    async def resume(self, overrides: Overrides = None, worker: PrewarmedWorker | None = None) -> None:
        await group_control.resume_group(self.group, overrides)

    def lock_for_deletion(self) -> FileLock:
        return group_control.acquire_group_lock(self.group, "deleted")

    async def wait_until(self, predicate: SnapshotPredicate, timeout: float = inf) -> EntrySnapshot:
        return await group_control.wait_for_group(self.group, predicate, timeout)
