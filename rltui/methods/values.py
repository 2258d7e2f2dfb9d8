"""The values that configure a rule, parsed from the form's text, which may be invalid or a grid."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from rltui.config.fields import SettingDeclaration
from rltui.config.parsing import format_setting_value
from rltui.config.value_lists import parse_values


class SettingValue(NamedTuple):
    text: str
    # It selects the rule's variant. If `text` is invalid, it is the previous one or the default.
    value: Any
    is_valid: bool = True
    is_grid: bool = False


def parse_setting_text(info: SettingDeclaration, text: str, previous_text: str = "") -> SettingValue:
    """Of a grid, select the first value that is not 0, false or auto, since its rule has more terms."""
    with suppress(ValueError):
        values = parse_values(info, text)
        formatted_text = ", ".join(map(format_setting_value, values))
        return SettingValue(formatted_text, next(filter(None, values), values[0]), is_grid=len(values) > 1)
    fallback = parse_setting_text(info, previous_text).value if previous_text else info.default
    return SettingValue(text, fallback, is_valid=False)


class RuleValues:
    def __init__(self, settings: Mapping[str, SettingValue], *, has_discrete_actions: bool = False) -> None:
        """`settings` is keyed by name. `has_discrete_actions` is false while the env is unknown."""
        self.settings, self.has_discrete_actions = settings, has_discrete_actions
        # The settings that were read to select a variant.
        self.selecting_names: set[str] = set()

    def __getitem__(self, name: str) -> Any:
        self.selecting_names.add(name)
        return self.settings[name].value
