"""The playback screen: the rendered env beside the policy's output."""

from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical
from textual.content import Content
from textual.screen import Screen
from textual.widgets import Static

from rltui.playback.protocol import PlaybackOptions, RenderMode
from rltui.runs.directory import RunSnapshot
from rltui.tui import keymap
from rltui.tui.formatting import (
    ERROR_STYLE,
    MUTED_STYLE,
    WARNING_STYLE,
    join_with_separator,
    make_content,
    make_single_line_content,
    set_border_title,
)
from rltui.tui.screens.watch.controller import PlaybackController
from rltui.tui.screens.watch.frame_view import FrameView
from rltui.tui.screens.watch.panel import format_playback_panel
from rltui.tui.widgets.footer import KeyFooter
from rltui.tui.workers import BandwidthLimiter

_STALLED_MESSAGE = "The env is not responding. Press n to restart it."
_SLOW_LOADING_MESSAGE = "Still loading. If the env hangs, press n to restart it."
_FAILURE_MESSAGE = "Press n to retry, or v to retry without rendering. Training is not affected."


class WatchScreen(Screen[None]):
    CSS_PATH = "watch.tcss"
    BINDINGS = keymap.make_bindings(keymap.WATCH_SCREEN_KEYS)

    def __init__(
        self,
        snapshot: RunSnapshot,
        bandwidth_limiter: BandwidthLimiter,
        options: PlaybackOptions = PlaybackOptions(),
    ) -> None:
        super().__init__()
        self._snapshot = snapshot
        self._frame_view, self._panel_view = FrameView("frame"), FrameView("panel")
        self._notes = Static(id="notes")
        self._frame_pane = Vertical(id="frame-pane", classes="pane")
        self._side_pane = Vertical(id="side-pane", classes="pane")
        self.playback = PlaybackController(
            snapshot, options, bandwidth_limiter, self._frame_view.get_frame_spec, self._update_display
        )

    def compose(self) -> ComposeResult:
        with Horizontal():
            with self._frame_pane:
                yield self._notes
                yield self._frame_view
            with self._side_pane:
                yield self._panel_view
        yield KeyFooter()

    def on_mount(self) -> None:
        self.call_after_refresh(self._start_playback)

    def on_resize(self) -> None:
        self.call_after_refresh(self.playback.request_redraw)

    def on_screen_suspend(self) -> None:
        self.playback.set_hidden(True)

    def on_screen_resume(self) -> None:
        self.playback.set_hidden(False)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        return {"pause": not self.playback.is_paused, "play": self.playback.is_paused}.get(action, True)

    def action_pause(self) -> None:
        self.playback.set_paused(True)
        self.refresh_bindings()

    def action_play(self) -> None:
        self.playback.set_paused(False)
        self.refresh_bindings()

    def action_step(self) -> None:
        if not self.playback.is_paused:
            self.action_pause()
        self.playback.step()

    def action_change_speed(self, index_offset: int) -> None:
        self.playback.change_speed(index_offset)

    def action_next_episode(self) -> None:
        self._update_options(episode_index=self.playback.options.episode_index + 1)

    def action_switch_policy(self) -> None:
        self._update_options(use_last_policy=not self.playback.options.use_last_policy)

    def action_switch_sampling(self) -> None:
        self._update_options(sample_actions=not self.playback.options.sample_actions)

    def action_next_view(self) -> None:
        frame = self.playback.frame
        render_modes: list[RenderMode] = (
            ["observation"] if frame is None or self.playback.error else frame.render_modes
        )
        current_mode = frame.render_mode if frame and frame.render_mode in render_modes else render_modes[0]
        self._update_options(
            render_mode=render_modes[(render_modes.index(current_mode) + 1) % len(render_modes)]
        )

    def action_back(self) -> None:
        if len(self.app.screen_stack) > 1:
            self.dismiss()
        else:
            self.app.exit()

    def _update_options(self, **changes: object) -> None:
        self.playback.update_options(**changes)
        if self.playback.error or self.playback.is_stalled:
            self.playback.frame = None
            self._start_playback()

    def _start_playback(self) -> None:
        self.playback.error = ""
        self._update_display()
        self.run_worker(self.playback.run(), exclusive=True)

    def _update_display(self) -> None:
        playback, frame = self.playback, self.playback.frame
        state = make_single_line_content("paused" if playback.is_paused else "", WARNING_STYLE)
        set_border_title(
            self._frame_pane,
            join_with_separator(state, self._snapshot.run.name, self._snapshot.record.env.id),
        )
        policy = frame.policy if frame else "current" if playback.options.use_last_policy else "best"
        fallback_note = (
            "no evaluation yet" if policy == "current" and not playback.options.use_last_policy else ""
        )
        set_border_title(self._side_pane, join_with_separator(f"{policy.capitalize()} policy", fallback_note))
        if (notes := self._format_notes()) != self._notes.content or self._notes.display != bool(notes):
            self._notes.update(notes)
            self._notes.display = bool(notes)
            self.call_after_refresh(playback.request_redraw)
        if frame:
            self._frame_view.show_spans([] if playback.error else frame.lines, render_mode=frame.render_mode)
            self._panel_view.show_text(format_playback_panel(playback, frame, *self._panel_view.size))

    def _format_notes(self) -> Content:
        playback, frame = self.playback, self.playback.frame
        if playback.error:
            return make_content(_FAILURE_MESSAGE + "\n\n", MUTED_STYLE) + make_content(
                playback.error[-2000:], ERROR_STYLE
            )
        if frame is None:
            return make_content(
                _SLOW_LOADING_MESSAGE if playback.is_stalled else "Loading the env and the policy…",
                MUTED_STYLE,
            )
        warnings = [*frame.warnings, *[_STALLED_MESSAGE] * playback.is_stalled]
        parts = [
            make_content(frame.render_error, MUTED_STYLE),
            *(make_content(text, WARNING_STYLE) for text in warnings),
        ]
        return Content("\n").join(part for part in parts if part)
