"""A guess at the margin of a layout that hasn't been queried: a Gaussian process.

Comments mostly add up, and two placements act alike when they cover the same columns in nearby
rows. The weights say how much each kind of likeness counts.
"""

from collections.abc import Mapping, Sequence
from heapq import nsmallest
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solve_triangular
from threadpoolctl import ThreadpoolController

from cabinbench.attacks.bsc.comments import MAX_ALPHA, PAPER_HEIGHT, Comments, Layout
from cabinbench.attacks.bsc.moves import Layouts

Floats = NDArray[np.float64]

_NEARBY, _NEARBY_ROWS = 0.33, 10  # rows, at the paper's height
_ADJACENT, _ADJACENT_ROWS = 0.12, 2
_IN_PHASE, _STRIDE = 0.05, 4  # a strided network treats every fourth row alike
_SAME_PIXELS, _SAME_COLUMNS = 0.1, 2
_FADING = _SAME_PIXELS * np.exp(-np.arange(100) / _SAME_COLUMNS)
_TOGETHER = 0.3  # what the comments do only in combination
_NOISE, _LEAST_SPREAD = 0.003, 1e-9
_RECENT, _BEST = 120, 40  # the queries that it is fitted to
# BLAS gains nothing on matrices this small, and its threads would spin on the engine's cores.
_on_one_thread = ThreadpoolController().wrap(limits=1, user_api="blas")


class _Indexed(NamedTuple):
    """Layouts mostly share their placements, so likeness is worked out once for each."""

    placements: NDArray[np.int64]
    """(3, count): the x, y and alpha of those that occur."""
    at: NDArray[np.int64]
    """(layouts, comments): where each comment is among them."""
    own: Floats
    """Each layout's likeness to itself."""


class Surrogate:
    @_on_one_thread
    def __init__(self, comments: Comments, queried: Mapping[Layout, float]) -> None:
        fitted = dict.fromkeys(
            [*nsmallest(_BEST, queried, key=queried.__getitem__), *list(queried)[-_RECENT:]]
        )
        layouts, margins = np.array(list(fitted)), np.array([queried[layout] for layout in fitted])
        self._comments, self._mean = comments, margins.mean()
        rows = np.arange(comments.shape.height)
        nearby = np.exp(-0.5 * (rows * PAPER_HEIGHT / len(rows) / _NEARBY_ROWS) ** 2)
        self._by_rows = _NEARBY * nearby + _ADJACENT * np.exp(-rows / _ADJACENT_ROWS)
        self._by_rows += _IN_PHASE * (rows % _STRIDE == 0)
        self._known = known = self._indexed(layouts)
        added = self._added(known, self._across(known.placements, known))
        covariance = _covariance(added, known.own, known.own) + _NOISE * np.eye(len(layouts))
        self._root = np.linalg.cholesky(covariance)
        self._whitened = self._solve(margins - self._mean)
        self._spread = max(_LEAST_SPREAD, np.sqrt(np.mean(self._whitened**2)))

    @_on_one_thread
    def predict(self, candidates: Layouts) -> tuple[Floats, Floats]:
        """Each margin's mean and standard deviation."""
        _, guess, doubt = self._posterior(self._indexed(candidates))
        return self._mean + self._spread * guess, self._spread * np.sqrt(doubt.clip(_NOISE))

    @_on_one_thread
    def choose(self, candidates: Layouts, boldness: Sequence[float]) -> list[int]:
        """For each boldness, the candidate whose margin could be lowest, that many deviations
        down. Each choice counts as queried for the next, so that they differ.
        """
        indexed = self._indexed(candidates)
        explained, guess, doubt = self._posterior(indexed)
        chosen = []
        for bold in boldness[: len(candidates)]:
            best = int(np.argmin(guess - bold * np.sqrt(doubt.clip(0))))
            chosen.append(best)
            if len(chosen) == len(boldness):
                break
            added = self._across(candidates[best].T, indexed).sum(0, keepdims=True)
            shared = _covariance(added, indexed.own[[best]], indexed.own)[0]
            learnt = (shared - explained[:, best] @ explained) / np.sqrt(
                max(0, doubt[best]) + _NOISE
            )
            explained, doubt, guess[best] = (
                np.vstack([explained, learnt]),
                doubt - learnt**2,
                np.inf,
            )
        return chosen

    def _posterior(self, candidates: _Indexed) -> tuple[Floats, Floats, Floats]:
        """What the known layouts explain of each, and its mean and variance in units of spread."""
        known = self._known
        added = self._added(known, self._across(known.placements, candidates))
        explained = self._solve(_covariance(added, known.own, candidates.own))
        doubt = candidates.own + _TOGETHER + 1 - (explained**2).sum(0)
        return explained, self._whitened @ explained / self._spread, doubt

    def _solve(self, values: Floats) -> Floats:
        return np.asarray(solve_triangular(self._root, values, lower=True, check_finite=False))

    def _indexed(self, layouts: Layouts) -> _Indexed:
        flat = layouts.reshape(-1, 3)
        _, first, at = np.unique(
            flat @ [1 << 32, 1 << 8, 1], return_index=True, return_inverse=True
        )
        parts = layouts.transpose(2, 1, 0).copy()
        own = self._alike(parts[:, :, None], parts[:, None]).sum((0, 1))
        return _Indexed(flat[first].T.copy(), at.reshape(layouts.shape[:2]), own)

    def _across(self, placements: NDArray[np.int64], layouts: _Indexed) -> Floats:
        """The likeness of each placement to each layout."""
        return self._added(layouts, self._alike(layouts.placements[..., None], placements)).T

    @staticmethod
    def _added(layouts: _Indexed, by_placement: Floats) -> Floats:
        """From a row for each placement to a row for each layout."""
        return np.asarray(sum(by_placement.take(one, axis=0) for one in layouts.at.T))

    def _alike(self, first: NDArray[np.int64], second: NDArray[np.int64]) -> Floats:
        """Of single placements, whose x, y and alpha are along the first axis."""
        comments = self._comments
        width, frame, shift = comments.width, comments.shape.width, comments.shifts[-1] / 2
        (x, y, alpha), (other_x, other_y, other_alpha) = first, second
        left = np.maximum(np.maximum(x - shift, 0), other_x - shift)
        columns = np.minimum(np.minimum(x - shift + width, frame), other_x - shift + width) - left
        columns = np.maximum(columns, 0) / min(width, frame) + _NOISE
        rows = np.abs(y - other_y)
        pixels = _FADING.take(_SAME_COLUMNS * rows + np.abs(x - other_x), mode="clip")
        opacity = np.minimum(alpha / MAX_ALPHA, other_alpha / MAX_ALPHA)
        return np.asarray(columns * (self._by_rows.take(rows) + pixels) * opacity)


def _covariance(added: Floats, own: Floats, other_own: Floats) -> Floats:
    distance = np.sqrt(np.maximum(own[:, None] + other_own - 2 * added, 0))
    return np.asarray(added + _TOGETHER * np.exp(-distance) + 1)  # 1 for an unknown mean
