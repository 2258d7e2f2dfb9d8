import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from textual.geometry import Size

from rltui.runs.downsampling import EVALUATION_RETURN, MAX_PLOT_VALUE, TRAINING_RETURN
from rltui.runs.models import RunState
from rltui.tui.charts.axes import make_linear_scale
from rltui.tui.charts.canvas import EventMarker
from rltui.tui.charts.chart import MIN_CHART_SIZE
from rltui.tui.charts.run_plot import ChartData, draw_metric
from rltui.tui.charts.sparkline import format_bars
from rltui.tui.charts.viewport import SMOOTHING_FRACTIONS, DataBounds, Viewport
from rltui.tui.run_history import ChartHistory
from rltui.tui.screens.main.run_summary import format_sparkline
from rltui.tui.workers import LOW_BANDWIDTH_BYTES_PER_SECOND, MAX_BYTES_PER_SECOND, BandwidthLimiter


def make_rows(returns, first_step=1):
    return np.arange(len(returns), dtype=float) + first_step, np.array(returns, dtype=float)


def make_history(returns, evaluations=()):
    history = ChartHistory()
    history.series[TRAINING_RETURN].add(*make_rows(returns))
    history.series[EVALUATION_RETURN].add(*make_rows(evaluations))
    return history


def draw_returns(
    returns, target=None, size=(40, 11), evaluations=(), markers=(), parent=None, **viewport_options
):
    state = RunState(steps=len(returns), total_steps=len(returns), target_return=target)
    chart_data = ChartData(
        make_history(returns, evaluations), state, list(markers), parent and make_history(parent)
    )
    return draw_metric(
        chart_data,
        TRAINING_RETURN,
        Viewport(**{"smoothing": 0.04, **viewport_options}),
        Size(*size),
        show_raw_points=True,
    )


def draw_chart_lines(*arguments, **options):
    plot = draw_returns(*arguments, **options)
    return plot.lines if plot else []


def get_line_text(line):
    return "".join(text for text, _ in line)


def get_labels_for_role(role, lines):
    return [
        line[0][0].partition("│")[0].strip()
        for line in lines
        if any(span_role == role for _, span_role in line)
    ]


def get_sparkline_bars(returns):
    return format_bars([*np.clip(returns, -MAX_PLOT_VALUE, MAX_PLOT_VALUE)], includes_zero=True).plain


@pytest.mark.parametrize(
    ("value", "label"), [(500, "500"), (-200, "-200"), (0, "0"), (1e30, "1e+30"), (0.002, "0.002")]
)
def test_constant_series_is_drawn_at_its_axis_label(value, label):
    assert get_labels_for_role("mean", draw_chart_lines([value] * 50)) == [label]


def test_target_and_evaluations_are_drawn_at_their_axis_labels():
    lines = draw_chart_lines([0] * 50, target=400, evaluations=[200])
    assert get_labels_for_role("target", lines) == ["400"]
    assert get_labels_for_role("evaluations", lines) == ["200"]
    assert get_labels_for_role("mean", lines) == ["0"]


def test_non_finite_returns_are_omitted():
    assert get_labels_for_role("mean", draw_chart_lines([5, math.nan, math.inf, 5])) == ["5"]
    assert draw_chart_lines([math.nan]) == []


@given(
    st.lists(st.floats(), max_size=20),
    st.none() | st.floats(),
    st.tuples(st.integers(MIN_CHART_SIZE.width, 200), st.integers(MIN_CHART_SIZE.height - 1, 50)),
    st.sampled_from(SMOOTHING_FRACTIONS),
    st.booleans(),
    st.none() | st.floats(0, 20),
)
def test_any_returns_can_be_drawn_at_any_size(returns, target, size, smoothing, is_log, cursor):
    lines = draw_chart_lines(returns, target, size, smoothing=smoothing, is_log=is_log, cursor=cursor)
    assert len(lines) == (size[1] if any(map(math.isfinite, returns)) else 0)
    assert not lines or get_labels_for_role("mean", lines)


