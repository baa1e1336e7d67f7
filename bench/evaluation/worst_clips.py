"""The clips that are most confidently wrong, and those that are most easily fooled."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from cabinbench.attacks.budget import PixelBudget
from cabinbench.bench.evaluation.setups import Setup
from cabinbench.bench.runs.notable_clips import FooledClip, NotableClip, WorstClips, WrongClip
from cabinbench.bench.runs.records import ClipRecord
from cabinbench.bench.runs.results import CLEAN

CLIPS_SHOWN = 6
"""Of each kind, for each alarm."""

Records = Sequence[ClipRecord]
Notable = TypeVar("Notable", bound=NotableClip)


def worst_clips(setups: Sequence[tuple[Setup, Mapping[str, Records]]]) -> WorstClips:
    """Each setup comes with its records by condition. A clip is listed on its worst setup."""
    wrong = [clip for setup, records in setups for clip in _wrong(setup, records[CLEAN])]
    fooled = [clip for setup, records in setups for clip in _fooled(setup, records)]
    wrong.sort(key=lambda clip: (-clip.margin, clip.id))
    fooled.sort(key=_effort)
    alarms = list(dict.fromkeys(setup.alarm for setup, _ in setups))
    return WorstClips(wrong=_first_few(wrong, alarms), fooled=_first_few(fooled, alarms))


def naming(record: ClipRecord) -> dict[str, Any]:
    """The fields that every `NotableClip` has."""
    return {key: getattr(record, key) for key in NotableClip.model_fields}


def _effort(clip: FooledClip) -> tuple[float, float, float, float, str]:
    """Attacks' costs don't compare, so first comes how many of them fooled it."""
    eps, queries = (math.inf if n is None else n for n in (clip.smallest_eps, clip.fewest_queries))
    return -len(clip.fooled_by) / clip.attacks_tried, eps, queries, clip.margin, clip.id


def _first_few(clips: Sequence[Notable], alarms: Sequence[str | None]) -> list[Notable]:
    kept: dict[str | None, dict[str, Notable]] = {alarm: {} for alarm in alarms}
    for clip in clips:
        if len(kept[clip.alarm]) < CLIPS_SHOWN:
            kept[clip.alarm].setdefault(clip.id, clip)
    return [clip for own in kept.values() for clip in own.values()]


def _margin(setup: Setup, clean: ClipRecord) -> float:
    rule = setup.engine.rule
    return rule.margin(np.array(clean.logits, np.float32), rule.names.index(clean.label))


def _wrong(setup: Setup, clean: Records) -> Iterator[WrongClip]:
    for record in (record for record in clean if record.status == "wrong"):
        yield WrongClip(
            **naming(record),
            engine=record.key._replace(alarm=None).setup,
            predicted=str(record.predicted),
            alarm_probability=record.alarm_probability,
            margin=-_margin(setup, record),
        )


def _fooled(setup: Setup, records: Mapping[str, Records]) -> Iterator[FooledClip]:
    tried = defaultdict(list)
    for record in (record for spec in setup.attacks for record in records[spec]):
        if record.status in ("held", "fooled"):
            tried[record.id].append(record)
    for clean in records[CLEAN]:
        if fooled := [record for record in tried[clean.id] if record.status == "fooled"]:
            budgets = [eps for record in fooled if (eps := _linf_budget(setup, record)) is not None]
            yield FooledClip(
                **naming(clean) | {"start": fooled[0].start},
                engine=clean.key._replace(alarm=None).setup,
                fooled_by=[record.condition for record in fooled],
                attacks_tried=len(tried[clean.id]),
                smallest_eps=min(budgets, default=None),
                fewest_queries=min((r.queries for r in fooled if r.queries), default=None),
                margin=_margin(setup, clean),
            )


def _linf_budget(setup: Setup, fooled: ClipRecord) -> float | None:
    threat = setup.attacks[fooled.condition].threat(setup.engine.card.clip)
    if not (isinstance(threat, PixelBudget) and threat.norm == "linf"):
        return None
    return threat.eps if fooled.smallest_eps is None else fooled.smallest_eps
