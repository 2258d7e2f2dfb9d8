"""Converting the arguments of a Stable-Baselines3 algorithm to [agent] settings."""

import math

from rltui.config.parsing import parse_boolean, parse_choice, parse_integer, parse_number
from rltui.config.zoo.conversion import Conversion
from rltui.config.zoo.equivalents import KEY_EQUIVALENTS

# Stable-Baselines3's Ornstein-Uhlenbeck noise is x' = (1 − θ dt) x + σ √dt ξ, with these defaults.
_OU_THETA, _OU_DT = 0.15, 0.01


def convert_agent(conversion: Conversion) -> None:
    """It needs env.n_envs."""
    defaults, values = conversion.defaults, conversion.values
    values |= {f"agent.{name}": value for name, value in defaults.fixed_settings.items()}
    if not defaults.is_on_policy:
        _convert_update_frequency(conversion)
    if defaults.algorithm == "sac" and str(conversion.arguments.get("ent_coef")).startswith("auto_"):
        conversion.arguments["ent_coef"] = "auto"
        conversion.approximate("ent_coef", "It is learned, but its initial value cannot be set.")
    for name, default in defaults.arguments.items():
        conversion.move(name, f"agent.{name}", default)
    if defaults.algorithm == "dqn":
        _convert_dqn_target(conversion)
    else:
        values["agent.critic_learning_rate"] = values["agent.learning_rate"]
    if defaults.algorithm == "sac":
        _convert_sac_target(conversion)
    if defaults.algorithm == "td3":
        _convert_action_noise(conversion)
    _convert_normalization(conversion)


def _convert_update_frequency(conversion: Conversion) -> None:
    """Rewrite train_freq and gradient_steps as positive integers. Both libraries count steps of each env."""
    arguments, defaults = conversion.arguments, conversion.defaults
    frequency, unit = conversion.pop("train_freq", defaults.arguments["train_freq"], _parse_train_freq)
    gradient_steps = conversion.pop("gradient_steps", defaults.arguments["gradient_steps"], parse_integer)
    if unit == "episode" and defaults.algorithm == "dqn" and gradient_steps >= 0:
        conversion.values["agent.train_freq_unit"] = unit
    elif unit == "episode":
        conversion.approximate("train_freq", "Each collected step is followed by one gradient step.")
        if gradient_steps >= 0:
            conversion.omit("gradient_steps", "Updates cannot wait for the end of an episode.")
        frequency, gradient_steps = 1, -1
    if gradient_steps < 0:
        gradient_steps = frequency * conversion.values["env.n_envs"]
    arguments |= {"train_freq": frequency, "gradient_steps": gradient_steps}


def _parse_train_freq(raw: object) -> tuple[int, str]:
    match raw:
        case [frequency, unit]:
            return parse_integer(frequency), parse_choice(unit, ["step", "episode"])
    return parse_integer(raw), "step"


def _convert_dqn_target(conversion: Conversion) -> None:
    """Stable-Baselines3 moves the target by tau after a whole number of steps of each env."""
    values, n_envs = conversion.values, conversion.values["env.n_envs"]
    steps_per_env = max(values.pop("agent.target_update_interval") // n_envs, 1)
    tau = values.pop("agent.tau")
    if tau == 1:
        values |= {"agent.target_network": "periodic", "agent.target_update_interval": steps_per_env * n_envs}
        return
    values |= {"agent.target_network": "polyak", "agent.tau": tau}
    update_count = values["agent.train_freq"] / (steps_per_env * values["agent.gradient_steps"])
    if "agent.train_freq_unit" in values:
        conversion.approximate("tau", "It applies at each gradient step, not every target_update_interval.")
    elif update_count != 1:
        _rescale_tau(conversion, "tau", update_count)


def _convert_sac_target(conversion: Conversion) -> None:
    """Stable-Baselines3 counts target_update_interval from the first gradient step of each update."""
    interval = conversion.pop("target_update_interval", 1, parse_integer)
    if interval < 1:
        raise conversion.build_error("target_update_interval", "must be at least 1")
    gradient_steps = conversion.values["agent.gradient_steps"]
    if (update_count := math.ceil(gradient_steps / interval) / gradient_steps) != 1:
        _rescale_tau(conversion, "target_update_interval", update_count)


def _rescale_tau(conversion: Conversion, key: str, update_count: float) -> None:
    """Make one soft update move the target as far as `update_count` updates with the entry's tau."""
    tau = float(f"{1 - (1 - conversion.values['agent.tau']) ** update_count:.4g}")
    conversion.values["agent.tau"] = tau
    conversion.approximate(key, f"The target moves at each gradient step, as fast: agent.tau = {tau}.")


def _convert_action_noise(conversion: Conversion) -> None:
    if "noise_type" not in conversion.arguments:
        return
    choices = ["normal", "ornstein-uhlenbeck"]
    noise_type = conversion.pop("noise_type", None, lambda raw: parse_choice(raw, choices))
    if "noise_std" not in conversion.arguments:
        raise conversion.build_error("noise_type", "needs noise_std")
    std = conversion.pop("noise_std", None, parse_number)
    if noise_type != "normal":
        correlation = 1 - _OU_THETA * _OU_DT
        std = float(f"{std * math.sqrt(_OU_DT / (1 - correlation**2)):.4g}")
        conversion.values[KEY_EQUIVALENTS["noise_type"].setting] = correlation
        conversion.approximate(
            "noise_type",
            "The noise has the same correlation and long-run standard deviation, but does not start each "
            "episode at 0, and is also correlated before learning_starts.",
        )
    conversion.values[KEY_EQUIVALENTS["noise_std"].setting] = std


def _convert_normalization(conversion: Conversion) -> None:
    raw = conversion.arguments.get("normalize")
    has_options = isinstance(raw, dict) or (isinstance(raw, str) and any(char in raw for char in "({"))
    if has_options:
        conversion.expand_table("normalize")
    is_enabled = has_options or conversion.pop("normalize", False, parse_boolean)
    conversion.move("normalize.norm_obs", default=is_enabled)
    conversion.values["agent.reward_scale"] = 1
    if conversion.pop("normalize.norm_reward", is_enabled, parse_boolean):
        conversion.values["agent.reward_scale"] = None
        conversion.approximate(
            "normalize",
            'agent.reward_scale = "auto" divides rewards by the largest return, not by the returns\' '
            "standard deviation.",
        )
