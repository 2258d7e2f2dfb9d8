"""The dialog that exports a run, a group or a comparison. It stays open, to allow several exports."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from textual import work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.content import Content
from textual.widgets import Button, OptionList, Static

from rltui.errors import InputError
from rltui.export.destinations import is_special_file
from rltui.tui.dialogs.base import ConfirmDialog, Dialog, DialogButton, confirm_overwrite
from rltui.tui.dialogs.export_choices import ExportChoice
from rltui.tui.formatting import ERROR_STYLE, MUTED_STYLE, WARNING_STYLE, abbreviate_path, make_content
from rltui.tui.widgets.text_input import TextInput
from rltui.tui.workers import report_errors


class ExportDialog(Dialog[None]):
    CSS_PATH = "export.tcss"
    AUTO_FOCUS = "TextInput"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up", "move(-1)", show=False),
        Binding("down", "move(1)", show=False),
    ]

    def __init__(self, subject: str, choices: Sequence[ExportChoice]) -> None:
        super().__init__()
        self._subject, self._choices, self._index, self._is_busy = subject, choices, 0, False
        self._paths = [choice.default_path for choice in choices]
        rows = (Content.assemble((f"{choice.format:<13}", "bold"), choice.description) for choice in choices)
        self._list, self._input = OptionList(*rows, compact=True), TextInput(self._paths[0])
        self._list.can_focus = False
        self._message_label = Static(id="feedback")

    def compose(self) -> ComposeResult:
        with self.make_frame(f"Export {self._subject}", ("↑↓", "choose"), ("enter", "export")):
            yield self._list
            with Horizontal(id="destination"):
                yield Static("To", id="to")
                yield self._input
                yield Button("Export", compact=True)
            yield self._message_label

    def on_mount(self) -> None:
        self._select_choice(0)

    def action_move(self, rows: int) -> None:
        self._select_choice((self._index + rows) % len(self._choices))

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self._select_choice(event.option_index)

    def on_input_changed(self) -> None:
        if self._input.value != self._paths[self._index]:
            self._paths[self._index] = self._input.value
            self._validate_path()

    def on_input_submitted(self) -> None:
        if not self._is_busy and (path := self._validate_path()):
            self._is_busy = True
            self._run_export(self._choices[self._index], path)

    def on_button_pressed(self) -> None:
        self._input.focus()
        self.on_input_submitted()

    def _select_choice(self, index: int) -> None:
        self._index = self._list.highlighted = index
        self._input.value = self._paths[index]
        self._input.select_all()
        self._validate_path()

    def _validate_path(self) -> Path | None:
        """Return the entered path if it is a valid destination; otherwise show the error."""
        choice, text = self._choices[self._index], self._input.value.strip()
        path = Path(os.path.expanduser(text)).absolute()  # noqa: PTH111 - pathlib raises for unknown users.
        try:
            # The app renders to stdout, and writing to a pipe would block until it has a reader.
            if text in ("", "-") or is_special_file(path):
                raise InputError("Enter the path of a regular file.")
            files = choice.check_path(path)
        except InputError as error:
            self._show_message(make_content(error, ERROR_STYLE))
            return None
        verb = "Replaces" if any(map(Path.exists, files)) else "Writes"
        target = (
            f"{len(files)} files, such as {abbreviate_path(files[0])}" if files[1:] else abbreviate_path(path)
        )
        self._show_message(make_content(f"{verb} {target}", MUTED_STYLE))
        return path

    def _show_message(self, message: Content) -> None:
        if not self._is_busy:
            self._message_label.update(message)

    @work
    async def _run_export(self, choice: ExportChoice, path: Path) -> None:
        with report_errors(lambda error: self._message_label.update(make_content(error, ERROR_STYLE))):
            existing_files = list(filter(Path.exists, choice.check_path(path)))
            if not existing_files or await self._confirm_overwrite(existing_files):
                progress = f"Writing {abbreviate_path(path)}… Press esc to cancel."
                self._message_label.update(make_content(progress, WARNING_STYLE))
                summary, warnings = await choice.write(path)
                warning_lines = (make_content(f"\n{warning}", WARNING_STYLE) for warning in warnings)
                self._message_label.update(
                    Content.assemble(make_content(summary, "$text-success"), *warning_lines)
                )
        self._is_busy = False

    async def _confirm_overwrite(self, files: Sequence[Path]) -> bool:
        if len(files) == 1:
            return await confirm_overwrite(self.app, files[0])
        text = f"{len(files)} files exist, such as {abbreviate_path(files[0])}. Replace them?"
        dialog = ConfirmDialog("Overwrite", text, DialogButton("y", "Replace"))
        return await self.app.push_screen_wait(dialog) is not None
