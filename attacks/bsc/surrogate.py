"""A Gaussian process that predicts the margin of a layout that hasn't been queried.

Its kernel rests on two observations. The effects of a layout's comments mostly add up, and two
placements act alike when they cover the same columns in nearby rows. The constants below weigh
each kind of similarity.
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

Floats = NDArray[np.floating[Any]]
Indices = NDArray[np.int64]

_NEARBY, _NEARBY_ROWS = 0.33, 10  # a weight, and its reach in rows at the paper's height
_ADJACENT, _ADJACENT_ROWS = 0.12, 2
_IN_PHASE, _STRIDE = 0.05, 4  # a strided network treats every fourth row alike
_SAME_PIXELS, _SAME_COLUMNS, _FARTHEST_X = 0.1, 2, 99
_INTERACTION = 0.3  # the weight of what comments do only in combination
_NOISE, _LEAST_SCALE = 0.003, 1e-9
_RECENT, _BEST = 120, 40  # it is fitted to this many of the latest and the best answers
_SHORTLIST = 48  # candidates among which `choose` allows for its earlier choices
_ANYWHERE = 0.1  # the weight of what a style does in any row, where styles can be chosen
_OTHER_TEXT, _PACES, _OTHER_PACE = 0.8, 1.0, 0.2
_PACKING = 1 << np.array([40, 24, 16, 4, 0])  # packs a placement into one number
# BLAS gains nothing on matrices this small, and its threads would spin on the engine's cores.
_on_one_thread = ThreadpoolController().wrap(limits=1, user_api="blas")


class Surrogate:
    """Keeps the answers so far, and fits the Gaussian process to them when it is asked."""

    def __init__(self, comments: Comments, count: int) -> None:
        self._comments = comments
        self._layouts, self._margins = np.empty((0, count, len(_PACKING)), np.int64), np.empty(0)

    def add_answers(self, layouts: Sequence[Layout], margins: Sequence[float]) -> None:
        self._layouts = np.concatenate([self._layouts, layouts])
        self._margins = np.concatenate([self._margins, margins])
        if (older := len(self._margins) - _RECENT) > 0:
            kept = np.arange(len(self._margins)) >= older
            kept[np.argsort(self._margins, kind="stable")[:_BEST]] = True
            self._layouts, self._margins = self._layouts[kept], self._margins[kept]

    @_on_one_thread
    def predict(self, candidates: Layouts) -> tuple[Floats, Floats]:
        """The mean and the standard deviation of each candidate's margin."""
        posterior = _Posterior(self._comments, self._layouts, self._margins, candidates)
        deviation = posterior.scale * np.sqrt(posterior.variance.clip(_NOISE))
        return self._margins.mean() + posterior.scale * posterior.mean, deviation

    @_on_one_thread
    def choose(self, candidates: Layouts, exploration: Sequence[float]) -> list[int]:
        """The index of one candidate for each weight in `exploration`.

        It is the one whose mean margin, less that many standard deviations, is lowest. Each choice
        counts as queried for the next, so that they differ.
        """
        posterior = _Posterior(self._comments, self._layouts, self._margins, candidates)
        weights, deviation = np.array(exploration)[:, None], np.sqrt(posterior.variance.clip(0))
        ranks = (posterior.mean - weights * deviation).argsort().argsort()
        shortlist = ranks.min(0).argsort(kind="stable")[:_SHORTLIST]
        mean, covariance = posterior.mean[shortlist], posterior.covariance_of(shortlist)
        chosen: list[int] = []
        for weight in exploration[: len(shortlist)]:
            variance = np.maximum(covariance.diagonal(), 0)
            best = (mean - weight * np.sqrt(variance)).argmin()
            covariance -= covariance[best, :, None] * (covariance[best] / (variance[best] + _NOISE))
            mean[best] = np.inf
            chosen.append(int(shortlist[best]))
        return chosen


class _Posterior:
    """The `mean` and `variance` of each candidate's margin, centred and in units of `scale`."""

    def __init__(
        self, comments: Comments, known: Layouts, margins: Floats, candidates: Layouts
    ) -> None:
        count, layouts = len(known), np.concatenate([known, candidates])
        # Layouts mostly share their placements, so similarity is worked out once for each.
        flat = layouts.reshape(-1, len(_PACKING))
        _, first, index = np.unique(flat @ _PACKING, return_index=True, return_inverse=True)
        index = index.reshape(len(layouts), -1).T.copy()  # (comments, layouts), into `first`
        self._similarity = _Similarity(comments, flat[first])
        own = self._similarity.between(index[:, None], index).sum((0, 1))
        covariance = _covariance(self._added(index, index[:, :count]), own[:, None], own[:count])
        covariance = covariance.astype(np.float64)
        covariance[:count].flat[:: count + 1] += _NOISE
        root = np.linalg.cholesky(covariance[:count]).T
        whitened = blas.dtrsv(root, margins - margins.mean(), trans=True)
        self._explained = blas.dtrsm(1, root, covariance[count:].T, trans_a=True, overwrite_b=True)
        self._index, self._own = index[:, count:], own[count:]
        self.scale = max(_LEAST_SCALE, float(whitened @ whitened / count) ** 0.5)
        self.mean: Floats = whitened @ self._explained / self.scale
        explained = np.einsum("ij,ij->j", self._explained, self._explained)
        self.variance: Floats = self._own + (_INTERACTION + 1) - explained

    def covariance_of(self, candidates: Indices) -> Floats:
        index, own = self._index[:, candidates], self._own[candidates]
        prior = _covariance(self._added(index, index), own[:, None], own)
        return np.asarray(prior - self._explained[:, candidates].T @ self._explained[:, candidates])

    def _added(self, rows: Indices, columns: Indices) -> Floats:
        """For two sets of layouts, the similarities between each pair's comments, added up."""
        (down, in_rows), (across, in_columns) = (
            np.unique(index, return_inverse=True) for index in (rows, columns)
        )
        similarity = self._similarity.between(across[:, None], down)
        by_column = _sum_by_layout(similarity, in_columns.reshape(columns.shape))
        return _sum_by_layout(by_column.T.copy(), in_rows.reshape(rows.shape))


