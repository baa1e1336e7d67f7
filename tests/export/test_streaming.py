"""Streaming models, against the offline form of the same network."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

from cabinbench import workflows
from cabinbench.core.errors import InputError
from cabinbench.core.model.bundle import load_bundle
from cabinbench.core.model.probes import make_probes
from cabinbench.core.video.clips import read_clip
from cabinbench.engines.loader import EngineLoader
from cabinbench.engines.model_source import ModelSource
from cabinbench.runtime.backends.timing import CallTimer
from tests import streaming_networks as networks
from tests.footage import only, picture, pictures, watched, write_drive, write_frames
from tests.support import SHAPE, write_model

CLIPS = make_probes(SHAPE)[:3]
KEYS = {"input": {"layout": "NCTHW", "mean": 0.5, "std": 0.25}, "state": {"frames": 1}}
POOLS = {"mean": lambda x: x.mean(1), "max": lambda x: x.amax(1), "last": lambda x: x[:, -1]}


def offline(clips):
    """The logits of each frame. `clips` may be a float tensor, for gradients."""
    levels = clips if isinstance(clips, torch.Tensor) else torch.tensor(np.array(clips)).float()
    return networks.Causal().whole((levels.permute(0, 4, 1, 2, 3) / 255 - 0.5) / 0.25)


def expected(clips, over_time="mean"):
    return POOLS[over_time](offline(clips)).detach().numpy()


def described(folder, name="Causal", **changes):
    return write_model(folder, source={"factory": f"{networks.__file__}:{name}"}, **KEYS | changes)


def opened(model, **options):
    return EngineLoader.from_options(model, options).open()


@pytest.fixture(scope="module")
def streaming(tmp_path_factory):
    folder = tmp_path_factory.mktemp("streaming")
    workflows.export(described(folder), out=folder / "bundle")
    return folder / "bundle"


@pytest.mark.parametrize(
    ("name", "state", "over_time"),
    [
        ("Causal", {"frames": 1}, "max"),
        ("ScoresForEachFrame", {"frames": 2}, "mean"),
        ("Named", {"carry": {"past": "cache", "memory": "h"}}, "mean"),
        ("WithFirstState", {"frames": 2}, "last"),
        ("Keeping", {"frames": 1}, "mean"),
    ],
)
def test_each_way_of_keeping_state_gives_the_offline_logits(tmp_path, name, state, over_time):
    model = described(tmp_path, name, state=state, over_time=over_time, class_axis=-1)
    with opened(model) as engine:
        assert engine.run(CLIPS) == pytest.approx(expected(CLIPS, over_time), abs=1e-4)


@pytest.mark.parametrize(
    ("name", "changes", "words"),
    [
        ("Counting", {}, "'calls' changes"),
        ("Growing", {}, "returns changes its size"),
        ("LearntStart", {}, "differs from a step with a state of zeros"),
        ("Stateless", {}, "carries nothing"),
        ("Hiding", {}, "state of zeros|can't be found"),
        ("Causal", {"state": {"frames": 3}}, "multiple of it"),
        ("Causal", {"input": {"layout": "NTHWC"}}, "fails on a step"),
    ],
)
def test_state_that_cannot_be_carried_gets_one_line(tmp_path, name, changes, words):
    with pytest.raises(InputError, match=words):
        _ = ModelSource(described(tmp_path, name, **changes)).network


@pytest.mark.parametrize("source", ["Causal", "Keeping", "bundle"])
def test_gradients_reach_every_frame_as_in_the_offline_form(tmp_path, streaming, source):
    model = streaming if source == "bundle" else described(tmp_path, source)
    network, gradients = ModelSource(model).crafting_network(), []
    for logits_of in (network, lambda clip: offline(clip).mean(1)):
        clip = torch.tensor(CLIPS[:1]).float().requires_grad_()
        gradients += torch.autograd.grad(logits_of(clip)[0, 1], clip)
    assert (gradients[0] - gradients[1]).norm() < 1e-3 * gradients[1].norm()


def write_onnx(folder, carry, batch="N"):
    """It adds half of its last probabilities to its scores, and counts its steps."""
    text = f"""<ir_version: 8, opset_import: ["": 17]>
        step (float[{batch}, 2] Last, float[{batch}, 3, 1, 32, 40] x, int64[1] state_0)
        => (int64[1] count, float[{batch}, 2] logits)
        <float[3, 2] w = {{0, 1, 0, 0, 0, -1}}, float half = {{0.5}}, int64 one = {{1}}> {{
            colour = ReduceMean<axes = [2, 3, 4], keepdims = 0>(x)
            count = Add(state_0, one)
            steps = Cast<to = 1>(count)
            own = MatMul(colour, w)
            weighted = Mul(own, steps)
            past = Mul(Last, half)
            scores = Add(weighted, past)
            logits = Softmax(scores)
        }}"""
    onnx.save(onnx.parser.parse_model(text), folder / "step.onnx")
    return write_model(folder, source={"onnx": "step.onnx"}, **KEYS | {"state": {"carry": carry}})


@pytest.mark.parametrize("batch", ["N", 2])
def test_an_onnx_step_may_carry_its_probabilities_and_integers(tmp_path, batch):
    colours, last, steps = (CLIPS.mean((2, 3)) / 255 - 0.5) / 0.25, 0, []
    for step in range(4):
        lead = colours[:, step, 0] - colours[:, step, 2]
        steps.append(np.stack([0 * lead, lead * (step + 1)], 1) + last / 2)
        last = np.exp(steps[-1]) / np.exp(steps[-1]).sum(1, keepdims=True)
    with opened(write_onnx(tmp_path, {"Last": "logits", "state_0": "count"}, batch)) as engine:
        assert engine.run(CLIPS) == pytest.approx(np.mean(steps, 0), abs=1e-3)


@pytest.mark.parametrize(
    ("carry", "words"),
    [
        ({}, "carry is missing.*has the inputs"),
        ({"lost": "logits"}, "no input 'lost'; did you mean 'Last'"),
        ({"Last": "count", "state_0": "logits"}, "'Last' takes float32 of shape"),
    ],
)
def test_a_wrong_carry_gets_one_line(tmp_path, carry, words):
    with pytest.raises(InputError, match=words):
        _ = ModelSource(write_onnx(tmp_path, carry)).bundle


def test_int8_is_calibrated_on_real_states(tmp_path):
    """The convolution reads only carried frames. From zeros alone, its range would be nothing."""

    class Delayed(networks.Causal):
        def forward(self, x, past=None):
            past = x.new_zeros(1, 3, 3, 32, 40) if past is None else past
            return self.fc(self.conv(past).mean((2, 3, 4))[:, :6]), torch.cat(
                [past[:, :, 1:], x], 2
            )

    for index, clip in enumerate(make_probes(SHAPE)[:8:2]):
        write_frames(tmp_path / f"data/{('calm', 'fight')[index % 2]}/{index}.mkv", list(clip))
    clip = SHAPE.model_dump(exclude_none=True)
    model = workflows.Model(Delayed(), labels=["calm", "fight"], clip=clip, **KEYS)
    options = {"precision": "fp32,fp16,int8", "calibration": tmp_path / "data"}
    manifest = workflows.export(model, out=tmp_path / "bundle", **options)
    graph = onnx.load(tmp_path / "bundle/model-int8.onnx").graph
    scales = {t.name: onnx.numpy_helper.to_array(t) for t in graph.initializer}
    (carried,) = (scale for name, scale in scales.items() if "input_1" in name and "scale" in name)
    assert 127 * carried > 1
    size = np.abs(manifest.source_logits).max()
    assert [g.on_calibration.largest_logit_error < 0.1 * size for g in manifest.graphs] == [
        True
    ] * 3


@pytest.mark.parametrize("backend", ["onnxruntime", "torch"])
def test_streams_keep_apart_from_each_other_and_from_clips(tmp_path, streaming, backend):
    with opened(
        streaming if backend != "torch" else described(tmp_path), backend=backend
    ) as engine:
        check_streams(engine.backend)


def check_streams(backend):
    one, other = backend.open_stream(), backend.open_stream()
    rows = [one.feed(CLIPS[0]), other.feed(CLIPS[1], 1), backend.run(CLIPS), one.feed(CLIPS[2], 3)]
    assert rows[1] == pytest.approx(offline([CLIPS[1, 1:]])[0].detach().numpy(), abs=1e-4)
    assert rows[2] == pytest.approx(expected(CLIPS), abs=1e-4)
    assert rows[3] == pytest.approx(expected([[*CLIPS[0], CLIPS[2, 3]]], "last"), abs=1e-4)
    one.reset()
    assert np.array_equal(one.feed(CLIPS[0]), rows[0])


def test_on_tensorrt_only_frames_and_logits_cross_to_the_gpu(trt, streaming):
    with opened(streaming, backend="tensorrt") as engine:
        check_streams(engine.backend)
        allocations = len(trt.cuda.allocations)
        timer = CallTimer(engine.backend, CLIPS)
        trt.cuda.timeline.clear()
        timer.time(5, {})
        done = [name for name, *_ in trt.cuda.timeline if name.startswith(("copy", "compute"))]
        assert done == ["copy in", "compute", "copy out"] * 5  # and a timed call is one step
        assert len(trt.cuda.allocations) == allocations  # a finished stream's state is used again
    assert trt.cuda.allocations == []


def test_run_carries_each_sources_state_from_its_first_frame(streaming, tmp_path):
    videos = [write_drive(tmp_path / f"{script}.mkv", script) for script in ("cfc", "ffc")]
    events, _ = watched(streaming, *videos)
    assert events[0]["rate"] == 4
    for video in videos:
        whole = read_clip(video, SHAPE.model_copy(update={"frames": 12, "seconds": 3}))
        steps = offline([whole])[0].detach().numpy()
        own = only([e for e in events if e.get("source") == str(video)], "verdict")
        assert [verdict["time"] for verdict in own] == [n / 4 for n in range(4, 13)]
        pooled = [steps[n : n + 4].mean(0) for n in range(9)]
        assert [verdict["logits"] for verdict in own] == pytest.approx(np.array(pooled), abs=1e-4)
    slower = only(watched(streaming, videos[1], rate=2)[0], "verdict", "time", "logits")
    assert slower == only(own, "verdict", "time", "logits")[::2]


def test_run_starts_from_zeros_after_a_fault(streaming, tmp_path):
    after = [picture(100 + n, n) for n in range(50)]
    frames = pictures("f") + [np.zeros_like(after[0])] * 25 + after
    resumed = only(watched(streaming, write_frames(tmp_path / "a.mkv", frames))[0], "verdict")
    fresh = only(watched(streaming, write_frames(tmp_path / "b.mkv", after))[0], "verdict")
    assert resumed[-6]["status"] != "ok"
    assert [v["logits"] for v in resumed[-5:]] == [v["logits"] for v in fresh]


def test_run_takes_a_streaming_models_frames_by_stride(tmp_path):
    clip = {"frames": 4, "height": 32, "width": 40, "stride": 5}
    frames = [picture(100 + n, n, 32, 40) for n in range(40)]
    model = described(tmp_path, clip=clip, state={"frames": 2}, over_time="last")
    events, _ = watched(model, write_frames(tmp_path / "v.mkv", frames), backend="torch")
    steps = offline([frames[2::5]])[0, 3::2].detach().numpy()
    assert only(events, "verdict", "time", "step_seconds") == [(0.8, 0.4), (1.2, 0.4), (1.6, 0.4)]
    assert [v["logits"] for v in only(events, "verdict")] == pytest.approx(steps, abs=1e-4)


def test_only_a_bundle_that_needs_it_takes_the_second_format(streaming, bundle):
    formats = [json.loads((b / "manifest.json").read_text())["format"] for b in (bundle, streaming)]
    assert formats == [1, 2]


def test_a_stored_streaming_bundle_still_gives_its_answers():
    stored = Path(__file__).parents[1] / "stored/format-2/streaming-bundle"
    assert load_bundle(stored).card.state.frames == 1
    with opened(stored) as engine:  # opening checks it against its stored logits
        red = np.broadcast_to(np.uint8([134, 128, 122]), (1, *engine.card.clip.dims))
        # The state goes halfway to the colour at each of 4 steps, and the steps are averaged.
        assert engine.run(red)[0, 1] == pytest.approx(10 * 12 / 255 / 0.25 * 49 / 64, abs=1e-4)
