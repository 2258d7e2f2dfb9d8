"""The right side of the main screen: it polls one run and updates the run and tab panes."""

import asyncio
from contextlib import suppress
from importlib import import_module

from textual import getters
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.message import Message

from rltui.errors import InputError
from rltui.launch.gpu_meter import read_gpu_usage
from rltui.runs.directory import Run, RunSnapshot
from rltui.runs.output_log import read_output_tail
from rltui.tui.base_app import BaseApp
from rltui.tui.formatting import MUTED_STYLE, format_sections, make_content
from rltui.tui.run_details import read_settings_sections
from rltui.tui.screens.main.details_pane import RunDetailsPane
from rltui.tui.screens.main.run_pane import RunPane

POLL_SECONDS = 0.05
PARENT_POLL_SECONDS = 0.5
OUTPUT_POLL_SECONDS = 0.3
GPU_POLL_SECONDS = 1.0
OUTPUT_TAIL_BYTES = 50_000
# A stalled filesystem must not keep the launch keys disabled.
INITIAL_LOAD_TIMEOUT_SECONDS = 2.0


class RunMonitor(Vertical):
    app = getters.app(BaseApp)

    class StatusChanged(Message):
        """Posted when another run is shown, or when its status or hints change."""

    def __init__(self, *, show_raw_points: bool) -> None:
        super().__init__()
        self.run_pane, self.details_pane = RunPane(show_raw_points=show_raw_points), RunDetailsPane()
        self._snapshot_loaded = asyncio.Event()
        self.run: Run | None = None
        self.snapshot: RunSnapshot | None = None

    def compose(self) -> ComposeResult:
        yield from (self.run_pane, self.details_pane)

    async def preload_chart_modules(self) -> None:
        """Load NumPy and the drawing code, which are too slow for the first paint or the event loop."""
        await asyncio.to_thread(import_module, "rltui.tui.charts.run_plot")

    def monitor_run(self, run: Run) -> None:
        self.run, self.snapshot = run, None
        self._snapshot_loaded.clear()
        self.details_pane.clear()
        self.run_pane.show_parent_history(None)
        self.run_pane.show_gpu_usage(None)
        self.workers.cancel_group(self, "follow")
        self.run_worker(self._stream_run(run), group="follow")

    async def wait_until_loaded(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._snapshot_loaded.wait(), INITIAL_LOAD_TIMEOUT_SECONDS)

    def monitor_output(self) -> None:
        self.run_worker(self._poll_output(), group="output", exclusive=True)

    async def _stream_run(self, run: Run) -> None:
        await self.preload_chart_modules()
        from rltui.tui.run_history import stream_history

        try:
            async for snapshot, history in stream_history(run, POLL_SECONDS):
                self.run = snapshot.run
                self.run_pane.show_run(snapshot, history)
                self.details_pane.loss_log.show_history(history)
                self._set_snapshot(snapshot)
                # The empty panes of a run that is starting must not delay its first data points.
                if snapshot.state.steps:
                    await self.app.bandwidth_limiter.throttle_frame()
        except InputError as error:
            self.run = None
            advice = make_content("\n\nPress t to train a new run, or r to list the runs.", MUTED_STYLE)
            self.run_pane.show_message(make_content(error) + advice)
            self.details_pane.clear()
            self._set_snapshot(None)

    def _set_snapshot(self, snapshot: RunSnapshot | None) -> None:
        previous, self.snapshot = self.snapshot, snapshot
        self._snapshot_loaded.set()
        if _get_status_key(previous) != _get_status_key(snapshot):
            self.post_message(self.StatusChanged())
        if snapshot and _get_settings_key(previous) != _get_settings_key(snapshot):
            self.run_worker(self._show_settings(snapshot), group="settings", exclusive=True)
        if snapshot and not previous and snapshot.record.parent:
            self.run_worker(self._stream_parent_history(snapshot), group="follow")
        if snapshot and _is_on_gpu(snapshot) and not (previous and _is_on_gpu(previous)):
            self.run_worker(self._poll_gpu_usage(), group="gpu", exclusive=True)

    async def _show_settings(self, snapshot: RunSnapshot) -> None:
        settings = await asyncio.to_thread(read_settings_sections, snapshot)
        if snapshot.run == self.run:
            self.details_pane.show_settings(format_sections(settings))

    async def _stream_parent_history(self, fork_snapshot: RunSnapshot) -> None:
        from rltui.forks.create import find_parent_run  # Deferred: the first paint does not need them.
        from rltui.tui.run_history import stream_history

        # The parent's history is optional: the fork is displayed without it.
        with suppress(InputError):
            if parent := await asyncio.to_thread(find_parent_run, fork_snapshot):
                async for _, history in stream_history(parent, PARENT_POLL_SECONDS):
                    self.run_pane.show_parent_history(history)
                    await self.app.bandwidth_limiter.throttle_frame()

    async def _poll_output(self) -> None:
        while self.details_pane.active_tab == "Output":
            if run := self.run:
                text = await asyncio.to_thread(read_output_tail, run.output_log_path, OUTPUT_TAIL_BYTES)
                self.details_pane.output_view.show_text(text if run == self.run else "")
                await self.app.bandwidth_limiter.throttle_frame()
            await asyncio.sleep(OUTPUT_POLL_SECONDS)

    async def _poll_gpu_usage(self) -> None:
        while self.snapshot and _is_on_gpu(self.snapshot):
            self.run_pane.show_gpu_usage(await asyncio.to_thread(read_gpu_usage, self.snapshot.state.gpu))
            await asyncio.sleep(GPU_POLL_SECONDS)
        self.run_pane.show_gpu_usage(None)


def _get_status_key(snapshot: RunSnapshot | None) -> object:
    return snapshot and (snapshot.run, snapshot.status, snapshot.state.hints)


def _get_settings_key(snapshot: RunSnapshot | None) -> object:
    return snapshot and (snapshot.state.changes, snapshot.state.pending_changes, snapshot.state.launches)


def _is_on_gpu(snapshot: RunSnapshot) -> bool:
    return bool(snapshot.state.gpu) and snapshot.state.is_live
