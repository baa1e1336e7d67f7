"""Deciding if a candidate is slower or larger than its baseline. Each process is one sample."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean, median

import numpy as np
from pydantic import Field

from cabinbench.bench.timing.budgets import gate_on
from cabinbench.bench.timing.percentiles import half_width
from cabinbench.bench.timing.results import Gate, ProcessSample
from cabinbench.core.settings import Settings

FEWEST_PROCESSES = 4
CALLS_FOR_TAIL, CALLS_A_TURN = 250, 10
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
    if len(times) < CALLS_FOR_TAIL:
        return None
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
    limit = margin / 100
    sizes = f"{math.exp(fmean(before)):.4g} to {math.exp(fmean(after)):.4g} {measure.unit}"
    detail = f"{sizes}: {value:+.1%} ({low:+.1%} to {high:+.1%}), and {limit:+.0%} is allowed."
    return gate_on(measure.name, value, (low, high), limit, detail)


def _ratio_by_turns(baseline: ProcessSample, candidate: ProcessSample) -> float:
    """Compare each turn with the other model's turn beside it: the pace changes within a second."""
    old, new = baseline.calls.total, candidate.calls.total
    turns = (slice(n, n + CALLS_A_TURN) for n in range(0, min(len(old), len(new)), CALLS_A_TURN))
    return median(median(new[turn]) / median(old[turn]) for turn in turns)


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
    error = max(error, _UNSEEN / min(sum(map(len, side)) for side in (baseline, candidate)))
    low, high, limit = change - error, change + error, margins.misses / 100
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
