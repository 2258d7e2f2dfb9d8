"""The settings of the policy-gradient algorithms."""

from typing import Literal

from rltui.config.agent_settings import (
    ALGORITHM_GROUP,
    EXPLORATION_GROUP,
    MAX_BATCH_SIZE,
    MAX_LAYER_UNITS,
    NETWORK_GROUP,
    OPTIMIZER_GROUP,
    AgentSettings,
)
from rltui.config.fields import COMMON_GROUP, override_default, setting
from rltui.config.schedule import Schedule


class PolicyGradientSettings(AgentSettings):
    """Settings common to the algorithms that learn a stochastic policy."""

    critic_learning_rate: Schedule = setting(
        1e-2,
        "Learning rate of the value network.",
        minimum=0,
        maximum=1000,
        group=OPTIMIZER_GROUP,
        change="live",
    )
    normalize_advantage: bool = setting(
        True,
        "Normalize each batch's advantages to mean 0 and standard deviation 1.",
        group=ALGORITHM_GROUP,
        change="live",
    )
    discount_gradient: bool = setting(
        False,
        "Weight step t by γ^t, which gives the exact gradient of the discounted return. Most "
        "implementations omit this factor.",
        group=ALGORITHM_GROUP,
    )
    ent_coef: Schedule = setting(
        0.0,
        "Entropy coefficient. Raise it if the policy becomes deterministic too early.",
        minimum=0,
        maximum=1000,
        group=EXPLORATION_GROUP,
        change="live",
    )
    log_std_init: float = setting(
        -0.5,
        "Initial log standard deviation for Box actions, which are rescaled to ±1.",
        minimum=-20,
        maximum=5,
        group=EXPLORATION_GROUP,
        change="never",
    )
    log_gradient_variance: bool = setting(
        False,
        "Log the variance of the policy gradient across a batch's episodes or envs. It takes time, but "
        "does not change the results.",
        group=OPTIMIZER_GROUP,
        change="live",
    )

    @property
    def is_gradient_discounted(self) -> bool:
        return self.discount_gradient

    def get_policy_format(self) -> str:
        return "stochastic"

    def _find_variance_conflicts(self, count_key: str, sample_count: int) -> dict[str, str]:
        if not self.log_gradient_variance or sample_count > 1:
            return {}
        reason = f"a variance needs at least 2 samples, but {count_key} = 1. Raise it, or set this to false"
        return {"agent.log_gradient_variance": reason}


class ReinforceSettings(PolicyGradientSettings):
    env_and_run_defaults = {"env.n_envs": 16, "run.total_steps": 300_000}  # noqa: RUF012

    learning_rate: Schedule = override_default(AgentSettings, "learning_rate", 5e-3)
    n_episodes: int = setting(
        16, "Complete episodes per update. More reduces gradient variance.", minimum=1, maximum=100_000
    )
    returns: Literal["reward-to-go", "whole-episode"] = setting(
        "reward-to-go",
        "Return that weights each action. whole-episode has higher variance than reward-to-go.",
    )
    baseline: Literal["learned", "moving-average", "none"] = setting(
        "learned",
        "Subtracted from the return to reduce variance: a value network, an average of past returns, or "
        "none.",
    )
    baseline_rate: float = setting(
        0.3,
        "Weight of the latest batch in the exponential moving average.",
        above=0,
        maximum=1,
        group=ALGORITHM_GROUP,
        needs=("baseline", "moving-average"),
        change="live",
    )
    critic_steps: int = setting(
        5,
        "Gradient steps of the value network per update.",
        minimum=1,
        maximum=10_000,
        group=ALGORITHM_GROUP,
        needs=("baseline", "learned"),
        change="live",
    )
    critic_learning_rate: Schedule = override_default(
        PolicyGradientSettings, "critic_learning_rate", 1e-2, enabled_if=("baseline", "learned")
    )
    normalize_advantage: bool = override_default(PolicyGradientSettings, "normalize_advantage", False)
    discount_gradient: bool = override_default(
        PolicyGradientSettings, "discount_gradient", False, enabled_if=("returns", "reward-to-go")
    )
    episode_cap: int | None = setting(
        None,
        "Maximum length of a training episode. auto is the env's time limit, or 1,000 if it has none.",
        minimum=1,
        unit="steps",
        group=ALGORITHM_GROUP,
    )

    @property
    def is_gradient_discounted(self) -> bool:
        # The full episode return already discounts each reward from the start.
        return self.discount_gradient and self.returns == "reward-to-go"

    def get_observation_capacity(self, n_envs: int, episode_steps: int) -> tuple[int, str]:
        return 2 * self.n_episodes * (self.episode_cap or episode_steps), "agent.n_episodes"

    def find_conflicts(self, n_envs: int) -> dict[str, str]:
        return self._find_variance_conflicts("agent.n_episodes", self.n_episodes)


