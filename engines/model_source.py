"""The MODEL of a command, which is loaded and exported only when that is needed."""

import copy
import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from cabinbench.core.data.clip_sets import splits_in
from cabinbench.core.errors import EngineError, ExportError, InputError, MissingPartError, suggest
from cabinbench.core.extras import require
from cabinbench.core.model.bundle import Bundle, load_bundle
from cabinbench.core.model.description import ModelCard, ModelDescription, load_description
from cabinbench.core.model.source_section import PRECISIONS, Precision
from cabinbench.core.options import CalibrationOptions
from cabinbench.core.progress import Progress, no_progress
from cabinbench.engines.in_memory import Model, ModelLike
from cabinbench.export.calibration import CalibrationData
from cabinbench.export.mixing.options import Mixing
from cabinbench.models.graph_network import CheckedGraph, network_from_graph
from cabinbench.runtime.agreement import (
    check_agreement,
    disagreement,
    expect,
    expect_of_another_build,
    record_expectation,
)
from cabinbench.runtime.backends.onnx_runtime import OnnxRuntimeBackend

if TYPE_CHECKING:
    import onnx

    from cabinbench.export.source_graph import SourceGraph
    from cabinbench.models.network import Network

_log = logging.getLogger(__name__)
_ADD_SOURCE = "add --source with a model.yaml that has a 'factory' or an 'architecture'"


def parse_precisions(listed: str | Sequence[str] | None) -> tuple[Precision, ...] | None:
    """Read `fp32,fp16` or a list. The result is ordered from most to least precise."""
    if listed is None:
        return None
    names = [n.strip().lower() for n in (listed.split(",") if isinstance(listed, str) else listed)]
    for name in names:
        if name not in PRECISIONS:
            raise InputError(f"unknown precision '{name}'; {suggest(name, PRECISIONS)}")
    return tuple(precision for precision in PRECISIONS if precision in names)


@dataclass(frozen=True)
class ExportOptions:
    precisions: tuple[Precision, ...] | None = None
    """None is the model's own precision, or whatever a bundle has first."""
    calibration: CalibrationData | None = None
    tensorrt: str | None = None
    mixing: Mixing = field(default_factory=Mixing)


def _of_whole_clips(graph: CheckedGraph) -> CheckedGraph:
    if graph.card.state is None:
        return graph
    import onnx

    from cabinbench.export.unrolling import unroll

    unrolled = unroll(onnx.load_from_string(graph.content), graph.card)
    return replace(graph, content=unrolled.SerializeToString())


