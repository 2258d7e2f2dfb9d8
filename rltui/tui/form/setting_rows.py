"""Rendering of a FormModel as single-line rows."""

from collections.abc import Collection, Iterator
from contextlib import suppress

from textual.content import Content
from textual.style import Style
from textual.widgets.option_list import Option

from rltui.config.algorithms import ALGORITHMS
from rltui.config.draft import ALGORITHM_KEY
from rltui.config.fields import COMMON_GROUP, SettingDeclaration
from rltui.config.parsing import format_setting_value
from rltui.config.secrets import redact_secrets
from rltui.config.value_lists import parse_values, split_at_top_level_commas
from rltui.tui.form.env_arguments import ArgumentDeclaration
from rltui.tui.form.model import ENV_KEY, PRESET_ROW_ID, FormField, FormModel
from rltui.tui.formatting import (
    ERROR_STYLE,
    MUTED_STYLE,
    fit_to_width,
    get_algorithm_title,
    make_single_line_content,
    split_traceback,
)
from rltui.utils.formatting import format_number

GROUP_PREFIX = "group:"
# The id of the last radio button, which prompts for a module:Class.
CUSTOM_AGENT = "custom"
MAX_PROBLEM_LINES = 4
WIDE_LAYOUT_MIN_WIDTH = 40

_CHANGED_STYLE = "$text-accent"
_RADIO_TITLES = {name: entry.title for name, entry in ALGORITHMS.items()} | {
    "actor-critic": "Q-AC",
    CUSTOM_AGENT: "User",
}
_NARROW_RADIO_TITLES = _RADIO_TITLES | {"reinforce": "REINF"}
# The width of each column of radio buttons.
_RADIO_WIDTHS, _NARROW_RADIO_WIDTHS = (7, 13, 8, 6), (6, 8, 7, 6)


def build_form_rows(model: FormModel, open_groups: Collection[str], width: int) -> Iterator[Option]:
    """Yield the form's rows. Selectable rows have an id; the others are disabled."""
    if model.preset is not None:
        yield from _build_header_rows(model, model.preset, width)
    for group, keys in model.groups.items():
        fields = [model.fields[key] for key in keys]
        if group != COMMON_GROUP:
            yield _build_group_row(group, fields, group in open_groups, width)
        if group == COMMON_GROUP or group in open_groups:
            indent = "  " if group != COMMON_GROUP and width >= WIDE_LAYOUT_MIN_WIDTH else ""
            for field in fields:
                if model.is_add_argument_row(field.info.key):
                    label = Content(f" {indent}+ add an argument")
                    yield Option(fit_to_width(label, width), field.info.key)
                else:
                    yield from _build_field_rows(field, width, indent + field.info.name)


def redact_text(info: SettingDeclaration, text: str) -> str:
    """Hide the credentials in the text of an env argument. Only its editor shows them."""
    if not isinstance(info, ArgumentDeclaration) or text == info.default_text:
        return text
    with suppress(ValueError):
        values = parse_values(info, text)
        redacted_values = [redact_secrets(value, info.name) for value in values]
        if repr(redacted_values) == repr(values):
            return text
        return ", ".join(map(format_setting_value, redacted_values))
    return str(redact_secrets(text, info.name))


def _build_header_rows(model: FormModel, preset: str, width: int) -> Iterator[Option]:
    yield _build_value_row(
        PRESET_ROW_ID, "Preset", preset, width, model.has_unsaved_edits, bool(model.file_problems)
    )
    for problem in model.file_problems[:3]:
        yield from _build_problem_rows(problem, width)
    yield from _build_field_rows(model.fields[ENV_KEY], width, "Env")
    if not model.fields[ENV_KEY].problem:
        yield _build_disabled_row(make_single_line_content(_format_env_summary(model), MUTED_STYLE), width)
    algorithm = model.fields[ALGORITHM_KEY]
    title = get_algorithm_title(model.algorithm or algorithm.text)
    yield _build_value_row(ALGORITHM_KEY, "Algorithm", title, width, False, bool(algorithm.problem))
    yield from _build_radio_rows(model, width)
    yield from _build_problem_rows(algorithm.problem, width)
    yield Option(Content.styled("─" * width, "$border-blurred"), disabled=True)


