import json
import shutil

import pytest

from rltui.compare.baselines import Baseline, compute_env_config_hash, store_baseline
from rltui.compare.differences import get_applicable_settings
from rltui.compare.table import ComparisonTable
from rltui.envs.info import CodeRecord
from rltui.runs.models import LaunchRecord


@pytest.fixture
def build_table(load_arms):
    return lambda *sources: ComparisonTable(load_arms(*sources))


def get_row_cells(table, row=0):
    return dict(zip(table.headings, table.format_rows()[row], strict=True))


def make_launch_records(*hashes):
    common = {"started": "2025-03-01T09:30Z", "from_step": 0, "host": "", "device": "cpu", "versions": {}}
    return [LaunchRecord(**common, code=CodeRecord(hash=text, files=["my_env.py"])) for text in hashes]


def test_group_row_shows_interquartile_mean_and_median_solve_time(stored_runs, build_table):
    seeds = stored_runs.create_seed_runs("g", [500, 490, 480, 200, 20], solved_at=[1000, 2000, 9000])
    row = get_row_cells(build_table(stored_runs.create_group("g", {"": seeds}, kind="seeds")))
    assert row.pop("final score").startswith("390 [")
    assert row == {
        "name": "g",
        "seeds": "5",
        "solved": "3/5",
        "steps to solve": "9k [1k, inf]",
        "time": "9.0 s",
    }


def test_solve_time_is_omitted_unless_most_seeds_solve(stored_runs, build_table):
    table = build_table(
        stored_runs.create_group(
            "g", {"a": stored_runs.create_seed_runs("a", [500, 500, 20, 20], solved_at=[10, 10])}
        )
    )
    assert get_row_cells(table)["solved"] == "2/4"
    assert table.headings == ["name", "seeds", "final score", "solved"]
    [arm] = json.loads(json.dumps(table.as_json(), allow_nan=False))["arms"]
    assert (arm["solved_share"], arm["steps_to_solve"]["value"]) == (0.5, None)


@pytest.mark.parametrize(
    ("status", "expected_seeds"),
    [
        ("failed", "2/3, 1 failed"),
        ("deleted", "2/3, 1 failed"),
        ("corrupt", "2/3, 1 failed"),
        ("stopped", "2/3"),
    ],
)
def test_seed_without_result_counts_as_lowest_return(stored_runs, build_table, status, expected_seeds):
    # This run's return is high, but is not from the shared held-out episodes.
    other = stored_runs.create_evaluated_run(
        "other", 500, status="finished" if status in ("deleted", "corrupt") else status
    )
    group = stored_runs.create_group("g", {"a": [*stored_runs.create_seed_runs("a", [400, 400]), other]})
    if status == "deleted":
        shutil.rmtree(other.path)
    if status == "corrupt":
        other.config_path.write_text("[")
    table = build_table(group)
    assert (
        get_row_cells(table).items()
        >= {"seeds": expected_seeds, "final score": "270 [10, 400]*", "solved": "0/3"}.items()
    )
    assert any(warning.startswith("* A failed or unfinished seed") for warning in table.collect_warnings())


def test_arm_has_no_final_return_while_a_run_is_live(stored_runs, build_table):
    group = stored_runs.create_group(
        "g",
        {
            "a": [
                *stored_runs.create_seed_runs("a", [400, 400]),
                stored_runs.create_evaluated_run("b", 9, status="running"),
            ]
        },
    )
    assert get_row_cells(build_table(group)) == {"name": "a", "seeds": "2/3", "solved": "0/3"}
    assert build_table(group).describe_unfinished_arms() == ["a: 2 finished, 1 running."]


def test_one_run_has_an_interval_across_episodes_once_it_has_finished(stored_runs, build_table):
    table = build_table(
        stored_runs.create_evaluated_run("done", 400, 28_000),
        stored_runs.create_evaluated_run("older", 400, best_eval_std=None),
        stored_runs.create_evaluated_run("live", 400, status="running", best_is_fresh=False),
    )
    assert [row[:5] for row in table.format_rows()] == [
        ["done", "1", "400 [390, 410]", "1/1", "28k"],
        ["older", "1", "400", "0/1", "-"],
        ["live", "running", "-", "0/1", "-"],
    ]


def test_solved_cell_is_empty_without_target_return(stored_runs, build_table):
    run = stored_runs.create_evaluated_run("a", 5, target_return=None)
    assert get_row_cells(build_table(run, stored_runs.create_evaluated_run("b", 5)))["solved"] == "-"
    assert build_table(run).headings == ["name", "seeds", "final score"]


