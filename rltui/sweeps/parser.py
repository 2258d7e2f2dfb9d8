"""Finding, listing and reading sweep files."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from rltui.config.parsing import (
    parse_boolean,
    parse_choice,
    parse_integer,
    parse_integer_list,
    parse_number,
    parse_string,
)
from rltui.config.presets import (
    BUILTIN_PRESETS_DIRECTORY,
    find_toml_file,
    find_toml_files,
    get_builtin_directory,
    get_user_presets_directory,
    load_preset,
    parse_toml,
    read_toml_text,
)
from rltui.config.schema import CONFIG_TABLES
from rltui.config.tuple_encoding import describe_value, is_tagged_tuple
from rltui.config.validation import MAX_DESCRIPTION_LENGTH
from rltui.errors import InputError, InputProblem
from rltui.sweeps.grid import build_grid_arms, format_arm_label
from rltui.sweeps.models import SearchRange, SearchSpec, StoredPreset, SweepArm
from rltui.sweeps.objective import METRIC_PREFIX, OBJECTIVE_TITLES, Objective
from rltui.sweeps.spec import (
    LeafPredicate,
    SweepSpec,
    flatten_keys,
    parse_sweep_overrides,
    to_storable_value,
)
from rltui.sweeps.study import StudyNotes, parse_look_for, parse_metric_name, parse_question
from rltui.utils.files import get_copy_mode
from rltui.utils.formatting import format_suggestion, join_alternatives

STUDIES_DIRECTORY = get_builtin_directory("studies")
MAX_RUNS = 1000
MAX_SEED = 2**32 - 1
MAX_LABEL_CHARACTERS = 80
DEFAULT_SEED_COUNT = 3
DEFAULT_TRIAL_COUNT = 20
DEFAULT_FINAL_SEED_COUNT = 5

_TOP_LEVEL_KEYS = (
    "description",
    *StudyNotes.model_fields,
    "preset",
    "seeds",
    "objective",
    "goal",
    "set",
    "arms",
    "grid",
    "search",
    "ranges",
)
_SEARCH_KEYS = ("trials", "final_seeds", "prune")
_RANGE_KEYS = {"low", "high", "log"}


class SweepEntry(NamedTuple):
    name: str
    path: Path
    is_builtin: bool
    description: str
    run_count: int | None
    error: str | None
    study: StudyNotes

    @property
    def summary(self) -> str:
        """The text beside the sweep's name in a list."""
        return self.error or self.description or self.study.question

    def as_json(self) -> dict[str, Any]:
        fields = self._asdict() | {"path": str(self.path), "study": self.study.model_dump()}
        json_keys = {"is_builtin": "shipped", "run_count": "runs"}
        return {json_keys.get(name, name): value for name, value in fields.items()}


def find_sweep_paths() -> dict[str, Path]:
    """Return sweep paths by name. The user's come first, and shadow built-in ones of the same name."""
    return find_toml_files(get_user_presets_directory() / "sweeps", STUDIES_DIRECTORY)


def list_sweeps() -> list[SweepEntry]:
    return [read_sweep_entry(name, path) for name, path in find_sweep_paths().items()]


def read_sweep_entry(name: str, path: Path) -> SweepEntry:
    """Describe the sweep file at `path`. An invalid file gives an entry with an `error`."""
    try:
        sweep = load_sweep(path)
    except InputError as error:
        return SweepEntry(name, path, _is_builtin(path), "", None, str(error), StudyNotes())
    return SweepEntry(name, path, _is_builtin(path), sweep.description, sweep.run_count, None, sweep.study)


def load_sweep(
    name_or_path: str | Path, overrides: Mapping[str, Any] | None = None, seed_count: int | None = None
) -> SweepSpec:
    """Raise InputError with every problem that can be found without running the env."""
    path = find_toml_file(name_or_path, find_sweep_paths(), "sweep")
    return _SweepParser(path).parse_sweep(overrides or {}, seed_count)


def parse_run_count(raw: object) -> int:
    count = parse_integer(raw)
    if not 1 <= count <= MAX_RUNS:
        raise ValueError(f"must be from 1 to {MAX_RUNS:,}")
    return count


def make_seed_range(first_seed: int, count: int) -> list[int]:
    return [(first_seed + offset) % (MAX_SEED + 1) for offset in range(count)]


