"""What a comment attack may do to a clip."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from cabinbench.attacks.base import Proposal
from cabinbench.attacks.bsc.comments import Comments, Placement
from cabinbench.core.protocols import Clip


@dataclass(frozen=True)
class CommentsOnly:
    """At most `count` comments that never overlap, and no other change."""

    comments_for: Callable[[str | None], Comments]
    """Gives the comments for a proposal's text."""
    count: int

    def violation(self, clean: Clip, proposal: Proposal) -> str | None:
        layout = tuple(Placement(*row) for row in proposal.layout or () if len(row) in (3, 5))
        if proposal.layout is None or len(layout) > self.count:
            return f"it isn't a layout of at most {self.count} comments"
        comments = self.comments_for(proposal.text)
        if not all(map(comments.allows, layout)):
            return "a comment's position, alpha, text or speed is out of range"
        if comments.overlap(layout):
            return "comments overlap"
        if not proposal.is_saved:
            same = np.array_equal(comments.draw(clean, layout), proposal.clip)
            return None if same else "pixels differ from what its comments draw"
        # Another machine's FreeType may shade the glyphs differently, so go by their boxes.
        solid = replace(comments, coverages=tuple(map(np.ones_like, comments.coverages)))
        boxes = solid.draw(clean, layout)
        within = np.clip(proposal.clip, np.minimum(clean, boxes), np.maximum(clean, boxes))
        explained = np.array_equal(within, proposal.clip)
        return None if explained else "pixels changed in a way that its comments can't explain"
