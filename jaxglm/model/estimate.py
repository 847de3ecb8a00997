"""Maximising a `Problem` from the host, and reporting the result on the user's scale."""

from dataclasses import dataclass

import numpy as np

from jaxglm.core import newton
from jaxglm.core.layout import Layout
from jaxglm.core.screen import is_certain
from jaxglm.errors import ConvergenceError, DataError
from jaxglm.model.basis import Basis
from jaxglm.model.problem import Problem
from jaxglm.model.separation import Limit, find_limit
from jaxglm.model.warm_start import warm_start

# Healthy fits seldom need more steps than this, so from here it pays to look for separation.
_STEPS_BEFORE_DOUBT = 14
# A row on its way into a tail moves by more than this share of its predictor in each step, whatever the link.
_AT_REST = 1e-3


@dataclass(frozen=True)
class Estimate:
    """On standardised columns. With a `limit`, `params` is the finite part, to which its directions are added."""

    params: np.ndarray
    cov: np.ndarray
    loglik: float
    steps: int
    limit: Limit | None = None

    def on_user_scale(self, layout: Layout, basis: Basis) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients, infinite or NaN where they diverge, and the covariance of the finite part."""
        coef, cov = basis.to_user(layout, self.params), basis.cov_to_user(layout, self.cov)
        if self.limit is not None:
            signs = self.limit.signs(basis.to_user(layout, np.eye(len(coef))))
            coef[signs != 0] = signs[signs != 0] * np.inf
        return coef, cov


@np.errstate(all="ignore")  # rejected trial points may overflow
def estimate(
    problem: Problem, start: np.ndarray | None = None, tol: float | None = None, max_iter: int = newton.MAX_ITER
) -> Estimate:
    """The maximum, or its limit under separation. Raises `ConvergenceError` rather than return anything else."""
    by_default = tol is None
    tol = float(newton.default_tolerance(problem.total_weight, problem.dtype)) if tol is None else tol

    def climb(problem: Problem, start: np.ndarray, tol: float, steps: int) -> newton.Maximum:
        return newton.maximise(problem.derivatives, start, problem.free, tol, steps)

    first_steps = min(max_iter, _STEPS_BEFORE_DOUBT)
    found = None
    if start is None and (warm := warm_start(problem, tol)):
        found = climb(problem, warm[0], warm[1] if by_default else tol, first_steps)
    if found is None or not np.isfinite(found.loglik):
        found = climb(problem, problem.start() if start is None else start, tol, first_steps)
    if not np.isfinite(found.loglik):
        cause = "start, or leave it out; thresholds must increase" if start is not None else "offset and the weights"
        raise DataError(f"The likelihood is zero or not finite at the starting values. Check the {cause}.")
    if is_certain(found, problem.matrix.radius, problem.total_weight, problem.dtype):
        return Estimate(found.params, found.cov, float(found.loglik), int(found.steps))

    limit, spent = None, int(found.steps)
    if settled := find_limit(problem):
        start = problem.start()
        limit, problem = settled
        found = climb(problem, start, tol, max_iter)
        spent = int(found.steps)
    while not (found.converged and _is_at_rest(problem, found)):
        if spent >= max_iter:
            raise _not_converged(found, tol, max_iter)
        found = climb(problem, found.params, tol, max_iter - spent)
        spent += int(found.steps)
    return Estimate(found.params, found.cov, float(found.loglik), spent, limit)


def _is_at_rest(problem: Problem, found: newton.Maximum) -> bool:
    """Whether another step would move no row's predictors.

    While a very far outlier is on its way into a tail, its curvature makes every step look short.
    """
    layout, step = problem.layout, found.cov @ problem.derivatives(found.params).score
    X = problem.matrix.take(problem.used_rows)
    eta, change = (layout.split(values)[1].T @ X for values in (found.params, step))
    return bool((np.abs(change) <= _AT_REST * (1 + np.abs(eta))).all())


def _not_converged(found: newton.Maximum, tol: float, max_iter: int) -> ConvergenceError:
    state = f"the next step is {found.decrement:.2g} standard errors long, against tol={tol:.2g}"
    return ConvergenceError(
        f"The fit did not converge within max_iter={max_iter} steps: "
        f"{'a far outlier among the predictors is still moving' if found.converged else state}. "
        "Look for extreme values, raise max_iter, try another start, or loosen tol."
    )
