"""Pausing, stopping, changing and resuming a group.

A command file is written to the group's directory first, and then sent to each run. The scheduler creates
runs first, and then checks for command files. So a trial that is created concurrently receives the command.
"""

import asyncio
import socket
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

from rltui.envs.pinned_sources import find_edited_sources, read_pinned_sources, write_pinned_sources
from rltui.errors import InputError
from rltui.launch import config_changes, local
from rltui.launch.preflight import PreflightChecker
from rltui.launch.slurm import require_slurm_support
from rltui.processes.logind import get_detach_options
from rltui.processes.spawn import start_detached_process
from rltui.runs import control
from rltui.runs.directory import Run, RunCommand, get_module_directories
from rltui.runs.lock import FileLock, is_lock_held
from rltui.runs.models import LIVE_STATUSES
from rltui.runs.slurm_status import SlurmOptions
from rltui.runs.store import mark_starting
from rltui.sweeps.directory import ArmSnapshot, Group, GroupSnapshot
from rltui.sweeps.members import check_arm, make_preflight_checker, recreate_runs
from rltui.sweeps.override_validation import check_group_overrides
from rltui.utils.extras import require_extra
from rltui.utils.files import DIRECTORY_MODE, create_file

# Maximum time for a scheduler to exit after its last run ends.
_SCHEDULER_EXIT_TIMEOUT_SECONDS = 3.0


def pause_group(group: Group) -> None:
    """Checkpoint and pause running runs, which keep their allocations. Queued runs do not start."""
    _send_command(group, "pause", control.pause_run)


def stop_group(group: Group, *, force: bool = False) -> None:
    _send_command(group, "stop", partial(control.stop_run, force=force))


async def change_group(group: Group, overrides: Mapping[str, Any]) -> list[Run]:
    """Apply `overrides` to each unfinished run, and return the runs whose settings changed."""
    snapshot = await asyncio.to_thread(group.read_snapshot)
    await check_group_overrides(snapshot, overrides)
    runs = [member.run for member in snapshot.members if member.snapshot and member.status != "finished"]
    if not runs:
        if snapshot.status != "finished":
            raise InputError(f"{group.name} has no unfinished run to change. Use `rltui resume --set`.")
        advice = "" if snapshot.record.search else " Resume it with a larger run.total_steps."
        raise InputError(f"{group.name} has finished.{advice}")
    changed_runs, problems = [], dict[str, None]()
    for run in runs:
        try:
            changed_runs += [run] if await config_changes.change_settings(run, overrides) else []
        except InputError as error:
            problems[str(error)] = None
    if changed_runs or not problems:
        with control.wrap_run_errors(group):
            group.append_overrides(overrides)
    if problems:
        raise InputError(
            *([f"Only {len(changed_runs)} of its runs changed:"] if changed_runs else []), *problems
        )
    return changed_runs


