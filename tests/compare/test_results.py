"""Success rates and probabilities of improvement."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from rltui.compare.statistics import estimate_mean, estimate_probability_of_improvement, estimate_proportion
from rltui.compare.table import ComparisonTable

SCORES = st.lists(st.integers(0, 6), min_size=2, max_size=12)


def get_column(table, heading):
    return [row[table.headings.index(heading)] for row in table.format_rows()]


@given(SCORES, SCORES)
def test_probability_of_improvement_is_the_normalized_mann_whitney_statistic(x, y):
    value, low, high = estimate_probability_of_improvement(x, y)
    assert value == pytest.approx(stats.mannwhitneyu(x, y, method="asymptotic").statistic / len(x) / len(y))
    assert 0 <= low <= value <= high <= 1
    assert estimate_probability_of_improvement(x[::-1], y[::-1]) == (value, low, high)


def test_bootstrap_intervals_match_scipy():
    rng = np.random.default_rng(0)
    x, y = rng.normal(0.5, 1, 30), rng.normal(0, 1, 12)

    def compute_probability(x, y, axis):
        return (x[..., :, None] > y[..., None, :]).mean(axis=(-2, -1))

    for estimate, samples, statistic in [
        (estimate_probability_of_improvement(x, y), (x, y), compute_probability),
        (estimate_mean(x), (x,), np.mean),
    ]:
        expected = stats.bootstrap(samples, statistic, method="percentile", rng=rng).confidence_interval
        assert estimate[1:] == pytest.approx(expected, abs=0.025)


@given(st.integers(1, 200).flatmap(lambda count: st.tuples(st.integers(0, count), st.just(count))))
def test_proportion_interval_is_the_wilson_interval(counts):
    successes, count = counts
    expected = stats.binomtest(successes, count).proportion_ci(method="wilson")
    assert estimate_proportion(successes / count, count)[1:] == pytest.approx(expected, abs=1e-12)


def test_arms_are_compared_with_reference_only_across_seeds_of_one_task(stored_runs, load_arms):
    arms = {
        "single": stored_runs.create_seed_runs("single", [500]),
        "low": stored_runs.create_seed_runs("low", [100, 200]),
        "high": stored_runs.create_seed_runs("high", [200, 300]),
        "other task": stored_runs.create_seed_runs("other", [1, 2], settings={"env.kwargs": {"size": 2}}),
    }
    arms = load_arms(stored_runs.create_group("g", arms))
    assert get_column(ComparisonTable(arms), "P(better)") == ["-", "reference", "0.88 [0.50, 1.00]", "-"]
    assert get_column(ComparisonTable(arms, arms[2]), "P(better)")[1:3] == ["0.12 [0.00, 0.50]", "reference"]
    assert "P(better)" not in ComparisonTable(arms[:2]).headings
    result = ComparisonTable(arms).as_json()
    assert (result["reference"], result["arms"][2]["probability_better"]["value"]) == ("low", 0.875)


def test_success_rate_averages_last_evaluations_and_counts_failed_seed_as_zero(stored_runs, load_arms):
    runs = stored_runs.create_seed_runs("a", [300, 300, 300])
    for run, rate in zip(runs, (1, 0.5, 1), strict=True):
        rows = [{"step": 1, "info/is_success": 0.1}, {"step": 2, "info/is_success": rate}]
        stored_runs.append_history(run, "evaluations", rows)
    stored_runs.update_state(runs[2], status="failed")
    table = ComparisonTable(load_arms(stored_runs.create_group("g", {"a": runs})))
    assert get_column(table, "success") == ["50% [0%, 100%]*"]
    assert [run["success_rate"] for run in table.as_json()["arms"][0]["runs"]] == [1, 0.5, None]


@pytest.mark.parametrize(
    ("last_metrics", "expected"),
    [
        ({"info/success": 0.75, "info/success/sum": 9}, "75% [53%, 89%]"),
        # The env sets the key only on success: in 5 of the 20 episodes, and then in none.
        ({"info/success": 1, "info/success/sum": 0.25}, "25% [11%, 47%]"),
        ({}, "0% [0%, 16%]"),
        # A count, not a rate.
        ({"info/success": 3}, None),
    ],
)
def test_success_rate_of_one_run_has_an_interval_across_episodes(
    stored_runs, load_arms, last_metrics, expected
):
    run = stored_runs.create_evaluated_run("a", 300)
    rows = [{"step": 1, "info/success": 1}, {"step": 2, "episodes": 20, **last_metrics}]
    stored_runs.append_history(run, "evaluations", rows)
    table = ComparisonTable(load_arms(run))
    assert dict(zip(table.headings, table.format_rows()[0], strict=True)).get("success") == expected
