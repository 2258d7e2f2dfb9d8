"""Reading the parameters of an env's class or factory function, without calling it."""

import inspect
import re
from annotationlib import Format
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium.envs.registration import load_env_creator

from rltui.config.parsing import parse_structure
from rltui.config.secrets import redact_secrets
from rltui.envs.atari import ATARI_ARGUMENTS
from rltui.envs.factory import EnvFactory
from rltui.envs.parameters import EnvParameter, EnvSignature

_MAX_DEFAULT_CHARACTERS = 2000
_CONTAINER_ANNOTATION = re.compile(r"tuple|list|sequence|iterable|array|dict|mapping", re.IGNORECASE)
# Arguments that rltui passes itself.
_RESERVED_NAMES = {"render_mode", "num_envs"}
_RESERVED_ATARI_NAMES = {*ATARI_ARGUMENTS, "num_threads", "batch_size"}
_TIME_LIMIT_NAME = "max_episode_steps"


def inspect_signature(factory: EnvFactory) -> EnvSignature:
    """Return the constructor's parameters. An argument of the env's registration replaces a default."""
    spec = factory.spec
    entry_point = spec.vector_entry_point if factory.is_vector_env else spec.entry_point
    constructor: Any = load_env_creator(entry_point) if isinstance(entry_point, str) else entry_point
    declared, accepts_other_arguments = _read_parameters(constructor)
    keyword = inspect.Parameter.KEYWORD_ONLY
    # gym.make applies the time limit itself.
    defaults = spec.kwargs | (
        {} if _TIME_LIMIT_NAME in declared else {_TIME_LIMIT_NAME: spec.max_episode_steps}
    )
    for name, default in defaults.items():
        if name in declared:
            declared[name] = declared[name].replace(default=default)
        elif name == _TIME_LIMIT_NAME and not factory.is_vector_env:
            declared[name] = inspect.Parameter(name, keyword, default=default, annotation="int")
        elif name != _TIME_LIMIT_NAME and accepts_other_arguments and name.isidentifier():
            declared[name] = inspect.Parameter(name, keyword, default=default)
    reserved_names = _RESERVED_NAMES | (_RESERVED_ATARI_NAMES if factory.is_atari else set())
    return EnvSignature(
        constructor_name=getattr(constructor, "__name__", factory.id),
        parameters=[
            _describe_parameter(item) for name, item in declared.items() if name not in reserved_names
        ],
        accepts_other_arguments=accepts_other_arguments,
        has_atari_preprocessing=factory.is_atari,
    )


def _read_parameters(constructor: Any) -> tuple[dict[str, inspect.Parameter], bool]:
    """Return the parameters that can be passed by keyword, and whether other keywords are accepted."""
    try:
        parameters = inspect.signature(constructor, annotation_format=Format.STRING).parameters.values()
    except TypeError, ValueError:
        return {}, True
    return (
        {
            item.name: item
            for item in parameters
            if item.kind in (item.POSITIONAL_OR_KEYWORD, item.KEYWORD_ONLY)
        },
        any(item.kind is item.VAR_KEYWORD for item in parameters),
    )


def _describe_parameter(parameter: inspect.Parameter) -> EnvParameter:
    annotation, default = parameter.annotation, parameter.default
    annotation_text = "" if annotation is parameter.empty else str(annotation)
    result = EnvParameter(
        name=parameter.name,
        annotation=annotation_text,
        is_required=default is parameter.empty,
        is_container=isinstance(default, list | tuple | Mapping | np.ndarray)
        or bool(_CONTAINER_ANNOTATION.search(annotation_text)),
    )
    if default is not None and not result.is_required:
        with suppress(ValueError):
            value = default.tolist() if isinstance(default, np.ndarray) else default
            # In a list, so that a string is not parsed as TOML.
            [stored] = parse_structure([value])
            if len(repr(stored)) <= _MAX_DEFAULT_CHARACTERS and redact_secrets(stored, result.name) == stored:
                result.default = stored
        if result.default is None:
            result.default_description = f"<{getattr(default, '__name__', type(default).__name__)}>"
    return result
