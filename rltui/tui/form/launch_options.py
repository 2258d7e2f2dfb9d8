"""The rows of the form that apply to one launch, and are not stored in the preset."""

from dataclasses import dataclass
from math import prod
from typing import Any

from rltui.config.fields import SettingDeclaration
from rltui.config.schema import Config
from rltui.sweeps.parser import MAX_RUNS

SEED_COUNT_SETTING = SettingDeclaration(
    "group",
    "seeds",
    "integer",
    1,
    "Number of runs, with consecutive seeds. Several runs are plotted as one curve with a 95% band. "
    "Not saved in the preset.",
    minimum=1,
    maximum=MAX_RUNS,
)
NAME_SETTING = SettingDeclaration(
    "group",
    "name",
    "string",
    None,
    "Name of the next run or group. auto is the preset's name and a number. Not saved in the preset.",
    allows_auto=True,
)
LAUNCH_SETTINGS = {setting.key: setting for setting in (SEED_COUNT_SETTING, NAME_SETTING)}

# The values to try, by setting key.
type Grid = dict[str, list[Any]]


@dataclass(frozen=True)
class LaunchRequest:
    # The config that the values of `grid` override.
    config: Config
    grid: Grid
    seed_count: int
    name: str | None


def count_arms(grid: Grid) -> int:
    return prod(map(len, grid.values()))
