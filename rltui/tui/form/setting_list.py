"""The form's list of settings. No text input has the focus, so letter keys remain commands."""

from collections.abc import Callable
from dataclasses import dataclass

from textual import events
from textual.message import Message
from textual.reactive import reactive
from textual.widgets import OptionList

from rltui.config.algorithms import ALGORITHMS
from rltui.config.draft import ALGORITHM_KEY
from rltui.config.fields import COMMON_GROUP
from rltui.tui import keymap
from rltui.tui.form.env_arguments import ARGUMENTS_GROUP
from rltui.tui.form.model import ENV_KEY, PRESET_ROW_ID, FormField, FormModel
from rltui.tui.form.setting_rows import CUSTOM_AGENT, GROUP_PREFIX, build_form_rows

_NUMBER_START_CHARACTERS = frozenset("0123456789.-[")
_INITIAL_ROW_WIDTH = 31
_MAX_ADDED_ROWS = 8
_NUMERIC_KINDS = ("integer", "number", "integer_list", "layers", "schedule")


@dataclass
class SettingChanged(Message):
    key: str
    text: str


class SettingList(OptionList):
    BINDINGS = keymap.make_bindings(keymap.FORM_KEYS)
    # Moving the cursor repaints only the two affected rows.
    highlighted: reactive[int | None] = reactive(None, repaint=False)

    @dataclass
    class Reverted(Message):
        key: str

    @dataclass
    class DialogRequested(Message):
        """Posted for a value that is picked from a list or is too long to edit inline."""

        row_id: str

    @dataclass
    class EditRequested(Message):
        field: FormField
        # Replaces the field's text, and is not selected.
        initial_text: str = ""

    def __init__(self, model: FormModel, on_move: Callable[[], None]) -> None:
        """`on_move` is called synchronously; a message handler would render a frame after the cursor."""
        self._on_move = on_move
        super().__init__(compact=True)
        self.model = model
        self._open_groups: set[str] = set()
        self._row_width = 0

    @property
    def current_row_id(self) -> str:
        """The id of the highlighted row: a setting key, a prefixed group name or PRESET_ROW_ID."""
        return (self.highlighted_option and self.highlighted_option.id) or PRESET_ROW_ID

    @property
    def cursor_line(self) -> int:
        """The highlighted row's offset from the top of the visible area."""
        return (self.highlighted or 0) - self.scroll_offset.y

    def show_form(self, model: FormModel) -> None:
        for group, keys in model.groups.items():
            previous_problems = [self.model.fields[key].problem for key in keys if key in self.model.fields]
            if any(model.fields[key].problem for key in keys) and not any(previous_problems):
                self._open_groups.add(group)
            elif (
                group == ARGUMENTS_GROUP
                and len(keys) - len(previous_problems) > _MAX_ADDED_ROWS
                and self.current_row_id not in keys
            ):
                # An env's parameters load after the first layout, and must not displace the other groups.
                self._open_groups.discard(group)
        self.model = model
        self._rebuild_rows(self.current_row_id)

    def select_row(self, row: str) -> None:
        if row in self.model.fields:
            self._open_groups.add(self.model.fields[row].info.group)
        self._rebuild_rows(row)

    def watch_highlighted(self, previous_index: int | None, highlighted: int | None) -> None:  # type: ignore[override]
        super().watch_highlighted(highlighted)
        for row in (previous_index, highlighted):
            self.refresh_line(row or 0)
        self._on_move()

    def on_resize(self) -> None:
        if not self._row_width:
            self._row_width = self.scrollable_content_region.width
            self._open_groups_that_fit()
        self._row_width = self.scrollable_content_region.width
        self._rebuild_rows(self.current_row_id)

    def on_key(self, event: events.Key) -> None:
        field = self.model.fields.get(self.current_row_id)
        if field and field.info.kind in _NUMERIC_KINDS and event.character in _NUMBER_START_CHARACTERS:
            event.stop()
            self.post_message(self.EditRequested(field, event.character or ""))

    def on_click(self, event: events.Click) -> None:
        if algorithm := event.style.meta.get("algorithm"):
            self.select_row(ALGORITHM_KEY)
            if algorithm == CUSTOM_AGENT:
                self.post_message(self.DialogRequested(ALGORITHM_KEY))
            else:
                self.post_message(SettingChanged(ALGORITHM_KEY, algorithm))

    def on_option_list_option_selected(self) -> None:
        row, field = self.current_row_id, self.model.fields.get(self.current_row_id)
        if row.startswith(GROUP_PREFIX):
            self.action_step(-1 if row.removeprefix(GROUP_PREFIX) in self._open_groups else 1)
        elif field is None or row in (ENV_KEY, ALGORITHM_KEY) or field.info.kind == "structure":
            self.post_message(self.DialogRequested(row))
        elif _get_field_choices(field) and field.text in _get_field_choices(field):
            self.action_step(1)
        else:
            self.post_message(self.EditRequested(field))

    def action_step(self, direction: int) -> None:
        row, field = self.current_row_id, self.model.fields.get(self.current_row_id)
        if row.startswith(GROUP_PREFIX):
            update_open_groups = self._open_groups.add if direction > 0 else self._open_groups.discard
            update_open_groups(row.removeprefix(GROUP_PREFIX))
            self._rebuild_rows(row)
        elif field and (choices := _get_field_choices(field)):
            current = self.model.algorithm if row == ALGORITHM_KEY else field.text
            index = choices.index(current) + direction if current in choices else 0
            self.post_message(SettingChanged(row, choices[index % len(choices)]))

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        field = self.model.fields.get(self.current_row_id)
        return action != "add_value" or bool(field and field.accepts_grid)

    def action_add_value(self) -> None:
        """Open the editor after a comma. A boolean has only one possible grid, which is filled in."""
        field = self.model.fields[self.current_row_id]
        text = field.text.strip()
        if field.info.kind in ("integer_list", "layers") and not text.startswith(("[", "(", "{")):
            text = f"[{text}]"
        other_value = {"true": "false", "false": "true"}.get(text, "")
        self.post_message(self.EditRequested(field, f"{text}, {other_value}"))

    def action_revert(self) -> None:
        if self.current_row_id in self.model.fields:
            self.post_message(self.Reverted(self.current_row_id))

    def _open_groups_that_fit(self) -> None:
        available_rows = self.size.height - len(list(build_form_rows(self.model, (), self._row_width)))
        for group, keys in self.model.groups.items():
            available_rows -= 0 if group == COMMON_GROUP else len(keys)
            if available_rows >= 0 or any(self.model.fields[key].problem for key in keys):
                self._open_groups.add(group)

    def _rebuild_rows(self, cursor_row: str) -> None:
        # Keys can arrive before the first layout.
        rows = list(build_form_rows(self.model, self._open_groups, self._row_width or _INITIAL_ROW_WIDTH))
        ids = [row.id for row in rows]
        scroll_y = self.scroll_y
        self.set_options(rows)
        self.scroll_to(y=scroll_y, animate=False, immediate=True)
        self.highlighted = ids.index(cursor_row) if cursor_row in ids else 0


def _get_field_choices(field: FormField) -> list[str]:
    if field.info.key == ALGORITHM_KEY:
        return list(ALGORITHMS)
    choices = (
        ["true", "false"] if field.info.kind == "boolean" else [str(choice) for choice in field.info.choices]
    )
    return [*choices, "auto"] if choices and field.info.allows_auto else choices
