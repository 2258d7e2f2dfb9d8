"""What the names and values of Stable-Baselines3 and RL Zoo are in rltui, for errors and for the importer."""

import re
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import NamedTuple, get_args

from rltui.config.agent_settings import AgentSettings
from rltui.config.parsing import format_setting_value, parse_number


class Equivalent(NamedTuple):
    # The dotted key of the setting with the same meaning, or "" if there is none.
    setting: str = ""
    advice: str = ""
    # The values of the Stable-Baselines3 key that describe what rltui does anyway.
    neutral_values: tuple[object, ...] = ()

    @property
    def text(self) -> str:
        statement = f"Its equivalent is {self.setting}." if self.setting else "rltui has no equivalent."
        return f"{statement} {self.advice}".rstrip()


_GSDE_OPTION = Equivalent(advice="It configures gSDE.", neutral_values=(False, -1))
_FIXED_OPTIMIZER = "The optimizers have no weight decay, and ε is 1e-8 for Adam and 1e-5 for RMSprop."
_CLIPPED_OBSERVATIONS = "Normalized observations are clipped to ±10."
_SCALED_REWARDS = 'The nearest is agent.reward_scale = "auto", which keeps returns within ±10.'
_SHARED_LSTM = "Actor and critic share one LSTM, and both train it."
_REPLAY_BUFFER = Equivalent(advice="There is no hindsight replay, and the buffer cannot be replaced.")
_ROLLOUT_BUFFER = Equivalent(advice="The rollout buffer cannot be replaced.")
_GAUSSIAN_NOISE = "Only td3 adds noise to its actions."

# The keys that are not also the name of a setting.
KEY_EQUIVALENTS = {
    "n_timesteps": Equivalent("run.total_steps"),
    "total_timesteps": Equivalent("run.total_steps"),
    "eval_freq": Equivalent("run.eval_interval", "It counts steps over all envs."),
    "n_eval_episodes": Equivalent("run.eval_episodes"),
    "save_freq": Equivalent("run.keep_policy_interval", "It counts steps over all envs."),
    "tensorboard_log": Equivalent("run.tensorboard", "Set it to true, and the events are saved in the run."),
    "callback": Equivalent(advice="From Python, pass a function as rltui.train(..., callback=f)."),
    "verbose": Equivalent(advice="Progress is always shown."),
    "progress_bar": Equivalent(advice="Progress is always shown."),
    "stats_window_size": Equivalent(advice="The mean return covers 100 episodes.", neutral_values=(100,)),
    "env_kwargs": Equivalent("env.kwargs"),
    "env_wrapper": Equivalent("env.wrappers", 'Write [{ path = "module:Class", kwargs = { ... } }].'),
    "frame_stack": Equivalent(
        "env.wrappers",
        'Add { path = "gymnasium.wrappers:FrameStackObservation", kwargs = { stack_size = N } }.',
    ),
    "vec_env_wrapper": Equivalent(advice="env.wrappers takes wrappers of a single env."),
    "monitor_kwargs": Equivalent(advice="The numbers in the env's info are logged without it."),
    "normalize": Equivalent("agent.normalize_observations", "For rewards, see agent.reward_scale."),
    "norm_obs": Equivalent("agent.normalize_observations"),
    "norm_reward": Equivalent(advice=_SCALED_REWARDS),
    "clip_obs": Equivalent(advice=_CLIPPED_OBSERVATIONS, neutral_values=(10,)),
    "clip_reward": Equivalent(
        advice="Rewards are clipped only by env.atari_preprocessing, which always does."
    ),
    "policy": Equivalent(
        advice="The observation space selects an MLP or a CNN, and agent.lstm_hidden_size adds an LSTM."
    ),
    "policy_kwargs": Equivalent(
        "[agent] itself",
        "Write net_arch, activation_fn, ortho_init, log_std_init and features_extractor_class there.",
    ),
    "normalize_images": Equivalent(advice="Images are always scaled.", neutral_values=(True,)),
    "share_features_extractor": Equivalent(advice="a2c and ppo share it, and sac and td3 do not."),
    "n_critics": Equivalent(advice="sac and td3 have two critics.", neutral_values=(2,)),
    "squash_output": Equivalent(advice="a2c and ppo clip their sampled actions.", neutral_values=(False,)),
    "n_lstm_layers": Equivalent(advice="The LSTM has one layer.", neutral_values=(1,)),
    "enable_critic_lstm": Equivalent(advice=_SHARED_LSTM),
    "shared_lstm": Equivalent(advice=_SHARED_LSTM),
    "lstm_kwargs": Equivalent(advice="agent.lstm_hidden_size is the LSTM's only setting."),
    "optimizer_class": Equivalent("agent.optimizer", "It is adam or rmsprop."),
    "use_rms_prop": Equivalent("agent.optimizer", "It is adam or rmsprop."),
    "optimizer_kwargs": Equivalent(advice=_FIXED_OPTIMIZER),
    "rms_prop_eps": Equivalent(advice=_FIXED_OPTIMIZER, neutral_values=(1e-5,)),
    "clip_range_vf": Equivalent(advice="The value loss is not clipped."),
    "use_sde": Equivalent(
        advice="Exploration noise is Gaussian. In sac and td3, agent.noise_correlation makes it persist.",
        neutral_values=(False,),
    ),
    "sde_sample_freq": _GSDE_OPTION,
    "use_sde_at_warmup": _GSDE_OPTION,
    "use_expln": _GSDE_OPTION,
    "clip_mean": _GSDE_OPTION,
    "full_std": _GSDE_OPTION._replace(neutral_values=(True,)),
    "action_noise": Equivalent("agent.action_noise_std", _GAUSSIAN_NOISE),
    "noise_std": Equivalent("agent.action_noise_std", _GAUSSIAN_NOISE),
    "noise_type": Equivalent(
        "agent.noise_correlation", "0 is normal noise, and 0.9985 is Ornstein-Uhlenbeck noise."
    ),
    "optimize_memory_usage": Equivalent(
        advice="The replay buffer always stores an observation once.", neutral_values=(False,)
    ),
    "replay_buffer_class": _REPLAY_BUFFER,
    "replay_buffer_kwargs": _REPLAY_BUFFER,
    "rollout_buffer_class": _ROLLOUT_BUFFER,
    "rollout_buffer_kwargs": _ROLLOUT_BUFFER,
}

