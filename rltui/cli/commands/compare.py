"""`rltui compare`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from rltui.cli import completers, group_summary
from rltui.cli.exit_codes import EXIT_SUCCESS
from rltui.cli.options import JsonFlag, RunsDirOption, convert_path
from rltui.cli.output import print_json, print_stderr, print_table, print_warnings
from rltui.compare.arms import ComparisonArm
from rltui.compare.curves import DEFAULT_SMOOTHING_FRACTION, collect_metrics, compute_arm_curve, find_metric
from rltui.compare.downsampling import XAxis
from rltui.compare.loader import ComparisonLoader, get_study_notes
from rltui.compare.table import ComparisonTable
from rltui.errors import InputError
from rltui.export import comparison
from rltui.export.destinations import is_stdout
from rltui.forks.create import find_parent_run
from rltui.runs.directory import Run
from rltui.runs.store import RunStore
from rltui.sweeps.store import find_run_or_group
from rltui.sweeps.study import StudyNotes
from rltui.utils.formatting import format_suggestion

MAX_SMOOTHING_FRACTION = 0.5


async def compare_runs(
    *names: Annotated[
        str,
        Parameter(
            name="RUN_OR_GROUP",
            help="A name or a directory path. A single fork is compared with its parent.",
            completer=completers.complete_runs_and_groups,
        ),
    ],
    reference: Annotated[str | None, Parameter(metavar="ARM")] = None,
    table: Annotated[Path | None, Parameter(metavar="FILE", converter=convert_path)] = None,
    plot: Annotated[Path | None, Parameter(metavar="FILE", converter=convert_path)] = None,
    metric: Annotated[str | None, Parameter(metavar="NAME")] = None,
    axis: XAxis | None = None,
    smoothing: Annotated[float | None, Parameter(metavar="FRACTION")] = None,
    log_scale: bool = False,
    as_json: JsonFlag = False,
    runs_dir: RunsDirOption = None,
) -> int:
    """
    Parameters
    ----------
    reference
        The row that P(better) compares the others with. Default: the first with several seeds.
    table
        Also write the table to a .csv, .md or .tex file. With -, print CSV instead.
    plot
        Also write the learning curves to a .png, .svg or .pdf file.
    metric
        The figure's y axis, such as evaluations/return or entropy. Default: episodes/return.
    axis
        The figure's x axis. Default: steps.
    smoothing
        The figure's smoothing window on each side, as a fraction of the x axis. Default: 0.025.
    log_scale
        Give the figure a logarithmic y axis.
    """
    if not names:
        raise InputError("Name the runs or groups to compare. `rltui runs` lists them.")
    if not plot and (log_scale or any(option is not None for option in (metric, axis, smoothing))):
        raise InputError("--metric, --axis, --smoothing and --log-scale are for --plot.")
    smoothing = DEFAULT_SMOOTHING_FRACTION if smoothing is None else smoothing
    if not 0 <= smoothing <= MAX_SMOOTHING_FRACTION:
        raise InputError(f"--smoothing must be from 0 to {MAX_SMOOTHING_FRACTION}, not {smoothing:g}.")
    is_csv_on_stdout = bool(table and is_stdout(table))
    if is_csv_on_stdout and as_json:
        raise InputError("--table - and --json both write to stdout. Give --table a file.")
    if plot:
        comparison.check_figure_export(plot)
    if table:
        comparison.check_table_export(table)

    comparison_table, study = _load_comparison(RunStore(runs_dir), names, reference, for_curves=bool(plot))
    results = []
    # The figure comes first, because an invalid metric must be rejected before anything is written.
    if plot:
        arms, axis = comparison_table.arms, axis or "steps"
        plotted_metric = find_metric(collect_metrics(arms), "episodes/return" if metric is None else metric)
        curves = [compute_arm_curve(arm, plotted_metric, axis, smoothing) for arm in arms]
        spec = comparison.build_figure_spec(comparison_table, curves, plotted_metric, axis, is_log=log_scale)
        results.append(await comparison.export_figure(spec, plot))
    if table:
        results.append(comparison.export_comparison_table(comparison_table, table))

    if as_json:
        print_json(comparison_table.as_json())
    elif not is_csv_on_stdout:
        print_table(comparison_table.headings, comparison_table.format_rows())
        notes = [*comparison_table.format_legend(), *comparison_table.describe_unfinished_arms()]
        print_stderr("\n".join(["", *group_summary.format_study_notes(study), *notes]))
    for warning in comparison_table.collect_warnings():
        print_stderr(warning)
    for summary, warnings in results:
        print_stderr(summary)
        print_warnings(warnings)
    return EXIT_SUCCESS


def _load_comparison(
    store: RunStore, names: Sequence[str], reference_name: str | None, *, for_curves: bool
) -> tuple[ComparisonTable, StudyNotes]:
    entries = [find_run_or_group(store, name) for name in names]
    match entries:
        case [Run() as run] if parent := find_parent_run(run.read_snapshot()):
            entries.insert(0, parent)
    loader = ComparisonLoader(entries)
    snapshots = loader.read_snapshots()
    arms = loader.load_arms(snapshots, for_curves=for_curves)
    table = ComparisonTable(arms, None if reference_name is None else _find_arm(arms, reference_name))
    if table.reference and not table.can_be_reference(table.reference):
        raise InputError(f'--reference "{reference_name}" needs final scores on two or more seeds.')
    return table, get_study_notes(snapshots)


def _find_arm(arms: Sequence[ComparisonArm], name: str) -> ComparisonArm:
    for arm in arms:
        if arm.name == name:
            return arm
    suggestion = format_suggestion(name, (arm.name for arm in arms))
    raise InputError(f'--reference "{name}" is not the name of a row.{suggestion}')
