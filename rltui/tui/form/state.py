"""Everything that the user entered in the form: a draft, env arguments, grids and launch options."""

from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

from rltui.config.draft import ALGORITHM_KEY, KWARG_PREFIX, ConfigDraft
from rltui.config.env_keys import ENV_IDENTITY_KEYS
from rltui.config.fields import SettingDeclaration
from rltui.config.parsing import format_setting_value, is_strictly_equal
from rltui.config.schema import Config
from rltui.config.value_lists import parse_values, split_values
from rltui.envs.parameters import EnvSignature
from rltui.errors import InputError, InputProblem
from rltui.sweeps.parser import MAX_RUNS
from rltui.tui.form.env_arguments import KWARGS_KEY, ArgumentDeclaration, declare_arguments, format_argument
from rltui.tui.form.launch_options import (
    LAUNCH_SETTINGS,
    NAME_SETTING,
    SEED_COUNT_SETTING,
    Grid,
    LaunchRequest,
    count_arms,
)

ENV_KEY = "env.id"
ATARI_KEY = "env.atari_preprocessing"
# The settings that are specific to an env, and are not applied to another one.
_ENV_DEPENDENT_KEYS = [key for key in (*ENV_IDENTITY_KEYS, "run.target_return") if key != ENV_KEY]


@dataclass
class ResolvedForm:
    """The form's text, parsed. `draft` and `config` hold one of the values of each key in `grid`."""

    draft: ConfigDraft
    config: Config | None = None
    grid: Grid = field(default_factory=dict)
    problems: list[InputProblem] = field(default_factory=list)
    # The settings that apply to at least one value of the grid.
    applicable_keys: set[str] = field(default_factory=set)
    seed_count: int = 1
    name: str | None = None

    def to_launch_request(self) -> LaunchRequest:
        if self.problems or self.config is None:
            raise InputError(*self.problems)
        return LaunchRequest(self.config, self.grid, self.seed_count, self.name)


def accepts_grid(key: str) -> bool:
    return key not in (ENV_KEY, ALGORITHM_KEY, KWARGS_KEY, *LAUNCH_SETTINGS)


