"""The env's keyword arguments as settings, one for each parameter of its constructor."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from rltui.config.fields import SettingDeclaration, SettingKind
from rltui.config.parsing import format_literal, format_setting_value, parse_untyped_value
from rltui.config.value_lists import split_at_top_level_commas
from rltui.envs.parameters import EnvParameter, EnvSignature

KWARGS_KEY = "env.kwargs"
ARGUMENTS_GROUP = "Env arguments"


@dataclass(frozen=True, kw_only=True)
class ArgumentDeclaration(SettingDeclaration):
    """Its values are parsed as by `--set`. None means that the argument is not passed."""

    parameter: EnvParameter

    @property
    def default_text(self) -> str:
        return "" if self.required else self.parameter.default_description or format_argument(self.default)

    def parse_value(self, raw: object) -> Any:
        text = str(raw).strip()
        if not text or (self.default is None and text == self.default_text):
            return None
        if text == "None":
            raise ValueError("cannot be None, which a preset cannot store. Clear it to use the default")
        if self.parameter.is_container and "," in text and not text.startswith((*"[({", '"', "'")):
            raise ValueError("is ambiguous: write (3, 4) for one value, or (3, 4), (5, 6) for a grid")
        value = parse_untyped_value(text)
        is_bare_string = isinstance(value, str) and not text.startswith(('"', "'"))
        if is_bare_string and self.kind in ("boolean", "number"):
            expected = "true or false" if self.kind == "boolean" else "a number"
            raise ValueError(f"must be {expected}, or a string in quotes")
        is_exact_float = type(self.default) is float and type(value) is int and abs(value) <= 2**53
        return float(value) if is_exact_float else value


def format_argument(value: Any) -> str:
    """Return text that parses back to `value`. A string is quoted only where that needs it."""
    if isinstance(value, str):
        with suppress(ValueError):
            if value and split_at_top_level_commas(value) == [value] and parse_untyped_value(value) == value:
                return value
        return format_literal(value)
    if value is None or isinstance(value, float):
        return repr(value)
    return format_setting_value(value)


def declare_arguments(
    signature: EnvSignature | None, kwargs: Mapping[str, Any]
) -> dict[str, ArgumentDeclaration]:
    """Return, by key, a declaration for each parameter of `signature` and each other name in `kwargs`."""
    parameters = {parameter.name: parameter for parameter in signature.parameters} if signature else {}
    declarations = {}
    for name in dict.fromkeys([*parameters, *kwargs]):
        value = kwargs.get(name)
        parameter = parameters.get(name) or EnvParameter(
            name=name, default_description="<unset>", is_container=isinstance(value, list | dict)
        )
        declaration = ArgumentDeclaration(
            KWARGS_KEY,
            name,
            _infer_kind(parameter, value),
            parameter.default,
            _describe_argument(signature, name in parameters, parameter),
            required=parameter.is_required,
            group=ARGUMENTS_GROUP,
            parameter=parameter,
        )
        declarations[declaration.key] = declaration
    return declarations


def _infer_kind(parameter: EnvParameter, value: Any) -> SettingKind:
    if parameter.is_container:
        return "structure"
    examples = [example for example in (parameter.default, value) if example is not None]
    types = {type(example).__name__ for example in examples} or set(parameter.annotation.split(" | ")) - {
        "None"
    }
    if types == {"bool"}:
        return "boolean"
    return "number" if types and types <= {"int", "float"} else "string"


def _describe_argument(signature: EnvSignature | None, is_declared: bool, parameter: EnvParameter) -> str:
    if signature is None:
        return "A keyword argument of the env. Clear it to remove it."
    if is_declared:
        annotation = f", of type {parameter.annotation}" if parameter.annotation else ""
        return f"An argument of {signature.constructor_name}{annotation}."
    if signature.accepts_other_arguments:
        return f"Passed to the **kwargs of {signature.constructor_name}. Clear it to remove it."
    return f"Not a listed parameter of {signature.constructor_name}. Clear it to remove it."


def parse_assignment(text: str) -> tuple[str, str]:
    """Split "size = 8" into the argument's name and the text of its value."""
    name, _, value_text = (part.strip() for part in text.partition("="))
    if not name.isidentifier() or not value_text:
        raise ValueError("Write NAME = VALUE, such as size = 8.")
    return name, value_text
