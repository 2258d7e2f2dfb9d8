"""Launching a group. All validation precedes the first write."""

import asyncio
import os
import shutil
import socket
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from rltui.config.fields import SettingDeclaration
from rltui.config.schema import Config
from rltui.envs.info import EnvInfo
from rltui.envs.pinned_sources import get_strictest_mode, write_pinned_sources
from rltui.errors import InputError, InputProblem
from rltui.launch.preflight import PreflightChecker
from rltui.launch.slurm import check_submission
from rltui.runs.lock import FileLock
from rltui.runs.slurm_status import SlurmOptions
from rltui.runs.store import RunStore, build_name_prefix, slugify
from rltui.sweeps.control import require_dependencies, start_scheduler, stop_group
from rltui.sweeps.directory import Group
from rltui.sweeps.grid import build_grid_arms
from rltui.sweeps.members import assign_run_names, check_arm, create_runs
from rltui.sweeps.models import GroupDefinition, GroupRecord, GroupState, SearchRange, StoredPreset, SweepArm
from rltui.sweeps.objective import Objective
from rltui.sweeps.parser import load_sweep, make_seed_range, parse_run_count
from rltui.sweeps.spec import SweepSpec, build_arm_draft, describe_problems
from rltui.sweeps.store import MAX_GROUP_NAME_BYTES, check_group_name
from rltui.utils.cgroups import list_usable_cores
from rltui.utils.files import DIRECTORY_MODE, write_atomically


async def launch_seeds(
    config: Config,
    store: RunStore,
    seed_count: int,
    *,
    grid: Mapping[str, Sequence[Any]] | None = None,
    preset: str = "",
    name: str | None = None,
    slurm: SlurmOptions | None = None,
) -> Group:
    """Launch `config`, or each combination of the values in `grid`, on seeds from `config.run.seed` up."""
    try:
        seeds = make_seed_range(config.run.seed, parse_run_count(seed_count))
    except ValueError as error:
        raise InputError(InputProblem("seeds", f"The number of seeds {error}.")) from None
    stem = build_name_prefix(config, preset)
    sweep = SweepSpec(
        name=stem,
        kind="sweep" if grid else "seeds",
        description=config.description,
        preset=stem,
        presets={stem: StoredPreset(path=f"{stem}.toml", text=config.to_toml())},
        settings={},
        seeds=seeds,
        objective=Objective(),
        arms=build_grid_arms([SweepArm(label="", preset=stem, settings={})], grid or {}),
        source_mode=config.source_file_mode,
    )
    return await _launch_group(sweep, store, name, slurm)


async def launch_sweep(
    name_or_path: str | Path,
    store: RunStore,
    *,
    overrides: Mapping[str, Any] | None = None,
    seed_count: int | None = None,
    name: str | None = None,
    slurm: SlurmOptions | None = None,
) -> Group:
    """Launch a sweep file. `overrides` apply to every run, and `seeds` replaces the file's seed count."""
    sweep = await asyncio.to_thread(load_sweep, name_or_path, overrides, seed_count)
    return await _launch_group(sweep, store, name, slurm)


async def check_sweep(
    name_or_path: str | Path,
    store: RunStore,
    *,
    overrides: Mapping[str, Any] | None = None,
    seed_count: int | None = None,
    slurm: SlurmOptions | None = None,
) -> SweepSpec:
    """Run the validation of `launch_sweep` without launching."""
    sweep = await asyncio.to_thread(load_sweep, name_or_path, overrides, seed_count)
    await _check_arms(sweep, store.path, slurm)
    return sweep


async def _launch_group(
    sweep: SweepSpec, store: RunStore, name: str | None, slurm: SlurmOptions | None
) -> Group:
    if name is not None:
        check_group_name(store, name)
    checked_arms = await _check_arms(sweep, store.path / (name or ""), slurm)
    creation_task = asyncio.ensure_future(
        asyncio.to_thread(_create_group, sweep, checked_arms, store, name, slurm)
    )
    try:
        return await asyncio.shield(creation_task)
    except asyncio.CancelledError:
        # The thread cannot be interrupted, so wait for it and stop the cancelled group.
        stop_group(await creation_task)
        raise


