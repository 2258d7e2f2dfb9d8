"""Text summaries of runs, and the commands that they suggest."""

import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from rltui.cli.output import format_command, format_fork_command
from rltui.config.validation import get_setting_declarations
from rltui.errors import InputError
from rltui.launch.gpu_meter import read_gpu_usage
from rltui.runs.directory import Run, RunSnapshot, StoreEntry
from rltui.runs.models import Hint, ParentRecord, RunState
from rltui.utils.formatting import format_bytes, format_count, format_duration, format_number


def format_run_progress(state: RunState) -> str:
    if state.phase == "starting":
        return "starting"
    if state.status == "queued":
        return f"queued as Slurm job {state.job_text}" if state.job else "queued"
    parts = [f"{format_count(state.steps)}/{format_count(state.total_steps)} steps"]
    if state.is_stopping and state.status != "paused":
        parts.append("stopping")
    elif state.status == "paused" or state.phase == "scoring":
        parts.append("paused" if state.status == "paused" else "final evaluation")
    elif state.remaining_seconds is not None:
        parts += [
            f"{format_count(state.steps_per_second)}/s",
            f"{format_duration(state.remaining_seconds)} left",
        ]
    parts.append(
        "no episode yet" if state.mean_return is None else f"return {format_number(state.mean_return)}"
    )
    if state.best_eval_return is not None:
        parts.append(f"best {format_number(state.best_eval_return)}")
    if state.solved_at_step is not None:
        parts.append("solved")
    return ", ".join(parts)


def format_run_outcome(snapshot: RunSnapshot) -> str:
    """Return the summary printed when a run ends."""
    state = snapshot.state
    lines = [
        f"{snapshot.run.name} {state.status} after {state.steps:,} steps "
        f"and {format_duration(state.seconds)}."
    ]
    if state.best_eval_return is not None:
        lines.append(f"Best policy: {_describe_best_policy(state)}.")
    if state.target_return is not None and (state.status == "finished" or state.solved_at_step is not None):
        lines.append(f"Target {format_number(state.target_return)}: {_describe_solve_status(state)}.")
    is_input_error = state.status == "failed" and state.traceback is None
    if state.status != "finished" and not is_input_error and not any(hint.origin for hint in state.hints):
        lines.append(
            f"To resume from step {state.checkpoint_step or 0:,}: {format_command('resume', snapshot.run)}"
        )
    if snapshot.record.parent:
        lines.append(f"To compare it with its parent: {format_command('compare', snapshot.run)}")
    for hint in state.hints:
        lines += [f"Hint: {hint.text}", f"  {format_hint_command(snapshot, hint)}"]
    return "\n".join(lines)


def describe_pending_stop(snapshot: RunSnapshot) -> str:
    run, state = snapshot.run, snapshot.state
    return f"Waiting for {run.name} to finish its step and save. {_describe_forced_stop(run, state)}"


def describe_failed_stop(snapshot: RunSnapshot) -> str:
    run, state = snapshot.run, snapshot.state
    cause = state.warnings.get("disk", "")
    return f"{run.name} did not stop. {cause}\n{state.stop_error}\n{_describe_forced_stop(run, state)}"


def _describe_forced_stop(run: Run, state: RunState) -> str:
    command = format_command("stop", run)
    return f"To discard the steps after step {state.checkpoint_step or 0:,}: {command} --force"


def format_hint_command(snapshot: RunSnapshot, hint: Hint) -> str:
    """Return the `rltui set` or `rltui fork` command that applies the settings of `hint`."""
    declarations = get_setting_declarations(snapshot.record.algorithm)
    are_live_settings = all(
        key in declarations and declarations[key].change == "live" for key in hint.settings
    )
    if hint.origin or not are_live_settings or snapshot.state.status == "finished":
        needs_new_weights = any(
            key in declarations and declarations[key].change == "never" for key in hint.settings
        )
        return format_fork_command(snapshot.run, hint.settings, "start" if needs_new_weights else hint.origin)
    assignments = shlex.join(f"{key}={value}" for key, value in hint.settings.items())
    return f"{format_command('set', snapshot.run)} {assignments}"


@contextmanager
def suggest_fork_on_error(entry: StoreEntry, overrides: Mapping[str, str]) -> Iterator[None]:
    """Re-raise ForkRequiredError as an InputError that ends with the equivalent fork command."""
    from rltui.launch.config_changes import ForkRequiredError  # Deferred: `rltui show` does not need it.

    try:
        yield
    except ForkRequiredError as error:
        prefix = "To fork it with new weights" if error.origin == "start" else "To fork it"
        command = format_fork_command(entry, overrides, error.origin)
        raise InputError(*error.problems, f"{prefix}: {command}") from None


def format_fork_summary(parent: ParentRecord) -> str:
    """Return the lineage summary printed by `rltui fork`."""
    return "\n".join(
        [*(f"{label.capitalize()}: {text}." for label, text in _build_lineage_rows(parent)), *parent.notes]
    )


