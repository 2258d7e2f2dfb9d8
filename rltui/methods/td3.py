"""The update rule of rltui/agents/td3.py."""

from rltui.methods.off_policy import UPDATE_TARGET, format_soft_update
from rltui.methods.steps import Step, Symbol
from rltui.methods.twin_critic import POLICY_DELAY, make_act_step, make_actor_step, make_critic_steps
from rltui.methods.values import RuleValues


def build_steps(values: RuleValues) -> list[Step]:
    return [
        make_act_step(
            values,
            t"a = clip(μ(s) + {Symbol('σ', 'action_noise_std')}·ξ, ±1)",
            "The actor μ is deterministic, so all exploration comes from the added noise.",
        ),
        *make_critic_steps(values, _make_next_value_step(values)),
        make_actor_step(
            values,
            "L = −mean Q₁(s, μ(s)) + 0.01·mean x²",
            "x = max(|atanh μ(s)| − 2.5, 0)",
            reason="The critic's gradient moves the actor's weights θ toward better actions, once the critic "
            "has had time to adapt. The penalty x keeps tanh from saturating.",
        ),
        Step(
            "Target networks",
            POLICY_DELAY,
            format_soft_update("θ"),
            format_soft_update("φ"),
            reason="The targets trail by about 1/τ actor steps, so y changes slowly while Q is fitted to it.",
            functions=["take_actor_step", UPDATE_TARGET],
        ),
    ]


def _make_next_value_step(values: RuleValues) -> Step:
    std, limit = Symbol("σ'", "target_policy_noise"), Symbol("m", "target_noise_clip")
    has_noise = bool(values["target_policy_noise"] and values["target_noise_clip"])
    return Step(
        "Next value",
        "v(s) = min Q_target(s, a)",
        "a = clip(μ_target(s) + z, ±1)" if has_noise else "a = μ_target(s)",
        t"z = clip({std}·N(0, 1), ±{limit})" if has_noise else "",
        reason="The actor exploits any overestimate, so v takes the lower of the two critics."
        + " The noise z averages over nearby actions, which flattens narrow, false peaks." * has_noise,
        functions=["compute_next_values"],
        switches=[std.setting, limit.setting],
    )
