"""The policies of SAC and TD3."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from rltui.agents.distributions import (
    ActionStatistics,
    sample_squashed_gaussian,
)
from rltui.agents.networks import Network
from rltui.agents.policies import NetworkPolicy
from rltui.agents.preprocessing import Inputs
from rltui.config.agent_settings import AgentSettings
from rltui.envs.layout import Array, Layout

# The range of a squashed Gaussian's log σ.
MIN_LOG_STD, MAX_LOG_STD = -10.0, 2.0


class SquashedGaussianPolicy(NetworkPolicy):
    """a = tanh(μ(s) + σ(s)·ε), for bounded continuous actions. The greedy action is tanh μ(s)."""

    def __init__(self, settings: AgentSettings, layout: Layout, device: torch.device) -> None:
        super().__init__(settings, layout, device)
        self.network = Network(self.inputs, 2 * layout.actions.size, settings, "pi", output_gain=0.01)

    def sample_noise(self, rng: np.random.Generator, batch_size: int) -> Array:
        return rng.standard_normal((batch_size, self.layout.actions.size), np.float32)

    def select_actions(self, inputs: Inputs, noise: Tensor | None = None) -> Tensor:
        means, log_stds = self.compute_parameters(inputs)
        return torch.tanh(means if noise is None else means + log_stds.exp() * noise)

    def sample_actions(self, inputs: Inputs, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Return differentiable actions and their log π(a|s)."""
        return sample_squashed_gaussian(*self.compute_parameters(inputs), noise)

    def compute_parameters(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        """Return μ and log σ."""
        means, log_stds = self.network(inputs).chunk(2, dim=1)
        return means, F.hardtanh(log_stds, MIN_LOG_STD, MAX_LOG_STD)

    def compute_action_statistics(self, inputs: Inputs) -> ActionStatistics:
        """In place of a standard deviation, give half the range of the actions within μ ± σ."""
        means, log_stds = self.compute_parameters(inputs)
        low, high = torch.tanh(means - log_stds.exp()), torch.tanh(means + log_stds.exp())
        return ActionStatistics(None, means.tanh(), (high - low) / 2)


class DeterministicPolicy(NetworkPolicy):
    """a = tanh μ(s), for bounded continuous actions."""

    def __init__(self, settings: AgentSettings, layout: Layout, device: torch.device) -> None:
        super().__init__(settings, layout, device)
        self.network = Network(self.inputs, layout.actions.size, settings, "pi", output_gain=0.01)

    def select_actions(self, inputs: Inputs, noise: Tensor | None = None) -> Tensor:
        return self.network(inputs).tanh()

    def compute_action_statistics(self, inputs: Inputs) -> ActionStatistics:
        actions = self.select_actions(inputs)
        return ActionStatistics(None, actions, torch.zeros_like(actions))
