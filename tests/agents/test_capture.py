"""A captured step gives the eager result, or else is not captured."""

import copy
import random

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

import rltui
from rltui.agents import dqn, networks, on_policy, policies, recurrent_policy, reinforce
from rltui.agents.capture import steps, tracing
from rltui.agents.capture.steps import GraphCache, captured, read_host_value
from rltui.agents.metrics import MetricAccumulator
from rltui.agents.networks import MLP
from tests.support.capture_cases import CAPTURE_CASES, assert_captured_equals_eager
from tests.support.helpers import make_agent, run_agent_steps

CPU = torch.device("cpu")


@pytest.mark.parametrize("name", CAPTURE_CASES)
def test_captured_training_equals_eager_training(name):
    assert_captured_equals_eager(name)


@pytest.mark.parametrize("name", [name for name in CAPTURE_CASES if "target-kl" not in name])
def test_every_step_runs_on_the_meta_device(name, monkeypatch):
    """Meta tensors have no values, so a host read fails, as does mixing them with tensors left on the CPU."""

    def make_zeros(tensor):
        return torch.zeros_like(tensor, device=CPU).numpy() if tensor.is_meta else tensor.numpy()

    def check_adam_devices(*tensor_lists, lr, **_):
        assert all(tensor.is_meta for tensor in tracing.find_tensors([tensor_lists, lr]))

    # torch has no meta kernel for a learning rate that is a tensor.
    monkeypatch.setattr(torch, "_fused_adam_", check_adam_devices)
    for module in (dqn, on_policy, policies, recurrent_policy, reinforce):
        monkeypatch.setattr(module, "to_array", make_zeros)
    recorded_devices = []
    monkeypatch.setattr(MetricAccumulator, "pop_means", lambda metrics: recorded_devices.extend(
        totals.device.type for totals in metrics._totals.values()) or {})  # fmt: skip
    agent, collector = make_agent(device="meta", capture=False, **CAPTURE_CASES[name])
    # The envs get the actions of an agent on the CPU, since a mask may forbid action 0.
    meta_act, cpu_act = agent.act, make_agent(**CAPTURE_CASES[name])[0].act
    agent.act = lambda observations: (meta_act(observations), cpu_act(observations))[1]
    while not recorded_devices:
        run_agent_steps(agent, collector, 1)
    # A delayed actor step follows the second update.
    run_agent_steps(agent, collector, 4)
    agent.policy.act_with_states(collector.observations, agent.policy.allocate_states(4))
    assert set(recorded_devices) == {"meta"}


class Owner:
    def __init__(self, function, capture):
        self.function, self.graphs = function, GraphCache(CPU)
        self.weights, self.count, self.rng = torch.ones(3, requires_grad=True), 0, np.random.default_rng(0)
        self.history, self.average = [], torch.zeros(3)
        self.batch_norm, self.lstm = torch.nn.BatchNorm1d(3), torch.nn.LSTM(3, 2)
        if function is step_torch_optimizer:
            self.optimizer = torch.optim.SGD([self.weights], lr=0.1)
        if capture:
            self.graphs.enable()

    @captured
    def run(self, x):
        return self.function(self, x)


def run_both_ways(function, call_count=10):
    """Assert equal results with and without capture. Return the capturing owner's graphs."""
    results = []
    for capture in (False, True):
        random.seed(0), np.random.seed(0), torch.manual_seed(0)
        owner, rng = Owner(function, capture), np.random.default_rng(0)
        outputs = []
        for owner.count in range(call_count):
            outputs.append(owner.run(rng.normal(size=(4, 3)).astype(np.float32)))
        results.append(torch.stack(outputs))
    assert torch.equal(*results)
    return owner.graphs


def accumulate_into_zeros(_, x):
    total = torch.zeros(3)
    total += x.sum(0)
    return total


def rebind_average(owner, x):
    owner.average = 0.9 * owner.average + x
    return owner.average + 0


