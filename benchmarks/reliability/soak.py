"""Kill workers at random times, resume them, and compare each run with an uninterrupted reference run.

python -m benchmarks.reliability.soak [--kills 200] [--seed 0]
"""

import argparse
import asyncio
import itertools
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import psutil

import rltui
from rltui.checkpoints.io import read_sections
from rltui.config.algorithms import ALGORITHMS
from rltui.config.draft import ConfigDraft
from rltui.launch.local import launch_run, resume_local_run
from rltui.runs import control
from rltui.runs.directory import HISTORY_TABLES, Run
from rltui.runs.history import read_history
from rltui.runs.store import RunStore

ENVS = ("CartPole-v1", "FrozenLake-v1", "Pendulum-v1", "Acrobot-v1")
SETTINGS = {"run.checkpoint_seconds": 0.01, "run.eval_episodes": 2, "run.final_episodes": 5}
FAULT_PHASES = ("training", "training", "training", "checkpoint", "checkpoint", "start-up")
FAULTS = (*["kill worker"] * 6, *["kill worker and supervisor"] * 3, "SIGTERM")


def find_differences(run: Run, reference_run: Run) -> list[str]:
    def read_contents(stored_run: Run) -> dict[str, object]:
        tables = {
            table: read_history(stored_run.get_history_path(table)) | {"seconds": None}
            for table in HISTORY_TABLES
        }
        return (
            tables
            | read_sections(stored_run.checkpoint_path, "agent")
            | read_sections(stored_run.best_policy_path, "policy")
        )

    actual, expected, different = read_contents(run), read_contents(reference_run), []
    for name in expected:
        try:
            np.testing.assert_equal(actual[name], expected[name])
        except AssertionError:
            different.append(name)
    return different


def wait_for_phase(run: Run, phase: str, rng: random.Random) -> None:
    if phase == "start-up":
        time.sleep(rng.uniform(0, 1.2))
        return
    while run.read_state().phase == "starting":
        time.sleep(0.005)
    time.sleep(rng.uniform(0, 0.15))
    while phase == "checkpoint" and not list_partial_checkpoints(run) and run.read_state().is_live:
        pass


def list_partial_checkpoints(run: Run) -> set[str]:
    return {name for name in os.listdir(run.path) if name.startswith(".checkpoint")}  # noqa: PTH208


def inject_fault(run: Run, fault: str) -> None:
    """Send the signals that `fault` names. Does nothing if the run has already finished."""
    pid = run.read_state().pid
    try:
        processes = [psutil.Process(pid)] if pid else []
        if processes and fault == "kill worker and supervisor":
            processes.insert(0, psutil.Process(processes[0].ppid()))
        for process in processes:
            process.send_signal(signal.SIGTERM if fault == "SIGTERM" else signal.SIGKILL)
    except psutil.NoSuchProcess:
        return


async def run_round(
    store: RunStore,
    algorithm: str,
    env: str,
    fault_count: int,
    steps: int,
    rng: random.Random,
    counts: Counter[str],
) -> list[str]:
    """Interrupt a run up to `fault_count` times, and return its differences from a reference run."""
    overrides = {"env.id": env, "run.total_steps": steps, "run.seed": rng.randrange(10**6), **SETTINGS}
    preset_env = "pendulum" if ALGORITHMS[algorithm].required_actions == "bounded continuous" else "cartpole"
    preset = f"{preset_env}-{algorithm}"
    run = await launch_run(ConfigDraft.open(preset, overrides).to_config(), store)
    for remaining in range(fault_count, -1, -1):
        fault, earlier_partial_files = rng.choice(FAULTS), list_partial_checkpoints(run)
        if remaining:
            wait_for_phase(run, rng.choice(FAULT_PHASES), rng)
            inject_fault(run, fault)
        state = await control.wait_for_state(run, lambda state: False)
        if state.status == "finished":
            break
        if not remaining or state.status == "failed":
            return [f"{state.status}: {state.error}"]
        counts["SIGTERM" if fault == "SIGTERM" else "kills"] += 1
        counts["of them mid-checkpoint"] += bool(list_partial_checkpoints(run) - earlier_partial_files)
        await resume_local_run(run)
    return find_differences(run, Run(rltui.train(preset, overrides, runs_dir=store.path).path))


async def run_soak_test(store: RunStore, kills: int, seed: int) -> int:
    """Returns the number of runs that did not match."""
    rng, counts = random.Random(seed), Counter[str]()
    for algorithm, env in zip(itertools.cycle(ALGORITHMS), itertools.cycle(ENVS)):
        if counts["kills"] >= kills:
            break
        if required_actions := ALGORITHMS[algorithm].required_actions:
            env = next(
                name for name in (env, *ENVS) if (name == "Pendulum-v1") != (required_actions == "discrete")
            )
        problems = await run_round(store, algorithm, env, 12, 40_000, rng, counts)
        counts.update(runs=1, mismatches=bool(problems))
        print(f"{algorithm:13} {env:14} {', '.join(problems) or 'same'}  {dict(counts)}", flush=True)
    return counts["mismatches"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        sys.exit(asyncio.run(run_soak_test(RunStore(Path(directory)), arguments.kills, arguments.seed)) > 0)


if __name__ == "__main__":
    main()
