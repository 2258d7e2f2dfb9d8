"""The base dialog, and dialogs for confirmation, single-line input and scrollable text."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from textual import events
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.content import Content
from textual.screen import ModalScreen
from textual.widgets import Button, Static

from rltui.tui.formatting import (
    KEY_STYLE,
    abbreviate_path,
    format_key_hints,
    make_content,
    make_single_line_content,
)
from rltui.tui.widgets.text_input import TextInput


class Dialog[Result](ModalScreen[Result | None]):
    """A modal screen. Escape or a click outside it dismisses it with None."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,ctrl+c", "close", show=False)]

    def make_frame(self, title: str, *hints: tuple[str, str]) -> Vertical:
        frame = Vertical(classes="dialog")
        frame.border_title = make_single_line_content(title)
        frame.border_subtitle = format_key_hints(*hints, ("esc", "close"))
        return frame

    def close(self, result: Result | None) -> None:
        # A double click would otherwise also dismiss the underlying screen.
        if self.is_active:
            self.dismiss(result)

    def action_close(self) -> None:
        self.close(None)

    def on_click(self, event: events.Click) -> None:
        if event.widget is self:
            self.close(None)


class DialogButton(NamedTuple):
    key: str
    title: str


class ConfirmDialog(Dialog[DialogButton]):
    """Enter presses the focused button. Cancel has the initial focus, to prevent accidental data loss."""

    AUTO_FOCUS = "#cancel"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("left", "app.focus_previous", show=False),
        Binding("right", "app.focus_next", show=False),
        Binding("n", "close", show=False),
    ]

    def __init__(self, title: str, text: str, *buttons: DialogButton) -> None:
        super().__init__()
        self._heading, self._text = title, text
        self._buttons_by_key = {button.key: button for button in buttons}

    def compose(self) -> ComposeResult:
        with self.make_frame(self._heading):
            yield from self.compose_text()
            with Horizontal(classes="buttons"):
                for key, title in self._buttons_by_key.values():
                    yield Button(Content.assemble((key, KEY_STYLE), f" {title}"), name=key, compact=True)
                yield Button(Content.assemble(("n", KEY_STYLE), " Cancel"), id="cancel", compact=True)

    def compose_text(self) -> ComposeResult:
        yield Static(make_content(self._text))

    def on_key(self, event: events.Key) -> None:
        if event.key in self._buttons_by_key:
            event.stop()
            self.close(self._buttons_by_key[event.key])

    def on_button_pressed(self, event: Button.Pressed) -> None:
        self.close(self._buttons_by_key.get(event.button.name or ""))


async def confirm_overwrite(app: App[Any], path: Path) -> bool:
    dialog = ConfirmDialog(
        "Overwrite", f"{abbreviate_path(path)} exists. Replace it?", DialogButton("y", "Replace")
    )
    return await app.push_screen_wait(dialog) is not None


class InputDialog(Dialog[str]):
    """`validate_and_describe` describes the input's effect, or raises ValueError to reject it."""

    def __init__(
        self, title: str, text: str, value: str, validate_and_describe: Callable[[str], str]
    ) -> None:
        super().__init__()
        self._heading, self._text, self._validate_and_describe = title, text, validate_and_describe
        self._input = TextInput(value)
        self._message_label = Static(id="feedback")

    def compose(self) -> ComposeResult:
        with self.make_frame(self._heading, ("enter", "accept")):
            yield Static(make_content(self._text))
            yield self._input
            yield self._message_label
            with Horizontal(classes="buttons"):
                yield Button("OK", id="accept", compact=True)
                yield Button("Cancel", compact=True)

    def on_mount(self) -> None:
        self._validate_input()

    def on_input_changed(self) -> None:
        self._validate_input()

    def on_input_submitted(self) -> None:
        if self._validate_input():
            self.close(self._input.value)

    def on_button_pressed(self, event: Button.Pressed) -> None:
        if event.button.id == "accept":
            self.on_input_submitted()
        else:
            self.close(None)

    def _validate_input(self) -> bool:
        try:
            message, is_valid = self._validate_and_describe(self._input.value), True
        except ValueError as error:
            message, is_valid = str(error), False
        self._message_label.update(make_content(message))
        self._message_label.set_class(not is_valid, "-invalid")
        return is_valid


class TextDialog(Dialog[None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("q,d,i,enter,question_mark", "close", show=False)]

    def __init__(self, title: str, text: Content) -> None:
        super().__init__()
        self._heading, self._text = title, text

    def compose(self) -> ComposeResult:
        with self.make_frame(self._heading, ("↑↓", "scroll")), VerticalScroll():
            yield Static(self._text)
