"""The update rule of rltui/agents/sac.py."""

from rltui.methods.common import LEARNING_RATE, format_descent
from rltui.methods.off_policy import UPDATE_TARGET, format_soft_update
from rltui.methods.steps import Step, Symbol, Term
from rltui.methods.twin_critic import POLICY_DELAY, make_act_step, make_actor_step, make_critic_steps
from rltui.methods.values import RuleValues

_ALPHA = Symbol("α", "ent_coef")


def build_steps(values: RuleValues) -> list[Step]:
    has_entropy = values["ent_coef"] != 0
    log_probability = Term(t"{_ALPHA}·log π(a|s)", "ent_coef")
    next_value_step = Step(
        "Next value",
        t"v(s) = min Q_target(s, a){t' − {log_probability}' if has_entropy else ''}",
        "a ~ π(·|s)",
        reason="The actor exploits any overestimate, so v takes the lower of the two critics."
        + " The entropy term values states in which the policy can stay random." * has_entropy,
        functions=["compute_next_values", "get_alpha"],
        switches=["ent_coef"],
    )
    return [
        make_act_step(
            values,
            "a = tanh(μ(s) + σ(s)·ξ)",
            "The policy learns how much to explore in each state, σ(s), and tanh bounds the action.",
        ),
        *make_critic_steps(values, next_value_step),
        Step(
            "Target critics",
            format_soft_update("φ"),
            reason="Q_target trails Q by about 1/τ critic steps, so y changes slowly as Q is fitted to it.",
            functions=["take_critic_step", UPDATE_TARGET],
        ),
        make_actor_step(
            values,
            t"L = mean [{log_probability} − min Q(s, a)]" if has_entropy else "L = −mean min Q(s, a)",
            reason="a is sampled again as a differentiable function of the actor's weights θ, so the "
            "critics' gradient moves it toward higher values."
            + " The entropy term keeps σ from collapsing."
            * has_entropy,
        ),
        *([_make_temperature_step(values)] if values["ent_coef"] is None else []),
    ]


def _make_temperature_step(values: RuleValues) -> Step:
    return Step(
        "Temperature",
        POLICY_DELAY,
        "H = −mean log π(a|s), of the actions in L",
        t"L_α = (H − {Symbol('H*', 'target_entropy')})·log {_ALPHA}, and α starts at 0.02",
        format_descent(values, "log α", LEARNING_RATE, "L_α"),
        reason="α falls if the policy's entropy H is above H*, and otherwise rises. "
        "So you choose an entropy, not a weight that depends on the rewards.",
        functions=["compute_alpha_loss"],
    )