async def resume_group(group: Group, overrides: Mapping[str, Any] | None = None) -> None:
    """Unpause a group and requeue its unfinished runs. `overrides` apply to all its runs."""
    group = group.resolve_symlink()
    snapshot = await asyncio.to_thread(group.read_snapshot)
    record, checker = snapshot.record, make_preflight_checker(group, snapshot.record)
    await check_group_overrides(snapshot, overrides)
    if snapshot.status == "finished" and (record.search or not overrides):
        advice = "" if record.search else " To extend its runs, set run.total_steps."
        raise InputError(f"{group.name} has finished.{advice}")
    includes_finished = snapshot.status == "finished" or "run.total_steps" in (overrides or {})
    require_dependencies(
        group.path, needs_optuna=bool(record.search and not snapshot.winner), slurm=record.slurm
    )
    problems, is_accepted = dict[str, None](), False
    with ExitStack() as cleanup, control.wrap_run_errors(group):
        if lock := await asyncio.to_thread(_acquire_lock_if_idle, group):
            cleanup.enter_context(lock)
            # A scheduler may have updated the group's state before the lock was acquired.
            snapshot = await asyncio.to_thread(group.read_snapshot)
            _reset_failed_trials(snapshot)
            await _repin_sources_if_all_failed(snapshot)
        for arm in (arm for arm in snapshot.arms if arm.record.outcome is None):
            runs = [
                run_snapshot.run
                for run_snapshot in arm.run_snapshots
                if includes_finished or run_snapshot.status != "finished"
            ]
            try:
                runs += await recreate_runs(
                    snapshot, arm, overrides or {}, checker, holds_lock=lock is not None
                )
                _require_readable_runs(group, arm)
            except InputError as error:
                problems[str(error)] = None
            for run in runs:
                try:
                    if not await local.unpause_if_live(run, overrides):
                        await _requeue_run(run, group, overrides, checker)
                    is_accepted = True
                except InputError as error:
                    problems[str(error)] = None
        if overrides and (is_accepted or not problems):
            group.append_overrides(overrides)
        if problems and not any(member.status in LIVE_STATUSES for member in group.read_snapshot().members):
            raise InputError(*problems)
        group.get_command_path("stop").parent.mkdir(DIRECTORY_MODE, exist_ok=True)
        group.get_command_path("stop").unlink(missing_ok=True)
        group.get_command_path("pause").unlink(missing_ok=True)
        _ensure_scheduler(group, lock)
    if problems:
        raise InputError(f"{group.name} was resumed, except for some runs:", *problems)


async def resume_member(group: Group, run: Run, overrides: Mapping[str, Any] | None) -> None:
    """Requeue one ended run of `group`, and start a scheduler if there is none."""
    slurm = group.read_record().slurm
    require_dependencies(run.path, needs_optuna=False, slurm=slurm)
    module_directories = [*get_module_directories(run.read_snapshot()), group.pinned_sources_path]
    checker = PreflightChecker(run.path, module_directories, is_local=slurm is None)
    with ExitStack() as cleanup, control.wrap_run_errors(group):
        if lock := await asyncio.to_thread(_acquire_lock_if_idle, group):
            cleanup.enter_context(lock)
            # Resume only this run: the stop command keeps a search from sampling more trials.
            create_file(group.get_command_path("stop"))
        await _requeue_run(run, group, overrides, checker)
        _ensure_scheduler(group, lock)


def acquire_group_lock(group: Group, action: str) -> FileLock:
    """Acquire the lock of a group that has ended. Raise InputError if it is live."""
    is_live = False
    with suppress(InputError):
        snapshot = group.read_snapshot()
        has_remote_scheduler = snapshot.has_scheduler and not is_lock_held(group.lock_path)
        is_live = has_remote_scheduler or any(member.status in LIVE_STATUSES for member in snapshot.members)
    with control.wrap_run_errors(group):
        if not is_live and (lock := FileLock.try_acquire(group.lock_path, _SCHEDULER_EXIT_TIMEOUT_SECONDS)):
            return lock
    raise InputError(f"{group.name} is still running, so it cannot be {action}. Stop it first.")


async def wait_for_group(
    group: Group, predicate: Callable[[GroupSnapshot], bool], timeout: float = float("inf")
) -> GroupSnapshot:
    """Return a snapshot once `predicate` holds, the group has ended, or `timeout` seconds have passed."""
    deadline = time.monotonic() + timeout
    while True:
        poll_started_at, snapshot = time.monotonic(), group.read_snapshot()
        if not snapshot.is_live or predicate(snapshot) or poll_started_at > deadline:
            return snapshot
        await asyncio.sleep(compute_poll_interval(time.monotonic() - poll_started_at))


def compute_poll_interval(poll_duration_seconds: float) -> float:
    """Return a delay proportional to the last poll's duration, which limits the CPU cost of polling."""
    return min(max(0.02, 30 * poll_duration_seconds), 2.0)


def require_dependencies(path: Path, *, needs_optuna: bool, slurm: SlurmOptions | None) -> None:
    if needs_optuna:
        require_extra("optuna", "A search", "optuna")
    if slurm:
        require_slurm_support(path)


