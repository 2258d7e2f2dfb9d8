"""Finding an agent's class by the value of agent.algorithm."""

import inspect
import pkgutil

from rltui.agents.base import Agent
from rltui.config.agent_settings import AgentSettings
from rltui.config.algorithms import ALGORITHMS
from rltui.envs.user_modules import import_class
from rltui.errors import InputError, InputProblem

_KEY = "agent.algorithm"


def load_agent_class(algorithm: str) -> type[Agent]:
    if algorithm in ALGORITHMS:
        built_in: type[Agent] = pkgutil.resolve_name(ALGORITHMS[algorithm].agent_import_path)
        return built_in
    agent_class = import_class(algorithm, Agent, "rltui.Agent", _KEY)  # type: ignore[type-abstract]
    if inspect.isabstract(agent_class):
        raise InputError(
            InputProblem(
                _KEY, f"{algorithm} must define {' and '.join(sorted(agent_class.__abstractmethods__))}."
            )
        )
    if not (isinstance(agent_class.Settings, type) and issubclass(agent_class.Settings, AgentSettings)):
        raise InputError(
            InputProblem(_KEY, f"{algorithm}.Settings is not a subclass of rltui.AgentSettings.")
        )
    return agent_class
