"""What an attack is given, and what it gives back."""

from abc import abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from cabinbench.attacks.bsc.canvas import Sketch
from cabinbench.attacks.criterion import Criterion
from cabinbench.core.errors import InputError, suggest
from cabinbench.core.hashes import rng_for
from cabinbench.core.model.decision import DecisionRule
from cabinbench.core.model.description import ClipShape, ModelCard, find_label
from cabinbench.core.protocols import Clip, ClipFilter, Logits
from cabinbench.core.settings import Settings

if TYPE_CHECKING:
    import torch

    from cabinbench.models.network import Network

Access = Literal["white-box", "black-box", "saliency", "control", "cabin"]
Heat = NDArray[np.float32]
"""(T, H, W): how much each pixel matters, from 0."""
Value = TypeVar("Value")
Same = TypeVar("Same", bound="Attack")
Query = Clip | Sketch
Ask = Callable[[Query], Logits]

REUSE_MARGIN = 1.0
"""Logits by which a clip that is kept should be over the line."""


def frames_of(query: Query) -> Clip:
    return query.drawn() if isinstance(query, Sketch) else query


class Gradients(Protocol):
    """A model as a white-box attack sees it: a differentiable function from clips to logits."""

    @property
    def device(self) -> "torch.device": ...

    def __call__(self, clips: "torch.Tensor") -> "torch.Tensor":
        """Takes floats in grey levels, (N, T, H, W, 3), on `device`."""

    def running(self) -> AbstractContextManager[None]:
        """Call it and take its gradients inside this block, which makes them repeatable."""


class Queries(Protocol):
    """The engine as a black-box attack sees it."""

    @property
    def spent(self) -> int: ...

    @property
    def remaining(self) -> int: ...

    def query(self, clip: Query) -> Logits: ...


@dataclass(frozen=True)
class Case:
    """One clip to attack. It has a network or an oracle as the attack's access allows."""

    clip: Clip
    goal: Criterion
    rng: np.random.Generator
    network: "Network | None" = None
    oracle: Queries | None = None
    fools_engine: Callable[[Clip], bool] = lambda clip: True
    """For a white-box attack that stops early: PyTorch's word alone isn't enough."""
    defence: ClipFilter | None = None
    memo: dict[object, Any] = field(default_factory=dict)
    """Shared by all attacks on this clip."""

    def once(self, key: object, compute: Callable[[], Value]) -> Value:
        if key not in self.memo:
            self.memo[key] = compute()
        value: Value = self.memo[key]
        return value


@dataclass(frozen=True)
class Proposal:
    clip: Clip
    queries_to_success: int | None = None
    fools_source: bool | None = None
    """White-box: whether it meets the goal on the PyTorch model that it was crafted on."""
    text: str | None = None
    """What was written over the clip."""
    heat: Heat | None = None
    """The saliency that chose where to act."""

    @property
    def layout_to_store(self) -> list[list[int]] | None:
        """What the threat model needs, beside the pixels, to check it again in a later run."""
        return None


class Threat(Protocol):
    """What an attacker is allowed to do."""

    def violation(self, clean: Clip, proposal: Proposal) -> str | None:
        """Why the proposal is outside the threat model, or None if it is within it."""


@dataclass(frozen=True)
class Sweep:
    """A setting that is tried at several values on each clip."""

    setting: str
    values: tuple[float, ...]
    nested: bool = False
    """What one value allows, the next does too, so only the first success is looked for."""


class Attack(Settings):
    """An attack's fields are its settings, as a SPEC gives them."""

    access: ClassVar[Access]
    stopping_settings: ClassVar[set[str]] = set()
    """Settings that say only when to stop, and so don't change the random choices."""

    @property
    def needs_network(self) -> bool:
        return self.access == "white-box"

    @property
    def is_control(self) -> bool:
        """It acts at random, to show what the same change does with no attacker behind it."""
        return self.access == "control"

    @property
    def query_budget(self) -> int:
        return 0

    @property
    def sees_label_only(self) -> bool:
        """Its oracle then answers with one high logit for the verdict, and one low for the rest."""
        return False

    @property
    def stops_at_the_line(self) -> bool:
        """Its clips then suit one engine at one threshold, and say nothing of others."""
        return self.access == "black-box"

    def with_settings(self: Same, **changes: Any) -> Same:
        return self.model_copy(update=changes)

    def goal(self, rule: DecisionRule, label: int) -> Criterion:
        return Criterion(rule, label)

    def with_files_from(self, folder: Path) -> "Attack":
        """Having found and read the files that its settings name."""
        return self

    def prepared(self, card: ModelCard, *, for_reuse: bool) -> "Attack":
        """With every default filled in. Raises `InputError` if it can't work on this model.

        `for_reuse` means that its clips will be kept, and so must not be barely over the line.
        """
        return self

    def control(self) -> str | None:
        """The SPEC of a condition without which this one's figures mean nothing."""
        return None

    def sweep(self, shape: ClipShape) -> Sweep | None:
        return None

    def at(self, value: float) -> "Attack":
        """The attack at one value of its sweep."""
        return self

    def random_source(self, seed: int, clip_id: str) -> np.random.Generator:
        settings = self.model_dump(mode="json", exclude=self.stopping_settings)
        return rng_for(seed, clip_id, settings)

    def restore(self, clip: Clip, layout: list[list[int]] | None, text: str | None) -> Proposal:
        """A proposal that an earlier run saved."""
        return Proposal(clip)

    @abstractmethod
    def describe(self) -> str:
        """A sentence for readers who don't know the attack."""

    @abstractmethod
    def threat(self, shape: ClipShape) -> Threat: ...

    @abstractmethod
    def propose(self, case: Case) -> Proposal:
        """The strongest clip found. Raises `AttackError` where the method itself broke."""


class AimedAttack(Attack):
    """It can be told which wrong answer to bring about."""

    target: str | None = Field(default=None, description="one of the model's labels")

    def goal(self, rule: DecisionRule, label: int) -> Criterion:
        return Criterion(
            rule, label, None if self.target is None else rule.labels.index(self.target)
        )

    def _target_in(self, card: ModelCard) -> str | None:
        """As the model spells it."""
        if self.target is None:
            return None
        index = find_label(self.target, card.labels)
        if index is None:
            mend = suggest(self.target, card.labels)
            raise InputError(f"target: the model has no label '{self.target}'; {mend}")
        return card.labels[index]

    @property
    def _aim_in_words(self) -> str:
        return "" if self.target is None else f" It succeeds only if the answer is {self.target}."
