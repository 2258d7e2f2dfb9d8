"""An interactive reinforcement-learning trainer for the terminal."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rltui.agents.a2c import A2C
    from rltui.agents.actor_critic import QActorCritic
    from rltui.agents.base import Agent, Transitions
    from rltui.agents.dqn import DQN
    from rltui.agents.optimizer import Optimizer
    from rltui.agents.policies import Policy, QPolicy, StochasticPolicy
    from rltui.agents.ppo import PPO
    from rltui.agents.reinforce import Reinforce
    from rltui.agents.sac import SAC
    from rltui.agents.td3 import TD3
    from rltui.api import load_policy, train
    from rltui.config.agent_settings import AgentSettings
    from rltui.config.fields import setting
    from rltui.config.schedule import Schedule
    from rltui.errors import InputError, TrainingError

__version__ = "0.1.0"

__all__ = [
    "A2C",
    "DQN",
    "PPO",
    "SAC",
    "TD3",
    "Agent",
    "AgentSettings",
    "InputError",
    "Optimizer",
    "Policy",
    "QActorCritic",
    "QPolicy",
    "Reinforce",
    "Schedule",
    "StochasticPolicy",
    "TrainingError",
    "Transitions",
    "load_policy",
    "setting",
    "train",
]

# Imported lazily: most of these need torch, which would delay the startup of the app and the CLI.
_MODULES = {
    "A2C": "agents.a2c",
    "DQN": "agents.dqn",
    "PPO": "agents.ppo",
    "SAC": "agents.sac",
    "TD3": "agents.td3",
    "QActorCritic": "agents.actor_critic",
    "Reinforce": "agents.reinforce",
    "Agent": "agents.base",
    "AgentSettings": "config.agent_settings",
    "InputError": "errors",
    "Optimizer": "agents.optimizer",
    "Policy": "agents.policies",
    "QPolicy": "agents.policies",
    "Schedule": "config.schedule",
    "StochasticPolicy": "agents.policies",
    "TrainingError": "errors",
    "Transitions": "agents.base",
    "load_policy": "api",
    "setting": "config.fields",
    "train": "api",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'rltui' has no attribute {name!r}")
    return getattr(import_module(f"rltui.{_MODULES[name]}"), name)
