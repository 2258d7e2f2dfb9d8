"""The app's themes and their picker. They use xterm's 256 colors: SSH does not forward COLORTERM."""

from dataclasses import replace
from typing import Any

from textual.app import App
from textual.theme import BUILTIN_THEMES, Theme

from rltui.tui.dialogs.picker import PickerChoice, PickerDialog, make_static_search
from rltui.tui.preferences import load_preferences, save_preference

# Curve colors for all dark and all light themes. Each set was selected for its contrast with the
# background, and for the minimum distance between its colors under every type of color blindness.
DARK_SERIES_COLORS = ("#5fafff", "#ffaf00", "#d78787", "#00ffff", "#d7ff5f", "#ff5f00", "#5f87d7", "#afd7af")
LIGHT_SERIES_COLORS = ("#005fd7", "#d75f00", "#000000", "#5f005f", "#af0000", "#0000af", "#8787d7", "#875f87")
# The hue of each curve color, closer to the background, so that a curve stands out from its band.
DARK_BAND_COLORS = ("#005faf", "#875f00", "#875f5f", "#008787", "#5f8700", "#af5f00", "#5f5faf", "#5f875f")
LIGHT_BAND_COLORS = ("#5fafff", "#ffaf5f", "#949494", "#d787d7", "#ff8787", "#8787ff", "#afafd7", "#d7afd7")
_ANSI_NAMES = ("cyan", "yellow", "magenta", "default", "blue", "red", "bright_blue", "green")
SERIES_COLOR_COUNT = len(DARK_SERIES_COLORS)


def make_series_variables(theme: Theme) -> dict[str, str]:
    """Return the stylesheet variables $series0, $series1 and so on for `theme`."""
    rgb_colors = DARK_SERIES_COLORS if theme.dark else LIGHT_SERIES_COLORS
    colors = [f"ansi_{name}" for name in _ANSI_NAMES] if theme.ansi else rgb_colors
    return {f"series{index}": color for index, color in enumerate(colors)}


def make_band_variables(theme: Theme) -> dict[str, str]:
    """Return the stylesheet variables $band0, $band1 and so on for `theme`."""
    rgb_colors = DARK_BAND_COLORS if theme.dark else LIGHT_BAND_COLORS
    colors = make_series_variables(theme).values() if theme.ansi else rgb_colors
    return {f"band{index}": color for index, color in enumerate(colors)}


def _make_theme(
    name: str, *, dark: bool, colors: dict[str, str], grays: tuple[str, ...], cursor: str
) -> Theme:
    """`grays` are ordered from the background to the foreground."""
    background, surface, panel, highlight, border, disabled, muted, foreground = grays
    return Theme(
        name=name,
        dark=dark,
        primary=colors["primary"],
        secondary="#5f87af",
        accent=colors["accent"],
        success=colors["success"],
        warning=colors["warning"],
        error=colors["error"],
        foreground=foreground,
        background=background,
        surface=surface,
        panel=panel,
        variables={
            **{f"text-{role}": color for role, color in colors.items()},
            "text-muted": muted,
            "text-disabled": disabled,
            "border": colors["primary"],
            "border-blurred": border,
            "block-cursor-background": cursor,
            "block-cursor-foreground": "#ffffff" if dark else "#000000",
            "block-cursor-text-style": "bold",
            "block-cursor-blurred-background": highlight,
            "block-hover-background": panel,
            "input-selection-background": cursor,
            "scrollbar": border,
            "scrollbar-hover": disabled,
            "scrollbar-active": colors["primary"],
            "scrollbar-background": surface,
            "scrollbar-background-hover": surface,
            "scrollbar-background-active": surface,
        },
    )


DARK_THEME = _make_theme(
    "rltui",
    dark=True,
    colors={
        "primary": "#5fafff",
        "secondary": "#87d7ff",
        "accent": "#ffaf5f",
        "success": "#5fd7af",
        "warning": "#ffd75f",
        "error": "#ff8787",
    },
    grays=("#121212", "#1c1c1c", "#262626", "#303030", "#4e4e4e", "#6c6c6c", "#949494", "#dadada"),
    cursor="#005f87",
)
LIGHT_THEME = _make_theme(
    "rltui-light",
    dark=False,
    colors={
        "primary": "#005fd7",
        "secondary": "#005f87",
        "accent": "#af5f00",
        "success": "#00875f",
        "warning": "#875f00",
        "error": "#af0000",
    },
    grays=("#ffffff", "#eeeeee", "#e4e4e4", "#dadada", "#b2b2b2", "#949494", "#626262", "#1c1c1c"),
    cursor="#afd7ff",
)

# For 16-color terminals and NO_COLOR: uses the terminal's ANSI palette, light or dark.
ANSI_THEME = replace(
    BUILTIN_THEMES["ansi-dark"],
    name="rltui-ansi",
    primary="ansi_cyan",
    secondary="ansi_cyan",
    accent="ansi_yellow",
    variables={
        "ansi-background": "ansi_default",
        "ansi-foreground": "ansi_default",
        "border": "ansi_cyan",
        "border-blurred": "ansi_default",
        # No background is readable in every palette, and Textual's lists cannot draw reverse video.
        "block-cursor-background": "ansi_default",
        "block-cursor-text-style": "bold underline",
        "block-cursor-blurred-text-style": "bold",
        "scrollbar": "ansi_cyan",
        "scrollbar-background": "ansi_default",
    },
)
APP_THEMES = (DARK_THEME, LIGHT_THEME, ANSI_THEME)


def load_theme_name() -> str:
    return str(load_preferences().get("theme", ""))


async def choose_theme(app: App[Any]) -> None:
    previous_theme, app_theme_names = app.theme, {theme.name for theme in APP_THEMES}
    themes = sorted(
        app.available_themes.values(), key=lambda theme: (theme.name not in app_theme_names, theme.name)
    )
    choices = [PickerChoice(theme.name, theme.name, "dark" if theme.dark else "light") for theme in themes]

    def preview_theme(name: str) -> None:
        app.theme = name

    selected_theme = await app.push_screen_wait(
        PickerDialog("Theme", "Search", make_static_search(choices), previous_theme, preview_theme)
    )
    app.theme = selected_theme or previous_theme
    if selected_theme:
        await save_preference(app, "theme", selected_theme)