_RECURRENT_PPO = 'Its equivalent is "ppo" with agent.lstm_hidden_size = 256.'
_MASKED_PPO = 'Its equivalent is "ppo" with env.action_mask = true.'
# By lowercase name without separators.
_ALGORITHM_ADVICE = {
    "ppolstm": _RECURRENT_PPO,
    "recurrentppo": _RECURRENT_PPO,
    "maskableppo": _MASKED_PPO,
    "ppomask": _MASKED_PPO,
    "ddpg": "rltui has no DDPG. The nearest is td3 with policy_delay = 1 and target_policy_noise = 0.",
    "trpo": "rltui has no TRPO.",
    "qrdqn": "rltui has no QR-DQN.",
    "tqc": "rltui has no TQC.",
    "crossq": "rltui has no CrossQ.",
    "ars": "rltui has no ARS.",
    "her": "rltui has no hindsight experience replay.",
}
_ACTIVATIONS = {
    name.replace("_", ""): name for name in get_args(AgentSettings.model_fields["activation_fn"].annotation)
}
_OPTIMIZERS = {"adam": "adam", "rmsprop": "rmsprop"}
_CLASS_CHOICES = {"agent.activation_fn": _ACTIVATIONS, "agent.optimizer": _OPTIMIZERS}
# Classes of torch and Stable-Baselines3 whose names resemble a choice with another meaning.
_OTHER_CLASSES = re.compile(r"[cs]elu|[pr]relu|relu6|glu|hardtanh|adamw|adamax|[nr]adam|rmsproptflike|rprop")


def describe_algorithm(name: str) -> str:
    """Return what to use for an algorithm of Stable-Baselines3 that is not built in, or else ""."""
    return _ALGORITHM_ADVICE.get(re.sub(r"[\s_-]", "", name.lower()), "")


def describe_foreign_key(key: str, setting_names: Iterable[str]) -> str:
    """Return the equivalent of `key` if it names a key of Stable-Baselines3, or misspells one, or else ""."""
    # The innermost known name, since policy_kwargs.net_arch has a table's name before it.
    names = key[:200].split(".")
    if name := next((name for name in reversed(names) if name in KEY_EQUIVALENTS), ""):
        return f"{name} is from Stable-Baselines3 or RL Zoo. {KEY_EQUIVALENTS[name].text}"
    closest = get_close_matches(names[-1].lower(), [*setting_names, *KEY_EQUIVALENTS], n=1, cutoff=0.8)
    return describe_foreign_key(closest[0], ()) if closest and closest[0] in KEY_EQUIVALENTS else ""


def convert_linear_schedule(raw: object) -> str | None:
    """Convert "lin_0.001" to "0.001 to 0". Return None if `raw` does not have that form."""
    if not isinstance(raw, str) or not raw.startswith("lin_"):
        return None
    try:
        return f"{format_setting_value(parse_number(raw.removeprefix('lin_')))} to 0"
    except ValueError:
        return None


def find_class_choice(key: str, class_path: object) -> str | None:
    """Return the choice of the setting `key` for a class such as "nn.ReLU", or None if it has none."""
    return _CLASS_CHOICES[key].get(_get_class_name(class_path))


def describe_foreign_value(key: str, raw: object, *, is_schedule: bool) -> str:
    """Return what to write for a value of `key` in Stable-Baselines3's notation, or "" if it is not one."""
    text = str(raw).strip("'\" ")
    if is_schedule and (schedule := convert_linear_schedule(text)):
        return f'is RL Zoo\'s notation. Its equivalent is "{schedule}"'
    if key in _CLASS_CHOICES:
        if choice := find_class_choice(key, text):
            return f'is a class. Its equivalent is "{choice}"'
        if "." in text or _OTHER_CLASSES.fullmatch(_get_class_name(text)):
            return f"has no equivalent in rltui, which has {', '.join(_CLASS_CHOICES[key].values())}"
    return next(
        (advice for pattern, advice in _VALUE_ADVICE.get(key, {}).items() if re.search(pattern, text)), ""
    )


def _get_class_name(class_path: object) -> str:
    return str(class_path).rpartition(".")[2].lower()


# By setting: the pattern of a value in Stable-Baselines3's notation, and the suffix of its error message.
_VALUE_ADVICE: Mapping[str, Mapping[str, str]] = {
    "agent.gradient_steps": {
        "^-1$": "means one for each collected step. Its equivalent is agent.train_freq times env.n_envs"
    },
    "agent.train_freq": {
        "episode": 'must be an integer. Only dqn can count episodes, with agent.train_freq_unit = "episode"',
        "step": "must be an integer, which counts steps",
    },
    "agent.ent_coef": {"^auto_": 'has no equivalent. In sac, "auto" learns it from a fixed initial value'},
    "agent.target_kl": {"^(None|null)$": "means no limit. Its equivalent is 0"},
    "agent.net_arch": {r"dict\(": "is Python. Write a table such as { pi = [64], vf = [256, 256] }"},
}
