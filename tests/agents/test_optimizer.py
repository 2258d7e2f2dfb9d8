import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rltui.agents.optimizer import Optimizer
from rltui.agents.preprocessing import Preprocessor
from rltui.config.agent_settings import AgentSettings
from rltui.envs.layout import ObservationField, ObservationLayout
from rltui.errors import TrainingError


@pytest.mark.parametrize("max_grad_norm", [0, 0.3])
@pytest.mark.parametrize("name", ["adam", "rmsprop"])
def test_flat_steps_equal_torchs_own(name, max_grad_norm):
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(3, 5), torch.nn.Tanh(), torch.nn.Linear(5, 2))
    reference = copy.deepcopy(network)
    optimizer = Optimizer(
        network.parameters(), AgentSettings(algorithm="", optimizer=name, max_grad_norm=max_grad_norm)
    )
    optimizer_class, options = {
        "adam": (torch.optim.Adam, {}),
        "rmsprop": (torch.optim.RMSprop, {"eps": 1e-5}),
    }[name]
    reference_optimizer = optimizer_class(reference.parameters(), lr=0.01, **options)
    for inputs in torch.randn(10, 4, 3):
        norm = optimizer.minimize(network(inputs).square().sum(), 0.01)
        reference_optimizer.zero_grad()
        reference(inputs).square().sum().backward()
        expected_norm = torch.nn.utils.clip_grad_norm_(reference.parameters(), max_grad_norm or 1e9)
        reference_optimizer.step()
        assert norm == pytest.approx(expected_norm.item(), rel=1e-4)
    torch.testing.assert_close(network.state_dict(), reference.state_dict())


@given(st.integers(0, 10**6), st.lists(st.integers(1, 20), min_size=2, max_size=8))
def test_running_statistics_equal_those_of_all_the_data(seed, sizes):
    rows = np.random.default_rng(seed).normal([1000, 0], [1, 0.01], (sum(sizes), 2)).astype(np.float32)
    inputs = Preprocessor(
        ObservationLayout([ObservationField([], "numbers", [2])]),
        AgentSettings(algorithm="a2c"),
        torch.device("cpu"),
    )
    for batch in np.split(rows, np.cumsum(sizes)[:-1]):
        inputs.update(batch)
    exact = rows.astype(float)
    expected = (exact - exact.mean(0)) / exact.std(0)
    np.testing.assert_allclose(inputs(rows).vector, expected, atol=1e-2)


def test_a_modules_own_zero_grad_does_not_stop_learning():
    layer = torch.nn.Linear(1, 1)
    optimizer = Optimizer(layer.parameters(), AgentSettings(algorithm=""))
    for _ in range(2):
        layer.zero_grad()
        assert optimizer.minimize(layer(torch.zeros(1)).sum() * 3, 0.1) == 3
    with pytest.raises(TrainingError, match="only one"):
        Optimizer(layer.parameters(), AgentSettings(algorithm=""))
