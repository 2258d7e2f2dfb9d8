"""The rules that resolve "auto" settings from the env and the length of the run."""

from collections.abc import Mapping
from typing import Any

from rltui.config.algorithms import find_base_algorithm

DEFAULT_MAX_EPISODE_STEPS = 1000
DEFAULT_MAX_EVAL_EPISODE_STEPS = 10_000
TARGET_LOG_ROW_COUNT = 500
MAX_LOG_INTERVAL = 10_000
# The gymnasium and native backends train equally fast at about 6 envs; native is about 17% faster at 8.
MIN_NATIVE_BACKEND_ENVS = 8
# Settings whose values are valid for one env only.
ENV_SPECIFIC_KEYS = (
    "run.target_return",
    "run.eval_episode_cap",
    "agent.episode_cap",
    "env.atari_preprocessing",
)
# Settings that are derived from run.total_steps at launch, and are kept when the run is extended.
LENGTH_SPECIFIC_KEYS = ("run.schedule_steps", "run.log_interval")


def compute_auto_values(
    values: Mapping[str, Any], reward_threshold: float | None, episode_limit: int | None
) -> dict[str, Any]:
    """Return the resolved value of each setting that depends on the env or run length, by dotted key."""
    total_steps = values["run.total_steps"]
    automatic = {
        "run.target_return": reward_threshold,
        "run.eval_episode_cap": episode_limit or DEFAULT_MAX_EVAL_EPISODE_STEPS,
        "run.schedule_steps": total_steps,
        "run.log_interval": min(max(total_steps // TARGET_LOG_ROW_COUNT, 1), MAX_LOG_INTERVAL),
    }
    if find_base_algorithm(values) == "reinforce":
        automatic["agent.episode_cap"] = episode_limit or DEFAULT_MAX_EPISODE_STEPS
    return automatic