def test_only_settings_that_differ_and_apply_are_shown(stored_runs, build_table):
    dqn = {"agent.algorithm": "dqn", "agent.target_network": "polyak"}
    table = build_table(
        stored_runs.create_evaluated_run(
            "a", 5, settings=dqn | {"agent.tau": 0.1, "agent.target_update_interval": 7}
        ),
        stored_runs.create_evaluated_run(
            "b", 5, settings=dqn | {"agent.tau": 0.2, "run.total_steps": 500_000}
        ),
        stored_runs.create_evaluated_run(
            "c", 5, settings=dqn | {"agent.target_network": "none", "agent.tau": 0.3}
        ),
    )
    assert table.headings[4:] == ["target_network", "tau", "total_steps"]
    assert [row[4:] for row in table.format_rows()] == [
        ["polyak", "0.1", "100_000"],
        ["polyak", "0.2", "500_000"],
        ["none", "-", "100_000"],
    ]
    assert table.collect_warnings() == []


def test_seed_is_a_difference_between_single_runs_but_not_arms(stored_runs, build_table):
    seeds = stored_runs.create_seed_runs("a", [1, 2])
    assert [*build_table(*seeds).differences] == ["run.seed"]
    assert (
        build_table(
            stored_runs.create_group("g", {"a": seeds, "b": stored_runs.create_seed_runs("b", [1, 2, 3])})
        ).differences
        == {}
    )


def test_differing_env_kwargs_or_code_are_shown_with_warning(stored_runs, build_table):
    table = build_table(
        stored_runs.create_evaluated_run(
            "a", 5, settings={"env.kwargs": {"size": 1, "same": 2}}, launches=make_launch_records("aaa")
        ),
        stored_runs.create_evaluated_run(
            "b",
            5,
            settings={"env.kwargs": {"size": 1.0, "same": 2}},
            launches=make_launch_records("aaa", "bbb"),
        ),
        stored_runs.create_evaluated_run(
            "c", 5, settings={"env.kwargs": {"same": 2}}, launches=make_launch_records("bbb")
        ),
    )
    assert table.differences == {
        "env.kwargs.size": ["1", "1.0", "not set"],
        "env code": ["aaa", "aaa | bbb", "bbb"],
    }
    assert table.collect_warnings() == [
        "The task differs (env.kwargs.size, env code), so returns may not be comparable."
    ]


def test_search_winner_is_listed_first_and_trials_add_warning(stored_runs, build_table):
    arms = {
        "trial 1": stored_runs.create_seed_runs("t", [500]),
        "winner": stored_runs.create_seed_runs("w", [300] * 5),
    }
    group = stored_runs.create_group("g", arms, kind="search")
    assert [row[0] for row in build_table(group).format_rows()] == ["winner", "trial 1"]
    assert [row[0] for row in build_table(group, stored_runs.create_evaluated_run("x", 1)).format_rows()] == [
        "g winner",
        "g trial 1",
        "x",
    ]
    assert "selection bias" in build_table(group).collect_warnings()[0]


def test_env_metric_is_shown_when_it_is_the_objective(stored_runs, build_table):
    [run] = stored_runs.create_seed_runs("a", [500])
    stored_runs.append_history(run, "evaluations", [{"step": 1000, "info/coins": 7}])
    assert (
        get_row_cells(build_table(stored_runs.create_group("g", {"a": [run]}, objective="info/coins")))[
            "info/coins"
        ]
        == "7"
    )


def test_baseline_is_listed_once_and_only_for_matching_task(stored_runs, build_table):
    def store_random_baseline(run, task_run, mean, episodes=100):
        task = compute_env_config_hash(
            get_applicable_settings(task_run.read_config()),
            task_run.read_state().launches[-1].code,
        )
        store_baseline(run, Baseline(policy="random", task=task, seed=0, episodes=episodes, mean=mean, std=0))

    first = stored_runs.create_evaluated_run("first", 5, launches=make_launch_records("aaa"))
    second = stored_runs.create_evaluated_run(
        "second", 5, settings={"agent.gamma": 0.5}, launches=make_launch_records("aaa")
    )
    larger = stored_runs.create_evaluated_run(
        "larger", 5, settings={"env.kwargs": {"size": 9}}, launches=make_launch_records("aaa")
    )
    edited = stored_runs.create_evaluated_run("edited", 5, launches=make_launch_records("bbb"))
    store_random_baseline(first, first, 21)
    store_random_baseline(second, second, 22, episodes=1000)
    store_random_baseline(first, larger, 33)
    store_random_baseline(first, edited, 44)
    (first.path / "baselines" / "corrupt.json").write_text("{")

    def get_baseline_means(*sources):
        return sorted(row["score"]["value"] for row in build_table(*sources).as_json()["baselines"])

    assert (get_baseline_means(first), get_baseline_means(first, second)) == ([21], [22])
    assert (
        get_baseline_means(first, larger),
        get_baseline_means(first, edited),
        get_baseline_means(edited),
    ) == ([21, 33], [21, 44], [])
    assert build_table(first).format_rows()[1][:3] == ["random", "baseline", "21 [21, 21]"]
