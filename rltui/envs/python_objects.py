"""Python objects that `rltui.train` is given as the env or as its arguments, which TOML cannot hold.

The settings refer to an argument as `{ __object__ = NAME }`. Data, such as a DataFrame or an array, is saved
in the run as NAME.safetensors, so other processes can construct the env. Other objects exist only in the
calling process.
"""

import hashlib
import json
import re
import sys
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from pathlib import Path, PurePath
from typing import Any

import gymnasium as gym
import numpy as np
import safetensors.numpy

from rltui.config.parsing import MAX_NESTING_DEPTH, parse_structure
from rltui.envs.user_modules import get_module_search_path
from rltui.errors import InputError, InputProblem
from rltui.utils.files import DIRECTORY_MODE, PRIVATE_FILE_MODE, write_atomically
from rltui.utils.serialization import NamedArrays, deserialize_state, serialize_state

OBJECT_TAG = "__object__"
MAX_SAVED_BYTES = 1_000_000_000
_SAVED_TYPES = (np.ndarray, dict, set, frozenset, bytes, type(None))

# By name, or for an env's constructor by env.id.
_active_objects: dict[str, Any] = {}


class PythonObjects:
    """`overrides` is the given mapping of dotted keys, with a reference in place of each object."""

    def __init__(self, overrides: Mapping[str, Any]) -> None:
        self._objects: dict[str, Any] = {}
        self._file_contents: dict[str, bytes] = {}
        self.overrides = {key: self._convert_setting(key, value) for key, value in overrides.items()}

    @property
    def unsaved_names(self) -> list[str]:
        return [name for name in self._objects if name not in self._file_contents]

    @contextmanager
    def activate(self) -> Iterator[None]:
        _active_objects.update(self._objects)
        try:
            yield
        finally:
            for name in self._objects:
                _active_objects.pop(name, None)

    def save(self, directory: Path) -> None:
        """The files are private, as the data's origin is unknown."""
        for name, contents in self._file_contents.items():
            for path in (directory.parent, directory):
                path.mkdir(DIRECTORY_MODE, exist_ok=True)
            write_atomically(directory / f"{name}.safetensors", contents, mode=PRIVATE_FILE_MODE)

    def _convert_setting(self, key: str, value: Any) -> Any:
        if key == "env.id":
            return self._convert_constructor(value)
        if key == "env.wrappers" and isinstance(value, list | tuple):
            value = [_find_import_path(item) or item for item in value]
        return self._convert_value(value) if key.startswith(("env.kwargs", "env.wrappers")) else value

    def _convert_constructor(self, constructor: Any) -> Any:
        if isinstance(constructor, gym.Env | gym.vector.VectorEnv):
            message = (
                "env.id is an instance, and training and evaluation need several. Pass its class, or a "
                "function that returns a new one, such as lambda: gym.make(...)."
            )
            raise InputError(InputProblem("env.id", message))
        if not callable(constructor):
            return constructor
        if (path := _find_import_path(constructor)) and not path.startswith("__main__:"):
            return path
        function = constructor.func if isinstance(constructor, partial) else constructor
        env_id = f"__main__:{getattr(function, '__name__', type(function).__name__).strip('<>')}"
        self._objects[env_id] = constructor
        return env_id

    def _convert_value(self, value: Any, depth: int = 0) -> Any:
        if depth > MAX_NESTING_DEPTH:
            return value
        if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
            return {key: self._convert_value(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list | tuple):
            items = [self._convert_value(item, depth + 1) for item in value]
            return items if isinstance(value, list) else tuple(items)
        with suppress(ValueError):
            parse_structure([value])
            return value
        contents = _encode_data(value)
        digest = hashlib.sha256(contents).hexdigest() if contents else uuid.uuid4().hex
        name = f"{type(value).__name__}-{digest[:12]}"
        self._objects[name] = value
        if contents:
            self._file_contents[name] = contents
        return {OBJECT_TAG: name}


def find_constructor(env_id: str) -> Any:
    """Return the class or function that `rltui.train` is running under `env_id`, or None."""
    return _active_objects.get(env_id)


def resolve_objects(value: Any) -> Any:
    """Copy `value`, replacing each reference with its object."""
    if isinstance(value, dict) and value.keys() == {OBJECT_TAG}:
        name = str(value[OBJECT_TAG])
        item = _active_objects[name] if name in _active_objects else _read_data(_find_data_file(name))
        # Envs often add columns to their table. Copying its values for each env would cost too much memory.
        return item.copy(deep=False) if _is_table(item) else item
    if isinstance(value, dict):
        return {key: resolve_objects(item) for key, item in value.items()}
    return [resolve_objects(item) for item in value] if isinstance(value, list) else value


def _find_import_path(constructor: Any) -> str | None:
    module_name, name = getattr(constructor, "__module__", ""), getattr(constructor, "__name__", "")
    is_importable = callable(constructor) and getattr(sys.modules.get(module_name), name, None) is constructor
    return f"{module_name}:{name}" if is_importable else None


def _find_data_file(name: str) -> Path:
    directories = get_module_search_path() if re.fullmatch(r"[\w-]+", name) else []
    for directory in directories:
        if (path := Path(directory, f"{name}.safetensors")).is_file():
            return path
    message = (
        f"The env's argument {name} was a Python object passed to rltui.train, and this process has no copy. "
        "Set env.id to a function that creates it and the env, and env.kwargs to {}."
    )
    raise InputError(InputProblem("env.kwargs", message))


def _is_table(value: Any) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.DataFrame | pandas.Series)


def _encode_data(value: Any) -> bytes | None:
    """Return the contents of a safetensors file, or None if `value` cannot be restored from one."""
    with suppress(TypeError, ValueError, AssertionError, RecursionError):
        if _is_table(value):
            from rltui.envs.data_frames import encode_table

            tagged_value: dict[str, Any] = {"table": encode_table(value)}
        elif isinstance(value, PurePath):
            tagged_value = {"path": str(value)}
        elif type(value) in _SAVED_TYPES:
            tagged_value = {"data": value}
        else:
            return None
        arrays: NamedArrays = {}
        text = json.dumps(serialize_state(tagged_value, arrays))
        # A tensor would be restored as an array.
        if sum(array.nbytes for array in arrays.values()) <= MAX_SAVED_BYTES and '{"tensor":' not in text:
            return safetensors.numpy.save({**arrays, "json": np.frombuffer(text.encode(), np.uint8)})
    return None


@lru_cache(16)
def _read_data(path: Path) -> Any:
    arrays = safetensors.numpy.load_file(path)
    [(kind, value)] = deserialize_state(json.loads(arrays["json"].tobytes()), arrays.get, np.asarray).items()
    if kind == "table":
        from rltui.envs.data_frames import decode_table

        return decode_table(value)
    return Path(value) if kind == "path" else value