def assign_data(owner, x):
    owner.weights.data = owner.weights.data + x[0]
    return owner.weights.detach() + 0


def step_torch_optimizer(owner, x):
    (owner.weights * x).sum().backward()
    owner.optimizer.step()
    return owner.weights.detach() + 0


CAPTURABLE = {
    "loss that resizes its output": lambda _, x: 2 * F.binary_cross_entropy(x.sigmoid(), x.cos().abs()),
    "hidden random state": lambda _, x: F.rrelu(x, training=True),
    "batch norm": lambda owner, x: owner.batch_norm(x).detach() + owner.batch_norm.running_var,
    "dropout": lambda _, x: F.dropout(x, 0.5),
    "noise": lambda _, x: x + torch.randn_like(x) * torch.rand(3),
    "host value": lambda owner, x: x * read_host_value(lambda: owner.count + owner.rng.random(), CPU),
    "gradient": lambda owner, x: torch.autograd.grad(F.gelu(x * owner.weights).std(), owner.weights)[0],
    "losses": lambda _, x: F.smooth_l1_loss(x, x.flip(0)) + F.cross_entropy(x, x.argmax(1)),
    "several outputs": lambda _, x: x.sort(1).values + x.max(0).values + F.layer_norm(x, [3]),
    "in-place shape change": lambda _, x: (x * 2).unsqueeze_(0).transpose_(1, 2).contiguous(),
    "mutated constant": accumulate_into_zeros,
    "number first": lambda _, x: (1 - x) / (2 / x) + 0.1**x,
    "integers": lambda _, x: (x > 0).long() * 3 / 2,
}


@pytest.mark.parametrize("name", CAPTURABLE)
def test_ordinary_torch_code_is_captured(name):
    graphs = run_both_ways(CAPTURABLE[name])
    assert (len(graphs.steps), graphs.failures) == (1, {})


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda _, x: x * x.sum().item(), "reads tensor values on the host"),
        (lambda _, x: x if x.sum() > 0 else -x, "reads tensor values on the host"),
        (lambda _, x: x * sum(x[0].tolist()), r"Tensor.tolist"),
        (lambda _, x: x * float(x.numpy().max()), r"Tensor.numpy"),
        (lambda _, x: x[x > 0].sum(), "reads tensor values on the host"),
        (lambda owner, x: x * owner.count, "self.count, which changes"),
        (lambda owner, x: x + 1 if owner.count < 8 else -x, "self.count, which changes"),
        (lambda owner, x: x * owner.rng.random(), "self.rng, whose Generator state is on the host"),
        (lambda owner, x: owner.history.append(0) or x * len(owner.history), "modifies Owner.history"),
        (rebind_average, "modifies Owner.average"),
        (assign_data, "assigns to Tensor.data"),
        (step_torch_optimizer, "whose SGD state is on the host"),
        (lambda owner, x: owner.lstm(x)[0].detach(), "nn.LSTM"),
        (lambda _, x: x * random.random(), "global RNG"),
        (lambda _, x: x * np.random.rand(), "global RNG"),
        (lambda _, x: x + torch.tensor([1.0, 2.0, 3.0]), "creates a tensor from Python"),
    ],
)
def test_step_that_a_replay_would_get_wrong_runs_eagerly_and_logs_why(function, reason, caplog):
    graphs = run_both_ways(function)
    assert not graphs.steps
    assert reason in graphs.failures["Owner.run"] and len(caplog.messages) == 1


UNARY_FUNCTIONS = [
    *(torch.tanh, torch.relu, torch.square, torch.neg, F.softplus, F.elu, F.silu, F.normalize),
    *(lambda x: x.log_softmax(1), lambda x: x.cumsum(0), lambda x: x - x.mean(0), lambda x: x.clamp(-1, 0.3)),
    *(lambda x: x @ x.T @ x, lambda x: x.roll(1, 0) / 3, lambda x: torch.where(x > 0, x, 0.1 * x)),
    *(lambda x: torch.cat([x[2:], x[:2]]), lambda x: x.T.reshape(4, 3), lambda x: x.double().sin().float()),
]


