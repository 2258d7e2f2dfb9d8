"""`rltui set` and `check`."""

from collections.abc import Mapping
from typing import Annotated

from cyclopts import Parameter

from rltui.cli import completers
from rltui.cli.exit_codes import EXIT_SUCCESS
from rltui.cli.options import JsonFlag, PresetArgument, RunOrGroupArgument, RunsDirOption, SetOption
from rltui.cli.output import (
    format_command,
    print_json,
    print_stderr,
    print_stdout,
    print_toml,
    print_warnings,
)
from rltui.cli.run_summary import suggest_fork_on_error
from rltui.config.draft import ConfigDraft, parse_overrides
from rltui.errors import InputError
from rltui.launch.duration import describe_estimate, estimate_training_seconds
from rltui.launch.preflight import PreflightChecker
from rltui.launch.resolve import get_config_warnings
from rltui.runs import control
from rltui.runs.directory import Run
from rltui.runs.models import RunState
from rltui.runs.store import RunStore
from rltui.sweeps.control import change_group
from rltui.sweeps.controllers import RunController
from rltui.sweeps.directory import Group
from rltui.sweeps.store import find_run_or_group

_APPLY_TIMEOUT_SECONDS = 5.0


async def change_settings(
    run: RunOrGroupArgument,
    /,
    *assignments: Annotated[
        str,
        Parameter(
            name="KEY=VALUE",
            help="A setting and its new value, such as agent.learning_rate=1e-4.",
            completer=completers.complete_settings,
        ),
    ],
    set_options: Annotated[SetOption, Parameter(show=False)] = None,
    as_json: JsonFlag = False,
    runs_dir: RunsDirOption = None,
) -> int:
    entry = find_run_or_group(RunStore(runs_dir), run)
    overrides = parse_overrides([*assignments, *(set_options or ())], "rltui set")
    if not overrides:
        raise InputError(
            f"Missing KEY=VALUE. For example: {format_command('set', entry)} agent.learning_rate=1e-4"
        )
    if isinstance(entry, Group):
        lines = [f"Changed {member.name}." for member in await change_group(entry, overrides)]
    else:
        lines = await _change_run(entry, overrides)
    (print_stderr if as_json else print_stdout)(
        "\n".join(lines) or f"Nothing changed: {entry.name} already has these settings."
    )
    if as_json:
        print_json(entry.read_snapshot().as_json())
    return EXIT_SUCCESS


async def _change_run(run: Run, overrides: Mapping[str, str]) -> list[str]:
    """Apply `overrides` and return one line per change, with its step if it is applied before the timeout."""
    previous_change_count = len(run.read_state().changes)
    with suggest_fork_on_error(run, overrides):
        changes = await RunController(run).change_settings(overrides)
    state = await control.wait_for_state(
        run, lambda current: not (current.pid and current.pending_changes), _APPLY_TIMEOUT_SECONDS
    )
    if changes and not state.pending_changes:
        print_warnings(get_config_warnings(run.read_config()))
    applied_changes = {
        (change.key, str(change.before)): change for change in state.changes[previous_change_count:]
    }
    return [
        f"{applied.text} at step {applied.step:,}."
        if (applied := applied_changes.get((requested.key, str(requested.before))))
        else f"{requested.text}, {_describe_pending_change(run, state)}"
        for requested in changes
    ]


def _describe_pending_change(run: Run, state: RunState) -> str:
    if not state.is_live:
        return f"when it resumes: {format_command('resume', run)}"
    return "from its next step." if state.pid else "when it starts."


async def check_preset(
    preset: PresetArgument,
    /,
    *,
    assignments: SetOption = None,
    should_estimate_time: Annotated[
        bool, Parameter(name="--time", help="Train for a few seconds, and print how long the run would take.")
    ] = False,
    as_json: JsonFlag = False,
    runs_dir: RunsDirOption = None,
) -> int:
    config = ConfigDraft.open(preset, parse_overrides(assignments or ())).to_config()
    config, env = await PreflightChecker(RunStore(runs_dir).path).check_config(config)
    print_warnings(get_config_warnings(config))
    if as_json:
        print_json(config.to_tables())
    else:
        print_toml(config.to_toml())
    if should_estimate_time:
        print_stderr(describe_estimate(await estimate_training_seconds(config, env)))
    return EXIT_SUCCESS
