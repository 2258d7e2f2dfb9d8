"""The steps that the rules of the policy-gradient algorithms share."""

from collections.abc import Sequence

from rltui.methods.common import ENV_COUNT, GAMMA, REWARD_SCALE, SCALED_REWARD
from rltui.methods.steps import Expression, Step, Symbol, Term
from rltui.methods.values import RuleValues

ROLLOUT = t"take {Symbol('T', 'n_steps')} steps in each of {ENV_COUNT} envs"
CRITIC_REPETITION = t"repeat {Symbol('K', 'critic_steps')} times:"
POLICY_GRADIENT_REASON = "Descending the loss makes each action more likely in proportion to its weight."
WEIGHT_SWITCHES = ("normalize_advantage", "discount_gradient")

_ROLLOUT_FUNCTIONS = ("is_rollout_complete", "make_batch")


def make_collect_step(
    values: RuleValues, *batch: Expression, functions: Sequence[str] = _ROLLOUT_FUNCTIONS
) -> Step:
    """`batch` describes the data of one update."""
    gaussian = t"for Box actions, log σ starts at {Symbol('l₀', 'log_std_init')}"
    is_discrete = values.has_discrete_actions
    return Step(
        "Collect",
        *batch,
        t"a ~ π(·|s), {SCALED_REWARD}",
        "" if is_discrete else gaussian,
        reason="The gradient is an average over the current policy's own actions, so each update needs new "
        "data. A larger batch gives a less noisy average.",
        functions=[*functions, REWARD_SCALE, *([] if is_discrete else ["distributions:Gaussian.__init__"])],
    )


def make_weight_steps(
    values: RuleValues, estimate: str, *, can_discount: bool = True
) -> tuple[list[Step], str]:
    """Return the step that transforms `estimate`, if any, and the symbol of the resulting weight."""
    weight: Expression = estimate
    reasons = []
    if values["normalize_advantage"]:
        weight = Term(f"({estimate} − mean {estimate}) / std {estimate}", "normalize_advantage")
        reasons.append(
            "The mean acts as a baseline, and std fixes the scale. Both depend on the batch, which adds a "
            "small bias."
        )
    if can_discount and values["discount_gradient"]:
        weight = t"{Term(t'{GAMMA}^t', 'discount_gradient')}·{weight}"
        reasons.append("The exact gradient of the discounted return weights step t of an episode by γ^t.")
    if not reasons:
        return [], estimate
    step = Step(
        "Weight",
        t"w = {weight}",
        reason=" ".join(reasons),
        functions=["compute_gradient_weights"],
        switches=WEIGHT_SWITCHES[: 1 + can_discount],
    )
    return [step], "w"


def format_bias_shift(values: RuleValues, critic: str, prediction: str) -> str:
    """Return the update that precedes the loss of `critic`, or "" if its learning rate is 0."""
    formula = f"bias of {critic} += Σ (G − {prediction}) / max(count, 64)"
    return formula if values["critic_learning_rate"] else ""


def format_entropy_bonus(values: RuleValues, sign: str) -> Expression:
    """Return the term with its leading `sign`, or "" if ent_coef is 0."""
    bonus = Term(t"{Symbol('c_H', 'ent_coef')}·H", "ent_coef")
    return t" {sign} {bonus}" if values["ent_coef"] else ""


def explain_entropy_bonus(values: RuleValues) -> str:
    return " The entropy H keeps the policy from becoming deterministic too early." * bool(values["ent_coef"])
