"""Gradient steps on all of a network's parameters at once.

The parameters become views of one flat tensor, so clipping and the update take a few kernels however many
layers there are. The classes in torch.optim would also spend a second on importing torch._dynamo.
"""

import itertools
from collections.abc import Iterable
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from rltui.agents.state import Stateful
from rltui.config.agent_settings import AgentSettings
from rltui.errors import TrainingError

# Attributes that are set on parameters.
_LEARNING_RATE_SCALE = "learning_rate_scale"
_HAS_OPTIMIZER = "has_optimizer"


class _ParameterGroup(NamedTuple):
    """Consecutive parameters with the same learning rate, as slices of the optimizer's flat tensors."""

    learning_rate_scale: float
    weights: Tensor
    gradient: Tensor
    momentum: Tensor
    square_average: Tensor
    step_count: Tensor


class FlatParameters:
    """Moves parameters into one tensor, `weights`, of which they become views."""

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        self.parameters = list(parameters)
        self.weights = torch.cat([parameter.detach().ravel() for parameter in self.parameters])
        slices = self.weights.split([parameter.numel() for parameter in self.parameters])
        self.views = list(
            map(Tensor.view_as, slices, (parameter.detach() for parameter in self.parameters), strict=True)
        )
        for parameter, view in zip(self.parameters, self.views, strict=True):
            parameter.data = view

    def restore_views(self) -> None:
        """Undo any change of storage, as by `parameter.data = ...` or nn.LSTM.flatten_parameters."""
        for parameter, view in zip(self.parameters, self.views, strict=True):
            if parameter.data_ptr() != view.data_ptr():
                parameter.data = view.copy_(parameter.detach())


class Optimizer(Stateful):
    """Adam or RMSprop with gradient clipping, by `settings.optimizer` and `settings.max_grad_norm`."""

    stored_attributes: ClassVar = {
        "momentum": "momentum",
        "square_average": "square_average",
        "count": "step_counts",
    }
    # `weights` is saved in the networks' state dicts.
    unsaved = ("settings", "parameters", "flat_parameters", "weights", "gradient", "groups")

    def __init__(self, parameters: Iterable[Tensor], settings: AgentSettings) -> None:
        self.settings, self.parameters = settings, list(parameters)
        if any(hasattr(parameter, _HAS_OPTIMIZER) for parameter in self.parameters):
            raise TrainingError(
                "A parameter can belong to only one rltui.Optimizer. Pass shared layers to one of them."
            )
        for parameter in self.parameters:
            setattr(parameter, _HAS_OPTIMIZER, True)
        self.flat_parameters = FlatParameters(self.parameters)
        self.weights = self.flat_parameters.weights
        self.gradient, self.momentum, self.square_average = (torch.zeros_like(self.weights) for _ in range(3))
        sizes_by_scale = [
            (scale, sum(parameter.numel() for parameter in group))
            for scale, group in itertools.groupby(self.parameters, _get_learning_rate_scale)
        ]
        scales, sizes = zip(*sizes_by_scale, strict=True)
        self.step_counts = self.weights.new_zeros(len(sizes))
        flat_tensors = (self.weights, self.gradient, self.momentum, self.square_average)
        slices = (torch.split(tensor, list(sizes)) for tensor in flat_tensors)
        self.groups = [
            _ParameterGroup(*group) for group in zip(scales, *slices, self.step_counts, strict=True)
        ]

    def zero_grad(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    def minimize(self, loss: Tensor, learning_rate: float) -> float:
        """Take one gradient step on `loss`, and return the gradient norm before clipping."""
        torch.autograd.backward(loss)
        return self.step(learning_rate)

    def step(self, learning_rate: float) -> float:
        """Like `minimize`, for the gradients of an earlier backward pass."""
        return self.apply_gradients(self.weights.new_full((), learning_rate)).item()

    @torch.no_grad()
    def apply_gradients(self, learning_rate: Tensor) -> Tensor:
        """Like `step`, but with scalar tensors, so that it can be captured. It clears the gradients."""
        self.flat_parameters.restore_views()
        gradients = (
            torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in self.parameters
        )
        torch.cat([gradient.reshape(-1) for gradient in gradients], out=self.gradient)
        self.zero_grad()
        norm = self.gradient.dot(self.gradient).sqrt()
        if self.settings.max_grad_norm:
            self.gradient.div_((norm / self.settings.max_grad_norm).clamp(min=1))
        self.step_counts += 1
        update_group = _apply_adam if self.settings.optimizer == "adam" else _apply_rmsprop
        for group in self.groups:
            scale = group.learning_rate_scale
            update_group(group, learning_rate if scale == 1 else scale * learning_rate)
        return norm


class TargetUpdater:
    """Copies `source`, whose parameters `optimizer` holds, into `target`, and applies Polyak updates."""

    def __init__(self, target: nn.Module, source: nn.Module, optimizer: Optimizer) -> None:
        self.target, self.source, self.source_weights = target, source, optimizer.weights
        self.flat_parameters = FlatParameters(target.parameters())
        self.weights = self.flat_parameters.weights
        self.update(tau=1.0)

    def update(self, tau: float) -> None:
        """Move the weights by the fraction `tau`, and copy any buffers, such as a batch norm's statistics."""
        self.flat_parameters.restore_views()
        self.weights.lerp_(self.source_weights, tau)
        for destination, source in zip(self.target.buffers(), self.source.buffers(), strict=True):
            destination.copy_(source)


def set_learning_rate_scale(parameters: Iterable[Tensor], scale: float) -> None:
    """Make any `Optimizer` multiply the learning rate of these parameters by `scale`."""
    for parameter in parameters:
        setattr(parameter, _LEARNING_RATE_SCALE, scale)


def _get_learning_rate_scale(parameter: Tensor) -> float:
    return getattr(parameter, _LEARNING_RATE_SCALE, 1.0)


def _apply_adam(group: _ParameterGroup, learning_rate: Tensor) -> None:
    torch._fused_adam_(
        [group.weights], [group.gradient], [group.momentum], [group.square_average], [], [group.step_count],
        lr=learning_rate, beta1=0.9, beta2=0.999, eps=1e-8, weight_decay=0.0, amsgrad=False, maximize=False,
    )  # fmt: skip


def _apply_rmsprop(group: _ParameterGroup, learning_rate: Tensor) -> None:
    group.square_average.lerp_(group.gradient * group.gradient, 0.01)
    group.weights.addcdiv_(
        group.gradient.mul_(learning_rate), group.square_average.sqrt().add_(1e-5), value=-1
    )
