"""How often `history` is right, on real results with planted changes. Keep the machine idle.

python -m benchmarks.history bundle FOLDER [--results 60]

The results are kept in FOLDER, so a second call measures only those that are missing.
"""

import argparse
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from cabinbench import workflows
from cabinbench.bench.history.judging import HistoryMargins, judge_history
from cabinbench.bench.history.measurements import MEDIAN, TAIL, Measurement, read_measurements

LENGTH, TRIALS, STEP, CREEP = 30, 500, 1.10, 1.01
EARLIEST, LATEST = 5, LENGTH - 5  # where a step may begin
Slowdown = Callable[[int], float]


def slowed(series: Sequence[Measurement], slowdown: Slowdown) -> Iterator[Measurement]:
    for place, measured in enumerate(series):
        figures = {
            figure: value and value * (slowdown(place) if figure in (MEDIAN, TAIL) else 1)
            for figure, value in measured.figures.items()
        }
        yield replace(measured, figures=figures)


def tally(all_series: Sequence[Sequence[Measurement]], rng: np.random.Generator) -> Counter[str]:
    counts: Counter[str] = Counter()
    for series in all_series:
        start = int(rng.integers(EARLIEST, LATEST + 1))
        slowdowns: dict[str, Slowdown] = {
            "flat": lambda place: 1,
            "step": lambda place, start=start: STEP if place >= start else 1,
            "creep": lambda place: CREEP**place,
        }
        for name, slowdown in slowdowns.items():
            found = judge_history(list(slowed(series, slowdown)), HistoryMargins())
            counts[f"{name}: {found.outcome}"] += 1
            near = [each.origin for each in series[start:] if each.figures[MEDIAN]][:1]
            named = any(change.began in near for change in found.series[0].figures[0].changes)
            counts["step: named the first usable result after it"] += name == "step" and named
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--results", type=int, default=2 * LENGTH)
    arguments = parser.parse_args()
    for number in range(arguments.results):
        if not (file := arguments.folder / f"{number:03}.json").exists():
            workflows.bench(arguments.model, out=file, scenarios="single", seconds=10)
    real, rng = read_measurements([arguments.folder]), np.random.default_rng(0)
    medians = [median for measured in real if (median := measured.figures[MEDIAN])]
    spread = np.std(np.log(medians))
    print(f"{len(medians)} of {len(real)} results at the usual pace; medians vary by {spread:.1%}")
    orders = {
        "in the order measured": [real[at : at + LENGTH] for at in range(len(real) - LENGTH + 1)],
        "drawn at random": [
            [real[at] for at in rng.permutation(len(real))[:LENGTH]] for _ in range(TRIALS)
        ],
    }
    for order, all_series in orders.items():
        print(f"{len(all_series)} series of {LENGTH}, {order}")
        for name, count in sorted(tally(all_series, rng).items()):
            print(f"  {name}: {count}")


if __name__ == "__main__":
    main()