class _Similarity:
    """How alike some placements are. It works in 32 bits, which halves a refit's time."""

    def __init__(self, comments: Comments, placements: NDArray[np.int64]) -> None:
        x, y, alpha, text, pace = placements.T
        # In half pixels, where the comment is halfway through the clip.
        left, frame = 2 * x - comments.shifts[pace, -1], 2 * comments.shape.width
        edges = np.array([left.clip(0), np.minimum(left + 2 * comments.widths[text], frame)])
        ink = comments.ink_on_screen / np.minimum(comments.widths, comments.shape.width)
        sizes = [*edges / min(2 * comments.width, frame), alpha, (ink / ink.max())[text]]
        self._sizes = np.array(sizes, np.float32)
        self._codes = np.array([x, y * (_FARTHEST_X + 1), text, pace], np.int32)
        self._has_choices, self._by_pace = comments.has_choices, _similarity_by_pace(comments.paces)
        anywhere = _ANYWHERE if comments.has_choices else 0
        self._by_distance = _similarity_by_distance(comments.shape.height, anywhere)

    def between(self, one: Indices, other: Indices) -> Floats:
        """For each pair of placements in two arrays of indices, which are broadcast together."""
        left, right, alpha, ink = zip(*(self._sizes.take(i, 1) for i in (one, other)), strict=True)
        x, y, text, pace = zip(*(self._codes.take(i, 1) for i in (one, other)), strict=True)
        similarity: Floats = np.maximum(np.minimum(*right) - np.maximum(*left), 0)
        similarity += _NOISE
        apart = np.minimum(np.abs(np.subtract(*x)), _FARTHEST_X) + np.abs(np.subtract(*y))
        similarity *= self._by_distance.take(apart)
        similarity *= np.minimum(*alpha)
        if self._has_choices:
            # Texts are partly alike, and one with more ink does more.
            styles = 2 * (len(self._by_pace) * pace[0] + pace[1]) + np.equal(*text)
            similarity *= self._by_pace.take(styles)
            similarity *= np.multiply(*ink)
        return similarity


@lru_cache(maxsize=1)
def _similarity_by_pace(paces: tuple[int, int]) -> Floats:
    """A table of similarity by two comments' paces, and by whether they have the same text."""
    steps = np.log1p(np.arange(paces[1] + 1))
    alike = _OTHER_PACE + (1 - _OTHER_PACE) * np.exp(-abs(steps[:, None] - steps) / _PACES)
    return np.asarray(alike[..., None] * [_OTHER_TEXT, 1], np.float32)


@lru_cache(maxsize=1)
def _similarity_by_distance(height: int, anywhere: float) -> Floats:
    """A table of similarity for one level of alpha, by two comments' distance in y and in x."""
    rows, columns = np.ogrid[:height, : _FARTHEST_X + 1]
    nearby = _NEARBY * np.exp(-0.5 * (rows * PAPER_HEIGHT / height / _NEARBY_ROWS) ** 2)
    adjacent = _ADJACENT * np.exp(-rows / _ADJACENT_ROWS)
    same = _SAME_PIXELS * np.exp(-rows - columns / _SAME_COLUMNS)
    in_phase = _IN_PHASE * (rows % _STRIDE == 0)
    return np.asarray((anywhere + nearby + adjacent + in_phase + same) / MAX_ALPHA, np.float32)


def _sum_by_layout(by_placement: Floats, index: Indices) -> Floats:
    """Turn a row for each placement into a row for each layout, by adding up its comments."""
    total = by_placement.take(index[0], axis=0)
    for comment in index[1:]:
        total += by_placement.take(comment, axis=0)
    return np.asarray(total)


def _covariance(added: Floats, own: Any, other_own: Floats) -> Floats:
    """The kernel between layouts: their summed similarity `added`, plus an interaction term.

    `own` and `other_own` are each layout's similarity to itself. The arithmetic is in place, so
    that it stays in the CPU's cache.
    """
    result: Floats = own + other_own
    result -= added
    result -= added
    np.sqrt(np.abs(result, out=result), out=result)
    np.exp(np.subtract(np.log(_INTERACTION), result, out=result), out=result)
    result += added
    result += 1  # for an unknown mean
    return result
