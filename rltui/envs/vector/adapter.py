"""`EnvBatch` for a `gymnasium.vector.VectorEnv`: the user's own, or ALE's.

A vector env always steps every sub-env. So the sub-envs that a call leaves out take arbitrary actions, and
must be reset before they are used again.
"""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from rltui.envs.action_masks import read_action_mask
from rltui.envs.factory import EnvFactory
from rltui.envs.info_metrics import InfoStatistics
from rltui.envs.layout import Array
from rltui.envs.resumable import RestoreProblem, pack_observation
from rltui.envs.vector.base import StepResult, require_finite_observations
from rltui.envs.vector.native import VectorEnvBatch
from rltui.envs.vector_views import (
    batch_actions,
    list_observations,
    resets_in_same_step,
    select_final_info,
    select_final_observation,
    select_info,
)
from rltui.errors import TrainingError


class GymnasiumVectorBatch(VectorEnvBatch):
    def __init__(self, factory: EnvFactory, size: int, seed: int, max_episode_steps: int | None) -> None:
        self.env = factory.make_vector_env(size, seed)
        super().__init__(factory, size, max_episode_steps, factory.read_layout(self.env))
        # The observation that each sub-env's next action applies to.
        self.rows = self.layout.observations.allocate_rows(size)
        # Whether a sub-env is in an episode that the caller has reset and stepped.
        self.is_active = np.zeros(size, bool)
        # Whether its row is an initial observation that `reset` has not returned, as after an autoreset.
        self.has_initial_row = np.zeros(size, bool)
        # Whether it has ended, and was not reset, in the latest step.
        self.has_ended = np.zeros(size, bool)
        self.info_statistics = [InfoStatistics() for _ in range(size)]
        self.info: dict[str, Any] = {}

    def step(self, env_indices: Sequence[int], actions: Array) -> StepResult:
        result = super().step(env_indices, actions)
        if not np.isfinite(result.rewards).all():
            raise TrainingError(f"The env's reward is {result.rewards[~np.isfinite(result.rewards)][0]}.")
        self.is_active[[env_indices[row] for row in result.episodes]] = False
        self._record_metrics(env_indices, result)
        return result

    def save(self, env_indices: Sequence[int]) -> list[Any]:
        return []

    def restore(
        self, env_indices: Sequence[int], states: Sequence[Any], rows: Array
    ) -> list[RestoreProblem | None]:
        return [RestoreProblem("a vector env cannot be saved")]

    def close(self) -> None:
        self.env.close()

    def _record_metrics(self, env_indices: Sequence[int], result: StepResult) -> None:
        for row, index in enumerate(env_indices if self.info else ()):
            info = self._select_step_info(index)
            self.info_statistics[index].add(info)
            if episode := result.episodes.get(row):
                episode.metrics.update(self.info_statistics[index].get_metrics(info))

    def _select_step_info(self, index: int) -> dict[str, Any]:
        return (select_final_info if self.has_initial_row[index] else select_info)(self.info, index)

    def _reset_envs(self, indices: Array, seeds: Sequence[int] | None) -> Array:
        self.is_active[indices] = False
        if seeds and (len(indices) > 1 or not self.is_active.any()):
            self._reset_all_envs(seeds)
        else:
            self._reset_some_envs(indices, seeds)
        self.is_active[indices], self.has_initial_row[indices], self.has_ended[indices] = True, False, False
        for index in indices:
            self.info_statistics[index].start_episode()
        return self.rows[indices]

    def _reset_all_envs(self, seeds: Sequence[int]) -> None:
        """Only an integer seed is part of every vector env's interface."""
        self.rows = self._pack_observations(*self.env.reset(seed=seeds[0]))
        self.is_active[:], self.has_initial_row[:], self.has_ended[:] = False, True, False

    def _reset_some_envs(self, indices: Array, seeds: Sequence[int] | None) -> None:
        if len(indices := indices[~self.has_initial_row[indices]]):
            self._reset_by_mask(indices)

    def _reset_by_mask(self, indices: Array, **arguments: Any) -> None:
        mask = np.isin(self.all_env_indices, indices)
        observations, info = self.env.reset(options={"reset_mask": mask}, **arguments)
        rows = self._pack_observations(observations, info, mask)
        if not np.array_equal(
            self._drop_action_masks(rows)[self.is_active], self._drop_action_masks(self.rows)[self.is_active]
        ):
            raise TrainingError(
                f'{self.env_id} ignores options["reset_mask"] in reset, so one sub-env cannot start an '
                "episode while the others continue. Implement that option, or use AutoresetMode.SAME_STEP "
                "and a time limit."
            )
        self.rows = np.where(mask[:, None], rows, self.rows)

    def _step_envs(self, indices: Array, actions: Array) -> Sequence[Array]:
        if not self.is_active[indices].all():
            raise TrainingError(
                f"{self.env_id} is a vector env, which cannot pause one sub-env. Set env.n_envs to 1."
            )
        if len(indices) < self.size:
            actions = self._pad_actions(indices, actions)
        layout = self.layout.actions
        env_actions = (
            batch_actions(self.env, layout.to_env(actions)) if layout.fields else layout.to_env_batch(actions)
        )
        observations, rewards, terminated, truncated, self.info = self.env.step(env_actions)
        rewards = self._convert_column("rewards", rewards, float)
        terminated = self._convert_column("terminations", terminated, bool)
        truncated = self._convert_column("truncations", truncated, bool)
        self.has_initial_row = (terminated | truncated) & resets_in_same_step(self.env, self.info)
        self.has_ended = (terminated | truncated) & ~self.has_initial_row
        self.rows = self._pack_observations(observations, self.info, ~self.has_ended)
        rows = self.rows[indices]
        for row in self.has_initial_row[indices].nonzero()[0]:
            self._pack_row(
                select_final_observation(self.env, self.info, indices[row]),
                self._select_step_info(indices[row]),
                rows[row],
                is_final=True,
            )
        return rows, rewards[indices], terminated[indices], truncated[indices]

    def _convert_column(self, name: str, values: Any, dtype: type) -> Array:
        if (column := np.asarray(values, dtype)).shape != (self.size,):
            raise TrainingError(
                f"The env's step must return {name} of shape {(self.size,)}, not {column.shape}."
            )
        return column

    def _pad_actions(self, indices: Array, actions: Array) -> Array:
        """Give the other sub-envs their first allowed action."""
        self.is_active = np.isin(self.all_env_indices, indices)
        # With autoreset disabled, stepping an ended sub-env is an error.
        if len(ended_indices := self.has_ended.nonzero()[0]):
            self._reset_by_mask(ended_indices)
        padded_actions = self.layout.actions.allocate_batch(self.size)
        if (masks := self.layout.observations.get_action_masks(self.rows)) is not None:
            for dimension, mask in enumerate(
                np.split(masks, np.cumsum(self.layout.actions.counts)[:-1], axis=1)
            ):
                padded_actions.reshape(self.size, -1)[:, dimension] = mask.argmax(1)
        padded_actions[indices] = actions
        return padded_actions

    def _convert_actions(self, actions: Array) -> Array:
        return actions

    def _convert_to_rows(self, observations: Any) -> Array:
        return require_finite_observations(self.layout, observations)

    def _pack_observations(
        self, observations: Any, info: dict[str, Any], needs_mask: Array | None = None
    ) -> Array:
        """`needs_mask` is false for the sub-envs that `info` need not have an action mask for."""
        layout, space = self.layout.observations, self.env.single_observation_space
        rows = layout.allocate_rows(self.size)
        is_array = isinstance(space, gym.spaces.Box) and isinstance(observations, np.ndarray)
        if (
            is_array
            and not layout.mask_size
            and observations.shape == (self.size, *layout.parts[0].shape)
            and np.can_cast(observations.dtype, rows.dtype, "same_kind")
        ):
            rows[:] = observations.reshape(self.size, -1)
            return rows
        for index, (observation, row) in enumerate(
            zip(list_observations(self.env, observations), rows, strict=True)
        ):
            self._pack_row(
                observation,
                select_info(info, index),
                row,
                is_final=needs_mask is not None and not needs_mask[index],
            )
        return rows

    def _pack_row(self, observation: Any, info: dict[str, Any], row: Array, *, is_final: bool) -> None:
        layout = self.layout.observations
        pack_observation(
            layout, observation, row, read_action_mask(layout, observation, info, is_final=is_final)
        )

    def _drop_action_masks(self, rows: Array) -> Array:
        layout = self.layout.observations
        if layout.mask_size:
            layout.get_float_section(rows := rows.copy())[:, -layout.mask_size :] = 0
        return rows


