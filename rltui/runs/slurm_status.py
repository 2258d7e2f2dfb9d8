"""A run's Slurm job: the requested resources, and its status in the queue.

Uses only squeue, because sacct fails on a cluster without accounting.
"""

import re
import subprocess
import time
from contextlib import suppress
from typing import Annotated, NamedTuple

from pydantic import Field

from rltui.runs.slurm_environment import build_slurm_environment
from rltui.utils.models import JsonModel

SLURM_COMMAND_TIMEOUT_SECONDS = 10.0
# An squeue response is cached for a fraction of the time that a job's status has been unchanged.
_MIN_CACHE_TTL_SECONDS = 3.0
_MAX_CACHE_TTL_SECONDS = 60.0
_CACHE_TTL_FRACTION = 0.25
_SQUEUE_ROW = re.compile(r"^(?P<status>[A-Z_]+)\|(?P<name>[^|\n]*)\|(?P<reason>.*)$", re.MULTILINE)

# Excludes the characters that could end a line or a quoted string in a job script.
SlurmToken = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.,:=@/+*&|()\[\]-]{1,200}$")]


class SlurmOptions(JsonModel):
    minutes: int = 60
    gpus: int = 0
    # None requests the cores that run.threads and env.processes specify.
    cpus: int | None = None
    # The maximum number of a group's jobs in Slurm's queue at a time.
    max_jobs: int = 50
    # Further options of sbatch, such as partition, by their long names.
    sbatch: dict[SlurmToken, SlurmToken] = {}  # noqa: RUF012


class SlurmJob(JsonModel):
    id: Annotated[str, Field(pattern=r"^[0-9]+$")]
    # Unique, unlike job IDs, which are reused and are specific to a cluster.
    name: Annotated[str, Field(pattern=r"^rltui-[A-Za-z0-9_.-]+$")]
    user_id: int
    options: SlurmOptions
    # A Unix timestamp, in seconds.
    submitted: float


class SlurmQueueEntry(NamedTuple):
    status: str
    reason: str


class _CachedQueue(NamedTuple):
    # time.monotonic() after the last squeue call, successful or not.
    polled_at: float = float("-inf")
    # By job name. None until a call succeeds.
    entries: dict[str, SlurmQueueEntry] | None = None
    # time.time() before the last successful call. Jobs submitted later are not in `entries`.
    valid_at: float = 0.0

    def get_entry(self, job: SlurmJob) -> SlurmQueueEntry:
        return (self.entries or {}).get(job.name, SlurmQueueEntry("", ""))


_queues_by_user: dict[int, _CachedQueue] = {}
# By job name: its last status, and the time.monotonic() at which this process first saw that status.
_status_changes: dict[str, tuple[str, float]] = {}


def is_in_queue(job: SlurmJob) -> bool | None:
    """Whether `job` is pending or running, or None if no squeue call has succeeded."""
    queue = _get_queue(job)
    return None if queue.entries is None else job.name in queue.entries or job.submitted >= queue.valid_at


def get_pending_reason(job: SlurmJob) -> str | None:
    """Return Slurm's reason, such as "Priority", or None if `job` is not pending or has no reason yet."""
    status, reason = _get_queue(job).get_entry(job)
    return reason if status == "PENDING" and reason != "None" else None


def cancel_job(job: SlurmJob) -> None:
    """Run scancel and ignore errors: a job that still starts reads CANCEL_COMMAND and exits."""
    with suppress(OSError, subprocess.SubprocessError):
        call_slurm("scancel", f"--name={job.name}", job.id)


def call_slurm(*command: str, timeout: float = SLURM_COMMAND_TIMEOUT_SECONDS) -> str:
    process = subprocess.run(
        command,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        env=build_slurm_environment(command),
        timeout=timeout,
        check=True,
    )
    return process.stdout.decode(errors="replace")


def query_queue(user_id: int) -> dict[str, SlurmQueueEntry] | None:
    """Return the user's jobs by name, bypassing the cache, or None if squeue fails."""
    try:
        output = call_slurm("squeue", "--noheader", "--all", f"--user={user_id}", "--format=%T|%j|%r")
    except OSError, subprocess.SubprocessError:
        return None
    return {
        row["name"]: SlurmQueueEntry(row["status"], row["reason"]) for row in _SQUEUE_ROW.finditer(output)
    }


def _get_queue(job: SlurmJob) -> _CachedQueue:
    queue = _queues_by_user.get(job.user_id, _CachedQueue())
    if time.monotonic() - queue.polled_at > _compute_cache_ttl(job.name, queue.get_entry(job).status):
        valid_at, entries = time.time(), query_queue(job.user_id)
        if entries is None:
            # Keep the cached entries: a temporary controller failure does not mean that the jobs ended.
            valid_at, entries = queue.valid_at, queue.entries
        queue = _queues_by_user[job.user_id] = _CachedQueue(time.monotonic(), entries, valid_at)
    return queue


def _compute_cache_ttl(job_name: str, status: str) -> float:
    now = time.monotonic()
    previous_status, changed_at = _status_changes.get(job_name, (None, now))
    # A running job is looked up only while it has no worker: it is about to start one, or to end.
    if status != previous_status or status == "RUNNING":
        changed_at = now
    _status_changes[job_name] = status, changed_at
    return min(max(_CACHE_TTL_FRACTION * (now - changed_at), _MIN_CACHE_TTL_SECONDS), _MAX_CACHE_TTL_SECONDS)
