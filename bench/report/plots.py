"""Drawing a chart as SVG. The page adds the legend, so that users' names stay escaped text."""

import io
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from cabinbench.bench.evaluation.pictures import data_url
from cabinbench.bench.report.series import Chart, Line

_COLOURS = (
    "#2358a8",
    "#d55e00",
    "#009e73",
    "#cc79a7",
    "#e69f00",
    "#56b4e9",
    "#1c2330",
    "#7b3fa0",
    "#8c6d31",
    "#8a8f99",
)
_MOST_BANDS = 3


class Plot(NamedTuple):
    """A chart that has been drawn. `image` is a data URL."""

    chart: Chart
    image: str
    legend: list[tuple[str, str]]
    """Each line's colour and name."""
    has_bands: bool


def draw_charts(charts: Iterable[Chart]) -> list[Plot]:
    """Draw the charts. One with more lines than there are colours becomes several plots."""
    plots = []
    for chart in charts:
        for first in range(0, len(chart.lines), len(_COLOURS)):
            plots.append(_draw(chart, chart.lines[first : first + len(_COLOURS)]))
    return plots


def _draw(chart: Chart, lines: Sequence[Line]) -> Plot:
    from matplotlib import rc_context
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator, MaxNLocator, PercentFormatter

    figure = Figure((5, 3.2))
    axes = figure.add_axes((0.14, 0.15, 0.82, 0.82))
    has_bands = 0 < sum(bool(line.band) for line in lines) <= _MOST_BANDS
    drawstyle = "steps-post" if chart.style == "steps" else "default"
    marker = "." if chart.style == "points" else ""
    legend = []
    for colour, line in zip(_COLOURS, lines, strict=False):
        legend.append((colour, line.name))
        axes.plot(line.x, line.y, color=colour, drawstyle=drawstyle, marker=marker)
        if line.dashed:
            axes.plot(line.x, line.dashed, color=colour, linestyle="--", linewidth=1)
        for x, y in line.marks:
            axes.plot(x, y, "o", color=colour, fillstyle="none", markersize=10, clip_on=False)
        if has_bands and line.band:
            low, high = zip(*line.band, strict=True)
            axes.fill_between(line.x, low, high, color=colour, alpha=0.1, linewidth=0)
    axes.set(xlabel=chart.x_label, ylabel=chart.y_label)
    if chart.y_is_share:
        axes.set_ylim(-0.02, 1.02)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    if chart.log_x:
        axes.set_xscale("log")
        left, right = axes.get_xlim()
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if right < 300 * left else (1,)))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter("")
    elif chart.x_ticks:
        axes.set_xticks(range(len(chart.x_ticks)), chart.x_ticks)
    elif chart.x_is_share:
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    elif all(float(x).is_integer() for line in lines for x in line.x):
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.grid(color="#dde1e8", linewidth=0.6)
    axes.spines[["top", "right"]].set_visible(False)
    file = io.BytesIO()
    with rc_context({"svg.hashsalt": "", "svg.fonttype": "none"}):  # the same bytes each time
        figure.savefig(file, format="svg", metadata={"Date": None})
    return Plot(chart, data_url("svg+xml", file.getvalue()), legend, has_bands)
