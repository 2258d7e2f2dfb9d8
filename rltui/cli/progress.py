"""Progress reporting for a run or a group. Ctrl+C stops training; a terminal hangup does not."""

import asyncio
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from rltui.cli import group_summary, run_summary
from rltui.cli.exit_codes import EXIT_INTERRUPTED, EXIT_RUN_FAILED, EXIT_SUCCESS
from rltui.cli.output import format_command, print_json, print_stderr, print_stdout, print_warnings
from rltui.errors import InputError
from rltui.launch.resolve import get_config_warnings
from rltui.runs.directory import Run, RunSnapshot, resolve_renamed_entry
from rltui.runs.directory_handle import DirectoryHandle
from rltui.runs.models import RunStatus
from rltui.sweeps.control import compute_poll_interval
from rltui.sweeps.controllers import Controller, get_controller
from rltui.sweeps.directory import EntrySnapshot, Group

_POLL_SECONDS = 0.05
_BAR_WIDTH = 14
_EXIT_LEFT_RUNNING = 128 + signal.SIGTERM


class Progress(NamedTuple):
    line: str
    fraction: float
    # "paused" or "queued". These statuses are printed once instead of periodically.
    waiting_status: RunStatus | None
    has_started: bool


ProgressRenderer = Callable[[Progress], None]


async def follow_training(
    entry: Run | Group, *, detach: bool, as_json: bool, print_json_per_run: bool = False
) -> int:
    """Report progress until `entry` ends, and return the exit code."""
    print_message = print_stderr if as_json else print_stdout
    monitor = _ProgressMonitor(entry, print_message)
    if isinstance(entry, Run):
        print_warnings(get_config_warnings(entry.read_config()))
    exit_code = EXIT_SUCCESS
    if detach:
        progress = _get_progress(await monitor.poll_snapshot())
        status_text = progress.line if progress.waiting_status == "queued" else "training"
        print_message(f"{entry.name} is {status_text}. To watch: {format_command('attach', entry)}")
    elif (exit_code := await monitor.report_progress()) == _EXIT_LEFT_RUNNING:
        return exit_code
    snapshot = await monitor.poll_snapshot()
    has_failed = snapshot.status in ("failed", "interrupted")
    if isinstance(snapshot, RunSnapshot):
        if has_failed:
            print_stderr(run_summary.format_failure(snapshot.state))
        if not detach:
            print_message(run_summary.format_run_outcome(snapshot))
    elif not detach:
        print_message(group_summary.format_group_outcome(snapshot))
        for failure in group_summary.format_failures(snapshot):
            print_stderr(failure)
    if as_json:
        print_json(
            [run.as_json() for run in snapshot.run_snapshots] if print_json_per_run else snapshot.as_json()
        )
    return exit_code or (EXIT_RUN_FAILED if has_failed else EXIT_SUCCESS)


