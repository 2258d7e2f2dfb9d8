"""Finding classes and functions by parsing their files, which runs none of their code."""

import ast
import sys
import tokenize
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.util import resolve_name
from pathlib import Path

from rltui.errors import InputError

PACKAGE_PARENT = Path(__file__).parents[2]
MAX_FILE_BYTES = 1_000_000
# Ends a cycle of imports or aliases.
_MAX_REFERENCE_DEPTH = 20


@dataclass(frozen=True, eq=False)
class SourceModule:
    name: str
    path: Path
    lines: list[str]
    tree: ast.Module
    # The absolute dotted name of each imported or aliased name.
    references: dict[str, str]


@dataclass(frozen=True)
class Definition:
    module: SourceModule
    qualified_name: str
    node: ast.ClassDef | ast.FunctionDef

    @property
    def import_path(self) -> str:
        return f"{self.module.name}:{self.qualified_name}"

    def find_member(self, name: str) -> Definition | None:
        node = _find_child(self.node, name)
        return Definition(self.module, f"{self.qualified_name}.{name}", node) if node else None


class DefinitionFinder:
    """It checks each file for changes once. Its methods raise InputError if one cannot be parsed."""

    def __init__(self, directories: Sequence[Path]) -> None:
        """User modules are searched for in `directories`, and then on sys.path."""
        self._directories = [*directories, *map(Path, sys.path)]
        self._get_module = cache(self._read_module)

    def find_definition(self, import_path: str, depth: int = 0) -> Definition | None:
        """Follow imports from `import_path`, which is "module:name" or entirely dotted."""
        parts = import_path.replace(":", ".").split(".")
        if depth > _MAX_REFERENCE_DEPTH or not all(part.isidentifier() for part in parts):
            return None
        for count in range(len(parts) - 1, 0, -1):
            if module := self._get_module(tuple(parts[:count])):
                name, *members = parts[count:]
                if node := _find_child(module.tree, name):
                    definition: Definition | None = Definition(module, name, node)
                    for member in members:
                        definition = definition and definition.find_member(member)
                    return definition
                if name in module.references:
                    return self.find_definition(".".join([module.references[name], *members]), depth + 1)
        return None

    def list_ancestors(self, definition: Definition) -> list[Definition]:
        """Return the class and the base classes that have source, depth first."""
        ancestors: dict[str, Definition] = {}
        pending = [definition]
        while pending:
            current = pending.pop()
            if current.import_path not in ancestors and isinstance(current.node, ast.ClassDef):
                ancestors[current.import_path] = current
                paths = (
                    f"{current.module.name}:{ast.unparse(base)}" for base in reversed(current.node.bases)
                )
                pending += filter(None, map(self.find_definition, paths))
        return list(ancestors.values())

    def _read_module(self, parts: tuple[str, ...]) -> SourceModule | None:
        if parts[0] in sys.stdlib_module_names:
            return None
        for directory in [PACKAGE_PARENT] if parts[0] == "rltui" else self._directories:
            stem = directory.joinpath(*parts)
            for path in (stem / "__init__.py", stem.with_suffix(".py")):
                try:
                    if path.is_file():
                        status = path.stat()
                        return _parse_module(".".join(parts), path, status.st_size, status.st_mtime_ns)
                except SyntaxError as error:
                    location = f", line {error.lineno}" if error.lineno else ""
                    raise InputError(f"{path.name}{location}: {error.msg}.") from None
                except (OSError, ValueError, RecursionError, MemoryError) as error:
                    raise InputError(f"Cannot read {path.name}: {error}.") from None
        return None


@lru_cache(128)
def _parse_module(name: str, path: Path, byte_count: int, modification_time: int) -> SourceModule:
    """`modification_time` is only part of the cache key."""
    if byte_count > MAX_FILE_BYTES:
        raise ValueError(f"it is larger than {MAX_FILE_BYTES:,} bytes")
    with tokenize.open(path) as file:
        text = file.read()
    tree = ast.parse(text, path)
    package = name if path.name == "__init__.py" else name.rpartition(".")[0]
    return SourceModule(name, path, text.split("\n"), tree, dict(_list_references(tree, name, package)))


def _list_references(tree: ast.Module, module_name: str, package: str) -> Iterator[tuple[str, str]]:
    for node in _list_statements(tree):
        match node:
            case ast.Import(names):
                for alias in names:
                    root = alias.name.partition(".")[0]
                    yield (alias.asname, alias.name) if alias.asname else (root, root)
            case ast.ImportFrom(module, names, level) if level <= len(package.split(".")) * bool(package):
                parent = resolve_name("." * level + (module or ""), package)
                yield from ((alias.asname or alias.name, f"{parent}.{alias.name}") for alias in names)
            case ast.Assign([ast.Name(name)], ast.Name() | ast.Attribute() as value):
                yield name, f"{module_name}.{ast.unparse(value)}"


def _list_statements(parent: ast.AST) -> Iterator[ast.AST]:
    """Yield the statements of a module or class, including those within `if` and `try`."""
    for node in ast.iter_child_nodes(parent):
        yield from _list_statements(node) if isinstance(node, ast.If | ast.Try) else [node]


def _find_child(parent: ast.AST, name: str) -> ast.ClassDef | ast.FunctionDef | None:
    definitions = (
        node for node in _list_statements(parent) if isinstance(node, ast.ClassDef | ast.FunctionDef)
    )
    return {node.name: node for node in definitions}.get(name)
