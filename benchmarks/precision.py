"""Our INT8 graphs beside ONNX Runtime's own quantiser, by how they follow the float32 graph.

    python -m benchmarks.precision model.yaml clips.csv [--splits N]

All are calibrated on the same clips of the train split, and then counted on every clip. Only the
full export holds half of them out, and only its time includes loading the model and the clips.
The model `x3d-xs` is that architecture with random weights, on 4 frames of 64 x 64.
"""

import argparse
import io
import logging
import time
from collections.abc import Iterator
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx
from onnxruntime import quantization

from benchmarks.speed.x3d import write_x3d
from cabinbench.core.data.clip_sets import load_clip_set
from cabinbench.core.model.bundle import INPUT_NAME, Bundle
from cabinbench.core.model.decision import DecisionRule
from cabinbench.core.progress import no_progress
from cabinbench.core.protocols import Clips
from cabinbench.engines.model_source import ExportOptions, ModelSource
from cabinbench.export.calibration import Calibration, CalibrationData
from cabinbench.export.mixing.layers import Int8Layers
from cabinbench.export.nodes import label_of
from cabinbench.export.quantise import to_int8
from cabinbench.export.watching import count_multiplications, logits_on

# What TensorRT needs of a graph.
_FOR_TENSORRT = {"ActivationSymmetric": True, "WeightSymmetric": True, "QuantizeBias": False}


class Reshuffled(CalibrationData):
    """Other halves of the same clips set the ranges and choose the layers."""

    rng = np.random.default_rng(0)

    def read(self, *arguments: Any) -> Calibration:
        usual = super().read(*arguments)
        order = self.rng.permutation(len(usual.clips))
        return replace(usual, held_out=order[: len(usual.held_out)].tolist())


def exported(model: Path, data: CalibrationData) -> tuple[Bundle, float]:
    """With the CPU seconds of the whole export, from loading the model."""
    began = time.process_time()
    bundle = ModelSource(model, options=ExportOptions(("int8",), data)).bundle
    return bundle, time.process_time() - began


def graph_in(bundle: Bundle) -> onnx.ModelProto:
    return onnx.load_from_string(bundle.files[bundle.manifest.graphs[0].file])


def by_onnx_runtime(
    source: onnx.ModelProto, clips: Clips, percentile: float | None, layers: list[str] | None
) -> onnx.ModelProto:
    """With `layers`, it quantises only their inputs and weights, as we do. Its default range is
    the largest value, and its default percentile is 99.999.
    """

    class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
        feeds = iter([{INPUT_NAME: clip[None]} for clip in clips])

        def get_next(self) -> Any:
            return next(self.feeds, None)

    only = {"OpTypesToExcludeOutputQuantization": ["Conv", "Gemm", "MatMul"]} if layers else {}
    with TemporaryDirectory() as folder, redirect_stdout(io.StringIO()):
        onnx.save(source, f"{folder}/float.onnx")
        quantization.quantize_static(
            f"{folder}/float.onnx",
            f"{folder}/int8.onnx",
            Reader(),
            op_types_to_quantize=["Conv", "Gemm", "MatMul"] if layers else None,
            per_channel=True,
            nodes_to_quantize=layers,
            calibrate_method=quantization.CalibrationMethod[
                "Percentile" if percentile else "MinMax"
            ],
            extra_options=_FOR_TENSORRT | only | {"CalibPercentile": percentile},
        )
        return onnx.load(f"{folder}/int8.onnx")


def compare(model: Path, data: Path, splits: int) -> Iterator[str]:
    loaded, calibration = ModelSource(model), CalibrationData(data)
    source, card, rule = (
        loaded.float_graph(),
        loaded.bundle.card,
        DecisionRule.of(loaded.bundle.card),
    )
    assert source is not None
    clips = [entry.read(card.clip) for entry in load_clip_set(data, None, multi_label=True)]
    exact = np.stack(list(logits_on(source, card, clips)))
    work = count_multiplications(source, card, clips[0])
    for_ranges, began = calibration.read(card, no_progress).clips, time.process_time()
    everything = to_int8(source, for_ranges, no_progress, card)
    layers, seconds = Int8Layers(everything).names, time.process_time() - began

    def row(name: str, graph: onnx.ModelProto, seconds: float) -> str:
        logits = np.stack(list(logits_on(graph, card, clips)))
        changed = [
            f"{rule.answer(theirs)} by {rule.margin(theirs, rule.verdict(theirs)):.2f}"
            for ours, theirs in zip(logits, exact, strict=True)
            if rule.answer(ours) != rule.answer(theirs)
        ]
        left = sum(work.get(layer, 0) for layer in Int8Layers(graph).names)
        return (
            f"{name}: {len(changed)} of {len(clips)} verdicts change"
            f"{f' (from {changed})' * (0 < len(changed) < 4)}, largest logit error "
            f"{np.abs(logits - exact).max():.2f}, {left / sum(work[n] for n in layers):.0%} of the "
            f"multiplications that we can quantise, {seconds:.0f} CPU s"
        )

    yield f"the float32 graph's margins vary by {np.ptp(exact, axis=1).std():.2f} between clips"
    yield row("our ranges, with no layer kept", everything, seconds)
    for number in range(1 + splits):
        bundle, seconds = exported(model, Reshuffled(data) if number else calibration)
        (entry,) = bundle.manifest.graphs
        assert entry.mixture
        yield row("ours, reshuffled" if number else "ours", graph_in(bundle), seconds)
        yield f"  kept {[label_of(k.node) for k in entry.mixture.kept]}; blind to {entry.blind_to}"
    for only, percentile in ((None, None), (layers, None), (layers, 99.999), (layers, 99.99)):
        began = time.process_time()
        graph = by_onnx_runtime(source, for_ranges, percentile, only)
        ranges = f"the {percentile}th percentile" if percentile else "the largest value"
        name = (
            f"ONNX Runtime, {'our layers' if only else 'its own choice of nodes'}, up to {ranges}"
        )
        yield row(name, graph, time.process_time() - began)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--splits", type=int, default=0, help="How many other halvings to try.")
    logging.disable(logging.WARNING)
    given = parser.parse_args()
    with TemporaryDirectory() as folder:
        is_x3d = str(given.model) == "x3d-xs"
        model = write_x3d(Path(folder), "x3d-xs", 4, side=64) if is_x3d else given.model
        for line in compare(model, given.data, given.splits):
            print(line, flush=True)


if __name__ == "__main__":
    main()
