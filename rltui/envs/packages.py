"""Telling installed packages from the user's own code, and reading their metadata."""

import csv
import sys
import sysconfig
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

_STANDARD_LIBRARY_DIRECTORY = Path(sysconfig.get_path("stdlib"))
_RLTUI_DIRECTORY = Path(__file__).parents[1]
_SITE_DIRECTORY_NAMES = {"site-packages", "dist-packages"}


def is_user_file(path: Path) -> bool:
    """Return whether `path` is outside the standard library, rltui and every installed package."""
    return _is_user_file(path.absolute(), tuple(sys.path))


@cache
def _is_user_file(path: Path, search_path: tuple[str, ...]) -> bool:
    if _SITE_DIRECTORY_NAMES & set(path.parts):
        return False
    if path.is_relative_to(_STANDARD_LIBRARY_DIRECTORY) or path.is_relative_to(_RLTUI_DIRECTORY):
        return False
    roots = (Path(entry).absolute() for entry in search_path)
    return not any(
        path.relative_to(root).as_posix() in _list_installed_sources(root)
        for root in roots
        if path.is_relative_to(root)
    )


def is_target_source(name: str) -> bool:
    """Return whether `pip install --target` put the source `name`, such as "maze/env.py", on sys.path."""
    roots = [Path(entry).absolute() for entry in sys.path if Path(entry).name not in _SITE_DIRECTORY_NAMES]
    return any(name in _list_installed_sources(root) for root in roots)


@cache
def _list_installed_sources(root: Path) -> frozenset[str]:
    names: set[str] = set()
    for record in root.glob("*.dist-info/RECORD"):
        with suppress(OSError, ValueError, csv.Error):
            names.update(row[0] for row in csv.reader(record.read_text().splitlines()) if row)
    return frozenset(name for name in names if name.endswith(".py"))


def find_distribution(package: str) -> metadata.Distribution | None:
    """Return the distribution that provides the top-level module `package`."""
    with suppress(metadata.PackageNotFoundError):
        return metadata.distribution(package)
    # This reads the file list of every distribution, so it is left for names that differ.
    return next(map(metadata.distribution, metadata.packages_distributions().get(package, ())), None)


def depends_on_gymnasium(distribution: metadata.Distribution) -> bool:
    """A requirement named gym-* counts too, as a package that is built on one often omits Gymnasium."""
    has_requirement = any(name.lower().startswith("gym") for name in distribution.requires or ())
    return has_requirement and distribution.name not in ("gymnasium", "rltui")
