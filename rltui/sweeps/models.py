"""The contents of a group's JSON files."""

from typing import Any, Literal

from pydantic import AwareDatetime, Field

from rltui.config.migrations import StoredKey
from rltui.runs.models import SiblingName
from rltui.runs.slurm_status import SlurmOptions
from rltui.sweeps.objective import Objective
from rltui.sweeps.study import StudyNotes
from rltui.utils.models import JsonModel

GROUP_FORMAT = 2

GroupKind = Literal["seeds", "sweep", "search"]
WINNER_LABEL = "winner"
GROUP_RECORD_FILE = "group.json"
GROUP_STATE_FILE = "plan.json"


class StoredPreset(JsonModel):
    """A preset's text at launch, so that later edits to the file do not affect the group."""

    path: str
    text: str


class SearchRange(JsonModel):
    """Either `choices`, or the interval from `low` to `high`. It is discrete if both are integers."""

    choices: list[Any] | None = None
    low: int | float = 0
    high: int | float = 0
    log: bool = False


class SearchSpec(JsonModel):
    trials: int
    ranges: dict[StoredKey, SearchRange]
    prune: bool
    # Held-out seeds on which the winner is retrained.
    final_seeds: list[int]

    def count_runs(self, seed_count: int) -> int:
        return self.trials * seed_count + len(self.final_seeds)


class GroupDefinition(JsonModel):
    """The fields that a group's record takes from its `SweepSpec`."""

    format: int = GROUP_FORMAT
    # In a record, the name at launch, which its runs' records keep even if the directory is renamed.
    name: str
    kind: GroupKind
    description: str
    preset: str
    # Keyed by the preset's name in the sweep file.
    presets: dict[str, StoredPreset]
    # Settings shared by all runs, by dotted key.
    settings: dict[StoredKey, Any]
    seeds: list[int]
    objective: Objective
    search: SearchSpec | None = None
    study: StudyNotes = Field(default_factory=StudyNotes)


class GroupRecord(GroupDefinition):
    """group.json, which is written once."""

    created: AwareDatetime
    workdir: str
    slurm: SlurmOptions | None = None


class SweepArm(JsonModel):
    """One combination of settings, trained once for each seed."""

    label: str
    preset: str
    settings: dict[StoredKey, Any]
    # Run names by seed.
    runs: dict[int, SiblingName] = {}  # noqa: RUF012
    # The outcome of a search trial. None until it is decided.
    outcome: Literal["scored", "pruned", "failed"] | None = None
    error: str | None = None
    # For a search's winner, the trial whose settings it repeats.
    picked_from: str | None = None


class GroupOverrides(JsonModel):
    """A file in overrides/: the settings of one `set` or `resume --set` on the whole group."""

    settings: dict[StoredKey, Any]


class GroupState(JsonModel):
    """plan.json: the arms created so far. Only the holder of the group's lock writes it."""

    arms: list[SweepArm] = []  # noqa: RUF012
    # The scheduler's hostname.
    host: str = ""
    # The error that aborted the scheduler.
    error: str | None = None
    warnings: list[str] = []  # noqa: RUF012
