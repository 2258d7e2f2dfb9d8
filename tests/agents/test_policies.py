import numpy as np
import pytest
import torch
from torch import distributions

import rltui
from tests.support.helpers import get_toy_env_id, make_agent


@pytest.mark.parametrize("kind", ["offset", "multi-discrete", "multi-binary", "uneven-box"])
def test_distribution_agrees_with_torch_distributions_and_with_its_samples(kind):
    agent, _ = make_agent(get_toy_env_id("ActionSpaceEnv"), "a2c", kwargs={"kind": kind})
    distribution, counts = agent.policy.distribution.requires_grad_(False), agent.task.layout.actions.counts
    outputs = torch.randn(1, distribution.output_size).expand(20_000, -1)
    noise = torch.from_numpy(distribution.sample_noise(np.random.default_rng(0), len(outputs)))
    actions = distribution.select_actions(outputs, None, noise)
    log_probs, entropy = distribution.evaluate_actions(outputs, None, actions)
    if counts:
        factors = [distributions.Categorical(logits=logits) for logits in outputs.split(counts, 1)]
    else:
        factors = list(map(distributions.Normal, outputs.T.tanh(), distribution.log_std.exp(), strict=True))
    columns = actions.reshape(len(actions), -1).T
    expected_log_probs = sum(factor.log_prob(column) for factor, column in zip(factors, columns, strict=True))
    torch.testing.assert_close(log_probs, expected_log_probs)
    assert entropy.item() == pytest.approx(sum(factor.entropy()[0].item() for factor in factors), abs=1e-4)
    assert -log_probs.mean().item() == pytest.approx(entropy.item(), abs=0.03)


@pytest.mark.parametrize("ortho_init", [True, False])
def test_ortho_init_selects_the_initialization_of_every_layer(ortho_init):
    agent, _ = make_agent(get_toy_env_id("ImageWalkEnv"), "dqn", ortho_init=ortho_init)
    weights = [parameter.flatten(1) for parameter in agent.policy.parameters() if parameter.ndim > 1]
    for weight in weights:
        singular_values = torch.linalg.svdvals(weight)
        assert torch.allclose(singular_values, singular_values[0], rtol=1e-3) == ortho_init
        assert ortho_init or weight.abs().max() <= weight.shape[1] ** -0.5


def test_on_policy_outputs_start_at_zero_without_ortho_init():
    agent, _ = make_agent("CartPole-v1", "ppo", ortho_init=False)
    inputs = agent.policy.inputs(torch.ones(1, 4))
    assert not agent.policy.network(inputs).any() and not agent.critic(inputs.vector).any()


def test_dueling_head_centers_the_advantages():
    agent, _ = make_agent(get_toy_env_id("ToyEnv"), "dqn", net_arch=[], dueling=True)
    agent.optimizer.weights.copy_(torch.tensor([0, 0, 0, 10, 1, 3]))
    assert agent.policy.q_values(agent.policy.inputs(torch.zeros(1, 1))).tolist() == [[9, 11]]


@pytest.mark.parametrize("policy_class", [rltui.QPolicy, rltui.StochasticPolicy])
def test_subclass_acts_by_the_layers_that_it_trains(policy_class):
    class SoftsignPolicy(policy_class):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.network.head.activation = torch.nn.Softsign()

    agent, _ = make_agent("CartPole-v1", "a2c")
    policy = SoftsignPolicy(agent.settings, agent.task.layout, agent.task.device)
    rltui.Optimizer(policy.parameters(), agent.settings).weights.normal_(std=0.3)
    rows = np.random.default_rng(0).normal(size=(100, 4)).astype(np.float32)
    assert policy.act(rows).tolist() == policy.network(policy.inputs(rows)).argmax(1).tolist()


def test_minibatch_of_one_keeps_its_shape():
    agent, collector = make_agent(
        get_toy_env_id("ObservationSpaceEnv"), "a2c", kwargs={"kind": "image-in-dict"}
    )
    minibatch = agent.policy.inputs(collector.observations).take(torch.tensor([2]))
    assert agent.policy.network(minibatch).shape == (1, 2)


def test_inputs_can_be_copied_and_indexed_in_reverse():
    (agent, collector), (other_agent, _) = (make_agent("CartPole-v1", "a2c") for _ in range(2))
    agent.policy.inputs.update(collector.observations)
    other_agent.policy.inputs.load_state_dict(agent.policy.inputs.state_dict())
    reversed_inputs = other_agent.policy.inputs(collector.observations).take(np.arange(4)[::-1])
    assert torch.equal(reversed_inputs.vector.flip(0), agent.policy.inputs(collector.observations).vector)


def test_score_accepts_box_actions_without_their_last_axis():
    agent, collector = make_agent("Pendulum-v1", "a2c")
    inputs, actions = agent.policy.inputs(collector.observations), torch.arange(4.0)
    assert torch.equal(
        agent.policy.score(inputs, actions)[0], agent.policy.score(inputs, actions[:, None])[0]
    )
