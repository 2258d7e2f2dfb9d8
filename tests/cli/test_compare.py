import subprocess
import sys

import pytest

from tests.support.stored_runs import StoredRuns


@pytest.fixture
def stored_sweep():
    runs = StoredRuns()
    quick = runs.create_seed_runs("quick", [500] * 5, [2000] * 5, {"agent.gamma": 0.9})
    slow = runs.create_seed_runs("slow", [100] * 5, settings={"agent.gamma": 0.5})
    runs.update_state(slow[0], status="failed", error="The loss is NaN.")
    return runs.create_group("gammas", {"quick": quick, "[b]slow\x1b": slow})


def test_table_goes_to_stdout_and_notes_to_stderr(run_cli, stored_sweep):
    result = run_cli("compare", "gammas")
    assert [" ".join(line.split()) for line in result.stdout.splitlines()] == [
        "name seeds final score solved steps to solve time P(better) gamma",
        "quick 5 500 [500, 500] 5/5 2k [2k, 2k] 2.0 s reference 0.9",
        r"[b]slow\x1b 4/5, 1 failed 100 [40, 100]* 0/5 - - 0.00 [0.00, 0.00] 0.5",
    ]
    assert "1 failed, 4 finished" in result.stderr
    assert "counts as the lowest return" in result.stderr


def test_compare_json_includes_every_seed(run_cli, stored_sweep):
    quick, slow, single = run_cli("compare", stored_sweep.path, "quick.s1", "--json").json["arms"]
    assert quick["final_score"] == {"value": 500, "low": 500, "high": 500}
    assert (slow["statuses"], slow["settings"]) == ({"failed": 1, "finished": 4}, {"agent.gamma": "0.5"})
    assert slow["runs"][0].items() >= {"seed": 0, "final_score": None, "error": "The loss is NaN."}.items()
    assert (single["name"], single["interval_across"]) == ("quick.s1", "episodes")


def test_compare_rejects_missing_or_unknown_name(run_cli, stored_sweep):
    assert "Name the runs or groups" in run_cli("compare").assert_input_error()
    assert '"gammas"' in run_cli("compare", "gamas").assert_input_error()


def test_comparing_imports_no_heavy_library(stored_sweep):
    script = (
        "import sys; from rltui.cli.main import run_command; assert run_command(['compare', 'gammas']) == 0; "
        "assert not {'torch', 'gymnasium', 'textual', 'scipy', 'matplotlib'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


def test_baseline_is_listed_only_if_env_settings_and_code_match_the_run(
    run_cli, trained_run, project_directory
):
    run_cli("eval", "guess-1", "--baseline", "my_env:perfect", "--episodes", 5)
    run_cli(
        "eval",
        "guess-1",
        "--baseline",
        "my_env:perfect",
        "--episodes",
        5,
        "--set",
        "env.kwargs.step_reward=3",
    )
    with (project_directory / "my_env.py").open("a") as file:
        file.write("# Edited.\n")
    run_cli("eval", "guess-1", "--baseline", "random", "--episodes", 5)
    assert len(list((trained_run.path / "baselines").iterdir())) == 3
    [baseline] = run_cli("compare", "guess-1", "--json").json["baselines"]
    assert (baseline["name"], baseline["score"]["value"]) == ("my_env:perfect", 4)


def test_baseline_is_evaluated_even_if_storing_it_fails(run_cli, trained_run):
    (trained_run.path / "baselines").write_text("not a directory")
    result = run_cli("eval", "guess-1", "--baseline", "my_env:perfect", "--episodes", 5)
    assert (result.exit_code, "mean return 4" in result.stdout) == (0, True)
    assert "Comparisons omit this baseline" in result.stderr
