"""PGD-20 at 8 grey levels. Our time includes every verdict of the engine, and the peers' none."""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.clips import as_pending, attacked, default_engine, labelled_as_seen, read_clips
from benchmarks.peers import PEERS, Job
from benchmarks.speed.timing import seconds_of, turn_about
from benchmarks.speed.x3d import write_x3d
from cabinbench import workflows
from cabinbench.attacks.base import Attack
from cabinbench.attacks.specs import prepare_attack
from cabinbench.bench.evaluation.evaluator import Evaluator
from cabinbench.bench.evaluation.executors import Workers
from cabinbench.bench.evaluation.judge import judge_clean
from cabinbench.bench.evaluation.outcomes import CleanClip
from cabinbench.bench.suites.plan import Plan
from cabinbench.device_profiles.host import describe_host
from cabinbench.engines.engine import Engine
from cabinbench.engines.loader import EngineLoader
from cabinbench.models.network import Network
from cabinbench.models.torch_backend import on_device

_PGD = Job("pgd", eps=8, steps=20)
_LEAST_SECONDS = 8


class _Batch(nn.Module):
    """The user's model as a peer takes it: in its own layout, from 0 to 1."""

    def __init__(self, network: Network, samples: list[CleanClip]) -> None:
        super().__init__()
        clips = network.description.input.arrange(np.stack([sample.frames for sample in samples]))
        self.network = network
        self.image = torch.tensor(np.ascontiguousarray(clips), device=network.device) / 255
        self.eval()

    def forward(self, image: Tensor) -> Tensor:
        network = self.network
        return network.body((image - network.offset / 255) * (network.scale * 255))


def to_the_same_verdicts(model: Path, data: Path, scratch: Path, backend: str) -> Iterator[str]:
    loader = default_engine(model, backend)
    with loader.open() as engine:
        samples = read_clips(engine, data, "test")
        yield from _race(loader, engine, samples, "stop=fooled", (1, 4, 13, 49))


def with_every_step(model: Path, data: Path, scratch: Path, backend: str) -> Iterator[str]:
    loader = default_engine(write_x3d(scratch, "x3d-xs", 4), backend)
    with loader.open() as engine:
        samples = labelled_as_seen(engine, data, 4)
        yield from _race(loader, engine, samples, "stop=never", (1, 2, 4))


def from_the_graph(model: Path, data: Path, scratch: Path) -> Iterator[str]:
    """Gradients from a bundle's graph against those from PyTorch. Give a trained model: with
    random weights, even another seed fools other clips.
    """
    workflows.export(model, out=(bundle := scratch / "bundle"))
    loaders = {path: default_engine(path) for path in (model, bundle)}
    with loaders[bundle].open() as engine:
        samples, fooled = labelled_as_seen(engine, data, 12), {}
        for spec in ("pgd:eps=1", "pgd:eps=4"):
            attack = prepare_attack(spec, engine.card, for_reuse=False)
            rivals = {}
            for path, loader in loaders.items():
                _attack_all(engine, loader, attack, samples[:1], fooled)  # to warm up
                rivals[path] = partial(_attack_all, engine, loader, attack, samples, fooled)
            times = turn_about(rivals, rounds=2)
            source, graph = fooled[model], fooled[bundle]
            yield (
                f"{spec}: PyTorch fools {len(source)} of {len(samples)} and the graph "
                f"{len(graph)}; {len(source ^ graph)} differ; "
                f"{times[bundle] / times[model]:.2f} times as long ({times[bundle]:.1f} s)"
            )


def _attack_all(
    engine: Engine,
    loader: EngineLoader,
    attack: Attack,
    samples: list[CleanClip],
    fooled: dict[Path, set[str]],
) -> None:
    evaluator = Evaluator([engine], Plan({"pgd": attack}), 0, loader.model.crafting_network)
    afresh = (CleanClip(s.id, s.label, s.frames) for s in samples)  # a clip keeps its attacks' work
    verdicts = {s.id: evaluator.attempt(engine, s, attack).verdict for s in afresh}
    fooled[loader.model.path] = {id for id, said in verdicts.items() if said.status == "fooled"}


def _race(
    loader: EngineLoader,
    engine: Engine,
    samples: list[CleanClip],
    stop: str,
    batches: tuple[int, ...],
) -> Iterator[str]:
    """We have no option set. On a CPU, a peer may give every core its own clips and one thread."""
    cuda, spec = loader.backend == "torch-cuda", f"pgd:eps=8,steps=20,{stop}"
    network, cores = on_device(loader.model.network, cuda=cuda), describe_host().cores
    attack, lanes = prepare_attack(spec, engine.card, for_reuse=False), (1,) if cuda else (1, cores)
    here, found = Evaluator([engine], Plan({spec: attack}), 0, lambda: network), {}
    videos = [as_pending(sample, engine) for sample in samples]

    def theirs(peer: str, way: tuple[int, int], job: Job = _PGD) -> None:
        found[peer] = _attacked_by(peer, network, samples, job, *way)

    with Workers().open(here, loader, len(videos)) as judging:
        setting_up = seconds_of(lambda: judging.lanes)

        def ours(passes: int = 1) -> None:
            for _ in range(passes):
                found["ours"] = sum(v.status == "held" for v in attacked(judging, videos))

        ours()  # neither setting up nor warming up is timed, nor are the peers' imports
        # A pass of a second or two would catch just one of the machine's moods.
        passes = math.ceil(_LEAST_SECONDS / seconds_of(ours))
        step = replace(_PGD, steps=1)
        brief = {way: partial(theirs, "torchattacks", way, step) for way in product(batches, lanes)}
        trial = turn_about(brief, rounds=3)
        best = min(trial, key=trial.__getitem__)
        for peer in PEERS:
            theirs(peer, best, step)
        times = turn_about(
            {"ours": partial(ours, passes)} | {p: partial(theirs, p, best) for p in PEERS}, rounds=3
        )
    seconds = times["ours"] / passes
    yield (
        f"ours {seconds:.2f} s, {found['ours']} of {len(samples)} right: "
        f"{min(times[peer] for peer in PEERS) / seconds:.1f}x; setting up took {setting_up:.2f} s"
    )
    back = np.argsort(network.description.input.axes)
    for peer in PEERS:
        clips = (255 * found[peer]).round().byte().numpy().transpose(back)
        clips = clips[..., ::-1] if network.description.input.channels == "bgr" else clips
        records = (
            judge_clean(engine, np.ascontiguousarray(clip), b.label)
            for b, clip in zip(samples, clips, strict=True)
        )
        right = sum(record.status == "correct" for record in records)
        yield f"{peer} {times[peer]:.2f} s, {right} right, in batches of {best[0]} x {best[1]}"


def _attacked_by(
    peer: str, network: Network, samples: list[CleanClip], job: Job, batch: int, lanes: int
) -> Tensor:
    def attack(part: list[CleanClip]) -> Tensor:
        labels = torch.tensor([sample.label for sample in part], device=network.device)
        return PEERS[peer](_Batch(network, part), labels, job).detach().cpu()

    parts = [samples[n : n + batch] for n in range(0, len(samples), batch)]
    ours, threads = torch.get_num_threads(), [describe_host().cores // lanes]
    with ThreadPoolExecutor(lanes, initializer=torch.set_num_threads, initargs=threads) as pool:
        clips = torch.cat(list(pool.map(attack, parts)))
    torch.set_num_threads(ours)
    return clips
