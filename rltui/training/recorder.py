"""Writes a trainer's output to the run directory. A full disk delays writes but never ends the run."""

import copy
import statistics
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rltui.checkpoints.io import remove_temporary_files, write_sections
from rltui.config.schema import Config
from rltui.envs.resumable import EpisodeResult
from rltui.evaluation.episodes import EvaluationResult
from rltui.runs.directory import HISTORY_TABLES, Run
from rltui.runs.history import MAX_COLUMNS, HistoryWriter
from rltui.runs.models import RunPhase, RunState, SettingChange
from rltui.training.hint_statistics import TrainingStatistics
from rltui.utils.state_keys import require_keys

if TYPE_CHECKING:
    from rltui.runs.tensorboard_events import LiveEventWriter

RETURN_WINDOW_EPISODES = 100
SPEED_WINDOW_SECONDS = 5.0

EVALUATION_FIELDS = {
    *("best_eval_return", "best_eval_step", "best_eval_episodes", "best_eval_std", "best_is_fresh"),
    *("solved_at_step", "solved_at_seconds"),
}
# The RunState fields that are stored in, and restored from, a checkpoint.
_PROGRESS_FIELDS = {
    *("steps", "episodes", "updates", "seconds", "evaluation_seconds"),
    *("hints", "changes", "requests_taken", *EVALUATION_FIELDS),
}
_SECTION_KEYS = ("lengths", "progress", "recent_returns", "sums", "next_row_step", "evidence")


# Receives the name of a history table, and a row that was appended to it.
type RowListener = Callable[[str, Mapping[str, float]], None]