class FormState:
    """The draft keeps each setting's text verbatim, except that it parses env arguments immediately."""

    def __init__(self, draft: ConfigDraft) -> None:
        self.draft = draft
        self.signature: EnvSignature | None = None
        self._launch_texts: dict[str, str] = {}
        # By name, the text of the env arguments that are invalid or have several values.
        self._argument_texts: dict[str, str] = {}
        # By env id, the values of _ENV_DEPENDENT_KEYS and the argument texts that another env replaced.
        self._previous_envs: dict[str, tuple[dict[str, Any], dict[str, str]]] = {}

    def replace_draft(self, draft: ConfigDraft) -> None:
        self.draft, self.signature, self._argument_texts, self._previous_envs = draft, None, {}, {}

    @property
    def has_valid_kwargs_table(self) -> bool:
        return _read_kwargs(self.draft) is not None

    def get_argument_declarations(self) -> dict[str, ArgumentDeclaration]:
        if (kwargs := _read_kwargs(self.draft)) is None:
            return {}
        return declare_arguments(
            self.signature, {**self._get_preset_kwargs(), **dict.fromkeys(self._argument_texts), **kwargs}
        )

    def list_missing_arguments(self) -> list[str]:
        """Return the names of the required parameters that have no value."""
        given_names = {*(_read_kwargs(self.draft) or {}), *self._argument_texts}
        declarations = self.get_argument_declarations().values()
        return [info.name for info in declarations if info.required and info.name not in given_names]

    def get_texts(self) -> dict[str, str]:
        """Return the text of every row, by key."""
        texts = {key: self.draft.format_value(key) for key in self.draft.get_declarations()}
        kwargs = _read_kwargs(self.draft) or {}
        for key, info in self.get_argument_declarations().items():
            texts[key] = self._argument_texts.get(info.name) or _format_passed_argument(info, kwargs)
        for key, setting in LAUNCH_SETTINGS.items():
            texts[key] = self._launch_texts.get(key) or format_setting_value(setting.default)
        return texts

    def get_preset_texts(self) -> dict[str, str]:
        """Return the preset's text for each row that differs from it, by key."""
        changed_keys, unedited = self.draft.get_changed_keys(), deepcopy(self.draft)
        for key in changed_keys:
            unedited.revert(key)
        texts = {key: unedited.format_value(key) for key in changed_keys}
        kwargs, preset_kwargs = _read_kwargs(self.draft) or {}, self._get_preset_kwargs()
        for key, info in self.get_argument_declarations().items():
            is_equal = is_strictly_equal(kwargs.get(info.name), preset_kwargs.get(info.name))
            if info.name in self._argument_texts or not is_equal:
                texts[key] = _format_passed_argument(info, preset_kwargs)
        return texts

    def get_changed_keys(self) -> list[str]:
        """Like the draft's method, but with the changed arguments in place of env.kwargs."""
        keys = list(self.get_preset_texts())
        has_changed_arguments = any(key.startswith(KWARG_PREFIX) for key in keys)
        return [key for key in keys if key != KWARGS_KEY or not has_changed_arguments]

    def set_text(self, key: str, text: str) -> None:
        if key in LAUNCH_SETTINGS:
            self._launch_texts[key] = text
        elif key == ENV_KEY:
            self._switch_env(text)
        elif key.startswith(KWARG_PREFIX):
            self._set_argument_text(key.removeprefix(KWARG_PREFIX), text)
        else:
            self.draft.set(key, text)

    def revert(self, key: str) -> None:
        if key in LAUNCH_SETTINGS:
            self._launch_texts.pop(key, None)
        elif key.startswith(KWARG_PREFIX):
            name = key.removeprefix(KWARG_PREFIX)
            self._argument_texts.pop(name, None)
            _write_argument(self.draft, name, self._get_preset_kwargs().get(name))
        else:
            if key == ENV_KEY:
                self._switch_env(str(self.draft.preset.values.get(ENV_KEY, "")))
            self.draft.revert(key)

    def revert_all(self) -> None:
        # First, because it restores the earlier edits to the preset's env.
        self.revert(ENV_KEY)
        self._argument_texts.clear()
        for key in self.draft.get_changed_keys():
            self.draft.revert(key)

    def resolve(self) -> ResolvedForm:
        form, texts = ResolvedForm(deepcopy(self.draft)), self.get_texts()
        declarations = self.draft.get_declarations()
        for key in filter(accepts_grid, self.draft.get_changed_keys()):
            # Without a comma, the draft reports an invalid value itself.
            if "," in texts[key] and (values := _parse_field(form, declarations[key], texts[key])):
                form.draft.set(key, split_values(declarations[key], texts[key])[0])
        for key, info in self.get_argument_declarations().items():
            if info.name in self._argument_texts and (values := _parse_field(form, info, texts[key])):
                # An arm can add an argument to the base config, but cannot remove one.
                _write_argument(form.draft, info.name, None if None in values else values[0])
        for name in self.list_missing_arguments():
            form.problems.append(InputProblem(KWARG_PREFIX + name, f"{name}: is required."))
        _find_applicable_keys(form)
        try:
            form.config = form.draft.to_config(edits_source="")
        except InputError as error:
            reported_keys = {problem.key for problem in form.problems}
            form.problems += [problem for problem in error.problems if problem.key not in reported_keys]
        _resolve_launch_options(form, texts)
        return form

    def _set_argument_text(self, name: str, text: str) -> None:
        key = KWARG_PREFIX + name
        info = self.get_argument_declarations().get(key) or declare_arguments(None, {name: None})[key]
        self._argument_texts.pop(name, None)
        try:
            [value] = parse_values(info, text)
        except ValueError:
            self._argument_texts[name] = text
        else:
            is_default = is_strictly_equal(value, info.default) and name not in self._get_preset_kwargs()
            _write_argument(self.draft, name, None if is_default else value)
        # "auto" would turn the preprocessing off for an env with arguments, and select another constructor.
        has_arguments = self._argument_texts or _read_kwargs(self.draft)
        if has_arguments and self.signature and self.signature.has_atari_preprocessing:
            self.draft.set(ATARI_KEY, "true")

    def _switch_env(self, env_id: str) -> None:
        """Select `env_id`, with the settings that it last had in the form, or else with none."""
        draft, previous_id = self.draft, self.draft.format_value(ENV_KEY)
        previous_values, is_preset_env = draft.get_values(), draft.preset.matches_env_id(env_id)
        is_same_env = env_id.strip() == previous_id or (
            is_preset_env and draft.preset.matches_env_id(previous_id)
        )
        draft.set(ENV_KEY, env_id)
        # A preset without an env has no other env's settings.
        if is_same_env or not previous_values.get(ENV_KEY):
            return
        self._previous_envs[previous_id] = (previous_values, self._argument_texts)
        values, self._argument_texts = self._previous_envs.get(env_id.strip(), ({}, {}))
        self.signature = None
        for key in _ENV_DEPENDENT_KEYS:
            draft.revert(key)
            if key in values:
                draft.set(key, values[key])
            # The draft itself drops these settings of a built-in preset.
            elif key in draft.preset.values and not (is_preset_env or draft.preset.is_builtin):
                draft.set(key, draft.get_declarations()[key].default)

    def _get_preset_kwargs(self) -> dict[str, Any]:
        preset = self.draft.preset
        if not (preset.is_builtin or preset.matches_env_id(self.draft.format_value(ENV_KEY))):
            return {}
        unedited = deepcopy(self.draft)
        unedited.revert(KWARGS_KEY)
        return _read_kwargs(unedited) or {}


