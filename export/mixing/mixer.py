"""Making an FP16 or INT8 graph that agrees with its source, by keeping layers in float32."""

import logging
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import onnx
from onnx import TensorProto

from cabinbench.core.errors import ExportError, InputError, suggest
from cabinbench.core.model.mixture import JudgedOn, KeptLayer, Mixture, Reason
from cabinbench.core.model.source_section import Precision
from cabinbench.core.progress import Progress
from cabinbench.export.calibration import Calibration
from cabinbench.export.fidelity import Fidelity
from cabinbench.export.mixing.layers import HalfLayers, Int8Layers, Layers
from cabinbench.export.mixing.options import MAX_ERROR, Mixing
from cabinbench.export.mixing.search import AgreementTest, fewest_needed
from cabinbench.export.mixing.trials import Trials, clips_to_afford
from cabinbench.export.nodes import label_of, module_of, name_of, nodes_matching
from cabinbench.export.overflow import LARGEST_HALF, find_overflow, largest_weights
from cabinbench.export.quantise import to_int8
from cabinbench.export.source_graph import SourceGraph
from cabinbench.export.watching import count_multiplications, largest_values, logits_on

_SMALLEST_HALF = 2.0**-14  # below this, half precision loses digits until it has none
_OVERHEAD = 0.1  # of the mean layer's multiplications
_log = logging.getLogger(__name__)


