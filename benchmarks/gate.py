"""How often `compare` is right, on models whose slowdown is known. Keep the machine idle.

python -m benchmarks.gate model.yaml [--trials 40]
"""

import argparse
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import permutations, product
from pathlib import Path

import numpy as np
import onnx

from benchmarks.speed.timing import seconds_of
from cabinbench import workflows
from cabinbench.core.bundle import OUTPUT_NAME, Bundle, load_bundle, save_bundle
from cabinbench.core.hashes import hash_bytes
from cabinbench.runtime.backends.onnx_runtime import OnnxRuntimeBackend

SLOWDOWN, STALLED_SHARE = 0.15, 0.03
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


def _times(*bundles: Bundle) -> np.ndarray:
    """Seconds by round, bundle and call."""
    clips, times = bundles[0].probes[:1], np.empty((150, len(bundles), 10))
    with ExitStack() as held:
        graphs = (bundle.files[bundle.variants("fp32")[0].file] for bundle in bundles)
        engines = [held.enter_context(OnnxRuntimeBackend(g, bundles[0].card)) for g in graphs]
        for index in np.ndindex(times.shape):
            times[index] = seconds_of(partial(engines[index[1]].run, clips))
    return times


def planted(bundle: Bundle) -> dict[str, Bundle]:
    times = _times(bundle, burdened(bundle, usual=1), burdened(bundle, usual=41))
    medians = np.median(times, axis=2)
    _, little, much = np.median(medians / medians[:, :1], axis=0)
    turn = (much - little) / 40  # as a share of the median
    tail = np.quantile(times[:, 0], 0.99) / np.median(times[:, 0])
    return {
        "itself": bundle,
        "slower": burdened(bundle, usual=1 + round((1 + SLOWDOWN - little) / turn)),
        "stalling": burdened(bundle, stall=round((2 * tail - 1) / turn)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--trials", type=int, default=40)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        workflows.export(arguments.model, out=folder / "baseline")
        for name, bundle in planted(load_bundle(folder / "baseline")).items():
            save_bundle(bundle, folder / name)
        found, stored = defaultdict(list), defaultdict(list)
        for trial in range(arguments.trials):
            for name in ("itself", "slower", "stalling")[: 2 if trial % 4 else 3]:
                began = time.monotonic()
                compared = workflows.compare(folder / "baseline", folder / name)
                found[name].append((compared, time.monotonic() - began))
                print(trial, name, _summary(found[name][-1:]), flush=True)
            for name in ("itself", "stalling")[: (trial % 4 == 0) + (trial % 16 == 0)]:
                stored[name].append(folder / f"{name}-{trial}.json")
                workflows.bench(folder / name, out=stored[name][-1], scenarios="single")
        for name, pairs in (
            ("stored, itself", permutations(stored["itself"], 2)),
            ("stored, stalling", product(stored["itself"], stored["stalling"])),
        ):
            found[name] = [(workflows.compare(*pair), 0) for pair in pairs]
    for name, trials in found.items():
        print(f"{name}: {_summary(trials) if trials else 'too few trials'}")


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
