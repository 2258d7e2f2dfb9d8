"""A single env that can be restored in the middle of an episode.

Envs cannot be pickled safely. `ResumableEnv` records the RNG states and scalar attributes from before the
last reset, and the actions since. Restoring replays the actions and verifies the resulting state.
"""

import copy
import inspect
import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from rltui.envs.action_masks import find_mask_method, read_action_mask
from rltui.envs.env_state import EnvState, EnvStateTracker, is_env_state_empty
from rltui.envs.info_metrics import InfoStatistics
from rltui.envs.layout import Array, Layout, ObservationLayout
from rltui.errors import TrainingError

_OLD_API_HINT = "This is the old gym API: see Gymnasium's migration guide."
RESUMABLE_ENV_STATE_KEYS = (
    *("seed", "baseline_seed", "score", "length", "generators", "generators_at_reset", "actions"),
    *("info_totals", "hooks", "attributes", "attributes_at_reset", "unsaved_attributes"),
)


class EpisodeResult(NamedTuple):
    episode_return: float
    length: int
    # Truncated by rltui at `max_episode_steps`, not ended by the env.
    reached_max_steps: bool
    # From `InfoStatistics.get_metrics`.
    metrics: dict[str, float]


class RestoreProblem(NamedTuple):
    reason: str
    # Whether the unfinished episode was reproduced despite the problem.
    is_episode_intact: bool = False


