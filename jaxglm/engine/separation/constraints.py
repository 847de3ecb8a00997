"""The linear inequalities whose solutions are the directions of separation.

Far along a direction of the parameters, the levels with the highest `level_scores` take all of a
row's probability, whatever the link. So the likelihood never falls along it exactly when, in every
row, the observed level's score is at least that of each rival. Each such difference is a constraint,
and its value along a direction is its slack.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxglm.core.families.base import against_neighbours
from jaxglm.core.form import ModelForm
from jaxglm.core.rows import Rows
from jaxglm.core.spec import ModelSpec

_BLOCK_VALUES = 2**22


def functionals(spec: ModelSpec, loadings: np.ndarray, X: np.ndarray) -> np.ndarray:
    """For each row, the vector whose product with the coefficients is `loadings` (splits, rows) times its z."""
    expanded = spec.form.pullback(loadings, X).T
    return expanded if spec.constraints is None else expanded @ spec.constraints.matrix


def score_matrix(form: ModelForm) -> np.ndarray:
    """The (levels, splits) matrix that gives the level scores from z."""
    return np.asarray(form.family.level_scores(np.eye(form.n_intercepts)))


def is_single_peaked(form: ModelForm) -> bool:
    """With ordered levels and parallel slopes, beating the neighbours implies beating the rest."""
    return form.family.ordinal and not form.per_split


@dataclass(frozen=True)
class ListedConstraints:
    """Constraints that are given by their normals, in place of rows."""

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
class SeparationConstraints:
    """The constraints have shape (pairs, rows). They are scaled so that no outlier dominates."""

    spec: ModelSpec
    X: np.ndarray  # (columns, rows)
    y: np.ndarray

    @cached_property
    def pairs(self) -> tuple[np.ndarray, np.ndarray]:
        form = self.spec.form
        pairs = against_neighbours if is_single_peaked(form) else form.family.dominance_pairs
        return pairs(self.y, form.n_intercepts + 1)

    @cached_property
    def real(self) -> np.ndarray:
        """False where a level meets itself."""
        return np.not_equal(*self.pairs)

    @cached_property
    def _lengths(self) -> np.ndarray:
        return np.sqrt(1 + np.einsum("pn,pn->n", self.X, self.X))

    @cached_property
    def _scores(self) -> np.ndarray:
        return score_matrix(self.spec.form)

    def along(self, direction: np.ndarray, pairs: tuple[np.ndarray, np.ndarray] | None = None) -> np.ndarray:
        form = self.spec.form
        scores = form.family.level_scores(form.predictors(self.spec.expand(direction), Rows(X=self.X)))
        winning, losing = (np.take_along_axis(np.asarray(scores), side, axis=0) for side in pairs or self.pairs)
        return (winning - losing) / self._lengths

    def normals(self, flat_positions: np.ndarray) -> np.ndarray:
        """The gradient of each of these constraints in the direction."""
        pair, rows = np.divmod(flat_positions, len(self.y))
        winning, losing = (self._scores[side[pair, rows]] for side in self.pairs)
        return functionals(self.spec, (winning - losing).T / self._lengths[rows], self.X[:, rows])

    def normal_blocks(self, among: np.ndarray) -> Iterator[np.ndarray]:
        positions, size = np.flatnonzero(among), len(self.spec.free)
        step = max(_BLOCK_VALUES // size, 2 * size)
        return (self.normals(positions[start : start + step]) for start in range(0, len(positions), step))

    def summed_normal(self, among: np.ndarray) -> np.ndarray:
        form, rows = self.spec.form, np.arange(len(self.y))
        by_level = np.zeros((len(self._scores), len(rows)))
        for winners, losers, counted in zip(*self.pairs, among, strict=True):
            by_level[winners, rows] += counted
            by_level[losers, rows] -= counted
        loadings = self._scores.T @ (by_level / self._lengths)
        return self.spec.pullback(form.pullback_sum(loadings, self.X))
