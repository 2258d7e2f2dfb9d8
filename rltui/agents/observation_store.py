"""The observations of a replay buffer, as whole rows or with each frame of a frame stack stored once."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rltui.agents.tensors import copy_into, to_array, to_tensor
from rltui.envs.layout import Array

# The rest of a GPU's free memory is for the networks and for other processes.
MAX_GPU_MEMORY_FRACTION = 0.5


class RowStore:
    """One row for each slot, on `gpu` if they fit and otherwise on the host."""

    stored_keys: tuple[str, ...] = ("observations",)

    def __init__(self, rows: Array, gpu: torch.device | None) -> None:
        self.rows: Array | Tensor = rows
        if gpu and rows.nbytes <= MAX_GPU_MEMORY_FRACTION * torch.cuda.mem_get_info(gpu)[0]:
            self.rows = torch.zeros_like(torch.from_numpy(rows), device=gpu)

    def write_step(self, slots: slice, rows: Array, next_slots: slice, next_rows: Array) -> None:
        """`slots` are the previous call's `next_slots`. Their rows differ where an episode has started."""
        write_rows(self.rows, slots, rows)
        write_rows(self.rows, next_slots, next_rows)

    def read_rows(self, slots: Array) -> Array | Tensor:
        if isinstance(self.rows, Tensor):
            return self.rows.index_select(0, to_tensor(slots, self.rows.device))
        return self.rows.take(slots, axis=0)

    def get_slot_state(self, slots: slice) -> dict[str, Array]:
        return {"observations": copy_to_host(self.rows[slots])}

    def load_slot_state(self, slots: slice, state: Mapping[str, Any]) -> None:
        self.rows = restore_column(self.rows, slots, state["observations"])


class FrameStore(RowStore):
    """Keeps only the newest frame of each slot. The older ones are the newest of the env's preceding slots.

    A stack that does not continue the preceding one, as at the start of an episode, also has its older frames
    stored. The contents are compared, so any sequence of observations is read back unchanged.
    """

    stored_keys = ("observations", "continuation_counts", "stack_start_slots", "older_frames")

    def __init__(self, frames: Array, gpu: torch.device | None, frame_count: int, n_envs: int) -> None:
        super().__init__(frames, gpu)
        self.frame_count, self.n_envs, self.frame_size = frame_count, n_envs, frames.shape[1]
        # The steps since the env's last stack that did not continue another, up to frame_count - 1.
        self.continuation_counts = np.zeros(len(frames), np.int64)
        # By the slot of such a stack: all its frames but the newest.
        self.older_frames: dict[int, Array] = {}
        # The `next_rows` of the last step, cached because reading them from a GPU would synchronize it.
        self._latest_rows: Array | None = None

    def write_step(self, slots: slice, rows: Array, next_slots: slice, next_rows: Array) -> None:
        size, indices = self.frame_size, np.arange(slots.start, slots.stop)
        previous_rows, self._latest_rows = self._latest_rows, next_rows
        if previous_rows is None and (self.older_frames or self.continuation_counts.any()):
            previous_rows = copy_to_host(self.read_rows(indices))
        is_new = np.ones(len(rows), bool) if previous_rows is None else (previous_rows != rows).any(1)
        for slot, row in zip(indices[is_new].tolist(), rows[is_new], strict=True):
            self.continuation_counts[slot], self.older_frames[slot] = 0, row[:-size].copy()
            write_rows(self.rows, slot, row[-size:])

        is_continued = (next_rows[:, :-size] == rows[:, size:]).all(1)
        self.continuation_counts[next_slots] = is_continued * np.minimum(
            self.continuation_counts[slots] + 1, self.frame_count - 1
        )
        for index, slot in enumerate(range(next_slots.start, next_slots.stop)):
            if is_continued[index]:
                self.older_frames.pop(slot, None)
            else:
                self.older_frames[slot] = next_rows[index, :-size].copy()
        write_rows(self.rows, next_slots, np.ascontiguousarray(next_rows[:, -size:]))

    def read_rows(self, slots: Array) -> Array | Tensor:
        capacity, max_count = len(self.continuation_counts), self.frame_count - 1
        frame_slots = (slots[:, None] - self.n_envs * np.arange(max_count, -1, -1)) % capacity
        rows = super().read_rows(frame_slots.ravel()).reshape(len(slots), -1)
        for row in (self.continuation_counts[slots] < max_count).nonzero()[0].tolist():
            count = self.continuation_counts[slots[row]]
            frames = self.older_frames[frame_slots[row, max_count - count]][count * self.frame_size :]
            write_rows(rows[row], slice(len(frames)), frames)
        return rows

    def get_slot_state(self, slots: slice) -> dict[str, Array]:
        start_slots, older_frames = get_sparse_rows(self.older_frames, slots)
        return super().get_slot_state(slots) | {
            "continuation_counts": self.continuation_counts[slots],
            "stack_start_slots": start_slots,
            "older_frames": older_frames,
        }

    def load_slot_state(self, slots: slice, state: Mapping[str, Any]) -> None:
        super().load_slot_state(slots, state)
        self.continuation_counts[slots] = state["continuation_counts"]
        set_sparse_rows(self.older_frames, slots, state["stack_start_slots"], state["older_frames"])
        self._latest_rows = None


def get_sparse_rows(rows_by_slot: dict[int, Array], slots: slice) -> tuple[Array, Array]:
    """Return the keys that are within `slots`, and their rows."""
    keys = [slot for slot in rows_by_slot if slots.start <= slot < slots.stop]
    return np.array(keys, np.int64), np.array([rows_by_slot[slot] for slot in keys])


def set_sparse_rows(rows_by_slot: dict[int, Array], slots: slice, keys: Array, rows: Array) -> None:
    """Replace the items within `slots` by a result of `get_sparse_rows`."""
    for slot in [slot for slot in rows_by_slot if slots.start <= slot < slots.stop]:
        del rows_by_slot[slot]
    rows_by_slot.update(zip(keys.tolist(), rows, strict=True))


def restore_column[Column: (Array, Array | Tensor)](column: Column, slots: slice, saved: Array) -> Column:
    """Return `column`, or an equivalent array, with `saved` in `slots`."""
    if isinstance(column, Tensor):
        # Not `copy_into`, which would pin as much host memory again.
        column[slots] = torch.from_numpy(saved)
    elif saved.shape == column.shape:
        # A copy would double the memory that the run needs.
        return saved
    else:
        column[slots] = saved
    return column


def write_rows(destination: Array | Tensor, index: int | slice, rows: Array) -> None:
    if isinstance(destination, Tensor):
        copy_into(destination[index], rows)
    else:
        destination[index] = rows


def copy_to_host(rows: Array | Tensor) -> Array:
    return to_array(rows) if isinstance(rows, Tensor) else rows
