"""Drawing a chart. Its legend is the page's, where names stay text."""

import io
from dataclasses import dataclass, replace

from cabinbench.bench.evaluation.pictures import data_url
from cabinbench.bench.report.series import Chart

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


@dataclass(frozen=True)
class Plot:
    chart: Chart
    image: str
    legend: list[tuple[str, str]]
    """Each line's colour and name."""
    has_bands: bool


def plots_of(chart: Chart) -> list[Plot]:
    """As many as it takes for each line to have a colour of its own."""
    most = len(_COLOURS)
    return [
        _plot(replace(chart, lines=chart.lines[at : at + most]))
        for at in range(0, len(chart.lines), most)
    ]


def _plot(chart: Chart) -> Plot:
    from matplotlib import rc_context
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogFormatter, MaxNLocator, PercentFormatter

    figure = Figure((5, 3.2))
    axes = figure.add_axes((0.14, 0.15, 0.82, 0.82))
    coloured = list(zip(_COLOURS, chart.lines, strict=False))
    has_bands = 0 < sum(bool(line.band) for line in chart.lines) <= _MOST_BANDS
    for colour, line in coloured:
        style = "steps-post" if chart.shape == "steps" else "default"
        axes.plot(
            line.x, line.y, color=colour, drawstyle=style, marker="." * (chart.shape == "points")
        )
        if has_bands and line.band:
            low, high = zip(*line.band, strict=True)
            axes.fill_between(line.x, low, high, color=colour, alpha=0.1, linewidth=0)
    axes.set(xlabel=chart.x_label, ylabel=chart.y_label)
    if chart.of_shares:
        axes.set_ylim(-0.02, 1.02)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    if chart.log_x:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter(LogFormatter())
        axes.xaxis.set_minor_formatter(LogFormatter())
    elif chart.shape == "line":
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    else:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.grid(color="#dde1e8", linewidth=0.6)
    axes.spines[["top", "right"]].set_visible(False)
    file = io.BytesIO()
    with rc_context({"svg.hashsalt": "", "svg.fonttype": "none"}):  # the same bytes each time
        figure.savefig(file, format="svg", metadata={"Date": None})
    legend = [(colour, line.name) for colour, line in coloured]
    return Plot(chart, data_url("svg+xml", file.getvalue()), legend, has_bands)