class ModelSource:
    """A `model.yaml`, a bundle or a `Model` in memory. It gives the model as a `bundle` of graphs
    and as a PyTorch `network`. Gradients come from that network, or else from a graph.

    `source` is the model that a bundle, an ONNX file or an engine was made from.
    """

    def __init__(
        self,
        model: ModelLike,
        *,
        source: ModelLike | None = None,
        options: ExportOptions | None = None,
        progress: Progress = no_progress,
    ) -> None:
        self.options, self.progress = options or ExportOptions(), progress
        self.model: Bundle | ModelDescription
        self._in_memory = model if isinstance(model, Model) else None
        if isinstance(model, Model):
            self.model, self.path = model.description, model.description.path
        elif isinstance(model, str | os.PathLike):
            self.path = Path(model)
            self.model = (load_bundle if self.path.is_dir() else load_description)(self.path)
        else:
            raise InputError(
                f"a model is a path or a workflows.Model, not a {type(model).__name__}; "
                "give workflows.Model(module, labels=..., clip=..., input=...)"
            )
        self._converted: dict[Precision, Network | ExportError] = {}
        self.source = ModelSource(source, progress=progress) if source else None
        if self.source and (self.source.card.labels, self.source.card.clip.dims) != (
            self.card.labels,
            self.card.clip.dims,
        ):
            raise InputError(f"{self._not_its_source}: its labels or its clip's size differ")

    def set_up_export(
        self, options: CalibrationOptions, data: str | Path | None, tensorrt: str | None
    ) -> None:
        """Choose the calibration clips, and the TensorRT version that graphs are checked for.

        Unless `options` name other clips, INT8 is calibrated on the train split of `data`.
        """
        clips, split = options.get("calibration"), options.get("calibration_split")
        if isinstance(self.model, Bundle) or self.own_engine:
            if clips or split is not None:
                raise InputError(f"{self.path} is calibrated already; leave out --calibration")
        elif not clips and self.needs_calibration:
            if data is None or (split is None and "train" not in splits_in(Path(data))):
                raise InputError(
                    "int8 is calibrated on a train split, and there is none; give --calibration"
                )
            clips = data
        calibration = CalibrationData.from_options({**options, "calibration": clips})
        self.options = replace(self.options, calibration=calibration, tensorrt=tensorrt)

    def for_worker(self, *, exported: bool, gradients: bool) -> "ModelSource":
        """A copy that can be pickled. If `exported`, it holds the bundle, and needs the model's
        own files only for `gradients`.
        """
        sent = copy.copy(self)
        vars(sent).pop("network", None)
        vars(sent).pop("_source_graph", None)
        sent._converted = {}
        sent.options, sent.progress = ExportOptions(self.options.precisions), no_progress
        source = self.source
        if exported:
            sent.model, sent._in_memory = self.bundle, None
            source = (source or self) if gradients and self.has_network else None
            if gradients and not self.has_network:  # the bundle may have lower precisions only
                vars(sent)["_graph"] = self._graph
        elif isinstance(self.model, ModelDescription) and not self._in_memory:
            sent.model = load_description(self.path.absolute())
        sent.source = source and source.for_worker(exported=False, gradients=gradients)
        return sent

    @property
    def card(self) -> ModelCard:
        """The labels, clip and alarm rule. The model isn't loaded, so `output` may be None."""
        return self.model.card if isinstance(self.model, Bundle) else self.model

    @property
    def own_engine(self) -> ModelDescription | None:
        """The description, if it names a TensorRT engine that the user built."""
        model = self.model
        return model if isinstance(model, ModelDescription) and model.source.engine else None

    @property
    def has_network(self) -> bool:
        model = (self.source or self).model
        return isinstance(model, ModelDescription) and model.source.is_pytorch

    @property
    def precisions(self) -> tuple[Precision, ...]:
        if isinstance(self.model, Bundle):
            return self.options.precisions or (self.model.manifest.graphs[0].precision,)
        return self.options.precisions or (self._onnx_precision,)

    @property
    def source_logits(self) -> list[list[float]] | None:
        """The source model's logits on the probes, which identify it in a run. They are None for
        a user's own engine that has no `source`.
        """
        exported = self.source if self.own_engine else self
        return exported.bundle.manifest.source_logits if exported else None

    @property
    def needs_calibration(self) -> bool:
        """Whether an INT8 graph is to be made here, as opposed to one that came ready."""
        if isinstance(self.model, Bundle) or self.own_engine:
            return False
        return "int8" in self.precisions and self._onnx_precision == "fp32"

    @cached_property
    def _onnx_precision(self) -> Precision:
        """The precision of the user's ONNX file, or fp32 for any other model."""
        if isinstance(self.model, Bundle) or not self.model.source.onnx:
            return "fp32"
        from cabinbench.export.onnx_source import precision_in

        return precision_in(self.model.source.onnx)

    def require_network(self, purpose: str) -> None:
        """Raise at once, saying why, if there is no PyTorch model to be had."""
        if self.has_network:
            require("torch", purpose)
            return
        other = self.source or self
        lack = f"{other.path} names only {'an engine' if other.own_engine else 'an ONNX file'}"
        if isinstance(other.model, Bundle):
            lack = f"the bundle {other.path} holds no code"
        raise InputError(f"{purpose} needs the PyTorch model, but {lack}; {_ADD_SOURCE}")

    def require_gradients(self, purpose: str) -> None:
        """Raise at once, saying why, unless there is a PyTorch model or a graph that converts."""
        other = self.source or self
        if self.has_network or other.own_engine:
            self.require_network(purpose)
            return
        require("torch", purpose)
        require("onnx2pytorch", purpose)
        if isinstance(fault := other._convert(other._graph), ExportError):
            raise InputError(
                f"{purpose} needs gradients, and the graph of {other.path} gives none: {fault}; "
                f"{_ADD_SOURCE}"
            )

    @cached_property
    def network(self) -> "Network":
        """The PyTorch model. One that comes from `source` is checked to be the same model."""
        self.require_network(f"loading {self.path}")
        if self.source:
            if not self.own_engine:  # that is checked against the source when it is opened
                self._check_same_model(self.source.network)
            return self.source.network
        assert isinstance(self.model, ModelDescription)
        for description in self.progress([self.model], "Loading the model"):
            from cabinbench.models.network import Network, copy_network, load_module
            from cabinbench.models.streaming_network import StreamingNetwork

            make = StreamingNetwork if description.state else Network
            if self._in_memory:
                network = copy_network(self._in_memory.module, description, make)
            else:
                network = make(load_module(description), description)
        return network

    def crafting_network(self) -> "Network":
        """The network for attacks' gradients: on CUDA if it runs there, whatever the back end."""
        self.require_gradients("a white-box attack")
        from cabinbench.models.torch_backend import for_gradients

        other = self.source or self
        if self.has_network and not getattr(self.network, "cuts_gradients", False):
            return for_gradients(self.network)
        # A graph's gradient reaches the earlier steps, whatever its source detached.
        require("onnx2pytorch", "a white-box attack")
        if isinstance(network := other._convert(other._graph), ExportError):
            raise InputError(
                f"{other.path}: the model detaches its state, so no gradient reaches the earlier "
                f"frames, and its graph gives none either: {network}; take out the detach"
            )
        return for_gradients(network)

    def lowered_networks(self) -> "dict[str, Network]":
        """By precision, the FP16 and INT8 graphs that are judged, for a second try at an attack.

        The graph that `crafting_network` is made from isn't among them.
        """
        from cabinbench.models.torch_backend import for_gradients

        if self.own_engine:
            return {}
        first = "fp32" if self.has_network else self._graph.precision
        networks: dict[str, Network] = {}
        for precision in (lower for lower in self.precisions if lower != first):
            try:
                require("onnx2pytorch", "that")
                made = self._convert(CheckedGraph.in_bundle(self.bundle, precision))
            except MissingPartError as error:
                made = ExportError(error)
            if isinstance(made, ExportError):
                _log.warning("no gradients are taken through the %s graph: %s", precision, made)
            else:
                networks[precision] = for_gradients(made)
        return networks

    @cached_property
    def _graph(self) -> CheckedGraph:
        """The most precise graph of a bundle or an ONNX file, whichever precision is judged."""
        if isinstance(self.model, Bundle):
            return CheckedGraph.in_bundle(self.model)
        source = self._source_graph
        content, precision = source.graph.SerializeToString(), source.precision
        expectation = expect(source.probe_logits, precision, within=source.precise_within)
        if precision == "int8":  # its tolerance depends on its own rounding noise
            with OnnxRuntimeBackend(content, source.card, precision=precision) as engine:
                expectation = record_expectation(
                    engine, source.probes, precision, within=source.precise_within
                )
        return CheckedGraph(content, precision, source.card, source.probes, expectation)

    def _convert(self, graph: CheckedGraph) -> "Network | ExportError":
        """The graph as a network, or why it can't be one. Each graph is tried once."""
        if graph.precision not in self._converted:
            for _ in self.progress([graph], f"Converting the {graph.precision} graph"):
                try:
                    self._converted[graph.precision] = network_from_graph(_of_whole_clips(graph))
                except ExportError as error:
                    self._converted[graph.precision] = error
        return self._converted[graph.precision]

    @cached_property
    def bundle(self) -> Bundle:
        """The bundle that was given, or else the model exported in memory."""
        if isinstance(self.model, Bundle):
            return self.model
        if self.own_engine:
            raise InputError(f"{self.path} names a TensorRT engine, which can't be exported")
        if self.source:
            alone = copy.copy(self)
            vars(alone).pop("network", None)
            alone.source = None
            return alone.bundle
        data = self.options.calibration
        require("onnxruntime", "exporting")
        from cabinbench.export.exporter import Exporter

        calibration = data.read(self.card, self.progress) if data else None
        graph = self._source_graph
        if (own := graph.precision) != "fp32" and self.precisions != (own,):
            raise InputError(
                f"{self.path}: the model is {own} already, and has no other precision; "
                f"give --precision {own}, or name the float32 model under 'source'"
            )
        if data is None and own == "fp32" and "int8" in self.precisions:
            raise InputError("int8 needs clips to calibrate on; export it with --calibration DATA")
        options = self.options
        exporter = Exporter(graph, calibration, options.tensorrt, self.progress, options.mixing)
        return exporter.bundle(self.precisions)

    def float_graph(self) -> "onnx.ModelProto | None":
        """The plain float32 graph, whichever precisions are exported. A bundle may lack it."""
        import onnx

        if isinstance(self.model, Bundle):
            if "fp32" not in self.model.precisions:
                return None
            return onnx.load_from_string(self.model.files[self.model.variants("fp32")[0].file])
        return self._source_graph.graph if self._source_graph.precision == "fp32" else None

    @cached_property
    def _source_graph(self) -> "SourceGraph":
        description = self.model
        assert isinstance(description, ModelDescription)
        require("onnxruntime", "exporting")
        if file := description.source.onnx:
            from cabinbench.export.onnx_source import graph_from_onnx
            from cabinbench.export.streaming_onnx import graph_from_streaming_onnx

            read = graph_from_streaming_onnx if description.state else graph_from_onnx
            convert = partial(read, file, description)
        else:
            network = self.network  # first, since it says what to install if torch is missing
            from cabinbench.export.streaming_torch import graph_from_streaming_network
            from cabinbench.export.torch_source import graph_from_network
            from cabinbench.models.streaming_network import StreamingNetwork

            if isinstance(network, StreamingNetwork):
                convert = partial(graph_from_streaming_network, network)
            else:
                convert = partial(graph_from_network, network)
        (graph,) = (convert() for _ in self.progress([description], "Exporting"))
        return graph

    @property
    def _not_its_source(self) -> str:
        return f"--source {self.source and self.source.path} isn't the model in {self.path}"

    def _check_same_model(self, network: "Network") -> None:
        from cabinbench.models.torch_backend import TorchBackend

        probes, precision = self.bundle.probes, self.bundle.manifest.source_precision
        logits = np.array(self.bundle.manifest.source_logits, np.float32)
        within = network.body.head.precise_within
        try:
            with TorchBackend(network) as backend:
                if precision == "fp32":
                    expectation = expect(logits, within=within)
                    check_agreement(backend, probes, expectation, against="it", batch=1)
                else:  # someone else lowered its precision, in an unknown way
                    known = record_expectation(backend, probes, "fp32", within=within)
                    expectation = expect_of_another_build(known, logits, precision, within=within)
                    if fault := disagreement(logits, expectation):
                        raise EngineError(f"the {precision} graph disagrees with it: {fault}")
        except EngineError as error:
            raise InputError(f"{self._not_its_source}: {error}") from None
        # The deployed model's alarm rule and clip rule hold, whatever the source's file says.
        network.card = self.bundle.card
