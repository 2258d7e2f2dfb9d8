"""Resolving and validating a config against its env and this machine before a launch."""

import math
import shutil
from dataclasses import replace
from pathlib import Path

import psutil

from rltui.config.algorithms import ALGORITHMS, get_base_algorithm
from rltui.config.auto_values import DEFAULT_MAX_EPISODE_STEPS, compute_auto_values
from rltui.config.schema import Config
from rltui.envs.info import EnvInfo
from rltui.errors import InputError, InputProblem
from rltui.launch.backends import select_backend
from rltui.launch.devices import count_weights
from rltui.runs.directory import Run
from rltui.utils.cgroups import read_cgroup_settings
from rltui.utils.extras import require_extra
from rltui.utils.formatting import format_bytes, join_alternatives

MAX_PROCESSES = 256
_NORMALIZER_SETTINGS = {
    "NormalizeObservation": "agent.normalize_observations",
    "NormalizeReward": "agent.reward_scale",
}
# Bytes per transition besides the observation: the action, the reward and the flags.
_TRANSITION_BYTES = 24
# Two networks of float32, each with gradients and two optimizer moments.
_BYTES_PER_WEIGHT = 32
# The fraction of capacity that a suggested size uses. The rest is for libraries, envs and history.
_USABLE_FRACTION = 0.8
_CGROUP_MEMORY_LIMIT = "memory.max"


def resolve_config(config: Config, env: EnvInfo, runs_path: Path, *, is_local: bool = True) -> Config:
    """Return `config` with its "auto" values resolved. Raise InputError if it cannot run."""
    config = resolve_auto_values(config, env)
    if config.run.tensorboard:
        require_extra("tensorboard", "run.tensorboard", "tensorboard")
    memory_bytes = _read_memory_limit() if is_local else math.inf
    problems = [
        *_check_compatibility(config, env),
        *_check_resource_limits(config, env, runs_path, memory_bytes),
    ]
    if problems:
        raise InputError(*problems)
    return config


def resolve_auto_values(config: Config, env: EnvInfo) -> Config:
    """Return `config` with each "auto" value that can be determined before training filled in."""
    config = config.replace_settings("env", id=env.id)
    if env.has_atari_preprocessing:
        # Stored explicitly, so that adding kwargs in a fork or an evaluation does not disable it.
        config = config.replace_settings("env", atari_preprocessing=True)
    values = config.to_flat_dict()
    defaults = compute_auto_values(values, env.threshold, env.episode_limit)
    automatic = {key: value for key, value in defaults.items() if values[key] is None}
    backend = select_backend(config.env)
    if config.env.backend is None:
        automatic["env.backend"] = backend
    if config.env.action_mask is None:
        automatic["env.action_mask"] = env.has_action_mask
    for key, value in automatic.items():
        table, _, name = key.partition(".")
        config = config.replace_settings(table, **{name: value})
    # A local launch has already called `select_device`.
    device = "cpu" if config.run.device == "auto" else config.run.device
    config = isolate_envs(config, env).replace_settings("run", device=device)
    return replace(config, automatic_values={**config.automatic_values, **automatic})


def isolate_envs(config: Config, env: EnvInfo) -> Config:
    """Give each env its own process if instances share state."""
    if not env.shares_state:
        return config
    return config.replace_settings("env", processes=max(config.env.processes or 0, config.env.n_envs))


def get_config_warnings(config: Config) -> list[str]:
    """Return warnings about settings of a resolved `config` that are valid but probably unintended."""
    learning_rate, run = config.agent.learning_rate, config.run
    end_step = (
        round(learning_rate.get_end_step(run.schedule_steps or run.total_steps)) if learning_rate.start else 0
    )
    if learning_rate.end or end_step >= run.total_steps:
        return []
    return [
        f"The learning rate is 0 from step {end_step:,} of {run.total_steps:,}: the policy stops updating."
    ]


