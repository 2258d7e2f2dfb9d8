"""Upgrades the values of presets and of runs' config.toml from older formats, as they are read."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator

from rltui.config.auto_values import MIN_NATIVE_BACKEND_ENVS, compute_auto_values
from rltui.config.schema import AUTO_TABLE, PRESET_FORMAT

_RENAMED_KEYS = {"run.cuda_graphs": "run.capture"}
# A dotted key in a sweep file, in a group's files or in a run's changes, under its current name.
StoredKey = Annotated[str, AfterValidator(lambda key: _RENAMED_KEYS.get(key, key))]


def migrate_values(values: dict[str, Any], file_format: int, path: Path) -> None:
    """Convert `values`, by dotted key, in place. A file that declares no format has format 1."""
    for source_format in range(file_format, PRESET_FORMAT):
        MIGRATIONS[source_format](values, path)


def _is_run_config(values: dict[str, Any]) -> bool:
    resolved_keys = ("format", "run.schedule_steps", "run.log_interval", "run.eval_episode_cap")
    return all(isinstance(values.get(key), int) for key in resolved_keys)


def get_format_1_env_settings(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings that keep a run or group of format 1 unmasked, and on unprocessed Atari frames."""
    is_atari = str(values.get("env.id")).rpartition(":")[2].upper().startswith("ALE/")
    keys = ["env.action_mask", *["env.atari_preprocessing"] * is_atari]
    return {key: False for key in keys if key not in values}


def _add_auto_table(values: dict[str, Any], path: Path) -> None:
    """Format 1 did not record which values were "auto". Infer them from the run's run.json."""
    if AUTO_TABLE in values or not _is_run_config(values):
        return
    values[AUTO_TABLE] = {}
    with suppress(OSError, ValueError, LookupError, TypeError):
        if values["env.backend"] == "native" and values["env.n_envs"] >= MIN_NATIVE_BACKEND_ENVS:
            values[AUTO_TABLE]["env.backend"] = "native"
        if path.name == "config.toml":
            env = json.loads(path.with_name("run.json").read_bytes())["env"]
            values[AUTO_TABLE] |= compute_auto_values(values, env["threshold"], env["episode_limit"])


def _replace_cuda_graphs(values: dict[str, Any]) -> None:
    """run.cuda_graphs became run.capture. It was false by default, and had no effect on the CPU."""
    if "run.cuda_graphs" in values:
        is_enabled = values.pop("run.cuda_graphs")
        if str(values.get("run.device")).lower().startswith("cuda"):
            values.setdefault("run.capture", is_enabled)


def _migrate_format_1(values: dict[str, Any], path: Path) -> None:
    _add_auto_table(values, path)
    _replace_cuda_graphs(values)
    if _is_run_config(values):
        values |= get_format_1_env_settings(values)


# MIGRATIONS[N] converts format N to N + 1.
MIGRATIONS: dict[int, Callable[[dict[str, Any], Path], None]] = {1: _migrate_format_1}
