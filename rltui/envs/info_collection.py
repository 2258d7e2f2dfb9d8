"""Constructing and resetting an env before a run, to describe it and to detect errors early."""

import math
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any

import gymnasium as gym

from rltui.envs.atari import AtariView
from rltui.envs.factory import EnvFactory
from rltui.envs.global_state import mentions_global_state
from rltui.envs.info import IMAGE_FEATURE_COUNT, EnvInfo
from rltui.envs.isolation import probe_isolation, time_random_step
from rltui.envs.layout import ObservationField
from rltui.envs.resumable import ResumableEnv
from rltui.envs.spaces import describe_space, needs_float64
from rltui.envs.user_modules import format_user_traceback
from rltui.errors import InputError, InputProblem, TrainingError
from rltui.utils.serialization import serialize_state

_SIMULATOR_MODULES = ("gymnasium.envs.mujoco.", "gymnasium.envs.box2d.")
_TIMED_STEP_COUNT = 4
_NORMALIZERS = (
    gym.wrappers.NormalizeObservation,
    gym.wrappers.NormalizeReward,
    gym.wrappers.vector.NormalizeObservation,
    gym.wrappers.vector.NormalizeReward,
)


def collect_env_info(factory: EnvFactory, *, check_shared_state: bool = True) -> EnvInfo:
    info = _inspect_instance(factory)
    if check_shared_state and not factory.is_vector_env:
        scope, step_seconds = probe_isolation(factory)
        info.shares_state, info.is_single_instance = scope == "process", scope == "machine"
        if step_seconds and not mentions_global_state(factory):
            info.step_seconds = step_seconds
    return info


def _inspect_instance(factory: EnvFactory) -> EnvInfo:
    with closing(factory.make()) as env:
        layout = factory.read_layout(env)
        resumable_env = ResumableEnv(env, layout, None, 0)
        try:
            resumable_env.reset(layout.observations.allocate_row(), seed=0)
            serialize_state(resumable_env.state_dict()["hooks"], {}, "The env's state_dict()")
        except TrainingError as error:
            raise InputError(InputProblem("env.id", str(error))) from None
        except Exception as error:
            message = f"Resetting {factory.id} failed:\n{format_user_traceback(error)}"
            raise InputError(InputProblem("env.id", message)) from None
        float64 = needs_float64(env.observation_space, resumable_env.observation)
        fields, code = layout.observations.parts, factory.collect_user_code()
        feature_counts = (
            IMAGE_FEATURE_COUNT if field.kind == "image" else sum(field.counts or [field.size])
            for field in fields
        )
        return EnvInfo(
            id=factory.id,
            observation_space=describe_space(env.observation_space),
            action_space=describe_space(env.action_space),
            discrete_actions=layout.actions.kind == "discrete",
            bounded_continuous_actions=layout.actions.kind == "box" and all(layout.actions.bounded_mask),
            threshold=factory.spec.reward_threshold,
            episode_limit=_find_episode_limit(env),
            observation_bytes=replace(layout.observations, float64=float64).allocate_rows(1).nbytes,
            features=sum(feature_counts),
            has_images=any(field.kind == "image" for field in fields),
            layout_hash=layout.compute_hash(),
            code=code.build_record(),
            float64=float64,
            frame_count=_count_stacked_frames(env, fields) if not layout.observations.mask_size else 1,
            is_vector_env=factory.is_vector_env,
            has_atari_preprocessing=factory.is_atari,
            has_action_mask=layout.observations.mask_size > 0,
            step_seconds=_time_steps(resumable_env) if _is_builtin_simulator(factory) else 0.0,
            normalizers=_find_normalizers(env),
            sources=code.files,
        )


def _is_builtin_simulator(factory: EnvFactory) -> bool:
    return factory.is_builtin and str(factory.spec.entry_point).startswith(_SIMULATOR_MODULES)


def _time_steps(resumable_env: ResumableEnv) -> float:
    """Return the shortest step's duration, or 0 if a step fails, which training then reports."""
    row, durations = resumable_env.layout.observations.allocate_row(), [math.inf]
    with suppress(Exception):
        while len(durations) <= _TIMED_STEP_COUNT and resumable_env.episode_result is None:
            durations.append(time_random_step(resumable_env, row))
        return min(durations)
    return 0.0


def _find_episode_limit(env: gym.Env[Any, Any]) -> int | None:
    if env.spec:
        return env.spec.max_episode_steps
    # An env from a factory function may have no spec.
    while isinstance(env, gym.Wrapper) and not isinstance(env, gym.wrappers.TimeLimit):
        env = env.env
    return env._max_episode_steps if isinstance(env, gym.wrappers.TimeLimit) else None


def _count_stacked_frames(env: gym.Env[Any, Any], fields: list[ObservationField]) -> int:
    """Return 1 unless the observation is one stack of images."""
    if len(fields) > 1 or fields[0].kind != "image":
        return 1
    length = fields[0].shape[0]
    is_stack = env.has_wrapper_attr("stack_size") and env.get_wrapper_attr("stack_size") == length
    return length if is_stack or isinstance(env, AtariView) else 1


def _find_normalizers(env: gym.Env[Any, Any]) -> list[str]:
    """Return the names of the wrappers that update running statistics, including those of nested envs."""
    layers: list[Any] = [env]
    for layer in layers:
        inner = (value for value in vars(layer).values() if isinstance(value, gym.Env | gym.vector.VectorEnv))
        layers += [value for value in inner if not any(value is known for known in layers)]
    return [
        wrapper_type.__name__
        for wrapper_type in _NORMALIZERS
        if any(isinstance(layer, wrapper_type) and layer.update_running_mean for layer in layers)
    ]
