"""agent.normalize_pixels."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

from rltui.agents.observation_statistics import PIXEL_SAMPLE_INTERVAL
from rltui.agents.preprocessing import Preprocessor
from rltui.config.agent_settings import AgentSettings
from tests.envs.test_layout import make_layout
from tests.support.helpers import assert_same_run, get_toy_env_id, train_run, train_with_interruptions

SPACE = spaces.Tuple(
    [spaces.Box(0, 255, (6, 7, 3), np.uint8), spaces.Box(0, 1, (2,)), spaces.Box(0, 1, (2, 8, 5))], seed=0
)


def make_preprocessor(**settings):
    settings = AgentSettings(algorithm="a2c", normalize_pixels=True, **settings)
    return Preprocessor(make_layout(SPACE).observations, settings, torch.device("cpu"))


def pack_rows(preprocessor, observations):
    rows = preprocessor.layout.allocate_rows(len(observations))
    for observation, row in zip(observations, rows, strict=True):
        preprocessor.layout.pack(observation, row)
    return rows


@pytest.mark.parametrize("batch_size", [1, 16, 200])
def test_each_image_is_standardized_by_the_moments_of_its_sampled_pixels(batch_size):
    preprocessor, observations = make_preprocessor(), [SPACE.sample() for _ in range(200)]
    rows = pack_rows(preprocessor, observations)
    for start in range(0, len(rows), batch_size):
        preprocessor.update(rows[start : start + batch_size])
    loaded = make_preprocessor()
    loaded.load_state_dict(preprocessor.state_dict())
    for image_index, (field_index, axes) in enumerate([(0, (0, 3, 1, 2)), (2, (0, 1, 2, 3))]):
        pixels = np.array([observation[field_index] for observation in observations], float).transpose(axes)
        samples = pixels[::PIXEL_SAMPLE_INTERVAL]
        expected = (pixels - samples.mean(0)) / np.sqrt(samples.var(0) + samples.var(0).mean())
        for inputs in (preprocessor(rows), loaded(rows)):
            np.testing.assert_allclose(inputs.take(slice(5, 9)).images[image_index], expected[5:9], atol=1e-4)


def test_constant_image_is_zero_and_a_later_change_is_clipped():
    preprocessor = make_preprocessor()
    rows = pack_rows(preprocessor, [SPACE.sample()] * 100 + [SPACE.sample()])
    preprocessor.update(rows[:100])
    for images in preprocessor(rows).images:
        assert not images[:100].any() and images[100].abs().max() == 10


def test_pixels_are_only_scaled_without_normalize_observations():
    preprocessor, observation = make_preprocessor(normalize_observations=False), SPACE.sample()
    preprocessor.update(rows := pack_rows(preprocessor, [observation]))
    np.testing.assert_allclose(preprocessor(rows).images[0][0], observation[0].transpose(2, 0, 1) / 255, 1e-6)


@pytest.mark.parametrize(
    ("algorithm", "env"), [("dqn", "ImageWalkEnv"), ("ppo", "ImageWalkEnv"), ("ppo", "RandomWalkEnv")]
)
def test_resumed_run_equals_uninterrupted_run(algorithm, env):
    options = {"steps": 400, "agent": {"normalize_pixels": True}}
    assert_same_run(
        train_run(get_toy_env_id(env), algorithm, **options),
        train_with_interruptions([20, 35], get_toy_env_id(env), algorithm, **options),
    )
