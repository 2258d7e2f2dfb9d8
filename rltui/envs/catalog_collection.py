"""Describing the available envs, without constructing them or importing the user's modules."""

import ast
import re
import sys
from collections import defaultdict
from contextlib import suppress
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from rltui.config.presets import get_preset_paths, load_preset
from rltui.envs.catalog import CatalogEntry
from rltui.envs.env_descriptions import GYMNASIUM_SUMMARIES
from rltui.envs.lookup import list_envs
from rltui.errors import InputError

_MAX_SUMMARY_CHARACTERS = 200
# The prefix of an env's module -> its extra, and a module that the extra installs.
_EXTRAS_BY_MODULE_PREFIX = {
    "gymnasium.envs.box2d": ("box2d", "Box2D"),
    "gymnasium.envs.mujoco": ("mujoco", "mujoco"),
    "ale_py": ("atari", "ale_py"),
}


def collect_catalog(directory: Path) -> list[CatalogEntry]:
    """Return the envs in `directory`, then those that have a preset, then the other registered ones."""
    env_ids, presets = list_envs(directory), _find_preset_names()
    # Without the atari extra, these ids are not registered.
    env_ids += [env_id for env_id in presets if env_id.startswith("ALE/") and env_id not in env_ids]
    entries = [_describe_env(env_id, directory) for env_id in env_ids]
    for entry in entries:
        entry.presets = presets.get(entry.id, [])
    return sorted(entries, key=lambda entry: (not entry.is_user_code, not entry.presets))


def _find_preset_names() -> dict[str, list[str]]:
    names_by_env_id = defaultdict(list)
    for name, path in get_preset_paths().items():
        with suppress(InputError):
            names_by_env_id[str(load_preset(path).values.get("env.id"))].append(name)
    return names_by_env_id


def _describe_env(env_id: str, directory: Path) -> CatalogEntry:
    module_name, _, attribute = env_id.rpartition(":")
    if module_name:
        docstring = _read_docstrings(directory / f"{module_name}.py").get(attribute)
        return CatalogEntry(id=env_id, summary=_summarize_docstring(docstring) or f"From {module_name}.py")
    spec = gym.registry.get(env_id) or EnvSpec(env_id, "ale_py:AtariEnv")
    entry_point = spec.entry_point or spec.vector_entry_point
    if isinstance(entry_point, str):
        module_name, _, attribute = entry_point.partition(":")
        # Only a loaded module is read, since importing every env would be slow.
        constructor = getattr(sys.modules.get(module_name), attribute, None)
    else:
        module_name, constructor = getattr(entry_point, "__module__", None) or "", entry_point
    package = module_name.partition(".")[0]
    if package == "ale_py":
        summary = "An Atari 2600 game" + (", preprocessed" if spec.namespace == "ALE" else ", as raw frames")
    elif package == "gymnasium":
        summary = GYMNASIUM_SUMMARIES.get(spec.name, "")
    else:
        summary = _summarize_docstring(constructor and constructor.__doc__)
    entry = CatalogEntry(id=env_id, summary=summary or f"From {package or 'a package'}", package=package)
    for prefix, (extra, dependency) in _EXTRAS_BY_MODULE_PREFIX.items():
        if module_name.startswith(prefix):
            entry.extra, entry.is_extra_installed = extra, find_spec(dependency) is not None
    return entry


@lru_cache(maxsize=1)
def _read_docstrings(path: Path) -> dict[str, str | None]:
    with suppress(OSError, SyntaxError, ValueError, RecursionError):
        return {
            node.name: ast.get_docstring(node)
            for node in ast.parse(path.read_bytes()).body
            if isinstance(node, ast.ClassDef | ast.FunctionDef)
        }
    return {}


def _summarize_docstring(docstring: str | None) -> str:
    """Return the first sentence, skipping Markdown headings and images."""
    text = re.sub(r"(?m)^\s*[#!<].*$", "", docstring or "").strip()
    paragraph = " ".join(re.split(r"\n\s*\n", text)[0].split())
    return re.split(r"\.(?: |$)", paragraph)[0][:_MAX_SUMMARY_CHARACTERS]
