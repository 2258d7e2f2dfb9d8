"""Finding, reading and writing preset files."""

import hashlib
import json
import os
import re
import shlex
import tomllib
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import platformdirs

from rltui.config.fields import KWARGS_KEYS
from rltui.config.migrations import migrate_values
from rltui.config.parsing import format_literal, is_strictly_equal, parse_float, parse_untyped_value
from rltui.config.schema import AUTO_TABLE, CONFIG_TABLES, PRESET_FORMAT, to_toml_value
from rltui.config.tuple_encoding import tag_tuple_literals
from rltui.errors import InputError, InputProblem
from rltui.utils.files import FILE_MODE, get_copy_mode, write_atomically
from rltui.utils.formatting import format_count, format_suggestion

DEFAULT_PRESET = "cartpole-a2c"
MAX_PRESET_BYTES = 1_000_000
MAX_TOML_REPAIRS = 20
ZOO_SUFFIXES = (".yml", ".yaml")


def get_builtin_directory(name: str) -> Path:
    """Return the data directory `name`: inside the package in a wheel, next to it in a checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / name if (package / name).is_dir() else package.parent / name


BUILTIN_PRESETS_DIRECTORY = get_builtin_directory("presets")
MEASUREMENTS_PATH = BUILTIN_PRESETS_DIRECTORY / "measured.json"

_ASSIGNMENT = re.compile(r"(?P<prefix>\s*(?P<key>[\w.]+)\s*=\s*)(?P<value>[^#]*)(?P<comment>#.*)?")
_NO_BREAK_SPACE = "\xa0"
_HEADER = re.compile(r"\s*\[+\s*([\w.]+)\s*\]")


@dataclass(frozen=True)
class PresetMeasurement:
    """A preset's results on held-out seeds. `median_steps` is None unless most seeds solved the env."""

    seeds: int
    solved: int
    median_steps: int | None
    # The seeds that solved the env and whose last policy also reaches the target.
    held: int | None = None

    @property
    def solve_rate_text(self) -> str:
        return f"{self.solved}/{self.seeds}"

    @property
    def hold_rate_text(self) -> str:
        return "-" if self.held is None else f"{self.held}/{self.seeds}"

    @property
    def median_steps_text(self) -> str:
        return "-" if self.median_steps is None else format_count(self.median_steps)


@dataclass(frozen=True)
class Preset:
    """A preset file as read, not yet validated."""

    path: Path
    text: str
    values: dict[str, Any]
    problems: list[InputProblem] = field(default_factory=list)
    # The items of `values` that were resolved from "auto". None unless rltui wrote the resolved file.
    automatic_values: dict[str, Any] | None = None
    # From `get_copy_mode`.
    file_mode: int = FILE_MODE

    @property
    def name(self) -> str:
        return self.path.stem

    @cached_property
    def is_builtin(self) -> bool:
        return is_builtin_preset(self.path)

    @property
    def settings_hash(self) -> str:
        """A hash of the settings, independent of comments, key order and the description."""
        settings = {key: value for key, value in self.values.items() if key != "description"}
        return hashlib.sha256(json.dumps(settings, sort_keys=True, default=str).encode()).hexdigest()[:16]

    @property
    def measurement(self) -> PresetMeasurement | None:
        """None unless this is a built-in preset that was measured with exactly these settings."""
        entry = read_measurements().get(self.name) if self.is_builtin else None
        if entry is None or entry.pop("settings_hash") != self.settings_hash:
            return None
        return PresetMeasurement(**entry)

    def matches_env_id(self, env_id: str) -> bool:
        """Return whether `env_id` names this preset's env, ignoring case and an omitted version."""
        preset_env_id = str(self.values.get("env.id")).casefold()
        return env_id.strip().strip("'\"").casefold() in (preset_env_id, re.sub(r"-v\d+$", "", preset_env_id))


def is_builtin_preset(path: Path) -> bool:
    return path.resolve().parent == BUILTIN_PRESETS_DIRECTORY


def read_measurements() -> dict[str, dict[str, Any]]:
    """Return, by preset name, the fields of `PresetMeasurement` and the measured `settings_hash`."""
    return dict(json.loads(MEASUREMENTS_PATH.read_bytes()))


def get_user_presets_directory() -> Path:
    if configured_path := os.environ.get("RLTUI_PRESETS"):
        return Path(configured_path).expanduser()
    return platformdirs.user_config_path("rltui") / "presets"


def get_preset_paths() -> dict[str, Path]:
    """Return the preset paths by name. User presets come first, and shadow built-in ones of the same name."""
    return find_toml_files(get_user_presets_directory(), BUILTIN_PRESETS_DIRECTORY)


