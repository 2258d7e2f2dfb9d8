"""The update rule of rltui/agents/ppo.py."""

from rltui.methods.a2c import build_advantage_steps
from rltui.methods.common import BATCH_SIZE
from rltui.methods.steps import Step, Symbol, Term
from rltui.methods.values import RuleValues


def build_steps(values: RuleValues) -> list[Step]:
    return build_advantage_steps(values, _make_policy_steps)


def _make_policy_steps(values: RuleValues, weight: str) -> list[Step]:
    has_kl_limit = bool(values["target_kl"])
    kl_limit = Term(t"stop if mean (ρ − 1 − log ρ) > 1.5·{Symbol('d', 'target_kl')}", "target_kl")
    clipped_ratio = Term(t"clip(ρ, 1 ± {Symbol('ε', 'clip_range')})", "clip_range")
    return [
        Step(
            "Epochs",
            t"for {Symbol('K', 'n_epochs')} epochs, in minibatches of {BATCH_SIZE},",
            Term("rounded down to whole rollouts, at least one,", "lstm_hidden_size")
            if values["lstm_hidden_size"]
            else "",
            "repeat all that follows:",
            "ρ = π(a|s) / π_old(a|s)",
            kl_limit if has_kl_limit else "",
            reason="Reusing the rollout saves env steps, and ρ corrects for the policy's change since then."
            + " The stop rule estimates the KL divergence from π_old to π." * has_kl_limit,
            functions=["learn", "sample_minibatches"],
            switches=["target_kl"],
        ),
        Step(
            "Policy loss",
            t"L_π = −mean min(ρ·{weight}, {clipped_ratio}·{weight})",
            reason="Once an action's probability has moved by a fraction ε in the direction that its weight "
            "favors, its gradient is 0. So the policy stays near the one that collected the data.",
            functions=["compute_loss"],
        ),
    ]
