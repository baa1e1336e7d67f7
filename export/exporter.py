"""Making a bundle: a graph for each precision, measured against the source model."""

import logging
from dataclasses import dataclass
from importlib.metadata import version

import numpy as np
import onnx

from cabinbench.core.errors import EngineError, ExportError
from cabinbench.core.hashes import hash_bytes
from cabinbench.core.model.bundle import (
    PROBES,
    Agreement,
    Bundle,
    GraphEntry,
    Manifest,
    StoredFile,
    pack_probes,
)
from cabinbench.core.model.decision import DecisionRule
from cabinbench.core.model.description import Precision
from cabinbench.core.progress import Progress
from cabinbench.core.protocols import Logits
from cabinbench.export.calibration import Calibration
from cabinbench.export.fidelity import Fidelity
from cabinbench.export.graphs import opset_of, serialise
from cabinbench.export.half import to_half
from cabinbench.export.overflow import LARGEST_HALF, find_overflow, weight_too_large
from cabinbench.export.quantise import to_int8
from cabinbench.export.sources import SourceGraph
from cabinbench.export.stacking.rewrite import stack_frames
from cabinbench.export.tensorrt_rules import check_for_tensorrt
from cabinbench.runtime.agreement import (
    check_agreement,
    measure_agreement,
    record_expectation,
    run_singly,
)
from cabinbench.runtime.backends.onnx_runtime import OnnxRuntimeBackend

_log = logging.getLogger(__name__)
_PAST_HALF = (
    f"goes past {LARGEST_HALF}, the most that half precision holds; rescale it, or use fp32"
)
Measured = tuple[GraphEntry, bytes]


@dataclass(frozen=True)
class Exporter:
    source: SourceGraph
    calibration: Calibration | None
    tensorrt: str | None
    """The version to check each graph for."""
    progress: Progress

    def bundle(self, precisions: tuple[Precision, ...]) -> Bundle:
        """A source that is below fp32 already is taken as it is, at that precision alone."""
        source, calibration = self.source, self.calibration
        expected = source.source_logits(calibration.clips) if calibration else None
        files, entries = {PROBES: pack_probes(source.probes)}, []
        converts = source.precision == "fp32"
        stacked = stack_frames(source.graph) if converts and set(precisions) - {"int8"} else None
        for precision in precisions:
            try:
                model = self._convert(source.graph, precision) if converts else source.graph
                for _ in self.progress([precision], f"Measuring the {precision} graph"):
                    found = [self._measure(model, precision, "plain", expected)]
                    if stacked and precision != "int8":
                        found += self._if_same(stacked, found[0][0], expected)
            except (EngineError, ExportError) as error:
                name = source.card.name
                raise ExportError(f"{name}: the {precision} export failed: {error}") from error
            entries += [entry for entry, _ in found]
            files |= {entry.file: graph for entry, graph in found}
        libraries = ("cabinbench", "onnx", *source.libraries)
        calibrated = calibration if converts and "int8" in precisions else None
        manifest = Manifest(
            model=source.card,
            graphs=entries,
            probes=StoredFile(file=PROBES, sha256=hash_bytes(files[PROBES])),
            source_logits=source.probe_logits.tolist(),
            source_precision=source.precision,
            calibrated_on=calibrated.file_hashes if calibrated else [],
            checked_for_tensorrt=self.tensorrt,
            versions={name: version(name) for name in libraries},
        )
        return Bundle(manifest, files)

    def _convert(self, graph: onnx.ModelProto, precision: Precision) -> onnx.ModelProto:
        if precision == "int8":
            assert self.calibration is not None, "int8 is asked for only with calibration clips"
            return to_int8(graph, self.calibration.clips, self.progress)
        return to_half(graph) if precision == "fp16" else graph

    def _if_same(
        self, stacked: onnx.ModelProto, plain: GraphEntry, on_clips: Logits | None
    ) -> list[Measured]:
        """It is only there for speed, so a fault in it doesn't stop the export."""
        precision = plain.precision
        try:
            model = self._convert(stacked, precision)
            return [self._measure(model, precision, "stacked", on_clips, like=plain)]
        except (EngineError, ExportError) as error:
            _log.warning("the stacked %s graph is left out: %s", precision, error)
            return []

    def _measure(
        self,
        model: onnx.ModelProto,
        precision: Precision,
        variant: str,
        on_clips: Logits | None,
        like: GraphEntry | None = None,
    ) -> Measured:
        """`on_clips` are the source model's logits on the calibration clips."""
        graph = serialise(model)
        if self.tensorrt:
            check_for_tensorrt(graph, self.tensorrt, name="the graph")
        on_calibration, fidelity = None, self._fidelity(on_clips)
        clips = [*self.source.probes, *(self.calibration.clips if self.calibration else ())]
        overflow = find_overflow(model, clips) if precision == "fp16" else None
        if overflow and (fault := fidelity.fault(overflow.logits, precision)):
            raise ExportError(f"{fault}, since node '{overflow.node}' {_PAST_HALF}")
        with OnnxRuntimeBackend(graph, self.source.card, precision=precision) as engine:
            if like:
                check_agreement(engine, self.source.probes, like, against="the plain graph")
            within = self.source.precise_within
            expectation = record_expectation(engine, self.source.probes, precision, within=within)
            logits = expectation.expected_logits
            if self.calibration and on_clips is not None:
                found = run_singly(engine, self.calibration.clips)
                on_calibration = self._compare(found, on_clips)
                logits = np.concatenate([logits, found])
        if precision != "fp32" and (fault := fidelity.fault(logits, precision)):
            raise ExportError(f"{fault}, since {self._likely_cause(precision)}")
        entry = GraphEntry(
            file=f"model-{precision}-{variant}.onnx".replace("-plain", ""),
            sha256=hash_bytes(graph),
            precision=precision,
            variant=variant,
            opset=opset_of(model),
            size_bytes=len(graph),
            on_probes=self._compare(expectation.expected_logits, self.source.probe_logits),
            on_calibration=on_calibration,
            **dict(expectation),
        )
        return entry, graph

    def _fidelity(self, on_clips: Logits | None) -> Fidelity:
        source = self.source
        known = [source.probe_logits] if on_clips is None else [source.probe_logits, on_clips]
        rule, from_sigmoid = DecisionRule.of(source.card), source.precise_within is not None
        return Fidelity(rule, np.concatenate(known), len(source.probes), from_sigmoid)

    def _likely_cause(self, precision: Precision) -> str:
        if precision == "int8":
            return (
                "255 levels don't cover some layer's input; "
                "calibrate on clips of every class, or use fp16"
            )
        if weight := weight_too_large(self.source.graph):
            return f"the weight '{weight}' {_PAST_HALF}"
        return "it depends on values or differences too small for half precision; use fp32"

    def _compare(self, logits: Logits, expected: Logits) -> Agreement:
        return measure_agreement(logits, expected, DecisionRule.of(self.source.card))
