"""`rltui compare --table` and `--plot`."""

import csv
import io
import sys
from contextlib import closing
from pathlib import Path

import pytest
from PIL import Image

from rltui.utils.extras import build_install_command
from tests.support.stored_runs import StoredRuns


@pytest.fixture(autouse=True)
def stored_sweep():
    runs = StoredRuns()
    settings = {"run.total_steps": 200_000, "agent.gamma": 0.5, "run.target_return": -1.5}
    arms = {
        "=1+1": runs.create_seed_runs("a", [500, 410.5, 300], [200, 400]),
        "b|c": runs.create_seed_runs("b", [100, 450], settings=settings),
    }
    return runs.create_group("g", arms)


def test_csv_has_unrounded_json_values_and_no_formulas(run_cli):
    arms = run_cli("compare", "g", "--json").json["arms"]
    first, second = csv.DictReader(io.StringIO(run_cli("compare", "g", "--table", "-").stdout))
    assert (first["name"], first["steps_to_solve_high"], first["probability_better"]) == ("'=1+1", "inf", "")
    assert (second["run.total_steps"], second["run.target_return"]) == ("200000", "-1.5")
    for field in ("final_score", "probability_better"):
        assert [float(second[field + suffix]) for suffix in ("", "_low", "_high")] == [
            *arms[1][field].values()
        ]


def test_markdown_has_the_printed_cells_and_replaces_the_file(run_cli):
    Path("t.md").write_text("old")
    result = run_cli("compare", "g", "--table", "t.md", "--reference", "b|c")
    heading, _, *rows = Path("t.md").read_text().split("\n\n")[0].splitlines()
    assert [
        line.replace(r"\|", "\0").replace("|", "").replace("\0", "|").split() for line in (heading, *rows)
    ] == [line.split() for line in result.stdout.splitlines()]
    assert "reference" in rows[1]
    assert "Wrote a table of 2 rows to t.md, replacing the existing file" in result.stderr


def test_figure_and_table_are_written_together(run_cli):
    result = run_cli("compare", "g", "--plot", "f.PNG", "--table", "t.tex", "--axis", "seconds", "--json")
    assert (result.exit_code, result.json["reference"]) == (0, "=1+1")
    with Image.open("f.PNG") as image:
        assert (image.format, image.width) == ("PNG", 1650)
    assert r"b\textbar{}c & 2 & 275 &" in Path("t.tex").read_text()
    assert sorted(path.name for path in Path().iterdir()) == ["f.PNG", "t.tex"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--plot f.jpg", "must end in .png, .svg or .pdf"),
        ("--plot f.pdf --table t.xlsx", "must end in .csv, .md or .tex"),
        ("--plot -", "only CSV"),
        ("--plot f.pdf --table missing/t.md", "no such directory"),
        ("--table ../runs/a.s0/episodes.csv", "belongs to the run"),
        ("--table ../runs/g/group.json", "belongs to the group"),
        ("--table - --json", "both write to stdout"),
        ("--table t.md --plot f.pdf --metric retrun", 'Did you mean "return"?'),
        ("--table t.md --plot f.pdf --metric evaluations/return", "nothing to plot"),
        ("--plot f.pdf --smoothing nan", "from 0 to 0.5"),
        ("--axis seconds", "are for --plot"),
        ("--table t.md --reference b/c", 'Did you mean "b|c"?'),
        ("a.s0 --reference a.s0", "two or more seeds"),
    ],
)
def test_invalid_options_are_rejected_before_any_write(
    run_cli, read_directory_files, tmp_path, options, message
):
    before = read_directory_files(tmp_path)
    assert message in run_cli("compare", "g", *options.split()).assert_input_error()
    assert read_directory_files(tmp_path) == before


def test_figure_warns_of_runs_that_lack_the_metric(run_cli):
    with closing(StoredRuns()) as stored:
        stored.create_run("empty", status="failed")
    assert "not logged: empty." in run_cli("compare", "g", "empty", "--plot", "f.svg").stderr


def test_only_figures_need_the_plot_extra(run_cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert build_install_command("plot") in run_cli("compare", "g", "--plot", "f.pdf").assert_input_error()
    assert run_cli("compare", "g", "--table", "t.tex").exit_code == 0
