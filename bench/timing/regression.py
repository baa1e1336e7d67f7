"""Deciding if a candidate is slower or larger than its baseline. Each process is one sample."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean, median

import numpy as np
from pydantic import Field

from cabinbench.bench.stats.intervals import Floats
from cabinbench.bench.timing.budgets import gate_on
from cabinbench.bench.timing.percentiles import half_width, percentile
from cabinbench.bench.timing.results import Gate, ProcessSample, call_times
from cabinbench.core.settings import Settings

FEWEST_PROCESSES = 4
CALLS_FOR_TAIL, CALLS_A_TURN = 250, 10
TURNS_APART = 6
"""A baseline that is spared takes one turn in this many, and so makes 50 calls."""
_UNDER_P99 = 0.94  # of 50 calls, this quantile is under the true p99 over 99 times in 100
_MOST_OVER_P99 = 2  # of 1,000 calls, for a limit to be surely over their p99
_UNSEEN = 4.6  # misses that could be expected, with none seen, one time in a hundred
_PERCENT = "a percentage, such as 5"


class Margins(Settings):
    """By how much the candidate may be worse: in percent, or for shares in points."""

    median: float = Field(default=5, ge=0, description=_PERCENT)
    tail: float = Field(default=40, ge=0, description=_PERCENT)
    misses: float = Field(default=1, ge=0, description=_PERCENT)
    memory: float = Field(default=10, ge=0, description=_PERCENT)
    accuracy: float = Field(default=5, ge=0, description=_PERCENT)
    false_alarms: float = Field(default=20, ge=0, description=_PERCENT)
    """An hour, on drives."""
    delay: float = Field(default=0.5, ge=0, description="seconds, 0 or more")
    """The median time to an alarm on drives, in seconds."""


@dataclass(frozen=True)
class _Measure:
    name: str
    unit: str
    of: Callable[[ProcessSample], float | None]
    drift: float
    """The share by which the machine itself may change this figure from one day to another."""


def _median(sample: ProcessSample) -> float:
    return median(sample.calls.total)


def _tail(sample: ProcessSample) -> float | None:
    times = sample.calls.total
    return _p99(times) if len(times) >= CALLS_FOR_TAIL else None


def _p99(times: Sequence[float] | Floats) -> float:
    return float(np.quantile(times, 0.99, method="higher"))


_MEDIAN = _Measure("median", "ms", _median, 0.05)
_TAIL = _Measure("tail", "ms at p99", _tail, 0.1)
_MEMORY = _Measure("memory", "MB", lambda sample: sample.peak_memory_mb, 0.02)
# A machine's pace moves p99 and the median together, and so can hide stalls from `tail`.
_STALLS = _Measure(
    "stalls", "times the median at p99", lambda b: (_tail(b) or 0) / _median(b), 0.05
)


def gates_between(
    baseline: Sequence[ProcessSample],
    candidate: Sequence[ProcessSample],
    margins: Margins,
    *,
    paired: bool,
) -> list[Gate]:
    """Gate the median, the tail and the memory. If the samples are `paired`, each two took turns,
    so any change in the machine's pace fell on both.
    """
    gates = [
        _gate(measure, baseline, candidate, getattr(margins, measure.name), paired=paired)
        for measure in (_MEDIAN, _TAIL, _MEMORY)
    ]
    if paired and gates[1].outcome == "inconclusive":
        gates[1] = _tail_passes_early(baseline, candidate, margins.tail) or gates[1]
    if paired or gates[1].outcome != "inconclusive":
        return gates
    # A median that has surely fallen raises the ratio with no new stall.
    highest = min(0, gates[0].interval[1] if gates[0].interval else 0)
    margin = 100 * ((1 + margins.tail / 100) / (1 + highest) - 1)
    stalls = _gate(_STALLS, baseline, candidate, margin, paired=False)
    return [*gates, stalls] if stalls.outcome == "fail" else gates


def _gate(
    measure: _Measure,
    baseline: Sequence[ProcessSample],
    candidate: Sequence[ProcessSample],
    margin: float,
    *,
    paired: bool,
) -> Gate:
    sides = [[measure.of(sample) for sample in side] for side in (baseline, candidate)]
    if paired and measure is _MEDIAN:
        pairs = zip(baseline, candidate, strict=True)
        sides[1] = [_median(old) * _ratio_by_turns(old, new) for old, new in pairs]
    elif paired:
        kept = [pair for pair in zip(*sides, strict=True) if None not in pair]
        sides = [[pair[0] for pair in kept], [pair[1] for pair in kept]]
    before, after = ([math.log(value) for value in side if value] for side in sides)
    if min(len(before), len(after)) < FEWEST_PROCESSES:
        detail = "Too few processes measured it; give more --seconds."
        if measure is _MEMORY and min(len(baseline), len(candidate)) >= FEWEST_PROCESSES:
            detail = "It couldn't be measured. On a Jetson's GPU it needs TensorRT, or root."
        return Gate(name=measure.name, outcome="inconclusive", detail=detail)
    change, error = _difference(before, after, paired=paired)
    error += 0 if paired else math.log1p(measure.drift)
    value, low, high = (math.expm1(x) for x in (change, change - error, change + error))
    sizes = math.exp(fmean(before)), math.exp(fmean(after))
    return _gate_on_change(measure, sizes, value, (low, high), margin)


def _gate_on_change(
    measure: _Measure,
    sizes: tuple[float, float],
    change: float,
    bounds: tuple[float, float],
    margin: float,
) -> Gate:
    detail = (
        f"{sizes[0]:.4g} to {sizes[1]:.4g} {measure.unit}: {change:+.1%} "
        f"({bounds[0]:+.1%} to {bounds[1]:+.1%}), and {margin / 100:+.0%} is allowed."
    )
    return gate_on(measure.name, change, bounds, margin / 100, detail)


def may_pass_early(
    baseline: Sequence[ProcessSample], candidate: Sequence[ProcessSample], margin: float
) -> bool:
    """Whether the tail may yet pass on the first pairs, with few calls of the baseline."""
    over = sum(ratio > 1 + margin / 100 for ratio in _over_baseline(baseline, candidate))
    return len(baseline) < FEWEST_PROCESSES and over <= _MOST_OVER_P99


def _tail_passes_early(
    baseline: Sequence[ProcessSample], candidate: Sequence[ProcessSample], margin: float
) -> Gate | None:
    """A pass, if the candidate's p99 is surely within the margin of a time under the baseline's.

    This never fails a model, since the machine's slow spells fall mostly on the candidate.
    """
    whole = sum(_tail(sample) is not None for sample in candidate)
    if whole < FEWEST_PROCESSES or not any(map(_was_spared, baseline, candidate)):
        return None
    ratio = percentile(_over_baseline(baseline, candidate), 0.99)
    assert ratio
    old, new = (np.concatenate(call_times(side)) for side in (baseline, candidate))
    before, after = _p99(old), _p99(new)
    change = after / before - 1
    bounds = float(np.quantile(new, _UNDER_P99) / old.max()) - 1, max(change, ratio.high - 1)
    gate = _gate_on_change(_TAIL, (before, after), change, bounds, margin)
    return gate if gate.outcome == "pass" else None


def _over_baseline(
    baseline: Sequence[ProcessSample], candidate: Sequence[ProcessSample]
) -> list[float]:
    """Each call of the candidate, over a time that is under the baseline's p99. That time is its
    own pair's, so that one slow spell of the baseline can't hide stalls.
    """
    unders = [float(np.quantile(ms, _UNDER_P99, method="lower")) for ms in call_times(baseline)]
    pairs = zip(unders, call_times(candidate), strict=True)
    return [ms / under for under, times in pairs for ms in times]


def _was_spared(baseline: ProcessSample, candidate: ProcessSample) -> bool:
    return len(candidate.calls.total) > len(baseline.calls.total) + CALLS_A_TURN


def _ratio_by_turns(baseline: ProcessSample, candidate: ProcessSample) -> float:
    """Compare each turn with the other model's turn beside it: the pace changes within a second."""
    old, new = (
        [median(times[n : n + CALLS_A_TURN]) for n in range(0, len(times), CALLS_A_TURN)]
        for times in call_times([baseline, candidate])
    )
    beside = new[:: TURNS_APART if _was_spared(baseline, candidate) else 1]
    return median(after / before for before, after in zip(old, beside, strict=False))


