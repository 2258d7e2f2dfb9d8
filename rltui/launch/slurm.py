"""Submitting a run to Slurm through submitit. The job itself is `rltui.launch.slurm_job`."""

import asyncio
import math
import os
import re
import secrets
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from rltui.config.parsing import parse_integer
from rltui.config.schema import Config
from rltui.errors import InputError, InputProblem
from rltui.launch.local import lock_for_resume
from rltui.launch.preflight import PreflightChecker
from rltui.launch.resources import count_required_cores
from rltui.launch.sbatch import SlurmConnectionError, TemporarySlurmError, call_sbatch
from rltui.runs.control import remove_directory
from rltui.runs.directory import Run, get_module_directories
from rltui.runs.lock import FileLock
from rltui.runs.models import RunState
from rltui.runs.slurm_status import (
    SLURM_COMMAND_TIMEOUT_SECONDS,
    SlurmJob,
    SlurmOptions,
    call_slurm,
    query_queue,
)
from rltui.runs.store import RunStore, mark_starting, slugify
from rltui.utils.extras import require_extra

# Seconds before the time limit at which a job is signaled to save. Slurm may signal up to 60 s earlier.
SIGNAL_DELAY_SECONDS = 90
MIN_TIME_LIMIT_MINUTES = 5
# submitit stores pickles in the job directory, so only the owner may write to it.
_JOB_DIRECTORY_MODE = 0o700
# In a run's job directory: the name of a job for which sbatch has not reported an outcome.
_UNCONFIRMED_JOB_FILE = "unconfirmed-job"
_PER_USER_SUBMIT_LIMIT = re.compile(r"AssocMaxSubmitJobLimit|QOSMaxSubmitJobPerUserLimit")

_TIME_PATTERN = re.compile(r"(?:(?P<days>\d+)-)?(?P<clock>\d+(?::\d+){0,2})")
_MINUTES_PER_UNIT = {"m": 1, "min": 1, "h": 60, "d": 24 * 60}
# rltui controls these options: a job must be a single task that rltui can find and Slurm can requeue.
_RESERVED_OPTIONS = (
    *("job-name", "output", "error", "signal", "open-mode", "array", "wrap", "wait", "no-requeue"),
    *("nodes", "ntasks", "ntasks-per-node", "clusters", "cpus-per-task"),
)


def parse_slurm_options(raw_options: Mapping[str, str]) -> SlurmOptions:
    """Parse options keyed by sbatch's long names, `cpus`, `gpus` or `max-jobs`. "" keeps the default."""
    fields: dict[str, Any] = {}
    sbatch, problems = {}, []
    for raw_key, text in raw_options.items():
        key, text = raw_key.strip().lstrip("-").replace("_", "-"), text.strip()
        try:
            if text and key in _OPTION_PARSERS:
                field, parse = _OPTION_PARSERS[key]
                fields[field] = parse(text)
            elif text:
                sbatch[key] = _parse_sbatch_value(key, text)
        except ValueError as error:
            problems.append(InputProblem(key, f'Slurm\'s {key:.40} = "{text:.80}": {error}.'))
    if problems:
        raise InputError(*problems)
    return SlurmOptions(**fields, sbatch=sbatch)


def _parse_count(text: str, minimum: int = 1) -> int:
    if (count := parse_integer(text)) < minimum:
        raise ValueError(f"must be at least {minimum}")
    return count


def _parse_minutes(text: str) -> int:
    """Parse a time limit in Slurm's formats (90, 1:30:00, 2-12), or with a unit (90m, 4h, 2d)."""
    text, minutes = text.strip().lower(), 0.0
    if unit_match := re.fullmatch(r"(\d+(?:\.\d+)?) ?(m|min|h|d)", text):
        minutes = float(unit_match[1]) * _MINUTES_PER_UNIT[unit_match[2]]
    elif clock_match := _TIME_PATTERN.fullmatch(text):
        parts = [int(part) for part in clock_match["clock"].split(":")]
        units = (60, 1, 1 / 60) if clock_match["days"] or len(parts) == 3 else (1, 1 / 60)
        minutes = int(clock_match["days"] or 0) * 24 * 60 + math.sumprod(parts, units[: len(parts)])
    if not MIN_TIME_LIMIT_MINUTES <= minutes < 1e7:
        raise ValueError(
            f"must be at least {MIN_TIME_LIMIT_MINUTES} minutes, written as 90, 4h, 4:00:00 or 2-12"
        )
    return round(minutes)


