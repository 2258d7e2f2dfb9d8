"""Soft actor-critic (Haarnoja et al. 2018), with a learned entropy coefficient α.

V_target(s') = min_i Q_target,i(s', a') − α·log π(a'|s'),    a' ~ π(·|s')
actor loss   = mean [α·log π(a|s) − min_i Q_i(s, a)],        a ~ π(·|s), reparameterized
α loss       = (entropy − target_entropy)·log α
"""

import math
from typing import ClassVar

import torch
from torch import Tensor, nn

from rltui.agents.base import Task
from rltui.agents.capture.steps import captured
from rltui.agents.continuous_policies import SquashedGaussianPolicy
from rltui.agents.optimizer import Optimizer
from rltui.agents.preprocessing import Inputs
from rltui.agents.replay_buffer import ReplayBatch
from rltui.agents.twin_critic import TwinCriticAlgorithm
from rltui.config.off_policy_settings import SACSettings
from rltui.envs.layout import Array

# Scaled returns are within ±10, so a step's reward is about 0.1 at most.
INITIAL_ALPHA = 0.02


class SAC(TwinCriticAlgorithm):
    Settings = SACSettings
    stored_attributes: ClassVar = {"log_alpha": "log_alpha", "alpha_optimizer": "alpha_optimizer"}
    policy_class = SquashedGaussianPolicy
    settings: SACSettings
    policy: SquashedGaussianPolicy

    def __init__(self, settings: SACSettings, task: Task) -> None:
        super().__init__(settings, task)
        # A module, so that forks copy it with the networks.
        self.log_alpha = nn.ParameterList([torch.tensor(math.log(INITIAL_ALPHA), device=task.device)])
        self.alpha_optimizer = Optimizer(self.log_alpha.parameters(), settings)

    def get_alpha(self) -> Tensor:
        if self.settings.ent_coef is None:
            return self.log_alpha[0].detach().exp()
        return self.get_scheduled(self.settings.ent_coef)

    def select_noisy_actions(self, observations: Array, noise: Array) -> Array:
        return self.policy.act_with_noise(observations, noise)

    def compute_next_values(self, next_inputs: Inputs) -> Tensor:
        actions, log_probs = self.policy.sample_actions(next_inputs, self.sample_step_noise(next_inputs))
        q_values = self.target_critic(next_inputs, actions).amin(0).squeeze(1)
        return q_values - self.get_alpha() * log_probs

    def compute_actor_loss(self, batch: ReplayBatch[Tensor]) -> Tensor:
        inputs = self.policy.inputs(batch.observations)
        actions, log_probs = self.policy.sample_actions(inputs, self.sample_step_noise(inputs))
        q_values = self.critic(inputs, actions).min(0).values.squeeze(1)
        alpha, entropy = self.get_alpha(), -log_probs.detach().mean()
        loss = (alpha * log_probs - q_values).mean()
        self.metrics.record(policy_loss=loss, entropy=entropy, ent_coef=alpha)
        return loss + self.compute_alpha_loss(entropy) if self.settings.ent_coef is None else loss

    def compute_alpha_loss(self, entropy: Tensor) -> Tensor:
        """Its gradient lowers α while the entropy is above its target, and otherwise raises it."""
        target_entropy = self.settings.target_entropy
        if target_entropy is None:
            target_entropy = -self.task.layout.actions.size
        return self.log_alpha[0] * (entropy - target_entropy)

    @captured
    def take_critic_step(self, batch: ReplayBatch[Tensor]) -> None:
        super().take_critic_step(batch)
        self.target_critic_updater.update(self.settings.tau)

    @captured
    def take_actor_step(self, batch: ReplayBatch[Tensor]) -> None:
        """One backward pass gives the gradients of the actor and of α."""
        learns_alpha = self.settings.ent_coef is None
        self.update_actor(self.compute_actor_loss(batch), [self.alpha_optimizer] if learns_alpha else [])
