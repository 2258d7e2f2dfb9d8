"""Converting `policy` and `policy_kwargs` to [agent] settings."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rltui.config.parsing import parse_boolean, parse_string
from rltui.config.schedule import parse_schedule
from rltui.config.zoo.conversion import Conversion
from rltui.config.zoo.defaults import LSTM_HIDDEN_SIZE
from rltui.config.zoo.equivalents import KEY_EQUIVALENTS, find_class_choice
from rltui.config.zoo.expressions import Code

# The reciprocal of `CNN_LEARNING_RATE_SCALE`, whose module imports torch.
CNN_LEARNING_RATE_FACTOR = 10

_PREFIX = "policy_kwargs."
_POLICIES = {f"{encoder}{core}Policy" for encoder in ("Mlp", "Cnn", "MultiInput") for core in ("", "Lstm")}
_BUILTIN_EXTRACTORS = ("FlattenExtractor", "NatureCNN", "CombinedExtractor")
_CLASS_KEYS = ("activation_fn", "optimizer_class", "features_extractor_class")


def convert_network(conversion: Conversion) -> None:
    """It needs the settings of `convert_agent`."""
    policy = conversion.pop("policy", "MlpPolicy", lambda raw: parse_string(str(raw)))
    is_recurrent = conversion.zoo_algorithm == "ppo_lstm"
    if policy not in _POLICIES or ("Lstm" in policy and not is_recurrent):
        conversion.omit("policy", KEY_EQUIVALENTS["policy"].text)
    conversion.expand_table("policy_kwargs")
    _omit_code(conversion)
    _convert_features_extractor(conversion)
    has_cnn = policy.startswith("Cnn")
    has_builtin_cnn = has_cnn and "agent.features_extractor_class" not in conversion.values
    if has_builtin_cnn:
        conversion.approximate("policy", "The CNN has 256 features and a layer norm. NatureCNN has 512.")
    _convert_layers(conversion, has_builtin_cnn)
    _convert_activation(conversion)
    # Stable-Baselines3's off-policy networks have PyTorch's default initialization.
    conversion.move(f"{_PREFIX}ortho_init", "agent.ortho_init", conversion.defaults.is_on_policy)
    _convert_optimizer(conversion)
    if conversion.defaults.is_on_policy:
        _convert_log_std(conversion)
    if is_recurrent:
        _convert_lstm(conversion)
    if has_cnn:
        _compensate_cnn_learning_rate(conversion)
    elif policy.startswith("MultiInput"):
        conversion.approximate("policy", "The CNN of any image learns at a tenth of agent.learning_rate.")


def _omit_code(conversion: Conversion) -> None:
    for key, value in list(conversion.arguments.items()):
        name = key.removeprefix(_PREFIX)
        is_class = name in _CLASS_KEYS and isinstance(value, Code) and value.is_name
        if name != key and name != "features_extractor_kwargs" and not is_class and _contains_code(value):
            del conversion.arguments[key]
            conversion.omit(key, "It is code, which is never evaluated. The default applies.")


def _contains_code(value: object) -> bool:
    if isinstance(value, Mapping):
        return any(map(_contains_code, value.values()))
    return any(map(_contains_code, value)) if isinstance(value, list | tuple) else isinstance(value, Code)


def _convert_features_extractor(conversion: Conversion) -> None:
    key, kwargs_key = f"{_PREFIX}features_extractor_class", f"{_PREFIX}features_extractor_kwargs"
    module, _, name = conversion.pop(key, "", str).replace(":", ".").rpartition(".")
    if module and name not in _BUILTIN_EXTRACTORS:
        conversion.values["agent.features_extractor_class"] = f"{module}:{name}"
        conversion.values["agent.features_extractor_kwargs"] = conversion.pop_kwargs(kwargs_key)
        if conversion.values["agent.normalize_observations"]:
            conversion.values["agent.normalize_observations"] = False
            conversion.omit("normalize", "A features extractor receives unnormalized observations.")
    elif name and name not in _BUILTIN_EXTRACTORS:
        conversion.omit(key, f'Its module is unknown. Set agent.features_extractor_class = "MODULE:{name}".')
    if conversion.arguments.pop(kwargs_key, None):
        conversion.omit(kwargs_key, "It needs agent.features_extractor_class.")
    sharing_key, is_shared = f"{_PREFIX}share_features_extractor", conversion.defaults.is_on_policy
    if conversion.arguments.get(sharing_key) == is_shared:
        del conversion.arguments[sharing_key]


def _convert_layers(conversion: Conversion, has_builtin_cnn: bool) -> None:
    key, defaults = f"{_PREFIX}net_arch", conversion.defaults
    layers: Any = conversion.arguments.get(
        key, defaults.cnn_layers if has_builtin_cnn else defaults.mlp_layers
    )
    shared_layers: list[Any] = []
    # The notation of Stable-Baselines3 1.x: [128, dict(pi=[64], vf=[64])].
    if isinstance(layers, list) and layers and isinstance(layers[-1], Mapping):
        *shared_layers, layers = layers
    if isinstance(layers, Mapping) and defaults.is_on_policy:
        layers = {"pi": [], "vf": [], **layers}
    if shared_layers:
        layers = {
            name: [*shared_layers, *sizes] if isinstance(sizes, list | tuple) else sizes
            for name, sizes in layers.items()
        }
        conversion.approximate(key, "Actor and critic each have their own copy of the shared layers.")
    conversion.arguments[key] = layers
    conversion.move(key, "agent.net_arch")


def _convert_activation(conversion: Conversion) -> None:
    key, default = f"{_PREFIX}activation_fn", "tanh" if conversion.defaults.is_on_policy else "relu"
    choice = find_class_choice("agent.activation_fn", conversion.pop(key, default, str))
    conversion.values["agent.activation_fn"] = choice or default
    if choice is None:
        conversion.omit(key, f"rltui has no equivalent, and uses {default}.")


def _convert_optimizer(conversion: Conversion) -> None:
    key, setting = f"{_PREFIX}optimizer_class", KEY_EQUIVALENTS["optimizer_class"].setting
    uses_rmsprop = conversion.defaults.algorithm == "a2c" and conversion.pop(
        "use_rms_prop", True, parse_boolean
    )
    default = "rmsprop" if uses_rmsprop else "adam"
    class_path = conversion.pop(key, default, str)
    choice = find_class_choice(setting, class_path)
    if choice is None and class_path.endswith("RMSpropTFLike"):
        choice = "rmsprop"
        conversion.approximate(key, "rmsprop is PyTorch's variant, which adds ε outside the square root.")
    elif choice is None:
        conversion.omit(key, f"rltui has no equivalent, and uses {default}.")
    conversion.values[setting] = choice or default


def _convert_log_std(conversion: Conversion) -> None:
    key = f"{_PREFIX}log_std_init"
    if conversion.arguments.get("use_sde") and conversion.arguments.pop(key, None):
        conversion.omit(key, "With gSDE it scales a noise matrix, not the actions. The default of 0 applies.")
    conversion.move(key, "agent.log_std_init", 0)


def _convert_lstm(conversion: Conversion) -> None:
    conversion.move(f"{_PREFIX}lstm_hidden_size", "agent.lstm_hidden_size", LSTM_HIDDEN_SIZE)
    # Neither value describes rltui's LSTM, so the default is listed too.
    key = f"{_PREFIX}enable_critic_lstm"
    conversion.approximate(key, KEY_EQUIVALENTS["enable_critic_lstm"].advice, conversion.pop(key, True, bool))
    batch_size, n_steps = conversion.values["agent.batch_size"], conversion.values["agent.n_steps"]
    if batch_size % n_steps:
        advice = (
            f"A minibatch holds whole rollouts, so it has {max(batch_size // n_steps, 1) * n_steps:,} steps."
        )
        conversion.approximate("batch_size", advice, batch_size)


def _compensate_cnn_learning_rate(conversion: Conversion) -> None:
    values = conversion.values
    # The critic of A2C and PPO has no CNN of its own.
    has_critic_cnn = "agent.critic_learning_rate" in values and not conversion.defaults.is_on_policy
    schedule = parse_schedule(values["agent.learning_rate"])
    start, end = (float(f"{CNN_LEARNING_RATE_FACTOR * rate:.12g}") for rate in (schedule.start, schedule.end))
    values["agent.learning_rate"] = replace(schedule, start=start, end=end).to_preset_value()
    if has_critic_cnn:
        values["agent.critic_learning_rate"] = values["agent.learning_rate"]
    conversion.approximate(
        "learning_rate",
        f"It is multiplied by {CNN_LEARNING_RATE_FACTOR}, because a CNN learns at a tenth of "
        "agent.learning_rate. The CNN has the entry's rate, and the layers after it the higher one.",
    )
