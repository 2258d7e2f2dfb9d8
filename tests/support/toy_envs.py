"""Small envs with known optimal policies and values."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class ToyEnv(gym.Env):
    """Subclasses override `get_observation` and `compute_reward`. Episodes last `length` steps."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, length=1, truncates=False, continuous=False):
        self.length, self.truncates = length, truncates
        if continuous:
            self.action_space = spaces.Box(-1, 1, (1,))

    def get_observation(self):
        return np.zeros(1, np.float32)

    def compute_reward(self, action):
        return 1.0

    def get_info(self):
        return {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        self.cue = int(self.np_random.integers(2))
        return self.get_observation(), self.get_info()

    def step(self, action):
        assert self.action_space.contains(action), f"{action!r} is not in {self.action_space}"
        reward = self.compute_reward(action)
        self.t += 1
        ended = self.t == self.length
        return (
            self.get_observation(),
            reward,
            ended and not self.truncates,
            ended and self.truncates,
            self.get_info(),
        )


class ChainEnv(ToyEnv):
    """The observation is the time step. The reward is 1 on the last step."""

    observation_space = spaces.Box(0, 100, (1,))

    def get_observation(self):
        return np.array([self.t], np.float32)

    def compute_reward(self, action):
        return float(self.t == self.length - 1)


class StepCountingEnv(ChainEnv):
    """Each new instance takes the next of `lengths` as its episode length."""

    instances = []  # noqa: RUF012

    def __init__(self, lengths=(3, 5)):
        super().__init__(lengths[len(self.instances) % len(lengths)])
        self.step_count = 0
        self.instances.append(self)

    def compute_reward(self, action):
        self.step_count += 1
        return 1.0


class TruncationBootstrapEnv(ToyEnv):
    """State 0 gives reward 0 and is truncated into state 1. State 1 gives reward 1 and terminates."""

    def get_observation(self):
        return np.array([self.cue or self.t], np.float32)

    def step(self, action):
        self.t += 1
        return self.get_observation(), float(self.cue), bool(self.cue), True, {}


class CueMatchEnv(ToyEnv):
    """The reward is 1 for the action that equals `cue`."""

    def get_observation(self):
        return np.array([self.cue], np.float32)

    def compute_reward(self, action):
        return float(action == self.cue)


def _make_cue_image(shape, cue, pixel_value=255, dtype=np.uint8):
    """Return an image with one of two corners set, by `cue`. Axes shorter than 5 are not spatial."""
    image = np.zeros(shape, dtype)
    image[tuple(slice(None) if n < 5 else slice(3) if cue else slice(-3, None) for n in shape)] = pixel_value
    return image


_BOX = spaces.Box(0, 1, (1,))
# By name: a space, and a function that encodes a cue of 0 or 1 in it.
OBSERVATION_CASES = {
    "float64": (spaces.Box(0, 1, (2,), np.float64), lambda cue: np.array([cue, 0.5])),
    "integer": (spaces.Box(-5, 900, (1,), np.int64), lambda cue: np.array([700 * cue - 5])),
    "uint8": (spaces.Box(0, 255, (3,), np.uint8), lambda cue: np.array([3, 200 * cue, 0], np.uint8)),
    "scalar": (spaces.Box(0, 1, ()), float),
    "list": (spaces.Box(0, 1, (2,)), lambda cue: [cue, 1 - cue]),
    "matrix": (spaces.Box(-1, 1, (2, 2)), lambda cue: np.array([[0, 1], [cue, 0]], np.float32)),
    "near-1000": (spaces.Box(0, 2000, (1,)), lambda cue: np.array([1000 + cue / 10], np.float32)),
    "discrete": (spaces.Discrete(2, start=-7), lambda cue: cue - 7),
    "multi-discrete": (spaces.MultiDiscrete([3, 2], start=[1, 5]), lambda cue: np.array([2, 5 + cue])),
    "multi-binary": (spaces.MultiBinary(2), lambda cue: np.array([1, cue], np.int8)),
    "tuple": (spaces.Tuple([_BOX, spaces.Discrete(2)]), lambda cue: (np.ones(1, np.float32), cue)),
    "nested-dict": (
        spaces.Dict(a=_BOX, b=spaces.Dict(c=spaces.Tuple([spaces.MultiBinary(3)]))),
        lambda cue: {"b": {"c": (np.array([0, cue, 1], np.int8),)}, "a": np.ones(1, np.float32)},
    ),
    "channels-last": (spaces.Box(0, 255, (8, 6, 3), np.uint8), lambda cue: _make_cue_image((8, 6, 3), cue)),
    "channels-first": (
        spaces.Box(0, 255, (2, 8, 8), np.uint8),
        lambda cue: _make_cue_image((2, 8, 8), cue, 2),
    ),
    "float-image": (spaces.Box(0, 1, (6, 6, 1)), lambda cue: _make_cue_image((6, 6, 1), cue, 1, np.float32)),
    "frame-stack": (
        spaces.Box(0, 255, (2, 6, 6, 3), np.uint8),
        lambda cue: _make_cue_image((2, 6, 6, 3), cue),
    ),
    "image-in-dict": (
        spaces.Dict(view=spaces.Box(0, 255, (5, 5, 1), np.uint8), speed=_BOX, gear=spaces.Discrete(3)),
        lambda cue: {"view": _make_cue_image((5, 5, 1), cue), "speed": np.ones(1, np.float32), "gear": 2},
    ),
    "bytes-around-image": (
        spaces.Tuple([spaces.MultiBinary(2), spaces.Box(0, 255, (5, 5, 1), np.uint8), spaces.MultiBinary(2)]),
        lambda cue: (np.array([1, cue], np.int8), _make_cue_image((5, 5, 1), 1), np.array([cue, 0], np.int8)),
    ),
}


class ObservationSpaceEnv(CueMatchEnv):
    """Encodes `cue` in the space `OBSERVATION_CASES[kind]`. The reward is an array of length one."""

    def __init__(self, kind):
        super().__init__()
        self.observation_space, self.encode_cue = OBSERVATION_CASES[kind]

    def get_observation(self):
        return self.encode_cue(self.cue)

    def compute_reward(self, action):
        return np.array([super().compute_reward(action)])


# By name: a space, and the best action for each cue.
ACTION_CASES = {
    "offset": (spaces.Discrete(3, start=-5), [-5, -3]),
    "multi-discrete": (spaces.MultiDiscrete([2, 4], start=[10, -1]), [[10, 2], [11, 0]]),
    "multi-binary": (spaces.MultiBinary(3), [[0, 1, 1], [1, 1, 0]]),
    "uneven-box": (
        spaces.Box(np.float32([0.1, -30]), np.float32([0.7, 10])),
        [[0.25, 0], [0.7, -20]],
    ),
}


class ActionSpaceEnv(CueMatchEnv):
    """The reward is 0 for the cue's best action, and negative for other actions."""

    def __init__(self, kind):
        super().__init__()
        self.action_space, self.best_actions = ACTION_CASES[kind]
        is_box = isinstance(self.action_space, spaces.Box)
        self.action_range = self.action_space.high - self.action_space.low if is_box else None

    def compute_reward(self, action):
        action_error = np.asarray(action) - self.best_actions[self.cue]
        return -float(
            np.sum(action_error != 0)
            if self.action_range is None
            else np.abs(action_error / self.action_range).sum()
        )


class ContinuousActions(gym.ActionWrapper):
    """Replaces Discrete actions with equal intervals of a Box. Other action spaces are unchanged."""

    def __init__(self, env):
        super().__init__(env)
        if isinstance(env.action_space, spaces.Discrete):
            self.action_space = spaces.Box(-1, 1, (1,))

    def action(self, action):
        space = self.env.action_space
        if not isinstance(space, spaces.Discrete):
            return action
        return int(space.start + min((action[0] + 1) / 2 * space.n, space.n - 1) // 1)


class MixedActionEnv(CueMatchEnv):
    """The reward is 0 for the cue's best action in a nested space, and negative for other actions."""

    action_space = spaces.Dict(
        aim=spaces.Box(-4, 4, (2,)),
        move=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary(2)]),
    )

    def __init__(self, masked=False):
        super().__init__()
        self.masked = masked

    def get_info(self):
        return {"action_mask": (None, (np.int8([1, 0, 1]), np.ones(4, np.int8)))} if self.masked else {}

    def compute_reward(self, action):
        sign, (direction, buttons) = 2 * self.cue - 1, action["move"]
        assert direction != 0 or not self.masked
        aim_error = np.abs(action["aim"] - [2 * sign, -sign]).sum() / 4
        return -float(aim_error + (direction != sign) + np.sum(buttons != [self.cue, 1]))


