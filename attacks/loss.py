"""The loss that attacks with gradients lower."""

import math

import torch
from torch import Tensor

from cabinbench.core.errors import AttackError
from cabinbench.core.model.decision import AlarmRule, DecisionRule


def smooth_margin(logits: Tensor, label: int, rule: DecisionRule) -> Tensor:
    """The true class's lead over the rest under `rule`, with a soft maximum.

    With no threshold its gradient points exactly as cross-entropy's does, but doesn't
    vanish on a confident clip.
    """
    if isinstance(rule, AlarmRule) and label != rule.alarm:
        return -smooth_margin(logits, rule.alarm, rule)
    if rule.independent:
        logits = torch.cat([logits, logits.new_zeros(1)])  # the score of no label
    if rule.alarm is not None and rule.threshold_log_odds is not None:
        others = _without(logits, rule.alarm)
        log_odds = logits[rule.alarm] - (0 if rule.independent else others.logsumexp(0))
        lead = log_odds - rule.threshold_log_odds
        if label == rule.alarm:
            return lead
        logits = logits.clone()
        logits[rule.alarm] = others.max() + lead
    return logits[label] - _without(logits, label).logsumexp(0)


def _without(logits: Tensor, index: int) -> Tensor:
    return torch.cat([logits[:index], logits[index + 1 :]])


def gradient_of(loss: Tensor, clips: Tensor) -> Tensor:
    if not loss.requires_grad:
        raise AttackError("the model gives no gradient; look for no_grad or detach in forward()")
    return torch.autograd.grad(loss, clips)[0]


def check_gradient(gradient: Tensor) -> Tensor:
    """Raise if an attack can't follow it."""
    lowest, highest = torch.stack(gradient.aminmax()).tolist()
    if not math.isfinite(highest - lowest):
        raise AttackError("the gradient is NaN or infinite")
    if not (lowest or highest):
        raise AttackError("the gradient is zero everywhere")
    return gradient
