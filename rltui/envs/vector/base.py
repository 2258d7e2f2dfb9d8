"""The interface of a batch of envs.

A batch does not autoreset, so `step` always returns the true next observation.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from rltui.envs.env_state import EnvState
from rltui.envs.layout import Array, Layout
from rltui.envs.resumable import EpisodeResult, RestoreProblem
from rltui.errors import TrainingError


class StepResult(NamedTuple):
    """In the order of the requested `env_indices`. No env is both terminated and truncated.

    The arrays are what the agent learns from. In Atari they differ from what `episodes` reports.
    """

    observations: Array
    rewards: Array
    terminated: Array
    truncated: Array
    # The finished episodes, by index into the requested `env_indices`.
    episodes: dict[int, EpisodeResult]


class EnvBatch(Protocol):
    size: int
    layout: Layout

    def reset(self, env_indices: Sequence[int], seeds: Sequence[int] | None = None) -> Array: ...

    def step(self, env_indices: Sequence[int], actions: Array) -> StepResult: ...

    def save(self, env_indices: Sequence[int]) -> list[Any]:
        """Return the state of `env_indices`, in a format specific to the implementation."""

    def restore(
        self, env_indices: Sequence[int], states: Sequence[Any], rows: Array
    ) -> list[RestoreProblem | None]:
        """Restore `states`, whose observations were `rows`. Each result is None on success."""

    def export_env_states(self, env_indices: Sequence[int]) -> list[EnvState]:
        """Return the state that evaluation envs need to reproduce the current task of `env_indices`."""

    def load_env_states(self, env_indices: Sequence[int], states: Sequence[EnvState]) -> None:
        """See `ResumableEnv.load_env_state`."""

    def load_for_evaluation(self, env_indices: Sequence[int], states: Sequence[EnvState]) -> list[bool]:
        """See `ResumableEnv.load_for_evaluation`."""

    def close(self) -> None: ...


def require_finite_observations(layout: Layout, rows: Array) -> Array:
    if name := layout.observations.find_non_finite_field(rows):
        raise TrainingError(f"The env's {name} contains NaN or infinity.")
    return rows
