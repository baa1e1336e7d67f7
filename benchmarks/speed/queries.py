"""Queries a second of the default comment search, beside clips a second of the engine alone."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import torch

from benchmarks.clips import as_pending, default_engine, labelled_as_seen
from benchmarks.speed.engines import bare_session, graph_of
from benchmarks.speed.timing import turn_about
from benchmarks.speed.x3d import write_x3d
from cabinbench.attacks.specs import prepare_attack
from cabinbench.bench.evaluation.evaluator import Evaluator
from cabinbench.bench.evaluation.executors import Executor, Workers
from cabinbench.bench.evaluation.outcomes import PendingVideo
from cabinbench.bench.suites.plan import Plan
from cabinbench.core.model.bundle import INPUT_NAME
from cabinbench.device_profiles.host import describe_host

_QUERIES, _CLIPS_A_CORE = 250, 2  # the search's mean on a clip is about this many
_SPEC = "bsc:margin=1e9"  # never reached, so every query is spent


def _search(executor: Executor, groups: list[list[PendingVideo]], queries: int) -> None:
    judged = chain.from_iterable(executor.map(groups))
    spent = [[*one.outcomes.values()][1].verdict.queries_spent for one in judged]
    assert spent == [queries] * sum(map(len, groups))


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
        groups, total = (
            [[as_pending(b, engine)] for b in samples],
            queries * len(samples),
        )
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
        rivals = {}
        for count in (1, cores):
            executor = held.enter_context(Workers(count).open(here, loader, scratch))
            rivals[f"ours with --workers {count}"] = partial(_search, executor, groups, queries)
        _search(executor, groups, queries)  # starts the workers
        for name, sessions in ways.items():
            trial = {
                size: partial(bare, sessions, size, 2 * max(batches) * cores) for size in batches
            }
            times = turn_about(trial, rounds=3)
            best = min(times, key=times.__getitem__)
            rivals[f"{name}, batch {best}"] = partial(bare, sessions, best, total)
        times = turn_about(rivals, rounds=9)
    fastest = min(seconds for name, seconds in times.items() if not name.startswith("ours"))
    for name, seconds in times.items():
        yield f"{name}: {total / seconds:.0f} a second, {fastest / seconds:.0%} of the best bare"


def on_cuda(model: Path, data: Path, scratch: Path) -> Iterator[str]:
    """The bare engine is the PyTorch model, on clips that are on the GPU already."""
    loader = default_engine(model, "torch-cuda")
    with loader.open() as engine:
        size, network = engine.batching.size, loader.model.crafting_network()
        samples = labelled_as_seen(engine, data, size)
        clips, total = torch.tensor(samples[0].frames).cuda(), _QUERIES * len(samples)
        attacks = {
            _SPEC: prepare_attack(f"{_SPEC},queries={_QUERIES}", engine.card, for_reuse=False)
        }

        def bare(batch: int) -> None:
            with torch.no_grad(), network.running():
                for _ in range(total // batch):
                    network(clips.expand(batch, *clips.shape).float()).cpu()

        here = Evaluator([engine], Plan(attacks))
        group = [as_pending(b, engine) for b in samples]
        count = max(2, describe_host().cores // 2)
        shared = f"ours with --workers {count}"
        with Workers(count).open(here, loader, scratch) as workers:
            rivals = {
                "ours": partial(_search, here, [group], _QUERIES),
                shared: partial(_search, workers, [group] * count, _QUERIES),
                **{f"bare, batch {batch}": partial(bare, batch) for batch in (size, 200)},
            }
            list(workers.map([group[:1]] * count))  # starts them
            times = turn_about(rivals, rounds=3)
    times[shared] /= count
    for name, seconds in times.items():
        share = min(times.values()) / seconds
        yield f"{name}: {total / seconds:.0f} a second, {share:.0%} of the best"
