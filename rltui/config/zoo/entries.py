"""The entries of an RL Zoo hyperparameter file, and which of them applies to an env."""

import re
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Self

from rltui.config.zoo.defaults import ZOO_ALGORITHMS
from rltui.config.zoo.equivalents import describe_algorithm
from rltui.config.zoo.yaml_loader import YamlMapping, load_yaml_file
from rltui.errors import InputError
from rltui.utils.formatting import format_suggestion, join_alternatives

ATARI_ENTRY, DEFAULT_ENTRY = "atari", "default"
SHARED_ENTRIES = (ATARI_ENTRY, DEFAULT_ENTRY)
_ATARI_ID = re.compile(r"ALE/.+|\w+NoFrameskip-v\d", re.IGNORECASE)
# The Zoo requires them in each entry.
_REQUIRED_KEYS = {"n_timesteps", "policy"}
_MAX_LISTED_ENTRIES = 8


@dataclass(frozen=True)
class ZooFile:
    path: Path
    # By env id, "atari" or "default". A file that holds only hyperparameters has just a default entry.
    entries: YamlMapping
    # The other top-level keys: anchors, or hyperparameters that lack their indentation.
    ignored_keys: list[str]

    @classmethod
    def load(cls, path: Path) -> Self:
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not a regular file.")
        document = load_yaml_file(path)
        document = document if isinstance(document, YamlMapping) else YamlMapping()
        entries = YamlMapping(
            (name, entry)
            for name, entry in document.items()
            if isinstance(name, str) and isinstance(entry, YamlMapping)
        )
        entries.repeated_keys = document.repeated_keys
        if document.keys() & _REQUIRED_KEYS and not any(
            _REQUIRED_KEYS & entry.keys() for entry in entries.values()
        ):
            return cls(path, YamlMapping({DEFAULT_ENTRY: document}), [])
        if not entries:
            raise InputError(
                f"{path.name} is not an RL Zoo file. It must map each env id to its hyperparameters."
            )
        return cls(path, entries, [str(name) for name in document if name not in entries])

    @property
    def env_ids(self) -> list[str]:
        return [name for name in self.entries if name not in SHARED_ENTRIES]

    def select_entry(self, env_id: str | None, entry_name: str | None = None) -> tuple[str, str]:
        """Return the env id and the name of its entry: its own, or else the atari or the default entry."""
        if entry_name is not None and entry_name not in self.entries:
            raise InputError(self._format_missing_entry_message(entry_name))
        if env_id is None:
            candidates = self.entries if entry_name is None else [entry_name]
            env_ids = [name for name in candidates if name not in SHARED_ENTRIES]
            if len(env_ids) != 1:
                raise InputError(f"Choose an env with --env ID. {self._format_entry_names()}")
            return env_ids[0], env_ids[0]
        env_id = env_id.strip()
        if env_id in SHARED_ENTRIES:
            raise InputError(f'"{env_id}" is an entry for many envs. Pass --entry {env_id} --env ID.')
        if entry_name is not None:
            return env_id, entry_name
        if env_id in self.entries:
            return env_id, env_id
        module, colon, name = env_id.rpartition(":")
        if match := self._find_env_id(name):
            return f"{module}{colon}{match}", match
        # The default entry's MLP is no use for Atari, so the Zoo does not fall back to it either.
        shared_entry = ATARI_ENTRY if _is_atari_id(name) else DEFAULT_ENTRY
        if shared_entry not in self.entries:
            raise InputError(self._format_missing_entry_message(env_id))
        return env_id, shared_entry

    def _find_env_id(self, name: str) -> str | None:
        """Match `name` as env.id does: in any case, and without a version for the latest one."""
        pattern = re.compile(rf"{re.escape(name)}(?:-v(\d{{1,9}}))?", re.IGNORECASE)
        matches = [match for env_id in self.env_ids if (match := pattern.fullmatch(env_id))]
        return max(matches, key=lambda match: int(match[1] or 0))[0] if matches else None

    def _format_missing_entry_message(self, name: str) -> str:
        hint = format_suggestion(name, self.entries) or f" {self._format_entry_names()}"
        return f'{self.path.name} has no entry for "{name:.80}".{hint} --entry NAME applies one to any env.'

    def _format_entry_names(self) -> str:
        names = [f"{name:.80}" for name in self.entries][:_MAX_LISTED_ENTRIES]
        omitted_count = len(self.entries) - len(names)
        suffix = f" and {omitted_count:,} more" if omitted_count else ""
        return f"The entries of {self.path.name} are {', '.join(names)}{suffix}."


def _is_atari_id(env_id: str) -> bool:
    if _ATARI_ID.fullmatch(env_id):
        return True
    # Only the ROMs tell Pong-v4 from another env. Importing ale_py would import Gymnasium.
    match, spec = re.fullmatch(r"(\w+)-v[04]", env_id), find_spec("ale_py")
    roms = Path(spec.origin).parent.glob("roms/*.bin") if spec and spec.origin else ()
    return match is not None and any(rom.stem.replace("_", "") == match[1].lower() for rom in roms)


def find_zoo_algorithm(name: str) -> str | None:
    """Return the key of `ZOO_ALGORITHMS` for `name`, such as "PPO" or "RecurrentPPO"."""
    key = re.sub(r"^recurrent_?ppo$", "ppo_lstm", name.strip().lower().replace("-", "_"))
    return key if key in ZOO_ALGORITHMS else None


def select_zoo_algorithm(path: Path, name: str | None) -> str:
    """Return the key of `ZOO_ALGORITHMS` for `name`, which defaults to the stem of `path`."""
    if key := find_zoo_algorithm(path.stem if name is None else name):
        return key
    reason = describe_algorithm(path.stem if name is None else name) or (
        f'The file name "{path.stem}" is not an algorithm.'
        if name is None
        else f'There is no algorithm "{name:.80}".'
    )
    raise InputError(f"{reason} --algorithm must be {join_alternatives(ZOO_ALGORITHMS)}.")
