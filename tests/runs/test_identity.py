"""A live run is identified by its directory, even if the path is renamed, deleted or reused."""

import asyncio
import os
import signal
import subprocess
import sys
import threading

import pytest

import rltui
from rltui.runs import control
from rltui.runs.directory import Run
from rltui.runs.store import RunStore
from rltui.runs.stream import stream_run_events
from tests.support.helpers import assert_same_training, run_cli_command, train_until_stopped, write_preset
from tests.support.workers import launch_test_run, train_reference_run, wait_for_run_end


def delete_directory(path):
    # A worker may create a file between the listing and the rmdir.
    while path.exists():
        subprocess.run(["rm", "-rf", path], stderr=subprocess.DEVNULL)


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def reuse_name(path):
    return Run(train_until_stopped(5, "CartPole-v1", "dqn").path.rename(path))


@pytest.mark.parametrize("status", ["running", "paused"])
def test_worker_of_deleted_run_exits_without_modifying_replacement(
    status, wait_until, list_started_processes
):
    replacement = train_until_stopped(5, "CartPole-v1", "dqn").path.rename(RunStore().path / "replacement")
    run = launch_test_run()
    wait_until(lambda: run.read_state().checkpoint_step)
    if status == "paused":
        control.pause_run(run)
        wait_until(lambda: run.read_state().status == "paused")
    delete_directory(run.path)
    expected = read_files(replacement.rename(run.path))
    wait_until(lambda: not list_started_processes(), seconds=5)
    assert read_files(run.path) == expected


def test_worker_with_a_hanging_env_ends_when_its_run_is_deleted(
    inject_fault, wait_until, list_started_processes
):
    run = inject_fault("time.sleep(600)")
    delete_directory(run.path)
    wait_until(lambda: not list_started_processes(), seconds=5)
    assert not run.path.exists()


def test_renamed_run_continues_and_sigint_stops_only_that_run(wait_until):
    preset = write_preset("CartPole-v1", "a2c", steps=10**9, run={"checkpoint_seconds": 0.1})
    arguments = [sys.executable, "-m", "rltui", "train", preset, "--name", "old"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as cli_process:
        cli_process.stdout.readline()
        old = RunStore().find("old")
        wait_until(lambda: old.read_state().checkpoint_step)
        renamed = Run(old.path.rename(old.path.with_name("new")))
        expected = read_files(reuse_name(old.path).path)
        step = renamed.read_state().steps
        wait_until(lambda: renamed.read_state().checkpoint_step > step)
        run_cli_command("set", "new", "agent.learning_rate=0.001")
        cli_process.send_signal(signal.SIGINT)
        assert "new stopped after" in cli_process.communicate(timeout=60)[0]
    assert read_files(old.path) == expected
    assert renamed.read_config().agent.learning_rate.start == 0.001


def test_run_moved_to_another_directory_stops_without_data_loss(wait_until, tmp_path):
    run = launch_test_run()
    wait_until(lambda: run.read_state().checkpoint_step)
    moved = Run(run.path.rename(tmp_path / "moved"))
    control.stop_run(moved)
    assert wait_for_run_end(moved).status == "stopped" and not run.path.exists()
    assert_same_training(moved, train_reference_run(moved))


def test_python_training_raises_when_its_run_is_deleted(wait_until):
    def delete_when_training():
        wait_until(lambda: any(snapshot.state.steps for snapshot in RunStore().list_runs().snapshots))
        delete_directory(RunStore().path / "notebook")

    thread = threading.Thread(target=delete_when_training)
    thread.start()
    with pytest.raises(rltui.TrainingError, match="directory was deleted"):
        rltui.train(write_preset("CartPole-v1", "a2c", steps=10**9), name="notebook")
    thread.join()
    assert os.listdir(RunStore().path) == [".places"]  # noqa: PTH208


def test_event_stream_follows_a_rename_and_ends_at_a_deletion():
    run = train_until_stopped(100, "CartPole-v1", "a2c")
    replacement = train_until_stopped(5, "CartPole-v1", "dqn")

    async def follow_run():
        events = stream_run_events(run)
        await anext(events)
        renamed = run.path.rename(run.path.with_name("renamed"))
        assert (await anext(events)).snapshot.run.name == "renamed"
        delete_directory(renamed)
        replacement.path.rename(renamed)
        await anext(events)

    with pytest.raises(rltui.InputError, match="renamed is no longer at"):
        asyncio.run(follow_run())
