"""Runs evaluation episodes and aggregates their results."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from rltui.agents.metrics import compute_mean_metrics
from rltui.agents.policies import Policy
from rltui.envs.resumable import EpisodeResult
from rltui.envs.vector.base import EnvBatch


@dataclass(frozen=True)
class EvaluationResult:
    episodes: list[EpisodeResult]

    def __add__(self, other: Self) -> EvaluationResult:
        return EvaluationResult(self.episodes + other.episodes)

    @property
    def returns(self) -> list[float]:
        return [episode.episode_return for episode in self.episodes]

    @property
    def mean(self) -> float:
        return statistics.fmean(self.returns)

    @property
    def std(self) -> float:
        """The sample standard deviation of the returns, or 0 for a single episode."""
        return statistics.stdev(self.returns) if len(self.episodes) > 1 else 0.0

    @property
    def standard_error(self) -> float:
        return self.std / math.sqrt(len(self.episodes))

    @property
    def step_count(self) -> int:
        return sum(episode.length for episode in self.episodes)

    @property
    def truncated_episode_count(self) -> int:
        return sum(episode.reached_max_steps for episode in self.episodes)

    @property
    def metrics(self) -> dict[str, float]:
        """Each metric's mean over the episodes that report it. A missing "/sum" aggregate counts as 0."""
        episode_metrics = [episode.metrics for episode in self.episodes]
        means = compute_mean_metrics(episode_metrics)
        for name in means:
            if name.endswith("/sum") and f"{name.removesuffix('sum')}max" in means:
                means[name] = sum(metrics.get(name, 0.0) for metrics in episode_metrics) / len(self.episodes)
        return means


def evaluate_policy(
    env_batch: EnvBatch,
    policy: Policy,
    seeds: Sequence[int],
    poll: Callable[[], None] = lambda: None,
    rng: np.random.Generator | None = None,
) -> EvaluationResult:
    """Run one episode per seed, in order. All run to completion, which avoids a bias toward short ones.

    The actions are greedy unless `rng` is given.
    """
    envs = list(range(min(env_batch.size, len(seeds))))
    # By env index, the index of its current episode.
    episode_indices = dict(zip(envs, envs, strict=True))
    started_count = len(envs)
    results: dict[int, EpisodeResult] = {}
    rows, states = env_batch.reset(envs, seeds[:started_count]), policy.allocate_states(len(envs))
    while envs:
        poll()
        actions, states = policy.act_with_states(rows, states, rng)
        step = env_batch.step(envs, actions)
        rows = step.observations
        for row_index, episode in step.episodes.items():
            env = envs[row_index]
            results[episode_indices.pop(env)] = episode
            if started_count < len(seeds):
                rows[row_index] = env_batch.reset([env], [seeds[started_count]])[0]
                states[row_index] = 0
                episode_indices[env], started_count = started_count, started_count + 1
        if len(episode_indices) < len(envs):
            is_running = np.array([env in episode_indices for env in envs])
            rows, states = rows[is_running], states[is_running]
            envs = [env for env in envs if env in episode_indices]
    return EvaluationResult([results[index] for index in range(len(seeds))])


def format_truncation_warning(result: EvaluationResult, max_steps: int | None) -> str:
    return (
        f"Evaluation truncated {result.truncated_episode_count} of {len(result.episodes)} episodes "
        f"at {max_steps:,} steps. Raise run.eval_episode_cap to allow longer episodes."
    )
