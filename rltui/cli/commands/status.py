"""`rltui runs` and `show`.

Imports are deferred: if pydantic is loaded, Cyclopts validates with it, which is slow.
"""

from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from rltui.cli.exit_codes import EXIT_SUCCESS
from rltui.cli.options import JsonFlag, RunOrGroupArgument, RunsDirOption
from rltui.cli.output import (
    format_table,
    print_json,
    print_stderr,
    print_stdout,
    print_table,
)
from rltui.utils.formatting import format_count, format_duration, format_number

if TYPE_CHECKING:
    from rltui.runs.directory import RunSnapshot
    from rltui.sweeps.directory import GroupSnapshot


def print_runs(
    group: Annotated[str | None, Parameter(help="List only this group's runs.")] = None,
    /,
    *,
    groups: Annotated[bool, Parameter(help="List only the groups.")] = False,
    as_json: JsonFlag = False,
    runs_dir: RunsDirOption = None,
) -> int:
    from rltui.runs.store import RunStore
    from rltui.sweeps.store import find_group, list_groups

    store, problems = RunStore(runs_dir), []
    if group is None:
        snapshots, unreadable_runs = store.list_runs()
        group_snapshots, unreadable_groups = list_groups(store, snapshots)
        problems = [*unreadable_runs.values(), *unreadable_groups.values()]
    else:
        group_snapshots = [find_group(store, group).read_snapshot()]
        snapshots = group_snapshots[0].run_snapshots
    if as_json:
        print_json([snapshot.as_json() for snapshot in (group_snapshots if groups else snapshots)])
    elif (snapshots and not groups) or group_snapshots:
        tables = [_format_run_table(snapshots)] if snapshots and not groups else []
        tables += [_format_group_table(group_snapshots)] if group_snapshots else []
        print("\n\n".join("\n".join(lines) for lines in tables))
    elif not problems:
        noun, option = ("groups", " --seeds 5") if groups else ("runs", "")
        print_stdout(f"There are no {noun} in {store.path}. Start one with: rltui train cartpole-a2c{option}")
    for problem in problems:
        print_stderr(problem)
    return EXIT_SUCCESS


def show_run(run: RunOrGroupArgument, /, *, as_json: JsonFlag = False, runs_dir: RunsDirOption = None) -> int:
    from rltui.cli import group_summary, run_summary
    from rltui.runs.store import RunStore
    from rltui.sweeps.directory import GroupSnapshot
    from rltui.sweeps.store import find_run_or_group

    snapshot = find_run_or_group(RunStore(runs_dir), run).read_snapshot()
    if as_json:
        print_json(snapshot.as_json())
    elif isinstance(snapshot, GroupSnapshot):
        outcome = group_summary.format_group_outcome(snapshot)
        print_stdout("\n".join([outcome, *snapshot.warnings, *group_summary.format_failures(snapshot)]))
    else:
        first_row, *other_rows = run_summary.build_detail_rows(snapshot)
        print_table(first_row, other_rows)
        if snapshot.state.error:
            print_stdout(f"\n{run_summary.format_failure(snapshot.state)}")
    return EXIT_SUCCESS


def _format_run_table(snapshots: list[RunSnapshot]) -> list[str]:
    rows = []
    for snapshot in snapshots:
        record, state = snapshot.record, snapshot.state
        solved = "-" if state.solved_at_step is None else format_count(state.solved_at_step)
        metrics = [
            format_count(state.steps),
            format_duration(state.seconds),
            format_number(state.best_eval_return),
        ]
        rows.append(
            [snapshot.run.name, state.status, record.algorithm, record.env.id, record.seed, *metrics, solved]
        )
    numeric_columns = ["seed", "steps", "time", "best", "solved"]
    return format_table(["run", "status", "algorithm", "env", *numeric_columns], rows, numeric_columns)


def _format_group_table(snapshots: list[GroupSnapshot]) -> list[str]:
    rows = []
    for snapshot in snapshots:
        record, progress_text = snapshot.record, f"{snapshot.done_run_count}/{snapshot.total_run_count}"
        summary = record.description or record.study.question
        rows.append([snapshot.group.name, snapshot.status, record.kind, progress_text, summary[:60]])
    return format_table(["group", "status", "kind", "done", "description"], rows, ["done"])
