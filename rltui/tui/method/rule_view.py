"""The upper part of the Method pane: the update rule, with one setting marked."""

from dataclasses import dataclass

from textual import events
from textual.message import Message

from rltui.tui.method.line_view import LineView
from rltui.tui.method.rule_layout import SETTING_META_KEY, Rule, lay_out_rule


class RuleView(LineView):
    @dataclass
    class SettingClicked(Message):
        name: str

    def __init__(self, *, supports_unicode: bool) -> None:
        super().__init__()
        self._supports_unicode = supports_unicode
        self._rule: Rule | None = None
        self._marked_setting: str | None = None

    def show_rule(self, rule: Rule, marked_setting: str | None) -> None:
        if (rule, marked_setting) != (self._rule, self._marked_setting):
            self._rule, self._marked_setting = rule, marked_setting
            self._lay_out()

    def on_resize(self) -> None:
        self._lay_out()

    def on_click(self, event: events.Click) -> None:
        if name := event.style.meta.get(SETTING_META_KEY):
            self.post_message(self.SettingClicked(name))

    def _lay_out(self) -> None:
        if self._rule and self.size:
            layout = lay_out_rule(
                self._rule, self._marked_setting, self.text_width, supports_unicode=self._supports_unicode
            )
            self.show_lines(layout.lines)
            if layout.step_range:
                self._reveal_step(layout.step_range, layout.marked_range)

    def _reveal_step(self, step_range: range, marked_range: range) -> None:
        """Unless the whole step is visible, scroll to its title, or further if that hides the mark."""
        top, height = self.scroll_offset.y, self.size.height
        if step_range.start < top or step_range.stop > top + height:
            self.scroll_to_line(min(max(step_range.start, marked_range.stop - height), marked_range.start))
