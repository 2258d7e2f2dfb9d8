"""Proximal policy optimization (Schulman et al. 2017): several epochs on each of A2C's rollouts.

policy loss = −mean min(ρ·A, clip(ρ, 1−ε, 1+ε)·A),    ρ = π(a|s) / π_old(a|s)
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from rltui.agents.a2c import A2C
from rltui.agents.base import Transitions
from rltui.agents.capture.steps import captured
from rltui.agents.gradient_variance import log_variance_across_envs
from rltui.agents.on_policy import RolloutBatch
from rltui.config.on_policy_settings import PPOSettings


class PPOBatch(NamedTuple):
    observations: Tensor
    actions: Tensor
    # log π_old(a|s), under the policy that collected the rollout.
    old_log_probs: Tensor
    advantages: Tensor
    returns: Tensor
    # For a recurrent policy, as in `RolloutBatch`.
    times: Tensor | None = None
    states: Tensor | None = None


class PPO(A2C):
    Settings = PPOSettings
    settings: PPOSettings

    def learn(self, rollout: Transitions) -> None:
        target_kl = self.settings.target_kl
        batch = self.evaluate_rollout(self.make_batch(rollout))
        log_variance_across_envs(self, batch)
        for index, minibatch in enumerate(self.sample_minibatches(batch)):
            if target_kl and index and self.measure_kl(minibatch).item() > 1.5 * target_kl:
                break
            self.take_gradient_step(minibatch)

    def compute_loss(self, batch: PPOBatch) -> Tensor:
        log_probs, entropy, values = self.evaluate_actions(batch)
        log_ratios = log_probs - batch.old_log_probs
        ratios = log_ratios.exp()
        clip_range = self.get_scheduled(self.settings.clip_range)
        clipped_ratios = ratios.clamp(1 - clip_range, 1 + clip_range)
        policy_loss = -torch.minimum(ratios * batch.advantages, clipped_ratios * batch.advantages).mean()
        value_loss = self.compute_value_loss(self.critic, values, batch.returns)
        loss = self.combine_losses(policy_loss, value_loss, entropy)
        clip_fraction = (clipped_ratios != ratios).float().mean()
        self.metrics.record(approx_kl=estimate_kl(log_ratios.detach()), clip_fraction=clip_fraction)
        return loss

    @captured
    @torch.no_grad()
    def evaluate_rollout(self, batch: RolloutBatch[Tensor]) -> PPOBatch:
        log_probs, _, values = self.evaluate_actions(batch)
        advantages, returns = self.compute_targets(batch, values)
        times = None if batch.states is None else batch.times
        return PPOBatch(
            batch.observations, batch.actions, log_probs, advantages, returns, times, batch.states
        )

    def sample_minibatches(self, batch: PPOBatch) -> Iterator[PPOBatch]:
        """Shuffle single steps or, for a recurrent policy, the whole sequences of the envs."""
        sequence_count = len(batch.actions if batch.states is None else batch.states)
        sequences_per_minibatch = max(self.settings.batch_size * sequence_count // len(batch.actions), 1)
        for _ in range(self.settings.n_epochs):
            if sequences_per_minibatch >= sequence_count:
                yield batch
                continue
            for indices in self.tensor(self.rng.permutation(sequence_count)).split(sequences_per_minibatch):
                yield PPOBatch._make(select_sequences(column, indices, sequence_count) for column in batch)

    @captured
    @torch.no_grad()
    def measure_kl(self, batch: PPOBatch) -> Tensor:
        inputs, _ = self.policy.apply_lstm(self.policy.inputs(batch.observations), batch.states, batch.times)
        log_probs, _ = self.policy.score(inputs, batch.actions)
        return estimate_kl(log_probs - batch.old_log_probs)


def estimate_kl(log_ratios: Tensor) -> Tensor:
    """Return mean(ρ − 1 − log ρ), which estimates the KL divergence from π_old to π."""
    return (log_ratios.expm1() - log_ratios).mean()


def select_sequences(column: Tensor | None, indices: Tensor, sequence_count: int) -> Tensor | None:
    """Select rows of `column`, which is ordered by time and then by sequence, and keep that order."""
    if column is None:
        return None
    if column.shape[0] == sequence_count:
        return column.index_select(0, indices)
    return column.unflatten(0, (-1, sequence_count)).index_select(1, indices).flatten(0, 1)
