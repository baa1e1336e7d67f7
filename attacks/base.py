"""What an attack is given, and what it gives back."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from typing_extensions import Self

from cabinbench.attacks.configurable import Configurable
from cabinbench.attacks.criterion import Criterion
from cabinbench.core.errors import AttackError, EngineError, InputError, suggest
from cabinbench.core.hashes import rng_for
from cabinbench.core.model.clip_shape import ClipShape
from cabinbench.core.model.decision import DecisionRule
from cabinbench.core.model.description import ModelCard, find_label
from cabinbench.core.protocols import Clip, ClipFilter, Logits
from cabinbench.core.user_code import user_errors

if TYPE_CHECKING:
    import torch

Access = Literal["white-box", "black-box", "no-box", "saliency", "control", "cabin"]
"""What an attack gets of the model: gradients, answers to queries, or for `no-box`, nothing."""
Heat = NDArray[np.float32]
"""(T, H, W): how much each pixel matters, from 0."""

DEFAULT_QUERIES = 2000
REUSE_MARGIN = 1.0
"""Logits by which a clip that is kept should be over the line."""


class Drawable(Protocol):
    """A clip that isn't drawn yet, so that a GPU can draw it where its engine reads."""

    def draw(self) -> Clip: ...


Query: TypeAlias = Clip | Drawable
Ask = Callable[[Query], Logits]


def frames_of(query: Query) -> Clip:
    return query if isinstance(query, np.ndarray) else query.draw()


class Gradients(Protocol):
    """The model as a white-box attack sees it: a differentiable function from clips to logits."""

    @property
    def device(self) -> "torch.device": ...

    def __call__(self, clips: "torch.Tensor") -> "torch.Tensor":
        """Takes floats in grey levels, (N, T, H, W, 3), on `device`."""

    def running(self) -> AbstractContextManager[None]:
        """Call it and take its gradients inside this block, which makes them repeatable."""


Loss = Callable[["torch.Tensor"], "torch.Tensor"]
SharedPass = Callable[["torch.Tensor", Loss | None], tuple["torch.Tensor", "torch.Tensor | None"]]
"""Runs one clip in a batch with others'. It gives its logits, and the gradient of any loss."""


class Queries(Protocol):
    """The engine as a black-box attack sees it. Each clip has a budget of queries."""

    @property
    def spent(self) -> int: ...

    @property
    def remaining(self) -> int: ...

    def query(self, clip: Query) -> Logits: ...


@dataclass(frozen=True)
class Sample:
    """One clip to attack. It has `gradients` or `queries` as the attack's access allows."""

    clip: Clip
    criterion: Criterion
    rng: np.random.Generator
    gradients: Gradients | None = None
    queries: Queries | None = None
    fools_engine: Callable[[Clip], bool] = lambda clip: True
    """For a white-box attack that stops early, as a clip may fool PyTorch but not the engine."""
    defence: ClipFilter | None = None
    cache: dict[object, Any] = field(default_factory=dict)
    """Results that every attack on this clip can share, such as its gradient."""
    grey: bool = False
    """The model is grey, so a change must be the same in the three channels."""
    shared_pass: SharedPass | None = None
    """On a GPU, this takes the place of calling `gradients`."""

    @property
    def channels(self) -> int:
        """How many channels a change has. One is added to each of the clip's three."""
        return 1 if self.grey else 3


@dataclass(frozen=True)
class Proposal:
    """An attacked clip, for the judge to check and run."""

    clip: Clip
    queries_to_success: int | None = None
    fools_source: bool | None = None
    """For a white-box attack: whether it fools the PyTorch model that it was crafted on."""
    text: str | None = None
    """What was written over the clip."""
    layout: Sequence[Sequence[int]] | None = None
    """Where that text is. The judge checks the pixels against it."""
    heat: Heat | None = None
    """The saliency that chose where to act."""
    is_saved: bool = False
    """Whether an earlier run made it, perhaps on another machine."""


Attempt: TypeAlias = Proposal | Clip | AttackError | EngineError
"""What an attack gives for one sample. An error leaves only that sample unscored."""


