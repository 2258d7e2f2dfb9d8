import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from rltui.agents.preprocessing import Preprocessor
from rltui.config.agent_settings import AgentSettings
from rltui.envs.layout import Layout, flatten_action_mask
from rltui.envs.spaces import read_layout

SHAPES = st.lists(st.integers(1, 3), max_size=2).map(tuple)
COUNTS = st.lists(st.integers(1, 4), min_size=1, max_size=3)
DISCRETE = st.one_of(
    st.builds(spaces.Discrete, st.integers(1, 5), start=st.integers(-3, 3)),
    COUNTS.map(lambda counts: spaces.MultiDiscrete(counts, start=[-count for count in counts])),
    st.builds(spaces.MultiBinary, st.integers(1, 4)),
)
BOXES = st.builds(
    spaces.Box, st.just(0), st.just(9), SHAPES, st.sampled_from([np.float64, np.int32, np.uint8])
)
NESTED = st.recursive(
    DISCRETE | BOXES,
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3).map(spaces.Tuple)
        | st.dictionaries(st.sampled_from("abc"), inner, min_size=1).map(spaces.Dict)
    ),
    max_leaves=6,
)
DEFAULT_SPACE = spaces.Discrete(2)


def make_layout(observations=DEFAULT_SPACE, actions=DEFAULT_SPACE):
    layout = read_layout(
        SimpleNamespace(observation_space=observations, action_space=actions), has_action_mask=False
    )
    return Layout.from_dict(json.loads(json.dumps(layout.to_dict())))


def preprocess_observation(space, observation):
    layout = make_layout(space).observations
    rows = layout.allocate_rows(2)
    layout.pack(observation, rows[1])
    settings = AgentSettings(algorithm="a2c", normalize_observations=False)
    return Preprocessor(layout, settings, torch.device("cpu"))(rows).take(slice(1, 2))


@given(NESTED)
def test_network_inputs_match_gymnasium_flatten(space):
    space.seed(0)
    observation = space.sample()
    assert sorted(preprocess_observation(space, observation).vector[0].tolist()) == pytest.approx(
        sorted(spaces.flatten(space, observation).tolist())
    )


@pytest.mark.parametrize(
    ("shape", "order", "expected_shape"),
    [
        ((210, 160, 3), (2, 0, 1), (3, 210, 160)),
        ((3, 40, 60), (0, 1, 2), (3, 40, 60)),
        ((4, 84, 84), (0, 1, 2), (4, 84, 84)),
        ((8, 8, 20), (2, 0, 1), (20, 8, 8)),
        ((84, 84), (0, 1), (1, 84, 84)),
        ((4, 9, 7, 3), (0, 3, 1, 2), (12, 9, 7)),
    ],
)
def test_images_are_transposed_to_channels_first(shape, order, expected_shape):
    space = spaces.Box(0, 255, shape, np.uint8, seed=0)
    image = space.sample()
    np.testing.assert_allclose(
        preprocess_observation(space, image).images[0][0],
        image.transpose(order).reshape(expected_shape) / 255,
        1e-6,
    )


def test_stack_of_vectors_is_not_an_image():
    assert make_layout(spaces.Box(-np.inf, np.inf, (16, 17))).observations.parts[0].kind == "numbers"


BOUNDS = st.sampled_from(
    [(0.1, 0.7), (-30, 10), (3, 3), (-np.inf, np.inf), (5, np.inf), (-np.inf, -0.3), (-3e38, 3e38)]
)


@pytest.mark.filterwarnings("ignore:.*Box")
@given(
    st.lists(BOUNDS, min_size=1, max_size=3), st.sampled_from([np.float32, np.float64]), st.floats(-1e6, 1e6)
)
def test_converted_box_action_is_in_the_space(bounds, dtype, raw):
    space = spaces.Box(*np.array(bounds, dtype).T, dtype=dtype)
    actions = make_layout(actions=space).actions
    assert space.contains(actions.to_env(actions.allocate_batch(1) + raw)[0])


def test_actions_from_minus_one_to_one_span_the_box_bounds():
    actions = make_layout(actions=spaces.Box(-30, 10, (1,), np.int64)).actions
    assert np.ravel(actions.to_env(np.array([[-1], [0.01], [1]]))).tolist() == [-30, -10, 10]


@given(DISCRETE)
def test_first_and_last_action_indices_are_in_the_space(space):
    actions = make_layout(actions=space).actions
    for choice in (actions.allocate_batch(1), actions.allocate_batch(1) + np.squeeze(actions.counts) - 1):
        assert space.contains(actions.to_env(choice)[0])


@pytest.mark.parametrize(
    "mask", [[[1, 0], [0, 0, 1]], (np.array([1, 0]), np.array([0, 0, 1])), [1, 0, 0, 0, 1]]
)
def test_nested_action_mask_is_flattened(mask):
    assert flatten_action_mask(mask).tolist() == [1, 0, 0, 0, 1]
