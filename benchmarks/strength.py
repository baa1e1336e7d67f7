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
from cabinbench.attacks.white_box.attacks import WhiteBox
from cabinbench.bench.evaluation.evaluator import Bout, Evaluation
from cabinbench.engines.engine import Engine
from cabinbench.models.network import Network


def fools_in_uint8(engine: Engine, bout: Bout, attack: WhiteBox, floats: Floats) -> bool:
    """Rounded to the nearest level; or towards the clean clip, if that leaves the budget."""
    for rounded in (floats.round(), bout.clip + np.trunc(floats - bout.clip)):
        proposal = Proposal(rounded.clip(0, 255).astype(np.uint8))
        if engine.attacked(bout.entry, bout.clip, "", attack, proposal).status == "fooled":
            return True
    return False


def fools_in_floats(
    engine: Engine, network: Network, bout: Bout, attack: WhiteBox, floats: Floats
) -> bool:
    size = np.linalg.norm((floats - bout.clip).ravel(), 2 if attack.norm == "l2" else np.inf)
    with torch.no_grad():
        verdict = engine.rule.verdict(network(torch.tensor(floats[None]))[0].numpy())
    return bool(size <= 1.001 * attack.budget and verdict != bout.entry.label)


def compare(spec: str, engine: Engine, network: Network, bouts: list[Bout]) -> str:
    attack, method = prepare_attack(spec, engine.card, for_reuse=False), spec.partition(":")[0]
    assert isinstance(attack, WhiteBox) and not isinstance(attack.frame, str)
    if method == "cw":
        attack = attack.with_settings(searches=CW_SEARCHES, steps=CW_STEPS)
    job = Job(method, attack.norm, attack.budget, getattr(attack, "steps", 1))
    frames = attack.frame or range(engine.card.clip.frames)
    evaluation = Evaluation([engine], {spec: attack}, 0, network)
    ours = [evaluation.attempt(engine, bout, spec, attack) for bout in bouts]
    cells = [f"ours {sum(not outcome.fooled for outcome in ours)}"]
    for peer in ["torchattacks"] if method == "fgsm" else PEERS:
        held = held_in_floats = differing = 0
        for bout, outcome in zip(bouts, ours, strict=True):
            floats = attacked_by(peer, job, network, bout.clip, bout.entry.label, frames)
            held += not fools_in_uint8(engine, bout, attack, floats)
            held_in_floats += not fools_in_floats(engine, network, bout, attack, floats)
            differing += (
                np.count_nonzero(floats.round() != outcome.judged.clip)
                if outcome.judged
                else floats.size
            )
        cells.append(f"{peer} {held} ({held_in_floats} before rounding)")
        if method == "fgsm":
            cells.append(f"{differing} of {len(bouts) * bouts[0].clip.size} values differ")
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
