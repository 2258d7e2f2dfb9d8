"""`rltui resume`, `pause`, `stop` and `rm`."""

from typing import Annotated

from cyclopts import Parameter

from rltui.cli import completers, group_summary, run_summary
from rltui.cli.exit_codes import EXIT_RUN_FAILED, EXIT_SUCCESS
from rltui.cli.options import (
    DetachFlag,
    JsonFlag,
    RunOrGroupArgument,
    RunsDirOption,
    SetOption,
    YesFlag,
    parse_override_options,
)
from rltui.cli.output import (
    format_command,
    print_result,
    print_stderr,
    print_stdout,
    print_warnings,
    prompt_confirmation,
)
from rltui.cli.progress import follow_training
from rltui.errors import InputError, TrainingError
from rltui.runs.directory import RunSnapshot
from rltui.runs.store import RunStore
from rltui.sweeps.controllers import get_controller, has_stop_failed
from rltui.sweeps.deletion import apply_deletion, plan_deletions
from rltui.sweeps.directory import EntrySnapshot
from rltui.sweeps.store import find_run_or_group

_PAUSE_TIMEOUT_SECONDS = 5.0
_START_TIMEOUT_SECONDS = 60.0
_STOP_NOTICE_SECONDS = 5.0


async def resume_training(
    run: RunOrGroupArgument,
    /,
    *,
    assignments: SetOption = None,
    detach: DetachFlag = False,
    as_json: JsonFlag = False,
    runs_dir: RunsDirOption = None,
) -> int:
    entry, overrides = find_run_or_group(RunStore(runs_dir), run), parse_override_options(assignments)
    controller = get_controller(entry)
    with run_summary.suggest_fork_on_error(entry, overrides):
        await controller.resume(overrides)
    await controller.wait_until(
        lambda snapshot: all(run.status != "paused" for run in snapshot.run_snapshots), _PAUSE_TIMEOUT_SECONDS
    )
    return await follow_training(entry, detach=detach, as_json=as_json)


async def pause_training(
    run: RunOrGroupArgument, /, *, as_json: JsonFlag = False, runs_dir: RunsDirOption = None
) -> int:
    entry = find_run_or_group(RunStore(runs_dir), run)
    controller = get_controller(entry)
    controller.pause()
    await controller.wait_until(_is_pause_imminent, _START_TIMEOUT_SECONDS)
    snapshot = await controller.wait_until(lambda latest: latest.status == "paused", _PAUSE_TIMEOUT_SECONDS)
    if snapshot.status == "running":
        text = f"{entry.name} will pause when its current step ends."
    elif snapshot.status == "paused":
        text = f"{entry.name} is paused. To resume: {format_command('resume', entry)}"
    else:
        text = f"{entry.name} ended before it could pause: it is {snapshot.status}."
    print_result(text, snapshot.as_json(), as_json=as_json)
    return EXIT_SUCCESS


def _is_pause_imminent(snapshot: EntrySnapshot) -> bool:
    """A worker reads commands only once it has started. A group may start more workers until it is paused."""
    return (
        snapshot.state.phase != "starting"
        if isinstance(snapshot, RunSnapshot)
        else snapshot.status == "paused"
    )


async def stop_training(
    run: RunOrGroupArgument,
    /,
    *,
    force: Annotated[bool, Parameter(help="Stop even if unsaved steps are lost.")] = False,
    as_json: JsonFlag = False,
    runs_dir: RunsDirOption = None,
) -> int:
    snapshot = initial_snapshot = find_run_or_group(RunStore(runs_dir), run).read_snapshot()
    if initial_snapshot.is_live:
        controller = get_controller(snapshot.entry)
        controller.stop(force=force)
        snapshot = await controller.wait_until(has_stop_failed, _STOP_NOTICE_SECONDS)
        if snapshot.is_live and not has_stop_failed(snapshot):
            print_stderr(_describe_pending_stop(snapshot))
            snapshot = await controller.wait_until(has_stop_failed)
        if live_runs := [run_snapshot for run_snapshot in snapshot.run_snapshots if run_snapshot.is_live]:
            raise TrainingError("\n".join(map(run_summary.describe_failed_stop, live_runs)))
    if isinstance(snapshot, RunSnapshot):
        print_warnings(text for text in snapshot.warnings if text not in initial_snapshot.warnings)
        print_result(run_summary.format_run_outcome(snapshot), snapshot.as_json(), as_json=as_json)
        has_failed = initial_snapshot.is_live and snapshot.status != "stopped" and snapshot.state.error
        return EXIT_RUN_FAILED if has_failed else EXIT_SUCCESS
    print_result(group_summary.format_group_outcome(snapshot), snapshot.as_json(), as_json=as_json)
    return EXIT_SUCCESS


def _describe_pending_stop(snapshot: EntrySnapshot) -> str:
    if isinstance(snapshot, RunSnapshot):
        return run_summary.describe_pending_stop(snapshot)
    command = format_command("stop", snapshot.group)
    return f"Waiting for its runs to save. To discard their unsaved steps: {command} --force"


def delete_runs(
    runs: Annotated[
        list[str],
        Parameter(
            name="RUN...",
            json_list=False,
            help="The names or directory paths of runs and groups.",
            completer=completers.complete_runs_and_groups,
        ),
    ],
    /,
    *,
    yes: YesFlag = False,
    runs_dir: RunsDirOption = None,
) -> int:
    store = RunStore(runs_dir)
    deletions = plan_deletions([find_run_or_group(store, name) for name in runs])
    descriptions = ", ".join(deletion.description for deletion in deletions)
    if not (yes or prompt_confirmation(f"Permanently delete {descriptions}?")):
        raise InputError("Nothing was deleted. To skip the confirmation, add --yes.")
    for deletion in deletions:
        apply_deletion(deletion)
        print_stdout(f"Deleted {deletion.description}.")
    return EXIT_SUCCESS
