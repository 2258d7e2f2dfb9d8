"""Creates a run from another run's checkpoint. The parent's training is unaffected."""

import asyncio
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rltui.checkpoints.current_weights import WeightsRequest
from rltui.config.overrides import apply_overrides, get_changed_keys, offset_schedules
from rltui.config.schema import Config
from rltui.config.validation import build_config, get_setting_declarations
from rltui.envs.info import EnvInfo
from rltui.errors import InputError, InputProblem
from rltui.forks.components import ForkComponent, select_fork_components
from rltui.forks.staging import (
    copy_checkpoint,
    copy_history_and_code,
    create_staging_directory,
    read_recorder_section,
)
from rltui.launch.config_changes import (
    ForkRequiredError,
    compute_changes,
    get_run_declarations,
    load_plugin_declarations,
    read_current_values,
    require_remaining_steps,
)
from rltui.launch.local import acquire_prewarmed_worker, assign_new_run
from rltui.launch.preflight import PreflightChecker
from rltui.launch.resolve import get_config_warnings, resolve_auto_values, resolve_config
from rltui.launch.slurm import require_slurm_support, submit_new_run
from rltui.processes.prewarmed_worker import PrewarmedWorker
from rltui.runs.directory import Run, RunSnapshot, get_module_directories
from rltui.runs.env_changes import find_task_changes
from rltui.runs.lock import FileLock
from rltui.runs.models import ForkOrigin, LaunchRecord, ParentRecord, RunState
from rltui.runs.slurm_status import SlurmOptions
from rltui.runs.store import ForkSource, RunStore

# A fork of a finished run is extended if at most this fraction of total_steps remains.
_MIN_REMAINING_STEP_FRACTION = 0.1


@dataclass(frozen=True)
class ForkPlan:
    config: Config
    env: EnvInfo
    parent: ParentRecord
    # Messages about settings that were chosen automatically, and config warnings.
    notes: list[str]


def get_default_fork_origin(state: RunState) -> ForkOrigin:
    """Return "latest", or "start" if the run has no weights or a hint recommends new ones."""
    has_weights = state.checkpoint_step or state.is_training or (state.pid and state.steps)
    return "start" if _needs_new_weights(state) or not has_weights else "latest"


def find_parent_run(snapshot: RunSnapshot) -> Run | None:
    """Return a fork's parent, found in the same directory or in its recorded one; otherwise None."""
    if parent := snapshot.record.parent:
        for run in _list_parent_candidates(snapshot.run, Path(parent.path)):
            with suppress(InputError):
                if run.read_record().created == parent.created:
                    return run
    return None


def _list_parent_candidates(fork: Run, recorded_path: Path) -> Iterator[Run]:
    yield from (Run(fork.path.with_name(recorded_path.name)), Run(recorded_path))
    # A rename updates only the forks in the parent's own directory.
    if recorded_path.parent != fork.path.parent:
        with suppress(InputError):
            yield from (
                Run(recorded_path.with_name(name)) for name in RunStore(recorded_path.parent).list_names()
            )


async def plan_fork(
    parent: Run, store: RunStore, overrides: Mapping[str, Any], origin: ForkOrigin | None = None
) -> ForkPlan:
    """Return the plan that `fork_run` would execute now, without writing anything."""
    snapshot = parent.read_snapshot()
    checkpoint_path = _find_checkpoint(snapshot, origin or get_default_fork_origin(snapshot.state))
    return await _build_plan(
        snapshot,
        checkpoint_path,
        overrides,
        origin,
        PreflightChecker(store.path, get_module_directories(snapshot)),
    )


async def fork_run(
    parent: Run,
    store: RunStore,
    overrides: Mapping[str, Any],
    *,
    origin: ForkOrigin | None = None,
    name: str | None = None,
    prewarmed_worker: PrewarmedWorker | None = None,
) -> Run:
    """Launch a fork of `parent`, with its current settings and `overrides`."""
    with acquire_prewarmed_worker(prewarmed_worker) as worker:
        run, lock = await create_fork(parent, store, overrides, origin, name, worker.get_worker_pid)
        assign_new_run(run, lock, worker)
    return run


async def submit_fork(
    parent: Run,
    store: RunStore,
    overrides: Mapping[str, Any],
    options: SlurmOptions,
    *,
    origin: ForkOrigin | None = None,
    name: str | None = None,
) -> Run:
    """Like `fork_run`, but submit the fork as a Slurm job."""
    require_slurm_support(store.path / (name or ""))
    if options.gpus:
        overrides = {"run.device": "cuda", **overrides}
    return await submit_new_run(*await create_fork(parent, store, overrides, origin, name, None), options)


