"""agent.log_gradient_variance: its values, and that it does not affect training."""

import itertools
import random

import numpy as np
import pytest
import torch

import rltui
from rltui.agents import gradient_variance
from rltui.agents.base import Transitions
from rltui.agents.gradient_variance import estimate_gradient_statistics
from rltui.config.validation import build_config
from rltui.errors import InputError
from tests.support.capture_cases import CAPTURE_CASES, convert_to_arrays
from tests.support.helpers import (
    POLICY_GRADIENT_ALGORITHMS,
    assert_same_run,
    assert_same_training,
    get_toy_env_id,
    make_agent,
    read_untimed_history,
    run_agent_steps,
    train_run,
    train_with_interruptions,
)

COLUMNS = {"gradient_variance", "gradient_variance_per_step", "gradient_signal_fraction"}
WALK = {"env": get_toy_env_id("RandomWalkEnv"), "kwargs": {"limit": 6}}
CASES = {
    name: CAPTURE_CASES[name]
    for name in (
        *(f"{algorithm}-default" for algorithm in POLICY_GRADIENT_ALGORITHMS),
        *("reinforce-images", "reinforce-masked", "actor-critic-mixed", "a2c-uneven-box", "a2c-lstm-masked"),
        *("a2c-extractor", "ppo-multi-discrete", "ppo-lstm-images", "ppo-lstm-minibatches"),
    )
}
CASES["a2c-batch-norm-and-dropout"] = CAPTURE_CASES["a2c-images"] | {
    "features_extractor_class": "tests.support.extractors:BatchNormCNN",
    "capture": False,
}


def make_subclass_agent(agent_class, algorithm, **settings):
    agent, collector = make_agent(**WALK, algorithm=algorithm, **settings)
    torch.manual_seed(0)
    return agent_class(agent.settings, agent.task), collector


def test_statistics_of_literal_gradients():
    gradients = torch.tensor([[1.0, 0.0], [3.0, 2.0], [2.0, 4.0]])
    # The sample variances are 1 and 4. The products of the pairs are 3, 2 and 14, and the squares 1, 13, 20.
    assert estimate_gradient_statistics(gradients, torch.ones(3)) == pytest.approx((3 * 5, 19 / 34))


@pytest.mark.parametrize("sample_counts", [(1, 1, 1, 1), (2, 2), (2, 1, 1), (3, 1)])
def test_variance_is_unbiased_over_all_outcomes(sample_counts):
    values = torch.tensor([[1.0, -2.0], [4.0, 0.0], [0.0, 7.0]], dtype=torch.float64)
    batches = [values[list(outcome)] for outcome in itertools.product(range(3), repeat=4)]
    expected = torch.stack([batch.sum(0) for batch in batches]).var(0, correction=0).sum()
    estimates = [
        estimate_gradient_statistics(
            torch.stack([part.sum(0) for part in batch.split(sample_counts)]), torch.tensor(sample_counts)
        ).variance
        for batch in batches
    ]
    assert np.mean(estimates) == pytest.approx(float(expected))


@pytest.mark.parametrize("reward_scale", [1, 0.25])
def test_reinforce_variance_of_literal_episodes(reward_scale):
    settings = {"net_arch": [], "normalize_observations": False, "baseline": "none", "gamma": 1}
    agent, _ = make_agent(
        "CartPole-v1",
        "reinforce",
        n_envs=2,
        n_episodes=3,
        reward_scale=reward_scale,
        log_gradient_variance=True,
        **settings,
    )
    # Env 0 has two episodes of one step, and env 1 has one of two steps.
    observations, is_truncated = np.zeros((4, 4), np.float32), np.zeros(4, bool)
    actions, rewards = np.array([0, 1, 1, 1]), np.array([2.0, 1.0, 4.0, 3.0])
    envs, times, is_terminated = np.array([0, 1, 0, 1]), np.array([0, 0, 0, 1]), np.array([1, 0, 1, 1], bool)
    agent.learn(
        Transitions(observations, actions, rewards, observations, is_terminated, is_truncated, envs, times)
    )
    # Under a uniform policy, ∇log π is ±(½, −½) for the biases and 0 for the weights.
    sums = np.array([2, -4, -(4 + 3)])
    episode_variance = 2 * np.var(sums / 2, ddof=1)
    metrics = agent.metrics.pop_means()
    assert metrics["gradient_variance"] == pytest.approx(reward_scale**2 * episode_variance / 3)
    assert metrics["gradient_variance_per_step"] == pytest.approx(episode_variance / (4 / 3))
    assert metrics["gradient_signal_fraction"] == pytest.approx((-8 - 14 + 28) / (4 + 16 + 49))


