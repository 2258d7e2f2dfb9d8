"""Building the rule of a built-in algorithm, and the settings that are deliberately in no rule."""

import pkgutil
from collections.abc import Sequence

from rltui.config.algorithms import ALGORITHMS
from rltui.methods.steps import Step
from rltui.methods.values import RuleValues

# Every other agent setting must appear in its algorithm's rule.
SETTINGS_OUTSIDE_RULE = {
    # A rule treats each network as a function.
    "net_arch",
    "activation_fn",
    "ortho_init",
    "features_extractor_class",
    "features_extractor_kwargs",
    "normalize_observations",
    "normalize_pixels",
    "critic_layer_norm",
    # Diagnostics do not affect training.
    "log_gradient_variance",
}


def build_rule(algorithm: str, values: RuleValues) -> list[Step]:
    steps: list[Step] = pkgutil.resolve_name(ALGORITHMS[algorithm].rule_import_path)(values)
    return steps


def list_functions(steps: Sequence[Step]) -> list[str]:
    """Return the functions that implement `steps`: the loss, its inputs from last to first, and the rest."""
    loss_end = max(
        (index for index, step in enumerate(steps, 1) if "compute_loss" in step.functions), default=0
    )
    ordered_steps = [*reversed(steps[:loss_end]), *steps[loss_end:]]
    names = dict.fromkeys(name for step in ordered_steps for name in step.functions)
    return sorted(names, key=lambda name: name not in ("compute_loss", "compute_actor_loss"))