class RolloutSettings(PolicyGradientSettings):
    """Settings common to the algorithms that learn from fixed-length rollouts."""

    n_steps: int = setting(
        32,
        "Steps per env in each rollout. Higher gives fewer updates, less bias and more variance.",
        minimum=1,
        maximum=MAX_BATCH_SIZE,
        change="live",
    )

    def get_observation_capacity(self, n_envs: int, episode_steps: int) -> tuple[int, str]:
        return 2 * self.n_steps * n_envs, "agent.n_steps"

    def find_conflicts(self, n_envs: int) -> dict[str, str]:
        return self._find_variance_conflicts("env.n_envs", n_envs)


class ActorCriticSettings(RolloutSettings):
    env_and_run_defaults = {"env.n_envs": 16, "run.total_steps": 300_000}  # noqa: RUF012

    learning_rate: Schedule = override_default(AgentSettings, "learning_rate", 2e-3)
    critic_steps: int = override_default(
        ReinforceSettings, "critic_steps", 5, enabled_if=None, group=COMMON_GROUP
    )


class AdvantageSettings(RolloutSettings):
    """Settings common to A2C and PPO."""

    gae_lambda: float = setting(
        0.95,
        "λ of generalized advantage estimation. 1 is the n-step return. Lower trades variance for bias.",
        minimum=0,
        maximum=1,
        change="live",
    )
    lookahead: int | None = setting(
        None,
        "Maximum length of each state's n-step return. auto extends it to the end of the rollout.",
        minimum=1,
        unit="steps",
        group=ALGORITHM_GROUP,
        change="live",
    )
    vf_coef: float = setting(
        0.5,
        "Value loss coefficient. It matters where actor and critic share a CNN, an LSTM or an extractor.",
        minimum=0,
        group=OPTIMIZER_GROUP,
        change="live",
    )
    lstm_hidden_size: int = setting(
        0,
        "Units of an LSTM after the encoder, for tasks that need memory. 0 gives a feedforward policy.",
        minimum=0,
        maximum=MAX_LAYER_UNITS,
        group=NETWORK_GROUP,
        change="never",
    )

    def get_policy_format(self) -> str:
        return "recurrent" if self.lstm_hidden_size else "stochastic"


class A2CSettings(AdvantageSettings):
    env_and_run_defaults = {"env.n_envs": 8, "run.total_steps": 300_000}  # noqa: RUF012

    learning_rate: Schedule = override_default(AgentSettings, "learning_rate", "0.002 to 0.0002")
    critic_learning_rate: Schedule = override_default(
        PolicyGradientSettings, "critic_learning_rate", "0.01 to 0.001"
    )
    ent_coef: Schedule = override_default(PolicyGradientSettings, "ent_coef", 0.01)


class PPOSettings(AdvantageSettings):
    env_and_run_defaults = {"env.n_envs": 8, "run.total_steps": 200_000}  # noqa: RUF012

    learning_rate: Schedule = override_default(AgentSettings, "learning_rate", "0.001 to 0.0001")
    critic_learning_rate: Schedule = override_default(PolicyGradientSettings, "critic_learning_rate", 3e-3)
    n_steps: int = override_default(RolloutSettings, "n_steps", 128)
    n_epochs: int = setting(8, "Optimization epochs per rollout.", minimum=1, maximum=1000, change="live")
    batch_size: int = setting(
        256,
        "Minibatch size. With an LSTM, it is rounded down to whole rollouts of at least one env.",
        minimum=1,
        maximum=MAX_BATCH_SIZE,
        change="live",
    )
    clip_range: Schedule = setting(
        0.2,
        "Clipping range of the probability ratio. Lower gives smaller policy updates.",
        minimum=0,
        maximum=1000,
        group=ALGORITHM_GROUP,
        change="live",
    )
    target_kl: float = setting(
        0.0,
        "Stop an update early when the KL divergence exceeds 1.5 times this value. 0 disables the limit.",
        minimum=0,
        group=ALGORITHM_GROUP,
        change="live",
    )
