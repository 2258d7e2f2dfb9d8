"""Recording what a worker runs with: versions, device, and the user's own code."""

import platform
import socket
import sys
from contextlib import suppress
from datetime import UTC, datetime

import torch

from rltui.config.schema import Config
from rltui.envs.factory import EnvFactory
from rltui.envs.packages import find_distribution
from rltui.envs.source_snapshot import UserCode, collect_agent_code
from rltui.runs.directory import Run
from rltui.runs.env_changes import describe_code_change, digest_task_settings
from rltui.runs.models import LaunchRecord, RunState
from rltui.utils.files import DIRECTORY_MODE, write_atomically

_LIBRARIES = ("rltui", "torch", "gymnasium", "numpy", "ale_py", "mujoco", "Box2D", "minigrid")


def record_launch(
    run: Run,
    state: RunState,
    config: Config,
    factory: EnvFactory,
    approximate_reason: str | None,
) -> None:
    env_code, agent_code = factory.collect_user_code(), collect_agent_code(config.agent)
    packages = [*_LIBRARIES, factory.id.rpartition(":")[0].partition(".")[0]]
    versions = {name: getattr(sys.modules.get(name), "__version__", None) for name in packages}
    for name in sorted((env_code.packages | agent_code.packages) - {*_LIBRARIES}):
        if distribution := find_distribution(name):
            versions[name] = distribution.version
    device = config.run.device
    state.gpu = "" if device == "cpu" else f"GPU-{torch.cuda.get_device_properties(device).uuid}"
    launch = LaunchRecord(
        started=datetime.now(UTC),
        from_step=state.steps,
        host=socket.gethostname(),
        device=device if device == "cpu" else f"{device} ({torch.cuda.get_device_name(device)})",
        versions={"python": platform.python_version(), **{k: str(v) for k, v in versions.items() if v}},
        code=env_code.build_record(),
        agent_code=agent_code.build_record(),
        approximate=approximate_reason,
        processes=factory.settings.processes or 0,
        task=digest_task_settings(config),
    )
    if state.launches and state.steps:
        previous_launch = state.launches[-1]
        for component, old, new in (
            ("env", previous_launch.code, launch.code),
            ("agent", previous_launch.agent_code, launch.agent_code),
        ):
            if change := describe_code_change(run, old, new):
                warning = f"The {component}'s code differs from step {state.steps:,} on ({change})."
                state.warnings[f"{component} code"] = warning
    if approximate_reason:
        state.warnings["approximate"] = (
            f"The resume at step {state.steps:,} was approximate: {approximate_reason}."
        )
    # Launches that started at or after this step have been rolled back.
    state.launches = [*(earlier for earlier in state.launches if earlier.from_step < state.steps), launch]
    for code in (env_code, agent_code):
        _copy_code(run, code)


def _copy_code(run: Run, code: UserCode) -> None:
    # A full disk is reported by the checkpoint that follows.
    with suppress(OSError):
        for name, source in code.files.items():
            path = run.get_code_path(code.hash) / name
            if not path.exists():
                for directory in reversed(path.relative_to(run.path).parents):
                    (run.path / directory).mkdir(DIRECTORY_MODE, exist_ok=True)
                write_atomically(path, source.data, mode=source.mode)
