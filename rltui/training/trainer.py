"""The training loop, shared by all algorithms."""

import math
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial

import torch

from rltui.agents.algorithm import Algorithm
from rltui.agents.base import Task
from rltui.agents.features_extractor import load_extractor_class
from rltui.agents.off_policy import OffPolicyAlgorithm
from rltui.agents.registry import load_agent_class
from rltui.checkpoints.policy import snapshot_policy
from rltui.checkpoints.sections import EVALUATOR_SECTION
from rltui.config.algorithms import ALGORITHMS
from rltui.config.schema import Config
from rltui.envs.factory import EnvFactory
from rltui.envs.pinned_sources import pin_sources
from rltui.envs.source_snapshot import collect_agent_code
from rltui.envs.vector.backends import create_env_batch
from rltui.envs.watchdog import WatchdogEnvBatch
from rltui.errors import NonFiniteError
from rltui.evaluation.evaluator import Evaluator
from rltui.forks.agent_state import copy_learned_state
from rltui.runs.directory import WRITE_POLICY_COMMAND
from rltui.runs.models import RunPhase
from rltui.training.capture_check import find_capture_error
from rltui.training.checkpointer import Checkpointer
from rltui.training.collector import Collector
from rltui.training.commands import CommandListener
from rltui.training.gpu import use_cuda_device
from rltui.training.hints import HintChecker
from rltui.training.live_changes import apply_change_request
from rltui.training.plugin_settings import PluginSettingsTracker
from rltui.training.recorder import Recorder
from rltui.training.replay_blocks import ReplayBlockStore, needs_blocks
from rltui.training.reservation import ResourceReservation
from rltui.training.shared_env import suspend_training_episode
from rltui.utils.seeding import SeedStream, derive_seeds, seed_global_rngs

PROGRESS_INTERVAL_SECONDS = 0.1
DISK_RETRY_SECONDS = 2.0
PAUSE_POLL_SECONDS = 0.05
# Minimum interval between writes, as a multiple of the last write's duration (at most 5% overhead).
# The interval for state.json is capped at 1 s.
_IO_INTERVAL_MULTIPLIER = 20


class _CheckpointRequested(BaseException):
    """Signals a pause, stop or save command. Raised only where the state is safe to checkpoint."""


