"""Record docs/demo.gif from a real run in a pseudo-terminal: python -m scripts.record_demo [OUTPUT].

Needs the dev and box2d extras, and an idle machine.
"""

import os
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import pyte
from PIL import Image

from benchmarks.speed.app import DOWN, AppTerminal, create_temporary_store
from rltui.runs.store import RunStore
from scripts.terminal_image import draw_screen
from tests.support.terminal import UNSUPPORTED_SEQUENCES

OUTPUT_PATH = Path(__file__).resolve().parents[1] / "docs" / "demo.gif"
PRESET = "lunarlander-ppo"
TERMINAL_SIZE = (160, 48)
FRAME_SECONDS = 0.1
# Training is shown at this multiple of real time. The app's own clock is in the picture.
TRAINING_SPEEDUP = 4
TRAINING_TIMEOUT_SECONDS = 600
# A frame is complete once the app has been silent for this long.
SILENCE_SECONDS = 0.005


class Recorder:
    """Splits the app's output into frames. They are drawn afterwards, so that drawing cannot slow the run."""

    def __init__(self, terminal: AppTerminal) -> None:
        self.terminal = terminal
        self.frame_outputs: list[bytes] = []

    def record_until(self, condition: Callable[[], object], speedup: float = 1) -> None:
        frame_time = time.monotonic()
        while not condition():
            frame_time += FRAME_SECONDS * speedup
            self.terminal.read_output_for(frame_time - time.monotonic())
            while self.terminal.read(SILENCE_SECONDS):
                pass
            self.frame_outputs.append(self.terminal.output)
            self.terminal.output = b""

    def record_keys(self, keys: str, seconds: float, speedup: float = 1) -> None:
        self.terminal.send_keys(keys)
        end_time = time.monotonic() + seconds
        self.record_until(lambda: time.monotonic() > end_time, speedup)

    def draw_frames(self) -> Iterator[Image.Image]:
        screen = pyte.Screen(*TERMINAL_SIZE)
        stream = pyte.ByteStream(screen)
        for output in self.frame_outputs:
            stream.feed(UNSUPPORTED_SEQUENCES.sub(b"", output))
            yield draw_screen(screen).quantize(256, dither=Image.Dither.NONE)


def record_session(recorder: Recorder, store: RunStore) -> None:
    """Read the update rule, and then train with the playback pane open."""
    recorder.terminal.wait_for_prewarmed_worker()
    recorder.record_keys("i", 1)
    for keys in (DOWN * 3, DOWN, DOWN * 2):
        recorder.record_keys(keys, 1)
    recorder.record_keys("t", 1)
    recorder.record_keys("W", 0)
    [snapshot] = store.list_runs().snapshots
    deadline = time.monotonic() + TRAINING_TIMEOUT_SECONDS
    recorder.record_until(
        lambda: not snapshot.run.read_state().is_live or time.monotonic() > deadline, TRAINING_SPEEDUP
    )
    if (state := snapshot.run.read_state()).status != "finished":
        sys.exit(f"The run is {state.status}. {state.error or ''}")
    recorder.record_keys("", 3)


def main() -> None:
    output_path = Path(sys.argv[1]) if len(sys.argv) > 1 else OUTPUT_PATH
    for name in ("NO_COLOR", "COLORTERM", "RLTUI_ASCII", "RLTUI_LOW_BANDWIDTH"):
        os.environ.pop(name, None)
    with create_temporary_store() as store, AppTerminal(PRESET, size=TERMINAL_SIZE) as terminal:
        recorder = Recorder(terminal)
        record_session(recorder, store)
    frames = list(recorder.draw_frames())
    # The last frame also comes first, for viewers that do not animate.
    frames[-1].save(output_path, save_all=True, append_images=frames, duration=1000 * FRAME_SECONDS, loop=0)
    print(f"Wrote {output_path}: {len(frames)} frames, {output_path.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
