"""Graphs of a given signature, and a model that is right only if it is fed rightly."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from cabinbench.core.model.clip_shape import ClipShape
from cabinbench.core.video.encoding import write_lossless

CLIP = {"frames": 2, "height": 8, "width": 8, "seconds": 1.0, "fit": "stretch"}
INPUT = {"layout": "NCTHW", "channels": "bgr", "mean": 0.5, "std": 0.5}
LABELS = ["fight", "calm"]


def write_graph(path, inputs, outputs, nodes=None, **constants):
    ends = (
        [helper.make_tensor_value_info(n, TensorProto.FLOAT, dims) for n, dims in end.items()]
        for end in (inputs, outputs)
    )
    nodes = nodes or [helper.make_node("Identity", [next(iter(inputs))], [n]) for n in outputs]
    weights = [numpy_helper.from_array(np.asarray(v), name) for name, v in constants.items()]
    graph = helper.make_graph(nodes, "test", *ends, weights)
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
    return path


def write_fussy_model(path, bias=0.0):
    """It says fight if the mean of the input's first channel is within 0.1 of 0.5.

    With `INPUT`, that is a mean blue of 179 to 204.
    """
    nodes = [
        helper.make_node("ReduceMean", ["x"], ["colour"], axes=[2, 3, 4], keepdims=0),
        helper.make_node("Gemm", ["colour", "first", "centre"], ["off"]),
        helper.make_node("Abs", ["off"], ["far"]),
        helper.make_node("Gemm", ["far", "w", "b"], ["logits"]),
    ]
    first, centre = np.float32([[1], [0], [0]]), np.float32([-0.5])
    w, b = np.float32([[-20, 0]]), np.float32([2 + bias, 0])
    ends = {"x": ["n", 3, 2, 8, 8]}, {"logits": ["n", 2]}
    return write_graph(path, *ends, nodes, first=first, centre=centre, w=w, b=b)


def write_clips(folder, count=40, groups=40):
    """Wide clips whose middle is less blue than their sides, so that the fit matters too."""
    rng, rows = np.random.default_rng(0), ["path,label,group"]
    shape = ClipShape(frames=2, height=8, width=16, seconds=1.0)
    for number in range(count):
        label = LABELS[number % 2]
        blue = 191 if label == "fight" else (125, 160, 220)[number % 3]
        clip = np.full(shape.dims, rng.integers(0, 90), np.uint8)
        clip[..., 2] = blue + rng.integers(-4, 5) + np.repeat([30, -30, -30, 30], 4)
        write_lossless(folder / f"{number}.mkv", clip, shape)
        rows.append(f"{number}.mkv,{label},camera{number % groups}")
    (folder / "clips.csv").write_text("\n".join(rows))
    return folder / "clips.csv"
