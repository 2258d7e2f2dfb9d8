"""The question that a sweep answers, and what to look for in its results."""

import re

from rltui.config.parsing import is_utf8_string
from rltui.utils.models import JsonModel

MAX_QUESTION_CHARACTERS = 200
MAX_LOOK_FOR_CHARACTERS = 1000
MAX_METRIC_CHARACTERS = 200

# A blank line, which ends a paragraph, or the line break before a list item.
_KEPT_LINE_BREAK = re.compile(r"(\n\s*\n|\n(?=[ \t]*(?:[-*•]|\d+\.) ))")


class StudyNotes(JsonModel):
    """The optional keys of the same names in a sweep file."""

    question: str = ""
    look_for: str = ""
    # The metric that the compare screen charts first, by the name that `find_metric` takes.
    metric: str = ""
    # Whether `metric` has a logarithmic axis.
    log_scale: bool = False

    @property
    def sections(self) -> list[tuple[str, str]]:
        """The title and text of each note that is not empty."""
        sections = [("Question", self.question), ("Look for", self.look_for)]
        return [(title, text) for title, text in sections if text]


def parse_question(raw: object) -> str:
    return _check_length(" ".join(_require_string(raw).split()), MAX_QUESTION_CHARACTERS)


def parse_look_for(raw: object) -> str:
    """Join the lines of each paragraph and list item, so that they can be wrapped to any width."""
    parts = _KEPT_LINE_BREAK.split(_require_string(raw))
    parts[::2] = [" ".join(paragraph.split()) for paragraph in parts[::2]]
    parts[1::2] = [separator if separator == "\n" else "\n\n" for separator in parts[1::2]]
    return _check_length("".join(parts), MAX_LOOK_FOR_CHARACTERS)


def parse_metric_name(raw: object) -> str:
    return _check_length(_require_string(raw), MAX_METRIC_CHARACTERS)


def _require_string(raw: object) -> str:
    if not is_utf8_string(raw):
        raise ValueError("must be one string, in quotes")
    return raw.strip()


def _check_length(text: str, limit: int) -> str:
    if len(text) > limit:
        raise ValueError(f"must be at most {limit:,} characters, not {len(text):,}")
    return text
