"""The white-box attacks' settings. Their methods need torch, and are imported when used."""

from abc import abstractmethod
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

from pydantic import Field

from cabinbench.attacks.base import REUSE_MARGIN, Case, Proposal
from cabinbench.attacks.budget import NORM_NAMED, BudgetedAttack
from cabinbench.attacks.frames import frames_for
from cabinbench.core.model.description import ModelCard
from cabinbench.core.settings import LOWER_CASE

if TYPE_CHECKING:
    from cabinbench.attacks.white_box.pursuit import Method

_OPENING = "Knows the weights."
Steps = Annotated[int, Field(ge=1, le=100_000, description="a whole number of steps, from 1")]
Repeats = Annotated[int, Field(ge=1, le=1000, description="a whole number, from 1")]


class WhiteBox(BudgetedAttack):
    access = "white-box"

    @abstractmethod
    def _method(self) -> "Method": ...

    @property
    def _stops_when_fooled(self) -> bool:
        return False

    def propose(self, case: Case) -> Proposal:
        from cabinbench.attacks.white_box.pursuit import pursue

        frames, stop = frames_for(self.frame, case), self._stops_when_fooled
        return pursue(
            case, self._method(), eps=self.budget, norm=self.norm, frames=frames, stop=stop
        )


class Fgsm(WhiteBox):
    def describe(self) -> str:
        return self._in_words(_OPENING, "in one step along the gradient")

    def _method(self) -> "Method":
        from cabinbench.attacks.white_box.descent import one_step

        return one_step


class Iterative(WhiteBox):
    stopping_settings: ClassVar[set[str]] = {"stop"}

    steps: Steps
    stop: Annotated[Literal["fooled", "never"] | None, LOWER_CASE] = Field(
        default=None, description="fooled or never"
    )

    def propose(self, case: Case) -> Proposal:
        from cabinbench.models.accelerate.quick_network import quick_copy

        assert case.network is not None, "a white-box attack is given the network"
        return super().propose(replace(case, network=quick_copy(case.network)))

    @property
    def _stops_when_fooled(self) -> bool:
        return self.stop == "fooled"

    @property
    def stops_at_the_line(self) -> bool:
        return self._stops_when_fooled

    def prepared(self, card: ModelCard, *, for_reuse: bool) -> BudgetedAttack:
        stop = "never" if for_reuse else self.stop or ("fooled" if self.is_sweep else "never")
        return super().prepared(card, for_reuse=for_reuse).with_settings(stop=stop)


class Pgd(Iterative):
    steps: Steps = 20
    restarts: Repeats = 1

    def describe(self) -> str:
        return self._in_words(_OPENING, f"in {self.steps} steps along the gradient{self._starts}")

    @property
    def _starts(self) -> str:
        return f" from each of {self.restarts} random starts" if self.restarts > 1 else ""

    def _method(self) -> "Method":
        from cabinbench.attacks.white_box.descent import projected_descent

        return partial(projected_descent, steps=self.steps, restarts=self.restarts)


class Apgd(Pgd):
    steps: Steps = 100

    def describe(self) -> str:
        return self._in_words(_OPENING, f"in {self.steps} self-tuning steps{self._starts}")

    def _method(self) -> "Method":
        from cabinbench.attacks.white_box.descent import auto_descent

        return partial(auto_descent, steps=self.steps, restarts=self.restarts)


class CarliniWagner(Iterative):
    norm: Annotated[Literal["l2"], NORM_NAMED] = Field(default="l2", description="l2")
    steps: Steps = 30
    searches: Repeats = 5
    confidence: float | None = Field(default=None, ge=0, description="a logit margin, 0 or more")

    @property
    def stops_at_the_line(self) -> bool:
        return True

    def prepared(self, card: ModelCard, *, for_reuse: bool) -> BudgetedAttack:
        confidence = REUSE_MARGIN * for_reuse if self.confidence is None else self.confidence
        return super().prepared(card, for_reuse=for_reuse).with_settings(confidence=confidence)

    def describe(self) -> str:
        return self._in_words(_OPENING, "and as much shorter as still fools the model")

    def _method(self) -> "Method":
        from cabinbench.attacks.white_box.carlini_wagner import shortest_change

        return partial(
            shortest_change,
            steps=self.steps,
            searches=self.searches,
            confidence=self.confidence or 0,
        )
