"""Converting images and text to lines of colored spans, which take few bytes to send to a terminal.

A terminal cell shows two output pixels, as half blocks. Colors are quantized to the terminal's palette, so
that similar pixels become equal and merge into one span.
"""

from functools import cache

import numpy as np
from rich.color import Color, ColorSystem
from rich.console import Console
from rich.text import Text

from rltui.envs.layout import Array
from rltui.playback.protocol import ColorSpan, FrameSpec, Palette
from rltui.utils.formatting import escape_control_characters

# A color that covers at least this fraction of an image is a background color.
MIN_BACKGROUND_FRACTION = 0.1
# An output pixel uses a foreground color if the foreground pixel count of its source block is at least
# this multiple of the block's side length.
MIN_FOREGROUND_THICKNESS_PIXELS, MIN_EDGE_THICKNESS_PIXELS = 0.7, 2.5
# Larger images are subsampled first.
MAX_SIDE_PIXELS = 1200
MAX_TEXT_CHARACTERS = 50_000

# Indexed by 2 * (upper pixel is foreground) + (lower pixel is foreground).
_BLOCKS, _ASCII = " ▄▀█", ' _"#'
_CHANNEL_LEVEL_COUNT = 32
# The channel levels that replace black and white. The latter is the dark theme's background.
_INVERTED_GRAY_LEVELS = 20, 2


def render_image_lines(pixels: Array, frame_spec: FrameSpec) -> list[list[ColorSpan]]:
    """Render `pixels` at the largest size that fits `frame_spec`, preserving the aspect ratio."""
    stride = -(-max(pixels.shape[:2]) // MAX_SIDE_PIXELS)
    quantized = pixels[::stride, ::stride] // (256 // _CHANNEL_LEVEL_COUNT)
    red, green, blue = quantized[..., 0].astype(np.uint16), quantized[..., 1], quantized[..., 2]
    cube_indices = (red * _CHANNEL_LEVEL_COUNT + green) * _CHANNEL_LEVEL_COUNT + blue
    colors = _build_color_lookup_table(frame_spec.palette == "16", frame_spec.inverts_grays).take(
        cube_indices
    )
    height, width = colors.shape
    scale = min(frame_spec.width / width, 2 * frame_spec.height / height)
    if scale >= 1:
        # Scale by an integer, so that a grid's squares keep equal sizes.
        output_pixels = colors.repeat(int(scale), 0).repeat(int(scale), 1)
    else:
        output_pixels = _downsample_colors(
            colors, max(round(height * scale / 2), 1) * 2, max(round(width * scale), 1)
        )
    output_pixels = (
        np.vstack([output_pixels, output_pixels[-1:]]) if len(output_pixels) % 2 else output_pixels
    )
    if frame_spec.palette in ("256", "16"):
        return list(map(_merge_cells, output_pixels[::2].tolist(), output_pixels[1::2].tolist(), strict=True))
    is_foreground = output_pixels != np.bincount(output_pixels.ravel()).argmax()
    glyphs = _ASCII if frame_spec.palette == "ascii" else _BLOCKS
    return [
        [("".join(glyphs[i] for i in row), None, None)]
        for row in (2 * is_foreground[::2] + is_foreground[1::2]).tolist()
    ]


def render_text_lines(text: str, palette: Palette) -> list[list[ColorSpan]]:
    """Split `text` into colored spans, ignoring every escape code other than colors."""
    console, lines = Console(), []
    system = ColorSystem.STANDARD if palette == "16" else ColorSystem.EIGHT_BIT
    for line in Text.from_ansi(text[:MAX_TEXT_CHARACTERS].replace("\r\n", "\n").strip("\n")).split("\n"):
        line.expand_tabs(8)
        spans: list[ColorSpan] = []
        for segment_text, style, _ in line.render(console):
            colors = (style.color, style.bgcolor) if style else (None, None)
            foreground, background = (color.downgrade(system).number if color else None for color in colors)
            spans.append((escape_control_characters(segment_text), foreground, background))
        lines.append(spans)
    return lines


def _downsample_colors(colors: Array, height: int, width: int) -> Array:
    """Give each output pixel the most frequent color of its source block, preferring foreground colors.

    Averaging would erase small objects such as a pole, and nearest-neighbor sampling would make them
    flicker.
    """
    rows, columns = colors.shape
    height = min(height, rows)
    color_counts = np.bincount(colors.ravel(), minlength=256)
    present_colors = color_counts.nonzero()[0]
    output_rows = np.arange(rows) * height // rows
    output_indices = output_rows[:, None] * width + np.arange(columns) * width // columns
    bin_indices = output_indices * len(present_colors) + (np.cumsum(color_counts > 0) - 1).take(colors)
    bin_count = height * width * len(present_colors)
    counts = np.bincount(bin_indices.ravel(), minlength=bin_count).reshape(height, width, -1)
    is_foreground_color = color_counts[present_colors] < MIN_BACKGROUND_FRACTION * colors.size
    foreground_counts = counts * is_foreground_color
    # Between two background colors, a thin line of other colors is only anti-aliasing.
    min_thickness = np.where(
        (counts[..., ~is_foreground_color] > 0).sum(2) > 1,
        MIN_EDGE_THICKNESS_PIXELS,
        MIN_FOREGROUND_THICKNESS_PIXELS,
    )
    has_foreground = foreground_counts.sum(2) >= min_thickness * np.sqrt(counts.sum(2))
    output_pixels: Array = present_colors[
        np.where(has_foreground, foreground_counts.argmax(2), counts.argmax(2))
    ]
    return output_pixels


def _merge_cells(upper: list[int], lower: list[int]) -> list[ColorSpan]:
    """Merge cells into spans. `_BLOCKS` can draw any two colors, so a span ends only at a third color."""
    segments: list[tuple[set[int], list[tuple[int, int]]]] = []
    for cell in zip(upper, lower, strict=True):
        if not segments or len(segments[-1][0].union(cell)) > 2:
            segments.append((set(), []))
        segments[-1][0].update(cell)
        segments[-1][1].append(cell)
    spans: list[ColorSpan] = []
    for colors, cells in segments:
        # The more frequent color is the background: a space is one byte, and a block is three.
        background = max(sorted(colors), key=lambda color: cells.count((color, color)))
        foreground = next(iter(colors - {background}), None)
        text = "".join(_BLOCKS[2 * (top == foreground) + (bottom == foreground)] for top, bottom in cells)
        spans.append((text, foreground, background))
    return spans


@cache
def _build_color_lookup_table(use_16_colors: bool, inverts_grays: bool) -> Array:
    """Map a coarse RGB cube to palette indices. With 256 colors, skip 0 to 15, which vary by terminal."""
    color_indices = np.arange(16) if use_16_colors else np.arange(16, 256)
    palette_rgb = np.array(
        [Color.from_ansi(int(number)).get_truecolor() for number in color_indices], np.float32
    )
    levels = np.linspace(0, 255, _CHANNEL_LEVEL_COUNT, dtype=np.float32)
    red, green, blue = (np.square(levels[:, None] - palette_rgb[:, channel]) for channel in range(3))
    nearest = np.stack([(red_distances + green[:, None] + blue).argmin(-1) for red_distances in red])
    if inverts_grays:
        grays = np.arange(_CHANNEL_LEVEL_COUNT)
        inverted = np.linspace(*_INVERTED_GRAY_LEVELS, _CHANNEL_LEVEL_COUNT).round().astype(int)
        nearest[grays, grays, grays] = nearest[inverted, inverted, inverted]
    table: Array = color_indices[nearest.ravel()].astype(np.uint8)
    return table
