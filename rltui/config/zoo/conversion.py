"""The state of converting one RL Zoo entry: the keys that remain, and the settings and notes so far."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from rltui.config.parsing import parse_structure
from rltui.config.secrets import redact_secrets
from rltui.config.validation import get_setting_declarations
from rltui.config.zoo.defaults import ZOO_ALGORITHMS
from rltui.config.zoo.equivalents import KEY_EQUIVALENTS, convert_linear_schedule
from rltui.config.zoo.expressions import parse_dict_expression
from rltui.errors import InputError

_MAX_VALUE_LENGTH = 120
_UNKNOWN_KEY = "rltui has no equivalent for this algorithm."


class Note(NamedTuple):
    """A key that was not imported exactly."""

    key: str
    # The key with its value, as in "use_sde: True".
    source: str
    advice: str
    # False if the key was left out.
    is_approximated: bool


class Conversion:
    """Converters pop keys from `arguments`, so whatever remains there has not been imported.

    The items of a nested table, such as policy_kwargs, move to dotted keys when it is expanded.
    """

    def __init__(self, zoo_algorithm: str, entry: Mapping[Any, Any], origin: str) -> None:
        """`origin` names the file and the entry in error messages."""
        self.zoo_algorithm, self.origin = zoo_algorithm, origin
        self.defaults = ZOO_ALGORITHMS[zoo_algorithm]
        self.arguments: dict[str, Any] = {}
        self.values: dict[str, Any] = {"agent.algorithm": self.defaults.algorithm}
        self.notes: list[Note] = []
        self._declarations = get_setting_declarations(self.defaults.algorithm)
        self._original_arguments: dict[str, Any] = {}
        self.add_arguments("", entry)

    def add_arguments(self, prefix: str, table: Mapping[Any, Any]) -> None:
        # None is Stable-Baselines3's way to leave an argument unset.
        arguments = {f"{prefix}{name}": value for name, value in table.items() if value is not None}
        self.arguments |= arguments
        self._original_arguments |= arguments
        for name in self.defaults.arguments:
            if not prefix and name != "target_kl" and name in table and table[name] is None:
                self.omit(name, "It has no value, so the default applies.")
        for name in getattr(table, "repeated_keys", ()):
            self.omit(f"{prefix}{name}", "The key is repeated, and its earlier values are ignored.")

    def expand_table(self, key: str) -> None:
        """Replace the argument `key`, a mapping or its Python source, with one `key.NAME` for each item."""
        self.add_arguments(f"{key}.", self.pop(key, {}, parse_table))

    def pop[Value](self, key: str, default: Any, parse: Callable[[Any], Value]) -> Value:
        """Remove the argument `key` and return it parsed. `parse` raises ValueError with a message suffix."""
        try:
            return parse(self.arguments.pop(key, default))
        except ValueError as error:
            raise self.build_error(key, str(error)) from None

    def move(self, key: str, setting: str = "", default: Any = None) -> None:
        """Make the argument `key`, or else `default`, the value of `setting` or of the key's equivalent."""
        setting = setting or KEY_EQUIVALENTS[key.rpartition(".")[2]].setting
        declaration = self._declarations[setting]
        if key in self.arguments or default is not None:
            self.values[setting] = self.pop(
                key,
                default,
                lambda raw: declaration.parse_value(
                    (convert_linear_schedule(raw) or raw) if declaration.kind == "schedule" else raw
                ),
            )

    def pop_kwargs(self, key: str) -> dict[str, Any]:
        """Remove the table `key`, and return the items that a preset can store. The others are listed."""
        return self.select_storable_items(key, self.pop(key, {}, parse_table))

    def select_storable_items(self, key: str, table: Mapping[Any, Any]) -> dict[str, Any]:
        kwargs: dict[str, Any] = {}
        for name, value in table.items():
            try:
                kwargs |= parse_structure({name: value})
            except ValueError:
                advice = "A preset stores only strings, numbers, booleans, lists and tables."
                self.omit(f"{key}.{name}", advice, repr(_redact(value, name)))
        return kwargs

    def omit(self, key: str, advice: str, value: object = None) -> None:
        self.notes.append(Note(key, self._format_source(key, value), advice, is_approximated=False))

    def approximate(self, key: str, advice: str, value: object = None) -> None:
        self.notes.append(Note(key, self._format_source(key, value), advice, is_approximated=True))

    def list_remaining_arguments(self) -> None:
        for key, value in self.arguments.items():
            equivalent = KEY_EQUIVALENTS.get(key.rpartition(".")[2])
            if equivalent is None or equivalent.setting:
                self.omit(key, _UNKNOWN_KEY)
            elif value not in equivalent.neutral_values:
                self.omit(key, equivalent.text)
        self.arguments.clear()

    def build_error(self, key: str, reason: str) -> InputError:
        suffix = "" if reason.endswith((".", "?")) else "."
        return InputError(f"{self.origin}: {self._format_source(key, None)}: {reason}{suffix}")

    def _format_source(self, key: str, value: object) -> str:
        """Format `key` with `value`, which defaults to the entry's."""
        value = self._original_arguments.get(key) if value is None else value
        text = key if value is None else f"{key}: {_redact(value, key)}"
        text = " ".join(text.split())
        return text if len(text) <= _MAX_VALUE_LENGTH else f"{text[: _MAX_VALUE_LENGTH - 3]}..."


def parse_table(raw: object) -> Mapping[Any, Any]:
    if isinstance(raw, str):
        return parse_dict_expression(raw)
    if not isinstance(raw, Mapping):
        raise ValueError("must be a mapping, or a string such as dict(name=value)")
    return raw


def _redact(value: Any, name: object = "") -> Any:
    """Like `redact_secrets`, for YAML values, whose keys need not be strings."""
    if isinstance(value, Mapping):
        value = {str(key): _redact(item, key) for key, item in value.items()}
    elif isinstance(value, list | tuple):
        value = [_redact(item) for item in value]
    return redact_secrets(value, str(name))
