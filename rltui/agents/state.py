"""Saving and restoring an object's attributes: by declared keys in rltui's classes, by name in a user's."""

from collections.abc import Collection, Mapping
from typing import Any, ClassVar

import numpy as np
import torch

from rltui.config.fields import Settings
from rltui.envs.layout import Layout
from rltui.utils.state_keys import require_keys

# Constructor arguments, which are passed again on a resume.
_CONSTRUCTOR_TYPES = (Settings, Layout, torch.device)


class Persistent:
    """Declares which attributes go into checkpoints. Both declarations accumulate over the base classes."""

    # Stored key -> attribute name. The keys are part of the file format, so a rename changes only the value.
    # An attribute that the constructor did not set, such as an optional critic, has no key in the state.
    stored_attributes: ClassVar[Mapping[str, str]] = {}
    unsaved: ClassVar[tuple[str, ...]] = ()

    def _stores_undeclared_attributes(self) -> bool:
        """Whether attributes in neither declaration are stored, each with its name as the key."""
        return not type(self).__module__.startswith("rltui.")


class Stateful(Persistent):
    def state_dict(self) -> dict[str, Any]:
        return save_attributes(self)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        load_attributes(self, state)


def get_declared_attributes(owner: Persistent) -> dict[str, str]:
    """`stored_attributes`, merged over the base classes."""
    declarations = (getattr(base, "stored_attributes", {}) for base in reversed(type(owner).__mro__))
    return {key: name for declaration in declarations for key, name in declaration.items()}


def get_unsaved_attributes(owner: Persistent) -> set[str]:
    return {name for base in type(owner).__mro__ for name in getattr(base, "unsaved", ())}


def get_attributes_by_key(owner: Persistent) -> dict[str, str]:
    """Key -> name for every instance attribute. An attribute with no declared key has its name as the key."""
    keys = {name: key for key, name in get_declared_attributes(owner).items()}
    return {keys.get(name, name): name for name in vars(owner)}


def save_attributes(owner: Persistent, skipped_keys: Collection[str] = ()) -> dict[str, Any]:
    declared, unsaved = get_declared_attributes(owner), get_unsaved_attributes(owner)
    state = {}
    for key, name in get_attributes_by_key(owner).items():
        value = getattr(owner, name)
        if key in skipped_keys or name in unsaved or isinstance(value, _CONSTRUCTOR_TYPES):
            continue
        if key in declared or owner._stores_undeclared_attributes():
            state[key] = _save_value(value)
    return state


def load_attributes(owner: Persistent, state: Mapping[str, Any], skipped_keys: Collection[str] = ()) -> None:
    """Raise InputError if a declared key is missing, or if `state` has a key that `owner` does not store."""
    declared, unsaved = get_declared_attributes(owner), get_unsaved_attributes(owner)
    expected = [key for key, name in declared.items() if name in vars(owner) and name not in unsaved]
    expected = [key for key in expected if key not in skipped_keys]
    optional = state.keys() if owner._stores_undeclared_attributes() else ()
    require_keys(state, expected, type(owner).__name__, optional=optional)
    for key, saved in state.items():
        _load_value(owner, declared.get(key, key), saved)


def _save_value(value: Any) -> Any:
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    return value.state_dict() if hasattr(value, "load_state_dict") else value


def _load_value(owner: Persistent, name: str, saved: Any) -> None:
    current: Any = getattr(owner, name, None)
    if isinstance(current, np.random.Generator):
        current.bit_generator.state = saved
    elif isinstance(current, torch.optim.Optimizer):
        # A hyperparameter that `saved` omits keeps its current value: see `drop_learning_rates`.
        groups = zip(current.state_dict()["param_groups"], saved["param_groups"], strict=True)
        current.load_state_dict(saved | {"param_groups": [initial | stored for initial, stored in groups]})
    elif hasattr(current, "load_state_dict"):
        current.load_state_dict(saved)
    elif isinstance(current, torch.Tensor) and current.shape == getattr(saved, "shape", None):
        # In place: it may be a view, and it is already on the right device.
        current.detach().copy_(saved)
    elif isinstance(current, dict) and isinstance(saved, dict) and current is not saved:
        # In place, so that a defaultdict stays one.
        current.clear()
        current.update(saved)
    else:
        setattr(owner, name, saved)
