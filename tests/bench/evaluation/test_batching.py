"""The path that a GPU takes, run on the CPU: shared batches, and comments drawn by PyTorch."""

import threading
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch._dynamo  # it can't be imported while TensorRT is a stand-in

from cabinbench.attacks.bsc.canvas import Canvas, CommentedClip
from cabinbench.attacks.bsc.comments import Placement, rasterise, square_like
from cabinbench.attacks.bsc.painter import Painter
from cabinbench.core.errors import EngineError
from cabinbench.engines.batching import Batching
from cabinbench.engines.engine import Engine
from cabinbench.engines.lockstep import Lockstep
from tests.support import (
    CARD,
    SEARCHES,
    SHAPE,
    FunctionEngine,
    grey,
    judged_by,
    random_clips,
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
        painted = painter.paint(commented, 5).cpu().numpy()
        assert np.array_equal(painted, [*(sketch.draw() for sketch in commented), grey(0)]), case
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


def test_an_engines_failure_counts_against_its_own_clip_alone():
    def answer(queries):
        if 2 in queries:
            raise EngineError("NaN")
        return queries

    def search(number):
        try:
            return turns.ask(number)
        except EngineError as error:
            return str(error)

    turns = Lockstep(answer)
    assert turns.run([partial(search, number) for number in (1, 2, 3)]) == [1, "NaN", 3]


def test_an_interrupt_ends_every_search():
    before = set(threading.enumerate())

    def answer(queries):
        raise KeyboardInterrupt

    turns = Lockstep(answer)
    with pytest.raises(KeyboardInterrupt):
        turns.run([lambda: turns.ask(1)] * 3)
    for thread in set(threading.enumerate()) - before:
        thread.join(10)
        assert not thread.is_alive()
