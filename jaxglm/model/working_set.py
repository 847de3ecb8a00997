"""A lasso on many columns, most of which stay at zero, fitted on just those that matter."""

import jax
import numpy as np

from jaxglm.core import newton
from jaxglm.model.basis import Basis
from jaxglm.model.loaded import tiled
from jaxglm.model.problem import Problem

_MANY_COLUMNS = 128
_FEWEST = 32


def suits_working_set(problem: Problem) -> bool:
    is_sparse = problem.shrinkage is not None and bool(problem.shrinkage.lasso.any())
    return is_sparse and problem.matrix.n_columns >= _MANY_COLUMNS and problem.matrix.indicators is None


def maximise_on_working_set(problem: Problem, start: np.ndarray, tol: float, max_iter: int) -> newton.Maximum:
    """It only ends once the score on all columns shows that no other would leave zero."""
    layout, shrinkage, n_columns = problem.layout, problem.shrinkage, problem.matrix.n_columns
    assert shrinkage is not None
    params, kept, found, size = start, np.zeros(n_columns, bool), None, _FEWEST
    while True:
        pull = np.abs(problem.score(params)) / (problem.total_weight * shrinkage.lasso).clip(1e-300)
        urgency = layout.split(np.where(params != 0, np.inf, problem.free * pull))[1].max(axis=1)
        if found is not None and not (found.converged and (urgency[~kept] > 1).any()):
            return found
        # Sizes are powers of two, so that few programs are compiled.
        size *= 1 + (found is not None and np.isinf(urgency).sum() + (urgency[~kept] > 1).sum() > size)
        while size < 1.25 * np.isinf(urgency).sum():
            size *= 2
        if size >= n_columns:
            return problem.maximise(params, tol, max_iter)
        kept = np.isin(np.arange(n_columns), np.argsort(-urgency)[:size])
        places = layout.per_parameter(True, kept)
        found = _on_columns(problem, kept, places).maximise(params[places], tol, max_iter)
        params, cov = np.zeros(len(params)), np.zeros((len(params),) * 2)
        params[places], cov[np.ix_(places, places)] = found.params, found.cov
        found = found._replace(params=params, cov=cov)


def _on_columns(problem: Problem, kept: np.ndarray, places: np.ndarray) -> Problem:
    X = np.concatenate([block[kept] for _, block in problem.matrix.stretches()], axis=1).T
    matrix = tiled(X, Basis.identity(np.zeros(X.shape[1], bool)), problem.layout, problem.placement)
    ties = problem.ties and problem.ties._replace(matrix=problem.ties.matrix[places][:, places])
    shrinkage = jax.tree.map(lambda weights: weights[places], problem.shrinkage)
    return problem.with_rows(matrix=matrix, free=problem.free[places], ties=ties, shrinkage=shrinkage)
