"""Saving a trainer's state, and restoring it from the run's checkpoint or from its parent's."""

import shutil
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from rltui.agents.base import Agent
from rltui.checkpoints.policy import snapshot_policy
from rltui.checkpoints.sections import EVALUATOR_SECTION, FULL_CHECKPOINT_SECTIONS, read_checkpoint
from rltui.config.schema import Config
from rltui.config.validation import get_setting_declarations
from rltui.envs.factory import EnvFactory
from rltui.envs.resumable import get_env_states
from rltui.errors import TrainingError
from rltui.evaluation.evaluator import Evaluator
from rltui.forks.components import ForkComponent, select_fork_components
from rltui.forks.restore import load_fork_components, read_parent_checkpoint
from rltui.runs.env_changes import find_task_changes
from rltui.runs.models import RunState
from rltui.training.collector import Collector
from rltui.training.hint_statistics import TrainingStatistics
from rltui.training.provenance import record_launch
from rltui.training.recorder import EVALUATION_FIELDS, Recorder
from rltui.training.replay_blocks import ReplayBlockStore, attach_blocks
from rltui.utils.seeding import get_global_rng_states, set_global_rng_states


@dataclass
class Checkpointer:
    config: Config
    env_factory: EnvFactory
    agent: Agent
    collector: Collector
    evaluator: Evaluator
    recorder: Recorder
    # None unless the agent has a replay buffer that `needs_blocks`.
    replay_blocks: ReplayBlockStore | None

    def save(self, *, is_env_responsive: bool = True) -> bool:
        """Write a checkpoint. Return False if the write fails with an OSError."""
        if self.replay_blocks and not self._write_replay_blocks(self.replay_blocks):
            return False
        sections: dict[str, Any] = {
            "policy": snapshot_policy(self.agent),
            "agent": self.agent.state_dict(),
            "collector": self.collector.state_dict(is_env_responsive=is_env_responsive),
            EVALUATOR_SECTION: self.evaluator.state_dict(),
            "globals": get_global_rng_states(),
        }
        try:
            is_saved = self.recorder.write_checkpoint(sections, self.evaluator.best_policy)
        except TypeError as error:
            raise TrainingError(
                f"{error}. Add the attribute to its class's `unsaved`, or convert it to a supported type."
            ) from None
        if self.replay_blocks:
            self.replay_blocks.finish_checkpoint(is_saved=is_saved)
        elif is_saved:
            # A fork may have copies of its parent's blocks.
            shutil.rmtree(self.recorder.run.replay_directory, ignore_errors=True)
        return is_saved

    def _write_replay_blocks(self, replay_blocks: ReplayBlockStore) -> bool:
        with self.recorder.report_saving():
            replay_blocks.write_changed_blocks()
            return True
        return False

    def restore(self) -> bool:
        """Return whether the run's checkpoint holds the restored state, so that no save is due."""
        run, parent = self.recorder.run, self.recorder.run.read_record().parent
        if run.checkpoint_path.exists():
            return not self._restore_components(
                read_checkpoint(run.checkpoint_path, "policy", *FULL_CHECKPOINT_SECTIONS), [*ForkComponent]
            )
        if parent and parent.origin != "start":
            self._restore_components(read_parent_checkpoint(run, parent), parent.carried)
        else:
            self.recorder.restore_and_open_history(None, None)
            record_launch(run, self.recorder.state, self.config, self.env_factory, None)
            self.collector.start_episodes(0)
        return False

    def _restore_components(self, sections: dict[str, Any], components: Collection[str]) -> bool:
        """Load the `components` that are valid for the current task. Return whether the task changed."""
        recorder, run, state = self.recorder, self.recorder.run, self.recorder.state
        step = sections["recorder"]["progress"]["steps"]
        code = self.env_factory.collect_user_code().build_record()
        changes = (
            find_task_changes(run, state.launches, sections["recorder"], self.config, code) if step else []
        )
        if changes:
            algorithm = self.config.agent.algorithm
            valid_components, dropped_components = select_fork_components(
                "latest", self.config.agent, changes, get_setting_declarations(algorithm)
            )
            components = [component for component in components if component in valid_components]
            warning = (
                f"The task changed at step {step:,}, so these are reset: {'; '.join(dropped_components)}."
            )
            if best_policy := sections[EVALUATOR_SECTION].get("best"):
                recorder.queue_policy_write(
                    path := run.get_periodic_policy_path(best_policy["step"]), best_policy
                )
                warning += f" The earlier best policy is kept as {path.relative_to(run.path)}."
            state.warnings["task"] = warning
        if ForkComponent.BEST_POLICY not in components:
            reset_evaluation_state(sections)

        approximate_reason = None
        saved_buffer = attach_blocks(sections["agent"], run.replay_directory)
        if ForkComponent.UNFINISHED_EPISODES in components:
            approximate_reason = self._restore_training(sections)
        else:
            load_fork_components(self.agent, sections, components)
            self.collector.start_episodes(
                step, _get_fork_env_states(sections) if ForkComponent.ENV_STATE in components else ()
            )
        if self.replay_blocks and saved_buffer:
            self.replay_blocks.register_saved_files(saved_buffer)
        self.evaluator.load_state_dict(sections[EVALUATOR_SECTION])
        recorder.best_checkpoint = sections["best"]
        recorder.restore_and_open_history(sections["recorder"], self.evaluator.best_policy)
        record_launch(run, state, self.config, self.env_factory, approximate_reason)
        return bool(changes)

    def _restore_training(self, sections: dict[str, Any]) -> str | None:
        """Restore the agent, envs and RNGs. Return the reason if the resume is approximate, else None."""
        self.agent.load_state_dict(sections["agent"])
        approximate_reason = None
        if self.agent.steps == 0:
            self.collector.start_episodes(0)
            self.collector.saved_env_states = sections["collector"]["envs"]
        elif problem := self.collector.restore(sections["collector"]):
            approximate_reason = problem.reason
            if not problem.is_episode_intact:
                approximate_reason += ", so the agent was restored but started new episodes"
                self.agent.abandon_episodes()
                self.collector.start_episodes(self.agent.steps, _get_fork_env_states(sections))
        set_global_rng_states(sections["globals"])
        return approximate_reason


def _get_fork_env_states(sections: dict[str, Any]) -> list[Any]:
    if "collector" in sections:
        return get_env_states(sections["collector"])
    # The best checkpoint stores only the env state that its evaluation started from.
    return [state] if (state := sections[EVALUATOR_SECTION].get("best_env_state")) else []


def reset_evaluation_state(sections: dict[str, Any]) -> None:
    """Clear the best policy, the solved status and the hints, which were measured on another task."""
    recorder_state = sections["recorder"]
    recorder_state["progress"] |= RunState().model_dump(include={*EVALUATION_FIELDS, "hints"})
    recorder_state["evidence"] = TrainingStatistics(recorder_state["progress"]["steps"]).state_dict()
    recorder_state["recent_returns"] = []
    sections[EVALUATOR_SECTION], sections["best"] = {}, {}
