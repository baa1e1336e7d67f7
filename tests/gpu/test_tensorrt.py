"""The real TensorRT on a real GPU. These need neither torch nor ONNX Runtime."""

import numpy as np
import pytest

from cabinbench import workflows
from cabinbench.core.errors import EngineError, MissingPartError
from cabinbench.core.model.bundle import save_bundle
from cabinbench.core.model.source_section import PRECISIONS
from cabinbench.core.video.encoding import write_lossless
from cabinbench.export import self_test as known
from cabinbench.export.self_test import CARD, self_test
from cabinbench.runtime.agreement import expect
from cabinbench.runtime.backends.tensorrt.gpu import find_gpu
from tests.support import ROOT, opened

KNOWN = self_test("fp32")
ON_A_GPU = [pytest.param(name, marks=pytest.mark.gpu) for name in ("real", "trt_on_real_cuda")]


@pytest.fixture(params=[*ON_A_GPU, "trt"], autouse=True)
def gpu(request):
    """They run on the stand-in too, so that a failure on a board isn't the test's own fault."""
    if request.param != "real":
        pytest.importorskip("onnxruntime")
        request.getfixturevalue(request.param)
    try:
        find_gpu()
    except MissingPartError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="module")
def known_bundle(tmp_path_factory):
    save_bundle(known.known_bundle(), folder := tmp_path_factory.mktemp("known"))
    return folder


@pytest.mark.parametrize("precision", PRECISIONS)
def test_any_batch_gives_the_known_answers(known_bundle, precision):
    rng, allowed = np.random.default_rng(0), expect(KNOWN.logits, precision).tolerance
    with opened(known_bundle, "tensorrt", precision) as engine:
        for count in (1, 2, 5, 70, 1, 33):
            chosen = rng.integers(len(KNOWN.clips), size=count)
            assert (abs(engine.run(KNOWN.clips[chosen]) - KNOWN.logits[chosen]) <= allowed).all()
        assert min(engine.stage_ms.values()) > 0


def test_an_engine_is_built_once_pinned_and_attacked(known_bundle, tmp_path):
    for index, (clip, logits) in enumerate(zip(KNOWN.clips[:4], KNOWN.logits, strict=False)):
        write_lossless(tmp_path / "data" / "ab"[logits.argmax()] / f"{index}.mkv", clip, CARD.clip)
    (built,) = workflows.build(known_bundle, precision="fp32")
    results = workflows.evaluate(
        known_bundle,
        tmp_path / "data",
        out=tmp_path / "run",
        backend="tensorrt",
        pins=[built.hash],
        attacks=["bsc:queries=20,comments=1,size=8"],
    )
    assert (results.conditions[0].accuracy, results.attacks[0].attacked) == (1, 4)


def test_bytes_that_are_no_engine_are_an_error():
    from cabinbench.runtime.backends.tensorrt.backend import TensorRtBackend

    backend = TensorRtBackend(b"no engine" * 99, CARD, precision="fp32")
    with pytest.raises(EngineError, match="couldn't load"), backend:
        pass


def test_doctors_self_test_passes():
    assert workflows.doctor().self_test == dict.fromkeys(PRECISIONS)


def test_two_cameras_keep_their_own_states():
    """The stored model's state goes halfway to each frame's colour."""
    with opened(ROOT / "tests/stored/format-2/streaming-bundle", "tensorrt") as engine:
        red, blue = (np.full((4, 16, 16, 3), rgb, np.uint8) for rgb in ([51, 0, 0], [0, 0, 51]))
        one, other = engine.open_stream(), engine.open_stream()
        fights = [one.feed(red, 2), other.feed(blue, 3), one.feed(blue, 3)]
        assert np.concatenate(fights)[:, 1] == pytest.approx([4, 6, -4, -1], abs=1e-3)
