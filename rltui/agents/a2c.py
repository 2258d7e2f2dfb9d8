"""Advantage actor-critic (Mnih et al. 2016), with generalized advantage estimation.

loss = −mean A_t·log π(a_t|s_t) − ent_coef·entropy + vf_coef·mean (V(s_t) − G_t)²,    G_t = A_t + V(s_t)
"""

from typing import Any, ClassVar

import torch
from torch import Tensor

from rltui.agents.base import Task, Transitions
from rltui.agents.capture.steps import captured
from rltui.agents.gradient_variance import log_variance_across_envs
from rltui.agents.networks import MLP, encode_in_chunks
from rltui.agents.on_policy import FixedRolloutAlgorithm, RolloutBatch
from rltui.agents.optimizer import Optimizer
from rltui.agents.returns import compute_explained_variance, compute_gae
from rltui.config.on_policy_settings import A2CSettings, AdvantageSettings


class A2C(FixedRolloutAlgorithm):
    Settings: ClassVar[type[AdvantageSettings]] = A2CSettings
    settings: AdvantageSettings
    critic: MLP

    def __init__(self, settings: AdvantageSettings, task: Task) -> None:
        super().__init__(settings, task)
        # The critic has its own layers, but shares the actor's encoder and LSTM.
        sizes = [self.policy.network.encoder.output_size, *settings.get_layer_sizes("vf"), 1]
        self.critic = MLP(sizes, settings, output_gain=0).to(task.device)
        self.critic_optimizer = Optimizer(self.critic.parameters(), settings)

    def learn(self, rollout: Transitions) -> None:
        batch = self.make_batch(rollout)
        log_variance_across_envs(self, batch)
        self.take_gradient_step(batch)

    @captured
    def take_gradient_step(self, batch: Any) -> None:
        """One backward pass gives the gradients of actor and critic, which have separate learning rates."""
        self.critic_optimizer.zero_grad()
        self.update_actor(self.compute_loss(batch))
        self.critic_optimizer.apply_gradients(self.get_scheduled(self.settings.critic_learning_rate))

    def compute_loss(self, batch: RolloutBatch[Tensor]) -> Tensor:
        log_probs, entropy, values = self.evaluate_actions(batch)
        weights, returns = self.compute_targets(batch, values.detach())
        policy_loss = -(weights * log_probs).mean()
        value_loss = self.compute_value_loss(self.critic, values, returns)
        return self.combine_losses(policy_loss, value_loss, entropy)

    def combine_losses(self, policy_loss: Tensor, value_loss: Tensor, entropy: Tensor) -> Tensor:
        self.metrics.record(policy_loss=policy_loss, value_loss=value_loss, entropy=entropy)
        ent_coef = self.get_scheduled(self.settings.ent_coef)
        return policy_loss - ent_coef * entropy + self.settings.vf_coef * value_loss

    def evaluate_actions(self, batch: Any) -> tuple[Tensor, Tensor, Tensor]:
        """Return log π(a|s), the mean entropy and V(s)."""
        features, mask = self.compute_features(batch.observations, batch.states, batch.times)
        outputs = self.policy.network.head(features)
        log_probs, entropy = self.policy.distribution.evaluate_actions(outputs, mask, batch.actions)
        return log_probs, entropy, self.critic(features).squeeze(1)

    def compute_features(
        self, observations: Tensor, states: Tensor | None, times: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """Return the features that actor and critic share, and the action masks."""
        inputs, _ = self.policy.apply_lstm(self.policy.inputs(observations), states, times)
        return encode_in_chunks(self.policy.network.encoder, inputs), inputs.mask

    @captured
    @torch.no_grad()
    def predict_values(self, observations: Tensor, states: Tensor | None = None) -> Tensor:
        features, _ = self.compute_features(observations, states)
        return self.critic(features).squeeze(1)

    def compute_targets(self, batch: RolloutBatch[Tensor], values: Tensor) -> tuple[Tensor, Tensor]:
        """Return the weights of ∇log π, which are the advantages, and the critic's targets G_t."""
        settings, n_envs = self.settings, self.task.n_envs
        following_values = torch.cat([values[n_envs:], batch.bootstrap_values[-n_envs:]])
        next_values = torch.where(batch.truncated, batch.bootstrap_values, following_values)
        advantages = compute_gae(
            *self.reshape_time_major(batch.rewards, values, next_values, batch.terminated, batch.truncated),
            gamma=settings.gamma,
            gae_lambda=settings.gae_lambda,
            lookahead=settings.lookahead,
        ).flatten()
        returns = values + advantages
        self.metrics.record(explained_variance=compute_explained_variance(values, returns))
        return self.compute_gradient_weights(advantages, batch.times), returns
