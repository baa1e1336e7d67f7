"""Deciding whether the latest result of each series is worse than the series has been."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import Field

from cabinbench.bench.history.changes import SHORTEST_STEP, Trend, Values, find_trend, is_spike
from cabinbench.bench.history.measurements import SHARE, Figure, Measurement
from cabinbench.bench.history.results import (
    FigureHistory,
    FoundChange,
    History,
    Origin,
    SeriesHistory,
)
from cabinbench.bench.timing.results import Gate, GateOutcome
from cabinbench.core.errors import InputError
from cabinbench.core.settings import Settings

_PERCENT = "a percentage, such as 5"
_UNTRUSTED = {
    False: "was timed while the machine wasn't at its usual pace; bench again",
    True: "left clips unscored, made no fresh or real attempt, or failed a self-check",
}
"""Why a result's figure isn't used, by whether the figure is a share of clips."""
_LEAST_NOISE = 0.01
_ENOUGH_TO_KNOW_THE_NOISE = 8
_BLINDEST = 4  # margins: a series that could hide a larger step than this can't pass


class HistoryMargins(Settings):
    """By how much the latest level may be worse than the best: in percent, or accuracy's points."""

    median: float = Field(default=5, gt=0, description=_PERCENT)
    tail: float = Field(default=40, gt=0, description=_PERCENT)
    memory: float = Field(default=5, gt=0, description=_PERCENT)
    power: float = Field(default=5, gt=0, description=_PERCENT)
    accuracy: float = Field(default=5, gt=0, description=_PERCENT)


@dataclass(frozen=True)
class _Scale:
    """A figure on a scale where higher is worse, and a change is the same size at any level."""

    figure: Figure

    @property
    def _is_share(self) -> bool:
        return self.figure.unit == SHARE

    def of(self, values: Sequence[float]) -> Values:
        sign = 1 if self.figure.higher_is_worse else -1
        scaled: Values = sign * (np.array(values) if self._is_share else np.log(values))
        return scaled

    def back(self, scaled: Values) -> list[float]:
        signed = scaled if self.figure.higher_is_worse else -scaled
        values: list[float] = (signed if self._is_share else np.exp(signed)).tolist()
        return values

    def distance(self, percent: float) -> float:
        return percent / 100 if self._is_share else float(np.log1p(percent / 100))

    def amount(self, distance: float) -> str:
        return f"{100 * distance:.0f} points" if self._is_share else f"{np.expm1(distance):.0%}"

    def level(self, value: float) -> str:
        return f"{value:.0%}" if self._is_share else f"{value:.4g} {self.figure.unit}"

    def movement(self, before: float, after: float) -> str:
        size = "" if self._is_share else f" ({after / before - 1:+.0%})"
        return f"from {self.level(before)} to {self.level(after)}{size}"


def judge_history(
    measurements: Sequence[Measurement], margins: HistoryMargins, since: str | None = None
) -> History:
    """`since` names the result from which on the levels count, to accept an earlier slowdown."""
    by_series = defaultdict(list)
    for measurement in measurements[_index_of(since, measurements) :]:
        by_series[measurement.series].append(measurement)
    return History([_judge_series(name, own, margins) for name, own in by_series.items()])


def _index_of(name: str | None, measurements: Sequence[Measurement]) -> int:
    if name is None:
        return 0
    for index, measurement in enumerate(measurements):
        origin = measurement.origin
        is_commit = len(name) >= 7 and (origin.commit or "").startswith(name)
        if is_commit or name in (origin.label, origin.path):
            return index
    raise InputError(f"--since {name}: no result has that label, commit or path")


