"""How often a slice is pointed out by chance, and how often a weak one is found.

python -m benchmarks.slices [RUNS]
"""

import sys
from typing import NamedTuple

import numpy as np

from cabinbench.bench.stats.slices import Contrast, clearly_worse

SLICES, ERROR_RATE = 20, 0.15


class Scene(NamedTuple):
    """Sources of equal size, whose own error rates differ where they have several clips."""

    sources: int
    clips_each: int
    slices_split_sources: bool = False


SCENES = {
    "400 independent clips": Scene(400, 1),
    "200 drives of 6 clips, each in one slice": Scene(200, 6),
    "40 drives of 10 clips, each in many slices": Scene(40, 10, slices_split_sources=True),
}


def simulate(scene: Scene, weak_rate: float, runs: int) -> tuple[float, float, float]:
    """The share of runs in which slice 0, which errs at `weak_rate`, is named as the weakest; in
    which any slice is; and in which one would be, by a binomial test of each at 5%.
    """
    from scipy.stats import binom

    rng, outcomes = np.random.default_rng(0), []
    source = np.repeat(np.arange(scene.sources), scene.clips_each)
    for _ in range(runs):
        slice_of = rng.integers(SLICES, size=len(source))
        slice_of = slice_of if scene.slices_split_sources else slice_of[source]
        # Half of a source's clips share its luck.
        shared = rng.random(len(source)) < 0.5
        luck = np.where(shared, rng.random(scene.sources)[source], rng.random(len(source)))
        is_wrong = luck < np.where(slice_of == 0, weak_rate, ERROR_RATE)
        named = clearly_worse([Contrast(is_wrong, slice_of == n, source) for n in range(SLICES)])
        errors, sizes = np.bincount(slice_of, is_wrong), np.bincount(slice_of)
        plainly = binom.sf(errors - 1, sizes, is_wrong.mean()).min() < 0.05
        outcomes.append((named[:1] == [0], bool(named), plainly))
    found, any_named, plain = np.mean(outcomes, axis=0).tolist()
    return found, any_named, plain


def main() -> None:
    runs = int(sys.argv[1]) if sys.argv[1:] else 1000
    for name, scene in SCENES.items():
        _, ours, plain = simulate(scene, ERROR_RATE, runs)
        found, _, _ = simulate(scene, 0.7, runs // 5)
        print(
            f"{name}: a false alert in {ours:.1%} of runs ({plain:.0%} with a plain test of each "
            f"slice); a slice that errs on 70% is found in {found:.0%}"
        )


if __name__ == "__main__":
    main()
