"""Tracing a PyTorch model into an ONNX graph."""

import io
import sys
import warnings
from contextlib import redirect_stdout, suppress
from unittest.mock import patch

import onnx
import torch
from torch import Tensor, nn

from cabinbench.core.errors import EngineError, ExportError
from cabinbench.core.model.bundle import OPSET
from cabinbench.core.model.outputs import LOGITS
from cabinbench.core.model.probes import make_probes
from cabinbench.core.protocols import Clips, Logits
from cabinbench.export.adaptive_pools import GatheredPools
from cabinbench.export.sliced_splits import SlicedSplits
from cabinbench.export.source_graph import SourceGraph
from cabinbench.export.trace_faults import explain_error, explain_mismatch
from cabinbench.export.traced_batch import follow_batch
from cabinbench.export.wrapping import wrap
from cabinbench.models.network import Network
from cabinbench.models.torch_backend import TorchBackend
from cabinbench.runtime.agreement import run_singly

_BATCH = 2  # the clips that are traced


def graph_from_network(network: Network) -> SourceGraph:
    """Trace the network, and check the graph against it. If no graph for any batch size passes
    that check, the graph takes one clip at a time.
    """

    def logits_of(clips: Clips) -> Logits:
        with TorchBackend(network) as backend:
            return run_singly(backend, clips)

    def inputs(count: int) -> list[Tensor]:
        return network.model_inputs(torch.tensor(probes[:count]).float())

    def checked(traced: onnx.ModelProto, copies: int | None = None) -> SourceGraph:
        # `Network.body` has applied the real head.
        graph, within = wrap(traced, description, LOGITS, copies), network.body.head.precise_within
        source = SourceGraph(graph, network.card, probes, known, logits_of, within, ("torch",))
        source.check()
        return source

    def for_any_batch(traced: onnx.ModelProto) -> SourceGraph | None:
        with suppress(EngineError, ExportError):
            return checked(traced)
        with suppress(EngineError, ExportError):
            larger = _trace(network, inputs(_BATCH + 1), axis)
            if freed := follow_batch(traced, larger, _BATCH, axis, inputs(1)[0].shape[axis]):
                source = checked(freed)
                source.check(batch=2 * _BATCH + 1)  # a size that neither trace had
                return source
        return None

    description, axis = network.description, network.description.input.batch_axis
    probes, failed = make_probes(description.clip), f"{description.path}: the export failed"
    try:
        batched = None if network.one_at_a_time else _trace(network, inputs(_BATCH), axis)
        known = logits_of(probes)
        if batched and (source := for_any_batch(batched)):
            return source
        single = _trace(network, inputs(1), None)
    except (EngineError, ExportError) as error:
        raise ExportError(f"{failed}: {error}") from error
    try:
        return checked(single, copies=1)
    except (EngineError, ExportError) as error:
        mend = explain_mismatch(network.body.module, lambda: network.body(*inputs(1)))
        raise ExportError(f"{failed}: {error}; {mend}") from error


def _trace(network: Network, inputs: list[Tensor], batch_axis: int | None) -> onnx.ModelProto:
    """A graph from the model's own normalised inputs to logits."""
    return trace(network.body, inputs, network.body.module, batch_axis)


def trace(
    body: nn.Module, inputs: list[Tensor], module: nn.Module, batch_axis: int | None = None
) -> onnx.ModelProto:
    """Trace `body`, which calls the user's `module`. Its inputs are named input, input_1 and so on.

    PyTorch's own form of an adaptive pool is the faster one, so it is tried first.
    """
    try:
        try:
            return _export(body, inputs, batch_axis)
        except torch.onnx.errors.SymbolicValueError:
            with GatheredPools():
                return _export(body, inputs, batch_axis)
    except Exception as error:
        raise ExportError(explain_error(error, module)) from error


def _export(body: nn.Module, inputs: list[Tensor], batch_axis: int | None) -> onnx.ModelProto:
    graph, names = io.BytesIO(), ["input", *(f"input_{n}" for n in range(1, len(inputs)))]
    dynamic = None
    if batch_axis is not None:  # with frames as the batch, each pathway has a size of its own
        dynamic = {name: {batch_axis: f"{name}_batch"} for name in names} | {"output": {0: "batch"}}
    fast_attention = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)  # its fused kernels have no ONNX form
    # On an error, this prints the whole graph from C++, and no option turns it off.
    no_dump = patch.object(torch._C, "_jit_onnx_log", lambda *parts: None, create=True)
    try:
        # Tracing warns of what might go wrong; the check against the source finds what did.
        with warnings.catch_warnings(), redirect_stdout(sys.stderr), no_dump, SlicedSplits():
            warnings.simplefilter("ignore")
            torch.onnx.export(
                body,
                tuple(inputs),
                graph,  # type: ignore[arg-type]
                dynamo=False,  # the newer exporter returns opset 18 when asked for 17
                opset_version=OPSET,
                input_names=names,
                output_names=["output"],
                dynamic_axes=dynamic,
            )
    finally:
        torch.backends.mha.set_fastpath_enabled(fast_attention)
    return onnx.load_from_string(graph.getvalue())
