"""Latency, output and resource use of the installed app, measured in a pseudo-terminal.

python -m benchmarks.speed.app [--size 160x48]   speed and output, in 4 minutes
python -m benchmarks.speed.app --memory          memory over a run of 10 million steps
"""

import argparse
import asyncio
import os
import random
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from statistics import median, quantiles

import psutil

from rltui.runs import control
from rltui.runs.directory import Run
from rltui.runs.store import RunStore
from tests.support.stored_runs import StoredRuns, make_update_row
from tests.support.terminal import RLTUI_EXECUTABLE, PseudoTerminal

PRESET = "cartpole-a2c"
UP, DOWN, LEFT, RIGHT = "\x1b[A", "\x1b[B", "\x1b[D", "\x1b[C"
# Text that is sent only with the first frame, and with a chart's first point.
FIRST_FRAME, FIRST_POINT = "Algorithm", "┤"
PERIOD_SECONDS = 1.0

Size = tuple[int, int]


class AppTerminal(PseudoTerminal):
    """Reads raw output. Emulating the screen would take longer than what is being timed."""

    def __init__(self, *arguments: str, size: Size) -> None:
        self.start_time = time.perf_counter()
        super().__init__(
            [RLTUI_EXECUTABLE, *arguments], size=size, emulates=False, env={"PYTHONDONTWRITEBYTECODE": None}
        )

    def measure_seconds_until(self, text: str, keys: str = "") -> float:
        """Return the seconds until `text` is output, from sending `keys` or else from the launch."""
        if keys:
            self.read_output_for(0)
            self.output = b""
            self.start_time = time.perf_counter()
            self.send_keys(keys)
        self.wait_until(lambda: text.encode() in self.output, failure_message=f"{text!r} never came")
        return time.perf_counter() - self.start_time

    def read_output_for(self, seconds: float) -> int:
        """Read output for `seconds`, and return the byte count."""
        count, end = 0, time.perf_counter() + seconds
        while (data := self.read(max(end - time.perf_counter(), 0))) or time.perf_counter() < end:
            count += len(data)
        return count

    def wait_for_prewarmed_worker(self) -> None:
        """Wait until the app's prewarmed worker has imported its libraries."""
        previous_cpu_seconds = -1.0
        while (
            previous_cpu_seconds
            != (cpu_seconds := sum(map(get_cpu_seconds, psutil.Process(self.process.pid).children(True))))
            or not cpu_seconds
        ):
            previous_cpu_seconds = cpu_seconds
            self.read_output_for(0.3)


def get_cpu_seconds(process: psutil.Process) -> float:
    with suppress(psutil.NoSuchProcess):
        return sum(process.cpu_times()[:2])
    return 0


def print_row(metric: str, value: str, target: str) -> None:
    print(f"| {metric} | {value} | {target} |", flush=True)


def stop_run(run: Run) -> None:
    if run.read_state().is_live:
        control.stop_run(run)
        asyncio.run(control.wait_for_state(run, lambda state: False))


@contextmanager
def create_temporary_store() -> Iterator[RunStore]:
    """Yield a temporary run store, with none of the user's presets or preferences."""
    with tempfile.TemporaryDirectory() as directory:
        os.environ.update(RLTUI_RUNS=f"{directory}/runs", RLTUI_PRESETS=directory, XDG_CONFIG_HOME=directory)
        store = RunStore()
        try:
            yield store
        finally:
            for snapshot in store.list_runs().snapshots:
                stop_run(snapshot.run)


def start_training(store: RunStore, steps: int) -> Run:
    command = [
        RLTUI_EXECUTABLE,
        "train",
        PRESET,
        "--set",
        f"run.total_steps={steps}",
        "--name",
        "long",
        "--detach",
    ]
    subprocess.run(command, check=True, capture_output=True)
    run = Run(store.path / "long")
    asyncio.run(control.wait_for_state(run, lambda state: state.steps > 0))
    return run


def measure_startup(size: Size) -> None:
    first_paint_times, first_point_times = [], []
    for _ in range(5):
        with create_temporary_store(), AppTerminal(PRESET, size=size) as app:
            first_paint_times.append(app.measure_seconds_until(FIRST_FRAME))
            app.wait_for_prewarmed_worker()
            first_point_times.append(app.measure_seconds_until(FIRST_POINT, "t"))
    print_row("First paint, median of 5", f"{median(first_paint_times):.2f} s", "0.7 s")
    print_row("`t` to the first point, median of 5", f"{median(first_point_times):.2f} s", "0.3 s")


def measure_steps_per_second(run: Run, app: AppTerminal, seconds: float) -> float:
    before = run.read_state()
    app.read_output_for(seconds)
    after = run.read_state()
    return (after.steps - before.steps) / (after.seconds - before.seconds)


def measure_training_slowdown(run: Run, app: AppTerminal, pair_count: int = 30) -> str:
    """Format the median speed relative to that with the app suspended, and the app's CPU use.

    The periods are short and alternate, because the machine's speed drifts by more than the effect.
    """
    process = psutil.Process(app.process.pid)
    processes, ratios = [process, *process.children(recursive=True)], []
    initial_cpu_seconds = sum(map(get_cpu_seconds, processes))
    for _ in range(pair_count):
        attached_rate = measure_steps_per_second(run, app, PERIOD_SECONDS)
        with ExitStack() as cleanup:
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.suspend()
                    cleanup.callback(process.resume)
            ratios.append(attached_rate / measure_steps_per_second(run, app, PERIOD_SECONDS))
    cpu_fraction = (sum(map(get_cpu_seconds, processes)) - initial_cpu_seconds) / pair_count / PERIOD_SECONDS
    return f"{median(ratios):.0%} (the app uses {cpu_fraction:.0%} of a core)"


