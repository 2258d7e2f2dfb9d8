"""The text field of the form and the dialogs."""

from textual.widgets import Input

from rltui.tui.formatting import to_single_line


class TextInput(Input):
    """A single-line input that escapes control characters, which Textual would output unchanged."""

    def __init__(self, value: str = "", placeholder: str = "") -> None:
        super().__init__(value, placeholder, compact=True)

    def check_consume_key(self, key: str, character: str | None) -> bool:
        # Textual finds no character for this key's name, and would list its binding in the footer.
        return key == "plus" or super().check_consume_key(key, character)

    def validate_value(self, value: str) -> str:
        return to_single_line(value)
