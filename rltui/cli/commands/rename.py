"""`rltui rename`."""

from typing import Annotated

from cyclopts import Parameter

from rltui.cli.exit_codes import EXIT_SUCCESS
from rltui.cli.options import JsonFlag, RunOrGroupArgument, RunsDirOption
from rltui.cli.output import print_result, print_warnings
from rltui.runs.store import RunStore
from rltui.sweeps import renaming
from rltui.sweeps.store import find_run_or_group


def rename_entry(
    old: RunOrGroupArgument,
    new: Annotated[str, Parameter(help="The new name, which must not be in use.")],
    /,
    *,
    as_json: JsonFlag = False,
    runs_dir: RunsDirOption = None,
) -> int:
    entry = find_run_or_group(RunStore(runs_dir), old)
    result = renaming.rename_entry(entry, new)
    print_warnings(result.warnings)
    fields = {
        "name": result.entry.name,
        "path": str(result.entry.path),
        "runs": {run.name: new_run.name for run, new_run in result.renamed_runs.items()},
    }
    print_result(f"Renamed {entry.name} to {result.entry.name}.", fields, as_json=as_json)
    return EXIT_SUCCESS
