"""Finding uses of process-wide state in an env's sources, which a few probe steps may not reach."""

import ast
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from rltui.envs.factory import EnvFactory

# The functions of the global generators. A capitalized name constructs a separate generator.
_GLOBAL_RNG_FUNCTION = re.compile(
    r"(numpy\.)?random\.(?!default_rng$)[a-z]\w*|torch\.(rand\w*|normal|bernoulli|multinomial|poisson)"
)


def mentions_global_state(factory: EnvFactory) -> bool:
    """Return whether the env's code has a `global` statement or refers to a global generator's function."""
    return any(map(_source_mentions_global_state, _iterate_sources(factory)))


def _iterate_sources(factory: EnvFactory) -> Iterator[bytes]:
    """Yield the user's sources, and the imported modules of the packages that define the env or a wrapper."""
    code = factory.collect_user_code()
    yield from code.sources.values()
    packages = {name.partition(".")[0] for name in factory.module_names} & code.packages
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in packages - {"gymnasium", "rltui"}:
            with suppress(OSError):
                if (file := str(getattr(module, "__file__", ""))).endswith(".py"):
                    yield Path(file).read_bytes()


def _source_mentions_global_state(source: bytes) -> bool:
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except SyntaxError, ValueError:
        return False
    imported_names: dict[str, str] = {}
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            imported_names |= {alias.asname or alias.name: prefix + alias.name for alias in node.names}
    for node in nodes:
        if isinstance(node, ast.Name | ast.Attribute):
            root, dot, attributes = ast.unparse(node).partition(".")
            if root in imported_names and _GLOBAL_RNG_FUNCTION.fullmatch(
                imported_names[root] + dot + attributes
            ):
                return True
    return any(isinstance(node, ast.Global) for node in nodes)