async def create_fork(
    parent: Run,
    store: RunStore,
    overrides: Mapping[str, Any],
    origin: ForkOrigin | None,
    name: str | None,
    get_worker_pid: Callable[[], int] | None,
) -> tuple[Run, FileLock]:
    """Create and lock the fork's directory. Without `get_worker_pid` it is queued, to run on another host."""
    if name is not None:
        store.check_name(name)
    snapshot = parent.read_snapshot()
    resolved_origin = origin or get_default_fork_origin(snapshot.state)
    request = WeightsRequest(parent, "save") if resolved_origin == "latest" else None
    if request:
        await request.wait_async()
    checkpoint_path = _find_checkpoint(snapshot, resolved_origin)
    with create_staging_directory(parent, store) as staging_run:
        if checkpoint_path:
            # Work from a copy, since a live parent may replace its checkpoint at any time.
            await asyncio.to_thread(copy_checkpoint, parent, checkpoint_path, staging_run)
            checkpoint_path, snapshot = staging_run.parent_checkpoint_path, parent.read_snapshot()
        checker = PreflightChecker(
            store.path, get_module_directories(snapshot), is_local=get_worker_pid is not None
        )
        plan = await _build_plan(snapshot, checkpoint_path, overrides, origin, checker)
        if request and request.warning:
            plan.parent.notes.append(request.warning)
        await asyncio.to_thread(copy_history_and_code, parent, staging_run)
        record = snapshot.record
        workdir = Path(record.workdir) if os.access(record.workdir, os.X_OK) else Path.cwd()
        fork_source = ForkSource(
            plan.parent, staging_run.path, workdir, _select_launches(snapshot.state, plan.parent.step)
        )
        return store.create(
            plan.config,
            plan.env,
            preset=record.preset,
            name=name,
            pid=get_worker_pid() if get_worker_pid else None,
            fork_source=fork_source,
        )


async def _build_plan(
    snapshot: RunSnapshot,
    checkpoint_path: Path | None,
    overrides: Mapping[str, Any],
    requested_origin: ForkOrigin | None,
    checker: PreflightChecker,
) -> ForkPlan:
    state, name = snapshot.state, snapshot.run.name
    origin: ForkOrigin = (requested_origin or "latest") if checkpoint_path else "start"
    state_at_fork = (
        RunState.model_validate(read_recorder_section(checkpoint_path)["progress"])
        if checkpoint_path
        else RunState()
    )
    if checkpoint_path == snapshot.run.checkpoint_path and state.is_training:
        # Only a preview reads the parent's file directly. The actual fork requests a new checkpoint.
        state_at_fork = state
    current_values = read_current_values(snapshot.run, state)
    plugin = await load_plugin_declarations(snapshot)
    declarations = get_run_declarations(snapshot, plugin)
    base_values = restore_auto_values(snapshot, current_values)
    if checkpoint_path:
        base_values |= {key: current_values[key] for key in ("run.schedule_steps", "run.log_interval")}
    config = apply_overrides(
        base_values, overrides, has_started=state_at_fork.steps > 0, plugin_declarations=plugin
    )
    notes = []
    if requested_origin is None and not checkpoint_path and _needs_new_weights(state):
        notes.append(f"The weights are reinitialized, as recommended by a training hint for {name}.")
    if checkpoint_path and _needs_new_weights(state):
        notes.append(
            f"A training hint for {name} recommends reinitializing the weights. If the fork does not "
            "learn, use --from start."
        )
    if checkpoint_path:
        architecture_keys = [key for key, info in declarations.items() if info.change == "never"]
        config = _match_parent_network(config, current_values, overrides, architecture_keys)
        config = _extend_total_steps(config, snapshot, state_at_fork, overrides, notes)
    config, env = await checker.check_config(
        replace(config, source_file_mode=snapshot.run.read_config().source_file_mode)
    )
    if checkpoint_path:
        # The parent's stored observations have this format.
        env = env.model_copy(update=snapshot.record.env.model_dump(include={"float64", "frame_count"}))
        if snapshot.record.env.frame_count == 1 and checker.is_local:
            # Whole stacks need more memory than the check has assumed.
            resolve_config(config, env, checker.runs_path)
    if checkpoint_path and env.layout_hash != snapshot.record.env.layout_hash:
        try:
            snapshot.record.env.require_same_layout(env)
        except InputError as error:
            raise ForkRequiredError(
                f"{error} The parent's weights are incompatible.", origin="start"
            ) from None
    applied_values = snapshot.run.read_config().to_flat_dict()
    changed_keys = [
        *get_changed_keys(applied_values, config.to_flat_dict()),
        *(change.key for change in state.pending_changes),
    ]
    config = offset_schedules(state_at_fork.steps, config, changed_keys)

    values_at_fork = applied_values | {
        change.key: change.before for change in reversed(state.changes[len(state_at_fork.changes) :])
    }
    keys = get_changed_keys(values_at_fork, config.to_flat_dict())
    if checkpoint_path:
        keys += find_task_changes(
            snapshot.run, state.launches, read_recorder_section(checkpoint_path), config, env.code
        )
    inherited_components, dropped = select_fork_components(origin, config.agent, keys, declarations)
    # The solved status is inherited with the best policy, and would end the fork immediately.
    if (
        config.run.stop_at_target
        and state_at_fork.solved_at_step is not None
        and ForkComponent.BEST_POLICY in inherited_components
    ):
        config = config.replace_settings("run", stop_at_target=False)
        notes.append("run.stop_at_target is disabled, as the target was reached before the fork.")
    changes = compute_changes(values_at_fork, config.to_flat_dict())
    auto_keys = {
        key
        for key in base_values
        if base_values[key] is None and current_values[key] is not None and key not in overrides
    }
    parent = ParentRecord(
        name=name,
        path=str(snapshot.run.path),
        created=snapshot.record.created,
        origin=origin,
        step=state_at_fork.steps,
        carried=inherited_components,
        left=dropped,
        changes=[
            change.model_copy(update={"step": state_at_fork.steps})
            for change in changes
            if change.key not in auto_keys
        ],
        notes=notes,
    )
    return ForkPlan(config, env, parent, [*notes, *get_config_warnings(config)])


