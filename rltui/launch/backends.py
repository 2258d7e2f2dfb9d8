"""Selecting the backend that steps a run's training envs. Evaluation always uses the plain env's episodes."""

from typing import Literal

from rltui.config.auto_values import MIN_NATIVE_BACKEND_ENVS
from rltui.config.schema import EnvSettings
from rltui.errors import InputError, InputProblem
from rltui.utils.extras import require_extra
from rltui.utils.formatting import join_alternatives

_CARTPOLE_IDS = ("CartPole-v1", "CartPole-v0")
# The envpool envs whose returns are tested to match Gymnasium's.
ENVPOOL_IDS = (
    *_CARTPOLE_IDS,
    *("Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0", "Pendulum-v1"),
    *("LunarLander-v3", "LunarLanderContinuous-v3"),
    *("Ant-v5", "HalfCheetah-v5", "Hopper-v5", "Humanoid-v5", "HumanoidStandup-v5", "Walker2d-v5"),
    *("InvertedDoublePendulum-v5", "InvertedPendulum-v5", "Pusher-v5", "Reacher-v5", "Swimmer-v5"),
)


def select_backend(env: EnvSettings) -> Literal["gymnasium", "native", "envpool"]:
    """Resolve env.backend. "auto" never selects envpool.

    A seeded run must not depend on which packages are installed, and must resume exactly.
    """
    if env.backend is None:
        is_faster = env.n_envs >= MIN_NATIVE_BACKEND_ENVS and not _find_incompatibility(env, _CARTPOLE_IDS)
        return "native" if is_faster else "gymnasium"
    if env.backend == "gymnasium":
        return env.backend
    supported_ids = _CARTPOLE_IDS if env.backend == "native" else ENVPOOL_IDS
    if incompatibility := _find_incompatibility(env, supported_ids):
        message = f"env.backend is {env.backend}, which {incompatibility}. Set it to gymnasium."
        raise InputError(InputProblem("env.backend", message))
    if env.backend == "envpool":
        require_extra("envpool", "env.backend = envpool", "envpool")
    return env.backend


def _find_incompatibility(env: EnvSettings, supported_ids: tuple[str, ...]) -> str | None:
    if env.id not in supported_ids:
        return f"runs only {join_alternatives(supported_ids)}"
    names = ["kwargs", "wrappers", "action_mask", *(["processes"] if env.backend != "envpool" else [])]
    unsupported_keys = [f"env.{name}" for name in names if getattr(env, name)]
    return f"cannot use {join_alternatives(unsupported_keys)}" if unsupported_keys else None
