"""Search providers for the pickers. They never import the user's code."""

import asyncio
import os
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from textual.app import App

from rltui.config.algorithms import ALGORITHMS
from rltui.config.parsing import IMPORT_PATH_PATTERN
from rltui.config.presets import get_preset_paths, load_preset
from rltui.errors import InputError
from rltui.tui.dialogs.picker import PickerChoice, PickerDialog, SearchProvider, filter_choices
from rltui.tui.form.model import FormModel

if TYPE_CHECKING:
    from rltui.runs.downsampling import Metric

MAX_DIRECTORY_ENTRIES = 1000
FILE_SEARCH_PLACEHOLDER = "Search, or type a path such as ./ or ~/"

# Wide enough for the statistic at the end of a nested info key's title.
MAX_METRIC_TITLE_WIDTH = 70
# Laying out 8,000 options blocks the event loop for about 0.4 s per keystroke.
_MAX_LISTED_METRICS = 300
_METRIC_DESCRIPTIONS = {
    "training return": "The sum of a training episode's rewards",
    "evaluation return": "The mean return of the greedy policy",
    "training length": "Steps in an episode",
    "evaluation length": "Mean steps in the greedy policy's episodes",
    "evaluation std": "The standard deviation of an evaluation's returns",
    "loss": "The objective that the optimizer minimizes",
    "policy_loss": "The surrogate policy loss; it does not measure performance",
    "value_loss": "The critic's regression loss",
    "entropy": "The policy's entropy; the lower, the more deterministic",
    "ent_coef": "The weight α of the entropy bonus",
    "grad_norm": "The gradient norm before clipping",
    "gradient_variance": "The variance of the batch's policy gradient, in the units of grad_norm²",
    "gradient_variance_per_step": "The variance for one step and unscaled rewards; comparable between runs",
    "gradient_signal_fraction": "1 if all episodes or envs give the same gradient, and 0 for pure noise",
    "explained_variance": "1 is a perfect critic, and 0 no better than a constant",
    "mean_q": "The mean predicted Q-value",
    "epsilon": "The probability of a random action",
    "learning_rate": "The optimizer's step size",
    "approx_kl": "The approximate KL divergence between the old and new policy",
    "clip_fraction": "The fraction of samples whose probability ratio was clipped",
}
_CUSTOM_AGENT_DETAIL = "Custom agent. Selecting it imports it in a subprocess."


class FileSearch:
    """Searches `list_choices()` and the working directory, or any directory if the query contains "/"."""

    def __init__(
        self,
        list_choices: Callable[[], list[PickerChoice]],
        file_kind: str,
        suffixes: tuple[str, ...] = (".toml",),
    ) -> None:
        self._list_choices, self._suffixes = list_choices, suffixes
        detail = f"Any {file_kind} file, starting from the current directory."
        self._browse_choice = PickerChoice("./", "Browse files…", detail, is_completion=True)
        self._cached_choices: list[PickerChoice] | None = None

    async def __call__(self, query: str) -> list[PickerChoice]:
        query = query.strip()
        if "/" in query:
            return await asyncio.to_thread(_list_path_choices, query, self._suffixes)
        if self._cached_choices is None:
            self._cached_choices = await asyncio.to_thread(self._list_choices)
        file_choices = (
            await asyncio.to_thread(_list_path_choices, f"./{query}", self._suffixes)
            if query
            else [self._browse_choice]
        )
        return filter_choices(self._cached_choices, query) + file_choices


async def search_algorithms(
    model: FormModel, custom_agents: Collection[str], query: str
) -> list[PickerChoice]:
    choices = [
        PickerChoice(
            name,
            spec.title,
            spec.summary
            if model.is_compatible(name)
            else f"Incompatible: needs {spec.required_actions} actions.",
        )
        for name, spec in ALGORITHMS.items()
    ]
    choices += [PickerChoice(name, name, _CUSTOM_AGENT_DETAIL) for name in custom_agents]
    text = query.strip()
    matches = filter_choices(choices, text)
    if IMPORT_PATH_PATTERN.fullmatch(text) and text not in custom_agents:
        matches.append(PickerChoice(text, text, _CUSTOM_AGENT_DETAIL))
    if not matches:
        raise InputError("Enter a custom agent as module:Class, with the module in the current directory.")
    return matches


