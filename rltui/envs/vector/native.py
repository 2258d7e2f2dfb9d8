"""`EnvBatch` implementations for libraries that step all the envs in one call."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import closing
from typing import Any

import gymnasium as gym
import numpy as np

from rltui.envs.env_state import EnvState
from rltui.envs.factory import EnvFactory
from rltui.envs.layout import Array, Layout
from rltui.envs.resumable import EpisodeResult, RestoreProblem
from rltui.envs.vector.base import StepResult, require_finite_observations

_CARTPOLE_MODULE = "gymnasium.envs.classic_control.cartpole"


class VectorEnvBatch(ABC):
    """Adds episode statistics and truncation to a vector env."""

    def __init__(
        self, factory: EnvFactory, size: int, max_episode_steps: int | None, layout: Layout | None = None
    ) -> None:
        if layout is None:
            with closing(factory.make()) as single_env:
                layout = factory.read_layout(single_env)
        self.layout, self._row_dtype = layout, layout.observations.allocate_row().dtype
        self.env_id, self.size, self.max_episode_steps = factory.id, size, max_episode_steps
        self.all_env_indices = np.arange(size)
        self.episode_returns, self.episode_lengths = np.zeros(size), np.zeros(size, np.int64)

    @abstractmethod
    def _reset_envs(self, indices: Array, seeds: Sequence[int] | None) -> Any:
        """Return the initial observations."""

    @abstractmethod
    def _step_envs(self, indices: Array, actions: Array) -> Sequence[Array]:
        """Return the observations, rewards, terminated and truncated."""

    def reset(self, env_indices: Sequence[int], seeds: Sequence[int] | None = None) -> Array:
        indices = np.array(env_indices)
        self.episode_returns[indices] = self.episode_lengths[indices] = 0
        return self._convert_to_rows(self._reset_envs(indices, seeds))

    def step(self, env_indices: Sequence[int], actions: Array) -> StepResult:
        is_full_batch = len(env_indices) == self.size
        indices = self.all_env_indices if is_full_batch else np.array(env_indices)
        observations, rewards, terminated, truncated = self._step_envs(
            indices, self._convert_actions(actions)
        )
        selection = slice(None) if is_full_batch else indices
        self.episode_returns[selection] += rewards
        self.episode_lengths[selection] += 1
        done = done_by_env = terminated | truncated
        if self.max_episode_steps:
            done = done_by_env | (self.episode_lengths[selection] == self.max_episode_steps)
        episodes = {}
        for batch_index in done.nonzero()[0].tolist():
            env_index = env_indices[batch_index]
            episode_return = self.episode_returns.item(env_index)
            length = self.episode_lengths.item(env_index)
            episodes[batch_index] = EpisodeResult(episode_return, length, not done_by_env[batch_index], {})
        rows = self._convert_to_rows(observations)
        return StepResult(rows, rewards.astype(float), terminated, done & ~terminated, episodes)

    def export_env_states(self, env_indices: Sequence[int]) -> list[EnvState]:
        return [EnvState(hooks=None, attributes={}) for _ in env_indices]

    def load_env_states(self, env_indices: Sequence[int], states: Sequence[EnvState]) -> None:  # noqa: B027
        """Do nothing: these envs keep no state between episodes."""

    def load_for_evaluation(self, env_indices: Sequence[int], states: Sequence[EnvState]) -> list[bool]:
        return [False] * len(env_indices)

    def close(self) -> None:  # noqa: B027
        """Do nothing: these envs hold no resource but memory."""

    def _convert_actions(self, actions: Array) -> Array:
        return self.layout.actions.to_env_batch(actions)

    def _convert_to_rows(self, observations: Any) -> Array:
        return require_finite_observations(self.layout, np.ascontiguousarray(observations, self._row_dtype))


class EnvPoolBatch(VectorEnvBatch):
    """envpool's interface differs from Gymnasium's in that it steps and resets any subset of its envs."""

    def __init__(self, factory: EnvFactory, size: int, max_episode_steps: int | None) -> None:
        super().__init__(factory, size, max_episode_steps)
        self.thread_count = min(factory.settings.processes or 1, size)

    def save(self, env_indices: Sequence[int]) -> list[Any]:
        return [None, self.episode_returns, self.episode_lengths]

    def restore(
        self, env_indices: Sequence[int], states: Sequence[Any], rows: Array
    ) -> list[RestoreProblem | None]:
        _, self.episode_returns, self.episode_lengths = states
        return [RestoreProblem("envpool cannot save its envs")]

    def _reset_envs(self, indices: Array, seeds: Sequence[int] | None) -> Any:
        if seeds:
            import envpool

            # envpool takes a seed only at construction, adds the env index to it, and warns about its spaces.
            with warnings.catch_warnings(action="ignore"):
                self.env = envpool.make_gymnasium(
                    self.env_id, num_envs=self.size, num_threads=self.thread_count, seed=seeds[0] // 2
                )
                _ = self.env.observation_space, self.env.action_space
        return self.env.reset(indices.astype(np.int32))[0]

    def _step_envs(self, indices: Array, actions: Array) -> Sequence[Array]:
        return tuple(self.env.step(actions, indices)[:4])


class CartPoleBatch(VectorEnvBatch):
    """Gymnasium's CartPoleVectorEnv. It cannot reset or step a subset, so the other envs are rolled back.

    The envs share one RNG, which is seeded with `seeds[0]`.
    """

    def __init__(self, factory: EnvFactory, size: int, max_episode_steps: int | None) -> None:
        super().__init__(factory, size, max_episode_steps)
        self.env: Any = gym.make_vec(factory.spec, size, vectorization_mode="vector_entry_point").unwrapped

    def save(self, env_indices: Sequence[int]) -> list[Any]:
        env_state = {"arrays": self._copy_state_arrays(), "generator": self.env.np_random.bit_generator.state}
        return [env_state, self.episode_returns, self.episode_lengths]

    def restore(
        self, env_indices: Sequence[int], states: Sequence[Any], rows: Array
    ) -> list[RestoreProblem | None]:
        env_state, self.episode_returns, self.episode_lengths = states
        vars(self.env).update(env_state["arrays"])
        self.env.np_random.bit_generator.state = env_state["generator"]
        return [None]

    def _reset_envs(self, indices: Array, seeds: Sequence[int] | None) -> Any:
        if seeds:
            self.env.reset(seed=seeds[0])
        previous_arrays = self._copy_state_arrays()
        observations = self.env.reset()[0]
        self._roll_back_other_envs(indices, previous_arrays)
        return observations[indices]

    def _step_envs(self, indices: Array, actions: Array) -> Sequence[Array]:
        if len(indices) == self.size:
            return tuple(self.env.step(actions)[:4])
        previous_arrays = self._copy_state_arrays()
        result = self._step_with_padding(indices, actions)
        self._roll_back_other_envs(indices, previous_arrays)
        return result

    def _step_with_padding(self, indices: Array, actions: Array) -> Sequence[Array]:
        padded_actions = np.zeros(self.size, actions.dtype)
        padded_actions[indices] = actions
        return [values[indices] for values in self.env.step(padded_actions)[:4]]

    def _copy_state_arrays(self) -> dict[str, Array]:
        return {name: getattr(self.env, name).copy() for name in ("state", "steps", "prev_done")}

    def _roll_back_other_envs(self, indices: Array, previous_arrays: dict[str, Array]) -> None:
        for name, values in previous_arrays.items():
            values[..., indices] = getattr(self.env, name)[..., indices]
            setattr(self.env, name, values)


class SeededCartPoleBatch(CartPoleBatch):
    """Takes each initial state from a seeded CartPoleEnv, so that the episodes match that env's exactly."""

    def __init__(self, factory: EnvFactory, size: int, max_episode_steps: int | None) -> None:
        super().__init__(factory, size, max_episode_steps)
        self.single_env: Any = factory.make().unwrapped
        self.env.reset(seed=0)

    def _reset_envs(self, indices: Array, seeds: Sequence[int] | None) -> Any:
        assert seeds, "evaluation seeds every episode"
        observations = []
        for index, seed in zip(indices, seeds, strict=True):
            observations.append(self.single_env.reset(seed=seed)[0])
            self.env.state[:, index] = self.single_env.state
        self.env.steps[indices], self.env.prev_done[indices] = 0, False
        return observations

    def _step_envs(self, indices: Array, actions: Array) -> Sequence[Array]:
        """The other envs need no rollback: evaluation steps every env that is in an episode."""
        return self._step_with_padding(indices, actions)


def is_unmodified_cartpole(factory: EnvFactory) -> bool:
    spec, settings = factory.spec, factory.settings
    return (
        spec.entry_point == f"{_CARTPOLE_MODULE}:CartPoleEnv"
        and spec.vector_entry_point == f"{_CARTPOLE_MODULE}:CartPoleVectorEnv"
        and bool(spec.max_episode_steps)
        and not (spec.kwargs or spec.additional_wrappers)
        and not (settings.kwargs or settings.wrappers or settings.action_mask)
    )
