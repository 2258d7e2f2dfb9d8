"""Reads a run's requested setting changes, and defines RESULT_NEUTRAL_KEYS."""

from typing import Any

from rltui.runs.directory import RunSnapshot

# Settings that decide where a run trains and what it saves, but not what it learns.
RESULT_NEUTRAL_KEYS = frozenset(
    {
        "env.action_log_limit",
        "env.processes",
        "run.checkpoint_seconds",
        "run.capture",
        "run.device",
        "run.keep_policy_interval",
        "run.replay_on_device",
        "run.tensorboard",
    }
)
# Keys that rltui adds to a request, depending on the run's progress, by the prefix of the requested key.
_IMPLIED_KEYS = {"agent.exploration_": "agent.epsilon", "run.total_steps": "run.stop_at_target"}


def read_changes(snapshot: RunSnapshot, *, include_implied: bool = False) -> dict[str, Any]:
    """Return the last requested value of each key, including requests that are still to be applied.

    Reads the request files, because `state.changes` ties each schedule to the step at which it arrived.
    """
    state, values = snapshot.state, dict[str, Any]()
    if not (state.requests_taken or state.pending_changes):
        return values
    request_count = state.requests_taken if state.status == "finished" else None
    for request in snapshot.run.read_requests(0)[:request_count]:
        requested = {change.key: change.after for change in request.changes}
        for prefix, implied_key in _IMPLIED_KEYS.items():
            if not include_implied and any(key.startswith(prefix) for key in requested):
                requested.pop(implied_key, None)
        values |= requested
    return values


def intersect_changes(changes_by_run: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the items that every run has."""
    first, *others = changes_by_run or [{}]
    return {
        key: value
        for key, value in first.items()
        if all((key, value) in changes.items() for changes in others)
    }