def _read_kwargs(draft: ConfigDraft) -> dict[str, Any] | None:
    """Return a copy of env.kwargs, or None if it is not a valid table."""
    try:
        kwargs = draft.get_declarations()[KWARGS_KEY].parse_value(draft.get_values().get(KWARGS_KEY, {}))
    except ValueError:
        return None
    return dict(kwargs) if isinstance(kwargs, dict) else None


def _write_argument(draft: ConfigDraft, name: str, value: Any) -> None:
    """Set the argument `name`, or remove it if `value` is None."""
    kwargs = {
        key: item for key, item in ((_read_kwargs(draft) or {}) | {name: value}).items() if item is not None
    }
    draft.set(KWARGS_KEY, kwargs)
    if KWARGS_KEY not in draft.get_changed_keys():
        draft.revert(KWARGS_KEY)


def _format_passed_argument(info: ArgumentDeclaration, kwargs: dict[str, Any]) -> str:
    return format_argument(kwargs[info.name]) if info.name in kwargs else info.default_text


def _parse_field(form: ResolvedForm, info: SettingDeclaration, text: str) -> list[Any]:
    """Return the values in `text`, and add several to the grid. If it is invalid, record the problem."""
    try:
        values = parse_values(info, text)
        if len(values) > 1 and info.key == "run.seed":
            raise ValueError("takes one value. For several seeds, set seeds to their number")
        if len(values) > 1 and "." in info.name:
            raise ValueError('takes one value, because its name contains "."')
    except ValueError as error:
        form.problems.append(InputProblem(info.key, f"{info.name}: {str(error).removesuffix('.')}."))
        return []
    if len(values) > 1:
        form.grid[info.key] = values
    return values


def _find_applicable_keys(form: ResolvedForm) -> None:
    form.applicable_keys = {info.key for info in form.draft.get_applicable_settings()}
    for key, info in form.draft.get_declarations().items():
        if info.enabled_if and key not in form.applicable_keys:
            name, value = info.enabled_if
            if value in form.grid.get(f"{info.table}.{name}", ()):
                form.applicable_keys.add(key)
            elif key in form.grid:
                condition = f"{name} = {format_setting_value(value)}"
                form.problems.append(
                    InputProblem(key, f"{info.name}: its grid has no effect without {condition}.")
                )


def _resolve_launch_options(form: ResolvedForm, texts: dict[str, str]) -> None:
    values = {}
    for key, setting in LAUNCH_SETTINGS.items():
        try:
            values[key] = setting.parse_value(texts[key])
        except ValueError as error:
            form.problems.append(InputProblem(key, f"{setting.name} = {texts[key].strip()}: {error}."))
    form.seed_count, form.name = values.get(SEED_COUNT_SETTING.key, 1), values.get(NAME_SETTING.key)
    if (run_count := count_arms(form.grid) * form.seed_count) > MAX_RUNS:
        message = f"The grid has {run_count:,} runs, and the limit for a group is {MAX_RUNS:,}."
        form.problems.append(InputProblem(SEED_COUNT_SETTING.key, message))
