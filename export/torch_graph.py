"""Tracing a PyTorch model into an ONNX graph."""

import io
import sys
import warnings
from contextlib import redirect_stdout

import onnx
import torch

from cabinbench.core.errors import ExportError, cause_of
from cabinbench.core.model.bundle import OPSET
from cabinbench.core.protocols import Clips
from cabinbench.models.network import Network


def trace(network: Network, probes: Clips) -> onnx.ModelProto:
    """A graph from the model's own normalised input to logits, for any batch size."""
    example = network.model_input(torch.tensor(probes[:2]).float())
    graph = io.BytesIO()
    fast_attention = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)  # its fused kernels have no ONNX form
    try:
        # Tracing warns of what might go wrong; the check against the source finds what did.
        with warnings.catch_warnings(), redirect_stdout(sys.stderr):
            warnings.simplefilter("ignore")
            torch.onnx.export(
                network.body,
                (example,),
                graph,  # type: ignore[arg-type]
                dynamo=False,  # the newer exporter returns opset 18 when asked for 17
                opset_version=OPSET,
                input_names=["input"],
                output_names=["output"],
                dynamic_axes={"input": {0: "batch"}, "output": {0: "batch"}},
            )
    except Exception as error:
        raise ExportError(f"PyTorch can't export it at opset {OPSET}: {cause_of(error)}") from error
    finally:
        torch.backends.mha.set_fastpath_enabled(fast_attention)
    return onnx.load_from_string(graph.getvalue())
