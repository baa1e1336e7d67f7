"""The clean clips whose verdict differs between precisions."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from cabinbench.bench.evaluation.setups import Setup
from cabinbench.bench.evaluation.worst_clips import naming
from cabinbench.bench.runs.notable_clips import Effect, Flip
from cabinbench.bench.runs.records import ClipRecord
from cabinbench.bench.runs.results import CLEAN

SOURCE = "the PyTorch model"


def precision_flips(
    setups: Sequence[tuple[Setup, Mapping[str, Sequence[ClipRecord]]]],
) -> list[Flip]:
    """Each engine against the first, which is the most precise, and that one against its source.

    Each setup comes with its records by condition. Those behind a defence are left out.
    """
    flips: list[Flip] = []
    references: dict[str | None, Sequence[ClipRecord]] = {}
    for setup, records in setups:
        if setup.engine.defence is None:
            clean = records[CLEAN]
            reference = references.setdefault(setup.alarm, clean)
            pairs = (
                _with_source(setup, clean)
                if reference is clean
                else zip(reference, clean, strict=True)
            )
            flips += (
                _flip(before, after, setup.engine.card.alarm)
                for before, after in pairs
                if before.predicted and after.predicted and before.predicted != after.predicted
            )
    return flips


def _with_source(
    setup: Setup, clean: Sequence[ClipRecord]
) -> Iterator[tuple[ClipRecord, ClipRecord]]:
    """Each record as the source model would have it, and as it is. Of a long video, the source
    has seen only the window that decided it.
    """
    rule = setup.engine.rule
    for record in (record for record in clean if record.source_logits):
        logits = np.array(record.source_logits, np.float32)
        answer = {
            "engine": SOURCE,
            "predicted": rule.name_of(rule.verdict(logits)),
            "alarm_probability": rule.alarm_probability(logits),
        }
        yield record.model_copy(update=answer), record


def _flip(before: ClipRecord, after: ClipRecord, alarm: object) -> Flip:
    # A long video's window is the one that alarmed, on whichever engine it did.
    shown = before if before.predicted == alarm else after
    return Flip(
        **naming(shown),
        engine=after.engine,
        reference=before.engine,
        before=str(before.predicted),
        after=str(after.predicted),
        probability_before=before.alarm_probability,
        probability_after=after.alarm_probability,
        effect=_effect(before, after, alarm),
    )


def _effect(before: ClipRecord, after: ClipRecord, alarm: object) -> Effect:
    if after.predicted == after.label:
        return "now right"
    if after.predicted == alarm:
        return "false alarm"
    if before.predicted != before.label:
        return "wrong either way"
    return "missed alarm" if after.label == alarm else "now wrong"