def _parse_sbatch_value(key: str, text: str) -> str:
    # sbatch accepts any unambiguous prefix of an option's name.
    if any(reserved.startswith(key) for reserved in _RESERVED_OPTIONS):
        raise ValueError("rltui sets this option itself")
    try:
        SlurmOptions(sbatch={key: text})
    except ValidationError:
        raise ValueError("must not contain quotes, whitespace or other special characters") from None
    return text


_OPTION_PARSERS: dict[str, tuple[str, Callable[[str], int]]] = {
    "time": ("minutes", _parse_minutes),
    "gpus": ("gpus", lambda text: _parse_count(text, minimum=0)),
    "cpus": ("cpus", _parse_count),
    "max-jobs": ("max_jobs", _parse_count),
}


def apply_slurm_device(config: Config, options: SlurmOptions) -> Config:
    """Resolve run.device = "auto" to "cuda" if the job requests GPUs."""
    uses_gpu = options.gpus and config.run.device == "auto"
    return config.replace_settings("run", device="cuda") if uses_gpu else config


async def launch_job(
    config: Config, store: RunStore, options: SlurmOptions, *, preset: str = "", name: str | None = None
) -> Run:
    """Submit a single run as a Slurm job. No local process keeps running."""
    if name is not None:
        store.check_name(name)
    require_slurm_support(store.path / (name or ""))
    checker = PreflightChecker(store.path, is_local=False)
    config, env = await checker.check_config(apply_slurm_device(config, options))
    await asyncio.to_thread(check_submission, [config], options)
    return await submit_new_run(*store.create(config, env, preset=preset, name=name, pid=None), options)


async def submit_new_run(run: Run, lock: FileLock, options: SlurmOptions) -> Run:
    """Submit `run` and release `lock`. Delete the run if Slurm rejects it."""
    with lock:
        try:
            await asyncio.to_thread(submit_run, run, run.read_stored_state(), options)
        except InputError:
            remove_directory(run)
            raise
    return run


async def resume_job(run: Run, overrides: Mapping[str, Any] | None, options: SlurmOptions) -> None:
    """Submit an ended run as a new job."""
    require_slurm_support(run.path)
    checker = PreflightChecker(run.path, get_module_directories(run.read_snapshot()), is_local=False)
    async with lock_for_resume(run, overrides, checker) as resumption:
        if resumption:
            state, config, _ = resumption
            mark_starting(state, config, None)
            await asyncio.to_thread(submit_run, run, state, options)


def require_slurm_support(path: Path) -> None:
    require_extra("submitit", "--slurm", "submitit")
    if not all(map(shutil.which, ("sbatch", "srun", "squeue"))):
        raise InputError("--slurm needs sbatch, srun and squeue on PATH. Use a cluster's login node.")
    # Slurm and submitit would read these in a log's path as patterns, escapes or the end of a line.
    if re.search(r"[%\\]", str(path)) or not str(path).isprintable():
        raise InputError(f'Slurm cannot write to {path}: its path has a "%", a "\\" or a control character.')


