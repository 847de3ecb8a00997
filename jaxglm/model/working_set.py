"""A lasso on many columns, most of which stay at zero, fitted on just those that matter."""

import itertools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxglm.model.basis import Basis
from jaxglm.model.loaded import tiled
from jaxglm.model.problem import Problem

_MANY_COLUMNS = 128
_FEWEST = 32
# From here the set always grows, so that rounding cannot swap columns for ever.
_MOST_TURNS = 12


def suits_working_set(problem: Problem) -> bool:
    is_sparse = problem.shrinkage is not None and bool(problem.shrinkage.lasso.any())
    return is_sparse and problem.matrix.n_columns >= _MANY_COLUMNS and problem.matrix.indicators is None


def working_sets(
    problem: Problem, start: np.ndarray | None, maximum: Callable[[Problem, np.ndarray], Any]
) -> tuple[Any, Any]:
    """The parameters, and the last result of `maximum`, which fits some columns from a start.

    It only ends once the score on all columns shows that no other would leave zero.
    """
    layout, shrinkage, n_columns = problem.layout, problem.shrinkage, problem.matrix.n_columns
    assert shrinkage is not None
    params = problem.start() if start is None else start
    kept, found, size = np.zeros(n_columns, bool), None, _FEWEST
    for turn in itertools.count(1):
        pull = np.abs(problem.score(params)) / (problem.total_weight * shrinkage.lasso).clip(1e-300)
        urgency = layout.split(np.where(params != 0, np.inf, problem.free * pull))[1].max(axis=1)
        n_active, n_waiting = np.isinf(urgency).sum(), np.count_nonzero(~(urgency[~kept] <= 1))
        if found is not None and not n_waiting:
            break
        # Sizes are powers of two, so that few programs are compiled.
        size *= 1 + (found is not None and (n_active + n_waiting > size or turn > _MOST_TURNS))
        while size < 1.25 * n_active:
            size *= 2
        kept = np.isin(np.arange(n_columns), np.argsort(-urgency)[:size])
        places = layout.per_parameter(True, kept)
        found = maximum(problem if kept.all() else _on_columns(problem, kept, places), params[places])
        params = np.zeros(len(params))
        params[places] = found.params
    return params, found


def _on_columns(problem: Problem, kept: np.ndarray, places: np.ndarray) -> Problem:
    X = np.concatenate([problem.matrix.stretch(span, kept) for span in problem.matrix.tiling.spans], axis=1).T
    matrix = tiled(X, Basis.identity(np.zeros(X.shape[1], bool)), problem.layout, problem.placement)
    ties = problem.ties and problem.ties._replace(matrix=problem.ties.matrix[places][:, places])
    shrinkage = jax.tree.map(lambda weights: weights[places], problem.shrinkage)
    return problem.with_rows(matrix=matrix, free=problem.free[places], ties=ties, shrinkage=shrinkage)
