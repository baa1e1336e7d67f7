"""The checks that an evaluation makes on itself, so that a weak attack isn't read as robustness.

An attack's access and threat model decide which checks it gets, so a user's own gets them too.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from cabinbench.attacks.budget import PixelBudget
from cabinbench.bench.evaluation import judge
from cabinbench.bench.evaluation.evaluator import Evaluator
from cabinbench.bench.evaluation.executors import Judging
from cabinbench.bench.evaluation.outcomes import CleanClip
from cabinbench.bench.evaluation.self_checks import probing
from cabinbench.bench.evaluation.self_checks.claims import CLAIMS, Evidence
from cabinbench.bench.evaluation.self_checks.from_records import evidence_in
from cabinbench.bench.evaluation.setups import Setup
from cabinbench.bench.runs.records import ClipRecord
from cabinbench.bench.runs.results import CLEAN, SelfCheck
from cabinbench.core.progress import Progress
from cabinbench.core.text import counted

Reader = Callable[[ClipRecord], CleanClip]
_DETAILS_KEPT = 3


def run_self_checks(
    evaluator: Evaluator,
    records: Sequence[ClipRecord],
    read: Reader,
    judging: Judging,
    progress: Progress,
) -> Iterator[SelfCheck]:
    """Check each claim, for each engine and defence."""
    for number, setup in enumerate(evaluator.setups):
        own, engine = setup.by_condition(records), setup.engine
        clean = {record.id: record for record in own[CLEAN] if record.predicted}
        evidence = [
            *evidence_in(setup.attacks, own, engine.card.clip),
            *_carried_over(evaluator, setup),
            _engine_repeats(setup, [clean[n] for n in sorted(clean)[: probing.CLIPS_PROBED]], read),
        ]
        probed = [spec for spec in setup.attacks if _is_probed(evaluator, setup, spec)]
        for spec in progress(probed, "Checking the attacks") if probed else ():
            probes = []
            for held in probing.nearest_held(setup, spec, own[spec]):
                attack = probing.as_tried_on(held, setup.attacks[spec])
                before = clean[held.id].window_at(held.start)
                assert before is not None
                probes.append(probing.Probe(evaluator, number, read(held), attack, before, held))
            evidence += probing.evidence_from(spec, probes, judging)
        for name, claim in CLAIMS.items():
            found = [item for item in evidence if item.check == name]
            against = [item for item in found if item.against]
            yield SelfCheck(
                name=name,
                claim=claim,
                engine=engine.info.name,
                defence=engine.info.defence,
                alarm=setup.alarm,
                outcome="fired" if against else "passed" if found else "not_needed",
                detail=" ".join(item.detail for item in (against or found)[:_DETAILS_KEPT]),
            )


def _is_probed(evaluator: Evaluator, setup: Setup, spec: str) -> bool:
    attack = setup.attacks[spec]
    threat = attack.threat(setup.engine.card.clip)
    is_empty = isinstance(threat, PixelBudget) and not threat.eps
    return attack.access == "white-box" and not (is_empty or evaluator.is_saved(spec))


def _engine_repeats(setup: Setup, records: Sequence[ClipRecord], read: Reader) -> Evidence:
    differing = 0
    for first in records:
        clip = read(first)
        again = judge.judge_clean(setup.engine, clip.frames, clip.label).logits
        differing += not (again and np.allclose(again, first.logits or 0, rtol=1e-3, atol=1e-3))
    clips = counted(len(records), "clean clip")
    return Evidence(
        "repeats", differing > 0, f"The engine changed its answer on {differing} of {clips}."
    )


def _carried_over(evaluator: Evaluator, setup: Setup) -> Iterator[Evidence]:
    """Saved clips are no better than the attack that made them."""
    for check in evaluator.saved.results.fired_checks if evaluator.saved else ():
        is_own = check.defence in (None, setup.engine.info.defence) and check.alarm == setup.alarm
        if check.name != "transfer" and is_own:
            yield Evidence(check.name, True, f"In the earlier run: {check.detail}")
