"""A preset with user edits, from the form or from `--set`."""

import shlex
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from rltui.config.auto_values import ENV_SPECIFIC_KEYS
from rltui.config.env_keys import ENV_IDENTITY_KEYS
from rltui.config.fields import KWARGS_KEYS, SettingDeclaration, find_kwargs_key
from rltui.config.parsing import format_setting_value, is_strictly_equal, parse_structure, parse_untyped_value
from rltui.config.presets import (
    Preset,
    find_builtin_preset,
    flatten_tables,
    get_preset_paths,
    is_builtin_preset,
    load_preset,
    write_preset,
)
from rltui.config.schema import Config
from rltui.config.tuple_encoding import is_tagged_tuple
from rltui.config.validation import (
    SettingDeclarations,
    build_config,
    get_setting_declarations,
    parse_algorithm,
)
from rltui.errors import InputError, InputProblem

ALGORITHM_KEY = "agent.algorithm"
KWARG_PREFIX = "env.kwargs."

# The keys of a built-in preset that define the task, as opposed to the algorithm's hyperparameters.
_TASK_KEYS = (*ENV_IDENTITY_KEYS, "run.target_return")


def parse_overrides(assignments: Iterable[str], source: str = "--set") -> dict[str, str]:
    """Convert ["agent.gamma=0.9"] to {"agent.gamma": "0.9"}."""
    overrides: dict[str, str] = {}
    for assignment in assignments:
        key, equals, value = (part.strip() for part in assignment.partition("="))
        if not key or not equals:
            raise InputError(f'{source} expects KEY=VALUE, such as agent.gamma=0.9, not "{assignment}".')
        if key in overrides:
            raise InputError(InputProblem(key, f"{source}: {key} is given twice."))
        overrides[key] = value
    return overrides


