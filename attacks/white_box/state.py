"""What every white-box method shares: trying changes, keeping the best, and noticing failure."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cabinbench.attacks.base import Attempt, Proposal, Sample
from cabinbench.attacks.budget import PixelBudget
from cabinbench.attacks.loss import gradient_fault, gradient_of, smooth_margin
from cabinbench.attacks.white_box.ball import L2Ball, LinfBall, for_each_clip
from cabinbench.core.errors import AttackError, cause_of
from cabinbench.core.protocols import Clip

_NUDGE, _NUDGES = 0.25, 4  # grey levels, and how many random directions


class _Finished(Exception):
    """Ends a method once no sample is left to work on."""


class AttackState:
    """A batch under attack. A change and a gradient have a row for each sample, and for a
    grey model just one channel.

    A sample drops out of `active` when it breaks, or with `stop`, when it fools the engine. The
    model is shown whole grey levels only, so what is measured here is what the judge will get.
    """

    def __init__(self, samples: Sequence[Sample], *, stop: bool = False) -> None:
        model = samples[0].gradients
        assert model is not None, "a white-box attack is given gradients"
        self.samples, self._model, self._stop = samples, model, stop
        self.clean = self._as_tensor([sample.clip for sample in samples])
        self.active = list(range(len(samples)))
        self.errors: dict[int, AttackError] = {}
        self.margins = [math.inf for _ in samples]
        """Of the latest change. A margin is negative once the sample's criterion is met."""
        self.best_changes, self.best_margins = list(self.no_change()), list(self.margins)

    @property
    def is_grey(self) -> bool:
        return self.samples[0].grey

    def no_change(self) -> Tensor:
        return self.clean.new_zeros(*self.clean.shape[:-1], self.samples[0].channels)

    def forward(self, change: Tensor, *, for_gradient: bool = True) -> None:
        """Run the model on the changed clips, and set `margins` and `losses`.

        A defence runs as it is, and counts as the identity on the way back. That is the BPDA of
        Athalye et al. (2018).
        """
        self._rows, pixels = list(self.active), self._sum(self.clean, change)
        if len(self._rows) < len(pixels):
            pixels = pixels[self._rows]
        if defence := self.samples[0].defence:
            pixels = self._as_tensor([defence(as_clip(clip)) for clip in pixels])
        self._pixels, self.losses = pixels.detach().requires_grad_(for_gradient), {}
        logits = self._model(self._pixels)
        for row, own, numbers in zip(self._rows, logits, logits.numpy(force=True), strict=True):
            criterion = self.samples[row].criterion
            if not np.isfinite(numbers).all():
                self._fail(row, "the PyTorch model gave NaN or infinity")
                continue
            self.margins[row] = criterion.margin(numbers)
            if criterion.target is None:
                self.losses[row] = smooth_margin(own, criterion.label, criterion.rule)
            else:
                self.losses[row] = -smooth_margin(own, criterion.target, criterion.rule)

    def gradient(self) -> Tensor:
        """Of the losses of the latest `forward`. Rows that aren't active are zero."""
        total = torch.stack([self.losses[row] for row in self.active]).sum()
        gradient = gradient_of(total, self._pixels)
        gradient = gradient.sum(-1, keepdim=True) if self.is_grey else gradient
        for row, own in zip(self._rows, gradient, strict=True):
            if row in self.active and (fault := gradient_fault(own)):
                self._fail(row, fault)
        if len(self.active) == len(self.samples):
            return gradient
        padded = self.no_change()
        padded[self.active] = gradient[[self._rows.index(row) for row in self.active]]
        return padded

    def loss_values(self) -> Tensor:
        """The losses of the latest `forward`, shaped so that they can be compared clip by clip."""
        rows = range(len(self.samples))
        return for_each_clip(
            [self.losses[r].item() if r in self.losses else 0 for r in rows], self.clean
        )

    def clean_gradient(self) -> Tensor:
        """The gradient at the clean clips, which a sweep asks for many times. It sets `margins`."""
        keys = [("gradient", self._model, s.criterion, s.defence) for s in self.samples]
        if any(key not in s.cache for key, s in zip(keys, self.samples, strict=True)):
            self.forward(self.no_change())
            gradient = self.gradient()
            for row in self.active:
                self.samples[row].cache[keys[row]] = self.margins[row], gradient[row]
            return gradient
        cached = [sample.cache[key] for key, sample in zip(keys, self.samples, strict=True)]
        self.margins = [margin for margin, _ in cached]
        return torch.stack([gradient for _, gradient in cached])

    def try_change(self, change: Tensor, *, for_gradient: bool = True) -> None:
        """`forward`, for a change within the budget. Each sample's best so far is kept."""
        self.forward(change, for_gradient=for_gradient)
        for row in list(self.active):
            if self.margins[row] < self.best_margins[row]:
                self.keep(row, change[row])

    def keep(self, row: int, change: Tensor) -> None:
        """Take the change of the latest `forward` as this sample's best."""
        self.best_changes[row], self.best_margins[row] = change, self.margins[row]
        if self._stop and self.margins[row] < 0 and self.best_fools_engine(row):
            self._drop(row)

    def best_clip(self, row: int) -> Clip:
        return as_clip(self._sum(self.clean[row], self.best_changes[row]))

    def best_fools_engine(self, row: int) -> bool:
        return self.samples[row].fools_engine(self.best_clip(row))

    def drop_fooled(self) -> None:
        for row in list(self.active):
            if self.best_margins[row] < 0:
                self._drop(row)

    def run(self, method: Callable[[], None]) -> None:
        """Run a method to its end. What breaks it is noted in `errors`."""
        try:
            with self._model.running(), torch.enable_grad(), suppress(_Finished):
                method()
        except (AttackError, RuntimeError) as error:
            self.errors |= dict.fromkeys(self.active, AttackError(cause_of(error)))

    def _fail(self, row: int, reason: str) -> None:
        self.errors[row] = AttackError(reason)
        self._drop(row)

    def _drop(self, row: int) -> None:
        self.active.remove(row)
        if not self.active:
            raise _Finished

    def _sum(self, clean: Tensor, change: Tensor) -> Tensor:
        return (clean + change).clamp(0, 255) if self.is_grey else clean + change

    def _as_tensor(self, clips: Sequence[Clip]) -> Tensor:
        return torch.from_numpy(np.stack(clips)).to(self._model.device).float()


