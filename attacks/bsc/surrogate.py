"""A guess at the margin of a layout that hasn't been queried: a Gaussian process.

Comments mostly add up, and two placements act alike when they cover the same columns in nearby
rows. The weights say how much each kind of likeness counts.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import blas
from threadpoolctl import ThreadpoolController

from cabinbench.attacks.bsc.comments import MAX_ALPHA, PAPER_HEIGHT, Comments, Layout
from cabinbench.attacks.bsc.moves import Layouts

Floats = NDArray[np.float64]

_NEARBY, _NEARBY_ROWS = 0.33, 10  # rows, at the paper's height
_ADJACENT, _ADJACENT_ROWS = 0.12, 2
_IN_PHASE, _STRIDE = 0.05, 4  # a strided network treats every fourth row alike
_SAME_PIXELS, _SAME_COLUMNS, _FADED_BY = 0.1, 2, 99
_TOGETHER = 0.3  # what the comments do only in combination
_NOISE, _LEAST_SPREAD = 0.003, 1e-9
_RECENT, _BEST = 120, 40  # the queries that it is fitted to
_ONE_NUMBER = np.array([1 << 32, 1 << 8, 1])  # for a placement
# BLAS gains nothing on matrices this small, and its threads would spin on the engine's cores.
_on_one_thread = ThreadpoolController().wrap(limits=1, user_api="blas")


class Surrogate:
    def __init__(self, comments: Comments, count: int) -> None:
        self._comments = comments
        self._layouts, self._margins = np.empty((0, count, 3), np.int64), np.empty(0)

    def learn(self, layouts: Sequence[Layout], margins: Sequence[float]) -> None:
        self._layouts = np.concatenate([self._layouts, layouts])
        self._margins = np.concatenate([self._margins, margins])
        if (older := len(self._margins) - _RECENT) > 0:
            kept = np.arange(len(self._margins)) >= older
            kept[np.argsort(self._margins, kind="stable")[:_BEST]] = True
            self._layouts, self._margins = self._layouts[kept], self._margins[kept]

    @_on_one_thread
    def predict(self, candidates: Layouts) -> tuple[Floats, Floats]:
        """Each margin's mean and standard deviation."""
        fit = _Fit(self._comments, self._layouts, self._margins, candidates)
        deviation = fit.spread * np.sqrt(fit.doubt.clip(_NOISE))
        return self._margins.mean() + fit.spread * fit.guess, deviation

    @_on_one_thread
    def choose(self, candidates: Layouts, boldness: Sequence[float]) -> list[int]:
        """For each boldness, the candidate whose margin could be lowest, that many deviations
        down. Each choice counts as queried for the next, so that they differ.
        """
        fit = _Fit(self._comments, self._layouts, self._margins, candidates)
        chosen: list[int] = []
        for bold in boldness[: len(candidates)]:
            if chosen:
                fit.take_as_queried(chosen[-1])
            chosen.append(int((fit.guess - bold * np.sqrt(np.maximum(fit.doubt, 0))).argmin()))
        return chosen


class _Fit:
    """Each candidate's `guess` and `doubt`: its mean and variance, in units of `spread`."""

    def __init__(
        self, comments: Comments, known: Layouts, margins: Floats, candidates: Layouts
    ) -> None:
        count, layouts = len(known), np.concatenate([known, candidates])
        # Layouts mostly share their placements, so likeness is worked out once for each.
        flat = layouts.reshape(-1, 3)
        _, first, at = np.unique(flat @ _ONE_NUMBER, return_index=True, return_inverse=True)
        self._alike, at = _likeness(comments, flat[first]), at.reshape(len(layouts), -1).T.copy()
        own = self._alike.take(at[:, None] * len(first) + at).sum((0, 1))
        added = _added(_added(self._alike, at[:, :count]).T.copy(), at)
        covariance = _covariance(added, own[:, None], own[:count])
        covariance[:count].flat[:: count + 1] += _NOISE
        root = np.linalg.cholesky(covariance[:count]).T
        whitened = blas.dtrsv(root, margins - margins.mean(), trans=True)
        self._explained = blas.dtrsm(1, root, covariance[count:].T, trans_a=True, overwrite_b=True)
        self._at, self._own = at[:, count:], own[count:]
        self._learnt = np.empty((0, len(candidates)))
        self.spread = max(_LEAST_SPREAD, float(whitened @ whitened / count) ** 0.5)
        self.guess: Floats = whitened @ self._explained / self.spread
        explained = np.einsum("ij,ij->j", self._explained, self._explained)
        self.doubt: Floats = self._own + (_TOGETHER + 1) - explained

    def take_as_queried(self, index: int) -> None:
        added = self._alike[self._at[:, index]].sum(0)[self._at].sum(0)
        shared = _covariance(added, self._own[index], self._own)
        for rows in (self._explained, self._learnt):
            shared -= rows[:, index] @ rows
        shared /= (max(0, self.doubt[index]) + _NOISE) ** 0.5
        self._learnt = np.concatenate([self._learnt, shared[None]])
        self.doubt -= shared * shared
        self.guess[index] = np.inf


def _likeness(comments: Comments, placements: NDArray[np.int64]) -> Floats:
    """Of each to each."""
    x, y, alpha = placements.T.astype(np.int32, order="C")
    # In half pixels, where the comment is halfway through the clip.
    left, frame = 2 * x - comments.shifts[-1], 2 * comments.shape.width
    left, right = np.maximum(left, 0), np.minimum(left + 2 * comments.width, frame)
    columns = np.minimum.outer(right, right) - np.maximum.outer(left, left)
    likeness = np.maximum(columns, 0) * (1 / min(2 * comments.width, frame))
    likeness += _NOISE
    apart = np.minimum(np.abs(np.subtract.outer(x, x)), _FADED_BY)
    y *= _FADED_BY + 1
    apart += np.abs(np.subtract.outer(y, y))
    likeness *= _by_distance(comments.shape.height).take(apart)
    likeness *= np.minimum.outer(alpha, alpha)
    return np.asarray(likeness)


@lru_cache(maxsize=1)
def _by_distance(height: int) -> Floats:
    """By the rows and then the columns between two comments, for one level of alpha."""
    rows, columns = np.ogrid[:height, : _FADED_BY + 1]
    nearby = _NEARBY * np.exp(-0.5 * (rows * PAPER_HEIGHT / height / _NEARBY_ROWS) ** 2)
    adjacent = _ADJACENT * np.exp(-rows / _ADJACENT_ROWS)
    same = _SAME_PIXELS * np.exp(-rows - columns / _SAME_COLUMNS)
    return np.asarray((nearby + adjacent + _IN_PHASE * (rows % _STRIDE == 0) + same) / MAX_ALPHA)


def _added(by_placement: Floats, at: NDArray[np.int64]) -> Floats:
    """From a row for each placement to a row for each layout."""
    total = by_placement.take(at[0], axis=0)
    for comment in at[1:]:
        total += by_placement.take(comment, axis=0)
    return np.asarray(total)


def _covariance(added: Floats, own: Any, other_own: Floats) -> Floats:
    """`own` is a layout's likeness to itself. It works in place, to stay in the cache."""
    result: Floats = own + other_own
    result -= added
    result -= added
    np.sqrt(np.abs(result, out=result), out=result)
    np.exp(np.subtract(np.log(_TOGETHER), result, out=result), out=result)
    result += added
    result += 1  # for an unknown mean
    return result
