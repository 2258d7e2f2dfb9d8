"""Renaming runs and groups, and updating the plans and fork records that refer to them."""

import json
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from rltui.errors import InputError
from rltui.runs.control import wrap_run_errors
from rltui.runs.directory import Run, RunSnapshot
from rltui.runs.store import RunStore
from rltui.sweeps.control import acquire_group_lock
from rltui.sweeps.directory import Group
from rltui.sweeps.store import check_new_name, find_owning_group
from rltui.utils.files import write_atomically


class RenameResult(NamedTuple):
    entry: Run | Group
    # The new run for each run that was renamed.
    renamed_runs: dict[Run, Run]
    warnings: list[str]


def rename_entry(entry: Run | Group, name: str) -> RenameResult:
    """Rename `entry` within its directory, or raise InputError with nothing changed."""
    check_new_name(entry, name)
    new_entry = type(entry)(entry.path.with_name(name))
    if entry.path.is_symlink():
        with wrap_run_errors(entry):
            new_entry.path.symlink_to(entry.path.readlink())
            entry.path.unlink()
        return RenameResult(new_entry, {}, [])
    with wrap_run_errors(entry):
        result = _rename_group(entry, name) if isinstance(entry, Group) else _rename_run(entry, name)
    result.warnings.extend(_update_forks(RunStore(entry.path.parent), result.renamed_runs))
    return result


def _rename_run(run: Run, name: str) -> RenameResult:
    state, new_run = run.read_state(), Run(run.path.with_name(name))
    if state.is_live and (state.job or state.pid is None):
        reason = "Slurm's job refers to its path" if state.job else "it is queued under this name"
        raise InputError(f"Cannot rename {run.name}: {reason}. Stop it first.")
    if group := find_owning_group(run):
        if group.read_snapshot().is_live:
            raise InputError(
                f"Cannot rename {run.name} while its group {group.name} is running. Stop the group first."
            )
        with _hold_group_lock(group):
            _rename_members(group, {run: new_run})
    else:
        _move_directory(run.path, new_run.path)
    return RenameResult(new_run, {run: new_run}, [])


def _rename_group(group: Group, name: str) -> RenameResult:
    snapshot, new_group = group.read_snapshot(), Group(group.path.with_name(name))
    if snapshot.is_live:
        if snapshot.record.slurm:
            raise InputError(f"Cannot rename {group.name} while it has Slurm jobs. Stop it first.")
        # The scheduler follows its directory, but it alone may write the run names in plan.json.
        _move_directory(group.path, new_group.path)
        return RenameResult(new_group, {}, [f"The runs of {name} keep their names, because it is running."])
    with _hold_group_lock(group), ExitStack() as rollback:
        prefixes = sorted({group.name, snapshot.record.name}, key=len, reverse=True)
        new_runs = {
            member.run: Run(member.run.path.with_name(_replace_prefix(member.run.name, prefixes, name)))
            for member in group.read_snapshot().run_snapshots
        }
        renamed_runs = {run: new_run for run, new_run in new_runs.items() if run != new_run}
        for new_run in renamed_runs.values():
            check_new_name(new_run, new_run.name)
        _move_directory(group.path, new_group.path)
        rollback.callback(new_group.path.rename, group.path)
        _rename_members(new_group, renamed_runs)
        rollback.pop_all()
    return RenameResult(new_group, renamed_runs, [])


@contextmanager
def _hold_group_lock(group: Group) -> Iterator[None]:
    """The heartbeat is expired on exit, since a new lock file would look like a scheduler on another host."""
    with acquire_group_lock(group, "renamed") as lock, lock.maintain_heartbeat():
        yield


def _replace_prefix(run_name: str, old_prefixes: list[str], new_prefix: str) -> str:
    """Convert old.a2c.s3 to new.a2c.s3. A name that the user chose has no such prefix, and is kept."""
    prefix = next((prefix for prefix in old_prefixes if run_name.startswith(f"{prefix}.")), None)
    return run_name if prefix is None else new_prefix + run_name.removeprefix(prefix)


def _rename_members(group: Group, renamed_runs: Mapping[Run, Run]) -> None:
    """Rename all of the runs and update plan.json, or none of them. The caller holds the group's lock."""
    state = group.read_state()
    new_names = {run.name: new_run.name for run, new_run in renamed_runs.items()}
    for arm in state.arms:
        arm.runs = {seed: new_names.get(name, name) for seed, name in arm.runs.items()}
    with ExitStack() as rollback:
        for run, new_run in renamed_runs.items():
            _move_directory(run.path, new_run.path)
            rollback.callback(new_run.path.rename, run.path)
        group.write_state(state)
        rollback.pop_all()


def _move_directory(source: Path, destination: Path) -> None:
    # rename(2) replaces an empty directory, such as a run that is being created, so reserve the name first.
    RunStore(destination.parent).create_entry_directory(destination.name, "")
    try:
        source.rename(destination)
    except OSError:
        with suppress(OSError):
            destination.rmdir()
        raise


def _update_forks(store: RunStore, renamed_runs: Mapping[Run, Run]) -> list[str]:
    """Record the new parent names in the forks of `renamed_runs`. Return a warning for each failure."""
    parents = {run.read_record().created: run for run in renamed_runs.values()}
    old_names = {run.name for run in renamed_runs}
    warnings = []
    for fork in store.list_runs().snapshots if parents else ():
        parent = fork.record.parent
        if parent and parent.created in parents and Path(parent.path).name in old_names:
            try:
                _write_parent_link(fork, parents[parent.created])
            except OSError as error:
                warnings.append(f"{fork.run.name} still names its parent {parent.name}: {error.strerror}.")
    return warnings


def _write_parent_link(fork: RunSnapshot, parent: Run) -> None:
    # Edited as plain JSON, so that a record of an earlier format keeps its fields.
    path = fork.run.record_path
    record = json.loads(path.read_bytes())
    record["parent"] |= {"name": parent.name, "path": str(parent.path)}
    write_atomically(path, json.dumps(record, indent=2))
