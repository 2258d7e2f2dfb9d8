"""The update rule of rltui/agents/actor_critic.py."""

from rltui.methods.common import CRITIC_LEARNING_RATE, GAMMA, format_descent, make_update_step
from rltui.methods.on_policy import (
    CRITIC_REPETITION,
    POLICY_GRADIENT_REASON,
    ROLLOUT,
    WEIGHT_SWITCHES,
    explain_entropy_bonus,
    format_bias_shift,
    format_entropy_bonus,
    make_collect_step,
    make_weight_steps,
)
from rltui.methods.steps import Step
from rltui.methods.values import RuleValues


def build_steps(values: RuleValues) -> list[Step]:
    weight_steps, weight = make_weight_steps(values, "Q")
    return [
        make_collect_step(values, ROLLOUT),
        Step(
            "Return",
            t"G = r₀ + {GAMMA}·r₁ + … + {GAMMA}ⁿ·v(s_n)",
            "v(s) = Σ π(a|s)·Q(s, a)" if values.has_discrete_actions else "v(s) = Q(s, a), a ~ π(·|s)",
            reason="The rollout or episode ends n steps later, and the critic estimates the rest, so an "
            "update need not wait for whole episodes. v is 0 after a termination.",
            functions=["compute_returns", "returns:compute_bootstrapped_returns", "predict_values"],
        ),
        Step(
            "Critic",
            CRITIC_REPETITION,
            format_bias_shift(values, "Q", "Q(s, a)"),
            "L_Q = mean (Q(s, a) − G)²",
            format_descent(values, "φ", CRITIC_LEARNING_RATE, "L_Q"),
            reason="Q, with weights φ, averages many returns. It is a less noisy weight than G, but its "
            "errors bias the gradient.",
            functions=["learn", "take_critic_step", "compute_value_loss", "update_critic"],
        ),
        *weight_steps,
        Step(
            "Loss",
            t"L = −mean {weight}·log π(a|s){format_entropy_bonus(values, '−')}",
            reason=POLICY_GRADIENT_REASON + explain_entropy_bonus(values),
            functions=["compute_loss", "compute_gradient_weights"],
            switches=["ent_coef", *([] if weight_steps else WEIGHT_SWITCHES)],
        ),
        make_update_step(values, "θ holds the weights of π.", ["update_actor"]),
    ]