@pytest.mark.parametrize(
    ("algorithm", "n_envs", "settings"),
    [
        ("actor-critic", 4, {}),
        ("a2c", 4, {"normalize_advantage": False, "reward_scale": 3}),
        ("a2c", 11, {"lstm_hidden_size": 4}),
        ("ppo", 3, {"batch_size": 8}),
    ],
)
def test_variance_across_envs_matches_one_backward_pass_per_step(monkeypatch, algorithm, n_envs, settings):
    agent, collector = make_agent(
        **WALK, algorithm=algorithm, n_envs=n_envs, ent_coef=0.5, log_gradient_variance=True, **settings
    )
    log_variance, expected = gradient_variance._log_variance, []

    def compute_reference(agent, arrays, *arguments):
        batch = type(arrays)._make(None if column is None else torch.as_tensor(column) for column in arrays)
        inputs, _ = agent.policy.apply_lstm(
            agent.policy.inputs(batch.observations), batch.states, batch.times
        )
        log_probs, _ = agent.policy.score(inputs, batch.actions)
        log_variance(agent, arrays, *arguments)
        if algorithm == "ppo":
            weights = batch.advantages
        elif algorithm == "a2c":
            weights, _ = agent.compute_targets(batch, agent.evaluate_actions(batch)[2])
        else:
            weights = agent.compute_gradient_weights(agent.compute_q_values(inputs, batch.actions), None)
        gradients = np.zeros((n_envs, len(agent.optimizer.weights)))
        for row, log_prob in enumerate(log_probs):
            score = torch.autograd.grad(log_prob, agent.optimizer.parameters, retain_graph=True)
            gradients[row % n_envs] += (
                weights[row].item() * torch.cat([part.ravel() for part in score]).numpy()
            )
        partitions = [gradients[index::8] / len(log_probs) for index in range(min(n_envs, 8))]
        mean = np.concatenate(partitions).mean(0)
        squares = sum(len(part) * np.square(part.mean(0) - mean).sum() for part in partitions)
        expected.append(n_envs * squares / (len(partitions) - 1))

    monkeypatch.setattr(gradient_variance, "_log_variance", compute_reference)
    step_count = n_envs * agent.settings.n_steps
    updates = run_agent_steps(agent, collector, 6 * step_count)[1]
    assert len(expected) == 6 and expected[-1] > 0
    assert [metrics["gradient_variance"] for metrics in updates] == pytest.approx(expected, rel=1e-3)
    assert [metrics["gradient_variance_per_step"] for metrics in updates] == pytest.approx(
        np.array(expected) * step_count / settings.get("reward_scale", 1) ** 2, rel=1e-3
    )


@pytest.mark.parametrize("name", CASES)
def test_logging_changes_nothing_else_with_or_without_capture(name):
    results = []
    for is_logged, capture in ((False, True), (True, True), (True, False)):
        agent, collector = make_agent(**{"capture": capture} | CASES[name], log_gradient_variance=is_logged)
        updates = run_agent_steps(agent, collector, 200)[1]
        assert agent.graphs.failures == {}
        results.append((convert_to_arrays(agent.state_dict()), updates))
    (expected_state, expected_updates), captured_result, eager_result = results
    np.testing.assert_equal(captured_result, eager_result)
    state, updates = captured_result
    np.testing.assert_equal(state, expected_state)
    assert updates[-1].keys() - expected_updates[-1].keys() == COLUMNS
    assert [{key: row[key] for key in row.keys() - COLUMNS} for row in updates] == expected_updates


