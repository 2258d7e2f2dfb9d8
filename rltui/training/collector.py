"""Steps the training envs with the agent's actions and collects the transitions."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from rltui.agents.base import Agent, Transitions
from rltui.envs.env_state import EnvState
from rltui.envs.layout import Array
from rltui.envs.resumable import EpisodeResult, RestoreProblem
from rltui.envs.vector.base import EnvBatch
from rltui.errors import NonFiniteError, TrainingError
from rltui.training.activity_timer import ActivityTimer
from rltui.utils.seeding import SeedStream, derive_seeds
from rltui.utils.state_keys import require_keys


class Collector:
    def __init__(self, env_batch: EnvBatch, seed: int) -> None:
        self.env_batch, self.seed = env_batch, seed
        self.timer = ActivityTimer()
        self.all_env_indices = np.arange(env_batch.size)
        self.empty_actions = env_batch.layout.actions.allocate_batch(0)
        # Both arrays are replaced at each step, never modified in place: agents keep references to them.
        self.observations = env_batch.layout.observations.allocate_rows(env_batch.size)
        self.episode_steps = np.zeros(env_batch.size, np.int64)
        # True during env calls, so that an exception is reported as the env's.
        self.is_in_env_call = False
        self.saved_env_states: list[Any] = []

    def start_episodes(self, step: int, env_states: Sequence[EnvState] = ()) -> None:
        """Start a new episode in every env, after loading one of `env_states` if there are any."""
        self.is_in_env_call = True
        if env_states:
            envs = self.all_env_indices.tolist()
            self.env_batch.load_env_states(envs, [env_states[env % len(env_states)] for env in envs])
        env_seeds = derive_seeds(SeedStream.TRAINING_ENVS, self.seed, step, count=self.env_batch.size)
        self.observations = self.env_batch.reset(self.all_env_indices.tolist(), env_seeds)
        self.episode_steps = np.zeros(self.env_batch.size, np.int64)
        self.is_in_env_call = False

    def step(
        self, agent: Agent, start_update: Callable[[], None] | None = None
    ) -> tuple[Transitions, Iterable[EpisodeResult]]:
        """`start_update` is called between acting and stepping the envs."""
        envs = agent.get_active_envs()
        if envs is None:
            envs, observations, episode_steps = self.all_env_indices, self.observations, self.episode_steps
        else:
            observations, episode_steps = self.observations[envs], self.episode_steps[envs]
        actions = self._validate_actions(agent.act(observations), len(envs))
        self.timer.finish_activity("acting")
        if start_update:
            start_update()
            self.timer.finish_activity("learning")

        self.is_in_env_call = True
        indices = envs.tolist()
        step = self.env_batch.step(indices, actions)
        next_observations, next_episode_steps = step.observations, episode_steps + 1
        # In Atari, a lost life terminates the agent's episode although the game continues.
        next_episode_steps[step.terminated] = 0
        if done_indices := list(step.episodes):
            next_observations = next_observations.copy()
            next_observations[done_indices] = self.env_batch.reset([indices[index] for index in done_indices])
            next_episode_steps[done_indices] = 0
        self.is_in_env_call = False
        self.timer.finish_activity("env")

        if envs is self.all_env_indices:
            self.observations, self.episode_steps = next_observations, next_episode_steps
        else:
            self.observations, self.episode_steps = self.observations.copy(), self.episode_steps.copy()
            self.observations[envs], self.episode_steps[envs] = next_observations, next_episode_steps
        outcome = (step.rewards, step.observations, step.terminated, step.truncated)
        return Transitions(observations, actions, *outcome, envs, episode_steps), step.episodes.values()

    def state_dict(self, *, is_env_responsive: bool = True) -> dict[str, Any]:
        """Without `is_env_responsive` the envs cannot be queried, so the last saved states are reused."""
        if is_env_responsive:
            self.saved_env_states = self.env_batch.save(self.all_env_indices.tolist())
        return {
            "observations": self.observations,
            "times": self.episode_steps,
            "envs": self.saved_env_states,
            "is_current": is_env_responsive,
        }

    def restore(self, state: Mapping[str, Any]) -> RestoreProblem | None:
        """Restore the envs. Return the most severe problem, or None if every env was restored exactly."""
        require_keys(state, ("observations", "times", "envs", "is_current"), "the collector")
        self.observations, self.episode_steps, self.saved_env_states = (
            state["observations"],
            state["times"],
            state["envs"],
        )
        if not state["is_current"]:
            return RestoreProblem("the env did not respond when the run was stopped")
        problems = self.env_batch.restore(self.all_env_indices.tolist(), state["envs"], self.observations)
        return min(filter(None, problems), key=lambda problem: problem.is_episode_intact, default=None)

    def _validate_actions(self, agent_output: Any, env_count: int) -> Array:
        actions = np.asarray(agent_output, self.empty_actions.dtype)
        if (
            actions is not agent_output
            and actions.dtype.kind != "f"
            and not np.array_equal(actions, agent_output)
        ):
            raise TrainingError(
                f"The agent's act must return integers for discrete actions, not {agent_output!s:.80}."
            )
        if actions.shape != (shape := (env_count, *self.empty_actions.shape[1:])):
            raise TrainingError(f"The agent's act must return shape {shape}, not {actions.shape}.")
        if actions.dtype.kind == "f" and not np.isfinite(actions).all():
            raise NonFiniteError("The agent's action contains NaN or infinity.")
        return actions
