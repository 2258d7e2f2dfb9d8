"""The state of an env and its wrappers, from their `state_dict` methods or else from their attributes."""

import copy
import sys
from collections.abc import Iterator, Mapping
from typing import Any, NotRequired, TypedDict

import gymnasium as gym

from rltui.envs.attribute_serialization import compute_digest
from rltui.envs.attribute_tracker import MAX_ATTRIBUTE_BYTES, AttributeTracker, SavedAttributes
from rltui.envs.source_snapshot import is_user_module

# A larger attribute is assumed to be a log, and copying it for every evaluation would be slow.
MAX_TRANSFERRED_BYTES = 1_000_000
_BUILTIN_WRAPPERS = (gym.wrappers.TimeLimit, gym.wrappers.OrderEnforcing)
# The state of these envs is determined by their RNG and the actions.
BUILTIN_ENV_MODULES = ("gymnasium.envs.", "ale_py.", "rltui.envs.")
_SHARED_PREFIXES = ("class ", "module ")


class EnvState(TypedDict):
    # For each layer, outermost first; None if no layer has a `state_dict` method.
    hooks: list[Any] | None
    attributes: SavedAttributes
    # The keys of attributes that persist across episodes and cannot be transferred to evaluation envs.
    untransferred: NotRequired[list[str]]


class EnvStateTracker(AttributeTracker):
    """Create it after the env's first reset, so that the baseline includes what the reset initializes."""

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        self._layers = list(_iterate_layers(env))
        # If true, restoring the unwrapped env needs no action replay.
        self.has_state_dict_methods = _has_state_dict_methods(self._layers[-1])
        roots: dict[str, Any] = {}
        for index, layer in enumerate(reversed(self._layers)):
            layer_type = type(layer)
            is_builtin_env = layer_type.__module__.startswith(BUILTIN_ENV_MODULES)
            if not (is_builtin_env or layer_type in _BUILTIN_WRAPPERS or _has_state_dict_methods(layer)):
                roots[f"{layer_type.__name__}[{index}]" if index else "env"] = layer
            for base in layer_type.__mro__:
                if is_user_module(base.__module__):
                    roots[f"class {base.__name__}"] = base
                    # The globals of __main__, such as a notebook's, are not env state.
                    if base.__module__ != "__main__":
                        roots[f"module {base.__module__}"] = sys.modules[base.__module__]
        super().__init__(roots)
        self._state_dicts_baseline = compute_digest(self._save_state_dicts())

    def save(self) -> tuple[EnvState, dict[str, Any]]:
        """Return the state, and the digests of the changed attributes that cannot be serialized."""
        attributes, unsaved = self.save_attributes(MAX_ATTRIBUTE_BYTES)
        return EnvState(hooks=self._save_state_dicts(), attributes=attributes), unsaved

    def save_for_evaluation(self) -> EnvState:
        attributes, unsaved = self.save_attributes(MAX_TRANSFERRED_BYTES)
        state = self.select_for_evaluation(EnvState(hooks=self._save_state_dicts(), attributes=attributes))
        max_bytes = MAX_TRANSFERRED_BYTES / 8
        small_keys = (key for key, digest in unsaved.items() if not digest or digest.byte_count < max_bytes)
        # Evaluation envs in the same process already share the class and module attributes.
        keys = self.find_persistent_keys(key for key in small_keys if not key.startswith(_SHARED_PREFIXES))
        return state | {"untransferred": keys}

    def select_for_evaluation(self, state: EnvState) -> EnvState:
        """Drop the RNG states, as evaluation has its own seeds, and the counters of Gymnasium's wrappers."""
        roots = self._roots.items()
        builtin_prefixes = tuple(
            f"{name}." for name, root in roots if type(root).__module__.startswith("gymnasium.")
        )
        attributes = {
            key: saved
            for key, saved in state["attributes"].items()
            if saved[0] != "generator" and not key.startswith(builtin_prefixes)
        }
        return EnvState(hooks=state["hooks"], attributes=attributes)

    def load(self, state: EnvState) -> list[str]:
        """Load `state`, and return the keys of the attributes that could not be set."""
        if state["hooks"] is not None:
            # Copied because `load_state_dict` may keep its argument and mutate it later.
            for layer, saved in zip(self._layers, copy.deepcopy(state["hooks"]), strict=True):
                if type(layer) is gym.wrappers.TimeLimit:
                    layer._elapsed_steps = saved
                elif _has_state_dict_methods(layer):
                    layer.load_state_dict(saved)
        return self.load_attributes(state["attributes"])

    def differs_from_baseline(self, state: EnvState) -> bool:
        """Return whether the state dicts, or the attributes named in `state`, differ from the baseline."""
        has_changed_state_dicts = compute_digest(self._save_state_dicts()) != self._state_dicts_baseline
        return has_changed_state_dicts or self.has_changed_attributes(state["attributes"])

    def _save_state_dicts(self) -> list[Any] | None:
        if not any(map(_has_state_dict_methods, self._layers)):
            return None
        return [
            copy.deepcopy(layer.state_dict())
            if _has_state_dict_methods(layer)
            else vars(layer).get("_elapsed_steps")
            for layer in self._layers
        ]


def is_env_state_empty(state: EnvState) -> bool:
    return state["hooks"] is None and not state["attributes"]


def select_class_and_module_state(attributes: Mapping[str, Any]) -> EnvState:
    """Return the class and module attributes, which every instance in the process shares."""
    shared = {key: saved for key, saved in attributes.items() if key.startswith(_SHARED_PREFIXES)}
    return EnvState(hooks=None, attributes=shared)


def _iterate_layers(env: gym.Env[Any, Any]) -> Iterator[Any]:
    """Yield the wrappers, outermost first, and then the env itself."""
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env
    yield env


def _has_state_dict_methods(layer: Any) -> bool:
    return hasattr(layer, "load_state_dict")
