"""The help text for the highlighted row of the form."""

from textual.content import Content

from rltui.config.algorithms import ALGORITHMS
from rltui.config.draft import ALGORITHM_KEY
from rltui.config.parsing import format_setting_value
from rltui.tui.form.env_arguments import KWARGS_KEY, ArgumentDeclaration
from rltui.tui.form.model import ENV_KEY, PRESET_ROW_ID, FormField, FormModel
from rltui.tui.form.setting_rows import GROUP_PREFIX, redact_text
from rltui.tui.formatting import (
    ERROR_STYLE,
    MUTED_STYLE,
    join_with_separator,
    make_content,
    make_single_line_content,
    split_traceback,
)
from rltui.utils.formatting import format_number, join_alternatives


def format_row_help(model: FormModel, row: str, edited_text: str | None = None) -> Content:
    """`edited_text` is the text in the row's open editor, which is then validated instead of the field."""
    if row == PRESET_ROW_ID:
        return _join_lines(
            *(make_content(text, ERROR_STYLE) for text in model.file_problems), *_format_preset_help(model)
        )
    if row not in model.fields:
        keys = model.groups.get(row.removeprefix(GROUP_PREFIX), [])
        names = [model.fields[key].info.name for key in keys if not model.is_add_argument_row(key)]
        return make_content(", ".join(names), MUTED_STYLE)
    field = model.fields[row]
    if row == ENV_KEY:
        parts = _format_env_help(model)
    elif row == ALGORITHM_KEY:
        parts = _format_algorithm_help(model)
    elif model.is_add_argument_row(row):
        parts = _format_add_argument_help(model)
    else:
        parts = _format_setting_help(field, model.original_value_label)
    if row == "run.device":
        parts.insert(0, make_content(model.device_reason, "$text-secondary"))
    if edited_text is not None:
        return _join_lines(_format_input_status(field, edited_text), *parts)
    cause, traceback = split_traceback(field.problem)
    grid = make_content(redact_text(field.info, field.text) if field.value_count > 1 else "", "$text-accent")
    return _join_lines(make_content(cause, ERROR_STYLE), grid, *parts, make_content(traceback, MUTED_STYLE))


def describe_input(field: FormField, text: str) -> str:
    """Return how a comma in `text` is interpreted. Raise ValueError if `text` is invalid."""
    if (value_count := field.count_values(text)) > 1:
        return f"A grid of {value_count} values."
    if field.accepts_grid and "," in text and not text.lstrip().startswith((*"[({", '"', "'")):
        if field.info.kind in ("integer_list", "layers"):
            return "One list. A grid needs brackets: [64], [64, 64]"
        return "One value. A grid needs a space after each comma."
    return ""


def _format_input_status(field: FormField, text: str) -> Content:
    try:
        return make_content(describe_input(field, text), "$text-accent")
    except ValueError as error:
        return make_content(f"{str(error).removesuffix('.')}.", ERROR_STYLE)


def _format_add_argument_help(model: FormModel) -> list[Content]:
    note = "To list its parameters, select the env with e, which imports it."
    is_loaded_or_loading = model.has_signature or model.loading_keys & {ENV_KEY, KWARGS_KEY}
    return [
        make_content("Pass another keyword argument to the env."),
        make_content("" if is_loaded_or_loading else note, MUTED_STYLE),
    ]


def _format_preset_help(model: FormModel) -> list[Content]:
    edits = "* marks unsaved edits." if model.has_unsaved_edits else ""
    origin = "Built-in preset; saving creates a copy." if model.is_builtin else ""
    return [make_content(model.description), make_content(f"{origin} {edits}".strip(), MUTED_STYLE)]


def _format_env_help(model: FormModel) -> list[Content]:
    env = model.env
    if env is None:
        is_loading_or_invalid = ENV_KEY in model.loading_keys or model.fields[ENV_KEY].problem
        note = "" if is_loading_or_invalid else "The env is imported only when you select it or train."
        return [make_content(model.fields[ENV_KEY].info.help), make_content(note, MUTED_STYLE)]
    titles = [ALGORITHMS[name].title for name in env.supported_algorithms]
    details = {
        "obs": env.observation_space,
        "action": env.action_space,
        "target": "none registered"
        if env.threshold is None
        else f"{format_number(env.threshold)} registered",
        "limit": f"{env.episode_limit:,} steps per episode" if env.episode_limit else "none",
        "agents": ", ".join(titles),
    }
    return [
        Content.styled(f"{name:7}", MUTED_STYLE) + make_single_line_content(detail)
        for name, detail in details.items()
    ]


def _format_algorithm_help(model: FormModel) -> list[Content]:
    if model.algorithm in ALGORITHMS:
        note = "Edits are kept separately for each algorithm."
        return [make_content(ALGORITHMS[model.algorithm].summary), make_content(note, MUTED_STYLE)]
    if ALGORITHM_KEY in model.loading_keys:
        note = "Loading the agent's settings…"
    elif model.has_custom_agent_settings:
        note = "Select the agent again to reload its settings."
    else:
        note = "The agent and its settings are loaded only when you select it or train."
    return [
        make_content(model.fields[ALGORITHM_KEY].info.help),
        make_content(note if model.algorithm else "", MUTED_STYLE),
    ]


def _format_setting_help(field: FormField, original_value_label: str) -> list[Content]:
    info = field.info
    default = (
        info.default_text if isinstance(info, ArgumentDeclaration) else format_setting_value(info.default)
    )
    is_preset_shown = field.preset_text and not (
        isinstance(info, ArgumentDeclaration) and field.preset_text == default
    )
    details = [
        join_alternatives(map(str, info.choices)),
        info.range_text,
        f"in {info.unit}" if info.unit else "",
        "" if info.required else f"default {default}",
        f"{original_value_label} {redact_text(info, field.preset_text or '')}" if is_preset_shown else "",
    ]
    return [make_content(info.help), join_with_separator(*details).stylize(MUTED_STYLE)]


def _join_lines(*parts: Content) -> Content:
    return Content("\n").join(part for part in parts if part)
