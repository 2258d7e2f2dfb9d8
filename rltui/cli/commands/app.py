"""Commands that open the app. `rltui --help` imports this module, so it defers its imports."""

from typing import Annotated

from cyclopts import Parameter

from rltui.cli import completers
from rltui.cli.app_startup import start_app
from rltui.cli.options import RunsDirOption, SetOption


def open_app(
    preset: Annotated[
        str | None,
        Parameter(help="The preset to open, by name or path.", completer=completers.complete_presets),
    ] = None,
    /,
    *,
    assignments: SetOption = None,
    runs_dir: RunsDirOption = None,
) -> int:
    return start_app(preset, assignments or [], runs_dir)


def attach_run(
    run: Annotated[
        str | None,
        Parameter(
            help="A run's or a group's name or path. Default: the newest live run, or else the newest run.",
            completer=completers.complete_runs_and_groups,
        ),
    ] = None,
    /,
    *,
    runs_dir: RunsDirOption = None,
) -> int:
    from rltui.runs.store import RunStore

    if run is None:
        snapshots = RunStore(runs_dir).list_runs().snapshots
        selected = max(snapshots, key=lambda snapshot: snapshot.state.is_live, default=None)
        run = str(selected.run.path) if selected else None
    return start_app(runs_dir=runs_dir, run=run)
