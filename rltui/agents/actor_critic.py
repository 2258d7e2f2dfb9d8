"""The Q actor-critic (Sutton et al. 1999): the weight of ∇log π(a|s) is a learned Q(s, a).

loss = −mean Q(s_t, a_t)·log π(a_t|s_t) − ent_coef·entropy
"""

import torch
from torch import Tensor

from rltui.agents.base import Task, Transitions
from rltui.agents.capture.steps import captured, read_host_value
from rltui.agents.distributions import Categorical
from rltui.agents.gradient_variance import log_variance_across_envs
from rltui.agents.networks import Network
from rltui.agents.on_policy import FixedRolloutAlgorithm, RolloutBatch
from rltui.agents.optimizer import Optimizer
from rltui.agents.preprocessing import Inputs
from rltui.agents.returns import compute_bootstrapped_returns, compute_explained_variance
from rltui.config.on_policy_settings import ActorCriticSettings


class QActorCritic(FixedRolloutAlgorithm):
    Settings = ActorCriticSettings
    settings: ActorCriticSettings
    critic: Network

    def __init__(self, settings: ActorCriticSettings, task: Task) -> None:
        super().__init__(settings, task)
        # The critic has one output for each Discrete action. In other spaces, the action is an input.
        size = self.policy.distribution.output_size
        output_size, extra_input_size = (size, 0) if self.has_discrete_actions else (1, size)
        self.critic = Network(
            self.policy.inputs, output_size, settings, "vf", output_gain=0, extra_input_size=extra_input_size
        )
        self.critic_optimizer = Optimizer(self.critic.parameters(), settings)

    @property
    def has_discrete_actions(self) -> bool:
        return self.task.layout.actions.kind == "discrete"

    def learn(self, rollout: Transitions) -> None:
        batch = self.make_batch(rollout)
        returns = self.compute_returns(batch)
        for _ in range(self.settings.critic_steps):
            self.take_critic_step(batch.observations, batch.actions, returns)
        log_variance_across_envs(self, batch)
        self.take_actor_step(batch)

    @captured
    def take_critic_step(self, observations: Tensor, actions: Tensor, returns: Tensor) -> None:
        q_values = self.compute_q_values(self.policy.inputs(observations), actions)
        self.update_critic(self.compute_value_loss(self.critic.head, q_values, returns))

    @captured
    def take_actor_step(self, batch: RolloutBatch[Tensor]) -> None:
        self.update_actor(self.compute_loss(batch))

    def compute_loss(self, batch: RolloutBatch[Tensor]) -> Tensor:
        """Return the actor's loss."""
        inputs = self.policy.inputs(batch.observations)
        with torch.no_grad():
            q_values = self.compute_q_values(inputs, batch.actions)
        log_probs, entropy = self.policy.score(inputs, batch.actions)
        policy_loss = -(self.compute_gradient_weights(q_values, batch.times) * log_probs).mean()
        explained_variance = compute_explained_variance(q_values, self.compute_returns(batch))
        self.metrics.record(policy_loss=policy_loss, entropy=entropy, explained_variance=explained_variance)
        return policy_loss - self.get_scheduled(self.settings.ent_coef) * entropy

    @captured
    def compute_returns(self, batch: RolloutBatch[Tensor]) -> Tensor:
        """Return the critic's targets."""
        columns = (batch.rewards, batch.bootstrap_values, batch.terminated, batch.truncated)
        rewards, next_values, terminated, truncated = self.reshape_time_major(*columns)
        gamma = self.settings.gamma
        return compute_bootstrapped_returns(rewards, next_values, terminated, truncated, gamma).flatten()

    def compute_q_values(self, inputs: Inputs, actions: Tensor) -> Tensor:
        if self.has_discrete_actions:
            return self.critic(inputs).gather(1, actions[:, None]).squeeze(1)
        return self.critic(inputs, self.policy.distribution.encode_actions(actions)).squeeze(1)

    @captured
    @torch.no_grad()
    def predict_values(self, observations: Tensor, states: None = None) -> Tensor:
        """Return Σ_a π(a|s)·Q(s, a). Unless actions are Discrete, it is estimated from one sampled action."""
        policy, inputs, count = self.policy, self.policy.inputs(observations), len(observations)
        if self.has_discrete_actions and isinstance(policy.distribution, Categorical):
            probabilities = policy.distribution.compute_probabilities(policy.network(inputs), inputs.mask)
            return (probabilities * self.critic(inputs)).sum(1)
        noise = read_host_value(lambda: policy.sample_noise(self.rng, count), self.task.device)
        return self.compute_q_values(inputs, policy.select_actions(inputs, noise))
