"""Loads parts of a saved agent into another one, whose settings, envs or algorithm may differ.

The parts are identified by their types, so a user's agent needs no code for this.
"""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from torch import nn, optim

from rltui.agents.base import Agent, Transitions
from rltui.agents.optimizer import Optimizer
from rltui.agents.policies import Policy
from rltui.agents.replay_buffer import ReplayBuffer
from rltui.agents.reward_scaling import RewardScaler
from rltui.agents.state import get_attributes_by_key, save_attributes

State = Mapping[str, Any]

# Options of torch.optim classes that add buffers to the per-parameter state when they are nonzero.
_BUFFER_OPTIONS = ("amsgrad", "centered", "momentum")
# In a parameter group that follows agent.learning_rate: the "lr" that rltui last assigned.
ASSIGNED_LEARNING_RATE_KEY = "rltui_lr"


def copy_learned_state(agent: Agent) -> dict[str, Any]:
    """Return a copy of the agent's state without its experience, which may be gigabytes."""
    learned_types = (nn.Module, Optimizer, optim.Optimizer, RewardScaler, float)
    skipped_keys = [
        key
        for key, attribute_value in _get_attribute_values(agent).items()
        if not isinstance(attribute_value, learned_types)
    ]
    return copy.deepcopy(save_attributes(agent, skipped_keys))


def load_networks(agent: Agent, saved: State, *, policy_only: bool) -> None:
    for key, network in _get_attribute_values(agent).items():
        if isinstance(network, nn.Module) and saved.get(key) and not policy_only:
            network.load_state_dict(saved[key])
        # Initialize any other Policy, such as a newly enabled target network, from the saved policy.
        elif isinstance(network, Policy):
            network.load_state_dict(saved["policy"])


def load_optimizers(agent: Agent, saved: State) -> None:
    """Load moments and step counts. The optimizers of `agent` keep their hyperparameters."""
    for key, optimizer in _get_attribute_values(agent).items():
        if isinstance(optimizer, Optimizer) and key in saved:
            optimizer.load_state_dict(saved[key])
        elif isinstance(optimizer, optim.Optimizer):
            groups = optimizer.state_dict()["param_groups"]
            if _are_groups_compatible(_get_param_groups(saved.get(key)), groups):
                optimizer.load_state_dict(saved[key] | {"param_groups": groups})


def drop_learning_rates(saved: State) -> None:
    """Remove "lr" from the torch.optim states in `saved`, so that an agent that loads it keeps its own."""
    for attribute_state in saved.values():
        for group in _get_param_groups(attribute_state):
            group.pop("lr", None)
            group.pop(ASSIGNED_LEARNING_RATE_KEY, None)


def load_reward_scale(agent: Agent, saved: State) -> None:
    """Load the reward scaler's maximum and the float attributes that depend on it, such as a baseline."""
    for key, name in get_attributes_by_key(agent).items():
        attribute_value = getattr(agent, name)
        if isinstance(attribute_value, RewardScaler) and key in saved:
            attribute_value.max_sums[:] = saved[key]["peaks"].max()
        elif isinstance(attribute_value, float | None) and isinstance(saved.get(key), float):
            setattr(agent, name, saved[key])


def load_replay_buffer(agent: Agent, saved: State, saved_size: int) -> None:
    """The saved buffer must have the same n_envs. A smaller buffer keeps the newest transitions."""
    for key, buffer in _get_attribute_values(agent).items():
        if isinstance(buffer, ReplayBuffer) and saved_size == buffer.size:
            buffer.load_state_dict(saved[key])
        elif isinstance(buffer, ReplayBuffer):
            saved_buffer = ReplayBuffer(
                saved_size, buffer.n_envs, agent.task.layout, None, agent.task.frame_count
            )
            saved_buffer.load_state_dict(saved[key])
            _copy_transitions(saved_buffer, buffer)


def _get_attribute_values(agent: Agent) -> dict[str, Any]:
    """The agent's attribute values by stored key."""
    return {key: getattr(agent, name) for key, name in get_attributes_by_key(agent).items()}


def _get_param_groups(attribute_state: Any) -> list[dict[str, Any]]:
    """Empty unless `attribute_state` is the state of a torch.optim optimizer."""
    return attribute_state.get("param_groups", []) if isinstance(attribute_state, dict) else []


def _are_groups_compatible(saved_groups: Sequence[State], groups: Sequence[State]) -> bool:
    """False if the user's code or settings now select another optimizer class, parameters or buffers."""
    return len(saved_groups) == len(groups) and all(
        saved_group.keys() - {"initial_lr"} <= group.keys()
        and saved_group["params"] == group["params"]
        and all(bool(saved_group.get(option)) == bool(group.get(option)) for option in _BUFFER_OPTIONS)
        for saved_group, group in zip(saved_groups, groups, strict=True)
    )


def _copy_transitions(source: ReplayBuffer, destination: ReplayBuffer) -> None:
    envs = np.arange(source.n_envs)
    count = min(len(source), destination.size) // source.n_envs * source.n_envs
    for first_index in range(source.added_count - count, source.added_count, source.n_envs):
        step, slots = source.gather(first_index + envs, 1, 1.0), (first_index + envs) % source.capacity
        outcome = (step.rewards, step.next_observations, source.terminated[slots], source.truncated[slots])
        # The buffer does not store the time within the episode.
        destination.add(Transitions(step.observations, step.actions, *outcome, envs, np.zeros_like(envs)))