@dataclass
class Mixer:
    """Lowers a float32 source to one precision."""

    source: SourceGraph
    precision: Precision
    calibration: Calibration | None
    fidelity: Fidelity
    mixing: Mixing
    progress: Progress

    def mix(self) -> tuple[onnx.ModelProto, Mixture]:
        kept = {name: _kept(name, "named") for name in self._named()}
        if self.mixing.searches and not self._test.is_met(kept):
            kept |= self._out_of_range(set(kept)) or self._least_exact(set(kept))
        graph, mixture = self._layers.graph(kept), self._describe(kept)
        if fault := self._test.fault(kept):
            self._refuse_unless_seen(graph, fault)
        elif not mixture.met and self.mixing.searches:
            missed = (
                f"no choice of {self.precision} layers follows the source within "
                f"{mixture.max_error:g}: a margin still moves by {mixture.error:.2g}, and "
                f"{mixture.changed} of {mixture.clips} verdicts change"
            )
            if self.mixing.max_error is not None:
                raise ExportError(f"{missed}; raise --max-error, or use a higher precision")
            _log.warning("%s", missed)
        return graph, mixture

    def _refuse_unless_seen(self, graph: onnx.ModelProto, fault: str) -> None:
        """The export goes on to check the graph, and names the cause of a fault that it sees. But
        ONNX Runtime hides some of FP16's rounding from it.
        """
        card, clips = self.source.card, self._trials.clips
        overflow = find_overflow(graph, clips, card)
        logits = overflow.logits if overflow else np.stack(list(logits_on(graph, card, clips)))
        if not self.fidelity.fault(logits, self.precision):
            raise ExportError(
                f"{fault}, when each layer rounds as on a GPU; keep more, or use fp32"
            )

    def _named(self) -> list[str]:
        names, found = self._layers.names, []
        for pattern in self.mixing.keep or ():
            matching = nodes_matching(pattern, names)
            # A layer that only FP16 takes is in float32 at INT8 anyway.
            if not matching and not nodes_matching(
                pattern, map(name_of, self.source.graph.graph.node)
            ):
                mend = suggest(pattern, map(label_of, names))
                raise InputError(f"--keep {pattern}: the model has no such layer; {mend}")
            found += matching
        if found and set(found) == set(names):
            raise InputError(f"--keep leaves no layer in {self.precision}; name fewer")
        return found

    def _out_of_range(self, given: set[str]) -> dict[str, KeptLayer]:
        """Most FP16 faults are values too large or too small, which one pass over the clips finds.
        Return nothing if keeping their layers isn't enough.
        """
        if not isinstance(self._layers, HalfLayers):
            return {}
        graph, card = self.source.graph, self.source.card
        sizes = largest_values(graph, card, self._trials.clips, TensorProto.FLOAT)
        sizes |= largest_weights(graph)
        beyond = {
            n for n, size in sizes.items() if size and not _SMALLEST_HALF <= size <= LARGEST_HALF
        }
        suspects = [name for name in self._layers.touching(beyond) if name not in given]
        if not self._is_enough(given.union(suspects)):
            return {}
        return {name: _kept(name, "range") for name in self._fewest(suspects, given)}

    def _least_exact(self, given: set[str]) -> dict[str, KeptLayer]:
        """Rank the layers by the error that each adds for each multiplication."""
        names, work = [name for name in self._layers.names if name not in given], self._work
        self._test.measure(given)
        rows = self._test.worst_first[: clips_to_afford(len(names), sum(work.values()))]
        errors = self._trials.errors_alone(names, rows, self.progress)
        # Independent errors add up as squares. Even a layer with few multiplications costs a
        # kernel and a change of format, so each counts for some.
        overhead = max(1, _OVERHEAD * sum(work.values()) / len(names))
        harm = (errors**2).mean(axis=1) / [work.get(name, 0) + overhead for name in names]
        ranked = [names[index] for index in np.argsort(-harm, kind="stable")]
        needed = self._fewest(ranked, given)
        if len(needed) == len(names):  # that would be no lower precision at all
            needed.remove(names[errors.max(axis=1).argmin()])
        largest = dict(zip(names, errors.max(axis=1).tolist(), strict=True))
        return {name: _kept(name, "error", largest[name]) for name in needed}

    def _fewest(self, ranked: list[str], given: set[str]) -> set[str]:
        title = f"Choosing the layers that can't be {self.precision}"
        (needed,) = (
            fewest_needed(ranked, lambda more: self._is_enough(given | more))
            for _ in self.progress([ranked], title)
        )
        return needed

    def _is_enough(self, keep: set[str]) -> bool:
        return len(keep) < len(self._layers.names) and self._test.is_met(keep)

    def _describe(self, kept: dict[str, KeptLayer]) -> Mixture:
        names, work, found = self._layers.names, self._work, self._test.measure(kept)
        possible = sum(work.get(name, 0) for name in names)
        left = possible - sum(work.get(name, 0) for name in kept)
        return Mixture(
            kept=[kept[name] for name in names if name in kept],
            layers=len(names),
            share_left=left / possible if possible else None,
            share_of_all=left / sum(work.values()) if possible else None,
            max_error=self.mixing.max_error or MAX_ERROR,
            met=self._test.is_met(kept),
            judged_on=self._judged[1],
            clips=len(found),
            error=found[0].error,
            changed=sum(deviation.crossed is not None for deviation in found),
        )

    @cached_property
    def _layers(self) -> Layers:
        source = self.source
        if self.precision == "fp16":
            return HalfLayers(source.graph)
        assert self.calibration, "int8 is asked for only with calibration clips"
        clips = self.calibration.for_ranges
        return Int8Layers(to_int8(source.graph, clips, self.progress, source.card))

    @cached_property
    def _trials(self) -> Trials:
        clips = [*self.source.probes, *(self.calibration.clips if self.calibration else ())]
        return Trials(self._layers, self.source.card, clips, self.fidelity)

    @property
    def _judged(self) -> tuple[list[int], JudgedOn]:
        """The rows of the clips to agree on. The probes may well lie outside INT8's ranges."""
        rows, calibration = range(len(self._trials.clips)), self.calibration
        if self.precision == "fp16" or calibration is None:
            return list(rows), "probes and clips" if calibration else "probes"
        own = rows[len(self.source.probes) :]
        if calibration.held_out:
            return [own[index] for index in calibration.held_out], "held-out clips"
        return list(own), "calibration clips"

    @cached_property
    def _test(self) -> AgreementTest:
        limit = self.mixing.max_error or MAX_ERROR
        return AgreementTest(self._trials, self._judged[0], self.precision, limit)

    @cached_property
    def _work(self) -> dict[str, int]:
        return count_multiplications(self.source.graph, self.source.card, self.source.probes[0])


def _kept(name: str, reason: Reason, error: float | None = None) -> KeptLayer:
    finite = error if error is not None and np.isfinite(error) else None
    return KeptLayer(node=name, module=module_of(name), reason=reason, error=finite)
