"""The base class of TrainerApp and WatchApp: terminal setup, themes, key dispatch and global actions."""

import asyncio
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import PurePath
from typing import Any, ClassVar

from textual import events
from textual.app import App, SystemCommand
from textual.binding import Binding
from textual.filter import LineFilter
from textual.screen import Screen
from textual.widgets import Input

from rltui.tui import keymap
from rltui.tui.charts.chart import Chart
from rltui.tui.dialogs.help import HelpDialog
from rltui.tui.key_queue import KeyQueue
from rltui.tui.terminal import AsciiFilter, TerminalCapabilities, TerminalDriver
from rltui.tui.themes import (
    ANSI_THEME,
    APP_THEMES,
    DARK_THEME,
    choose_theme,
    load_theme_name,
    make_band_variables,
    make_series_variables,
)
from rltui.tui.workers import BandwidthLimiter
from rltui.utils.formatting import escape_control_characters

# In cascade order. They load at startup, because adding a screen's own stylesheet restyles every widget.
STYLESHEET_PATHS: list[str | PurePath] = [
    "app.tcss",
    "form/form.tcss",
    "screens/main/main.tcss",
    "method/method.tcss",
    "charts/charts.tcss",
    "screens/change/change.tcss",
    "screens/runs/runs.tcss",
    "screens/compare/compare.tcss",
    "dialogs/dialogs.tcss",
]


class BaseApp(App[None], inherit_bindings=False):
    TITLE = "rltui"
    CSS_PATH: ClassVar = STYLESHEET_PATHS
    BINDINGS = keymap.make_bindings(keymap.GLOBAL_KEYS)
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (110, "-wide")]  # noqa: RUF012
    VERTICAL_BREAKPOINTS = [(0, "-short"), (34, "-tall")]  # noqa: RUF012
    NOTIFICATION_TIMEOUT = 4

    def __init__(self, terminal: TerminalCapabilities) -> None:
        super().__init__(
            driver_class=TerminalDriver, ansi_color=None if terminal.supports_256_colors else True
        )
        self.animation_level = "none"
        self.terminal = terminal
        self._set_up_themes()
        self._extra_filters = [] if terminal.supports_unicode else [AsciiFilter()]
        self.key_queue = KeyQueue()
        self.bandwidth_limiter = BandwidthLimiter(
            self._get_sent_bytes, is_low_bandwidth=terminal.is_low_bandwidth
        )

    def on_load(self) -> None:
        # Textual starts tasks eagerly (except in `run_test`), so a worker could finish before its caller
        # has stored a reference to it.
        asyncio.get_running_loop().set_task_factory(None)

    def on_mount(self) -> None:
        self.run_worker(self.key_queue.dispatch_events(self, super().on_event))

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Key | events.Paste) and not event.is_forwarded:
            self.key_queue.put_nowait(event)
        else:
            await super().on_event(event)

    async def on_click(self, event: events.Click) -> None:
        """Run a clicked key hint's action directly: as a key press, a digit would start editing a value."""
        active = self.screen.active_bindings.get(event.style.meta.get("key", ""))
        if active and active.enabled:
            await self.run_action(active.binding.action, active.node)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "change_theme" or self.terminal.supports_256_colors

    def get_theme_variable_defaults(self) -> dict[str, str]:
        return make_series_variables(self.current_theme) | make_band_variables(self.current_theme)

    def refresh_css(self, animate: bool = True) -> None:
        """Skip parsing every stylesheet again at startup, when the theme's variables are already set."""
        previous_variables = self.theme_variables
        if self.get_css_variables() != previous_variables:
            super().refresh_css(animate)

    def on_descendant_focus(self, event: events.DescendantFocus) -> None:
        # A blinking cursor would keep an idle app writing to the terminal.
        if isinstance(event.widget, Input):
            event.widget.cursor_blink = False

    def get_line_filters(self) -> Sequence[LineFilter]:
        return [*super().get_line_filters(), *self._extra_filters]

    def get_key_display(self, binding: Binding) -> str:
        # Many fonts lack Textual's symbol for the Enter key.
        return "enter" if binding.key == "enter" else super().get_key_display(binding)

    def notify(self, message: str, **options: Any) -> None:
        """Show `message` with markup disabled, since messages contain user-supplied names and errors."""
        super().notify(escape_control_characters(message), **{**options, "markup": False})

    def get_system_commands(self, screen: Screen[Any]) -> Iterable[SystemCommand]:
        listed_actions = {"command_palette"}
        for node, binding, enabled, help_text in screen.active_bindings.values():
            # Textual's own bindings have no help text, and most widget bindings only move a cursor.
            is_command = node in (screen, self) or isinstance(node, Chart)
            if enabled and help_text and is_command and binding.action not in listed_actions:
                listed_actions.add(binding.action)
                title = f"{binding.description.capitalize()} ({self.get_key_display(binding)})"
                yield SystemCommand(title, help_text, partial(self.run_action, binding.action, node))

    def action_change_theme(self) -> None:
        self.run_worker(choose_theme(self))

    def action_help(self) -> None:
        active_help_texts = {binding.tooltip for _, binding, _, _ in self.screen.active_bindings.values()}
        self.push_screen(HelpDialog(keymap.find_help_section(active_help_texts)))

    def _set_up_themes(self) -> None:
        for theme in APP_THEMES:
            self.register_theme(theme)
        # ANSI_THEME replaces these built-in themes.
        for name in ("ansi-dark", "ansi-light"):
            self.unregister_theme(name)
        saved_theme = load_theme_name()
        theme_name = saved_theme if saved_theme in self.available_themes else DARK_THEME.name
        self.theme = theme_name if self.terminal.supports_256_colors else ANSI_THEME.name
        self.stylesheet.set_variables(self.get_css_variables())

    def _get_sent_bytes(self) -> int:
        return self._driver.output.sent_bytes if isinstance(self._driver, TerminalDriver) else 0
