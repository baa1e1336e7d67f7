"""PGD-20 at 8 grey levels. Our time includes every verdict of the engine, and the peers' none."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.clips import default_engine, labelled_as_seen
from benchmarks.peers import PEERS, Job
from benchmarks.speed.timing import seconds_of, turn_about
from benchmarks.speed.x3d import write_x3d
from cabinbench.attacks.specs import prepare_attack
from cabinbench.bench.evaluation import Bout, Evaluation
from cabinbench.bench.judge import Judge
from cabinbench.core.clip_sets import load_clip_set
from cabinbench.models.network import Network
from cabinbench.models.torch_backend import on_device

_PGD = Job("pgd", eps=8, steps=20)
_LEAST_SECONDS = 8


class _Batch(nn.Module):
    """The user's model as a peer takes it: in its own layout, from 0 to 1."""

    def __init__(self, network: Network, bouts: list[Bout]) -> None:
        super().__init__()
        clips = network.description.input.arrange(np.stack([bout.clip for bout in bouts]))
        self.network = network
        self.image = torch.tensor(np.ascontiguousarray(clips), device=network.device) / 255
        self.eval()

    def forward(self, image: Tensor) -> Tensor:
        network = self.network
        return network.body((image - network.offset / 255) * (network.scale * 255))


def to_the_same_verdicts(model: Path, data: Path, scratch: Path, backend: str) -> Iterator[str]:
    engine = default_engine(model, backend)
    with engine.open() as judge:
        bouts = _read(judge, data)
        yield from _race(judge, engine.subject.network, bouts, "stop=fooled", (1, 4, 16, 49))


def with_every_step(model: Path, data: Path, scratch: Path, backend: str) -> Iterator[str]:
    engine = default_engine(write_x3d(scratch, "x3d-xs", 4), backend)
    with engine.open() as judge:
        bouts = labelled_as_seen(judge, data, 4)
        yield from _race(judge, engine.subject.network, bouts, "stop=never", (1, 2, 4))


def _read(judge: Judge, data: Path) -> list[Bout]:
    entries = load_clip_set(data, judge.card.labels, split="test")
    return [Bout(entry, entry.read(judge.card.clip)) for entry in entries]


def _race(
    judge: Judge, network: Network, bouts: list[Bout], stop: str, batches: tuple[int, ...]
) -> Iterator[str]:
    network = on_device(network, cuda=judge.engine.info.backend == "torch-cuda")
    spec = f"pgd:eps=8,steps=20,{stop}"
    attack = prepare_attack(spec, judge.card, for_reuse=False)
    evaluation, found = Evaluation([judge], {spec: attack}, 0, network), {}

    def ours(some: list[Bout] = bouts) -> None:
        found["ours"] = [evaluation.outcomes([Bout(b.entry, b.clip)]).popitem()[1] for b in some]

    def theirs(peer: str, batch: int, job: Job = _PGD) -> None:
        found[peer] = []
        for part in (bouts[start : start + batch] for start in range(0, len(bouts), batch)):
            labels = torch.tensor([bout.entry.label for bout in part], device=network.device)
            found[peer].extend(PEERS[peer](_Batch(network, part), labels, job).detach().cpu())

    ours(bouts[:2])
    brief = {b: partial(theirs, "torchattacks", b, replace(_PGD, steps=1)) for b in batches}
    trial = turn_about(brief, rounds=3)
    best = min(trial, key=trial.__getitem__)
    for peer in PEERS:  # their imports aren't timed
        seconds_of(partial(theirs, peer, best, replace(_PGD, steps=1)))
    # A pass of a second or two would catch just one of the machine's moods.
    passes = math.ceil(_LEAST_SECONDS / seconds_of(ours))
    rivals = {"ours": lambda: [ours() for _ in range(passes)]}
    times = turn_about(rivals | {p: partial(theirs, p, best) for p in PEERS}, rounds=3)
    times["ours"] /= passes
    right = sum(attacked.record.status == "held" for _, attacked in found["ours"])
    yield f"ours {times['ours']:.2f} s, and {right} of {len(bouts)} clips stay right"
    back = np.argsort(network.description.input.axes)
    for peer in PEERS:
        clips = (255 * torch.stack(found[peer])).round().byte().numpy().transpose(back)
        clips = clips[..., ::-1] if network.description.input.channels == "bgr" else clips
        records = (judge.clean(b.entry, clip) for b, clip in zip(bouts, clips, strict=True))
        right = sum(record.status == "correct" for record in records)
        ratio = times[peer] / times["ours"]
        yield f"{peer} {times[peer]:.2f} s at a batch of {best}, {right} right: we are {ratio:.1f}x"
