"""Text summaries of groups and sweep plans."""

import shlex
import shutil
import textwrap
from collections import Counter

from rltui.cli.output import format_command, format_table
from rltui.sweeps.directory import ArmSnapshot, GroupMember, GroupSnapshot, MemberStatus
from rltui.sweeps.models import SearchRange
from rltui.sweeps.presets import describe_inconsistencies
from rltui.sweeps.spec import SweepSpec, format_assignments, format_redacted_value
from rltui.sweeps.study import StudyNotes
from rltui.utils.formatting import escape_control_characters, format_count, format_duration, format_number

_MAX_FAILURES = 5
_MAX_NOTE_WIDTH = 100
_NOTE_INDENT = 10


def format_study_notes(notes: StudyNotes) -> list[str]:
    """Return the question and what to look for as wrapped lines and a blank one, or nothing without them."""
    width = max(min(shutil.get_terminal_size().columns, _MAX_NOTE_WIDTH) - _NOTE_INDENT, 20)
    rows = []
    for title, text in notes.sections:
        paragraphs = escape_control_characters(text).split("\n")
        lines = [line for paragraph in paragraphs for line in textwrap.wrap(paragraph, width) or [""]]
        rows += [
            f"{'' if index else title:{_NOTE_INDENT}}{line}".rstrip() for index, line in enumerate(lines)
        ]
    return [*rows, ""] if rows else []


def format_sweep_plan(sweep: SweepSpec) -> str:
    """Return the output of `rltui sweep --check`."""
    seeds_text = f"each on {len(sweep.seeds)} seeds"
    if search := sweep.search:
        plan = (
            f"{search.trials} trials {seeds_text}, then the best on {len(search.final_seeds)} held-out seeds"
        )
        rows = ([key, _format_range(key, search_range)] for key, search_range in search.ranges.items())
        table = format_table(["setting", "range"], rows)
    else:
        plan = f"{len(sweep.arms)} arms {seeds_text}"
        rows = ([arm.label, arm.preset, format_assignments(arm.settings)] for arm in sweep.arms)
        table = format_table(["arm", "preset", "settings"], rows)
    heading = f"{sweep.run_count:,} runs: {plan}. Ranked by {sweep.objective.title}."
    return "\n".join([heading, "", *format_study_notes(sweep.study), *table])


def _format_range(key: str, search_range: SearchRange) -> str:
    if search_range.choices:
        return format_redacted_value(key, search_range.choices)
    return f"{search_range.low} to {search_range.high}{', log' * search_range.log}"


def format_group_progress(snapshot: GroupSnapshot) -> str:
    counts = snapshot.status_counts
    statuses: tuple[MemberStatus, ...] = ("running", "paused", "queued", "pruned", "failed")
    return ", ".join(
        [
            f"{snapshot.done_run_count}/{snapshot.total_run_count} runs done",
            *(f"{counts[status]} {status}" for status in statuses if counts[status]),
        ]
    )


def format_group_outcome(snapshot: GroupSnapshot) -> str:
    """Return the summary printed by `rltui show` and at the end of `follow_training`."""
    group, record = snapshot.group, snapshot.record
    heading = f"{group.name} {'is ' * snapshot.is_live}{snapshot.status}: {format_group_progress(snapshot)}."
    table = _format_seed_table(snapshot) if record.kind == "seeds" else _format_arm_table(snapshot)
    inconsistencies = describe_inconsistencies(snapshot.arms)
    lines = [heading, "", *format_study_notes(record.study), *table, "", *inconsistencies]
    best = snapshot.best_arm
    if best and best.objective_value is not None and record.kind != "seeds":
        lines += [
            _format_best_arm(snapshot, best),
            f"To save it as a preset: {format_command('save', group)} NAME",
        ]
    elif record.objective.is_metric and snapshot.status == "finished" and not inconsistencies:
        lines.append(f"No arm is ranked: none reports {record.objective.name} on all of its seeds.")
    if not snapshot.is_live and snapshot.status != "finished":
        lines.append(f"To resume: {format_command('resume', group)}")
    lines.append(f"To compare: {format_command('compare', group)}")
    if metric := record.study.metric:
        options = ["--plot", "chart.png", "--metric", metric, *["--log-scale"] * record.study.log_scale]
        lines.append(f"To plot its metric: {format_command('compare', group)} {shlex.join(options)}")
    return "\n".join(lines)


def format_failures(snapshot: GroupSnapshot) -> list[str]:
    """Return one line per distinct error, up to `_MAX_FAILURES`."""
    names_by_error = {snapshot.error: snapshot.group.name} if snapshot.error else {}
    for arm in snapshot.arms:
        if arm.error:
            failed = (member.run.name for member in arm.members if member.has_failed)
            names_by_error.setdefault(arm.error, next(failed, arm.label))
    return [f"{name}: {error}" for error, name in names_by_error.items()][:_MAX_FAILURES]


def _format_best_arm(snapshot: GroupSnapshot, best: ArmSnapshot) -> str:
    objective_text = f"{snapshot.record.objective.title} {_format_objective_value(best)}"
    if not best.is_winner:
        return f"Best: {_format_label(best)}, with {objective_text}."
    search_value = next(
        (_format_objective_value(arm) for arm in snapshot.arms if arm.label == best.source_trial_label), "-"
    )
    return (
        f"Winner: {best.source_trial_label}, with {objective_text} on {len(best.members)} held-out seeds "
        f"({search_value} on the search seeds)."
    )


def _format_seed_table(snapshot: GroupSnapshot) -> list[str]:
    numeric_columns = ["seed", "steps", "score", "solved"]
    return format_table(
        ["run", "status", *numeric_columns], map(_build_seed_row, snapshot.members), numeric_columns
    )


def _build_seed_row(member: GroupMember) -> list[object]:
    if member.snapshot is None:
        return [member.run.name, member.status, member.seed, "-", "-", "-"]
    state = member.snapshot.state
    solved = "-" if state.solved_at_step is None else format_count(state.solved_at_step)
    metrics = [format_count(state.steps), format_number(state.best_eval_return), solved]
    return [member.run.name, member.status, member.seed, *metrics]


def _format_arm_table(snapshot: GroupSnapshot) -> list[str]:
    title = snapshot.record.objective.title
    keys = list(snapshot.record.search.ranges) if snapshot.record.search else []
    names = [key.rpartition(".")[2] for key in keys]
    rows = (
        [
            _format_label(arm),
            _format_status_counts(arm),
            _format_objective_value(arm),
            f"{arm.solved_count}/{len(arm.members)}",
            *(format_redacted_value(key, arm.settings.get(key)) for key in keys),
        ]
        for arm in snapshot.arms
    )
    return format_table(["arm", "runs", title, "solved", *names], rows, [title, "solved"])


def _format_label(arm: ArmSnapshot) -> str:
    changes = format_assignments(arm.shared_changes)
    return f"{arm.label} (changed: {changes})" if changes else arm.label


def _format_status_counts(arm: ArmSnapshot) -> str:
    if arm.is_pruned or arm.record.error:
        return "pruned" if arm.is_pruned else "invalid"
    counts = Counter(member.status for member in arm.members)
    return ", ".join(f"{count} {status}" for status, count in counts.items())


def _format_objective_value(arm: ArmSnapshot) -> str:
    if arm.objective_value is None or not arm.objective.needs_target:
        return format_number(arm.objective_value)
    return (format_count if arm.objective.name == "steps" else format_duration)(arm.objective_value)
