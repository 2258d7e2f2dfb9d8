"""Importing the modules and classes that a preset names, from the user's directories."""

import importlib.util
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from rltui.envs.pinned_sources import PINNED_SOURCES_FILE_NAME, pin_sources, read_pinned_sources
from rltui.envs.source_snapshot import UserCode
from rltui.errors import InputError, InputProblem
from rltui.utils.formatting import format_suggestion

_RLTUI_DIRECTORY = Path(__file__).parents[1]
_ARGPARSE_HINT = (
    "\nThe env parses the command line. Give each argument a default and call parse_args([]), "
    "or take the values from env.kwargs."
)

# Each module's sources at import, to detect edits in a long-lived process such as a notebook.
_imported_sources: dict[str, UserCode] = {}
_search_directories: list[str] = []


@contextmanager
def use_module_search_path(directories: Sequence[str | Path]) -> Iterator[None]:
    """Search for user modules in `directories[0]`, then on sys.path, then in the other `directories`.

    They are added to sys.path only on `import_user_module`, so a local random.py cannot break other runs.
    An entry named PINNED_SOURCES_FILE_NAME holds sources that take precedence over the files on disk.
    """
    previous_directories, previous_sys_path = list(_search_directories), list(sys.path)
    pin_files = [path for path in map(Path, directories) if path.name == PINNED_SOURCES_FILE_NAME]
    _search_directories[:] = dict.fromkeys(str(path) for path in directories if Path(path) not in pin_files)
    try:
        with pin_sources(read_pinned_sources(pin_files[0]) if pin_files else {}):
            yield
    finally:
        sys.path[:] = [
            entry for entry in sys.path if entry in previous_sys_path or entry not in _search_directories
        ]
        _search_directories[:] = previous_directories


@contextmanager
def hide_command_line() -> Iterator[None]:
    """Hide the arguments of rltui's own process, so that user code that parses them gets its defaults.

    In a user's program the arguments stay, since they may be meant for the env.
    """
    previous_argv = sys.argv
    if Path("".join(sys.argv[:1])).is_relative_to(_RLTUI_DIRECTORY):
        sys.argv = sys.argv[:1]
    try:
        yield
    finally:
        sys.argv = previous_argv


def get_module_search_path() -> list[str]:
    return list(_search_directories)


def has_imported_user_modules() -> bool:
    """Return whether this process has imported any module that a preset named."""
    return bool(_imported_sources)


def import_user_module(name: str, setting_key: str) -> ModuleType:
    """Import module `name`, again if its source has changed. `setting_key` is the setting that named it."""
    if not all(part.isidentifier() for part in name.split(".")) or name.endswith(".py"):
        suggested_name = name.removesuffix(".py").removeprefix("./").replace("/", ".")
        hint = f' Did you mean "{suggested_name}"?' if suggested_name != name else ""
        raise InputError(InputProblem(setting_key, f'"{name}" is not the name of a Python module.{hint}'))
    _unload_if_edited(name)
    _extend_sys_path(name.partition(".")[0])
    if name in sys.modules and name in _imported_sources:
        return sys.modules[name]
    # Cached bytecode is validated by size and mtime in seconds, so it can miss a recent edit.
    previous_dont_write_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        importlib.invalidate_caches()
        with hide_command_line():
            module = importlib.import_module(name)
    except (Exception, SystemExit) as error:
        missing_module = error.name if isinstance(error, ModuleNotFoundError) else None
        if missing_module and f"{name}.".startswith(f"{missing_module}."):
            local_module_names = [
                path.stem for directory in _search_directories for path in Path(directory).glob("*.py")
            ]
            location = f" in {_search_directories[0]} or" if _search_directories else ""
            hint = format_suggestion(name, local_module_names)
            message = f'There is no module "{name}"{location} among the installed packages.{hint}'
            raise InputError(InputProblem(setting_key, message)) from None
        hint = "\nThe old gym package is not supported: use gymnasium." if missing_module == "gym" else ""
        message = f"Importing {name} failed:\n{format_user_traceback(error)}{hint}"
        raise InputError(InputProblem(setting_key, message)) from None
    finally:
        sys.dont_write_bytecode = previous_dont_write_bytecode
    _imported_sources[name] = UserCode([name])
    return module


