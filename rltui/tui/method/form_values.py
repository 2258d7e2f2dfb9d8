"""Reading the values of a rule from the form."""

from rltui.config.draft import ALGORITHM_KEY
from rltui.config.parsing import format_setting_value
from rltui.config.validation import get_setting_declarations
from rltui.methods.values import SettingValue, parse_setting_text
from rltui.tui.form.controller import PresetForm

_ENV_COUNT_KEY = "env.n_envs"


def get_setting_name(key: str) -> str | None:
    """Return the name by which a rule refers to `key`, or None if no rule can."""
    is_supported = key == _ENV_COUNT_KEY or (key.startswith("agent.") and key != ALGORITHM_KEY)
    return key.partition(".")[2] if is_supported else None


def get_setting_key(name: str) -> str:
    return _ENV_COUNT_KEY if name == get_setting_name(_ENV_COUNT_KEY) else f"agent.{name}"


def read_setting_values(form: PresetForm, base_algorithm: str) -> dict[str, SettingValue]:
    """Return the settings of `base_algorithm` by name, including the text in the open editor.

    Until a custom agent is loaded, the form knows none of its defaults, and those of the base are used.
    """
    model, raw_values, values = form.setting_list.model, form.draft.get_values(), {}
    is_loaded = model.algorithm == base_algorithm or model.has_custom_agent_settings
    for key, info in get_setting_declarations(base_algorithm).items():
        if name := get_setting_name(key):
            has_field = key in model.fields and (is_loaded or key == _ENV_COUNT_KEY)
            text = (
                model.fields[key].text
                if has_field
                else format_setting_value(raw_values.get(key, info.default))
            )
            values[name] = parse_setting_text(info, form.edited_texts.get(key, text), text)
    return values