def find_toml_files(*directories: Path) -> dict[str, Path]:
    paths: dict[str, Path] = {}
    for directory in directories:
        # Hidden files are editors' locks and macOS's metadata.
        for path in sorted(directory.glob("[!.]*.toml")):
            paths.setdefault(path.stem, path)
    return paths


def find_preset(name_or_path: str | Path) -> Path:
    return find_toml_file(name_or_path, get_preset_paths(), "preset")


def find_toml_file(name_or_path: str | Path, paths_by_name: Mapping[str, Path], file_kind: str) -> Path:
    text = str(name_or_path).strip()
    path = Path(os.path.expanduser(text))  # noqa: PTH111 - Path.expanduser raises on "~nobody".
    if os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises on a name that is too long.
        return path.absolute()
    stem = text.removesuffix(".toml")
    case_insensitive_matches = (
        known_path for name, known_path in paths_by_name.items() if name.casefold() == stem.casefold()
    )
    if known_path := paths_by_name.get(stem) or next(case_insensitive_matches, None):
        return known_path
    if os.path.isfile(f"{path}.toml"):  # noqa: PTH113
        return Path(f"{path}.toml").absolute()
    hint = format_suggestion(path.stem, paths_by_name, limit=3) or f" `rltui {file_kind}s` lists the names."
    raise InputError(f'There is no {file_kind} or file "{text}".{hint}')


def resolve_preset_save_path(name_or_path: str | Path) -> Path:
    """Return the path to save a preset at. A name without "/" resolves to the user presets directory."""
    text = str(name_or_path).strip()
    if not text or text.endswith("/") or not text.isprintable():
        raise InputError("Enter a preset name or a file path.")
    if "/" not in text:
        if text.startswith("."):
            raise InputError('A preset name cannot start with ".". Use ./NAME for the working directory.')
        return get_user_presets_directory() / f"{text.removesuffix('.toml')}.toml"
    path = Path(os.path.expanduser(text)).absolute()  # noqa: PTH111
    return path if path.suffix == ".toml" else Path(f"{path}.toml")


def load_preset(name_or_path: str | Path) -> Preset:
    path = find_preset(name_or_path)
    try:
        preset = parse_preset(path, read_toml_text(path, "preset"))
    except InputError:
        if path.suffix not in ZOO_SUFFIXES:
            raise
        command = f"rltui import {shlex.quote(str(name_or_path))} --env ID --output PRESET"
        raise InputError(f"A preset is TOML. To convert an RL Zoo file, run: {command}") from None
    return replace(preset, file_mode=get_copy_mode(path))


def parse_preset(path: Path, text: str) -> Preset:
    text, document, problems = parse_toml(
        text, path.name, lambda key: key.rpartition(".")[0] in CONFIG_TABLES
    )
    values = flatten_tables(document)
    migrate_values(values, int(values.get("format", 1)), path)
    values.pop("format", None)
    automatic = None
    if isinstance(values.get(AUTO_TABLE), dict):
        table = values.pop(AUTO_TABLE)
        automatic = {key: value for key, value in table.items() if key in values and values[key] == value}
    return Preset(path, text, values, problems, automatic)


def write_preset(
    path: Path, template: Preset, values: Mapping[str, Any], unchanged_keys: Collection[str], mode: int
) -> None:
    """Write `values`, preserving the template's comments, key order and formatting of `unchanged_keys`."""
    import tomlkit  # Deferred: only writing needs it.

    document = tomlkit.parse(template.text)
    document.pop(AUTO_TABLE, None)

    def locate_key(key: str) -> tuple[Any, str]:
        table, _, name = key.rpartition(".")
        return document.setdefault(table, tomlkit.table()) if table else document, name

    for key in template.values.keys() - values.keys():
        table, name = locate_key(key)
        del table[name]
    for key, value in values.items():
        if key not in unchanged_keys:
            _set_item(*locate_key(key), value, template.values.get(key))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists() and mode != FILE_MODE:
            path.chmod(path.stat().st_mode & mode)
        # Resolved so that a symlinked preset stays a link.
        write_atomically(path.resolve(), tomlkit.dumps(document), mode=mode)
    except OSError as error:
        raise InputError(f"Cannot save {path}: {error.strerror}.") from None


def _set_item(table: Any, name: str, value: Any, old_value: Any) -> None:
    from tomlkit.items import AoT, InlineTable

    if name in table and is_strictly_equal(value, old_value):
        return
    existing_item = table.get(name)
    was_table = isinstance(old_value, dict) and not isinstance(existing_item, InlineTable)
    if value and isinstance(value, dict) and was_table:
        # Key by key, since each line of such a table may have a comment.
        for key, item in value.items():
            _set_item(table[name], key, item, old_value.get(key))
        for key in old_value.keys() - value.keys():
            del table[name][key]
    elif isinstance(existing_item, AoT) and value and all(isinstance(item, dict) for item in value):
        table[name] = value
    else:
        table[name] = to_toml_value(value)


