"""Reading one sub-env's results from a `gymnasium.vector.VectorEnv`, in any autoreset mode."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

from rltui.errors import TrainingError

FINAL_KEYS = ("final_obs", "_final_obs", "final_info", "_final_info")


def resets_in_same_step(env: VectorEnv, info: Mapping[str, Any]) -> bool:
    """Whether a step that ends an episode returns the next one's observation, with the last one in `info`."""
    mode = env.metadata.get("autoreset_mode")
    return "final_obs" in info if mode is None else AutoresetMode(mode) is AutoresetMode.SAME_STEP


def select_info(info: Mapping[str, Any], index: int) -> dict[str, Any]:
    """Return the info of sub-env `index`. The array info["_KEY"] says which sub-envs report KEY."""
    selected = {}
    for key, values in info.items():
        is_mask = str(key).startswith("_") and key[1:] in info
        if is_mask or key in FINAL_KEYS or (f"_{key}" in info and not info[f"_{key}"][index]):
            continue
        if isinstance(values, Mapping):
            selected[key] = select_info(values, index)
        else:
            selected[key] = values[index] if isinstance(values, list | tuple) or np.ndim(values) else values
    return selected


def select_final_info(info: Mapping[str, Any], index: int) -> dict[str, Any]:
    """Like `select_info`, for a sub-env that has been reset in the same step."""
    final_info = info.get("final_info", info)
    # Before Gymnasium 1.1, it was an array of dicts.
    return select_info(final_info, index) if isinstance(final_info, Mapping) else dict(final_info[index])


def select_final_observation(env: VectorEnv, info: Mapping[str, Any], index: int) -> Any:
    """`info["final_obs"]` may have an item for each sub-env, or the structure of a batch of observations."""
    if "final_obs" not in info:
        raise TrainingError('A vector env with AutoresetMode.SAME_STEP must return info["final_obs"].')
    observations = info["final_obs"]
    return (list_observations(env, observations) if isinstance(observations, dict | tuple) else observations)[
        index
    ]


def batch_actions(env: VectorEnv, actions: list[Any]) -> Any:
    space = env.single_action_space
    batch: Any = create_empty_array(space, len(actions))
    return concatenate(space, actions, batch)


def list_observations(env: VectorEnv, observations: Any) -> list[Any]:
    return list(iterate(gym.vector.utils.batch_space(env.single_observation_space, 1), observations))


class SingleEnvView(gym.Env[Any, Any]):
    """A vector env of one sub-env as an ordinary env, for inspection, baselines and watching."""

    def __init__(self, vector_env: VectorEnv) -> None:
        self.vector_env, self.spec = vector_env, vector_env.spec
        self.observation_space = vector_env.single_observation_space
        self.action_space = vector_env.single_action_space
        self.metadata, self.render_mode = vector_env.metadata, vector_env.render_mode

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observations, info = self.vector_env.reset(seed=seed)
        return list_observations(self.vector_env, observations)[0], select_info(info, 0)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        env = self.vector_env
        observations, [reward], [terminated], [truncated], info = env.step(batch_actions(env, [action]))
        if (terminated or truncated) and resets_in_same_step(env, info):
            return (
                select_final_observation(env, info, 0),
                reward,
                terminated,
                truncated,
                select_final_info(info, 0),
            )
        return list_observations(env, observations)[0], reward, terminated, truncated, select_info(info, 0)

    def render(self) -> Any:
        self.vector_env.unwrapped.render_mode = self.render_mode
        frames = self.vector_env.render()
        return frames[0] if frames else None

    def close(self) -> None:
        self.vector_env.close()