def import_object(path: str, setting_key: str) -> Any:
    """Import the object at `path` ("module:name"). `setting_key` is the setting that named it."""
    module_name, _, name = path.partition(":")
    imported_object: Any = import_user_module(module_name, setting_key)
    for attribute in name.split("."):
        if not hasattr(imported_object, attribute):
            hint = format_suggestion(attribute, dir(imported_object))
            raise InputError(InputProblem(setting_key, f'{module_name} has no "{name}".{hint}'))
        imported_object = getattr(imported_object, attribute)
    return imported_object


def import_class[Class](path: str, base: type[Class], base_name: str, setting_key: str) -> type[Class]:
    """Import a subclass of `base`. It is checked before any call, so a preset cannot invoke os:system."""
    imported_object = import_object(path, setting_key)
    if isinstance(imported_object, type) and issubclass(imported_object, base):
        return imported_object
    message = f"{path} is not a subclass of {base_name}."
    if "gym" in (parent.__module__.partition(".")[0] for parent in getattr(imported_object, "__mro__", ())):
        message = f"{path} is written for the old gym package. Port it to {base_name}."
    raise InputError(InputProblem(setting_key, message))


def format_user_traceback(error: BaseException) -> str:
    """Format `error` with its last 5 traceback frames outside rltui and importlib."""
    report = traceback.TracebackException.from_exception(error)
    package = str(_RLTUI_DIRECTORY)
    frames = [
        frame
        for frame in report.stack
        if not frame.filename.startswith(("<frozen", package)) and "/importlib/" not in frame.filename
    ]
    if isinstance(error, SystemExit) and frames and Path(frames[-1].filename).name == "argparse.py":
        callers = [frame for frame in frames if frame.filename != frames[-1].filename]
        return "".join(traceback.format_list(callers[-1:])).rstrip() + _ARGPARSE_HINT
    return "".join([*traceback.format_list(frames[-5:]), *report.format_exception_only()]).rstrip()


def _extend_sys_path(package: str) -> None:
    sys.path[:0] = [directory for directory in _search_directories[:1] if directory not in sys.path]
    # A run's copy of a package lacks its data files and later edits, so it must not shadow the original.
    spec = None if package in sys.modules else importlib.util.find_spec(package)
    if not (spec and spec.origin):
        sys.path += [directory for directory in _search_directories if directory not in sys.path]


def _unload_if_edited(name: str) -> None:
    if name == "__main__" or name not in sys.modules:
        return
    current_code, imported_code = UserCode([name]), _imported_sources.get(name)
    is_edited = (
        current_code.sources != imported_code.sources
        if imported_code
        else any(_is_newer_than_bytecode(Path(file.path)) for file in current_code.files.values())
    )
    package = name.partition(".")[0]
    spec = PathFinder.find_spec(package, [*_search_directories[:1], *sys.path, *_search_directories[1:]])
    loaded_path = getattr(sys.modules.get(package), "__file__", None)
    is_moved = spec and spec.origin and spec.origin != loaded_path
    if is_edited or is_moved:
        for file in {*current_code.files, *(imported_code.files if imported_code else ())}:
            sys.modules.pop(file.removesuffix(".py").removesuffix("/__init__").replace("/", "."), None)


def _is_newer_than_bytecode(source: Path) -> bool:
    """Return whether `source` was modified after its cached bytecode, as after the user's own import."""
    with suppress(OSError):
        return source.stat().st_mtime > Path(importlib.util.cache_from_source(str(source))).stat().st_mtime
    return False
