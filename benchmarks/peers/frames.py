"""An env with Atari's observations and no emulator, for timing the CNN."""

import gymnasium as gym
import numpy as np

SHAPE = (4, 84, 84)
EPISODE_STEPS = 100


class Frames(gym.Env):
    observation_space = gym.spaces.Box(0, 255, SHAPE, np.uint8)
    action_space = gym.spaces.Discrete(6)
    noise = np.random.default_rng(0).integers(256, size=(16, *SHAPE), dtype=np.uint8)

    def observe(self):
        self.shown = int(self.np_random.integers(len(self.noise)))
        return self.noise[self.shown].copy()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), {}

    def step(self, action):
        reward = float(action == self.shown % self.action_space.n)
        return self.observe(), reward, False, False, {}


gym.register("Frames-v0", Frames, max_episode_steps=EPISODE_STEPS)
