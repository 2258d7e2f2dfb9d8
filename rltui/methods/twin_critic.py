"""The steps that the rules of SAC and TD3 share, from rltui/agents/twin_critic.py."""

from rltui.methods.common import APPLY_GRADIENTS, CRITIC_LEARNING_RATE, LEARNING_RATE, format_descent
from rltui.methods.off_policy import (
    LEARNING_STARTS,
    SAMPLING_REASON,
    UNIFORM_SAMPLE,
    format_update_schedule,
    make_store_step,
    make_target_step,
)
from rltui.methods.steps import Expression, Step, Symbol
from rltui.methods.values import RuleValues

POLICY_DELAY = t"once in {Symbol('d', 'policy_delay')} critic steps:"


def make_act_step(values: RuleValues, action: Expression, reason: str) -> Step:
    """`action` is a formula of the standard normal noise ξ."""
    correlation, noise = Symbol("ρ", "noise_correlation"), t"ξ ~ N(0, 1)"
    if values["noise_correlation"]:
        noise = t"ξ ← {correlation}·ξ + √(1 − {correlation}²)·N(0, 1)"
        reason += " Correlated noise sustains an action over several steps."
    return Step(
        "Act",
        action,
        noise,
        "ξ ~ N(0, 1) at the start of an episode" if values["noise_correlation"] else "",
        t"a is uniform until step {LEARNING_STARTS}",
        reason=reason,
        functions=["act", "select_noisy_actions", "observe"],
        switches=["noise_correlation"],
    )


def make_critic_steps(values: RuleValues, next_value_step: Step) -> list[Step]:
    """Return the steps from storing a transition to the update of the critics."""
    return [
        make_store_step(),
        Step(
            "Sample",
            *format_update_schedule(),
            UNIFORM_SAMPLE,
            reason=SAMPLING_REASON,
            functions=["start_update", "learn", "learn_from_replay", "sample_batch"],
        ),
        next_value_step,
        make_target_step(values, "compute_loss"),
        Step(
            "Critics",
            "L_Q = mean [(Q₁(s, a) − y)² + (Q₂(s, a) − y)²] / 2",
            format_descent(values, "φ", CRITIC_LEARNING_RATE, "L_Q"),
            reason="φ holds both critics. They start from different weights, so their errors differ.",
            functions=["compute_loss", "take_critic_step", "update_critic", APPLY_GRADIENTS],
            switches=["max_grad_norm"],
        ),
    ]


def make_actor_step(values: RuleValues, *loss: Expression, reason: str) -> Step:
    return Step(
        "Actor",
        POLICY_DELAY,
        *loss,
        format_descent(values, "θ", LEARNING_RATE, "L"),
        reason=reason,
        functions=["compute_actor_loss", "take_actor_step", "update_actor"],
    )
