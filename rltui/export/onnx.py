"""The greedy policy as an ONNX model that maps raw env observations to env actions."""

import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rltui import __version__
from rltui.agents.policies import NetworkPolicy, Policy
from rltui.agents.recurrent_policy import RecurrentPolicy
from rltui.checkpoints.policy import find_policy_file, read_policy
from rltui.envs.layout import ActionLayout
from rltui.errors import InputError
from rltui.export.destinations import replace_destination
from rltui.runs.directory import Run

OPSET_VERSION = 18


def export_onnx(run: Run, path: Path, *, last: bool) -> dict[str, Any]:
    source = find_policy_file(run, last=last)
    policy, step = read_policy(source.path)
    examples = _make_example_inputs(policy)
    batch = {0: torch.export.Dim("batch")}
    _use_thread_lock_in_tqdm()
    program = torch.onnx.export(
        GreedyModel(policy).eval(),
        ([*examples.values()],),
        input_names=[*examples],
        output_names=_list_output_names(policy),
        dynamic_shapes=([batch] * len(examples),),
        opset_version=OPSET_VERSION,
        dynamo=True,
        verbose=False,
    )
    assert program is not None
    model, name = program.model_proto, "best" if source.is_best else "current"
    # torch records each operation's traceback, which contains the user's file paths.
    for node in model.graph.node:
        node.ClearField("metadata_props")
    model.producer_name, model.producer_version = "rltui", __version__
    model.doc_string = f"The {name} policy of {run.name} on {run.read_record().env.id}, at step {step}."
    with replace_destination(path) as temporary_path:
        temporary_path.write_bytes(model.SerializeToString())
    return {"policy": name, "step": step, "inputs": [*examples], "warnings": source.warnings}


def _use_thread_lock_in_tqdm() -> None:
    """torch.export uses tqdm if it is installed. Its default lock stays in /dev/shm after a SIGKILL."""
    with suppress(ImportError):
        from tqdm import tqdm

        tqdm.set_lock(threading.RLock())


class GreedyModel(nn.Module):
    """Maps the fields of raw observations, followed by any action mask and LSTM state, to the fields of the
    env's actions, followed by the next state."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        policy_class = type(policy)
        if not (
            isinstance(policy, NetworkPolicy)
            and policy_class.choose is NetworkPolicy.choose
            and policy_class.act in (NetworkPolicy.act, RecurrentPolicy.act)
        ):
            raise InputError(
                f"{policy_class.__name__} overrides choose or act, which cannot be exported to ONNX. Only "
                "the built-in policy classes can be exported. rltui.load_policy runs any policy."
            )
        self.policy = policy

    def forward(self, raw_inputs: list[Tensor]) -> list[Tensor]:
        policy, observation_layout = self.policy, self.policy.layout.observations
        fields = [
            values.reshape(-1, field.size) - torch.tensor(field.starts)
            if field.starts
            else values.reshape(-1, field.size)
            for field, values in zip(observation_layout.parts, raw_inputs, strict=False)
        ]
        mask = raw_inputs[len(fields)] if observation_layout.mask_size else None
        inputs = policy.inputs.encode_fields(fields, mask, _choose_float_dtype(policy))
        inputs, states = policy.apply_lstm(
            inputs, raw_inputs[-1] if isinstance(policy, RecurrentPolicy) else None
        )
        outputs = _convert_to_env_actions(policy.select_actions(inputs), policy.layout.actions)
        return outputs if states is None else [*outputs, states]


def _convert_to_env_actions(actions: Tensor, layout: ActionLayout) -> list[Tensor]:
    """`ActionLayout.to_env_fields` in torch, which the envs package does not import."""
    indices = continuous_values = actions = actions.reshape(-1, layout.size)
    if layout.counts:
        indices = actions[:, : len(layout.counts)].long() + torch.tensor(layout.starts)
    if layout.low:
        center, half_range, low, high = (
            torch.tensor(values, dtype=torch.float64) for values in layout.box_scaling
        )
        continuous_values = (
            (center + half_range * actions[:, len(layout.counts) :].double()).maximum(low).minimum(high)
        )
    outputs = []
    for field, columns in layout.field_slices:
        values = (indices if field.is_discrete else continuous_values)[:, columns]
        values = values if field.is_discrete or np.dtype(field.dtype).kind == "f" else values.round()
        outputs.append(values.reshape(-1, *field.shape).to(getattr(torch, field.dtype)))
    return outputs


def _choose_float_dtype(policy: Policy) -> torch.dtype:
    """float32, unless its rounding would move a normalized input by over 0.001 standard deviations."""
    statistics = policy.inputs.statistics
    rounding_errors = np.abs(statistics.mean) * statistics.inverse_std * np.finfo(np.float32).eps
    is_lossy = policy.layout.observations.float64 and (rounding_errors > 1e-3).any()
    return torch.float64 if is_lossy else torch.float32


def _make_example_inputs(policy: Policy) -> dict[str, Tensor]:
    """Return example inputs by name. The batch size is 2: torch would treat a size of 1 as a constant."""
    layout, examples = policy.layout.observations, {}
    for part in layout.parts:
        dtype = torch.int64 if part.kind == "categories" else torch.uint8 if part.in_bytes else torch.float32
        if dtype == torch.float32 and part.kind == "numbers":
            dtype = _choose_float_dtype(policy)
        examples[".".join(["observation", *map(str, part.path)])] = torch.zeros(2, *part.shape, dtype=dtype)
    if layout.mask_size:
        examples["action_mask"] = torch.ones(2, layout.mask_size, dtype=torch.bool)
    if isinstance(policy, RecurrentPolicy):
        examples["state"] = torch.from_numpy(policy.allocate_states(2))
    return examples


def _list_output_names(policy: Policy) -> list[str]:
    names = [".".join(["action", *map(str, field.path)]) for field, _ in policy.layout.actions.field_slices]
    return [*names, "next_state"] if isinstance(policy, RecurrentPolicy) else names
