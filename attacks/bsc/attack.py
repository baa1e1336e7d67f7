"""The bullet-screen-comment attack and the paper's white square. They see only the answers."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated, ClassVar, Literal

from pydantic import ConfigDict, Field
from typing_extensions import Self

from cabinbench.attacks.base import DEFAULT_QUERIES, REUSE_MARGIN, Proposal, Sample, Threat
from cabinbench.attacks.bsc.baselines import basin_hopping, random_search
from cabinbench.attacks.bsc.comments import TEXT, Comments, Layout, Placement, square_like
from cabinbench.attacks.bsc.label_search import label_search
from cabinbench.attacks.bsc.layout_search import LayoutSearch
from cabinbench.attacks.bsc.local_search import local_search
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
Rows = Sequence[Sequence[int]]
Recorded = tuple[str, Rows]
"""A proposal's `text` and `layout`."""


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

    def perturb(self, sample: Sample, start: Recorded | None = None) -> Proposal:
        """The local search tries `start` first: comments that worked on a clip like this one."""
        frames, height, width, _ = sample.clip.shape
        texts = self._texts_for(sample)
        try:
            comments = self._overlay(texts, ClipShape(frames=frames, height=height, width=width))
        except InputError as error:  # a caption, since typed text was checked at the start
            raise AttackError(str(error)) from None
        search = LayoutSearch(sample, comments, self._count, margin=self.margin or 0)
        search.starts += _layouts_like(*start, comments, texts) if start else []
        self._search(search)
        layout = search.best or ()
        if search.succeeded and self.shrink:
            layout = shrink_layout(search, layout, self.shrink)
        text, numbers = _for_the_record(comments, texts, layout)
        drawn = comments.draw(sample.clip, layout)
        return Proposal(drawn, search.first_success, text=text, layout=numbers)

    def overlay(self, text: str | None, shape: ClipShape) -> Comments:
        """What a proposal's layout places. Its `text` has a line for each text."""
        return self._overlay(self._texts if text is None else tuple(text.split("\n")), shape)

    def _overlay(self, texts: tuple[str, ...], shape: ClipShape) -> Comments:
        return self._rasterised(texts, shape)

    @property
    def _chooses_style(self) -> bool:
        return self.search == "local"

    @property
    def _count(self) -> int:
        return self.comments

    @property
    def _overlay_in_words(self) -> str:
        choice = f", choosing their {' and '.join(self.choices)}" if self.choices else ""
        return f"Scrolls {self.comments} lines of text over the clip{choice}"

    def _search(self, search: LayoutSearch) -> None:
        if self.search == "rl":
            from cabinbench.attacks.bsc.agent import reinforce

            return reinforce(search, overlap_weight=self.overlap_weight)
        local = label_search if self.sees_label_only else local_search
        return {"local": local, "bh": basin_hopping, "random": random_search}[self.search](search)


def _layouts_like(
    text: str, numbers: Rows, comments: Comments, texts: tuple[str, ...]
) -> list[Layout]:
    """The layout of an earlier proposal, if a search among these texts could have made it."""
    lines, rows = text.split("\n"), [Placement(*row) for row in numbers]
    if not set(lines) <= set(texts):
        return []
    layout = tuple(row._replace(text=texts.index(lines[row.text])) for row in rows)
    return [] if comments.overlap(layout) else [layout]


def _for_the_record(comments: Comments, texts: tuple[str, ...], layout: Layout) -> Recorded:
    """The texts that were used, and rows that count only those. Fixed columns are left out."""
    if not comments.has_choices:
        return texts[0], [placement[:TEXT] for placement in layout]
    used = sorted({placement.text for placement in layout}) or [0]
    rows: list[tuple[int, ...]] = []
    for placement in layout:
        # Out of sight either way, but within the bounds of the texts that remain.
        x = max(placement.x, -int(comments.widths[placement.text]))
        rows.append(placement._replace(x=x, text=used.index(placement.text)))
    return "\n".join(texts[index] for index in used), rows


@register("attack", "patch")
class Patch(Bsc):
    """PatchAttack (Yang et al., 2020) as the paper uses it. Its settings are the comments' whose
    area it has.
    """

    def _overlay(self, texts: tuple[str, ...], shape: ClipShape) -> Comments:
        return square_like(super()._overlay(texts, shape), self.comments)

    @property
    def _chooses_style(self) -> bool:
        return False

    @property
    def _count(self) -> int:
        return 1

    @property
    def _overlay_in_words(self) -> str:
        return f"Lays a still square with the area of {self.comments} comments' boxes over the clip"
