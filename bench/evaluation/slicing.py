"""A run's figures for each slice of its clips, and the slices that are weaker than the rest."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from cabinbench.bench.evaluation.setups import Setup
from cabinbench.bench.runs.records import ClipRecord
from cabinbench.bench.runs.results import CLEAN, WORST_CASE, Slice, WeakSlice
from cabinbench.bench.stats.metrics import figures_of, rate_of, worst_for_each_clip
from cabinbench.bench.stats.slices import Contrast, clearly_worse, slices_of

Records = Sequence[ClipRecord]


def sliced(setup: Setup, name: str, records: Records, columns: Sequence[str]) -> list[Slice]:
    """The figures of one condition. For the worst case, `records` has each clip's worst."""
    card, attack = setup.engine.card, setup.attacks.get(name)
    return [
        Slice(name=name, column=column, value=value, **figures_of(own, card, attack))
        for column in columns
        for value, own in slices_of(records, column).items()
    ]


def weak_slices(
    setups: Sequence[tuple[Setup, Mapping[str, Records]]], columns: Sequence[str]
) -> list[WeakSlice]:
    """The slices that are clearly worse than the rest, clean or under each clip's worst attack.

    Each setup comes with its records by condition.
    """
    tests = [test for setup in setups for test in _contrasts(*setup, columns)]
    weak = []
    for index in clearly_worse([contrast for contrast, _, _ in tests]):
        (is_wrong, is_inside, _), records, names = tests[index]
        groups = np.array([record.group for record in records])
        rate, rest = (
            rate_of(is_wrong[s].tolist(), groups[s].tolist()) for s in (is_inside, ~is_inside)
        )
        assert rate and rest
        on = records[0].key._asdict() | names
        weak.append(WeakSlice(**on, rate=rate, rest=rest))
    return weak


def _contrasts(
    setup: Setup, by_condition: Mapping[str, Records], columns: Sequence[str]
) -> Iterator[tuple[Contrast, Records, dict[str, str]]]:
    card, conditions = setup.engine.card, {CLEAN: by_condition[CLEAN]}
    if attacked := [record for spec in setup.attacks for record in by_condition[spec]]:
        name = WORST_CASE if len(setup.attacks) > 1 else attacked[0].condition
        conditions[name] = worst_for_each_clip(attacked, card)
    for condition, records in conditions.items():
        for figure, (counted, is_wrong) in _errors(records, card.alarm).items():
            source = np.unique([record.group for record in counted], return_inverse=True)[1]
            for column in columns:
                for value, own in slices_of(counted, column).items():
                    ids = {record.id for record in own}
                    is_inside = np.array([record.id in ids for record in counted])
                    names = {
                        "condition": condition,
                        "figure": figure,
                        "column": column,
                        "value": value,
                    }
                    yield Contrast(np.array(is_wrong), is_inside, source), counted, names


def _errors(records: Records, alarm: object) -> dict[str, tuple[Records, list[bool]]]:
    """For each figure, the clips that it counts and which of them are errors.

    Misses and false alarms are apart, or a slice would look weak only for having more incidents.
    """
    scored = [record for record in records if record.predicted]
    if alarm is None:
        return {"errors": (scored, [record.predicted != record.label for record in scored])}
    alarming, quiet = ([r for r in scored if (r.label == alarm) == side] for side in (True, False))
    return {
        "missed alarms": (alarming, [record.predicted != alarm for record in alarming]),
        "false alarms": (quiet, [record.predicted == alarm for record in quiet]),
    }
