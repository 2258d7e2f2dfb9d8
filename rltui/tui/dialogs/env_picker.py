"""The env picker, with the highlighted env's spaces, presets and extra."""

import asyncio
import textwrap
from contextlib import suppress
from typing import ClassVar

from textual import work
from textual.binding import Binding, BindingType
from textual.content import Content

from rltui.config.schema import EnvSettings
from rltui.envs.catalog import CatalogEntry
from rltui.errors import InputError
from rltui.tui.dialogs.picker import PickerChoice, PickerDialog, filter_choices
from rltui.tui.form import probes
from rltui.tui.formatting import MUTED_STYLE, WARNING_STYLE, make_single_line_content
from rltui.utils.extras import build_install_command

# Scrolling through the list must not start a process for each row.
PROBE_DELAY_SECONDS = 0.3

# Their envs are constructed when highlighted. Any other env might start a simulator, or be the user's.
_PREVIEWED_PACKAGES = ("gymnasium", "ale_py", "minigrid")
_TYPED_ID_DETAIL = "Use as typed: a Gymnasium id, module:Id, module:Class or module:function"
_ID_COLUMN_WIDTH = 25
_LABEL_WIDTH = 9


async def list_envs() -> list[CatalogEntry]:
    from rltui.launch import preflight  # Deferred: the first paint does not need it.

    return await preflight.list_envs()


class EnvPicker(PickerDialog):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("tab", "load_spaces", show=False)]
    KEY_HINTS: ClassVar[list[tuple[str, str]]] = [*PickerDialog.KEY_HINTS, ("tab", "load spaces")]

    def __init__(self, current_id: str) -> None:
        super().__init__(
            "Environment",
            "Search, or type module:Class",
            self._search_envs,
            current_id,
            None,
            _ID_COLUMN_WIDTH,
        )
        self._entries: dict[str, CatalogEntry] = {}
        # One task shared by all searches, because each keystroke cancels the previous search.
        self._loading_task = asyncio.create_task(self._load_entries())

    def on_unmount(self) -> None:
        self._loading_task.cancel()

    def format_choice(self, choice: PickerChoice, title_width: int) -> Content:
        # Long ids differ only in their endings, so they push the summary aside.
        return super().format_choice(choice, max(title_width, len(choice.title)))

    def show_choice_detail(self, choice: PickerChoice) -> None:
        self.workers.cancel_group(self, "spaces")
        if (entry := self._entries.get(choice.value)) is None:
            super().show_choice_detail(choice)
        elif not entry.is_extra_installed:
            self._show_entry(entry, {"install": build_install_command(entry.extra)})
        elif entry.package in _PREVIEWED_PACKAGES:
            self._load_spaces(entry, PROBE_DELAY_SECONDS)
        else:
            self._show_entry(entry, {"spaces": "Press tab to load them, which runs the env's code."})

    def action_load_spaces(self) -> None:
        if (entry := self._entries.get(self.highlighted_value or "")) and entry.is_extra_installed:
            self._load_spaces(entry, 0)

    @work(group="spaces", exclusive=True)
    async def _load_spaces(self, entry: CatalogEntry, delay_seconds: float) -> None:
        self._show_entry(entry, {"obs": "loading…", "action": "loading…"})
        await asyncio.sleep(delay_seconds)
        try:
            env = await probes.probe_env(EnvSettings(id=entry.id))
            rows = {"obs": env.observation_space, "action": env.action_space}
        except (InputError, OSError) as error:
            rows = {"error": str(error).strip().rpartition("\n")[2]}
        # The list may have become empty, which highlights no other choice.
        if self.highlighted_value == entry.id:
            self._show_entry(entry, rows)

    def _show_entry(self, entry: CatalogEntry, rows: dict[str, str]) -> None:
        width = max(self.detail_label.size.width or self.size.width, 2 * _LABEL_WIDTH)
        title = make_single_line_content(entry.id, "bold") + make_single_line_content(f"  {entry.summary}")
        lines = [title.truncate(width, ellipsis=True)]
        if entry.extra:
            rows = {"extra": f"{entry.extra}, {'' if entry.is_extra_installed else 'not '}installed"} | rows
        for label, text in (rows | {"presets": ", ".join(entry.presets) or "none"}).items():
            style = WARNING_STYLE if label in ("install", "error") else ""
            max_lines = 1 if label in ("obs", "action") else 3
            wrapped = textwrap.wrap(
                text, width - _LABEL_WIDTH, break_on_hyphens=False, max_lines=max_lines, placeholder="…"
            )
            for index, line in enumerate(wrapped):
                heading = ("" if index else label).ljust(_LABEL_WIDTH)
                lines.append(Content.styled(heading, MUTED_STYLE) + make_single_line_content(line, style))
        self.detail_label.update(Content("\n").join(lines))

    async def _load_entries(self) -> None:
        # If listing fails, an id can still be typed, and probing it reports the error.
        with suppress(InputError, OSError):
            self._entries = {entry.id: entry for entry in await list_envs()}

    async def _search_envs(self, query: str) -> list[PickerChoice]:
        await asyncio.shield(self._loading_task)
        text = query.strip()
        matches = filter_choices(map(_build_choice, self._entries.values()), text)
        if text and text.casefold() not in (choice.value.casefold() for choice in matches):
            matches.append(PickerChoice(text, text, _TYPED_ID_DETAIL))
        return matches


def _build_choice(entry: CatalogEntry) -> PickerChoice:
    summary = entry.summary if entry.is_extra_installed else f"[needs {entry.extra}] {entry.summary}"
    return PickerChoice(entry.id, entry.id, summary, keywords=entry.extra)
