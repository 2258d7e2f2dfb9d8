from itertools import combinations

import pytest
from coloraide import Color
from rich.color import Color as RichColor
from rich.color import ColorSystem

from rltui.tui.preferences import get_preferences_path
from rltui.tui.terminal import TerminalCapabilities
from rltui.tui.themes import (
    DARK_THEME,
    LIGHT_THEME,
    make_band_variables,
    make_series_variables,
)

pytestmark = pytest.mark.usefixtures("mock_env_probes")

# Distance in Oklab, where the just-noticeable difference is about 0.02.
MIN_COLOR_DISTANCE = 0.1


def simulate_color_vision(color, deficiency, system):
    displayed = Color(RichColor.parse(color).downgrade(system).get_truecolor().hex)
    return displayed.filter(deficiency).clip("srgb") if deficiency else displayed


@pytest.mark.parametrize("system", [ColorSystem.TRUECOLOR, ColorSystem.EIGHT_BIT])
@pytest.mark.parametrize("deficiency", [None, "protan", "deutan", "tritan"])
@pytest.mark.parametrize("theme", [DARK_THEME, LIGHT_THEME], ids=lambda theme: theme.name)
def test_series_colors_are_distinct_and_contrast_with_background(theme, deficiency, system):
    colors = [
        simulate_color_vision(color, deficiency, system) for color in make_series_variables(theme).values()
    ]
    assert min(a.delta_e(b, method="ok") for a, b in combinations(colors, 2)) >= MIN_COLOR_DISTANCE
    assert (
        min(color.contrast(simulate_color_vision(theme.background, deficiency, system)) for color in colors)
        >= 2.5
    )


@pytest.mark.parametrize(
    ("theme", "min_contrast"), [(DARK_THEME, 5), (LIGHT_THEME, 3)], ids=["dark", "light"]
)
def test_curves_are_bright_and_bands_keep_their_hue_in_256_colors(theme, min_contrast):
    for colors in zip(
        make_series_variables(theme).values(), make_band_variables(theme).values(), strict=True
    ):
        curve, band = (simulate_color_vision(color, None, ColorSystem.EIGHT_BIT) for color in colors)
        assert curve.contrast(theme.background) >= min_contrast
        assert 1.5 < band.contrast(theme.background) < curve.contrast(theme.background)
        assert band.is_achromatic() == curve.is_achromatic()
        if not curve.is_achromatic():
            assert abs((band.get("oklch.h") - curve.get("oklch.h") + 180) % 360 - 180) < 25


def get_line_color(driver):
    return driver.app.main_screen.query_one("MetricChart").get_role_style("mean").color.get_truecolor().hex


async def test_theme_is_previewed_and_persisted_on_selection(open_app):
    async with open_app() as driver:
        await driver.press_keys("C")
        await driver.wait_for_text("rltui-light")
        await driver.paste_text("nord")
        await driver.wait_until(lambda: driver.app.theme == "nord")
        await driver.press_keys("escape")
        await driver.wait_until(lambda: driver.app.theme == "rltui")
        await driver.pick_choice("C", "rltui-light")
        await driver.wait_until(
            lambda: get_line_color(driver) == make_series_variables(LIGHT_THEME)["series0"]
        )
        await driver.wait_until(get_preferences_path().exists)
    async with open_app() as driver:
        await driver.wait_until(lambda: driver.app.main_screen.query("MetricChart"))
        assert get_line_color(driver) == make_series_variables(LIGHT_THEME)["series0"]


@pytest.mark.parametrize(
    ("stored", "supports_256_colors", "theme"),
    [('{"theme": "nord"}', False, "rltui-ansi"), ('{"theme": "gone"}', True, "rltui"), ("{", True, "rltui")],
)
def test_unusable_stored_theme_falls_back_to_default(make_app, stored, supports_256_colors, theme):
    get_preferences_path().parent.mkdir(parents=True)
    get_preferences_path().write_text(stored)
    assert make_app(terminal=TerminalCapabilities(supports_256_colors=supports_256_colors)).theme == theme
