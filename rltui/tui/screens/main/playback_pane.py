"""The pane beside the main chart, in which the run's current policy plays episodes."""

from textual import getters
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.content import Content

from rltui.playback.protocol import FrameSpec, PlaybackFrame, PlaybackOptions
from rltui.runs.directory import RunSnapshot
from rltui.tui.base_app import BaseApp
from rltui.tui.formatting import (
    ERROR_STYLE,
    MUTED_STYLE,
    WARNING_STYLE,
    format_key_hints,
    join_with_separator,
    make_content,
    split_traceback,
)
from rltui.tui.screens.watch.controller import PlaybackController
from rltui.tui.screens.watch.frame_view import FrameView
from rltui.tui.widgets.footer import ResponsiveText
from rltui.utils.formatting import format_count, format_number

MAX_ERROR_CHARACTERS = 400
# These draw black on white, and a dark theme inverts that. In other envs, black and white can have a meaning.
LINE_DRAWING_ENVS = ("Acrobot", "CartPole", "MountainCar", "MountainCarContinuous", "Pendulum")


class PlaybackPane(Vertical):
    """Each episode starts with the trainer's newest weights."""

    app = getters.app(BaseApp)

    def __init__(self, snapshot: RunSnapshot) -> None:
        super().__init__()
        self._snapshot = snapshot
        self._frame_view, self._caption = FrameView("frame"), ResponsiveText("caption")
        self.playback: PlaybackController | None = None
        self._is_shown = True

    def compose(self) -> ComposeResult:
        yield from (self._frame_view, self._caption)

    def show_run(self, snapshot: RunSnapshot) -> None:
        """Start the playback once the run has a policy, and again for another run or launch."""
        previous, self._snapshot = self._snapshot, snapshot
        if (previous.run, previous.state.launches) != (snapshot.run, snapshot.state.launches):
            self.workers.cancel_node(self)
            self.playback = None
        if self.playback is None and self._frame_view.size:
            if snapshot.state.steps:
                self.playback = PlaybackController(
                    snapshot,
                    PlaybackOptions(use_last_policy=True),
                    self.app.bandwidth_limiter,
                    self._get_frame_spec,
                    self._update_display,
                )
                self._update_playback_visibility()
                self.run_worker(self.playback.run())
            self._update_display()

    def on_mount(self) -> None:
        self.app.screen_change_signal.subscribe(self, lambda screen: self._update_playback_visibility())

    def on_resize(self) -> None:
        self.call_after_refresh(lambda: self.show_run(self._snapshot))
        self._update_playback_visibility()

    def on_show(self) -> None:
        self._is_shown = True
        self._update_playback_visibility()

    def on_hide(self) -> None:
        self._is_shown = False
        self._update_playback_visibility()

    def _get_frame_spec(self) -> FrameSpec:
        is_line_drawing = self._snapshot.record.env.id.rpartition("-v")[0] in LINE_DRAWING_ENVS
        inverts_grays = is_line_drawing and self.app.current_theme.dark and not self.app.current_theme.ansi
        return self._frame_view.get_frame_spec()._replace(inverts_grays=inverts_grays)

    def _update_playback_visibility(self) -> None:
        if self.playback:
            self.playback.set_hidden(not (self._is_shown and self.screen.is_active))

    def _update_display(self) -> None:
        playback, caption = self.playback, Content("")
        if playback is None:
            self._frame_view.show_text(make_content("Waiting for the first policy…", MUTED_STYLE))
        elif playback.error:
            cause = split_traceback(playback.error)[0][:MAX_ERROR_CHARACTERS]
            self._frame_view.show_text(make_content(cause, ERROR_STYLE))
            caption = format_key_hints(("w", "shows the details"))
        elif frame := playback.frame:
            self._frame_view.show_spans(frame.lines, frame.render_mode)
            caption = self._format_caption(frame, is_stalled=playback.is_stalled)
        else:
            self._frame_view.show_text(make_content("Loading the env and the policy…", MUTED_STYLE))
        self._caption.set_renderer(lambda width: caption.center(width, ellipsis=True))

    def _format_caption(self, frame: PlaybackFrame, *, is_stalled: bool) -> Content:
        if is_stalled:
            return make_content("The env is not responding.", WARNING_STYLE)
        episode_return = Content.assemble(("return ", MUTED_STYLE), format_number(frame.episode_return))
        if frame.render_error or frame.warnings:
            hint = ("w", "why no image" if frame.render_error else "a warning")
            return join_with_separator(episode_return, format_key_hints(hint))
        label = "policy of step " if self.size.width >= 36 else "policy "
        policy = Content.assemble((label, MUTED_STYLE), format_count(frame.policy_step))
        return join_with_separator(episode_return, policy)
