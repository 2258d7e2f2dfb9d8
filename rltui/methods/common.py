"""The symbols and steps that the rules of all algorithms share."""

from string.templatelib import Template

from rltui.methods.steps import Expression, Step, Symbol, Term
from rltui.methods.values import RuleValues

GAMMA = Symbol("γ", "gamma")
LEARNING_RATE = Symbol("η", "learning_rate")
CRITIC_LEARNING_RATE = Symbol("η_c", "critic_learning_rate")
BATCH_SIZE = Symbol("B", "batch_size")
ENV_COUNT = Symbol("M", "n_envs")
SCALED_REWARD = t"r = {Symbol('k', 'reward_scale')}·reward"

APPLY_GRADIENTS = "optimizer:Optimizer.apply_gradients"
REWARD_SCALE = "reward_scaling:RewardScaler.scale"

_OPTIMIZER_TITLES = {"adam": "Adam", "rmsprop": "RMSprop"}


def format_descent(values: RuleValues, weights: str, learning_rate: Symbol, loss: str) -> Template:
    """Return one optimizer step on `weights`, such as θ ← θ − η·Adam(∇L)."""
    gradient: Expression = f"∇{loss}"
    if values["max_grad_norm"]:
        clip_norm = Term("clip_norm", "max_grad_norm")
        gradient = t"{clip_norm}({gradient}, {Symbol('c', 'max_grad_norm')})"
    optimizer = Term(_OPTIMIZER_TITLES[values["optimizer"]], "optimizer")
    return t"{weights} ← {weights} − {learning_rate}·{optimizer}({gradient})"


def make_update_step(
    values: RuleValues, weights_description: str, functions: list[str], *other_formulas: Expression
) -> Step:
    """Return the optimizer step on θ. `functions` are the methods of the agent that take it."""
    scaling = f"{_OPTIMIZER_TITLES[values['optimizer']]} divides each gradient by its recent magnitude"
    clipping = ", and clip_norm keeps one unusual batch from dominating" if values["max_grad_norm"] else ""
    return Step(
        "Update",
        format_descent(values, "θ", LEARNING_RATE, "L"),
        *other_formulas,
        reason=f"{weights_description} {scaling}{clipping}.",
        functions=[*functions, APPLY_GRADIENTS],
        switches=["max_grad_norm"],
    )
