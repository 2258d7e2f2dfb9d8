"""Arguments that several commands share. `rltui --help` imports this module, so it defers its imports."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter, Token

from rltui.cli import completers
from rltui.errors import InputError

if TYPE_CHECKING:
    from rltui.runs.slurm_status import SlurmOptions

PresetArgument = Annotated[
    str,
    Parameter(help="A preset's name, or the path of a preset file.", completer=completers.complete_presets),
]
RunArgument = Annotated[
    str, Parameter(help="A run's name, or the path of its directory.", completer=completers.complete_runs)
]
RunOrGroupArgument = Annotated[
    str,
    Parameter(
        help="The name of a run or a group, or the path of its directory.",
        completer=completers.complete_runs_and_groups,
    ),
]
SetOption = Annotated[
    list[str] | None,
    Parameter(
        name="--set",
        metavar="KEY=VALUE",
        json_list=False,
        help="Override a setting, such as agent.gamma=0.9. May be repeated.",
        completer=completers.complete_settings,
    ),
]
JsonFlag = Annotated[
    bool, Parameter(name="--json", help="Print one JSON value to stdout, and all other output to stderr.")
]
DetachFlag = Annotated[bool, Parameter(help="Exit after the launch. Training continues in the background.")]
RunsDirOption = Annotated[
    Path | None, Parameter(help="The runs directory. Default: $RLTUI_RUNS, or your user data directory.")
]
# Accepted and ignored, so that a shell alias can pass it to every command.
UnusedRunsDirOption = Annotated[RunsDirOption, Parameter(show=False)]
SeedCountOption = Annotated[str | None, Parameter(metavar="N", help="Train on N seeds, as a group of runs.")]
RunSeedOption = Annotated[str | None, Parameter(metavar="N", help="Short for --set run.seed=N.")]
NameOption = Annotated[
    str | None, Parameter(help="The new name. Default: the preset, sweep or parent, plus a number.")
]
YesFlag = Annotated[bool, Parameter(name=["--yes", "-y"], help="Skip the confirmation prompt.")]


def _convert_integer(_: type, tokens: Sequence[Token]) -> int:
    """Parse with `parse_integer`, because cyclopts would round a value such as 1.5."""
    from rltui.config.parsing import parse_integer

    return parse_integer(tokens[0].value)


def _convert_seed(type_: type, tokens: Sequence[Token]) -> int:
    if (seed := _convert_integer(type_, tokens)) < 0:
        raise ValueError("must be at least 0")
    return seed


def convert_path(_: type, tokens: Sequence[Token]) -> Path:
    return Path(os.path.expanduser(tokens[0].value))  # noqa: PTH111 - pathlib raises for unknown users.


IntegerOption = Annotated[int, Parameter(metavar="N", converter=_convert_integer)]

EpisodeSeedOption = Annotated[int, Parameter(metavar="N", converter=_convert_seed)]

CsvPathOption = Annotated[Path | None, Parameter(metavar="FILE.csv", converter=convert_path)]


def parse_override_options(assignments: list[str] | None, seed: str | None = None) -> dict[str, str]:
    from rltui.config.draft import parse_overrides

    overrides = parse_overrides(assignments or ())
    if seed is not None and overrides.setdefault("run.seed", seed) != seed:
        raise InputError("--seed and --set run.seed have different values. Use only one of them.")
    return overrides


def parse_seeds_option(text: str | None) -> int | None:
    from rltui.sweeps.parser import parse_run_count

    try:
        return None if text is None else parse_run_count(text)
    except ValueError as error:
        raise InputError(f"--seeds {text:.40}: {error}.") from None


@Parameter(name="*", group="Slurm")
@dataclass(kw_only=True)
class SlurmArguments:
    slurm: Annotated[bool, Parameter(help="Submit each run as a Slurm job.")] = False
    partition: Annotated[str | None, Parameter(help="The partition to submit to.")] = None
    time: Annotated[
        str | None,
        Parameter(
            help="Each job's time limit, such as 90, 4h or 1-12, after which it is requeued. Default: 1h."
        ),
    ] = None
    gpus: Annotated[str | None, Parameter(metavar="N", help="GPUs for each job.")] = None
    cpus: Annotated[
        str | None,
        Parameter(metavar="N", help="CPUs for each job. Default: run.threads or env.processes, or else 1."),
    ] = None
    mem: Annotated[str | None, Parameter(help="Memory for each job, such as 8G.")] = None
    account: Annotated[str | None, Parameter(help="The account to charge.")] = None
    max_jobs: Annotated[
        str | None,
        Parameter(metavar="N", help="The maximum number of a group's jobs in the queue. Default: 50."),
    ] = None
    sbatch: Annotated[
        list[str] | None,
        Parameter(
            metavar="KEY=VALUE",
            json_list=False,
            help="Another sbatch option, such as qos=long. May be repeated.",
        ),
    ] = None

    def parse_options(self) -> SlurmOptions | None:
        options = {key: value for key, value in vars(self).items() if isinstance(value, str)}
        if not self.slurm:
            if first_option := next(iter(options), "sbatch" if self.sbatch else ""):
                raise InputError(
                    f"--{first_option.replace('_', '-')} applies only to Slurm jobs. Add --slurm, or omit it."
                )
            return None
        from rltui.launch.slurm import parse_slurm_options

        for key, equals, value in (option.partition("=") for option in self.sbatch or ()):
            options[key] = value if equals else "true"
        return parse_slurm_options(options)
