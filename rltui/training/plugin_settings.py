"""Propagates setting changes to a plugin agent, and finds the settings that it does not re-read."""

from collections.abc import Collection
from typing import Any

from torch import optim

from rltui.agents.base import Agent, Task
from rltui.config.agent_settings import AgentSettings
from rltui.config.fields import describe_settings
from rltui.forks.agent_state import ASSIGNED_LEARNING_RATE_KEY
from rltui.runs.models import RunState


class PluginSettingsTracker:
    """Constructs the agent with a copy of `settings` that records which of them the agent reads."""

    def __init__(self, agent_class: type[Agent], settings: AgentSettings, task: Task) -> None:
        read_names: set[str] = set()

        def record_read(settings: AgentSettings, name: str) -> Any:
            read_names.add(name)
            return object.__getattribute__(settings, name)

        settings_class = type(settings)
        namespace = {"__getattribute__": record_read, "__module__": settings_class.__module__}
        self._tracked_settings = settings.model_copy()
        object.__setattr__(
            self._tracked_settings, "__class__", type(settings_class.__name__, (settings_class,), namespace)
        )
        self._settings, self._read_names = settings, read_names
        self.agent = agent_class(self._tracked_settings, task)

        declarations = describe_settings("agent", settings_class).values()
        live_names = {info.name for info in declarations if info.change == "live"}
        # Excludes settings that the plugin declares but has not read yet: it may read them later in the run.
        self._candidate_names = live_names & {*read_names, *AgentSettings.model_fields}
        self._constructor_names = live_names & read_names
        read_names.clear()

        attributes = vars(self.agent).values()
        self._optimizers = [attribute for attribute in attributes if isinstance(attribute, optim.Optimizer)]
        for group in self._get_param_groups():
            # "initial_lr" shows that a scheduler controls the group.
            if group["lr"] == self.agent.now(settings.learning_rate) and "initial_lr" not in group:
                group[ASSIGNED_LEARNING_RATE_KEY] = group["lr"]

    def apply_changes(self, keys: Collection[str]) -> None:
        """Propagate the changed settings `keys`. Call it after updating the run's settings."""
        self._tracked_settings.update_in_place(self._settings)
        if "agent.learning_rate" in keys:
            self.assign_learning_rate(is_forced=True)

    def assign_learning_rate(self, *, is_forced: bool = False) -> None:
        """Set "lr" in each param group that follows agent.learning_rate, unless the agent has modified it."""
        for group in self._get_param_groups():
            if ASSIGNED_LEARNING_RATE_KEY in group and (
                is_forced or group["lr"] == group[ASSIGNED_LEARNING_RATE_KEY]
            ):
                group["lr"] = group[ASSIGNED_LEARNING_RATE_KEY] = self.agent.now(self._settings.learning_rate)

    def record_unread_settings(self, state: RunState, *, has_updated: bool) -> None:
        """Set state.unread_settings.

        Unless `has_updated`, use the previous launch's value or the settings read in __init__.
        """
        if has_updated:
            names = self._candidate_names
        elif state.updates:
            names = {key.removeprefix("agent.") for key in state.unread_settings}
        else:
            names = self._constructor_names
        if any(ASSIGNED_LEARNING_RATE_KEY in group for group in self._get_param_groups()):
            names = names - {"learning_rate"}
        state.unread_settings = sorted(f"agent.{name}" for name in names - self._read_names)

    def _get_param_groups(self) -> list[dict[str, Any]]:
        return [group for optimizer in self._optimizers for group in optimizer.param_groups]
