"""Inspecting an env or a user's agent in a child process. Failures raise InputError."""

import asyncio
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rltui.config.env_keys import ENV_IDENTITY_KEYS
from rltui.config.fields import SettingDeclaration
from rltui.config.schema import Config, EnvSettings
from rltui.config.validation import build_config
from rltui.envs.catalog import CatalogEntry
from rltui.envs.info import EnvInfo
from rltui.envs.parameters import EnvSignature
from rltui.envs.pinned_sources import SourceFile, SourceFiles
from rltui.errors import InputError, InputProblem, TrainingError
from rltui.launch.devices import select_device
from rltui.launch.resolve import resolve_config
from rltui.processes.prewarmed_worker import PrewarmedWorker
from rltui.processes.rpc import call_forked_task, call_task

PROBE_TIMEOUT_SECONDS = 300
_ENV_CACHE_KEY_FIELDS = {key.removeprefix("env.") for key in ENV_IDENTITY_KEYS}

# Caches only envs without user code, so that edits take effect immediately.
_env_info_cache: dict[str, EnvInfo] = {}


async def list_envs() -> list[CatalogEntry]:
    """Return the envs in the working directory, found without importing them, then the registered ones."""
    return [CatalogEntry.model_validate(entry) for entry in await _run_probe_task("list_envs", "env.id")]


async def probe_env(
    env: EnvSettings, module_directories: Sequence[Path] = (), prewarmed_worker: PrewarmedWorker | None = None
) -> EnvInfo:
    """Build the env and reset it once. The module search path defaults to the working directory."""
    settings = env.model_dump(include=_ENV_CACHE_KEY_FIELDS)
    key = json.dumps(settings)
    if key in _env_info_cache:
        return _env_info_cache[key]
    info = EnvInfo.model_validate(
        await _run_probe_task(
            "inspect_env", "env.id", module_directories, prewarmed_worker, settings=settings
        )
    )
    if info.code is None:
        _env_info_cache[key] = info
    return info


async def probe_signature(env: EnvSettings) -> EnvSignature:
    """Import the env's constructor and read its parameters, without calling it."""
    settings = env.model_dump(include=_ENV_CACHE_KEY_FIELDS)
    return EnvSignature.model_validate(
        await _run_probe_task("inspect_env_signature", "env.id", settings=settings)
    )


async def probe_agent(
    algorithm: str, module_directories: Sequence[Path] = ()
) -> dict[str, SettingDeclaration]:
    """Return the setting declarations of a user's agent, by name."""
    declarations = await _run_probe_task(
        "describe_agent", "agent.algorithm", module_directories, algorithm=algorithm
    )
    return {info["name"]: SettingDeclaration(**info) for info in declarations}


async def check_agent(config: Config, module_directories: Sequence[Path] = ()) -> tuple[Config, SourceFiles]:
    """Validate `config` against the agent's class, which fills in its defaults, and the local devices."""
    result = await _run_probe_task(
        "check_agent", "agent.algorithm", module_directories, values=config.to_flat_dict()
    )
    sources = {name: SourceFile(*fields) for name, fields in result["sources"].items()}
    return replace(config, agent=build_config(result["values"]).agent), sources


class PreflightChecker:
    """Runs the checks that are possible before a launch, probing each env and device once.

    If `is_local` is False, this machine's GPUs and memory are not checked. `group_core_count` is for
    `select_device`.
    """

    def __init__(
        self,
        runs_path: Path,
        module_directories: Sequence[Path] = (),
        *,
        is_local: bool = True,
        group_core_count: int | None = None,
    ) -> None:
        self.runs_path, self.module_directories, self.is_local = runs_path, module_directories, is_local
        self.group_core_count = group_core_count
        self._envs: dict[str, EnvInfo | InputError] = {}
        self._working_devices = {"auto", "cpu"}

    async def check_config(
        self, config: Config, prewarmed_worker: PrewarmedWorker | None = None
    ) -> tuple[Config, EnvInfo]:
        """Validate and resolve `config`. A prewarmed worker avoids starting a process to probe the env."""
        env = await self._probe_env_cached(config.env, prewarmed_worker)
        device = config.run.device if self.is_local else "cpu"
        if config.agent.user_class_paths or device not in self._working_devices:
            checked_config, agent_sources = await check_agent(
                config.replace_settings("run", device=device), self.module_directories
            )
            config = checked_config.replace_settings("run", device=config.run.device)
            env = env.model_copy(update={"sources": env.sources | agent_sources})
            self._working_devices.add(device)
        if self.is_local:
            device = await asyncio.to_thread(select_device, config, env, self.group_core_count)
            config = config.replace_settings("run", device=device)
        return resolve_config(config, env, self.runs_path, is_local=self.is_local), env

    async def _probe_env_cached(
        self, settings: EnvSettings, prewarmed_worker: PrewarmedWorker | None
    ) -> EnvInfo:
        key = settings.model_dump_json(include=_ENV_CACHE_KEY_FIELDS)
        if key not in self._envs:
            try:
                self._envs[key] = await probe_env(settings, self.module_directories, prewarmed_worker)
            except InputError as error:
                self._envs[key] = error
        if isinstance(result := self._envs[key], InputError):
            raise result
        return result


async def _run_probe_task(
    task: str,
    key: str,
    module_directories: Sequence[Path] = (),
    prewarmed_worker: PrewarmedWorker | None = None,
    **request: Any,
) -> Any:
    request["module_directories"] = [str(directory) for directory in module_directories or [Path.cwd()]]
    try:
        async with asyncio.timeout(PROBE_TIMEOUT_SECONDS):
            return await (
                call_forked_task(prewarmed_worker.probe_socket, task, **request)
                if prewarmed_worker
                else call_task(task, **request)
            )
    except TimeoutError:
        raise InputError(
            InputProblem(key, f"Loading {key} took more than {PROBE_TIMEOUT_SECONDS} s.")
        ) from None
    except TrainingError as error:
        raise InputError(InputProblem(key, str(error))) from None