def measure_key_latencies(app: AppTerminal, key_cases: list[tuple[str, str]], rng: random.Random) -> str:
    """Format the p95 and median latency. `key_cases` pairs a key with a text that only its repaint sends."""
    times = []
    for key, text in key_cases * (80 // len(key_cases)):
        app.read_output_for(rng.uniform(0.02, 0.06))
        times.append(1000 * app.measure_seconds_until(text, key))
    return f"{quantiles(times, n=20)[-1]:.0f} ms (median {median(times):.0f})"


def measure_training(size: Size) -> None:
    with create_temporary_store() as store:
        run = start_training(store, 10**9)
        with AppTerminal("attach", run.name, size=size) as app:
            app.measure_seconds_until(FIRST_POINT)
            app.wait_for_prewarmed_worker()
            print_row("Training speed with the app, median of 30", measure_training_slowdown(run, app), "95%")
            print_row("Output while training", f"{app.read_output_for(6) / 6000:.1f} kB/s", "30 kB/s")
            rng = random.Random(0)
            app.measure_seconds_until("Step size", DOWN * 3)
            form = measure_key_latencies(app, [(UP, "Advantage"), (DOWN, "Step size")], rng)
            print_row("Key to repaint in the form while training, p95 of 80", form, "50 ms")
            app.measure_seconds_until("Source", "i")
            method = measure_key_latencies(app, [(UP, "Advantage"), (DOWN, "Step size")], rng)
            print_row("The same with the Method pane open", method, "50 ms")
            app.measure_seconds_until(FIRST_POINT, "i")
            app.measure_seconds_until("smooth", "\t")
            chart = measure_key_latencies(app, [(LEFT, "mean"), ("0", "return")], rng)
            print_row("The same for the chart's cursor", chart, "50 ms")
            app.measure_seconds_until("policy of step", "W")
            print_row("Training speed with the playback pane", measure_training_slowdown(run, app), "95%")
            print_row("Output with the playback pane", f"{app.read_output_for(6) / 6000:.1f} kB/s", "30 kB/s")
            app.measure_seconds_until("mode is on", "b")
            # Wait for the notification, which lasts four seconds, to disappear.
            app.read_output_for(4.5)
            print_row("The same in low-bandwidth mode", f"{app.read_output_for(8) / 8000:.1f} kB/s", "3 kB/s")
            app.measure_seconds_until("mode is off", "bW")
            stop_run(run)
            app.read_output_for(5)
            process = psutil.Process(app.process.pid)
            before, sent = get_cpu_seconds(process), app.read_output_for(6)
            print_row(
                "Idle, over 6 s",
                f"{sent} bytes, {(get_cpu_seconds(process) - before) / 6:.1%} of a core",
                "none, 1%",
            )


def measure_large_stores(size: Size) -> None:
    with create_temporary_store() as store:
        stored = StoredRuns()
        small = stored.create_trained_run("small", 2000, status="finished")
        large = stored.create_run("large", status="finished", steps=20_000_000, total_steps=20_000_000)
        rows = (
            {"step": 20 * n, "seconds": round(n / 997, 3), "return": n % 499.0, "length": 20}
            for n in range(10**6)
        )
        stored.append_history(large, "episodes", rows)
        stored.append_history(large, "updates", map(make_update_row, range(4000, 20_000_001, 4000)))
        with AppTerminal("attach", large.name, size=size) as app:
            painted, drawn = app.measure_seconds_until(FIRST_FRAME), app.measure_seconds_until(FIRST_POINT)
        print_row(
            "A million episodes, from first paint",
            f"{drawn - painted:.2f} s ({drawn:.2f} from launch)",
            "1 s",
        )
        for number in range(998):
            shutil.copytree(small.path, store.path / f"copy-{number}")
        with AppTerminal(PRESET, size=size) as app:
            app.measure_seconds_until(FIRST_FRAME)
            app.wait_for_prewarmed_worker()
            print_row(
                "`r` to a list of 1,000 runs", f"{app.measure_seconds_until('copy-', 'r'):.2f} s", "1 s"
            )


def measure_memory(size: Size, steps: int) -> None:
    print("| Steps | Worker, MB | App, MB |\n|---|---|---|")
    with create_temporary_store() as store:
        run = start_training(store, steps)
        with AppTerminal("attach", run.name, size=size) as app:
            processes = [psutil.Process(run.read_state().pid), psutil.Process(app.process.pid)]
            # Take the last sample before the worker exits.
            for fraction in (*(tenth / 10 for tenth in range(1, 10)), 0.98):
                while (state := run.read_state()).is_live and state.steps < fraction * steps:
                    app.read_output_for(0.1)
                    app.output = b""
                if not state.is_live:
                    raise SystemExit(f"The run ended at step {state.steps:,}: {state.error or state.status}")
                print_row(
                    f"{state.steps:,}", *(f"{process.memory_info().rss / 1e6:.1f}" for process in processes)
                )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--size", default="160x48", help="the terminal's columns and rows")
    parser.add_argument("--memory", nargs="?", const=10_000_000, type=int, metavar="STEPS")
    arguments = parser.parse_args()
    columns, rows = map(int, arguments.size.split("x"))
    if arguments.memory:
        measure_memory((columns, rows), arguments.memory)
        return
    print(f"| Measure, at {arguments.size} | Found | Target |\n|---|---|---|")
    for measure in (measure_startup, measure_training, measure_large_stores):
        measure((columns, rows))


if __name__ == "__main__":
    main()
