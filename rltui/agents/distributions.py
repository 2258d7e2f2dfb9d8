"""Action distributions, whose parameters are the outputs of a policy network.

Sampling takes its random numbers as an argument, so that they come from the agent's seeded generator.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rltui.envs.layout import ActionLayout, Array

# Finite, so that a masked action's p·log p is 0 and not NaN.
MASKED_LOGIT = -1e30
_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


class ActionStatistics(NamedTuple):
    """A policy's outputs for display, each with shape [batch, values] or None."""

    # Of every choice in every discrete dimension.
    probabilities: Tensor | None = None
    # Of each continuous dimension.
    means: Tensor | None = None
    stds: Tensor | None = None


def apply_action_mask(values: Tensor, mask: Tensor | None) -> Tensor:
    """Replace the logits or Q-values of the actions that `mask` does not allow with MASKED_LOGIT."""
    return values if mask is None else torch.where(mask, values, MASKED_LOGIT)


class Categorical(nn.Module):
    """One distribution for Discrete actions, or one per dimension for MultiDiscrete and MultiBinary."""

    def __init__(self, actions: ActionLayout, device: torch.device) -> None:
        super().__init__()
        self.output_size = sum(actions.counts)
        self.is_discrete_space = actions.kind == "discrete"
        # Logits are reshaped to [dimensions, max(actions.counts)], with padding.
        counts = torch.tensor(actions.counts, device=device)
        category_indices = torch.arange(max(actions.counts), device=device)
        self.offsets = counts.cumsum(0) - counts
        self.valid_logit_mask = category_indices < counts[:, None]
        self.logit_indices = (self.offsets[:, None] + category_indices) * self.valid_logit_mask
        self.logits_shape = self.valid_logit_mask.shape[self.is_discrete_space :]

    def sample_noise(self, rng: np.random.Generator, batch_size: int) -> Array:
        return rng.gumbel(size=(batch_size, *self.logits_shape)).astype(np.float32)

    def select_actions(self, outputs: Tensor, mask: Tensor | None, noise: Tensor | None) -> Tensor:
        """Return the most probable actions. With Gumbel `noise`, these are samples from the softmax."""
        logits = self._get_logits(outputs, mask)
        return (logits if noise is None else logits + noise).argmax(-1)

    def evaluate_actions(
        self, outputs: Tensor, mask: Tensor | None, actions: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return log π(a|s), of shape [batch], and the mean entropy."""
        all_log_probs = self._get_logits(outputs, mask).log_softmax(-1)
        log_probs = all_log_probs.gather(-1, actions.unsqueeze(-1)).squeeze(-1)
        entropy = (all_log_probs.exp() * all_log_probs).sum() / -len(actions)
        return log_probs if self.is_discrete_space else log_probs.sum(1), entropy

    def compute_probabilities(self, outputs: Tensor, mask: Tensor | None) -> Tensor:
        """Return one probability for each output."""
        probabilities = self._get_logits(outputs, mask).softmax(-1)
        return probabilities if self.is_discrete_space else probabilities[:, self.valid_logit_mask]

    def compute_statistics(self, outputs: Tensor, mask: Tensor | None) -> ActionStatistics:
        return ActionStatistics(self.compute_probabilities(outputs, mask))

    def encode_actions(self, actions: Tensor) -> Tensor:
        """Return the actions as one-hot inputs for a critic."""
        one_hot = actions.new_zeros(len(actions), self.output_size, dtype=torch.float32)
        return one_hot.scatter_(1, actions.reshape(len(actions), -1) + self.offsets, 1.0)

    def _get_logits(self, outputs: Tensor, mask: Tensor | None) -> Tensor:
        logits = apply_action_mask(outputs, mask)
        if self.is_discrete_space:
            return logits
        table = logits.index_select(1, self.logit_indices.flatten()).unflatten(1, self.logits_shape)
        return apply_action_mask(table, self.valid_logit_mask)


class Gaussian(nn.Module):
    """The outputs give the means. Samples are unbounded: `ActionLayout.to_env` clips what the env gets."""

    def __init__(self, actions: ActionLayout, device: torch.device, log_std: float) -> None:
        super().__init__()
        self.output_size = len(actions.low)
        self.log_std = nn.Parameter(torch.full([self.output_size], log_std, device=device))
        self.is_fully_bounded = bool(actions.bounded_mask.all())
        self.bounded_mask = torch.tensor(actions.bounded_mask, device=device)

    def compute_means(self, outputs: Tensor) -> Tensor:
        """Keep the means within the bounds. Otherwise all samples could clip to the same action."""
        return outputs.tanh() if self.is_fully_bounded else outputs.tanh().where(self.bounded_mask, outputs)

    def sample_noise(self, rng: np.random.Generator, batch_size: int) -> Array:
        return rng.standard_normal((batch_size, self.output_size), np.float32)

    def select_actions(self, outputs: Tensor, mask: Tensor | None, noise: Tensor | None) -> Tensor:
        """Return the means, or with standard normal `noise`, samples."""
        means = self.compute_means(outputs)
        return means if noise is None else means + self.log_std.exp() * noise

    def evaluate_actions(
        self, outputs: Tensor, mask: Tensor | None, actions: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return log π(a|s), of shape [batch], and the entropy."""
        z_scores = (actions - self.compute_means(outputs)) * (-self.log_std).exp()
        log_normalizer = self.log_std.sum() + self.output_size * _LOG_SQRT_2PI
        log_probs = -0.5 * (z_scores * z_scores).sum(1) - log_normalizer
        return log_probs, log_normalizer + 0.5 * self.output_size

    def compute_statistics(self, outputs: Tensor, mask: Tensor | None) -> ActionStatistics:
        return ActionStatistics(None, self.compute_means(outputs), self.log_std.exp().expand_as(outputs))

    def encode_actions(self, actions: Tensor) -> Tensor:
        return actions


class Mixed(nn.Module):
    """A Categorical times a Gaussian. Outputs, noise and actions have the discrete part first."""

    def __init__(self, actions: ActionLayout, device: torch.device, log_std: float) -> None:
        super().__init__()
        self.categorical, self.gaussian = Categorical(actions, device), Gaussian(actions, device, log_std)
        self.output_size = self.categorical.output_size + self.gaussian.output_size

    def sample_noise(self, rng: np.random.Generator, batch_size: int) -> Array:
        gumbel_noise = self.categorical.sample_noise(rng, batch_size).reshape(batch_size, -1)
        return np.concatenate([gumbel_noise, self.gaussian.sample_noise(rng, batch_size)], axis=1)

    def select_actions(self, outputs: Tensor, mask: Tensor | None, noise: Tensor | None) -> Tensor:
        logits, means = self._split(outputs)
        gumbel_noise = normal_noise = None
        if noise is not None:
            gumbel_noise, normal_noise = self._split(noise)
            gumbel_noise = gumbel_noise.reshape(-1, *self.categorical.logits_shape)
        indices = self.categorical.select_actions(logits, mask, gumbel_noise)
        return torch.cat([indices.float(), self.gaussian.select_actions(means, None, normal_noise)], dim=1)

    def evaluate_actions(
        self, outputs: Tensor, mask: Tensor | None, actions: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return log π(a|s), of shape [batch], and the mean entropy."""
        (logits, means), (indices, continuous_values) = self._split(outputs), self._split(actions)
        discrete_log_probs, discrete_entropy = self.categorical.evaluate_actions(logits, mask, indices.long())
        log_probs, entropy = self.gaussian.evaluate_actions(means, None, continuous_values)
        return discrete_log_probs + log_probs, discrete_entropy + entropy

    def compute_statistics(self, outputs: Tensor, mask: Tensor | None) -> ActionStatistics:
        logits, means = self._split(outputs)
        probabilities = self.categorical.compute_probabilities(logits, mask)
        return self.gaussian.compute_statistics(means, None)._replace(probabilities=probabilities)

    def encode_actions(self, actions: Tensor) -> Tensor:
        indices, continuous_values = self._split(actions)
        return torch.cat([self.categorical.encode_actions(indices.long()), continuous_values], dim=1)

    def _split(self, values: Tensor) -> tuple[Tensor, Tensor]:
        return values[:, : -self.gaussian.output_size], values[:, -self.gaussian.output_size :]


def build_distribution(
    actions: ActionLayout, device: torch.device, log_std: float
) -> Categorical | Gaussian | Mixed:
    if not actions.low:
        return Categorical(actions, device)
    return Mixed(actions, device, log_std) if actions.counts else Gaussian(actions, device, log_std)


def sample_squashed_gaussian(means: Tensor, log_stds: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Return a = tanh(u) for u = μ + σ·noise, and log π(a) = log N(u) − Σ log(1 − a²)."""
    samples = means + log_stds.exp() * noise
    # log(1 − tanh² u) = 2·(log 2 − u − softplus(−2u)), which stays finite where tanh u rounds to ±1.
    log_densities = 2 * (samples + F.softplus(-2 * samples)) - log_stds - 0.5 * noise * noise
    return samples.tanh(), log_densities.sum(1) - means.shape[1] * (_LOG_SQRT_2PI + 2 * math.log(2))
