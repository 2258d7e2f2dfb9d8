"""The Setup pane: the setting list, an inline value editor and the highlighted row's help."""

from collections.abc import Callable
from dataclasses import dataclass

from textual import on
from textual.app import ComposeResult
from textual.containers import Vertical, VerticalScroll
from textual.content import Content
from textual.message import Message
from textual.widgets import Static

from rltui.tui import keymap
from rltui.tui.form.model import FormField, FormModel
from rltui.tui.form.row_help import format_row_help
from rltui.tui.form.setting_list import SettingChanged, SettingList
from rltui.tui.formatting import KEY_STYLE, fit_key_hints, to_single_line
from rltui.tui.widgets.text_input import TextInput

MIN_EDITOR_WIDTH = 14


class ValueEditor(TextInput):
    BINDINGS = keymap.make_bindings(keymap.EDITOR_KEYS)

    @dataclass
    class Closed(Message):
        should_commit: bool
        # The number of rows to move the form's cursor by.
        cursor_offset: int = 0

    def action_finish(self, cursor_offset: int) -> None:
        self.post_message(self.Closed(should_commit=True, cursor_offset=cursor_offset))

    def action_cancel(self) -> None:
        self.post_message(self.Closed(should_commit=False))

    def on_blur(self) -> None:
        # Do not commit when the terminal window loses focus, for example to copy a value.
        if self.app.app_focus:
            self.post_message(self.Closed(should_commit=True))


class SetupPane(Vertical):
    def __init__(self, model: FormModel, title: Content) -> None:
        super().__init__(classes="pane")
        self.border_title = title
        self.setting_list = SettingList(model, self._follow_cursor)
        self._editor = ValueEditor()
        self._editor.select_on_focus = False
        self._help, self._subtitle = Static(), Content("")
        self._help_box = VerticalScroll(self._help, id="help", can_focus=False)
        self._launch_summary = Static(id="launch-summary")
        self._edited_field: FormField | None = None
        # Called when the model, the highlighted row or the text in the editor may have changed.
        self.update_callback: Callable[[], object] = lambda: None

    @property
    def edited_texts(self) -> dict[str, str]:
        """The text in the open editor, by the key of its setting."""
        return {self._edited_field.info.key: self._editor.value} if self._edited_field else {}

    def compose(self) -> ComposeResult:
        yield self.setting_list
        yield self._launch_summary
        yield self._help_box
        yield self._editor

    def on_mount(self) -> None:
        self.watch(self.setting_list, "scroll_y", self._position_editor, init=False)

    def on_resize(self) -> None:
        self.call_after_refresh(self._position_editor)
        self._update_help()

    def show_form(self, model: FormModel) -> None:
        self.setting_list.show_form(model)
        if (summary := _format_launch_summary(model)) != self._launch_summary.content:
            self._launch_summary.display = bool(summary)
            self._launch_summary.update(summary)
        self._follow_cursor()

    def _follow_cursor(self) -> None:
        self._update_help()
        self._position_editor()

    @on(ValueEditor.Changed)
    def _update_help(self) -> None:
        model, row = self.setting_list.model, self.setting_list.current_row_id
        field, edited_text = self._edited_field, self._editor.value
        self._editor.set_class(bool(field and not field.is_valid_text(edited_text)), "-invalid")
        self._show_help(format_row_help(model, row, edited_text if field else None))
        can_revert = row in model.fields and model.fields[row].is_changed
        hints = [("u", "revert") if can_revert else ("enter", "change")]
        if self.setting_list.check_action("add_value", ()):
            hints.append((",", "grid"))
        if model.preset is not None:
            hints += [("s", "save"), ("o", "open")]
        subtitle = Content("") if self._edited_field else fit_key_hints(hints, self.outer_size.width)
        # Setting `border_subtitle` repaints the whole pane.
        if subtitle != self._subtitle:
            self._subtitle = self.border_subtitle = subtitle
        self.update_callback()

    def _show_help(self, text: Content) -> None:
        """Update the help, with a layout pass only if its height changes: layout dominates key latency."""
        width, height = self._help.size
        min_height = self._help.styles.min_height
        is_same_height = width and height == max(len(text.wrap(width)), min_height.value if min_height else 0)
        self._help.update(text, layout=not is_same_height)
        if self._help_box.scroll_y:
            self._help_box.scroll_home(animate=False)

    @on(SettingList.EditRequested)
    def _open_editor(self, message: SettingList.EditRequested) -> None:
        self._edited_field, editor = message.field, self._editor
        editor.value = message.initial_text or message.field.text
        editor.display = True
        self._position_editor()
        editor.cursor_position = len(editor.value)
        if not message.initial_text:
            editor.select_all()
        self.screen.set_focus(editor, scroll_visible=False)
        self._update_help()

    def _position_editor(self) -> None:
        if self._edited_field:
            width = self.setting_list.scrollable_content_region.width
            left = min(len(self._edited_field.info.name) + 4, width - MIN_EDITOR_WIDTH)
            self._editor.styles.offset = (left, self.setting_list.cursor_line)
            self._editor.styles.width = width - left
            self.call_after_refresh(self._keep_edited_row_visible)

    def _keep_edited_row_visible(self) -> None:
        if self._edited_field and not 0 <= self.setting_list.cursor_line < self.setting_list.size.height:
            self.setting_list.scroll_to_highlight()

    @on(ValueEditor.Closed)
    def _close_editor(self, message: ValueEditor.Closed) -> None:
        field, self._edited_field = self._edited_field, None
        if field is None:
            return
        if self.screen.focused in (self._editor, None):
            self.screen.set_focus(self.setting_list)
        self._editor.display = False
        if message.should_commit and self._editor.value != to_single_line(field.text):
            self.post_message(SettingChanged(field.info.key, self._editor.value))
        if message.cursor_offset > 0:
            self.setting_list.action_cursor_down()
        elif message.cursor_offset < 0:
            self.setting_list.action_cursor_up()
        self._update_help()


def _format_launch_summary(model: FormModel) -> Content:
    """Return lines such as "4 arms × 3 seeds = 12 runs" and "about 20 min each"."""
    lines = []
    if model.run_count > 1:
        arms = f"{model.arm_count:,} arms × " if model.arm_count > 1 else ""
        seeds = f"{model.seed_count:,} seed{'s' * (model.seed_count > 1)}"
        lines.append(Content.assemble(f"{arms}{seeds} = ", (f"{model.run_count:,} runs", KEY_STYLE)))
    if model.duration_text:
        scope = "for the first" if model.arm_count > 1 else "each" if model.seed_count > 1 else "here"
        lines.append(Content.assemble("about ", (model.duration_text, KEY_STYLE), f" {scope}"))
    return Content("\n").join(lines)
