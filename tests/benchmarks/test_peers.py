"""Fairness of the peer benchmark. These tests time nothing and install no peer."""

import os
import sys
import time
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest

from benchmarks.peers import cases, evaluation_protocol, session
from benchmarks.peers.greedy import EpisodeRunner, GreedyPolicy
from benchmarks.peers.report import format_report
from benchmarks.peers.results import ResultStore
from benchmarks.peers.worker import measure_union_seconds
from rltui.config.draft import ConfigDraft
from rltui.config.presets import parse_preset
from rltui.envs.resumable import EpisodeResult
from rltui.evaluation import evaluator
from rltui.evaluation.episodes import EvaluationResult

TARGET = 100.0


def make_evaluator(budget=100_000):
    overrides = {"env.id": "Other-v0", "run.total_steps": budget, "run.target_return": TARGET}
    recorder = SimpleNamespace(state=SimpleNamespace(solved_at_step=None))
    return evaluator.Evaluator(
        ConfigDraft.open("cartpole-a2c", overrides).to_config(),
        None,
        None,
        recorder,
        None,
        lambda: None,
        shares_training_envs=False,
    )


@pytest.mark.parametrize("budget", [50_000, 1_000_000])
def test_peers_are_evaluated_as_often_as_rltui(budget):
    rltui_evaluator = make_evaluator(budget)
    for rltui_evaluator.last_evaluation_step in (0, 3000, 20_000, 200_000):
        for rltui_evaluator.last_evaluation_env_step_count in (0, 200, 5000):
            assert (
                evaluation_protocol.compute_next_evaluation_step(
                    rltui_evaluator.last_evaluation_step,
                    rltui_evaluator.last_evaluation_env_step_count,
                    budget,
                )
                == rltui_evaluator.next_evaluation_step
            )
    assert (rltui_evaluator.config.run.eval_episodes, evaluator.MAX_FINAL_EPISODE_COUNT) == (
        evaluation_protocol.EVAL_EPISODES,
        evaluation_protocol.FINAL_EPISODES,
    )


class MockEpisodes:
    """Yields predefined episode returns in order."""

    def __init__(self, returns):
        self.returns, self.episode_count = returns, 0

    def run_episodes(self, count):
        self.episode_count += count
        return self.returns[self.episode_count - count : self.episode_count], count

    def evaluate_policy(self, _policy, seeds):
        return EvaluationResult(
            [
                EpisodeResult(episode_return, 1, False, {})
                for episode_return in self.run_episodes(len(seeds))[0].tolist()
            ]
        )


def test_peer_solve_check_matches_rltui_in_result_and_episode_count():
    rng, rltui_evaluator, outcomes = np.random.default_rng(0), make_evaluator(), set()
    for _ in range(200):
        returns = rng.normal(TARGET + rng.normal(0, 3), 10, 500)
        rltui_episodes, peer_episodes = MockEpisodes(returns), MockEpisodes(returns)
        rltui_evaluator._run_episodes = rltui_episodes.evaluate_policy
        is_solved = evaluation_protocol.check_solved(peer_episodes.run_episodes, TARGET)
        assert (is_solved, peer_episodes.episode_count) == (
            rltui_evaluator._check_solved(None, 0, TARGET) is not None,
            rltui_episodes.episode_count,
        )
        outcomes.add((is_solved, peer_episodes.episode_count))
    assert outcomes == {(False, 20), (False, 100), (True, 100), (False, 500), (True, 500)}


