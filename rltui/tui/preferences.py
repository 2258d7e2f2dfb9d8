"""The app's saved preferences: a JSON object with one key for each."""

import asyncio
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import platformdirs
from textual.app import App

from rltui.utils.files import write_atomically


def get_preferences_path() -> Path:
    return platformdirs.user_config_path("rltui") / "app.json"


def load_preferences() -> dict[str, Any]:
    """Return no preferences if the file is missing or corrupt."""
    with suppress(OSError, ValueError, RecursionError):
        if isinstance(preferences := json.loads(get_preferences_path().read_bytes()), dict):
            return preferences
    return {}


async def save_preference(app: App[Any], key: str, value: object) -> None:
    """Set `key` and keep the other preferences. Notify the user if the file cannot be written."""

    def write_preferences() -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, json.dumps(load_preferences() | {key: value}) + "\n")

    path = get_preferences_path()
    try:
        await asyncio.to_thread(write_preferences)
    except OSError as error:
        message = f"Cannot write {path}: {error.strerror}."
        app.notify(message, title=f"{key.capitalize()} not saved", severity="warning")
