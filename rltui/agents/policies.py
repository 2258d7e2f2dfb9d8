"""Policy classes: the inference-time state of an agent."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from rltui.agents.capture.steps import GraphCache, captured
from rltui.agents.distributions import (
    ActionStatistics,
    apply_action_mask,
    build_distribution,
)
from rltui.agents.features_extractor import FeaturesExtractor
from rltui.agents.networks import Network
from rltui.agents.preprocessing import Inputs, Preprocessor
from rltui.agents.state import Persistent, load_attributes, save_attributes
from rltui.agents.tensors import to_array, to_tensor
from rltui.config.agent_settings import AgentSettings
from rltui.config.algorithms import ALGORITHMS
from rltui.envs.layout import Array, Layout
from rltui.utils.state_keys import require_keys


class Policy(nn.Module, Persistent, ABC):
    """A saved policy is rebuilt by calling its class with these three arguments, so a subclass keeps them."""

    stored_attributes: ClassVar[Mapping[str, str]] = {}
    unsaved: ClassVar[tuple[str, ...]] = (*vars(nn.Module()), "layout", "graphs", "_has_user_agent")

    def __init__(self, settings: AgentSettings, layout: Layout, device: torch.device) -> None:
        super().__init__()
        self.layout = layout
        self.graphs = GraphCache(device)
        self._has_user_agent = settings.algorithm not in ALGORITHMS
        self.inputs = Preprocessor(layout.observations, settings, device)

    @abstractmethod
    def choose(self, inputs: Inputs, rng: np.random.Generator | None) -> Array:
        """Select the actions for `act`."""

    def act(self, observations: Array, rng: np.random.Generator | None = None) -> Array:
        """Return a batch of actions: greedy ones, or samples if `rng` is given."""
        # An env may have called np.seterr(all="raise"). The training loop reports non-finite values.
        with torch.inference_mode(), np.errstate(all="ignore"):
            return self.choose(self.inputs(observations), rng)

    def allocate_states(self, count: int) -> Array:
        """Return the recurrent states at the start of `count` episodes. They are empty without an LSTM."""
        return np.zeros((count, 0), np.float32)

    def act_with_states(
        self, observations: Array, states: Array, rng: np.random.Generator | None = None
    ) -> tuple[Array, Array]:
        """Like `act`, but for any policy, recurrent or not. Also return the states for the next step."""
        return self.act(observations, rng), states

    def apply_lstm(
        self, inputs: Inputs, states: Tensor | None, times: Tensor | None = None
    ) -> tuple[Inputs, Tensor | None]:
        """Return the inputs of the feedforward layers, and the next states. See `LSTM.forward`."""
        return inputs, states

    def compute_action_statistics(self, inputs: Inputs) -> ActionStatistics:
        return ActionStatistics()

    @property
    def is_capturable(self) -> bool:
        return all(module.is_capturable for module in self.modules() if isinstance(module, FeaturesExtractor))

    def get_extra_state(self) -> dict[str, Any]:
        """Return what torch would not save, such as the observation statistics or a Q-table."""
        return {"inputs": self.inputs.state_dict(), **save_attributes(self)}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        require_keys(state, ["inputs"], type(self).__name__, optional=state.keys())
        self.inputs.load_state_dict(state["inputs"])
        load_attributes(self, {key: value for key, value in state.items() if key != "inputs"})

    def _stores_undeclared_attributes(self) -> bool:
        # A user's agent may also set attributes on an instance of a built-in policy class.
        return self._has_user_agent or super()._stores_undeclared_attributes()


class NetworkPolicy(Policy):
    """A policy that selects actions with torch code alone, which can be captured and exported to ONNX."""

    network: Network

    @abstractmethod
    def select_actions(self, inputs: Inputs, noise: Tensor | None = None) -> Tensor:
        """Return the greedy actions, or the samples that the result of `sample_noise` determines."""

    def sample_noise(self, rng: np.random.Generator, batch_size: int) -> Array | None:
        return None

    def choose(self, inputs: Inputs, rng: np.random.Generator | None) -> Array:
        noise = None if rng is None else self.sample_noise(rng, len(inputs.vector))
        noise_tensor = None if noise is None else to_tensor(noise, self.inputs.device)
        return to_array(self.select_actions(inputs, noise_tensor))

    def act(self, observations: Array, rng: np.random.Generator | None = None) -> Array:
        # A features extractor may create tensors that it keeps, which inference mode would invalidate.
        if (
            not (self.graphs.is_enabled or self.inputs.has_extractor)
            or type(self).choose is not NetworkPolicy.choose
        ):
            return super().act(observations, rng)
        return self.act_with_noise(
            observations, None if rng is None else self.sample_noise(rng, len(observations))
        )

    def act_with_noise(self, observations: Array, noise: Array | None) -> Array:
        return to_array(self._act(observations, noise))

    @captured
    @torch.no_grad()
    def _act(self, observations: Tensor, noise: Tensor | None) -> Tensor:
        return self.select_actions(self.inputs(observations), noise)


class StochasticPolicy(NetworkPolicy):
    """π(a|s), for any action space. Initially it is the same in every state."""

    def __init__(self, settings: AgentSettings, layout: Layout, device: torch.device) -> None:
        super().__init__(settings, layout, device)
        self.distribution = build_distribution(
            layout.actions, device, getattr(settings, "log_std_init", -0.5)
        )
        self._build_networks(settings)

    def _build_networks(self, settings: AgentSettings) -> None:
        self.network = Network(self.inputs, self.distribution.output_size, settings, "pi", output_gain=0)

    def sample_noise(self, rng: np.random.Generator, batch_size: int) -> Array:
        return self.distribution.sample_noise(rng, batch_size)

    def select_actions(self, inputs: Inputs, noise: Tensor | None = None) -> Tensor:
        return self.distribution.select_actions(self.network(inputs), inputs.mask, noise)

    def score(self, inputs: Inputs, actions: Tensor) -> tuple[Tensor, Tensor]:
        """Return log π(a|s), of shape [batch], and the mean entropy."""
        kind = self.layout.actions.kind
        actions = actions.reshape(-1) if kind == "discrete" else actions.reshape(len(actions), -1)
        actions = actions if self.layout.actions.low else actions.long()
        return self.distribution.evaluate_actions(self.network(inputs), inputs.mask, actions)

    def compute_action_statistics(self, inputs: Inputs) -> ActionStatistics:
        return self.distribution.compute_statistics(self.network(inputs), inputs.mask)


class QPolicy(NetworkPolicy):
    """Selects the action with the highest Q-value. For Discrete actions only."""

    stored_attributes: ClassVar = {"dueling": "dueling"}

    def __init__(self, settings: AgentSettings, layout: Layout, device: torch.device) -> None:
        super().__init__(settings, layout, device)
        self.dueling = getattr(settings, "dueling", False)
        output_size = layout.actions.counts[0] + self.dueling
        self.network = Network(self.inputs, output_size, settings, "pi", output_gain=0.1)

    def select_actions(self, inputs: Inputs, noise: Tensor | None = None) -> Tensor:
        return apply_action_mask(self.q_values(inputs), inputs.mask).argmax(1)

    def q_values(self, inputs: Inputs) -> Tensor:
        """Return Q(s, ·), of shape [batch, actions]."""
        outputs = self.network(inputs)
        if not self.dueling:
            return outputs
        value, advantages = outputs[:, :1], outputs[:, 1:]
        return value + advantages - advantages.mean(1, keepdim=True)
