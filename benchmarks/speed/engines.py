"""Our exported graph and our back end, beside what ONNX Runtime gives without them."""

import io
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch

from benchmarks.clips import default_engine
from benchmarks.speed.timing import turn_about
from benchmarks.speed.x3d import write_x3d
from cabinbench.core.model.bundle import INPUT_NAME, OPSET, Bundle
from cabinbench.device_profiles.host import describe_host
from cabinbench.engines.engine import Engine

_SESSIONS = 5


def bare_session(graph: bytes, threads: int | None = None) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads or describe_host().cores
    return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])


def graph_of(engine: Engine, bundle: Bundle) -> bytes:
    (entry,) = (g for g in bundle.manifest.graphs if g.sha256 == engine.info.hash)
    return bundle.files[entry.file]


def beside_a_bare_session(model: Path, data: Path, scratch: Path) -> Iterator[str]:
    """Like sessions differ by a few percent, so each side has several, and one is a control."""
    loader, rivals = default_engine(model), {}
    clips = loader.model.bundle.probes[:1]
    with ExitStack() as held:
        for number in range(_SESSIONS):
            engine = held.enter_context(loader.open())
            rivals["ours", number] = partial(engine.run, clips)
            for name in ("bare", "control"):
                session = bare_session(graph_of(engine, loader.model.bundle))
                rivals[name, number] = partial(session.run, None, {INPUT_NAME: clips})
        times = turn_about(rivals, rounds=20, calls=30)
    ours, bare, control = np.reshape(list(times.values()), (_SESSIONS, 3)).mean(0)
    yield f"ours {1000 * ours:.2f} ms, a bare session {1000 * bare:.2f} ms: {ours / bare - 1:+.1%}"
    yield f"other bare sessions: {control / bare - 1:+.1%}"


def x3d_beside_a_plain_export(model: Path, data: Path, scratch: Path) -> Iterator[str]:
    loader = default_engine(write_x3d(scratch, "x3d-s", 13))
    with loader.open() as engine:
        network, clips = loader.model.network, loader.model.bundle.probes
        (inputs,), plain = network.model_inputs(torch.tensor(clips).float()), io.BytesIO()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            torch.onnx.export(
                network.body,
                (inputs[:1],),
                plain,
                input_names=["x"],
                opset_version=OPSET,
                dynamo=False,
            )
        session, singly = bare_session(plain.getvalue()), inputs.numpy()[:, None]
        error = max(
            np.abs(engine.run(clip[None]) - session.run(None, {"x": one})[0]).max()
            for clip, one in zip(clips, singly, strict=True)
        )
        rivals = {
            f"ours ({engine.variant})": partial(engine.run, clips[:1]),
            "the plain export": partial(session.run, None, {"x": singly[0]}),
            "the plain export on OpenVINO": partial(_on_openvino(plain.getvalue()), singly[0]),
        }
        times = turn_about(rivals, rounds=60, calls=3)
    for name, seconds in times.items():
        yield f"{name} {1000 * seconds:.1f} ms: {times['the plain export'] / seconds:.2f}x"
    yield f"our logits are within {error:.1e} of the plain export's, on {len(clips)} clips"


def _on_openvino(graph: bytes) -> Callable[[Any], Any]:
    sys.modules["openvino_telemetry"] = None  # it then sends nothing
    import openvino

    core = openvino.Core()
    settings = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
    return core.compile_model(core.read_model(graph), "CPU", settings)
