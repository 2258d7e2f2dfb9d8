"""Starts the app on a preset or a run. Every command imports this module, so it defers its imports."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rltui.errors import InputError
from rltui.utils.garbage_collection import defer_garbage_collection

if TYPE_CHECKING:
    from rltui.runs.directory import Run
    from rltui.runs.store import RunStore
    from rltui.sweeps.directory import Group


@defer_garbage_collection()
def start_app(
    preset: str | None = None,
    assignments: Sequence[str] = (),
    runs_dir: Path | None = None,
    run: str | None = None,
) -> int:
    from rltui.config.draft import ConfigDraft, parse_overrides
    from rltui.config.presets import BUILTIN_PRESETS_DIRECTORY, DEFAULT_PRESET
    from rltui.runs.store import RunStore

    store = RunStore(runs_dir)
    draft = ConfigDraft.open(
        preset or BUILTIN_PRESETS_DIRECTORY / f"{DEFAULT_PRESET}.toml", parse_overrides(assignments)
    )
    if assignments:
        draft.to_config()
    displayed_run, group = _find_attach_target(store, run) if run else (None, None)
    if not (sys.stdin and sys.stdin.isatty() and sys.stdout.isatty()):
        raise InputError(
            "The app needs a terminal (over SSH, use ssh -t). Without one, train with `rltui train PRESET`, "
            "and inspect runs with `rltui show RUN`."
        )
    from rltui.tui.main import run_app

    return run_app(draft, store, displayed_run, group=group)


def _find_attach_target(store: RunStore, name: str) -> tuple[Run | None, Group | None]:
    """Return the run to display and its group, if `name` is a group. A group prefers a running member."""
    from rltui.sweeps.directory import Group
    from rltui.sweeps.store import find_run_or_group

    entry = find_run_or_group(store, name)
    selected = max(entry.read_snapshot().run_snapshots, key=lambda run: run.status == "running", default=None)
    return selected.run if selected else None, entry if isinstance(entry, Group) else None
