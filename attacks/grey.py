"""Attacks on a grey model. Its camera shows no colour, so they change the three channels alike."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from cabinbench.attacks.base import AnyChange, Attack, Proposal, Threat
from cabinbench.attacks.bsc.threat import CommentsOnly
from cabinbench.attacks.budget import PixelBudget
from cabinbench.core.model.description import ModelCard
from cabinbench.core.model.input_format import LUMA
from cabinbench.core.protocols import Clip

_THOUSANDTHS = np.rint(np.multiply(LUMA, 1000)).astype(np.int32)
_COLOUR = "it changes colour, which a grey model's camera can't show; change the 3 channels alike"


def as_seen(clip: Clip, card: ModelCard) -> Clip:
    """The channels that count in a change: the clip itself, or one of grey for a grey model.

    It is worked out in integers, so that adding a level to each channel adds exactly one.
    """
    return ((clip @ _THOUSANDTHS + 500) // 1000).astype(np.uint8)[..., None] if card.grey else clip


def clip_to_attack(attack: Attack, clip: Clip, card: ModelCard) -> Clip:
    """A copy of the clip, for the attack to change.

    An attack with no limits may blur or move the picture, and so its colours. On a grey model it
    gets the clip in grey, as the camera would show it, and must keep it so.
    """
    if card.grey and isinstance(attack.threat(card.clip), AnyChange):
        return as_seen(clip, card).repeat(3, axis=-1)
    return clip.copy()


def threat_of(attack: Attack, card: ModelCard) -> Threat:
    """What the judge holds the attack to on this model."""
    threat = attack.threat(card.clip)
    return GreyOnly(threat, card) if card.grey else threat


@dataclass(frozen=True)
class GreyOnly:
    """A threat model within which no colour may be added. A budget counts one channel."""

    inner: Threat
    card: ModelCard

    def violation(self, clean: Clip, proposal: Proposal) -> str | None:
        if isinstance(self.inner, CommentsOnly):  # it knows every pixel from the text's colour
            is_grey = len(set(self.inner.comments_for(proposal.text).colour)) == 1
            return self.inner.violation(clean, proposal) if is_grey else _COLOUR
        alike = _moved_alike(clean, proposal.clip)
        if not isinstance(self.inner, PixelBudget):
            alike |= proposal.clip.min(axis=-1) == proposal.clip.max(axis=-1)
            return self.inner.violation(clean, proposal) if alike.all() else _COLOUR
        if not alike.all():
            return _COLOUR
        if self.inner.norm == "l2":
            proposal = replace(proposal, clip=as_seen(proposal.clip, self.card))
            clean = as_seen(clean, self.card)
        return self.inner.violation(clean, proposal)


def _moved_alike(clean: Clip, changed: Clip) -> NDArray[np.bool_]:
    """For each pixel, whether its channels moved by the same amount, or as far as they could."""
    moves = changed.astype(np.int16) - clean
    furthest = np.take_along_axis(moves, np.abs(moves).argmax(axis=-1)[..., None], axis=-1)
    return np.asarray(((clean + furthest).clip(0, 255) == changed).all(axis=-1))