@pytest.mark.parametrize(("cap", "is_solved"), [(60, True), (0, False)])
def test_a_peers_policy_that_solves_in_time_is_kept(tmp_path, cap, is_solved):
    policy = GreedyPolicy([(np.float32([[0, 0.1], [0, 0.5], [0, 10], [0, 2]]), np.zeros(2))], "relu")
    job = {"launched": time.monotonic(), "cap": cap, "target": 475, "policy": tmp_path / "policy.json"}
    peer_evaluator = evaluation_protocol.PeerEvaluator(job, 100_000, EpisodeRunner("CartPole-v1", 0))
    assert peer_evaluator.should_stop(2000, lambda: policy)
    assert peer_evaluator.finish_run()["solved"] == job["policy"].exists() == is_solved
    if is_solved:
        assert (
            EpisodeRunner("CartPole-v1", 1).run_episodes(GreedyPolicy.load(job["policy"]), 5)[0].tolist()
            == [500] * 5
        )


@pytest.mark.parametrize(("env", "count"), [("CartPole-v1", 30), ("MountainCar-v0", 101)])
def test_each_episode_is_counted_once_and_runs_to_completion(env, count):
    returns, steps = EpisodeRunner(env, 0).run_episodes(
        lambda observations: np.zeros(len(observations), int), count
    )
    assert len(returns) == count
    assert abs(returns).sum() == steps
    # A constant action ends CartPole in 8 to 11 steps, and always truncates MountainCar.
    assert set(returns) <= {8, 9, 10, 11, -gym.spec(env).max_episode_steps}


def test_speed_cases_are_valid_presets(tmp_path):
    for case in [*cases.build_speed_cases(1), *cases.build_long_cases(1), *cases.build_sustained_cases(1)]:
        config = ConfigDraft(parse_preset(tmp_path / "work.toml", case.jobs["rltui"]["settings"])).to_config()
        assert config.env.backend == ("gymnasium" if "sb3" in case.jobs else "native")


def test_sbx_has_sb3s_settings_in_the_cases_that_it_supports():
    all_cases = [*cases.build_speed_cases(1), *cases.build_long_cases(1)]
    sbx_cases = [case for case in all_cases if "sbx" in case.jobs]
    skipped_names = {case.name for case in all_cases if case not in sbx_cases}
    assert skipped_names == {"a2c-64x64", "a2c-256x256", "a2c-cnn", "ppo-cnn", "ppo-lstm"}
    for case in sbx_cases:
        expected = case.jobs["sb3"]["settings"]
        if case.name == "dqn-cnn":
            expected = expected | {"policy_kwargs": {"net_arch": [256]}}
        assert case.jobs["sbx"]["settings"] == expected


def test_case_names_are_unique_across_parts():
    """The results file is indexed by case name, without the part."""
    all_cases = [*cases.build_speed_cases(1), *cases.build_long_cases(1), *cases.build_sustained_cases(1)]
    assert len({case.name for case in all_cases}) == len(all_cases)


@pytest.mark.parametrize(
    ("intervals", "expected"),
    [([], 0), ([(0, 1), (3, 5)], 3), ([(1, 2), (3, 4), (0, 5)], 5), ([(0, 2), (1, 3)], 3)],
)
def test_overlapping_compile_intervals_are_counted_once(intervals, expected):
    assert measure_union_seconds(intervals) == expected


@pytest.fixture
def results(tmp_path):
    return ResultStore(tmp_path / "results.jsonl")


def add_records(results, case, tool, seconds, solved=(True, True, True), **fields):
    for seed, is_solved in enumerate(solved):
        record = {"part": "solve", "case": case, "tool": tool, "seed": seed, "setup": "a", "run": "noon"}
        record |= {"machine": "", "versions": {}, "at_once": 1, "target": TARGET, "steps": 1000}
        record |= {"solved": is_solved, "seconds": seconds, "training": seconds / 2, "evaluation": 0}
        results.add(record | fields)


def test_mean_excludes_unsolved_peer_cases_and_uses_elapsed_peer_time(results):
    for case, seconds, solved in [
        ("a", 2, [True] * 3),
        ("b", 8, [True, False, False]),
        ("c", 99, [False] * 3),
    ]:
        add_records(results, case, "rltui", 1)
        add_records(results, case, "sb3", seconds, solved)
    text = format_report(ResultStore(results.path))
    assert "(2 of 3 pairs): **4.00x**" in text
    assert "| ≥ 8.00x |" in text
    assert "solved on no seed: `c`" in text
    assert "One run" in text