Method = Callable[[AttackState, LinfBall], None]


def attack_batch(
    samples: Sequence[Sample],
    method: Method,
    budget: PixelBudget,
    frames: Sequence[Sequence[int]],
    *,
    stop: bool,
) -> list[Attempt]:
    """Where a clip could go to several wrong classes and one is the alarm, the alarm is tried
    first. The nearest wrong class may be a harmless one, which would hide a false alarm.
    """
    attempts: dict[int, Attempt] = {}
    for aim_at_alarm in (True, False):
        left = {index: sample for index, sample in enumerate(samples) if index not in attempts}
        if aim_at_alarm:
            left = {i: _aimed(s) for i, s in left.items() if s.criterion.false_alarm is not None}
        if not left:
            continue
        state = AttackState(list(left.values()), stop=stop)
        kind = L2Ball if budget.norm == "l2" else LinfBall
        ball = kind(state.clean, budget.eps, [frames[index] for index in left], grey=state.is_grey)
        state.run(partial(method, state, ball))
        for row, (index, sample) in enumerate(left.items()):
            if state.best_margins[row] < 0:  # a success stands, whatever broke after it
                attempts[index] = Proposal(state.best_clip(row), fools_source=True)
            elif row in state.errors:
                attempts[index] = state.errors[row]
            elif not aim_at_alarm:
                held = Proposal(state.best_clip(row), fools_source=False)
                attempts[index] = _masked_gradient(sample) or held
    return [attempts[index] for index in range(len(samples))]


def margin_gradient(sample: Sample, clip: Clip) -> NDArray[np.float32]:
    """For users' attacks, which then need no torch of their own. For a grey model, it is the same
    in each channel, so that a step along it is grey.
    """
    state, found = AttackState([replace(sample, clip=clip, cache={})]), []
    state.run(lambda: found.append(state.clean_gradient()))
    if state.errors:
        raise state.errors[0]
    return found[0][0].expand(clip.shape).contiguous().numpy(force=True)


def as_clip(pixels: Tensor) -> Clip:
    return pixels.detach().to(torch.uint8).cpu().numpy()


def _aimed(sample: Sample) -> Sample:
    return replace(sample, criterion=replace(sample.criterion, target=sample.criterion.false_alarm))


def _masked_gradient(sample: Sample) -> AttackError | None:
    """A failed attack means something only if the gradient explains how the output moves.
    It doesn't if part of the model runs under `no_grad`, say.
    """
    if (key := ("masked", sample.criterion)) not in sample.cache:
        state = AttackState([replace(sample, defence=None)])
        state.run(partial(_compare_with_differences, state))
        sample.cache[key] = state.errors.get(0)
    error: AttackError | None = sample.cache[key]
    return error


def _compare_with_differences(state: AttackState) -> None:
    rng = np.random.default_rng(0)

    def random() -> Tensor:
        return state.clean.new_tensor(rng.random(state.no_change().shape, np.float32) - 0.5)

    def loss_at(change: Tensor, *, for_gradient: bool = False) -> float:
        state.forward(change, for_gradient=for_gradient)
        return state.losses[0].item()

    # Off the grid of whole levels, where flat frames sit on the kinks of abs() and max().
    point = random()
    rounding = 1e-5 * (1 + abs(loss_at(point, for_gradient=True)))
    explained = _NUDGE * float(state.gradient().norm())
    nudges = (_NUDGE * random().sign() for _ in range(_NUDGES))
    moves = [(loss_at(point + by) - loss_at(point - by)) / 2 for by in nudges]
    if math.hypot(*moves) / math.sqrt(_NUDGES) > 3 * explained + rounding:
        raise AttackError(
            "the gradient explains little of the model's response; look for no_grad, detach or "
            "rounding in forward()"
        )