@given(st.lists(st.sampled_from(UNARY_FUNCTIONS), min_size=1, max_size=5))
def test_gradient_of_any_composition_replays_exactly(functions):
    def compute_gradient(owner, x):
        x = x * owner.weights
        for function in functions:
            x = function(x)
        return torch.autograd.grad(x.mean(), owner.weights)[0].nan_to_num()

    assert run_both_ways(compute_gradient, call_count=7).steps


def test_shapes_past_the_limit_and_large_steps_run_eagerly(monkeypatch):
    monkeypatch.setattr(steps, "MAX_GRAPH_COUNT", 2)
    monkeypatch.setattr(tracing, "MAX_CPU_GRAPH_BYTES", 100)
    owner = Owner(lambda _, x: x + 1, capture=True)
    for size in (1000, 1, 2, 3):
        for value in range(6):
            assert owner.run(np.full(size, value, np.float32)).tolist() == [value + 1] * size
    assert [shape for *_, (shape, _) in owner.graphs.steps] == [(1,), (2,)]


def test_copy_of_a_captured_policy_acts_by_its_own_weights():
    agent, collector = make_agent("CartPole-v1", "dqn", epsilon=0)
    run_agent_steps(agent, collector, 40)
    policy_copy = copy.deepcopy(agent.policy)
    for policy, action in ((agent.policy, 0), (policy_copy, 1)):
        policy.network.head.output_bias.detach()[action] = 1000
    assert agent.policy.graphs.steps
    assert set(agent.policy.act(collector.observations)) == {0}
    assert set(policy_copy.act(collector.observations)) == {1}


def train_weights(*, capture):
    agent, collector = make_agent("CartPole-v1", "dqn", capture=capture)
    run_agent_steps(agent, collector, 120)
    assert bool(agent.graphs.steps) == capture
    return agent.optimizer.weights


def add_l2_term(monkeypatch):
    compute_loss = rltui.DQN.compute_loss
    monkeypatch.setattr(
        rltui.DQN,
        "compute_loss",
        lambda agent, batch: (
            compute_loss(agent, batch) + sum(p.square().sum() for p in agent.policy.parameters())
        ),
    )


def add_dropout(monkeypatch):
    forward = MLP.forward
    monkeypatch.setattr(MLP, "forward", lambda mlp, x: forward(mlp, F.dropout(x, 0.1, mlp.training)))


@pytest.mark.parametrize("edit", [add_l2_term, add_dropout])
def test_edit_to_a_loss_or_network_changes_the_run_and_is_captured(edit, monkeypatch):
    original_weights = train_weights(capture=True)
    edit(monkeypatch)
    edited_weights = train_weights(capture=True)
    assert not torch.allclose(edited_weights, original_weights, atol=1e-3)
    assert torch.equal(edited_weights, train_weights(capture=False))


def test_target_network_gets_the_statistics_of_a_batch_norm(monkeypatch):
    monkeypatch.setitem(networks._ACTIVATIONS, "relu", lambda: torch.nn.BatchNorm1d(64))
    agent, collector = make_agent("CartPole-v1", "dqn", epsilon=1)
    run_agent_steps(agent, collector, 100)
    online, target = (policy.network.head.activation.running_var for policy in (agent.policy, agent.target))
    assert agent.graphs.steps and torch.equal(online, target) and (online != 1).all()


def test_module_hooks_run_at_every_step():
    agent, collector = make_agent("CartPole-v1", "dqn")
    gradients = []
    agent.policy.network.head.layers[1].register_full_backward_hook(lambda *_: gradients.append(1) and None)
    assert len(run_agent_steps(agent, collector, 100)[1]) == len(gradients) > 10
