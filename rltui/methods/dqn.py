"""The update rule of rltui/agents/dqn.py."""

from rltui.methods.common import BATCH_SIZE, make_update_step
from rltui.methods.off_policy import (
    SAMPLING_REASON,
    UNIFORM_SAMPLE,
    UPDATE_TARGET,
    format_soft_update,
    format_update_schedule,
    make_store_step,
    make_target_step,
)
from rltui.methods.steps import Expression, Step, Symbol, Term
from rltui.methods.values import RuleValues


def build_steps(values: RuleValues) -> list[Step]:
    return [
        _make_act_step(values),
        make_store_step(),
        *([_make_target_copy_step()] if values["target_network"] == "periodic" else []),
        _make_sample_step(values),
        _make_next_value_step(values),
        make_target_step(values, "compute_targets"),
        _make_loss_step(values),
        make_update_step(values, "θ holds the weights of Q.", ["take_gradient_step"]),
        *([_make_soft_update_step()] if values["target_network"] == "polyak" else []),
    ]


def _make_act_step(values: RuleValues) -> Step:
    epsilon = Symbol("ε", "epsilon")
    initial, final = Symbol("ε₀", "exploration_initial_eps"), Symbol("ε₁", "exploration_final_eps")
    decay = t"{epsilon}: {initial} → {final} over a fraction {Symbol('f', 'exploration_fraction')} of the run"
    reason = "Q is learned only for actions that are tried, so some must be random."
    if values["dueling"]:
        reason += " The dueling head learns the state's value V from every action."
    return Step(
        "Act",
        t"a = random with probability {epsilon}, else argmax Q(s, ·)",
        decay if values["epsilon"] is None else "",
        Term("Q(s, a) = V(s) + A(s, a) − mean A(s, ·)", "dueling") if values["dueling"] else "",
        reason=reason,
        functions=["act", "policies:QPolicy.q_values"],
        switches=["dueling"],
    )


def _make_sample_step(values: RuleValues) -> Step:
    formulas: list[Expression] = [UNIFORM_SAMPLE]
    reason, functions = SAMPLING_REASON, ["sample_batch"]
    if values["prioritized_replay"]:
        alpha, beta = Symbol("α", "prioritized_replay_alpha"), Symbol("β", "prioritized_replay_beta")
        formulas = [
            t"sample {BATCH_SIZE} transitions {Term('in proportion to p', 'prioritized_replay')}",
            t"p = (|δ| + 1e-6)^{alpha}",
            "δ is from its last sample, and a new one has the largest p so far",
            t"w = (min p / p)^{beta}, over the batch",
        ]
        reason = (
            "Transitions with a large TD error δ have the most to teach. Sampling them more often biases "
            "the loss, and the weights w undo that, fully at β = 1."
        )
        functions = [f"priorities:PrioritizedSampler.{name}" for name in ("sample", "update_priorities")]
    return Step(
        "Sample",
        *format_update_schedule(Term(f"{values['train_freq_unit']}s", "train_freq_unit")),
        *formulas,
        reason=reason,
        functions=[
            "off_policy:OffPolicyAlgorithm.start_update",
            "count_update_units",
            "learn",
            "learn_from_replay",
            *functions,
        ],
        switches=["prioritized_replay"],
    )


def _make_next_value_step(values: RuleValues) -> Step:
    has_target = values["target_network"] != "none"
    q_function = Term("Q_target" if has_target else "Q", "target_network")
    next_value = t"{Term('max', 'double_q')} {q_function}(s, ·)"
    if not has_target:
        reason = (
            "With no target network, each update also moves its own target, which can diverge. "
            "double_q has no effect, since both of its networks would be Q."
        )
    elif values["double_q"]:
        next_value = t"{q_function}(s, {Term('argmax Q(s, ·)', 'double_q')})"
        reason = (
            "The maximum of noisy estimates is too high on average. Here Q selects the action and "
            "Q_target evaluates it, so one network's error is less likely to count."
        )
    else:
        reason = (
            "The best action's value is the value of acting greedily. The maximum of noisy estimates is "
            "too high on average, which double_q would reduce."
        )
    return Step("Next value", t"v(s) = {next_value}", reason=reason, functions=["compute_targets"])


def _make_loss_step(values: RuleValues) -> Step:
    is_huber = values["loss"] == "huber"
    weight = Term("w·", "prioritized_replay") if values["prioritized_replay"] else ""
    outliers = (
        "Huber is δ²/2 up to |δ| = 1 and linear beyond, so outliers have a bounded gradient."
        if is_huber
        else "The squared error fits the mean of y, and outliers dominate its gradient."
    )
    return Step(
        "Loss",
        "δ = y − Q(s, a)",
        t"L = mean {weight}{Term('huber(δ)' if is_huber else 'δ²', 'loss')}",
        reason=f"The optimal Q has a TD error δ of 0 on average. {outliers}",
        functions=["compute_loss", "compute_q_values"],
    )


def _make_target_copy_step() -> Step:
    return Step(
        "Target network",
        t"θ_target ← θ, every {Symbol('C', 'target_update_interval')} env steps in total",
        reason="Q_target is frozen between copies, so Q is fitted to a fixed y, as in supervised learning.",
        functions=["start_update", UPDATE_TARGET],
    )


def _make_soft_update_step() -> Step:
    return Step(
        "Target network",
        format_soft_update("θ"),
        reason="Q_target trails Q by about 1/τ gradient steps, so y changes slowly while Q is fitted to it.",
        functions=["take_gradient_step", UPDATE_TARGET],
    )
