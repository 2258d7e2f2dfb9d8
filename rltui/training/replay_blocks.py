"""Stores a large replay buffer in block files, so that a checkpoint writes only the blocks that changed.

A block is a fixed range of the buffer's slots. Its file is immutable and has a random name, which the
checkpoint lists. A file is complete before any checkpoint lists it, and is deleted only when the checkpoint
on the disk does not, so a kill at any moment leaves a checkpoint that loads.
"""

import re
import secrets
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rltui.agents.replay_buffer import ReplayBuffer
from rltui.checkpoints.io import read_sections, write_sections
from rltui.errors import InputError

BLOCK_BYTES = 32 * 2**20
# A buffer of fewer blocks is stored within the checkpoint.
MIN_BLOCK_COUNT = 3
_FILE_NAME_PATTERN = re.compile(r"[0-9a-f]+\.safetensors")


class _BlockFile(NamedTuple):
    name: str
    # The buffer's `added_count` when the block was copied.
    added_count: int
    # None for a file of an earlier launch.
    write: Future[None] | None = None

    @property
    def has_failed(self) -> bool:
        return bool(self.write and self.write.done() and self.write.exception())


def needs_blocks(buffer: ReplayBuffer) -> bool:
    return buffer.capacity >= MIN_BLOCK_COUNT * _compute_block_size(buffer)


def attach_blocks(agent_state: dict[str, Any], directory: Path) -> dict[str, Any] | None:
    """Make the blocks that `agent_state` lists loadable. Return the buffer's stored state if it lists any."""
    saved_buffer = agent_state.get("replay")
    # A custom agent may store anything under this key.
    if not (isinstance(saved_buffer, dict) and saved_buffer.keys() == {"added", "blocks"}):
        return None
    agent_state["replay"] = saved_buffer | {"blocks": _read_blocks(saved_buffer["blocks"], directory)}
    return saved_buffer


def _compute_block_size(buffer: ReplayBuffer) -> int:
    return max(BLOCK_BYTES // buffer.slot_bytes, 1)


def _read_blocks(index: dict[str, Any], directory: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    for start, name in index["files"].items():
        if not _FILE_NAME_PATTERN.fullmatch(name):
            raise InputError(f"The checkpoint is corrupt: {name!r} is not the name of a replay block.")
        yield start, read_sections(directory / name, "slots")["slots"]


class ReplayBlockStore:
    def __init__(self, buffer: ReplayBuffer, directory: Path) -> None:
        self.buffer, self.directory = buffer, directory
        self.block_size = _compute_block_size(buffer)
        buffer.get_block_index = self._get_block_index
        # By the block's first slot.
        self._files: dict[int, _BlockFile] = {}
        self._checkpoint_file_names: set[str] = set()
        # One thread, so that writes and deletions happen in the order in which they were requested.
        self._executor = ThreadPoolExecutor(1)
        self._latest_write: Future[None] | None = None

    def write_next_block(self) -> None:
        """Start writing a block that training has finished with, unless the disk is still busy."""
        if self._latest_write and not self._latest_write.done():
            return
        # After a failed write, only a checkpoint tries again.
        if not (self._latest_write and self._latest_write.exception()):
            for start in self._list_changed_blocks():
                if not self._has_changed_since(start, self.buffer.added_count):
                    self._start_write(start)
                    return

    def write_changed_blocks(self) -> None:
        """Return when every block is on the disk. Raises OSError."""
        wait([self._latest_write] if self._latest_write else [])
        for start in self._list_changed_blocks():
            self._start_write(start).result()

    def finish_checkpoint(self, *, is_saved: bool) -> None:
        """Delete the files that no checkpoint needs. Unless `is_saved`, either one may be on the disk."""
        names = {file.name for file in self._files.values()}
        self._checkpoint_file_names = names if is_saved else names | self._checkpoint_file_names
        self._executor.submit(self._delete_other_files, self._checkpoint_file_names)

    def register_saved_files(self, saved_buffer: dict[str, Any]) -> None:
        """Keep the files of a result of `attach_blocks`, and reuse them if the buffer has loaded them."""
        index, added_count = saved_buffer["blocks"], saved_buffer["added"]
        self._checkpoint_file_names = set(index["files"].values())
        saved_shape = added_count, index["capacity"], index["block_size"]
        if saved_shape == (self.buffer.added_count, self.buffer.capacity, self.block_size):
            self._files = {start: _BlockFile(name, added_count) for start, name in index["files"].items()}

    def close(self) -> None:
        self._executor.shutdown()

    def _get_block_index(self) -> dict[str, Any]:
        files = {start: file.name for start, file in sorted(self._files.items())}
        return {"capacity": self.buffer.capacity, "block_size": self.block_size, "files": files}

    def _list_changed_blocks(self) -> list[int]:
        return [
            start
            for start in range(0, self.buffer.used_slot_count, self.block_size)
            if not (file := self._files.get(start))
            or file.has_failed
            or self._has_changed_since(start, file.added_count)
        ]

    def _has_changed_since(self, start: int, added_count: int) -> bool:
        """The slots of the latest step, and of its next observations, may change until the next step."""
        buffer = self.buffer
        first_index, end_index = added_count - buffer.n_envs, buffer.added_count + buffer.n_envs
        return (
            start <= first_index % buffer.capacity < start + self.block_size
            or (start - first_index) % buffer.capacity < end_index - first_index
        )

    def _start_write(self, start: int) -> Future[None]:
        slots = slice(start, min(start + self.block_size, self.buffer.used_slot_count))
        # A copy, because training may overwrite the slots during the write.
        state = {key: np.array(values) for key, values in self.buffer.get_slot_state(slots).items()}
        previous_file = self._files.get(start)
        if previous_file and previous_file.name not in self._checkpoint_file_names:
            self._executor.submit((self.directory / previous_file.name).unlink, missing_ok=True)
        name = f"{secrets.token_hex(8)}.safetensors"
        self._latest_write = self._executor.submit(write_sections, self.directory / name, {"slots": state})
        self._files[start] = _BlockFile(name, self.buffer.added_count, self._latest_write)
        return self._latest_write

    def _delete_other_files(self, names: set[str]) -> None:
        with suppress(OSError):
            for path in self.directory.iterdir():
                if path.name not in names:
                    path.unlink()
