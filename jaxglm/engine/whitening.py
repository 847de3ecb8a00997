"""Coordinates in which the information at the start, per unit of weight, is the identity."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from jaxglm.core import derivatives as exact
from jaxglm.core.backend import Array
from jaxglm.core.families import Gaussian
from jaxglm.core.form import ModelForm
from jaxglm.core.information import among
from jaxglm.core.objective import Objective
from jaxglm.core.rows import Rows
from jaxglm.core.spec import ModelSpec
from jaxglm.engine.data import TiledData
from jaxglm.engine.placement import precision_scope
from jaxglm.engine.programs import compiled


class Whitening(NamedTuple):
    """A move, as a matrix M, changes the parameters by `left @ (M * scale) @ right.T`."""

    left: np.ndarray
    scale: np.ndarray
    right: np.ndarray
    free: np.ndarray

    def unwhiten(self, move: Array) -> np.ndarray:
        return self.free * (self.left @ (move.reshape(self.scale.shape) * self.scale) @ self.right.T).ravel()

    def whiten(self, gradient: Array) -> np.ndarray:
        return (self.left.T @ (self.free * gradient).reshape(self.scale.shape) @ self.right * self.scale).ravel()

    def reachable(self, move: np.ndarray) -> np.ndarray:
        """Without the directions that change nothing."""
        return move * np.repeat(self.left.any(axis=0), len(self.right))


def is_plain_matrix(objective: Objective[TiledData]) -> bool:
    return objective.spec.constraints is None and objective.form.is_plain_matrix


def whitening_of(objective: Objective[TiledData]) -> Whitening:
    if is_plain_matrix(objective):
        return _kronecker(objective)
    information = objective.penalised(objective.start()).information / objective.total_weight
    values, vectors = np.linalg.eigh(among(information, objective.spec.free))
    scale = np.abs(values).clip(1e-10 * np.abs(values).max()) ** -0.5
    return Whitening(vectors, scale[:, None], np.ones((1, 1)), objective.spec.free)


def _kronecker(objective: Objective[TiledData]) -> Whitening:
    """Where all rows have the same predictors, the information is the columns' Gram matrix times that of one row."""
    (form, free, *_), shrinkage, size = objective.spec, objective.spec.shrinkage, objective.data.matrix.n_columns + 1
    by_predictor, right = np.linalg.eigh(_row_information(objective))
    by_predictor = np.abs(by_predictor).clip(1e-10 * np.abs(by_predictor).max())
    kept = np.flatnonzero(free.reshape(-1, form.n_intercepts).any(axis=1))
    gram = gram_bound(objective.data, above=True)[kept][:, kept] / objective.total_weight
    left, scale = np.zeros((size, size)), np.ones((size, len(right)))
    if shrinkage is None:
        left[np.ix_(kept, kept)] = linalg.solve_triangular(linalg.cholesky(gram), np.eye(len(kept)))
        return Whitening(left, scale / np.sqrt(by_predictor), right, free)
    ridge = np.diag(shrinkage.ridge.reshape(-1, form.n_intercepts).max(axis=1)[kept])
    share, left[np.ix_(kept, kept)] = linalg.eigh(ridge, gram + ridge)
    scale[kept] = (np.outer(1 - share, by_predictor) + share[:, None]) ** -0.5
    return Whitening(left, scale, right, free)


def _row_information(objective: Objective[TiledData]) -> np.ndarray:
    """That of an average row at the start, from one row for each level, or one with the mean response."""
    form, (counts, _, mean, _, offset) = objective.form, objective.summary
    y = np.array([mean], float) if form.family.numeric else np.arange(form.n_levels, dtype=np.int32)
    rows = Rows(np.zeros((1, len(y))), y, counts / counts.sum(), np.full(len(y), offset))
    with precision_scope():
        derivatives = compiled(exact.derivatives, objective.data.placement.devices[0], form)
        at = derivatives(np.r_[objective.start()[: form.n_intercepts], np.zeros(form.n_intercepts)], rows)
    return np.asarray(at.information)[: form.n_intercepts, : form.n_intercepts]


def least_squares(data: TiledData) -> Objective[TiledData]:
    """The regression of a numeric response on all the columns."""
    size = data.matrix.n_columns
    return Objective(ModelSpec(ModelForm(Gaussian(), 0), np.ones(size + 1, bool), np.ones(size, bool)), data)


def gram_bound(data: TiledData, above: bool) -> np.ndarray:
    """Just above or below the weighted Gram matrix of [1, x], which may have been summed in float32."""
    size = data.matrix.n_columns + 1
    gram = least_squares(data).total(exact.gram, np.zeros(size))
    rounding = max(1e-5, 1e-7 * size) * np.diag(np.diag(gram))
    return gram + rounding if above else gram - rounding
