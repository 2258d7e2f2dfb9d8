"""Nested state as JSON plus named arrays, which is what a safetensors file holds. Nothing is pickled."""

from collections import deque, namedtuple
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

NamedArrays = dict[str, NDArray[Any]]

# Named tuple classes to restore, by field names. Others keep their fields but lose their methods.
NAMED_TUPLES: dict[tuple[str, ...], Any] = {}

# A replay buffer stored as a list of tuples has more small arrays than a safetensors header can index.
_INLINE_BYTES = 1024
_COLLECTIONS: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset}


def serialize_state(
    value: Any, arrays: NamedArrays, key_path: str = "state", should_inline_arrays: bool = False
) -> Any:
    """Return `value` as JSON data, with its arrays moved into `arrays`.

    Each JSON object has a single key, which is a type tag.
    Raises TypeError, naming `key_path`, for a value that cannot be stored.
    """
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf" and value.itemsize <= 8:
        if isinstance(value, np.generic):
            return {"scalar": [value.dtype.str, value.item()]}
        if should_inline_arrays and value.nbytes <= _INLINE_BYTES:
            return {"inline": [value.dtype.str, value.shape, value.tobytes().hex()]}
        name = f"{len(arrays)}:{key_path}"
        arrays[name] = np.asarray(value, order="C")
        return {"array": name}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if hasattr(value, "detach"):
        return {
            "tensor": serialize_state(value.detach().cpu().numpy(), arrays, key_path, should_inline_arrays)
        }
    if isinstance(value, Mapping):
        # Treat a large mapping, such as a Q-table, like a sequence, so that its small arrays are inlined.
        should_inline_items = should_inline_arrays or len(value) > 1000
        pairs = (
            (key, serialize_state(item, arrays, f"{key_path}.{key}", should_inline_items))
            for key, item in value.items()
        )
        return {"dict": [(serialize_state(key, arrays, key_path), item) for key, item in pairs]}
    if isinstance(value, list | tuple | set | frozenset | deque):
        items = [serialize_state(item, arrays, key_path, True) for item in value]
        if isinstance(value, deque):
            return {"deque": [items, value.maxlen]}
        if fields := getattr(value, "_fields", None):
            return {"named": [fields, items]}
        return next(({name: items} for name, kind in _COLLECTIONS.items() if isinstance(value, kind)), items)
    raise TypeError(
        f"{key_path} has type {type(value).__name__}, but a checkpoint can only store numbers, strings, "
        "arrays, tensors, and lists, tuples, sets and dicts of them"
    )


def deserialize_state(data: Any, get_array: Callable[[str], Any], to_tensor: Callable[[Any], Any]) -> Any:
    """Invert `serialize_state`. `get_array` loads an array by name; `to_tensor` converts one to a tensor."""

    def decode_node(node: Any) -> Any:
        if isinstance(node, list):
            return [decode_node(item) for item in node]
        if not isinstance(node, dict):
            return node
        [(kind, content)] = node.items()
        match kind:
            case "array":
                return get_array(content)
            case "scalar":
                return np.dtype(content[0]).type(content[1])
            case "inline":
                return np.frombuffer(bytearray.fromhex(content[2]), content[0]).reshape(content[1])
            case "bytes":
                return bytes.fromhex(content)
            case "named":
                return _get_named_tuple_class(tuple(content[0]))(*decode_node(content[1]))
            case "tensor":
                return to_tensor(decode_node(content))
            case "dict":
                return dict(decode_node(content))
            case "deque":
                return deque(*decode_node(content))
        return _COLLECTIONS[kind](decode_node(content))

    return decode_node(data)


@cache
def _get_named_tuple_class(fields: tuple[str, ...]) -> Any:
    if fields in NAMED_TUPLES:
        return NAMED_TUPLES[fields]
    saved_class = cast(Any, namedtuple("Saved", fields, rename=True))
    # Restored state is sent to env subprocesses, which cannot import this class by its name.
    saved_class.__reduce__ = lambda self: (_make_named_tuple, (fields, tuple(self)))
    return saved_class


def _make_named_tuple(fields: tuple[str, ...], values: tuple[Any, ...]) -> Any:
    return _get_named_tuple_class(fields)(*values)
