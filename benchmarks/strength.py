"""How many clips stay right under our white-box attacks, and under the peers' at the same budget.

python -m benchmarks.strength model.yaml clips.csv fgsm:eps=8 pgd:eps=1,frame=4 cw:eps=200
"""

import argparse
from pathlib import Path

import numpy as np
import torch

from benchmarks.clips import default_engine, read_split
from benchmarks.peers import CW_SEARCHES, CW_STEPS, PEERS, Floats, Job, attacked_by
from cabinbench.attacks.base import Proposal
from cabinbench.attacks.specs import prepare_attack
from cabinbench.attacks.white_box.descent import WhiteBox
from cabinbench.bench.evaluation.evaluator import Evaluator
from cabinbench.bench.evaluation.judge import judge_proposal
from cabinbench.bench.evaluation.outcomes import CleanClip
from cabinbench.engines.engine import Engine
from cabinbench.models.network import Network


def fools_in_uint8(engine: Engine, sample: CleanClip, attack: WhiteBox, floats: Floats) -> bool:
    """Rounded to the nearest level; or towards the clean clip, if that leaves the budget."""
    for rounded in (floats.round(), sample.frames + np.trunc(floats - sample.frames)):
        proposal = Proposal(rounded.clip(0, 255).astype(np.uint8))
        if judge_proposal(engine, sample.frames, sample.label, attack, proposal).status == "fooled":
            return True
    return False


def fools_in_floats(
    engine: Engine, network: Network, sample: CleanClip, attack: WhiteBox, floats: Floats
) -> bool:
    size = np.linalg.norm((floats - sample.frames).ravel(), 2 if attack.norm == "l2" else np.inf)
    with torch.no_grad():
        verdict = engine.rule.verdict(network(torch.tensor(floats[None]))[0].numpy())
    return bool(size <= 1.001 * attack.budget and verdict != sample.label)


def compare(spec: str, engine: Engine, network: Network, samples: list[CleanClip]) -> str:
    attack, method = prepare_attack(spec, engine.card, for_reuse=False), spec.partition(":")[0]
    assert isinstance(attack, WhiteBox) and not isinstance(attack.frame, str)
    if method == "cw":
        attack = attack.with_settings(searches=CW_SEARCHES, steps=CW_STEPS)
    job = Job(method, attack.norm, attack.budget, getattr(attack, "steps", 1))
    frames = attack.frame or range(engine.card.clip.frames)
    evaluation = Evaluator([engine], load_network=lambda: network)
    ours = [evaluation.attempt(engine, sample, attack) for sample in samples]
    cells = [f"ours {sum(not outcome.fooled for outcome in ours)}"]
    for peer in ["torchattacks"] if method == "fgsm" else PEERS:
        held = held_in_floats = differing = 0
        for sample, outcome in zip(samples, ours, strict=True):
            floats = attacked_by(peer, job, network, sample.frames, sample.label, frames)
            held += not fools_in_uint8(engine, sample, attack, floats)
            held_in_floats += not fools_in_floats(engine, network, sample, attack, floats)
            differing += (
                np.count_nonzero(floats.round() != outcome.proposal.clip)
                if outcome.proposal
                else floats.size
            )
        cells.append(f"{peer} {held} ({held_in_floats} before rounding)")
        if method == "fgsm":
            cells.append(f"{differing} of {len(samples) * samples[0].frames.size} values differ")
    return ", ".join(cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("specs", nargs="+")
    parser.add_argument("--split", default="test")
    arguments = parser.parse_args()
    loader = default_engine(arguments.model)
    with loader.open() as engine:
        clips = read_split(engine, arguments.data, arguments.split)
        print(f"Clips still right, of {clips.count}. Clean: {len(clips.right)}", flush=True)
        for spec in arguments.specs:
            print(f"{spec}: {compare(spec, engine, loader.model.network, clips.right)}", flush=True)


if __name__ == "__main__":
    main()
