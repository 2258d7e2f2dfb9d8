"""A user's encoder, in every built-in algorithm."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces

import rltui
from rltui.checkpoints.io import read_sections
from rltui.export.onnx import export_onnx
from rltui.runs.store import RunStore
from tests.support import toy_envs
from tests.support.extractors import list_leaves
from tests.support.helpers import (
    ALL_ALGORITHMS,
    assert_same_run,
    assert_same_training,
    get_toy_env_id,
    make_agent,
    run_agent_steps,
    run_cli_command,
    train_run,
    train_with_interruptions,
    write_preset,
)


def get_extractor_settings(name, **kwargs):
    return {
        "features_extractor_class": f"tests.support.extractors:{name}",
        "features_extractor_kwargs": kwargs,
    }


def record_observations(kind):
    """Return the space and the observation, for a cue of 1, that an extractor receives."""
    env, settings = get_toy_env_id("ObservationSpaceEnv"), get_extractor_settings("RecordingExtractor")
    agent, collector = make_agent(env, "a2c", kwargs={"kind": kind}, capture=False, **settings)
    run_agent_steps(agent, collector, 50)
    layout = agent.task.layout.observations
    rows = layout.allocate_rows(1)
    layout.pack(toy_envs.OBSERVATION_CASES[kind][1](1), rows[0])
    agent.policy.act(rows)
    extractor = agent.policy.network.encoder.extractor
    return extractor._observation_space, extractor.last_observations


@pytest.mark.parametrize(
    "kind",
    sorted(toy_envs.OBSERVATION_CASES.keys() - {"channels-last", "image-in-dict", "bytes-around-image"}),
)
def test_extractor_gets_the_envs_space_and_unnormalized_values(kind):
    env_space, encode_cue = toy_envs.OBSERVATION_CASES[kind]
    space, observations = record_observations(kind)
    assert space == env_space
    leaves = list_leaves(observations)
    assert {leaf.dtype for leaf in leaves} == {torch.float32}
    expected = gym.spaces.flatten(env_space, encode_cue(1)) / (255 if kind == "channels-first" else 1)
    np.testing.assert_allclose(torch.cat([leaf.flatten() for leaf in leaves]), expected, rtol=1e-6)


def test_uint8_images_are_channels_first_and_divided_by_255():
    space, observations = record_observations("image-in-dict")
    assert space["view"] == spaces.Box(0, 255, (1, 5, 5), np.uint8)
    assert observations["gear"].tolist() == [[0, 0, 1]]
    _, images = record_observations("channels-last")
    expected = toy_envs.OBSERVATION_CASES["channels-last"][1](1).transpose(2, 0, 1) / 255
    np.testing.assert_array_equal(images[0], expected)


@pytest.mark.parametrize("algorithm", ALL_ALGORITHMS)
def test_extractor_with_batch_norm_and_dropout_trains_and_resumes_exactly(algorithm):
    env, agent = get_toy_env_id("ImageWalkEnv"), get_extractor_settings("BatchNormCNN", kernel_size=[2, 3])
    # With one env, a batch norm in training mode would reject the batch that selects an action.
    settings = {"n_envs": 1, "steps": 150, "agent": agent, "kwargs": {"limit": 5}}
    run = train_run(env, algorithm, **settings)
    weights = read_sections(run.checkpoint_path, "policy")["policy"]["state"]
    assert weights["network.encoder.extractor.layers.2.num_batches_tracked"] > 0
    assert weights["network.encoder.extractor.layers.2.bias"].any()
    assert_same_run(train_with_interruptions([70], env, algorithm, **settings), run)


def test_extractor_that_replaces_its_parameters_storage_trains_the_same():
    runs = [
        train_run("CartPole-v1", "dqn", steps=200, agent=get_extractor_settings(name))
        for name in ("LinearExtractor", "RebindingExtractor")
    ]
    assert_same_training(*runs)


def test_documented_extractor_learns(write_module):
    write_module((Path(__file__).parents[2] / "docs/examples/small_cnn.py").read_text(), "small_cnn")
    agent = {"features_extractor_class": "small_cnn:SmallCNN", "learning_rate": 0.005}
    run = train_run(
        get_toy_env_id("ObservationSpaceEnv"), "ppo", kwargs={"kind": "channels-last"}, agent=agent
    )
    assert run.read_state().best_eval_return == 1


@pytest.mark.parametrize(("name", "is_capturable"), [("LinearExtractor", False), ("CapturedExtractor", True)])
def test_extractor_is_captured_only_if_it_opts_in(name, is_capturable):
    agent, _ = make_agent("CartPole-v1", "ppo", capture=False, **get_extractor_settings(name))
    assert agent.is_capturable == is_capturable


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_extractor_is_recorded_and_loads_from_the_runs_copy(write_module, workdir):
    source = write_module("from tests.support.extractors import LinearExtractor as Mine", "my_encoder")
    preset = write_preset(
        "CartPole-v1", "ppo", steps=300, agent={"features_extractor_class": "my_encoder:Mine"}
    )
    run_cli_command(
        "train", preset, "--name", "mine", "--set", "agent.features_extractor_kwargs.features_dim=7"
    )
    run = RunStore().find("mine")
    assert "my_encoder.py" in run.read_state().launches[0].agent_code.files
    source.unlink()
    policy = rltui.load_policy("mine")
    assert policy.policy.network.encoder.output_size == 7

    observations = 3 * np.random.default_rng(0).normal(size=(50, 4)).astype(np.float32)
    export_onnx(run, workdir / "policy.onnx", last=False)
    [actions] = onnxruntime.InferenceSession(workdir / "policy.onnx").run(None, {"observation": observations})
    assert actions.tolist() == list(map(policy, observations))


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        (get_extractor_settings("WrongSizeExtractor"), r"features_dim = 5, but returns shape \(2, 16\)"),
        (get_extractor_settings("NoSizeExtractor"), "must have an integer attribute features_dim"),
        (get_extractor_settings("LinearExtractor", size=3), "unexpected keyword argument 'size'"),
        (get_extractor_settings("BatchNormCNN"), "failed on the observation space Box"),
        ({"features_extractor_class": "os:system"}, r"not a subclass of torch\.nn\.Module"),
        ({"features_extractor_class": "Mine"}, "must have the form module:Class"),
        ({"features_extractor_kwargs": {"size": 3}}, "has no effect without"),
    ],
)
def test_invalid_extractor_is_rejected_before_launch(agent, message):
    with pytest.raises(rltui.InputError, match=message):
        train_run("CartPole-v1", "dqn", agent=agent)
    assert not RunStore().list_runs().snapshots
