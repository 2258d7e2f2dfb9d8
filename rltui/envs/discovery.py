"""Finding and importing the installed packages that register Gymnasium envs.

A package is imported only if it declares a Gymnasium plug-in entry point, or if it depends on Gymnasium and
its sources call `register`. Learning libraries, which are slow to import, are thus left alone.
"""

import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from typing import NamedTuple

from rltui.envs.packages import depends_on_gymnasium
from rltui.envs.user_modules import hide_command_line

# Gymnasium loaded these entry points itself before version 1.0.
_PLUGIN_GROUP = "gymnasium.envs"
_SCANNED_FILES = ("__init__.py", "regist*.py", "*/__init__.py", "*/regist*.py")
_REGISTRATION_PATTERNS = (rb"\bgymnasium\b", rb"\bregister\(", rb"\bentry_point\b")

# The result of each registrar that this process has run: its error, or None.
_errors_by_target: dict[str, str | None] = {}


class _Registrar(NamedTuple):
    # A module that registers envs on import, or "module:function".
    target: str
    # Text that probably contains the names of its envs.
    text: str


def import_env_packages() -> None:
    """Import every installed package that registers envs. One that fails to import is skipped."""
    for registrar in _find_registrars():
        _run_registrar(registrar.target)


def import_package_of_env(env_id: str, is_registered: Callable[[], object]) -> None:
    """Import packages that register envs, the likeliest for `env_id` first, until `is_registered()`."""
    first_word = re.split(r"[/_-]", env_id.casefold())[0]
    for registrar in sorted(_find_registrars(), key=lambda item: first_word not in item.text.casefold()):
        _run_registrar(registrar.target)
        if is_registered():
            return


def get_import_errors() -> dict[str, str]:
    """Return the last line of each skipped package's error, by module name."""
    return {target.partition(":")[0]: error for target, error in _errors_by_target.items() if error}


def _run_registrar(target: str) -> None:
    if _errors_by_target.get(target, "") is None:
        return
    try:
        # Gymnasium warns about each id that a package registers both on import and in its entry point.
        with hide_command_line(), warnings.catch_warnings(action="ignore"):
            imported_object = resolve_name(target)
            if callable(imported_object):
                imported_object()
        _errors_by_target[target] = None
    except (Exception, SystemExit) as error:
        _errors_by_target[target] = f"{type(error).__name__}: {error}".strip().splitlines()[-1]


def _find_registrars() -> list[_Registrar]:
    registrars: dict[str, _Registrar] = {}
    for distribution in metadata.distributions():
        # Corrupt metadata must not hide the other packages.
        with suppress(OSError, ValueError, TypeError, ImportError):
            for registrar in _read_registrars(distribution):
                registrars.setdefault(registrar.target, registrar)
    return sorted(registrars.values())


def _read_registrars(distribution: metadata.Distribution) -> Iterator[_Registrar]:
    for entry_point in distribution.entry_points:
        if entry_point.group.startswith(_PLUGIN_GROUP):
            yield _Registrar(entry_point.value, f"{entry_point.name} {entry_point.value}")
    if not depends_on_gymnasium(distribution):
        return
    for package in _list_top_level_names(distribution):
        for module_name, path in _list_scanned_files(package):
            source = path.read_bytes()
            if all(re.search(pattern, source) for pattern in _REGISTRATION_PATTERNS):
                yield _Registrar(module_name, f"{module_name} {source.decode(errors='replace')}")


def _list_top_level_names(distribution: metadata.Distribution) -> set[str]:
    """An editable install lists none of its modules, which are then assumed to have its name."""
    names = {file.parts[0].removesuffix(".py") for file in distribution.files or () if file.suffix == ".py"}
    names |= {*(distribution.read_text("top_level.txt") or "").split(), distribution.name.replace("-", "_")}
    return {name for name in names if name.isidentifier()}


def _list_scanned_files(package: str) -> Iterator[tuple[str, Path]]:
    """Yield the files that may register envs, each with the module whose import would run it."""
    if not ((spec := find_spec(package)) and spec.origin):
        return
    origin = Path(spec.origin)
    if spec.submodule_search_locations is None:
        yield package, origin
        return
    for pattern in _SCANNED_FILES:
        for path in origin.parent.glob(pattern):
            yield ".".join([package, *path.parent.relative_to(origin.parent).parts]), path
