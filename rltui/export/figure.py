"""Drawing a comparison's curves with matplotlib. It runs in a child process."""

import math
from collections.abc import Iterable, Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, fontManager, get_font
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path
from matplotlib.ticker import EngFormatter, MaxNLocator
from matplotlib.typing import LineStyleType

from rltui.export.destinations import replace_destination
from rltui.export.figure_spec import MAX_OVERLAID_CURVES, MAX_PANELS, FigureCurve, FigureLine, FigureSpec

# In inches: the text width of a one-column paper, so that the fonts keep their size in it.
FIGURE_WIDTH = 5.5
PANEL_HEIGHT, SMALL_PANEL_HEIGHT = 3.1, 1.1
DPI = 300
TITLE_WIDTH = FIGURE_WIDTH - 0.8
# Okabe and Ito's colors for color blindness, with Tol's wine in place of their yellow, which is too light.
COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#882255", "#000000")
# They distinguish the curves in grayscale.
MARKERS = "os^Dv<>p"
BASELINE_STYLES: tuple[LineStyleType, ...] = ("-.", (0, (8, 2)), (0, (4, 1.5, 1, 1.5, 1, 1.5)))
BACKGROUND_CURVE_COLOR, REFERENCE_COLOR = "#d0d0d0", "#555555"
DEFAULT_FONT = "DejaVu Sans"

STYLE: dict[str, Any] = {
    "font.size": 8,
    "axes.labelsize": 9,
    "axes.titlesize": 9,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
    "grid.linewidth": 0.5,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    # Hinting changes the width of text, which would then differ between the layout and a vector format.
    "text.hinting": "none",
    "legend.frameon": False,
    # Text stays text: editable in SVG, and in TrueType fonts in PDF, since publishers reject Type 3.
    "svg.fonttype": "none",
    "pdf.fonttype": 42,
    # Otherwise each SVG file has random ids.
    "svg.hashsalt": "rltui",
}
# Without dates, the same runs give the same file.
_METADATA: dict[str, dict[str, None]] = {"pdf": {"CreationDate": None}, "svg": {"Date": None}, "png": {}}

_LegendEntry = tuple[Artist, str]


def write_figure(spec: FigureSpec, path: Path, file_format: str) -> list[str]:
    """Write the figure to `path`, and return warnings."""
    names = [spec.title, spec.y_label, *(curve.name for curve in spec.curves)]
    names += (baseline.name for baseline in spec.baselines)
    families, missing_characters = _select_fonts("".join(names))
    style = {"font.family": [*families, "sans-serif"]}
    with matplotlib.style.context(["default", STYLE, style]), replace_destination(path) as temporary_path:
        draw_figure(spec).savefig(temporary_path, format=file_format, metadata=_METADATA[file_format])
    # An SVG viewer uses its own fonts.
    if missing_characters and file_format != "svg":
        return [f"No installed font has the characters {missing_characters}, so the figure shows boxes."]
    return []


def draw_figure(spec: FigureSpec) -> Figure:
    figure = Figure(figsize=(FIGURE_WIDTH, PANEL_HEIGHT), dpi=DPI, layout="constrained")
    has_panels = MAX_OVERLAID_CURVES < len(spec.curves) <= MAX_PANELS
    entries = _draw_panels(figure, spec) if has_panels else _draw_overlay(figure, spec)
    if parts := [part for part in (spec.title, spec.note) if part]:
        if _measure_text(title := " · ".join(parts), 9) > TITLE_WIDTH:
            title = "\n".join(_wrap_text(part, TITLE_WIDTH, 9) for part in parts)
        (figure.suptitle if has_panels else figure.axes[0].set_title)(title, fontsize=9, parse_math=False)
    _add_legend(figure, entries)
    # Otherwise `savefig` draws the figure twice.
    ConstrainedLayoutEngine().execute(figure)
    figure.set_layout_engine(None)
    return figure


