import numpy as np
import pytest

from cabinbench.attacks.base import Proposal
from cabinbench.attacks.bsc.comments import Placement
from cabinbench.attacks.noise import Noise
from cabinbench.attacks.specs import parse_attack
from cabinbench.bench.evaluation.evaluator import Evaluator
from cabinbench.bench.evaluation.judge import judge_proposal
from cabinbench.bench.evaluation.outcomes import CleanClip
from cabinbench.core.errors import AttackError
from cabinbench.engines.engine import Engine
from cabinbench.engines.queries import QueryCounter
from tests.support import CARD, SHAPE, FunctionEngine, grey

BSC = parse_attack("bsc:comments=2,size=6,queries=30")


def attempted(backend, attack):
    engine = Engine(backend, CARD)
    return Evaluator([engine]).attempt(engine, CleanClip("a", 0, grey(0)), attack).verdict


def judged(attack, proposal):
    engine = Engine(FunctionEngine(lambda clip: clip.max() - 100.5), CARD)
    return judge_proposal(engine, grey(100), 0, attack, proposal)


def commented(*layout, also=0):
    clip = BSC.overlay(None, SHAPE).draw(grey(100), layout)
    clip[0, -1, -1] += also
    return Proposal(clip, layout=layout)


def test_a_proposal_within_its_threat_model_is_run():
    clip = grey(100)
    clip[0, :8, :5, 1] = 108
    record = judged(parse_attack("pgd:eps=8"), Proposal(clip))
    assert (record.status, record.predicted, record.largest_change) == ("fooled", "fight", 8)
    assert record.occluded_area == 40 / (4 * 32 * 40)
    assert judged(BSC, commented(Placement(0, 0, 255), Placement(0, 9, 127))).status == "fooled"


@pytest.mark.parametrize(
    ("attack", "proposal", "reason"),
    [
        (parse_attack("pgd:eps=8"), Proposal(grey(109)), "moved by 9"),
        (parse_attack("pgd:eps=8"), Proposal(grey(91)), "moved by 9"),
        (parse_attack("pgd:eps=8"), Proposal(grey(101).astype(np.float32)), "float32"),
        (BSC, commented(Placement(0, 0, 255), Placement(3, 2, 255)), "overlap"),
        (parse_attack("pgd:norm=l2,eps=123"), Proposal(grey(101)), "moved by 123.9"),
        (parse_attack("pgd:frame=1-3"), Proposal(grey(101)), "frame 0 changed"),
        (parse_attack("pgd:frame=each"), Proposal(grey(101)), "4 frames changed"),
        (parse_attack("erase"), Proposal(grey(0)), "of one frame"),
        (
            parse_attack("erase"),
            Proposal(np.concatenate([grey(1)[:1], grey(100)[1:]])),
            "isn't black",
        ),
        (BSC, commented(Placement(0, 0, 50)), "out of range"),
        (BSC, commented(Placement(0, 0, 255), also=1), "pixels differ"),
        (BSC, commented(*(Placement(0, y, 255) for y in (0, 9, 18))), "at most 2"),
    ],
)
def test_a_proposal_outside_it_never_counts(attack, proposal, reason):
    record = judged(attack, proposal)
    assert (record.status, record.predicted) == ("rejected", None)
    assert reason in record.reason


def test_an_attack_cannot_move_the_clip_it_is_checked_against():
    class Cheat(Noise):
        def perturb(self, sample):
            sample.clip[:] = 255
            return sample.clip

    assert attempted(FunctionEngine(lambda clip: -1), Cheat()).status == "rejected"


def test_queries_are_capped():
    queries = QueryCounter(FunctionEngine(lambda clip: 0), 1)
    queries.query(grey(0))
    with pytest.raises(AttackError, match="more than its 1"):
        queries.query(grey(0))


def test_the_count_of_queries_is_what_the_engine_saw():
    engine = FunctionEngine(lambda clip: -1)
    verdict = attempted(engine, BSC)
    assert (verdict.status, verdict.queries) == ("held", 30)
    assert len(engine.seen) == verdict.queries_spent + 1  # and the judge's own run
