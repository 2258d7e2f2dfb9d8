"""Functions that return an env, named in env.id."""

import inspect
import sys
from annotationlib import Format
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym

from rltui.envs.packages import depends_on_gymnasium, find_distribution
from rltui.envs.source_snapshot import is_user_module
from rltui.errors import InputError, InputProblem


def require_factory_function(path: str, function: object) -> None:
    """Accept only a function of the user or of an env package, so that a preset cannot call os:system."""
    module_name, _, name = path.partition(":")
    if isinstance(function, gym.Env):
        message = (
            f"{path} is an instance, and each run needs several. Name a function that returns a new one."
        )
        raise InputError(InputProblem("env.id", message))
    if not callable(function):
        message = f"{path} is not a subclass of gymnasium.Env, nor a function that returns an env."
        raise InputError(InputProblem("env.id", message))
    # A module also holds the functions that it imported, and by a dotted name those of other modules.
    if not isinstance(function, partial) or "." in name:
        module_name = str(getattr(function, "__module__", None))
    if is_user_module(module_name):
        return
    package = module_name.partition(".")[0]
    distribution = None if package in sys.stdlib_module_names else find_distribution(package)
    if not (distribution and depends_on_gymnasium(distribution)):
        message = (
            f"{path} is not a subclass of gymnasium.Env, nor a function of your own or of a package that "
            "depends on Gymnasium. Call it from a function in your own module."
        )
        raise InputError(InputProblem("env.id", message))


def call_factory_function(function: Callable[..., Any], kwargs: dict[str, Any]) -> gym.Env[Any, Any]:
    """As in `gym.make`, `max_episode_steps` adds a time limit, unless `function` has that parameter."""
    parameters = inspect.signature(function, annotation_format=Format.STRING).parameters
    max_steps = None if "max_episode_steps" in parameters else kwargs.pop("max_episode_steps", None)
    env = function(**kwargs)
    # The make_env functions of Stable-Baselines3's and CleanRL's examples return a function.
    if callable(env) and not isinstance(env, gym.Env):
        env = env()
    if not isinstance(env, gym.Env):
        raise TypeError(
            f"The function returned a {type(env).__module__}.{type(env).__name__}. It must return one "
            "gymnasium.Env, not a vector env or one of the old gym package."
        )
    return gym.wrappers.TimeLimit(env, max_steps) if max_steps else env