def _draw_overlay(figure: Figure, spec: FigureSpec) -> list[_LegendEntry]:
    axes = figure.add_subplot()
    curves, other_curves = spec.curves[:MAX_OVERLAID_CURVES], spec.curves[MAX_OVERLAID_CURVES:]
    entries: list[_LegendEntry] = []
    for index, curve in enumerate(curves):
        line = _draw_curve(axes, curve, COLORS[index], band_alpha=0.2 if len(curves) <= 3 else 0.12)
        if len(curves) > 1:
            line.set(marker=MARKERS[index], markersize=4.5, markeredgecolor="white", markeredgewidth=0.5)
            # Staggered, so that curves that coincide all show their markers.
            positions = (np.arange(4) + (index + 0.5) / len(curves)) / 4
            line.set_markevery((positions * len(curve.x)).astype(int).tolist())
        entries.append((line, curve.name))
    if other_curves:
        _draw_background_curves(axes, other_curves)
        entries.append((Line2D([], [], color=BACKGROUND_CURVE_COLOR), f"{len(other_curves)} other arms"))
    entries += _draw_reference_lines(axes, spec)
    _format_axes(axes, spec, tick_count=7)
    axes.set_xlabel(spec.x_label)
    axes.set_ylabel(_wrap_text(spec.y_label, PANEL_HEIGHT - 0.7, 9), parse_math=False)
    return entries


def _draw_panels(figure: Figure, spec: FigureSpec) -> list[_LegendEntry]:
    """Draw each curve in its own panel, over all the others in gray."""
    has_long_names = max(_measure_text(curve.name, 7) for curve in spec.curves) > 2
    column_count = 3 if has_long_names or len(spec.curves) == 9 else 4
    row_count = math.ceil(len(spec.curves) / column_count)
    titles = [_wrap_text(curve.name, (TITLE_WIDTH + 0.1) / column_count, 7) for curve in spec.curves]
    title_height = 0.11 * max(title.count("\n") for title in titles)
    figure.set_figheight(0.6 + row_count * (SMALL_PANEL_HEIGHT + title_height))
    entries: list[_LegendEntry] = []
    for index, (curve, title) in enumerate(zip(spec.curves, titles, strict=True)):
        axes = figure.add_subplot(row_count, column_count, index + 1)
        _draw_background_curves(axes, spec.curves)
        _draw_curve(axes, curve, COLORS[0], band_alpha=0.25)
        entries = _draw_reference_lines(axes, spec)
        _format_axes(axes, spec, tick_count=3)
        axes.set_title(title, fontsize=7, pad=3, parse_math=False, y=1)
        is_bottom, is_left = index + column_count >= len(spec.curves), index % column_count == 0
        axes.tick_params(labelsize=7, labelbottom=is_bottom, labelleft=is_left, length=2)
        axes.grid(False)
        if is_bottom:
            axes.set_xlabel(spec.x_label, fontsize=8)
    figure.supylabel(_wrap_text(spec.y_label, 3 * SMALL_PANEL_HEIGHT, 9), fontsize=9, parse_math=False)
    return [(Line2D([], [], color=BACKGROUND_CURVE_COLOR), "other arms"), *entries]


def _draw_curve(axes: Axes, curve: FigureCurve, color: str, band_alpha: float) -> Line2D:
    """Draw the band, and a line that is dotted where a seed has no value. Return the solid line."""
    axes.fill_between(curve.x, curve.low, curve.high, color=color, alpha=band_alpha, linewidth=0)
    if len(curve.x) == 1:
        axes.scatter(curve.x, curve.value, s=12, color=color, clip_on=False)
    if not all(curve.has_every_seed):
        axes.plot(curve.x, curve.value, ":", color=color, linewidth=1)
    solid_values = np.where(curve.has_every_seed, curve.value, np.nan)
    return axes.plot(curve.x, solid_values, color=color, linewidth=1.3)[0]


def _draw_background_curves(axes: Axes, curves: Iterable[FigureCurve]) -> None:
    segments = [np.column_stack([curve.x, curve.value]) for curve in curves]
    axes.add_collection(LineCollection(segments, colors=BACKGROUND_CURVE_COLOR, linewidths=0.5, zorder=0.9))


