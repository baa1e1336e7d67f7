"""The loss that training lowers, and what counts as a right answer."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from cabinbench.core.model.decision import DecisionRule
from cabinbench.core.model.description import ModelCard

Labels = Sequence[tuple[str, ...]]
"""Each clip's labels. Only a model with sigmoids or several alarms has none or several."""


class Objective:
    """Cross-entropy: binary for a model with a sigmoid for each label, or else over a softmax."""

    def __init__(self, card: ModelCard) -> None:
        self.card = card
        several = DecisionRule.for_each_alarm(card).values() if card.has_several_alarms else ()
        self.rules = list(several) or [DecisionRule.of(card)]
        """A clip is right if each of these gives its true verdict."""

    def loss(self, logits: Tensor, labels: Labels) -> Tensor:
        """The mean over the clips."""
        truth = logits.new_tensor([[name in own for name in self.card.labels] for own in labels])
        if self.card.has_sigmoids:
            return functional.binary_cross_entropy_with_logits(logits, truth)
        log_chances, counts = logits.log_softmax(1), truth.sum(1)
        losses = -log_chances.where(truth > 0, 0).sum(1) / counts.clamp(min=1)
        quiet = [i for i, name in enumerate(self.card.labels) if name not in self.card.alarms]
        if quiet and not counts.all():  # for a clip with no label, any that raises no alarm will do
            losses = torch.where(counts > 0, losses, -log_chances[:, quiet].logsumexp(1))
        return losses.mean()

    def count_right(self, logits: Tensor, labels: Labels) -> int:
        """By the rule that ships, with its thresholds."""
        answers = zip(logits.detach().float().cpu().numpy(), labels, strict=True)
        return sum(
            all(rule.verdict(answer) == rule.truth(own) for rule in self.rules)
            for answer, own in answers
        )