class Recorder:
    def __init__(
        self, run: Run, state: RunState, config: Config, row_listeners: Sequence[RowListener] = ()
    ) -> None:
        self.run, self.state, self.row_listeners = run, state, list(row_listeners)
        self.writes_events = config.run.tensorboard
        self.event_writer: LiveEventWriter | None = None
        self.log_interval = config.run.log_interval or 1
        self.history_writers: dict[str, HistoryWriter] = {}
        self.recent_returns: deque[float] = deque(maxlen=RETURN_WINDOW_EPISODES)
        # Each metric's sum and count over the updates since the last row of updates.csv.
        self.metric_sums: dict[str, list[float]] = defaultdict(lambda: [0.0, 0])
        self.next_row_step = 0
        self.unwritten_policies: dict[Path, Any] = {}
        self.unwritten_config: Config | None = None
        self.training_statistics = TrainingStatistics()
        # The sections of best.safetensors other than "policy", which a fork from the best policy needs.
        self.best_checkpoint: dict[str, Any] = {}
        self.speed_samples: deque[tuple[float, int]] = deque()
        self.start_time: float | None = None

    def restore_and_open_history(self, saved_section: Mapping[str, Any] | None, best_policy: Any) -> None:
        """Roll the run directory back to the checkpoint's `saved_section` and `best_policy`, or to step 0."""
        state = self.state
        progress = RunState.model_validate(saved_section["progress"] if saved_section else {})
        for name in _PROGRESS_FIELDS:
            setattr(state, name, getattr(progress, name))
        if saved_section:
            require_keys(saved_section, _SECTION_KEYS, "the recorder")
            require_keys(saved_section["progress"], _PROGRESS_FIELDS, "the recorder's progress")
            self.recent_returns.extend(saved_section["recent_returns"])
            self.metric_sums.update(saved_section["sums"])
            self.next_row_step = saved_section["next_row_step"]
            self.training_statistics.load_state_dict(saved_section["evidence"])
        state.checkpoint_step = state.steps if saved_section else None
        remove_temporary_files(self.run.path)
        for table in HISTORY_TABLES:
            self.history_writers[table] = HistoryWriter(
                self.run.get_history_path(table), saved_section["lengths"][table] if saved_section else 0
            )
            if self.history_writers[table].was_shorter_than_expected:
                state.warnings["history"] = (
                    f"{table}.csv was shorter than the checkpoint expected: rows are missing."
                )
        state.history_version += 1
        if self.writes_events:
            from rltui.runs.tensorboard_events import LiveEventWriter  # Deferred: it needs an extra.

            self.event_writer = LiveEventWriter(self.run, state.steps)
            self.row_listeners.append(self.event_writer.write_row)
        for path in self.run.get_periodic_policy_path(0).parent.glob("step-*.safetensors"):
            if (step_text := path.stem.removeprefix("step-")).isdecimal() and int(step_text) > state.steps:
                path.unlink()
        if best_policy:
            self.queue_policy_write(self.run.best_policy_path, best_policy)
        else:
            self.run.best_policy_path.unlink(missing_ok=True)

    @property
    def elapsed_seconds(self) -> float:
        return self.state.seconds if self.start_time is None else time.monotonic() - self.start_time

    def start_timer(self) -> None:
        self.start_time = time.monotonic() - self.state.seconds
        self.speed_samples = deque([(self.state.seconds, self.state.steps)])

    def stop_timer(self) -> None:
        self.state.seconds, self.start_time = self.elapsed_seconds, None

    def record_episode(self, episode: EpisodeResult) -> None:
        self.state.episodes += 1
        if episode.reached_max_steps:
            self.state.warnings["episode cap"] = (
                f"Training truncates episodes at {episode.length:,} steps. "
                "Raise agent.episode_cap to allow longer episodes."
            )
        self.recent_returns.append(episode.episode_return)
        self.training_statistics.record_episode(episode.episode_return)
        self._append_row(
            "episodes", {"return": episode.episode_return, "length": episode.length, **episode.metrics}
        )

    def record_update(self, metrics: Mapping[str, float]) -> None:
        self.state.updates += 1
        for name, value in metrics.items():
            entry = self.metric_sums[name]
            entry[0] += float(value)
            entry[1] += 1
        if self.state.steps >= self.next_row_step:
            self.flush_update_metrics()

    def flush_update_metrics(self) -> None:
        if self.metric_sums:
            row = {name: float(f"{total / n:.6g}") for name, (total, n) in self.metric_sums.items()}
            self._append_row("updates", row)
            self.training_statistics.record_metrics(row)
            self.metric_sums.clear()
        self.next_row_step = (self.state.steps // self.log_interval + 1) * self.log_interval

    def record_evaluation(self, result: EvaluationResult) -> None:
        episode_count = len(result.episodes)
        row = {
            "return": result.mean,
            "std": result.std,
            "length": result.step_count / episode_count,
            "episodes": episode_count,
        }
        self._append_row("evaluations", row | result.metrics)
        self.training_statistics.last_eval_return = result.mean

    def record_best_result(self, result: EvaluationResult, step: int, *, is_held_out: bool) -> None:
        state = self.state
        state.best_eval_return, state.best_eval_episodes = result.mean, len(result.episodes)
        state.best_eval_std, state.best_eval_step, state.best_is_fresh = result.std, step, is_held_out

    def mark_solved(self, step: int) -> None:
        if self.state.solved_at_step is None:
            self.state.solved_at_step, self.state.solved_at_seconds = step, self.elapsed_seconds

    def clear_solved(self) -> None:
        self.state.solved_at_step = self.state.solved_at_seconds = None

    def record_setting_changes(self, config: Config, changes: list[SettingChange]) -> None:
        # Ensures that no row of updates.csv averages updates from before and after the change.
        self.flush_update_metrics()
        self.state.changes = [*self.state.changes, *changes]
        self.state.total_steps, self.unwritten_config = config.run.total_steps, config

    def queue_policy_write(self, path: Path, policy: Any) -> None:
        self.unwritten_policies[path] = policy

    def set_best_checkpoint(self, sections: Mapping[str, Any]) -> None:
        """Set the sections to write alongside the best policy that was just queued."""
        self.best_checkpoint = {**sections, "recorder": copy.deepcopy(self._build_recorder_section())}

    def write_progress(self, phase: RunPhase | None = None) -> None:
        """Write the history and then state.json, so that a reader of the state finds all its rows."""
        state = self.state
        state.phase = state.phase if phase is None else phase
        state.seconds = self.elapsed_seconds
        state.mean_return = statistics.fmean(self.recent_returns) if self.recent_returns else None
        self._measure_speed()
        try:
            self._flush_pending_writes(durable=False)
        except OSError as error:
            self._set_disk_warning(error)
        with suppress(OSError):
            self.run.write_state(state, durable=not state.is_live)

    def write_checkpoint(self, sections: Mapping[str, Any], best_policy: Any) -> bool:
        """Sync the history and write `sections`. On OSError, set the "disk" warning and return False."""
        with self.report_saving():
            if best_policy:
                self.queue_policy_write(self.run.best_policy_path, best_policy)
            self._flush_pending_writes(durable=True)
            for writer in self.history_writers.values():
                writer.sync()
            recorder_sections = {"recorder": self._build_recorder_section(), "best": self.best_checkpoint}
            write_sections(self.run.checkpoint_path, {**sections, **recorder_sections})
            self.run.parent_checkpoint_path.unlink(missing_ok=True)
            self.state.checkpoint_step = self.state.steps
            self.state.warnings.pop("disk", None)
            self.state.warnings.pop("stop", None)
        return "disk" not in self.state.warnings

    @contextmanager
    def report_saving(self) -> Iterator[None]:
        """Set the phase in which the supervisor waits for the worker. An OSError sets the "disk" warning."""
        phase = self.state.phase
        self.write_progress("saving")
        try:
            yield
        except OSError as error:
            self._set_disk_warning(error)
        self.write_progress(phase)

    def close(self) -> None:
        for writer in self.history_writers.values():
            writer.close()

    def _build_recorder_section(self) -> dict[str, Any]:
        return {
            "lengths": {table: writer.byte_length for table, writer in self.history_writers.items()},
            "progress": self.state.model_dump(include=_PROGRESS_FIELDS) | {"seconds": self.elapsed_seconds},
            "recent_returns": list(self.recent_returns),
            "sums": dict(self.metric_sums),
            "next_row_step": self.next_row_step,
            "evidence": self.training_statistics.state_dict(),
        }

    def _append_row(self, table: str, row: Mapping[str, float]) -> None:
        time_columns = {"step": self.state.steps, "seconds": round(self.elapsed_seconds, 3)}
        row = {**time_columns, **row, **time_columns}
        for listener in self.row_listeners:
            listener(table, row)
        if dropped := self.history_writers[table].append(row):
            names = ", ".join(dropped[:5]) + f" and {len(dropped) - 5:,} more" * (len(dropped) > 5)
            self.state.warnings.setdefault(
                f"{table} columns",
                f"{table}.csv is at its limit of {MAX_COLUMNS:,} columns, so it does not record {names}.",
            )

    def _flush_pending_writes(self, *, durable: bool) -> None:
        for writer in self.history_writers.values():
            writer.flush()
        if self.event_writer:
            self.event_writer.flush()
        if self.unwritten_config:
            self.run.write_config(self.unwritten_config)
            self.unwritten_config = None
        for path, policy in list(self.unwritten_policies.items()):
            is_best = path == self.run.best_policy_path
            sections = {**(self.best_checkpoint if is_best else {}), "policy": policy}
            # The checkpoint also contains the best policy, but the other policies have no second copy.
            write_sections(path, sections, durable=durable or not is_best)
            del self.unwritten_policies[path]

    def _set_disk_warning(self, error: OSError) -> None:
        checkpoint_step = self.state.checkpoint_step or 0
        self.state.warnings["disk"] = (
            f"Cannot write to the disk: {error.strerror}. "
            f"The last checkpoint is from step {checkpoint_step:,}. "
            "The worker retries the write until it exits."
        )

    def _measure_speed(self) -> None:
        state, samples = self.state, self.speed_samples
        samples.append((state.seconds, state.steps))
        while len(samples) > 2 and state.seconds - samples[1][0] > SPEED_WINDOW_SECONDS:
            samples.popleft()
        seconds, steps = samples[0] if state.is_live else (0.0, 0)
        if state.steps > steps and state.seconds > seconds:
            state.steps_per_second = (state.steps - steps) / (state.seconds - seconds)
