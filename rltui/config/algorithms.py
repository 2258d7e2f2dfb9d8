"""The registry of built-in algorithms, which can be read without importing torch."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from pydantic import ConfigDict

from rltui.config.agent_settings import AgentSettings
from rltui.config.off_policy_settings import DQNSettings, OffPolicySettings, SACSettings, TD3Settings
from rltui.config.on_policy_settings import A2CSettings, ActorCriticSettings, PPOSettings, ReinforceSettings


class UnvalidatedAgentSettings(AgentSettings):
    """A custom agent's settings, in a process that must not import its class."""

    model_config = ConfigDict(extra="allow")

    @property
    def has_replay_buffer(self) -> bool:
        return issubclass(self._get_base_class(), OffPolicySettings)

    def get_observation_capacity(self, n_envs: int, episode_steps: int) -> tuple[int, str]:
        return self._get_base_class().get_observation_capacity(self, n_envs, episode_steps)

    def _get_base_class(self) -> type[AgentSettings]:
        return ALGORITHMS[name].settings_class if (name := get_base_algorithm(self)) else AgentSettings


class AlgorithmSpec(NamedTuple):
    title: str
    summary: str
    settings_class: type[AgentSettings]
    agent_import_path: str
    # The function that returns its update rule, for the Method pane.
    rule_import_path: str
    # None if it supports every action space.
    required_actions: Literal["discrete", "bounded continuous"] | None = None


ALGORITHMS = {
    "dqn": AlgorithmSpec(
        "DQN",
        "Off-policy Q-learning with a replay buffer and ε-greedy exploration.",
        DQNSettings,
        "rltui.agents.dqn:DQN",
        "rltui.methods.dqn:build_steps",
        required_actions="discrete",
    ),
    "reinforce": AlgorithmSpec(
        "REINFORCE",
        "Monte Carlo policy gradient, estimated from complete episodes.",
        ReinforceSettings,
        "rltui.agents.reinforce:Reinforce",
        "rltui.methods.reinforce:build_steps",
    ),
    "actor-critic": AlgorithmSpec(
        "Q actor-critic",
        "Policy gradient that weights each action by a learned Q-value.",
        ActorCriticSettings,
        "rltui.agents.actor_critic:QActorCritic",
        "rltui.methods.actor_critic:build_steps",
    ),
    "a2c": AlgorithmSpec(
        "A2C",
        "Advantage actor-critic, with one update per rollout.",
        A2CSettings,
        "rltui.agents.a2c:A2C",
        "rltui.methods.a2c:build_steps",
    ),
    "ppo": AlgorithmSpec(
        "PPO",
        "Optimizes a clipped surrogate objective for several epochs per rollout.",
        PPOSettings,
        "rltui.agents.ppo:PPO",
        "rltui.methods.ppo:build_steps",
    ),
    "sac": AlgorithmSpec(
        "SAC",
        "Off-policy actor-critic that maximizes the return plus the policy's entropy.",
        SACSettings,
        "rltui.agents.sac:SAC",
        "rltui.methods.sac:build_steps",
        required_actions="bounded continuous",
    ),
    "td3": AlgorithmSpec(
        "TD3",
        "Off-policy actor-critic with a deterministic policy and delayed actor updates.",
        TD3Settings,
        "rltui.agents.td3:TD3",
        "rltui.methods.td3:build_steps",
        required_actions="bounded continuous",
    ),
}


def find_base_algorithm(setting_names: Iterable[str]) -> str | None:
    """Return the built-in algorithm that a custom agent extends, without importing the agent's class.

    A subclass inherits every setting of its base, and PPO's include A2C's.
    """
    # A stored config lacks the settings that were added later: some of those that all agents have, and this.
    optional_names = {*AgentSettings.model_fields, "log_gradient_variance"}
    names = {name.removeprefix("agent.") for name in setting_names} | optional_names
    candidates = (key for key, spec in ALGORITHMS.items() if spec.settings_class.model_fields.keys() <= names)
    return max(candidates, key=lambda key: len(ALGORITHMS[key].settings_class.model_fields), default=None)


def get_base_algorithm(settings: AgentSettings) -> str | None:
    """Return the built-in algorithm that the agent of `settings` is or extends, or None."""
    return (
        settings.algorithm if settings.algorithm in ALGORITHMS else find_base_algorithm(settings.model_dump())
    )
