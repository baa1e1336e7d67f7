"""What the registry holds for a back end: a class that opens and checks its engines."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from cabinbench.core.model.bundle import GraphEntry
from cabinbench.core.model.description import ModelCard
from cabinbench.core.model.source_section import Precision
from cabinbench.core.protocols import Backend
from cabinbench.device_profiles.profiles import Profile
from cabinbench.engines.batching import Batching
from cabinbench.engines.engine import Engine
from cabinbench.engines.model_source import ModelSource
from cabinbench.engines.variants import faster_graph
from cabinbench.runtime.agreement import check_agreement, check_briefly, expect

BuiltPlans = Mapping[tuple[str, str | None], bytes]
"""Engines that another process has built, by precision and variant."""
UNKNOWN_CALIBRATION = "its calibration clips are unknown, and may be among these."


@dataclass(frozen=True)
class EngineRequest:
    """One engine to open."""

    model: ModelSource
    precision: Precision
    profile: Profile
    pins: tuple[str, ...]
    spare_cores: int
    """The number of cores that the engine's threads must leave free."""
    built: BuiltPlans
    checked_before: bool = False


class EngineOpener(ABC):
    """Opens the engines of one back end."""

    runs_pytorch: ClassVar[bool] = False
    """Whether it runs the source model, and not an exported graph."""

    def __init__(self, name: str) -> None:
        self.name = name

    @abstractmethod
    def check_usable(self) -> None:
        """Raise an error that says why, if it can't be used on this machine."""

    @abstractmethod
    def open(self, request: EngineRequest) -> AbstractContextManager[Engine]:
        """Yield an engine only once it has passed its check."""


class GraphOpener(EngineOpener):
    """For a back end that loads a bundle's ONNX graphs as they are."""

    @abstractmethod
    def device_key(self) -> list[object]:
        """What its speed depends on. The faster variant of a graph is measured once for each."""

    @abstractmethod
    def make_backend(
        self, graph: bytes, card: ModelCard, precision: Precision, spare_cores: int
    ) -> Backend: ...

    def cautions(self, precision: Precision) -> tuple[str, ...]:
        return ()

    def batching(self, card: ModelCard) -> Batching:
        return Batching()

    def check_usable(self) -> None:
        from cabinbench.export.self_test import CARD, self_test

        test = self_test("fp32")
        with self.make_backend(test.graph, CARD, "fp32", spare_cores=0) as backend:
            check_agreement(backend, test.clips, expect(test.logits), against="known answers")

    def open(self, request: EngineRequest) -> AbstractContextManager[Engine]:
        device = self.device_key()  # first, so that a missing library is named before any export
        bundle, open_graph = request.model.bundle, partial(self._open_graph, request)
        graphs = bundle.variants(request.precision)
        pinned = [graph for graph in graphs if graph.sha256.startswith(request.pins)]
        return open_graph(faster_graph(pinned or graphs, device, open_graph, bundle))

    @contextmanager
    def _open_graph(self, request: EngineRequest, graph: GraphEntry) -> Iterator[Engine]:
        bundle, precision = request.model.bundle, graph.precision
        card, cautions = bundle.card, self.cautions(precision)
        if bundle.manifest.source_precision == "int8":
            cautions += (UNKNOWN_CALIBRATION,)
        content = bundle.files[graph.file]
        with self.make_backend(content, card, precision, request.spare_cores) as backend:
            check = check_briefly if request.checked_before else check_agreement
            check(backend, bundle.probes, graph, against="the bundle")
            yield Engine(
                backend,
                card,
                cautions,
                bundle.calibrated_on(precision),
                batching=Batching() if bundle.manifest.takes_one_clip else self.batching(card),
                variant=graph.variant,
            )
