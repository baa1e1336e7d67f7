"""A guess at the margin of a layout that hasn't been queried: a Gaussian process.

Comments mostly add up, and two placements act alike when they cover the same columns in nearby
rows. The weights say how much each kind of likeness counts.
"""

from collections.abc import Mapping, Sequence
from heapq import nsmallest

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solve_triangular

from cabinbench.attacks.bsc.comments import MAX_ALPHA, PAPER_HEIGHT, Comments, Layout
from cabinbench.attacks.bsc.moves import Layouts

Floats = NDArray[np.float64]

_NEARBY, _NEARBY_ROWS = 0.33, 10  # rows, at the paper's height
_ADJACENT, _ADJACENT_ROWS = 0.12, 2
_IN_PHASE, _STRIDE = 0.05, 4  # a strided network treats every fourth row alike
_SAME_PIXELS, _SAME_COLUMNS = 0.1, 2
_TOGETHER = 0.3  # what the comments do only in combination
_NOISE, _LEAST_SPREAD = 0.003, 1e-9
_RECENT, _BEST = 120, 40  # the queries that it is fitted to


class Surrogate:
    def __init__(self, comments: Comments, queried: Mapping[Layout, float]) -> None:
        fitted = dict.fromkeys(
            [*nsmallest(_BEST, queried, key=queried.__getitem__), *list(queried)[-_RECENT:]]
        )
        layouts, margins = np.array(list(fitted)), np.array([queried[layout] for layout in fitted])
        self._comments, self._known, self._mean = comments, layouts, margins.mean()
        rows = np.arange(comments.shape.height)
        nearby = np.exp(-0.5 * (rows * PAPER_HEIGHT / len(rows) / _NEARBY_ROWS) ** 2)
        self._by_rows = _NEARBY * nearby + _ADJACENT * np.exp(-rows / _ADJACENT_ROWS)
        self._by_rows += _IN_PHASE * (rows % _STRIDE == 0)
        covariance = self._covariance(layouts, layouts) + _NOISE * np.eye(len(layouts))
        self._root = np.linalg.cholesky(covariance)
        self._whitened = self._solve(margins - self._mean)
        self._spread = max(_LEAST_SPREAD, np.sqrt(np.mean(self._whitened**2)))

    def predict(self, candidates: Layouts) -> tuple[Floats, Floats]:
        """Each margin's mean and standard deviation."""
        _, guess, doubt = self._posterior(candidates)
        return self._mean + self._spread * guess, self._spread * np.sqrt(doubt.clip(_NOISE))

    def choose(self, candidates: Layouts, boldness: Sequence[float]) -> list[int]:
        """For each boldness, the candidate whose margin could be lowest, that many deviations
        down. Each choice counts as queried for the next, so that they differ.
        """
        explained, guess, doubt = self._posterior(candidates)
        chosen = []
        for bold in boldness[: len(candidates)]:
            best = int(np.argmin(guess - bold * np.sqrt(doubt.clip(0))))
            chosen.append(best)
            shared = self._covariance(candidates[[best]], candidates)[0]
            learnt = (shared - explained[:, best] @ explained) / np.sqrt(
                max(0, doubt[best]) + _NOISE
            )
            explained, doubt, guess[best] = (
                np.vstack([explained, learnt]),
                doubt - learnt**2,
                np.inf,
            )
        return chosen

    def _posterior(self, candidates: Layouts) -> tuple[Floats, Floats, Floats]:
        """What the known layouts explain of each, and its mean and variance in units of spread."""
        explained = self._solve(self._covariance(self._known, candidates))
        doubt = self._own(candidates) + _TOGETHER + 1 - (explained**2).sum(0)
        return explained, self._whitened @ explained / self._spread, doubt

    def _solve(self, values: Floats) -> Floats:
        return np.asarray(solve_triangular(self._root, values, lower=True, check_finite=False))

    def _covariance(self, first: Layouts, second: Layouts) -> Floats:
        (ours, at), (theirs, their_at) = _distinct(first), _distinct(second)
        added = self._alike(ours[:, None], theirs)[at].sum(1)[:, their_at].sum(2)
        distance = np.sqrt((self._own(first)[:, None] + self._own(second) - 2 * added).clip(0))
        return np.asarray(added + _TOGETHER * np.exp(-distance) + 1)  # 1 for an unknown mean

    def _own(self, layouts: Layouts) -> Floats:
        return np.asarray(self._alike(layouts[:, :, None], layouts[:, None]).sum((1, 2)))

    def _alike(self, first: Layouts, second: Layouts) -> Floats:
        """Of single placements."""
        (x, y, alpha), (other_x, other_y, other_alpha) = (
            np.moveaxis(p, -1, 0) for p in (first, second)
        )
        width, frame, shift = (
            self._comments.width,
            self._comments.shape.width,
            self._comments.shifts[-1] / 2,
        )
        left = (np.maximum(x, other_x) - shift).clip(0)
        right = (np.minimum(x, other_x) - shift + width).clip(None, frame)
        columns = (right - left).clip(0) / min(width, frame) + _NOISE
        rows = np.abs(y - other_y)
        pixels = _SAME_PIXELS * np.exp(-rows - np.abs(x - other_x) / _SAME_COLUMNS)
        return np.asarray(
            columns * (self._by_rows[rows] + pixels) * np.minimum(alpha, other_alpha) / MAX_ALPHA
        )


def _distinct(layouts: Layouts) -> tuple[Layouts, Layouts]:
    """The placements that occur, and where each comment is among them."""
    flat = layouts.reshape(-1, 3)
    _, first, at = np.unique(flat @ [1 << 32, 1 << 8, 1], return_index=True, return_inverse=True)
    return flat[first], at.reshape(layouts.shape[:2])