def read_toml_text(path: Path, file_kind: str) -> str:
    try:
        if path.stat().st_size > MAX_PRESET_BYTES:
            raise InputError(f"{path.name} is larger than the limit of 1 MB for a {file_kind}.")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path.name} is not UTF-8 text. Convert it to UTF-8.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def parse_toml(
    text: str, file_name: str, is_setting: Callable[[str], bool]
) -> tuple[str, dict[str, Any], list[InputProblem]]:
    """Return the repaired text, the parsed document and the non-fatal problems."""
    text, document, problems = _parse_with_repairs(text, file_name, is_setting)
    version = document.get("format", 1)
    if str(version) not in map(str, range(1, PRESET_FORMAT + 1)):
        advice = " Upgrade rltui." if isinstance(version, int) and version > PRESET_FORMAT else ""
        raise InputError(
            f"{file_name} has format {version!s:.20}; this rltui reads up to {PRESET_FORMAT}.{advice}"
        )
    return text, document, problems


def find_builtin_preset(env_id: str, algorithm: str) -> Preset | None:
    for path in sorted(BUILTIN_PRESETS_DIRECTORY.glob(f"*-{algorithm}.toml")):
        preset = load_preset(path)
        # A wrapper changes the task.
        if preset.matches_env_id(env_id) and "env.wrappers" not in preset.values:
            return preset
    return None


def flatten_tables(document: dict[str, Any]) -> dict[str, Any]:
    """Convert {"agent": {"gamma": 1}} to {"agent.gamma": 1}."""
    values = {}
    for key, value in document.items():
        if key in CONFIG_TABLES and isinstance(value, dict):
            values.update({f"{key}.{name}": item for name, item in value.items()})
        else:
            values[key] = value
    return values


def _parse_with_repairs(
    text: str, file_name: str, is_setting: Callable[[str], bool]
) -> tuple[str, dict[str, Any], list[InputProblem]]:
    """Parse TOML, repairing common syntax errors so that every problem is reported in one pass.

    A setting's value that is not valid TOML (DQN, True, .5, 0,99) is quoted, and so parsed like the form's
    input. A duplicate key is reported and skipped. Tuple literals become tagged tables.
    """
    original_lines, lines = text.split("\n"), text.split("\n")
    problems: list[InputProblem] = []
    for _ in range(MAX_TOML_REPAIRS):
        repaired_text = tag_tuple_literals("\n".join(lines))
        try:
            return repaired_text, tomllib.loads(repaired_text, parse_float=parse_float), problems
        except RecursionError:
            raise InputError(f"{file_name} is nested too deeply.") from None
        except ValueError as error:
            reason, _, location = str(error).partition(" (at ")
        line_match = re.match(r"line (\d+)", location)
        line_number = int(line_match[1]) if line_match else len(lines)
        line = lines[line_number - 1]
        assignment = _ASSIGNMENT.fullmatch(line)
        key = _get_dotted_key(lines[: line_number - 1], assignment["key"]) if assignment else ""
        value = assignment["value"].strip() if assignment else ""
        if _NO_BREAK_SPACE in line:
            # The text was probably copied from a web page, so replace no-break spaces in every line.
            lines = [text_line.replace(_NO_BREAK_SPACE, " ") for text_line in lines]
        elif key and reason == "Cannot overwrite a value":
            problems.append(InputProblem(key, f"{file_name}, line {line_number}: {key} is given twice."))
            lines[line_number - 1] = ""
        elif assignment and is_setting(key) and (literal := _repair_value(key, value)):
            lines[line_number - 1] = f"{assignment['prefix']}{literal} {assignment['comment'] or ''}".rstrip()
        else:
            excerpt = original_lines[line_number - 1].strip()[:80]
            message = f"{file_name}, line {line_number} is not valid TOML ({reason}): {excerpt}"
            raise InputError(*problems, InputProblem(key, message.removesuffix(": ")))
    raise InputError(
        *problems, f"{file_name} has more than {MAX_TOML_REPAIRS} lines that are not valid TOML."
    )


def _repair_value(key: str, value: str) -> str | None:
    """Return a TOML literal for the unquoted `value`, or None if it has no unambiguous one."""
    if re.fullmatch(r"[^'\"\[\]{}]+", value):
        if not any(f"{kwargs_key}." in key for kwargs_key in KWARGS_KEYS):
            return f"'{value}'"
        # No setting declares the type of a keyword argument, so quoting would make False a string.
        with suppress(ValueError):
            return format_literal(parse_untyped_value(value))
    return None


def _get_dotted_key(lines_above: list[str], key: str) -> str:
    headers = (header[1] for line in reversed(lines_above) if (header := _HEADER.match(line)))
    table = next(headers, "")
    return f"{table}.{key}" if table else key
