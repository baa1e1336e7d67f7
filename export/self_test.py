"""Small generated models to try a machine on. They need no PyTorch and no footage."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import yaml
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from cabinbench.core.hashes import hash_bytes
from cabinbench.core.model.bundle import (
    INPUT_NAME,
    OPSET,
    OUTPUT_NAME,
    PROBES,
    Agreement,
    Bundle,
    GraphEntry,
    Manifest,
    StoredFile,
    pack_probes,
)
from cabinbench.core.model.clip_shape import ClipShape
from cabinbench.core.model.description import ModelCard
from cabinbench.core.model.probes import make_probes
from cabinbench.core.model.source_section import PRECISIONS, Precision
from cabinbench.core.protocols import Clips, Logits
from cabinbench.core.video.encoding import write_lossless
from cabinbench.export.wrapping import IR_VERSION, Chain, bundle_graph
from cabinbench.runtime.agreement import expect

CARD = ModelCard(
    name="self-test",
    labels=("a", "b"),
    alarm="b",
    clip=ClipShape(frames=4, height=16, width=16, seconds=1),
)
_FILTERS = 16
_DRIVE_SECONDS, _DRIVE_FPS = 4, 25
_RESIDUAL_NETWORK = f"""<ir_version: {IR_VERSION}, opset_import: ["": {OPSET}]>
residual (float[N, 3, 4, 16, 16] video) => (float[N, 2] logits) {{
    stem = Conv<strides = [2, 2, 2]>(video, stem_kernel)
    skipped = Relu(stem)
    branch = Conv<pads = [1, 1, 1, 1, 1, 1]>(skipped, branch_kernel)
    joined = Add(skipped, branch)
    features = Relu(joined)
    pooled = GlobalAveragePool(features)
    flat = Flatten(pooled)
    logits = MatMul(flat, linear)
}}"""


@dataclass(frozen=True)
class SelfTest:
    graph: bytes
    clips: Clips
    logits: Logits


def self_test(precision: Precision) -> SelfTest:
    """A 3-D convolution, a ReLU and a linear layer, on numbers that every precision holds."""
    kernel, linear = _weights()
    clips = make_probes(CARD.clip) & np.uint8(0xFE)  # even levels fit in int8 at a step of 2
    dtype = np.dtype(np.float16 if precision == "fp16" else np.float32)
    chain = Chain(INPUT_NAME, "test")
    chain.then("Cast", to=helper.np_dtype_to_tensor_dtype(dtype))
    chain.then("Transpose", perm=[0, 4, 1, 2, 3])
    data = chain.then("Mul", np.array(1 / 256, dtype))
    chain.constants.append(numpy_helper.from_array(kernel.astype(dtype), "kernel"))
    weights = "kernel"
    if precision == "int8":
        data, weights = _through_int8(chain, data, 2 / 256), _through_int8(chain, weights, 1 / 16)
    chain.end = data
    chain.then("Conv", weights, kernel_shape=[4, 4, 4], strides=[4, 4, 4])
    chain.then("Relu")
    chain.then("Flatten")
    chain.then("MatMul", linear.astype(dtype))
    chain.then("Cast", to=TensorProto.FLOAT)
    chain.nodes[-1].output[0] = OUTPUT_NAME
    graph = bundle_graph(chain.nodes, CARD)
    graph.initializer.extend(chain.constants)
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
    return SelfTest(model.SerializeToString(), clips, _known_logits(clips))


def known_bundle() -> Bundle:
    """The self-test's graphs, with its answers as those that an engine must give."""
    tests = {precision: self_test(precision) for precision in PRECISIONS}
    files = {f"{precision}.onnx": test.graph for precision, test in tests.items()}
    graphs = [
        GraphEntry(
            file=f"{precision}.onnx",
            sha256=hash_bytes(test.graph),
            precision=precision,
            variant="plain",
            opset=OPSET,
            size_bytes=len(test.graph),
            on_probes=Agreement(clips=0, same_verdict=0, largest_logit_error=0),
            **dict(expect(test.logits, precision)),
        )
        for precision, test in tests.items()
    ]
    files[PROBES] = pack_probes(tests["fp32"].clips)
    manifest = Manifest(
        model=CARD,
        graphs=graphs,
        probes=StoredFile(file=PROBES, sha256=hash_bytes(files[PROBES])),
        source_logits=tests["fp32"].logits.tolist(),
        versions={},
    )
    return Bundle(manifest, files)


def write_drive(path: Path) -> None:
    """Write a video of a still scene that the model finds calm, and then of one that alarms it."""
    pictures = make_probes(CARD.clip)[:, 0]
    stills = pictures[:, None].repeat(CARD.clip.frames, axis=1)
    lead = np.diff(_known_logits(stills)).ravel()
    count = _DRIVE_SECONDS * _DRIVE_FPS
    frames = pictures[[lead.argmin(), lead.argmax()]].repeat(count // 2, axis=0)
    timing = CARD.clip.model_copy(update={"frames": count, "seconds": _DRIVE_SECONDS})
    write_lossless(path, frames, timing)


def write_model_to_export(folder: Path) -> tuple[Path, Path]:
    """Write a `model.yaml` of a residual network in ONNX, and clips to calibrate it on."""
    for index, clip in enumerate(make_probes(CARD.clip)):
        write_lossless(folder / "clips" / CARD.labels[index % 2] / f"{index}.mkv", clip, CARD.clip)
    model, rng = onnx.parser.parse_model(_RESIDUAL_NETWORK), np.random.default_rng(0)
    for name, shape, spread in (
        ("stem_kernel", (_FILTERS, 3, 2, 2, 2), 0.2),
        ("branch_kernel", (_FILTERS, _FILTERS, 3, 3, 3), 0.05),
        ("linear", (_FILTERS, 2), 1),
    ):
        weights = rng.normal(0, spread, shape).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(weights, name))
    onnx.save(model, folder / "model.onnx")
    description = CARD.model_dump(mode="json", exclude_unset=True) | {
        "name": "self-test-export",
        "output": "logits",
        "input": {"layout": "NCTHW", "mean": 0.45, "std": 0.225},
        "source": {"onnx": "model.onnx"},
    }
    (folder / "model.yaml").write_text(yaml.safe_dump(description))
    return folder / "model.yaml", folder / "clips"


def _weights() -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    rng = np.random.default_rng(0)
    kernel = rng.integers(-4, 5, (_FILTERS, 3, 4, 4, 4)) / 16
    return kernel, rng.integers(-4, 5, (_FILTERS * 16, 2)) / 16


def _known_logits(clips: Clips) -> Logits:
    kernel, linear = _weights()
    blocks = (clips / 256).reshape(-1, 4, 4, 4, 4, 4, 3)
    features = np.maximum(np.einsum("ntyhxwc,fcthw->nfyx", blocks, kernel), 0)
    return np.asarray(features.reshape(len(clips), -1) @ linear, np.float32)


def _through_int8(chain: Chain, tensor: str, step: float) -> str:
    chain.end = tensor
    settings = np.array(step, np.float32), np.array(0, np.int8)
    chain.then("QuantizeLinear", *settings)
    return chain.then("DequantizeLinear", *settings)
