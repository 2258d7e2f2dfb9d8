"""Validating a group's arms, and naming, creating and recreating their runs."""

import asyncio
import itertools
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from rltui.config.schema import Config
from rltui.envs.info import EnvInfo
from rltui.errors import InputError, InputProblem
from rltui.launch.config_changes import change_settings
from rltui.launch.preflight import PreflightChecker
from rltui.launch.slurm import apply_slurm_device
from rltui.runs.directory import Run
from rltui.runs.slurm_status import SlurmOptions
from rltui.runs.store import RunStore, slugify
from rltui.sweeps.directory import ArmSnapshot, Group, GroupSnapshot
from rltui.sweeps.models import GroupDefinition, GroupRecord, SweepArm
from rltui.sweeps.ownership import OwnershipIndex
from rltui.sweeps.setting_changes import RESULT_NEUTRAL_KEYS
from rltui.sweeps.spec import build_arm_config
from rltui.utils.cgroups import list_usable_cores
from rltui.utils.files import get_copy_mode

MAX_LABEL_BYTES = 80


def make_preflight_checker(group: Group, record: GroupRecord) -> PreflightChecker:
    """Return a checker that imports the user's modules from the sources pinned at launch."""
    return PreflightChecker(
        group.path,
        [Path(record.workdir), Path.cwd(), group.pinned_sources_path],
        is_local=record.slurm is None,
        group_core_count=len(list_usable_cores()),
    )


async def check_arm(
    definition: GroupDefinition, arm: SweepArm, checker: PreflightChecker, slurm: SlurmOptions | None
) -> tuple[Config, EnvInfo]:
    config = build_arm_config(definition, arm)
    config, env = await checker.check_config(apply_slurm_device(config, slurm) if slurm else config)
    if definition.objective.needs_target and config.run.target_return is None:
        message = (
            f"{definition.objective.title} needs run.target_return: {env.id} has no registered threshold."
        )
        raise InputError(InputProblem("run.target_return", message))
    return config, env


def add_neutral_overrides(arm: SweepArm, overrides: Sequence[Mapping[str, Any]]) -> SweepArm:
    """Return a copy of `arm` with the result-neutral `overrides`, which resource allocation depends on."""
    neutral_settings = {
        key: value for settings in overrides for key, value in settings.items() if key in RESULT_NEUTRAL_KEYS
    }
    return arm.model_copy(update={"settings": arm.settings | neutral_settings})


def assign_run_names(
    group: Group, arm: SweepArm, seeds: Sequence[int], existing_arms: Sequence[SweepArm]
) -> None:
    """Assign unique run names, such as ladder-1.a2c.s3, to `seeds`. Other seeds keep their names."""
    used_names = {name for other in existing_arms for name in other.runs.values()}
    stem = label = slugify(arm.label).encode()[:MAX_LABEL_BYTES].decode(errors="ignore")
    for suffix in itertools.count(2):
        names = {seed: ".".join(filter(None, [group.name, stem, f"s{seed}"])) for seed in seeds}
        if not any(
            name in used_names or os.path.lexists(group.get_run(name).path) for name in names.values()
        ):
            arm.runs = arm.runs | names
            return
        stem = f"{label}-{suffix}".lstrip("-")


def create_runs(
    group: Group, record: GroupRecord, arm: SweepArm, config: Config, env: EnvInfo, *, is_queued: bool = True
) -> list[Run]:
    """Create and return those of an arm's runs that do not exist, as queued or else as stopped."""
    created_runs = []
    config = replace(config, source_file_mode=get_copy_mode(group.record_path))
    store, preset = RunStore(group.path.parent), Path(record.presets[arm.preset].path).stem
    for seed, name in arm.runs.items():
        if not os.path.lexists(group.get_run(name).path):
            run, lock = store.create(
                config.replace_settings("run", seed=seed),
                env,
                preset=preset,
                name=name,
                pid=None,
                group=record.name,
                workdir=Path(record.workdir),
            )
            with lock:
                if group.name != record.name or not is_queued:
                    state = run.read_stored_state()
                    state.queue, state.status = group.name, "queued" if is_queued else "stopped"
                    run.write_state(state)
            created_runs.append(run)
    return created_runs


async def recreate_runs(
    snapshot: GroupSnapshot,
    arm: ArmSnapshot,
    overrides: Mapping[str, Any],
    checker: PreflightChecker,
    *,
    holds_lock: bool,
) -> list[Run]:
    """Return the new runs, which are stopped. The caller queues them with `overrides`."""
    group, record = snapshot.group, snapshot.record
    if all(member.snapshot for member in arm.members):
        return []
    if seeds := _find_seeds_with_name_conflicts(snapshot, arm):
        if not holds_lock:
            name = arm.record.runs[seeds[0]]
            raise InputError(f"The name {name} is in use. Stop and resume {group.name} to assign another.")
        labeled_arm = arm.record.model_copy(update={"label": ""}) if record.kind == "seeds" else arm.record
        assign_run_names(group, labeled_arm, seeds, snapshot.state.arms)
        arm.record.runs = labeled_arm.runs
        group.write_state(snapshot.state)
    earlier_overrides = group.read_overrides()
    overridden_arm = add_neutral_overrides(arm.record, [*earlier_overrides, overrides])
    config, env = await check_arm(record, overridden_arm, checker, record.slurm)
    runs = await asyncio.to_thread(create_runs, group, record, arm.record, config, env, is_queued=False)
    # Prefer the changes shared by the arm's existing runs, which may have finished before the group's
    # overrides were applied.
    inherited_overrides = [
        arm.shared_changes,
        *(earlier_overrides if arm.inconsistent_keys or not arm.run_snapshots else []),
    ]
    for run in runs:
        for settings in filter(None, inherited_overrides):
            # Overrides for another algorithm were rejected by this arm's earlier runs too.
            with suppress(InputError):
                await change_settings(run, settings)
    return runs


def _find_seeds_with_name_conflicts(snapshot: GroupSnapshot, arm: ArmSnapshot) -> list[int]:
    """Return the seeds whose run name belongs to another group's run.

    If this group is a copy, a name also conflicts if the original's plan.json lists it.
    """
    group, seeds = snapshot.group, []
    index = OwnershipIndex(group.path.parent)
    for member in (member for member in arm.members if member.snapshot is None):
        is_copy = group.name != snapshot.record.name
        if is_copy and index.get_referencing_group_names(member.run.name) - {group.name}:
            seeds.append(member.seed)
        elif os.path.lexists(member.run.path):
            with suppress(InputError):
                member.run.read_snapshot()
                seeds.append(member.seed)
    return seeds
