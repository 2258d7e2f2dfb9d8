"""Diagnoses training problems. Each check reads the training statistics and returns a Hint or None.

The checks look up metrics by name, so they also apply to a plugin agent that logs `entropy`, `mean_q` or
`explained_variance`.
"""

import statistics

from rltui.config.parsing import format_setting_value
from rltui.config.schedule import Schedule, parse_schedule
from rltui.config.schema import Config
from rltui.envs.layout import ActionLayout
from rltui.runs.models import ForkOrigin, Hint, RunState
from rltui.training.hint_statistics import (
    INITIAL_EPISODE_COUNT,
    RECENT_ROW_COUNT,
    MeanEstimate,
    TrainingStatistics,
    estimate_mean,
)
from rltui.utils.formatting import format_count, format_number

CHECKS_PER_RUN = 100
MAX_CHECK_INTERVAL_STEPS = 5000
# A fraction of the initial entropy. Box actions use the drop per dimension: 3 nats is a 20x smaller std.
COLLAPSED_ENTROPY_FRACTION = 0.05
COLLAPSED_ENTROPY_DROP_NATS = 3.0
# Below this explained variance, a critic is no better than a constant.
LOW_EXPLAINED_VARIANCE = 0.02
ADEQUATE_EXPLAINED_VARIANCE = 0.2
# At this multiple of the algorithm's default, lowering the learning rate is the first remedy suggested.
HIGH_LEARNING_RATE_RATIO = 5
# At this multiple, a lack of progress is attributed to the learning rate without any other condition.
EXTREME_LEARNING_RATE_RATIO = 20
SUGGESTED_NOISE_CORRELATION = 0.95


