"""A run's directory: the paths of its files, and access to its state, record and config."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Literal

from pydantic import ValidationError

from rltui.config.presets import Preset, load_preset
from rltui.config.schema import Config
from rltui.config.validation import build_config
from rltui.envs.info import ARGUMENTS_DIRECTORY_NAME
from rltui.envs.pinned_sources import PINNED_SOURCES_FILE_NAME
from rltui.errors import InputError, TrainingError
from rltui.runs import paths
from rltui.runs.directory_handle import DirectoryHandle
from rltui.runs.lock import is_owner_alive
from rltui.runs.models import RUN_FORMAT, ChangeRequest, RunRecord, RunState, RunStatus
from rltui.runs.slurm_status import get_pending_reason, is_in_queue
from rltui.utils.files import write_atomically
from rltui.utils.models import JsonModel

HistoryTable = Literal["episodes", "updates", "evaluations"]
HISTORY_TABLES: tuple[HistoryTable, ...] = ("episodes", "updates", "evaluations")
# Each command is a file name. "force" allows a stop without a checkpoint, and "save" requests a checkpoint.
RunCommand = Literal["pause", "stop", "force", "withdraw", "share", "save"]
# Distinguishes a user's stop from Slurm's.
CANCEL_COMMAND: RunCommand = "withdraw"
# Requests the current policy. The worker removes this command, like "save", when it is done.
WRITE_POLICY_COMMAND: RunCommand = "share"
# Reserves space for a warning, in case a full disk forces state.json to be rewritten in place.
_STATE_PADDING = " " * 1024


@dataclass(frozen=True)
class StoreEntry:
    """The base class of runs and groups: a directory in the store."""

    path: Path
    type_label: ClassVar[str]

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def lock_path(self) -> Path:
        return self.path / "lock"

    @property
    def output_log_path(self) -> Path:
        return paths.get_output_log_path(self.path)

    @property
    def pinned_sources_path(self) -> Path:
        return self.path / PINNED_SOURCES_FILE_NAME

    def get_command_path(self, command: RunCommand) -> Path:
        return paths.get_command_path(self.path, command)

    def has_command(self, command: RunCommand) -> bool:
        return command in paths.list_directory(self.get_command_path(command).parent)

    def make_corruption_error(self, path: Path, reason: str) -> InputError:
        return InputError(f"{self.type_label} {self.name} is corrupt: {path.name} {reason}.")

    def _read_model[Model: JsonModel](
        self, model: type[Model], path: Path, newest_format: int | None = None
    ) -> Model:
        data = self._read_json(path)
        version = data.get("format") if isinstance(data, dict) else None
        if newest_format and isinstance(version, int) and version > newest_format:
            problem = f"has format {version}; this rltui reads up to {newest_format}"
            raise InputError(f"{self.type_label} {self.name} {problem}. Upgrade rltui.")
        try:
            return model.model_validate(data)
        except ValidationError as error:
            field = ".".join(map(str, error.errors()[0]["loc"])) or "contents"
            raise self.make_corruption_error(path, f"has no valid {field}") from None

    def _read_json(self, path: Path) -> Any:
        try:
            return json.loads(path.read_bytes())
        except FileNotFoundError:
            if not self.path.exists():
                raise InputError(f"{self.type_label} {self.name} is no longer at {self.path}.") from None
            raise self.make_corruption_error(path, "is missing") from None
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None
        except ValueError, RecursionError:
            raise self.make_corruption_error(path, "is not valid JSON") from None


class Run(StoreEntry):
    type_label = "Run"

    @property
    def record_path(self) -> Path:
        return self.path / "run.json"

    @property
    def state_path(self) -> Path:
        return paths.get_state_path(self.path)

    @property
    def config_path(self) -> Path:
        return self.path / "config.toml"

    @property
    def slurm_directory(self) -> Path:
        return self.path / "slurm"

    @property
    def checkpoint_path(self) -> Path:
        return self.path / "checkpoint.safetensors"

    @property
    def replay_directory(self) -> Path:
        return self.path / "replay"

    @property
    def best_policy_path(self) -> Path:
        return self.path / "best.safetensors"

    @property
    def current_policy_path(self) -> Path:
        return self.path / "current.safetensors"

    @property
    def parent_checkpoint_path(self) -> Path:
        """A fork's copy of its parent's checkpoint, until it has one of its own."""
        return self.path / "inherited.safetensors"

    @property
    def requests_directory(self) -> Path:
        return self.path / "changes"

    def get_request_path(self, number: int) -> Path:
        return self.requests_directory / f"{number}.json"

    def has_request(self, number: int) -> bool:
        return self.get_request_path(number).name in paths.list_directory(self.requests_directory)

    def get_periodic_policy_path(self, step: int) -> Path:
        return self.path / "policies" / f"step-{step}.safetensors"

    def get_code_path(self, code_hash: str) -> Path:
        return self.path / "code" / code_hash

    def get_history_path(self, table: HistoryTable) -> Path:
        return self.path / f"{table}.csv"

    def read_record(self) -> RunRecord:
        return self._read_model(RunRecord, self.record_path, RUN_FORMAT)

    def read_stored_state(self) -> RunState:
        """Return state.json as written, without checking that its worker is alive."""
        return self._read_model(RunState, self.state_path)

    def read_state(self) -> RunState:
        state = self.read_stored_state()
        if state.is_live and not self._is_owner_alive(state):
            # The worker may have exited normally between the read and the liveness check.
            state = self.read_stored_state()
            if state.is_live and not self._is_owner_alive(state):
                if self._is_awaiting_job(state):
                    state.mark_queued()
                elif state.status == "queued" and self.has_command(CANCEL_COMMAND):
                    state.mark_ended("stopped")
                else:
                    state.mark_ended("interrupted", self._describe_interruption(state))
        elif state.status == "stopped" and self._is_awaiting_job(state):
            state.mark_queued()
        if state.is_live:
            commands = paths.list_commands(self.path)
            state.is_stopping = "stop" in commands and state.pid is not None
            if state.status == "queued" and "pause" in commands:
                state.status = "paused"
        if state.status == "queued" and state.job:
            state.pending_reason = get_pending_reason(state.job)
        state.pending_changes = [
            change for request in self.read_requests(state.requests_taken) for change in request.changes
        ]
        return state

    def read_requests(self, applied_count: int) -> list[ChangeRequest]:
        """Return the change requests after the first `applied_count`, in order of creation."""
        requests: list[ChangeRequest] = []
        names = set(paths.list_directory(self.requests_directory))
        while (path := self.get_request_path(applied_count + len(requests) + 1)).name in names:
            requests.append(self._read_model(ChangeRequest, path))
        return requests

    def read_snapshot(self) -> RunSnapshot:
        return RunSnapshot(self, self.read_record(), self.read_state())

    def read_preset(self) -> Preset:
        if not self.config_path.is_file():
            raise self.make_corruption_error(self.config_path, "is missing")
        return load_preset(self.config_path)

    def read_config_values(self) -> dict[str, Any]:
        return self.read_preset().values

    def read_config(self) -> Config:
        """Read config.toml without importing the env or agent modules that it names."""
        preset = self.read_preset()
        config = build_config(preset.values, get_key_source=lambda key: f"{self.name}/config.toml")
        return replace(
            config, automatic_values=preset.automatic_values or {}, source_file_mode=preset.file_mode
        )

    def write_config(self, config: Config) -> None:
        """Write config.toml. An automatic setting stays automatic while its value is unchanged."""
        automatic = {**(self.read_preset().automatic_values or {}), **config.automatic_values}
        write_atomically(self.config_path, replace(config, automatic_values=automatic).to_toml())

    def write_state(self, state: RunState, *, durable: bool = False) -> None:
        text = state.model_dump_json()
        try:
            write_atomically(self.state_path, text + _STATE_PADDING, durable=durable)
        except OSError:
            # A full disk has no space for a temporary file. Overwrite in place to report the warning.
            with self.state_path.open("r+b") as file:
                file.write(text.encode().ljust(self.state_path.stat().st_size))

    def _is_owner_alive(self, state: RunState) -> bool:
        if state.status == "queued" and state.job:
            return is_in_queue(state.job) is not False
        if state.status == "queued" and state.queue:
            return is_owner_alive(StoreEntry(self.path.with_name(state.queue)).lock_path, state.host)
        return is_owner_alive(self.lock_path, state.host)

    def _is_awaiting_job(self, state: RunState) -> bool:
        """Whether Slurm still has the run's job, and so will start a worker again."""
        return bool(state.job and not self.has_command(CANCEL_COMMAND) and is_in_queue(state.job))

    def _describe_interruption(self, state: RunState) -> str:
        if state.job:
            return (
                f"Slurm job {state.job.id} was cancelled or killed. "
                f"Its log, if any, is in {self.slurm_directory}."
            )
        if state.status == "queued":
            return "The scheduler exited unexpectedly: it was killed, or its host crashed or restarted."
        return "The worker exited unexpectedly: it was killed, or its host crashed or restarted."