def deadline_gate(
    baseline: Sequence[Sequence[float]],
    candidate: Sequence[Sequence[float]],
    deadline_ms: float,
    margins: Margins,
    *,
    paired: bool,
) -> Gate:
    """Gate the share of missed deadlines. Each side has a list of latencies for each sample."""
    if min(len(baseline), len(candidate)) < FEWEST_PROCESSES:
        detail = "Too little was measured; give more --seconds."
        return Gate(name="misses", outcome="inconclusive", detail=detail)
    before, after = (
        [float(np.mean(np.greater(part, deadline_ms))) for part in side]
        for side in (baseline, candidate)
    )
    change, error = _difference(before, after, paired=paired)
    under, over = (max(error, _UNSEEN / sum(map(len, side))) for side in (baseline, candidate))
    if not paired:  # only in a pair is a short baseline short by design
        under = over = max(under, over)
    low, high, limit = change - under, change + over, margins.misses / 100
    detail = (
        f"{fmean(before):.1%} to {fmean(after):.1%} missed {deadline_ms:g} ms: {100 * change:+.1f} "
        f"points ({100 * low:+.1f} to {100 * high:+.1f}), and {margins.misses:+g} is allowed."
    )
    return gate_on("misses", change, (low, high), limit, detail)


def _difference(before: list[float], after: list[float], *, paired: bool) -> tuple[float, float]:
    """The difference of the means, and the half-width of its interval. For unpaired samples that is
    Banerjee's interval, which doesn't assume equal spreads.
    """
    change = fmean(after) - fmean(before)
    if paired:
        return change, half_width(np.subtract(after, before).tolist())
    return change, math.hypot(half_width(before), half_width(after))
