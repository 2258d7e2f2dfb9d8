"""The view model of the Setup pane, built from a draft."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from rltui.config.algorithms import ALGORITHMS
from rltui.config.draft import ALGORITHM_KEY, ConfigDraft
from rltui.config.fields import COMMON_GROUP, SettingDeclaration
from rltui.config.schema import Config
from rltui.config.value_lists import parse_values
from rltui.envs.info import EnvInfo
from rltui.errors import InputProblem
from rltui.launch.devices import describe_auto_device
from rltui.tui.form.env_arguments import ARGUMENTS_GROUP, KWARGS_KEY
from rltui.tui.form.launch_options import LAUNCH_SETTINGS, count_arms
from rltui.tui.form.state import ENV_KEY as ENV_KEY
from rltui.tui.form.state import FormState, accepts_grid
from rltui.utils.formatting import join_alternatives

PRESET_ROW_ID = "preset"
_TABLE_ORDER = ("agent", "env", "run")


@dataclass(frozen=True)
class FormField:
    info: SettingDeclaration
    text: str
    # The preset's value, if this one differs from it.
    preset_text: str | None
    problem: str
    accepts_grid: bool = False
    # Above 1 for a grid.
    value_count: int = 1

    @property
    def is_changed(self) -> bool:
        return self.preset_text is not None

    def count_values(self, text: str) -> int:
        """Validate `text` as this field's input. Raise ValueError with a message suffix."""
        if self.accepts_grid:
            return len(parse_values(self.info, text))
        self.info.parse_value(text)
        return 1

    def is_valid_text(self, text: str) -> bool:
        try:
            return bool(self.count_values(text))
        except ValueError:
            return False


@dataclass(frozen=True)
class FormModel:
    # The applicable settings, by key.
    fields: dict[str, FormField]
    # Setting keys by group, COMMON_GROUP first. ENV_KEY and ALGORITHM_KEY are in no group.
    groups: dict[str, list[str]]
    # The help text's label for the value that an edit replaced.
    original_value_label: str = "preset"
    # The remaining fields apply to a preset's form. A run's form has no preset, env or algorithm row.
    preset: str | None = None
    description: str = ""
    is_builtin: bool = False
    has_unsaved_edits: bool = False
    algorithm: str | None = None
    # Problems in the preset file that belong to no field, such as a misspelled key.
    file_problems: Sequence[str] = ()
    env: EnvInfo | None = None
    # The keys whose env or agent a child process is loading.
    loading_keys: frozenset[str] = frozenset()
    has_custom_agent_settings: bool = False
    # The reason for the device that "auto" would select.
    device_reason: str = ""
    # Whether the row of env.kwargs adds an argument, as opposed to showing the whole table.
    has_argument_rows: bool = False
    has_signature: bool = False
    arm_count: int = 1
    seed_count: int = 1
    # The config of the first arm, if the form is valid.
    config: Config | None = None
    # The estimated training time of `config`.
    duration_text: str = ""

    @property
    def run_count(self) -> int:
        return self.arm_count * self.seed_count

    def is_add_argument_row(self, row: str) -> bool:
        return row == KWARGS_KEY and self.has_argument_rows

    def is_compatible(self, algorithm: str | None) -> bool:
        return self.env is None or algorithm not in ALGORITHMS or algorithm in self.env.supported_algorithms


