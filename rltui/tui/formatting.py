"""Content helpers for widgets. Textual parses a bare `str` as markup, so user text must use these."""

from collections.abc import Iterable
from pathlib import Path

from textual.content import Content
from textual.style import Style
from textual.widget import Widget

from rltui.config.algorithms import ALGORITHMS
from rltui.runs.models import RunStatus
from rltui.utils.formatting import escape_control_characters

MUTED_STYLE = "$text-muted"
ERROR_STYLE = "$text-error"
WARNING_STYLE = "$text-warning"
KEY_STYLE = "bold $text-accent"
MAX_SECTION_CHARACTERS = 20_000

# (title, text, style)
TextSection = tuple[str, str, str]

STATUS_COLORS: dict[RunStatus, str] = {
    "queued": "warning",
    "running": "primary",
    "paused": "warning",
    "stopped": "warning",
    "finished": "success",
    "failed": "error",
    "interrupted": "error",
}


def make_content(text: object, style: str = "") -> Content:
    return Content.styled(escape_control_characters(text).expandtabs(4), style)


def make_single_line_content(text: object, style: str = "") -> Content:
    return make_content(to_single_line(text), style)


def to_single_line(text: object) -> str:
    return escape_control_characters(text).replace("\n", " ").replace("\t", " ")


def split_traceback(problem: str) -> tuple[str, str]:
    """Return the cause, which is the last line if `problem` has a traceback, and the lines before it."""
    details, _, cause = problem.strip().rpartition("\n")
    return (cause, details) if '\n  File "' in details else (problem, "")


def fit_to_width(content: Content, width: int) -> Content:
    """Truncate or pad `content` to exactly `width` cells."""
    return content.truncate(max(width, 1), ellipsis=True, pad=True)


def join_with_separator(*parts: Content | str) -> Content:
    """Join the non-empty `parts` with a middle dot."""
    contents = [make_single_line_content(part) if isinstance(part, str) else part for part in parts if part]
    return Content.styled(" · ", MUTED_STYLE).join(contents)


def make_clickable(content: Content, key: str) -> Content:
    """Tag `content` so that a click on it runs the action bound to `key`."""
    return content.stylize(Style.from_meta({"key": key}))


def format_key_hints(*hints: tuple[str, str], space_character: str = " ") -> Content:
    """Format (key, description) pairs in the style of the footer."""
    entries = []
    for key, description in hints:
        entry = Content.assemble(
            (key, KEY_STYLE), (f" {description}".replace(" ", space_character), MUTED_STYLE)
        )
        is_one_key = key.isascii() and key.isalnum()
        entries.append(make_clickable(entry, "escape" if key == "esc" else key) if is_one_key else entry)
    return Content("  ").join(entries)


def fit_key_hints(hints: list[tuple[str, str]], width: int) -> Content:
    """Format `hints` for the border of a pane `width` cells wide, dropping the last until they fit."""
    candidates = (format_key_hints(*hints[:count]) for count in range(len(hints), -1, -1))
    return next((content for content in candidates if content.cell_length <= width - 6), Content(""))


def format_sections(parts: Iterable[TextSection]) -> Content:
    """Format titled sections, omitting those with no text."""
    return Content("\n\n").join(
        Content.styled(f"{title}\n", "bold $text-primary")
        + make_content(body.strip()[-MAX_SECTION_CHARACTERS:], style)
        for title, body, style in parts
        if body.strip()
    )


def format_pane_title(number: int, title: Content | str) -> Content:
    return Content.assemble((f"{number} ", KEY_STYLE), title)


def set_border_title(pane: Widget, title: Content) -> None:
    """Set the title only if it changed, because setting it repaints the whole pane."""
    if title.markup != pane.border_title:
        pane.border_title = title


def get_algorithm_title(algorithm: str) -> str:
    return ALGORITHMS[algorithm].title if algorithm in ALGORITHMS else algorithm


def abbreviate_path(path: Path) -> str:
    return f"~/{path.relative_to(Path.home())}" if path.is_relative_to(Path.home()) else str(path)
