"""The comparison table as a GitHub-flavored Markdown table."""

import re
from collections.abc import Sequence

from rich.cells import cell_len

from rltui.compare.columns import TableColumn

_MARKUP = re.compile(
    r"[\\`*<>|~&$]"
    # An underscore inside a word is not emphasis, and brackets are a link only before a destination.
    r"|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|(?<=\])[(:]|(?<=\[)[\^!]"
)
_BLOCK_MARKER = re.compile(r"^(\d*)([-+#.)=\[])")


def format_markdown_table(columns: Sequence[TableColumn], notes: Sequence[str]) -> str:
    """Return the table, followed by a list of `notes`. No text may contain a line break."""
    padded_columns = []
    for column in columns:
        heading, *cells = map(_escape_markdown, (column.heading, *(cell.text for cell in column.cells)))
        width = max(3, *map(cell_len, (heading, *cells)))
        rule = "-" * (width - 1) + (":" if column.is_numeric else "-")
        paddings = ((text, " " * (width - cell_len(text))) for text in (heading, rule, *cells))
        padded_columns.append([pad + text if column.is_numeric else text + pad for text, pad in paddings])
    rows = [f"| {' | '.join(row)} |" for row in zip(*padded_columns, strict=True)]
    items = ["- " + _BLOCK_MARKER.sub(r"\1\\\2", _escape_markdown(note)) for note in notes]
    return "\n".join([*rows, "", *items, ""])


def _escape_markdown(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", text)
