"""The LSTM of a recurrent policy, and its states during a rollout."""

from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from rltui.agents.state import Stateful
from rltui.envs.layout import Array


class LSTM(nn.Module):
    """An LSTM (Hochreiter and Schmidhuber 1997) whose state is zeroed at the start of each episode.

    nn.LSTM cannot reset a state in the middle of a sequence. A state is the concatenation of h and c.
    """

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__()
        self.hidden_size = hidden_size
        # The outputs are the input, forget and output gates, and then the candidate for c.
        self.input_layer = nn.Linear(input_size, 4 * hidden_size)
        self.recurrent_weight = nn.Parameter(torch.empty(hidden_size, 4 * hidden_size))
        nn.init.xavier_uniform_(self.input_layer.weight, gain=2)
        nn.init.zeros_(self.input_layer.bias)
        # An open forget gate lets gradients reach earlier steps from the start (Jozefowicz et al. 2015).
        nn.init.ones_(self.input_layer.bias[hidden_size : 2 * hidden_size])
        nn.init.orthogonal_(self.recurrent_weight)

    def forward(self, features: Tensor, states: Tensor, times: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return h for each row of `features`, and the last states.

        `states` has one row per env. `features` has one step of each env or, with `times`, several steps
        ordered by time and then by env. `times` holds each row's index t within its episode.
        """
        h, c = states.chunk(2, dim=1)
        if times is None:
            h, c = self.step(self.input_layer(features), h, c)
            return h, torch.cat([h, c], dim=1)
        input_terms = self.input_layer(features).unflatten(0, (-1, len(states)))
        continuation_mask = (times > 0).float().reshape(-1, len(states), 1)
        outputs = []
        for input_term, is_continuing in zip(input_terms.unbind(), continuation_mask.unbind(), strict=True):
            h, c = self.step(input_term, h * is_continuing, c * is_continuing)
            outputs.append(h)
        return torch.cat(outputs), torch.cat([h, c], dim=1)

    def step(self, input_term: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
        terms = torch.addmm(input_term, h, self.recurrent_weight)
        gates, candidate = terms.split([3 * self.hidden_size, self.hidden_size], dim=1)
        input_gate, forget_gate, output_gate = gates.sigmoid().chunk(3, dim=1)
        c = forget_gate * c + input_gate * candidate.tanh()
        return output_gate * c.tanh(), c


class RolloutStates(Stateful):
    """The LSTM states of all envs since the last update."""

    stored_attributes: ClassVar = {"initial": "initial", "current": "current", "next_states": "next_states"}
    unsaved = ("pending",)

    def __init__(self, initial: Array) -> None:
        # At the start of the rollout, and for the next action.
        self.initial = self.current = initial
        # The result of the latest action, until the envs have stepped.
        self.pending = initial
        # After each step of the rollout, before any reset.
        self.next_states: list[Array] = []

    def finish_step(self, ended: Array) -> None:
        self.next_states.append(self.pending)
        self.current = np.where(ended[:, None], np.float32(0), self.pending)

    def reset(self) -> None:
        self.current = np.zeros_like(self.current)

    def pop_all(self) -> tuple[Array, Array]:
        """Return the initial states and the state after each transition, and start the next rollout."""
        result = self.initial, np.concatenate(self.next_states)
        self.initial, self.next_states = self.current, []
        return result
