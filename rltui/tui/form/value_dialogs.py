"""The dialogs in which a value of the form is typed."""

from functools import partial
from typing import Any

from textual.app import App

from rltui.config.draft import KWARG_PREFIX
from rltui.tui.dialogs.base import InputDialog
from rltui.tui.form.env_arguments import declare_arguments, parse_assignment
from rltui.tui.form.model import FormField
from rltui.tui.form.row_help import describe_input


async def prompt_for_value(app: App[Any], field: FormField) -> str | None:
    """Prompt in a dialog for a value that is too long to edit inline."""
    dialog = InputDialog(field.info.key, field.info.help, field.text, partial(describe_input, field))
    return await app.push_screen_wait(dialog)


async def prompt_for_argument(app: App[Any]) -> tuple[str, str] | None:
    """Return the key and the text of a new env argument, or None if the user cancels."""
    dialog = InputDialog("Add an argument", "A keyword argument for the env.", "", _describe_assignment)
    if assignment := await app.push_screen_wait(dialog):
        name, text = parse_assignment(assignment)
        return KWARG_PREFIX + name, text
    return None


def _describe_assignment(text: str) -> str:
    name, value_text = parse_assignment(text)
    [info] = declare_arguments(None, {name: None}).values()
    return describe_input(FormField(info, "", None, "", accepts_grid=True), value_text)