class Trainer:
    def __init__(
        self, config: Config, recorder: Recorder, command_listener: CommandListener, cleanup: ExitStack
    ) -> None:
        self.config, self.recorder, self.command_listener = config, recorder, command_listener
        self.state = recorder.state
        run_settings = config.run
        env_info = recorder.run.read_record().env
        self.reservation = ResourceReservation(recorder.run, self.state, config)
        cleanup.callback(self.reservation.release_resources)
        env_settings = config.env.model_copy(update={"processes": self.reservation.process_count})
        self.env_factory = EnvFactory(env_settings, float64=env_info.float64)
        agent_class = load_agent_class(config.agent.algorithm)
        if config.agent.features_extractor_class:
            load_extractor_class(config.agent)
        sources = self.env_factory.collect_user_code().files | collect_agent_code(config.agent).files
        cleanup.enter_context(pin_sources(sources))

        max_episode_steps = agent_class.get_max_episode_steps(config.agent)
        env_batch = create_env_batch(
            self.env_factory,
            config.env.n_envs,
            seed=run_settings.seed,
            max_episode_steps=max_episode_steps,
            action_log_limit=config.env.action_log_limit,
        )
        cleanup.enter_context(closing(env_batch))
        self.collector = Collector(WatchdogEnvBatch(env_batch, command_listener.watchdog), run_settings.seed)
        device = torch.device(run_settings.device)
        schedule_steps = run_settings.schedule_steps or run_settings.total_steps
        if device.type == "cuda":
            cleanup.enter_context(use_cuda_device(device))
        # Seed after the imports, which may consume random numbers and run only once in a notebook.
        [agent_seed] = derive_seeds(SeedStream.AGENT, run_settings.seed)
        seed_global_rngs(agent_seed)
        task = Task(
            env_batch.layout,
            env_batch.size,
            schedule_steps,
            agent_seed,
            device,
            run_settings.replay_on_device and device.type == "cuda",
            env_info.frame_count,
        )
        is_plugin = config.agent.algorithm not in ALGORITHMS
        self.settings_tracker = PluginSettingsTracker(agent_class, config.agent, task) if is_plugin else None
        self.agent = self.settings_tracker.agent if self.settings_tracker else agent_class(config.agent, task)
        self._enable_capture()
        # Its updates run while the envs step, so it acts with weights that are one update old.
        self.overlapped_agent: OffPolicyAlgorithm | None = None
        if isinstance(self.agent, OffPolicyAlgorithm) and self.agent.can_overlap_updates:
            self.overlapped_agent = self.agent
        self.evaluator = Evaluator(
            config,
            self.env_factory,
            self.collector.env_batch,
            recorder,
            command_listener.watchdog,
            self._poll_commands_and_write_progress,
            shares_training_envs=env_info.is_single_instance,
        )
        cleanup.enter_context(closing(self.evaluator))
        self.shared_env_batch = env_batch if env_info.is_single_instance else None
        self.replay_blocks = None
        if isinstance(self.agent, OffPolicyAlgorithm) and needs_blocks(self.agent.replay_buffer):
            self.replay_blocks = ReplayBlockStore(self.agent.replay_buffer, recorder.run.replay_directory)
            cleanup.enter_context(closing(self.replay_blocks))
        self.checkpointer = Checkpointer(
            config, self.env_factory, self.agent, self.collector, self.evaluator, recorder, self.replay_blocks
        )
        self.next_progress_time = self.next_save_time = 0.0
        self.has_change_requests = True
        self.has_updated = False

    def _enable_capture(self) -> None:
        agent, device = self.agent, self.agent.task.device
        self.state.warnings.pop("capture", None)
        if not (self.config.run.capture and isinstance(agent, Algorithm) and agent.is_capturable):
            return
        if device.type == "cuda" and (capture_error := find_capture_error(device)):
            self.state.warnings["capture"] = (
                f"Steps run eagerly on this GPU, which is slower: {capture_error}."
            )
        else:
            agent.enable_capture()

    def _clear_graphs(self) -> None:
        if isinstance(self.agent, Algorithm):
            self.agent.clear_graphs()

    def prepare(self) -> None:
        """Restore the run's checkpoint or its parent's, or start from step 0."""
        if self.checkpointer.restore():
            self.next_save_time = time.monotonic() + self.config.run.checkpoint_seconds
        else:
            # Detects unserializable state before training starts.
            self._save_checkpoint()

    def train(self) -> None:
        """Train until the run finishes or is stopped, and set its status."""
        with self.command_listener.watchdog.run_watchdog_thread(
            partial(self._handle_commands, is_env_responsive=False)
        ):
            while True:
                self.recorder.start_timer()
                self.collector.timer.resume_timing()
                try:
                    self._run_training_loop()
                    self._finish_run()
                    self.state.mark_ended("finished")
                    return
                except _CheckpointRequested:
                    self.recorder.stop_timer()
                except NonFiniteError:
                    self.state.hints = [self._make_hint_checker().make_divergence_hint()]
                    raise
                except torch.OutOfMemoryError:
                    # The agent is valid, although its update may be incomplete.
                    self._clear_graphs()
                    self.recorder.stop_timer()
                    if not self.collector.is_in_env_call:
                        self._save_checkpoint()
                    raise
                if self._handle_commands(is_env_responsive=True):
                    return

    def _handle_commands(self, *, is_env_responsive: bool) -> bool:
        """Write a checkpoint, then block while the run is paused or a stop is pending after a failed write.

        Return whether the run has ended.
        """
        command_listener, state = self.command_listener, self.state
        is_saved, self.next_save_time = False, 0.0
        while True:
            command_listener.run.require_not_deleted()
            commands = command_listener.read_commands()
            is_new_stop = "stop" in commands and "stop" not in state.warnings
            if not is_saved and (
                is_new_stop or "save" in commands or time.monotonic() >= self.next_save_time
            ):
                is_saved = self._save_checkpoint(is_env_responsive=is_env_responsive)
            if "stop" in commands and (is_saved or "force" in commands):
                state.mark_ended("stopped") if is_saved else state.record_forced_stop()
                self.recorder.write_progress()
                return True
            self._update_pause_status(commands)
            if "save" in commands:
                command_listener.remove_command("save")
            if state.status == "running":
                return False
            self.reservation.release_resources()
            self._write_requested_policy(commands, is_env_responsive=is_env_responsive)
            if is_env_responsive and self._apply_change_requests():
                is_saved = "disk" not in state.warnings
            time.sleep(PAUSE_POLL_SECONDS)

    def _update_pause_status(self, commands: set[str]) -> None:
        state = self.state
        previous_status = state.status, state.warnings.pop("stop", None)
        state.status = "paused" if commands & {"pause", "stop"} else "running"
        if "stop" in commands:
            self.command_listener.make_stop_revocable()
            state.warnings["stop"] = (
                f"The run is paused, because stopping would discard {state.unsaved_steps:,} unsaved steps. "
                "It stops as soon as it can save."
            )
        if (state.status, state.warnings.get("stop")) != previous_status:
            self.recorder.write_progress("" if state.status == "paused" else "training")

    def _run_training_loop(self) -> None:
        run_settings, agent = self.config.run, self.agent
        self.recorder.write_progress("training")
        self.next_progress_time = time.monotonic() + PROGRESS_INTERVAL_SECONDS / 4
        next_evaluation = self.evaluator.next_evaluation_step
        while True:
            if self.has_change_requests:
                self._apply_change_requests()
                next_evaluation = self.evaluator.next_evaluation_step
            if agent.steps >= next_evaluation:
                self._evaluate()
                next_evaluation = self.evaluator.next_evaluation_step
            if agent.steps >= run_settings.total_steps or (
                run_settings.stop_at_target and self.state.solved_at_step is not None
            ):
                return
            self._poll_commands_and_write_progress()
            if time.monotonic() >= self.next_save_time:
                self._save_checkpoint()
                self.collector.timer.resume_timing()
            self._step()

    def _step(self) -> None:
        agent, recorder = self.agent, self.recorder
        overlapped_agent = self.overlapped_agent
        start_update = overlapped_agent.start_update if overlapped_agent else None
        transitions, episodes = self.collector.step(agent, start_update)
        previous_steps = agent.steps
        agent.steps = self.state.steps = previous_steps + len(transitions.envs)
        recorder.training_statistics.record_step(transitions)
        for episode in episodes:
            recorder.record_episode(episode)

        agent.observe(transitions)
        if self.settings_tracker:
            self.settings_tracker.assign_learning_rate()
        metrics = overlapped_agent.finish_update() if overlapped_agent else agent.update()
        self.collector.timer.finish_activity("learning")
        if metrics is not None:
            if not math.isfinite(sum(metrics.values())):
                non_finite = (
                    f"{name} is {value}" for name, value in metrics.items() if not math.isfinite(value)
                )
                raise NonFiniteError(
                    f"The loss is not finite: {', '.join(non_finite)}. Try a lower learning rate."
                )
            recorder.record_update(metrics)
            self.has_updated = True
        if agent.steps >= recorder.training_statistics.next_check_step:
            self.state.hints = self._make_hint_checker().find_hints()
        snapshot_interval = self.config.run.keep_policy_interval
        if snapshot_interval and agent.steps // snapshot_interval > previous_steps // snapshot_interval:
            recorder.queue_policy_write(
                recorder.run.get_periodic_policy_path(agent.steps), snapshot_policy(agent)
            )

    def _evaluate(self) -> None:
        previous_best = self.evaluator.best_policy
        with self._time_evaluation("evaluating"):
            self.evaluator.evaluate(self.agent)
        self.state.phase = "training"
        if self.evaluator.best_policy is not previous_best:
            self.recorder.set_best_checkpoint(
                {"agent": copy_learned_state(self.agent), EVALUATOR_SECTION: self.evaluator.state_dict()}
            )

    @contextmanager
    def _time_evaluation(self, phase: RunPhase) -> Iterator[None]:
        self.state.phase, start_time = phase, time.monotonic()
        max_steps = self.config.run.eval_episode_cap
        try:
            with suspend_training_episode(
                self.shared_env_batch, self.collector, self.agent, max_steps, _CheckpointRequested
            ):
                yield
        finally:
            self.state.evaluation_seconds += time.monotonic() - start_time
            self.collector.timer.finish_activity("evaluation")
            self.state.time_profile = self.collector.timer.read_profile()

    def _make_hint_checker(self) -> HintChecker:
        return HintChecker(
            self.recorder.training_statistics, self.config, self.state, self.agent.task.layout.actions
        )

    def _apply_change_requests(self) -> bool:
        """Apply the pending changes of settings, and return whether there were any."""
        self.has_change_requests = False
        if requests := self.recorder.run.read_requests(self.state.requests_taken):
            self._record_unread_settings()
            for request in requests:
                apply_change_request(request, self.config, self.recorder)
            if self.settings_tracker:
                self.settings_tracker.apply_changes(
                    keys={change.key for request in requests for change in request.changes}
                )
            self._clear_graphs()
            # Ensures that a crash never rolls the run back to a step with different settings.
            self._save_checkpoint()
            self.collector.timer.resume_timing()
        return bool(requests)

    def _record_unread_settings(self) -> None:
        if self.settings_tracker:
            self.settings_tracker.record_unread_settings(self.state, has_updated=self.has_updated)

    def _finish_run(self) -> None:
        self.recorder.flush_update_metrics()
        if self.evaluator.last_evaluation_step < self.agent.steps:
            self._evaluate()
        with self._time_evaluation("scoring"):
            self.evaluator.run_final_evaluation(self.agent)
        self.recorder.stop_timer()
        # Exiting without a checkpoint would lose the final state, so retry until there is disk space.
        while not self._save_checkpoint():
            while time.monotonic() < self.next_save_time:
                time.sleep(PROGRESS_INTERVAL_SECONDS)
                self._poll_commands_and_write_progress()

    def _poll_commands_and_write_progress(self) -> None:
        now = time.monotonic()
        if now >= self.next_progress_time or self.command_listener.has_stop_signal:
            self.command_listener.run.require_not_deleted()
            commands = self.command_listener.read_commands()
            if commands & {"stop", "pause", "save"}:
                raise _CheckpointRequested
            self.has_change_requests = self.recorder.run.has_request(self.state.requests_taken + 1)
            self._write_requested_policy(commands)
            self._record_unread_settings()
            self.reservation.acquire_free_resources()
            if self.replay_blocks:
                self.replay_blocks.write_next_block()
            # An evaluation's time is added when it ends.
            if self.state.phase == "training":
                self.state.time_profile = self.collector.timer.read_profile()
            self.recorder.write_progress()
            self.next_progress_time = now + max(
                PROGRESS_INTERVAL_SECONDS, min(_IO_INTERVAL_MULTIPLIER * (time.monotonic() - now), 1.0)
            )

    def _write_requested_policy(self, commands: set[str], *, is_env_responsive: bool = True) -> None:
        if WRITE_POLICY_COMMAND in commands:
            env_state = self.collector.env_batch.export_env_states([0])[0] if is_env_responsive else None
            policy = snapshot_policy(self.agent) | {"env_state": env_state}
            self.recorder.queue_policy_write(self.recorder.run.current_policy_path, policy)
            self.recorder.write_progress()
            self.command_listener.remove_command(WRITE_POLICY_COMMAND)

    def _save_checkpoint(self, *, is_env_responsive: bool = True) -> bool:
        start_time = time.monotonic()
        self._record_unread_settings()
        is_saved = self.checkpointer.save(is_env_responsive=is_env_responsive)
        interval = self.config.run.checkpoint_seconds
        interval = interval if is_saved else min(interval, DISK_RETRY_SECONDS)
        self.next_save_time = time.monotonic() + max(
            interval, _IO_INTERVAL_MULTIPLIER * (time.monotonic() - start_time)
        )
        return is_saved
