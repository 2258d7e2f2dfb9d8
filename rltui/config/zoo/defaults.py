"""The defaults of Stable-Baselines3 2.9 and RL Zoo, by the name of the Zoo's hyperparameter file."""

from typing import Any, NamedTuple


class ZooAlgorithm(NamedTuple):
    # The value of agent.algorithm.
    algorithm: str
    # The constructor's arguments that are settings with the same name, and their defaults.
    arguments: dict[str, Any]
    # The default net_arch of an MLP policy, and of a CNN policy.
    mlp_layers: list[int]
    cnn_layers: list[int]
    # The settings that make rltui's algorithm behave like Stable-Baselines3's.
    fixed_settings: dict[str, Any]
    # How the algorithms differ with any entry.
    differences: tuple[str, ...]

    @property
    def is_on_policy(self) -> bool:
        return "gae_lambda" in self.arguments


# The defaults of the Zoo's --eval-freq and --eval-episodes.
EVALUATION_SETTINGS = {"run.eval_interval": 25_000, "run.eval_episodes": 5}
LSTM_HIDDEN_SIZE = 256

_ON_POLICY = {"gamma": 0.99, "ent_coef": 0, "vf_coef": 0.5, "max_grad_norm": 0.5}
_PPO = _ON_POLICY | {
    "learning_rate": 3e-4,
    "n_steps": 2048,
    "batch_size": 64,
    "n_epochs": 10,
    "gae_lambda": 0.95,
    "clip_range": 0.2,
    "normalize_advantage": True,
    "target_kl": 0,
}
_OFF_POLICY = {"gamma": 0.99, "buffer_size": 1_000_000, "learning_starts": 100, "n_steps": 1}
_TWIN_CRITIC = _OFF_POLICY | {"batch_size": 256, "tau": 0.005, "train_freq": 1, "gradient_steps": 1}
_TWIN_CRITIC_SETTINGS = {"critic_layer_norm": False, "max_grad_norm": 0, "noise_correlation": 0}

_ON_POLICY_DIFFERENCES = (
    "The gradients of actor and critic are clipped separately.",
    "The critic's output bias follows the mean return directly.",
    "Box actions are rescaled to ±1, and the policy's mean passes through tanh.",
    "The output layers start at zero.",
    "Adam's ε is 1e-8, not 1e-5.",
)
_PPO_DIFFERENCES = (
    *_ON_POLICY_DIFFERENCES,
    "Advantages are normalized over the rollout, not over each minibatch.",
)

ZOO_ALGORITHMS = {
    "a2c": ZooAlgorithm(
        "a2c",
        _ON_POLICY | {"learning_rate": 7e-4, "n_steps": 5, "gae_lambda": 1, "normalize_advantage": False},
        [64, 64],
        [],
        {},
        _ON_POLICY_DIFFERENCES,
    ),
    "ppo": ZooAlgorithm("ppo", _PPO, [64, 64], [], {}, _PPO_DIFFERENCES),
    "ppo_lstm": ZooAlgorithm(
        "ppo", _PPO | {"n_steps": 128, "batch_size": 128}, [64, 64], [], {}, _PPO_DIFFERENCES
    ),
    "dqn": ZooAlgorithm(
        "dqn",
        _OFF_POLICY
        | {
            "learning_rate": 1e-4,
            "batch_size": 32,
            "tau": 1,
            "train_freq": 4,
            "gradient_steps": 1,
            "target_update_interval": 10_000,
            "exploration_fraction": 0.1,
            "exploration_initial_eps": 1,
            "exploration_final_eps": 0.05,
            "max_grad_norm": 10,
        },
        [64, 64],
        [],
        {"double_q": False, "dueling": False, "prioritized_replay": False, "loss": "huber"},
        ("Actions before learning_starts are ε-greedy, not uniformly random.",),
    ),
    "sac": ZooAlgorithm(
        "sac",
        _TWIN_CRITIC | {"learning_rate": 3e-4, "ent_coef": "auto", "target_entropy": "auto"},
        [256, 256],
        [256, 256],
        _TWIN_CRITIC_SETTINGS | {"policy_delay": 1},
        ("A learned ent_coef starts at 0.02, not 1.",),
    ),
    "td3": ZooAlgorithm(
        "td3",
        _TWIN_CRITIC
        | {"learning_rate": 1e-3, "policy_delay": 2, "target_policy_noise": 0.2, "target_noise_clip": 0.5},
        [400, 300],
        [256, 256],
        _TWIN_CRITIC_SETTINGS | {"action_noise_std": 0},
        ("The actor is penalized for saturating its tanh.",),
    ),
}
