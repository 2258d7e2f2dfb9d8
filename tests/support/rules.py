"""Building update rules from the texts of settings, as the Method pane does."""

from itertools import product

from rltui.config.parsing import format_setting_value
from rltui.config.validation import get_setting_declarations
from rltui.methods.rules import SETTINGS_OUTSIDE_RULE, build_rule
from rltui.methods.values import RuleValues, parse_setting_text
from rltui.tui.method.form_values import get_setting_name


def get_declarations(algorithm):
    declarations = get_setting_declarations(algorithm).values()
    return {info.name: info for info in declarations if get_setting_name(info.key)}


def make_values(algorithm, *, has_discrete_actions=False, **texts):
    declarations = get_declarations(algorithm)
    assert texts.keys() <= declarations.keys()
    settings = {
        name: parse_setting_text(info, texts.get(name, format_setting_value(info.default)))
        for name, info in declarations.items()
    }
    return RuleValues(settings, has_discrete_actions=has_discrete_actions)


def list_candidate_texts(info):
    """Return valid texts that include each variant that the setting can select."""
    texts = {"choice": info.choices, "boolean": ["true", "false"]}.get(info.kind, ["0", "1", "0.5", "7"])
    return [
        text for text in [*texts, *["auto"] * info.allows_auto] if parse_setting_text(info, text).is_valid
    ]


def list_variants(algorithm):
    """Yield the values and the steps of the defaults, with each setting changed in turn."""
    for (name, info), is_discrete in product(get_declarations(algorithm).items(), [False, True]):
        for text in [] if name in SETTINGS_OUTSIDE_RULE else list_candidate_texts(info):
            values = make_values(algorithm, has_discrete_actions=is_discrete, **{name: text})
            yield values, build_rule(algorithm, values)


def list_formulas(steps):
    return ["".join(fragment.text for fragment in formula) for step in steps for formula in step.formulas]
