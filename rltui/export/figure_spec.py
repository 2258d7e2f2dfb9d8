"""The contents of a comparison figure, as the JSON that the drawing process receives."""

from rltui.utils.models import JsonModel


class FigureCurve(JsonModel):
    name: str
    x: list[float]
    # The interquartile mean and its confidence band. NaN marks a point that has none.
    value: list[float]
    low: list[float]
    high: list[float]
    has_every_seed: list[bool]


class FigureLine(JsonModel):
    """A horizontal line: the target return, or a baseline's mean return."""

    name: str
    value: float


class FigureSpec(JsonModel):
    title: str
    # Explains the curves' statistics.
    note: str
    x_label: str
    y_label: str
    is_log: bool
    # In order of priority, if there are too many to label.
    curves: list[FigureCurve]
    target: FigureLine | None
    baselines: list[FigureLine]
    # The arms that have no curve, because they did not log the metric.
    omitted_names: list[str] = []  # noqa: RUF012


# Up to this many curves share one panel, each in its own color.
MAX_OVERLAID_CURVES = 8
# Up to this many have a panel each. With more, only the first MAX_OVERLAID_CURVES are labeled.
MAX_PANELS = 24
