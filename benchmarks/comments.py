"""The comment searches side by side, in queries. Nothing is timed.

python -m benchmarks.comments model.yaml clips.csv [SEARCH]... [--full]
"""

import argparse
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from benchmarks.clips import default_engine, read_split
from cabinbench.attacks.bsc.texts import PAPER_TEXT
from cabinbench.attacks.specs import prepare_attack
from cabinbench.bench.evaluation.evaluator import Evaluator
from cabinbench.bench.evaluation.outcomes import CleanClip
from cabinbench.bench.runs.records import Verdict
from cabinbench.core.protocols import Backend, Clips, Logits
from cabinbench.engines.engine import Engine

BUDGET, PAPER_BUDGET = 2000, 25_000
SEARCHES = {
    "local": "search=local,shrink=100",
    "label": "search=local,sees=label",
    "fixed": f"search=local,shrink=100,text={PAPER_TEXT},speed=paper",
    "rl": "search=rl",
    "random": "search=random",
    "bh": "search=bh",
}


class Remembering:
    """Saves time where a search repeats itself. Each repeat still counts as a query."""

    def __init__(self, engine: Backend) -> None:
        self._engine, self.info = engine, engine.info
        self._known: dict[int, Logits] = {}

    def run(self, clips: Clips) -> Logits:
        key = hash(clips.tobytes())
        if key not in self._known:
            self._known[key] = self._engine.run(clips)
        return self._known[key]


def search(
    engine: Engine, samples: list[CleanClip], settings: str, budget: int, seed: int
) -> list[Verdict]:
    spec = f"bsc:{settings},queries={budget}"
    attack, evaluation = (
        prepare_attack(spec, engine.card, for_reuse=False),
        Evaluator([engine], seed=seed),
    )
    return [evaluation.attempt(engine, sample, attack).verdict for sample in samples]


def describe(records: list[Verdict]) -> str:
    fooled = [record for record in records if record.status == "fooled"]
    early = [
        sum(record.queries <= limit for record in fooled) / len(records) for limit in (50, 500)
    ]
    area = fmean(record.occluded_area for record in fooled) if fooled else 0
    return (
        f"fooled {len(fooled)} of {len(records)} ({len(fooled) / len(records):.1%}), "
        f"{early[0]:.0%} within 50 queries and {early[1]:.0%} within 500; "
        f"mean queries {fmean(record.queries for record in records):.0f}; pixels changed {area:.2%}"
    )


def for_the_same_rate(ours: list[Verdict], theirs: list[Verdict]) -> str:
    """Each search is cut at the least budget with which it fools as many as both can."""
    needed = [sorted(r.queries for r in side if r.status == "fooled") for side in (ours, theirs)]
    count = min(map(len, needed))
    if not count:
        return "one of them fooled no clip"
    caps = [side[count - 1] for side in needed]
    means = [
        fmean(min(r.queries, cap) for r in side)
        for side, cap in zip((ours, theirs), caps, strict=True)
    ]
    return (
        f"to fool {count}, local needs a budget of {caps[0]} "
        f"and rl {caps[1]} ({caps[1] / caps[0]:.0f}x); "
        f"the means are then {means[0]:.0f} and {means[1]:.0f} ({means[1] / means[0]:.0f}x)"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("searches", nargs="*", default=list(SEARCHES), help=", ".join(SEARCHES))
    parser.add_argument("--split", default="test")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument(
        "--full", action="store_true", help="add rl at the paper's budget, for one seed"
    )
    arguments = parser.parse_args()
    with default_engine(arguments.model).open() as opened:
        engine = replace(opened, backend=Remembering(opened.backend))
        samples = read_split(engine, arguments.data, arguments.split).right
        for name in arguments.searches:
            runs = [
                search(engine, samples, SEARCHES[name], BUDGET, seed)
                for seed in range(arguments.seeds)
            ]
            print(f"{name}: {describe([record for run in runs for record in run])}", flush=True)
        if arguments.full:
            theirs = search(engine, samples, SEARCHES["rl"], PAPER_BUDGET, 0)
            print(f"rl at {PAPER_BUDGET}: {describe(theirs)}", flush=True)
            print(for_the_same_rate(search(engine, samples, SEARCHES["fixed"], BUDGET, 0), theirs))


if __name__ == "__main__":
    main()
