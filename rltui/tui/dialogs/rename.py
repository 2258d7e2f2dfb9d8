"""The dialog that renames a run or a group."""

import asyncio

from rltui.runs.directory import Run
from rltui.sweeps.directory import Group
from rltui.sweeps.store import check_new_name
from rltui.tui.base_app import BaseApp
from rltui.tui.dialogs.base import InputDialog
from rltui.tui.workers import notify_errors


async def prompt_and_rename(app: BaseApp, entry: Run | Group) -> dict[Run | Group, Run | Group]:
    """Return the new entry for each run and group that was renamed."""

    def describe_name(text: str) -> str:
        if text.strip() != entry.name:
            check_new_name(entry, text.strip())
        return ""

    def rename(name: str) -> tuple[dict[Run | Group, Run | Group], list[str]]:
        from rltui.sweeps.renaming import rename_entry  # Deferred: it is slow to import.

        result = rename_entry(entry, name)
        return dict([*result.renamed_runs.items(), (entry, result.entry)]), result.warnings

    dialog = InputDialog(
        f"Rename {entry.type_label.lower()}", f"New name for {entry.name}:", entry.name, describe_name
    )
    name = (await app.push_screen_wait(dialog) or entry.name).strip()
    if name != entry.name:
        with notify_errors(app, "Not renamed", timeout=10):
            async with app.key_queue.pause_dispatch():
                new_entries, warnings = await asyncio.to_thread(rename, name)
            app.notify(" ".join([f"Renamed {entry.name} to {name}.", *warnings]))
            return new_entries
    return {}
