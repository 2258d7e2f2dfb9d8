"""Parsing user-entered values, identically for a file, the form and `--set`.

Each parser takes a TOML value or a string, and raises ValueError with a message suffix such as
"must be a number".
"""

import json
import math
import re
import tomllib
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any, TypeGuard

from rltui.config.tuple_encoding import TUPLE_TAG, is_tagged_tuple, tag_tuple_literals
from rltui.utils.formatting import format_suggestion, join_alternatives

MAX_NESTING_DEPTH = 16
# TOML's own limit, and NumPy's.
MAX_INTEGER = 2**63 - 1
IMPORT_PATH_PATTERN = re.compile(r"[^\W\d]\w*(\.\w+)*:[^\W\d]\w*(\.\w+)*")

_QUOTES = {'"': '"', "'": "'", "“": "”", "‘": "’"}
_COMMA_NUMBER = re.compile(r"[-+]?\d+(,\d+)+(e[-+]?\d+)?")
_DOTTED_THOUSANDS = re.compile(r"[1-9]\d{0,2}\.000")
_SUFFIXED_COUNT = re.compile(r"([\d.]+) ?([kKM])")
_SURROGATE = re.compile("[\ud800-\udfff]")
_BOOLEAN_STRINGS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(
    ("false", "no", "off", "0"), False
)


class _AmbiguousFloat(float):
    """A float written like 100.000, where many locales read "." as a thousands separator."""

    def __str__(self) -> str:
        return f"{self:.3f}"


def parse_float(text: str) -> float:
    """Parse a float for tomllib, marking the ambiguous spelling 100.000 for `parse_integer` to reject."""
    return _AmbiguousFloat(text) if _DOTTED_THOUSANDS.fullmatch(text) else float(text)


def is_utf8_string(raw: object) -> TypeGuard[str]:
    """Return whether `raw` is a str without surrogates, which represent bytes that were not valid UTF-8."""
    return isinstance(raw, str) and not _SURROGATE.search(raw)


def parse_string(raw: object) -> str:
    if not is_utf8_string(raw):
        raise ValueError("must be a UTF-8 string")
    text = raw.strip()
    if len(text) >= 2 and _QUOTES.get(text[0]) == text[-1]:
        return text[1:-1].strip()
    return text


def parse_number(raw: object) -> float:
    if isinstance(raw, bool) or not isinstance(raw, str | Real):
        raise ValueError("must be a number")
    if isinstance(raw, str):
        raw = parse_string(raw).replace("−", "-")
        _reject_comma(raw)
    try:
        number = float(raw)
    except ValueError, OverflowError:
        raise ValueError("must be a number") from None
    if not math.isfinite(number):
        raise ValueError("must be a finite number")
    return number


def parse_integer(raw: object) -> int:
    # Accept the k and M suffixes that `format_count` produces.
    if isinstance(raw, str) and (count := _SUFFIXED_COUNT.fullmatch(parse_string(raw))):
        raw = f"{count[1]}e{3 if count[2] in 'kK' else 6}"
    number = parse_number(raw)
    if not number.is_integer():
        raise ValueError("must be an integer")
    text = parse_string(str(raw))
    if _DOTTED_THOUSANDS.fullmatch(text):
        raise ValueError(f"is ambiguous: write {text[:-4]} or {text[:-4]}_000")
    # Parse the digits directly, since a float loses precision above 2**53.
    integer = int(text) if text.replace("_", "").lstrip("+-").isdecimal() else int(number)
    if abs(integer) > MAX_INTEGER:
        raise ValueError(f"exceeds the limit of {MAX_INTEGER:.2g}")
    return integer


def parse_boolean(raw: object) -> bool:
    text = parse_string(str(raw)).lower()
    if text not in _BOOLEAN_STRINGS:
        raise ValueError("must be true or false")
    return _BOOLEAN_STRINGS[text]


def parse_choice(raw: object, choices: Sequence[str]) -> str:
    text = parse_string(str(raw))
    for choice in choices:
        if _normalize_choice(choice) == _normalize_choice(text):
            return choice
    raise ValueError(f"must be {join_alternatives(choices)}.{format_suggestion(text, choices)}")


def parse_integer_list(raw: object) -> list[int]:
    """Parse [64, 64], (64, 64), "64, 64", "64 64", "64x64" or 64."""
    if is_tagged_tuple(raw):
        raw = raw[TUPLE_TAG]
    if isinstance(raw, str):
        text = parse_string(raw)
        if not text:
            raise ValueError("is empty: write a list such as [64, 64], or [] for none")
        if re.search(r"\d,0\d", text):
            raise ValueError("has a comma inside a number: write 1024, not 1,024")
        raw = re.findall(r"[^\s,x×]+", text.strip("[]()"))
    try:
        return [parse_integer(item) for item in (raw if isinstance(raw, list | tuple) else [raw])]
    except ValueError:
        raise ValueError("must be a list of integers, such as [64, 64]") from None


