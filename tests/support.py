"""Small models, videos and clip lists for tests."""

import json
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from functools import partial
from pathlib import Path

import av
import numpy as np
import yaml

from cabinbench.attacks.base import Batch, Sample
from cabinbench.attacks.specs import prepare_attack
from cabinbench.bench.evaluation.evaluator import Evaluator, gradients_for
from cabinbench.bench.evaluation.executors.evaluation_job import open_lanes
from cabinbench.bench.evaluation.executors.sizing import Sizing
from cabinbench.bench.evaluation.outcomes import CleanClip
from cabinbench.bench.suites.plan import Plan
from cabinbench.core.model.clip_shape import ClipShape
from cabinbench.core.model.decision import DecisionRule
from cabinbench.core.model.description import ModelCard, load_description
from cabinbench.core.model.probes import make_probes
from cabinbench.core.protocols import EngineInfo
from cabinbench.core.video.encoding import write_lossless
from cabinbench.engines.engine import Engine
from cabinbench.engines.loader import EngineLoader

ROOT = Path(__file__).parents[1]
NETWORKS = Path(__file__).with_name("networks.py")
SHAPE = ClipShape(frames=4, height=32, width=40, seconds=1.0)
CARD = ModelCard(name="test", labels=("calm", "fight"), alarm="fight", clip=SHAPE)
SEARCHES = ["bsc:size=6,queries=30", "bsc:size=6,queries=20,search=rl", "square:queries=15"]


def write_model(folder, factory=None, **changes):
    description = {
        "name": "test",
        "labels": ["calm", "fight"],
        "alarm": "fight",
        "clip": SHAPE.model_dump(),
        "input": {"layout": "NCTHW"},
        "source": {"factory": f"{NETWORKS}:{factory}"},
    }
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "model.yaml"
    path.write_text(yaml.safe_dump(description | changes))
    return path


def write_architecture(folder, name, shape, **more):
    """With random weights, and batch statistics that keep its logits in a usual range."""
    import torch

    from cabinbench.models.architectures import build_architecture

    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)
        module = build_architecture(name, 2, **more)
        for layer in module.modules():
            if hasattr(layer, "running_mean"):
                layer.momentum = 1.0
                layer.weight.fill_(0.2)
        module.train()(torch.tensor(make_probes(shape)).permute(0, 4, 1, 2, 3) / 255)
    torch.save(module.state_dict(), folder / "weights.pt")
    source = {"architecture": name, "weights": "weights.pt", **more}
    return write_model(folder, source=source, clip=shape.model_dump())


def network_of(folder, factory, **changes):
    from cabinbench.models.network import load_network  # a board has no torch

    return load_network(load_description(write_model(folder, factory, **changes)))


def attempts_of(spec, network, clips, labels, seed=0, **more):
    attack = prepare_attack(spec, network.card, for_reuse=False)
    rule, gradients = DecisionRule.of(network.card), gradients_for(attack, network)
    samples = [
        Sample(clip, attack.criterion(rule, label), np.random.default_rng(seed), gradients, **more)
        for clip, label in zip(clips, labels, strict=True)
    ]
    return attack.propose(Batch(samples))


def proposal_of(spec, network, clip, label, seed=0, **more):
    (attempt,) = attempts_of(spec, network, [clip], [label], seed, **more)
    if isinstance(attempt, Exception):
        raise attempt
    return attempt


def queried(spec, lead, clip, card=CARD, seed=0):
    """The verdict of a black-box attack on a `calm` clip, its frames, and the clips it queried."""
    backend, attack = FunctionEngine(lead), prepare_attack(spec, card, for_reuse=False)
    engine = Engine(backend, card)
    outcome = Evaluator([engine], seed=seed).attempt(engine, CleanClip("a", 0, clip), attack)
    return outcome.verdict, outcome.proposal and outcome.proposal.clip, backend.seen[:-1]


def verdicts_of(engine, levels, specs=SEARCHES):
    """Of these attacks on flat `calm` clips, in the engine's batches. A clean verdict is first."""
    attacks = {s: prepare_attack(s, CARD, for_reuse=False) for s in specs}
    evaluator = Evaluator([engine], Plan(attacks))
    sizing = Sizing(query_batches=(engine.batching.size,))
    return verdicts_in_lanes(evaluator, sizing, [grey(level) for level in levels])


def verdicts_in_lanes(evaluator, sizing, clips):
    jobs = [partial(Evaluator.judge_clip, listed=CleanClip(str(c.mean()), 0, c)) for c in clips]
    with ExitStack() as held:
        found = open_lanes(evaluator, sizing, held).run(jobs)
    return [outcome.verdict for outcomes in found for outcome in outcomes.values()]


def random_clips(count, seed=0, shape=SHAPE):
    return np.random.default_rng(seed).integers(0, 256, (count, *shape.dims), np.uint8)


def grey(level, shape=SHAPE):
    return np.full(shape.dims, level, np.uint8)


def write_grey_clips(folder, levels_by_label):
    rows = ["path,label"]
    for label, levels in levels_by_label.items():
        for level in levels:
            write_lossless(folder / label / f"{level}.mkv", grey(level), SHAPE)
            rows.append(f"{label}/{level}.mkv,{label}")
    (folder / "clips.csv").write_text("\n".join(rows) + "\n")
    return folder / "clips.csv"


def write_video(
    path,
    frames,
    milliseconds,
    *,
    codec="ffv1",
    pixel_format="bgr0",
    options=None,
    rotation=0,
    mirrored=False,
):
    """Each frame at its own time."""
    with av.open(str(path), "w", container_options=options or {}) as container:
        stream = container.add_stream(codec, rate=25)
        if codec == "libx264":  # its assembly reads memory that it never wrote
            stream.codec_context.options = {"x264-params": "no-asm=1"}
        stream.height, stream.width, stream.pix_fmt = *frames[0].shape[:2], pixel_format
        stream.codec_context.time_base = Fraction(1, 1000)
        if rotation or mirrored:
            stream.set_display_rotation(rotation, hflip=mirrored)
        for picture, time in zip(frames, milliseconds, strict=True):
            frame = av.VideoFrame.from_ndarray(picture, format="rgb24")
            frame.pts, frame.time_base = time, Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def read_run(folder):
    """The results, each condition by name, and each record by (condition, path)."""
    results = json.loads((folder / "results.json").read_text())
    lines = read_records(folder)
    conditions = {condition["name"]: condition for condition in results["conditions"]}
    return results, conditions, {(line["condition"], line["path"]): line for line in lines}


def read_records(folder):
    return [json.loads(line) for line in (folder / "clips.jsonl").read_text().splitlines()]


def judged_by(model, backend, precision=None):
    return EngineLoader.from_options(model, {"backend": backend, "precision": precision}).open()


@contextmanager
def opened(model, backend, precision=None):
    """The checked back end, as a command gets it."""
    with judged_by(model, backend, precision) as judge:
        yield judge.backend


def snapshot(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


class FunctionEngine:
    """A back end whose `fight` log-odds are a function of the clip. It counts what it sees."""

    info = EngineInfo("function", "fp32", "none", "0", {})

    def __init__(self, lead):
        self.lead, self.seen, self.stage_ms = lead, [], {}

    def run(self, clips):
        self.seen.extend(clips)
        return np.array([[0, self.lead(clip)] for clip in clips], np.float32)
