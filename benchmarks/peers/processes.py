"""The peers' venv, and the timed processes. Each inherits the CPU affinity of the thread that starts it."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.peers.memory import read_peak_rss_bytes
from rltui.checkpoints.io import read_sections
from rltui.runs.directory import Run

ROOT = Path(__file__).resolve().parents[2]
# Only its hyperparameter files are read. Its dependencies would slow SB3's import, and are not installed.
ZOO_REQUIREMENT = "rl_zoo3==2.9.2"
ENVIRONMENT = {**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "JAX_PLATFORMS": "cpu"}
MEMORY_POLL_SECONDS = 0.01


class BenchmarkError(Exception):
    pass


def run_command(*command: object) -> str:
    result = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, cwd=ROOT, env=ENVIRONMENT
    )
    if result.returncode:
        raise BenchmarkError(f"{' '.join(map(str, command[:4]))[:200]} failed:\n{result.stderr[-3000:]}")
    return result.stdout


class PeerEnvironment:
    def __init__(self, venv: Path) -> None:
        self.python = venv.absolute() / "bin/python"
        if not self.python.exists():
            run_command(sys.executable, "-m", "venv", venv.absolute())
        install = self.python, "-m", "pip", "install", "--constraint", ROOT / "constraints.txt"
        run_command(*install, "--requirement", Path(__file__).with_name("requirements.txt"))
        run_command(*install, "--no-deps", ZOO_REQUIREMENT)
        peer_metadata = self.run("metadata", {})
        self.versions, self.zoo = peer_metadata["versions"], peer_metadata["zoo"]

    def run(self, worker: str, job: dict) -> dict:
        # On Linux all processes share the monotonic clock.
        job = {**job, "launched": time.monotonic()}
        output = run_command(self.python, "-m", f"benchmarks.peers.{worker}_worker", json.dumps(job))
        return json.loads(output.splitlines()[-1])


def run_rltui(job: dict) -> dict:
    with tempfile.TemporaryDirectory() as directory:
        return {"solve": _train_until_solved, "speed": _measure_speed}[job["task"]](
            job, Run(Path(directory, "run"))
        )


def _train_until_solved(job: dict, run: Run) -> dict:
    """Time the command until it exits, including the final evaluation and the checkpoint."""
    start_time = time.monotonic()
    with _start_training(job, run) as process:
        try:
            # Unlike `wait`, this does not poll: it blocks until stdout closes.
            process.communicate(timeout=job["cap"])
        except subprocess.TimeoutExpired:
            process.send_signal(signal.SIGINT)
        seconds = time.monotonic() - start_time
    state = run.read_stored_state()
    is_solved = state.solved_at_step is not None and seconds <= job["cap"]
    if is_solved:
        shutil.copyfile(run.best_policy_path, job["policy"])
    return {
        "solved": is_solved,
        "steps": state.steps,
        "seconds": seconds,
        "training": state.seconds - state.evaluation_seconds,
        "evaluation": state.evaluation_seconds,
    }


def _measure_speed(job: dict, run: Run) -> dict:
    pid, memory = None, 0
    with _start_training(job, run) as process:
        while process.poll() is None:
            time.sleep(MEMORY_POLL_SECONDS)
            if pid:
                memory = max(memory, read_peak_rss_bytes(pid))
            elif run.checkpoint_path.exists():
                pid = run.read_stored_state().pid
    state, agent = run.read_stored_state(), read_sections(run.checkpoint_path, "agent")["agent"]
    optimizers = [agent[name] for name in ("optimizer", "critic_optimizer") if name in agent]
    return {
        "steps": state.steps,
        "training": state.seconds - state.evaluation_seconds,
        "gradient_steps": int(max(optimizer["count"].max() for optimizer in optimizers)),
        "parameters": sum(optimizer["square_average"].size for optimizer in optimizers),
        "memory": memory,
    }


@contextmanager
def _start_training(job: dict, run: Run) -> Iterator[subprocess.Popen]:
    """Run `rltui train` as a user does: the command, the supervisor and the worker."""
    preset = run.path.with_name("preset.toml")
    preset.write_text(job["settings"])
    options = [f"--seed={job['seed']}", f"--runs-dir={run.path.parent}", f"--name={run.name}"]
    settings = {"device": "cpu", "stop_at_target": job["task"] == "solve", **job.get("run", {})}
    options += [f"--set=run.{key}={value}" for key, value in settings.items()]
    command = [sys.executable, "-m", "rltui", "train", preset, *options]
    start_time = time.monotonic()
    with (
        tempfile.TemporaryFile("w+") as errors,
        subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=errors, cwd=ROOT, env=ENVIRONMENT
        ) as process,
    ):
        yield process
        process.communicate()
        has_timed_out = "cap" in job and time.monotonic() - start_time >= job["cap"]
        if process.returncode and not (has_timed_out and run.checkpoint_path.exists()):
            errors.seek(0)
            raise BenchmarkError(f"rltui train failed:\n{errors.read()[-3000:]}")
