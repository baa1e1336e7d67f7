"""Building, caching, pinning and checking engines through the commands, on the stand-ins."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

from cabinbench import workflows
from cabinbench.core.hashes import hash_path
from cabinbench.core.model.source_section import PRECISIONS
from cabinbench.device_profiles.profiles import BuildSettings
from cabinbench.export.engine_cache import cache_root
from cabinbench.runtime.backends.tensorrt.gpu import find_gpu, on_gpu
from tests.stand_ins.tensorrt import BYTES_A_CLIP
from tests.support import opened, random_clips, read_records, read_run, write_model

VERSIONS = ["8.6.2", "10.3.0", "11.4.1"]


def stale(trt):
    held = {}

    def feed(clips):
        earlier, held[len(clips)] = held.get(len(clips), np.zeros_like(clips)), clips
        return earlier

    return feed


FAULTS = {
    "swapped channels": lambda trt: lambda clips: clips[..., ::-1],
    "reversed frames": lambda trt: lambda clips: clips[:, ::-1],
    "stale buffer": stale,
    "first of a batch only": lambda trt: lambda clips: clips[:1].repeat(len(clips), axis=0),
}


@pytest.fixture
def predict(cli, bundle, scenes):
    video = scenes.parent / "0.mkv"
    return lambda *options, model=bundle: cli(
        "predict", model, video, "--backend", "tensorrt", "--json", *options
    )


@pytest.mark.parametrize("trt", VERSIONS, indirect=True)
def test_each_version_gets_the_flags_that_it_needs(trt, cli, bundle):
    done = cli("build", bundle, "--profile", "orin-nx-8gb")
    lines = [line.split() for line in done.out.splitlines()]
    assert [line[0] for line in lines] == list(PRECISIONS)
    assert all(digest == hash_path(Path(path)) for _, digest, path in lines)
    needed = [set(), {"FP16", "OBEY_PRECISION_CONSTRAINTS"}, {"INT8", "TF32"}]
    typed = [set(), set(), {"TF32"}]
    assert [build.flags for build in trt.builds] == (needed if trt.major == 8 else typed)
    for build in trt.builds:
        assert (build.config.batches, build.config.workspace) == ([[1, 1], [1, 4]], 1 << 30)


@pytest.mark.parametrize("trt", VERSIONS[:1], indirect=True)
@pytest.mark.parametrize(
    ("precision", "convolution"),
    [
        ("fp16", "half = Cast<to = 10>(scaled) features = Conv(half, kernel)"),
        (
            "int8",
            """q = QuantizeLinear(scaled, step, zero) dq = DequantizeLinear(q, step, zero)
            fused = Conv(dq, weights) positive = Relu(fused) half = Cast<to = 10>(positive)
            features = Conv(half, kernel)""",
        ),
    ],
)
def test_on_8_6_the_graphs_float32_layers_stay_in_float32(trt, precision, convolution):
    from cabinbench.export.engine_builder import build_engine

    text = f"""<ir_version: 8, opset_import: ["": 17]>
        mixed (uint8[N, 1, 2, 2] clips) => (float[N, 1] logits)
        <float step = {{2}}, int8 zero = {{0}}, float[1, 1, 1, 1] weights = {{1}},
         float16[1, 1, 1, 1] kernel = {{1}}> {{
            pixels = Cast<to = 1>(clips) scaled = Mul(pixels, step) {convolution}
            wide = Cast<to = 1>(features) squares = Pow(wide, step)
            mean = ReduceMean<axes = [2, 3], keepdims = 0>(squares) logits = Log(mean)
        }}"""
    find_gpu()
    with on_gpu():
        build_engine(onnx.parser.parse_model(text).SerializeToString(), precision, BuildSettings())
    (build,) = trt.builds
    held = [each.operator for each in build.network.layers if not each.may_run_in_half(build.flags)]
    assert held == ["Mul", "Pow", "ReduceMean", "Log"]


@pytest.mark.parametrize(
    ("trt", "for_one", "for_both"), [("8.6.2", 16, 32), ("10.3.0", 1, 17)], indirect=["trt"]
)
def test_memory_for_batches_is_held_only_once_a_batch_comes(trt, bundle, for_one, for_both):
    with opened(bundle, "tensorrt") as engine:
        engine.run(random_clips(1))
        assert trt.reserved_bytes == for_one * BYTES_A_CLIP
        assert engine.runner.gpu_bytes.released == 16 * BYTES_A_CLIP
        engine.run(random_clips(2))
        assert trt.reserved_bytes == for_both * BYTES_A_CLIP
        buffers = sum(block.bytes.size for block in trt.cuda.allocations)
        assert engine.runner.gpu_bytes.peak == trt.reserved_bytes + buffers + len(trt.loaded[-1])


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("fault", FAULTS)
def test_a_wrong_engine_is_neither_used_nor_cached(trt, predict, precision, fault):
    trt.on_input = FAULTS[fault](trt)
    done = predict("--precision", precision)
    done.refused(f"tensorrt-{precision} disagrees with the bundle")
    assert (done.out, list(cache_root().rglob("*.engine"))) == ("", [])


def test_a_cached_engine_is_checked_again_each_time(trt, predict):
    assert predict().status == predict().status == 0
    assert len(trt.builds) == 1
    trt.on_input = FAULTS["reversed frames"](trt)
    predict().refused("disagrees")


def test_a_failed_build_gives_tensorrts_reason(trt, predict):
    trt.refused.add("build_serialized_network")
    predict().refused("couldn't build the fp32 engine: build_serialized_network was refused")


def replace_engine(trt):
    next(cache_root().rglob("*.engine")).write_bytes(b"copied from elsewhere")


@pytest.mark.parametrize(
    ("change", "options", "reason"),
    [
        (lambda trt: setattr(trt, "__version__", "10.16"), [], "with TensorRT 10.3.0, not 10.16"),
        (lambda trt: setattr(trt.cuda, "name", "Other"), [], "for Stand-in GPU"),
        (lambda trt: setattr(trt.cuda, "multiprocessors", 16), [], "8 SMs), not"),
        (lambda trt: None, ["--profile", "jetson"], "with other options"),
        (replace_engine, [], "damaged, or wasn't built here"),
    ],
)
def test_a_stale_engine_is_named_and_rebuilt_and_never_loaded(
    trt, predict, change, options, reason
):
    first = predict()
    change(trt)
    old = next(cache_root().rglob("*.engine"))
    content, trt.loaded = old.read_bytes(), []
    second = predict(*options)
    assert (second.status, second.out, len(trt.builds)) == (0, first.out, 2)
    assert second.err.startswith(f"note: {old} ")
    assert reason in second.err
    assert content not in trt.loaded


def test_new_weights_get_a_new_engine(trt, predict, tmp_path):
    first, second = predict(), predict(model=write_model(tmp_path, "linear"))
    assert "from another graph" in second.err
    assert json.loads(first.out)["logits"] != json.loads(second.out)["logits"]


def test_the_timing_cache_grows_and_a_damaged_one_is_replaced(trt, bundle):
    workflows.build(bundle, precision="fp32,fp16")
    (timings,) = (cache_root() / "timings").iterdir()
    assert timings.read_bytes() == b"tt"
    timings.write_bytes(b"damaged")
    workflows.build(bundle, precision="int8")
    assert timings.read_bytes() == b"t"


def test_what_was_judged_can_be_pinned(trt, predict, bundle, scenes, tmp_path):
    workflows.evaluate(bundle, scenes, out=tmp_path, backend="tensorrt", limit=2)
    (engine,) = read_run(tmp_path)[0]["engines"]
    assert engine["hash"] == hash_path(next(cache_root().rglob("*.engine")))
    assert engine["latency_ms"]["stages"] == {"copy_in": 1, "compute": 5, "copy_out": 1}
    assert predict("--pin", engine["hash"][:12]).status == 0
    predict("--pin", "0" * 12).refused(engine["hash"], "isn't pinned")
    predict("--pin", "abc").refused("12 digits")
    shutil.rmtree(cache_root())
    predict("--pin", engine["hash"]).refused("never rebuilt")
    assert len(trt.builds) == 1


def test_bullet_comments_query_the_engine(trt, brightness, grey_clips, tmp_path):
    options = {"attacks": ["bsc:queries=40,size=6"], "backend": "tensorrt"}
    workflows.evaluate(brightness, grey_clips, out=tmp_path, **options)
    spent = sum(record["queries_spent"] or 0 for record in read_records(tmp_path))
    with_attack, trt.batches = sum(size for size, _ in trt.batches), []
    workflows.evaluate(
        brightness, grey_clips, out=tmp_path / "clean", attacks=[], backend="tensorrt"
    )
    assert spent > 120
    without = sum(size for size, _ in trt.batches)
    assert with_attack - without == spent + 4  # and the judge's run of each proposal


def test_on_a_jetson_tensorrt_is_the_default(trt, board, cli, bundle, scenes, tmp_path):
    assert cli("evaluate", bundle, scenes, "--limit", 2, "--out", tmp_path).status == 0
    results = read_run(tmp_path)[0]
    assert (results["engines"][0]["backend"], results["profile"]) == ("tensorrt", "orin-nano-8gb")
    assert "Orin Nano 8GB, power mode MAXN_SUPER" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("trt", VERSIONS, indirect=True)
def test_doctor_tries_each_precision_against_known_answers(trt, cli):
    assert workflows.doctor().self_test == dict.fromkeys(PRECISIONS)
    trt.on_input = FAULTS["swapped channels"](trt)
    done = cli("doctor")
    assert done.status == 1
    assert all(f"self-test at {precision}: FAILED" in done.out for precision in PRECISIONS)
