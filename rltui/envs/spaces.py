"""Converting Gymnasium's spaces to a `Layout`, and rejecting unsupported ones."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from gymnasium import Env, Space, spaces

from rltui.config.parsing import MAX_NESTING_DEPTH
from rltui.envs.action_masks import declares_action_mask
from rltui.envs.layout import ActionField, ActionLayout, Array, Layout, ObservationField, ObservationLayout
from rltui.errors import InputError, InputProblem

# Each value of a discrete space is one input or output of a network.
MAX_CATEGORY_VALUES = 100_000
MAX_OBSERVATION_SIZE = 50_000_000
# A dense layer performs as well as a CNN on smaller grids.
MIN_IMAGE_SIDE = 5
MIN_GRAYSCALE_IMAGE_SIDE = 16
# Every policy file holds the observation bounds, as JSON.
MAX_STORED_BOUND_SIZE = 10_000
_FLOAT32_MAX_INTEGER = 2**24


def read_layout(env: Env[Any, Any], *, has_action_mask: bool | None, float64: bool = False) -> Layout:
    """If `has_action_mask` is None, the layout has a mask if the env declares one."""
    for name in ("observation_space", "action_space"):
        space = getattr(env, name, None)
        if not isinstance(space, Space):
            problem = f"is a {type(space).__module__}.{type(space).__name__}" if space else "is not set"
            raise _make_space_error(f"The env's {name} must be a gymnasium.spaces.Space, but {problem}.")
    actions = _read_actions(env.action_space)
    fields = list(_read_fields(env.observation_space, []))
    if not 0 < sum(field.size for field in fields) <= MAX_OBSERVATION_SIZE:
        raise _make_space_error(f"An observation must contain 1 to {MAX_OBSERVATION_SIZE:,} values.")
    observation_counts = [count for field in fields for count in field.counts or ()]
    for label, counts in (("observations", observation_counts), ("actions", actions.counts)):
        if sum(counts) > MAX_CATEGORY_VALUES:
            raise _make_space_error(
                f"Discrete {label} have {sum(counts):,} values; the limit is {MAX_CATEGORY_VALUES:,}."
            )
    if has_action_mask is None:
        has_action_mask = declares_action_mask(env, actions)
    if has_action_mask and actions.kind == "box":
        raise InputError(InputProblem("env.action_mask", "env.action_mask does not apply to Box actions."))
    return Layout(ObservationLayout(fields, sum(actions.counts) if has_action_mask else 0, float64), actions)


def needs_float64(space: Space[Any], observation: Any) -> bool:
    """Return whether float32 would round values that `space` allows, or abs(observation) > 2**24 / 1000."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        items = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        return any(needs_float64(item, observation[key]) for key, item in items)
    if not isinstance(space, spaces.Box) or _get_image_axes(space):
        return False
    if np.dtype(space.dtype).kind in "iu":
        return bool(space.low.min() < -_FLOAT32_MAX_INTEGER or space.high.max() > _FLOAT32_MAX_INTEGER)
    values = np.asarray(observation)
    is_large = values.dtype != np.float32 and np.abs(values).max() > _FLOAT32_MAX_INTEGER / 1000
    return space.dtype == np.float64 or bool(is_large)


def describe_space(space: Space[Any]) -> str:
    """Format `space` on one line of at most 300 characters, such as Box(-2, 2, (1,))."""
    if isinstance(space, spaces.Box):
        low, high = np.unique(space.low), np.unique(space.high)
        bounds = f"{float(low[0]):g}, {float(high[0]):g}, " if len(low) == len(high) == 1 else "shape "
        return f"Box({bounds}{space.shape}{', uint8' if space.dtype == np.uint8 else ''})"
    if isinstance(space, spaces.Dict):
        text = f"Dict({', '.join(f'{key}: {describe_space(item)}' for key, item in space.items())})"
    elif isinstance(space, spaces.Tuple):
        text = f"Tuple({', '.join(map(describe_space, space))})"
    else:
        text = " ".join(str(space).split())
    return text if len(text) <= 300 else f"{text[:296]}...)"


