"""The page of `history`."""

from cabinbench.bench.history.measurements import SHARE
from cabinbench.bench.history.results import FigureHistory, History, SeriesHistory
from cabinbench.bench.report.page import render_page
from cabinbench.bench.report.plain_words import capitalised
from cabinbench.bench.report.plots import draw_charts
from cabinbench.bench.report.series import Chart, Line

MARK = "<title>History: cabinbench report</title>"


def headline_of(history: History) -> str:
    def names(outcome: str) -> str:
        own = list(dict.fromkeys(gate.name for gate in history.gates if gate.outcome == outcome))
        return ", ".join(own[:3]) + (f" and {len(own) - 3} more" if own[3:] else "")

    return {
        "fail": f"Failed: the latest is still worse than it has been, in {names('fail')}.",
        "inconclusive": f"Inconclusive: these results can't settle {names('inconclusive')}.",
        "pass": "Passed: nothing is worse than it has been.",
    }[history.outcome]


def render_history(history: History) -> str:
    plots = [
        draw_charts(_chart(series, figure) for figure in series.figures if figure.values)
        for series in history.series
    ]
    title = headline_of(history)
    return render_page("history.html", "History", history=history, title=title, plots=plots)


def _chart(series: SeriesHistory, figure: FigureHistory) -> Chart:
    numbers = {origin: number for number, origin in enumerate(series.origins, 1)}
    values = dict(zip(figure.origins, figure.values, strict=True))
    line = Line(
        figure.name,
        [numbers[origin] for origin in figure.origins],
        figure.values,
        marks=[(numbers[change.began], values[change.began]) for change in figure.changes],
        dashed=figure.fitted,
    )
    is_share = figure.unit == SHARE
    return Chart(
        capitalised(figure.name),
        "result",
        "share of clips" if is_share else figure.unit,
        " ".join(change.description for change in figure.changes),
        y_is_share=is_share,
        lines=[line],
    )
