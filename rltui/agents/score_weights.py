"""Reads the weights of ∇log π from an agent's own loss, so that they follow any edit of `compute_loss`."""

import copy
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from rltui.agents.capture.steps import GraphCache
from rltui.agents.metrics import MetricAccumulator
from rltui.agents.on_policy import OnPolicyAlgorithm
from rltui.agents.state import get_declared_attributes, load_attributes, save_attributes
from rltui.utils.seeding import get_global_rng_states, set_global_rng_states


def compute_score_weights(agent: OnPolicyAlgorithm, batch: Any) -> Tensor | None:
    """Return −∂loss / ∂log π(a_t|s_t) for each row of `batch`, or None if the loss does not use them.

    It calls `compute_loss`, which has side effects: see `preserve_agent_state`.
    """
    distribution, batch_actions = agent.policy.distribution, batch.actions.flatten().clone()
    # Added to log π, so the loss is unchanged and has the same derivative with respect to both.
    offsets = torch.zeros(len(batch.actions), device=agent.task.device, requires_grad=True)
    evaluate_actions = distribution.evaluate_actions

    def evaluate_with_offsets(outputs: Tensor, mask: Tensor | None, actions: Tensor) -> tuple[Tensor, Tensor]:
        log_probs, entropy = evaluate_actions(outputs, mask, actions)
        is_batch = torch.equal(actions.flatten().to(batch_actions.dtype), batch_actions)
        return log_probs + offsets if is_batch and log_probs.requires_grad else log_probs, entropy

    vars(distribution)["evaluate_actions"] = evaluate_with_offsets
    # The steps that the loss calls run eagerly, since a replayed step is not differentiable.
    graphs, agent.graphs = agent.graphs, GraphCache(agent.task.device)
    try:
        loss = agent.compute_loss(batch)
    finally:
        agent.graphs = graphs
        del vars(distribution)["evaluate_actions"]
    [gradient] = torch.autograd.grad(loss, offsets, allow_unused=True)
    if gradient is None:
        warnings.warn(
            f"agent.log_gradient_variance logs nothing, because {type(agent).__name__}.compute_loss does not "
            "use the log π of the whole batch from policy.score or evaluate_actions.",
            stacklevel=1,
        )
        return None
    return -gradient


@contextmanager
def preserve_agent_state(agent: OnPolicyAlgorithm) -> Iterator[None]:
    """Undo what a call of `compute_loss` may change, and discard the metrics that it records.

    That is the critic's bias, the statistics of a batch norm, the RNGs, and a subclass's stored attributes.
    """
    attributes, global_rng_states = dict(vars(agent)), get_global_rng_states()
    builtin_keys = get_declared_attributes(agent).keys() - {"rng"}
    state = copy.deepcopy(save_attributes(agent, builtin_keys))
    networks: list[nn.Module] = [attributes[name] for name in ("policy", "critic") if name in attributes]
    tensors = [buffer for network in networks for buffer in network.buffers()]
    tensors += [parameter.detach() for network in networks[1:] for parameter in network.parameters()]
    saved_tensors = [tensor.clone() for tensor in tensors]
    agent.metrics = MetricAccumulator(agent.task.device)
    try:
        yield
    finally:
        vars(agent).clear()
        vars(agent).update(attributes)
        load_attributes(agent, state, builtin_keys)
        for tensor, saved_tensor in zip(tensors, saved_tensors, strict=True):
            tensor.copy_(saved_tensor)
        set_global_rng_states(global_rng_states)
