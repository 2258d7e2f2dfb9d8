"""The settings of the algorithms that learn from a replay buffer."""

from collections.abc import Set
from typing import Any, Literal

from pydantic import field_validator

from rltui.config.agent_settings import (
    ALGORITHM_GROUP,
    EXPLORATION_GROUP,
    MAX_BATCH_SIZE,
    NETWORK_GROUP,
    OPTIMIZER_GROUP,
    AgentSettings,
)
from rltui.config.fields import LayerSizes, override_default, setting
from rltui.config.schedule import Schedule


class OffPolicySettings(AgentSettings):
    """Settings common to the algorithms that learn from a replay buffer."""

    batch_size: int = setting(
        128,
        "Minibatch size, sampled from the replay buffer for each gradient step.",
        minimum=1,
        maximum=MAX_BATCH_SIZE,
        change="live",
    )
    n_steps: int = setting(
        5,
        "Length of the n-step return. Higher propagates rewards faster, with more off-policy bias.",
        minimum=1,
        maximum=100,
        change="live",
    )
    buffer_size: int = setting(
        100_000, "Capacity of the replay buffer.", minimum=1, maximum=1e9, unit="transitions"
    )
    train_freq: int = setting(
        1,
        "Update interval, in steps of each env.",
        minimum=1,
        group=ALGORITHM_GROUP,
        change="live",
    )
    gradient_steps: int = setting(
        1, "Gradient steps per update.", minimum=1, maximum=100_000, group=ALGORITHM_GROUP, change="live"
    )
    learning_starts: int = setting(
        1000,
        "Steps to collect before the first update.",
        minimum=0,
        unit="steps",
        group=EXPLORATION_GROUP,
        change="live",
    )

    @property
    def has_replay_buffer(self) -> bool:
        return True

    def get_observation_capacity(self, n_envs: int, episode_steps: int) -> tuple[int, str]:
        return self.buffer_size, "agent.buffer_size"


class DQNSettings(OffPolicySettings):
    env_and_run_defaults = {"env.n_envs": 16, "run.total_steps": 200_000}  # noqa: RUF012

    learning_rate: Schedule = override_default(AgentSettings, "learning_rate", "0.002 to 0.0002")
    max_grad_norm: float = override_default(AgentSettings, "max_grad_norm", 10.0)
    target_network: Literal["polyak", "periodic", "none"] = setting(
        "polyak",
        "Target network update: soft (polyak), hard (periodic), or no target network (none).",
        group=ALGORITHM_GROUP,
    )
    tau: float = setting(
        0.05,
        "Fraction by which each soft update moves the target network. Lower is slower and more stable.",
        above=0,
        maximum=1,
        group=ALGORITHM_GROUP,
        needs=("target_network", "polyak"),
        change="live",
    )
    target_update_interval: int = setting(
        500,
        "Interval between hard updates of the target network. Longer is more stable.",
        minimum=1,
        unit="steps",
        group=ALGORITHM_GROUP,
        needs=("target_network", "periodic"),
        change="live",
    )
    double_q: bool = setting(
        True,
        "Use Double DQN targets, which reduce the overestimation of Q-values.",
        group=ALGORITHM_GROUP,
        change="live",
    )
    dueling: bool = setting(
        False,
        "Use a dueling head, which splits Q into a state value and an advantage for each action.",
        group=ALGORITHM_GROUP,
        change="never",
    )
    loss: Literal["huber", "squared"] = setting(
        "huber",
        "Loss on the TD error. huber is less sensitive to outliers than squared.",
        group=ALGORITHM_GROUP,
        change="live",
    )
    train_freq_unit: Literal["step", "episode"] = setting(
        "step", "Unit of train_freq: steps or episodes of each env.", group=ALGORITHM_GROUP
    )
    epsilon: Schedule | None = setting(
        None,
        'Probability ε of a random action: a constant, or a schedule such as "0.5 to 0.05". auto uses the '
        "exploration_* settings.",
        minimum=0,
        maximum=1,
        group=EXPLORATION_GROUP,
        change="live",
    )
    exploration_initial_eps: float = setting(
        1.0,
        "Initial probability ε of a random action.",
        minimum=0,
        maximum=1,
        group=EXPLORATION_GROUP,
        change="live",
        needs=("epsilon", None),
    )
    exploration_final_eps: float = setting(
        0.05,
        "Final probability ε of a random action. Evaluation is always greedy.",
        minimum=0,
        maximum=1,
        group=EXPLORATION_GROUP,
        change="live",
        needs=("epsilon", None),
    )
    exploration_fraction: float = setting(
        0.2,
        "Fraction of the run over which ε decays. Raise it for sparse rewards.",
        minimum=0,
        maximum=1,
        group=EXPLORATION_GROUP,
        change="live",
        needs=("epsilon", None),
    )

    prioritized_replay: bool = setting(
        False,
        "Sample transitions with a large TD error more often, and weight their loss to offset that.",
        group=ALGORITHM_GROUP,
    )
    prioritized_replay_alpha: float = setting(
        0.6,
        "Exponent α of the priorities. 0 samples uniformly, and 1 in proportion to the TD error.",
        minimum=0,
        maximum=2,
        group=ALGORITHM_GROUP,
        needs=("prioritized_replay", True),
    )
    prioritized_replay_beta: Schedule = setting(
        "0.4 to 1",
        "Exponent β of the importance weights. 1 fully corrects the bias of prioritized sampling.",
        minimum=0,
        maximum=1,
        group=ALGORITHM_GROUP,
        needs=("prioritized_replay", True),
        change="live",
    )

    @field_validator("net_arch")
    @classmethod
    def _require_one_network(cls, net_arch: LayerSizes) -> LayerSizes:
        if isinstance(net_arch, dict):
            raise ValueError("must be a list, such as [64, 64], because DQN has only one network")
        return net_arch

    @property
    def epsilon_schedule(self) -> Schedule:
        """`epsilon` if it is set, or else the linear decay defined by the exploration_* settings."""
        return self.epsilon or self._decaying_epsilon

    @property
    def _decaying_epsilon(self) -> Schedule:
        percent = 100 * self.exploration_fraction
        return Schedule(self.exploration_initial_eps, self.exploration_final_eps, percent)

    def get_implied_changes(self, overridden: Set[str], *, has_started: bool) -> dict[str, Any]:
        """If `has_started`, exploration_final_eps alone makes ε constant; the other two restart its decay."""
        exploration_names = {name for name in overridden if name.startswith("exploration_")}
        if not exploration_names or "epsilon" in overridden:
            return {}
        if not has_started:
            return {"epsilon": None}
        if exploration_names == {"exploration_final_eps"} or self.exploration_fraction == 0:
            return {"epsilon": Schedule(self.exploration_final_eps, self.exploration_final_eps)}
        return {"epsilon": self._decaying_epsilon}


