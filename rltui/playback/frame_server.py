"""The server side of playback: renders one frame for each request, in a child process."""

import os
import time
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from rltui.playback.protocol import ColorSpan, FrameSpec, PlaybackFrame, PlaybackOptions
from rltui.playback.session import Playback
from rltui.playback.terminal_image import render_image_lines, render_text_lines
from rltui.runs.directory import Run

# A slow env takes fewer steps than requested, so that the UI stays responsive.
MAX_FRAME_SECONDS = 0.2
NICENESS = 5

_ACTION_NAMES = {
    "Acrobot": "torque -1, no torque, torque +1",
    "Blackjack": "stick, hit",
    "CartPole": "left, right",
    "CliffWalking": "up, right, down, left",
    "FrozenLake": "left, down, right, up",
    "FrozenLake8x8": "left, down, right, up",
    "LunarLander": "nothing, left engine, main engine, right engine",
    "MountainCar": "left, coast, right",
    "Taxi": "south, north, east, west, pick up, drop off",
}


class FrameServer:
    def __init__(self, run: Run) -> None:
        self._playback = Playback(run)
        self._options: PlaybackOptions | None = None
        self._action_names: list[str] = []

    def render_next_frame(
        self, options: Sequence[Any], steps: int, frame_spec: Sequence[Any]
    ) -> PlaybackFrame:
        playback, deadline = self._playback, time.monotonic() + MAX_FRAME_SECONDS
        if PlaybackOptions(*options) != self._options:
            self._options, steps = PlaybackOptions(*options), 0
            playback.start_episode(self._options)
            self._action_names = self._get_action_names()
        for _ in range(steps):
            if playback.end_reason or time.monotonic() > deadline:
                break
            playback.step()
        # Render first, because `render_frame` updates the renderer's `render_mode`.
        lines = self._render_lines(FrameSpec(*frame_spec))
        renderer, inspector = playback.renderer, playback.inspector
        return PlaybackFrame(
            policy=playback.policy_name,
            policy_step=inspector.step,
            render_mode=renderer.render_mode,
            render_modes=renderer.render_modes,
            steps_per_second=renderer.steps_per_second,
            step=playback.resumable_env.episode_length,
            episode_return=playback.resumable_env.episode_return,
            reward=playback.reward,
            end_reason=playback.end_reason,
            policy_output=None
            if playback.end_reason
            else inspector.compute_output(
                playback.observations, playback.states, playback.action, self._action_names
            ),
            lines=lines,
            render_error=renderer.error_message,
            warnings=playback.warnings,
        )

    def _render_lines(self, frame_spec: FrameSpec) -> list[list[ColorSpan]]:
        frame = self._playback.renderer.render_frame()
        if isinstance(frame, np.ndarray):
            return render_image_lines(frame, frame_spec)
        if frame is None:
            observation = self._playback.resumable_env.observation
            fields = observation if isinstance(observation, dict) else {"observation": observation}
            with np.printoptions(
                3, threshold=200, linewidth=frame_spec.width - 1, suppress=True, sign=" ", floatmode="fixed"
            ):
                frame = "\n\n".join(f"{name}\n{value}" for name, value in fields.items())
        return render_text_lines(frame, frame_spec.palette)[: frame_spec.height]

    def _get_action_names(self) -> list[str]:
        """Return the env's `get_action_meanings()`, as in Atari, or the names in `_ACTION_NAMES`."""
        playback = self._playback
        env, actions = playback.renderer.env, playback.resumable_env.layout.actions
        if env.has_wrapper_attr("get_action_meanings"):
            names = [str(name) for name in env.get_wrapper_attr("get_action_meanings")()]
        else:
            names = _ACTION_NAMES.get(playback.env_info.id.rpartition("-v")[0], "").split(", ")
        return names if actions.kind == "discrete" and len(names) == actions.counts[0] > 1 else []


@cache
def get_frame_server(run_path: str) -> FrameServer:
    # Give training priority when cores are scarce.
    os.nice(NICENESS)
    return FrameServer(Run(Path(run_path)))
