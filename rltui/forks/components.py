"""Selects the components that a fork inherits, given the settings that differ from its parent's."""

from collections.abc import Collection, Mapping
from enum import StrEnum

from rltui.config.agent_settings import AgentSettings
from rltui.config.algorithms import ALGORITHMS, get_base_algorithm
from rltui.config.fields import SettingDeclaration
from rltui.runs.env_changes import ENV_CODE_KEY, EVALUATION_KEYS, TASK_KEYS
from rltui.runs.models import ForkOrigin


class ForkComponent(StrEnum):
    POLICY = "policy"
    NORMALIZER = "normaliser"
    CRITIC = "critic"
    OTHER_NETWORKS = "any other networks"
    OPTIMIZER = "optimiser"
    REWARD_SCALE = "reward scale"
    REPLAY_BUFFER = "replay"
    # Implies all other components, as in a resume.
    UNFINISHED_EPISODES = "unfinished episodes"
    OTHER_AGENT_STATE = "agent's other state"
    # What the env keeps between episodes, such as a curriculum's level.
    ENV_STATE = "env state"
    HISTORY = "history"
    BEST_POLICY = "best policy"


# A built-in algorithm has each of these components if it has the setting.
_SETTING_BY_COMPONENT = {
    ForkComponent.CRITIC: "critic_learning_rate",
    ForkComponent.REWARD_SCALE: "reward_scale",
}


def select_fork_components(
    origin: ForkOrigin,
    settings: AgentSettings,
    changed_keys: Collection[str],
    declarations: Mapping[str, SettingDeclaration],
) -> tuple[list[str], list[str]]:
    """Return the components that a fork inherits, and descriptions of the dropped ones with reasons."""
    if origin == "start":
        return [], ["all state (only the settings are inherited)"]

    def describe_difference(*keys: str) -> str:
        matching_keys = [key for key in keys if key in changed_keys]
        return f"{' and '.join(matching_keys[:3])} changed" if matching_keys else ""

    fork_only_keys = [
        key
        for key, info in declarations.items()
        if info.change == "fork" and (info.table != "run" or key == "run.seed")
    ]
    unsaved_reason = "not kept with the best checkpoint" if origin == "best" else ""
    restart_reason = (
        describe_difference("agent.algorithm")
        or describe_difference(ENV_CODE_KEY, *fork_only_keys)
        or unsaved_reason
    )
    reasons = {
        ForkComponent.POLICY: "",
        ForkComponent.NORMALIZER: "",
        ForkComponent.CRITIC: describe_difference("agent.algorithm"),
        ForkComponent.OTHER_NETWORKS: "",
        ForkComponent.OPTIMIZER: describe_difference("agent.algorithm")
        or describe_difference("agent.optimizer"),
        ForkComponent.REWARD_SCALE: describe_difference(*TASK_KEYS),
        ForkComponent.REPLAY_BUFFER: describe_difference(*TASK_KEYS, "env.n_envs") or unsaved_reason,
        ForkComponent.OTHER_AGENT_STATE: restart_reason,
        ForkComponent.UNFINISHED_EPISODES: restart_reason,
        ForkComponent.ENV_STATE: describe_difference(*TASK_KEYS),
        ForkComponent.HISTORY: "",
        ForkComponent.BEST_POLICY: describe_difference(*EVALUATION_KEYS),
    }
    if settings.algorithm in ALGORITHMS:
        del reasons[ForkComponent.OTHER_AGENT_STATE], reasons[ForkComponent.OTHER_NETWORKS]
    if not settings.has_replay_buffer:
        del reasons[ForkComponent.REPLAY_BUFFER]
    for component, setting_name in _SETTING_BY_COMPONENT.items():
        if not (get_base_algorithm(settings) and hasattr(settings, setting_name)):
            del reasons[component]
    inherited_components = [component.value for component, reason in reasons.items() if not reason]
    components_by_reason = {
        cause: [component for component in reasons if reasons[component] == cause]
        for cause in reasons.values()
        if cause
    }
    return inherited_components, [
        f"{', '.join(components)} ({cause})" for cause, components in components_by_reason.items()
    ]
