"""The specification of a group before it is created, and the config of each of its arms."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from rltui.config.draft import ConfigDraft
from rltui.config.fields import find_kwargs_key
from rltui.config.migrations import get_format_1_env_settings
from rltui.config.parsing import MAX_NESTING_DEPTH, format_setting_value, parse_structure, parse_untyped_value
from rltui.config.presets import parse_preset
from rltui.config.schema import Config
from rltui.config.secrets import redact_secrets
from rltui.config.tuple_encoding import is_tagged_tuple
from rltui.config.validation import MAX_LISTED_PROBLEMS
from rltui.errors import InputError, InputProblem
from rltui.sweeps.models import GroupDefinition, SweepArm
from rltui.utils.files import FILE_MODE

LeafPredicate = Callable[[dict[str, Any]], bool]

_parse_preset_cached = lru_cache(maxsize=32)(parse_preset)


class SweepSpec(GroupDefinition):
    arms: list[SweepArm]
    # Empty unless it was read from a sweep file.
    file_name: str = ""
    # The strictest `get_copy_mode` of the sweep file and its presets.
    source_mode: int = FILE_MODE

    @property
    def run_count(self) -> int:
        return self.search.count_runs(len(self.seeds)) if self.search else len(self.arms) * len(self.seeds)

    def as_json(self) -> dict[str, Any]:
        return {
            **{name: getattr(self, name) for name in ("kind", "description", "preset", "settings", "seeds")},
            "study": self.study.model_dump(),
            "total": self.run_count,
            "objective": self.objective.name,
            "arms": [arm.model_dump(include={"label", "preset", "settings"}) for arm in self.arms],
            "search": self.search.model_dump(exclude_defaults=True) if self.search else None,
        }

    def get_arms_to_check(self) -> list[SweepArm]:
        """Return `arms` or, for a search, an arm per choice and bound, varying one key at a time."""
        if self.search is None:
            return self.arms
        test_values = {
            key: search_range.choices or [search_range.low, search_range.high]
            for key, search_range in self.search.ranges.items()
        }
        base_settings = {key: values[0] for key, values in test_values.items()}
        variations = [{key: value} for key, values in test_values.items() for value in values[1:]]
        return [
            SweepArm(label=format_assignments(change), preset=self.preset, settings=base_settings | change)
            for change in [{}, *variations]
        ]

    def find_problems(self) -> list[str]:
        arms, arm_errors = [arm for arm in self.get_arms_to_check() if arm.preset], []
        for arm in arms:
            try:
                build_arm_config(self, arm)
            except InputError as error:
                arm_errors.append((arm, error))
        return describe_problems(arm_errors, len(arms))


def build_arm_draft(definition: GroupDefinition, arm: SweepArm) -> ConfigDraft:
    stored = definition.presets[arm.preset]
    draft = ConfigDraft(_parse_preset_cached(Path(stored.path), stored.text))
    settings = {**definition.settings, **arm.settings}
    # ConfigDraft parses string values of keyword arguments, so quote them to keep "1" a string.
    for key, value in settings.items():
        if find_kwargs_key(key) and isinstance(value, str):
            settings[key] = json.dumps(value, ensure_ascii=False)
    draft.update(settings)
    if definition.format == 1:
        draft.update(get_format_1_env_settings(draft.get_values()))
    return draft


def build_arm_config(definition: GroupDefinition, arm: SweepArm) -> Config:
    return build_arm_draft(definition, arm).to_config(edits_source="")


def format_redacted_value(key: str, value: Any) -> str:
    return format_setting_value(redact_secrets(value, key))


def format_assignments(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={format_redacted_value(key, value)}" for key, value in settings.items())


def describe_problems(arm_errors: Sequence[tuple[SweepArm, InputError]], arm_count: int) -> list[str]:
    """Return each distinct problem once, naming the affected arms unless all are affected."""
    labels: dict[str, list[str]] = defaultdict(list)
    for arm, error in arm_errors:
        for problem in error.problems:
            labels[problem.message].append(arm.label)
    lines = []
    for message, (label, *other_labels) in labels.items():
        location = f'in "{label}"{f" and {len(other_labels):,} more" * bool(other_labels)}, '
        lines.append(location + message if label and len(other_labels) + 1 < arm_count else message)
    return lines[:MAX_LISTED_PROBLEMS]


def flatten_keys(table: Mapping[str, Any], is_leaf: LeafPredicate = lambda table: False) -> dict[str, Any]:
    """Flatten nested tables to dotted keys, so that agent.gamma and "agent.gamma" are equivalent."""

    def iterate_leaves(prefix: str, subtable: Mapping[str, Any], depth: int) -> Iterator[tuple[str, Any]]:
        for key, value in subtable.items():
            is_value = not isinstance(value, dict) or is_tagged_tuple(value) or is_leaf(value)
            # The table { pi = [...], vf = [...] } is one value.
            if not is_value and value and depth and prefix + key != "agent.net_arch":
                yield from iterate_leaves(f"{prefix}{key}.", value, depth - 1)
            else:
                yield prefix + key, value

    pairs = list(iterate_leaves("", table, MAX_NESTING_DEPTH))
    if duplicate_keys := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
        raise InputError(*(InputProblem(key, f"{key} is given twice.") for key in duplicate_keys))
    return dict(pairs)


def to_storable_value(value: object) -> Any:
    return value if isinstance(value, str | float) else parse_structure(value)


def parse_sweep_overrides(overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Convert --set values to the types that a sweep file would hold."""
    values = flatten_keys(overrides)
    for key, value in values.items():
        try:
            values[key] = parse_untyped_value(value) if find_kwargs_key(key) else to_storable_value(value)
        except ValueError as error:
            raise InputError(InputProblem(key, f"--set: {key} = {value}: {error}.")) from None
    return values
