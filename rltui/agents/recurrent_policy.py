"""The policy of recurrent A2C and PPO."""

import numpy as np
import torch
from torch import Tensor

from rltui.agents.capture.steps import captured
from rltui.agents.lstm import LSTM
from rltui.agents.networks import Encoder, Network, build_encoder, encode_in_chunks
from rltui.agents.policies import StochasticPolicy
from rltui.agents.preprocessing import Inputs
from rltui.agents.tensors import to_array
from rltui.config.agent_settings import AgentSettings
from rltui.envs.layout import Array


class RecurrentPolicy(StochasticPolicy):
    """π(a|history). The encoder feeds an LSTM, whose output is the input of `network`."""

    def _build_networks(self, settings: AgentSettings) -> None:
        # A saved subclass of A2C has settings of another class.
        hidden_size = settings.model_dump()["lstm_hidden_size"]
        self.encoder = build_encoder(self.inputs, settings)
        self.lstm = LSTM(self.encoder.output_size, hidden_size).to(self.inputs.device)
        output_size, identity = self.distribution.output_size, Encoder(hidden_size)
        self.network = Network(self.inputs, output_size, settings, "pi", output_gain=0, encoder=identity)

    def allocate_states(self, count: int) -> Array:
        return np.zeros((count, 2 * self.lstm.hidden_size), np.float32)

    def apply_lstm(
        self, inputs: Inputs, states: Tensor | None, times: Tensor | None = None
    ) -> tuple[Inputs, Tensor]:
        outputs, next_states = self.lstm(encode_in_chunks(self.encoder, inputs), states, times)
        return Inputs(outputs, [], inputs.pixel_scales, inputs.mask), next_states

    def act(self, observations: Array, rng: np.random.Generator | None = None) -> Array:
        raise TypeError("A recurrent policy needs its states: call act_with_states, not act.")

    def act_with_states(
        self, observations: Array, states: Array, rng: np.random.Generator | None = None
    ) -> tuple[Array, Array]:
        noise = None if rng is None else self.sample_noise(rng, len(observations))
        actions, next_states = self._act_with_states(observations, states, noise)
        return to_array(actions), to_array(next_states)

    @captured
    @torch.no_grad()
    def _act_with_states(
        self, observations: Tensor, states: Tensor, noise: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        inputs, next_states = self.apply_lstm(self.inputs(observations), states)
        return self.select_actions(inputs, noise), next_states
