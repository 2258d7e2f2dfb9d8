"""Changing a run's settings.

Each request is a numbered file that is never removed. The worker applies them in order, and its checkpoint
stores the count of applied requests, so a crash cannot lose one.
"""

import socket
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rltui.config.algorithms import ALGORITHMS
from rltui.config.fields import ChangePolicy, SettingDeclaration
from rltui.config.overrides import apply_overrides, get_changed_keys
from rltui.config.parsing import format_setting_value
from rltui.config.schema import Config
from rltui.config.validation import SettingDeclarations, get_setting_declarations
from rltui.errors import InputError, InputProblem
from rltui.launch.devices import select_device
from rltui.launch.preflight import check_agent, probe_agent
from rltui.launch.resolve import isolate_envs, resolve_config
from rltui.runs.control import wrap_run_errors
from rltui.runs.directory import Run, RunSnapshot, get_module_directories
from rltui.runs.lock import FileLock
from rltui.runs.models import ChangeRequest, ForkOrigin, RunState, SettingChange
from rltui.utils.files import DIRECTORY_MODE, write_atomically

_LOCK_TIMEOUT_SECONDS = 30


class ForkRequiredError(InputError):
    """The requested change is invalid for this run, but valid for a fork of it from `origin`."""

    def __init__(self, *problems: InputProblem | str, origin: ForkOrigin | None = None) -> None:
        super().__init__(*problems)
        self.origin = origin


def read_current_values(run: Run, state: RunState | None = None) -> dict[str, Any]:
    """Return the stored settings, updated with the changes that the worker has not applied yet."""
    # Read the state before the config, so that a change applied between the two reads is not missed.
    pending = (state or run.read_state()).pending_changes
    return run.read_config().to_flat_dict() | {change.key: change.after for change in pending}


async def load_run_declarations(run: Run) -> dict[str, SettingDeclaration]:
    """Return the declarations by dotted key. A user's agent is imported in a child process."""
    snapshot = run.read_snapshot()
    return get_run_declarations(snapshot, await load_plugin_declarations(snapshot))


def get_run_declarations(
    snapshot: RunSnapshot, plugin_declarations: SettingDeclarations | None
) -> dict[str, SettingDeclaration]:
    """A live setting that the run's agent does not read while it trains can only change in a fork."""
    declarations = get_setting_declarations(snapshot.record.algorithm, plugin_declarations)
    unread_keys = (key for key in snapshot.state.unread_settings if key in declarations)
    return declarations | {key: replace(declarations[key], change="fork") for key in unread_keys}


async def load_plugin_declarations(snapshot: RunSnapshot) -> SettingDeclarations | None:
    algorithm = snapshot.record.algorithm
    return None if algorithm in ALGORITHMS else await probe_agent(algorithm, get_module_directories(snapshot))


async def change_settings(run: Run, overrides: Mapping[str, Any]) -> list[SettingChange]:
    """Request `overrides`, and return the resulting changes. An ended run applies them on resume."""
    snapshot = run.read_snapshot()
    with wrap_run_errors(run):
        run.requests_directory.mkdir(DIRECTORY_MODE, exist_ok=True)
    plugin_declarations = await load_plugin_declarations(snapshot)
    # Repeats only if another process wrote the same request number first.
    while True:
        state = run.read_state()
        request_number = state.requests_taken + len(run.read_requests(state.requests_taken)) + 1
        before = read_current_values(run)
        config = validate_overrides(
            RunSnapshot(run, snapshot.record, state), before, overrides, plugin_declarations
        )
        if state.status == "finished":
            raise ForkRequiredError(
                f"{run.name} has finished. Resume it with a larger run.total_steps, or fork it."
            )
        if plugin_declarations:
            await check_agent(config.replace_settings("run", device="cpu"), get_module_directories(snapshot))
        is_local = state.host == socket.gethostname() and not state.job
        resolve_config(config, snapshot.record.env, run.path, is_local=is_local)
        changes = compute_changes(before, config.to_flat_dict())
        if not changes or write_change_request(run, changes, request_number):
            return changes


def validate_overrides(
    snapshot: RunSnapshot,
    before: Mapping[str, Any],
    overrides: Mapping[str, Any],
    plugin_declarations: SettingDeclarations | None,
) -> Config:
    """Return `before` with `overrides` applied. Raise InputError if the run's state forbids them."""
    state = snapshot.state
    completed_steps = state.steps if state.is_live else state.checkpoint_step or 0
    config = apply_overrides(
        before,
        overrides,
        has_started=bool(completed_steps or state.pid),
        plugin_declarations=plugin_declarations,
    )
    config = isolate_envs(config, snapshot.record.env)
    # The worker uses the stored device as is, so resolve "auto" here.
    if config.run.device == "auto":
        device = "cpu" if state.job else select_device(config, snapshot.record.env)
        config = config.replace_settings("run", device=device)
    after, declarations = config.to_flat_dict(), get_run_declarations(snapshot, plugin_declarations)
    keys = get_changed_keys(before, after)
    if "agent.algorithm" in keys:
        keys = ["agent.algorithm"]
    change_policies: dict[str, ChangePolicy] = {
        key: declarations[key].change if key in declarations else "fork" for key in keys
    }
    if immutable_keys := _filter_keys_by_policy(change_policies, "fork", "never"):
        reasons = dict.fromkeys(state.unread_settings, ": the agent does not read it after __init__")
        problems = (
            InputProblem(key, f"{key} cannot change after a run has started{reasons.get(key, '')}.")
            for key in immutable_keys
        )
        raise ForkRequiredError(*problems, origin="start" if "never" in change_policies.values() else None)
    if state.is_live and (resume_only_keys := _filter_keys_by_policy(change_policies, "resume")):
        advice = f"Stop {snapshot.run.name} first."
        raise InputError(
            *(InputProblem(key, f"{key} cannot change while training. {advice}") for key in resume_only_keys)
        )
    for key in keys:
        condition = declarations[key].enabled_if
        if condition and condition[1] is not None and not declarations[key].is_applicable(after):
            message = (
                f"{key} has no effect unless agent.{condition[0]} = {format_setting_value(condition[1])}."
            )
            raise InputError(InputProblem(key, message))
    if "run.total_steps" in keys:
        require_remaining_steps(config, completed_steps)
    return config


def require_remaining_steps(config: Config, completed_steps: int) -> None:
    if config.run.total_steps <= completed_steps:
        message = f"run.total_steps must be above the {completed_steps:,} steps already trained."
        raise InputError(InputProblem("run.total_steps", message))


def compute_changes(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[SettingChange]:
    return [
        SettingChange(key=key, before=before[key], after=after[key])
        for key in get_changed_keys(before, after)
    ]


def write_change_request(run: Run, changes: list[SettingChange], expected_number: int | None = None) -> bool:
    """Write validated `changes` as the next request. Return False if its number is not `expected_number`."""
    with wrap_run_errors(run):
        run.requests_directory.mkdir(DIRECTORY_MODE, exist_ok=True)
        lock = FileLock.try_acquire(run.requests_directory / "lock", _LOCK_TIMEOUT_SECONDS)
        if lock is None:
            raise InputError(f"Cannot change {run.name}: another process holds the lock on its changes.")
        with lock:
            number = expected_number or len(run.read_requests(0)) + 1
            if run.has_request(number):
                return False
            write_atomically(run.get_request_path(number), ChangeRequest(changes=changes).model_dump_json())
    return True


def _filter_keys_by_policy(
    change_policies: Mapping[str, ChangePolicy], *accepted_policies: ChangePolicy
) -> list[str]:
    return [key for key, policy in change_policies.items() if policy in accepted_policies]
