"""Constructing an env from its settings."""

import inspect
from annotationlib import Format
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, cast

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.utils import seeding
from gymnasium.vector import VectorEnv

from rltui.config.schema import EnvSettings
from rltui.envs.arguments import convert_arguments
from rltui.envs.atari import ATARI_ARGUMENTS, AtariView, is_atari_spec, require_supported_kwargs
from rltui.envs.factory_functions import call_factory_function
from rltui.envs.layout import Layout
from rltui.envs.lookup import FUNCTION_SPEC_ID, find_env, format_construction_error
from rltui.envs.mujoco_setup import redirect_mujoco_log
from rltui.envs.python_objects import resolve_objects
from rltui.envs.reset_options import accept_reset_options
from rltui.envs.source_snapshot import UserCode
from rltui.envs.spaces import read_layout
from rltui.envs.user_modules import (
    hide_command_line,
    import_class,
    import_user_module,
)
from rltui.envs.vector_views import SingleEnvView
from rltui.errors import InputError, InputProblem
from rltui.utils.cgroups import list_usable_cores
from rltui.utils.seeding import SeedStream, derive_seeds, isolate_global_rng


class EnvFactory:
    """Resolves the env and its wrappers once. Every failure raises InputError."""

    def __init__(self, settings: EnvSettings, *, float64: bool = False) -> None:
        """`float64` is the run's `EnvInfo.float64`."""
        self.settings, self.float64 = settings, float64
        self.id, self.spec = find_env(settings.id)
        self.is_atari = _uses_atari_preprocessing(settings, self.spec)
        self.is_vector_env = self.is_atari or self.spec.entry_point is None
        if self.is_vector_env:
            self._require_vector_env_settings()
        entry_point = self.spec.entry_point or self.spec.vector_entry_point
        if isinstance(entry_point, str) and not entry_point.startswith("gymnasium."):
            # Gymnasium would reuse a stale module that a notebook imported before the last edit.
            import_user_module(entry_point.partition(":")[0], "env.id")
        self.wrappers = [
            import_class(wrapper["path"], gym.Wrapper, "gymnasium.Wrapper", "env.wrappers")
            for wrapper in settings.wrappers
        ]

    @property
    def is_builtin(self) -> bool:
        """Whether Gymnasium itself registers the id, and the wrappers are its own or rltui's."""
        paths = [str(self.spec.entry_point), *(wrapper["path"] for wrapper in self.settings.wrappers)]
        has_builtin_code = all(path.startswith(("gymnasium.", "rltui.")) for path in paths)
        return has_builtin_code and f'"{self.id}"' in inspect.getsource(gym.envs)

    def make(self, run_seed: int = 0, env_index: int = 0) -> gym.Env[Any, Any]:
        """Construct the env, with the global RNGs seeded from `run_seed` and `env_index`.

        Evaluation and resumed runs thus get the same randomly generated tasks, such as mazes, as training.
        """
        if self.is_atari:
            return AtariView(partial(self.make_vector_env, 1, run_seed))
        if self.is_vector_env:
            return SingleEnvView(self.make_vector_env(1, run_seed))
        with _prepare_construction(run_seed, env_index):
            return self._make_wrapped_env()

    def make_vector_env(self, size: int, run_seed: int, **overrides: Any) -> VectorEnv:
        """Like `make`, if `is_vector_env`. `overrides` replace some of env.kwargs."""
        entry_point = self.spec.vector_entry_point
        kwargs = resolve_objects(self.settings.model_dump()["kwargs"]) | overrides
        processes = self.settings.processes
        thread_count = min(len(list_usable_cores()) if processes is None else processes or 1, size)
        atari_arguments: Any = ATARI_ARGUMENTS | {"num_threads": thread_count} if self.is_atari else {}
        try:
            constructor = load_env_creator(entry_point) if isinstance(entry_point, str) else entry_point
            kwargs = convert_arguments(constructor, kwargs, self.spec.kwargs)
            with _prepare_construction(run_seed, 0):
                env = gym.make_vec(self.spec, size, "vector_entry_point", **kwargs, **atari_arguments)
        except (Exception, SystemExit) as error:
            key = "env.kwargs" if self.settings.kwargs else "env.id"
            raise InputError(InputProblem(key, format_construction_error(self.id, error))) from None
        if (actual_size := getattr(env, "num_envs", size)) != size:
            env.close()
            message = f"{self.id} was constructed with num_envs={size}, but its num_envs is {actual_size}."
            raise InputError(InputProblem("env.id", message))
        # ALE, for one, writes its autoreset mode into the dict that every VectorEnv class inherits.
        env.metadata = dict(env.metadata)
        VectorEnv.metadata.pop("autoreset_mode", None)
        return env

    def _require_vector_env_settings(self) -> None:
        if self.is_atari:
            require_supported_kwargs(self.settings.kwargs)
        if self.settings.wrappers:
            advice = "Set env.atari_preprocessing to false." if self.is_atari else "Apply them in its class."
            raise InputError(
                InputProblem("env.wrappers", f"{self.id} is a vector env, which takes no wrappers. {advice}")
            )
        if self.settings.processes and not self.is_atari:
            message = (
                f"{self.id} is a vector env, which runs in the training process. Set env.processes to 0."
            )
            raise InputError(InputProblem("env.processes", message))

    def _make_wrapped_env(self) -> gym.Env[Any, Any]:
        key, target_name = "env.kwargs" if self.settings.kwargs else "env.id", self.id
        # A new copy for each env, which may keep or mutate its arguments.
        arguments = resolve_objects(self.settings.model_dump())
        kwargs = arguments["kwargs"]
        try:
            accept_reset_options(env := self._make_base_env(kwargs))
            for wrapper, table in zip(self.wrappers, arguments["wrappers"], strict=True):
                key, target_name = "env.wrappers", table["path"]
                env = wrapper(env, **convert_arguments(wrapper, table.get("kwargs", {}), {}))
                accept_reset_options(env)
        except (Exception, SystemExit) as error:
            raise InputError(InputProblem(key, format_construction_error(target_name, error))) from None
        return env

    def read_layout(self, env: gym.Env[Any, Any] | VectorEnv) -> Layout:
        env = SingleEnvView(env) if isinstance(env, VectorEnv) else env
        return read_layout(env, has_action_mask=self.settings.action_mask, float64=self.float64)

    @property
    def module_names(self) -> list[str]:
        """The modules that define the env and its wrappers."""
        entry_point = self.spec.entry_point or self.spec.vector_entry_point
        import_paths = [self.id, *(wrapper["path"] for wrapper in self.settings.wrappers)]
        entry_path = entry_point if isinstance(entry_point, str) else getattr(entry_point, "__module__", "")
        module_names = [path.partition(":")[0] for path in import_paths if ":" in path]
        return [*module_names, entry_path.partition(":")[0]]

    def collect_user_code(self) -> UserCode:
        return UserCode(self.module_names)

    def _make_base_env(self, kwargs: dict[str, Any]) -> gym.Env[Any, Any]:
        entry_point = self.spec.entry_point
        constructor = load_env_creator(entry_point) if isinstance(entry_point, str) else entry_point
        kwargs = convert_arguments(constructor, kwargs, self.spec.kwargs)
        if self.spec.id == FUNCTION_SPEC_ID:
            # gym.make would replace the spec of the returned env, and with it the time limit.
            return call_factory_function(cast(Any, constructor), kwargs)
        # gym.make would consume `max_episode_steps` for its own TimeLimit wrapper.
        if isinstance(entry_point, type):
            parameters = inspect.signature(entry_point, annotation_format=Format.STRING).parameters
            if "max_episode_steps" in parameters:
                spec = replace(self.spec, kwargs=self.spec.kwargs | kwargs)
                return gym.make(spec, disable_env_checker=True)
        return gym.make(self.spec, disable_env_checker=True, **kwargs)


@contextmanager
def _prepare_construction(run_seed: int, env_index: int) -> Iterator[None]:
    """Seed the global RNGs, and those that Gymnasium creates when `np_random` is used before a reset."""
    [seed] = derive_seeds(SeedStream.ENV_CONSTRUCTION, run_seed, env_index)
    make_generator = seeding.np_random
    seeding.np_random = lambda seed=None: make_generator(np.random.randint(2**31) if seed is None else seed)
    try:
        with isolate_global_rng(seed), hide_command_line(), redirect_mujoco_log():
            yield
    finally:
        seeding.np_random = make_generator


def _uses_atari_preprocessing(settings: EnvSettings, spec: EnvSpec) -> bool:
    if settings.atari_preprocessing is None:
        return is_atari_spec(spec) and not (settings.wrappers or settings.kwargs)
    if settings.atari_preprocessing and not is_atari_spec(spec):
        message = f'env.atari_preprocessing needs an id such as "ALE/Pong-v5", not "{settings.id}".'
        raise InputError(InputProblem("env.atari_preprocessing", message))
    return settings.atari_preprocessing
