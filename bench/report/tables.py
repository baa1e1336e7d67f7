"""Tables that both the page and the terminal can show."""

from dataclasses import dataclass, field
from typing import NamedTuple

from cabinbench.bench.runs.results import Condition, Interval, Rate
from cabinbench.core.text import percent, span


class Cell(NamedTuple):
    """A figure or a name, with an aside in small print, such as the figure's interval."""

    text: str
    aside: str = ""

    def __str__(self) -> str:
        return f"{self.text} ({self.aside})" if self.aside else self.text


@dataclass
class ReportTable:
    """A titled table, with a note to show below it."""

    title: str
    header: list[str]
    note: str = ""
    rows: list[list[Cell]] = field(default_factory=list)

    def add_row(self, *cells: Cell | str) -> None:
        self.rows.append([Cell(cell) if isinstance(cell, str) else cell for cell in cells])


def percent_cell(value: float | None, interval: Interval | None) -> Cell:
    return Cell(percent(value), span(interval))


def rate_cell(rate: Rate | None) -> Cell:
    return percent_cell(rate.rate, rate.interval) if rate else Cell("-")


def f1_cell(condition: Condition) -> Cell:
    return percent_cell(condition.f1_weighted, condition.f1_interval)


def accuracy_cell(condition: Condition) -> Cell:
    return percent_cell(condition.accuracy, condition.accuracy_interval)


def name_cell(condition: Condition) -> Cell:
    """The condition's name, and how many clips went unscored under it, if any did."""
    unscored = sum(condition.unscored.values())
    return Cell(condition.name, f"{unscored} unscored" if unscored else "")
