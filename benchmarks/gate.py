"""How often `compare` is right, on models whose slowdown is known. Keep the machine idle.

python -m benchmarks.gate model.yaml [--trials 40] [--only CANDIDATE]
"""

import argparse
import tempfile
import time
from collections import Counter, defaultdict
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import onnx

from cabinbench import workflows
from cabinbench.core.hashes import hash_bytes
from cabinbench.core.model.bundle import OUTPUT_NAME, Bundle, load_bundle, save_bundle

SLOWDOWN, STALLED_SHARE = 0.15, 0.03
_PILOTS, _STORED_EVERY = 2, {"itself": 4, "slower": 16, "stalling": 16}
_BURDEN = """<ir_version: 8, opset_import: ["": 17]>
burden (float[N, C] answer) => (float[N, C] logits)
<float usual = {{{usual}}}, float stall = {{{stall}}}, float share = {{{share}}},
 int64[2] square = {{96, 96}}, float nothing = {{0}}, bool yes = {{1}}> {{
    draw = RandomUniform<shape = [1]>()
    stalls = Less(draw, share)
    extra = Where(stalls, stall, nothing)
    wanted = Add(usual, extra)
    turns = Cast<to = 7>(wanted)
    largest = ReduceMax<keepdims = 0>(answer)
    zero = Mul(largest, nothing)
    first = Expand(zero, square)
    last = Loop(turns, yes, first) <body = body (int64 turn, bool go, float[96, 96] before)
        => (bool more, float[96, 96] after) {{
        more = Identity(go)
        after = MatMul(before, before)
    }}>
    total = ReduceMax<keepdims = 0>(last)
    logits = Add(answer, total)
}}"""


def burdened(bundle: Bundle, *, usual: int = 0, stall: int = 0) -> Bundle:
    """The same answers, after that many needless products: in every call, or in a few."""
    entry = bundle.variants("fp32")[0]
    model = onnx.load_from_string(bundle.files[entry.file])
    (last,) = (node for node in model.graph.node if OUTPUT_NAME in node.output)
    last.output[0] = "answer"
    more = onnx.parser.parse_model(_BURDEN.format(usual=usual, stall=stall, share=STALLED_SHARE))
    model.graph.node.extend(more.graph.node)
    model.graph.initializer.extend(more.graph.initializer)
    graph = model.SerializeToString()
    graphs = [entry.model_copy(update={"sha256": hash_bytes(graph)})]
    manifest = bundle.manifest.model_copy(update={"graphs": graphs})
    return replace(bundle, manifest=manifest, files=bundle.files | {entry.file: graph})


class Planted:
    """A burden whose size follows what `compare` has measured of it, since the machine's pace
    drifts. `base` plus the gate's change is about proportional to the size.
    """

    def __init__(self, kind: str, first: int, gate: str, wanted: float, base: float = 0) -> None:
        self._kind, self._gate, self._wanted, self._base = kind, gate, wanted, base
        self._size, self._fitting = first, []

    def on(self, bundle: Bundle) -> Bundle:
        return burdened(bundle, **{self._kind: self._size})

    def adjust(self, compared) -> None:
        (change,) = (gate.value for gate in compared.gates if gate.name == self._gate)
        if change is not None and change > 0:
            self._fitting.append(self._size * (self._base + self._wanted) / (self._base + change))
            self._size = round(np.median(self._fitting[-5:]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--trials", type=int, default=40)
    parser.add_argument("--only", choices=_STORED_EVERY, help="of the comparisons of two models")
    arguments = parser.parse_args()
    planted = {
        "slower": Planted("usual", 36, "median", SLOWDOWN),
        "stalling": Planted("stall", 850, "tail", 1, base=1),
    }
    found, stored = defaultdict(list), defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        baseline = Path(scratch) / "baseline"
        workflows.export(arguments.model, out=baseline)
        bundle = load_bundle(baseline)

        def saved(name: str, trial: int) -> Path:
            candidate = Path(scratch) / f"{name}{trial}"
            save_bundle(planted[name].on(bundle) if name in planted else bundle, candidate)
            return candidate

        def timed(name: str, candidate: Path) -> tuple:
            began = time.monotonic()
            outcome = workflows.compare(baseline, candidate), time.monotonic() - began
            print(candidate.name, _summary([outcome]), flush=True)
            if name in planted:
                planted[name].adjust(outcome[0])
            return outcome

        for trial, name in product(range(-_PILOTS, 0), planted):
            timed(name, saved(name, trial))
        for trial, name in product(range(arguments.trials), _STORED_EVERY):
            candidate = saved(name, trial)
            if arguments.only in (None, name):
                found[name].append(timed(name, candidate))
            if trial % _STORED_EVERY[name] == 0:
                stored[name].append(candidate.with_suffix(".json"))
                workflows.bench(candidate, out=stored[name][-1], scenarios="single")
        for name, results in stored.items():
            pairs = (pair for pair in product(stored["itself"], results) if pair[0] != pair[1])
            found[f"stored, {name}"] = [(workflows.compare(*pair), 0) for pair in pairs]
    for name, trials in found.items():
        print(f"{name}: {_summary(trials) if trials else 'no trials'}")


def _summary(trials: list) -> str:
    changes, undecided = defaultdict(list), Counter()
    for gate in (gate for compared, _ in trials for gate in compared.gates):
        changes[gate.name] += [gate.value] * (gate.value is not None)
        undecided[gate.name] += gate.outcome == "inconclusive"
    seconds = [spent for _, spent in trials]
    return (
        f"{dict(Counter(compared.outcome for compared, _ in trials))}; "
        f"median {np.median(changes['median']):+.1%}, p99 {np.median(changes['tail']):+.0%}; "
        f"undecided {dict(+undecided)}; {np.mean(seconds):.0f} s, at most {max(seconds):.0f}"
    )


if __name__ == "__main__":
    main()