@pytest.mark.parametrize("algorithm", ["reinforce", "ppo"])
def test_resumed_run_logs_the_same_values_and_trains_as_without_logging(algorithm):
    case = {**WALK, "algorithm": algorithm, "steps": 400}
    logged_case = case | {"agent": {"log_gradient_variance": True}}
    resumed_run = train_with_interruptions([23, 31], **logged_case)
    assert read_untimed_history(resumed_run, "updates").keys() >= COLUMNS
    assert_same_run(resumed_run, train_run(**logged_case))
    assert_same_training(resumed_run, train_run(**case))


def test_variance_follows_an_edited_loss():
    class TripledA2C(rltui.A2C):
        def compute_loss(self, batch):
            return 3 * super().compute_loss(batch)

    variances = []
    for agent_class in (rltui.A2C, TripledA2C):
        agent, collector = make_subclass_agent(agent_class, "a2c", log_gradient_variance=True)
        [metrics] = run_agent_steps(agent, collector, 16)[1]
        variances.append(metrics["gradient_variance"])
    assert variances[1] == pytest.approx(9 * variances[0], rel=1e-5) and variances[0] > 0


def test_side_effects_of_an_edited_loss_are_undone():
    class StatefulPPO(rltui.PPO):
        def __init__(self, settings, task):
            super().__init__(settings, task)
            self.means, self.total = [], torch.zeros(())

        def compute_loss(self, batch):
            self.call_count = getattr(self, "call_count", 0) + 1
            self.means.append(batch.returns.mean().item())
            self.total += torch.rand(()) + self.rng.random() + random.random()
            batch.advantages.add_(self.total + len(self.means) + self.call_count)
            return super().compute_loss(batch)

    states = []
    for is_logged in (False, True):
        random.seed(0)
        agent, collector = make_subclass_agent(StatefulPPO, "ppo", log_gradient_variance=is_logged)
        assert ("gradient_variance" in run_agent_steps(agent, collector, 100)[1][-1]) == is_logged
        states.append(convert_to_arrays(agent.state_dict()))
    np.testing.assert_equal(*states)


def test_loss_that_uses_part_of_the_batch_warns_and_logs_nothing():
    class HalfBatchReinforce(rltui.Reinforce):
        def compute_loss(self, batch):
            return super().compute_loss(batch._make(column[::2] for column in batch))

    agent, collector = make_subclass_agent(HalfBatchReinforce, "reinforce", log_gradient_variance=True)
    with pytest.warns(UserWarning, match="logs nothing, because HalfBatchReinforce.compute_loss"):
        updates = run_agent_steps(agent, collector, 100)[1]
    assert updates and not updates[-1].keys() & COLUMNS


def test_zero_gradient_has_no_signal_fraction():
    class ZeroLossA2C(rltui.A2C):
        def compute_loss(self, batch):
            return 0 * super().compute_loss(batch)

    agent, collector = make_subclass_agent(ZeroLossA2C, "a2c", log_gradient_variance=True)
    [metrics] = run_agent_steps(agent, collector, 16)[1]
    assert metrics["gradient_variance"] == 0 and "gradient_signal_fraction" not in metrics


@pytest.mark.parametrize(
    ("algorithm", "key"),
    [("reinforce", "agent.n_episodes"), ("actor-critic", "env.n_envs"), ("ppo", "env.n_envs")],
)
def test_one_sample_is_rejected(algorithm, key):
    values = {"env.id": "CartPole-v1", "env.n_envs": 1, "agent.algorithm": algorithm, key: 1}
    build_config(values)
    build_config(values | {"agent.log_gradient_variance": True, key: 2})
    with pytest.raises(InputError, match=f"log_gradient_variance = true: .* 2 samples, but {key} = 1"):
        build_config(values | {"agent.log_gradient_variance": True})
