"""`rltui sweep`, `sweeps` and `save`."""

from typing import Annotated

from cyclopts import Parameter

from rltui.cli import group_summary
from rltui.cli.exit_codes import EXIT_SUCCESS
from rltui.cli.options import (
    DetachFlag,
    JsonFlag,
    NameOption,
    RunsDirOption,
    SeedCountOption,
    SetOption,
    SlurmArguments,
    UnusedRunsDirOption,
    YesFlag,
    parse_override_options,
    parse_seeds_option,
)
from rltui.cli.output import (
    confirm_preset_path,
    print_json,
    print_result,
    print_stderr,
    print_stdout,
    print_table,
)
from rltui.cli.progress import follow_training
from rltui.runs.store import RunStore
from rltui.sweeps.launch import check_sweep, launch_sweep
from rltui.sweeps.parser import list_sweeps
from rltui.sweeps.presets import build_preset_draft
from rltui.sweeps.store import find_group


async def run_sweep(
    file: Annotated[str, Parameter(help="A sweep's name, or the path of a sweep file.")],
    /,
    *,
    assignments: SetOption = None,
    seeds: SeedCountOption = None,
    name: NameOption = None,
    check: Annotated[
        bool, Parameter(help="Validate the file and print its runs, without launching them.")
    ] = False,
    detach: DetachFlag = False,
    as_json: JsonFlag = False,
    runs_dir: RunsDirOption = None,
    slurm: SlurmArguments | None = None,
) -> int:
    store = RunStore(runs_dir)
    overrides, seed_count = parse_override_options(assignments), parse_seeds_option(seeds)
    slurm_options = slurm.parse_options() if slurm else None
    if check:
        spec = await check_sweep(file, store, overrides=overrides, seed_count=seed_count, slurm=slurm_options)
        print_result(group_summary.format_sweep_plan(spec), spec.as_json(), as_json=as_json)
        return EXIT_SUCCESS
    group = await launch_sweep(
        file, store, overrides=overrides, seed_count=seed_count, name=name, slurm=slurm_options
    )
    if notes := group_summary.format_study_notes(group.read_snapshot().record.study):
        print_stderr("\n".join(notes))
    return await follow_training(group, detach=detach, as_json=as_json)


def print_sweeps(*, as_json: JsonFlag = False, runs_dir: UnusedRunsDirOption = None) -> int:
    entries = list_sweeps()
    if as_json:
        print_json([entry.as_json() for entry in entries])
    else:
        rows = (
            [
                entry.name,
                entry.run_count or "-",
                entry.error or entry.study.question or entry.description[:200],
            ]
            for entry in entries
        )
        print_table(["sweep", "runs", "question or description"], rows, ["runs"])
    return EXIT_SUCCESS


def save_arm_preset(
    group: Annotated[str, Parameter(help="A group's name, or the path of its directory.")],
    preset: Annotated[str, Parameter(help="The new preset's name, or the path of its file.")],
    /,
    *,
    arm: Annotated[
        str | None, Parameter(metavar="LABEL", help="The arm to save. Default: the winner, or the best arm.")
    ] = None,
    yes: YesFlag = False,
    runs_dir: RunsDirOption = None,
) -> int:
    draft = build_preset_draft(find_group(RunStore(runs_dir), group).read_snapshot(), arm)
    path = confirm_preset_path(preset, is_confirmed=yes)
    draft.save(path)
    print_stdout(f"Saved {path}")
    return EXIT_SUCCESS