def build_form_model(
    state: FormState,
    env: EnvInfo | None = None,
    extra_problems: Sequence[InputProblem] = (),
    loading_keys: frozenset[str] = frozenset(),
) -> FormModel:
    """`extra_problems` are those reported by probes or by a launch."""
    draft, form = state.draft, state.resolve()
    texts, preset_texts = state.get_texts(), state.get_preset_texts()
    problems = [
        *form.problems,
        *_check_algorithm_compatibility(draft.algorithm, env),
        *(assign_to_argument(state, problem) for problem in extra_problems),
    ]
    by_key = {problem.key: problem.message for problem in reversed(problems)}
    declarations = dict(draft.get_declarations())
    hidden_keys = declarations.keys() - form.applicable_keys
    if state.signature and not state.signature.accepts_other_arguments:
        hidden_keys.add(KWARGS_KEY)
    if state.has_valid_kwargs_table:
        preset_texts.pop(KWARGS_KEY, None)
    kwargs_setting = replace(declarations.pop(KWARGS_KEY), group=ARGUMENTS_GROUP)
    settings = sorted(declarations.values(), key=lambda info: _TABLE_ORDER.index(info.table))
    fields: dict[str, FormField] = {}
    groups: dict[str, list[str]] = {COMMON_GROUP: [], ARGUMENTS_GROUP: []}
    for info in [
        *settings,
        *state.get_argument_declarations().values(),
        kwargs_setting,
        *LAUNCH_SETTINGS.values(),
    ]:
        key, text = info.key, texts[info.key]
        if key not in hidden_keys or key in by_key:
            # The message is shown beside the field, so remove its key and value prefix.
            problem = by_key.get(key, "")
            for prefix in (f"{key} = {text.strip()}: ", f"{info.name} = {text.strip()}: ", f"{info.name}: "):
                problem = problem.removeprefix(prefix)
            value_count = len(form.grid.get(key, [text]))
            fields[key] = FormField(
                info, text, preset_texts.get(key), problem, accepts_grid(key), value_count
            )
            if key not in (ENV_KEY, ALGORITHM_KEY):
                groups.setdefault(info.group, []).append(key)
    return FormModel(
        preset=get_preset_title(draft),
        description=str(draft.get_values().get("description", "")),
        is_builtin=draft.preset.is_builtin,
        has_unsaved_edits=has_unsaved_edits(state),
        algorithm=draft.algorithm,
        fields=fields,
        groups={group: keys for group, keys in groups.items() if keys},
        file_problems=[problem.message for problem in problems if problem.key not in fields],
        env=env,
        loading_keys=loading_keys,
        has_custom_agent_settings=draft.algorithm in draft.plugin_declarations,
        device_reason=describe_auto_device(form.config, env) if form.config and env else "",
        has_argument_rows=state.has_valid_kwargs_table,
        has_signature=state.signature is not None,
        arm_count=count_arms(form.grid),
        seed_count=form.seed_count,
        config=None if problems else form.config,
    )


def assign_to_argument(state: FormState, problem: InputProblem) -> InputProblem:
    """Move a constructor's error to the changed argument that it names, or the only one; else to the env."""
    if problem.key not in (ENV_KEY, KWARGS_KEY):
        return problem
    if missing_names := state.list_missing_arguments():
        return InputProblem(ENV_KEY, f"Set {', '.join(missing_names)} under {ARGUMENTS_GROUP}.")
    if problem.key == ENV_KEY:
        return problem
    declarations = state.get_argument_declarations()
    changed_keys = [key for key in state.get_changed_keys() if key in declarations]
    words = re.findall(r"\w+", problem.message.strip().rpartition("\n")[2])
    named_keys = (key for key in [*changed_keys, *declarations] if declarations[key].name in words)
    return problem._replace(key=next(named_keys, changed_keys[0] if len(changed_keys) == 1 else ENV_KEY))


def get_preset_title(draft: ConfigDraft) -> str:
    """Return the title. A user's file keeps its name on an algorithm change, as it is the save target."""
    preset = draft.preset
    if preset.is_builtin:
        return draft.base_preset_name or "defaults"
    return preset.path.parent.name if preset.path.name == "config.toml" else preset.name


def has_unsaved_edits(state: FormState) -> bool:
    draft = state.draft
    switched_algorithm = not draft.preset.is_builtin and draft.base_preset_name != draft.preset.name
    return bool(state.get_changed_keys()) or switched_algorithm


def get_validation_error(info: SettingDeclaration, text: str) -> str:
    """Return the error message for `text` as a value of the setting, or "" if it is valid."""
    try:
        info.parse_value(text)
    except ValueError as error:
        return f"{str(error).removesuffix('.')}."
    return ""


def _check_algorithm_compatibility(algorithm: str | None, env: EnvInfo | None) -> list[InputProblem]:
    if env is None or algorithm not in ALGORITHMS or algorithm in env.supported_algorithms:
        return []
    alternatives = join_alternatives(ALGORITHMS[name].title for name in env.supported_algorithms)
    spec = ALGORITHMS[algorithm]
    message = f"{spec.title} needs {spec.required_actions} actions. Try {alternatives}."
    return [InputProblem(ALGORITHM_KEY, message)]
