"""Renaming runs and groups, both stored and live."""

import shutil
from pathlib import Path

import pytest

from rltui.cli.commands.rename import rename_entry as run_rename_command
from rltui.errors import InputError
from rltui.forks.create import find_parent_run
from rltui.runs.directory import Run
from rltui.runs.store import RunStore
from rltui.sweeps.deletion import plan_deletions
from rltui.sweeps.directory import Group
from rltui.sweeps.renaming import rename_entry
from rltui.sweeps.store import find_group, find_owning_group, find_run_or_group

STORED_DIRECTORY = Path(__file__).parents[1] / "data" / "format-1"


@pytest.fixture
def store():
    store = RunStore()
    shutil.copytree(STORED_DIRECTORY, store.path)
    return store


def rename(old, new):
    return rename_entry(find_run_or_group(RunStore(), old), new)


def list_member_names(name):
    return [snapshot.run.name for snapshot in find_group(RunStore(), name).read_snapshot().run_snapshots]


def read_files(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


def test_fork_keeps_its_renamed_parent(store, capsys):
    record = store.find("fork").read_record()
    run_rename_command(record.parent.name, "baseline")
    assert capsys.readouterr().out == f"Renamed {record.parent.name} to baseline.\n"
    fork = store.find("fork").read_snapshot()
    assert find_parent_run(fork) == store.find("baseline")
    assert fork.record.parent.name == "baseline"
    assert fork.record.model_dump(exclude={"parent"}) == record.model_dump(exclude={"parent"})


def test_fork_in_another_directory_finds_its_renamed_parent(store, tmp_path):
    rename(store.find("fork").read_record().parent.name, "first")
    fork = Run(store.find("fork").path.rename(tmp_path / "fork"))
    rename("first", "second")
    assert find_parent_run(fork.read_snapshot()) == store.find("second")


def test_ended_group_is_renamed_with_its_runs_except_those_named_by_the_user(store):
    rename("group.s1", "outlier")
    assert list_member_names("group") == ["group.s0", "outlier"]
    rename("group", "ladder")
    assert list_member_names("ladder") == ["ladder.s0", "outlier"]
    group = find_group(store, "ladder")
    assert find_owning_group(store.find("outlier")) == group
    assert [arm.label for arm in group.read_snapshot().arms] == ["ladder"]
    assert plan_deletions([group])[0].description == "ladder with 2 runs"
    assert not any(name.startswith("group") for name in store.list_names())


def test_renaming_a_copy_or_link_of_a_group_leaves_the_original_runs(store):
    shutil.copytree(store.path / "group", store.path / "copy")
    (store.path / "link").symlink_to("group")
    rename("copy", "other-copy")
    rename("link", "other-link")
    assert list_member_names("group") == list_member_names("other-link") == ["group.s0", "group.s1"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("ppo", "dqn", 'already a run named "dqn"'),
        ("ppo", "empty.s1", 'already a run named "empty.s1"'),
        ("group", "empty", 'already a run named "empty.s1"'),
        ("ppo", "../ppo", "not a valid name"),
        ("group", "g" * 61, "at most 60 bytes"),
    ],
)
def test_rejected_rename_changes_nothing(store, old, new, message):
    (store.path / "empty.s1").mkdir()
    expected = read_files(store.path)
    with pytest.raises(InputError, match=message):
        rename(old, new)
    assert read_files(store.path) == expected


def test_group_rename_is_rolled_back_if_its_plan_cannot_be_written(store, monkeypatch):
    def fail_write(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Group, "write_state", fail_write)
    expected = read_files(store.path)
    with pytest.raises(InputError, match="No space left"):
        rename("group", "ladder")
    assert read_files(store.path) == expected


def test_live_group_finishes_after_a_rename_and_its_runs_cannot_be_renamed(
    limit_cores, start_detached_group, wait_until, wait_for_group_end
):
    limit_cores(1)
    group = start_detached_group("train", "blocking", "--seeds", 2, "--set", "env.kwargs.block_at_step=30")
    running, queued = (member.run for member in group.read_snapshot().members)
    wait_until(lambda: running.read_state().steps >= 30)
    with pytest.raises(InputError, match="Stop the group first"):
        rename_entry(running, "mine")
    with pytest.raises(InputError, match="it is queued"):
        rename_entry(queued, "mine")
    result = rename_entry(group, "ladder")
    assert result.warnings == ["The runs of ladder keep their names, because it is running."]
    Path("unblock").touch()
    assert wait_for_group_end(result.entry).status_counts == {"finished": 2}
    rename("ladder", "final")
    assert list_member_names("final") == ["final.s0", "final.s1"]
