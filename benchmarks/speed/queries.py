"""Queries a second of the default comment search, beside clips a second of the engine alone."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks.clips import as_pending, attacked, default_engine, labelled_as_seen
from benchmarks.speed.engines import bare_session, graph_of
from benchmarks.speed.timing import seconds_of, turn_about
from benchmarks.speed.x3d import write_x3d
from cabinbench.attacks.specs import prepare_attack
from cabinbench.bench.evaluation.evaluator import Evaluator
from cabinbench.bench.evaluation.executors import Judging, Workers
from cabinbench.bench.evaluation.outcomes import PendingVideo
from cabinbench.bench.suites.plan import Plan
from cabinbench.core.model.bundle import INPUT_NAME
from cabinbench.device_profiles.host import describe_host

_QUERIES, _CLIPS_A_CORE = 250, 2  # a search that ends sooner costs little either way
_COPIES, _BARE_BATCH = 50, 200
_SPEC = "bsc:margin=1e9"  # never reached, so every query is spent


def _search(judging: Judging, videos: list[PendingVideo], queries: int) -> None:
    assert {verdict.queries_spent for verdict in attacked(judging, videos)} == {queries}


def on_x3d(model: Path, data: Path, scratch: Path) -> Iterator[str]:
    return beside_the_bare_engine(write_x3d(scratch, "x3d-xs", 4), data, scratch, 50, (1, 2, 5))


def beside_the_bare_engine(
    model: Path,
    data: Path,
    scratch: Path,
    queries: int = _QUERIES,
    batches: tuple[int, ...] = (1, 2, 5, 10, 25),
) -> Iterator[str]:
    loader, cores = default_engine(model), describe_host().cores
    with loader.open() as engine, ExitStack() as held:
        samples = labelled_as_seen(engine, data, _CLIPS_A_CORE * cores)
        videos, total = [as_pending(clip, engine) for clip in samples], queries * len(samples)
        attacks = {
            _SPEC: prepare_attack(f"{_SPEC},queries={queries}", engine.card, for_reuse=False)
        }
        here = Evaluator([engine], Plan(attacks))
        graph, pool = graph_of(engine, loader.model.bundle), ThreadPoolExecutor(cores)

        def bare(sessions: list, batch: int, clips: int) -> None:
            feed = {INPUT_NAME: np.repeat(samples[0].frames[None], batch, axis=0)}
            calls = range(clips // batch // len(sessions))
            list(pool.map(lambda one: [one.run(None, feed) for _ in calls], sessions))

        ways = {
            f"one session of {cores} threads": [bare_session(graph, cores)],
            f"{cores} sessions of one thread": [bare_session(graph, 1) for _ in range(cores)],
        }
        judging = held.enter_context(Workers().open(here, loader, len(videos)))
        rivals = {"ours": partial(_search, judging, videos, queries)}
        rivals["ours"]()  # to warm up
        for name, sessions in ways.items():
            trial = {
                size: partial(bare, sessions, size, 2 * max(batches) * cores) for size in batches
            }
            times = turn_about(trial, rounds=3)
            best = min(times, key=times.__getitem__)
            rivals[f"{name}, batch {best}"] = partial(bare, sessions, best, total)
        times = turn_about(rivals, rounds=9)
    fastest = min(seconds for name, seconds in times.items() if name != "ours")
    for name, seconds in times.items():
        yield f"{name}: {total / seconds:.0f} a second, {fastest / seconds:.0%} of the best bare"


def on_cuda(model: Path, data: Path, scratch: Path) -> Iterator[str]:
    """The bare engine is the PyTorch model, on clips that are on the GPU already.

    The job is long enough for workers to start, and their start is part of our time.
    """
    loader = default_engine(model, "torch-cuda")
    with loader.open() as engine:
        samples, network = labelled_as_seen(engine, data, 49), loader.model.crafting_network()
        copies = (replace(clip, id=f"{clip.id} {n}") for n in range(_COPIES) for clip in samples)
        videos = [as_pending(clip, engine) for clip in copies]
        clips = torch.tensor(samples[0].frames).cuda().expand(_BARE_BATCH, -1, -1, -1, -1)
        attack = prepare_attack(f"{_SPEC},queries={_QUERIES}", engine.card, for_reuse=False)

        def bare() -> None:
            with torch.no_grad(), network.running():
                network(clips.float()).cpu()

        with Workers().open(
            Evaluator([engine], Plan({_SPEC: attack})), loader, len(videos)
        ) as ours:
            rate = _QUERIES * len(videos) / seconds_of(partial(_search, ours, videos, _QUERIES))
        bare_rate = _BARE_BATCH / turn_about({"bare": bare}, rounds=3, calls=20)["bare"]
    yield f"ours: {rate:.0f} a second, {rate / bare_rate:.0%} of the bare model's {bare_rate:.0f}"