class _ProgressMonitor:
    """Polls a run or a group, also after its directory is renamed."""

    def __init__(self, entry: Run | Group, print_message: Callable[[str], None]) -> None:
        self._entry, self._directory = entry, DirectoryHandle(entry.path)
        self._print_message = print_message
        self._printed_keys: set[str] = set()
        self._sigterm_received = asyncio.Event()

    async def poll_snapshot(self) -> EntrySnapshot:
        """Read a snapshot, and print its new warnings and hints."""
        controller = self._get_controller()
        try:
            snapshot = await controller.wait_until(lambda _: True)
        except InputError as error:
            # A read can coincide with a rename, or with the in-place write of state.json on a full disk.
            print_warnings([f"{error} Retrying once."])
            await asyncio.sleep(_POLL_SECONDS)
            snapshot = await self._get_controller().wait_until(lambda _: True)
        # Keyed so that a hint is printed once, even if the values in its text change.
        notices = {text: f"Warning: {text}" for text in snapshot.warnings}
        # Hints that remain after the run ends are printed by `format_run_outcome`.
        if isinstance(snapshot, RunSnapshot) and snapshot.is_live:
            notices |= {hint.kind: f"Hint: {hint.text}" for hint in snapshot.state.hints}
        for key, notice in notices.items():
            if key not in self._printed_keys:
                self._printed_keys.add(key)
                print_stderr(notice)
        return snapshot

    async def report_progress(self) -> int:
        entry = self._entry
        # logind sends SIGTERM at logout, so SIGTERM ends reporting but not the run. The handler must not
        # raise: that would cancel this task, which is interpreted as Ctrl+C.
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, self._sigterm_received.set)
        self._print_message(f"{entry.name} is training in {entry.path}")
        is_terminal = sys.stdout.isatty() and sys.stderr.isatty()
        with _open_progress_bar() if is_terminal else _open_line_renderer(self._print_message) as renderer:
            try:
                await self._render_until_ended(renderer)
            except asyncio.CancelledError:
                # Stop before printing, because Ctrl+C also terminates a `tee` that reads the output.
                with suppress(InputError):
                    self._get_controller().stop()
                print_stderr("Saving and stopping.")
                await self._render_until_ended(renderer)
                return EXIT_INTERRUPTED
        if self._sigterm_received.is_set() and (await self.poll_snapshot()).is_live:
            print_stderr(f"{entry.name} is still training. To stop it: {format_command('stop', entry)}")
            return _EXIT_LEFT_RUNNING
        return EXIT_SUCCESS

    async def _render_until_ended(self, render_progress: ProgressRenderer) -> None:
        while not self._sigterm_received.is_set():
            poll_started_at, snapshot = time.process_time(), await self.poll_snapshot()
            poll_interval = compute_poll_interval(time.process_time() - poll_started_at)
            if not snapshot.is_live:
                return
            render_progress(_get_progress(snapshot))
            await asyncio.sleep(max(poll_interval, _POLL_SECONDS))

    def _get_controller(self) -> Controller:
        return get_controller(resolve_renamed_entry(self._entry, self._directory))


def _get_progress(snapshot: EntrySnapshot) -> Progress:
    status = snapshot.status
    if isinstance(snapshot, RunSnapshot):
        state = snapshot.state
        return Progress(
            run_summary.format_run_progress(state),
            state.steps / max(state.total_steps, 1),
            status if status in ("paused", "queued") else None,
            state.steps > 0 and state.phase != "starting",
        )
    line, fraction = group_summary.format_group_progress(snapshot), snapshot.progress
    return Progress(line, fraction, status if status == "paused" else None, fraction > 0)


@contextmanager
def _open_progress_bar() -> Iterator[ProgressRenderer]:
    from rich.console import Console
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    last_frame = ("", 0)

    def render_progress(progress: Progress) -> None:
        nonlocal last_frame
        row = Table.grid(padding=(0, 1))
        text = Text(progress.line, no_wrap=True, overflow="crop")
        row.add_row(ProgressBar(1, progress.fraction, width=_BAR_WIDTH), text)
        if (frame := (text.plain, round(2 * _BAR_WIDTH * progress.fraction))) != last_frame:
            last_frame = frame
            live.update(row, refresh=True)

    with Live(console=Console(stderr=True), auto_refresh=False, transient=True) as live:
        yield render_progress


@contextmanager
def _open_line_renderer(print_message: Callable[[str], None]) -> Iterator[ProgressRenderer]:
    """Print progress at an interval that grows from 1 s to 60 s, and when `waiting_status` changes."""
    start_time = next_print_time = time.monotonic()
    last_waiting_status = None

    def render_progress(progress: Progress) -> None:
        nonlocal next_print_time, last_waiting_status
        now = time.monotonic()
        is_due = now >= next_print_time and progress.has_started and not progress.waiting_status
        if is_due or progress.waiting_status != last_waiting_status:
            next_print_time = now + min(max((now - start_time) / 10, 1), 60)
            last_waiting_status = progress.waiting_status
            print_message(progress.line)

    yield render_progress
