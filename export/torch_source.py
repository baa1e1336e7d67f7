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
from cabinbench.core.model.outputs import Head
from cabinbench.core.model.probes import make_probes
from cabinbench.core.protocols import Clips, Logits
from cabinbench.export.adaptive_pools import GatheredPools
from cabinbench.export.source_graph import SourceGraph
from cabinbench.export.trace_faults import explain_error, explain_mismatch
from cabinbench.export.traced_batch import follow_batch
from cabinbench.export.wrapping import wrap
from cabinbench.models.network import Network
from cabinbench.models.torch_backend import TorchBackend
from cabinbench.runtime.agreement import run_singly

_LOGITS = Head("logits", single=False, cut=False)  # `Network.body` has applied the real head
_BATCH = 2  # the clips that are traced


def graph_from_network(network: Network) -> SourceGraph:
    """Trace the network, and check the graph against it."""

    def logits_of(clips: Clips) -> Logits:
        with TorchBackend(network) as backend:
            return run_singly(backend, clips)

    def checked(traced: onnx.ModelProto) -> SourceGraph:
        graph, within = wrap(traced, description, _LOGITS), network.body.head.precise_within
        source = SourceGraph(graph, network.card, probes, known, logits_of, within, ("torch",))
        source.check()
        return source

    description = network.description
    probes, failed = make_probes(description.clip), f"{description.path}: the export failed"
    inputs = network.model_input(torch.tensor(probes[: _BATCH + 1]).float())
    try:
        traced, known = _trace(network, inputs[:_BATCH]), logits_of(probes)
    except (EngineError, ExportError) as error:
        raise ExportError(f"{failed}: {error}") from error
    try:
        return checked(traced)
    except (EngineError, ExportError) as error:
        with suppress(EngineError, ExportError):  # the first fault is the one to report
            if freed := follow_batch(traced, _trace(network, inputs), _BATCH):
                source = checked(freed)
                source.check(batch=2 * _BATCH + 1)  # a size that neither trace had
                return source
        mend = explain_mismatch(network.body.module, inputs[:1])
        raise ExportError(f"{failed}: {error}; {mend}") from error


def _trace(network: Network, example: Tensor) -> onnx.ModelProto:
    """A graph from the model's own normalised input to logits. PyTorch's own form of an adaptive
    pool is the faster one, so it is tried first.
    """
    try:
        try:
            return _export(network.body, example)
        except torch.onnx.errors.SymbolicValueError:
            with GatheredPools():
                return _export(network.body, example)
    except Exception as error:
        raise ExportError(explain_error(error, network.body.module)) from error


def _export(body: nn.Module, example: Tensor) -> onnx.ModelProto:
    graph = io.BytesIO()
    fast_attention = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)  # its fused kernels have no ONNX form
    # On an error, this prints the whole graph from C++, and no option turns it off.
    no_dump = patch.object(torch._C, "_jit_onnx_log", lambda *parts: None, create=True)
    try:
        # Tracing warns of what might go wrong; the check against the source finds what did.
        with warnings.catch_warnings(), redirect_stdout(sys.stderr), no_dump:
            warnings.simplefilter("ignore")
            torch.onnx.export(
                body,
                (example,),
                graph,  # type: ignore[arg-type]
                dynamo=False,  # the newer exporter returns opset 18 when asked for 17
                opset_version=OPSET,
                input_names=["input"],
                output_names=["output"],
                dynamic_axes={"input": {0: "batch"}, "output": {0: "batch"}},
            )
    finally:
        torch.backends.mha.set_fastpath_enabled(fast_attention)
    return onnx.load_from_string(graph.getvalue())