def test_the_report_says_where_a_peer_had_to_share_its_core(results):
    for case, cpu_utilization in (("a", 0.99), ("b", 0.5)):
        add_records(results, case, "rltui", 1)
        add_records(results, case, "sb3", 10, core_share=cpu_utilization)
    assert "of its core in `b`." in format_report(results)


def test_unsolved_rltui_seeds_count_as_infinite_time(results):
    add_records(results, "a", "rltui", 1, [True, False, False])
    add_records(results, "a", "sb3", 10)
    assert "**0.00x**" in format_report(results)


def test_a_new_setup_replaces_the_old_and_the_report_says_that_runs_are_mixed(results):
    add_records(results, "a", "rltui", 1)
    add_records(results, "a", "sb3", 10)
    add_records(results, "a", "rltui", 5, [True], setup="b", run="night")
    assert "**2.00x**" in format_report(results)
    assert "mix 2 runs" in format_report(results)


@pytest.mark.parametrize(
    ("work", "cell"),
    [({}, "3.00x"), ({"gradient_steps": 49}, "unequal work"), ({"parameters": 899}, "unequal work")],
)
def test_only_equal_work_has_a_ratio(results, work, cell):
    equal = {"part": "speed", "gradient_steps": 50, "parameters": 900, "memory": 1}
    add_records(results, "a", "rltui", 1, **equal | work)
    add_records(results, "a", "sb3", 3, **equal)
    assert f"| {cell} |" in format_report(results)


@pytest.mark.parametrize("part", ["speed", "long"])
def test_report_shows_sbx_beside_sb3_with_and_without_compilation(results, part):
    work = {"part": part, "gradient_steps": 50, "parameters": 900, "memory": 1}
    for case in "ab":
        add_records(results, case, "rltui", 2, **work)
        add_records(results, case, "sb3", 8, **work)
    assert "compilation" not in format_report(results)
    add_records(results, "a", "sbx", 10, compilation=3, **work)
    rows = [line.split(" | ")[:7] for line in format_report(results).splitlines() if line.startswith("| `")]
    assert rows == [
        ["| `a`", "SB3", "1,000", "250", "4.00x", "-", "-"],
        ["| `a`", "SBX", "1,000", "200", "5.00x", "3.0 s", "2.00x"],
        ["| `b`", "SB3", "1,000", "250", "4.00x", "-", "-"],
    ]


@pytest.mark.skipif(sys.platform != "linux", reason="The benchmark runs only on Linux.")
@pytest.mark.parametrize(("seconds", "seeds"), [(59, 10), (61, 3)])
def test_tools_alternate_on_one_core_and_nothing_is_measured_twice(results, monkeypatch, seconds, seeds):
    calls, core = [], min(os.sched_getaffinity(0))

    def run_tool(tool, job):
        calls.append((tool, os.sched_getaffinity(0)))
        return {"solved": True, "seconds": seconds}

    def measure_preset(preset):
        jobs = {"rltui": {"task": "solve", "settings": preset}, "sb3": {"task": "solve"}}
        resumed = session.BenchmarkSession(
            ResultStore(results.path), SimpleNamespace(run=run_tool, versions={}), list(jobs)
        )
        calls.clear()
        resumed.measure("solve", [cases.Case("a", jobs)], 10, [core])
        return calls

    monkeypatch.setattr(session, "run_rltui", lambda job: run_tool("rltui", job))
    monkeypatch.setattr(session, "run_command", lambda *_: "")
    assert measure_preset("first") == [("rltui", {core}), ("sb3", {core})] * seeds
    assert measure_preset("first") == []
    assert measure_preset("retuned") == [("rltui", {core})] * seeds
