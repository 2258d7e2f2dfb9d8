"""The base class of SAC and TD3: an actor for continuous actions, and two critics with Polyak targets.

critic loss = mean (Q_i(s, a) − y)²,    y = Σ_{j<n} γ^j r_{t+j} + γ^n V_target(s_{t+n})
"""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from rltui.agents.base import Task, Transitions
from rltui.agents.capture.steps import captured, read_host_value
from rltui.agents.networks import Network
from rltui.agents.off_policy import OffPolicyAlgorithm
from rltui.agents.optimizer import Optimizer, TargetUpdater
from rltui.agents.policies import NetworkPolicy
from rltui.agents.preprocessing import Inputs
from rltui.agents.replay_buffer import ReplayBatch
from rltui.config.off_policy_settings import TwinCriticSettings
from rltui.envs.layout import Array


class TwinCriticAlgorithm(OffPolicyAlgorithm):
    stored_attributes: ClassVar = {
        "critic": "critic",
        "critic_optimizer": "critic_optimizer",
        "target_critic": "target_critic",
        "critic_steps": "critic_step_count",
        "noise": "exploration_noise",
    }
    unsaved: ClassVar[tuple[str, ...]] = ("target_critic_updater",)
    policy_class: ClassVar[type[NetworkPolicy]]
    settings: TwinCriticSettings
    policy: NetworkPolicy

    def __init__(self, settings: TwinCriticSettings, task: Task) -> None:
        super().__init__(settings, task)
        self.policy = self.policy_class(settings, task.layout, task.device)
        self.optimizer = Optimizer(self.policy.parameters(), settings)
        self.critic, self.target_critic = self._build_critic(), self._build_critic().eval()
        self.critic_optimizer = Optimizer(self.critic.parameters(), settings)
        self.target_critic_updater = TargetUpdater(self.target_critic, self.critic, self.critic_optimizer)
        self.critic_step_count = 0
        # Standard normal, with a row for each env. A step uses it, and then `observe` replaces it.
        self.exploration_noise = self._sample_normal(task.n_envs)

    @abstractmethod
    def select_noisy_actions(self, observations: Array, noise: Array) -> Array:
        """Return the exploring actions that the standard normal `noise` determines."""

    @abstractmethod
    def compute_next_values(self, next_inputs: Inputs) -> Tensor:
        """Return V_target(s')."""

    @abstractmethod
    def compute_actor_loss(self, batch: ReplayBatch[Tensor]) -> Tensor:
        """Return the actor's loss, as a scalar. Override it to change that loss."""

    @abstractmethod
    def take_actor_step(self, batch: ReplayBatch[Tensor]) -> None: ...

    def act(self, observations: Array) -> Array:
        if self.steps < self.settings.learning_starts:
            # erf makes the noise uniform on (−1, 1), and keeps it correlated in time.
            return torch.from_numpy(self.exploration_noise / math.sqrt(2)).erf().numpy()
        return self.select_noisy_actions(observations, self.exploration_noise)

    def observe(self, transitions: Transitions) -> None:
        super().observe(transitions)
        noise = self._sample_normal(self.task.n_envs)
        if correlation := self.settings.noise_correlation:
            # This mixture is standard normal again.
            correlated = correlation * self.exploration_noise + math.sqrt(1 - correlation**2) * noise
            noise = np.where(transitions.ended[:, None], noise, correlated)
        self.exploration_noise = noise

    def learn_from_replay(self) -> None:
        batch = self.sample_batch()
        self.take_critic_step(batch)
        self.critic_step_count += 1
        if self.critic_step_count % self.settings.policy_delay == 0:
            self.take_actor_step(batch)

    @captured
    def take_critic_step(self, batch: ReplayBatch[Tensor]) -> None:
        self.update_critic(self.compute_loss(batch))

    def compute_loss(self, batch: ReplayBatch[Tensor]) -> Tensor:
        """Return the critics' loss."""
        with torch.no_grad():
            next_values = self.compute_next_values(self.policy.inputs(batch.next_observations))
            targets = batch.rewards + batch.discounts * next_values
        q_values = self.critic(self.policy.inputs(batch.observations), batch.actions).squeeze(2)
        self.metrics.record(mean_q=q_values.mean())
        return F.mse_loss(q_values, targets.expand_as(q_values))

    def update_actor(self, loss: Tensor, other_optimizers: Sequence[Optimizer] = ()) -> None:
        optimizers = [self.optimizer, *other_optimizers]
        parameters = [weights for optimizer in optimizers for weights in optimizer.parameters]
        for optimizer in optimizers:
            optimizer.zero_grad()
        # The gradient flows through the critics, but their weights need none.
        loss.backward(inputs=[weights for weights in parameters if weights.requires_grad])
        learning_rate = self.get_scheduled(self.settings.learning_rate)
        grad_norm, *_ = [optimizer.apply_gradients(learning_rate) for optimizer in optimizers]
        self.metrics.record(grad_norm=grad_norm)

    def sample_step_noise(self, inputs: Inputs) -> Tensor:
        """Return standard normal noise with the shape of a batch of actions, for a captured step."""
        batch_size = len(inputs.vector)
        return read_host_value(lambda: self._sample_normal(batch_size), self.task.device)

    @torch.no_grad()
    def predict_values(self, observations: Array, states: Array | None = None) -> Tensor:
        """Return the lower Q-value of the greedy action."""
        inputs = self.policy.inputs(observations)
        return self.critic(inputs, self.policy.select_actions(inputs)).amin(0).squeeze(1)

    def _sample_normal(self, batch_size: int) -> Array:
        return self.rng.standard_normal((batch_size, self.task.layout.actions.size), np.float32)

    def _build_critic(self) -> Network:
        """Return both critics as one network, whose output has shape [2, batch, 1]."""
        return Network(
            self.policy.inputs,
            1,
            self.settings,
            "vf",
            output_gain=0.1,
            extra_input_size=self.task.layout.actions.size,
            ensemble_size=2,
            has_layer_norm=self.settings.critic_layer_norm,
        )
