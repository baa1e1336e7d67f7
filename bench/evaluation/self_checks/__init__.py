"""The checks that an evaluation makes on itself, so that a weak attack isn't read as robustness."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from cabinbench.attacks.base import Attack
from cabinbench.attacks.white_box.attacks import WhiteBox
from cabinbench.bench.evaluation.evaluator import Bout, Evaluation, Setup
from cabinbench.bench.evaluation.self_checks.claims import CLAIMS, Evidence
from cabinbench.bench.evaluation.self_checks.from_records import evidence_in
from cabinbench.bench.evaluation.self_checks.probing import (
    CLIPS_PROBED,
    Probe,
    evidence_from,
    nearest_held,
)
from cabinbench.bench.runs.results import CLEAN, ClipRecord, SelfCheck
from cabinbench.core.progress import Progress
from cabinbench.core.text import counted

_DETAILS_KEPT = 3


def run_self_checks(
    evaluation: Evaluation,
    records: Sequence[ClipRecord],
    bout: Callable[[ClipRecord], Bout],
    progress: Progress,
) -> Iterator[SelfCheck]:
    """Each claim, for each engine and defence."""
    for setup in evaluation.setups:
        own, info = setup.own(records), setup.judge.engine.info
        clean = {record.id: record for record in own[CLEAN] if record.predicted}
        evidence = [*evidence_in(setup.attacks, own), *_carried_over(evaluation, setup)]
        repeated = [clean[name] for name in sorted(clean)[:CLIPS_PROBED]]
        evidence.append(_engine_repeats(setup, [(record, bout(record)) for record in repeated]))
        fresh = [spec for spec in setup.attacks if not evaluation.is_stored(spec)]
        probed = [spec for spec in fresh if _has_rivals(setup.attacks[spec])]
        held = [found for spec in probed if (found := nearest_held(setup, spec, own[spec]))]
        for same in progress(held, "Checking the attacks") if held else ():
            probes = [
                Probe(evaluation, setup.judge, bout(r), clean[r.id].window_at(r.start) or r, r)
                for r in same
            ]
            evidence += evidence_from(probes)
        for name, claim in CLAIMS.items():
            found_for = [item for item in evidence if item.check == name]
            against = [item for item in found_for if item.against]
            yield SelfCheck(
                name=name,
                claim=claim,
                engine=info.name,
                defence=info.defence,
                outcome="fired" if against else "passed" if found_for else "not_needed",
                detail=" ".join(item.detail for item in (against or found_for)[:_DETAILS_KEPT]),
            )


def _has_rivals(attack: Attack) -> bool:
    return isinstance(attack, WhiteBox) and bool(attack.budget)


def _engine_repeats(setup: Setup, clips: Sequence[tuple[ClipRecord, Bout]]) -> Evidence:
    differing = 0
    for first, bout in clips:
        again = setup.judge.clean(bout.entry, bout.clip).logits
        differing += not (again and np.allclose(again, first.logits or 0, rtol=1e-3, atol=1e-3))
    detail = f"The engine changed its answer on {differing} of {counted(len(clips), 'clean clip')}."
    return Evidence("repeats", differing > 0, detail)


def _carried_over(evaluation: Evaluation, setup: Setup) -> Iterator[Evidence]:
    """Saved clips are no better than the attack that made them."""
    for check in evaluation.stored.results.fired_checks if evaluation.stored else ():
        if check.name != "transfer" and check.defence in (None, setup.judge.engine.info.defence):
            yield Evidence(check.name, True, f"In the earlier run: {check.detail}")
