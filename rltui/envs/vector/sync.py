"""Stepping a batch of envs sequentially in this process."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rltui.envs.env_state import EnvState, select_class_and_module_state
from rltui.envs.factory import EnvFactory
from rltui.envs.layout import Array
from rltui.envs.resumable import RESUMABLE_ENV_STATE_KEYS, RestoreProblem, ResumableEnv
from rltui.envs.vector.base import StepResult, require_finite_observations
from rltui.utils.state_keys import require_keys


class SyncEnvBatch:
    def __init__(
        self,
        factory: EnvFactory,
        env_indices: range,
        seed: int,
        max_episode_steps: int | None,
        action_log_limit: int,
    ) -> None:
        envs = [factory.make(seed, env_index) for env_index in env_indices]
        self.size = len(envs)
        self.layout = factory.read_layout(envs[0])
        self.resumable_envs = [
            ResumableEnv(env, self.layout, max_episode_steps, action_log_limit) for env in envs
        ]

    def reset(self, env_indices: Sequence[int], seeds: Sequence[int] | None = None) -> Array:
        rows = self.layout.observations.allocate_rows(len(env_indices))
        for batch_index, env_index in enumerate(env_indices):
            self.resumable_envs[env_index].reset(rows[batch_index], seeds[batch_index] if seeds else None)
        return require_finite_observations(self.layout, rows)

    def step(self, env_indices: Sequence[int], actions: Array) -> StepResult:
        count = len(env_indices)
        rows = self.layout.observations.allocate_rows(count)
        terminated, truncated = np.zeros(count, bool), np.zeros(count, bool)
        rewards, episodes = [], {}
        action_bytes = actions.tobytes()
        bytes_per_action = len(action_bytes) // count
        for batch_index, action in enumerate(self.layout.actions.to_env(actions)):
            resumable_env = self.resumable_envs[env_indices[batch_index]]
            start = batch_index * bytes_per_action
            reward, is_terminated, is_truncated = resumable_env.step(
                action, rows[batch_index], action_bytes[start : start + bytes_per_action]
            )
            rewards.append(reward)
            if resumable_env.episode_result:
                terminated[batch_index], truncated[batch_index] = is_terminated, is_truncated
                episodes[batch_index] = resumable_env.episode_result
        return StepResult(
            require_finite_observations(self.layout, rows), np.array(rewards), terminated, truncated, episodes
        )

    def save(self, env_indices: Sequence[int]) -> list[Any]:
        return [self.resumable_envs[env_index].state_dict() for env_index in env_indices]

    def restore(
        self, env_indices: Sequence[int], states: Sequence[Any], rows: Array
    ) -> list[RestoreProblem | None]:
        problems = []
        for state in states:
            require_keys(state, RESUMABLE_ENV_STATE_KEYS, "an env")
        for env_index, state, row in zip(env_indices, states, rows, strict=True):
            try:
                problems.append(self.resumable_envs[env_index].restore(state, row))
            except Exception as error:
                # An env that has diverged may reject the logged actions, which must not fail the run.
                problems.append(RestoreProblem(f"restoring an env raised {type(error).__name__}: {error}"))
        # Each replay also changed the state that the envs share.
        if all(problem.is_episode_intact for problem in problems if problem):
            self.resumable_envs[env_indices[0]].load_env_state(
                select_class_and_module_state(states[0]["attributes"])
            )
        return problems

    def export_env_states(self, env_indices: Sequence[int]) -> list[EnvState]:
        return [self.resumable_envs[env_index].export_env_state() for env_index in env_indices]

    def load_env_states(self, env_indices: Sequence[int], states: Sequence[EnvState]) -> None:
        for env_index, state in zip(env_indices, states, strict=True):
            self.resumable_envs[env_index].load_env_state(state)

    def load_for_evaluation(self, env_indices: Sequence[int], states: Sequence[EnvState]) -> list[bool]:
        return [
            self.resumable_envs[env_index].load_for_evaluation(state)
            for env_index, state in zip(env_indices, states, strict=True)
        ]

    def close(self) -> None:
        while self.resumable_envs:
            self.resumable_envs.pop(0).env.close()
