import numpy as np
import pytest
import torch

from rltui.agents.replay_buffer import ReplayBatch
from tests.support.helpers import get_toy_env_id, make_agent, run_agent_steps


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({"double_q": False}, 5.5), ({"double_q": True}, 2.8), ({"target_network": "none"}, 7.3)],
)
def test_target_uses_the_selected_networks(settings, expected):
    agent, _ = make_agent(get_toy_env_id("ToyEnv"), "dqn", net_arch=[], dueling=False, **settings)
    agent.optimizer.weights.copy_(torch.tensor([0, 0, 7, 3]))
    if agent.target:
        agent.target_updater.weights.copy_(torch.tensor([0, 0, 2, 5]))
    rows = torch.zeros(2, 1)
    targets = agent.compute_targets(ReplayBatch(rows, None, torch.ones(2), torch.tensor([0.9, 0]), rows))
    assert targets.tolist() == pytest.approx([expected, 1])
    assert not targets.requires_grad


@pytest.mark.parametrize("double_q", [False, True])
def test_target_ignores_a_masked_action_of_higher_value(double_q):
    agent, _ = make_agent(get_toy_env_id("ActionMaskEnv"), "dqn", net_arch=[], masked=True, double_q=double_q)
    for weights in (agent.optimizer.weights, agent.target_updater.weights):
        weights.zero_()[-3:] = torch.tensor([1, 2, 9])
    rows = agent.task.layout.observations.allocate_rows(2)
    rows[:, -3:] = [[1, 1, 0], [1, 1, 1]]
    targets = agent.compute_targets(ReplayBatch(rows, None, torch.zeros(2), torch.ones(2), rows))
    assert targets.tolist() == [2, 9]


@pytest.mark.parametrize(("loss", "expected"), [("squared", 100), ("huber", 9.5)])
def test_losses(loss, expected):
    agent, collector = make_agent(
        get_toy_env_id("ToyEnv"), "dqn", loss=loss, reward_scale=10, learning_rate=0
    )
    agent.optimizer.weights.zero_()
    assert run_agent_steps(agent, collector, 32)[1][0]["loss"] == pytest.approx(expected)


def test_polyak_target_moves_by_tau():
    agent, collector = make_agent(get_toy_env_id("CueMatchEnv"), "dqn", tau=0.25, gradient_steps=1)
    before = agent.target_updater.weights.clone()
    run_agent_steps(agent, collector, 32)
    assert not torch.equal(agent.optimizer.weights, before)
    torch.testing.assert_close(agent.target_updater.weights, 0.75 * before + 0.25 * agent.optimizer.weights)


def test_periodic_target_is_updated_on_time_when_n_envs_does_not_divide_the_interval():
    settings = {
        "target_network": "periodic",
        "target_update_interval": 50,
        "train_freq": 2,
        "learning_starts": 0,
    }
    agent, collector = make_agent(get_toy_env_id("CueMatchEnv"), "dqn", n_envs=7, **settings)
    copies = []
    while agent.steps < 700:
        before = agent.target_updater.weights.clone()
        run_agent_steps(agent, collector, 1)
        if not torch.equal(before, agent.target_updater.weights):
            copies.append(agent.steps)
    assert copies == [-(-due // 7) * 7 for due in range(50, 701, 50)]


def test_textbook_form_updates_once_an_episode_from_one_transition():
    textbook = {
        "target_network": "none",
        "loss": "squared",
        "double_q": False,
        "n_steps": 1,
        "dueling": False,
    }
    tiny = {"buffer_size": 1, "batch_size": 1, "learning_starts": 0, "train_freq_unit": "episode"}
    agent, collector = make_agent(
        get_toy_env_id("ChainEnv"), "dqn", kwargs={"length": 5}, n_envs=1, **textbook, **tiny
    )
    assert len(run_agent_steps(agent, collector, 100)[1]) == 20
    assert agent.optimizer.weights.isfinite().all()


def test_epsilon_is_the_fraction_of_random_actions():
    settings = {"exploration_fraction": 0.5, "exploration_final_eps": 0.2}
    agent, _ = make_agent(get_toy_env_id("ToyEnv"), "dqn", steps=1000, **settings)
    rows = np.zeros((20_000, 1), np.float32)
    for agent.steps, epsilon in [(0, 1.0), (250, 0.6), (500, 0.2), (5000, 0.2)]:
        assert np.mean(agent.act(rows) != agent.policy.act(rows)) == pytest.approx(epsilon / 2, abs=0.015)
