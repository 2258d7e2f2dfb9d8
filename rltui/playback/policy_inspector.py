"""A saved policy's outputs for an observation: probabilities, Q-values or means, and the state value."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rltui.agents.algorithm import Algorithm
from rltui.agents.base import Task
from rltui.agents.policies import Policy, QPolicy
from rltui.agents.registry import load_agent_class
from rltui.checkpoints.policy import (
    PolicySnapshot,
    read_policy_snapshot,
    restore_policy,
    wrap_weight_errors,
)
from rltui.envs.layout import ActionLayout, Array
from rltui.playback.protocol import ActionEntry, PolicyOutput, select_top_actions
from rltui.utils.formatting import format_number

MAX_ACTION_ENTRIES = 100
_CPU = torch.device("cpu")


class PolicyInspector:
    """A saved policy, and the critic that was saved with it."""

    def __init__(self, path: Path) -> None:
        snapshot = read_policy_snapshot(path)
        with wrap_weight_errors(path):
            self.policy = restore_policy(snapshot, _CPU)
            self.step: int = snapshot["step"]
            self._reward_scale: float = snapshot["reward_scale"]
            self._agent = _restore_agent_with_critic(snapshot, self.policy) if snapshot["critic"] else None

    @torch.no_grad()
    def compute_output(
        self, rows: Array, states: Array, action: Array, names: Sequence[str] = ()
    ) -> PolicyOutput:
        """Compute the outputs for one observation and its chosen `action`. `names` label Discrete actions."""
        policy, layout = self.policy, self.policy.layout.actions
        inputs, _ = policy.apply_lstm(policy.inputs(rows), torch.from_numpy(states))
        env_action = np.concatenate(layout.to_env_fields(action), axis=None, dtype=float)
        action_label = (
            names[action.item()] if names else " ".join(format_number(float(n)) for n in env_action[:20])
        )
        output = PolicyOutput(action=action_label)
        if self._agent:
            output.value = (
                self._agent.predict_values(rows, states if states.size else None).item() / self._reward_scale
            )
        action_mask = np.ones(sum(layout.counts), bool) if inputs.mask is None else inputs.mask[0].numpy()
        entries: list[ActionEntry] = []
        if isinstance(policy, QPolicy):
            q_values = policy.q_values(inputs)[0].numpy() / self._reward_scale
            low, high = q_values[action_mask].min(), q_values[action_mask].max()
            # Scale the bars from the lowest Q-value: from zero, they would be nearly equal.
            fractions = 1 - 0.85 * (high - q_values) / (high - low or 1)
            output.kind, output.value = "Q-value", float(high)
            entries = _build_discrete_entries(layout, names, action, action_mask, q_values, fractions)
        probabilities, means, stds = policy.compute_action_statistics(inputs)
        if probabilities is not None:
            output.kind, values = "probability", probabilities[0].numpy()
            entries += _build_discrete_entries(layout, names, action, action_mask, values, values)
        if means is not None and stds is not None:
            output.kind = "mixed" if entries else "mean"
            entries += _build_box_entries(layout, means[0].numpy(), stds[0].numpy())
        output.action_entries = select_top_actions(entries, MAX_ACTION_ENTRIES)
        output.action_entry_count = len(entries)
        return output


def _restore_agent_with_critic(snapshot: PolicySnapshot, policy: Policy) -> Algorithm | None:
    """Build the agent, which defines the critic's architecture and how to compute a state value from it."""
    agent_class: Any = load_agent_class(snapshot["settings"]["algorithm"])
    if getattr(agent_class, "predict_values", Algorithm.predict_values) is Algorithm.predict_values:
        return None
    values = {name: 1 if name == "buffer_size" else value for name, value in snapshot["settings"].items()}
    with torch.random.fork_rng(devices=[]):
        agent = agent_class(agent_class.Settings(**values), Task(policy.layout, 1, 1, 0, _CPU))
    agent.policy.eval().load_state_dict(snapshot["state"])
    agent.critic.eval().load_state_dict(snapshot["critic"])
    assert isinstance(agent, Algorithm)
    return agent


def _list_dimension_labels(layout: ActionLayout, *, is_discrete: bool) -> list[str]:
    """Return labels such as "[0]" or, within a Tuple or Dict, "move" and "aim[0]"."""
    return [
        ".".join(map(str, field.path)) + (f"[{index}]" if field.shape or not field.path else "")
        for field, _ in layout.field_slices
        if field.is_discrete == is_discrete
        for index in range(field.size)
    ]


def _build_discrete_entries(
    layout: ActionLayout,
    names: Sequence[str],
    action: Array,
    action_mask: Array,
    values: Array,
    fractions: Array,
) -> list[ActionEntry]:
    entries: list[ActionEntry] = []
    labels = _list_dimension_labels(layout, is_discrete=True)
    # In a mixed action, the continuous dimensions follow these.
    for dimension, count, start, chosen in zip(
        labels, layout.counts, layout.starts, action.flat, strict=False
    ):
        for index in range(count):
            action_value, flat_index = start + index, len(entries)
            label = (
                f"{dimension} = {action_value}"
                if layout.kind != "discrete"
                else names[index]
                if names
                else str(action_value)
            )
            entry_fields = {"value": float(values[flat_index]), "fraction": float(fractions[flat_index])}
            entries.append(
                ActionEntry(
                    label=label, chosen=index == chosen, allowed=action_mask[flat_index], **entry_fields
                )
            )
    return entries


def _build_box_entries(layout: ActionLayout, means: Array, stds: Array) -> list[ActionEntry]:
    center, half_range, _, _ = layout.box_scaling
    fractions = (np.where(layout.bounded_mask, means, np.tanh(means)) + 1) / 2
    columns = zip(
        (center + half_range * means).tolist(), fractions.tolist(), (half_range * stds).tolist(), strict=True
    )
    labels = _list_dimension_labels(layout, is_discrete=False)
    return [
        ActionEntry(label=label, value=mean, fraction=fraction, std=std)
        for label, (mean, fraction, std) in zip(labels, columns, strict=True)
    ]