def _judge_series(
    name: str, measurements: Sequence[Measurement], margins: HistoryMargins
) -> SeriesHistory:
    figures = []
    for figure in dict.fromkeys(figure for each in measurements for figure in each.figures):
        known = {m.origin: v for m in measurements if (v := m.figures.get(figure)) is not None}
        latest = measurements[-1]
        if known:
            judged = _judge_figure(_Scale(figure), known, getattr(margins, figure.margin))
        else:
            gate = Gate(name=figure.name, outcome="pass", detail="No result has it.")
            judged = FigureHistory(figure.name, figure.unit, [], [], [], [], gate)
        if judged.gate.outcome == "pass" and latest.origin not in known:
            why = _UNTRUSTED[figure.unit == SHARE] if figure in latest.figures else "lacks it"
            judged.gate.make_inconclusive(f"But the latest result, {latest.origin}, {why}.")
        figures.append(judged)
    return SeriesHistory(name, [measurement.origin for measurement in measurements], figures)


def _judge_figure(scale: _Scale, known: dict[Origin, float], percent: float) -> FigureHistory:
    origins, values, margin = list(known), list(known.values()), scale.distance(percent)
    scaled = scale.of(values)
    trend = find_trend(scaled, min(_LEAST_NOISE, margin / 5))
    fitted = scale.back(trend.fitted)
    # The last of the best, so that what was mended isn't blamed.
    best = int(np.flatnonzero(trend.fitted <= trend.fitted.min() + 1e-9)[-1])
    is_worse = trend.fitted[-1] - trend.fitted[best] > margin
    changes, causes = [], []
    for change in trend.changes:
        (kind, index), end = change, trend.end_of(change)
        before, after = fitted[index - 1], fitted[end]
        how = "stepped" if kind == "step" else f"crept over {end - index + 1} results"
        where = "at" if kind == "step" else "from about"
        words = f"It {how} {scale.movement(before, after)}, {where} {origins[index]}."
        size = trend.fitted[end] - trend.fitted[index - 1]
        is_cause = is_worse and index > best and size > 0
        if is_cause or abs(size) > margin:
            changes.append(FoundChange(kind, origins[index], before, after, words))
        causes += [words] if is_cause else []
    outcome, detail = ("fail", " ".join(causes))
    if not is_worse:
        outcome, detail = _judge_without_a_change(scale, scaled, trend, margin)
    gate = Gate.model_validate(
        {"name": scale.figure.name, "outcome": outcome, "detail": detail, "value": values[-1]}
    )
    name, unit = scale.figure.name, scale.figure.unit
    return FigureHistory(name, unit, origins, values, fitted, changes, gate)


def _judge_without_a_change(
    scale: _Scale, scaled: Values, trend: Trend, margin: float
) -> tuple[GateOutcome, str]:
    """Finding no change is a pass only if a change would have been found."""
    latest = scale.level(scale.back(scaled)[-1])
    if len(scaled) == 1:
        return "inconclusive", f"It is {latest}, with no earlier result to compare it with."
    is_short = len(scaled) < _ENOUGH_TO_KNOW_THE_NOISE
    excess = scaled[-1] - (scaled if is_short else trend.fitted).min()
    if excess > margin and (is_short or is_spike(scaled[-1] - trend.fitted[-1], trend)):
        return "inconclusive", (
            f"The latest, {latest}, is {scale.amount(excess)} worse than before. "
            "More results will tell whether that is a step or noise."
        )
    if is_short:
        return "pass", f"The latest, {latest}, is within {scale.amount(margin)} of the best."
    lost = trend.fitted[-1] - scaled[0]
    if lost > margin and is_spike(trend.fitted[0] - scaled[0], trend):
        return "inconclusive", (
            f"The level is {scale.amount(lost)} worse than the first result, which may have been "
            "noise. To start later, give --since."
        )
    if (hidden := trend.smallest_visible_step(len(scaled) / 2)) > _BLINDEST * margin:
        return "inconclusive", (
            f"The results vary so much that a step of {scale.amount(hidden)} could go unseen."
        )
    recent = trend.smallest_visible_step(SHORTEST_STEP)
    unseen = f" A very recent step of {scale.amount(recent)} could be unseen as yet."
    return "pass", (
        f"The latest is {latest}, and the level is within {scale.amount(margin)} of its best."
        + (unseen if recent > margin else "")
    )