class TwinCriticSettings(OffPolicySettings):
    """Settings common to SAC and TD3."""

    env_and_run_defaults = {"env.n_envs": 8, "run.total_steps": 100_000}  # noqa: RUF012

    learning_rate: Schedule = override_default(AgentSettings, "learning_rate", "0.002 to 0.0005")
    max_grad_norm: float = override_default(AgentSettings, "max_grad_norm", 0.0)
    # The lower of two critics underestimates, and longer horizons and n-step targets compound that.
    gamma: float = override_default(AgentSettings, "gamma", 0.98)
    n_steps: int = override_default(OffPolicySettings, "n_steps", 1)
    buffer_size: int = override_default(OffPolicySettings, "buffer_size", 300_000)
    gradient_steps: int = override_default(OffPolicySettings, "gradient_steps", 2)
    critic_learning_rate: Schedule = setting(
        "0.004 to 0.001",
        "Learning rate of the two critics.",
        minimum=0,
        maximum=1000,
        group=OPTIMIZER_GROUP,
        change="live",
    )
    critic_layer_norm: bool = setting(
        True,
        "Normalize the critics' hidden layers, which allows higher learning rates and fewer updates.",
        group=NETWORK_GROUP,
        change="never",
    )
    tau: float = override_default(DQNSettings, "tau", 0.05, enabled_if=None)
    policy_delay: int = setting(
        2,
        "Gradient steps of the critics for each one of the actor.",
        minimum=1,
        maximum=100_000,
        group=ALGORITHM_GROUP,
        change="live",
    )
    noise_correlation: float = setting(
        0.0,
        "Correlation of the exploration noise between consecutive steps. Raise it toward 1 if rewards need "
        "a sustained action.",
        minimum=0,
        maximum=1,
        group=EXPLORATION_GROUP,
        change="live",
    )


class SACSettings(TwinCriticSettings):
    ent_coef: Schedule | None = setting(
        None,
        "Entropy coefficient α, in scaled rewards. auto learns it, so that the entropy nears target_entropy.",
        minimum=0,
        maximum=1000,
        group=EXPLORATION_GROUP,
        change="live",
    )
    target_entropy: float | None = setting(
        None,
        "Entropy toward which α is learned. auto is minus the number of action dimensions.",
        group=EXPLORATION_GROUP,
        needs=("ent_coef", None),
        change="live",
    )


class TD3Settings(TwinCriticSettings):
    tau: float = override_default(TwinCriticSettings, "tau", 0.1)
    action_noise_std: Schedule = setting(
        "0.3 to 0.1",
        "Standard deviation of the exploration noise on actions, which are rescaled to ±1.",
        minimum=0,
        maximum=1000,
        group=EXPLORATION_GROUP,
        change="live",
    )
    target_policy_noise: float = setting(
        0.2,
        "Standard deviation of the noise on the target action, which smooths the critics' target.",
        minimum=0,
        group=ALGORITHM_GROUP,
        change="live",
    )
    target_noise_clip: float = setting(
        0.5,
        "Largest absolute value of the noise on the target action.",
        minimum=0,
        group=ALGORITHM_GROUP,
        change="live",
    )
