"""The source that the Method pane lists for an agent."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rltui.config.algorithms import ALGORITHMS
from rltui.errors import InputError
from rltui.methods.definitions import Definition, DefinitionFinder

_ALGORITHMS_BY_CLASS = {spec.agent_import_path: name for name, spec in ALGORITHMS.items()}


@dataclass
class Listing:
    # The built-in algorithm that the agent is or extends.
    base_algorithm: str | None = None
    user_classes: list[Definition] = field(default_factory=list)
    # By the name that the rule uses.
    functions: dict[str, Definition] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)

    @property
    def definitions(self) -> list[Definition]:
        return list(dict.fromkeys([*self.user_classes, *self.functions.values()]))


def read_listing(algorithm: str, function_names: Sequence[str], directories: Sequence[Path] = ()) -> Listing:
    """Return a custom agent's classes, and the `function_names` of the built-in algorithm that it extends."""
    finder, listing = DefinitionFinder(directories), Listing(algorithm if algorithm in ALGORITHMS else None)
    try:
        if algorithm not in ALGORITHMS:
            _add_user_classes(listing, finder, algorithm)
        if listing.base_algorithm:
            _add_functions(
                listing, finder, ALGORITHMS[listing.base_algorithm].agent_import_path, function_names
            )
    except InputError as error:
        listing.problems.append(str(error))
    return listing


def _add_user_classes(listing: Listing, finder: DefinitionFinder, import_path: str) -> None:
    ancestors = _read_ancestors(finder, import_path)
    algorithms = (_ALGORITHMS_BY_CLASS.get(ancestor.import_path) for ancestor in ancestors)
    listing.base_algorithm = next(filter(None, algorithms), None)
    for ancestor in ancestors:
        package = _get_package(ancestor)
        is_library = package == "rltui" or "site-packages" in ancestor.module.path.parts
        if ancestor is ancestors[0] or not is_library or package == _get_package(ancestors[0]) != "rltui":
            listing.user_classes.append(ancestor)


def _add_functions(
    listing: Listing, finder: DefinitionFinder, import_path: str, names: Sequence[str]
) -> None:
    ancestors = _read_ancestors(finder, import_path)
    for name in names:
        if ":" in name:
            function = finder.find_definition(f"rltui.agents.{name}")
        else:
            function = next(filter(None, (ancestor.find_member(name) for ancestor in ancestors)), None)
        if function is None:
            listing.problems.append(f"The rule refers to {name}, which is no longer in the source.")
        else:
            listing.functions[name] = function


def _read_ancestors(finder: DefinitionFinder, import_path: str) -> list[Definition]:
    definition = finder.find_definition(import_path)
    if ancestors := definition and finder.list_ancestors(definition):
        return ancestors
    raise InputError(f"Cannot find a class statement for {import_path} without running its module.")


def _get_package(definition: Definition) -> str:
    return definition.module.name.partition(".")[0]
