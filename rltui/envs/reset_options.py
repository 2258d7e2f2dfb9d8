"""Supporting envs and wrappers whose `reset` takes a seed but no `options`."""

import inspect
from annotationlib import Format
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym


def accept_reset_options(env: gym.Env[Any, Any]) -> None:
    """Let each layer of `env` ignore `options`, which Gymnasium's wrappers always pass to the next layer."""
    layer: Any = env
    while layer is not None:
        parameters = inspect.signature(layer.reset, annotation_format=Format.STRING).parameters
        has_kwargs = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
        if "seed" in parameters and "options" not in parameters and not has_kwargs:
            # Unlike a closure, a partial follows the layer into a deep copy.
            layer.reset = partial(_reset_without_options, layer.reset)
        layer = layer.env if isinstance(layer, gym.Wrapper) else None


def _reset_without_options(reset: Callable[..., Any], seed: int | None = None, options: object = None) -> Any:
    return reset(seed=seed)
