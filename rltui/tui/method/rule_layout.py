"""Laying out an update rule as lines: one column, or a table of titles, formulas and reasons when wide."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import zip_longest

from textual.content import Content
from textual.style import Style

from rltui.config.parsing import format_setting_value
from rltui.methods.ascii_notation import convert_notation_to_ascii
from rltui.methods.steps import Formula, Step, Symbol
from rltui.methods.values import RuleValues
from rltui.tui.formatting import (
    ERROR_STYLE,
    MUTED_STYLE,
    fit_to_width,
    make_content,
    make_single_line_content,
)
from rltui.tui.method.line_view import BLANK_LINE, HEADING_STYLE, MARK_STYLE, POINTER, wrap_paragraph

SETTING_META_KEY = "setting"
MIN_TABLE_WIDTH = 108
_TITLE_WIDTH = 18
# A space, the pointer and a space.
_MARGIN_WIDTH = 3
_COLUMN_GAP = 3
_MAX_FORMULA_WIDTH = 72
_MAX_REASON_WIDTH = 88
_MAX_VALUE_LENGTH = 40
_SYMBOL_STYLE = "$text-success"
_INDENT = Content("  ")
# Where a formula can break, in order of preference: after a clause, before an operator, at any space.
_BREAK_PATTERNS = (r"(?<=,) (?=[a-z]{3})", r" (?=[+−-] )", " ")


@dataclass
class RuleLayout:
    lines: list[Content] = field(default_factory=list)
    # The lines of the first step that has the marked setting, and the marked lines within it.
    step_range: range = range(0)
    marked_range: range = range(0)


@dataclass(frozen=True, eq=False)
class Rule:
    introduction: str
    steps: Sequence[Step]
    values: RuleValues


def lay_out_rule(rule: Rule, marked_setting: str | None, width: int, *, supports_unicode: bool) -> RuleLayout:
    introduction = rule.introduction if supports_unicode else convert_notation_to_ascii(rule.introduction)
    layout = RuleLayout(wrap_paragraph(make_content(introduction), width))
    for number, step in enumerate(rule.steps, 1):
        is_marked = marked_setting in step.settings
        formatter = _StepFormatter(rule.values, marked_setting if is_marked else None, supports_unicode)
        start, lines = len(layout.lines) + 1, _lay_out_cached_step(formatter, number, step, width)
        layout.lines += [BLANK_LINE, *lines]
        if is_marked and not layout.step_range:
            marked = [index for index, line in enumerate(lines, start) if _is_marked(line)]
            layout.step_range = range(start, len(layout.lines))
            layout.marked_range = range(marked[0], marked[-1] + 1)
    return layout


@dataclass(frozen=True)
class _StepFormatter:
    values: RuleValues
    marked_setting: str | None
    supports_unicode: bool

    def _convert_notation(self, text: str) -> str:
        return text if self.supports_unicode else convert_notation_to_ascii(text)

    def lay_out_step(self, number: int, step: Step, width: int) -> list[Content]:
        title = Content.styled(f" {number} {step.title}", HEADING_STYLE)
        reason = make_content(self._convert_notation(step.reason))
        if width < MIN_TABLE_WIDTH:
            rule_line = Content.styled(" " + "─" * (width - len(title) - 1), "$border-blurred")
            return [
                (title + rule_line)[:width],
                *self._lay_out_formulas(step, width),
                *wrap_paragraph(reason, width),
            ]
        formula_width = min((width - _TITLE_WIDTH) // 2 + _MARGIN_WIDTH, _MAX_FORMULA_WIDTH)
        reason_width = min(width - _TITLE_WIDTH - formula_width - _COLUMN_GAP, _MAX_REASON_WIDTH)
        columns = [title], self._lay_out_formulas(step, formula_width), reason.wrap(reason_width)
        return [
            fit_to_width(left, _TITLE_WIDTH) + fit_to_width(middle, formula_width + _COLUMN_GAP) + right
            for left, middle, right in zip_longest(*columns, fillvalue=BLANK_LINE)
        ]

    def _lay_out_formulas(self, step: Step, width: int) -> list[Content]:
        """Return the formulas and then the values of their settings, after a margin for the pointer."""
        lines = [
            line
            for formula in step.formulas
            for line in _wrap_formula(self._format_formula(formula), width - _MARGIN_WIDTH)
        ]
        entries = [self._format_value(name, step.symbols.get(name)) for name in step.settings]
        lines += _pack_entries(entries, width - _MARGIN_WIDTH)
        return [Content.assemble(" ", POINTER if _is_marked(line) else " ", " ", line) for line in lines]

    def _format_formula(self, formula: Formula) -> Content:
        parts = []
        for text, terms in formula:
            part = make_content(self._convert_notation(text), "bold")
            if terms:
                part = part.stylize(_SYMBOL_STYLE) if isinstance(terms[-1], Symbol) else part
                part = self._tag_setting(part, [term.setting for term in terms])
            parts.append(part)
        return Content("").join(parts)

    def _format_value(self, name: str, symbol: str | None) -> Content:
        """Return an entry such as "γ = gamma = 0.99"."""
        setting, symbol = self.values.settings[name], self._convert_notation(symbol or name)
        value = make_single_line_content(setting.text, _SYMBOL_STYLE if setting.is_valid else ERROR_STYLE)
        if not setting.is_valid:
            value = value.truncate(_MAX_VALUE_LENGTH, ellipsis=True).append_text(" (invalid)", ERROR_STYLE)
        elif setting.is_grid and name in self.values.selecting_names:
            value += f" (showing {format_setting_value(setting.value)})"
        prefix = [(symbol, _SYMBOL_STYLE), (" = ", MUTED_STYLE)] if symbol != name else []
        entry = Content.assemble(*prefix, (f"{name} = ", MUTED_STYLE), value)
        return self._tag_setting(entry, [name])

    def _tag_setting(self, content: Content, names: list[str]) -> Content:
        """Mark `content` if it belongs to the marked setting. A click on it selects the last of `names`."""
        content = content.stylize(Style.from_meta({SETTING_META_KEY: names[-1]}))
        return content.stylize(MARK_STYLE) if self.marked_setting in names else content


# A move of the form's cursor changes only the steps that it marks or unmarks.
_lay_out_cached_step = lru_cache(256)(_StepFormatter.lay_out_step)


def _is_marked(line: Content) -> bool:
    return any(span.style == MARK_STYLE and span.end > span.start for span in line.spans)


def _wrap_formula(formula: Content, width: int) -> list[Content]:
    """Break `formula` at its outermost spaces, and indent the continuation lines."""
    lines: list[Content] = []
    while formula.cell_length > width:
        offset = _find_break_offset(formula.plain, width)
        lines.append(formula[:offset])
        formula = _INDENT + formula[offset + (formula.plain[offset] == " ") :]
    return [*lines, formula]


def _find_break_offset(text: str, width: int) -> int:
    candidates = [
        (text.count(")", 0, offset) - text.count("(", 0, offset), -rank, offset)
        for rank, pattern in enumerate(_BREAK_PATTERNS)
        for match in re.finditer(pattern, text)
        if width // 3 <= (offset := match.start()) <= width
    ]
    return max(candidates)[-1] if candidates else width


def _pack_entries(entries: Sequence[Content], width: int) -> list[Content]:
    lines: list[Content] = []
    for entry in entries:
        if lines and lines[-1].cell_length + _COLUMN_GAP + entry.cell_length <= width:
            lines[-1] = Content.assemble(lines[-1], " " * _COLUMN_GAP, entry)
        elif entry.cell_length <= width:
            lines.append(entry)
        else:
            first, *others = entry.wrap(width - len(_INDENT))
            lines += [first, *(fit_to_width(_INDENT + line, width) for line in others)]
    return lines