def list_preset_choices() -> list[PickerChoice]:
    return [_build_preset_choice(name, path) for name, path in get_preset_paths().items()]


def _build_preset_choice(name: str, path: Path) -> PickerChoice:
    try:
        preset = load_preset(path)
    except InputError as error:
        return PickerChoice(str(path), name, str(error))
    description = str(preset.values.get("description", ""))[:500]
    if (measurement := preset.measurement) is None:
        return PickerChoice(str(path), name, description)
    summary = f"solves {measurement.solve_rate_text:>5}"
    details = f"Solved on {measurement.solved} of {measurement.seeds} seeds"
    if measurement.median_steps is not None:
        summary += f" in {measurement.median_steps_text:>4} steps"
        details += f", in a median of {measurement.median_steps_text} steps"
    if measurement.held is not None:
        details += f", and still solved at the end on {measurement.held}"
    return PickerChoice(
        str(path), name, f"{summary:26}  {description}", description=f"{details}. {description}"
    )


def _list_path_choices(query: str, suffixes: tuple[str, ...]) -> list[PickerChoice]:
    typed_directory, _, prefix = query.rpartition("/")
    directory = os.path.expanduser(f"{typed_directory}/")  # noqa: PTH111 - pathlib raises for unknown users.
    try:
        with os.scandir(directory) as entries:
            matches = [
                (not os.path.isdir(entry), entry.name)  # noqa: PTH112 - pathlib raises if access is denied.
                for entry in entries
                if entry.name.casefold().startswith(prefix.casefold())
                if prefix or not entry.name.startswith((".", "__"))
            ]
    except OSError as error:
        raise InputError(f"Cannot read {directory}: {error.strerror}.") from None
    choices = [
        PickerChoice(directory + name, name)
        if is_file
        else PickerChoice(f"{typed_directory}/{name}/", f"{name}/", is_completion=True)
        for is_file, name in sorted(matches, key=lambda entry: (entry[1] != prefix, not entry[0], entry[1]))
        if not is_file or name.endswith(suffixes) or name == prefix
    ][:MAX_DIRECTORY_ENTRIES]
    if prefix in ("", ".."):
        choices.append(
            PickerChoice(f"{os.path.normpath(f'{directory}..').rstrip('/')}/", "../", is_completion=True)
        )
    return choices


def make_metric_search(
    metrics: list[Metric], current_key: str = "", leading_choices: Sequence[PickerChoice] = ()
) -> SearchProvider:
    """The value of a metric's choice is its key. `current_key` is listed also among too many matches."""
    choices = [*leading_choices]
    choices += [PickerChoice(metric.key, metric.title, _describe_metric(metric)) for metric in metrics]

    async def search_metrics(query: str) -> list[PickerChoice]:
        matches = filter_choices(choices, query)
        listed = matches[:_MAX_LISTED_METRICS]
        listed += [choice for choice in matches[_MAX_LISTED_METRICS:] if choice.value == current_key]
        if omitted_count := len(matches) - len(listed):
            listed.append(
                PickerChoice(query, f"{omitted_count:,} more", "Type to narrow the list", is_completion=True)
            )
        return listed

    return search_metrics


async def prompt_for_metric(app: App[Any], metrics: list[Metric], current: Metric) -> Metric | None:
    metrics = metrics or [current]
    search = make_metric_search(metrics, current.key)
    picker = PickerDialog("Metric", "Search", search, current.key, max_title_width=MAX_METRIC_TITLE_WIDTH)
    key = await app.push_screen_wait(picker)
    return next((metric for metric in metrics if metric.key == key), None)


def _describe_metric(metric: Metric) -> str:
    if description := metric.label.description:
        return description + ", averaged over the episodes" * (metric.table == "evaluations")
    return _METRIC_DESCRIPTIONS.get(metric.title, "")