def _build_field_rows(field: FormField, width: int, label: str) -> Iterator[Option]:
    text = redact_text(field.info, field.text)
    if field.value_count > 1:
        text = ", ".join(split_at_top_level_commas(text))
        text = text if len(f" {label} {text} *") <= width else f"{field.value_count} values"
    yield _build_value_row(field.info.key, label, text, width, field.is_changed, bool(field.problem))
    yield from _build_problem_rows(field.problem, width)


def _build_value_row(
    row_id: str, label: str, text: str, width: int, is_changed: bool, is_invalid: bool
) -> Option:
    style = ERROR_STYLE if is_invalid else _CHANGED_STYLE if is_changed else ""
    name = make_single_line_content(f" {label}")
    value = make_single_line_content(text[:200], style or "$text-secondary")
    # A long value, such as a schedule, also takes the columns of an absent indicator.
    padding = " " * min(max(width - 1 - name.cell_length - value.cell_length, 0), 2)
    indicator = Content.styled(" !" if is_invalid else " *" if is_changed else padding, style)
    available_width = width - 1 - indicator.cell_length
    value = value.truncate(max(available_width - name.cell_length, 6), ellipsis=True)
    return Option(
        Content.assemble(fit_to_width(name, available_width - value.cell_length), " ", value, indicator),
        row_id,
    )


def _build_group_row(group: str, fields: list[FormField], is_open: bool, width: int) -> Option:
    title = fit_to_width(make_single_line_content(f" {'▾' if is_open else '▸'} {group}", "bold"), width - 2)
    indicator = Content("")
    if not is_open and any(field.problem for field in fields):
        indicator = Content.styled(" !", ERROR_STYLE)
    elif not is_open and any(field.is_changed for field in fields):
        indicator = Content.styled(" *", _CHANGED_STYLE)
    return Option(title + indicator, GROUP_PREFIX + group)


def _build_radio_rows(model: FormModel, width: int) -> Iterator[Option]:
    selected = model.algorithm if model.algorithm in (None, *ALGORITHMS) else CUSTOM_AGENT
    is_wide = width >= WIDE_LAYOUT_MIN_WIDTH
    titles, widths = (
        (_RADIO_TITLES, _RADIO_WIDTHS) if is_wide else (_NARROW_RADIO_TITLES, _NARROW_RADIO_WIDTHS)
    )
    buttons = []
    for index, (name, title) in enumerate(titles.items()):
        symbol, style = ("○", MUTED_STYLE) if model.is_compatible(name) else ("×", "$text-disabled")
        if name == selected:
            symbol, style = "●", "bold $text-secondary"
        button = fit_to_width(Content.styled(f"{symbol} {title}", style), widths[index % len(widths)])
        buttons.append(button.stylize(Style.from_meta({"algorithm": name})))
    for start in range(0, len(buttons), len(widths)):
        row = Content("").join(buttons[start : start + len(widths)])
        yield _build_disabled_row(row, width, indent=3 if is_wide else 1)


def _build_problem_rows(problem: str, width: int) -> Iterator[Option]:
    lines = (
        make_single_line_content(split_traceback(problem)[0][:500], ERROR_STYLE).wrap(max(width - 4, 8))
        if problem
        else []
    )
    if len(lines) > MAX_PROBLEM_LINES:
        lines[MAX_PROBLEM_LINES - 1 :] = [
            lines[MAX_PROBLEM_LINES - 1].rstrip() + Content.styled("…", ERROR_STYLE)
        ]
    for text in lines:
        yield _build_disabled_row(text, width)


def _build_disabled_row(text: Content, width: int, indent: int = 3) -> Option:
    return Option(fit_to_width(Content(" " * indent) + text, width), disabled=True)


def _format_env_summary(model: FormModel) -> str:
    if model.env is None:
        return "loading…" if ENV_KEY in model.loading_keys else "not loaded yet"
    # Any other space is shown by its class name, such as MultiDiscrete or Tuple.
    space_name = model.env.action_space.partition("(")[0]
    actions = {"Discrete": "discrete", "Box": "continuous"}.get(space_name, space_name)
    target = model.config.run.target_return if model.config else None
    target = model.env.threshold if target is None else target
    return f"{actions} · {'no target' if target is None else f'target {format_number(target)}'}"
