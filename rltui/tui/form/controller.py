"""The main screen's form: it edits, opens and saves a draft, and probes the env and agent that it names."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from textual import getters, on, work

from rltui.config.algorithms import ALGORITHMS
from rltui.config.draft import ALGORITHM_KEY, KWARG_PREFIX, ConfigDraft, build_train_command
from rltui.config.env_keys import ENV_IDENTITY_KEYS
from rltui.config.presets import ZOO_SUFFIXES
from rltui.config.schema import Config, EnvSettings
from rltui.config.validation import build_config
from rltui.envs.info import EnvInfo
from rltui.errors import InputError, InputProblem
from rltui.runs.directory import Run, RunSnapshot
from rltui.runs.store import RunStore
from rltui.tui.base_app import BaseApp
from rltui.tui.dialogs.base import ConfirmDialog, DialogButton, TextDialog
from rltui.tui.dialogs.picker import PickerDialog
from rltui.tui.dialogs.providers import (
    FILE_SEARCH_PLACEHOLDER,
    FileSearch,
    list_preset_choices,
    search_algorithms,
)
from rltui.tui.form import probes
from rltui.tui.form.duration_estimate import DurationEstimator
from rltui.tui.form.env_arguments import KWARGS_KEY
from rltui.tui.form.launch_options import LAUNCH_SETTINGS, NAME_SETTING, LaunchRequest
from rltui.tui.form.model import (
    ENV_KEY,
    PRESET_ROW_ID,
    assign_to_argument,
    build_form_model,
    get_preset_title,
    has_unsaved_edits,
)
from rltui.tui.form.pane import SetupPane
from rltui.tui.form.preset_files import save_preset, save_preset_as
from rltui.tui.form.setting_list import SettingChanged, SettingList
from rltui.tui.form.state import FormState
from rltui.tui.form.value_dialogs import prompt_for_argument, prompt_for_value
from rltui.tui.formatting import MUTED_STYLE, format_pane_title, make_content
from rltui.tui.workers import notify_errors

WRAPPERS_KEY = "env.wrappers"

_SAVE_BUTTON = DialogButton("s", "Save")
_CLIPBOARD_NOTE = (
    "\n\nCopied to the terminal's clipboard. If that failed, hold shift and select the text here. "
    "tmux requires: set -g set-clipboard on"
)


class PresetForm(SetupPane):
    app = getters.app(BaseApp)

    def __init__(self, draft: ConfigDraft, store: RunStore) -> None:
        self._state = FormState(draft)
        super().__init__(build_form_model(self._state), format_pane_title(1, "Setup"))
        self._env: EnvInfo | None = None
        # Keys whose values the user entered or trained with. Only code named by these keys may run.
        self._trusted_keys: set[str] = set()
        self._probes = probes.ProbeRunner(self, self._update_model)
        self._estimator = DurationEstimator(self, store, self._update_model)
        self._is_estimating_enabled = False
        # The settings that `_state.signature` was loaded for.
        self._signature_settings: EnvSettings | None = None
        self._launch_problems: list[InputProblem] = []
        # The keys edited while `_edited_run` was displayed. The user may expect these edits to apply to it.
        self._edited_run: Run | None = None
        self._keys_edited_for_run: set[str] = set()

    @property
    def draft(self) -> ConfigDraft:
        return self._state.draft

    @on(SettingChanged)
    def _set_setting(self, message: SettingChanged) -> None:
        self.set_value(message.key, message.text)

    @on(SettingList.Reverted)
    def _revert_setting(self, message: SettingList.Reverted) -> None:
        self.revert_key(message.key)

    @on(SettingList.DialogRequested)
    def _open_dialog(self, message: SettingList.DialogRequested) -> None:
        if message.row_id == PRESET_ROW_ID:
            self.open_preset()
        else:
            self.open_value_dialog(message.row_id)

    def set_value(self, key: str, text: str) -> None:
        self._apply_edit(key, partial(self._state.set_text, key, text))
        self._trusted_keys.add(key)
        self._handle_edit([key])

    def revert_key(self, key: str) -> None:
        if key in LAUNCH_SETTINGS or key in self._state.get_changed_keys():
            self._apply_edit(key, partial(self._state.revert, key))
            self._trusted_keys.discard(key)
            self._handle_edit([key])

    @work
    async def revert_all(self) -> None:
        changed = self._state.get_changed_keys()
        text = f"Revert {', '.join(changed)} to the preset's values?"
        if not changed:
            self.notify("No setting differs from the preset.")
        elif await self.app.push_screen_wait(ConfirmDialog("Revert all", text, DialogButton("y", "Revert"))):
            self._state.revert_all()
            self._trusted_keys -= {*changed, *[WRAPPERS_KEY] * (ENV_KEY in changed)}
            self._handle_edit(changed)

    def _apply_edit(self, key: str, edit: Callable[[], None]) -> None:
        """Call `edit`. If it selects another env, report the settings that stay with the previous one."""
        before = self._state.get_texts()
        edit()
        if key != ENV_KEY:
            return
        after = self._state.get_texts()
        # Selecting the env again reloads its parameters.
        self._signature_settings = None
        if before[WRAPPERS_KEY] != after[WRAPPERS_KEY]:
            self._trusted_keys.discard(WRAPPERS_KEY)
        labels = {KWARGS_KEY: "arguments", WRAPPERS_KEY: "wrappers"}
        if names := [
            label for name, label in labels.items() if after[name] != before[name] not in ("{}", "[]")
        ]:
            self.notify(f"The {' and '.join(names)} of {before[ENV_KEY]} return if you select it again.")

    @work
    async def open_value_dialog(self, key: str) -> None:
        """Prompt for the value of `key` in a dialog, and apply it."""
        self._focus_row(key)
        model, placeholder = self.setting_list.model, "Search, or type module:Class"
        if key == ENV_KEY:
            from rltui.tui.dialogs.env_picker import EnvPicker  # Deferred: the first paint does not need it.

            text = await self.app.push_screen_wait(EnvPicker(self.draft.format_value(key)))
        elif key == ALGORITHM_KEY:
            agents = {*self.draft.plugin_declarations, model.algorithm} - ALGORITHMS.keys()
            search = partial(search_algorithms, model, sorted(filter(None, agents)))
            picker = PickerDialog("Algorithm", placeholder, search, model.algorithm or "")
            text = await self.app.push_screen_wait(picker)
        elif model.is_add_argument_row(key):
            key, text = await prompt_for_argument(self.app) or (key, None)
        else:
            text = await prompt_for_value(self.app, model.fields[key])
        if text is not None:
            self.set_value(key, text)
            self._focus_row(key)

    @work
    async def open_preset(self) -> None:
        search = FileSearch(list_preset_choices, "preset", (".toml", *ZOO_SUFFIXES))
        picker = PickerDialog("Open preset", FILE_SEARCH_PLACEHOLDER, search, str(self.draft.preset.path))
        path = await self.app.push_screen_wait(picker)
        if path and path.endswith(ZOO_SUFFIXES):
            from rltui.tui.form.zoo_import import import_zoo_file  # Deferred: few users need it.

            path = await import_zoo_file(self.app, Path(path))
        if path:
            await self.load_draft(partial(ConfigDraft.open, path))

    async def load_draft(self, read_draft: Callable[[], ConfigDraft]) -> bool:
        """Replace the draft with `read_draft()`. Return False if that fails or the user cancels."""
        with notify_errors(self.app, "Not opened", timeout=10):
            # Read before the prompt, so an invalid file discards no edits, and after: saving may change it.
            async with self.app.key_queue.pause_dispatch():
                draft = await asyncio.to_thread(read_draft)
            if has_unsaved_edits(self._state):
                if not await self.confirm_discard_edits(DialogButton("y", "Discard")):
                    return False
                async with self.app.key_queue.pause_dispatch():
                    draft = await asyncio.to_thread(read_draft)
            self._state.replace_draft(draft)
            self._launch_problems = []
            self._trusted_keys.clear()
            self._probes.clear_probe(ALGORITHM_KEY)
            self.probe_env()
            self._focus_row(PRESET_ROW_ID)
            return True
        return False

    async def save(self, *, prompt_for_path: bool = False) -> bool:
        if self.validate_form("Not saved", "A preset") is None:
            return False
        is_saved = await (save_preset_as if prompt_for_path else save_preset)(self.app, self.draft)
        self._update_model()
        return is_saved

    async def confirm_discard_edits(self, discard_button: DialogButton) -> bool:
        """Prompt to save or discard any unsaved edits, and return whether to proceed."""
        if not has_unsaved_edits(self._state):
            return True
        names = ", ".join(key.rpartition(".")[2] for key in self._state.get_changed_keys())
        text = f"{get_preset_title(self.draft)} has unsaved edits to {names or 'the algorithm'}."
        button = await self.app.push_screen_wait(
            ConfirmDialog("Unsaved edits", text, _SAVE_BUTTON, discard_button)
        )
        return await self.save() if button == _SAVE_BUTTON else button is not None

    def copy_command(self) -> None:
        if request := self.validate_form("Not copied", "A command"):
            command = build_train_command(self.draft, request.seed_count, request.name)
            self.app.copy_to_clipboard(command)
            text = make_content(command) + make_content(_CLIPBOARD_NOTE, MUTED_STYLE)
            self.app.push_screen(TextDialog("Command line", text))

    def validate_form(self, error_title: str, single_config_target: str = "") -> LaunchRequest | None:
        """Return the form's values, or show the first problem under `error_title`, select it and return None.

        A grid is a problem if there is a `single_config_target`, such as "A preset".
        """
        form = self._state.resolve()
        for key, values in form.grid.items() if single_config_target else ():
            message = (
                f"{single_config_target} takes one value for {key}, not {len(values)}. t trains the grid."
            )
            form.problems.append(InputProblem(key, message))
        try:
            return form.to_launch_request()
        except InputError as error:
            first, *others = error.problems
            suffix = f" And {len(others)} more." if others else ""
            self.notify(first.message + suffix, title=error_title, severity="error")
            self._focus_row(first.key)
            return None

    @property
    def launch_name(self) -> str | None:
        return self._state.resolve().name

    def clear_launch_name(self) -> None:
        """A name applies to one launch."""
        self._state.revert(NAME_SETTING.key)
        self._update_model()

    def show_problems(self, problems: list[InputProblem]) -> None:
        """Mark the fields that failed validation at launch, until the next edit."""
        assigned = (assign_to_argument(self._state, problem) for problem in problems)
        self._launch_problems = [
            problem for problem in assigned if problem.key in self.setting_list.model.fields
        ]
        self._update_model()
        if self._launch_problems:
            self._focus_row(self._launch_problems[0].key)

    def mark_config_launched(self, config: Config) -> None:
        """Allow probing of the env and the agent in `config`, since the launch has run their code."""
        self._launch_problems = []
        env = self._build_env_settings()
        if env and (env.id, env.wrappers) == (config.env.id, config.env.wrappers):
            self._trusted_keys.update(ENV_IDENTITY_KEYS)
            if self._env is None:
                self.probe_env()
        algorithm = self.draft.algorithm
        if algorithm == config.agent.algorithm and algorithm not in self.draft.plugin_declarations:
            self._probe_agent()
        self._update_model()

    def matches_run(self, snapshot: RunSnapshot) -> bool:
        """Return whether the draft has the same algorithm and env as the run."""
        env_id = self._env.id if self._env else self.draft.format_value(ENV_KEY)
        return (self.draft.algorithm, env_id) == (snapshot.record.algorithm, snapshot.record.env.id)

    def record_run_edit(self, snapshot: RunSnapshot, key: str) -> None:
        """Record that `key` was edited while the run was displayed, for `get_run_edits`."""
        if key.startswith("agent.") and self.matches_run(snapshot) and key not in self._state.resolve().grid:
            if self._edited_run != snapshot.run:
                self._edited_run, self._keys_edited_for_run = snapshot.run, set()
                if snapshot.is_live:
                    self.notify(
                        f"This edit applies to the next run. Press v to apply it to {snapshot.run.name}."
                    )
            self._keys_edited_for_run.add(key)

    def get_run_edits(self, snapshot: RunSnapshot) -> dict[str, str]:
        if self._edited_run != snapshot.run or not self.matches_run(snapshot):
            return {}
        keys = (
            self._keys_edited_for_run & self.draft.get_declarations().keys()
        ) - self._state.resolve().grid.keys()
        return {key: self.draft.format_value(key) for key in sorted(keys)}

    def apply_run_edits(self, snapshot: RunSnapshot, edits: Mapping[str, str]) -> None:
        """Copy a matching run's `edits` to the draft, so that saving or training again includes them."""
        if edits and self.matches_run(snapshot):
            self.draft.update(edits)
            self._handle_edit(list(edits))

    def _update_model(self) -> None:
        problems = [*self._probes.problems, *self._launch_problems]
        model = build_form_model(self._state, self._env, problems, self._probes.loading_keys)
        self.show_form(replace(model, duration_text=self._estimator.get_text(model.config)))
        self.set_estimating_enabled(self._is_estimating_enabled)

    def set_estimating_enabled(self, is_enabled: bool) -> None:
        """Allow or cancel the measurement of the form's training time, which uses the CPU or the GPU."""
        self._is_estimating_enabled, model = is_enabled, self.setting_list.model
        self._estimator.request_estimate(model.config if is_enabled else None, model.env)

    def probe_env(self) -> None:
        """Probe the env's spaces and parameters, unless that runs code whose key is not trusted."""
        self._env = None
        self._probes.clear_probe(ENV_KEY)
        self._probes.clear_probe(KWARGS_KEY)
        env = self._build_env_settings()
        if env is not None and (":" not in env.id or ENV_KEY in self._trusted_keys):
            if not env.wrappers or WRAPPERS_KEY in self._trusted_keys:
                self._probes.start_probe(ENV_KEY, partial(self._load_env, env))
            else:
                self._probe_signature(env)
        self._update_model()

    def _handle_edit(self, keys: list[str]) -> None:
        self._launch_problems = []
        if ALGORITHM_KEY in keys:
            self._probe_agent()
        if any(key in ENV_IDENTITY_KEYS or key.startswith(KWARG_PREFIX) for key in keys):
            self.probe_env()
        else:
            self._update_model()

    def _focus_row(self, key: str) -> None:
        self.setting_list.select_row(key if key in self.setting_list.model.fields else PRESET_ROW_ID)
        if self.screen.maximized is not self:
            self.screen.maximized = None
        self.setting_list.focus()

    def _build_env_settings(self) -> EnvSettings | None:
        """Return the env settings, or None if they are invalid. Other settings are not validated."""
        values = {
            key: value
            for key, value in self._state.resolve().draft.get_values().items()
            if key in ENV_IDENTITY_KEYS
        }
        with suppress(InputError):
            return build_config({**values, ALGORITHM_KEY: next(iter(ALGORITHMS))}).env
        return None

    def _probe_agent(self) -> None:
        self._probes.clear_probe(ALGORITHM_KEY)
        if (algorithm := self.draft.algorithm) and algorithm not in ALGORITHMS:
            self._probes.start_probe(ALGORITHM_KEY, partial(self._load_agent, algorithm))

    def _probe_signature(self, env: EnvSettings) -> None:
        # With "auto", ALE's ids have another constructor if there are arguments or wrappers.
        is_unwrapped_atari = env.id.casefold().startswith("ale/") and not (env.kwargs or env.wrappers)
        settings = EnvSettings(
            id=env.id,
            atari_preprocessing=is_unwrapped_atari
            if env.atari_preprocessing is None
            else env.atari_preprocessing,
        )
        if self._state.signature is None or settings != self._signature_settings:
            self._probes.start_probe(KWARGS_KEY, partial(self._load_signature, settings))

    async def _load_env(self, env: EnvSettings) -> None:
        # One after the other, so that they do not compete for a core. An env that fails has parameters too.
        try:
            self._env = await probes.probe_env(env)
        except InputError:
            self._probe_signature(env)
            raise
        self._probe_signature(env)

    async def _load_signature(self, settings: EnvSettings) -> None:
        # The env's own probe reports a failed import.
        with suppress(InputError, OSError):
            self._state.signature = await probes.probe_signature(settings)
            self._signature_settings = settings

    async def _load_agent(self, algorithm: str) -> None:
        from rltui.launch.preflight import probe_agent  # Deferred: the first paint does not need it.

        self.draft.plugin_declarations[algorithm] = await probe_agent(algorithm)
