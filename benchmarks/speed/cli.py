"""How long each command takes as a cold process, on a usual run and on one ten times as large.

python -m benchmarks.speed.cli [--rounds 3]
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import gymnasium as gym
import numpy as np

from rltui.utils.subprocesses import build_python_command

STEPS, RUN_COUNT, COMPARED_RUN_COUNT, EPISODES, FEATURES = 100_000, 50, 5, 100, 24
PLOTTED_RUN_COUNT = 100
# The agent barely learns, which maximizes the episode count, and its replay buffer holds every step.
PRESET = """
env = {{ id = "CartPole-v1", n_envs = 64 }}
agent = {{ algorithm = "dqn", learning_rate = 1e-9, gradient_steps = 1, buffer_size = {steps} }}
run = {{ total_steps = {steps}, seed = 0 }}
"""


class Sensors(gym.Env):
    """A near-zero-cost env, so that a run times only rltui. Its observation is a flat Box or a Dict."""

    action_space = gym.spaces.Discrete(4)

    def __init__(self, features: int, in_dict: bool) -> None:
        self.reading = np.linspace(-1, 1, features, dtype=np.float32)
        self.observation_space = gym.spaces.Box(-1, 1, (features,))
        if in_dict:
            self.reading = dict(zip("abc", np.split(self.reading, 3), strict=True))
            self.observation_space = gym.spaces.Dict(
                {name: gym.spaces.Box(-1, 1, part.shape) for name, part in self.reading.items()}
            )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.reading, {}

    def step(self, action):
        self.steps += 1
        return self.reading, float(action), False, self.steps == 200, {}


def time_command(command: list[str]) -> tuple[float, str]:
    start_time = time.perf_counter()
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{result.stderr}")
    return time.perf_counter() - start_time, result.stdout


def time_rltui(*arguments: object) -> float:
    return time_command(build_python_command("rltui", *arguments))[0]


def measure_training_rate(directory: Path, features: int, in_dict: bool) -> float:
    preset = directory / "sensors.toml"
    preset.write_text(
        'env.id = "benchmarks.speed.cli:Sensors"\nagent.algorithm = "a2c"\nrun.total_steps = 40_000'
    )
    settings = f"--set=env.kwargs.features={features}", f"--set=env.kwargs.in_dict={str(in_dict).lower()}"
    run = json.loads(time_command(build_python_command("rltui", "train", preset, *settings, "--json"))[1])
    return run["steps"] / (run["seconds"] - run["evaluation_seconds"])


def time_control_commands(name: str) -> dict[str, float]:
    time_rltui("resume", name, "--set=run.total_steps=1e9", "--detach")
    time.sleep(3)
    return {
        "`set`, while it trains": time_rltui("set", name, "agent.learning_rate=2e-9"),
        "`pause`": time_rltui("pause", name),
        "`stop`": time_rltui("stop", name),
    }


def measure_round(directory: Path, scale: int) -> dict[str, float]:
    runs, output_directory, steps = directory / "runs", directory / "out", STEPS * scale
    shutil.rmtree(output_directory, ignore_errors=True)
    output_directory.mkdir()
    shutil.copytree(runs / "run", runs / "spare")
    extend_option = f"--set=run.total_steps={steps + 64}"
    plotted_runs = sorted((directory / "plotted").iterdir())
    load_source = f"import rltui; rltui.load_policy({str(runs / 'run')!r})([0, 0, 0, 0])"
    return {
        "`presets`": time_rltui("presets"),
        "`check`": time_rltui("check", directory / "preset.toml"),
        "`runs`": time_rltui("runs"),
        "`show`": time_rltui("show", "run"),
        "`compare`": time_rltui(
            "compare", *(f"copy-{number}" for number in range(COMPARED_RUN_COUNT * scale))
        ),
        f"`compare --plot`, {PLOTTED_RUN_COUNT} runs": time_rltui(
            "compare", *plotted_runs, "--plot", output_directory / "figure.pdf"
        ),
        "`eval`": time_rltui("eval", "run", "--episodes", EPISODES * scale),
        "`export --episodes`": time_rltui("export", "run", "--episodes", output_directory / "episodes.csv"),
        "`export --tensorboard`": time_rltui("export", "run", "--tensorboard", output_directory / "board"),
        "`export --onnx`": time_rltui("export", "run", "--onnx", output_directory / "policy.onnx"),
        "`rltui.load_policy`": time_command([sys.executable, "-c", load_source])[0],
        "`fork`, one step to its end": time_rltui("fork", "run", "--name=fork", extend_option),
        "`resume`, one step to its end": time_rltui("resume", "spare", extend_option),
        **time_control_commands("spare"),
        "`rm`": max(time_rltui("rm", name, "--yes") for name in ("spare", "fork")),
    }


def measure_commands(scale: int, rounds: int) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as name:
        directory, runs = Path(name), Path(name, "runs")
        os.environ["RLTUI_RUNS"] = str(runs)
        (directory / "preset.toml").write_text(PRESET.format(steps=STEPS * scale))
        cells = {"`train`": f"{time_rltui('train', directory / 'preset.toml', '--name=run'):.2f} s"}
        for number in range(RUN_COUNT * scale):
            shutil.copytree(runs / "run", runs / f"copy-{number}", copy_function=os.link)
        for number in range(PLOTTED_RUN_COUNT):
            shutil.copytree(runs / "run", directory / "plotted" / f"copy-{number}", copy_function=os.link)
        times = defaultdict(list)
        for _ in range(rounds):
            for label, seconds in measure_round(directory, scale).items():
                times[label].append(seconds)
        cells |= {label: f"{statistics.median(seconds):.2f} s" for label, seconds in times.items()}
        for label, in_dict in (("a flat observation", False), ("the same in a Dict", True)):
            cells[f"A2C on {label}"] = (
                f"{measure_training_rate(directory, FEATURES * scale, in_dict):,.0f} steps/s"
            )
        return cells


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.speed.cli", description=__doc__.splitlines()[0]
    )
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    usual_cells, large_cells = (measure_commands(scale, rounds) for scale in (1, 10))
    print("| Command | Usual | Ten times |\n|---|---|---|")
    for label, cell in usual_cells.items():
        print(f"| {label} | {cell} | {large_cells[label]} |")


if __name__ == "__main__":
    main()
