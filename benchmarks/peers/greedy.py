"""A peer's greedy policy in NumPy, and batched evaluation of any policy.

Both are faster than the peers' evaluation helpers, so that no ratio depends on those.
"""

import functools
import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import gymnasium as gym
import numpy as np

MAX_ENVS = 100
ACTIVATIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "tanh": np.tanh,
    "swish": lambda x: 0.5 * x * (1 + np.tanh(0.5 * x)),
}


@dataclass
class GreedyPolicy:
    # Weights of shape [inputs, outputs], and biases.
    layers: list
    activation: str
    # The observations' mean and standard deviation, and the clip limit after normalization.
    normalizer: tuple | None = None
    # The lowest and the highest action of a Box; None for discrete actions.
    bounds: tuple | None = None
    # Whether tanh maps the outputs to those bounds. Otherwise they are clipped.
    is_squashed: bool = False

    def __call__(self, observations: np.ndarray) -> np.ndarray:
        x = observations
        if self.normalizer:
            mean, std, limit = self.normalizer
            x = ((x - mean) / std).clip(-limit, limit).astype(np.float32)
        *hidden, (last_weights, last_bias) = self.layers
        for weights, bias in hidden:
            x = ACTIVATIONS[self.activation](x @ weights + bias)
        x = x @ last_weights + last_bias
        if self.is_squashed:
            low, high = np.float32(self.bounds)
            return low + (high - low) * (np.tanh(x) + 1) / 2
        return x.clip(*self.bounds) if self.bounds else x.argmax(1)

    def save(self, path: str | Path) -> None:
        Path(path).write_text(json.dumps(asdict(self), default=np.ndarray.tolist))

    @classmethod
    def load(cls, path: Path) -> Self:
        policy = cls(**json.loads(path.read_bytes()))
        policy.layers = [(np.float32(weights), np.float32(bias)) for weights, bias in policy.layers]
        return policy


class EpisodeRunner:
    """Runs new episodes to completion. The same `seed_keys` give the same episodes."""

    def __init__(self, env_id: str, *seed_keys: int) -> None:
        self.env_id, self.rng = env_id, np.random.default_rng(seed_keys)
        self.env = functools.cache(lambda _index: gym.make(env_id, disable_env_checker=True))

    def run_episodes(self, act: Callable, count: int) -> tuple[np.ndarray, int]:
        """Return the returns of `count` episodes, and their total step count."""
        if gym.spec(self.env_id).vector_entry_point:
            return self._run_vectorized_episodes(act, count)
        batches = [
            self._run_scalar_episodes(act, min(MAX_ENVS, count - start_index))
            for start_index in range(0, count, MAX_ENVS)
        ]
        return np.concatenate([returns for returns, _ in batches]), sum(steps for _, steps in batches)

    def _run_vectorized_episodes(self, act: Callable, count: int) -> tuple[np.ndarray, int]:
        envs = gym.make_vec(self.env_id, count)
        observations, _ = envs.reset(seed=self._sample_seed())
        returns, is_active, steps = np.zeros(count), np.ones(count, bool), 0
        while active_count := np.count_nonzero(is_active):
            observations, rewards, terminated, truncated, _ = envs.step(np.asarray(act(observations)))
            returns += rewards * is_active
            steps += active_count
            is_active &= ~(terminated | truncated)
        return returns, int(steps)

    def _run_scalar_episodes(self, act: Callable, count: int) -> tuple[np.ndarray, int]:
        active_observations = {
            index: self.env(index).reset(seed=self._sample_seed())[0] for index in range(count)
        }
        returns, steps = np.zeros(count), 0
        while active_observations:
            steps += len(active_observations)
            for index, action in zip(
                list(active_observations), act(np.array(list(active_observations.values()))), strict=True
            ):
                active_observations[index], reward, terminated, truncated, _ = self.env(index).step(action)
                returns[index] += reward
                if terminated or truncated:
                    del active_observations[index]
        return returns, steps

    def _sample_seed(self) -> int:
        return int(self.rng.integers(2**31))