def start_scheduler(group: Group, lock: FileLock) -> None:
    state = group.read_state()
    warning = get_detach_options().warning
    state.host, state.error, state.warnings = socket.gethostname(), None, [warning] if warning else []
    if edited_sources := find_edited_sources(read_pinned_sources(group.pinned_sources_path)):
        state.warnings.append(
            f"{group.name} trains on the code pinned at its launch, without the edits to "
            f"{', '.join(edited_sources[:3])}. To use them, launch a new group or fork a run."
        )
    group.write_state(state)
    lock.update_heartbeat()
    start_detached_process("rltui.sweeps.scheduler", lock.descriptor, group.path)


def _require_readable_runs(group: Group, arm: ArmSnapshot) -> None:
    for member in (member for member in arm.members if member.snapshot is None):
        # `member.run` has the name from before `recreate_runs` resolved conflicts.
        run = group.get_run(arm.record.runs[member.seed])
        try:
            run.read_snapshot()
        except InputError:
            raise InputError(f"{run.name} is corrupt. Delete it, and resume to recreate it.") from None


def _ensure_scheduler(group: Group, lock: FileLock | None) -> None:
    if lock:
        start_scheduler(group, lock)
    # The previous scheduler may have exited without seeing the newly queued runs.
    elif not group.has_scheduler() and (new_lock := FileLock.try_acquire(group.lock_path)):
        with new_lock:
            start_scheduler(group, new_lock)


def _acquire_lock_if_idle(group: Group) -> FileLock | None:
    """Acquire the group's lock. Return None if the group has a scheduler."""
    snapshot = group.read_snapshot()
    if snapshot.has_scheduler or not (lock := FileLock.try_acquire(group.lock_path)):
        return None
    # Holding the lock would make the runs of a killed scheduler appear queued again.
    for member in snapshot.members:
        is_interrupted = member.status == "interrupted"
        if member.snapshot and is_interrupted and member.run.read_stored_state().status == "queued":
            member.snapshot.state.status, member.snapshot.state.error = "stopped", None
            member.run.write_state(member.snapshot.state)
    return lock


def _reset_failed_trials(snapshot: GroupSnapshot) -> None:
    """Clear the outcomes if all trials failed: the cause is the env or the machine, not the samples."""
    if snapshot.arms and all(arm.record.outcome == "failed" for arm in snapshot.arms):
        for arm in snapshot.arms:
            arm.record.outcome = arm.record.error = None
        snapshot.group.write_state(snapshot.state)


async def _repin_sources_if_all_failed(snapshot: GroupSnapshot) -> None:
    """Pin the current, possibly fixed, sources if all runs failed: no result depends on the old ones."""
    group, record = snapshot.group, snapshot.record
    failure_flags = [member.has_failed for member in snapshot.members if member.snapshot]
    if failure_flags and all(failure_flags):
        module_directories = [Path(record.workdir), Path.cwd()]
        checker = PreflightChecker(group.path, module_directories, is_local=record.slurm is None)
        checked_arms = [
            await check_arm(record, arm.record, checker, record.slurm)
            for arm in snapshot.arms
            if arm.run_snapshots
        ]
        write_pinned_sources(
            group.path, {name: file for _, env in checked_arms for name, file in env.sources.items()}
        )


async def _requeue_run(
    run: Run, group: Group, overrides: Mapping[str, Any] | None, checker: PreflightChecker
) -> None:
    async with local.lock_for_resume(run, overrides, checker) as resumption:
        if resumption:
            state, config, _ = resumption
            mark_starting(state, config, None)
            state.queue = group.name
            run.write_state(state)


def _send_command(group: Group, command: RunCommand, send_to_run: Callable[[Run], None]) -> None:
    if not (snapshot := group.read_snapshot()).is_live:
        raise InputError(f"Cannot {command} {group.name}: it is not running (it is {snapshot.status}).")
    with control.wrap_run_errors(group):
        create_file(group.get_command_path(command))
    live_members = [member for member in group.read_snapshot().members if member.status in LIVE_STATUSES]
    # Queued runs first, or they would start on the cores that the running ones release.
    for member in sorted(live_members, key=lambda member: member.status == "running"):
        # The run may have ended since the snapshot.
        with suppress(InputError):
            send_to_run(member.run)