def _draw_reference_lines(axes: Axes, spec: FigureSpec) -> list[_LegendEntry]:
    lines: list[tuple[FigureLine, LineStyleType]] = [(spec.target, "--")] if spec.target else []
    lines += zip(spec.baselines, cycle(BASELINE_STYLES))
    return [
        (
            axes.axhline(line.value, color=REFERENCE_COLOR, linewidth=0.7, linestyle=style, zorder=1.5),
            line.name,
        )
        for line, style in lines
    ]


def _format_axes(axes: Axes, spec: FigureSpec, tick_count: int) -> None:
    """Scale the axes to all of `spec`, so that every panel has the same limits."""
    lines = [line.value for line in (spec.target, *spec.baselines) if line]
    values = np.concatenate([lines, *(curve.value + curve.low + curve.high for curve in spec.curves)])
    values = values[np.isfinite(values)]
    axes.update_datalim([(0, values.min()), (0, values.max())])
    if not spec.is_log:
        axes.yaxis.set_major_locator(MaxNLocator(tick_count, steps=[1, 2, 2.5, 5, 10]))
    elif values.min() > 0:
        axes.set_yscale("log")
    else:
        magnitudes = np.abs(values[values != 0])
        axes.set_yscale(
            "symlog", linthresh=max(magnitudes.min(), magnitudes.max() / 1e4) if values.any() else 1
        )
    axes.autoscale_view()
    x_limit = max(curve.x[-1] for curve in spec.curves) or 1
    # The last episode ends just before the last step, which is usually a round number worth a tick.
    axes.set_xlim(0, 1.01 * x_limit)
    axes.xaxis.set_major_locator(MaxNLocator(tick_count, steps=[1, 2, 2.5, 5, 10]))
    if x_limit >= 2000:
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def _add_legend(figure: Figure, entries: Sequence[_LegendEntry]) -> None:
    """Add the legend below the panels, in as many columns as fit, and add its height to the figure."""
    handles = [handle for handle, _ in entries]
    labels = [_wrap_text(label, TITLE_WIDTH, 8) for _, label in entries]
    for row_count in range(math.ceil(len(entries) / 4), len(entries) + 1):
        column_count = math.ceil(len(entries) / row_count)
        legend = figure.legend(handles, labels, loc="outside lower center", ncols=column_count)
        for text in legend.get_texts():
            text.set_parse_math(False)
        extent = legend.get_window_extent()
        if extent.width / DPI <= FIGURE_WIDTH - 0.1 or column_count == 1:
            figure.set_figheight(figure.get_figheight() + extent.height / DPI)
            return
        legend.remove()


def _wrap_text(text: str, max_width: float, font_size: float) -> str:
    """Break `text` into lines of at most `max_width` inches."""
    lines = [""]
    for word in text.split():
        if lines[-1] and _measure_text(f"{lines[-1]} {word}", font_size) > max_width:
            lines.append("")
        lines[-1] = f"{lines[-1]} {word}".lstrip()
        while (width := _measure_text(lines[-1], font_size)) > max_width:
            # The word alone is too wide.
            length = max(int(len(lines[-1]) * max_width / width), 1)
            lines[-1:] = lines[-1][:length], lines[-1][length:]
    return "\n".join(lines)


def _measure_text(text: str, font_size: float) -> float:
    """Return the width of `text` in inches."""
    return text_to_path.get_text_width_height_descent(text, FontProperties(size=font_size), False)[0] / 72


def _select_fonts(text: str) -> tuple[list[str], str]:
    """Return the font families that cover `text`, and the characters that no installed font has."""
    families, missing = (
        [DEFAULT_FONT],
        set(map(ord, text)) - get_font(findfont(DEFAULT_FONT)).get_charmap().keys(),
    )
    for entry in sorted(fontManager.ttflist, key=lambda entry: ("Sans" not in entry.name, entry.name)):
        # Last Resort has a placeholder for every character.
        is_candidate = entry.style == "normal" and entry.weight == 400 and "Last Resort" not in entry.name
        if missing and is_candidate and (covered := missing & get_font(entry.fname).get_charmap().keys()):
            families.append(entry.name)
            missing -= covered
    return families, "".join(map(chr, sorted(missing)))
