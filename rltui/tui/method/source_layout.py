"""Highlighting the source of a class or function, and wrapping it beside its line numbers."""

import textwrap
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar

from rich.cells import chop_cells
from textual.content import Content
from textual.highlight import HighlightTheme, TokenType, highlight

from rltui.methods.ascii_notation import convert_notation_to_ascii
from rltui.methods.definitions import PACKAGE_PARENT, Definition
from rltui.tui.formatting import MUTED_STYLE, abbreviate_path, to_single_line
from rltui.utils.formatting import escape_control_characters

MAX_LINE_COUNT = 1000
MAX_LINE_LENGTH = 500
_CONTINUATION_INDENT = 2


class _SourceTheme(HighlightTheme):
    """Only the theme's text colors, which are readable in all themes. The accent color is for the mark."""

    STYLES: ClassVar[dict[TokenType, str]] = {  # type: ignore[misc]
        ("Comment",): MUTED_STYLE,
        ("Keyword",): "$text-primary",
        ("Operator", "Word"): "$text-primary",
        ("Name", "Builtin"): "$text-secondary",
        ("Name", "Builtin", "Pseudo"): "",
        ("Name", "Decorator"): "$text-secondary",
        ("Name", "Class"): "bold",
        ("Name", "Function"): "bold",
        ("Literal", "Number"): "$text-warning",
        ("Literal", "String"): "$text-success",
    }


@dataclass(frozen=True, eq=False)
class SourceRow:
    line_number: int
    # Whether the row starts its line, as opposed to continuing it.
    is_first: bool
    code: Content


@dataclass(frozen=True, eq=False)
class SourceBlock:
    definition: Definition
    path_text: str
    first_line_number: int
    lines: list[Content]


@lru_cache(256)
def highlight_definition(definition: Definition, *, supports_unicode: bool) -> SourceBlock:
    node, module = definition.node, definition.module
    first_line_number = min(part.lineno for part in [node, *node.decorator_list])
    lines = module.lines[first_line_number - 1 : node.end_lineno][:MAX_LINE_COUNT]
    code = textwrap.dedent("\n".join(escape_control_characters(line).expandtabs(4) for line in lines))
    # Python does not end a line at these separators, but `highlight` would.
    code = code.replace("\u2028", " ").replace("\u2029", " ")
    content = highlight(
        code if supports_unicode else convert_notation_to_ascii(code), language="python", theme=_SourceTheme
    )
    highlighted_lines = [line.truncate(MAX_LINE_LENGTH, ellipsis=True) for line in content.split("\n")]
    return SourceBlock(definition, _format_path(definition), first_line_number, highlighted_lines)


@lru_cache(256)
def wrap_block(block: SourceBlock, width: int) -> list[SourceRow]:
    return [
        SourceRow(line_number, index == 0, code)
        for line_number, line in enumerate(block.lines, block.first_line_number)
        for index, code in enumerate(_wrap_line(line, width))
    ]


def _wrap_line(line: Content, width: int) -> list[Content]:
    """Split `line` into rows of at most `width` cells, and indent all but the first."""
    line_indent = len(line) - len(line.plain.lstrip())
    indent = min(line_indent + _CONTINUATION_INDENT, width // 3)
    rows = []
    while line.cell_length > width:
        offset = _find_break_offset(chop_cells(line.plain, width)[0])
        rows.append(line[:offset])
        line = line[offset:].pad_left(indent)
    return [*rows, line]


def _find_break_offset(text: str) -> int:
    """Prefer a space in the second half of `text`, and split a name only if nothing else precedes it."""
    for start in (len(text) // 2, 0):
        for character in " (.":
            index = text.rfind(character, start)
            if text[: max(index, 0)].strip():
                return index + 1
    return len(text)


def _format_path(definition: Definition) -> str:
    path = definition.module.path
    is_builtin = path.is_relative_to(PACKAGE_PARENT / "rltui")
    return to_single_line(path.relative_to(PACKAGE_PARENT) if is_builtin else abbreviate_path(path))
