"""`rltui eval`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rltui.cli.exit_codes import EXIT_SUCCESS
from rltui.cli.options import (
    CsvPathOption,
    IntegerOption,
    JsonFlag,
    RunOrGroupArgument,
    RunsDirOption,
    SetOption,
)
from rltui.cli.output import print_result, print_stderr, print_warnings
from rltui.config.draft import parse_overrides
from rltui.errors import InputError
from rltui.evaluation.report import MAX_EVAL_EPISODES, format_evaluation_result
from rltui.export.destinations import check_destination, is_stdout
from rltui.processes.rpc import build_task_context, call_task
from rltui.runs.directory import RunSnapshot
from rltui.runs.store import RunStore
from rltui.sweeps.batch import map_runs, select_runs
from rltui.sweeps.store import find_run_or_group


async def evaluate_run(
    run: RunOrGroupArgument,
    /,
    *,
    episodes: IntegerOption = 100,
    seed: IntegerOption = 0,
    last: bool = False,
    sample: bool = False,
    baseline: str | None = None,
    assignments: SetOption = None,
    output: CsvPathOption = None,
    as_json: JsonFlag = False,
    runs_dir: RunsDirOption = None,
) -> int:
    """
    Parameters
    ----------
    episodes
        The number of episodes.
    seed
        Seeds the episodes. With the same seed, every run and baseline gets the same episodes.
    last
        Evaluate the current policy instead of the best one.
    sample
        Sample actions instead of taking the greedy action.
    baseline
        Evaluate a baseline instead: random, or a module:function that maps an observation to an action.
        Its mean return is stored in the run, and `rltui compare` shows it.
    output
        Also write a CSV file with a row for each episode. A group's runs share it.
    """
    if not 1 <= episodes <= MAX_EVAL_EPISODES or seed < 0:
        raise InputError(f"--episodes must be from 1 to {MAX_EVAL_EPISODES:,}, and --seed at least 0.")
    if baseline == "":
        raise InputError('--baseline takes "random", or a function as module:function.')
    if baseline and (last or sample):
        raise InputError("--last and --sample apply to the run's policy, not to a baseline.")
    if output:
        if is_stdout(output):
            raise InputError("--output takes a file: stdout is used for the summary.")
        check_destination(output)
    entry = find_run_or_group(RunStore(runs_dir), run).read_snapshot()
    options = {"episodes": episodes, "seed": seed, "last": last, "sample": sample, "baseline": baseline}
    overrides = parse_overrides(assignments or ())

    async def evaluate_snapshot(snapshot: RunSnapshot) -> Any:
        context = build_task_context(snapshot)
        return await call_task("evaluate_saved_policy", **context, overrides=overrides, **options)

    if isinstance(entry, RunSnapshot):
        result = await evaluate_snapshot(entry)
        _write_episodes(output, result.pop("rows"))
        print_warnings(result["warnings"])
        print_result(format_evaluation_result(result), result, as_json=as_json)
        return EXIT_SUCCESS

    # Deferred: the summary needs NumPy.
    from rltui.cli.group_evaluation import format_group_evaluation

    runs, warnings = select_runs(entry, needs_policy=not baseline, last=last)
    print_stderr(f"Evaluating {len(runs):,} run{'s' * (len(runs) > 1)} of {entry.group.name}.")
    print_warnings(warnings)
    results = await map_runs(runs, evaluate_snapshot)
    rows: list[dict[str, float | str]] = []
    for labeled_run, result in zip(runs, results, strict=True):
        result |= {"run_seed": labeled_run.seed, "arm": labeled_run.arm}
        rows += (
            labeled_run.labels | {"episode_seed" if name == "seed" else name: row[name] for name in row}
            for row in result.pop("rows")
        )
        print_warnings(f"{result['run']}: {warning}" for warning in result["warnings"])
    _write_episodes(output, rows)
    print_result(format_group_evaluation(entry, results), results, as_json=as_json)
    return EXIT_SUCCESS


def _write_episodes(path: Path | None, rows: Sequence[Mapping[str, float | str]]) -> None:
    if path:
        # Deferred: writing CSV needs NumPy.
        from rltui.export.csv import write_records

        if path.is_file():
            print_stderr(f"Replacing {path}.")
        write_records(path, rows)
