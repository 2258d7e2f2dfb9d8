"""Small held-out envs for evaluating the default settings. Do not tune on them."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Cellar(gym.Env):
    """Keep a cellar within 2 degrees of a set point for 60 hours, by cooling, waiting or heating."""

    observation_space = spaces.Dict(
        celsius=spaces.Box(-20, 60, (1,), np.float64),
        set_point=spaces.Box(5, 20, (1,)),
        season=spaces.Discrete(3),
    )
    action_space = spaces.Discrete(3, start=-1)

    def observe(self):
        return {
            "celsius": np.array([self.celsius]),
            "set_point": np.float32([self.goal]),
            "season": self.season,
        }

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.celsius, self.goal = self.np_random.uniform(5, 20, 2)
        self.season, self.hour = int(self.np_random.integers(3)), 0
        return self.observe(), {}

    def step(self, action):
        self.celsius += action + 0.02 * (15 * self.season - self.celsius) + self.np_random.normal(0, 0.3)
        self.hour += 1
        return self.observe(), 5.0 * (abs(self.celsius - self.goal) < 2), False, self.hour == 60, {}


class Beacon(gym.Env):
    """Reach the lit cell of a 5x5 grid, seen only as a 20x20 image. Each step costs 0.1."""

    observation_space = spaces.Box(0, 255, (20, 20, 3), np.uint8)
    action_space = spaces.Discrete(4)
    MOVES = ((0, 1), (1, 0), (0, -1), (-1, 0))

    def observe(self):
        cells = np.full((5, 5, 3), 30, np.uint8)
        cells[*self.beacon], cells[*self.place] = (250, 200, 0), (0, 90, 255)
        return cells.repeat(4, 0).repeat(4, 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.beacon = (divmod(int(n), 5) for n in self.np_random.choice(25, 2, replace=False))
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        self.place = tuple(np.clip(np.add(self.place, self.MOVES[action]), 0, 4).tolist())
        self.steps += 1
        arrived = self.place == self.beacon
        return self.observe(), 1.0 if arrived else -0.1, arrived, self.steps == 20, {}


class Mixer(gym.Env):
    """Hold a draining tank at a target level and temperature, with a hot and a cold valve, for 120 steps."""

    observation_space = spaces.Dict(
        level=spaces.Box(0, 100, (2,)), celsius=spaces.Box(10, 80, (2,)), drain=spaces.Box(2, 5, (1,))
    )
    action_space = spaces.Box(0, 6, (2,))

    def observe(self):
        return {
            "level": np.float32([self.level, self.target_level]).clip(0, 100),
            "celsius": np.float32([self.celsius, self.target_celsius]),
            "drain": np.float32([self.drain]),
        }

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.target_level = self.np_random.uniform(30, 70, 2)
        self.celsius, self.target_celsius = self.np_random.uniform(25, 65, 2)
        self.drain, self.steps = self.np_random.uniform(2, 5), 0
        return self.observe(), {}

    def step(self, action):
        hot, cold = map(float, action)
        self.celsius = (self.level * self.celsius + 80 * hot + 10 * cold) / (self.level + hot + cold)
        self.level += hot + cold - self.drain * self.np_random.uniform(0.8, 1.2)
        self.steps += 1
        error = abs(self.level - self.target_level) + abs(self.celsius - self.target_celsius)
        return self.observe(), 1 / (1 + error / 5), not 5 < self.level < 95, self.steps == 120, {}
