"""Helpers for Textual workers: error reporting, threads, polling and bandwidth limiting."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from typing import Any

from textual.app import App

from rltui.errors import InputError, TrainingError

MAX_BYTES_PER_SECOND = 24_000
LOW_BANDWIDTH_BYTES_PER_SECOND = 2_400
# Unused bandwidth accumulates for up to this duration, so that a run's first frames are not delayed.
BURST_SECONDS = 1.0
# The time allowed for Textual to render and send a frame.
FRAME_RENDER_SECONDS = 0.05
MAX_WAIT_SECONDS = 5.0
# The maximum fraction of one core used for polling.
MAX_CPU_FRACTION = 0.05


@contextmanager
def report_errors(report: Callable[[Exception], object]) -> Iterator[None]:
    """Catch the errors that are shown without a traceback, and pass them to `report`."""
    try:
        yield
    except (InputError, TrainingError, OSError) as error:
        report(error)


def notify_errors(
    app: App[Any], title: str = "", timeout: float | None = None
) -> AbstractContextManager[None]:
    return report_errors(lambda error: app.notify(str(error), title=title, severity="error", timeout=timeout))


class BandwidthLimiter:
    """Limits the redraw rate of a live run by the number of bytes sent to the terminal."""

    def __init__(self, get_sent_bytes: Callable[[], int], *, is_low_bandwidth: bool = False) -> None:
        self.is_low_bandwidth = is_low_bandwidth
        self._get_sent_bytes = get_sent_bytes
        self._next_send_time = 0.0
        # The total at the end of the last frame. Concurrent frames do not count the same bytes twice.
        self._counted_bytes = 0

    async def throttle_frame(self) -> None:
        """Sleep for the time that the pending frame takes to send at the bandwidth limit."""
        await asyncio.sleep(await self.measure_frame_delay())

    async def measure_frame_delay(self) -> float:
        """Wait for the pending frame to be sent, and return the delay in seconds before the next one."""
        initial_bytes = self._get_sent_bytes()
        await asyncio.sleep(FRAME_RENDER_SECONDS)
        initial_bytes, self._counted_bytes = max(initial_bytes, self._counted_bytes), self._get_sent_bytes()
        return self.consume_bytes(self._counted_bytes - initial_bytes, time.monotonic())

    def consume_bytes(self, size: int, now: float) -> float:
        """Record `size` bytes sent at time `now`, and return the delay in seconds before the next frame."""
        rate = LOW_BANDWIDTH_BYTES_PER_SECOND if self.is_low_bandwidth else MAX_BYTES_PER_SECOND
        self._next_send_time = min(
            max(self._next_send_time, now - BURST_SECONDS) + size / rate, now + MAX_WAIT_SECONDS
        )
        return max(self._next_send_time - now, 0)


class Poller:
    """Polls in a thread, at an interval that keeps its CPU usage under MAX_CPU_FRACTION."""

    def __init__(self, min_interval_seconds: float) -> None:
        self._min_interval_seconds = self._interval_seconds = min_interval_seconds
        self._poll_requested = asyncio.Event()

    async def read[Result](self, read: Callable[[], Result]) -> Result:
        def read_and_update_interval() -> Result:
            # Measure CPU time: with wall time, a loaded machine would lengthen the interval and stall the UI.
            start_time = time.thread_time()
            result = read()
            self._interval_seconds = max(
                self._min_interval_seconds, (time.thread_time() - start_time) / MAX_CPU_FRACTION
            )
            return result

        return await asyncio.to_thread(read_and_update_interval)

    async def wait_for_next_poll(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._poll_requested.wait(), self._interval_seconds)
        self._poll_requested.clear()

    def request_poll(self) -> None:
        self._poll_requested.set()


async def run_in_thread[Result](coroutine: Coroutine[Any, Any, Result]) -> Result:
    """Run a `coroutine` that blocks on I/O on its own event loop. Cancellation is propagated to it."""
    return await ThreadedCoroutine(coroutine).wait_for_result()


class ThreadedCoroutine[Result]:
    """Runs `coroutine` on its own event loop in a thread. Canceling `wait_for_result` also cancels it."""

    def __init__(self, coroutine: Coroutine[Any, Any, Result]) -> None:
        self._loop = asyncio.new_event_loop()
        self._task = self._loop.create_task(coroutine)

    async def wait_for_result(self) -> Result:
        try:
            # Without the shield, cancellation before the thread starts would leave the loop unclosed.
            return await asyncio.shield(asyncio.to_thread(self._run))
        finally:
            self.cancel()

    def cancel(self) -> None:
        """Make `wait_for_result` raise CancelledError, unless the coroutine has already finished."""
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._task.cancel)

    def _run(self) -> Result:
        with closing(self._loop):
            return self._loop.run_until_complete(self._task)
