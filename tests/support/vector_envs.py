"""Vector envs as users write them."""

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import batch_space

from tests.support import toy_envs


class ToyVectorEnv(SyncVectorEnv):
    """Gymnasium's reference implementation of each autoreset mode, around one of `toy_envs`."""

    def __init__(self, num_envs, name, mode, **kwargs):
        super().__init__(
            [lambda: getattr(toy_envs, name)(**kwargs)] * num_envs, autoreset_mode=AutoresetMode(mode)
        )


class UndeclaredModeEnv(ToyVectorEnv):
    def __init__(self, num_envs, name, mode, **kwargs):
        super().__init__(num_envs, name, mode, **kwargs)
        self.metadata = {}


class FixedSizeEnv(ToyVectorEnv):
    def __init__(self, num_envs):
        super().__init__(2, "RandomWalkEnv", "SameStep")


class ColumnRewardEnv(ToyVectorEnv):
    def __init__(self, num_envs):
        super().__init__(num_envs, "RandomWalkEnv", "SameStep")

    def step(self, actions):
        observations, rewards, *others = super().step(actions)
        return observations, rewards[:, None], *others


class ArrayCueEnv(VectorEnv):
    """Written with arrays, without partial resets. An episode ends when an action differs from its cue."""

    single_observation_space, single_action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def __init__(self, num_envs, mode="SameStep"):
        self.num_envs, self.metadata = num_envs, {"autoreset_mode": AutoresetMode(mode)}
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def sample_cues(self):
        self.cues = self.np_random.integers(2, size=self.num_envs)
        return self.cues[:, None].astype(np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.times = np.zeros(self.num_envs, int)
        return self.sample_cues(), {}

    def step(self, actions):
        is_correct, self.times = actions == self.cues, self.times + 1
        truncated, observations = self.times == 5, self.sample_cues()
        self.times[truncated | ~is_correct] = 0
        return observations, is_correct.astype(float), ~is_correct, truncated, {"final_obs": observations}
