"""`rltui export`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from rltui.cli.exit_codes import EXIT_SUCCESS
from rltui.cli.options import (
    CsvPathOption,
    EpisodeSeedOption,
    RunOrGroupArgument,
    RunsDirOption,
    convert_path,
)
from rltui.cli.output import print_stderr, print_warnings
from rltui.errors import InputError
from rltui.export import exporter, groups
from rltui.runs.store import RunStore
from rltui.sweeps.directory import GroupSnapshot
from rltui.sweeps.store import find_run_or_group


async def export_run(
    run: RunOrGroupArgument,
    /,
    *,
    episodes: CsvPathOption = None,
    updates: CsvPathOption = None,
    evaluations: CsvPathOption = None,
    tensorboard: Annotated[Path | None, Parameter(metavar="DIR", converter=convert_path)] = None,
    onnx: Annotated[Path | None, Parameter(metavar="FILE.onnx", converter=convert_path)] = None,
    gif: Annotated[Path | None, Parameter(metavar="FILE.gif", converter=convert_path)] = None,
    last: bool = False,
    seed: EpisodeSeedOption = 0,
    sample: bool = False,
    runs_dir: RunsDirOption = None,
) -> int:
    """
    Parameters
    ----------
    episodes
        A row for each training episode. Use - for stdout. A group's runs share one file.
    updates
        A row for each logged update, with its losses.
    evaluations
        A row for each periodic evaluation.
    tensorboard
        All three tables as TensorBoard events. Each run needs a separate directory, which a group's runs
        get inside DIR.
    onnx
        The best policy, including observation preprocessing and action scaling. For a group, each run's
        name is added to the file name, as with --gif.
    gif
        One episode of the best policy.
    last
        For --onnx and --gif, use the current policy instead of the best one.
    seed
        Seeds the GIF's episode.
    sample
        Sample the GIF's actions instead of taking the greedy action.
    """
    snapshot = find_run_or_group(RunStore(runs_dir), run).read_snapshot()
    destinations = (episodes, updates, evaluations, tensorboard, onnx, gif)
    paths = {kind: path for kind, path in zip(exporter.EXPORT_KINDS, destinations, strict=True) if path}
    if not paths or len({path.resolve() for path in paths.values()}) < len(paths):
        raise InputError(
            "Give a distinct path to one or more of --episodes, --updates and --evaluations, "
            "--tensorboard, --onnx and --gif."
        )
    if (last and not (onnx or gif)) or ((seed or sample) and not gif):
        raise InputError("--last is for --onnx and --gif, and --seed and --sample are for --gif.")
    for kind, path in paths.items():
        if isinstance(snapshot, GroupSnapshot):
            groups.check_group_export(snapshot, kind, path, last=last)
        else:
            exporter.check_export(snapshot.run, kind, path)
    for kind, path in paths.items():
        summary, warnings = await (
            groups.export_group(snapshot, kind, path, last=last, seed=seed, sample=sample)
            if isinstance(snapshot, GroupSnapshot)
            else exporter.export_run(snapshot, kind, path, last=last, seed=seed, sample=sample)
        )
        print_stderr(summary)
        print_warnings(warnings)
    return EXIT_SUCCESS