class ResumableEnv:
    def __init__(
        self, env: gym.Env[Any, Any], layout: Layout, max_episode_steps: int | None, action_log_limit: int
    ) -> None:
        self.env = env
        # Envs also sample from their spaces' RNGs, and instances often share a space as a class attribute.
        self.spaces: list[gym.Space[Any]] = []
        for name in ("action_space", "observation_space"):
            with suppress(AttributeError):
                setattr(env.unwrapped, name, copy.deepcopy(getattr(env.unwrapped, name)))
            self.spaces += _get_leaf_spaces(getattr(env.unwrapped, name, None))
        self.layout = layout
        self.max_episode_steps = max_episode_steps
        self.action_log_limit = action_log_limit
        self.has_action_mask = layout.observations.mask_size > 0
        self.mask_method = find_mask_method(env) if self.has_action_mask else None
        self.observation: Any = None
        self.action_mask: Any = None
        self.episode_return = 0.0
        self.episode_length = self.reset_count = 0
        # Set by the step that ends an episode.
        self.episode_result: EpisodeResult | None = None
        self.seed: int | None = None
        # None in an episode that started with a seeded reset.
        self.generators_at_reset: list[Any] | None = None
        self.action_log = bytearray()
        self.info_statistics = InfoStatistics()
        # Both are set by the first reset.
        self.state_tracker: EnvStateTracker | None = None
        self.baseline_seed: int | None = None
        # None in the first episode.
        self.namespaces_at_reset: list[dict[str, Any]] | None = None

    def reset(self, row: Array, seed: int | None = None) -> None:
        """Start an episode, and write its first observation into `row`."""
        if self.state_tracker and self.action_log_limit:
            self.namespaces_at_reset = self.state_tracker.copy_namespaces()
        if seed is not None:
            self.seed, self.generators_at_reset = seed, None
            self.info_statistics.totals.clear()
            # For an env that does not pass `seed` to super().reset.
            self.env.unwrapped.np_random = np.random.default_rng(seed)
            for space_index, space in enumerate(self.spaces, 1):
                space.seed(seed + space_index * 2**31)
        elif self.action_log_limit:
            self.generators_at_reset = self._get_generator_states()
        try:
            result = self.env.reset(seed=seed)
        except TypeError:
            parameters = inspect.signature(self.env.unwrapped.reset).parameters
            if "seed" not in parameters and "**" not in str([*parameters.values()]):
                raise TrainingError(f"The env's reset must take seed and options. {_OLD_API_HINT}") from None
            raise
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise TrainingError(f"The env's reset must return (observation, info). {_OLD_API_HINT}")
        self.episode_return, self.episode_length, self.episode_result = 0.0, 0, None
        self.reset_count += 1
        self.action_log.clear()
        self.info_statistics.start_episode()
        self._store_observation(*result, row)
        if self.state_tracker is None:
            self.state_tracker, self.baseline_seed = EnvStateTracker(self.env), seed

    def step(self, action: Any, row: Array, action_bytes: bytes = b"") -> tuple[float, bool, bool]:
        """Return (reward, terminated, truncated). `action_bytes` is the agent's action, for the log."""
        result = self.env.step(action)
        if len(result) != 5:
            raise TrainingError(f"The env's step must return 5 values, not {len(result)}. {_OLD_API_HINT}")
        observation, reward, terminated, truncated, info = result
        if type(reward) is not float:
            reward = _convert_reward(reward)
        if not math.isfinite(reward):
            raise TrainingError(f"The env's reward is {reward}.")
        self.episode_return += reward
        self.episode_length += 1
        if self.episode_length <= self.action_log_limit:
            self.action_log += action_bytes
        if info:
            self.info_statistics.add(info)
        if terminated or truncated or self.episode_length == self.max_episode_steps:
            is_capped, metrics = not (terminated or truncated), self.info_statistics.get_metrics(info)
            self.episode_result = EpisodeResult(self.episode_return, self.episode_length, is_capped, metrics)
            store = self._store_terminal_observation if terminated else self._store_observation
            store(observation, info, row)
            return reward, bool(terminated), not terminated
        self._store_observation(observation, info, row)
        return reward, False, False

    def sample_action(self, row: Array) -> Any:
        """Sample an env action uniformly from those that the action mask in `row` allows."""
        space, actions = self.env.action_space, self.layout.actions
        action_mask = self.layout.observations.get_action_masks(row)
        if action_mask is None:
            return space.sample()
        random_scores = space.np_random.random(len(action_mask)) + action_mask
        indices = np.array(
            [part.argmax() for part in np.split(random_scores, np.cumsum(actions.counts)[:-1])]
        )
        # The mask of a Tuple or Dict does not restrict its continuous dimensions.
        continuous_values = space.np_random.uniform(-1, 1, len(actions.low))
        batch = actions.allocate_batch(1)
        batch.flat = np.concatenate([indices, continuous_values])
        return actions.to_env(batch)[0]

    def state_dict(self) -> dict[str, Any]:
        assert self.state_tracker, "the env has been reset"
        env_state, unsaved = self.state_tracker.save()
        attributes_at_reset = None
        if self.namespaces_at_reset is not None:
            attributes_at_reset = self.state_tracker.select_scalars(
                self.namespaces_at_reset, env_state["attributes"]
            )
        return {
            "seed": self.seed,
            "baseline_seed": self.baseline_seed,
            "score": self.episode_return,
            "length": self.episode_length,
            "generators": self._get_generator_states(),
            "generators_at_reset": self.generators_at_reset,
            "actions": np.frombuffer(bytes(self.action_log), np.uint8),
            "info_totals": copy.deepcopy(self.info_statistics.totals),
            "hooks": env_state["hooks"],
            "attributes": env_state["attributes"],
            "attributes_at_reset": attributes_at_reset,
            "unsaved_attributes": unsaved,
        }

    def restore(self, state: Mapping[str, Any], expected_row: Array) -> RestoreProblem | None:
        """Restore `state` through `load_state_dict`, or else by action replay. Return None on success."""
        tracker, env_state = self._get_tracker(state["baseline_seed"]), get_env_state(state)
        if tracker.has_state_dict_methods and state["hooks"] is not None:
            reason, self.seed = None, state["seed"]
            self.episode_return, self.episode_length = state["score"], state["length"]
            self.generators_at_reset = state["generators_at_reset"]
            self.action_log = bytearray(state["actions"].tobytes())
        else:
            reason = self._replay_episode(state, expected_row)
        failed_keys = tracker.load(env_state) + tracker.find_mismatches(state["unsaved_attributes"])
        self._set_generator_states(state["generators"])
        if state["info_totals"] is not None:
            self.info_statistics.totals = state["info_totals"]
        if failed_keys:
            advice = "implement state_dict and load_state_dict in the env"
            message = f"{', '.join(failed_keys[:5])} could not be restored ({advice})"
            return RestoreProblem(message, is_episode_intact=reason is None)
        return RestoreProblem(reason) if reason else None

    def export_env_state(self) -> EnvState:
        state = self._get_tracker(0).save_for_evaluation()
        # Only a second reset shows which attributes outlive an episode.
        return state if self.reset_count > 1 else state | {"untransferred": []}

    def load_env_state(self, state: EnvState) -> None:
        """Continue from another instance's state, such as its curriculum level. A reset must follow."""
        if not is_env_state_empty(state):
            self._get_tracker(0).load(state)

    def load_for_evaluation(self, state: EnvState) -> bool:
        """Load `state` as `load_env_state` does. Return whether any of it persists after a reset."""
        if is_env_state_empty(state):
            return False
        tracker = self._get_tracker(0)
        tracker.load(state := tracker.select_for_evaluation(state))
        self.reset(self.layout.observations.allocate_row(), self.baseline_seed)
        if is_persistent := tracker.differs_from_baseline(state):
            tracker.load(state)
        return is_persistent

    def _get_tracker(self, seed: int) -> EnvStateTracker:
        if self.state_tracker is None:
            self.reset(self.layout.observations.allocate_row(), seed)
        assert self.state_tracker
        return self.state_tracker

    def _replay_episode(self, state: Mapping[str, Any], expected_row: Array) -> str | None:
        """Replay the unfinished episode. Return None if it reproduces `expected_row`, or else the reason."""
        assert self.state_tracker
        row, empty_actions = self.layout.observations.allocate_row(), self.layout.actions.allocate_batch(0)
        actions = state["actions"].view(empty_actions.dtype).reshape(-1, *empty_actions.shape[1:])
        if not (self.action_log_limit and len(actions) == state["length"] <= self.action_log_limit):
            return "an unfinished episode was longer than env.action_log_limit"
        if state["attributes_at_reset"] is not None:
            attributes = state["attributes"] | state["attributes_at_reset"]
            self.state_tracker.load(EnvState(hooks=state["hooks"], attributes=attributes))
        if state["generators_at_reset"] is not None:
            self._set_generator_states(state["generators_at_reset"])
            self.reset(row)
        elif state["attributes_at_reset"] is not None or self.episode_length or self.seed != state["seed"]:
            self.reset(row, state["seed"])
        else:
            self.layout.observations.pack(self.observation, row, self.action_mask)
        self.seed = state["seed"]
        for agent_action, action in zip(actions, self.layout.actions.to_env(actions), strict=True):
            if self.episode_result is None:
                self.step(action, row, agent_action.tobytes())
        is_reproduced = (
            self.episode_result is None
            and self.episode_return == state["score"]
            and np.array_equal(row, expected_row)
            and repr(self._get_generator_states()) == repr(state["generators"])
        )
        return (
            None
            if is_reproduced
            else "replaying an unfinished episode produced different observations or rewards"
        )

    def _store_observation(self, observation: Any, info: Mapping[str, Any], row: Array) -> None:
        self.observation = observation
        if self.has_action_mask:
            self.action_mask = read_action_mask(
                self.layout.observations,
                observation,
                info,
                self.mask_method,
                is_final=bool(self.episode_result),
            )
        pack_observation(self.layout.observations, observation, row, self.action_mask)

    def _store_terminal_observation(self, observation: Any, info: Mapping[str, Any], row: Array) -> None:
        """Store zeros for an invalid observation: no value is bootstrapped from a terminal state."""
        layout = self.layout.observations
        with suppress(TrainingError):
            self._store_observation(observation, info, row)
            if not layout.find_non_finite_field(row[None]):
                return
        row[:] = 0
        if layout.mask_size:
            layout.get_float_section(row)[-layout.mask_size :] = 1

    def _get_generators(self) -> list[np.random.BitGenerator]:
        candidates = (self.env.np_random, *(space.np_random for space in self.spaces))
        return [generator.bit_generator for generator in candidates if hasattr(generator, "bit_generator")]

    def _get_generator_states(self) -> list[Any]:
        return [generator.state for generator in self._get_generators()]

    def _set_generator_states(self, states: list[Any]) -> None:
        for generator, state in zip(self._get_generators(), states, strict=False):
            generator.state = state