class RecallEnv(ToyEnv):
    """Only the first observation shows `cue`. The last action earns 1 if it equals the cue.

    Without memory, the best mean return is 0.5. `view` selects the observation space.
    """

    def __init__(self, length=4, view="vector", masked=False):
        super().__init__(length)
        self.view, self.masked = view, masked
        image = spaces.Box(0, 255, (6, 6, 1), np.uint8)
        self.action_space = spaces.Discrete(2 + masked)
        self.observation_space = {
            "vector": spaces.Box(-1, 1, (1,)),
            "image": image,
            "dict": spaces.Dict(hint=spaces.Discrete(3), time=spaces.Box(0, length, (1,))),
        }[view]

    def get_observation(self):
        is_first = self.t == 0
        image = _make_cue_image((6, 6, 1), self.cue, 255 * is_first)
        return {
            "vector": np.float32([is_first * (2 * self.cue - 1)]),
            "image": image,
            "dict": {"hint": is_first * (self.cue + 1), "time": np.float32([self.t])},
        }[self.view]

    def get_info(self):
        return {"action_mask": np.int8([1, 1, 0])} if self.masked else {}

    def compute_reward(self, action):
        assert action < 2, f"action {action} is masked"
        return float(self.t == self.length - 1 and action == self.cue)


class ActionMaskEnv(ChainEnv):
    """Two steps. The first allows only the action with reward 5, the second those with rewards 0 and 1."""

    action_space = spaces.Discrete(3)

    def __init__(self):
        super().__init__(length=2)

    def get_info(self):
        return {"action_mask": np.array([[0, 0, 1], [1, 1, 0], [0, 0, 0]][self.t], np.int8)}

    def compute_reward(self, action):
        assert self.get_info()["action_mask"][action], f"action {action} is masked"
        return [0.0, 1.0, 5.0][action]


