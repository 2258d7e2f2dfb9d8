"""onnxruntime picks the same actions as `load_policy`."""

import asyncio
from functools import reduce
from operator import getitem
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

import rltui
from rltui.checkpoints.io import write_sections
from rltui.checkpoints.policy import LoadedPolicy, read_policy_snapshot, restore_policy, snapshot_policy
from rltui.errors import InputError
from rltui.export.onnx import GreedyModel, export_onnx
from rltui.processes.rpc import build_task_context, open_rpc_client
from tests.support.helpers import get_toy_env_id, make_agent, run_agent_steps, train_run
from tests.support.render_envs import MixedSpacesEnv
from tests.support.toy_envs import ACTION_CASES, OBSERVATION_CASES, MixedActionEnv

ENV = "tests.support.render_envs:MixedSpacesEnv"
_DTYPES = {"tensor(float)": np.float32, "tensor(int64)": np.int64, "tensor(uint8)": np.uint8}

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:.*axis name")


def randomize_head_weights(weights):
    """Randomize the heads: a barely trained policy ignores its input, which would hide preprocessing bugs."""
    generator = torch.Generator().manual_seed(0)
    for name, values in weights.items():
        if name.endswith("weight") and "head" in name:
            values.copy_(torch.randn(values.shape, generator=generator) / values.shape[1] ** 0.5)


def sample_policy_actions(policy, kwargs, count):
    """Return `count` observations, their masks, and the policy's actions for them."""
    env = MixedSpacesEnv(**kwargs)
    env.observation_space.seed(0)
    observations, infos = zip(*(env.reset(seed=seed) for seed in range(count)), strict=True)
    actions = np.array([policy(*arguments) for arguments in zip(observations, infos, strict=True)])
    assert len(np.unique(actions, axis=0)) > 1
    return observations, np.array([info["action_mask"] for info in infos]), actions


def stack_field(observations, path):
    return np.array([reduce(getitem, path, observation) for observation in observations])


@pytest.mark.parametrize(
    ("algorithm", "observations", "actions", "masked"),
    [
        ("ppo", list(OBSERVATION_CASES), "wide-multi-discrete", True),
        ("dqn", ["channels-last"], "offset", True),
        ("a2c", ["near-1000"], "half-open-box", False),
        ("sac", ["matrix"], "uneven-box", False),
        ("reinforce", ["multi-discrete"], "integer-box", False),
    ],
    ids=["every-observation", "image", "box", "squashed", "integers"],
)
def test_onnxruntime_picks_the_same_actions(algorithm, observations, actions, masked):
    kwargs = {"observations": observations, "actions": actions}
    agent = {"normalize_pixels": algorithm == "dqn"} | ({"dueling": True} if algorithm == "dqn" else {})
    run = train_run(
        ENV, algorithm, kwargs=kwargs, steps=48, agent=agent, action_mask=masked, run={"final_episodes": 1}
    )
    snapshot = read_policy_snapshot(run.best_policy_path)
    randomize_head_weights(snapshot["state"])
    write_sections(run.best_policy_path, {"policy": snapshot})
    export_onnx(run, Path("policy.onnx"), last=False)
    sampled_observations, masks, expected = sample_policy_actions(rltui.load_policy(run.path), kwargs, 100)

    session = onnxruntime.InferenceSession("policy.onnx")
    feed = {}
    for model_input in session.get_inputs():
        path = [int(key) if key.isdigit() else key for key in model_input.name.split(".")[1:]]
        feed[model_input.name] = (
            masks
            if model_input.name == "action_mask"
            else stack_field(sampled_observations, path).astype(_DTYPES[model_input.type])
        )
    [batch_actions] = session.run(["action"], feed)
    assert batch_actions.dtype == expected.dtype
    np.testing.assert_allclose(batch_actions, expected, atol=1e-4, strict=True)
    [single_action] = session.run(["action"], {name: values[:1] for name, values in feed.items()})
    np.testing.assert_allclose(single_action, expected[:1], atol=1e-4, strict=True)
    assert str(Path(rltui.__file__).parent).encode() not in Path("policy.onnx").read_bytes()


@pytest.mark.parametrize("normalize", [True, False])
@pytest.mark.parametrize(
    ("observation", "actions"),
    [*((kind, "uneven-box") for kind in OBSERVATION_CASES), *(("matrix", kind) for kind in ACTION_CASES)],
)
def test_greedy_model_matches_policy_actions(observation, actions, normalize):
    kwargs = {"observations": [observation], "actions": actions}
    agent, collector = make_agent(ENV, "a2c", kwargs=kwargs, normalize_observations=normalize)
    run_agent_steps(agent, collector, 16)
    policy = restore_policy(snapshot_policy(agent), torch.device("cpu"))
    randomize_head_weights(policy.state_dict())
    sampled_observations, _, expected = sample_policy_actions(LoadedPolicy(policy), kwargs, 20)
    parts = [
        torch.from_numpy(stack_field(sampled_observations, part.path))
        for part in policy.layout.observations.parts
    ]
    with torch.no_grad():
        np.testing.assert_allclose(GreedyModel(policy)(parts)[0].numpy(), expected, atol=1e-3, strict=True)


def test_recurrent_policy_with_nested_actions_passes_its_state_through_onnx():
    env, agent = MixedActionEnv(masked=True), {"lstm_hidden_size": 6}
    run = train_run(
        get_toy_env_id("MixedActionEnv"),
        "ppo",
        kwargs={"masked": True},
        steps=48,
        agent=agent,
        action_mask=True,
    )
    snapshot = read_policy_snapshot(run.best_policy_path)
    randomize_head_weights(snapshot["state"])
    write_sections(run.best_policy_path, {"policy": snapshot})
    export_onnx(run, Path("policy.onnx"), last=False)
    session, policy = onnxruntime.InferenceSession("policy.onnx"), rltui.load_policy(run.path)
    output_names = ["action.aim", "action.move.0", "action.move.1", "next_state"]
    assert [output.name for output in session.get_outputs()] == output_names
    state, aims = np.zeros((1, 12), np.float32), set()
    for _ in range(4):
        observation, info = env.reset(seed=0)
        feed = {
            "observation": observation[None],
            "action_mask": np.bool([[1, 0, 1, 1, 1, 1, 1]]),
            "state": state,
        }
        [aim], [direction], [buttons], state = session.run(None, feed)
        action = policy(observation, info)
        np.testing.assert_allclose(aim, action["aim"], atol=1e-4)
        np.testing.assert_equal((direction, buttons), action["move"])
        aims.add(aim[0])
    assert len(aims) == 4


def test_policy_that_overrides_choose_is_rejected():
    class Contrary(rltui.QPolicy):
        def choose(self, inputs, rng):
            return self.q_values(inputs).argmin(1).numpy()

    agent, _ = make_agent("CartPole-v1", "dqn")
    with pytest.raises(InputError, match="Contrary overrides choose or act"):
        GreedyModel(Contrary(agent.settings, agent.task.layout, torch.device("cpu")))


def test_export_process_holds_no_named_semaphore(list_started_processes):
    """It is killed together with multiprocessing's resource tracker, so one would stay in /dev/shm."""
    context = build_task_context(train_run("CartPole-v1", "a2c", steps=16).read_snapshot())

    async def export_and_list_processes():
        async with open_rpc_client("export_policy") as client:
            await client.send_request(**context, kind="onnx", path="policy.onnx", last=False)
            return [" ".join(process.cmdline()) for process in list_started_processes()]

    [command] = asyncio.run(export_and_list_processes())
    assert "export_policy" in command
