"""Fitting under a link that gives a valid mean for only some linear predictors, such as the log of a probability.

The maximum may then lie on the boundary of the valid range, where the score is not zero and Newton's steps jam. An
interior-point method finds it: each row that could reach the boundary gets a slight weight on a response that keeps it
away, and that weight is taken towards zero.
"""

from dataclasses import replace

import jax
import numpy as np

from jaxglm.core import newton
from jaxglm.core.backend import Array
from jaxglm.core.derivatives import Derivatives
from jaxglm.core.objective import Objective
from jaxglm.core.solution import Solution, Status
from jaxglm.engine.data import TiledData
from jaxglm.errors import DataError

_BARRIERS = 10.0 ** -np.arange(1, 11)


def valid_start(objective: Objective[TiledData]) -> np.ndarray:
    """The usual start, or where that leaves the range, as it may with an offset or no intercept, one that does not."""
    usual, data, free = objective.start(), objective.data, objective.spec.free
    bounds = objective.form.family.bounds
    if bounds is None or np.isfinite(objective.value_and_score(usual)[0]):
        return usual
    from scipy.optimize import linprog

    rows, summary, family = data.used_rows, objective.summary, objective.form.family
    X = np.vstack([np.ones(len(rows)), data.matrix.take(rows)])[free].T
    offset = np.zeros(len(rows)) if data.rows.offset is None else data.rows.offset[rows]
    typical = family.start(np.array([summary.mean]) if family.numeric else summary.counts)[0]
    unit = np.abs(np.subtract(bounds, typical)).min()
    # The greatest margin from the bounds, up to that of a typical row.
    sides = [(side, bound) for side, bound in zip((-1, 1), bounds, strict=True) if np.isfinite(bound)]
    left = np.vstack([np.column_stack([side * X, np.ones(len(X))]) for side, _ in sides])
    right = np.concatenate([side * (bound - offset) / unit for side, bound in sides])
    found = linprog(np.r_[np.zeros(X.shape[1]), -1], left, right, bounds=[(None, None)] * X.shape[1] + [(None, 1)])
    if not found.success or found.x[-1] <= 1e-9:
        raise DataError(
            f"No coefficients give every row a valid mean under the family {family}. Add an intercept, check the "
            "offset, or use the family's default link."
        )
    usual[free] = unit * found.x[:-1]
    return usual


def within_bounds(objective: Objective[TiledData], tol: float) -> Solution:
    """The maximum over the valid range. On the boundary its status says so, and its covariance is NaN."""
    data, spec = objective.data, objective.spec
    inward, at_risk = objective.form.family.inward(data.y)
    barrier = replace(objective, data=data.with_rows(y=inward.astype(data.y.dtype), weights=data.weights * at_risk))
    lasso = None if spec.shrinkage is None else objective.total_weight * spec.shrinkage.lasso

    def climb(start: np.ndarray, weight: float) -> Solution:
        def evaluate(params: Array) -> Derivatives:
            parts = objective.penalised(params), barrier.derivatives(params)
            return jax.tree.map(lambda own, added: own + weight * added, *parts)

        aim = max(tol, 1e-2 * weight**0.5)
        return newton.maximise(evaluate, start, spec.free, aim, 2 * newton.MAX_ITER, objective.scales, lasso=lasso)

    found = climb(valid_start(objective), 1.0)
    weights = _BARRIERS[1e3 * objective.eps <= _BARRIERS]
    for weight in weights:
        found = climb(np.asarray(found.params), weight)
    if not found.converged:
        return found
    interior = objective.maximise(found.params, tol, 3)
    if interior.converged and np.isfinite(objective.value_and_score(interior.params)[0]):
        return interior
    loglik = objective.value_and_score(found.params)[0]
    return found._replace(cov=np.nan * found.cov, loglik=loglik, status=np.asarray(Status.BOUNDARY))
