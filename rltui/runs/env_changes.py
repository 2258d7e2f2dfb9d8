"""Detects changes to the env's code or to EVALUATION_KEYS since a checkpoint."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from rltui.config.env_keys import ENV_IDENTITY_KEYS
from rltui.config.schema import Config
from rltui.envs.info import CodeRecord
from rltui.envs.packages import is_target_source
from rltui.envs.source_snapshot import compute_fingerprint
from rltui.runs.directory import Run
from rltui.runs.models import LaunchRecord

# A pseudo-key that is listed among the changed keys when the env's source code was edited.
ENV_CODE_KEY = "env code"
TASK_KEYS = (ENV_CODE_KEY, *ENV_IDENTITY_KEYS)
EVALUATION_KEYS = (*TASK_KEYS, "run.target_return", "run.eval_episode_cap")

# By `CodeRecord.hash`.
_fingerprints: dict[str, str] = {}


def get_fingerprint(run: Run, code: CodeRecord | None) -> str | None:
    """Return the fingerprint of `code`. For format 1, compute it from the run's copy of the source."""
    if code is None or code.fingerprint:
        return code.fingerprint if code else None
    # Format 1 recorded packages from `pip install --target` as the user's code.
    names = [name for name in code.files if not is_target_source(name)]
    if not names:
        return None
    if code.hash not in _fingerprints:
        with suppress(OSError):
            sources = {name: (run.get_code_path(code.hash) / name).read_bytes() for name in names}
            _fingerprints[code.hash] = compute_fingerprint(sources)
    return _fingerprints.get(code.hash, code.hash)


def describe_code_change(run: Run, old: CodeRecord | None, new: CodeRecord | None) -> str | None:
    """Return text like "my_env.py: 1a2b3c then, 4d5e6f now", or None if the fingerprints match."""
    old_hash, new_hash = (code.hash if code else "none" for code in (old, new))
    if old_hash == new_hash or get_fingerprint(run, old) == get_fingerprint(run, new):
        return None
    files = next((code.files for code in (new, old) if code), [])
    return f"{', '.join(files[:3])}: hash changed from {old_hash} to {new_hash}"


def digest_task_settings(config: Config) -> dict[str, str]:
    values = config.to_flat_dict()
    texts = {key: json.dumps(values[key], sort_keys=True) for key in EVALUATION_KEYS if key != ENV_CODE_KEY}
    return {key: hashlib.sha256(text.encode()).hexdigest()[:8] for key, text in texts.items()}


def find_task_changes(
    run: Run, launches: Sequence[LaunchRecord], recorder_state: Any, config: Config, code: CodeRecord | None
) -> list[str]:
    """Return the keys, including ENV_CODE_KEY, that differ in any launch that led to a checkpoint."""
    first_step, last_step = recorder_state["evidence"]["first_step"], recorder_state["progress"]["steps"]
    relevant_launches = [launch for launch in launches if first_step <= launch.from_step <= last_step]
    digests = digest_task_settings(config).items()
    keys = [
        key
        for key, digest in digests
        if any(launch.task.get(key, digest) != digest for launch in relevant_launches)
    ]
    codes = [launch.code for launch in relevant_launches] or [run.read_record().env.code]
    return keys + [ENV_CODE_KEY] * any(describe_code_change(run, old, code) for old in codes)