class _SweepParser:
    def __init__(self, path: Path) -> None:
        self.path = path
        _, self.document, self.problems = parse_toml(
            read_toml_text(path, "sweep"), path.name, lambda key: True
        )
        self.document.pop("format", None)
        self.presets: dict[str, StoredPreset] = {}

    def parse_sweep(self, overrides: Mapping[str, Any], seed_count: int | None) -> SweepSpec:
        document = self.document
        if "preset" not in document and document.keys() & set(CONFIG_TABLES):
            raise InputError(f"{self.path.name} is a preset, not a sweep file. Use `rltui train` instead.")
        self._report_unknown_keys(document, _TOP_LEVEL_KEYS, "a sweep")
        preset = self._parse_value(document, "preset", self._read_preset, "")
        seeds = self._parse_value(document, "seeds", _parse_seeds, make_seed_range(0, DEFAULT_SEED_COUNT))
        seeds = make_seed_range(seeds[0], seed_count) if seed_count else seeds
        search = self._read_search(seeds) if document.keys() & {"search", "ranges"} else None
        sweep = SweepSpec(
            name=self.path.stem,
            file_name=self.path.name,
            kind="search" if search else "sweep",
            description=self._parse_value(document, "description", _parse_description, ""),
            preset=preset,
            presets=self.presets,
            settings={**self._parse_settings(self._get_table("set")), **parse_sweep_overrides(overrides)},
            seeds=seeds,
            objective=self._read_objective(),
            arms=[] if search else self._read_arms(preset, len(seeds)),
            search=search,
            study=self._read_study_notes(),
        )
        source_paths = [self.path, *(Path(stored.path) for stored in self.presets.values())]
        sweep.source_mode = min(map(get_copy_mode, source_paths))
        if "preset" not in document and (search or not all(arm.preset for arm in sweep.arms)):
            self._report_problem('preset is missing. Name the base preset, such as preset = "cartpole-a2c".')
        varied_keys = set(search.ranges) if search else {key for arm in sweep.arms for key in arm.settings}
        for key in varied_keys & overrides.keys():
            self._report_problem(f"{key} is varied by the sweep, so --set cannot override it.")
        if "run.seed" in varied_keys | sweep.settings.keys():
            self._report_problem("run.seed cannot be set in a sweep. Use seeds = 5, or seeds = [7, 8].")
        for problem in sweep.find_problems():
            self._report_problem(problem)
        if self.problems:
            raise InputError(*self.problems)
        return sweep

    def _read_preset(self, raw: object) -> str:
        name = parse_string(raw)
        # A built-in study uses the built-in presets, even if user presets shadow their names.
        directory = BUILTIN_PRESETS_DIRECTORY if _is_builtin(self.path) else self.path.parent
        candidate_paths = (directory / name, directory / f"{name}.toml") if len(name) < 250 else ()
        existing_paths = (path for path in candidate_paths if path.is_file() and path != self.path)
        preset = load_preset(next(existing_paths, name))
        self.problems += preset.problems
        self.presets[name] = StoredPreset(path=str(preset.path), text=preset.text)
        return name

    def _read_study_notes(self) -> StudyNotes:
        notes = StudyNotes(
            question=self._parse_value(self.document, "question", parse_question, ""),
            look_for=self._parse_value(self.document, "look_for", parse_look_for, ""),
            metric=self._parse_value(self.document, "metric", parse_metric_name, ""),
            log_scale=self._parse_value(self.document, "log_scale", parse_boolean, False),
        )
        if notes.log_scale and not self.document.get("metric"):
            self._report_problem('log_scale has no effect without a metric, such as metric = "grad_norm".')
        return notes

    def _read_objective(self) -> Objective:
        name = self._parse_value(self.document, "objective", _parse_objective_name, "score")
        default_goal = "minimize" if Objective(name=name).needs_target else "maximize"
        goal = self._parse_value(self.document, "goal", _parse_goal, default_goal)
        if goal != default_goal and name in OBJECTIVE_TITLES:
            self._report_problem(
                f"goal applies only to an {METRIC_PREFIX} objective. For {name}, it is always {default_goal}."
            )
        return Objective(name=name, maximize=goal == "maximize")

    def _read_search(self, seeds: list[int]) -> SearchSpec:
        if self.document.keys() & {"arms", "grid"}:
            self._report_problem("a search samples its arms, so it cannot also have [[arms]] or [grid].")
        table = self._get_table("search")
        self._report_unknown_keys(table, _SEARCH_KEYS, "[search]")
        raw_values = self._flatten_table(self._get_table("ranges"), _is_range)
        if not raw_values:
            self._report_problem(
                "a search needs [ranges], such as agent.gamma = { low = 0.9, high = 0.999 }."
            )
        ranges = {key: self._parse_value(raw_values, key, _parse_range, None) for key in raw_values}
        trials = self._parse_value(table, "trials", parse_run_count, DEFAULT_TRIAL_COUNT)
        final_seed_count = self._parse_value(table, "final_seeds", parse_run_count, DEFAULT_FINAL_SEED_COUNT)
        self._check_run_limit(
            trials * len(seeds) + final_seed_count,
            f"{trials:,} trials x {len(seeds):,} seeds + {final_seed_count:,}",
        )
        candidate_seeds = make_seed_range(max(seeds) + 1, final_seed_count + len(seeds))
        return SearchSpec(
            trials=trials,
            ranges={key: search_range for key, search_range in ranges.items() if search_range},
            prune=self._parse_value(table, "prune", parse_boolean, True),
            final_seeds=[seed for seed in candidate_seeds if seed not in seeds][:final_seed_count],
        )

    def _read_arms(self, preset: str, seed_count: int) -> list[SweepArm]:
        named_arms = list(self._read_named_arms(preset))
        raw_values = self._flatten_table(self._get_table("grid"))
        grid = {
            key: values
            for key in raw_values
            if (values := self._parse_value(raw_values, key, _parse_grid_values, None))
        }
        if not named_arms and not raw_values:
            self._report_problem("no setting is varied. Add [[arms]], [grid] or [ranges].")
        for key in grid.keys() & {key for arm in named_arms for key in arm.settings}:
            self._report_problem(f"{key} is set both by an arm and by the grid.")
        sizes = [*([len(named_arms)] if named_arms else []), *map(len, grid.values())]
        formula = " x ".join(f"{size:,}" for size in sizes[:12]) + " x ..." * (len(sizes) > 12)
        if not self._check_run_limit(math.prod(sizes) * seed_count, f"{formula} arms x {seed_count:,} seeds"):
            return []
        arms = build_grid_arms(named_arms or [SweepArm(label="", preset=preset, settings={})], grid)
        for label, count in Counter(arm.label for arm in arms).items():
            if count > 1:
                self._report_problem(f'{count} arms have the label "{label}". Labels must be unique.')
        return arms

    def _read_named_arms(self, preset: str) -> Iterator[SweepArm]:
        tables = self.document.get("arms", [])
        if not (isinstance(tables, list) and all(isinstance(table, dict) for table in tables)):
            self._report_problem(
                'each arm is a table: write [[arms]], and label = "..." and its settings below.'
            )
            return
        for table in tables:
            settings = self._parse_settings(
                {key: table[key] for key in table if key not in ("label", "preset")}
            )
            arm_preset = (
                self._parse_value(table, "preset", self._read_preset, "") if "preset" in table else preset
            )
            label = format_arm_label(settings) or Path(arm_preset).stem
            yield SweepArm(
                label=self._parse_value(table, "label", _parse_label, label),
                preset=arm_preset,
                settings=settings,
            )

    def _parse_settings(self, table: dict[str, Any]) -> dict[str, Any]:
        raw_values = self._flatten_table(table)
        values = {key: self._parse_value(raw_values, key, to_storable_value, None) for key in raw_values}
        return {key: value for key, value in values.items() if value is not None}

    def _flatten_table(
        self, table: dict[str, Any], is_leaf: LeafPredicate = lambda table: False
    ) -> dict[str, Any]:
        try:
            raw_values = flatten_keys(table, is_leaf)
        except InputError as error:
            self._report_problem(str(error))
            return {}
        for key in [key for key in raw_values if key in _TOP_LEVEL_KEYS and key != "description"]:
            self._report_problem(f"{key} belongs at the top of the file, above every table.")
            del raw_values[key]
        return raw_values

    def _get_table(self, name: str) -> dict[str, Any]:
        if isinstance(table := self.document.get(name, {}), dict):
            return table
        self._report_problem(f"{name} is a table: write [{name}] on a line of its own, and its keys below.")
        return {}

    def _parse_value[Value](
        self, table: Mapping[str, Any], key: str, parse: Callable[[Any], Value], default: Value
    ) -> Value:
        try:
            return parse(table[key]) if key in table else default
        except InputError as error:
            self._report_problem(str(error))
        except ValueError as error:
            period = "" if str(error).endswith((".", "?")) else "."
            self._report_problem(f"{key} = {describe_value(table[key]):.60}: {error}{period}")
        return default

    def _report_unknown_keys(
        self, table: Mapping[str, Any], known_keys: tuple[str, ...], location: str
    ) -> None:
        for key in table:
            if key not in known_keys:
                hint = format_suggestion(key, known_keys) or f" Valid keys: {join_alternatives(known_keys)}."
                if key in CONFIG_TABLES:
                    hint = f" A setting for every run goes under [set], as {key}.NAME = VALUE."
                elif key in _TOP_LEVEL_KEYS:
                    hint = " It belongs at the top of the file, above every table."
                self._report_problem(f'{location} has no key "{key[:80]}".{hint}')

    def _check_run_limit(self, run_count: int, formula: str) -> bool:
        if run_count > MAX_RUNS:
            size = f"{run_count:,}" if run_count < 10**30 else f"about 1e{math.log10(run_count):.0f}"
            self._report_problem(
                f"the sweep has {size} runs ({formula}), and the limit for a group is {MAX_RUNS:,}."
            )
        return run_count <= MAX_RUNS

    def _report_problem(self, message: str) -> None:
        self.problems.append(InputProblem("", f"{self.path.name}: {message}"))


