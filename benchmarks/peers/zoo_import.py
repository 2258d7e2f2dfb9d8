"""Import every RL Zoo entry, and train three of the results beside Stable-Baselines3."""

import argparse
import asyncio
import json
import re
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import yaml

import rltui
from benchmarks.learning.presets import FIRST_SEED
from benchmarks.peers.__main__ import CACHE_DIRECTORY
from benchmarks.peers.greedy import EpisodeRunner
from benchmarks.peers.processes import PeerEnvironment, run_command
from rltui.config.zoo.defaults import ZOO_ALGORITHMS
from rltui.config.zoo.entries import ATARI_ENTRY, DEFAULT_ENTRY, ZooFile
from rltui.config.zoo.importer import import_entry
from rltui.errors import InputError
from rltui.launch.preflight import PreflightChecker

PARTS = ["counts", "returns"]
COLUMNS = (
    "Entries",
    "Rejected",
    "Imported",
    "With listed keys",
    "Pass `rltui check`",
    "Env not installed",
    "Fail otherwise",
)
# The algorithm, the env and the steps. A2C and DQN take fewer than their entries do.
TRAINING_CASES = (
    ("ppo", "CartPole-v1", 100_000),
    ("a2c", "CartPole-v1", 100_000),
    ("dqn", "CartPole-v1", 20_000),
)
EPISODE_COUNT = 100
_MISSING_ENV = re.compile(r"There is no env|[Nn]o module|gymnasium-robotics|pip install")


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_header(*headings: str) -> None:
    print(f"\n| {' | '.join(headings)} |\n{'|---' * len(headings)}|")


async def classify_entry(
    file: ZooFile, entry_name: str, checker: PreflightChecker, keys: Counter
) -> list[str]:
    """Return the columns that count the entry, and add its listed keys to `keys`."""
    default_env_id = "CartPole-v1" if file.path.stem == "dqn" else "Pendulum-v1"
    env_id = {ATARI_ENTRY: "PongNoFrameskip-v4", DEFAULT_ENTRY: default_env_id}.get(entry_name, entry_name)
    columns = ["Entries"]
    try:
        imported = import_entry(file, env_id, entry_name=entry_name)
        columns += ["Imported", "With listed keys"] if imported.notes else ["Imported"]
        keys.update({note.key for note in imported.notes})
        await checker.check_config(imported.draft.to_config())
    except InputError as error:
        failure = "Env not installed" if _MISSING_ENV.search(str(error)) else "Fail otherwise"
        column = failure if "Imported" in columns else "Rejected"
        print(
            f"{file.path.stem} {entry_name}: {column}: {' '.join(str(error).split()):.200}", file=sys.stderr
        )
        return [*columns, column]
    return [*columns, "Pass `rltui check`"]


async def print_counts(zoo_directory: Path, runs_directory: Path) -> None:
    checker, keys, total = PreflightChecker(runs_directory), Counter(), Counter()
    print_header("File", *COLUMNS)
    for algorithm in ZOO_ALGORITHMS:
        file, counts = ZooFile.load(zoo_directory / f"{algorithm}.yml"), Counter()
        for entry_name in file.entries:
            counts.update(await classify_entry(file, entry_name, checker, keys))
        print_row(f"`{file.path.name}`", *(counts[column] for column in COLUMNS))
        total += counts
    print_row("Total", *(total[column] for column in COLUMNS))
    print(f"\nListed keys: {', '.join(f'{key} {count}' for key, count in keys.most_common())}")


def train_imported_preset(preset: Path, job: dict, steps: int) -> dict:
    """`steps` is Stable-Baselines3's count, which completes its last rollout."""
    overrides = {
        "run.seed": job["seed"],
        "run.total_steps": steps,
        "run.schedule_steps": job["settings"]["n_timesteps"],
        "run.device": "cpu",
    }
    run = rltui.train(preset, overrides, runs_dir=preset.parent / "runs")
    policy = rltui.load_policy(run, last=True)
    returns, _ = EpisodeRunner(job["env"], job["seed"]).run_episodes(
        lambda observations: [policy(observation) for observation in observations], job["episodes"]
    )
    return {"training": run.mean_return, "greedy": returns.mean()}


def print_returns(
    zoo_directory: Path, python: Path, directory: Path, seed_count: int, algorithms: list[str]
) -> None:
    print_header("Entry", "Steps", "Training: rltui", "Training: SB3", "Greedy: rltui", "Greedy: SB3")
    for algorithm, env_id, steps in TRAINING_CASES:
        if algorithm not in algorithms:
            continue
        path, preset = zoo_directory / f"{algorithm}.yml", directory / f"{algorithm}.toml"
        import_entry(ZooFile.load(path), env_id).draft.save(preset)
        settings = yaml.safe_load(path.read_bytes())[env_id] | {"n_timesteps": steps}
        job = {"task": "returns", "algorithm": algorithm, "env": env_id, "settings": settings}
        rltui_results, sb3_results = [], []
        for seed in range(FIRST_SEED, FIRST_SEED + seed_count):
            job |= {"seed": seed, "episodes": EPISODE_COUNT, "launched": time.monotonic()}
            output = run_command(python, "-m", "benchmarks.peers.zoo_worker", json.dumps(job))
            sb3_results.append(json.loads(output.splitlines()[-1]))
            rltui_results.append(train_imported_preset(preset, job, sb3_results[-1]["steps"]))
        cells = (
            ", ".join(f"{result[key]:.0f}" for result in results)
            for key in ("training", "greedy")
            for results in (rltui_results, sb3_results)
        )
        print_row(f"{algorithm} {env_id}", f"{sb3_results[0]['steps']:,}", *cells)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.peers.zoo_import", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    algorithms = [algorithm for algorithm, _, _ in TRAINING_CASES]
    parser.add_argument("--train", nargs="+", choices=algorithms, default=algorithms)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--venv", type=Path, default=CACHE_DIRECTORY / "venv", help="the peers' venv")
    options = parser.parse_args()
    python = options.venv.absolute() / "bin/python"
    if not python.exists():
        PeerEnvironment(options.venv)
    [zoo_directory] = options.venv.glob("lib/*/site-packages/rl_zoo3/hyperparams")
    with tempfile.TemporaryDirectory() as directory:
        if "counts" in options.parts:
            asyncio.run(print_counts(zoo_directory, Path(directory)))
        if "returns" in options.parts:
            print_returns(zoo_directory, python, Path(directory), options.seeds, options.train)


if __name__ == "__main__":
    main()
