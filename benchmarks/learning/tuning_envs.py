"""Small envs on which the default settings were tuned."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Ferry(gym.Env):
    """Steer a boat with inertia to a pier against a current, in 80 steps. Each step at the pier earns 1."""

    observation_space = spaces.Box(-np.inf, np.inf, (6,))
    action_space = spaces.Box(np.float32([-200, -50]), np.float32([100, 150]))

    def observe(self):
        return np.float32([*(self.pier - self.position), *self.velocity, *self.current])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.pier = self.np_random.uniform(-20, 20, (2, 2))
        self.velocity, self.current, self.steps = np.zeros(2), self.np_random.uniform(-0.2, 0.2, 2), 0
        return self.observe(), {}

    def step(self, action):
        self.velocity = 0.9 * self.velocity + action / 300
        self.position = self.position + self.velocity + self.current + self.np_random.normal(0, 0.05, 2)
        self.steps += 1
        distance = np.linalg.norm(self.pier - self.position)
        return self.observe(), float(distance < 1.5) - distance / 50, False, self.steps == 80, {}
