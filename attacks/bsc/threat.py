"""What a comment attack may do to a clip."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from cabinbench.attacks.base import Proposal
from cabinbench.attacks.bsc.comments import Comments, Layout
from cabinbench.core.protocols import Clip


@dataclass(frozen=True, kw_only=True)
class CommentProposal(Proposal):
    layout: Layout
    drawn_here: bool = True

    @property
    def layout_to_store(self) -> list[list[int]]:
        return [list(placement) for placement in self.layout]


@dataclass(frozen=True)
class CommentsOnly:
    """At most `count` comments that never overlap, and no other change."""

    comments_for: Callable[[str | None], Comments]
    """From a proposal's text."""
    count: int

    def violation(self, clean: Clip, proposal: Proposal) -> str | None:
        if not isinstance(proposal, CommentProposal) or len(proposal.layout) > self.count:
            return f"it isn't a layout of at most {self.count} comments"
        comments = self.comments_for(proposal.text)
        if not all(map(comments.allows, proposal.layout)):
            return "a comment's position or alpha is out of range"
        if comments.overlap(proposal.layout):
            return "comments overlap"
        if proposal.drawn_here:
            same = np.array_equal(comments.draw(clean, proposal.layout), proposal.clip)
            return None if same else "pixels differ from what its comments draw"
        # Another machine's FreeType may shade the glyphs differently, so go by their boxes.
        solid = replace(comments, coverage=np.ones_like(comments.coverage))
        boxes = solid.draw(clean, proposal.layout)
        within = np.clip(proposal.clip, np.minimum(clean, boxes), np.maximum(clean, boxes))
        explained = np.array_equal(within, proposal.clip)
        return None if explained else "pixels changed in a way that its comments can't explain"
