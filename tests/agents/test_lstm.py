"""Recurrent A2C and PPO."""

import numpy as np
import pytest
import torch

import rltui
from rltui.agents.lstm import LSTM
from rltui.agents.on_policy import RolloutBatch
from tests.agents.test_losses import randomize_weights
from tests.support import toy_envs
from tests.support.helpers import get_toy_env_id, make_agent, train_run

N_ENVS = 4


def test_lstm_equals_torchs_lstm_on_each_episode():
    torch.manual_seed(0)
    lstm, reference = LSTM(3, 5), torch.nn.LSTM(3, 5)
    # torch orders the gates as input, forget, candidate, output.
    order = torch.arange(20).reshape(4, 5)[[0, 1, 3, 2]].flatten()
    weights = [
        lstm.input_layer.weight,
        lstm.recurrent_weight.T,
        lstm.input_layer.bias.detach().normal_(),
        torch.zeros(20),
    ]
    reference.load_state_dict(
        {name: values[order] for name, values in zip(reference.state_dict(), weights, strict=True)}
    )
    features, states = torch.randn(6, 2, 3), torch.randn(2, 10)
    times = torch.tensor([[4, 5, 0, 1, 2, 3], [0, 1, 2, 3, 4, 0]]).T
    outputs, last_states = lstm(features.flatten(0, 1), states, times.flatten())
    continued, _ = reference(features[:2, 0], states[:1].chunk(2, dim=1))
    second_episode, last_state = reference(features[2:, 0])
    torch.testing.assert_close(outputs[0::2], torch.cat([continued, second_episode]))
    torch.testing.assert_close(
        outputs[1::2], torch.cat([reference(episode)[0] for episode in features[:, 1].split(5)])
    )
    torch.testing.assert_close(last_states[:1], torch.cat(last_state, dim=1))


def collect_rollouts(algorithm, **settings):
    """Return an agent with random weights, the transitions of two rollouts, and the second one's batch."""
    agent, collector = make_agent(
        get_toy_env_id("RandomWalkEnv"),
        algorithm,
        kwargs={"limit": 5},
        n_steps=8,
        lstm_hidden_size=6,
        capture=False,
        **settings,
    )
    randomize_weights(agent.optimizer, agent.critic_optimizer)
    steps = []
    for _ in range(2):
        while not agent.is_rollout_complete():
            steps.append(collector.step(agent)[0])
            agent.observe(steps[-1])
        batch = RolloutBatch(*map(torch.from_numpy, agent.make_batch(agent.rollout_buffer.pop_all())))
    assert batch.truncated[:-N_ENVS].any() and batch.terminated.any() and batch.states.any()
    return agent, steps, batch


@torch.no_grad()
def evaluate_episode(agent, observations, action):
    """Return log π and V for the last of one episode's `observations`, computed one step at a time."""
    states = torch.zeros(1, 12)
    for observation in observations:
        inputs, states = agent.policy.apply_lstm(agent.policy.inputs(observation[None]), states)
    return agent.policy.score(inputs, action[None])[0].item(), agent.critic(inputs.vector).item()


def test_replayed_and_bootstrap_values_depend_on_exactly_their_own_episode():
    agent, steps, batch = collect_rollouts("a2c")
    log_probs, _, values = agent.evaluate_actions(batch)
    for row in range(len(batch.actions)):
        step_index, env = 8 + row // N_ENVS, row % N_ENVS
        episode = [step.observations[env] for step in steps[step_index - batch.times[row] : step_index + 1]]
        expected = evaluate_episode(agent, episode, batch.actions[row])
        assert (log_probs[row].item(), values[row].item()) == pytest.approx(expected, abs=1e-4)
        if batch.truncated[row] or step_index == 15:
            episode.append(steps[step_index].next_observations[env])
            _, expected_value = evaluate_episode(agent, episode, batch.actions[row])
            assert batch.bootstrap_values[row].item() == pytest.approx(expected_value, abs=1e-4)


@pytest.mark.parametrize(("batch_size", "envs_per_minibatch"), [(32, 4), (17, 2), (3, 1)])
def test_ppo_minibatches_are_whole_sequences_with_an_initial_ratio_of_one(batch_size, envs_per_minibatch):
    agent, _, rollout = collect_rollouts("ppo", batch_size=batch_size, n_epochs=1)
    minibatches = list(agent.sample_minibatches(agent.evaluate_rollout(rollout)))
    assert [len(batch.actions) for batch in minibatches] == [8 * envs_per_minibatch] * (
        4 // envs_per_minibatch
    )
    for batch in minibatches:
        # A matrix product of another size rounds differently.
        tolerance = 0 if envs_per_minibatch == N_ENVS else 1e-5
        torch.testing.assert_close(
            agent.evaluate_actions(batch)[0], batch.old_log_probs, rtol=0, atol=tolerance
        )


def test_abandoned_episodes_leave_no_state():
    agent, _, _ = collect_rollouts("a2c")
    assert agent.rollout_states.current.any()
    agent.abandon_episodes()
    assert not agent.rollout_states.current.any()


def play_recall_episodes(policy, env):
    rewards = []
    for seed in range(20):
        (observation, info), is_done = env.reset(seed=seed), False
        policy.reset()
        while not is_done:
            observation, reward, is_done, _, info = env.step(policy(observation, info))
        rewards.append(reward)
    return np.mean(rewards)


@pytest.mark.parametrize(
    ("algorithm", "view", "masked"),
    [("a2c", "vector", False), ("ppo", "vector", True), ("ppo", "image", False), ("a2c", "dict", True)],
)
def test_solves_a_task_that_needs_memory(algorithm, view, masked):
    kwargs = {"view": view, "masked": masked}
    # Episodes of 4 steps cross the boundaries of these rollouts.
    agent = {"lstm_hidden_size": 16, "n_steps": 6, "learning_rate": 0.003}
    run = train_run(
        get_toy_env_id("RecallEnv"),
        algorithm,
        kwargs=kwargs,
        steps=4000,
        n_envs=8,
        agent=agent,
        action_mask=masked,
    )
    assert run.read_state().best_eval_return == 1
    assert play_recall_episodes(rltui.load_policy(run.path), toy_envs.RecallEnv(**kwargs)) == 1


def test_a_feedforward_policy_cannot_solve_it():
    run = train_run(get_toy_env_id("RecallEnv"), "ppo", steps=2000, n_envs=8)
    assert play_recall_episodes(rltui.load_policy(run.path), toy_envs.RecallEnv()) < 0.8