@pytest.mark.parametrize("sign", [1, -1])
def test_log_scale_spaces_powers_of_ten_evenly(sign):
    lines = draw_chart_lines(
        [sign * 10.0**power for power in range(5)], size=(40, 11), is_log=True, smoothing=0
    )
    labels = [get_line_text(line).partition("┤")[0].strip() for line in lines[:9:2]]
    assert labels[::-sign] == [str(sign * 10**power) for power in range(5)]


def test_log_scale_keeps_zero_and_negative_values():
    labels = get_labels_for_role(
        "mean", draw_chart_lines([-100, -1, 0, 1, 100], size=(40, 15), is_log=True, smoothing=0)
    )
    assert {"-100", "0", "100"} <= set(labels)


def test_zoom_fits_both_axes_to_visible_data():
    lines = draw_chart_lines([1e6] * 100 + list(range(900)), target=5e6, width=100, start=600, smoothing=0)
    ticks = [float(get_line_text(line).partition("┤")[0]) for line in lines if "┤" in get_line_text(line)]
    assert 400 <= min(ticks) < 500 < 600 <= max(ticks) <= 700
    assert get_line_text(lines[-1]).split() == ["600", "650", "700"]


def test_cursor_shows_nearest_logged_step_and_its_marker():
    returns, markers = [0, 100] * 500, [EventMarker(500, "gamma 0.9 → 0.5")]
    raw = draw_returns(returns, smoothing=0, cursor=301.6, markers=markers, parent=[7] * 1000)
    assert get_line_text(raw.cursor_caption).split() == ["302:", "value", "100", "parent", "7"]
    smooth = draw_returns(returns, evaluations=[33], cursor=501, markers=markers)
    assert (
        " ".join(get_line_text(smooth.cursor_caption).split()) == "501: gamma 0.9 → 0.5 mean 50 raw 0 eval 33"
    )


def test_cursor_shows_value_of_run_that_ends_just_before_its_parent():
    caption = draw_returns([5] * 998, parent=[7] * 1000, smoothing=0, cursor=1000).cursor_caption
    assert get_line_text(caption).split() == ["1,000:", "value", "5", "parent", "7"]


