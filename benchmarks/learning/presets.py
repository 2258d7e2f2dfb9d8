"""Whether the presets and the defaults learn, on seeds that no tuning used.

python -m benchmarks.learning.presets presets [NAME...]    also records the figures in presets/measured.json
python -m benchmarks.learning.presets defaults
"""

import argparse
import json
import math
import statistics
import tempfile
from concurrent.futures import Executor, ProcessPoolExecutor
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import NamedTuple

import rltui
from rltui.config import presets
from rltui.config.presets import Preset, PresetMeasurement
from rltui.evaluation.command import evaluate_run
from rltui.runs.directory import Run
from rltui.utils.files import write_atomically

# Tuning used seeds below 100.
FIRST_SEED = 1000
PRESET_SEED_COUNT = 20
# These take longest to train.
SLOW_PRESET_SEED_COUNTS = {"lunarlander": 10, "mountaincar": 10, "halfcheetah": 5, "hopper": 3, "walker2d": 3}
HOLD_EPISODE_COUNT = 100
DISCRETE_ALGORITHMS = ("dqn", "reinforce", "actor-critic", "a2c", "ppo")
# The env, its target, the algorithms, and how many seeds.
DEFAULTS = [
    ("CartPole-v1", 475, DISCRETE_ALGORITHMS, 5),
    # A random policy scores about 50, and the best possible is about 280.
    ("benchmarks.learning.held_out_envs:Cellar", 250, DISCRETE_ALGORITHMS, 3),
    ("Pendulum-v1", -200, ("a2c", "ppo", "sac", "td3"), 5),
    # A random policy scores about -130, and a proportional-derivative controller 62.
    ("benchmarks.learning.tuning_envs:Ferry", 50, ("sac", "td3"), 3),
    # A random policy scores about 3, and a proportional controller 107.
    ("benchmarks.learning.held_out_envs:Mixer", 97, ("sac", "td3"), 5),
    ("FrozenLake-v1", 0.7, ("dqn",), 5),
    # A random policy scores about -1.2, and the best possible is 0.77.
    ("benchmarks.learning.held_out_envs:Beacon", 0.65, ("dqn", "ppo"), 2),
]


class SeedResult(NamedTuple):
    # Infinite if the run never solved the env.
    steps_to_solve: float
    is_held: bool
    last_mean_return: float


def train_seed(preset: Path, seed: int) -> SeedResult:
    """Train to `run.total_steps`. The last policy holds if it is within two standard errors of the target."""
    with tempfile.TemporaryDirectory() as directory:
        # The final evaluation would only report the best policy's return.
        result = rltui.train(preset, {"run.seed": seed, "run.final_episodes": 1}, runs_dir=directory)
        run = Run(result.path)
        last = evaluate_run(run, episodes=HOLD_EPISODE_COUNT, seed=seed, last=True)
        is_held = last["mean"] >= run.read_config().run.target_return - 2 * last["standard_error"]
    return SeedResult(result.solved_at_step or math.inf, is_held, last["mean"])


def measure_preset(label: str, preset: Path, seeds: range, pool: Executor) -> PresetMeasurement:
    results = list(pool.map(partial(train_seed, preset), seeds))
    solved_results = [result for result in results if result.steps_to_solve < math.inf]
    median_steps = statistics.median(result.steps_to_solve for result in results)
    measurement = PresetMeasurement(
        seeds=len(seeds),
        solved=len(solved_results),
        median_steps=round(median_steps) if median_steps < math.inf else None,
        held=sum(result.is_held for result in solved_results),
    )
    cells = [label, measurement.solve_rate_text, measurement.hold_rate_text, measurement.median_steps_text]
    print(f"| {' | '.join(cells)} | {min(result.last_mean_return for result in results):.3g} |", flush=True)
    return measurement


def record_measurement(preset: Preset, result: PresetMeasurement) -> None:
    """Store `result` in measured.json, keeping the entries of the other built-in presets."""
    builtin_presets = presets.find_toml_files(presets.BUILTIN_PRESETS_DIRECTORY)
    entries = {name: entry for name, entry in presets.read_measurements().items() if name in builtin_presets}
    entries[preset.name] = {"settings_hash": preset.settings_hash, **asdict(result)}
    write_atomically(presets.MEASUREMENTS_PATH, json.dumps(dict(sorted(entries.items())), indent=2) + "\n")


def measure_presets(paths: list[Path], first_seed: int, pool: Executor) -> None:
    print("| Run | Solved | Solved and held | Median steps | Worst last return |\n|---|---|---|---|---|")
    for path in paths:
        # Load before training: if the file is edited meanwhile, the stale hash hides the measurement.
        preset = presets.load_preset(path)
        seed_count = SLOW_PRESET_SEED_COUNTS.get(preset.name.partition("-")[0], PRESET_SEED_COUNT)
        seeds = range(first_seed, first_seed + seed_count)
        record_measurement(preset, measure_preset(f"`{preset.name}`", path, seeds, pool))


def count_steps_to_solve(env: str, target: float, algorithm: str, seed: int) -> float:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "defaults.toml")
        path.write_text(f'env.id = "{env}"\nagent.algorithm = "{algorithm}"\nrun.target_return = {target}')
        overrides = {"run.seed": seed, "run.stop_at_target": True}
        return rltui.train(path, overrides, runs_dir=directory).solved_at_step or math.inf


def measure_defaults(pool: Executor) -> None:
    print("| Env | Algorithm | Solved | Median steps |\n|---|---|---|---|")
    for env, target, algorithms, seed_count in DEFAULTS:
        for algorithm in algorithms:
            seeds = range(FIRST_SEED, FIRST_SEED + seed_count)
            steps = list(pool.map(partial(count_steps_to_solve, env, target, algorithm), seeds))
            solved_text = f"{sum(map(math.isfinite, steps))}/{seed_count}"
            cells = [env.rpartition(":")[2], algorithm, solved_text, f"{statistics.median(steps):,.0f}"]
            print(f"| {' | '.join(cells)} |", flush=True)


def list_cpu_presets() -> list[str]:
    """Return the built-in presets except Atari's, each seed of which takes hours without a GPU."""
    paths = presets.find_toml_files(presets.BUILTIN_PRESETS_DIRECTORY)
    return [
        name
        for name, path in paths.items()
        if not presets.load_preset(path).values["env.id"].startswith("ALE/")
    ]


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.learning.presets", description=__doc__.splitlines()[0]
    )
    parser.add_argument("part", nargs="?", choices=["presets", "defaults"], help="default: both")
    parser.add_argument("names", nargs="*", metavar="NAME", help="built-in presets; default: all but Atari")
    parser.add_argument(
        "--first-seed",
        type=int,
        default=FIRST_SEED,
        help="for a preset that its earlier results have influenced",
    )
    parser.add_argument("--processes", type=int, help="default: one for each core")
    arguments = parser.parse_args()
    builtin_presets = presets.find_toml_files(presets.BUILTIN_PRESETS_DIRECTORY)
    if unknown := [name for name in arguments.names if name not in builtin_presets]:
        parser.error(f"no built-in preset is called {', '.join(unknown)}")
    with ProcessPoolExecutor(arguments.processes) as pool:
        if arguments.part != "defaults":
            paths = [builtin_presets[name] for name in arguments.names or list_cpu_presets()]
            measure_presets(paths, arguments.first_seed, pool)
        if arguments.part != "presets":
            measure_defaults(pool)


if __name__ == "__main__":
    main()
