"""The playback side panel: options, episode metrics and policy output."""

import textwrap

from rich.cells import cell_len
from textual.content import Content

from rltui.playback.protocol import ActionEntry, PlaybackFrame, PolicyOutput, select_top_actions
from rltui.tui.formatting import (
    KEY_STYLE,
    MUTED_STYLE,
    fit_to_width,
    make_single_line_content,
    to_single_line,
)
from rltui.tui.screens.watch.controller import PlaybackController
from rltui.utils.formatting import format_number

_HEADINGS = {"probability": "probabilities", "Q-value": "Q-values", "mean": "mean ± std", "mixed": "actions"}
_LABEL_WIDTH = 9
_MAX_ACTION_LABEL_WIDTH = 12


def format_playback_panel(
    playback: PlaybackController, frame: PlaybackFrame, width: int, height: int
) -> Content:
    options, policy_output = playback.options, frame.policy_output
    speed_text = format_number(frame.steps_per_second * playback.speed)
    comparable_options = options._replace(episode_index=0, render_mode=None)
    returns = [
        episode_return
        for item, episode_return in playback.episode_returns.items()
        if item._replace(episode_index=0) == comparable_options
    ]
    recent_returns = " ".join(map(format_number, returns[:-20:-1]))
    lines = [
        _format_field("trained", f"{frame.policy_step:,} steps"),
        _format_setting("actions", "sampled" if options.sample_actions else "greedy", "s", width),
        _format_setting("speed", f"{speed_text} steps/s", "- +", width),
        *([_format_setting("view", frame.render_mode, "v", width)] if len(frame.render_modes) > 1 else []),
        Content(""),
        _format_field("episode", f"{options.episode_index + 1:,}"),
        _format_field("step", f"{frame.step:,}"),
        _format_field("reward", format_number(frame.reward)),
        _format_field("return", format_number(frame.episode_return), "bold"),
        _format_field(
            "returns", textwrap.shorten(recent_returns, max(width - _LABEL_WIDTH, 1), placeholder="") or "-"
        ),
        Content(""),
    ]
    if policy_output is None:
        lines.append(_format_field("ended", frame.end_reason or "", "bold $text-warning"))
    else:
        value = "no critic" if policy_output.value is None else format_number(policy_output.value)
        lines += [
            _format_field("value", value, MUTED_STYLE if policy_output.value is None else "bold"),
            _format_field("action", policy_output.action),
        ]
        lines += _format_action_rows(policy_output, width, height - len(lines))
    return Content("\n").join(fit_to_width(item, width) for item in lines)


def _format_field(label: str, text: str, style: str = "") -> Content:
    return Content.styled(label.ljust(_LABEL_WIDTH), MUTED_STYLE) + make_single_line_content(text, style)


def _format_setting(label: str, text: str, keys: str, width: int) -> Content:
    return fit_to_width(_format_field(label, text), width - len(keys)) + Content.styled(keys, KEY_STYLE)


def _format_action_rows(policy_output: PolicyOutput, width: int, height: int) -> list[Content]:
    if policy_output.kind is None:
        return []
    top_actions = select_top_actions(policy_output.action_entries, max(height - 2, 1))
    total_count = policy_output.action_entry_count
    count_suffix = f" ({len(top_actions)} of {total_count:,})" if len(top_actions) < total_count else ""
    label_width = min(
        max(cell_len(to_single_line(entry.label)) for entry in top_actions), _MAX_ACTION_LABEL_WIDTH
    )
    value_texts = [_format_action_value(policy_output, entry) for entry in top_actions]
    # The minimum fits typical values, so that `bar_width` stays constant between steps.
    value_width = max(
        {"probability": 6, "Q-value": 7, "mean": 12, "mixed": 12}[policy_output.kind], *map(len, value_texts)
    )
    bar_width = max(width - label_width - value_width - 4, 0)
    lines = [Content(""), Content.styled(_HEADINGS[policy_output.kind] + count_suffix, MUTED_STYLE)]
    for entry, value_text in zip(top_actions, value_texts, strict=True):
        style = "bold" if entry.chosen else "" if entry.allowed else MUTED_STYLE
        marker = ("▸ " if entry.chosen else "  ", KEY_STYLE)
        label = fit_to_width(make_single_line_content(entry.label, style), label_width)
        value = (f" {value_text:>{value_width}}", style)
        lines.append(Content.assemble(marker, label, " ", _format_bar(entry, bar_width), value))
    return lines


def _format_action_value(policy_output: PolicyOutput, entry: ActionEntry) -> str:
    if not entry.allowed:
        return "masked"
    if entry.std is not None:
        return _format_fixed_point(entry.value) + (f" ±{entry.std:.2g}" if entry.std else "")
    return _format_fixed_point(entry.value) if policy_output.kind == "Q-value" else f"{entry.value:.1%}"


def _format_fixed_point(number: float) -> str:
    """Format `number` with enough decimals to distinguish close Q-values and a stable decimal point."""
    if abs(number) < 0.1:
        return f"{number:z.3f}"
    return f"{number:.2f}" if abs(number) < 1000 else f"{number:.3g}"


def _format_bar(entry: ActionEntry, width: int) -> Content:
    fraction = min(entry.fraction, 1) if entry.allowed and entry.fraction > 0 else 0
    if entry.std is not None and width:
        marker_index = round(fraction * (width - 1))
        left, right = "─" * marker_index, "─" * (width - marker_index - 1)
        return Content.assemble((left, MUTED_STYLE), ("●", "$text-accent"), (right, MUTED_STYLE))
    return Content.styled(
        ("━" * round(fraction * width)).ljust(width), "$text-accent" if entry.chosen else "$text-primary"
    )