def _build_lineage_rows(parent: ParentRecord) -> list[tuple[str, str]]:
    rows = [
        ("forked from", parent.text),
        ("setting changes", ", ".join(change.text for change in parent.changes) or "the same settings"),
        ("inherited", ", ".join(parent.carried)),
        ("not inherited", "; ".join(parent.left)),
    ]
    return [(label, text) for label, text in rows if text]


def build_detail_rows(snapshot: RunSnapshot) -> list[tuple[str, str]]:
    """Return the (label, value) rows printed by `rltui show`."""
    record, state = snapshot.record, snapshot.state
    process_text = f" (process {state.pid} on {state.host})" if state.pid else ""
    rows = [
        ("run", snapshot.run.name),
        ("status", f"{state.status}{process_text}"),
        ("group", record.group or ""),
        ("slurm job", state.job_text),
        *(_build_lineage_rows(record.parent) if record.parent else ()),
        ("description", record.description),
        ("algorithm", f"{record.algorithm}, seed {record.seed}"),
        ("env", f"{record.env.id}: {record.env.observation_space} to {record.env.action_space}"),
        ("created", f"{record.created.astimezone():%Y-%m-%d %H:%M:%S}"),
        ("steps", f"{state.steps:,} of {state.total_steps:,}, in {format_duration(state.seconds)}"),
        ("time", ", ".join(map(" ".join, state.time_profile.format_percentages()))),
        ("GPU", _describe_gpu_usage(state)),
        ("episodes", f"{state.episodes:,}"),
        ("updates", f"{state.updates:,}"),
    ]
    if state.mean_return is not None:
        rows.append(
            ("return", f"{format_number(state.mean_return)} (last {min(state.episodes, 100)} episodes)")
        )
    if state.best_eval_return is not None:
        rows.append(("best policy", _describe_best_policy(state)))
    if state.target_return is not None:
        rows.append(("target", f"{format_number(state.target_return)}: {_describe_solve_status(state)}"))
    if state.checkpoint_step is not None:
        rows.append(("checkpoint", f"step {state.checkpoint_step:,}"))
    for launch in state.launches:
        qualifier = " approximately" if launch.approximate else ""
        versions = ", ".join(f"{name} {version}" for name, version in launch.versions.items())
        label = "resumed" if launch.from_step else "started"
        resources = f"{launch.host}, {launch.device}" + f", envs on {launch.processes} cores" * (
            launch.processes > 1
        )
        rows.append((label, f"at step {launch.from_step:,}{qualifier} on {resources}; {versions}"))
        for code_label, code in (("env code", launch.code), ("agent code", launch.agent_code)):
            if code:
                edits = " with edits" * code.git_modified
                commit = f", git {code.git_commit[:10]}{edits}" if code.git_commit else ""
                rows.append((code_label, f"{code.hash} ({', '.join(code.files[:5])}){commit}"))
    changes_since_fork = (
        change for change in state.changes if not record.parent or change not in record.parent.changes
    )
    rows += [("changed", f"{change.text} at step {change.step:,}") for change in changes_since_fork]
    rows += [("pending change", change.text) for change in state.pending_changes]
    for hint in state.hints:
        rows += [("hint", hint.text), ("hint command", format_hint_command(snapshot, hint))]
    rows += [("warning", warning) for warning in state.warnings.values()]
    return [(label, text) for label, text in [*rows, ("directory", str(snapshot.run.path))] if text]


def format_failure(state: RunState) -> str:
    """Return the traceback followed by the error, so that the error is the last line of output."""
    return "\n".join(part.rstrip() for part in (state.traceback, state.error) if part)


def _describe_gpu_usage(state: RunState) -> str:
    """Return "" unless the run is live on a GPU of this host."""
    parts = []
    if state.gpu and state.is_live and (usage := read_gpu_usage(state.gpu)):
        if usage.utilization_percent is not None:
            parts.append(f"load {usage.utilization_percent}%")
        if usage.used_bytes is not None and usage.total_bytes:
            parts.append(f"memory {format_bytes(usage.used_bytes)} of {format_bytes(usage.total_bytes)}")
    return ", ".join(parts)


def _describe_best_policy(state: RunState) -> str:
    episodes = f"{state.best_eval_episodes} held-out episodes"
    if not state.best_is_fresh:
        episodes = f"the {state.best_eval_episodes} episodes that selected it"
    return f"{format_number(state.best_eval_return)} over {episodes}, from step {state.best_eval_step or 0:,}"


def _describe_solve_status(state: RunState) -> str:
    if state.solved_at_step is None:
        return "not solved yet" if state.is_live else "not solved"
    return f"solved at step {state.solved_at_step:,}, after {format_duration(state.solved_at_seconds or 0)}"
