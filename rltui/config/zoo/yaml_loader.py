"""Reading an RL Zoo hyperparameter file, within size limits and without constructing Python objects."""

from collections import Counter
from itertools import chain
from pathlib import Path
from typing import Any

import yaml
from yaml.constructor import ConstructorError

from rltui.config.parsing import MAX_NESTING_DEPTH
from rltui.config.presets import read_toml_text
from rltui.config.zoo.expressions import Code
from rltui.errors import InputError

# With every alias expanded. The largest file of the Zoo has about 1,500 values.
MAX_VALUE_COUNT = 100_000
MAX_EXPANDED_LENGTH = 1_000_000
MAX_SCALAR_LENGTH = 3000

_PYTHON_TAG = "tag:yaml.org,2002:python/"


class YamlMapping(dict[Any, Any]):
    """A YAML mapping. As in the Zoo, the last value of a repeated key wins."""

    repeated_keys: tuple[Any, ...] = ()


class _Loader(yaml.SafeLoader):
    """Also reads the tags in the config.yml that the Zoo saves beside a trained agent."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.repeated_keys: dict[yaml.Node, tuple[str, ...]] = {}

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        # Counted now, because construction adds the keys of merged mappings to the node.
        node = super().compose_mapping_node(anchor)
        counts = Counter(key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode))
        self.repeated_keys[node] = tuple(key for key, count in counts.items() if count > 1 and key != "<<")
        return node

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep=True)
        except ValueError, LookupError, AttributeError, TypeError, OverflowError:
            problem = f"invalid value for the tag !!{node.tag.rpartition(':')[2]}"
            raise ConstructorError(problem=problem, problem_mark=node.start_mark) from None

    def construct_table(self, node: yaml.MappingNode) -> YamlMapping:
        mapping = YamlMapping(self.construct_mapping(node))
        mapping.repeated_keys = self.repeated_keys[node]
        return mapping

    def construct_python_value(self, suffix: str, node: Any) -> Any:
        if suffix == "tuple":
            return tuple(self.construct_sequence(node))
        if suffix == "object/apply:collections.OrderedDict":
            return YamlMapping(*self.construct_sequence(node))
        kind, _, name = suffix.partition(":")
        return Code(name if kind == "name" else f"{name or kind}(...)")


_Loader.add_constructor(_Loader.DEFAULT_MAPPING_TAG, _Loader.construct_table)
_Loader.add_multi_constructor(_PYTHON_TAG, _Loader.construct_python_value)


def load_yaml_file(path: Path) -> Any:
    text = read_toml_text(path, "hyperparameter file")
    try:
        loader = _Loader(text)
        if (root := loader.get_single_node()) is None:
            return None
        _check_expanded_size(root, path)
        return loader.construct_document(root)
    except RecursionError:
        raise InputError(f"{path.name} is nested deeper than the limit of {MAX_NESTING_DEPTH}.") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        reason = ", ".join(filter(None, (error.context, error.problem)))
        raise InputError(f"{path.name}{line} is not valid YAML: {reason:.200}.") from None
    except yaml.YAMLError as error:
        raise InputError(f"{path.name} is not valid YAML: {str(error).splitlines()[0]}.") from None


def _check_expanded_size(root: yaml.Node, path: Path) -> None:
    """Visit a node once for each alias of it, so that a few lines cannot expand to gigabytes."""
    stack, value_count, length = [(root, 0)], 1, 0
    while stack:
        node, depth = stack.pop()
        location = f"{path.name}, line {node.start_mark.line + 1}"
        if depth > MAX_NESTING_DEPTH:
            raise InputError(f"{location} is nested deeper than the limit of {MAX_NESTING_DEPTH}.")
        if isinstance(node, yaml.ScalarNode):
            if len(node.value) > MAX_SCALAR_LENGTH:
                raise InputError(f"{location} has a value of more than {MAX_SCALAR_LENGTH:,} characters.")
            length += len(node.value)
        else:
            children = list(chain(*node.value)) if isinstance(node, yaml.MappingNode) else node.value
            stack += [(child, depth + 1) for child in children]
            value_count += len(children)
        if value_count > MAX_VALUE_COUNT or length > MAX_EXPANDED_LENGTH:
            raise InputError(
                f"With its aliases expanded, {path.name} exceeds the limit of {MAX_VALUE_COUNT:,} values "
                f"or {MAX_EXPANDED_LENGTH:,} characters."
            )
