"""Finding the env that an id names, and listing the ids."""

import ast
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, find_highest_version, parse_env_id
from gymnasium.vector import VectorEnv

from rltui.envs.discovery import get_import_errors, import_env_packages, import_package_of_env
from rltui.envs.factory_functions import require_factory_function
from rltui.envs.python_objects import find_constructor
from rltui.envs.user_modules import (
    format_user_traceback,
    import_class,
    import_object,
    import_user_module,
)
from rltui.errors import InputError, InputProblem
from rltui.utils.extras import format_missing_extra_message
from rltui.utils.formatting import format_suggestion

MAX_SCANNED_BYTES = 1_000_000
FUNCTION_SPEC_ID = "FactoryFunction"
_FUNCTION_NAME_PATTERN = re.compile(r"(make|create|build)_(\w+_)?env")

# Substring of an env id -> its package. It names what to install, and saves the search for the package.
_PACKAGE_BY_ID_SUBSTRING = {
    "ale/": "ale_py",
    "noframeskip": "ale_py",
    "minigrid-": "minigrid",
    "babyai-": "minigrid",
}
# Substring of a missing-dependency error -> the extra that installs the dependency.
_EXTRA_BY_ERROR_SUBSTRING = {"box2d": "box2d", "mujoco": "mujoco", "ale_py": "atari", "opencv": "atari"}


def find_env(env_id: str) -> tuple[str, EnvSpec]:
    """Return the canonical spelling of `env_id`, and its spec."""
    if constructor := find_constructor(env_id):
        return env_id, _build_spec(constructor)
    module_name, colon, name = env_id.rpartition(":")
    module = import_user_module(module_name, "env.id") if colon else None
    is_attribute = module is not None and hasattr(module, name.partition(".")[0])
    if not is_attribute and module_name != "__main__" and not _find_registered_spec(name):
        _import_registering_package(name)
    if not is_attribute and (spec := _find_registered_spec(name)):
        return f"{module_name}{colon}{spec.id}", spec
    if is_attribute:
        imported_object = import_object(env_id, "env.id")
        if not isinstance(imported_object, type):
            require_factory_function(env_id, imported_object)
        elif not issubclass(imported_object, VectorEnv):
            import_class(env_id, gym.Env, "gymnasium.Env", "env.id")
        return env_id, _build_spec(imported_object)
    raise InputError(InputProblem("env.id", _format_unknown_env_message(module_name, name)))


def _build_spec(constructor: Any) -> EnvSpec:
    if not isinstance(constructor, type):
        return EnvSpec(FUNCTION_SPEC_ID, entry_point=constructor)
    if issubclass(constructor, VectorEnv):
        return EnvSpec("Env", vector_entry_point=cast(Any, constructor))
    return EnvSpec("Env", entry_point=cast(Any, constructor))


def _find_registered_spec(name: str) -> EnvSpec | None:
    """Look up `name` case-insensitively. If it has no version, return the latest one."""
    specs_by_casefolded_id = {env_id.casefold(): spec for env_id, spec in gym.registry.items()}
    if exact_match := gym.registry.get(name) or specs_by_casefolded_id.get(name.casefold()):
        return exact_match
    versions = [
        spec
        for casefolded_id, spec in specs_by_casefolded_id.items()
        if casefolded_id.rpartition("-v")[0] == name.casefold()
    ]
    return max(versions, key=lambda spec: spec.version or 0, default=None)


def _import_registering_package(name: str) -> None:
    for substring, package in _PACKAGE_BY_ID_SUBSTRING.items():
        if substring in name.casefold():
            try:
                __import__(package)
            except ImportError as error:
                raise InputError(InputProblem("env.id", format_construction_error(name, error))) from None
            return
    import_package_of_env(name, lambda: _find_registered_spec(name))


def _format_unknown_env_message(module_name: str, name: str) -> str:
    if not module_name:
        with suppress(gym.error.Error):
            if latest_spec := _find_registered_spec(parse_env_id(name)[1]):
                return f'There is no env "{name}". Did you mean "{latest_spec.id}"?'
        hint = format_suggestion(name, list_envs(Path.cwd()), limit=3)
        default_hint = " Install its package, or specify a custom env as module:Class or module:Id."
        failures = (f"\nImporting {module} failed: {error}" for module, error in get_import_errors().items())
        return f'There is no env "{name}".{hint or default_hint}{"".join(failures)}'
    if module_name == "__main__":
        return (
            f"{name} is from a notebook or script, which this process cannot import. Move it to a module, "
            "and set env.id to module:name."
        )
    if "gym" in sys.modules and name in getattr(getattr(sys.modules["gym"], "envs", None), "registry", ()):
        return f"{module_name} registers {name} with the old gym package. Port it to Gymnasium."
    classes = [key for key, value in vars(sys.modules[module_name]).items() if isinstance(value, type)]
    hint = format_suggestion(name, [*classes, *gym.registry], limit=3)
    return f'{module_name} has no class "{name}", and registers no such id.{hint}'


def format_construction_error(target_name: str, error: BaseException) -> str:
    if isinstance(error, ImportError | gym.error.DependencyNotInstalled):
        for substring, extra in _EXTRA_BY_ERROR_SUBSTRING.items():
            if substring in str(error).lower() and "gymnasium-robotics" not in str(error):
                return format_missing_extra_message(extra, target_name)
    # gym.make raises a copy of the error, without its traceback.
    original = error.__context__ if isinstance(error.__context__, TypeError) else error
    return f"Creating {target_name} failed:\n{format_user_traceback(original)}"


def list_envs(directory: Path) -> list[str]:
    """Return the classes and functions in `directory`, found without importing, then the registered ids."""
    user_env_ids = [
        f"{path.stem}:{name}"
        for path in sorted(directory.glob("*.py"))
        for name in _find_constructor_names(path)
    ]
    import_env_packages()
    registered_ids = (
        spec.id
        for spec in gym.registry.values()
        # Gymnasium registers its removed envs with a function that raises an error.
        if getattr(spec.entry_point, "__module__", None) != "gymnasium.envs"
        and spec.namespace not in ("phys2d", "tabular")  # These need JAX.
        and spec.version == find_highest_version(spec.namespace, spec.name)
    )
    return [*user_env_ids, *registered_ids]


def _find_constructor_names(path: Path) -> list[str]:
    with suppress(OSError, SyntaxError, ValueError, RecursionError):
        if path.stem.isidentifier() and path.stat().st_size <= MAX_SCANNED_BYTES:
            return [
                node.name
                for node in ast.parse(path.read_bytes()).body
                if isinstance(node, ast.ClassDef | ast.FunctionDef) and _is_env_constructor(node)
            ]
    return []


def _is_env_constructor(node: ast.ClassDef | ast.FunctionDef) -> bool:
    if isinstance(node, ast.FunctionDef):
        return bool(_FUNCTION_NAME_PATTERN.fullmatch(node.name))
    return any(ast.unparse(base).partition("[")[0].endswith("Env") for base in node.bases)
