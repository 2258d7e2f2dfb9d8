"""Finding the lines of source that use a setting."""

import ast
from functools import lru_cache

# The identifiers that hold a setting, or a value derived from it, where `settings` is not read directly.
SETTING_ALIASES = {
    "baseline": {"baseline"},
    "discount_gradient": {"is_gradient_discounted"},
    "dueling": {"dueling"},
    "ent_coef": {"get_alpha"},
    "epsilon": {"epsilon_schedule"},
    "exploration_final_eps": {"epsilon_schedule"},
    "exploration_fraction": {"epsilon_schedule"},
    "exploration_initial_eps": {"epsilon_schedule"},
    "gamma": {"discounts"},
    "log_std_init": {"log_std"},
    "lstm_hidden_size": {"apply_lstm", "lstm"},
    "n_envs": {"n_envs"},
    "prioritized_replay": {"prioritized_sampler"},
    "prioritized_replay_alpha": {"alpha"},
    "reward_scale": {"fixed_scale", "reward_scale", "scale"},
    "target_network": {"target"},
}
_NUMBER_TYPES = ("int", "float", "int | None", "float | None")


@lru_cache(4096)
def find_usage_lines(definition: ast.AST, setting: str) -> set[int]:
    """Return the numbers of the lines that use `setting`, an alias, or a variable that holds its value."""
    aliases = SETTING_ALIASES.get(setting, set())
    if _list_identifiers(definition).isdisjoint({setting, *aliases}):
        return set()
    variables, attributes = set(aliases), set()
    for node in ast.walk(definition):
        match node:
            case ast.arg(name, ast.expr() as annotation) if name == setting:
                variables |= {name} if ast.unparse(annotation) in _NUMBER_TYPES else set()
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
                variables |= _find_holding_variables(targets, values, setting)
            case ast.Assign([target], value) | ast.NamedExpr(target, value):
                variables |= _find_holding_variables([target], [value], setting)
            case ast.Attribute() if node.attr in aliases or _is_setting(node, setting):
                attributes.add(node.end_lineno or node.lineno)
    names = (node for node in ast.walk(definition) if isinstance(node, ast.Name))
    return attributes | {node.lineno for node in names if node.id in variables}


@lru_cache(256)
def _list_identifiers(definition: ast.AST) -> set[str]:
    nodes = (node for node in ast.walk(definition) if isinstance(node, ast.Name | ast.Attribute))
    return {node.id if isinstance(node, ast.Name) else node.attr for node in nodes}


def _find_holding_variables(targets: list[ast.expr], values: list[ast.expr], setting: str) -> set[str]:
    """Return the `targets` that are assigned the setting or, as in self.now(setting), its current value."""
    return {
        target.id
        for target, value in zip(targets, values, strict=False)
        if isinstance(target, ast.Name)
        if _is_setting(
            value.args[0] if isinstance(value, ast.Call) and len(value.args) == 1 else value, setting
        )
    }


def _is_setting(node: ast.expr, setting: str) -> bool:
    match node:
        case ast.Attribute(ast.Name("settings") | ast.Attribute(attr="settings"), name):
            return name == setting
    return False
