"""The [env] and [run] tables, and the complete configuration."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from pydantic import field_validator

from rltui.config.agent_settings import AgentSettings
from rltui.config.algorithms import UnvalidatedAgentSettings
from rltui.config.auto_values import LENGTH_SPECIFIC_KEYS
from rltui.config.fields import Settings, setting
from rltui.config.parsing import IMPORT_PATH_PATTERN
from rltui.config.secrets import has_secrets, redact_secrets
from rltui.config.tuple_encoding import TUPLE_TAG, is_tagged_tuple
from rltui.utils.files import FILE_MODE, PRIVATE_FILE_MODE

PRESET_FORMAT = 2
# In a resolved preset: the table of the settings that were "auto", with their resolved values.
AUTO_TABLE = "auto"
CONFIG_TABLES = ("env", "agent", "run")

ENV_GROUP = "Env"
RUN_GROUP = "Run"
EVALUATION_GROUP = "Evaluation"


class EnvSettings(Settings):
    id: str = setting(..., "A Gymnasium id, or module:Id or module:Class from the current directory.")
    n_envs: int = setting(
        8,
        "Number of parallel envs. More gives higher throughput and fewer updates for the same total_steps.",
        minimum=1,
        maximum=4096,
        group=ENV_GROUP,
    )
    kwargs: dict[str, Any] = setting(
        {}, "Keyword arguments for the env, such as { is_slippery = false }.", group=ENV_GROUP
    )
    wrappers: list[dict[str, Any]] = setting(
        [],
        'Gymnasium wrappers, innermost first: [{ path = "module:Class", kwargs = { ... } }].',
        group=ENV_GROUP,
    )
    action_mask: bool | None = setting(
        None,
        'Restrict the policy to the valid actions in info["action_mask"], action_masks() or '
        'observation["action_mask"]. auto is true if the env has one of the last two.',
        group=ENV_GROUP,
    )
    atari_preprocessing: bool | None = setting(
        None,
        "Play an ALE/ game on 4 stacked 84x84 frames, and learn from clipped rewards and lost lives. auto is "
        "true for such an id without wrappers and kwargs.",
        group=ENV_GROUP,
    )
    backend: Literal["gymnasium", "native", "envpool"] | None = setting(
        None,
        "Vector env for training. native is Gymnasium's vectorized CartPole. envpool restarts its episodes "
        "on resume. auto selects native where it is faster.",
        group=ENV_GROUP,
    )
    processes: int | None = setting(
        None,
        "Number of env subprocesses, or of threads for Atari and envpool. 0 steps the envs in the training "
        "process. auto spreads slow envs over the free cores at each launch, with the same results.",
        minimum=0,
        maximum=256,
        group=ENV_GROUP,
        change="resume",
    )
    action_log_limit: int = setting(
        100_000,
        "Maximum length of an unfinished episode that is replayed on resume. Longer episodes restart. Set 0"
        " for a slow simulator.",
        minimum=0,
        maximum=10_000_000,
        unit="steps",
        group=ENV_GROUP,
        change="resume",
    )

    @field_validator("id")
    @classmethod
    def _check_id(cls, env_id: str) -> str:
        if not 0 < len(env_id) <= 200 or env_id.count(":") > 1:
            raise ValueError('must be an env id, such as "CartPole-v1" or "my_module:MyEnv"')
        return ":".join(part.strip() for part in env_id.split(":"))

    @field_validator("kwargs")
    @classmethod
    def _check_kwargs(cls, kwargs: dict[str, Any]) -> dict[str, Any]:
        if is_tagged_tuple(kwargs):
            raise ValueError("must be a table, such as { goal = (3, 3) }")
        return kwargs

    @field_validator("wrappers", mode="before")
    @classmethod
    def _check_wrappers(cls, wrappers: Any) -> Any:
        if is_tagged_tuple(wrappers):
            wrappers = wrappers[TUPLE_TAG]
        if not isinstance(wrappers, list):
            return wrappers
        tables = [{"path": item} if isinstance(item, str) else item for item in wrappers]
        for table in tables:
            if not (
                isinstance(table, dict)
                and table.keys() <= {"path", "kwargs"}
                and IMPORT_PATH_PATTERN.fullmatch(str(table.get("path")))
                and isinstance(table.get("kwargs", {}), dict)
                and not is_tagged_tuple(table.get("kwargs"))
            ):
                raise ValueError('must be a list of { path = "module:Class", kwargs = { ... } }')
        return tables


class RunSettings(Settings):
    total_steps: int = setting(
        200_000,
        "Total number of training steps, summed over all envs.",
        minimum=1,
        maximum=1e12,
        unit="steps",
        change="live",
    )
    seed: int = setting(
        0, "Random seed. The same seed reproduces the same run.", minimum=0, maximum=2**32 - 1
    )
    target_return: float | None = setting(
        None,
        "Mean episode return at which the env is solved. auto is its registered reward_threshold.",
        group=RUN_GROUP,
    )
    stop_at_target: bool = setting(
        False, "Stop training as soon as the env is solved.", group=RUN_GROUP, change="live"
    )
    device: str = setting(
        "auto",
        "PyTorch device: cpu, cuda or cuda:N. auto selects a usable GPU for images and large networks, and "
        "the CPU for small ones.",
        group=RUN_GROUP,
        change="resume",
    )
    capture: bool = setting(
        True,
        "Record the kernels of each training step once and replay them, with the same results. Turn it off "
        "to use breakpoints in a built-in algorithm.",
        group=RUN_GROUP,
        change="resume",
    )
    replay_on_device: bool = setting(
        True,
        "On a GPU, keep the replay buffer's observations there if they fit in half its free memory.",
        group=RUN_GROUP,
        change="resume",
    )
    threads: int = setting(
        1,
        "CPU threads for PyTorch and BLAS, including the env's. Values above 1 are faster only for image "
        "observations and large networks.",
        minimum=1,
        maximum=1024,
        group=RUN_GROUP,
    )
    schedule_steps: int | None = setting(
        None,
        "Number of steps to which a schedule's percentage refers. auto is total_steps at launch, so an "
        "extended run keeps the final values.",
        minimum=1,
        unit="steps",
        group=RUN_GROUP,
    )
    log_interval: int | None = setting(
        None,
        "Interval over which each row of the loss log is averaged. auto gives about 500 rows, at most "
        "10,000 steps apart.",
        minimum=1,
        unit="steps",
        group=RUN_GROUP,
    )
    tensorboard: bool = setting(
        False,
        "Also write the history as TensorBoard events, to tensorboard/ in the run directory. It needs the "
        "tensorboard extra.",
        group=RUN_GROUP,
        change="resume",
    )
    checkpoint_seconds: float = setting(
        30.0,
        "Interval between checkpoints. It increases if saving would take over 5% of the training time.",
        above=0,
        unit="seconds",
        group=RUN_GROUP,
        change="live",
    )
    keep_policy_interval: int = setting(
        0,
        "Interval between saved copies of the policy. 0 keeps only the latest and the best.",
        minimum=0,
        unit="steps",
        group=RUN_GROUP,
        change="live",
    )
    eval_interval: int | None = setting(
        None,
        "Interval between evaluations of the greedy policy. With auto, the interval increases up to 2% of "
        "schedule_steps, and is at least twice the steps of the last evaluation.",
        minimum=1,
        unit="steps",
        group=EVALUATION_GROUP,
        change="live",
    )
    eval_episodes: int = setting(
        10,
        "Episodes per evaluation. More selects the best policy more reliably.",
        minimum=1,
        maximum=100_000,
        group=EVALUATION_GROUP,
    )
    final_episodes: int | None = setting(
        None,
        "Held-out episodes for the final evaluation of the best policy. auto is 100, or fewer if they would"
        " take more steps than training.",
        minimum=1,
        maximum=100_000,
        group=EVALUATION_GROUP,
        change="live",
    )
    eval_episode_cap: int | None = setting(
        None,
        "Maximum length of an evaluation episode. auto is the env's time limit, or 10,000 if it has none.",
        minimum=1,
        unit="steps",
        group=EVALUATION_GROUP,
    )

    @field_validator("device")
    @classmethod
    def _check_device(cls, device: str) -> str:
        if not re.fullmatch(r"auto|cpu|cuda(:(0|[1-9]\d?))?", device.lower()):
            raise ValueError("must be auto, cpu, cuda or cuda:N")
        return device.lower()


@dataclass(frozen=True)
class Config:
    env: EnvSettings
    agent: AgentSettings
    run: RunSettings
    description: str = ""
    # The resolved values of "auto" settings, by dotted key.
    automatic_values: Mapping[str, Any] = field(default_factory=dict, compare=False)
    # From `get_copy_mode`, for the file that the settings came from.
    source_file_mode: int = field(default=FILE_MODE, compare=False)

    @property
    def file_mode(self) -> int:
        """The mode for a file that contains these settings."""
        return PRIVATE_FILE_MODE if has_secrets(self.to_flat_dict()) else self.source_file_mode

    def to_tables(self) -> dict[str, dict[str, Any]]:
        """Return the [env], [agent] and [run] tables as plain data; None stands for "auto"."""
        return {
            "env": self.env.model_dump(),
            # Omit defaults: a custom settings class may override them, and it is not imported here.
            "agent": self.agent.model_dump(exclude_unset=isinstance(self.agent, UnvalidatedAgentSettings)),
            "run": self.run.model_dump(),
        }

    def to_flat_dict(self) -> dict[str, Any]:
        """Return the description and every setting, by dotted key."""
        tables = self.to_tables()
        flat = {f"{table}.{name}": value for table in CONFIG_TABLES for name, value in tables[table].items()}
        return {"description": self.description, **flat}

    def replace_settings(self, table: str, **changes: Any) -> Self:
        """Return a copy with `changes` applied to `table`, without validation."""
        return replace(self, **{table: getattr(self, table).model_copy(update=changes)})

    def to_toml(self, *, redacted: bool = False) -> str:
        """Return the text of a preset that loads as this configuration."""
        import tomlkit  # Deferred: only writing needs it.

        document: dict[str, Any] = {"format": PRESET_FORMAT, "description": self.description}
        for table, settings in (redact_secrets(self.to_tables()) if redacted else self.to_tables()).items():
            document[table] = {name: to_toml_value(value) for name, value in settings.items()}
        values = self.to_flat_dict()
        is_extended = self.run.schedule_steps != self.run.total_steps
        automatic = {
            key: value
            for key, value in self.automatic_values.items()
            if value is not None and values.get(key) == value
            if not (is_extended and key in LENGTH_SPECIFIC_KEYS)
        }
        if self.automatic_values:
            document[AUTO_TABLE] = auto_table = tomlkit.item(automatic)
            auto_table.comment('Resolved from "auto". A new run resolves these again unless edited above.')
        return tomlkit.dumps(document)


def to_toml_value(value: Any) -> Any:
    """Convert `value` to a tomlkit item that is written inline at any position in a document."""
    import tomlkit

    if value is None:
        return "auto"
    array = tomlkit.array()
    array.append(value)
    return tomlkit.value(array.as_string()[1:-1])
