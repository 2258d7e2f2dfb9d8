"""Upgrades the sections of checkpoints and policy files from older formats, as they are read."""

from collections.abc import Callable, Mapping
from typing import Any

from rltui.runs.models import RUN_FORMAT

# By section name, a function that returns the section in the next format. It may modify its argument.
CheckpointMigration = Mapping[str, Callable[[Any], Any]]


def _add_env_attributes(collector: Any) -> Any:
    # A batched backend stores one state for all envs, which has no "seed".
    for env in collector["envs"]:
        if isinstance(env, dict) and "seed" in env:
            env.setdefault("hooks", None)
            env.update(baseline_seed=env["seed"], info_totals=None)
            env.update(attributes={}, attributes_at_reset=None, unsaved_attributes={})
    return collector | {"is_current": True}


def _add_env_state(evaluator: Any) -> Any:
    return evaluator | {"best_env_state": None, "best_check_return": None}


def _add_layout_keys_and_settings(policy: Any) -> Any:
    layout, settings = policy["layout"], policy["settings"]
    layout["observations"]["float64"], layout["actions"]["fields"] = False, None
    for field in layout["observations"]["parts"]:
        field.update(dtype=None, low=None, high=None)
    new_settings = {
        "features_extractor_class": "",
        "features_extractor_kwargs": {},
        "ortho_init": True,
        "normalize_pixels": False,
    }
    if settings["algorithm"] in ("reinforce", "actor-critic", "a2c", "ppo"):
        settings["log_gradient_variance"] = False
    if settings["algorithm"] in ("a2c", "ppo"):
        settings["lstm_hidden_size"] = 0
    elif settings["algorithm"] == "dqn":
        settings.update(
            prioritized_replay=False, prioritized_replay_alpha=0.6, prioritized_replay_beta="0.4 to 1"
        )
    policy["settings"] = new_settings | settings
    return policy


# MIGRATIONS[N] converts format N to N + 1. Each function also receives the nested copies of its section:
# "agent", "judge" and "recorder" within "best", and "policy" within "judge". The "agent" section of a best
# checkpoint is partial (see `copy_learned_state`). Weights are tensors or arrays, depending on the
# `to_tensor` argument of `read_sections`.
MIGRATIONS: dict[int, CheckpointMigration] = {
    # "judge" is the evaluator's section.
    1: {"collector": _add_env_attributes, "judge": _add_env_state, "policy": _add_layout_keys_and_settings},
}


def migrate_section(name: str, section: Any, file_format: int) -> Any:
    """Convert `section` from `file_format`, which its own file declares, to RUN_FORMAT."""
    for source_format in range(file_format, RUN_FORMAT):
        section = _apply_migration(MIGRATIONS[source_format], name, section)
    return section


def _apply_migration(migration: CheckpointMigration, name: str, section: Any) -> Any:
    if name == "best":
        section = {key: _apply_migration(migration, key, nested) for key, nested in section.items()}
    elif name == "judge" and section.get("best"):
        section["best"] = _apply_migration(migration, "policy", section["best"])
    return migration[name](section) if name in migration else section
