"""The contents of a run's two JSON files."""

from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, Field

from rltui.config.migrations import StoredKey
from rltui.config.parsing import format_setting_value
from rltui.envs.info import CodeRecord, EnvInfo
from rltui.runs.paths import LIVE_STATUSES as LIVE_STATUSES
from rltui.runs.slurm_status import SlurmJob
from rltui.utils.models import JsonModel

RUN_FORMAT = 2

RunStatus = Literal["queued", "running", "paused", "stopped", "finished", "failed", "interrupted"]
RunPhase = Literal["", "starting", "training", "evaluating", "saving", "scoring"]
# The name of a sibling directory. The pattern rules out path traversal.
SiblingName = Annotated[str, Field(pattern=r"^[^./\x00][^/\x00]*$", max_length=255)]
# The parent's checkpoint that a fork starts from.
ForkOrigin = Literal["latest", "best", "start"]


class SettingChange(JsonModel):
    """A change of one setting. `step` is None until the worker applies it."""

    step: int | None = None
    key: StoredKey
    before: Any
    after: Any

    @property
    def text(self) -> str:
        before, after = format_setting_value(self.before), format_setting_value(self.after)
        return f"{self.key.partition('.')[2]} {before} → {after}"


class Hint(JsonModel):
    """A diagnosed training problem, with a one-line description and suggested settings."""

    kind: str
    text: str
    # The overrides that `text` suggests.
    settings: dict[str, str]
    # The recommended fork origin, if training cannot recover from the latest weights.
    origin: ForkOrigin | None = None


class ParentRecord(JsonModel):
    """The run that this one was forked from, and the components that it inherited."""

    name: str
    path: str
    created: AwareDatetime
    origin: ForkOrigin
    step: int
    carried: list[str]
    # The components that were not inherited, each with the reason.
    left: list[str]
    # How the settings differ from those that the parent had at that step.
    changes: list[SettingChange] = []  # noqa: RUF012
    # Messages about settings that were chosen automatically.
    notes: list[str] = []  # noqa: RUF012

    @property
    def text(self) -> str:
        if self.origin == "start":
            return f"{self.name} at its start"
        return f"{self.name} at step {self.step:,} (its {self.origin} checkpoint)"


class RunRecord(JsonModel):
    """run.json, which is written once."""

    format: int = RUN_FORMAT
    created: AwareDatetime
    preset: str
    description: str
    algorithm: str
    seed: int
    # The working directory at launch, from which the user's modules are imported.
    workdir: str
    env: EnvInfo
    group: SiblingName | None = None
    parent: ParentRecord | None = None


class ChangeRequest(JsonModel):
    """A file in changes/: changes that are applied atomically."""

    changes: list[SettingChange]


class LaunchRecord(JsonModel):
    """One start or resume of a run."""

    started: AwareDatetime
    from_step: int
    host: str
    device: str
    # env.processes, with "auto" resolved.
    processes: int = 0
    versions: dict[str, str]
    code: CodeRecord | None = None
    agent_code: CodeRecord | None = None
    # The reason that the resume was approximate, or None if it was exact.
    approximate: str | None = None
    # Digests of the settings that evaluation results depend on, by dotted key. Format 1 has none.
    task: dict[str, str] = {}  # noqa: RUF012


class TimeProfile(JsonModel):
    """The seconds that the latest launch has spent on each activity."""

    env: float = 0.0
    acting: float = 0.0
    learning: float = 0.0
    evaluation: float = 0.0
    # The CPU time of the worker's threads and of the subprocesses of env.processes during those activities.
    cpu: float = 0.0

    def format_percentages(self) -> list[tuple[str, str]]:
        """Return (activity, percentage) pairs, or none before the first step. One busy core is 100% CPU."""
        total = self.env + self.acting + self.learning + self.evaluation
        labels = {"cpu": "CPU"}
        return [(labels.get(name, name), f"{seconds / total:.0%}") for name, seconds in self if total]


