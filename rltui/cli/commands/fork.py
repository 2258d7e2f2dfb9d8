"""`rltui fork`."""

from contextlib import nullcontext
from typing import Annotated, Literal

from cyclopts import Parameter

from rltui.cli.exit_codes import EXIT_SUCCESS
from rltui.cli.options import (
    DetachFlag,
    JsonFlag,
    NameOption,
    RunArgument,
    RunsDirOption,
    RunSeedOption,
    SetOption,
    SlurmArguments,
    parse_override_options,
)
from rltui.cli.output import print_result, print_stderr, print_stdout
from rltui.processes.prewarmed_worker import PrewarmedWorker


async def fork_run(
    run: RunArgument,
    /,
    *,
    assignments: SetOption = None,
    origin: Annotated[
        Literal["latest", "best", "start"] | None,
        Parameter(
            name="--from",
            help="The parent's checkpoint, or start for new weights. Default: latest, or start if a hint "
            "recommends new weights.",
        ),
    ] = None,
    seed: RunSeedOption = None,
    name: NameOption = None,
    check: Annotated[
        bool, Parameter(help="Print what the fork would inherit, without launching it.")
    ] = False,
    detach: DetachFlag = False,
    as_json: JsonFlag = False,
    runs_dir: RunsDirOption = None,
    slurm: SlurmArguments | None = None,
) -> int:
    slurm_options = slurm.parse_options() if slurm else None
    # Start the worker before the other imports, because importing torch dominates startup time.
    with nullcontext() if check or slurm_options else PrewarmedWorker() as prewarmed_worker:
        from rltui.cli import run_summary
        from rltui.cli.progress import follow_training
        from rltui.forks import create
        from rltui.runs.store import RunStore

        store = RunStore(runs_dir)
        parent, overrides = store.find(run), parse_override_options(assignments, seed)
        with run_summary.suggest_fork_on_error(parent, overrides):
            if check:
                planned_parent = (await create.plan_fork(parent, store, overrides, origin)).parent
                summary = run_summary.format_fork_summary(planned_parent)
                print_result(summary, planned_parent.model_dump(mode="json"), as_json=as_json)
                return EXIT_SUCCESS
            if slurm_options:
                forked_run = await create.submit_fork(
                    parent, store, overrides, slurm_options, origin=origin, name=name
                )
            else:
                forked_run = await create.fork_run(
                    parent, store, overrides, origin=origin, name=name, prewarmed_worker=prewarmed_worker
                )
    if parent_record := forked_run.read_record().parent:
        (print_stderr if as_json else print_stdout)(run_summary.format_fork_summary(parent_record))
    return await follow_training(forked_run, detach=detach, as_json=as_json)
