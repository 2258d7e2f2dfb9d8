"""Creating, finding, listing, showing and deleting runs."""

import json
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import Barrier
from types import SimpleNamespace

import pynvml
import pytest

from rltui.errors import InputError
from rltui.runs.directory import Run
from rltui.runs.store import RunStore
from tests.support.stored_runs import StoredRuns
from tests.support.terminal import RLTUI_EXECUTABLE, PseudoTerminal


def update_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def copy_run(run, name):
    return Run(shutil.copytree(run.path, run.path.with_name(name)))


def test_runs_and_show_give_the_same_json_as_train(run_cli, trained_run, session_training_result):
    expected = session_training_result.json | {"path": str(trained_run.path)}
    assert run_cli("runs", "--json").json == [expected]
    assert run_cli("show", "guess-1", "--json").json == expected


def test_runs_has_a_line_for_each_run_newest_first(run_cli, trained_run):
    update_json(copy_run(trained_run, "newer").record_path, created="2999-01-01T00:00:00Z")
    (RunStore().path / "notes.txt").touch()
    (RunStore().path / "plots").mkdir()
    result = run_cli("runs")
    assert [line.split()[:6] for line in result.stdout.splitlines()] == [
        ["run", "status", "algorithm", "env", "seed", "steps"],
        ["newer", "finished", "a2c", "my_env:CueMatchingEnv", "7", "1.2k"],
        ["guess-1", "finished", "a2c", "my_env:CueMatchingEnv", "7", "1.2k"],
    ]
    assert result.stderr == ""


def test_runs_suggests_train_when_store_is_empty(run_cli):
    assert "rltui train" in run_cli("runs").stdout


def test_show_prints_steps_best_policy_and_env_code(run_cli, trained_run):
    rows = dict(
        map(str.strip, line.split("  ", 1)) for line in run_cli("show", "guess-1").stdout.splitlines()
    )
    assert rows["steps"].startswith("1,200 of 1,200")
    assert re.fullmatch(r"env \d+%, acting \d+%, learning \d+%, evaluation \d+%, CPU \d+%", rows["time"])
    assert rows["best policy"].startswith("4 over 10 held-out episodes")
    assert "my_env.py" in rows["env code"]


def test_show_prints_the_gpu_load_of_a_live_run(run_cli, monkeypatch):
    device = SimpleNamespace(gpu=73, used=2.5e9, total=80e9)
    for name in ("Init", "DeviceGetHandleByUUID", "DeviceGetUtilizationRates", "DeviceGetMemoryInfo"):
        monkeypatch.setattr(pynvml, f"nvml{name}", lambda *_: device)
    with closing(StoredRuns()) as stored_runs:
        stored_runs.create_run("live", device="cuda:0", gpu="GPU-shown")
        assert re.search(r"GPU +load 73%, memory 2.5 GB of 80 GB\n", run_cli("show", "live").stdout)
    assert "GPU" not in run_cli("show", "live").stdout


def test_run_is_found_by_name_or_path_and_typo_gets_suggestion(run_cli, trained_run, workdir, monkeypatch):
    moved = shutil.copytree(trained_run.path, workdir / "from the cluster")
    monkeypatch.setenv("HOME", str(workdir))
    for argument in (moved, "from the cluster/", "~/from the cluster"):
        assert run_cli("show", argument, "--json").json["path"] == str(moved)
    assert run_cli("show", "guess-1/", "--json").json["path"] == str(trained_run.path)
    assert 'Did you mean "guess-1"' in run_cli("show", "guess1").assert_input_error()


def test_markup_and_escape_codes_are_printed_literally(run_cli, trained_run):
    unsafe_run = copy_run(trained_run, "[b]old\x1b[2J")
    update_json(unsafe_run.record_path, description="[64, 64] [/x] [b \x1b]0;title\x07")
    runs_output, show_output = run_cli("runs").stdout, run_cli("show", unsafe_run.path).stdout
    assert r"[b]old\x1b[2J" in runs_output
    assert r"[64, 64] [/x] [b \x1b]0;title\x07" in show_output
    assert "\x1b" not in runs_output + show_output


def test_inspecting_a_run_imports_neither_env_code_nor_torch(trained_run, project_directory):
    script = """if True:
        import sys
        from rltui.cli.main import run_command
        for line in ("presets", "runs", "show guess-1", "export guess-1 --episodes e.csv", "stop guess-1"):
            assert run_command(line.split()) == 0
        assert not {"my_env", "gymnasium", "torch", "textual"} & sys.modules.keys()
    """
    subprocess.run([sys.executable, "-c", script], check=True)
    assert not list(project_directory.parent.rglob("imported"))


