"""Periodic evaluation: selects the best policy and decides whether the task is solved.

The evaluator has separate envs and seeds, and records a result only once it is complete. So evaluation
never alters training, and an interrupted evaluation can be repeated.
"""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ClassVar, Protocol

from rltui.agents.base import Agent
from rltui.agents.policies import Policy
from rltui.agents.state import Stateful
from rltui.checkpoints.policy import PolicySnapshot, restore_policy, snapshot_policy
from rltui.config.schema import Config
from rltui.envs.env_state import EnvState, select_class_and_module_state
from rltui.envs.factory import EnvFactory
from rltui.envs.vector.backends import create_evaluation_env_batch
from rltui.envs.vector.base import EnvBatch
from rltui.envs.watchdog import EnvWatchdog, WatchdogEnvBatch
from rltui.evaluation.episodes import EvaluationResult, evaluate_policy, format_truncation_warning
from rltui.runs.directory import Run
from rltui.runs.models import RunState
from rltui.utils.seeding import SeedStream, derive_seeds, isolate_global_rng

SCREENING_EPISODE_COUNT = 20
SOLVE_CHECK_EPISODE_COUNT = 100
CONFIRMATION_EPISODE_COUNT = 400
MAX_FINAL_EPISODE_COUNT = 100
INITIAL_EVAL_INTERVAL_STEPS = 2000


class EvaluationRecorder(Protocol):
    """Receives the evaluator's results."""

    run: Run
    state: RunState

    def record_evaluation(self, result: EvaluationResult) -> None: ...

    def record_best_result(self, result: EvaluationResult, step: int, *, is_held_out: bool) -> None: ...

    def mark_solved(self, step: int) -> None: ...

    def clear_solved(self) -> None: ...

    def queue_policy_write(self, path: Path, policy: PolicySnapshot) -> None: ...