def pack_observation(layout: ObservationLayout, observation: Any, row: Array, action_mask: Any) -> None:
    try:
        layout.pack(observation, row, action_mask)
    except ValueError as error:
        raise TrainingError(f"Invalid observation from the env: {error}.") from None


def get_env_state(resumable_env_state: Mapping[str, Any]) -> EnvState:
    """Return the part of a `ResumableEnv.state_dict` that another instance of the env can load."""
    return EnvState(hooks=resumable_env_state["hooks"], attributes=resumable_env_state["attributes"])


def _get_leaf_spaces(space: Any) -> list[gym.Space[Any]]:
    if isinstance(space, gym.spaces.Dict | gym.spaces.Tuple):
        subspaces = space.values() if isinstance(space, gym.spaces.Dict) else space
        return [leaf for subspace in subspaces for leaf in _get_leaf_spaces(subspace)]
    return [space] if isinstance(space, gym.Space) else []


def _convert_reward(reward: Any) -> float:
    try:
        return float(reward if isinstance(reward, int | np.generic) else np.asarray(reward).item())
    except TypeError, ValueError:
        raise TrainingError(f"The env's reward must be a scalar, but is {repr(reward)[:80]}.") from None


def get_env_states(collector_state: Mapping[str, Any]) -> list[EnvState]:
    """Return each env's state that persists across episodes. A `VectorEnvBatch` has none."""
    return [get_env_state(env) for env in collector_state["envs"] if isinstance(env, dict) and "seed" in env]
