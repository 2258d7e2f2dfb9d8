"""SAC and TD3: worked targets, textbook gradients, and probe envs with known values."""

import math

import numpy as np
import pytest
import torch
from torch import distributions

from rltui.agents.distributions import sample_squashed_gaussian
from rltui.agents.replay_buffer import ReplayBatch
from tests.agents.test_losses import assert_close, compute_flat_gradient, randomize_weights
from tests.support.helpers import TWIN_CRITIC_ALGORITHMS, get_toy_env_id, make_agent, run_agent_steps

GAMMA = 0.5


def make_pendulum_agent(algorithm, **settings):
    return make_agent("Pendulum-v1", algorithm, capture=False, **settings)[0]


def make_random_batch(size=16):
    generator = torch.Generator().manual_seed(0)
    shapes = [(size, 3), (size, 1), (size,), (size,), (size, 3)]
    return ReplayBatch(*(torch.rand(shape, generator=generator) for shape in shapes))


def set_outputs(network, values):
    """Make `network` return `values` for any input."""
    with torch.no_grad():
        network.head.layers[-1].weight.zero_()
        network.head.output_bias.view(-1).copy_(torch.tensor(values))


def make_squashed_normal(means, log_stds):
    normal = distributions.Normal(means, log_stds.exp())
    return distributions.TransformedDistribution(normal, distributions.TanhTransform())


def test_squashed_gaussian_matches_torch_distributions():
    means, log_stds, noise = (
        torch.randn(3, 100, 4, dtype=torch.float64, generator=torch.Generator().manual_seed(0)) / 2
    )
    actions, log_probs = sample_squashed_gaussian(means, log_stds, noise)
    torch.testing.assert_close(actions, torch.tanh(means + log_stds.exp() * noise))
    torch.testing.assert_close(log_probs, make_squashed_normal(means, log_stds).log_prob(actions).sum(1))


def test_squashed_gaussian_is_finite_where_tanh_saturates():
    actions, log_probs = sample_squashed_gaussian(
        torch.tensor([[-50.0], [50.0]]), torch.zeros(2, 1), torch.zeros(2, 1)
    )
    assert actions.tolist() == [[-1], [1]]
    assert log_probs.tolist() == pytest.approx([100 - math.log(4) - 0.5 * math.log(2 * math.pi)] * 2)


def test_sac_loss_has_its_worked_value():
    agent = make_pendulum_agent("sac", ent_coef=0.5)
    agent.sample_step_noise = lambda inputs: torch.zeros(2, 1)
    set_outputs(agent.policy.network, [0.0, 0.0])
    set_outputs(agent.target_critic, [5.0, 2.0])
    set_outputs(agent.critic, [1.0, 4.0])
    batch = make_random_batch(2)._replace(rewards=torch.ones(2), discounts=torch.tensor([0.9, 0.0]))
    # log π(0) = −0.9189, so V(s') = 2 + 0.5·0.9189 and y = 3.2135. The terminated transition has y = 1.
    assert agent.compute_loss(batch).item() == pytest.approx((2.2135**2 + 0.7865**2 + 0 + 3**2) / 4, abs=1e-3)


def test_td3_target_uses_the_target_actor_clipped_noise_and_the_lower_critic():
    agent = make_pendulum_agent("td3", target_policy_noise=0.2, target_noise_clip=0.5)
    agent.sample_step_noise = lambda inputs: torch.tensor([[1.0], [-10.0], [10.0]])
    set_outputs(agent.target.network, [math.atanh(0.6)])
    agent.target_critic = lambda inputs, actions: torch.stack([actions + 1, actions])
    values = agent.compute_next_values(agent.policy.inputs(torch.zeros(3, 3)))
    assert values.tolist() == pytest.approx([0.8, 0.1, 1.0])


@pytest.mark.parametrize("algorithm", TWIN_CRITIC_ALGORITHMS)
def test_actor_descends_its_textbook_loss_and_leaves_the_critics_unchanged(algorithm):
    agent, batch = make_pendulum_agent(algorithm), make_random_batch()
    randomize_weights(agent.critic_optimizer)
    agent.optimizer.weights.normal_(std=0.1, generator=torch.Generator().manual_seed(0))
    noise = torch.linspace(-1, 1, 16)[:, None]
    agent.sample_step_noise = lambda inputs: noise
    inputs = agent.policy.inputs(batch.observations)
    outputs = agent.policy.network(inputs)
    if algorithm == "sac":
        means, log_stds = outputs.chunk(2, dim=1)
        actions = torch.tanh(means + log_stds.exp() * noise)
        log_probs = make_squashed_normal(means, log_stds).log_prob(actions)
        loss = (agent.get_alpha() * log_probs - torch.minimum(*agent.critic(inputs, actions))).mean()
    else:
        loss = -agent.critic(inputs, outputs.tanh())[0].mean()
    expected_gradient = compute_flat_gradient(loss, agent.policy)
    critic_weights = agent.critic_optimizer.weights.clone()

    agent.take_actor_step(batch)
    assert_close(agent.optimizer.gradient, expected_gradient)
    assert torch.equal(agent.critic_optimizer.weights, critic_weights)


@pytest.mark.parametrize("algorithm", TWIN_CRITIC_ALGORITHMS)
def test_critic_step_gives_no_gradient_to_the_target(algorithm):
    agent = make_pendulum_agent(algorithm)
    agent.take_critic_step(make_random_batch())
    assert agent.critic_optimizer.gradient.any()
    assert all(
        weights.grad is None for weights in (*agent.policy.parameters(), *agent.target_critic.parameters())
    )


