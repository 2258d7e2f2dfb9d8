"""Playback timing for a policy in a subprocess, which steps the env only on request."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from textual.geometry import clamp

from rltui.playback.protocol import FrameSpec, PlaybackFrame, PlaybackOptions
from rltui.processes.rpc import RpcClient, build_task_context, open_rpc_client
from rltui.runs.directory import RunSnapshot
from rltui.tui.workers import BandwidthLimiter, report_errors

SPEED_MULTIPLIERS = (0.0625, 0.125, 0.25, 0.5, 1, 2, 4, 8, 16, 32)
# Display time of an episode's last frame, at speeds up to 1x.
FINAL_FRAME_SECONDS = 1.0
# A request that takes longer sets `is_stalled`; the next change of options then starts a new process.
STALL_TIMEOUT_SECONDS = 4.0


class PlaybackController:
    def __init__(
        self,
        snapshot: RunSnapshot,
        options: PlaybackOptions,
        bandwidth_limiter: BandwidthLimiter,
        get_frame_spec: Callable[[], FrameSpec],
        on_change: Callable[[], None],
    ) -> None:
        """`on_change` is called whenever a displayed attribute changes."""
        self._snapshot, self._bandwidth_limiter = snapshot, bandwidth_limiter
        self._get_frame_spec, self._on_change = get_frame_spec, on_change
        self.options, self.speed = options, 1.0
        self.is_paused = self._is_hidden = self.is_stalled = False
        self.frame: PlaybackFrame | None = None
        self.error = ""
        # Returns of completed episodes, keyed by their options with `render_mode=None`.
        self.episode_returns: dict[PlaybackOptions, float] = {}
        self._requested_steps = 0
        self._redraw_requested = asyncio.Event()
        self._last_step_time = 0.0

    async def run(self) -> None:
        """Request frames until the task is cancelled or the env fails, which sets `error`."""
        self.error, self.is_stalled = "", False
        with report_errors(self._set_error):
            async with open_rpc_client("render_frame") as client:
                steps = 0
                while True:
                    options = self.options
                    self._redraw_requested.clear()
                    frame = self.frame = await self._request_frame(client, steps)
                    if frame.end_reason:
                        self.episode_returns[options._replace(render_mode=None)] = frame.episode_return
                    if frame.step == 0:
                        self._last_step_time = time.monotonic()
                    self._on_change()
                    await self._bandwidth_limiter.throttle_frame()
                    steps = await self._wait_for_due_steps(frame) if options == self.options else 0

    def update_options(self, **changes: Any) -> None:
        self.options, self._requested_steps = self.options._replace(**changes), 0
        self.request_redraw()

    def change_speed(self, index_offset: int) -> None:
        index = SPEED_MULTIPLIERS.index(self.speed) + index_offset
        self.speed = SPEED_MULTIPLIERS[clamp(index, 0, len(SPEED_MULTIPLIERS) - 1)]
        self.set_paused(self.is_paused)

    def set_paused(self, paused: bool) -> None:
        self.is_paused, self._last_step_time = paused, time.monotonic()
        self.request_redraw()

    def set_hidden(self, is_hidden: bool) -> None:
        """The env does not step while it is hidden."""
        self._is_hidden = is_hidden
        self.set_paused(self.is_paused)

    def step(self) -> None:
        self._requested_steps += 1
        self.set_paused(True)

    def request_redraw(self) -> None:
        """Request a new frame, even if no step is due."""
        self._redraw_requested.set()
        self._on_change()

    async def _request_frame(self, client: RpcClient, steps: int) -> PlaybackFrame:
        stall_timer = asyncio.get_running_loop().call_later(STALL_TIMEOUT_SECONDS, self._mark_stalled)
        try:
            response = await client.send_request(
                options=self.options,
                steps=steps,
                frame_spec=self._get_frame_spec(),
                **build_task_context(self._snapshot),
            )
        finally:
            stall_timer.cancel()
        self.is_stalled = False
        return PlaybackFrame.model_validate(response)

    def _set_error(self, error: Exception) -> None:
        self.error, self.is_stalled = str(error), False
        self._on_change()

    def _mark_stalled(self) -> None:
        self.is_stalled = True
        self._on_change()

    async def _wait_for_due_steps(self, frame: PlaybackFrame) -> int:
        """Wait until a step or a redraw is due, and return the number of steps to advance.

        A slow connection gets more steps per frame, so the playback speed stays the same.
        """
        period = 1 / frame.steps_per_second / self.speed
        if frame.end_reason:
            period, self._last_step_time = FINAL_FRAME_SECONDS / max(self.speed, 1), time.monotonic()
        if not self._requested_steps:
            seconds_until_due = max(self._last_step_time + period - time.monotonic(), 0)
            timeout = None if self.is_paused or self._is_hidden else seconds_until_due
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    await self._redraw_requested.wait()
                    if not self._requested_steps:
                        return 0
        steps, self._requested_steps = self._requested_steps, 0
        if frame.end_reason:
            self.options = self.options._replace(episode_index=self.options.episode_index + 1)
        elif not steps:
            steps = max(int((time.monotonic() - self._last_step_time) / period), 1)
            self._last_step_time += steps * period
        return steps
