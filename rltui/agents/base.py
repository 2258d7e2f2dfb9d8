"""The interface between the training loop and an algorithm."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import torch

from rltui.agents.metrics import Metrics
from rltui.agents.policies import Policy
from rltui.agents.state import Stateful
from rltui.agents.tensors import to_tensor
from rltui.config.agent_settings import AgentSettings
from rltui.config.schedule import Schedule
from rltui.envs.layout import Array, Layout
from rltui.utils.serialization import NAMED_TUPLES


@dataclass(frozen=True)
class Task:
    """The properties of a run that its agent needs."""

    layout: Layout
    n_envs: int
    schedule_steps: int
    seed: int
    device: torch.device
    # Whether a replay buffer may keep its observations on a GPU.
    replay_on_device: bool = False
    # The number of frames that each observation stacks, which a replay buffer stores only once.
    frame_count: int = 1


class Transitions(NamedTuple):
    """One step of each env that acted. The arrays are never modified, so an agent may keep them."""

    observations: Array
    actions: Array
    # Unscaled.
    rewards: Array
    # At the end of an episode, this is its final observation, not the next episode's first.
    next_observations: Array
    terminated: Array
    # Never true together with `terminated`.
    truncated: Array
    # The index of each row's env.
    envs: Array
    # The step's index t within its episode.
    times: Array

    @property
    def ended(self) -> Array:
        ended: Array = self.terminated | self.truncated
        return ended


NAMED_TUPLES[Transitions._fields] = Transitions


class Agent(Stateful, ABC):
    """The training loop calls `act`, steps the envs, and then calls `observe` and `update`.

    Every attribute goes into checkpoints, except those named in `unsaved`. Draw random numbers from `rng`.
    """

    Settings: ClassVar[type[AgentSettings]] = AgentSettings
    stored_attributes: ClassVar[Mapping[str, str]] = {"rng": "rng", "steps": "steps", "policy": "policy"}
    unsaved: ClassVar[tuple[str, ...]] = ("settings", "task")

    # Evaluation, export and best.safetensors use only this attribute.
    policy: Policy

    def __init__(self, settings: AgentSettings, task: Task) -> None:
        self.settings = settings
        self.task = task
        self.rng = np.random.default_rng(task.seed)
        # The step count, summed over all envs. The training loop updates it.
        self.steps = 0

    @classmethod
    def get_max_episode_steps(cls, settings: AgentSettings) -> int | None:
        """Return the length at which training episodes are truncated, if the agent needs one."""
        return None

    def get_active_envs(self) -> Array | None:
        """Return the indices of the envs that take the next step, or None for all of them."""
        return None

    def act(self, observations: Array) -> Array:
        return self.policy.act(observations, self.rng)

    @abstractmethod
    def observe(self, transitions: Transitions) -> None: ...

    @abstractmethod
    def update(self) -> Metrics | None:
        """Train if an update is due, and return the metrics for the loss log."""

    def abandon_episodes(self) -> None:
        """Called when a resume could not restore the envs, so the unfinished episodes will not continue."""

    def now(self, schedule: Schedule) -> float:
        """Return the current value of `schedule`."""
        return schedule.get_value(self.steps, self.task.schedule_steps)

    def tensor(self, values: Array) -> torch.Tensor:
        """Return `values` on the agent's device. float64 becomes float32."""
        if values.dtype == np.float64:
            values = values.astype(np.float32)
        return to_tensor(values, self.task.device)