class DescriptorRun(Run):
    """A run addressed by `DirectoryHandle.descriptor_path`, so that a rename cannot redirect its writes."""

    @property
    def name(self) -> str:
        return self.real_path.name

    @property
    def real_path(self) -> Path:
        return self.path.readlink()

    def require_not_deleted(self) -> None:
        if paths.is_run_deleted(self.path):
            raise TrainingError("The run's directory was deleted during training.")


def resolve_renamed_entry[Subject: StoreEntry](entry: Subject, handle: DirectoryHandle) -> Subject:
    """Return the run or group whose directory `handle` holds, under its current name."""
    if path := handle.find_path():
        return type(entry)(path)
    raise InputError(f"{entry.type_label} {entry.name} is no longer at {entry.path}.")


@dataclass(frozen=True)
class RunSnapshot:
    """A run's record and state, read at one time. `GroupSnapshot` has the same properties."""

    run: Run
    record: RunRecord
    state: RunState

    @property
    def entry(self) -> Run:
        return self.run

    @property
    def status(self) -> RunStatus:
        return self.state.status

    @property
    def is_live(self) -> bool:
        return self.state.is_live

    @property
    def warnings(self) -> list[str]:
        return list(self.state.warnings.values())

    @property
    def run_snapshots(self) -> list[RunSnapshot]:
        return [self]

    def as_json(self) -> dict[str, Any]:
        record = self.record.model_dump(mode="json")
        internal_fields = {"history_version", "warnings", "queue", "job", "requests_taken", "unread_settings"}
        return {
            "name": self.run.name,
            "path": str(self.run.path),
            **{
                key: record[key] for key in ("algorithm", "seed", "preset", "description", "created", "group")
            },
            "env": self.record.env.id,
            **self.state.model_dump(mode="json", exclude=internal_fields),
            "pending_changes": [change.model_dump(mode="json") for change in self.state.pending_changes],
            "parent": record["parent"],
            "pending_reason": self.state.pending_reason,
            "slurm_job": self.state.job and self.state.job.id,
            "warnings": self.warnings,
        }


def get_module_directories(snapshot: RunSnapshot) -> list[Path]:
    """Return the search path for a run's modules: its launch directory, the cwd, then its code copies."""
    latest_launches = snapshot.state.launches[-1:]
    code_directories = [
        snapshot.run.get_code_path(code.hash)
        for launch in latest_launches
        for code in (launch.code, launch.agent_code)
        if code
    ]
    if (arguments_directory := snapshot.run.get_code_path(ARGUMENTS_DIRECTORY_NAME)).is_dir():
        code_directories.append(arguments_directory)
    return [Path(snapshot.record.workdir), Path.cwd(), *code_directories]
