"""Building a `Config` from values by dotted key, reporting every problem at once."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from rltui.config.agent_settings import AgentSettings
from rltui.config.algorithms import ALGORITHMS, UnvalidatedAgentSettings
from rltui.config.fields import SettingDeclaration, Settings, describe_settings
from rltui.config.parsing import (
    IMPORT_PATH_PATTERN,
    format_setting_value,
    is_utf8_string,
    parse_choice,
    parse_string,
    parse_untyped_value,
)
from rltui.config.schema import CONFIG_TABLES, Config, EnvSettings, RunSettings
from rltui.config.tuple_encoding import decode_tuples, describe_value
from rltui.config.zoo.equivalents import describe_algorithm, describe_foreign_key, describe_foreign_value
from rltui.errors import InputError, InputProblem
from rltui.utils.formatting import format_suggestion, join_alternatives

MAX_DESCRIPTION_LENGTH = 2000
MAX_LISTED_PROBLEMS = 50

SettingDeclarations = Mapping[str, SettingDeclaration]


def parse_algorithm(raw: object) -> str:
    """Parse a built-in algorithm's name, or a custom agent's module:Class."""
    name = parse_string(raw)
    if IMPORT_PATH_PATTERN.fullmatch(name):
        return name
    titles = {algorithm.title.lower(): key for key, algorithm in ALGORITHMS.items()}
    if advice := describe_algorithm(name):
        raise ValueError(f"{advice} The built-in algorithms are {', '.join(ALGORITHMS)}.")
    return titles.get(name.lower()) or parse_choice(name, list(ALGORITHMS))


def get_setting_declarations(
    algorithm: str | None, plugin_declarations: SettingDeclarations | None = None
) -> dict[str, SettingDeclaration]:
    """Return every declaration for `algorithm`, by dotted key. A custom agent's are `plugin_declarations`."""
    settings = ALGORITHMS[algorithm].settings_class if algorithm in ALGORITHMS else AgentSettings
    tables = (
        describe_settings("env", EnvSettings),
        plugin_declarations or describe_settings("agent", settings),
        describe_settings("run", RunSettings),
    )
    declarations = {info.key: info for table in tables for info in table.values()}
    for key, default in settings.env_and_run_defaults.items():
        declarations[key] = replace(declarations[key], default=default)
    return declarations


def build_config(
    values: Mapping[str, Any],
    *,
    get_key_source: Callable[[str], str] = lambda key: "",
    plugin_declarations: SettingDeclarations | type[AgentSettings] | None = None,
) -> Config:
    """Validate `values`. `get_key_source` returns the origin of a key, for error messages.

    A custom agent's settings are checked against `plugin_declarations`: its class, or its declarations
    where the class must not be imported. If it is None, they are left for a subprocess to validate.
    """
    validator = _ConfigValidator(values, get_key_source, plugin_declarations)
    tables = {table: validator.build_table(table) for table in CONFIG_TABLES}
    if tables["agent"] and tables["env"]:
        for key, reason in tables["agent"].find_conflicts(tables["env"].n_envs).items():
            validator.report_value(key, reason)
    description = values.get("description", "")
    if not is_utf8_string(description) or len(description) > MAX_DESCRIPTION_LENGTH:
        validator.report_problem(
            "description", f"description must be a string of at most {MAX_DESCRIPTION_LENGTH:,} characters."
        )
    if validator.problems:
        raise InputError(*validator.problems[:MAX_LISTED_PROBLEMS])
    return Config(**tables, description=description)


