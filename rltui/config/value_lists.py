"""Splitting the text of a form field, such as "0.9, 0.99", into the values of a grid."""

import re
from itertools import combinations
from typing import Any

from rltui.config.fields import SettingDeclaration
from rltui.config.parsing import is_strictly_equal

MAX_VALUE_COUNT = 100

# A quote opens a string only at the start of a word, unlike an apostrophe.
_TOKEN = re.compile(r"""(?<!\w)(?:"(?:\\.|[^"\\])*"|'[^']*')|.""", re.DOTALL)
_BRACKETS = ("(", "[", "{")
_LIST_KINDS = ("integer_list", "layers", "structure")
_NUMERIC_KINDS = ("integer", "number", "schedule")


def split_at_top_level_commas(text: str) -> list[str]:
    """Split at each comma outside brackets and quotes that precedes a space or follows a bracket or quote.

    Other commas may belong to a value, as in 100,000 or 0,99.
    """
    tokens, items, depth = _TOKEN.findall(text.strip()), [""], 0
    for index, token in enumerate(tokens):
        depth += (token in _BRACKETS) - (token in (")", "]", "}"))
        precedes_space = not "".join(tokens[index + 1 : index + 2]).strip()
        if token == "," and not depth and (precedes_space or items[-1].endswith((*")]}", '"', "'"))):
            items.append("")
        else:
            items[-1] += token
    return [item.strip() for item in items]


def split_values(info: SettingDeclaration, text: str) -> list[str]:
    """Return the text of each value. A list needs brackets to be one of several: "64, 64" is one list."""
    items = split_at_top_level_commas(text)
    if info.kind in _LIST_KINDS and not any(item.startswith(_BRACKETS) for item in items):
        return [text]
    return items if len(items) > 1 else [text]


def parse_values(info: SettingDeclaration, text: str) -> list[Any]:
    """Return the stored form of each value in `text`. Raise ValueError with a message suffix."""
    items = split_values(info, text)
    if len(items) == 1:
        if info.kind in _NUMERIC_KINDS and "," in text:
            raise ValueError("has a comma, which is ambiguous: write 0.99 or 100_000, or for a grid 1, 2")
        return [info.parse_value(text)]
    if not all(items):
        raise ValueError("needs a value on both sides of each comma")
    if info.kind in ("integer_list", "layers") and not all(item.startswith(_BRACKETS) for item in items):
        raise ValueError("needs brackets around each list of a grid, as in [64], [64, 64]")
    if len(items) > MAX_VALUE_COUNT:
        raise ValueError(f"has {len(items):,} values, and the limit is {MAX_VALUE_COUNT}")
    if info.kind in _NUMERIC_KINDS and any(re.fullmatch(r"0\d+", item) for item in items):
        raise ValueError("has a comma inside a number: write 100_000, not 100, 000")
    values = [_parse_item(info, item, number) for number, item in enumerate(items, 1)]
    for (first_number, first), (second_number, second) in combinations(enumerate(values, 1), 2):
        if is_strictly_equal(first, second):
            raise ValueError(f"values {first_number} and {second_number} of the grid are equal")
    return values


def _parse_item(info: SettingDeclaration, text: str, number: int) -> Any:
    try:
        return info.parse_value(text)
    except ValueError as error:
        raise ValueError(f"value {number} {error}") from None
