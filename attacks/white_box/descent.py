"""FGSM (Goodfellow et al., 2015), PGD (Madry et al., 2018) and APGD (Croce and Hein, 2020).

The position is kept in floats, so that steps of under one grey level add up.
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from cabinbench.attacks.white_box.ball import LinfBall
from cabinbench.attacks.white_box.pursuit import Pursuit

_NEW_STEP_SHARE = 0.75  # APGD's alpha
_ENOUGH_GAINS = 0.75  # and its rho


def one_step(pursuit: Pursuit, ball: LinfBall) -> None:
    _, gradient = pursuit.at_clean()
    change = ball.project(ball.eps * ball.direction(gradient))
    pursuit.attempt(ball.whole(change), for_gradient=False)


def projected_descent(pursuit: Pursuit, ball: LinfBall, *, steps: int, restarts: int) -> None:
    # Long steps reach the budget's edge early; ever shorter ones then settle.
    longest = ball.eps * max(1, 2.5 / steps)
    for position, gradient in _starts(pursuit, ball, restarts):
        for step in range(steps):
            size = longest * (1 - step / steps)
            position = ball.project(position + size * ball.direction(gradient))
            reading = pursuit.attempt(ball.whole(position), for_gradient=step + 1 < steps)
            if step + 1 < steps:
                gradient = reading.gradient()


def auto_descent(pursuit: Pursuit, ball: LinfBall, *, steps: int, restarts: int) -> None:
    """With momentum. The step is halved, from the best point so far, when gains become rare."""
    for position, gradient in _starts(pursuit, ball, restarts):
        size, previous, loss = 2 * ball.eps, position, math.inf
        best, lowest = (position, gradient), math.inf
        lowest_at_check, was_halved = math.inf, True
        for period in checking_periods(steps):
            gains = 0
            for _ in range(period):
                stepped = ball.project(position + size * ball.direction(gradient))
                share = 1 if previous is position else _NEW_STEP_SHARE
                move = share * (stepped - position) + (1 - share) * (position - previous)
                previous, position = position, ball.project(position + move)
                reading = pursuit.attempt(ball.whole(position))
                gains += reading.loss.item() < loss
                loss, gradient = reading.loss.item(), reading.gradient()
                if loss < lowest:
                    best, lowest = (position, gradient), loss
            stuck = not was_halved and lowest >= lowest_at_check
            was_halved, lowest_at_check = gains < _ENOUGH_GAINS * period or stuck, lowest
            if was_halved:
                size, (position, gradient), loss = size / 2, best, lowest


def checking_periods(steps: int) -> Iterator[int]:
    """The paper's schedule: 22% of the steps, then 3 points fewer each time, down to 6%."""
    percent, left = 22, steps
    while left:
        period = min(left, math.ceil(steps * percent / 100))
        yield period
        percent, left = max(6, percent - 3), left - period


def _starts(pursuit: Pursuit, ball: LinfBall, count: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Random points with their gradients. Later ones are tried only while the goal isn't met."""
    for _ in range(count):
        position = ball.random(pursuit.case.rng)
        yield position, pursuit.look(torch.round(position)).gradient()
        if pursuit.lowest < 0:
            return
