from itertools import combinations
from pathlib import Path
from xml.etree import ElementTree

import matplotlib.style
import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

from rltui.compare.curves import compute_arm_curve
from rltui.compare.loader import ComparisonLoader
from rltui.compare.table import ComparisonTable
from rltui.export.comparison import build_figure_spec
from rltui.export.figure import STYLE, draw_figure, write_figure
from rltui.runs.downsampling import TRAINING_RETURN
from tests.support.stored_runs import StoredRuns


@pytest.fixture
def build_spec():
    """A function from the seeds' final returns, by arm name, to a figure's spec."""
    runs = StoredRuns()

    def build(returns_by_name, **options):
        arms = {
            name: runs.create_seed_runs(f"arm{index}", returns)
            for index, (name, returns) in enumerate(returns_by_name.items())
        }
        loader = ComparisonLoader([runs.create_group("g", arms)])
        table = ComparisonTable(loader.load_arms(loader.read_snapshots(), for_curves=True))
        curves = [compute_arm_curve(arm, TRAINING_RETURN, "steps") for arm in table.arms]
        return build_figure_spec(table, curves, TRAINING_RETURN, "steps", **options)

    with matplotlib.style.context(STYLE):
        yield build
    runs.close()


def get_legend_texts(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def test_figure_draws_interquartile_mean_band_and_target(build_spec):
    spec = build_spec({"a": [20, 300, 400, 500], "hidden": [50]}, hidden_rows={1})
    figure = draw_figure(spec)
    [axes] = figure.axes
    line, target = axes.get_lines()
    # The runs rise linearly from 10, and half way up no smoothing applies.
    assert np.interp(505, *line.get_data()) == pytest.approx((10 + 350) / 2, rel=0.01)
    assert axes.collections[0].get_paths()[0].vertices[:, 1].max() == max(spec.curves[0].high)
    assert (target.get_ydata()[0], get_legend_texts(figure)) == (475, ["a", "target 475"])
    assert axes.get_title() == "CartPole-v1 · IQM of 4 seeds, 95% CI"


@pytest.mark.parametrize(("final_return", "scale"), [(50, "log"), (-50, "symlog")])
def test_distant_target_is_omitted_and_log_scale_keeps_negative_values(build_spec, final_return, scale):
    figure = draw_figure(build_spec({"a": [final_return]}, is_log=True))
    low, high = figure.axes[0].get_ylim()
    assert (figure.axes[0].get_yscale(), get_legend_texts(figure)) == (scale, ["a"])
    assert low < 0.9 * final_return < high < 100


def test_names_stay_text_and_output_is_reproducible(build_spec):
    names = ["_private", r"$\nonsense^$", "<b>&γ", "a\x1bb"]
    spec = build_spec({name: [100] for name in names})
    for path in ("a.svg", "b.svg"):
        assert write_figure(spec, Path(path), "svg") == []
    texts = {element.text for element in ElementTree.parse("a.svg").iterfind(".//{*}text")}
    assert texts >= {*names[:3], r"a\x1bb"}
    assert Path("a.svg").read_bytes() == Path("b.svg").read_bytes()


@pytest.mark.filterwarnings("ignore:Glyph")
def test_pdf_has_truetype_fonts_and_warns_of_missing_characters(build_spec):
    [warning] = write_figure(build_spec({"γ\u0378": [100]}), Path("a.pdf"), "pdf")
    assert "characters \u0378," in warning
    assert b"/FontFile2" in Path("a.pdf").read_bytes()
    assert b"/Type3" not in Path("a.pdf").read_bytes()


@pytest.mark.parametrize(("arm_count", "panel_count"), [(8, 1), (10, 10)])
def test_long_names_stay_inside_the_figure_without_overlap(build_spec, arm_count, panel_count):
    figure = draw_figure(build_spec({f"{n} " + "learning_rate=0.1 " * n: [100] for n in range(arm_count)}))
    FigureCanvasAgg(figure).draw()
    texts = [*figure.legends[0].get_texts(), *(axes.title for axes in figure.axes)]
    boxes = [artist.get_window_extent() for artist in (*texts, *figure.axes)]
    assert len(figure.axes) == panel_count
    assert all(figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max) for box in boxes)
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))


def test_only_best_of_many_arms_are_labeled(build_spec):
    figure = draw_figure(build_spec({str(n): [20 + n] for n in range(25)}))
    assert get_legend_texts(figure) == [*map(str, range(24, 16, -1)), "17 other arms"]
