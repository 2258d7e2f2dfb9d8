"""Probe envs: every critic must find values that are known beforehand."""

import numpy as np
import pytest
import torch

from rltui import A2C
from tests.support.helpers import get_toy_env_id, make_agent, run_agent_steps

GAMMA = 0.5
CRITICS = {
    "dqn": ("dqn", {}),
    "dqn-textbook": ("dqn", {"target_network": "none", "loss": "squared", "double_q": False, "n_steps": 1}),
    "dqn-periodic-dueling": (
        "dqn",
        {"target_network": "periodic", "target_update_interval": 50, "dueling": True},
    ),
    "dqn-prioritized": ("dqn", {"prioritized_replay": True}),
    "actor-critic": ("actor-critic", {}),
    "a2c": ("a2c", {}),
    "a2c-rmsprop-lookahead": ("a2c", {"optimizer": "rmsprop", "lookahead": 2, "gae_lambda": 1}),
    "ppo": ("ppo", {}),
    "reinforce": ("reinforce", {}),
}
BOOTSTRAPPING = [name for name in CRITICS if name != "reinforce"]


def fit_critic(critic, env, steps=1600, learns_policy=False, **settings):
    algorithm, critic_settings = CRITICS[critic]
    learning_rates = {"learning_rate": "0.01 to 0"}
    if algorithm != "dqn":
        learning_rates = {"critic_learning_rate": "0.01 to 0", "learning_rate": 0.01 if learns_policy else 0}
    agent, collector = make_agent(
        get_toy_env_id(env),
        algorithm,
        steps=steps,
        gamma=GAMMA,
        **{**learning_rates, **critic_settings, **settings},
    )
    run_agent_steps(agent, collector, steps)
    return agent


@torch.no_grad()
def predict_values(agent, *observations):
    """[observations, outputs], in the env's own rewards."""
    rows = np.array(observations, np.float32).reshape(len(observations), -1)
    inputs = agent.policy.inputs(rows)
    if agent.settings.algorithm == "dqn":
        scaled = agent.policy.q_values(inputs).numpy()
    else:
        scaled = agent.critic(inputs.vector if isinstance(agent, A2C) else inputs).numpy()
    return scaled / agent.reward_scaler.scale


def assert_values(actual, expected):
    np.testing.assert_allclose(actual, np.broadcast_to(expected, actual.shape), atol=0.06)


@pytest.mark.parametrize("critic", CRITICS)
def test_a_late_reward_is_discounted_and_nothing_crosses_episodes(critic):
    assert_values(
        predict_values(fit_critic(critic, "ChainEnv", kwargs={"length": 3}), 0, 1, 2),
        [[GAMMA**2], [GAMMA], [1]],
    )


@pytest.mark.parametrize("critic", BOOTSTRAPPING)
def test_time_limit_is_not_a_termination(critic):
    assert_values(
        predict_values(fit_critic(critic, "ToyEnv", kwargs={"length": 3, "truncates": True}), 0),
        1 / (1 - GAMMA),
    )


@pytest.mark.parametrize("critic", BOOTSTRAPPING)
def test_truncation_bootstraps_from_the_true_last_observation(critic):
    # From the next episode's first observation it would be 1/3; and state 1 sets both flags.
    assert_values(predict_values(fit_critic(critic, "TruncationBootstrapEnv"), 0, 1), [[GAMMA], [1]])


def test_reinforce_never_bootstraps():
    assert_values(predict_values(fit_critic("reinforce", "TruncationBootstrapEnv"), 0, 1), [[0], [1]])


def test_a_whole_episode_baseline_is_fitted_to_the_whole_episodes_return():
    agent = fit_critic("reinforce", "ChainEnv", kwargs={"length": 3}, returns="whole-episode")
    assert_values(predict_values(agent, 0, 1, 2), GAMMA**2)


@pytest.mark.parametrize("critic", ["dqn", "dqn-textbook", "dqn-periodic-dueling", "actor-critic"])
def test_q_values_depend_on_state_and_action(critic):
    assert_values(predict_values(fit_critic(critic, "CueMatchEnv"), 0, 1), [[1, 0], [0, 1]])


def test_q_critic_for_box_actions_bootstraps():
    agent = fit_critic("actor-critic", "ToyEnv", kwargs={"length": 3, "truncates": True, "continuous": True})
    q_value = agent.compute_q_values(agent.policy.inputs(np.zeros((1, 1), np.float32)), torch.zeros(1, 1))
    assert q_value.item() / agent.reward_scaler.scale == pytest.approx(1 / (1 - GAMMA), abs=0.06)


@pytest.mark.parametrize("critic", ["dqn", "dqn-textbook", "actor-critic"])
def test_targets_exclude_masked_actions(critic):
    # Action 2 earns 5 at the first step, and the network would expect as much of it at the second.
    extra = {"n_steps": 1, "reward_scale": 1, "net_arch": [8]}
    agent = fit_critic(critic, "ActionMaskEnv", steps=3000, learns_policy=True, masked=True, **extra)
    assert predict_values(agent, [0, 0, 0, 1])[0, 2] == pytest.approx(5 + GAMMA, abs=0.1)


def test_moving_average_baseline_follows_past_batches():
    agent, collector = make_agent(
        get_toy_env_id("ToyEnv"), "reinforce", baseline="moving-average", baseline_rate=0.25
    )
    _, reports = run_agent_steps(agent, collector, 16)
    # Every return is 1: the first batch has no baseline, and the second has an exact one.
    assert reports[0]["policy_loss"] == pytest.approx(np.log(2))
    assert reports[1]["policy_loss"] == pytest.approx(0, abs=1e-6)
    agent.average_return = 5.0
    run_agent_steps(agent, collector, 8)
    assert agent.average_return == pytest.approx(4)
