"""Tables that both the page and the terminal can show."""

from dataclasses import dataclass
from typing import NamedTuple

from cabinbench.bench.runs.results import Condition, Interval, Rate
from cabinbench.core.text import percent, span


class Cell(NamedTuple):
    text: str
    aside: str = ""

    def __str__(self) -> str:
        return f"{self.text} ({self.aside})" if self.aside else self.text


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[Cell]]
    note: str = ""


def share(value: float | None, interval: Interval | None) -> Cell:
    return Cell(percent(value), span(interval))


def rate_cell(rate: Rate | None) -> Cell:
    return share(rate.rate, rate.interval) if rate else Cell("-")


def f1_cell(condition: Condition | None) -> Cell:
    return share(condition.f1_weighted, condition.f1_interval) if condition else Cell("-")


def accuracy_cell(condition: Condition) -> Cell:
    return share(condition.accuracy, condition.accuracy_interval)


def name_cell(condition: Condition) -> Cell:
    unscored = sum(condition.unscored.values())
    return Cell(condition.name, f"{unscored} unscored" if unscored else "")