def _read_fields(space: Space[Any], path: list[str | int]) -> Iterator[ObservationField]:
    if len(path) > MAX_NESTING_DEPTH:
        raise _make_space_error(f"The observation space exceeds the nesting limit of {MAX_NESTING_DEPTH}.")
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, item in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _read_fields(item, [*path, key])
    elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts, starts = _get_category_ranges(space)
        yield ObservationField(path, "categories", list(space.shape or ()), counts=counts, starts=starts)
    elif isinstance(space, spaces.MultiBinary):
        yield ObservationField(path, "numbers", list(space.shape), in_bytes=True)
    elif isinstance(space, spaces.Box):
        axes = _get_image_axes(space)
        is_integer = np.dtype(space.dtype).kind != "f"
        in_bytes = space.dtype in (np.uint8, np.bool_) or (axes is not None and is_integer)
        low, high = _compress_bound(space.low, np.min), _compress_bound(space.high, np.max)
        kind: Any = "image" if axes else "numbers"
        yield ObservationField(
            path, kind, list(space.shape), in_bytes, axes=axes, dtype=str(space.dtype), low=low, high=high
        )
    else:
        raise _make_space_error(
            f"{ObservationField(path, 'numbers', []).name} is a {type(space).__name__} "
            "space, which is not supported. "
            "Drop or encode it with a wrapper, such as gymnasium.wrappers:FilterObservation."
        )


def _compress_bound(bound: Array, find_extreme: Callable[[Array], Any]) -> list[float]:
    """Return the flat `bound`, or only its extreme if all elements are equal or there are too many."""
    is_scalar = bound.size > MAX_STORED_BOUND_SIZE or (bound.size > 0 and bound.min() == bound.max())
    return list(np.ravel(find_extreme(bound) if is_scalar else bound).tolist())


def _get_image_axes(space: spaces.Box) -> list[int] | None:
    """Return the axes in the order (optional stack), channels, height, width; None if not an image."""
    shape = space.shape
    if not 2 <= len(shape) <= 4 or space.low.min() < 0 or space.high.max() > 255:
        return None
    if len(shape) == 2:
        return [0, 1] if min(shape) >= MIN_GRAYSCALE_IMAGE_SIDE else None
    *stack, first, middle, last = range(len(shape))
    # Two adjacent axes of equal length are height and width; otherwise the shorter outer axis is channels.
    channels_last = shape[first] == shape[middle] or (
        shape[middle] != shape[last] and shape[last] < shape[first]
    )
    axes = [*stack, last, first, middle] if channels_last else [*stack, first, middle, last]
    return axes if min(shape[axis] for axis in axes[-2:]) >= MIN_IMAGE_SIDE else None


def _read_actions(space: Space[Any]) -> ActionLayout:
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return _read_action_array(space)
    leaves = [(path, _read_action_array(leaf)) for path, leaf in _list_action_leaves(space, [])]
    counts, starts, low, high = (
        [value for _, leaf in leaves for value in getattr(leaf, name)]
        for name in ("counts", "starts", "low", "high")
    )
    kind: Any = "mixed" if counts and low else "box" if low else "multi-discrete"
    fields = [ActionField(path, leaf.kind != "box", leaf.shape, leaf.dtype) for path, leaf in leaves]
    return ActionLayout(kind, [len(counts) + len(low)], "float64", counts, starts, low, high, fields)


def _list_action_leaves(space: Space[Any], path: list[str | int]) -> list[tuple[list[str | int], Space[Any]]]:
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return [(path, space)]
    if len(path) >= MAX_NESTING_DEPTH:
        raise _make_space_error(f"The action space exceeds the nesting limit of {MAX_NESTING_DEPTH}.")
    if not len(space):
        raise _make_space_error(f"The action space contains an empty {type(space).__name__}.")
    if isinstance(space, spaces.Dict) and not all(isinstance(key, str) for key in space):
        raise _make_space_error(f"The keys of the action space must be strings, not {list(space)!s:.80}.")
    items = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
    return [leaf for key, item in items for leaf in _list_action_leaves(item, [*path, key])]


def _read_action_array(space: Space[Any]) -> ActionLayout:
    shape, dtype = list(space.shape or ()), str(space.dtype)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        kind: Any = "discrete" if isinstance(space, spaces.Discrete) else "multi-discrete"
        return ActionLayout(kind, shape, dtype, *_get_category_ranges(space), [], [])
    if isinstance(space, spaces.MultiBinary):
        size = int(np.prod(shape))
        return ActionLayout("multi-discrete", shape, dtype, [2] * size, [0] * size, [], [])
    if isinstance(space, spaces.Box):
        low, high = (bound.astype(float).ravel().tolist() for bound in (space.low, space.high))
        return ActionLayout("box", shape, dtype, [], [], low, high)
    raise _make_space_error(
        f"The action space contains {describe_space(space)}. Actions must be Discrete, MultiDiscrete, "
        "MultiBinary or Box, or a Tuple or Dict of these: convert them with a gymnasium.ActionWrapper."
    )


def _get_category_ranges(space: spaces.Discrete[Any] | spaces.MultiDiscrete) -> tuple[list[int], list[int]]:
    counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return np.ravel(counts).tolist(), np.ravel(space.start).tolist()


def _make_space_error(message: str) -> InputError:
    return InputError(InputProblem("env.id", message))
