"""Attacks as the adversaries of a training."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cabinbench.attacks.base import REUSE_MARGIN, Attack, Batch, Proposal, Query, Sample, frames_of
from cabinbench.attacks.bsc.attack import Bsc
from cabinbench.attacks.criterion import Criterion
from cabinbench.attacks.grey import clip_to_attack
from cabinbench.attacks.specs import parse_attack, prepare_attack
from cabinbench.attacks.white_box.descent import Apgd, Fgsm, Pgd
from cabinbench.core.errors import AttackError, InputError
from cabinbench.core.hashes import rng_for
from cabinbench.core.model.description import ModelCard
from cabinbench.core.protocols import Clip, Logits
from cabinbench.models.training import adversary
from cabinbench.models.training.adversary import Adversary, GradientAdversary, Memory, pixels_of
from cabinbench.models.training.trainable import TrainableModel

_QUERY_SHARE, _FEWEST_QUERIES = 20, 8


def check_trainable(spec: str) -> Attack:
    """Read `--adversarial` as `--attack` is read, and refuse what training can't use."""
    attack = parse_attack(spec)
    if isinstance(attack, Fgsm | Pgd) and not isinstance(attack, Apgd):
        if others := attack.model_fields_set - {"eps", "steps"}:
            raise InputError(f"--adversarial takes one eps, and steps for pgd; not '{min(others)}'")
    elif not isinstance(attack, Bsc) and attack.access not in ("cabin", "no-box"):
        raise InputError(f"--adversarial {spec}: use fgsm, pgd, bsc, patch or a cabin condition")
    if attack.aim:
        raise InputError("--adversarial takes no target, since every class must hold")
    return attack


def adversary_for(spec: str, card: ModelCard) -> Adversary:
    attack = check_trainable(spec)
    if isinstance(attack, Pgd):
        return GradientAdversary(attack.levels, attack.steps, 0)
    if isinstance(attack, Fgsm):
        return GradientAdversary(attack.levels, 1, 0.5)
    return ClipByClip(spec, prepare_attack(spec, card, for_reuse=False))


def spec_to_test(spec: str) -> str:
    """Training against few steps can merely mask the gradient, so the test is a full PGD."""
    attack = check_trainable(spec)
    if not isinstance(attack, Fgsm | Pgd):
        return spec
    more_steps = isinstance(attack, Pgd) and attack.steps > Pgd().steps
    return spec if more_steps else f"pgd:eps={attack.levels}"


@dataclass
class _TrainingQueries:
    """The `Queries` of a model that is being trained."""

    model: TrainableModel
    budget: int
    spent: int = 0

    @property
    def remaining(self) -> int:
        return self.budget - self.spent

    def query(self, clip: Query) -> Logits:
        self.spent += 1
        with torch.no_grad():
            logits = self.model.on_clips(pixels_of(frames_of(clip)[None], self.model))
        return np.asarray(logits[0].float().cpu().numpy())


@dataclass(frozen=True)
class ClipByClip:
    """Comments, a cabin condition or a user's function, on half of the loss."""

    spec: str
    method: Attack
    clean_share: float = 0.5

    @property
    def settings(self) -> dict[str, Any]:
        code = self.method.user_code and self.method.user_code.hash
        return {"spec": self.spec, "code": code, **self.method.model_dump(mode="json")}

    def attack(
        self, model: TrainableModel, batch: adversary.Batch, memory: Memory | None
    ) -> Tensor:
        clips = []
        for clip, labels, name in zip(batch.clips, batch.labels, batch.ids, strict=True):
            rng, rules = rng_for(batch.seed, name, self.spec), model.objective.rules
            rule = rules[number := int(rng.integers(len(rules)))]  # one of several alarms
            given = clip_to_attack(self.method, clip, model.card)
            criterion, grey = Criterion(rule, rule.truth(labels)), bool(model.card.grey)
            sample = partial(Sample, given, criterion, rng, grey=grey)
            if isinstance(self.method, Bsc):
                key = f"{self.spec} {number} {name}"
                clips.append(_commented(self.method, model, sample, memory, key))
            else:
                clips.append(self._changed(sample(), model.card))
        return pixels_of(np.stack(clips), model)

    def _changed(self, sample: Sample, card: ModelCard) -> Clip:
        """A condition with no `strength` has a random one for each clip."""
        sweep = self.method.sweep(card.clip)
        method = self.method.at(sample.rng.choice(sweep.values)) if sweep else self.method
        (attempt,) = method.propose(Batch([sample]))
        if isinstance(attempt, Exception):
            raise AttackError(f"--adversarial {self.spec}: {attempt}")
        clip = attempt.clip if isinstance(attempt, Proposal) else attempt
        if (
            not isinstance(clip, np.ndarray)
            or clip.shape != card.clip.dims
            or clip.dtype != "uint8"
        ):
            raise AttackError(f"--adversarial {self.spec} must give a uint8 clip of the same shape")
        return clip


def _commented(
    attack: Bsc,
    model: TrainableModel,
    sample_with: Callable[..., Sample],
    memory: Memory | None,
    key: str,
) -> Clip:
    """A short search, which goes on from the layout that did this clip most harm last epoch.

    Validation has no memory, so that every epoch meets the same search. It has twice the queries.
    """
    budget = max(_FEWEST_QUERIES, attack.queries // _QUERY_SHARE) * (2 if memory is None else 1)
    search = attack.with_settings(search="local", shrink=0, margin=attack.margin or REUSE_MARGIN)
    start = memory.get(key) if memory else None
    proposal = search.perturb(sample_with(queries=_TrainingQueries(model, budget)), start)
    if memory is not None:
        memory[key] = proposal.text, [list(placement) for placement in proposal.layout or ()]
    return proposal.clip