def restore_auto_values(snapshot: RunSnapshot, values: Mapping[str, Any]) -> dict[str, Any]:
    """Reset the `values` that were resolved from "auto" to None, so that they follow later edits."""
    automatic = {
        key: None
        for key, info in get_setting_declarations(snapshot.record.algorithm).items()
        if info.allows_auto and key != "env.atari_preprocessing"
    }
    resolved_values = resolve_auto_values(
        build_config({**values, **automatic}), snapshot.record.env
    ).to_flat_dict()
    resolved_values |= snapshot.run.read_config().automatic_values
    return {
        key: None if key in automatic and resolved_values[key] == value else value
        for key, value in values.items()
    }


def _match_parent_network(
    config: Config,
    parent_values: Mapping[str, Any],
    overrides: Mapping[str, Any],
    architecture_keys: list[str],
) -> Config:
    """Reject changes that invalidate the parent's weights. A new algorithm keeps the parent's network."""
    old, new = parent_values["agent.algorithm"], config.agent.algorithm
    if old != new:
        inherited_settings = {
            key.removeprefix("agent."): parent_values[key]
            for key in architecture_keys
            if key not in overrides and hasattr(config.agent, key.removeprefix("agent."))
        }
        config = config.replace_settings("agent", **inherited_settings)
        policy_format = config.agent.get_policy_format()
        if policy_format is None or policy_format != build_config(parent_values).agent.get_policy_format():
            message = f"{new} cannot use the weights of {old}."
            raise ForkRequiredError(InputProblem("agent.algorithm", message), origin="start")
    if keys := [
        key for key in get_changed_keys(parent_values, config.to_flat_dict()) if key in architecture_keys
    ]:
        problems = (
            InputProblem(key, f"{key} changes the network, so the weights cannot be loaded.") for key in keys
        )
        raise ForkRequiredError(*problems, origin="start")
    return config


def _needs_new_weights(state: RunState) -> bool:
    return any(hint.origin == "start" for hint in state.hints)


def _extend_total_steps(
    config: Config,
    snapshot: RunSnapshot,
    state_at_fork: RunState,
    overrides: Mapping[str, Any],
    notes: list[str],
) -> Config:
    run = config.run
    min_steps = _MIN_REMAINING_STEP_FRACTION * run.total_steps if snapshot.state.status == "finished" else 0
    if "run.total_steps" not in overrides and run.total_steps - state_at_fork.steps <= min_steps:
        extra_steps = run.schedule_steps or run.total_steps
        config = config.replace_settings("run", total_steps=state_at_fork.steps + extra_steps)
        notes.append(f"The fork trains for {extra_steps:,} more steps. Set run.total_steps to change that.")
    require_remaining_steps(config, state_at_fork.steps)
    return config


def _select_launches(state: RunState, step: int) -> list[LaunchRecord]:
    """Return the launches before `step`, or else the latest: it locates the copy of the user's code."""
    earlier = [launch for launch in state.launches if launch.from_step < step]
    return earlier or [launch.model_copy(update={"from_step": 0}) for launch in state.launches[-1:]]


def _find_checkpoint(snapshot: RunSnapshot, origin: ForkOrigin) -> Path | None:
    run = snapshot.run
    if origin == "start":
        return None
    path = run.best_policy_path if origin == "best" else run.checkpoint_path
    if not os.path.lexists(path):
        reason = "has not been evaluated" if origin == "best" else "has not been saved"
        raise ForkRequiredError(f"{run.name} {reason}, so it has no {origin} checkpoint.", origin="start")
    read_recorder_section(path)
    return path
