"""The Method pane. It follows the form's values and cursor, and polls the source files for edits."""

import asyncio
from functools import partial
from pathlib import Path

from textual import getters, on, work
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.content import Content

from rltui.config.algorithms import ALGORITHMS
from rltui.config.draft import ALGORITHM_KEY
from rltui.methods.listing import Listing, read_listing
from rltui.methods.rules import build_rule, list_functions
from rltui.methods.values import RuleValues
from rltui.tui.base_app import BaseApp
from rltui.tui.form.controller import PresetForm
from rltui.tui.form.model import ENV_KEY, FormModel
from rltui.tui.formatting import fit_key_hints, set_border_title
from rltui.tui.method.captions import format_introduction, format_location, format_title
from rltui.tui.method.form_values import get_setting_key, get_setting_name, read_setting_values
from rltui.tui.method.rule_layout import Rule
from rltui.tui.method.rule_view import RuleView
from rltui.tui.method.source_layout import SourceBlock, highlight_definition
from rltui.tui.method.source_view import SourceView

SOURCE_POLL_SECONDS = 1.0
_KEY_HINTS = [("i", "close"), ("tab", "scroll"), ("z", "maximize")]


class MethodPane(Vertical):
    app = getters.app(BaseApp)

    def __init__(self, form: PresetForm) -> None:
        super().__init__()
        self._form, self._source_view = form, SourceView()
        self._rule_view = RuleView(supports_unicode=form.app.terminal.supports_unicode)
        # By the value of agent.algorithm, the built-in algorithm that it is or extends.
        self._base_algorithms: dict[str, str | None] = {name: name for name in ALGORITHMS}
        self._rule: Rule | None = None
        self._rule_inputs: object = None
        self._source_request: tuple[str, list[str]] | None = None

    def compose(self) -> ComposeResult:
        yield from (self._rule_view, self._source_view)

    def on_mount(self) -> None:
        # Deferred, because the form's cursor leaves its row temporarily while the rows are rebuilt.
        self._form.update_callback = lambda: self.call_next(self._follow_form)

    def on_resize(self) -> None:
        self._source_view.border_subtitle = fit_key_hints(_KEY_HINTS, self.size.width)

    def set_visible(self, is_visible: bool) -> None:
        self.display = is_visible
        self._source_request = None
        self.workers.cancel_node(self)
        self._follow_form()

    @on(RuleView.SettingClicked)
    def _select_setting(self, message: RuleView.SettingClicked) -> None:
        setting_list, key = self._form.setting_list, get_setting_key(message.name)
        if key in setting_list.model.fields:
            setting_list.select_row(key)
            if not self.screen.maximized:
                setting_list.focus()

    def _follow_form(self) -> None:
        if not self.display:
            return
        model, row = self._form.setting_list.model, self._form.setting_list.current_row_id
        rule, name = self._update_rule(model), get_setting_name(row)
        self._rule_view.show_rule(rule, name)
        is_setting = row in model.fields and row not in (ENV_KEY, ALGORITHM_KEY)
        location = format_location(name, rule.steps) if is_setting and rule.steps else Content("")
        # Setting `border_subtitle` repaints the whole pane.
        if location.markup != self._rule_view.border_subtitle:
            self._rule_view.border_subtitle = location
        self._source_view.mark_setting(
            name, next((step.functions for step in rule.steps if name in step.settings), ())
        )
        if (request := (model.algorithm or "", list_functions(rule.steps))) != self._source_request:
            self._source_request = request
            self._poll_source(*request)

    def _update_rule(self, model: FormModel) -> Rule:
        """Return the form's rule. It is the same object until a value changes, so its layout stays cached."""
        algorithm = model.algorithm or ""
        base = self._base_algorithms.get(algorithm)
        # The draft has values for which an unloaded custom agent has no field.
        inputs = base, model, self._form.edited_texts, self._form.draft.get_values()
        if self._rule is None or inputs != self._rule_inputs:
            introduction = format_introduction(algorithm, base, is_loaded=model.has_custom_agent_settings)
            if self._rule and introduction != self._rule.introduction:
                self._rule_view.scroll_to_line(0)
            settings = read_setting_values(self._form, base) if base else {}
            values = RuleValues(settings, has_discrete_actions=bool(model.env and model.env.discrete_actions))
            self._rule, self._rule_inputs = (
                Rule(introduction, build_rule(base, values) if base else [], values),
                inputs,
            )
            set_border_title(self._rule_view, format_title(algorithm, base))
        return self._rule

    @work(exclusive=True)
    async def _poll_source(self, algorithm: str, function_names: list[str]) -> None:
        read_source = partial(_read_source, algorithm, function_names, self.app.terminal.supports_unicode)
        while True:
            listing, blocks = await asyncio.to_thread(read_source)
            self._source_view.show_source(listing, blocks)
            # A file that is being edited may not parse, which must not remove the rule.
            if listing.user_classes:
                self._base_algorithms[algorithm] = listing.base_algorithm
                self.call_next(self._follow_form)
            await asyncio.sleep(SOURCE_POLL_SECONDS)


def _read_source(
    algorithm: str, function_names: list[str], supports_unicode: bool
) -> tuple[Listing, list[SourceBlock]]:
    listing = read_listing(algorithm, function_names, [Path()]) if algorithm else Listing()
    return listing, [
        highlight_definition(item, supports_unicode=supports_unicode) for item in listing.definitions
    ]
