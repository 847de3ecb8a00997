"""Coordinates in which the information at the start, per unit of weight, is the identity."""

from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from jaxglm.core import derivatives as exact
from jaxglm.core.layout import Rows
from jaxglm.core.newton import among
from jaxglm.model.problem import Problem
from jaxglm.runtime.placement import compiled, precision_scope
from jaxglm.runtime.threads import parallel_map


class Whitening(NamedTuple):
    """A move, as a matrix M, changes the parameters by `left @ (M * stretch) @ right.T`."""

    left: Any
    stretch: Any
    right: Any
    free: Any

    def colour(self, move: Any) -> Any:
        return self.free * (self.left @ (move.reshape(self.stretch.shape) * self.stretch) @ self.right.T).ravel()

    def whiten(self, gradient: Any) -> Any:
        return (self.left.T @ (self.free * gradient).reshape(self.stretch.shape) @ self.right * self.stretch).ravel()

    def reachable(self, move: Any) -> Any:
        """Without the directions that change nothing."""
        return move * np.repeat(self.left.any(axis=0), len(self.right))


def is_plain_matrix(problem: Problem) -> bool:
    """Whether each column has its own slope in every predictor."""
    layout = problem.layout
    return (
        problem.ties is None
        and layout.slopes_per_column == layout.n_intercepts
        and not (layout.may_cross or layout.scaled or layout.family.other_predictors)
    )


def whitening_of(problem: Problem) -> Whitening:
    if is_plain_matrix(problem):
        return _kronecker(problem)
    information = problem.penalised(problem.start()).information / problem.total_weight
    values, vectors = np.linalg.eigh(among(information, problem.free))
    stretch = np.abs(values).clip(1e-10 * np.abs(values).max()) ** -0.5
    return Whitening(vectors, stretch[:, None], np.ones((1, 1)), problem.free)


def _kronecker(problem: Problem) -> Whitening:
    """Where all rows have the same predictors, the information is the columns' Gram matrix times that of one row."""
    layout = problem.layout
    by_predictor, right = np.linalg.eigh(_row_information(problem))
    by_predictor = np.abs(by_predictor).clip(1e-10 * np.abs(by_predictor).max())
    kept = np.flatnonzero(problem.free.reshape(-1, layout.n_intercepts).any(axis=1))
    gram = gram_bound(problem, problem.row_weights, above=True)[kept][:, kept]
    left, stretch = np.zeros((problem.matrix.n_columns + 1,) * 2), np.ones((problem.matrix.n_columns + 1, len(right)))
    if problem.shrinkage is None:
        root = linalg.cholesky(gram)
        left[np.ix_(kept, kept)] = linalg.solve_triangular(root, np.eye(len(kept)))
        return Whitening(left, stretch / np.sqrt(by_predictor), right, problem.free)
    ridge = np.diag(problem.shrinkage.ridge.reshape(-1, layout.n_intercepts).max(axis=1)[kept])
    share, left[np.ix_(kept, kept)] = linalg.eigh(ridge, gram + ridge)
    stretch[kept] = (np.outer(1 - share, by_predictor) + share[:, None]) ** -0.5
    return Whitening(left, stretch, right, problem.free)


def _row_information(problem: Problem) -> np.ndarray:
    """The mean over a sample of rows, at the start."""
    layout, rows = problem.layout, problem.used_rows[:: max(1, len(problem.used_rows) // 1024)]
    weights, offset = problem.weights_at(rows), np.zeros(len(rows)) if problem.offset is None else problem.offset[rows]
    sample = Rows(np.zeros((1, len(rows))), problem.y[rows], weights / weights.sum(), offset)
    with precision_scope():
        at = compiled(exact.derivatives, layout)(problem.start()[: layout.n_params(1)], sample)
    return np.asarray(at.information)[: layout.n_intercepts, : layout.n_intercepts]


def gram_bound(problem: Problem, weights: np.ndarray, above: bool) -> np.ndarray:
    """Just above or below the Gram matrix of [1, x] per unit of the problem's weight, which is summed in float32."""
    matrix, size = problem.matrix, problem.matrix.n_columns + 1
    spans, roots = matrix.tiling.spans, np.sqrt(weights / problem.total_weight, dtype=np.float32)

    def of_blocks(spans: list[slice]) -> np.ndarray:
        first, last = spans[0].start, spans[-1].stop
        design = np.empty((size, last - first), np.float32)
        design[0] = roots[first:last]
        for span in spans:
            np.multiply(matrix.stretch(span), roots[span], out=design[1:, span.start - first : span.stop - first])
        return design @ design.T

    # Fewer rows would take longer to add to the total than to multiply.
    together = max(1, 2 * size // spans[0].stop)
    gram = np.zeros((size, size))
    for part in parallel_map(of_blocks, [spans[turn : turn + together] for turn in range(0, len(spans), together)]):
        gram += part
    rounding = max(1e-5, 1e-7 * size) * np.diag(np.diag(gram))
    return gram + rounding if above else gram - rounding
