"""REINFORCE (Williams 1992), on batches of N complete episodes.

    loss = −(1/N) Σ_i Σ_t [(G_t − b)·log π(a_t|s_t) + ent_coef·entropy]

The batch size varies, so the updates are not captured.
"""

from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rltui.agents.base import Task, Transitions
from rltui.agents.gradient_variance import log_variance_across_episodes
from rltui.agents.networks import Network
from rltui.agents.on_policy import OnPolicyAlgorithm
from rltui.agents.optimizer import Optimizer
from rltui.agents.returns import compute_explained_variance, compute_returns
from rltui.agents.tensors import to_array, to_tensor
from rltui.config.agent_settings import AgentSettings
from rltui.config.on_policy_settings import ReinforceSettings
from rltui.envs.layout import Array


class EpisodeBatch(NamedTuple):
    """Every step of `n_episodes` complete episodes."""

    observations: Tensor
    actions: Tensor
    # G_t, or the episode's G_0, times the reward scale.
    returns: Tensor
    # The step's index t within its episode.
    times: Tensor


class Reinforce(OnPolicyAlgorithm):
    Settings = ReinforceSettings
    stored_attributes: ClassVar = {
        "average_return": "average_return",
        "scale": "reward_scale",
        "playing": "active_envs",
        "to_begin": "unstarted_episode_count",
    }
    settings: ReinforceSettings
    critic: Network
    # The envs that are in one of the batch's episodes, and the number of its episodes yet to start.
    active_envs: Array
    unstarted_episode_count: int

    def __init__(self, settings: ReinforceSettings, task: Task) -> None:
        super().__init__(settings, task)
        if settings.baseline == "learned":
            self.critic = Network(self.policy.inputs, 1, settings, "vf", output_gain=0)
            self.critic_optimizer = Optimizer(self.critic.parameters(), settings)
        self.average_return: float | None = None
        # `reward_scale` is computed from earlier batches only, so that the gradient is unbiased.
        self.reward_scale = self.reward_scaler.scale
        self._start_batch()

    def learn(self, rollout: Transitions) -> None:
        self._start_batch()
        returns = self.compute_returns(rollout)
        observations = to_tensor(rollout.observations, self.task.device)
        columns = map(self.tensor, (rollout.actions, self.reward_scale * returns, rollout.times))
        batch = EpisodeBatch(observations, *columns)
        log_variance_across_episodes(self, batch, rollout, self.reward_scale)
        self.update_actor(self.compute_loss(batch))
        # Only after the actor's update: a baseline fitted on this batch would bias its gradient.
        self.reward_scale = self.reward_scaler.scale
        self.fit_baseline(observations, returns)

    def compute_loss(self, batch: EpisodeBatch) -> Tensor:
        """Return the actor's loss."""
        baseline = self.predict_values(batch.observations)
        weights = self.compute_gradient_weights(batch.returns - baseline, batch.times)
        log_probs, entropy = self.policy.score(self.policy.inputs(batch.observations), batch.actions)
        policy_loss = -(weights * log_probs).sum() / self.settings.n_episodes
        self.metrics.record(policy_loss=policy_loss, entropy=entropy)
        if self.settings.baseline == "learned":
            self.metrics.record(explained_variance=compute_explained_variance(baseline, batch.returns))
        mean_episode_length = len(weights) / self.settings.n_episodes
        return policy_loss - self.now(self.settings.ent_coef) * mean_episode_length * entropy

    def compute_returns(self, rollout: Transitions) -> Array:
        """Return G_t for each step, or its episode's G_0, without reward scaling."""
        # With each env's steps together, an episode ends where the next one starts, at t = 0.
        order = np.argsort(rollout.envs, kind="stable")
        rewards, ended = torch.from_numpy(rollout.rewards[order]), torch.from_numpy(rollout.ended[order])
        returns = np.empty(len(order))
        ordered_returns = to_array(compute_returns(rewards.double(), ended, self.settings.gamma))
        if self.settings.returns == "whole-episode":
            ordered_returns = ordered_returns[np.arange(len(order)) - rollout.times[order]]
        returns[order] = ordered_returns
        return returns

    @torch.no_grad()
    def predict_values(self, observations: Array | Tensor, states: None = None) -> Tensor:
        """Return the baseline b(s), in scaled rewards."""
        if self.settings.baseline == "learned":
            return self.critic(self.policy.inputs(observations)).squeeze(1)
        return self.tensor(np.full(len(observations), self.reward_scale * (self.average_return or 0.0)))

    def fit_baseline(self, observations: Tensor, returns: Array) -> None:
        settings = self.settings
        if settings.baseline == "learned":
            inputs, targets = self.policy.inputs(observations), self.tensor(self.reward_scale * returns)
            for _ in range(settings.critic_steps):
                values = self.critic(inputs).squeeze(1)
                self.update_critic(self.compute_value_loss(self.critic.head, values, targets))
        elif settings.baseline == "moving-average":
            mean = float(returns.mean())
            previous = mean if self.average_return is None else self.average_return
            self.average_return = previous + settings.baseline_rate * (mean - previous)

    @classmethod
    def get_max_episode_steps(cls, settings: AgentSettings) -> int | None:
        assert isinstance(settings, ReinforceSettings)
        return settings.episode_cap

    def get_active_envs(self) -> Array:
        """The batch is the first N episodes to start. The first N to end would favor short ones."""
        return self.active_envs

    def observe(self, transitions: Transitions) -> None:
        super().observe(transitions)
        ended_rows = transitions.ended.nonzero()[0]
        if len(ended_rows):
            self.active_envs = np.delete(self.active_envs, ended_rows[self.unstarted_episode_count :])
            self.unstarted_episode_count = max(self.unstarted_episode_count - len(ended_rows), 0)

    def is_rollout_complete(self) -> bool:
        return len(self.active_envs) == 0

    def abandon_episodes(self) -> None:
        # Keeping the finished episodes would favor short ones.
        self.rollout_buffer.clear()
        self._start_batch()

    def _start_batch(self) -> None:
        self.active_envs = np.arange(min(self.settings.n_episodes, self.task.n_envs))
        self.unstarted_episode_count = self.settings.n_episodes - len(self.active_envs)