class ConfigDraft:
    """Stores edits unparsed, valid or not. Edits to [agent] are stored separately for each algorithm."""

    def __init__(self, preset: Preset) -> None:
        self.preset = preset
        # The declarations of custom agents by algorithm, once a subprocess has reported them.
        self.plugin_declarations: dict[str, SettingDeclarations] = {}
        self._edits: dict[str, Any] = {}
        self._agent_edits: dict[str | None, dict[str, Any]] = {}
        self._base_preset = preset

    @classmethod
    def open(cls, name_or_path: str | Path, overrides: Mapping[str, Any] | None = None) -> Self:
        draft = cls(load_preset(name_or_path))
        draft.update(overrides or {})
        return draft

    @property
    def algorithm(self) -> str | None:
        """None if agent.algorithm is missing or invalid."""
        return _get_algorithm({**self.preset.values, **self._edits})

    @property
    def base_preset_name(self) -> str:
        """The preset that the unedited values come from; "" when they are an algorithm's defaults."""
        return self._base_preset.name if _get_algorithm(self._base_preset.values) == self.algorithm else ""

    @property
    def run_name_prefix(self) -> str:
        """The base preset's name, or "" if env.id was changed or the preset is a run's config.toml."""
        name = self.base_preset_name
        return "" if "env.id" in self.get_changed_keys() or name == "config" else name

    def get_declarations(self) -> dict[str, SettingDeclaration]:
        """Return the current algorithm's setting declarations, by dotted key."""
        return get_setting_declarations(self.algorithm, self.plugin_declarations.get(self.algorithm or ""))

    def get_applicable_settings(self) -> list[SettingDeclaration]:
        """Return the settings whose `enabled_if` condition is met."""
        settings = self.get_declarations()
        values = self.get_values()
        current = {key: _get_parsed_value(info, values) for key, info in settings.items()}
        return [info for info in settings.values() if info.is_applicable(current)]

    def format_value(self, key: str) -> str:
        """Return the form's text for `key`: an edit verbatim, or else the formatted value."""
        edits = self._get_active_edits()
        if isinstance(edits.get(key), str):
            return str(edits[key])
        return format_setting_value(_get_parsed_value(self.get_declarations()[key], self.get_values()))

    def get_changed_keys(self) -> list[str]:
        """Return the keys whose values differ from the preset's."""
        base, values = self._get_base_values(), self.get_values()
        edited = (info for key, info in self.get_declarations().items() if key in self._get_active_edits())
        return [
            info.key
            for info in edited
            if not is_strictly_equal(_get_parsed_value(info, values), _get_parsed_value(info, base))
        ]

    def set(self, key: str, value: Any) -> None:
        if table_key := find_kwargs_key(key):
            self._set_kwarg(table_key, key, value)
        elif key == ALGORITHM_KEY:
            self._edits[key] = value
            self._base_preset = self._find_base_preset()
        elif key.startswith("agent."):
            self._agent_edits.setdefault(self.algorithm, {})[key] = value
        else:
            self._edits[key] = value

    def update(self, overrides: Mapping[str, Any]) -> None:
        """Set several values. Their order does not matter."""
        values = flatten_tables(dict(overrides))
        order = ["env.id", ALGORITHM_KEY, *KWARGS_KEYS]
        for key in sorted(values, key=lambda key: order.index(key) if key in order else len(order)):
            self.set(key, values[key])

    def revert(self, key: str) -> None:
        """Discard the edit to `key`, unless it is agent.algorithm."""
        self._agent_edits.get(self.algorithm, {}).pop(key, None)
        if key != ALGORITHM_KEY:
            self._edits.pop(key, None)

    def get_values(self) -> dict[str, Any]:
        """Return the preset's values with the edits applied, by dotted key, without defaults."""
        return {**self._get_base_values(), **self._get_active_edits()}

    def to_config(self, edits_source: str = "--set") -> Config:
        """Validate, or raise InputError with every problem, attributed to the file or to `edits_source`."""
        edits = self._get_active_edits()
        try:
            config = build_config(
                self.get_values(),
                get_key_source=lambda key: edits_source if key in edits else self.preset.path.name,
                plugin_declarations=self.plugin_declarations.get(self.algorithm or ""),
            )
        except InputError as error:
            raise InputError(*self.preset.problems, *error.problems) from None
        if self.preset.problems:
            raise InputError(*self.preset.problems)
        return replace(config, source_file_mode=self.preset.file_mode)

    def can_save_in_place(self) -> bool:
        return not self.preset.is_builtin

    def save(self, path: Path) -> None:
        """Write to `path`, keeping the preset's comments and order, and make that file the preset."""
        self.rebase(self.write(path))

    def write(self, path: Path) -> Preset:
        """Perform the file I/O of `save` and return the written preset, without modifying the draft."""
        if is_builtin_preset(path):
            raise InputError("Built-in presets are never overwritten. Save under another name.")
        if path == self.preset.path and path.is_file() and load_preset(path).text != self.preset.text:
            raise InputError(f"{path.name} has changed since it was opened. Save under another name.")
        config = self.to_config(edits_source="")
        validated = config.to_flat_dict()
        template = self._base_preset if self.preset.is_builtin else self.preset
        values = {key: validated[key] for key in self.get_values()}
        settings = self.get_declarations()
        unchanged_keys = {
            key
            for key, value in values.items()
            if key in settings and key in template.values
            if is_strictly_equal(_get_parsed_value(settings[key], template.values), value)
        }
        write_preset(path, template, values, unchanged_keys, config.file_mode)
        return load_preset(path)

    def rebase(self, preset: Preset) -> None:
        """Replace the preset with `preset`, keeping all values: those that it lacks become edits."""
        previous_values, settings = self.get_values(), self.get_declarations()
        self._agent_edits.pop(self.algorithm, None)
        self._edits = {}
        self.preset = self._base_preset = preset
        # env.id and agent.algorithm come first, as they determine the base values of the other keys.
        for key in dict.fromkeys(["env.id", ALGORITHM_KEY, *settings]):
            info, values = settings[key], self.get_values()
            if (key in previous_values and key not in values) or not is_strictly_equal(
                _get_parsed_value(info, previous_values), _get_parsed_value(info, values)
            ):
                self.set(key, previous_values.get(key, info.default))

    def _get_active_edits(self) -> dict[str, Any]:
        return {**self._edits, **self._agent_edits.get(self.algorithm, {})}

    def _find_base_preset(self) -> Preset:
        algorithm = self.algorithm
        if algorithm is None or ":" in algorithm or _get_algorithm(self.preset.values) in (None, algorithm):
            return self.preset
        return find_builtin_preset(self._env_id, algorithm) or self.preset

    def _get_base_values(self) -> dict[str, Any]:
        """Return the preset's values, without those specific to another algorithm or env."""
        values = self._select_values_for_current_env(self.preset)
        preset_algorithm = _get_algorithm(values)
        if preset_algorithm is None or self.algorithm in (None, preset_algorithm):
            return values
        non_agent_keys = [key for key in values if not key.startswith("agent.")]
        kept_keys = _TASK_KEYS if self.preset.is_builtin else non_agent_keys
        kept_values = {key: values[key] for key in kept_keys if key in values}
        tuned_values = (
            {} if self._base_preset is self.preset else self._select_values_for_current_env(self._base_preset)
        )
        return {**tuned_values, **kept_values, ALGORITHM_KEY: self.algorithm}

    def _select_values_for_current_env(self, preset: Preset) -> dict[str, Any]:
        """Return the values of `preset` that apply to the current env.

        A built-in preset's `_TASK_KEYS` and description apply only to its own env, as do the
        `ENV_SPECIFIC_KEYS` of a run's config.toml, whose automatic values are reset to "auto".
        """
        if preset.automatic_values is not None:
            reset_keys = [
                *preset.automatic_values,
                *(() if preset.matches_env_id(self._env_id) else ENV_SPECIFIC_KEYS),
            ]
            return {key: None if key in reset_keys else value for key, value in preset.values.items()}
        if not preset.is_builtin or preset.matches_env_id(self._env_id):
            return dict(preset.values)
        return {
            k: v for k, v in preset.values.items() if k == "env.id" or k not in (*_TASK_KEYS, "description")
        }

    @property
    def _env_id(self) -> str:
        return str(self._edits.get("env.id", self.preset.values.get("env.id", "")))

    def _set_kwarg(self, table_key: str, key: str, value: Any) -> None:
        *parents, name = key.removeprefix(f"{table_key}.").split(".")
        if not all((*parents, name)):
            message = f"{key} has an empty argument name. Use {table_key}.NAME=VALUE."
            raise InputError(InputProblem(table_key, message))
        try:
            table = kwargs = parse_structure(self.get_values().get(table_key, {}))
            for parent in parents:
                table = table.setdefault(parent, {})
            if is_tagged_tuple(table):
                raise TypeError
            table[name] = parse_untyped_value(value)
        except ValueError as error:
            raise InputError(InputProblem(table_key, f"{key} = {value}: {error}.")) from None
        except TypeError, AttributeError:
            message = f"{key}: the parent of {name} is not a table."
            raise InputError(InputProblem(table_key, message)) from None
        self.set(table_key, kwargs)