@pytest.mark.parametrize(
    ("corrupt_run", "message"),
    [
        (lambda run: run.state_path.write_text('{"steps": 1'), "state.json is not valid JSON"),
        (lambda run: run.state_path.unlink(), "state.json is missing"),
        (lambda run: run.record_path.unlink(), "run.json is missing"),
        (lambda run: update_json(run.record_path, seed="x"), "run.json has no valid seed"),
        (lambda run: update_json(run.record_path, format=99), "has format 99"),
    ],
    ids=["truncated", "no-state", "no-record", "wrong-type", "newer"],
)
def test_unreadable_run_reports_input_error_and_can_be_deleted(run_cli, trained_run, corrupt_run, message):
    corrupt_run(copy_run(trained_run, "bad"))
    runs_output = run_cli("runs", "--json")
    assert (runs_output.exit_code, [run["name"] for run in runs_output.json]) == (0, ["guess-1"])
    assert message in runs_output.stderr
    for command in (["show"], ["resume"], ["eval"], ["export", "--episodes", "e.csv"]):
        assert message in run_cli(*command, "bad").assert_input_error()
    assert run_cli("rm", "bad", "--yes").exit_code == 0
    assert os.listdir(RunStore().path) == ["guess-1"]  # noqa: PTH208


@pytest.mark.parametrize("name", ["checkpoint.safetensors", "config.toml"])
def test_run_with_corrupt_file_can_be_shown_but_not_resumed(run_cli, trained_run, read_directory_files, name):
    (trained_run.path / name).write_bytes(bytes(100))
    before = read_directory_files(trained_run.path)
    assert run_cli("show", "guess-1").exit_code == 0
    assert name in run_cli("resume", "guess-1", "--set", "run.total_steps=2000").assert_input_error()
    assert read_directory_files(trained_run.path) == before


@pytest.mark.parametrize(("response", "exit_code"), [("y\n", 0), ("\n", 2), ("no\n", 2), ("", 2)])
def test_rm_deletes_only_after_confirmation(run_cli_subprocess, trained_run, response, exit_code):
    result = run_cli_subprocess("rm", "guess-1", input=response)
    assert result.stderr.startswith("Permanently delete guess-1? [y/N]")
    assert (result.exit_code, trained_run.path.exists()) == (exit_code, exit_code != 0)


def test_ctrl_c_at_confirmation_prompt_deletes_nothing(trained_run):
    with PseudoTerminal([RLTUI_EXECUTABLE, "rm", "guess-1"]) as terminal:
        terminal.wait_for_pattern(r"\[y/N\]")
        terminal.send_keys("\x03")
        assert terminal.wait_for_exit() == 130
        assert "Traceback" not in terminal.text
    assert trained_run.path.exists()


def test_rm_deletes_all_of_its_runs_or_none(run_cli, trained_run):
    other = copy_run(trained_run, "other")
    run_cli("rm", "guess-1", "other", "missing", "-y").assert_input_error()
    assert trained_run.path.exists()
    assert run_cli("rm", "guess-1", "other", other.path, "-y").stdout == "Deleted guess-1.\nDeleted other.\n"
    assert not list(RunStore().path.iterdir())


def test_rm_rejects_paths_that_are_not_runs(run_cli, trained_run, workdir, read_directory_files, monkeypatch):
    (workdir / "run.json").write_text('{"experiment": "written by another tool"}')
    before = read_directory_files(workdir.parent)
    for argument in (".", "..", workdir, RunStore().path):
        assert "There is no run" in run_cli("rm", argument, "--yes").assert_input_error()
    # An empty argument, as from an unset shell variable.
    monkeypatch.chdir(trained_run.path)
    run_cli("rm", "", "--yes").assert_input_error()
    assert read_directory_files(workdir.parent) == before


@pytest.mark.parametrize(
    "name", ["", "..", "a/b", ".hidden", "-x", "x ", "a\nb", "é" * 101, "caf\udce9"], ids=ascii
)
def test_invalid_run_name_is_rejected(name):
    with pytest.raises(InputError, match="is not a valid name"):
        RunStore().check_name(name)


@pytest.mark.parametrize("name", [None, "same"])
def test_concurrent_launches_never_share_a_directory(trained_run, name):
    config, env, count = trained_run.read_config(), trained_run.read_record().env, 16
    barrier = Barrier(count)

    def create_run(seed):
        barrier.wait()
        run, lock = RunStore().create(
            config.replace_settings("run", seed=seed), env, preset="guess", name=name, pid=1
        )
        lock.close()
        return run.name, seed

    with ThreadPoolExecutor(count) as pool:
        futures = [pool.submit(create_run, seed) for seed in range(count)]
    created_runs = [future.result() for future in futures if not isinstance(future.exception(), InputError)]
    assert sorted(run for run, _ in created_runs) == sorted(
        [name] if name else [f"guess-{n + 2}" for n in range(count)]
    )
    assert all(RunStore().find(run).read_config().run.seed == seed for run, seed in created_runs)