class HintChecker:
    """Runs the checks at the current step. Also updates the running values in `training_statistics`."""

    def __init__(
        self,
        training_statistics: TrainingStatistics,
        config: Config,
        state: RunState,
        action_layout: ActionLayout,
    ) -> None:
        self.training_statistics, self.agent_settings, self.state, self.action_layout = (
            training_statistics,
            config.agent,
            state,
            action_layout,
        )
        self.schedule_steps = config.run.schedule_steps or config.run.total_steps
        self.learning_rate = self._get_current_value("learning_rate")
        training_statistics.next_check_step = state.steps + min(
            max(self.schedule_steps // CHECKS_PER_RUN, 1), MAX_CHECK_INTERVAL_STEPS
        )
        training_statistics.max_learning_rate = max(training_statistics.max_learning_rate, self.learning_rate)
        training_statistics.update_reward_ranges()
        self.initial_return = self.recent_return = self.peak_return = MeanEstimate(0.0, 0.0)
        self.has_return_estimates = training_statistics.episode_count >= INITIAL_EPISODE_COUNT
        if self.has_return_estimates:
            self.initial_return, self.recent_return = (
                estimate_mean(training_statistics.initial_returns),
                estimate_mean(training_statistics.recent_returns),
            )
            if (
                training_statistics.peak_return is None
                or self.recent_return.mean > training_statistics.peak_return[0]
            ):
                training_statistics.peak_return, training_statistics.peak_step = (
                    self.recent_return,
                    state.steps,
                )
            self.peak_return = MeanEstimate(*training_statistics.peak_return)

    def find_hints(self) -> list[Hint]:
        q_value_hint, return_drop_hint, entropy_hint = (
            self.check_q_value_bounds(),
            self.check_return_drop(),
            self.check_entropy_collapse(),
        )
        # A return drop takes precedence: the entropy has usually collapsed too, but after learning.
        specific_hints = [
            hint
            for hint in (q_value_hint, return_drop_hint or entropy_hint, self.check_reward_signal())
            if hint
        ]
        # These are less specific, so one is reported only if there is no specific hint.
        fallback_hints = [
            hint for hint in (self.check_learning_rate(), self.check_explained_variance()) if hint
        ]
        return specific_hints or fallback_hints[:1]

    def check_entropy_collapse(self) -> Hint | None:
        initial_entropy, recent_values = (
            self.training_statistics.initial_entropy,
            self.training_statistics.get_recent_values("entropy", 3),
        )
        # If first_step > 0, initial_entropy comes from a trained policy and is not a valid reference.
        if initial_entropy is None or not recent_values or self.training_statistics.first_step:
            return None
        current_entropy = statistics.fmean(recent_values)
        box_size = len(self.action_layout.low)
        threshold = (
            initial_entropy - COLLAPSED_ENTROPY_DROP_NATS * box_size
            if box_size
            else COLLAPSED_ENTROPY_FRACTION * initial_entropy
        )
        _, episodes_active = self._update_condition_duration("entropy", current_entropy < threshold)
        # Only episodes since the collapse show whether the policy converged to a good one.
        if episodes_active < INITIAL_EPISODE_COUNT or self._has_learned(self.recent_return):
            return None
        diagnosis = (
            f"Entropy collapsed ({_format_entropy(initial_entropy)} to {_format_entropy(current_entropy)}) "
            f"before learning, at a return of {format_number(self.recent_return.mean)}"
        )
        suggested_overrides = (
            self._suggest_default_learning_rate()
            or self._suggest_higher_ent_coef()
            or self._suggest_lower_learning_rate()
        )
        return _make_hint("entropy", diagnosis, suggested_overrides, "start")

    def check_q_value_bounds(self) -> Hint | None:
        recent_values, gamma = (
            self.training_statistics.get_recent_values("mean_q", 3),
            self.agent_settings.gamma,
        )
        if not recent_values or gamma == 1:
            return None
        non_terminal_range, terminal_range = self.training_statistics.reward_ranges
        low = min(non_terminal_range[0], 0) / (1 - gamma) + min(terminal_range[0], 0)
        high = max(non_terminal_range[1], 0) / (1 - gamma) + max(terminal_range[1], 0)
        value, margin = statistics.median(recent_values), high - low
        if not margin or low - margin <= value <= high + margin:
            return None
        limit = f"at most {format_number(high)}" if value > high else f"at least {format_number(low)}"
        diagnosis = f"Q-values average {format_number(value)}, but the observed rewards bound them to {limit}"
        suggested_overrides = self._suggest_default_critic_rate() or self._suggest_default_learning_rate()
        for name, unstable_value, stable_value in (
            ("target_network", "none", "polyak"),
            ("double_q", False, "true"),
        ):
            if not suggested_overrides and getattr(self.agent_settings, name, None) == unstable_value:
                suggested_overrides = {f"agent.{name}": stable_value}
        return _make_hint(
            "q-values",
            diagnosis,
            suggested_overrides or self._suggest_lower_learning_rate(self._critic_rate_name),
            self._select_fork_origin(),
        )

    def check_explained_variance(self) -> Hint | None:
        training_statistics = self.training_statistics
        explained_variances = training_statistics.get_recent_values("explained_variance", RECENT_ROW_COUNT)
        if len(explained_variances) < RECENT_ROW_COUNT // 5:
            return None
        explained_variance = statistics.median(explained_variances)
        training_statistics.max_explained_variance = max(
            training_statistics.max_explained_variance, explained_variance
        )
        is_recovering = (
            statistics.median(explained_variances[-RECENT_ROW_COUNT // 5 :]) > ADEQUATE_EXPLAINED_VARIANCE
        )
        steps_active, _ = self._update_condition_duration(
            "critic", explained_variance < LOW_EXPLAINED_VARIANCE and not is_recovering
        )
        # Explained variance is uninformative once a good policy's returns barely vary.
        was_adequate = (
            training_statistics.max_explained_variance > ADEQUATE_EXPLAINED_VARIANCE
            and self.recent_return.is_significantly_above(self.initial_return, 2.5)
        )
        # With no target, a run that has improved or no longer varies may be at the env's maximum.
        may_be_optimal = (
            self.state.target_return is None
            and self.has_return_estimates
            and (self._has_learned(self.recent_return) or not self.recent_return.variance)
        )
        should_suppress_hint = was_adequate or may_be_optimal or self.state.solved_at_step is not None
        if steps_active < self._get_step_threshold(0.25, 200_000) or should_suppress_hint:
            return None
        text = (
            f"The critic does not predict the returns: explained variance is {explained_variance:z.2f} "
            f"after {self._observed_steps_text} steps"
        )
        name = self._critic_rate_name
        learning_rate, default_rate = self._get_current_value(name), self._get_default_value(name)
        is_far_from_default = (
            not default_rate / HIGH_LEARNING_RATE_RATIO
            < learning_rate
            < default_rate * HIGH_LEARNING_RATE_RATIO
        )
        suggested_overrides = {
            f"agent.{name}": _format_rounded(default_rate if is_far_from_default else learning_rate / 3)
        }
        if not self.agent_settings.normalize_observations and not is_far_from_default:
            return _make_hint("critic", text, {"agent.normalize_observations": "true"})
        return _make_hint("critic", text, suggested_overrides)

    def check_reward_signal(self) -> Hint | None:
        training_statistics = self.training_statistics
        low, high = (
            training_statistics.reward_ranges[:, 0].min(),
            training_statistics.reward_ranges[:, 1].max(),
        )
        # A constant reward is a signal as soon as episodes differ in length.
        is_constant = (
            low == high
            and len({*training_statistics.initial_returns, *training_statistics.recent_returns}) <= 1
        )
        training_statistics.has_reward_signal = training_statistics.has_reward_signal or bool(
            low <= high and not is_constant
        )
        # A negative reward per step encourages exploration, so the agent gets more steps to find a signal.
        min_steps = (
            self._get_step_threshold(0.25, 100_000) if low == 0 else self._get_step_threshold(0.6, 500_000)
        )
        if (
            training_statistics.has_reward_signal
            or self.state.steps - training_statistics.first_step < min_steps
        ):
            return None
        text = (
            f"No reward signal yet: all {self._observed_steps_text} steps "
            f"had a reward of {format_number(low)}"
        )
        if "epsilon" in type(self.agent_settings).model_fields:
            suggested_overrides = {"agent.epsilon": "1" if low == 0 else "0.5"}
        elif getattr(self.agent_settings, "noise_correlation", 1) < SUGGESTED_NOISE_CORRELATION:
            suggested_overrides = {"agent.noise_correlation": str(SUGGESTED_NOISE_CORRELATION)}
        else:
            suggested_overrides = self._suggest_higher_ent_coef() or {
                "run.total_steps": format_setting_value(2 * self.state.total_steps)
            }
        return _make_hint(
            "no-signal", text, suggested_overrides, alternative_advice="add reward shaping to the env"
        )

    def check_return_drop(self) -> Hint | None:
        initial_return, peak, state = self.initial_return, self.peak_return, self.state
        has_dropped = (
            peak.is_significantly_above(initial_return, 5)
            and self.recent_return.mean < initial_return.mean + (peak.mean - initial_return.mean) / 4
        )
        # Exploration also lowers training returns, so the evaluation return must have dropped too.
        last_eval_return, best_eval_return = self.training_statistics.last_eval_return, state.best_eval_return
        if last_eval_return is not None and best_eval_return is not None:
            has_dropped = (
                has_dropped
                and last_eval_return < (initial_return.mean + max(best_eval_return, peak.mean)) / 2
            )
        steps_active, _ = self._update_condition_duration("fall", has_dropped and self._has_learned(peak))
        if steps_active < self._get_step_threshold(0.1, 50_000):
            return None
        diagnosis = (
            f"The mean return dropped to {format_number(self.recent_return.mean)} from "
            f"its best of {format_number(peak.mean)} "
            f"at step {format_count(self.training_statistics.peak_step)}"
        )
        return _make_hint(
            "fall",
            diagnosis,
            self._suggest_default_learning_rate() or self._suggest_lower_learning_rate(),
            self._select_fork_origin(),
        )

    def check_learning_rate(self) -> Hint | None:
        """Detects saturated Box actions and dead Q-networks, which neither entropy nor Q-values reveal."""
        max_rate, default_rate = (
            self.training_statistics.max_learning_rate,
            self._get_default_value("learning_rate"),
        )
        has_stalled = self.has_return_estimates and not (
            self.recent_return.is_significantly_above(self.initial_return, 2.5)
            or self._has_learned(self.recent_return)
        )
        steps_active, _ = self._update_condition_duration(
            "rate", has_stalled and max_rate >= EXTREME_LEARNING_RATE_RATIO * default_rate > 0
        )
        if steps_active < self._get_step_threshold(0.1, 20_000):
            return None
        diagnosis = (
            f"No progress in {self._observed_steps_text} steps, after a learning rate "
            f"{max_rate / default_rate:,.0f} times the default: "
            f"return is {format_number(self.recent_return.mean)}"
        )
        return _make_hint(
            "learning-rate", diagnosis, self._suggest_default_learning_rate(), self._select_fork_origin()
        )

    def make_divergence_hint(self) -> Hint:
        """Return the hint for a run that raised NonFiniteError."""
        diagnosis = f"Learning diverged at a learning rate of {format_number(self.learning_rate)}"
        return _make_hint(
            "divergence",
            diagnosis,
            self._suggest_default_learning_rate()
            or self._suggest_default_critic_rate()
            or self._suggest_lower_learning_rate(),
            self._select_fork_origin(),
        )

    @property
    def _critic_rate_name(self) -> str:
        """The setting that is the learning rate of the value network."""
        return (
            "critic_learning_rate"
            if hasattr(self.agent_settings, "critic_learning_rate")
            else "learning_rate"
        )

    @property
    def _observed_steps_text(self) -> str:
        return format_count(self.state.steps - self.training_statistics.first_step)

    def _has_learned(self, estimate: MeanEstimate) -> bool:
        """Whether `estimate` clearly beats the initial return or, given a target, is 25% of the way to it."""
        initial_return, target = self.initial_return, self.state.target_return
        if target is None:
            return estimate.is_significantly_above(initial_return, 2.5)
        has_reached_progress_threshold = estimate.mean >= min(
            target, initial_return.mean + (target - initial_return.mean) / 4
        )
        return has_reached_progress_threshold or (
            self.state.solved_at_step is not None and estimate.is_significantly_above(initial_return, 2.5)
        )

    def _select_fork_origin(self) -> ForkOrigin:
        has_best = self.has_return_estimates and self.state.best_eval_return is not None
        return "best" if has_best and self._has_learned(self.peak_return) else "start"

    def _update_condition_duration(self, condition: str, is_active: bool) -> tuple[int, int]:
        """Return the steps and episodes for which `condition` has held continuously, or (-1, -1)."""
        training_statistics = self.training_statistics
        if not is_active:
            training_statistics.condition_starts.pop(condition, None)
            return -1, -1
        step, episodes = training_statistics.condition_starts.setdefault(
            condition, (self.state.steps, training_statistics.episode_count)
        )
        return self.state.steps - step, training_statistics.episode_count - episodes

    def _get_step_threshold(self, fraction: float, max_steps: int) -> float:
        return min(fraction * self.schedule_steps, max_steps)

    def _get_default_value(self, name: str) -> float:
        """Return the start value of the algorithm's default schedule for the setting `name`."""
        return _to_schedule(type(self.agent_settings).model_fields[name].default).start

    def _get_current_value(self, name: str) -> float:
        return _to_schedule(getattr(self.agent_settings, name)).get_value(
            self.state.steps, self.schedule_steps
        )

    def _suggest_default_learning_rate(self) -> dict[str, str]:
        return self._suggest_default_if_high("learning_rate", self.training_statistics.max_learning_rate)

    def _suggest_default_critic_rate(self) -> dict[str, str]:
        name = self._critic_rate_name
        return self._suggest_default_if_high(name, self._get_current_value(name))

    def _suggest_default_if_high(self, name: str, rate: float) -> dict[str, str]:
        default_rate = self._get_default_value(name)
        is_high = rate >= HIGH_LEARNING_RATE_RATIO * default_rate > 0
        return {f"agent.{name}": _format_rounded(default_rate)} if is_high else {}

    def _suggest_lower_learning_rate(self, name: str = "learning_rate") -> dict[str, str]:
        rate = self._get_current_value(name) or self._get_default_value(name)
        return {f"agent.{name}": _format_rounded(rate / 3)}

    def _suggest_higher_ent_coef(self) -> dict[str, str]:
        # It is None where the agent learns the coefficient.
        if getattr(self.agent_settings, "ent_coef", None) is None:
            return {}
        return {"agent.ent_coef": _format_rounded(max(3 * self._get_current_value("ent_coef"), 0.02))}


def _make_hint(
    kind: str,
    diagnosis: str,
    settings: dict[str, str],
    origin: ForkOrigin | None = None,
    alternative_advice: str = "",
) -> Hint:
    assignments = " ".join(f"{key}={value}" for key, value in settings.items())
    fork_text = f" in a fork from the {origin}" if origin else ""
    text = f"{diagnosis}. Try {assignments}{fork_text}{alternative_advice and f', or {alternative_advice}'}."
    return Hint(kind=kind, text=text, settings=settings, origin=origin)


def _to_schedule(value: object) -> Schedule:
    """Return a zero schedule if `value` is invalid: a plugin's setting may have any type."""
    try:
        return parse_schedule(value)
    except ValueError:
        return Schedule(0, 0)


def _format_rounded(value: float) -> str:
    return format_setting_value(float(f"{value:.1g}"))


def _format_entropy(entropy: float) -> str:
    return format_number(round(entropy, 2))