class Evaluator(Stateful):
    stored_attributes: ClassVar = {
        "best": "best_policy",
        "score_to_beat": "best_selection_mean_return",
        "best_episodes": "best_episode_count",
        "best_steps": "best_evaluation_env_step_count",
        "last_step": "last_evaluation_step",
        "last_cost": "last_evaluation_env_step_count",
        "best_env_state": "best_env_state",
        "best_check_return": "best_periodic_mean_return",
    }
    unsaved = (
        "config",
        "env_factory",
        "training_env_batch",
        "recorder",
        "watchdog",
        "poll",
        "env_batch",
        "env_step_count",
        "env_state",
        "class_and_module_state",
        "is_best_unverified",
    )

    def __init__(
        self,
        config: Config,
        factory: EnvFactory,
        training_env_batch: EnvBatch,
        recorder: EvaluationRecorder,
        watchdog: EnvWatchdog,
        poll: Callable[[], None],
        *,
        shares_training_envs: bool,
    ) -> None:
        self.config, self.env_factory, self.training_env_batch = config, factory, training_env_batch
        self.recorder, self.watchdog, self.poll = recorder, watchdog, poll
        # State that the training envs keep between episodes, such as a curriculum's level, or None.
        self.env_state: EnvState | None = None
        self.best_env_state: EnvState | None = None
        # The class and module attributes of the training envs, which evaluation envs change too.
        self.class_and_module_state = EnvState(hooks=None, attributes={})
        # Before a resume, a data file or an installed package may have changed the task.
        self.is_best_unverified = False
        # The mean return of the best policy's periodic evaluation. A different result on the same seeds means
        # that the env changed.
        self.best_periodic_mean_return: float | None = None
        self.env_batch = training_env_batch if shares_training_envs else None
        self.env_step_count = 0
        self.best_policy: PolicySnapshot | None = None
        # The mean return that selected the best policy, not the held-out one that is reported at the end.
        self.best_selection_mean_return = float("-inf")
        self.best_episode_count = self.best_evaluation_env_step_count = 0
        self.last_evaluation_step = 0
        self.last_evaluation_env_step_count = 0

    @property
    def next_evaluation_step(self) -> int:
        run_settings = self.config.run
        if run_settings.eval_interval:
            return (self.last_evaluation_step // run_settings.eval_interval + 1) * run_settings.eval_interval
        base_interval = min(
            (run_settings.schedule_steps or run_settings.total_steps) // 50,
            max(self.last_evaluation_step // 4, INITIAL_EVAL_INTERVAL_STEPS),
        )
        # The interval is at least twice the last evaluation's env steps, or 4 times once the run is solved.
        cost_multiplier = 2 if self.recorder.state.solved_at_step is None else 4
        return self.last_evaluation_step + max(
            base_interval, cost_multiplier * self.last_evaluation_env_step_count, 1
        )

    def evaluate(self, agent: Agent) -> None:
        run_settings, state = self.config.run, self.recorder.state
        candidate = snapshot_policy(agent)
        self._read_env_state()
        self._reevaluate_best_policy(agent)
        self.env_step_count = 0
        result = self._run_episodes(agent.policy, self._get_evaluation_seeds(agent.steps))
        was_solved = state.solved_at_step is not None
        # Once solved, the best policy is replaced only by a better one that also passes the solve check.
        threshold = self.best_selection_mean_return if was_solved else run_settings.target_return
        confirmation = None
        if threshold is not None and (result.mean > threshold if was_solved else result.mean >= threshold):
            confirmation = self._check_solved(agent.policy, agent.steps, threshold)

        self.last_evaluation_step = agent.steps
        self.last_evaluation_env_step_count = self.env_step_count if was_solved else result.step_count
        self.recorder.record_evaluation(result)
        if confirmation:
            self._set_best_policy(candidate, confirmation)
            self.recorder.mark_solved(agent.steps)
        elif not was_solved and result.mean >= self.best_selection_mean_return:
            self._set_best_policy(candidate, result)
        if self.best_policy is candidate:
            self.best_env_state, self.best_periodic_mean_return = self.env_state, result.mean

    def run_final_evaluation(self, agent: Agent) -> None:
        """Evaluate the best policy on held-out episodes, whose seeds all runs share."""
        run_settings, state = self.config.run, self.recorder.state
        assert self.best_policy is not None, "the last step is always evaluated"
        self._read_env_state()
        policy = restore_policy(self.best_policy, agent.task.device, capture=agent.policy.graphs.is_enabled)
        episode_budget = max(
            agent.steps * self.best_episode_count // self.best_evaluation_env_step_count,
            run_settings.eval_episodes,
        )
        episode_count = run_settings.final_episodes or min(episode_budget, MAX_FINAL_EPISODE_COUNT)
        result = self._run_episodes(policy, derive_seeds(SeedStream.FINAL_EVALUATION, count=episode_count))
        target = run_settings.target_return
        # The best policy may have missed the target in its periodic evaluation by chance.
        if state.solved_at_step is None and target is not None and result.mean >= target:
            confirmation = self._check_solved(policy, agent.steps + 1, target)
            if confirmation:
                self.best_selection_mean_return = confirmation.mean
                self.recorder.mark_solved(agent.steps)
        self.recorder.record_best_result(result, self.best_policy["step"], is_held_out=True)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """An empty `state` keeps the initial values, for a fork that does not inherit the best policy."""
        if state:
            super().load_state_dict(state)
            self.is_best_unverified = self.best_periodic_mean_return is not None

    def close(self) -> None:
        if self.env_batch:
            self.env_batch.close()

    def _get_evaluation_seeds(self, step: int) -> list[int]:
        run_settings = self.config.run
        return derive_seeds(SeedStream.EVALUATION, run_settings.seed, step, count=run_settings.eval_episodes)

    def _get_env_batch(self) -> EnvBatch:
        if self.env_batch is None:
            seed, max_steps = self.config.run.seed, self.config.run.eval_episode_cap
            with self.watchdog:
                env_batch = create_evaluation_env_batch(
                    self.env_factory, SOLVE_CHECK_EPISODE_COUNT, seed=seed, max_episode_steps=max_steps
                )
            self.env_batch = WatchdogEnvBatch(env_batch, self.watchdog)
        return self.env_batch

    def _read_env_state(self) -> None:
        [state] = self.training_env_batch.export_env_states([0])
        if keys := state.get("untransferred"):
            self.recorder.state.warnings["env state"] = (
                f"Cannot copy {', '.join(keys[:5])} to the evaluation envs. If episodes depend on it, "
                "implement state_dict and load_state_dict in the env."
            )
        self.class_and_module_state = select_class_and_module_state(state["attributes"])
        with isolate_global_rng(0):
            [is_persistent] = self._get_env_batch().load_for_evaluation([0], [state])
            self._get_env_batch().load_env_states([0], [self.class_and_module_state])
        self.env_state = state if is_persistent else None

    def _reevaluate_best_policy(self, agent: Agent) -> None:
        """Evaluate the best policy again if the task may have changed, as a curriculum's does."""
        if self.best_policy is None or not (self.env_state or self.is_best_unverified):
            return
        step, target = self.best_policy["step"], self.config.run.target_return
        policy = restore_policy(self.best_policy, agent.task.device, capture=agent.policy.graphs.is_enabled)
        result = self._run_episodes(policy, self._get_evaluation_seeds(step))
        self.is_best_unverified = False
        if result.mean == self.best_periodic_mean_return:
            return
        self.best_periodic_mean_return = self.best_selection_mean_return = result.mean
        self.recorder.record_best_result(result, step, is_held_out=False)
        if target is not None and result.mean + 2 * result.standard_error < target:
            self.recorder.clear_solved()
        elif target is not None and self.recorder.state.solved_at_step is not None:
            self.best_selection_mean_return = max(result.mean, target)

    def _check_solved(self, policy: Policy, step: int, threshold: float) -> EvaluationResult | None:
        """Return the result that confirms a mean return of at least `threshold`, or None."""
        target = self.config.run.target_return or 0.0
        seed_count = SOLVE_CHECK_EPISODE_COUNT + CONFIRMATION_EPISODE_COUNT
        held_out_seeds = derive_seeds(SeedStream.SOLVE_CHECK, self.config.run.seed, step, count=seed_count)
        result = self._run_episodes(policy, held_out_seeds[:SCREENING_EPISODE_COUNT])
        if result.mean + 2 * result.standard_error < threshold:
            return None
        result += self._run_episodes(
            policy, held_out_seeds[SCREENING_EPISODE_COUNT:SOLVE_CHECK_EPISODE_COUNT]
        )
        if result.mean < threshold:
            return None
        if result.mean - 2 * result.standard_error >= target:
            return result
        # Over many checks, a policy just below the target would pass by chance, so confirm on more episodes.
        confirmation = self._run_episodes(policy, held_out_seeds[SOLVE_CHECK_EPISODE_COUNT:])
        return result + confirmation if confirmation.mean >= threshold else None

    def _set_best_policy(self, policy: PolicySnapshot, result: EvaluationResult) -> None:
        self.best_policy, self.best_selection_mean_return = policy, result.mean
        self.best_episode_count, self.best_evaluation_env_step_count = len(result.episodes), result.step_count
        self.recorder.record_best_result(result, policy["step"], is_held_out=False)
        self.recorder.queue_policy_write(self.recorder.run.best_policy_path, policy)

    def _run_episodes(self, policy: Policy, episode_seeds: list[int]) -> EvaluationResult:
        run_settings, env_batch, env_state = self.config.run, self._get_env_batch(), self.env_state
        was_training = policy.training
        try:
            with isolate_global_rng(episode_seeds[0]):
                if env_state:
                    env_batch.load_for_evaluation(range(env_batch.size), [env_state] * env_batch.size)
                result = evaluate_policy(env_batch, policy.eval(), episode_seeds, self.poll)
        finally:
            policy.train(was_training)
            if self.class_and_module_state["attributes"]:
                env_batch.load_env_states([0], [self.class_and_module_state])
        self.env_step_count += result.step_count
        if result.truncated_episode_count:
            self.recorder.state.warnings["cut"] = format_truncation_warning(
                result, run_settings.eval_episode_cap
            )
        return result
