"""Converting an entry's env id, wrappers and frame stack to [env] settings."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from rltui.config.parsing import IMPORT_PATH_PATTERN, parse_integer
from rltui.config.zoo.conversion import Conversion
from rltui.config.zoo.equivalents import KEY_EQUIVALENTS

_PEER_PACKAGES = ("rl_zoo3", "stable_baselines3", "sb3_contrib")
_ATARI_STACK_SIZE = 4
_STICKY_ACTIONS = "repeat_action_probability"
# The arguments of AtariWrapper, and those of ALE's vector env with the same meaning.
_ATARI_ARGUMENTS = {
    "noop_max": ["noop_max"],
    "frame_skip": ["frameskip"],
    "screen_size": ["img_height", "img_width"],
}
_ATARI_ID = re.compile(r"(?:ALE/)?(?P<game>\w+?)(?P<no_skip>NoFrameskip)?-v(?P<version>[045])", re.IGNORECASE)
# The observation indices that are not velocities, for the Zoo's MaskVelocityWrapper and its NoVel ids.
_POSITION_INDICES = {
    "CartPole": [0, 2],
    "MountainCar": [0],
    "MountainCarContinuous": [0],
    "Pendulum": [0, 1],
    "LunarLander": [0, 1, 4, 6, 7],
    "LunarLanderContinuous": [0, 1, 4, 6, 7],
}


class _Wrapper(NamedTuple):
    module: str
    name: str
    kwargs: Mapping[Any, Any]

    def is_peer_class(self, name: str) -> bool:
        return self.name == name and self.module.partition(".")[0] in _PEER_PACKAGES

    def __str__(self) -> str:
        return f"{self.module}.{self.name}"


def convert_env(conversion: Conversion, env_id: str) -> None:
    values = conversion.values
    values["env.id"] = env_id
    conversion.move("n_envs", "env.n_envs", 1)
    kwargs = conversion.pop_kwargs("env_kwargs")
    wrappers = conversion.pop("env_wrapper", [], _parse_wrappers)
    stack_size = conversion.pop("frame_stack", 1, parse_integer)
    if stack_size < 1:
        raise conversion.build_error("frame_stack", "must be at least 1")
    if any(wrapper.is_peer_class("AtariWrapper") for wrapper in wrappers):
        kwargs = _convert_atari(conversion, wrappers, stack_size) | kwargs
    else:
        if env_id.upper().startswith("ALE/"):
            values["env.atari_preprocessing"] = False
        if tables := _convert_wrappers(conversion, wrappers, stack_size):
            values[KEY_EQUIVALENTS["env_wrapper"].setting] = tables
    if kwargs:
        values[KEY_EQUIVALENTS["env_kwargs"].setting] = kwargs


def _parse_wrappers(raw: object) -> list[_Wrapper]:
    wrappers = []
    for item in raw if isinstance(raw, list) else [raw]:
        path, kwargs = (
            next(iter(item.items())) if isinstance(item, Mapping) and len(item) == 1 else (item, {})
        )
        module, _, name = str(path).rpartition(".")
        if not IMPORT_PATH_PATTERN.fullmatch(f"{module}:{name}") or not isinstance(kwargs or {}, Mapping):
            raise ValueError(
                "must list paths such as module.Class, each with its arguments indented below it"
            )
        wrappers.append(_Wrapper(module, name, kwargs or {}))
    return wrappers


def _convert_wrappers(conversion: Conversion, wrappers: list[_Wrapper], stack_size: int) -> list[Any]:
    env_name, separator, version = conversion.values["env.id"].rpartition("-v")
    if env_name.endswith("NoVel") and (env_name := env_name.removesuffix("NoVel")) in _POSITION_INDICES:
        conversion.values["env.id"] = f"{env_name}{separator}{version}"
        wrappers = [_Wrapper("rl_zoo3.wrappers", "MaskVelocityWrapper", {}), *wrappers]
    wrappers = [_replace_wrapper(wrapper, env_name) for wrapper in wrappers]
    if stack_size > 1:
        kwargs = {"stack_size": stack_size, "padding_type": "zero"}
        wrappers.append(_Wrapper("gymnasium.wrappers", "FrameStackObservation", kwargs))
    tables = []
    for wrapper in wrappers:
        if wrapper.is_peer_class("Monitor"):
            conversion.omit("env_wrapper", "Episodes are always logged.", wrapper)
            continue
        if (package := wrapper.module.partition(".")[0]) in _PEER_PACKAGES:
            advice = f"rltui has no equivalent, so the preset imports it. Install {package}."
            conversion.approximate("env_wrapper", advice, wrapper)
        kwargs = conversion.select_storable_items(f"env_wrapper.{wrapper.name}", wrapper.kwargs)
        tables.append({"path": f"{wrapper.module}:{wrapper.name}"} | ({"kwargs": kwargs} if kwargs else {}))
    return tables


def _replace_wrapper(wrapper: _Wrapper, env_name: str) -> _Wrapper:
    """Return a wrapper of Gymnasium or rltui with the same effect as `wrapper`, or else `wrapper`."""
    kwargs = dict(wrapper.kwargs)
    if wrapper.is_peer_class("FrameSkip"):
        return _Wrapper(
            "gymnasium.wrappers", "RepeatAction", {"num_repeats": kwargs.pop("skip", 4), **kwargs}
        )
    if wrapper.is_peer_class("YAMLCompatResizeObservation") and isinstance(kwargs.get("shape"), list):
        return _Wrapper("gymnasium.wrappers", "ResizeObservation", kwargs | {"shape": tuple(kwargs["shape"])})
    if wrapper.is_peer_class("MaskVelocityWrapper") and env_name in _POSITION_INDICES:
        return _Wrapper(
            "rltui.wrappers", "SelectFeatures", {"indices": _POSITION_INDICES[env_name], **kwargs}
        )
    # Gymnasium has renamed these submodules, but exports their classes from the package.
    if re.fullmatch(r"gymnasium\.wrappers\.(?!vector$)\w+", wrapper.module):
        return wrapper._replace(module="gymnasium.wrappers")
    return wrapper


def _convert_atari(conversion: Conversion, wrappers: list[_Wrapper], stack_size: int) -> dict[str, Any]:
    """Replace AtariWrapper with env.atari_preprocessing, and return the arguments of ALE's vector env."""
    env_id = conversion.values["env.id"]
    match = _ATARI_ID.fullmatch(env_id.rpartition(":")[2])
    if match is None:
        raise conversion.build_error(
            "env_wrapper", f'needs an id such as "PongNoFrameskip-v4", not "{env_id}"'
        )
    conversion.values |= {"env.id": f"ALE/{match['game']}-v5", "env.atari_preprocessing": True}
    kwargs: dict[str, Any] = {_STICKY_ACTIONS: 0.0} if match["version"] == "4" else {}
    if stack_size != _ATARI_STACK_SIZE:
        kwargs["stack_num"] = stack_size
    if not match["no_skip"]:
        advice = "Only the wrapper skips frames. In Stable-Baselines3, this id skips frames as well."
        conversion.approximate("env", advice, env_id)
    for wrapper in wrappers:
        if not wrapper.is_peer_class("AtariWrapper"):
            conversion.omit("env_wrapper", "env.atari_preprocessing takes no wrappers.", wrapper)
            continue
        for name, value in conversion.select_storable_items("AtariWrapper", wrapper.kwargs).items():
            key = f"AtariWrapper.{name}"
            if name in _ATARI_ARGUMENTS:
                kwargs |= dict.fromkeys(_ATARI_ARGUMENTS[name], value)
            elif name == "action_repeat_probability":
                kwargs |= {_STICKY_ACTIONS: value} if value else {}
            elif name not in ("terminal_on_life_loss", "clip_reward") or not value:
                advice = "env.atari_preprocessing always learns from clipped rewards and lost lives."
                conversion.omit(key, f"rltui has no equivalent. {advice}", value)
    return kwargs
