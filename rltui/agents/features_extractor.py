"""Runs a user's encoder that has the interface of a Stable-Baselines3 features extractor."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from torch import Tensor, nn

from rltui.agents.preprocessing import Inputs
from rltui.config.agent_settings import AgentSettings
from rltui.envs.arguments import convert_arguments
from rltui.envs.layout import ObservationField, ObservationLayout, nest_values
from rltui.envs.user_modules import format_user_traceback, import_class
from rltui.errors import InputError, InputProblem

_KEY = "agent.features_extractor_class"


def load_extractor_class(settings: AgentSettings) -> type[nn.Module]:
    return import_class(settings.features_extractor_class, nn.Module, "torch.nn.Module", _KEY)


class FeaturesExtractor(nn.Module):
    """Passes observations to `extractor` as Stable-Baselines3 does: not normalized, with categories as
    one-hot vectors, and with uint8 images channels-first and divided by 255."""

    def __init__(self, settings: AgentSettings, layout: ObservationLayout) -> None:
        """Raise InputError if the class cannot be constructed, or does not return `features_dim` features."""
        super().__init__()
        self.layout, path = layout, settings.features_extractor_class
        extractor_class = load_extractor_class(settings)
        space = _build_container(nest_values((field.path, _build_space(field)) for field in layout.parts))
        # A constructor may pass a sample through a batch norm.
        space.seed(0)
        kwargs = convert_arguments(extractor_class, settings.features_extractor_kwargs, {})
        try:
            self.extractor = extractor_class(space, **kwargs)
            # This call also initializes any lazy layers.
            with torch.no_grad():
                features = self._extract([torch.zeros(2, field.size) for field in layout.parts])
        except Exception as error:
            message = (
                f"{path} failed on the observation space {space!s:.300}:\n{format_user_traceback(error)}"
            )
            raise InputError(InputProblem(_KEY, message)) from None
        self.output_size: Any = getattr(self.extractor, "features_dim", None)
        if not isinstance(self.output_size, int | np.integer):
            raise InputError(InputProblem(_KEY, f"{path} must have an integer attribute features_dim."))
        if not isinstance(features, Tensor) or features.shape != (2, self.output_size):
            actual = (
                f"shape {tuple(features.shape)}" if isinstance(features, Tensor) else type(features).__name__
            )
            message = f"{path} has features_dim = {self.output_size}, but returns {actual} for a batch of 2."
            raise InputError(InputProblem(_KEY, message))

    @property
    def is_capturable(self) -> bool:
        """The user's module may depend on Python state, so it must opt in."""
        return getattr(self.extractor, "capture", False) is True

    def forward(self, inputs: Inputs) -> Tensor:
        return self._extract(inputs.fields)

    def _extract(self, fields: Sequence[Tensor]) -> Tensor:
        observations = nest_values(
            (field.path, _convert_field(field, values))
            for field, values in zip(self.layout.parts, fields, strict=True)
        )
        # Dropout and batch statistics apply to gradient steps, but not to actions or targets.
        with _use_eval_mode(self.extractor, is_enabled=self.training and not torch.is_grad_enabled()):
            return self.extractor(observations)


@contextmanager
def _use_eval_mode(module: nn.Module, *, is_enabled: bool) -> Iterator[None]:
    training_modules = [child for child in module.modules() if child.training] if is_enabled else []
    for child in training_modules:
        child.training = False
    try:
        yield
    finally:
        for child in training_modules:
            child.training = True


def _is_image(field: ObservationField) -> bool:
    """Stable-Baselines3's rule, which is stricter than that of `field.kind`."""
    return len(field.shape) == 3 and (field.dtype, field.low, field.high) == ("uint8", [0], [255])


def _is_channels_last(field: ObservationField) -> bool:
    return _is_image(field) and field.shape[0] != min(field.shape)


def _convert_field(field: ObservationField, values: Tensor) -> Tensor:
    """Convert `values`, of shape [batch, field.size], to a new float tensor that the extractor may modify."""
    if field.counts:
        columns = zip(values.split(1, dim=1), field.counts, strict=True)
        return torch.cat(
            [column == torch.arange(count, device=values.device) for column, count in columns], 1
        ).float()
    values = values.reshape(-1, *field.shape)
    values = values.permute(0, 3, 1, 2) if _is_channels_last(field) else values
    values = values.to(torch.float32, copy=True, memory_format=torch.contiguous_format)
    return values.div_(255) if _is_image(field) else values


def _build_space(field: ObservationField) -> Space[Any]:
    if field.counts and field.starts and not field.shape:
        return spaces.Discrete(field.counts[0], start=field.starts[0])
    if field.counts and field.starts:
        counts, starts = (np.reshape(values, field.shape) for values in (field.counts, field.starts))
        return spaces.MultiDiscrete(counts, start=starts)
    if field.dtype is None:
        return spaces.MultiBinary(field.shape[0] if len(field.shape) == 1 else field.shape)
    shape = (field.shape[2], *field.shape[:2]) if _is_channels_last(field) else tuple(field.shape)
    low, high = (np.resize(np.array(bound, field.dtype), shape) for bound in (field.low, field.high))
    return spaces.Box(low, high, shape, low.dtype.type)


def _build_container(nested_spaces: Any) -> Space[Any]:
    if isinstance(nested_spaces, dict):
        # A list of pairs keeps its order, whereas Gymnasium would sort a dict.
        return spaces.Dict([(key, _build_container(item)) for key, item in nested_spaces.items()])
    if isinstance(nested_spaces, tuple):
        return spaces.Tuple(map(_build_container, nested_spaces))
    space: Space[Any] = nested_spaces
    return space
