"""The app's entry point."""

import os
import shlex
from contextlib import suppress

from rltui.config.draft import ConfigDraft
from rltui.errors import InputError
from rltui.runs.directory import Run
from rltui.runs.store import RunStore
from rltui.sweeps.directory import EntrySnapshot, Group
from rltui.sweeps.store import list_groups
from rltui.tui.app import TrainerApp
from rltui.tui.terminal import TerminalCapabilities
from rltui.utils.formatting import escape_control_characters

MAX_LISTED_RUNS = 5


def run_app(
    draft: ConfigDraft, store: RunStore, initial_run: Run | None = None, group: Group | None = None
) -> int:
    """Run the app and return its exit code. Without `initial_run` or `group`, show the newest live run."""
    terminal = TerminalCapabilities.detect()
    app = TrainerApp(draft, store, group or initial_run, terminal=terminal)
    app.run()
    encoding = "utf-8" if terminal.supports_unicode else "ascii"
    # Unbuffered, because the terminal may be closed, and Python's flush at exit would then fail.
    with suppress(OSError):
        os.write(1, format_reattach_message(store, app.displayed_run).encode(encoding, "backslashreplace"))
    return app.return_code or 0


def format_reattach_message(store: RunStore, displayed_run: Run | None) -> str:
    """Return an attach command for each live run or group, with `displayed_run` first."""
    snapshots, groups = {}, []
    with suppress(InputError):
        if displayed_run:
            snapshots[displayed_run] = displayed_run.read_snapshot()
    with suppress(InputError):
        snapshots.update({snapshot.run: snapshot for snapshot in store.list_runs().snapshots})
        groups = [
            snapshot for snapshot in list_groups(store, snapshots.values()).snapshots if snapshot.is_live
        ]
    grouped_runs = {member.run for snapshot in groups for member in snapshot.members}
    live_runs = [
        snapshot for run, snapshot in snapshots.items() if snapshot.is_live and run not in grouped_runs
    ]
    live_entries: list[EntrySnapshot] = [*live_runs, *groups]
    lines = []
    for live_entry in live_entries[:MAX_LISTED_RUNS]:
        path, status = live_entry.entry.path, live_entry.status
        name_or_path = path.name if path.parent == RunStore().path else str(path)
        lines.append(f"{path.name} is still {status}. To return: rltui attach {shlex.quote(name_or_path)}\n")
    if len(live_entries) > MAX_LISTED_RUNS:
        lines.append(f"`rltui runs` lists the other {len(live_entries) - MAX_LISTED_RUNS}.\n")
    return escape_control_characters("".join(lines))
