"""The replay buffer of off-policy algorithms."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch

from rltui.agents.base import Transitions
from rltui.agents.observation_store import (
    FrameStore,
    RowStore,
    copy_to_host,
    get_sparse_rows,
    restore_column,
    set_sparse_rows,
    write_rows,
)
from rltui.agents.state import Stateful
from rltui.envs.layout import Array, Layout
from rltui.utils.state_keys import require_keys

# These have the same name in `ReplayBuffer`, in `Transitions` and in checkpoints.
_NON_OBSERVATION_COLUMNS = ("actions", "rewards", "terminated", "truncated")


class ReplayBatch[Data](NamedTuple):
    """Transitions of up to n steps each."""

    observations: Data
    actions: Data
    # Σ_k γ^k r_{t+k} over the steps, times the reward scale.
    rewards: Data
    # γ^steps, or 0 if the episode terminated.
    discounts: Data
    next_observations: Data
    # The importance weights of prioritized replay.
    weights: Data | None = None


class ReplayBuffer(Stateful):
    """The latest `size` transitions of `n_envs` envs that step together.

    Transition i is followed in its env by transition i + n_envs, so each observation is stored once. Only
    the final observation of a truncated episode has no such slot, and is stored separately.
    """

    stored_attributes: ClassVar = {
        "added": "added_count",
        **{name: name for name in ("observations", *_NON_OBSERVATION_COLUMNS)},
        "last_slots": "final_observations",
        "last_observations": "final_observations",
    }
    unsaved = ("size", "n_envs", "capacity", "slot_bytes", "get_block_index")
    # Set where the slots are stored in files of their own. The state then has only the index of these.
    get_block_index: Callable[[], dict[str, Any]] | None = None

    def __init__(
        self, size: int, n_envs: int, layout: Layout, gpu: torch.device | None = None, frame_count: int = 1
    ) -> None:
        """The observations are kept on `gpu` if they fit, and everything else on the host.

        `frame_count` is the number of frames that each observation stacks.
        """
        self.size, self.n_envs = size, n_envs
        # `size` rounded up to a multiple of n_envs, plus n_envs slots for the newest next observations and
        # for each older frame of the oldest observations.
        self.capacity = (-(-size // n_envs) + frame_count) * n_envs
        row = layout.observations.allocate_row()
        rows = np.zeros((self.capacity, len(row) // frame_count), row.dtype)
        self.slot_bytes = rows[0].nbytes
        self.observations = (
            RowStore(rows, gpu) if frame_count == 1 else FrameStore(rows, gpu, frame_count, n_envs)
        )
        self.actions = layout.actions.allocate_batch(self.capacity)
        self.rewards = np.zeros(self.capacity, np.float32)
        self.terminated = np.zeros(self.capacity, bool)
        self.truncated = np.zeros(self.capacity, bool)
        # By the slot of a truncated transition.
        self.final_observations: dict[int, Array] = {}
        self.added_count = 0

    def __len__(self) -> int:
        return min(self.added_count, self.size)

    @property
    def used_slot_count(self) -> int:
        return min(self.added_count + self.n_envs, self.capacity)

    def add(self, transitions: Transitions) -> None:
        slots = self._get_step_slots(self.added_count)
        for index in self.truncated[slots].nonzero()[0].tolist():
            del self.final_observations[slots.start + index]
        for column in _NON_OBSERVATION_COLUMNS:
            getattr(self, column)[slots] = getattr(transitions, column)
        self.added_count += self.n_envs
        next_slots = self._get_step_slots(self.added_count)
        self.observations.write_step(
            slots, transitions.observations, next_slots, transitions.next_observations
        )
        self._keep_final_observations(slots, transitions.next_observations)

    def truncate_episodes(self) -> None:
        """Mark the unfinished episodes as truncated."""
        if self.added_count:
            slots = self._get_step_slots(self.added_count - self.n_envs)
            self.truncated[slots] = ~self.terminated[slots]
            next_observations = self.observations.read_rows(np.r_[self._get_step_slots(self.added_count)])
            self._keep_final_observations(slots, copy_to_host(next_observations))

    def sample_indices(self, batch_size: int, rng: np.random.Generator) -> Array:
        """Return uniformly random indices for `gather`."""
        # `rng.integers` takes longer to check its arguments than to draw a batch.
        offsets_from_newest = (rng.random(batch_size) * len(self)).astype(np.intp)
        return self.added_count - 1 - offsets_from_newest

    def gather(self, indices: Array, n_steps: int, gamma: float) -> ReplayBatch[Any]:
        """Return the n-step transitions that start at `indices`, which count all transitions ever added."""
        slots = indices % self.capacity
        if n_steps == 1:
            last_slots, rewards, discounts = slots, self.rewards[slots], np.float32(gamma)
        else:
            last_slots, rewards, discounts = self._compute_n_step_returns(indices, n_steps, gamma)
        next_observations = self.observations.read_rows((last_slots + self.n_envs) % self.capacity)
        for row in self.truncated[last_slots].nonzero()[0].tolist():
            write_rows(next_observations, row, self.final_observations[last_slots[row]])
        discounts = discounts * ~self.terminated[last_slots]
        return ReplayBatch(
            self.observations.read_rows(slots), self.actions[slots], rewards, discounts, next_observations
        )

    def state_dict(self) -> dict[str, Any]:
        if self.get_block_index:
            return {"added": self.added_count, "blocks": self.get_block_index()}
        return {"added": self.added_count, **self.get_slot_state(slice(0, self.used_slot_count))}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Any `state["blocks"]` yields the first slot and the `get_slot_state` of each block."""
        keys = {*ReplayBuffer.stored_attributes, *self.observations.stored_keys}
        require_keys(state, ["added"], type(self).__name__, optional={*keys, "blocks"})
        for start, block in state.get("blocks", [(0, state)]):
            require_keys(block, keys - {"added"}, type(self).__name__, optional=["added"])
            slots = slice(start, start + len(block["rewards"]))
            self.observations.load_slot_state(slots, block)
            for name in _NON_OBSERVATION_COLUMNS:
                setattr(self, name, restore_column(getattr(self, name), slots, block[name]))
            set_sparse_rows(self.final_observations, slots, block["last_slots"], block["last_observations"])
        self.added_count = state["added"]

    def get_slot_state(self, slots: slice) -> dict[str, Array]:
        last_slots, last_observations = get_sparse_rows(self.final_observations, slots)
        return {
            **self.observations.get_slot_state(slots),
            **{column: getattr(self, column)[slots] for column in _NON_OBSERVATION_COLUMNS},
            "last_slots": last_slots,
            "last_observations": last_observations,
        }

    def _compute_n_step_returns(self, indices: Array, n_steps: int, gamma: float) -> tuple[Array, Array, Any]:
        """Return the slot of each sum's last step, the discounted sums of rewards, and γ^steps.

        A sum ends early at the end of its episode or of the buffer.
        """
        offsets = np.arange(n_steps)[:, None]
        window = indices + self.n_envs * offsets
        slots = window % self.capacity
        is_last = self.terminated[slots] | self.truncated[slots] | (window >= self.added_count - self.n_envs)
        is_last[-1] = True
        last_offsets = is_last.argmax(0)
        powers = (gamma ** np.arange(n_steps + 1)).astype(np.float32)
        rewards = powers[:-1] @ (self.rewards[slots] * (offsets <= last_offsets))
        return (indices + self.n_envs * last_offsets) % self.capacity, rewards, powers[last_offsets + 1]

    def _get_step_slots(self, first_index: int) -> slice:
        return slice(first_index % self.capacity, first_index % self.capacity + self.n_envs)

    def _keep_final_observations(self, slots: slice, next_observations: Array) -> None:
        for index in self.truncated[slots].nonzero()[0].tolist():
            self.final_observations[slots.start + index] = next_observations[index].copy()