class _ConfigValidator:
    def __init__(
        self,
        values: Mapping[str, Any],
        get_key_source: Callable[[str], str],
        plugin_declarations: SettingDeclarations | type[AgentSettings] | None,
    ) -> None:
        self.values = values
        self.get_key_source = get_key_source
        self.problems: list[InputProblem] = []
        self.algorithm = self._read_algorithm()
        agent_settings_class: type[AgentSettings] = UnvalidatedAgentSettings
        if self.algorithm in ALGORITHMS:
            agent_settings_class, plugin_declarations = ALGORITHMS[self.algorithm].settings_class, None
        elif isinstance(plugin_declarations, type):
            agent_settings_class, plugin_declarations = (
                plugin_declarations,
                describe_settings("agent", plugin_declarations),
            )
        self.agent_keys_known = self.algorithm in ALGORITHMS or plugin_declarations is not None
        self.classes: dict[str, type[Settings]] = {
            "env": EnvSettings,
            "agent": agent_settings_class,
            "run": RunSettings,
        }
        self.declarations = get_setting_declarations(self.algorithm, plugin_declarations)
        self.parsed_values = dict(agent_settings_class.env_and_run_defaults)
        for key, raw in values.items():
            if key not in ("description", "agent.algorithm") and len(self.problems) < MAX_LISTED_PROBLEMS:
                self._read_setting(key, raw)
        self.parsed_values["agent.algorithm"] = self.algorithm or ""

    def report_problem(self, key: str, message: str) -> None:
        origin = self.get_key_source(key)
        self.problems.append(InputProblem(key, f"{origin}: {message}" if origin else message))

    def build_table(self, table: str) -> Any:
        prefix = f"{table}."
        arguments = {
            key.removeprefix(prefix): value
            for key, value in self.parsed_values.items()
            if key.startswith(prefix)
        }
        try:
            settings = self.classes[table](**arguments)
        except ValidationError as validation_error:
            for error in validation_error.errors():
                key = prefix + str(error["loc"][0]) if error["loc"] else table
                if error["type"] != "missing":
                    reason = error["msg"].removeprefix("Value error, ").replace("Input should", "must")
                    self.report_value(key, reason)
                elif key not in self.values:
                    self.report_problem(key, f"{key} is missing.")
            return None
        for name in arguments:
            self._check_enabled(prefix + name)
        return settings

    def _read_algorithm(self) -> str | None:
        key = "agent.algorithm"
        if key not in self.values:
            self.report_problem(key, f"{key} is missing: choose {join_alternatives(ALGORITHMS)}.")
            return None
        try:
            return parse_algorithm(self.values[key])
        except ValueError as error:
            self.report_value(key, str(error))
            return None

    def _read_setting(self, key: str, raw: object) -> None:
        try:
            if key in self.declarations:
                self.parsed_values[key] = self.declarations[key].parse_value(raw)
            elif key.startswith("agent.") and not self.agent_keys_known:
                is_unparsed = raw is None or isinstance(raw, str)
                self.parsed_values[key] = (
                    raw if is_unparsed else decode_tuples(parse_untyped_value(raw), list)
                )
            else:
                self.report_problem(key, self._format_unknown_key_message(key))
        except ValueError as error:
            is_schedule = key in self.declarations and self.declarations[key].kind == "schedule"
            advice = describe_foreign_value(key, describe_value(raw), is_schedule=is_schedule)
            self.report_value(key, advice or str(error))

    def report_value(self, key: str, reason: str) -> None:
        value_text = f" = {_format_truncated_value(self.values[key])}" if key in self.values else ""
        self.report_problem(key, f"{key}{value_text}: {reason}{'' if reason.endswith(('.', '?')) else '.'}")

    def _check_enabled(self, key: str) -> None:
        """Report `key` if another setting's default value would silently disable it."""
        info = self.declarations.get(key)
        if info and info.enabled_if:
            dependency_key, required_value = f"{info.table}.{info.enabled_if[0]}", info.enabled_if[1]
            if (
                dependency_key not in self.values
                and self.declarations[dependency_key].default != required_value
            ):
                self.report_problem(
                    key,
                    f"{key} has no effect unless {dependency_key} = {format_setting_value(required_value)}.",
                )

    def _format_unknown_key_message(self, key: str) -> str:
        table, _, name = key.rpartition(".")
        matching_keys = [known_key for known_key, info in self.declarations.items() if info.name == name]
        if key in CONFIG_TABLES:
            return f"{key} is a table: write [{key}] on a line of its own, and its settings below."
        setting_names = [info.name for info in self.declarations.values()]
        is_misplaced = bool(matching_keys) and table in ("", *CONFIG_TABLES)
        if not is_misplaced and (advice := describe_foreign_key(key, setting_names)):
            return f'there is no setting "{key[:80]}". {advice}'
        if table not in CONFIG_TABLES:
            hint = format_suggestion(
                key, matching_keys or [*self.declarations, *CONFIG_TABLES, "description"]
            )
            hint = hint or (f' Did you mean "{matching_keys[0]}"?' if matching_keys else "")
            return f'there is no setting "{key[:80]}".{hint or " Settings go under [env], [agent] or [run]."}'
        if matching_keys:
            expected_table = self.declarations[matching_keys[0]].table
            return f'[{table}] has no setting "{name}". It belongs under [{expected_table}].'
        algorithms = [
            algorithm for algorithm, spec in ALGORITHMS.items() if name in spec.settings_class.model_fields
        ]
        if table == "agent" and algorithms:
            return (
                f'[agent] has no setting "{name}" for {self.algorithm}. '
                f"It belongs to {join_alternatives(algorithms)}."
            )
        names = [info.name for info in self.declarations.values() if info.table == table]
        return f'[{table}] has no setting "{name[:80]}".{format_suggestion(name, names)}'


def _format_truncated_value(raw: object) -> str:
    text = str(raw).lower() if isinstance(raw, bool) else describe_value(raw).strip() or '""'
    return text if len(text) <= 60 else text[:57] + "..."