def build_train_command(draft: ConfigDraft, seeds: int = 1, name: str | None = None) -> str:
    """Return the command, quoted for a POSIX shell. Raise InputError if `draft` is invalid."""
    expected_values, path = draft.to_config().to_flat_dict(), draft.preset.path
    preset_name = draft.preset.name
    can_use_preset_name = get_preset_paths().get(preset_name) == path and not preset_name.startswith("-")
    # Simulates `--set`, which applies edits in a fixed order. The form's order may give other values.
    simulated_draft = ConfigDraft(draft.preset)
    simulated_draft.plugin_declarations = draft.plugin_declarations
    arguments = ["rltui", "train", preset_name if can_use_preset_name else str(path)]
    for key in dict.fromkeys(["env.id", ALGORITHM_KEY, *draft.get_declarations()]):
        if key in expected_values and not _has_value(simulated_draft, key, expected_values[key]):
            simulated_draft.set(key, format_setting_value(expected_values[key]))
            arguments += ["--set", f"{key}={format_setting_value(expected_values[key])}"]
    arguments += ["--seeds", str(seeds)] if seeds > 1 else []
    return shlex.join(arguments + ([f"--name={name}"] if name else []))


def _has_value(draft: ConfigDraft, key: str, value: object) -> bool:
    if key == ALGORITHM_KEY:
        return draft.algorithm == value
    info = draft.get_declarations()[key]
    try:
        return is_strictly_equal(
            info.parse_value(draft.get_values().get(key, info.default)), info.parse_value(value)
        )
    except ValueError:
        return False


def _get_algorithm(values: Mapping[str, Any]) -> str | None:
    with suppress(ValueError):
        return parse_algorithm(values.get(ALGORITHM_KEY))
    return None


def _get_parsed_value(info: SettingDeclaration, values: Mapping[str, Any]) -> Any:
    """Return the parsed value of the setting `info`, or the raw value if parsing fails."""
    if info.key == ALGORITHM_KEY:
        return _get_algorithm(values)
    raw = values.get(info.key, info.default)
    with suppress(ValueError):
        return info.parse_value(raw)
    return raw
