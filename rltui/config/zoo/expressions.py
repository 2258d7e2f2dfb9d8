"""Reading the Python expressions that RL Zoo passes to `eval`. Here they are only parsed."""

import ast
import warnings
from dataclasses import dataclass
from typing import Any

from rltui.config.agent_settings import MAX_LAYERS


@dataclass(frozen=True, repr=False)
class Code:
    """Source text whose value is unknown without running it, such as `nn.ReLU`."""

    source: str

    def __repr__(self) -> str:
        return self.source

    @property
    def is_name(self) -> bool:
        return all(part.isidentifier() for part in self.source.split("."))


def parse_dict_expression(text: str) -> dict[Any, Any]:
    """Parse "dict(a=1)" or "{'a': 1}". Each part that is not a literal becomes a `Code`.

    Raise ValueError with a message suffix, as the parsers of settings do.
    """
    try:
        with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
            value = _convert_node(ast.parse(text.strip(), mode="eval").body)
    except SyntaxError as error:
        raise ValueError(f"is not a Python expression ({error.msg})") from None
    except RecursionError, MemoryError:
        raise ValueError("is nested too deeply") from None
    if not isinstance(value, dict):
        raise ValueError("must have the form dict(name=value, ...). Other code is never evaluated")
    return value


def _convert_node(node: ast.expr) -> Any:
    match node:
        case ast.Constant(value=None | str() | int() | float() as value):
            return value
        case ast.UnaryOp(ast.USub(), ast.Constant(value=int() | float() as number)):
            return -number
        case ast.List(items):
            return [_convert_node(item) for item in items]
        case ast.Tuple(items):
            return tuple(_convert_node(item) for item in items)
        # Repeated layers, as in [256] * 3.
        case ast.BinOp(
            ast.List([ast.Constant(value=int() as size)]), ast.Mult(), ast.Constant(value=int() as count)
        ) if count <= MAX_LAYERS:
            return [size] * count
        case ast.Call(ast.Name("dict"), [], keywords) if all(keyword.arg for keyword in keywords):
            return {keyword.arg: _convert_node(keyword.value) for keyword in keywords}
        case ast.Dict(keys, values) if all(isinstance(key, ast.Constant) for key in keys):
            return {
                _convert_node(key): _convert_node(item) for key, item in zip(keys, values, strict=True) if key
            }
    return Code(ast.unparse(node))
