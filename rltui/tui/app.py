"""The training app, which starts on the main screen."""

from typing import Any

from textual.screen import Screen

from rltui.config.draft import ConfigDraft
from rltui.runs.directory import Run
from rltui.runs.store import RunStore
from rltui.sweeps.directory import Group
from rltui.tui.base_app import BaseApp
from rltui.tui.screens.main.screen import MainScreen
from rltui.tui.terminal import TerminalCapabilities
from rltui.utils.garbage_collection import resume_garbage_collection


class TrainerApp(BaseApp):
    def __init__(
        self,
        draft: ConfigDraft,
        store: RunStore,
        initial_entry: Run | Group | None = None,
        *,
        terminal: TerminalCapabilities = TerminalCapabilities(),  # noqa: B008 - It is frozen.
        prewarm_worker: bool = True,
    ) -> None:
        """`prewarm_worker` keeps an idle worker with torch imported, which reduces launch latency."""
        super().__init__(terminal)
        # Without 256 colors and braille characters, the raw points are indistinguishable from the line.
        show_raw_points = terminal.supports_unicode and terminal.supports_256_colors
        self.main_screen = MainScreen(
            draft, store, initial_entry, prewarm_worker=prewarm_worker, show_raw_points=show_raw_points
        )

    @property
    def displayed_run(self) -> Run | None:
        return self.main_screen.run_monitor.run

    def get_default_screen(self) -> Screen[Any]:
        return self.main_screen

    def on_ready(self) -> None:
        resume_garbage_collection()

    async def action_quit(self) -> None:
        self.main_screen.confirm_and_quit()
