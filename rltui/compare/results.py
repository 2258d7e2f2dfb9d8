"""An arm's results, aggregated over its seeds."""

import math
from dataclasses import dataclass, replace

from rltui.compare.arms import ComparisonArm
from rltui.compare.baselines import Baseline
from rltui.compare.statistics import (
    Estimate,
    estimate_interquartile_mean,
    estimate_mean,
    estimate_mean_return,
    estimate_median,
    estimate_proportion,
)
from rltui.runs.models import LIVE_STATUSES


@dataclass(frozen=True)
class ArmResult:
    """An arm's aggregate results. A run without a result is penalized, never excluded."""

    # One for each seed. Empty while any run is live, or if none has a final score.
    final_scores: list[float]
    final_return: Estimate | None
    # Runs imputed with the arm's lowest return and no success, which makes the estimates conservative.
    imputed_count: int
    success_rate: Estimate | None
    # None without a target.
    solved_count: int | None = None
    # Medians over all seeds, with those that have not solved as infinite.
    steps_to_solve: Estimate | None = None
    seconds_to_solve: Estimate | None = None


def compute_arm_result(arm: ComparisonArm) -> ArmResult:
    final_scores = _collect_final_scores(arm)
    result = ArmResult(
        final_scores,
        _estimate_final_return(arm, final_scores) if final_scores else None,
        imputed_count=sum(arm_run.final_score is None for arm_run in arm.runs),
        success_rate=_estimate_success_rate(arm) if final_scores else None,
    )
    if all(snapshot.state.target_return is None for snapshot in arm.run_snapshots):
        return result
    states = [snapshot.state for snapshot in arm.run_snapshots if snapshot.state.solved_at_step is not None]
    unsolved = [math.inf] * (len(arm.runs) - len(states))
    return replace(
        result,
        solved_count=len(states),
        steps_to_solve=estimate_median([*(state.solved_at_step or 0 for state in states), *unsolved]),
        seconds_to_solve=estimate_median([*(state.solved_at_seconds or 0 for state in states), *unsolved]),
    )


def estimate_baseline_return(baseline: Baseline) -> Estimate:
    return estimate_mean_return(baseline.mean, baseline.std, baseline.episodes)


def _collect_final_scores(arm: ComparisonArm) -> list[float]:
    scores = [arm_run.final_score for arm_run in arm.runs]
    if all(score is None for score in scores) or any(arm_run.status in LIVE_STATUSES for arm_run in arm.runs):
        return []
    lowest_return = arm.lowest_return
    return [lowest_return if score is None else score for score in scores]


def _estimate_final_return(arm: ComparisonArm, final_scores: list[float]) -> Estimate:
    if len(final_scores) > 1:
        return estimate_interquartile_mean(final_scores)
    state = arm.run_snapshots[0].state
    return estimate_mean_return(final_scores[0], state.best_eval_std, state.best_eval_episodes or 0)


def _estimate_success_rate(arm: ComparisonArm) -> Estimate | None:
    rates = [arm_run.success for arm_run in arm.runs]
    if not any(rates):
        return None
    if len(rates) == 1 and rates[0]:
        return estimate_proportion(*rates[0])
    return estimate_mean([rate.fraction if rate else 0 for rate in rates])
