"""Gymnasium wrappers for `env.wrappers`. Presets and stored runs name them, so their paths are public."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np


class SelectFeatures(gym.ObservationWrapper[Any, Any, Any]):
    """Keeps only these `indices` of a vector observation, which can make a task partially observable."""

    def __init__(self, env: gym.Env[Any, Any], indices: Sequence[int]) -> None:
        super().__init__(env)
        space = env.observation_space
        if not isinstance(space, gym.spaces.Box) or len(space.shape) != 1:
            raise ValueError(f"SelectFeatures needs a Box observation space with one axis, not {space}.")
        self.indices = np.array(indices)
        low, high = space.low[self.indices], space.high[self.indices]
        self.observation_space = gym.spaces.Box(low, high, dtype=low.dtype.type)

    def observation(self, observation: Any) -> Any:
        return np.asarray(observation)[self.indices]
