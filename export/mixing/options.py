"""What the user asks of a lower precision."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict

from cabinbench.core.errors import InputError

MAX_ERROR = 0.5
"""The default agreement: how far a margin may move, in logits."""


class MixingOptions(TypedDict, total=False):
    keep: str | Sequence[str] | None
    max_error: float | None


@dataclass(frozen=True)
class Mixing:
    keep: tuple[str, ...] | None = None
    """Patterns for the layers to keep in float32. None leaves the choice to the search."""
    max_error: float | None = None
    """An agreement that must be met. None is `MAX_ERROR`, and only warns if that is missed."""

    @classmethod
    def from_options(cls, options: MixingOptions) -> "Mixing":
        keep, max_error = options.get("keep"), options.get("max_error")
        if max_error is not None and not 0 < max_error < math.inf:
            raise InputError(f"--max-error {max_error}: give logits above 0, such as {MAX_ERROR}")
        if keep is None:
            return cls(None, max_error)
        names = (
            n.strip() for k in ([keep] if isinstance(keep, str) else keep) for n in k.split(",")
        )
        return cls(tuple(name for name in names if name.lower() not in ("", "none")), max_error)

    @property
    def searches(self) -> bool:
        return self.keep is None or self.max_error is not None
