"""Draws an emulated terminal's screen as an image."""

from functools import cache
from pathlib import Path

import matplotlib
import pyte
from PIL import Image, ImageDraw, ImageFont

CELL_WIDTH, CELL_HEIGHT, FONT_SIZE, BASELINE = 8, 16, 13, 12
DEFAULT_FOREGROUND, DEFAULT_BACKGROUND = "#dadada", "#121212"
FONT_DIRECTORY = Path(matplotlib.get_data_path()) / "fonts" / "ttf"
# The sides of its cell that each line-drawing character reaches: left, right, up and down.
LINE_SIDES = {"─": "lr", "│": "ud", "┤": "lud", "┬": "lrd", "└": "ur"}
# The bounding box of each rounded corner's circle in cell units, and the angle at which its arc starts.
CORNER_ARCS = {"╭": (0.5, 0.5, 180), "╮": (-0.5, 0.5, 270), "╯": (-0.5, -0.5, 0), "╰": (0.5, -0.5, 90)}
# The column and row of each bit of a braille character.
BRAILLE_DOT_POSITIONS = [(0, 0), (0, 1), (0, 2), (1, 0), (1, 1), (1, 2), (0, 3), (1, 3)]


def draw_screen(screen: pyte.Screen) -> Image.Image:
    image = Image.new("RGB", (screen.columns * CELL_WIDTH, screen.lines * CELL_HEIGHT))
    for y in range(screen.lines):
        for x in range(screen.columns):
            image.paste(_draw_cell(screen.buffer[y][x]), (x * CELL_WIDTH, y * CELL_HEIGHT))
    return image


@cache
def _draw_cell(cell: pyte.screens.Char) -> Image.Image:
    colors = _parse_color(cell.fg, DEFAULT_FOREGROUND), _parse_color(cell.bg, DEFAULT_BACKGROUND)
    foreground, background = colors[::-1] if cell.reverse else colors
    image = Image.new("RGB", (CELL_WIDTH, CELL_HEIGHT), background)
    draw, character = ImageDraw.Draw(image), cell.data
    center_x, center_y = CELL_WIDTH // 2, CELL_HEIGHT // 2
    # Lines, blocks and braille are drawn as shapes, because the font's glyphs leave gaps between cells.
    if character in CORNER_ARCS:
        left, top, angle = CORNER_ARCS[character]
        box = [left * CELL_WIDTH, top * CELL_HEIGHT, (left + 1) * CELL_WIDTH, (top + 1) * CELL_HEIGHT]
        draw.arc(box, angle, angle + 90, foreground)
    elif rectangles := _get_glyph_rectangles(character, center_x, center_y):
        for rectangle in rectangles:
            draw.rectangle(rectangle, foreground)
    else:
        draw.text((0, BASELINE), character, foreground, _load_font(is_bold=cell.bold), anchor="ls")
    if cell.underscore:
        draw.line([0, CELL_HEIGHT - 2, CELL_WIDTH, CELL_HEIGHT - 2], foreground)
    return image


def _get_glyph_rectangles(character: str, x: int, y: int) -> list[tuple[int, int, int, int]]:
    """Return the rectangles of a drawing character in a cell centered on (x, y), or none for other text."""
    if character in LINE_SIDES:
        sides = {"l": (0, y, x, y), "r": (x, y, 2 * x, y), "u": (x, 0, x, y), "d": (x, y, x, 2 * y)}
        return [sides[side] for side in LINE_SIDES[character]]
    if "▁" <= character <= "█":
        return [(0, CELL_HEIGHT - CELL_HEIGHT * (ord(character) - ord("▀")) // 8, 2 * x, 2 * y)]
    if "\u2800" <= character <= "\u28ff":
        dots = (dot for bit, dot in enumerate(BRAILLE_DOT_POSITIONS) if ord(character) >> bit & 1)
        corners = ((column * x + 1, row * y // 2 + 1) for column, row in dots)
        return [(left, top, left + 1, top + 1) for left, top in corners]
    return {"▀": [(0, 0, 2 * x, y - 1)], "━": [(0, y - 1, 2 * x, y + 1)]}.get(character, [])


def _parse_color(color: str, default: str) -> str:
    """Convert a pyte color, which is "default", an ANSI name or six hex digits, to a Pillow color."""
    if color == "default":
        return default
    name = color.removeprefix("bright").replace("brown", "yellow")
    return name if name in {*pyte.graphics.FG_ANSI.values(), "yellow"} else f"#{color}"


@cache
def _load_font(*, is_bold: bool) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(FONT_DIRECTORY / f"DejaVuSansMono{'-Bold' * is_bold}.ttf", FONT_SIZE)
