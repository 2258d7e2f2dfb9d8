"""Importing an RL Zoo entry from the open dialog."""

import asyncio
import re
from functools import partial
from pathlib import Path

from rltui.config.zoo.defaults import ZOO_ALGORITHMS
from rltui.config.zoo.entries import ZooFile, find_zoo_algorithm
from rltui.config.zoo.equivalents import describe_algorithm
from rltui.config.zoo.importer import import_entry
from rltui.errors import InputError
from rltui.tui.base_app import BaseApp
from rltui.tui.dialogs.base import TextDialog
from rltui.tui.dialogs.picker import PickerChoice, PickerDialog, filter_choices, make_static_search
from rltui.tui.form.preset_files import save_preset_as
from rltui.tui.formatting import make_content
from rltui.tui.workers import notify_errors

_MAX_LISTED_ENTRIES = 300


async def import_zoo_file(app: BaseApp, path: Path) -> str | None:
    """Prompt for an entry of `path` and save it as a preset. Return its path, or None if none was saved."""
    with notify_errors(app, "Not imported", timeout=10):
        async with app.key_queue.pause_dispatch():
            file = await asyncio.to_thread(ZooFile.load, path)
        algorithm = find_zoo_algorithm(path.stem) or await _prompt_for_algorithm(app, path)
        if not algorithm:
            return None
        picker = PickerDialog(
            f"Import from {path.name}", "Search, or type an env id", partial(_search_envs, file)
        )
        if not (env_id := await app.push_screen_wait(picker)):
            return None
        async with app.key_queue.pause_dispatch():
            imported = await asyncio.to_thread(import_entry, file, env_id, algorithm)
        env_name = re.sub(r"-v\d+$", "", env_id.rpartition(":")[2])
        name = re.sub(r"[\W_]+", "-", f"zoo {env_name} {algorithm}".lower())
        if await save_preset_as(app, imported.draft, "Save imported preset as", name):
            await app.push_screen_wait(TextDialog("Imported", make_content("\n".join(imported.report))))
            return str(imported.draft.preset.path)
    return None


async def _prompt_for_algorithm(app: BaseApp, path: Path) -> str | None:
    choices = [PickerChoice(name, name, describe_algorithm(path.stem)) for name in ZOO_ALGORITHMS]
    return await app.push_screen_wait(
        PickerDialog(f"Algorithm of {path.name}", "Search", make_static_search(choices))
    )


async def _search_envs(file: ZooFile, query: str) -> list[PickerChoice]:
    text = query.strip()
    choices = filter_choices([PickerChoice(env_id, env_id) for env_id in file.env_ids], text)
    choices = choices[:_MAX_LISTED_ENTRIES]
    if not text and not choices:
        raise InputError("Type the id of the env to train on.")
    if text and text not in file.entries:
        try:
            env_id, entry_name = file.select_entry(text)
        except InputError:
            return choices
        if env_id not in file.entries:
            choices.append(PickerChoice(env_id, env_id, f'With the entry "{entry_name}".'))
    return choices
