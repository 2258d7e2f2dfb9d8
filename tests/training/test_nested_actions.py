"""Tuple and Dict action spaces."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from torch import distributions

import rltui
from rltui.envs.layout import Layout
from rltui.envs.spaces import read_layout
from rltui.evaluation.command import evaluate_run
from tests.agents.test_losses import randomize_weights
from tests.support import toy_envs
from tests.support.helpers import POLICY_GRADIENT_ALGORITHMS, get_toy_env_id, make_agent, train_run

ENV = get_toy_env_id("MixedActionEnv")
_LEAVES = [
    *(spaces.Discrete(3, start=-1), spaces.MultiDiscrete([[2, 3]], start=[[5, 0]]), spaces.MultiBinary(2)),
    *(spaces.Box(1, 2, ()), spaces.Box(-np.inf, 3, (2, 1), np.float64), spaces.Box(0, 9, (2,), np.int32)),
]
nested_spaces = st.recursive(
    st.sampled_from(_LEAVES),
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3).map(spaces.Tuple)
        | st.dictionaries(st.sampled_from("zab"), inner, min_size=1).map(spaces.Dict)
    ),
    max_leaves=6,
)


def read_action_layout(space):
    env = SimpleNamespace(observation_space=spaces.Discrete(2), action_space=space)
    return Layout.from_dict(read_layout(env, has_action_mask=False).to_dict()).actions


@given(nested_spaces, st.integers(0, 10**6))
def test_every_agent_action_converts_to_a_member_of_the_space(space, seed):
    layout, rng = read_action_layout(space), np.random.default_rng(seed)
    batch = layout.allocate_batch(3)
    batch.flat = [[*map(rng.integers, layout.counts), *rng.normal(size=len(layout.low))] for _ in range(3)]
    assert all(space.contains(action) for action in layout.to_env(batch))


def test_discrete_dimensions_come_first_in_the_agents_action():
    space = spaces.Tuple(
        [spaces.Box(0, 10, (1,)), spaces.Dict(gear=spaces.Discrete(3, start=1)), spaces.Box(0, 4, ())]
    )
    np.testing.assert_equal(
        read_action_layout(space).to_env(np.float32([[2, 0.5, -1]])), [([7.5], {"gear": 3}, 0)]
    )


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (spaces.Tuple([spaces.Discrete(2), spaces.Dict()]), "contains an empty Dict"),
        (spaces.Dict({0: spaces.Discrete(2)}), "keys of the action space must be strings"),
        (spaces.Tuple([spaces.Text(5)]), "contains Text"),
    ],
)
def test_unsupported_nested_space_is_rejected(space, message):
    with pytest.raises(rltui.InputError, match=message):
        read_action_layout(space)


def test_mixed_distribution_matches_torch_distributions():
    agent, _ = make_agent(ENV, "a2c", capture=False)
    policy, rows = agent.policy, np.ones((4000, 1), np.float32)
    randomize_weights(agent.optimizer)
    agent.optimizer.weights.mul_(0.5)
    actions = torch.from_numpy(policy.act(rows, agent.rng))
    with torch.no_grad():
        *logits, means = policy.network(policy.inputs(rows))[0].split([3, 2, 2, 2])
        factors = [distributions.Categorical(logits=values) for values in logits]
        factors += map(
            distributions.Normal, means.tanh(), policy.distribution.gaussian.log_std.exp(), strict=True
        )
        log_probs, entropy = policy.score(policy.inputs(rows), actions)
    torch.testing.assert_close(
        log_probs, sum(f.log_prob(column) for f, column in zip(factors, actions.T, strict=True))
    )
    torch.testing.assert_close(entropy, sum(factor.entropy() for factor in factors))
    assert -log_probs.mean().item() == pytest.approx(entropy.item(), abs=0.06)


@pytest.mark.parametrize("algorithm", POLICY_GRADIENT_ALGORITHMS)
def test_policy_methods_learn_mixed_actions(algorithm):
    # The env itself asserts that each action is in its space and allowed.
    run = train_run(ENV, algorithm, kwargs={"masked": True}, action_mask=True, steps=4000, n_envs=8)
    policy, env = rltui.load_policy(run.path), toy_envs.MixedActionEnv(masked=True)
    # A wrong discrete choice costs 1.
    assert min(env.step(policy(*env.reset(seed=seed)))[1] for seed in range(10)) > -0.7
    assert evaluate_run(run, episodes=20, seed=0, baseline="random")["mean"] < -1.5


@pytest.mark.parametrize(
    ("algorithm", "message"),
    [("dqn", "DQN needs discrete actions"), ("sac", "SAC needs bounded continuous actions")],
)
def test_other_algorithms_are_rejected_with_alternatives(algorithm, message):
    with pytest.raises(rltui.InputError, match=f"{message}.*Try reinforce, actor-critic, a2c or ppo"):
        train_run(ENV, algorithm)


def test_sac_rejects_an_unbounded_box():
    with pytest.raises(rltui.InputError, match="SAC needs bounded continuous actions"):
        train_run(
            "tests.support.render_envs:MixedSpacesEnv",
            "sac",
            kwargs={"observations": ["matrix"], "actions": "half-open-box"},
        )
