"""Making a bundle: a graph for each precision, measured against the source model."""

import logging
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import version

import numpy as np
import onnx

from cabinbench.core.errors import EngineError, ExportError
from cabinbench.core.hashes import hash_bytes
from cabinbench.core.model.bundle import (
    FORMAT,
    PROBES,
    Bundle,
    GraphEntry,
    Manifest,
    StoredFile,
    pack_probes,
)
from cabinbench.core.model.decision import DecisionRule
from cabinbench.core.model.first_format import fits_first_format
from cabinbench.core.model.mixture import Mixture
from cabinbench.core.model.source_section import Precision
from cabinbench.core.progress import Progress
from cabinbench.export.calibration import Calibration
from cabinbench.export.fidelity import Fidelity
from cabinbench.export.graphs import dims_of, opset_of, serialise
from cabinbench.export.half import to_half
from cabinbench.export.mixing.mixer import Mixer
from cabinbench.export.mixing.options import Mixing
from cabinbench.export.overflow import LARGEST_HALF, find_overflow, weight_too_large
from cabinbench.export.source_graph import SourceGraph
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


@dataclass
class Exporter:
    """Makes one bundle: it converts the source graph to each precision, and measures each."""

    source: SourceGraph
    calibration: Calibration | None
    tensorrt: str | None
    """The version to check each graph for."""
    progress: Progress
    mixing: Mixing
    _files: dict[str, bytes] = field(default_factory=dict)
    _entries: list[GraphEntry] = field(default_factory=list)

    def bundle(self, precisions: tuple[Precision, ...]) -> Bundle:
        """A source that is below fp32 already is taken as it is, at that precision alone."""
        source, probes = self.source, pack_probes(self.source.probes)
        converts = source.precision == "fp32"
        takes_batches = dims_of(source.graph.graph.input[0])[0] is None
        may_stack = converts and takes_batches and set(precisions) - {"int8"}
        stacked = stack_frames(source.graph) if may_stack else None
        for precision in precisions:
            try:
                model, mixture = self._convert(precision)
                for _ in self.progress([precision], f"Measuring the {precision} graph"):
                    plain = self._add_graph(model, precision)
                    plain.mixture = mixture
                    if stacked and precision != "int8":
                        self._add_stacked(stacked, plain)
            except (EngineError, ExportError) as error:
                name = source.card.name
                raise ExportError(f"{name}: the {precision} export failed: {error}") from error
        calibrated = self.calibration if converts and "int8" in precisions else None
        manifest = Manifest(
            format=1 if takes_batches and fits_first_format(source.card) else FORMAT,
            model=source.card,
            graphs=self._entries,
            probes=StoredFile(file=PROBES, sha256=hash_bytes(probes)),
            takes_one_clip=not takes_batches,
            source_logits=source.probe_logits.tolist(),
            source_precision=source.precision,
            calibrated_on=calibrated.file_hashes if calibrated else [],
            checked_for_tensorrt=self.tensorrt,
            versions={name: version(name) for name in ("cabinbench", "onnx", *source.libraries)},
        )
        return Bundle(manifest, {PROBES: probes, **self._files})

    def _convert(self, precision: Precision) -> tuple[onnx.ModelProto, Mixture | None]:
        if precision == self.source.precision:
            return self.source.graph, None
        known = self.calibration, self._fidelity
        return Mixer(self.source, precision, *known, self.mixing, self.progress).mix()

    def _add_stacked(self, stacked: onnx.ModelProto, plain: GraphEntry) -> None:
        """The stacked graph is only there for speed, so a fault in it doesn't stop the export."""
        try:
            if plain.mixture:
                stacked = to_half(stacked, {layer.node for layer in plain.mixture.kept})
            self._add_graph(stacked, plain.precision, plain)
        except (EngineError, ExportError) as error:
            _log.warning("the stacked %s graph is left out: %s", plain.precision, error)

    def _add_graph(
        self, model: onnx.ModelProto, precision: Precision, plain: GraphEntry | None = None
    ) -> GraphEntry:
        """Check and measure a graph. If it is a stacked one, it must agree with `plain`."""
        source, graph, fidelity = self.source, serialise(model), self._fidelity
        if self.tensorrt:
            check_for_tensorrt(graph, self.tensorrt, name="the graph")
        clips = [*source.probes, *(self.calibration.clips if self.calibration else ())]
        overflow = find_overflow(model, clips, source.card) if precision == "fp16" else None
        if overflow and (fault := fidelity.fault(overflow.logits, precision)):
            raise ExportError(f"{fault}, since node '{overflow.node}' {_PAST_HALF}")
        on_calibration, within = None, source.precise_within
        with OnnxRuntimeBackend(graph, source.card, precision=precision) as engine:
            if plain:
                check_agreement(engine, source.probes, plain, against="the plain graph")
            expectation = record_expectation(engine, source.probes, precision, within=within)
            logits = expectation.expected_logits
            on_probes = measure_agreement(logits, source.probe_logits, fidelity.rule)
            if self.calibration:
                found, known = run_singly(engine, self.calibration.clips), fidelity.expected
                on_calibration = measure_agreement(found, known[fidelity.probes :], fidelity.rule)
                logits = np.concatenate([logits, found])
        if precision != "fp32" and (fault := fidelity.fault(logits, precision)):
            raise ExportError(f"{fault}, since {self._likely_cause(precision)}")
        entry = GraphEntry(
            file=f"model-{precision}-stacked.onnx" if plain else f"model-{precision}.onnx",
            sha256=hash_bytes(graph),
            precision=precision,
            variant="stacked" if plain else "plain",
            opset=opset_of(model),
            size_bytes=len(graph),
            on_probes=on_probes,
            on_calibration=on_calibration,
            **dict(expectation),
        )
        self._entries.append(entry)
        self._files[entry.file] = graph
        return entry

    @cached_property
    def _fidelity(self) -> Fidelity:
        source, known = self.source, self.source.probe_logits
        if self.calibration:
            known = np.concatenate([known, source.source_logits(self.calibration.clips)])
        from_sigmoid = source.precise_within is not None
        return Fidelity(DecisionRule.of(source.card), known, len(source.probes), from_sigmoid)

    def _likely_cause(self, precision: Precision) -> str:
        if precision == "int8":
            return (
                "255 levels don't cover some layer's input; "
                "calibrate on clips of every class, or use fp16"
            )
        if weight := weight_too_large(self.source.graph):
            return f"the weight '{weight}' {_PAST_HALF}"
        return "it depends on values or differences too small for half precision; use fp32"