async def _check_arms(
    sweep: SweepSpec, path: Path, slurm: SlurmOptions | None
) -> list[tuple[Config, EnvInfo]]:
    require_dependencies(path, needs_optuna=sweep.search is not None, slurm=slurm)
    checker = PreflightChecker(path, is_local=slurm is None, group_core_count=len(list_usable_cores()))
    arms, checked_arms, arm_errors = sweep.get_arms_to_check(), [], []
    for arm in arms:
        try:
            checked_arms.append(await check_arm(sweep, arm, checker, slurm))
        except InputError as error:
            if sweep.kind == "seeds":
                raise
            arm_errors.append((arm, error))
    if arm_errors:
        prefix = f"{sweep.file_name}: " if sweep.file_name else ""
        raise InputError(*(prefix + line for line in describe_problems(arm_errors, len(arms))))
    if slurm:
        await asyncio.to_thread(check_submission, [config for config, _ in checked_arms], slurm)
    return checked_arms


def _create_group(
    sweep: SweepSpec,
    checked_arms: list[tuple[Config, EnvInfo]],
    store: RunStore,
    name: str | None,
    slurm: SlurmOptions | None,
) -> Group:
    group, state = None, GroupState(host=socket.gethostname())
    sources = {name: file for _, env in checked_arms for name, file in env.sources.items()}
    mode = min(
        sweep.source_mode, get_strictest_mode(sources), *(config.file_mode for config, _ in checked_arms)
    )
    stem = slugify(sweep.name).encode()[: MAX_GROUP_NAME_BYTES - 10].decode(errors="ignore") or "sweep"
    try:
        group = Group(store.create_entry_directory(name, stem, mode))
        lock = FileLock.try_acquire(group.lock_path)
        assert lock is not None, "a new directory cannot be locked"
        with lock:
            record = _build_record(sweep, group, slurm)
            for arm in sweep.arms:
                assign_run_names(group, arm, sweep.seeds, state.arms)
                state.arms.append(arm)
            if sweep.kind == "seeds":
                state.arms[0].label = group.name
            group.get_command_path("stop").parent.mkdir(DIRECTORY_MODE)
            group.write_state(state)
            write_pinned_sources(group.path, sources)
            write_atomically(group.record_path, record.model_dump_json(indent=2), mode=mode)
            for arm, (config, env) in zip(sweep.arms, checked_arms, strict=False):
                create_runs(group, record, arm, config, env)
            # A stop command that arrived while the runs were being created has missed some of them.
            if group.has_command("stop"):
                stop_group(group)
            start_scheduler(group, lock)
    except (OSError, InputError) as error:
        if group:
            # Another process may have taken a planned name, so only the group's own runs are removed.
            with suppress(InputError):
                for run_snapshot in group.read_snapshot().run_snapshots:
                    shutil.rmtree(run_snapshot.run.path, ignore_errors=True)
            shutil.rmtree(group.path, ignore_errors=True)
        if isinstance(error, InputError):
            raise
        raise InputError(f"Cannot create a group in {store.path}: {error.strerror}.") from None
    return group


def _build_record(sweep: SweepSpec, group: Group, slurm: SlurmOptions | None) -> GroupRecord:
    if search := sweep.search:
        declarations = build_arm_draft(sweep, sweep.get_arms_to_check()[0]).get_declarations()
        search.ranges = {
            key: _cast_range_bounds(search_range, declarations.get(key))
            for key, search_range in search.ranges.items()
        }
    fields = {field: getattr(sweep, field) for field in GroupDefinition.model_fields}
    fields["name"] = group.name
    return GroupRecord(**fields, created=datetime.now(UTC), workdir=os.fspath(Path.cwd()), slurm=slurm)


def _cast_range_bounds(search_range: SearchRange, setting: SettingDeclaration | None) -> SearchRange:
    """Cast the bounds to the setting's type, so that ent_coef from 0 to 1 is sampled as a float."""
    if search_range.choices or setting is None:
        return search_range
    number_type = int if setting.kind in ("integer", "integer_list", "layers") else float
    return SearchRange(
        low=number_type(search_range.low), high=number_type(search_range.high), log=search_range.log
    )