def parse_layers(raw: object) -> list[int] | dict[str, list[int]]:
    """Parse one list of layer sizes, or a table with a list each for `pi` and `vf`."""
    if isinstance(raw, str) and "=" in raw:
        raw = parse_structure(raw)
    if not isinstance(raw, Mapping) or is_tagged_tuple(raw):
        return parse_integer_list(raw)
    # Stable-Baselines3 calls the value network qf in its off-policy algorithms.
    if set(raw) not in ({"pi", "vf"}, {"pi", "qf"}):
        raise ValueError("must have the keys pi and vf, such as { pi = [64], vf = [256, 256] }")
    return {"pi": parse_integer_list(raw["pi"]), "vf": parse_integer_list(raw.get("vf", raw.get("qf")))}


def parse_structure(raw: object) -> Any:
    """Parse a table, array or tuple, given as a value or as TOML text. Tuples become tagged tables."""
    if isinstance(raw, str):
        try:
            raw = _parse_toml_value(raw)
        except ValueError:
            raise ValueError('must be written as in TOML, such as { name = "a", goal = (3, 3) }') from None
    return _convert_to_storable(raw, MAX_NESTING_DEPTH)


def parse_untyped_value(raw: object) -> Any:
    """Parse a value with no declared type, such as an env's keyword argument. Quotes force a string."""
    if not isinstance(raw, str) or raw.strip().startswith(("[", "{")):
        return parse_structure(raw)
    text = raw.strip()
    if text.startswith("(") and (text.endswith(")") or ")" not in text):
        return parse_structure(text)
    _reject_comma(text)
    if text.lower() in ("true", "false"):
        return parse_boolean(text)
    if text == "None":
        return parse_structure(None)
    for parse in (_parse_toml_value,) if text.startswith(("'", '"')) else (int, float):
        try:
            return _convert_to_storable(parse(text), MAX_NESTING_DEPTH)
        except ValueError:
            continue
    return parse_string(text)


def is_strictly_equal(first: object, second: object) -> bool:
    """Compare values and types: unlike ==, 1 differs from 1.0 and from True, as it may for an env."""
    return json.dumps(first, sort_keys=True, default=str) == json.dumps(second, sort_keys=True, default=str)


def format_setting_value(value: object) -> str:
    """Format `value` for the form, as a string that the parsers convert back."""
    if value is None:
        return "auto"
    if isinstance(value, int) and abs(value) >= 10_000:
        return f"{value:_}"
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return format_literal(value) if isinstance(value, bool | list | tuple | Mapping) else str(value)


def format_literal(value: object) -> str:
    """Format `value` as inline TOML, with tuples in parentheses."""
    if is_tagged_tuple(value):
        value = tuple(value[TUPLE_TAG])
    if isinstance(value, list | tuple):
        items = ", ".join(map(format_literal, value))
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    if type(value) in (bool, int):
        return str(value).lower()
    import tomlkit  # Deferred: the app's first paint rarely needs it.

    if isinstance(value, Mapping):
        pairs = (f"{tomlkit.key(key).as_string()} = {format_literal(item)}" for key, item in value.items())
        return f"{{{', '.join(pairs)}}}"
    return "None" if value is None else tomlkit.item(value).as_string()


def _normalize_choice(text: str) -> str:
    return re.sub(r"[\s_-]", "", text.lower())


def _reject_comma(text: str) -> None:
    if _COMMA_NUMBER.fullmatch(text):
        raise ValueError("has a comma, which is ambiguous: write 0.99 for a fraction, 100_000 for thousands")


def _parse_toml_value(text: str) -> Any:
    try:
        return tomllib.loads(f"value = {tag_tuple_literals(text.strip())}")["value"]
    except RecursionError:
        raise ValueError("is nested too deeply") from None


def _convert_to_storable(value: object, depth: int) -> Any:
    """Copy `value` using only types that both TOML and JSON support, nested at most `depth` levels."""
    if depth < 0:
        raise ValueError(f"is nested deeper than the limit of {MAX_NESTING_DEPTH}")
    if is_tagged_tuple(value):
        value = tuple(value[TUPLE_TAG])
    if isinstance(value, Mapping):
        if TUPLE_TAG in value:
            raise ValueError(f"uses the reserved key {TUPLE_TAG}: write a tuple as (3, 3)")
        if non_string_keys := [key for key in value if not isinstance(key, str)]:
            raise ValueError(f"has the key {non_string_keys[0]!r}, but a preset can only store string keys")
        return {
            _convert_to_storable(key, depth): _convert_to_storable(item, depth - 1)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        items = [_convert_to_storable(item, depth - 1) for item in value]
        return items if isinstance(value, list) else {TUPLE_TAG: items}
    if isinstance(value, bool) or is_utf8_string(value):
        return value
    if isinstance(value, Real):
        return int(value) if isinstance(value, Integral) else float(value)
    # NumPy values are recognized by attribute, because importing NumPy would slow the app's startup.
    if hasattr(value, "ndim") and hasattr(value, "tolist"):
        if value.ndim == 0:
            return _convert_to_storable(value.tolist(), depth - 1)
        raise ValueError(
            "contains an array, which a preset cannot store. Pass array.tolist(): a list is converted to an "
            "array if the parameter's default or annotation is one"
        )
    raise ValueError(
        f"contains {value!r}, but presets can only store strings, numbers, booleans, lists and tables"
    )
