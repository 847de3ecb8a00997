"""The linear inequalities whose solutions are the directions of separation.

Far along a direction of the parameters, the levels with the highest `level_scores` take all of a
row's probability, whatever the link. So the likelihood never falls along it exactly when, in every
row, the observed level's score is at least that of each rival. Each such difference is a margin.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxglm.core.families.base import against_neighbours
from jaxglm.core.layout import Layout
from jaxglm.core.likelihood import Objective

_BLOCK_VALUES = 2**22


def functionals(objective: Objective, loadings: np.ndarray, X: np.ndarray) -> np.ndarray:
    """For each row, the vector whose product with the coefficients is `loadings` (splits, rows) times its z."""
    untied = objective.layout.carry(loadings, X).T
    return untied if objective.ties is None else untied @ objective.ties.matrix


def score_matrix(layout: Layout) -> np.ndarray:
    """The (levels, splits) matrix that gives the level scores from z."""
    return layout.family.level_scores(np.eye(layout.n_intercepts))


def is_single_peaked(layout: Layout) -> bool:
    """With ordered levels and parallel slopes, beating the neighbours implies beating the rest."""
    return layout.family.ordinal and not layout.per_split


@dataclass(frozen=True)
class ListedMargins:
    """Margins that are given by their normals, in place of rows."""

    matrix: np.ndarray

    def along(self, direction: np.ndarray) -> np.ndarray:
        return self.matrix @ direction

    def normals(self, flat_positions: np.ndarray) -> np.ndarray:
        return self.matrix[flat_positions]

    def normal_blocks(self, among: np.ndarray) -> Iterator[np.ndarray]:
        yield self.matrix[among]

    def summed_normal(self, among: np.ndarray) -> np.ndarray:
        return among @ self.matrix


@dataclass(frozen=True)
class Margins:
    """Margins have shape (contests, rows). They are scaled so that no outlier dominates."""

    objective: Objective
    X: np.ndarray  # (columns, rows)
    y: np.ndarray

    @cached_property
    def contests(self) -> tuple[np.ndarray, np.ndarray]:
        layout = self.objective.layout
        contests = against_neighbours if is_single_peaked(layout) else layout.family.contests
        return contests(self.y, layout.n_intercepts + 1)

    @cached_property
    def real(self) -> np.ndarray:
        """False where a level meets itself."""
        return np.not_equal(*self.contests)

    @cached_property
    def _lengths(self) -> np.ndarray:
        return np.sqrt(1 + np.einsum("pn,pn->n", self.X, self.X))

    @cached_property
    def _scores(self) -> np.ndarray:
        return score_matrix(self.objective.layout)

    def along(self, direction: np.ndarray, contests: tuple[np.ndarray, np.ndarray] | None = None) -> np.ndarray:
        layout = self.objective.layout
        intercepts, slopes = layout.split(self.objective.untied(direction))
        scores = layout.family.level_scores(layout.all_predictors(intercepts, slopes.T @ self.X))
        winning, losing = (np.take_along_axis(scores, side, axis=0) for side in contests or self.contests)
        return (winning - losing) / self._lengths

    def normals(self, flat_positions: np.ndarray) -> np.ndarray:
        """The gradient of each of these margins in the direction."""
        contest, rows = np.divmod(flat_positions, len(self.y))
        winning, losing = (self._scores[side[contest, rows]] for side in self.contests)
        return functionals(self.objective, (winning - losing).T / self._lengths[rows], self.X[:, rows])

    def normal_blocks(self, among: np.ndarray) -> Iterator[np.ndarray]:
        positions, size = np.flatnonzero(among), len(self.objective.free)
        step = max(_BLOCK_VALUES // size, 2 * size)
        return (self.normals(positions[start : start + step]) for start in range(0, len(positions), step))

    def summed_normal(self, among: np.ndarray) -> np.ndarray:
        layout, rows = self.objective.layout, np.arange(len(self.y))
        by_level = np.zeros((len(self._scores), len(rows)))
        for winners, losers, counted in zip(*self.contests, among, strict=True):
            by_level[winners, rows] += counted
            by_level[losers, rows] -= counted
        loadings = self._scores.T @ (by_level / self._lengths)
        return self.objective.tied(layout.carry_sum(loadings, self.X))
