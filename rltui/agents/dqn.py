"""DQN (Mnih et al. 2015), with double Q-learning, a dueling head, n-step targets and prioritized replay.

y = Σ_{j<n} γ^j r_{t+j} + γ^n Q_target(s_{t+n}, a*),    a* = argmax_a Q(s_{t+n}, a)

Without `double_q`, Q_target also selects a*.
"""

from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional as F

from rltui.agents.base import Task, Transitions
from rltui.agents.capture.steps import captured
from rltui.agents.distributions import apply_action_mask
from rltui.agents.metrics import Metrics
from rltui.agents.off_policy import OffPolicyAlgorithm
from rltui.agents.optimizer import Optimizer, TargetUpdater
from rltui.agents.policies import QPolicy
from rltui.agents.priorities import PrioritizedSampler
from rltui.agents.replay_buffer import ReplayBatch
from rltui.agents.tensors import to_array
from rltui.config.off_policy_settings import DQNSettings
from rltui.envs.layout import Array


class DQN(OffPolicyAlgorithm):
    Settings = DQNSettings
    stored_attributes: ClassVar = {
        "target": "target",
        "target_copies": "target_update_count",
        "priorities": "prioritized_sampler",
    }
    unsaved = ("target_updater",)
    settings: DQNSettings
    policy: QPolicy
    prioritized_sampler: PrioritizedSampler | None = None

    def __init__(self, settings: DQNSettings, task: Task) -> None:
        super().__init__(settings, task)
        self.policy = QPolicy(settings, task.layout, task.device)
        self.optimizer = Optimizer(self.policy.parameters(), settings)
        self.target: QPolicy | None = None
        if settings.target_network != "none":
            self.target = QPolicy(settings, task.layout, task.device).eval()
            self.target_updater = TargetUpdater(self.target.network, self.policy.network, self.optimizer)
        self.target_update_count = 0
        if settings.prioritized_replay:
            self.prioritized_sampler = PrioritizedSampler(
                self.replay_buffer, settings.prioritized_replay_alpha
            )

    def act(self, observations: Array) -> Array:
        """Return ε-greedy actions."""
        layout, count = self.task.layout, len(observations)
        [random_rows] = (self.rng.random(count) < self.now(self.settings.epsilon_schedule)).nonzero()
        is_all_random = len(random_rows) == count
        actions = layout.actions.allocate_batch(count) if is_all_random else self.policy.act(observations)
        if len(random_rows):
            # The largest of these uniform numbers is a uniform choice among the allowed actions.
            random_scores = self.rng.random((len(random_rows), layout.actions.counts[0]))
            if (masks := layout.observations.get_action_masks(observations)) is not None:
                random_scores += masks[random_rows]
            actions[random_rows] = random_scores.argmax(1)
        return actions

    def count_update_units(self, transitions: Transitions) -> int:
        counts_steps = self.settings.train_freq_unit == "step"
        return len(transitions.envs) if counts_steps else int(transitions.ended.sum())

    def start_update(self) -> None:
        period = self.steps // self.settings.target_update_interval
        if self.settings.target_network == "periodic" and period != self.target_update_count:
            self.target_update_count = period
            self.target_updater.update(tau=1.0)
        super().start_update()

    def learn_from_replay(self) -> None:
        if self.prioritized_sampler is None:
            self.take_gradient_step(self.sample_batch())
            return
        beta = self.now(self.settings.prioritized_replay_beta)
        indices, weights = self.prioritized_sampler.sample(self.settings.batch_size, beta, self.rng)
        batch = self.gather_batch(indices)._replace(weights=weights)
        self.prioritized_sampler.update_priorities(indices, to_array(self.compute_td_errors(batch)))
        self.take_gradient_step(batch)

    @captured
    def take_gradient_step(self, batch: ReplayBatch[Tensor]) -> None:
        self.optimizer.zero_grad()
        loss = self.compute_loss(batch)
        loss.backward()
        grad_norm = self.optimizer.apply_gradients(self.get_scheduled(self.settings.learning_rate))
        if self.settings.target_network == "polyak":
            self.target_updater.update(self.settings.tau)
        self.metrics.record(loss=loss, grad_norm=grad_norm)

    def compute_loss(self, batch: ReplayBatch[Tensor]) -> Tensor:
        """Return the Huber or squared error between Q(s, a) and the target y."""
        q_values, targets = self.compute_q_values(batch), self.compute_targets(batch)
        self.metrics.record(mean_q=q_values.mean())
        loss_function = F.huber_loss if self.settings.loss == "huber" else F.mse_loss
        if batch.weights is None:
            return loss_function(q_values, targets)
        return (batch.weights * loss_function(q_values, targets, reduction="none")).mean()

    def compute_q_values(self, batch: ReplayBatch[Tensor]) -> Tensor:
        all_q_values = self.policy.q_values(self.policy.inputs(batch.observations))
        return all_q_values.gather(1, batch.actions[:, None]).squeeze(1)

    @torch.no_grad()
    def compute_targets(self, batch: ReplayBatch[Tensor]) -> Tensor:
        """Return y. With `double_q` the online network selects a*, and otherwise the target network does."""
        inputs = self.policy.inputs(batch.next_observations)
        next_q_values = (self.target or self.policy).q_values(inputs)
        if self.target and self.settings.double_q:
            next_values = next_q_values.gather(1, self.policy.select_actions(inputs)[:, None]).squeeze(1)
        else:
            next_values = apply_action_mask(next_q_values, inputs.mask).amax(1)
        return batch.rewards + batch.discounts * next_values

    @captured
    @torch.no_grad()
    def compute_td_errors(self, batch: ReplayBatch[Tensor]) -> Tensor:
        return self.compute_targets(batch) - self.compute_q_values(batch)

    def get_scheduled_metrics(self) -> Metrics:
        return {"epsilon": self.now(self.settings.epsilon_schedule)} | super().get_scheduled_metrics()