class AtariBatch(GymnasiumVectorBatch):
    """For learning, rewards are clipped to ±1 and a lost life is a termination. Episodes are whole games."""

    def __init__(self, factory: EnvFactory, size: int, seed: int, max_episode_steps: int | None) -> None:
        super().__init__(factory, size, seed, max_episode_steps)
        self.lives = np.zeros(size, np.int64)

    def step(self, env_indices: Sequence[int], actions: Array) -> StepResult:
        result = super().step(env_indices, actions)
        previous_lives, self.lives = self.lives, self.info["lives"]
        has_lost_life = (self.lives < previous_lives)[env_indices] & ~result.truncated
        return result._replace(
            rewards=result.rewards.clip(-1, 1), terminated=result.terminated | has_lost_life
        )

    def _record_metrics(self, env_indices: Sequence[int], result: StepResult) -> None:
        """ALE's info has only counters."""

    def _reset_all_envs(self, seeds: Sequence[int]) -> None:
        """Each game has its own seed, so that evaluation does not depend on the batch size."""
        all_seeds: Any = np.resize(seeds, self.size)
        observations, info = self.env.reset(seed=all_seeds)
        self.rows, self.lives = self._pack_observations(observations, info), info["lives"]
        self.is_active[:] = self.has_initial_row[:] = False

    def _reset_some_envs(self, indices: Array, seeds: Sequence[int] | None) -> None:
        if seeds:
            self._reset_by_mask(indices, seed=np.array(seeds))
        else:
            super()._reset_some_envs(indices, seeds)