class RunState(JsonModel):
    """state.json: the run's current status and progress."""

    status: RunStatus = "running"
    phase: RunPhase = "starting"
    steps: int = 0
    total_steps: int = 0
    episodes: int = 0
    updates: int = 0
    # Time spent training and evaluating, without start-up and pauses.
    seconds: float = 0.0
    evaluation_seconds: float = 0.0
    time_profile: TimeProfile = Field(default_factory=TimeProfile)
    steps_per_second: float = 0.0
    # The mean over the last 100 training episodes.
    mean_return: float | None = None
    target_return: float | None = None
    best_eval_return: float | None = None
    best_eval_step: int | None = None
    # Whether best_eval_return comes from held-out episodes, not those that selected the policy.
    best_is_fresh: bool = False
    best_eval_episodes: int | None = None
    best_eval_std: float | None = None
    solved_at_step: int | None = None
    solved_at_seconds: float | None = None
    checkpoint_step: int | None = None
    pid: int | None = None
    host: str = ""
    device: str = ""
    # On CUDA, the GPU's UUID in NVML's format.
    gpu: str = ""
    # The name of the group whose scheduler starts the run.
    queue: SiblingName | None = None
    job: SlurmJob | None = None
    error: str | None = None
    traceback: str | None = None
    # Warning messages, by topic.
    warnings: dict[str, str] = {}  # noqa: RUF012
    # Incremented whenever the history is rolled back, so that readers reload it.
    history_version: int = 0
    launches: list[LaunchRecord] = []  # noqa: RUF012
    hints: list[Hint] = []  # noqa: RUF012
    changes: list[SettingChange] = []  # noqa: RUF012
    # Live settings that a user's agent does not read while it trains, so that a change would have no effect.
    unread_settings: list[str] = []  # noqa: RUF012
    # The number of files in changes/ that the worker has processed. The rest are pending.
    requests_taken: int = 0
    pending_changes: list[SettingChange] = Field(default=[], exclude=True)
    # Why Slurm has not started the job.
    pending_reason: str | None = Field(default=None, exclude=True)
    # Whether the worker has a stop command that it has not completed.
    is_stopping: bool = Field(default=False, exclude=True)

    @property
    def is_live(self) -> bool:
        return self.status in LIVE_STATUSES

    @property
    def is_training(self) -> bool:
        return self.status == "running" and self.phase != "starting"

    @property
    def job_text(self) -> str:
        """The Slurm job ID and its pending reason, such as "1234 (Priority)"."""
        reason = f" ({self.pending_reason})" if self.pending_reason else ""
        return f"{self.job.id}{reason}" if self.job else ""

    @property
    def stop_error(self) -> str | None:
        """Why the worker is paused instead of stopped, if it is."""
        return self.warnings.get("stop") if self.is_stopping else None

    @property
    def unsaved_steps(self) -> int:
        return self.steps - (self.checkpoint_step or 0)

    @property
    def remaining_seconds(self) -> float | None:
        if self.status != "running" or self.steps_per_second <= 0:
            return None
        return max(self.total_steps - self.steps, 0) / self.steps_per_second

    def mark_queued(self) -> None:
        self.mark_ended("queued")
        self.steps_per_second = 0.0

    def mark_ended(self, status: RunStatus, error: str | None = None, traceback: str | None = None) -> None:
        self.status, self.phase, self.pid = status, "", None
        self.error, self.traceback = error, traceback
        self.warnings.pop("stop", None)

    def record_forced_stop(self) -> None:
        self.mark_ended("stopped")
        self.warnings.pop("disk", None)
        if self.unsaved_steps > 0:
            self.warnings["forced"] = (
                f"The stop was forced, which discarded {self.unsaved_steps:,} steps. "
                f"Resuming starts from step {self.checkpoint_step or 0:,}."
            )
