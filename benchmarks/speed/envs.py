"""Collection speed with random actions: Atari beside ALE's own vector env, and a slow env on two cores.

python -m benchmarks.speed.envs [--rounds N]
"""

import argparse
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

import gymnasium as gym
import numpy as np

from rltui.config.schema import EnvSettings
from rltui.envs.factory import EnvFactory
from rltui.envs.vector.backends import create_env_batch
from rltui.training.collector import Collector

ENV_COUNT = 16
# The two sides alternate in short periods, because the machine's speed drifts.
SECONDS = 0.5
ATARI_ID = "ALE/Pong-v5"


class BusyEnv(gym.Env):
    """Each step takes 1 ms of CPU time."""

    observation_space, action_space = gym.spaces.Box(0, 1, (32,)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return np.zeros(32, np.float32), {}

    def step(self, action):
        end_time = time.thread_time() + 0.001
        while time.thread_time() < end_time:
            pass
        return np.zeros(32, np.float32), 0.0, False, False, {}


class RandomAgent:
    def __init__(self, action_count: int) -> None:
        self.rng, self.action_count = np.random.default_rng(0), action_count

    def get_active_envs(self) -> None:
        return None

    def act(self, observations) -> np.ndarray:
        return self.rng.integers(self.action_count, size=ENV_COUNT)


def measure_rate(step: Callable[[], object]) -> float:
    start_time, count = time.monotonic(), 0
    while (seconds := time.monotonic() - start_time) < SECONDS:
        step()
        count += ENV_COUNT
    return count / seconds


@contextmanager
def open_collector(**settings) -> Iterator[Callable[[], object]]:
    factory = EnvFactory(EnvSettings(**settings))
    with closing(create_env_batch(factory, ENV_COUNT, seed=0, max_episode_steps=None)) as env_batch:
        collector, agent = Collector(env_batch, 0), RandomAgent(env_batch.layout.actions.counts[0])
        collector.start_episodes(0)
        yield lambda: collector.step(agent)


@contextmanager
def open_ale() -> Iterator[Callable[[], object]]:
    with closing(gym.make_vec(f"ale_py:{ATARI_ID}", ENV_COUNT)) as env:
        agent = RandomAgent(env.single_action_space.n)
        env.reset(seed=0)
        yield lambda: env.step(agent.act(None))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=20)
    round_count = parser.parse_args().rounds
    busy_id = "benchmarks.speed.envs:BusyEnv"
    cases = {
        "Atari, against `AtariVectorEnv` alone": (open_collector(id=ATARI_ID), open_ale()),
        "1 ms a step, two processes against none": (
            open_collector(id=busy_id, processes=2),
            open_collector(id=busy_id),
        ),
    }
    print("| Case | Steps/s | Reference | Median ratio |\n|---|---|---|---|")
    for label, (context, reference_context) in cases.items():
        with context as step, reference_context as reference_step:
            rounds = [(measure_rate(step), measure_rate(reference_step)) for _ in range(round_count)]
        ratio = statistics.median(rate / reference_rate for rate, reference_rate in rounds)
        rate, reference_rate = map(statistics.median, zip(*rounds, strict=True))
        print(f"| {label} | {rate:,.0f} | {reference_rate:,.0f} | {ratio:.2f}x |", flush=True)


if __name__ == "__main__":
    main()
