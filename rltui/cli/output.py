"""Command-line output. Control characters are escaped, and no text is interpreted as markup."""

import json
import re
import shlex
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rltui.errors import InputError
from rltui.utils.formatting import escape_control_characters

if TYPE_CHECKING:
    from rltui.runs.directory import StoreEntry


def print_stdout(text: object) -> None:
    print(escape_control_characters(text), flush=True)


def print_stderr(text: object, end: str = "\n") -> None:
    """Print a diagnostic message, keeping stdout parseable by other programs."""
    print(escape_control_characters(text), end=end, file=sys.stderr, flush=True)


def print_warnings(warnings: Iterable[str]) -> None:
    for warning in warnings:
        print_stderr(f"Warning: {warning}")


def print_result(text: str, value: Any, *, as_json: bool) -> None:
    if as_json:
        print_json(value)
    else:
        print_stdout(text)


def print_json(value: Any) -> None:
    """Print `value` as strict JSON, with NaN and infinities as strings."""
    strict_value = json.loads(json.dumps(value), parse_constant=str)
    print(json.dumps(strict_value, indent=2), flush=True)


def print_toml(text: str) -> None:
    """Print `text` with unprintable characters as TOML escapes, so that it remains a valid preset."""
    is_unicode = sys.stdout.encoding.lower().startswith("utf")

    def escape(match: re.Match[str]) -> str:
        is_printable = is_unicode and escape_control_characters(match[0]) == match[0]
        return match[0] if is_printable else f"\\U{ord(match[0]):08x}"

    print(re.sub(r"[^\n -~]", escape, text.rstrip()), flush=True)


def print_table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], numeric_columns: Collection[str] = ()
) -> None:
    print("\n".join(format_table(headings, rows, numeric_columns)))


def format_table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], numeric_columns: Collection[str] = ()
) -> list[str]:
    """Return one line of aligned plain text per row, for use with grep. `numeric_columns` align right."""
    from rich.cells import cell_len

    lines = [[" ".join(escape_control_characters(cell).split()) for cell in row] for row in (headings, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    aligned = []
    for line in lines:
        cells = []
        for heading, cell, width in zip(headings, line, widths, strict=True):
            padding = " " * (width - cell_len(cell))
            cells.append(padding + cell if heading in numeric_columns else cell + padding)
        aligned.append("  ".join(cells).rstrip())
    return aligned


def prompt_confirmation(prompt: str) -> bool:
    print_stderr(f"{prompt} [y/N] ", end="")
    response = sys.stdin.readline() if sys.stdin else ""
    if not (response and sys.stdin.isatty()):
        print_stderr("")
    return response.strip().lower() in ("y", "yes")


def confirm_preset_path(name_or_path: str, *, is_confirmed: bool) -> Path:
    """Return the path to save a preset at. If it exists, prompt unless `is_confirmed`."""
    from rltui.config.presets import is_builtin_preset, resolve_preset_save_path

    path = resolve_preset_save_path(name_or_path)
    # Saving rejects a built-in preset, so a prompt would be misleading.
    needs_prompt = path.exists() and not (is_confirmed or is_builtin_preset(path))
    if needs_prompt and not prompt_confirmation(f"Overwrite {path}?"):
        raise InputError("Nothing was saved. To skip the confirmation, add --yes.")
    return path


def format_command(subcommand: str, entry: StoreEntry) -> str:
    """Return an `rltui` command that identifies `entry` from any working directory."""
    from rltui.runs.store import RunStore

    argument = entry.name if entry.path.parent == RunStore().path else str(entry.path)
    return f"rltui {subcommand} {shlex.quote(argument)}"


def format_fork_command(run: StoreEntry, overrides: Mapping[str, str], origin: str | None) -> str:
    arguments = ["--from", origin] if origin else []
    arguments += [argument for key, value in overrides.items() for argument in ("--set", f"{key}={value}")]
    return f"{format_command('fork', run)} {shlex.join(arguments)}".rstrip()
