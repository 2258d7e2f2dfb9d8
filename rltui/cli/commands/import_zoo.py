"""`rltui import`."""

import os
import shlex
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from rltui.cli.exit_codes import EXIT_SUCCESS
from rltui.cli.options import UnusedRunsDirOption, YesFlag
from rltui.cli.output import confirm_preset_path, print_stdout
from rltui.config.presets import get_preset_paths
from rltui.config.zoo.entries import ZooFile
from rltui.config.zoo.importer import import_entry


def import_zoo_entry(
    file: Annotated[Path, Parameter(help="An RL Zoo hyperparameter file, such as ppo.yml.")],
    /,
    *,
    output: Annotated[
        str, Parameter(metavar="PRESET", help="The new preset's name, or the path of its file.")
    ],
    env: Annotated[
        str | None,
        Parameter(metavar="ID", help="The env. It may be omitted if the file has an entry for only one."),
    ] = None,
    algorithm: Annotated[
        str | None,
        Parameter(metavar="NAME", help="a2c, ppo, ppo_lstm, dqn, sac or td3. Default: the file's stem."),
    ] = None,
    entry: Annotated[
        str | None,
        Parameter(metavar="NAME", help="The entry to use. Default: the env's own, or else atari or default."),
    ] = None,
    yes: YesFlag = False,
    runs_dir: UnusedRunsDirOption = None,
) -> int:
    imported = import_entry(ZooFile.load(Path(os.path.expanduser(file))), env, algorithm, entry)  # noqa: PTH111
    path = confirm_preset_path(output, is_confirmed=yes)
    imported.draft.save(path)
    print_stdout("\n".join(imported.report))
    is_found_by_name = get_preset_paths().get(path.stem) == path and not path.stem.startswith("-")
    print_stdout(
        f"Saved {path}\nTrain it: rltui train {shlex.quote(path.stem if is_found_by_name else str(path))}"
    )
    return EXIT_SUCCESS
