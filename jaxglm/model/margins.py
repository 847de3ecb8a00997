"""The linear inequalities whose solutions are the directions of separation.

Far along a direction of the parameters, the levels with the highest `level_scores` take all of a
row's probability, whatever the link. So the likelihood never falls along it exactly when, in every
row, the observed level's score is at least that of each rival. Each such difference is a margin.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxglm.core.layout import Layout

_BLOCK_VALUES = 2**22


def functionals(layout: Layout, loadings: np.ndarray, X: np.ndarray) -> np.ndarray:
    """For each row, the vector whose product with the parameters is `loadings` (splits, rows) times its z."""
    by_slope = loadings if layout.family.slopes_per_level else loadings.sum(axis=0, keepdims=True)
    return layout.join(loadings, layout.family.slope_sign * X[:, None] * by_slope).T


def score_matrix(layout: Layout) -> np.ndarray:
    """The (levels, splits) matrix that gives the level scores from z."""
    return layout.family.level_scores(np.eye(layout.n_intercepts))


@dataclass(frozen=True)
class Margins:
    """Margins have shape (rivals, rows). They are scaled so that no outlier dominates."""

    layout: Layout
    X: np.ndarray  # (columns, rows)
    y: np.ndarray

    @cached_property
    def rivals(self) -> np.ndarray:
        """With ordered levels, beating the neighbours implies beating the rest."""
        n_levels = self.layout.n_levels
        if self.layout.family.ordinal:
            return np.clip(self.y + np.array([[-1], [1]]), 0, n_levels - 1)
        return (self.y + np.arange(1, n_levels)[:, None]) % n_levels

    @cached_property
    def real(self) -> np.ndarray:
        """False for the missing neighbour of an end level."""
        return self.rivals != self.y

    @cached_property
    def _lengths(self) -> np.ndarray:
        return np.sqrt(1 + np.einsum("pn,pn->n", self.X, self.X))

    @cached_property
    def _scores(self) -> np.ndarray:
        return score_matrix(self.layout)

    def leads(self, direction: np.ndarray) -> np.ndarray:
        """By how much the observed level's score exceeds that of every level, as (levels, rows)."""
        intercepts, slopes = self.layout.split(direction)
        scores = self.layout.family.level_scores(self.layout.all_predictors(intercepts, slopes.T @ self.X))
        return (np.take_along_axis(scores, self.y[None], axis=0) - scores) / self._lengths

    def along(self, direction: np.ndarray) -> np.ndarray:
        return np.take_along_axis(self.leads(direction), self.rivals, axis=0)

    def normals(self, flat_positions: np.ndarray) -> np.ndarray:
        """The gradient of each of these margins in the direction."""
        rows = flat_positions % len(self.y)
        loadings = self._scores[self.y[rows]] - self._scores[self.rivals.flat[flat_positions]]
        return functionals(self.layout, loadings.T / self._lengths[rows], self.X[:, rows])

    def normal_blocks(self, among: np.ndarray) -> Iterator[np.ndarray]:
        positions, size = np.flatnonzero(among), self.layout.n_params(len(self.X))
        step = max(_BLOCK_VALUES // size, 2 * size)
        return (self.normals(positions[start : start + step]) for start in range(0, len(positions), step))

    def summed_normal(self, among: np.ndarray) -> np.ndarray:
        by_level = np.zeros((self.layout.n_levels, len(self.y)))
        np.put_along_axis(by_level, self.rivals, -1.0 * among, axis=0)
        np.put_along_axis(by_level, self.y[None], among.sum(axis=0)[None], axis=0)
        loadings = self._scores.T @ (by_level / self._lengths)
        by_slope = loadings if self.layout.family.slopes_per_level else loadings.sum(axis=0, keepdims=True)
        return self.layout.join(loadings.sum(axis=1), self.layout.family.slope_sign * (self.X @ by_slope.T))