def _check_compatibility(config: Config, env: EnvInfo) -> list[InputProblem]:
    problems = []
    algorithm = get_base_algorithm(config.agent)
    if algorithm and algorithm not in env.supported_algorithms:
        spec = ALGORITHMS[algorithm]
        message = (
            f"{spec.title} needs {spec.required_actions} actions, and {env.id} has {env.action_space}. "
            f"Try {join_alternatives(env.supported_algorithms)}."
        )
        problems.append(InputProblem("agent.algorithm", message))
    if env.is_vector_env and config.env.n_envs > 1 and hasattr(config.agent, "n_episodes") and algorithm:
        message = (
            f"{ALGORITHMS[algorithm].title} pauses each env at the end of its batch, which the vector env of "
            f"{env.id} cannot do. Set env.n_envs to 1, or choose another algorithm."
        )
        problems.append(InputProblem("env.n_envs", message))
    for name in env.normalizers:
        message = (
            f"{env.id} is wrapped in {name}, whose running statistics evaluation and saved policies would "
            f"not have. Remove the wrapper: {_NORMALIZER_SETTINGS[name]} replaces it, and is on by default."
        )
        problems.append(InputProblem("env.wrappers", message))
    if env.is_single_instance and (config.env.n_envs > 1 or config.env.processes):
        key, value = ("env.n_envs", 1) if config.env.n_envs > 1 else ("env.processes", 0)
        problems.append(
            InputProblem(key, f"A second instance of {env.id} fails to start. Set {key} to {value}.")
        )
    if env.shares_state:
        cause = f"Instances of {env.id} share state, so each needs its own process."
        if env.id.startswith("__main__:"):
            problems.append(InputProblem("env.id", f"{cause} Move it to a module that they can import."))
        if config.env.n_envs > MAX_PROCESSES:
            problems.append(InputProblem("env.n_envs", f"{cause} Set env.n_envs to at most {MAX_PROCESSES}."))
    if config.run.stop_at_target and config.run.target_return is None:
        message = f"run.stop_at_target needs run.target_return: {env.id} has no registered threshold."
        problems.append(InputProblem("run.target_return", message))
    return problems


def _check_resource_limits(
    config: Config, env: EnvInfo, runs_path: Path, memory_bytes: float
) -> list[InputProblem]:
    observation_count, key = config.agent.get_observation_capacity(
        config.env.n_envs, env.episode_limit or DEFAULT_MAX_EPISODE_STEPS
    )
    # Only a replay buffer stores each frame of a stack once.
    observation_bytes = env.observation_bytes // (env.frame_count if config.agent.has_replay_buffer else 1)
    buffer_bytes = observation_count * (observation_bytes + _TRANSITION_BYTES)
    weight_bytes = _BYTES_PER_WEIGHT * count_weights(config, env)
    existing_path = next(path for path in (runs_path, *runs_path.parents) if path.exists())
    free_bytes = shutil.disk_usage(existing_path).free
    # On a resume, one of the two copies below is already on the disk.
    run = Run(runs_path)
    stored_paths = [run.checkpoint_path, *run.replay_directory.glob("*.safetensors")]
    disk_bytes = free_bytes + sum(path.stat().st_size for path in stored_paths if path.is_file())
    # A new checkpoint is written before it replaces the old one, so the disk must hold two.
    required_bytes, available_bytes = buffer_bytes + weight_bytes, min(memory_bytes, disk_bytes / 2)
    if required_bytes <= available_bytes:
        return []
    if required_bytes > memory_bytes:
        shortage = (
            f"{format_bytes(required_bytes)} of memory, and this machine has {format_bytes(memory_bytes)}"
        )
    else:
        shortage = (
            f"{format_bytes(2 * required_bytes)} of disk for checkpoints, "
            f"and {existing_path} has {format_bytes(free_bytes)}"
        )
    buffer_budget = _USABLE_FRACTION * available_bytes - weight_bytes
    suggested_value = int(float(f"{config.to_flat_dict().get(key, 0) * buffer_budget / buffer_bytes:.2g}"))
    if suggested_value < 1 and weight_bytes > buffer_bytes:
        key = "agent.net_arch"
    advice = (
        f"{key} = {suggested_value:_} would fit."
        if suggested_value >= 1
        else f"Free memory or disk space, or lower {key}."
    )
    return [InputProblem(key, f"This run needs about {shortage}. {advice}")]


def _read_memory_limit() -> int:
    """Return the machine's memory in bytes, or the cgroup's limit if that is lower."""
    limits = (int(text) for text in read_cgroup_settings(_CGROUP_MEMORY_LIMIT) if text.isdecimal())
    return min([psutil.virtual_memory().total, *limits])