def check_submission(configs: Iterable[Config], options: SlurmOptions) -> None:
    """Validate the jobs with `sbatch --test-only`, so that an invalid partition fails before the launch."""
    for request in {tuple(_build_sbatch_request(config, options).items()) for config in configs}:
        try:
            call_sbatch(dict(request), "--test-only", "--wrap=true", timeout=SLURM_COMMAND_TIMEOUT_SECONDS)
        except SlurmConnectionError:
            return
        except TemporarySlurmError as error:
            # Sites disable an account or a QOS by setting its limit to 0.
            if (limit := _PER_USER_SUBMIT_LIMIT.search(str(error))) and query_queue(os.getuid()) == {}:
                raise InputError(
                    f"Slurm rejected the job with {limit[0]} although you have no jobs, so the limit is 0. "
                    "Use another account, partition or QOS."
                ) from None


def submit_run(run: Run, state: RunState, options: SlurmOptions) -> None:
    """Submit a queued run, whose lock the caller holds, and record its job.

    After a TemporarySlurmError, the call can be repeated without creating a second job.
    """
    from submitit.core.utils import FailedSubmissionError  # Deferred: submitit is an extra.

    from rltui.launch.slurm_executor import SlurmExecutor
    from rltui.launch.slurm_job import main

    require_slurm_support(run.path)
    run.slurm_directory.mkdir(_JOB_DIRECTORY_MODE, exist_ok=True)
    name = f"rltui-{slugify(run.name.encode('ascii', 'ignore').decode())}-{secrets.token_hex(4)}"
    executor = SlurmExecutor(run.slurm_directory, python=shlex.join([sys.executable, "-P"]))
    request = _build_sbatch_request(run.read_config(), options)
    executor.update_parameters(
        job_name=name,
        time=request.pop("time"),
        signal_delay_s=SIGNAL_DELAY_SECONDS,
        stderr_to_stdout=True,
        wckey=None,
        # Some versions of srun do not inherit --cpus-per-task from sbatch.
        srun_args=[f"--cpus-per-task={request['cpus-per-task']}"],
        additional_parameters=request,
    )
    _cancel_unconfirmed_job(run)
    unconfirmed_path = run.slurm_directory / _UNCONFIRMED_JOB_FILE
    unconfirmed_path.write_text(name)
    try:
        job_id = executor.submit(main, os.fspath(run.path)).job_id
    except SlurmConnectionError:
        # There may be no retry. If there is, it cancels again, as the controller may create the job late.
        with suppress(SlurmConnectionError):
            _cancel_unconfirmed_job(run)
        raise
    except InputError:
        unconfirmed_path.unlink()
        raise
    except FailedSubmissionError as error:
        raise InputError(f"Slurm rejected the job: {str(error).strip()}") from None
    finally:
        # submitit names the pickle by a UUID, and renames it only if sbatch succeeds.
        for pickle_path in run.slurm_directory.glob(f"{'[0-9a-f]' * 32}.pkl"):
            pickle_path.unlink()
    state.job = SlurmJob(id=job_id, name=name, user_id=os.getuid(), options=options, submitted=time.time())
    run.write_state(state, durable=True)
    unconfirmed_path.unlink()


def _cancel_unconfirmed_job(run: Run) -> None:
    """Cancel a job that sbatch did not confirm. It would hold an allocation without training."""
    unconfirmed_path = run.slurm_directory / _UNCONFIRMED_JOB_FILE
    if unconfirmed_path.exists() and (name := unconfirmed_path.read_text()):
        try:
            call_slurm("scancel", f"--user={os.getuid()}", f"--name={name}")
        except subprocess.SubprocessError:
            raise SlurmConnectionError("Slurm is not responding: check it with `scontrol ping`.") from None


def _build_sbatch_request(config: Config, options: SlurmOptions) -> dict[str, str | int]:
    request: dict[str, str | int] = {
        "time": options.minutes,
        "cpus-per-task": options.cpus or count_required_cores(config),
        "requeue": True,
    }
    has_gpu_option = any(key.startswith(("gpus", "gres")) for key in options.sbatch)
    if (gpus := options.gpus or int(config.run.device.startswith("cuda"))) and not has_gpu_option:
        request["gres"] = f"gpu:{gpus}"
    return request | {key: True if value == "true" else value for key, value in options.sbatch.items()}
