"""Prioritized replay: the sum tree, sampling frequencies, weights, and DQN's use of them."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from rltui.agents.base import Transitions
from rltui.agents.priorities import PrioritizedSampler, SumTree
from rltui.agents.replay_buffer import ReplayBatch, ReplayBuffer
from tests.agents.test_replay_buffer import LAYOUT
from tests.support.helpers import get_toy_env_id, make_agent, run_agent_steps


def add_steps(buffer, step_count):
    zeros, flags = np.zeros(buffer.n_envs), np.zeros(buffer.n_envs, bool)
    for _ in range(step_count):
        buffer.add(Transitions(zeros[:, None], zeros, zeros, zeros[:, None], flags, flags, zeros, zeros))


@given(st.integers(0, 10**6), st.sampled_from([1, 2, 32, 33, 1024, 1025, 40_000]))
def test_sum_tree_equals_a_search_of_the_cumulative_sum(seed, size):
    rng, tree, values = np.random.default_rng(seed), SumTree(size), np.zeros(size)
    for _ in range(3):
        indices = np.unique(rng.integers(size, size=50))
        values[indices] = rng.integers(1, 5, len(indices)) ** 4
        tree.set_values(indices, values[indices])
    fractions = np.append(rng.random(100), 0)
    expected = np.searchsorted(values.cumsum(), fractions * values.sum(), side="right")
    assert tree.find_indices(fractions).tolist() == expected.tolist()
    assert tree.find_indices(np.ones(1)).item() == values.nonzero()[0][-1]


def test_frequencies_and_weights_follow_the_priorities():
    sampler, rng = PrioritizedSampler(ReplayBuffer(4, 2, LAYOUT), alpha=0.5), np.random.default_rng(0)
    add_steps(sampler.buffer, 2)
    sampler.sample(1, 1, rng)
    sampler.update_priorities(np.arange(4), np.array([1.0, -4.0, 9.0, 16.0]))
    indices = np.concatenate([sampler.sample(3, 1, rng)[0] for _ in range(3000)])
    assert np.bincount(indices) / len(indices) == pytest.approx([0.1, 0.2, 0.3, 0.4], abs=0.015)
    indices, weights = sampler.sample(100, 0.5, rng)
    np.testing.assert_allclose(weights, (indices + 1.0) ** -0.5, rtol=1e-5)


def test_new_transitions_get_the_highest_priority_so_far():
    sampler, rng = PrioritizedSampler(ReplayBuffer(10, 1, LAYOUT), alpha=1), np.random.default_rng(0)
    add_steps(sampler.buffer, 1)
    sampler.sample(1, 1, rng)
    for error in (7.0, 3.0):
        sampler.update_priorities(np.array([0]), np.array([error]))
    add_steps(sampler.buffer, 1)
    assert sampler.sample(1000, 1, rng)[0].mean() == pytest.approx(0.7, abs=0.002)


@given(st.integers(1, 20), st.integers(1, 4), st.lists(st.integers(1, 30), min_size=1, max_size=6))
def test_exactly_the_stored_transitions_are_sampled(size, n_envs, step_counts):
    buffer, rng = ReplayBuffer(size, n_envs, LAYOUT), np.random.default_rng(0)
    sampler = PrioritizedSampler(buffer, alpha=1)
    for step_count in step_counts:
        add_steps(buffer, step_count)
        indices, _ = sampler.sample(200, 1, rng)
        assert set(indices.tolist()) == set(range(buffer.added_count)[-size:])
        sampler.update_priorities(indices, 1 + rng.random(200))
        state, sampler = copy.deepcopy(sampler.state_dict()), PrioritizedSampler(buffer, alpha=1)
        sampler.load_state_dict(state)


def test_dqn_weights_its_loss_and_prioritizes_by_td_error():
    settings = {"prioritized_replay": True, "prioritized_replay_alpha": 1, "loss": "squared"}
    agent, collector = make_agent(get_toy_env_id("RandomWalkEnv"), "dqn", capture=False, **settings)
    run_agent_steps(agent, collector, 200)
    indices, weights = agent.prioritized_sampler.sample(
        32, agent.now(agent.settings.prioritized_replay_beta), copy.deepcopy(agent.rng)
    )
    batch = ReplayBatch(*map(torch.from_numpy, agent.gather_batch(indices)._replace(weights=weights)))
    squared_errors = F.mse_loss(
        agent.compute_q_values(batch), agent.compute_targets(batch), reduction="none"
    ).detach()
    assert weights.min() < 0.9

    agent.learn_from_replay()
    assert agent.metrics.pop_means()["loss"] == pytest.approx((batch.weights * squared_errors).mean().item())
    np.testing.assert_allclose(
        agent.prioritized_sampler.tree.values[indices], squared_errors.sqrt(), atol=1e-5
    )
