"""Finding and listing the groups among the runs."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rltui.errors import InputError
from rltui.runs.directory import Run, RunSnapshot
from rltui.runs.store import RunStore
from rltui.sweeps.directory import Group, GroupSnapshot
from rltui.sweeps.ownership import OwnershipIndex

# Limits a group's name, so that its runs' names can also hold an arm label and a seed.
MAX_GROUP_NAME_BYTES = 60


class GroupListing(NamedTuple):
    """Snapshots, newest first, and the error message of each unreadable group."""

    snapshots: list[GroupSnapshot]
    errors_by_group: dict[Group, str]


def list_groups(store: RunStore, cached_snapshots: Iterable[RunSnapshot] = ()) -> GroupListing:
    """Read all groups in `store`, reusing the given run snapshots."""
    snapshots_by_run = {snapshot.run: snapshot for snapshot in cached_snapshots}
    listing, index = GroupListing([], {}), OwnershipIndex(store.path)
    for name in store.list_names():
        if _is_group(group := Group(store.path / name)):
            try:
                listing.snapshots.append(group.read_snapshot(snapshots_by_run, index))
            except InputError as error:
                listing.errors_by_group[group] = str(error)
    listing.snapshots.sort(key=lambda snapshot: snapshot.record.created, reverse=True)
    return listing


def check_group_name(store: RunStore, name: str) -> None:
    store.check_name(name)
    if len(name.encode()) > MAX_GROUP_NAME_BYTES:
        raise InputError(f"A group's name must be at most {MAX_GROUP_NAME_BYTES} bytes long.")


def check_new_name(entry: Run | Group, name: str) -> None:
    store = RunStore(entry.path.parent)
    if isinstance(entry, Group):
        check_group_name(store, name)
    else:
        store.check_name(name)


def find_run_or_group(store: RunStore, name_or_path: str | Path) -> Run | Group:
    text = str(name_or_path).strip()
    name = text.removesuffix("/")
    absolute_path = Path(os.path.abspath(os.path.expanduser(text)))  # noqa: PTH100, PTH111
    group = Group(store.path / name if name in store.list_names() else absolute_path)
    return group if text and _is_group(group) else store.find(text)


def find_group(store: RunStore, name_or_path: str | Path) -> Group:
    entry = find_run_or_group(store, name_or_path)
    if isinstance(entry, Run):
        raise InputError(f"{entry.name} is a run, not a group. `rltui runs --groups` lists the groups.")
    return entry


def find_owning_group(run: Run) -> Group | None:
    """Return the run's group. None if it has none, or was moved or copied away from it."""
    if not run.read_record().group:
        return None
    if run.path.is_symlink():
        run = Run(run.path.resolve())
    snapshot = RunSnapshot(run, run.read_record(), run.read_stored_state())
    for name in OwnershipIndex(run.path.parent).find_owners(snapshot):
        with suppress(InputError):
            (group := Group(run.path.with_name(name))).read_state()
            return group
    return None


def _is_group(group: Group) -> bool:
    """Require more than group.json, which is written last, so `rm` never matches an unrelated directory."""
    marker_paths = (group.state_path, group.get_command_path("stop").parent)
    return os.path.lexists(group.record_path) and any(map(os.path.lexists, marker_paths))
