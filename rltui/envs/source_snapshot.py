"""Finding and fingerprinting the user's source files by static analysis."""

import ast
import hashlib
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from rltui.config.agent_settings import AgentSettings
from rltui.config.parsing import IMPORT_PATH_PATTERN
from rltui.envs.info import CodeRecord
from rltui.envs.packages import is_user_file
from rltui.envs.pinned_sources import SourceFiles, read_source

MAX_SOURCE_FILES = 2000


class UserCode:
    """The sources of `module_names` and of their transitive imports, excluding installed packages."""

    def __init__(self, module_names: Iterable[str]) -> None:
        # By path relative to the import root.
        self.files: SourceFiles = {}
        # The top-level names of the installed packages among `module_names` and the sources' imports.
        self.packages: set[str] = set()
        self._seen: set[tuple[Path, str]] = set()
        for name in module_names:
            self._collect_imported(name)

    @property
    def sources(self) -> dict[str, bytes]:
        return {name: file.data for name, file in self.files.items()}

    @property
    def hash(self) -> str:
        return _hash_sources(self.sources)

    def build_record(self) -> CodeRecord | None:
        if not self.files:
            return None
        files = [file.path for file in self.files.values()]
        directory = Path(files[0]).parent
        commit = _run_git(directory, "rev-parse", "HEAD")
        modified = bool(commit and _run_git(directory, "status", "--porcelain", "--", *files))
        return CodeRecord(
            hash=self.hash,
            fingerprint=compute_fingerprint(self.sources),
            files=sorted(self.files),
            git_commit=commit,
            git_modified=modified,
        )

    def _collect_imported(self, name: str) -> None:
        file = getattr(sys.modules.get(name), "__file__", None)
        if isinstance(file, str) and is_user_file(path := Path(file)):
            depth = name.count(".") + (path.stem == "__init__")
            self._collect_sources(path.absolute().parents[depth], path.stem if name == "__main__" else name)
        elif (
            file and name != "__main__" and (package := name.partition(".")[0]) not in sys.stdlib_module_names
        ):
            self.packages.add(package)

    def _collect_sources(self, root: Path, start_module: str) -> None:
        pending_modules = [start_module]
        while pending_modules and len(self.files) < MAX_SOURCE_FILES:
            module = pending_modules.pop()
            if not module or (root, module) in self._seen:
                continue
            self._seen.add((root, module))
            parts = module.split(".")
            pending_modules.append(".".join(parts[:-1]))
            candidates = (root.joinpath(*parts, "__init__.py"), root.joinpath(*parts[:-1], f"{parts[-1]}.py"))
            names = (path.relative_to(root).as_posix() for path in candidates)
            files = ((name, read_source(name, root / name)) for name in names)
            name, file = next(((name, file) for name, file in files if file), ("", None))
            if file is None:
                # Not under `root`, but elsewhere on sys.path, such as a src directory or an editable install.
                self._collect_imported(module)
            elif is_user_file(Path(file.path)):
                self.files[name] = file
                pending_modules += _list_imports(file.data, *name.split("/")[:-1])
            else:
                self.packages.add(parts[0])


def collect_agent_code(settings: AgentSettings) -> UserCode:
    """Return the code of the classes that `settings` names, which must have been imported."""
    return UserCode(path.partition(":")[0] for path in settings.user_class_paths)


def compute_fingerprint(sources: Mapping[str, bytes]) -> str:
    """Return a hash that an edit to comments, docstrings or formatting does not change."""
    return _hash_sources({name: _normalize_source(source) for name, source in sources.items()})


@lru_cache(MAX_SOURCE_FILES)
def _normalize_source(source: bytes) -> bytes:
    try:
        tree = ast.parse(source)
    except SyntaxError, ValueError:
        return source
    for node in ast.walk(tree):
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [statement for statement in body if not _is_no_op(statement)]
    return ast.unparse(tree).encode(errors="backslashreplace")


def _is_no_op(statement: ast.stmt) -> bool:
    is_constant = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return is_constant or isinstance(statement, ast.Pass)


def _hash_sources(sources: Mapping[str, bytes]) -> str:
    digest = hashlib.sha256()
    for name, source in sorted(sources.items()):
        digest.update(f"{name}\0{len(source)}\0".encode() + source)
    return digest.hexdigest()[:12]


def is_user_module(name: str) -> bool:
    """Return whether the imported module `name` is user code, and not part of an installed package."""
    file = getattr(sys.modules.get(name), "__file__", None)
    return name == "__main__" or (isinstance(file, str) and is_user_file(Path(file)))


# A launch collects the same files several times, and parsing them takes most of that time.
@lru_cache(MAX_SOURCE_FILES)
def _list_imports(source: bytes, *package: str) -> tuple[str, ...]:
    return tuple(_iterate_imports(source, list(package)))


def _iterate_imports(source: bytes, package: list[str]) -> Iterator[str]:
    """Yield the candidate module names in `source`: its imports, and entry points such as "grid:Grid"."""
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                base = package[: len(package) - node.level + 1] if node.level else []
                base = [*base, node.module] if node.module else base
                yield from (".".join([*base, alias.name]) for alias in node.names)
            elif isinstance(node, ast.Constant) and IMPORT_PATH_PATTERN.fullmatch(
                text := str(node.value)[:200]
            ):
                yield text.partition(":")[0]


def _run_git(directory: Path, *arguments: str) -> str | None:
    with suppress(OSError, subprocess.SubprocessError):
        command = ["git", "--no-optional-locks", "-C", str(directory), *arguments]
        return subprocess.run(command, capture_output=True, check=True, timeout=5).stdout.decode().strip()
    return None
