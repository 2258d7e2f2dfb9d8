"""Estimating how long a run will take on this machine."""

import asyncio
import os
import tempfile
from contextlib import suppress
from pathlib import Path

from rltui.config.schema import Config
from rltui.envs.info import EnvInfo
from rltui.launch.devices import count_weights
from rltui.processes.rpc import call_task
from rltui.runs.store import RunStore
from rltui.utils.formatting import format_duration

PROBE_TIMEOUT_SECONDS = 120
# A small network on a fast env trains this many steps in a few minutes at most.
_LONG_RUN_STEPS = 1_000_000
# The weights of two hidden layers of 256.
_LARGE_NETWORK_WEIGHTS = 256 * 256
_PROBE_BUFFER_SIZE = 10_000


def may_run_long(config: Config, env: EnvInfo) -> bool:
    """Whether `config` may train for long enough to justify the seconds that an estimate takes."""
    return (
        env.has_images
        or env.step_seconds > 0
        or config.run.total_steps >= _LONG_RUN_STEPS
        or count_weights(config, env) >= _LARGE_NETWORK_WEIGHTS
    )


def describe_estimate(seconds: float | None) -> str:
    if seconds is None:
        return "There is no estimate: the run is very short, or its updates are very rare."
    return f"Training should take about {format_estimate(seconds)} here, plus evaluation."


def format_estimate(seconds: float) -> str:
    """Round `seconds` to the precision that a short measurement has."""
    unit = 600 if seconds >= 3600 else 60 if seconds >= 120 else 10 if seconds >= 30 else 1
    return format_duration(round(seconds / unit) * unit).removesuffix(" 0 s").removesuffix(" 0 min")


async def estimate_training_seconds(config: Config, env: EnvInfo) -> float | None:
    """Time a few seconds of the resolved `config`, and extrapolate to run.total_steps without evaluation.

    Return None if the run is shorter than the measurement, or if its updates are too rare for one.
    """
    probe_config = config.replace_settings(
        "run", log_interval=1, eval_interval=10**12, eval_episodes=1, final_episodes=1, tensorboard=False
    )
    if config.agent.has_replay_buffer:
        values = config.agent.model_dump()
        probe_config = probe_config.replace_settings(
            "agent",
            learning_starts=0,
            buffer_size=min(values["buffer_size"], max(_PROBE_BUFFER_SIZE, values["batch_size"])),
        )
    with tempfile.TemporaryDirectory(prefix="rltui-", ignore_cleanup_errors=True) as directory:
        run, lock = RunStore(directory).create(probe_config, env, preset="probe", name=None, pid=os.getpid())
        with lock, suppress(TimeoutError):
            async with asyncio.timeout(PROBE_TIMEOUT_SECONDS):
                speed = await call_task(
                    "measure_speed", run_path=str(run.path), module_directories=[str(Path.cwd())]
                )
                return config.run.total_steps / speed if speed else None
    return None
