"""Each algorithm descends its textbook loss, written here with torch.distributions."""

import numpy as np
import pytest
import torch
from torch import distributions
from torch.nn import functional as F

from rltui.agents.on_policy import RolloutBatch
from rltui.agents.ppo import PPOBatch
from rltui.agents.replay_buffer import ReplayBatch
from tests.support.helpers import get_toy_env_id, make_agent, run_agent_steps

ACTION_CASES = [
    *(
        {"env": get_toy_env_id("ActionSpaceEnv"), "kwargs": {"kind": kind}}
        for kind in ("offset", "multi-discrete", "uneven-box")
    ),
    {"env": get_toy_env_id("ActionMaskEnv"), "masked": True},
]


def randomize_weights(*optimizers):
    """Policies and critics start with a last layer of zeros, which hides most errors."""
    for optimizer in optimizers:
        optimizer.weights.normal_(std=0.3, generator=torch.Generator().manual_seed(0))


def compute_flat_gradient(loss, module):
    gradients = torch.autograd.grad(loss, [*module.parameters()], retain_graph=True)
    return torch.cat([gradient.ravel() for gradient in gradients])


def assert_close(actual, expected):
    assert expected.abs().max() > 1e-3
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-4 * expected.abs().max().item())


def evaluate_with_torch_distributions(policy, inputs, actions):
    outputs, layout = policy.network(inputs), policy.layout.actions
    if layout.kind == "box":
        means = torch.where(torch.tensor(layout.bounded_mask), outputs.tanh(), outputs)
        factors = list(map(distributions.Normal, means.T, policy.distribution.log_std.exp(), strict=True))
    else:
        logits = outputs if inputs.mask is None else outputs.masked_fill(~inputs.mask, -1e9)
        factors = [distributions.Categorical(logits=part) for part in logits.split(layout.counts, 1)]
    columns = actions.reshape(len(actions), -1).T
    log_probs = sum(factor.log_prob(column) for factor, column in zip(factors, columns, strict=True))
    return log_probs, sum(factor.entropy() for factor in factors).mean()


@pytest.mark.parametrize("case", ACTION_CASES)
def test_a2c_descends_its_textbook_loss(case):
    settings = {"ent_coef": 0.7, "vf_coef": 0.3, "critic_learning_rate": 0, "normalize_advantage": False}
    agent, collector = make_agent(algorithm="a2c", max_grad_norm=0, **case, **settings)
    randomize_weights(agent.optimizer, agent.critic_optimizer)
    while not agent.is_rollout_complete():
        agent.observe(collector.step(agent)[0])
    rollout = agent.rollout_buffer.pop_all()
    batch = RolloutBatch(*map(torch.from_numpy, agent.make_batch(rollout)[:-1]))
    inputs = agent.policy.inputs(batch.observations)
    log_probs, entropy = evaluate_with_torch_distributions(agent.policy, inputs, batch.actions)
    values = agent.critic(inputs.vector).squeeze(1)
    advantages, _ = agent.compute_targets(batch, values.detach())
    loss = (
        -(log_probs * advantages).mean()
        - 0.7 * entropy
        + 0.3 * F.mse_loss(values, values.detach() + advantages)
    )
    expected_gradients = [compute_flat_gradient(loss, module) for module in (agent.policy, agent.critic)]

    agent.learn(rollout)
    assert_close(agent.optimizer.gradient, expected_gradients[0])
    assert_close(agent.critic_optimizer.gradient, expected_gradients[1])


@pytest.mark.parametrize(("step_count", "expected_bias"), [(16, 0.5), (128, 2.0)])
def test_value_loss_follows_the_shift_of_the_output_bias(step_count, expected_bias):
    agent, _ = make_agent("CartPole-v1", "a2c")
    # The initial critic predicts 0.
    values, returns = agent.critic(torch.ones(step_count, 4)).squeeze(1), torch.full([step_count], 2.0)
    loss = agent.compute_value_loss(agent.critic, values, returns)
    assert agent.critic.output_bias.item() == pytest.approx(expected_bias)
    assert loss.item() == pytest.approx((2 - expected_bias) ** 2)


@pytest.mark.parametrize("dueling", [False, True])
def test_dqn_descends_its_textbook_loss(dueling):
    settings = {"dueling": dueling, "loss": "huber", "max_grad_norm": 0}
    agent, collector = make_agent(get_toy_env_id("ActionMaskEnv"), "dqn", masked=True, **settings)
    run_agent_steps(agent, collector, 100)
    randomize_weights(agent.optimizer)
    batch = ReplayBatch(*map(torch.from_numpy, agent.sample_batch()[:5]))
    outputs = agent.policy.network(agent.policy.inputs(batch.observations))
    q_values = outputs[:, :1] + outputs[:, 1:] - outputs[:, 1:].mean(1, keepdim=True) if dueling else outputs
    loss = F.huber_loss(q_values[range(32), batch.actions], agent.compute_targets(batch))
    expected_gradient = compute_flat_gradient(loss, agent.policy)

    agent.take_gradient_step(batch)
    assert_close(agent.optimizer.gradient, expected_gradient)


def test_ppo_clips_only_the_gradient_that_would_move_the_ratio_further():
    agent, _ = make_agent("CartPole-v1", "ppo", clip_range=0.2, ent_coef=0, vf_coef=0)
    ratios, advantages = torch.tensor([1.5, 1.5, 0.5, 0.5, 1.1]), torch.tensor([1.0, -1.0, 1.0, -1.0, 2.0])
    # The initial policy is uniform over the two actions.
    old_log_probs = (0.5 / ratios).log().requires_grad_()
    batch = PPOBatch(
        torch.zeros(5, 4), torch.zeros(5, dtype=torch.long), old_log_probs, advantages, torch.zeros(5)
    )
    loss = agent.compute_loss(batch)
    loss.backward()
    assert loss.item() == pytest.approx(-(1.2 - 1.5 + 0.5 - 0.8 + 2.2) / 5)
    assert (-old_log_probs.grad / ratios * 5).tolist() == pytest.approx([0, 1, -1, 0, -2])
    metrics = agent.metrics.pop_means()
    assert metrics["clip_fraction"] == pytest.approx(0.8)
    assert metrics["approx_kl"] == pytest.approx((ratios - 1 - ratios.log()).mean().item())


def test_env_that_tells_numpy_to_raise_does_not_break_learning():
    agent, collector = make_agent(get_toy_env_id("ActionMaskEnv"), "ppo", masked=True)
    with np.errstate(all="raise"):
        assert run_agent_steps(agent, collector, 100)[1]
