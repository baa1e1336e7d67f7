"""The checks that an evaluation makes on itself, so that a weak attack isn't read as robustness."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from cabinbench.attacks.white_box.attacks import WhiteBox
from cabinbench.bench.evaluation import Bout, Evaluation, Setup
from cabinbench.bench.findings import counted
from cabinbench.bench.results import CLEAN, ClipRecord, SelfCheck
from cabinbench.bench.self_checks.claims import CLAIMS, Evidence
from cabinbench.bench.self_checks.from_records import evidence_in
from cabinbench.bench.self_checks.probing import CLIPS_PROBED, Probe, evidence_from
from cabinbench.bench.sweeping import margin_of
from cabinbench.core.clip_sets import ClipEntry
from cabinbench.core.progress import Progress
from cabinbench.core.protocols import Clip

_DETAILS_KEPT = 3


def run_self_checks(
    evaluation: Evaluation,
    records: Sequence[ClipRecord],
    entries: Mapping[str, ClipEntry],
    read: Callable[[ClipEntry], Clip],
    progress: Progress,
) -> Iterator[SelfCheck]:
    """Each claim, for each engine and defence."""

    def bout(record: ClipRecord) -> Bout:
        return Bout(entries[record.id], read(entries[record.id]))

    for setup in evaluation.setups:
        own, info = setup.own(records), setup.judge.engine.info
        clean = {record.id: record for record in own[CLEAN] if record.predicted}
        evidence = [*evidence_in(setup.attacks, own), *_carried_over(evaluation, setup)]
        repeated = [clean[name] for name in sorted(clean)[:CLIPS_PROBED]]
        evidence.append(_engine_repeats(setup, [(record, bout(record)) for record in repeated]))
        fresh = [spec for spec in setup.attacks if not evaluation.is_stored(spec)]
        held = [found for spec in fresh if (found := _nearest_held(setup, spec, own[spec]))]
        for same in progress(held, "Checking the attacks") if held else ():
            probes = [Probe(evaluation, setup.judge, bout(r), clean[r.id], r) for r in same]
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


def _nearest_held(setup: Setup, spec: str, records: Sequence[ClipRecord]) -> list[ClipRecord]:
    attack, judge = setup.attacks[spec], setup.judge
    if not isinstance(attack, WhiteBox) or not attack.budget:
        return []

    def nearness(record: ClipRecord) -> tuple[float, str]:
        goal = attack.goal(judge.rule, judge.card.labels.index(record.label))
        return margin_of(record, goal), record.id

    return sorted((r for r in records if r.status == "held"), key=nearness)[:CLIPS_PROBED]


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
