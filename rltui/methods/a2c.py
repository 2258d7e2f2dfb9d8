"""The update rule of rltui/agents/a2c.py."""

from collections.abc import Callable

from rltui.methods.common import CRITIC_LEARNING_RATE, GAMMA, format_descent, make_update_step
from rltui.methods.on_policy import (
    POLICY_GRADIENT_REASON,
    ROLLOUT,
    WEIGHT_SWITCHES,
    explain_entropy_bonus,
    format_bias_shift,
    format_entropy_bonus,
    make_collect_step,
    make_weight_steps,
)
from rltui.methods.steps import Step, Symbol, Term, format_series
from rltui.methods.values import RuleValues

# Takes the values and the symbol of the weight, and returns the steps that define L_π.
type PolicyStepFactory = Callable[[RuleValues, str], list[Step]]


def build_steps(values: RuleValues) -> list[Step]:
    return build_advantage_steps(values, _make_policy_steps)


def build_advantage_steps(values: RuleValues, make_policy_steps: PolicyStepFactory) -> list[Step]:
    """Return the rule of A2C or PPO, which differ only in their policy loss."""
    weight_steps, weight = make_weight_steps(values, "A")
    value_term = Term(t"{Symbol('c_V', 'vf_coef')}·L_V", "vf_coef")
    return [
        make_collect_step(values, ROLLOUT),
        *([_make_memory_step()] if values["lstm_hidden_size"] else []),
        Step(
            "TD error",
            t"δ = r + {GAMMA}·V(s') − V(s)",
            "V(s') = 0 after a termination",
            reason="δ is how much better the step went than the critic V expected. V(s) is a baseline: it "
            "does not depend on the action, so it lowers the variance without adding bias.",
            functions=["compute_targets", "returns:compute_gae", "compute_features"],
            switches=[] if values["lstm_hidden_size"] else ["lstm_hidden_size"],
        ),
        _make_advantage_step(values),
        *weight_steps,
        *make_policy_steps(values, weight),
        Step(
            "Total loss",
            "G = A + V_old(s)",
            format_bias_shift(values, "V", "V(s)"),
            "L_V = mean (V(s) − G)²",
            t"L = L_π{format_entropy_bonus(values, '−')}{t' + {value_term}' if values['vf_coef'] else ''}",
            reason="The critic is fitted to the return G that the advantages imply. A and G have no gradient."
            + explain_entropy_bonus(values),
            functions=["compute_loss", "combine_losses", "compute_value_loss", "compute_gradient_weights"],
            switches=["ent_coef", "vf_coef", *([] if weight_steps else WEIGHT_SWITCHES)],
        ),
        make_update_step(
            values,
            "θ holds the actor and any shared encoder, and φ the critic.",
            ["take_gradient_step", "update_actor"],
            format_descent(values, "φ", CRITIC_LEARNING_RATE, "L"),
        ),
    ]


def _make_memory_step() -> Step:
    return Step(
        "Memory",
        t"h ← LSTM(s, h), with {Symbol('m', 'lstm_hidden_size')} units",
        "π and V read h in place of s",
        reason="One observation may not determine the state, so h summarizes the episode so far. It is "
        "zeroed at each reset, and its gradient flows back through at most T steps.",
        functions=["compute_features", "recurrent_policy:RecurrentPolicy.apply_lstm"],
    )


def _make_advantage_step(values: RuleValues) -> Step:
    gae_lambda, lookahead = values["gae_lambda"], values["lookahead"]
    factor = t"({GAMMA}·{Symbol('λ', 'gae_lambda')})"
    series = format_series(factor, "δ", lookahead if gae_lambda else 1)
    has_one_term = not gae_lambda or lookahead == 1
    extent = "at most to" if lookahead else "to"
    if has_one_term:
        reason = "One TD error has the least variance, and the most bias from the critic's errors."
    elif gae_lambda == 1:
        reason = (
            "At λ = 1 the intermediate values cancel, which leaves the n-step return minus V(s): the least "
            "bias from the critic's errors, and the most variance."
        )
    else:
        reason = (
            "A low λ trusts the critic, which adds bias. A high λ trusts the rewards, which adds variance."
        )
    return Step(
        "Advantage",
        t"A = {Term(series, 'lookahead') if lookahead else series}",
        "" if has_one_term else Term(f"{extent} the end of the rollout or episode", "lookahead"),
        reason=reason,
        functions=["returns:compute_gae", "returns:compute_discounted_sums"],
        switches=["gae_lambda", "lookahead"],
    )


def _make_policy_steps(values: RuleValues, weight: str) -> list[Step]:
    formula = f"L_π = −mean {weight}·log π(a|s)"
    return [Step("Policy loss", formula, reason=POLICY_GRADIENT_REASON, functions=["compute_loss"])]