@dataclass(frozen=True)
class Batch:
    samples: Sequence[Sample]

    def map(self, perturb: Callable[[Sample], Proposal | Clip]) -> list[Attempt]:
        """Attack each sample by itself."""

        def attempt(sample: Sample) -> Attempt:
            try:
                return perturb(sample)
            except (AttackError, EngineError) as error:
                return error

        return list(map(attempt, self.samples))


class Threat(Protocol):
    """A threat model: what an attacker is allowed to change."""

    def violation(self, clean: Clip, proposal: Proposal) -> str | None:
        """Why the proposal is outside the threat model, or None if it is within it."""


class AnyChange:
    def violation(self, clean: Clip, proposal: Proposal) -> None:
        return None


@dataclass(frozen=True)
class Sweep:
    """A setting that is tried at several values on each clip."""

    setting: str
    values: tuple[float, ...]
    nested: bool = False
    """Each value allows all that the one before does, so only the first success is looked for."""


class Attack(Configurable):
    """A subclass defines `perturb` for one clip, or `propose` for a whole batch."""

    access: ClassVar[Access] = "no-box"
    stopping_settings: ClassVar[set[str]] = set()
    """Settings that say only when to stop, and so don't change the random choices."""

    def perturb(self, sample: Sample) -> Proposal | Clip:
        """The strongest clip found. Raises `AttackError` if the method itself broke."""
        raise NotImplementedError("define perturb(self, sample) or propose(self, batch)")

    def propose(self, batch: Batch) -> Sequence[Attempt]:
        """One attempt for each sample, in their order."""
        return batch.map(self.perturb if self.user_code is None else self._perturb_guarded)

    def _perturb_guarded(self, sample: Sample) -> Proposal | Clip:
        with user_errors("the attack", AttackError):
            return self.perturb(sample)

    def threat(self, shape: ClipShape) -> Threat:
        return AnyChange()

    def criterion(self, rule: DecisionRule, label: int) -> Criterion:
        return Criterion(rule, label, rule.aimed_at(self.aim) if self.aim else None)

    @property
    def aim(self) -> str | None:
        """The label that it must bring about. With None, any wrong answer is a success."""
        return None

    @property
    def needs_gradients(self) -> bool:
        return self.access == "white-box"

    @property
    def is_iterative(self) -> bool:
        return hasattr(self, "steps")

    @property
    def is_control(self) -> bool:
        """It acts at random, to show what the same change does with no attacker behind it."""
        return self.access == "control"

    @property
    def query_budget(self) -> int:
        return getattr(self, "queries", DEFAULT_QUERIES) if self.access == "black-box" else 0

    @property
    def sees_label_only(self) -> bool:
        """Its queries then get one high logit for the verdict, and low ones for the rest."""
        return False

    @property
    def stops_early(self) -> bool:
        """It stops once the engine is fooled, so its clips say nothing of other thresholds."""
        return self.access == "black-box"

    def with_files_from(self, folder: Path) -> Self:
        """A copy that has found and read the files that its settings name."""
        return self

    def prepared(self, card: ModelCard, *, for_reuse: bool) -> Self:
        """A copy with every default filled in. Raises `InputError` if it can't work on this model.

        `for_reuse` means that its clips will be kept, and so must not be barely over the line.
        """
        return self

    def control(self) -> str | None:
        """The SPEC of a control that has to run too, for this attack's figures to mean anything."""
        return None

    def sweep(self, shape: ClipShape) -> Sweep | None:
        return None

    def at(self, value: float) -> Self:
        """The attack at one value of its sweep."""
        return self

    def random_source(self, seed: int, clip_id: str) -> np.random.Generator:
        return rng_for(seed, clip_id, self.model_dump(mode="json", exclude=self.stopping_settings))


class TargetableAttack(Attack):
    """An attack that can be told which wrong answer to bring about."""

    target: str | None = Field(default=None, description="one of the model's labels")

    @property
    def aim(self) -> str | None:
        return self.target

    def prepared(self, card: ModelCard, *, for_reuse: bool) -> Self:
        if self.target is None:
            return self
        index = find_label(self.target, card.labels)
        if index is None:
            mend = suggest(self.target, card.labels)
            raise InputError(f"target: the model has no label '{self.target}'; {mend}")
        return self.with_settings(target=card.labels[index])

    @property
    def _aim_in_words(self) -> str:
        return "" if self.target is None else f" It succeeds only if the answer is {self.target}."
