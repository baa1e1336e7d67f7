"""The path that a GPU takes, run on the CPU: shared batches, and comments drawn by PyTorch."""

import gc
import threading
from dataclasses import replace

import numpy as np
import pytest
import torch._dynamo  # it can't be imported while TensorRT is a stand-in

from cabinbench.attacks.bsc.canvas import Canvas, CommentedClip
from cabinbench.attacks.bsc.comments import Placement, rasterise, square_like
from cabinbench.attacks.bsc.painter import Painter
from cabinbench.attacks.specs import prepare_attack
from cabinbench.bench.evaluation.evaluator import Evaluator
from cabinbench.bench.evaluation.executors.sizing import Sizing
from cabinbench.bench.suites.plan import Plan
from cabinbench.core.errors import EngineError
from cabinbench.engines.batching import Batching
from cabinbench.engines.engine import Engine
from cabinbench.models.torch_backend import on_device
from tests.support import (
    CARD,
    SEARCHES,
    SHAPE,
    FunctionEngine,
    grey,
    judged_by,
    network_of,
    random_clips,
    verdicts_in_lanes,
    verdicts_of,
)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_pytorch_draws_exactly_what_numpy_does(device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("no CUDA")
    rng, painter = np.random.default_rng(0), Painter(device)
    texts = [
        rasterise("Hey jig", 7, SHAPE, colour=(255, 40, 0), speed=3),
        rasterise(("w" * 20, "Hey jig"), 9, SHAPE, any_pace=True),
    ]
    kinds = [*texts, square_like(texts[0], 1)]
    for case in range(30):
        commented = []
        for clip in random_clips(4, case):
            comments = kinds[rng.integers(3)]
            draws = rng.integers(*comments.bounds, (rng.integers(5), 5), endpoint=True).tolist()
            commented.append(
                CommentedClip(Canvas(comments, clip), tuple(Placement(*row) for row in draws))
            )
        painted = painter.paint(commented).cpu().numpy()
        assert np.array_equal(painted, [sketch.draw() for sketch in commented]), case
        assert np.array_equal(painted[3], comments.draw(clip, commented[3].layout)), case


@pytest.mark.parametrize("backend", ["onnxruntime", "torch", "tensorrt"])
def test_sharing_batches_changes_no_record(brightness, trt, backend):
    levels, on_device = [60, 118, 122, 200, 126], Batching(3, backend != "tensorrt", lambda: "cpu")
    with judged_by(brightness, backend) as engine:
        alone = verdicts_of(replace(engine, batching=Batching()), levels)
        together = verdicts_of(replace(engine, batching=on_device), levels)
    assert together == alone
    assert {"fooled", "held", "already_wrong"} < {record.status for record in alone}


def test_every_query_reaches_the_engine_once_and_in_company():
    sizes = []

    class Counting(FunctionEngine):
        def run(self, clips):
            sizes.append(len(clips))
            return super().run(clips)

    engine = Engine(Counting(lambda clip: -1), CARD, batching=Batching(4))
    records = verdicts_of(engine, [10, 20, 30], SEARCHES[:1])
    assert sizes == [1] * 3 + [3] * 30 + [1] * 3
    assert sum(record.queries_spent or 0 for record in records) == 90


def test_a_success_that_only_a_batch_gives_is_searched_for_again():
    class Rounding(FunctionEngine):
        def run(self, clips):
            return super().run(clips) + np.array([0, 100 * (len(clips) > 1)])

    engine = Rounding(lambda clip: clip.mean() - 130)
    alone, together = (
        verdicts_of(Engine(engine, CARD, batching=Batching(size)), [10, 20], SEARCHES[:1])
        for size in (1, 2)
    )
    assert [(r.status, r.queries) for r in together] == [(r.status, r.queries) for r in alone]
    assert together[-1].queries_spent == alone[-1].queries_spent + 1


def test_wrong_drawing_on_the_device_is_never_taken_for_robustness(brightness, monkeypatch):
    monkeypatch.setattr(Painter, "_draw", lambda *_: None)
    with judged_by(brightness, "torch") as engine:
        batched = replace(engine, batching=Batching(2, True, lambda: "cpu"))
        assert verdicts_of(batched, [120], SEARCHES[:1])[1].status == "engine_failed"


def test_the_painter_lets_go_of_a_clip_that_is_done():
    painter, comments = Painter("cpu"), rasterise("Hey", 7, SHAPE)
    for clip in random_clips(20):
        painter.paint([CommentedClip(Canvas(comments, clip), (Placement(0, 0, 255),))])
    gc.collect()
    assert sum(tensor.shape == clip.shape for tensor in painter._resident.values()) == 1


class Batches(FunctionEngine):
    """It notes the mean level of each clip of each batch, and may refuse a batch."""

    def __init__(self, lead, refuse=lambda clips: None):
        super().__init__(lead)
        self.batches, self._refuse = [], refuse

    def run(self, clips):
        self._refuse(clips)
        self.batches += [[int(clip.min()) for clip in clips]] * (len(clips) > 1)
        return super().run(clips)


def test_a_batch_keeps_its_size_and_is_refilled_as_clips_finish():
    """The clip at level 10 holds for 30 queries, and each other falls at its first."""
    backend = Batches(lambda clip: 1 if np.ptp(clip) and clip.min() > 10 else -1)
    engine = Engine(backend, CARD, batching=Batching(3, padded=True))
    records = verdicts_of(engine, [10, 20, 30, 40, 50, 60], SEARCHES[:1])
    assert [record.status for record in records[1::2]] == ["held"] + ["fooled"] * 5
    assert backend.batches == [[10, 20, 30], [10, 40, 50], [10, 60, 10]] + [[10] * 3] * 27


def test_an_engines_failure_counts_against_its_own_clip_alone():
    def refuse(clips):
        if any(np.ptp(clip) and clip.min() == 20 for clip in clips):
            raise EngineError("NaN")

    engine = Engine(Batches(lambda clip: -1, refuse), CARD, batching=Batching(3, padded=True))
    records = verdicts_of(engine, [10, 20, 30], SEARCHES[:1])
    assert [record.status for record in records[1::2]] == ["held", "engine_failed", "held"]


@pytest.mark.parametrize("said", ["CUDA out of memory", "Failed to allocate memory for a buffer"])
def test_queries_go_on_in_smaller_batches_when_memory_runs_out(said, caplog):
    def refuse(clips):
        if len(clips) > 2:
            raise EngineError("it failed") from RuntimeError(said)

    backend, levels = Batches(lambda clip: clip.mean() - 130, refuse), range(100, 130, 4)
    engine = Engine(backend, CARD, batching=Batching(8, padded=True))
    assert verdicts_of(engine, levels) == verdicts_of(Engine(backend, CARD), levels)
    assert set(map(len, backend.batches)) == {2}
    assert len(caplog.messages) == 2


def test_an_interrupt_ends_every_search():
    def refuse(clips):
        if len(clips) > 1:
            raise KeyboardInterrupt

    before = set(threading.enumerate())
    with pytest.raises(KeyboardInterrupt):
        verdicts_of(Engine(Batches(lambda clip: -1, refuse), CARD, batching=Batching(3)), [1, 2, 3])
    assert set(threading.enumerate()) <= before


def white_box_verdicts(network, spec, clips, batch):
    def lead(clip):
        return float(network.forward(torch.tensor(clip[None]).to(network.device).float())[0].diff())

    plan = Plan({spec: prepare_attack(spec, CARD, for_reuse=False)})
    evaluator = Evaluator([Engine(FunctionEngine(lead), CARD)], plan, 0, lambda: network)
    sizing = Sizing(query_batches=(1,), gradient_batch=batch)
    return verdicts_in_lanes(evaluator, sizing, clips)[1::2]


@pytest.mark.parametrize(
    "spec",
    [
        "fgsm",
        "pgd:steps=4,restarts=2",
        "pgd:eps=1..8,steps=3",
        "pgd:steps=4,norm=l2,eps=900,frame=1",
        "apgd:steps=12",
        "cw:steps=3,searches=1",
    ],
)
def test_a_clip_gets_the_same_gradients_in_a_batch_as_alone(tmp_path, spec):
    """Among them are clips that fall at once, that hold, and whose gradient is zero."""
    network, sizes = network_of(tmp_path, "brightness"), set()
    network.body.register_forward_pre_hook(lambda _, given: given[0].clamp(min=0.1))
    clips = [grey(level) for level in (127, 0, 60, 122, 100)]
    alone = white_box_verdicts(network, spec, clips, 1)
    network.register_forward_pre_hook(lambda _, given: sizes.add(len(given[0])))
    assert white_box_verdicts(network, spec, clips, 3) == alone
    assert [verdict.status for verdict in alone[:3]] == ["fooled", "attack_failed", "held"]
    assert sizes == {3}


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_clips_attack_does_not_depend_on_its_neighbours(tmp_path, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("no CUDA")
    network = on_device(network_of(tmp_path, "conv"), cuda=device == "cuda")
    clips, spec = list(random_clips(5)), "pgd:steps=4"
    if network(torch.tensor(clips[0][None]).to(device).float())[0].diff() > 0:
        network.body.register_forward_hook(lambda *passed: passed[2].flip(1))
    together = white_box_verdicts(network, spec, clips, 3)
    assert sum(verdict.status == "fooled" for verdict in together) >= 2
    assert white_box_verdicts(network, spec, clips[::-1], 3) == together[::-1]
    assert white_box_verdicts(network, spec, clips[:1], 3) == together[:1]


def test_a_clips_result_does_not_depend_on_its_neighbours(tmp_path):
    network, clips = network_of(tmp_path, "conv"), list(random_clips(6))
    if network(torch.tensor(clips[0][None]).float())[0].diff() > 0:
        network.body.register_forward_hook(lambda _, given, logits: -logits)
    spec = "pgd:eps=4,steps=5"
    (alone,) = white_box_verdicts(network, spec, clips[:1], 4)
    assert alone.largest_change == 4
    assert white_box_verdicts(network, spec, clips, 4)[0] == alone
    assert white_box_verdicts(network, spec, clips[::-1], 4)[-1] == alone


def test_gradients_go_on_in_smaller_batches_when_memory_runs_out(tmp_path):
    def refuse(_, given):
        if len(given[0]) > 2:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB")

    network, clips = network_of(tmp_path, "brightness"), [grey(n) for n in (127, 60, 122, 100)]
    network.register_forward_pre_hook(refuse)
    found = [white_box_verdicts(network, "pgd:steps=3", clips, batch) for batch in (1, 8)]
    assert found[0] == found[1]
