"""Prioritized experience replay (Schaul et al. 2016).

P(i) ∝ (|δ_i| + ε)^α,    w_i = (N·P(i))^−β / max_j w_j, with j over the batch
"""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from rltui.agents.replay_buffer import ReplayBuffer
from rltui.agents.state import Stateful
from rltui.envs.layout import Array
from rltui.utils.state_keys import require_keys

# ε keeps a transition with no error from never being sampled again.
PRIORITY_EPSILON = 1e-6
# Each level costs several NumPy calls, so a wide tree is faster than a binary one.
_CHILD_COUNT = 32


class SumTree:
    """Non-negative values that can be changed, and sampled in proportion, in logarithmic time."""

    def __init__(self, size: int) -> None:
        # From the leaves to the root's children. Each row holds the children of one node.
        self.levels: list[Array] = []
        while not self.levels or size > 1:
            size = -(-size // _CHILD_COUNT)
            self.levels.append(np.zeros((size, _CHILD_COUNT)))
        self.values = self.levels[0].reshape(-1)

    def set_values(self, indices: Array, values: Array | float) -> None:
        self.values[indices] = values
        for children, parents in zip(self.levels, self.levels[1:], strict=False):
            indices = indices // _CHILD_COUNT
            indices = np.unique(indices) if len(indices) > len(children) else indices
            # Summing again, and not adding the difference, accumulates no rounding error.
            parents.flat[indices] = children[indices].sum(1)

    def find_indices(self, fractions: Array) -> Array:
        """Return the indices at which the cumulative sum exceeds these fractions, in [0, 1), of the total."""
        rows, indices = np.arange(len(fractions)), np.zeros(len(fractions), np.intp)
        targets = fractions * self.levels[-1].sum()
        for level in reversed(self.levels):
            sums = level[indices].cumsum(1)
            # Rounding must not move a target past the last nonzero child.
            targets = np.minimum(targets, np.nextafter(sums[:, -1], 0))
            children = (sums > targets[:, None]).argmax(1)
            targets = targets - sums[rows, children - 1] * (children > 0)
            indices = indices * _CHILD_COUNT + children
        return indices


class PrioritizedSampler(Stateful):
    """Selects transitions of `buffer` by the indices that `ReplayBuffer.gather` takes."""

    stored_attributes: ClassVar = {"added": "synchronized_count", "max": "max_priority", "priorities": "tree"}
    unsaved = ("buffer", "alpha")

    def __init__(self, buffer: ReplayBuffer, alpha: float) -> None:
        self.buffer, self.alpha = buffer, alpha
        # By the buffer's slots.
        self.tree = SumTree(buffer.capacity)
        self.max_priority = 1.0
        # The buffer's `added_count` when the tree was last brought up to date.
        self.synchronized_count = 0

    def sample(self, batch_size: int, beta: float, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return the indices of a batch, and its importance weights."""
        self._add_new_transitions()
        # One sample from each of `batch_size` equal ranges has less variance than independent samples.
        slots = self.tree.find_indices((np.arange(batch_size) + rng.random(batch_size)) / batch_size)
        priorities, newest_index = self.tree.values[slots], self.synchronized_count - 1
        weights = (priorities / priorities.min()) ** -beta
        return newest_index - (newest_index - slots) % self.buffer.capacity, weights.astype(np.float32)

    def update_priorities(self, indices: Array, td_errors: Array) -> None:
        priorities = (np.abs(td_errors, dtype=np.float64) + PRIORITY_EPSILON) ** self.alpha
        # Non-finite errors end the run, which reports the loss.
        if np.isfinite(priorities).all():
            self.tree.set_values(indices % self.buffer.capacity, priorities)
            self.max_priority = max(self.max_priority, float(priorities.max()))

    def state_dict(self) -> dict[str, Any]:
        priorities = self.tree.values[: self.synchronized_count]
        return {"added": self.synchronized_count, "max": self.max_priority, "priorities": priorities}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        require_keys(state, PrioritizedSampler.stored_attributes, type(self).__name__)
        self.synchronized_count, self.max_priority = state["added"], state["max"]
        self.tree = SumTree(self.buffer.capacity)
        self.tree.set_values(np.arange(len(state["priorities"])), state["priorities"])

    def _add_new_transitions(self) -> None:
        """Give them the highest priority so far, and give those that the buffer has dropped none."""
        buffer, added_count = self.buffer, self.buffer.added_count
        if added_count == self.synchronized_count:
            return
        oldest_index = added_count - len(buffer)
        dropped = np.arange(
            max(self.synchronized_count - buffer.size, 0), min(oldest_index, self.synchronized_count)
        )
        added = np.arange(max(self.synchronized_count, oldest_index), added_count)
        self.tree.values[dropped % buffer.capacity] = 0
        self.tree.values[added % buffer.capacity] = self.max_priority
        slots = np.concatenate([dropped, added]) % buffer.capacity
        self.tree.set_values(slots, self.tree.values[slots])
        self.synchronized_count = added_count
