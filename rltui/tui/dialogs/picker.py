"""A dialog that filters a list of choices by a search query."""

from collections.abc import Awaitable, Callable, Iterable
from typing import ClassVar, NamedTuple

from textual import work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.widgets import OptionList, Static

from rltui.errors import InputError
from rltui.tui.dialogs.base import Dialog
from rltui.tui.formatting import (
    ERROR_STYLE,
    MUTED_STYLE,
    fit_to_width,
    make_content,
    make_single_line_content,
)
from rltui.tui.widgets.text_input import TextInput

MAX_TITLE_WIDTH = 36


class PickerChoice(NamedTuple):
    value: str
    title: str
    detail: str = ""
    # Selecting it copies `value` into the search field instead of closing, as for a directory.
    is_completion: bool = False
    # Shown under the list instead of `detail`.
    description: str = ""
    # Searched, but not shown.
    keywords: str = ""


SearchProvider = Callable[[str], Awaitable[list[PickerChoice]]]


def filter_choices(choices: Iterable[PickerChoice], query: str) -> list[PickerChoice]:
    """Return choices with every word of `query`: exact title, title prefix, title, then detail matches."""
    normalized_query = query.strip().casefold()

    def contains_query(text: str) -> bool:
        return all(word in text.casefold() for word in normalized_query.split())

    def get_sort_key(choice: PickerChoice) -> tuple[bool, ...]:
        title = choice.title.casefold()
        return title != normalized_query, not title.startswith(normalized_query), not contains_query(title)

    matches = (
        choice for choice in choices if contains_query(f"{choice.title} {choice.detail} {choice.keywords}")
    )
    return sorted(matches, key=get_sort_key)


def make_static_search(choices: list[PickerChoice]) -> SearchProvider:
    async def search(query: str) -> list[PickerChoice]:
        return filter_choices(choices, query)

    return search


class PickerDialog(Dialog[str]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up", "move('cursor_up')", show=False),
        Binding("down", "move('cursor_down')", show=False),
        Binding("pageup", "move('page_up')", show=False),
        Binding("pagedown", "move('page_down')", show=False),
    ]
    KEY_HINTS: ClassVar[list[tuple[str, str]]] = [("↑↓", "move"), ("enter", "choose")]

    def __init__(
        self,
        title: str,
        placeholder: str,
        search: SearchProvider,
        initial_value: str = "",
        preview: Callable[[str], None] | None = None,
        max_title_width: int = MAX_TITLE_WIDTH,
    ) -> None:
        """`preview` is called with the value of each choice that is highlighted."""
        super().__init__()
        self._preview, self._max_title_width = preview, max_title_width
        self._heading, self._search, self._initial_value = title, search, initial_value
        self._input = TextInput(placeholder=placeholder)
        self._list = OptionList(compact=True)
        self._list.can_focus = False
        self.detail_label = Static(Content.styled("Loading…", MUTED_STYLE), id="detail")
        self._choices: list[PickerChoice] = []
        # The query that produced `_choices`.
        self._last_query: str | None = None

    @property
    def highlighted_value(self) -> str | None:
        index = self._list.highlighted
        return None if index is None else self._choices[index].value

    def format_choice(self, choice: PickerChoice, title_width: int) -> Content:
        title = make_single_line_content(choice.title)
        if not choice.detail:
            return title
        return fit_to_width(title, title_width) + make_single_line_content(f"  {choice.detail}", "dim")

    def show_choice_detail(self, choice: PickerChoice) -> None:
        self.detail_label.update(make_content(choice.description or choice.detail, MUTED_STYLE))

    def accept_choice(self, choice: PickerChoice) -> None:
        self.close(choice.value)

    def format_options(self) -> None:
        """Format every choice again, and keep the highlight and the scroll position."""
        for index, prompt in enumerate(self._format_prompts()):
            self._list.replace_option_prompt_at_index(index, prompt)

    def compose(self) -> ComposeResult:
        with self.make_frame(self._heading, *self.KEY_HINTS):
            yield from (self._input, self._list, *self.compose_detail())

    def compose_detail(self) -> ComposeResult:
        yield self.detail_label

    def on_mount(self) -> None:
        self._run_search()

    def on_input_changed(self) -> None:
        self._run_search()

    def on_input_submitted(self) -> None:
        if self._last_query == self._input.value:
            self._list.action_select()
        else:
            self._run_search(select_highlighted=True)

    async def action_move(self, action: str) -> None:
        await self._list.run_action(action)

    def on_option_list_option_highlighted(self) -> None:
        if self._list.highlighted is not None:
            choice = self._choices[self._list.highlighted]
            self.show_choice_detail(choice)
            if self._preview:
                self._preview(choice.value)

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        choice = self._choices[event.option_index]
        if choice.is_completion:
            self._input.value = choice.value
            self._input.cursor_position = len(self._input.value)
        else:
            self.accept_choice(choice)

    def _format_prompts(self) -> list[Content]:
        title_widths = (make_single_line_content(choice.title).cell_length for choice in self._choices)
        width = min(max(title_widths, default=0), self._max_title_width)
        return [self.format_choice(choice, width) for choice in self._choices]

    @work(exclusive=True)
    async def _run_search(self, select_highlighted: bool = False) -> None:
        query, empty_message = self._input.value, Content.styled("Nothing matches.", MUTED_STYLE)
        try:
            choices = await self._search(query)
        except InputError as error:
            choices, empty_message = [], make_content(error, ERROR_STYLE)
        self._choices, self._last_query = choices, query
        self._list.set_options(self._format_prompts())
        values = [choice.value for choice in choices]
        self._list.highlighted = (
            values.index(self._initial_value) if self._initial_value in values and not query else 0
        )
        self.detail_label.display = not choices or any(choice.detail for choice in choices)
        if not choices:
            self.detail_label.update(empty_message)
        elif select_highlighted:
            self._list.action_select()
