"""`rltui export GROUP` and `rltui eval GROUP`."""

import csv
import shutil
from pathlib import Path

import pytest

from rltui.runs.directory import Run
from tests.support.stored_runs import StoredRuns


def read_records(path):
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def trained_group(trained_run):
    """Two copies of the trained run, and a run without a policy."""
    runs = StoredRuns()
    copies = [Run(shutil.copytree(trained_run.path, trained_run.path.with_name(name))) for name in "ab"]
    return runs.create_group("g", {"@arm": [*copies, runs.create_run("new", status="stopped")]})


def test_group_csv_labels_each_row_and_has_every_column(run_cli):
    runs = StoredRuns()
    first, second, deleted = runs.create_seed_runs("s", [100, 200, 300])
    runs.append_history(first, "updates", [{"step": 1, "loss": -2}])
    runs.append_history(second, "updates", [{"step": 2, "seed": 7}])
    runs.create_group("g", {"": [first, second, deleted]}, kind="seeds")
    shutil.rmtree(deleted.path)
    result = run_cli("export", "g", "--updates", "-", "--episodes", "e.csv")
    assert result.stdout == "run,seed,step,seconds,loss,updates/seed\ns.s0,0,1,0,-2,\ns.s1,1,2,0,,7\n"
    assert "Skipped s.s2: deleted or corrupt." in result.stderr
    assert [row["seed"] for row in read_records("e.csv")] == ["0"] * 100 + ["1"] * 100
    assert "No run of g has saved a policy" in run_cli("export", "g", "--onnx", "p.onnx").assert_input_error()


def test_group_export_writes_a_file_for_each_run(run_cli, trained_group):
    Path("p-b.gif").mkdir()
    assert "p-b.gif: it is a directory" in run_cli("export", "g", "--gif", "p.gif").assert_input_error()
    assert not Path("p-a.gif").exists()
    assert "Wrote 3 files" in run_cli("export", "g", "--tensorboard", "board").stderr
    assert sorted(path.parent.name for path in Path("board").glob("*/events.*")) == ["a", "b", "new"]


def test_group_evaluation_matches_that_of_each_run(run_cli, trained_group):
    options = "--episodes", 5, "--sample", "--json"
    expected = run_cli("eval", "b", *options, "--output", "b.csv").json
    result = run_cli("eval", "g", *options, "--output", "g.csv")
    assert [item["run"] for item in result.json] == ["a", "b"]
    assert result.json[1] == expected | {"run_seed": 1, "arm": "@arm"}
    assert "Skipped new: no policy saved yet." in result.stderr
    assert read_records("g.csv")[5:] == [
        row | {"run": "b", "seed": "1", "arm": "'@arm", "episode_seed": row["seed"]}
        for row in read_records("b.csv")
    ]


def test_group_evaluation_summarizes_arms_and_keeps_output_after_error(run_cli, trained_group):
    lines = [line.split() for line in run_cli("eval", "g", "--episodes", 2).stdout.splitlines()]
    assert [line[:3] for line in lines[1:3]] == [["a", "best", "0"], ["b", "best", "1"]]
    assert ["@arm", "2/3", "4", "[4,", "4]"] in lines
    Path("e.csv").write_text("old")
    trained_group.get_run("b").best_policy_path.write_text("corrupt")
    result = run_cli("eval", "g", "--episodes", 2, "--output", "e.csv")
    assert "\nb: " in result.assert_input_error()
    assert Path("e.csv").read_text() == "old"
