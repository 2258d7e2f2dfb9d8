"""Measures the variance of a policy gradient, for the setting `log_gradient_variance`.

A batch consists of n independent *samples*: its episodes, or the rollouts of its envs. Its policy gradient is

    g = Σ_i g_i,    g_i = Σ_{t in sample i} w_t·∇log π(a_t|s_t),    w_t = −∂loss / ∂log π(a_t|s_t)

so the spread of the g_i estimates the variance of g.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rltui.agents.base import Transitions
from rltui.agents.capture.steps import captured
from rltui.agents.on_policy import FixedRolloutAlgorithm, OnPolicyAlgorithm
from rltui.agents.score_weights import compute_score_weights, preserve_agent_state
from rltui.agents.tensors import to_tensor
from rltui.envs.layout import Array

# Each partition costs a forward and a backward pass, so further samples share the partitions.
MAX_PARTITION_COUNT = 8


class GradientStatistics(NamedTuple):
    # An unbiased estimate of the trace of Cov(g).
    variance: float
    # An estimate of |E g_i|² / E |g_i|². It is NaN if every g_i is 0.
    signal_fraction: float


def log_variance_across_envs(agent: OnPolicyAlgorithm, batch: Any) -> None:
    """For a `batch` that is ordered by time and then by env, and a loss that is a mean over steps."""
    if agent.settings.log_gradient_variance:
        step_count = len(batch.actions)
        env_indices = np.arange(step_count) % agent.task.n_envs
        _log_variance(agent, batch, env_indices, step_count, agent.reward_scaler.scale)


def log_variance_across_episodes(
    agent: OnPolicyAlgorithm, batch: Any, rollout: Transitions, reward_scale: float
) -> None:
    """For a `batch` of the complete episodes in `rollout`, and a loss that is a mean over episodes."""
    if agent.settings.log_gradient_variance:
        # With each env's steps together, an episode starts at each t = 0.
        order, is_first_step = np.argsort(rollout.envs, kind="stable"), rollout.times == 0
        episode_indices = np.empty_like(order)
        episode_indices[order] = is_first_step[order].cumsum() - 1
        _log_variance(agent, batch, episode_indices, int(is_first_step.sum()), reward_scale)


def estimate_gradient_statistics(gradients: Tensor, sample_counts: Tensor) -> GradientStatistics:
    """Row k of `gradients` is the sum of `sample_counts[k]` of the g_i. There must be at least two rows."""
    count = sample_counts.sum()
    mean = gradients.sum(0) / count
    # The between-groups mean square of an analysis of variance, which is unbiased for unequal counts too.
    squared_deviations = (gradients - sample_counts[:, None] * mean).square().sum(1)
    sample_variance = (squared_deviations / sample_counts).sum() / (len(gradients) - 1)
    # E |mean|² = |E g_i|² + sample_variance / n
    signal = mean.square().sum() - sample_variance / count
    return GradientStatistics(float(count * sample_variance), float(signal / (signal + sample_variance)))


def _log_variance(
    agent: OnPolicyAlgorithm, batch: Any, sample_indices: Array, loss_divisor: int, reward_scale: float
) -> None:
    """`sample_indices` has the sample of each row, and `loss_divisor` divides the loss's sum over rows."""
    device, sample_count = agent.task.device, int(sample_indices.max()) + 1
    if sample_count < 2:
        return
    partition_count = min(sample_count, MAX_PARTITION_COUNT)
    with preserve_agent_state(agent):
        weights = compute_score_weights(agent, _copy_batch(batch, device))
        if weights is None:
            return
        gradients = _compute_partition_gradients(agent, batch, weights, sample_indices, partition_count)
    sample_counts = to_tensor(np.bincount(np.arange(sample_count) % partition_count), device)
    variance, signal_fraction = estimate_gradient_statistics(gradients.double(), sample_counts)
    # Normalized advantages do not depend on the reward scale.
    scale = loss_divisor if agent.settings.normalize_advantage else loss_divisor / reward_scale
    metrics = {
        "gradient_variance": variance,
        "gradient_variance_per_step": variance * scale * scale / len(sample_indices),
        "gradient_signal_fraction": signal_fraction,
    }
    for name, value in zip(metrics, torch.tensor([*metrics.values()], device=device), strict=True):
        # A value that is not finite would end the run.
        if math.isfinite(value):
            agent.metrics.record(**{name: value})


def _compute_partition_gradients(
    agent: OnPolicyAlgorithm, batch: Any, weights: Tensor, sample_indices: Array, partition_count: int
) -> Tensor:
    """Return the sum of the g_i of each partition, with shape [partitions, parameters]."""
    batch, gradients = _copy_batch(batch, agent.task.device), []
    # Episodes vary in length, so their graphs would not be reused.
    has_fixed_shapes = isinstance(agent, FixedRolloutAlgorithm)
    compute_gradient = captured(_compute_policy_gradient) if has_fixed_shapes else _compute_policy_gradient
    for index in range(partition_count):
        rows = to_tensor(np.flatnonzero(sample_indices % partition_count == index), agent.task.device)
        arguments = [batch.observations[rows], batch.actions[rows], weights[rows]]
        if getattr(batch, "states", None) is not None:
            arguments += [batch.states[index::partition_count], batch.times[rows]]
        gradients.append(compute_gradient(agent, *arguments))
    return torch.stack(gradients)


def _compute_policy_gradient(
    agent: OnPolicyAlgorithm,
    observations: Tensor,
    actions: Tensor,
    weights: Tensor,
    states: Tensor | None = None,
    times: Tensor | None = None,
) -> Tensor:
    """Return Σ w_t·∇log π(a_t|s_t) as a vector. `states` and `times` are for a recurrent policy."""
    inputs, _ = agent.policy.apply_lstm(agent.policy.inputs(observations), states, times)
    log_probs, _ = agent.policy.score(inputs, actions)
    parameters = [parameter for parameter in agent.optimizer.parameters if parameter.requires_grad]
    gradients = torch.autograd.grad((weights * log_probs).sum(), parameters, materialize_grads=True)
    return torch.cat([gradient.reshape(-1) for gradient in gradients])


def _copy_batch(batch: Any, device: torch.device) -> Any:
    """Return a copy as tensors, since a user's loss may modify its batch in place."""
    return batch._make(None if column is None else to_tensor(column, device) for column in batch)