class RandomWalkEnv(gym.Env):
    """A noisy walk that both terminates and truncates, and reports success."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,))

    def __init__(self, reuses_array=False, continuous=False, step_reward=1.0, limit=25):
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(2)
        self.reuses_array, self.step_reward, self.max_steps = reuses_array, step_reward, limit
        self.array = np.zeros(2, np.float32)

    def get_observation(self):
        self.array[:] = self.x, self.t
        return self.array if self.reuses_array else self.array.copy()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.t = self.np_random.normal(), 0
        return self.get_observation(), {}

    def step(self, action):
        self.x += float(np.sum(action)) - 0.5 + self.np_random.normal(scale=0.5)
        self.t += 1
        terminated = abs(self.x) > 2.5
        info = {"is_success": not terminated, "where": {"x": np.float32(self.x)}, "word": "text"}
        return self.get_observation(), self.step_reward, terminated, self.t == self.max_steps, info


class ImageWalkEnv(RandomWalkEnv):
    """Observations are random images, which rarely repeat."""

    observation_space = spaces.Box(0, 255, (8, 8, 3), np.uint8)

    def get_observation(self):
        return self.np_random.integers(0, 256, (8, 8, 3), np.uint8)


class PrivateRngWalkEnv(RandomWalkEnv):
    """Its noise comes from a private RNG, which replaying the episode does not restore."""

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.private_rng = np.random.default_rng(seed)
        observation, info = super().reset(seed=seed)
        self.x += self.private_rng.normal()
        return observation, info


class StateDictWalkEnv(PrivateRngWalkEnv):
    def state_dict(self):
        return {"x": self.x, "t": self.t, "private": self.private_rng.bit_generator.state}

    def load_state_dict(self, state):
        self.x, self.t, self.private_rng.bit_generator.state = state["x"], state["t"], state["private"]


class GlobalRngWalkEnv(RandomWalkEnv):
    def step(self, action):
        self.x += np.random.normal()
        return super().step(action)


class RandomLengthEnv(ToyEnv):
    """An episode has 1 or 30 steps at random, independent of the actions. The return is the length."""

    def reset(self, *, seed=None, options=None):
        result = super().reset(seed=seed)
        self.length = 30 if self.cue else 1
        return result


class NoisyRewardEnv(ToyEnv):
    def __init__(self, mean):
        super().__init__()
        self.mean = mean

    def compute_reward(self, action):
        return self.np_random.normal(self.mean)


class NonFiniteEnv(ChainEnv):
    """Returns a NaN observation or an infinite reward at step number `at`."""

    def __init__(self, field, step):
        super().__init__(length=7)
        self.non_finite_field, self.remaining_steps = field, step

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.remaining_steps -= 1
        if self.remaining_steps == 0 and self.non_finite_field == "observation":
            observation[0] = np.nan
        return (
            observation,
            np.inf if self.remaining_steps == 0 and self.non_finite_field == "reward" else reward,
            *rest,
        )


class TabularEnv(ToyEnv):
    """Only its spaces matter: the test supplies the transitions."""

    observation_space = spaces.Discrete(8)

    def get_observation(self):
        return 0


class UnseededEnv(RandomWalkEnv):
    """Samples in its constructor and from its observation space, and ignores the seed of `reset`."""

    observation_space = spaces.Box(-1, 1, (2,))

    def __init__(self):
        super().__init__()
        self.step_reward = self.np_random.random() + np.random.random()

    def reset(self, *, seed=None, options=None):
        self.x, self.t = float(self.observation_space.sample()[0]), 0
        return self.get_observation(), {}
