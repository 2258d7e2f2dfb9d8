"""The requests and responses between a playback client and the frame server."""

from typing import Literal, NamedTuple

from rltui.utils.models import JsonModel

RenderMode = Literal["image", "text", "observation"]
# Half blocks in 256 colors, 16 colors or the terminal's default colors; or ASCII characters.
Palette = Literal["256", "16", "mono", "ascii"]
# Text with its foreground and background palette indices. None is the terminal's default color.
ColorSpan = tuple[str, int | None, int | None]


class PlaybackOptions(NamedTuple):
    """Selects the episode, policy and render mode. A request with different options starts a new episode."""

    # The episodes are those of `rltui eval` with this seed.
    seed: int = 0
    episode_index: int = 0
    use_last_policy: bool = False
    sample_actions: bool = False
    # None selects the first of `EnvRenderer.render_modes`.
    render_mode: RenderMode | None = None


class FrameSpec(NamedTuple):
    """The size of a frame in terminal cells, and its palette."""

    width: int
    height: int
    palette: Palette
    # Draws white as near black and black as light gray. Other hues are unchanged.
    inverts_grays: bool = False


class ActionEntry(JsonModel):
    """One action, or one dimension of a Box action."""

    label: str
    value: float
    # The position of `value` on its scale, from 0 to 1.
    fraction: float
    std: float | None = None
    chosen: bool = False
    allowed: bool = True


class PolicyOutput(JsonModel):
    """The policy's output for one observation. Values are in the env's unscaled reward units."""

    action: str
    kind: Literal["probability", "Q-value", "mean", "mixed"] | None = None
    action_entries: list[ActionEntry] = []  # noqa: RUF012
    # The total number of entries; `action_entries` has only those that `select_top_actions` keeps.
    action_entry_count: int = 0
    value: float | None = None


class PlaybackFrame(JsonModel):
    policy: Literal["best", "current"]
    policy_step: int
    render_mode: RenderMode
    render_modes: list[RenderMode]
    steps_per_second: float
    step: int
    episode_return: float
    reward: float | None
    end_reason: Literal["terminated", "truncated", "max steps"] | None
    # None once the episode has ended.
    policy_output: PolicyOutput | None
    lines: list[list[ColorSpan]]
    # Why the env cannot be rendered; empty if it can.
    render_error: str
    warnings: list[str]


def select_top_actions(entries: list[ActionEntry], count: int) -> list[ActionEntry]:
    """Keep the chosen and highest of `entries`, in their original order. Box dimensions are not ranked."""
    if len(entries) <= count:
        return entries

    def get_rank(item: tuple[int, ActionEntry]) -> tuple[bool, bool, bool, float]:
        entry, is_continuous = item[1], item[1].std is not None
        return entry.chosen, is_continuous, entry.allowed, 0 if is_continuous else entry.value

    ranked = sorted(enumerate(entries), key=get_rank, reverse=True)
    return [entry for _, entry in sorted(ranked[:count], key=lambda item: item[0])]