def test_change_is_marked_at_its_step_with_its_text():
    plot = draw_returns([5] * 1000, size=(64, 11), markers=[EventMarker(250, "lr 1 → 2")])
    row = next(text for text in map(get_line_text, plot.lines) if "┊lr 1 → 2" in text)
    assert (
        row.index("┊")
        == get_line_text(plot.lines[-2]).index("▴")
        == plot.data_columns[len(plot.data_columns) // 4]
    )


@given(
    st.lists(
        st.sampled_from([("zoom_by", 2), ("zoom_by", 0.5), ("move_cursor", 0.3), ("move_cursor", -0.3)]),
        max_size=30,
    )
)
def test_viewport_stays_within_axis_and_contains_cursor(steps):
    bounds, viewport = DataBounds(data_end=700, axis_end=1000, min_width=32), Viewport(0)
    for method, amount in steps:
        viewport = getattr(viewport, method)(amount, bounds)
        start, end = viewport.get_visible_range(bounds)
        assert 0 <= start <= end - 31.99 and end <= 1000.01
        assert start - 0.01 <= (700 if viewport.cursor is None else viewport.cursor) <= end + 0.01


@given(st.floats(-1e290, 1e290), st.floats(-1e290, 1e290), st.integers(3, 60))
def test_linear_scale_covers_data_and_has_distinct_tick_labels(a, b, height):
    low, high = sorted((a, b))
    scale = make_linear_scale(low, high, height)
    assert (low - scale.ticks[0]) / scale.units_per_row >= -0.5
    assert (high - scale.ticks[0]) / scale.units_per_row <= height - 0.5
    assert len(set(scale.format_labels().values())) == len(scale.ticks) >= 2


@pytest.mark.parametrize(
    ("returns", "expected_bars"),
    [
        ([0, 50, 100], "▁▄▇"),
        ([500, 500], "▇▇"),
        ([-200, -200], "▁▁"),
        ([0, 0], "▁▁"),
        ([-9, math.nan, -1], "▁ ▇"),
        ([1e308, -1e308], "▇▁"),
    ],
)
def test_sparkline_draws_each_return_at_its_height(returns, expected_bars):
    assert get_sparkline_bars(returns) == expected_bars


def test_sparkline_of_long_solved_run_shows_its_initial_rise():
    history = make_history([*np.linspace(0, 500, 25_000), *[500] * 75_000])
    history.latest_return = 500
    bars, label = format_sparkline(history, 76).plain.split(maxsplit=1)
    assert (len(bars), label) == (40, "latest 500 · 0 to 500")
    assert [*bars] == sorted(bars) and set(bars[:11]) == set("▁▂▃▄▅▆▇") and set(bars[11:]) == {"▇"}


def test_evaluation_far_below_the_curve_is_an_arrow_and_does_not_change_y_axis():
    returns = list(np.linspace(10, 50, 200))
    lines = draw_chart_lines(returns, evaluations=[-1500, *[math.nan] * 100, 30])
    assert get_labels_for_role("mean", lines) == get_labels_for_role("mean", draw_chart_lines(returns))
    assert [text.strip() for line in lines for text, role in line if role == "evaluations"] == ["•", "↓"]


def test_bars_ignore_rounding_errors_of_constant_series():
    assert format_bars([0.1 + 0.2, 0.3, 0.3]).plain == "▁▁▁"


@pytest.mark.parametrize(("target", "label"), [(5000, "↑ target 5000"), (-5000, "↓ target -5000")])
def test_distant_target_is_labeled_and_does_not_change_y_axis(target, label):
    returns = list(np.linspace(10, 50, 200))
    lines, lines_without_target = draw_chart_lines(returns, target), draw_chart_lines(returns)
    assert label in "\n".join(map(get_line_text, lines))
    assert get_labels_for_role("mean", lines) == get_labels_for_role("mean", lines_without_target)


@pytest.mark.parametrize("returns", [list(np.linspace(10, 60, 200)), [10] * 200])
def test_target_near_the_curve_or_beside_constant_returns_is_drawn_as_line(returns):
    assert "╌" * 20 in "\n".join(map(get_line_text, draw_chart_lines(returns, 100)))


def test_million_episode_series_is_bounded_and_preserves_extrema_and_mean():
    curve, returns = ChartHistory().make_series(), np.tile([10.0, 30.0], 500_000)
    returns[123_456] = -999
    for start in range(0, len(returns), 100_000):
        curve.add(*make_rows(returns[start : start + 100_000], start))
    steps, means = curve.compute_means(10_000)
    assert 1000 < len(steps) <= 2048
    assert steps[0] < 1000 and steps[-1] > 999_000
    assert means == pytest.approx(20, abs=0.2)
    assert (curve.get_extrema()[1].min(), curve.get_extrema()[1].max()) == (-999, 30)


@pytest.mark.parametrize(
    ("is_low_bandwidth", "rate"), [(False, MAX_BYTES_PER_SECOND), (True, LOW_BANDWIDTH_BYTES_PER_SECOND)]
)
def test_redraws_are_throttled_to_bandwidth_limit(is_low_bandwidth, rate):
    limiter, now = BandwidthLimiter(lambda: 0, is_low_bandwidth=is_low_bandwidth), 1000.0
    assert limiter.consume_bytes(2000, now) == 0
    for _ in range(1000):
        now += limiter.consume_bytes(6000, now)
    assert 6000 * 1000 / (now - 1000) == pytest.approx(rate, rel=0.01)