def _is_builtin(path: Path) -> bool:
    return path.resolve().parent == STUDIES_DIRECTORY


def _parse_seeds(raw: object) -> list[int]:
    if not isinstance(raw, list):
        return make_seed_range(0, parse_run_count(raw))
    seeds = parse_integer_list(raw)
    if not seeds or len(set(seeds)) < len(seeds) or not all(0 <= seed <= MAX_SEED for seed in seeds):
        raise ValueError(f"must be a count, or a list of distinct seeds from 0 to {MAX_SEED:,}")
    return seeds


def _parse_grid_values(raw: object) -> list[Any]:
    if not isinstance(raw, list) or not raw:
        raise ValueError("must be a list of the values to try, such as [1, 4, 16]")
    return [to_storable_value(value) for value in raw]


def _parse_label(raw: object) -> str:
    label = parse_string(describe_value(raw) if isinstance(raw, int | float) or is_tagged_tuple(raw) else raw)
    if not 0 < len(label) <= MAX_LABEL_CHARACTERS:
        raise ValueError(f"must be a string of 1 to {MAX_LABEL_CHARACTERS} characters")
    return label


def _parse_description(raw: object) -> str:
    if len(text := parse_string(raw)) > MAX_DESCRIPTION_LENGTH:
        raise ValueError(f"must be at most {MAX_DESCRIPTION_LENGTH:,} characters")
    return text


