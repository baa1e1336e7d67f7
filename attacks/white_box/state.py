"""What every white-box method shares: trying changes, keeping the best, and noticing failure."""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cabinbench.attacks.base import Proposal, Sample
from cabinbench.attacks.budget import PixelBudget
from cabinbench.attacks.loss import check_gradient, gradient_of, smooth_margin
from cabinbench.attacks.white_box.ball import L2Ball, LinfBall
from cabinbench.core.errors import AttackError, cause_of
from cabinbench.core.protocols import Clip

_NUDGE, _NUDGES = 0.25, 4  # grey levels, and how many random directions


class _Fooled(Exception):
    """Ends a method that is to stop once the engine is fooled."""


class AttackState:
    """A clip under attack. For a grey model, a change and a gradient have just one channel.

    The model is shown whole grey levels only, so what is measured here is what the judge will get.
    """

    def __init__(self, sample: Sample, *, stop: bool = False) -> None:
        assert sample.gradients is not None, "a white-box attack is given gradients"
        self.sample, self._model, self._stop = sample, sample.gradients, stop
        self.clean = self._as_tensor(sample.clip)
        self.error: AttackError | None = None
        self.margin = self.best_margin = math.inf
        """Of the latest change, and of the best. It is negative once the criterion is met."""
        self._best_change: Tensor | None = None

    def no_change(self) -> Tensor:
        return self.clean.new_zeros(*self.clean.shape[:-1], self.sample.channels)

    def forward(self, change: Tensor, *, for_gradient: bool = True) -> None:
        """Run the model on the changed clip, and set `margin` and `loss`.

        A defence runs as it is, and counts as the identity on the way back. That is the BPDA of
        Athalye et al. (2018).
        """
        pixels, self._gradient = self._changed(change), None
        if defence := self.sample.defence:
            pixels = self._as_tensor(defence(as_clip(pixels)))
        if shared := self.sample.shared_pass:
            logits, self._gradient = shared(pixels, self._loss_of if for_gradient else None)
        else:
            self._pixels = pixels[None].detach().requires_grad_(for_gradient)
            logits = self._model(self._pixels)[0]
        if not np.isfinite(numbers := logits.numpy(force=True)).all():
            raise AttackError("the PyTorch model gave NaN or infinity")
        self.margin, self.loss = self.sample.criterion.margin(numbers), self._loss_of(logits)

    def gradient(self) -> Tensor:
        """Of the loss of the latest `forward`."""
        if (gradient := self._gradient) is None:
            gradient = gradient_of(self.loss, self._pixels)[0]
        # In the clip's own order of axes, since arithmetic on two orders is several times slower.
        gradient = gradient.sum(-1, keepdim=True) if self.sample.grey else gradient.contiguous()
        return check_gradient(gradient)

    def clean_gradient(self) -> Tensor:
        """The gradient at the clean clip, which a sweep asks for many times. It sets `margin`."""
        sample = self.sample
        key = ("gradient", self._model, sample.criterion, sample.defence)
        if key not in sample.cache:
            self.forward(self.no_change())
            sample.cache[key] = self.margin, self.gradient()
        gradient: Tensor = sample.cache[key][1]
        self.margin = sample.cache[key][0]
        return gradient

    def try_change(self, change: Tensor, *, for_gradient: bool = True) -> None:
        """`forward`, for a change within the budget. The best so far is kept."""
        self.forward(change, for_gradient=for_gradient)
        if self.margin < self.best_margin:
            self.keep(change)

    def keep(self, change: Tensor) -> None:
        """Take the change of the latest `forward` as the best."""
        self._best_change, self.best_margin = change, self.margin
        if self._stop and self.margin < 0 and self.best_fools_engine():
            raise _Fooled

    def best_clip(self) -> Clip:
        if self._best_change is None:
            return self.sample.clip
        return as_clip(self._changed(self._best_change))

    def best_fools_engine(self) -> bool:
        return self.sample.fools_engine(self.best_clip())

    def run(self, method: Callable[[], None]) -> None:
        """Run a method to its end. What breaks it is noted in `error`."""
        running = nullcontext() if self.sample.shared_pass else self._model.running()
        try:
            with running, torch.enable_grad(), suppress(_Fooled):
                method()
        except (AttackError, RuntimeError) as error:
            self.error = AttackError(cause_of(error))

    def _loss_of(self, logits: Tensor) -> Tensor:
        criterion = self.sample.criterion
        if criterion.target is None:
            return smooth_margin(logits, criterion.label, criterion.rule)
        return -smooth_margin(logits, criterion.target, criterion.rule)

    def _changed(self, change: Tensor) -> Tensor:
        return (self.clean + change).clamp(0, 255) if self.sample.grey else self.clean + change

    def _as_tensor(self, clip: Clip) -> Tensor:
        return torch.from_numpy(np.array(clip, order="C")).to(self._model.device).float()


Method = Callable[[AttackState, LinfBall], None]


def attack_sample(
    sample: Sample, method: Method, budget: PixelBudget, frames: Sequence[int], *, stop: bool
) -> Proposal:
    """Where a clip could go to several wrong classes and one is the alarm, the alarm is tried
    first. The nearest wrong class may be a harmless one, which would hide a false alarm.
    """
    kind = L2Ball if budget.norm == "l2" else LinfBall
    for aimed in [sample] if sample.criterion.false_alarm is None else [_aimed(sample), sample]:
        state = AttackState(aimed, stop=stop)
        state.run(partial(method, state, kind(state.clean, budget.eps, frames, grey=sample.grey)))
        if state.best_margin < 0:  # a success stands, whatever broke after it
            return Proposal(state.best_clip(), fools_source=True)
        if state.error:
            raise state.error
    if masked := _masked_gradient(sample):
        raise AttackError(masked)
    return Proposal(state.best_clip(), fools_source=False)


def margin_gradient(sample: Sample, clip: Clip) -> NDArray[np.float32]:
    """For users' attacks, which then need no torch of their own. For a grey model, it is the same
    in each channel, so that a step along it is grey.
    """
    state, found = AttackState(replace(sample, clip=clip, cache={})), []
    state.run(lambda: found.append(state.clean_gradient()))
    if state.error:
        raise state.error
    return found[0].expand(clip.shape).contiguous().numpy(force=True)


def as_clip(pixels: Tensor) -> Clip:
    return pixels.detach().to(torch.uint8).cpu().numpy()


def _aimed(sample: Sample) -> Sample:
    return replace(sample, criterion=replace(sample.criterion, target=sample.criterion.false_alarm))


def _masked_gradient(sample: Sample) -> str | None:
    """A failed attack means something only if the gradient explains how the output moves.
    It doesn't if part of the model runs under `no_grad`, say.
    """
    if (key := ("masked", sample.criterion)) not in sample.cache:
        state = AttackState(replace(sample, defence=None))
        state.run(partial(_compare_with_differences, state))
        sample.cache[key] = state.error and str(state.error)
    reason: str | None = sample.cache[key]
    return reason


def _compare_with_differences(state: AttackState) -> None:
    rng = np.random.default_rng(0)

    def random() -> Tensor:
        return state.clean.new_tensor(rng.random(state.no_change().shape, np.float32) - 0.5)

    def loss_at(change: Tensor, *, for_gradient: bool = False) -> float:
        state.forward(change, for_gradient=for_gradient)
        return state.loss.item()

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
