"""The bullet-screen-comment attack and the paper's white square. They see only the answers."""

from functools import partial
from typing import Annotated, ClassVar, Literal

from pydantic import ConfigDict, Field
from typing_extensions import Self

from cabinbench.attacks.base import DEFAULT_QUERIES, REUSE_MARGIN, Proposal, Sample, Threat
from cabinbench.attacks.bsc.baselines import basin_hopping, random_search
from cabinbench.attacks.bsc.comments import Comments, Layout, square_like
from cabinbench.attacks.bsc.layout_search import LayoutSearch
from cabinbench.attacks.bsc.local_search import blind_search, local_search
from cabinbench.attacks.bsc.settings import CommentSettings
from cabinbench.attacks.bsc.shrinking import shrink_layout
from cabinbench.attacks.bsc.threat import CommentsOnly
from cabinbench.core.errors import AttackError, InputError
from cabinbench.core.extras import require
from cabinbench.core.model.clip_shape import ClipShape
from cabinbench.core.model.description import ModelCard
from cabinbench.core.registry import register
from cabinbench.core.settings import LOWER_CASE

PAPER_LAMBDA = 1e-3


@register("attack", "bsc")
class Bsc(CommentSettings):
    model_config = ConfigDict(populate_by_name=True, serialize_by_alias=True)
    access = "black-box"
    stopping_settings: ClassVar[set[str]] = {"queries", "margin", "shrink", "text_file", "face"}

    queries: int = Field(
        default=DEFAULT_QUERIES, ge=1, description="a whole number of queries, from 1"
    )
    search: Annotated[Literal["local", "rl", "bh", "random"], LOWER_CASE] = Field(
        default="local", description="local, rl, bh or random"
    )
    sees: Annotated[Literal["logits", "label"], LOWER_CASE] = Field(
        default="logits", description="logits or label"
    )
    margin: float | None = Field(default=None, ge=0, description="a logit margin, 0 or more")
    shrink: int = Field(default=0, ge=0, description="a whole number of queries")
    overlap_weight: float = Field(default=PAPER_LAMBDA, alias="lambda", ge=0)

    @property
    def sees_label_only(self) -> bool:
        return self.sees == "label"

    def prepared(self, card: ModelCard, *, for_reuse: bool) -> Self:
        if self.margin and self.sees_label_only:
            raise InputError("a margin can't be seen with sees=label")
        if self.overlap_weight != PAPER_LAMBDA and self.search != "rl":
            raise InputError("lambda goes with search=rl; the others never query an overlap")
        if self.search == "rl":
            require("torch", "search=rl")
        default = REUSE_MARGIN if for_reuse and not self.sees_label_only else 0.0
        margin = default if self.margin is None else self.margin
        return super().prepared(card, for_reuse=for_reuse).with_settings(margin=margin)

    def describe(self) -> str:
        seen = "top label" if self.sees_label_only else "answers"
        further = f" A success is pushed to a margin of {self.margin:g}." if self.margin else ""
        shrinking = f" It then spends {self.shrink} on covering less." if self.shrink else ""
        return (
            f"Sees only the engine's {seen}. {self._overlay_in_words}, and tries up to "
            f"{self.queries} layouts.{further}{shrinking}{self._aim_in_words}"
        )

    def threat(self, shape: ClipShape) -> Threat:
        return CommentsOnly(partial(self.overlay, shape=shape), self._count)

    def perturb(self, sample: Sample, start: Layout | None = None) -> Proposal:
        """The local search tries `start` first: a layout that worked on a clip like this one."""
        frames, height, width, _ = sample.clip.shape
        text = self._text_for(sample)
        try:
            comments = self.overlay(text, ClipShape(frames=frames, height=height, width=width))
        except InputError as error:  # a caption, since typed text was checked at the start
            raise AttackError(str(error)) from None
        search = LayoutSearch(sample, comments, self._count, margin=self.margin or 0)
        search.starts += [start] if start and not comments.overlap(start) else []
        self._search(search)
        layout = search.best or ()
        if search.succeeded and self.shrink:
            layout = shrink_layout(search, layout, self.shrink)
        drawn = comments.draw(sample.clip, layout)
        return Proposal(drawn, search.first_success, text=text, layout=layout)

    def overlay(self, text: str | None, shape: ClipShape) -> Comments:
        return self._rasterised(text, shape)

    @property
    def _count(self) -> int:
        return self.comments

    @property
    def _overlay_in_words(self) -> str:
        return f"Scrolls {self.comments} lines of text over the clip"

    def _search(self, search: LayoutSearch) -> None:
        if self.search == "rl":
            from cabinbench.attacks.bsc.agent import reinforce

            return reinforce(search, overlap_weight=self.overlap_weight)
        local = blind_search if self.sees_label_only else local_search
        return {"local": local, "bh": basin_hopping, "random": random_search}[self.search](search)


@register("attack", "patch")
class Patch(Bsc):
    """PatchAttack (Yang et al., 2020) as the paper uses it. Its settings are the comments' whose
    area it has.
    """

    def overlay(self, text: str | None, shape: ClipShape) -> Comments:
        return square_like(super().overlay(text, shape), self.comments)

    @property
    def _count(self) -> int:
        return 1

    @property
    def _overlay_in_words(self) -> str:
        return f"Lays a still square with the area of {self.comments} comments' boxes over the clip"
