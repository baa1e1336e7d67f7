"""A model with two alarms whose answers can be worked out by hand, and clips for it.

The logit of `fight` is a tenth of red's distance from 128, that of `fall` the same of green, and
that of `calm` is -5 with sigmoids and 0 with a softmax.
"""

import numpy as np
import onnx

from cabinbench.core.video.encoding import write_lossless
from tests.support import SHAPE, write_model

LABELS = ["calm", "fight", "fall"]


def write_colour_model(folder, *, sigmoids=True, **changes):
    text = f"""<ir_version: 8, opset_import: ["": 17]>
        colours (float[N, 3, 4, 32, 40] x) => (float[N, 3] y)
        <float[3, 3] weights = {{0, 25.5, 0, 0, 0, 25.5, 0, 0, 0}},
         float[3] lines = {{{5 if sigmoids else 0}, 12.8, 12.8}}> {{
            means = ReduceMean<axes = [2, 3, 4], keepdims = 0>(x)
            scaled = MatMul(means, weights)
            logits = Sub(scaled, lines)
            y = {"Sigmoid" if sigmoids else "Identity"}(logits)
        }}"""
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(onnx.parser.parse_model(text), folder / "model.onnx")
    keys = {"labels": LABELS, "alarm": {"fight": 0.5, "fall": 0.5}} | changes
    return write_model(folder, source={"onnx": "model.onnx"}, **keys)


def flat(red, green, frames=SHAPE.frames):
    return np.full((frames, *SHAPE.dims[1:]), (red, green, 100), np.uint8)


def write_colour_clips(folder, rows, header="path,label"):
    """Each row is a clip's red and green, and then the rest of its line. It is RED-GREEN.mkv."""
    lines = [header]
    for red, green, *cells in rows:
        write_lossless(folder / f"{red}-{green}.mkv", flat(red, green), SHAPE)
        lines.append(",".join([f"{red}-{green}.mkv", *cells]))
    (folder / "clips.csv").write_text("\n".join(lines) + "\n")
    return folder / "clips.csv"
