"""The base class of the algorithms that learn from a replay buffer."""

from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np

from rltui.agents.algorithm import Algorithm
from rltui.agents.base import Task, Transitions
from rltui.agents.metrics import Metrics
from rltui.agents.replay_buffer import ReplayBatch, ReplayBuffer
from rltui.config.off_policy_settings import OffPolicySettings
from rltui.envs.layout import Array


class OffPolicyAlgorithm(Algorithm):
    stored_attributes: ClassVar = {"replay": "replay_buffer", "waiting": "units_since_update"}
    unsaved: ClassVar[tuple[str, ...]] = ("is_updating",)
    settings: OffPolicySettings
    is_updating = False

    def __init__(self, settings: OffPolicySettings, task: Task) -> None:
        super().__init__(settings, task)
        gpu = task.device if task.replay_on_device else None
        self.replay_buffer = ReplayBuffer(
            settings.buffer_size, task.n_envs, task.layout, gpu, task.frame_count
        )
        # The steps or episodes, as `train_freq` counts them, over all envs.
        self.units_since_update = 0

    @abstractmethod
    def learn_from_replay(self) -> None:
        """Sample a batch and take one gradient step."""

    def observe(self, transitions: Transitions) -> None:
        self.replay_buffer.add(transitions)
        self.reward_scaler.update(transitions)
        self.policy.inputs.update(transitions.observations)
        self.units_since_update += self.count_update_units(transitions)

    def count_update_units(self, transitions: Transitions) -> int:
        return len(transitions.envs)

    @property
    def can_overlap_updates(self) -> bool:
        """Whether the envs can step between `start_update` and `finish_update`, in place of `update`."""
        return self.task.device.type == "cuda" and type(self).update is OffPolicyAlgorithm.update

    def update(self) -> Metrics | None:
        self.start_update()
        return self.finish_update()

    def start_update(self) -> None:
        """Take the gradient steps that are due. On a GPU, this only queues them."""
        due_update_count, self.units_since_update = divmod(
            self.units_since_update, self.settings.train_freq * self.task.n_envs
        )
        has_enough_data = self.replay_buffer.added_count >= self.settings.learning_starts
        self.is_updating = due_update_count > 0 and has_enough_data
        if self.is_updating:
            self.learn()

    @np.errstate(all="ignore")
    def learn(self) -> None:
        """Take the gradient steps of one update."""
        for _ in range(self.settings.gradient_steps):
            self.learn_from_replay()

    def finish_update(self) -> Metrics | None:
        """Wait for the gradient steps and return their metrics, or None if none were due."""
        if not self.is_updating:
            return None
        metrics = self.metrics.pop_means()
        if "mean_q" in metrics:
            metrics["mean_q"] /= self.reward_scaler.scale
        return metrics | self.get_scheduled_metrics()

    def get_scheduled_metrics(self) -> Metrics:
        return {"learning_rate": self.now(self.settings.learning_rate)}

    def sample_batch(self) -> ReplayBatch[Any]:
        return self.gather_batch(self.replay_buffer.sample_indices(self.settings.batch_size, self.rng))

    def gather_batch(self, indices: Array) -> ReplayBatch[Any]:
        batch = self.replay_buffer.gather(indices, self.settings.n_steps, self.settings.gamma)
        return batch._replace(rewards=batch.rewards * self.reward_scaler.scale)

    def abandon_episodes(self) -> None:
        self.replay_buffer.truncate_episodes()
