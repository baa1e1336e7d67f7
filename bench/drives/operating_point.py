"""Choosing a threshold, and how many windows in a row, on some drives to be tried on the others."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from cabinbench.bench.drives.curves import THRESHOLDS, Sweep
from cabinbench.bench.drives.fleet import Fleet
from cabinbench.bench.streams.matching import AlarmMatcher
from cabinbench.core.errors import InputError
from cabinbench.core.hashes import hash_json

MOST_IN_A_ROW = 5


class Rule(NamedTuple):
    threshold: float | None
    windows_in_a_row: int


class Halves(NamedTuple):
    """Two sets of groups, with none in common."""

    choosing: list[str]
    reporting: list[str]


def divide(fleet: Fleet, alarm: str, seed: int) -> Halves:
    """The split `test` is reported on, if the list has it and others. Otherwise half of the
    groups with incidents are, and half of those without. The model does too well on the split
    `train`, so that is used only for want of others.
    """
    has_incident: dict[str, bool] = {}
    splits: dict[str, set[str]] = {}
    for drive in fleet.drives:
        for part, incidents in zip(drive.parts, drive.incidents[alarm], strict=True):
            group = part.group or drive.name
            has_incident[group] = has_incident.get(group, False) or bool(incidents)
            splits.setdefault(group, set()).update(drive.splits if fleet.is_list else ())
    tested = [group for group in splits if any("test" in name for name in splits[group])]
    others = [group for group in splits if group not in tested]
    trained = [group for group in others if any("train" in name for name in splits[group])]
    unseen = [group for group in others if group not in trained]
    if tested and others:
        halves = Halves(unseen or trained, tested)
    elif trained and len(unseen) == 1:
        halves = Halves(trained, unseen)
    else:
        order = sorted(unseen or splits, key=lambda g: (not has_incident[g], hash_json([seed, g])))
        halves = Halves(sorted(order[::2]), sorted(order[1::2]))
    if not halves.reporting:
        raise InputError(
            "--max-false-alarms chooses on some drives and reports on others; give a list with "
            "two or more groups of drives"
        )
    if not any(has_incident[group] for group in halves.choosing):
        raise InputError(f"--max-false-alarms needs incidents of {alarm} to choose on; list some")
    return halves


def choose_rule(matchers: Iterable[AlarmMatcher], limit: float, shipped_in_a_row: int) -> Rule:
    """Of the rules that keep to the limit: the fewest misses, then false alarms, then windows.

    Where a range of thresholds does as well, its middle in log-odds leaves most room either way.
    """
    sweeps = [Sweep(n) for n in sorted({*range(1, MOST_IN_A_ROW + 1), shipped_in_a_row})]
    for matcher in matchers:
        for sweep in sweeps:
            sweep.add(matcher)
    found = []
    for sweep in sweeps:
        allowed = np.flatnonzero(sweep.keeps_to(limit))
        if not (allowed.size and sweep.has_quiet_time):
            continue
        errors = list(zip(sweep.missed[allowed], sweep.false_alarms[allowed], strict=True))
        fewest = min(errors)
        best = THRESHOLDS[allowed[[each == fewest for each in errors]]]
        log_odds = np.log(best / (1 - best))
        middle = best[np.abs(log_odds - (log_odds[0] + log_odds[-1]) / 2).argmin()]
        if fewest[0] < sweep.incidents:  # an alarm that never sounds keeps to any limit
            found.append((fewest, sweep.in_a_row, float(middle)))
    if not found:
        return Rule(None, shipped_in_a_row)
    _, in_a_row, threshold = min(found)
    return Rule(threshold, in_a_row)
