"""Converting an RL Zoo entry to a preset."""

import textwrap
from dataclasses import dataclass, replace

from rltui.config.draft import ConfigDraft
from rltui.config.parsing import format_literal, format_setting_value
from rltui.config.presets import parse_preset
from rltui.config.schema import CONFIG_TABLES, PRESET_FORMAT
from rltui.config.validation import build_config, get_setting_declarations
from rltui.config.zoo.agent import convert_agent
from rltui.config.zoo.conversion import Conversion, Note
from rltui.config.zoo.defaults import EVALUATION_SETTINGS
from rltui.config.zoo.entries import DEFAULT_ENTRY, ZooFile, select_zoo_algorithm
from rltui.config.zoo.env import convert_env
from rltui.config.zoo.equivalents import KEY_EQUIVALENTS
from rltui.config.zoo.network import convert_network
from rltui.errors import InputError
from rltui.utils.files import get_copy_mode
from rltui.utils.formatting import escape_control_characters, format_suggestion

MAX_NOTES = 200
_COMMENT_WIDTH = 100


@dataclass(frozen=True)
class ImportedEntry:
    # Valid, and not yet saved. Its preset's text starts with `report` as comments.
    draft: ConfigDraft
    entry_name: str
    notes: list[Note]
    # Lines that say which entry was used, and how the preset differs from it.
    report: list[str]


def import_entry(
    file: ZooFile, env_id: str | None = None, algorithm: str | None = None, entry_name: str | None = None
) -> ImportedEntry:
    """Convert the entry `entry_name`, which defaults to the one for `env_id`. Nothing is written."""
    zoo_algorithm = select_zoo_algorithm(file.path, algorithm)
    is_fallback = entry_name is None
    env_id, entry_name = file.select_entry(env_id, entry_name)
    entry = file.entries[entry_name]
    if zoo_algorithm == "ppo" and str(entry.get("policy")).endswith("LstmPolicy"):
        zoo_algorithm = "ppo_lstm"
    conversion = Conversion(zoo_algorithm, entry, f"{file.path.name}, entry {entry_name:.80}")
    for key in file.ignored_keys:
        conversion.notes.append(Note(key, f"{key:.80}", "It is outside every entry.", is_approximated=False))
    if entry_name in file.entries.repeated_keys:
        conversion.omit(entry_name, "The entry is repeated, and its earlier versions are ignored.")
    convert_env(conversion, env_id)
    convert_agent(conversion)
    convert_network(conversion)
    _convert_run(conversion)
    conversion.list_remaining_arguments()
    if len(conversion.notes) > MAX_NOTES:
        raise InputError(f"{conversion.origin} has more than {MAX_NOTES} keys that cannot be imported.")
    build_config(conversion.values, get_key_source=lambda _: conversion.origin)

    description = f'{zoo_algorithm} on {env_id}, from the entry "{entry_name:.80}" of {file.path.name}'
    report = [f"Imported {description}."]
    if is_fallback and entry_name == DEFAULT_ENTRY and (hint := format_suggestion(env_id, file.env_ids)):
        report.append(f"The file has no entry for this env.{hint} --entry NAME applies another one.")
    report = [_format_line(line) for line in (*report, *_format_notes(conversion))]
    preset = parse_preset(file.path, _format_preset(conversion, _format_line(description), report))
    draft = ConfigDraft(replace(preset, file_mode=get_copy_mode(file.path)))
    return ImportedEntry(draft, entry_name, conversion.notes, report)


def _convert_run(conversion: Conversion) -> None:
    if "n_timesteps" not in conversion.arguments:
        conversion.approximate("n_timesteps", "The entry has none, so run.total_steps has rltui's default.")
    conversion.move("n_timesteps")
    conversion.move("seed", "run.seed")
    conversion.move("device", "run.device")
    if conversion.arguments.pop("tensorboard_log", None):
        conversion.values[KEY_EQUIVALENTS["tensorboard_log"].setting] = True
        conversion.approximate("tensorboard_log", "run.tensorboard saves the events in the run's directory.")
    conversion.values |= EVALUATION_SETTINGS


def _format_notes(conversion: Conversion) -> list[str]:
    lines = []
    for heading, is_approximated in (("Not imported:", False), ("Approximated:", True)):
        if notes := [note for note in conversion.notes if note.is_approximated == is_approximated]:
            lines += [heading, *(f"- {note.source}. {note.advice}" for note in notes)]
    differences = [f"- {difference}" for difference in conversion.defaults.differences]
    return [*lines, "Unlike Stable-Baselines3, with any entry:", *differences]


def _format_line(text: str) -> str:
    """Return `text` as one printable line, so that it cannot end a comment."""
    return escape_control_characters(" ".join(text.split()))


def _format_preset(conversion: Conversion, description: str, report: list[str]) -> str:
    lines = [
        f"# {line}" for text in report for line in textwrap.wrap(text, _COMMENT_WIDTH, subsequent_indent="  ")
    ]
    lines += ["", f"format = {PRESET_FORMAT}", f"description = {format_literal(description)}"]
    declarations = get_setting_declarations(conversion.defaults.algorithm).values()
    for table in CONFIG_TABLES:
        lines += ["", f"[{table}]"]
        lines += [
            f"{declaration.name} = {_format_value(conversion.values[declaration.key])}"
            for declaration in declarations
            if declaration.table == table and declaration.key in conversion.values
        ]
    return "\n".join(lines) + "\n"


def _format_value(value: object) -> str:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return format_setting_value(value)
    return format_literal("auto" if value is None else value)
