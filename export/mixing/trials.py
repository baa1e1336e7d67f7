"""Trying a graph with some layers in float32, against the source model's margins."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cabinbench.core.model.description import ModelCard
from cabinbench.core.progress import Progress
from cabinbench.core.protocols import Clip, Logits
from cabinbench.export.fidelity import Fidelity
from cabinbench.export.mixing.layers import Layers
from cabinbench.export.watching import logits_on

# Trying each layer alone takes a pass for each layer and clip. Between these numbers of clips, it
# gets as many as this many multiplications allow, which is a minute or two of one core.
_FEWEST_CLIPS, _MOST_CLIPS, _WORK = 4, 32, 4e11


class Deviation(NamedTuple):
    """How one clip's answer differs from the source's."""

    logits: Logits
    error: float
    """The most that a margin moved. It is infinite for a NaN."""
    crossed: float | None
    """If the verdict or an alarm changed, the margin by which the source had it."""


def clips_to_afford(layers: int, multiplications: int) -> int:
    return int(np.clip(_WORK / max(1, layers * multiplications), _FEWEST_CLIPS, _MOST_CLIPS))


@dataclass(frozen=True)
class Trials:
    layers: Layers
    card: ModelCard
    clips: Sequence[Clip]
    fidelity: Fidelity
    """It has the source's logits on `clips`."""

    def run(self, keep: Collection[str], rows: Sequence[int]) -> Iterator[Deviation]:
        """Run the clips at `rows`, one by one, so that a caller can stop at the first bad one."""
        graph = self.layers.simulation(keep)
        answers = logits_on(graph, self.card, (self.clips[row] for row in rows))
        for logits, row in zip(answers, rows, strict=True):
            if not np.isfinite(logits).all():
                yield Deviation(logits, np.inf, np.inf)
                continue
            both = np.stack([logits, self.fidelity.expected[row]])
            ours, theirs = self.fidelity.margins(both)
            crossed = None
            if len(set(map(self.fidelity.rule.answer, both))) > 1:
                crossed = float(np.abs(theirs[(ours < 0) != (theirs < 0)]).max(initial=0))
            yield Deviation(logits, float(np.abs(ours - theirs).max()), crossed)

    def errors_alone(
        self, names: Sequence[str], rows: Sequence[int], progress: Progress
    ) -> NDArray[np.float64]:
        """Each layer's error on each clip, when it alone is in the lower precision."""
        everything = set(self.layers.names)
        errors = [
            [found.error for found in self.run(everything - {name}, rows)]
            for name in progress(names, "Measuring each layer's error")
        ]
        return np.reshape(errors, (len(names), len(rows)))
