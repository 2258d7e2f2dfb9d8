"""The settings that all agents have. Names are Stable-Baselines3's wherever the meaning is the same."""

from collections.abc import Set
from typing import Any, ClassVar, Literal

from pydantic import ValidationInfo, field_validator

from rltui.config.fields import LayerSizes, Settings, setting
from rltui.config.parsing import IMPORT_PATH_PATTERN
from rltui.config.schedule import Schedule

MAX_LAYERS = 16
MAX_LAYER_UNITS = 8192
MAX_BATCH_SIZE = 1_000_000

ALGORITHM_GROUP = "Algorithm"
EXPLORATION_GROUP = "Exploration"
NETWORK_GROUP = "Network"
OPTIMIZER_GROUP = "Optimizer"


class AgentSettings(Settings):
    """Settings common to all agents. Subclass it to add settings for a custom agent."""

    # By dotted key.
    env_and_run_defaults: ClassVar[dict[str, Any]] = {}

    algorithm: str = setting(..., "A built-in algorithm, or a custom agent as module:Class.")
    learning_rate: Schedule = setting(
        1e-3,
        'Step size of the optimizer, or a schedule such as "3e-3 to 0". Lower it if returns collapse.',
        minimum=0,
        maximum=1000,
        change="live",
    )
    gamma: float = setting(
        0.99,
        "Discount factor γ. The effective horizon is about 1/(1−γ) steps. Raise it for delayed rewards.",
        minimum=0,
        maximum=1,
    )
    net_arch: LayerSizes = setting(
        [64, 64],
        "Units in each hidden layer. [] gives a linear model. { pi = [64], vf = [256, 256] } sizes the "
        "policy and the value network separately.",
        minimum=1,
        maximum=MAX_LAYER_UNITS,
        group=NETWORK_GROUP,
        change="never",
    )
    activation_fn: Literal["relu", "tanh", "elu", "gelu", "silu", "leaky_relu"] = setting(
        "relu",
        "Activation function of the hidden layers. tanh is often more stable in continuous control.",
        group=NETWORK_GROUP,
        change="never",
    )
    ortho_init: bool = setting(
        True,
        "Initialize the MLPs and the CNN orthogonally. false uses PyTorch's default, except in output layers "
        "that start at zero.",
        group=NETWORK_GROUP,
        change="never",
    )
    features_extractor_class: str = setting(
        "",
        "Your own encoder as module:Class, with the interface of a Stable-Baselines3 features extractor.",
        group=NETWORK_GROUP,
        change="never",
    )
    features_extractor_kwargs: dict[str, Any] = setting(
        {},
        "Keyword arguments of the features extractor, such as { features_dim = 128 }.",
        group=NETWORK_GROUP,
        change="never",
    )
    normalize_observations: bool = setting(
        True,
        "Normalize observations by their running mean and standard deviation.",
        group=NETWORK_GROUP,
        change="never",
        needs=("features_extractor_class", ""),
    )
    normalize_pixels: bool = setting(
        False,
        "Normalize each pixel too, so that small objects stand out from a static background, as in Pong.",
        group=NETWORK_GROUP,
        change="never",
        needs=("normalize_observations", True),
    )
    reward_scale: float | None = setting(
        None,
        "Reward multiplier for training. Logged returns are unscaled. auto keeps value targets within ±10.",
        above=0,
        group=NETWORK_GROUP,
    )
    optimizer: Literal["adam", "rmsprop"] = setting(
        "adam",
        "Optimizer of all networks. adam suits most tasks. The A2C paper used rmsprop.",
        group=OPTIMIZER_GROUP,
    )
    max_grad_norm: float = setting(
        0.5,
        "Maximum gradient norm. 0 disables gradient clipping.",
        minimum=0,
        group=OPTIMIZER_GROUP,
        change="live",
    )

    @field_validator("net_arch")
    @classmethod
    def _limit_depth(cls, net_arch: LayerSizes) -> LayerSizes:
        if max(map(len, net_arch.values() if isinstance(net_arch, dict) else [net_arch])) > MAX_LAYERS:
            raise ValueError(f"must have at most {MAX_LAYERS} layers")
        return net_arch

    @field_validator("features_extractor_class")
    @classmethod
    def _require_import_path(cls, path: str) -> str:
        if path and not IMPORT_PATH_PATTERN.fullmatch(path):
            raise ValueError("must have the form module:Class")
        return path

    @field_validator("features_extractor_kwargs")
    @classmethod
    def _require_extractor_class(cls, kwargs: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        if kwargs and info.data.get("features_extractor_class") == "":
            raise ValueError("has no effect without agent.features_extractor_class")
        return kwargs

    @property
    def user_class_paths(self) -> list[str]:
        """The import paths of the custom agent and the features extractor, where they are set."""
        return [path for path in (self.algorithm, self.features_extractor_class) if ":" in path]

    @property
    def has_replay_buffer(self) -> bool:
        """If true, the settings include those of `OffPolicySettings`."""
        return False

    def get_layer_sizes(self, network: Literal["pi", "vf"]) -> list[int]:
        """Return the hidden layers of the policy ("pi") or of the value network ("vf")."""
        return self.net_arch[network] if isinstance(self.net_arch, dict) else self.net_arch

    def get_policy_format(self) -> str | None:
        """A fork can change to another algorithm and keep its policy if both return the same string."""
        return None

    def get_observation_capacity(self, n_envs: int, episode_steps: int) -> tuple[int, str]:
        """Return the maximum number of stored observations, and the key of the setting that controls it."""
        return n_envs, "env.n_envs"

    def find_conflicts(self, n_envs: int) -> dict[str, str]:
        """Return, by key, the reason why a value does not work with the others or with `n_envs` envs."""
        return {}

    def get_implied_changes(self, overridden: Set[str], *, has_started: bool) -> dict[str, Any]:
        """Return the further changes implied by the `overridden` settings of an existing run."""
        return {}
