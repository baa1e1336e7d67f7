"""A source model as a graph that takes clips and gives logits."""

from collections.abc import Callable
from dataclasses import dataclass

import onnx

from cabinbench.core.model.description import ModelCard
from cabinbench.core.model.source_section import Precision
from cabinbench.core.protocols import Clips, Logits
from cabinbench.export.graphs import precision_of, serialise
from cabinbench.runtime.agreement import check_agreement, expect
from cabinbench.runtime.backends.onnx_runtime import OnnxRuntimeBackend


@dataclass(frozen=True)
class SourceGraph:
    """`torch_source` and `onnx_source` each make one, and `Exporter` makes a bundle of it."""

    graph: onnx.ModelProto
    card: ModelCard
    probes: Clips
    probe_logits: Logits
    source_logits: Callable[[Clips], Logits]
    """Runs the model that the graph came from."""
    precise_within: float | None
    libraries: tuple[str, ...] = ()
    """Those whose versions the bundle records, besides cabinbench and onnx."""

    @property
    def precision(self) -> Precision:
        return precision_of(self.graph)

    def check(self, batch: int = 3) -> None:
        """Raise unless the graph gives the source model's logits on the probes, singly and in
        batches of this size.
        """
        with OnnxRuntimeBackend(serialise(self.graph), self.card, precision=self.precision) as ours:
            expectation = expect(self.probe_logits, self.precision, within=self.precise_within)
            check_agreement(ours, self.probes, expectation, against="the source model", batch=batch)
