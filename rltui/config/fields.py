"""Setting declarations: the single source for the form, `--set`, validation, help and the reference."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, Self, Union, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field

from rltui.config import parsing
from rltui.config.schedule import Schedule, parse_schedule
from rltui.config.tuple_encoding import decode_tuples

SettingKind = Literal[
    "integer", "number", "boolean", "choice", "string", "integer_list", "layers", "schedule", "structure"
]
# The minimum operation needed to change a setting of a started run. "never" is for the network architecture.
ChangePolicy = Literal["live", "resume", "fork", "never"]
# Units in each hidden layer: of every network, or by the keys "pi" and "vf".
type LayerSizes = list[int] | dict[str, list[int]]

_KIND_BY_TYPE: dict[object, SettingKind] = {
    int: "integer",
    float: "number",
    bool: "boolean",
    str: "string",
    list[int]: "integer_list",
    LayerSizes: "layers",
    Schedule: "schedule",
}
_PARSERS = {
    "integer": parsing.parse_integer,
    "number": parsing.parse_number,
    "boolean": parsing.parse_boolean,
    "string": parsing.parse_string,
    "integer_list": parsing.parse_integer_list,
    "layers": parsing.parse_layers,
    "schedule": parse_schedule,
    "structure": parsing.parse_structure,
}

COMMON_GROUP = "Common"
# The settings that hold the keyword arguments of a user's class.
KWARGS_KEYS = ("env.kwargs", "agent.features_extractor_kwargs")


def find_kwargs_key(key: str) -> str | None:
    """Return "env.kwargs" for "env.kwargs.size", or None if `key` does not name a keyword argument."""
    return next((kwargs_key for kwargs_key in KWARGS_KEYS if key.startswith(f"{kwargs_key}.")), None)


class Settings(BaseModel):
    """A table of settings."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, validate_default=True)

    def update_in_place(self, other: Self) -> None:
        """Copy the values of `other` despite `frozen`, so that every reference sees a live change."""
        vars(self).update(vars(other))


def setting(
    default: Any,
    help: str,
    *,
    minimum: float | None = None,
    maximum: float | None = None,
    above: float | None = None,
    unit: str = "",
    group: str = COMMON_GROUP,
    change: ChangePolicy = "fork",
    needs: tuple[str, Any] | None = None,
) -> Any:
    """Declare a field of a `Settings` class. None is parsed and displayed as "auto".

    The bounds also apply to each item of a list and both ends of a schedule. `group` is the form's section.
    `change="live"` lets the value change while a run trains, so it must be read again at each use.
    `needs=(name, value)` enables the setting only if setting `name` of the same table equals `value`.
    """
    metadata = {
        "minimum": minimum,
        "maximum": maximum,
        "above": above,
        "unit": unit,
        "group": group,
        "change": change,
        "enabled_if": needs,
    }
    return Field(default, description=help, json_schema_extra=metadata)  # type: ignore[arg-type]


@dataclass(frozen=True)
class SettingDeclaration:
    """A setting's declaration as plain data, so that a subprocess can send it as JSON."""

    table: str
    name: str
    kind: SettingKind
    default: Any
    help: str
    choices: list[str] = field(default_factory=list)
    required: bool = False
    allows_auto: bool = False
    minimum: float | None = None
    maximum: float | None = None
    above: float | None = None
    unit: str = ""
    group: str = COMMON_GROUP
    change: ChangePolicy = "fork"
    enabled_if: tuple[str, Any] | None = None

    @property
    def key(self) -> str:
        return f"{self.table}.{self.name}"

    @property
    def range_text(self) -> str:
        """The bounds as text, such as "at least 0 and at most 1"."""
        bounds = (("above", self.above), ("at least", self.minimum), ("at most", self.maximum))
        return " and ".join(f"{label} {bound:,.15g}" for label, bound in bounds if bound is not None)

    def is_applicable(self, values_by_key: Mapping[str, Any]) -> bool:
        return (
            self.enabled_if is None
            or values_by_key.get(f"{self.table}.{self.enabled_if[0]}") == self.enabled_if[1]
        )

    def parse_value(self, raw: object) -> Any:
        """Return the stored form of `raw`, or raise ValueError with a suffix such as "must be a number"."""
        if self.allows_auto and (raw is None or str(raw).strip().lower() in ("", "auto")):
            return None
        if self.kind == "choice":
            return parsing.parse_choice(raw, self.choices)
        if self.kind == "structure" and isinstance(raw, str) and not raw.strip():
            return self.default
        value = _PARSERS[self.kind](raw)
        if self.table != "env" and self.key not in KWARGS_KEYS:
            # pydantic converts a list to the type that the setting declares.
            value = decode_tuples(value, list)
        if isinstance(value, Schedule):
            self._check_bounds(value.start, value.end)
            return value.to_preset_value()
        if self.kind in ("integer", "number", "integer_list", "layers"):
            for item in value.values() if isinstance(value, dict) else [value]:
                self._check_bounds(*(item if isinstance(item, list) else [item]))
        return value

    def _check_bounds(self, *numbers: Any) -> None:
        for number in numbers:
            if (
                (self.minimum is not None and number < self.minimum)
                or (self.maximum is not None and number > self.maximum)
                or (self.above is not None and number <= self.above)
            ):
                raise ValueError(f"must be {self.range_text}")


@cache
def describe_settings(table: str, settings: type[Settings]) -> dict[str, SettingDeclaration]:
    """Return the declarations of the `settings` class, by field name."""
    declarations = {}
    for name, field_info in settings.model_fields.items():
        is_union = get_origin(field_info.annotation) in (Union, UnionType)
        types = get_args(field_info.annotation) if is_union else (field_info.annotation,)
        is_choice = get_origin(types[0]) is Literal
        extra: Any = field_info.json_schema_extra or {}
        declarations[name] = SettingDeclaration(
            table=table,
            name=name,
            kind="choice" if is_choice else _KIND_BY_TYPE.get(types[0], "structure"),
            default=None if field_info.is_required() else field_info.get_default(call_default_factory=True),
            help=field_info.description or "",
            choices=list(get_args(types[0])) if is_choice else [],
            required=field_info.is_required(),
            allows_auto=NoneType in types,
            **extra,
        )
    return declarations


def override_default(settings: type[Settings], name: str, default: Any, **changes: Any) -> Any:
    """Redeclare another class's setting with a new default, keeping its help and bounds."""
    field_info = settings.model_fields[name]
    extra: Any = field_info.json_schema_extra
    return Field(default, description=field_info.description, json_schema_extra=extra | changes)
