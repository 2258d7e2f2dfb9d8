"""The update rule of rltui/agents/reinforce.py."""

from rltui.methods.common import CRITIC_LEARNING_RATE, GAMMA, format_descent, make_update_step
from rltui.methods.on_policy import (
    CRITIC_REPETITION,
    POLICY_GRADIENT_REASON,
    WEIGHT_SWITCHES,
    explain_entropy_bonus,
    format_bias_shift,
    format_entropy_bonus,
    make_collect_step,
    make_weight_steps,
)
from rltui.methods.steps import Expression, Step, Symbol, Term, format_series
from rltui.methods.values import RuleValues

_EPISODE_COUNT = Symbol("N", "n_episodes")
_FIT_REASON = "It is fitted after the update: if it depended on this batch's actions, it would add bias."


def build_steps(values: RuleValues) -> list[Step]:
    is_reward_to_go = values["returns"] == "reward-to-go"
    weight_steps, weight = make_weight_steps(values, "A", can_discount=is_reward_to_go)
    objective = t"{weight}·log π(a|s){format_entropy_bonus(values, '+')}"
    return [
        make_collect_step(
            values,
            t"play {_EPISODE_COUNT} episodes of at most {Symbol('T', 'episode_cap')} steps",
            functions=["_start_batch", "get_max_episode_steps", "learn"],
        ),
        _make_return_step(is_reward_to_go=is_reward_to_go),
        _make_baseline_step(values),
        *weight_steps,
        Step(
            "Loss",
            t"L = −(1/{_EPISODE_COUNT})·Σ [{objective}]",
            reason=POLICY_GRADIENT_REASON + explain_entropy_bonus(values),
            functions=["compute_loss", "compute_gradient_weights"],
            switches=["ent_coef", *([] if weight_steps else WEIGHT_SWITCHES[: 1 + is_reward_to_go])],
        ),
        make_update_step(values, "θ holds the weights of π.", ["update_actor"]),
        *_make_fitting_steps(values),
    ]


def _make_return_step(*, is_reward_to_go: bool) -> Step:
    origin = "this step's reward" if is_reward_to_go else "the episode's first reward"
    return Step(
        "Return",
        t"G = {format_series(GAMMA, 'r', None)}",
        Term(f"r₀ is {origin}", "returns"),
        reason="An action cannot affect earlier rewards, so omitting them removes noise but no signal."
        if is_reward_to_go
        else "Every action is credited with the whole episode, even with earlier rewards that it could not "
        "affect. They only add noise, which reward-to-go would remove.",
        functions=["compute_returns", "returns:compute_returns"],
    )


def _make_baseline_step(values: RuleValues) -> Step:
    functions = ["compute_loss", "predict_values"]
    if values["baseline"] == "none":
        return Step(
            "No baseline",
            Term("A = G", "baseline"),
            reason="If all returns are positive, every sampled action is reinforced, and only the small "
            "differences between large, noisy weights carry information. Subtracting a baseline would keep "
            "the same expected gradient with less variance."
            + " The next step's mean acts as one."
            * values["normalize_advantage"],
            functions=functions,
        )
    is_learned = values["baseline"] == "learned"
    baseline, scope = ("b(s)", "is usual in its state") if is_learned else ("b", "the average")
    return Step(
        "Baseline",
        t"A = G − {Term(baseline, 'baseline')}",
        "E[b·∇log π] = b·∇Σ π = b·∇1 = 0",
        reason="b does not depend on the action, so its term averages to 0 and the gradient stays unbiased. "
        f"The variance falls, because an action is reinforced only by how much better it did than {scope}.",
        functions=functions,
    )


def _make_fitting_steps(values: RuleValues) -> list[Step]:
    if values["baseline"] == "none":
        return []
    if values["baseline"] == "learned":
        formulas: list[Expression] = [
            CRITIC_REPETITION,
            format_bias_shift(values, "b", "b(s)"),
            t"L_b = mean (b(s) − G)²",
            format_descent(values, "φ", CRITIC_LEARNING_RATE, "L_b"),
        ]
        reason = f"b is a network with weights φ. {_FIT_REASON}"
        functions = ["fit_baseline", "compute_value_loss", "update_critic"]
    else:
        formulas = [
            t"b += {Symbol('β', 'baseline_rate')}·(mean G − b)",
            "b is 0 in the first batch, and then its mean G",
        ]
        reason, functions = f"b is one number for all states. {_FIT_REASON}", ["fit_baseline"]
    return [Step("Fit baseline", *formulas, reason=reason, functions=functions)]