def _parse_objective_name(raw: object) -> str:
    name = parse_string(raw)
    if name.startswith(METRIC_PREFIX) and name != METRIC_PREFIX:
        return name
    return parse_choice(name, [*OBJECTIVE_TITLES, f"{METRIC_PREFIX}NAME"])


def _parse_goal(raw: object) -> str:
    return parse_choice(parse_string(raw).lower().replace("ise", "ize"), ["maximize", "minimize"])


def _is_range(table: dict[str, Any]) -> bool:
    return bool(table.keys() & {*_RANGE_KEYS, "min", "max"})


def _parse_range(raw: object) -> SearchRange:
    if isinstance(raw, list) and raw:
        return SearchRange(choices=[to_storable_value(choice) for choice in raw])
    if not isinstance(raw, dict) or not {"low", "high"} <= raw.keys() <= _RANGE_KEYS:
        raise ValueError(
            "must be a list of choices, or { low = 0.1, high = 0.9 }, optionally with log = true"
        )
    low, high = (bound if type(bound) is int else parse_number(bound) for bound in (raw["low"], raw["high"]))
    log = parse_boolean(raw.get("log", False))
    if low >= high:
        raise ValueError("low must be below high")
    if log and low <= 0:
        raise ValueError("with log = true, low must be above 0")
    return SearchRange(low=low, high=high, log=log)
