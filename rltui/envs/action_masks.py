"""Reading the allowed actions from an env's `info`, its `action_masks` method or its observation."""

import math
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from typing import Any

import gymnasium as gym
import numpy as np

from rltui.envs.layout import ActionLayout, ObservationLayout, flatten_action_mask
from rltui.errors import TrainingError

MASK_KEY = "action_mask"
# The convention of sb3-contrib's MaskablePPO.
_MASK_METHOD = "action_masks"


def find_mask_method(env: gym.Env[Any, Any]) -> Callable[[], Any] | None:
    method = env.get_wrapper_attr(_MASK_METHOD) if env.has_wrapper_attr(_MASK_METHOD) else None
    return method if callable(method) else None


def declares_action_mask(env: gym.Env[Any, Any], actions: ActionLayout) -> bool:
    """Return whether `env` has the method, or a mask in its observation space that fits `actions`."""
    if actions.kind == "box":
        return False
    space = env.observation_space
    mask_space = space.spaces.get(MASK_KEY) if isinstance(space, gym.spaces.Dict) else None
    is_array = isinstance(mask_space, gym.spaces.Box | gym.spaces.MultiBinary | gym.spaces.MultiDiscrete)
    fits_actions = (
        mask_space is not None and is_array and math.prod(mask_space.shape or ()) == sum(actions.counts)
    )
    return bool(fits_actions or find_mask_method(env))


def get_observed_mask(observation: Any) -> Any:
    return observation.get(MASK_KEY) if isinstance(observation, Mapping) else None


def read_action_mask(
    layout: ObservationLayout,
    observation: Any,
    info: Mapping[str, Any],
    mask_method: Callable[[], Any] | None = None,
    *,
    is_final: bool,
) -> Any:
    """Return None if the run uses no masks. `is_final` says that the episode has ended."""
    if not layout.mask_size:
        return None
    mask = info.get(MASK_KEY)
    if mask is None and mask_method:
        # The state after the last step may be out of the method's range.
        with suppress(Exception) if is_final else nullcontext():
            mask = mask_method()
    elif mask is None:
        mask = get_observed_mask(observation)
    if mask is not None and flatten_action_mask(mask).any():
        return mask
    if is_final:
        # No action follows the last step, so envs often return an empty mask for it.
        return np.ones(layout.mask_size)
    if mask is None:
        raise TrainingError(
            'env.action_mask is true, but the env\'s info["action_mask"] is missing, and it has neither '
            'action_masks() nor observation["action_mask"].'
        )
    raise TrainingError("The env's action mask allows no action. To ignore it, set env.action_mask to false.")