def test_the_two_critics_are_independent():
    agent, batch = make_pendulum_agent("sac"), make_random_batch()
    first, second = agent.critic(agent.policy.inputs(batch.observations), batch.actions)
    assert not torch.allclose(first, second)
    for gradient in torch.autograd.grad(first.sum(), [*agent.critic.parameters()]):
        assert gradient[0].any() and not gradient[1].any()


@pytest.mark.parametrize(
    ("algorithm", "expected_moves"), [("sac", [True] * 3), ("td3", [False, False, True])]
)
def test_policy_delay_and_polyak_updates(algorithm, expected_moves):
    agent, collector = make_agent("Pendulum-v1", algorithm, policy_delay=3, tau=0.25, learning_starts=100)
    run_agent_steps(agent, collector, 96)
    target_weights = agent.target_critic_updater.weights
    initial_actor_weights = agent.optimizer.weights.clone()
    for step, moves in enumerate(expected_moves):
        previous_target = target_weights.clone()
        run_agent_steps(agent, collector, 4)
        expected = previous_target + 0.25 * moves * (agent.critic_optimizer.weights - previous_target)
        torch.testing.assert_close(target_weights, expected)
        assert torch.equal(agent.optimizer.weights, initial_actor_weights) == (step < 2)
    if algorithm == "td3":
        expected = 0.75 * initial_actor_weights + 0.25 * agent.optimizer.weights
        torch.testing.assert_close(agent.target_updater.weights, expected)


def fit_probe(algorithm, env, steps=3000, **settings):
    settings = (
        ({"ent_coef": 0} if algorithm == "sac" else {}) | {"critic_learning_rate": "0.01 to 0"} | settings
    )
    agent, collector = make_agent(
        get_toy_env_id(env), algorithm, steps=steps, gamma=GAMMA, tau=0.1, **settings
    )
    return agent, run_agent_steps(agent, collector, steps)[1]


def predict_values(agent, *observations):
    return (agent.predict_values(np.float32(observations)[:, None]) / agent.reward_scaler.scale).tolist()


@pytest.mark.parametrize("algorithm", TWIN_CRITIC_ALGORITHMS)
@pytest.mark.parametrize(
    ("env", "kwargs", "expected_values"),
    [
        ("ChainEnv", {"length": 3}, [GAMMA**2, GAMMA, 1]),
        ("ToyEnv", {"length": 3, "truncates": True}, [1 / (1 - GAMMA)]),
        ("TruncationBootstrapEnv", {}, [GAMMA, 1]),
        ("CueMatchEnv", {}, [1, 1]),
    ],
)
def test_critics_find_known_values(algorithm, env, kwargs, expected_values):
    agent, _ = fit_probe(algorithm, env, kwargs=kwargs)
    assert predict_values(agent, *range(len(expected_values))) == pytest.approx(expected_values, abs=0.06)


def test_sac_values_include_the_entropy_of_later_steps():
    kwargs = {"length": 3, "truncates": True}
    agent, metrics = fit_probe(
        "sac", "ToyEnv", kwargs=kwargs, ent_coef=1, reward_scale=1, n_steps=1, policy_delay=1
    )
    # The reward ignores the action, so the policy nears the uniform one, whose entropy is log 2.
    assert np.mean([row["entropy"] for row in metrics[-100:]]) == pytest.approx(math.log(2), abs=0.03)
    assert predict_values(agent, 0) == pytest.approx([(1 + GAMMA * math.log(2)) / (1 - GAMMA)], abs=0.06)


@pytest.mark.parametrize(("target_entropy", "expected"), [(None, -2), (0.5, 0.5)])
def test_sac_learns_alpha_toward_the_target_entropy(target_entropy, expected):
    settings = {"ent_coef": None, "target_entropy": target_entropy, "learning_rate": 0.01, "policy_delay": 1}
    _, metrics = fit_probe("sac", "ActionSpaceEnv", 5000, kwargs={"kind": "uneven-box"}, **settings)
    assert np.mean([row["entropy"] for row in metrics[-100:]]) == pytest.approx(expected, abs=0.3)


@pytest.mark.parametrize("correlation", [0, 0.9])
def test_initial_actions_are_uniform_with_correlated_noise(correlation):
    settings = {"learning_starts": 10**6, "noise_correlation": correlation}
    agent, collector = make_agent("Pendulum-v1", "sac", n_envs=32, **settings)
    actions = np.array([batch.actions[:, 0] for batch in run_agent_steps(agent, collector, 32 * 190)[0]])
    assert np.quantile(actions, [0.1, 0.5, 0.9]) == pytest.approx([-0.8, 0, 0.8], abs=0.1)
    assert np.corrcoef(actions[:-1].ravel(), actions[1:].ravel())[0, 1] == pytest.approx(
        correlation, abs=0.04
    )


def test_td3_actor_leaves_saturation():
    agent = make_pendulum_agent("td3", learning_rate=0.02)
    set_outputs(agent.policy.network, [20.0])
    for _ in range(100):
        agent.take_actor_step(make_random_batch())
    assert agent.policy.network(agent.policy.inputs(make_random_batch().observations)).abs().max() < 5


def test_td3_explores_with_clipped_gaussian_noise():
    agent = make_pendulum_agent("td3", action_noise_std=0.2)
    set_outputs(agent.policy.network, [math.atanh(0.5)])
    actions = agent.select_noisy_actions(np.zeros((3, 3), np.float32), np.float32([[-1], [1], [9]]))
    assert actions.ravel().tolist() == pytest.approx([0.3, 0.7, 1])
