"""Dialogs that evaluate a run's policy or a baseline, as `rltui eval` does."""

from contextlib import suppress
from typing import Any

from textual.app import App
from textual.worker import WorkerCancelled

from rltui.compare.baselines import BASELINE_EPISODE_COUNT
from rltui.config.parsing import IMPORT_PATH_PATTERN, parse_integer
from rltui.evaluation.report import MAX_EVAL_EPISODES, format_evaluation_result
from rltui.processes.rpc import build_task_context, call_task
from rltui.runs.directory import RunSnapshot
from rltui.tui.dialogs.base import InputDialog, TextDialog
from rltui.tui.formatting import MUTED_STYLE, make_content
from rltui.tui.workers import report_errors


async def evaluate_run(app: App[Any], snapshot: RunSnapshot) -> None:
    """Prompt for the episode count and policy, then evaluate the run as `rltui eval` does."""
    prompt = "Enter the number of episodes. Add 'current' to evaluate the current policy instead of the best."
    input_text = await app.push_screen_wait(
        InputDialog(f"Evaluate {snapshot.run.name}", prompt, "100", _describe_evaluation_request)
    )
    if input_text is None:
        return
    episodes, use_last_policy = _parse_evaluation_request(input_text)
    progress_dialog = TextDialog(
        f"Evaluating {snapshot.run.name}",
        make_content(f"Running {episodes:,} episodes. Press esc to cancel.", MUTED_STYLE),
    )
    evaluation_worker = app.run_worker(
        _run_evaluation(episodes=episodes, last=use_last_policy, **build_task_context(snapshot))
    )
    await app.push_screen(progress_dialog, lambda _: evaluation_worker.cancel())
    try:
        result_text = await evaluation_worker.wait()
    except WorkerCancelled:
        return
    progress_dialog.close(None)
    app.push_screen(TextDialog(f"Evaluation of {snapshot.run.name}", make_content(result_text)))


async def _run_evaluation(**request: Any) -> str:
    errors: list[Exception] = []
    with report_errors(errors.append):
        result = await call_task("evaluate_saved_policy", **request)
        return "\n\n".join([format_evaluation_result(result), *result["warnings"]])
    return f"Evaluation failed: {errors[0]}"


def _parse_evaluation_request(input_text: str) -> tuple[int, bool]:
    words = input_text.lower().split()
    numbers = [word for word in words if word not in ("best", "current")]
    with suppress(ValueError):
        if len(numbers) == 1 and 1 <= (episodes := parse_integer(numbers[0])) <= MAX_EVAL_EPISODES:
            return episodes, "current" in words
    raise ValueError(f"Enter an episode count from 1 to {MAX_EVAL_EPISODES:,}.")


def _describe_evaluation_request(input_text: str) -> str:
    episodes, use_last_policy = _parse_evaluation_request(input_text)
    return f"Evaluates the {'current' if use_last_policy else 'best'} policy on {episodes:,} episodes."


async def evaluate_baseline(app: App[Any], snapshot: RunSnapshot) -> None:
    prompt = "Enter random, or module:function for your function from an observation to an action."
    input_text = await app.push_screen_wait(
        InputDialog("Evaluate a baseline", prompt, "random", _describe_baseline)
    )
    if input_text is None:
        return
    app.notify(f"Evaluating {input_text.strip()}…")
    request = {"baseline": input_text.strip(), "episodes": BASELINE_EPISODE_COUNT}
    with report_errors(lambda error: app.push_screen(TextDialog("Evaluation failed", make_content(error)))):
        result = await call_task("evaluate_saved_policy", **request, **build_task_context(snapshot))
        for warning in result["warnings"]:
            app.notify(warning, severity="warning", timeout=10)


def _describe_baseline(input_text: str) -> str:
    if input_text.strip() != "random" and not IMPORT_PATH_PATTERN.fullmatch(input_text.strip()):
        raise ValueError("Enter random or module:function.")
    return f"Runs {BASELINE_EPISODE_COUNT} episodes of the run's env in a subprocess."
