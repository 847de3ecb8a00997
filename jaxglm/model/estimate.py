"""Maximising a `Problem` from the host, and reporting the result on the user's scale."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxglm.core import newton
from jaxglm.core.covariance import Kind, covariance
from jaxglm.core.screen import is_certain
from jaxglm.design.limits import MAX_PARAMETERS, fits_in_memory
from jaxglm.errors import ConvergenceError, DataError
from jaxglm.model.basis import Basis
from jaxglm.model.first_order import descend, wide_maximum
from jaxglm.model.host_likelihood import HostLikelihood
from jaxglm.model.options import Options
from jaxglm.model.problem import Problem, is_moving
from jaxglm.model.separation import Limit, find_limit
from jaxglm.model.warm_start import rough_information, start_from_centred_scale, warm_start
from jaxglm.model.working_set import suits_working_set, working_sets

# Healthy fits seldom need more steps than this, so from here it pays to look for separation.
_STEPS_BEFORE_DOUBT = 14
# Forming and inverting a Hessian holds about this many matrices of its size.
_COPIES_OF_COV = 10


@dataclass(frozen=True)
class Estimate:
    """On standardised columns. With a `limit`, `params` is the finite part, to which its directions are added."""

    problem: Problem  # that has this maximum; with a `limit`, what remains of the original
    params: np.ndarray
    cov: Any  # the inverse of the observed information; None where that was not formed
    loglik: float  # minus half the deviance, without any penalty
    steps: int
    limit: Limit | None = None

    def coefficients(self, basis: Basis) -> np.ndarray:
        """On the user's scale, and infinite or NaN where they diverge."""
        coef = basis.to_user(self.problem, self.params)
        if self.limit is not None:
            signs = self.limit.signs(basis.to_user(self.problem, np.eye(len(coef))))
            coef[signs != 0] = signs[signs != 0] * np.inf
        return coef

    @np.errstate(all="ignore")
    def covariance(self, kind: Kind, dispersion: Any) -> np.ndarray:
        problem, layout, size = self.problem, self.problem.layout, len(self.params)
        # Which levels such a row might have had is not settled by the limit of the one that it has.
        unsettled = self.limit is not None and kind == "expected" and layout.per_split and not layout.canonical
        if problem.shrinkage is not None or unsettled:
            return np.full((size, size), np.nan)
        if self.cov is None and not fits_in_memory(_COPIES_OF_COV * 8 * size**2):
            raise DataError(
                f"The covariance of {size:,} parameters is too large for this machine's memory. "
                "coef and predict work without it."
            )
        bread = self.cov
        if bread is None:
            bread = newton.inverse_among(problem.derivatives(self.params).information, problem.free)
        return np.ascontiguousarray(covariance(kind, problem, self.params, bread, dispersion))


@np.errstate(all="ignore")  # rejected trial points may overflow
def estimate(problem: Problem, options: Options, start: np.ndarray | None = None, near: bool = False) -> Estimate:
    """The maximum, or its limit under separation. Raises `ConvergenceError` rather than return anything else.

    A `start` that is `near` comes from a similar fit, and is given up if the likelihood is zero there.
    """
    if len(problem.free) > MAX_PARAMETERS:
        found = problem.unpenalised(wide_maximum(problem, options, start))
        return Estimate(problem, found.params, None, float(found.loglik), int(found.steps))
    if not suits_working_set(problem):
        return _by_newton(problem, options, start, near)
    params, last = working_sets(problem, start, lambda part, start: _by_newton(part, options, start, near))
    return Estimate(problem, params, None, last.loglik, last.steps)


def _by_newton(problem: Problem, options: Options, start: np.ndarray | None, near: bool) -> Estimate:
    tol, max_iter = options.tol or float(problem.default_tolerance()), options.most_steps()
    if options.solver not in (None, "newton"):
        start, arrived = descend(problem, options, start)
        if not (arrived or (_may_separate(problem) and find_limit(problem))):
            raise _not_converged("the solver is still far from the maximum", options.most_steps(True), problem)
        max_iter, near = newton.MAX_ITER, True

    first_steps = min(max_iter, _STEPS_BEFORE_DOUBT) if _may_separate(problem) else max_iter
    if start is not None:
        found = problem.maximise(start, tol, first_steps)
    else:
        found = _from_subsample(problem, options, tol, first_steps)
    if found is None or (not np.isfinite(found.loglik) and (near or start is None)):
        found = problem.maximise(problem.start(), tol, first_steps)
    if not np.isfinite(found.loglik):
        raise DataError(f"The likelihood is zero or not finite at the starting values. {_start_advice(problem, start)}")
    if problem.layout.scaled and not found.converged and start is None and options.max_iter is None:
        found = problem.maximise(start_from_centred_scale(problem), tol, max_iter)
    if _may_separate(problem) and not is_proven(problem, found) and (settled := find_limit(problem)):
        limit, remaining = settled
        return replace(
            concluded(remaining, remaining.maximise(problem.start(), tol, max_iter), tol, max_iter), limit=limit
        )
    return concluded(problem, found, tol, max_iter)


def is_proven(problem: HostLikelihood, found: newton.Maximum) -> bool:
    return bool(is_certain(found, problem.radius, problem.total_weight, problem.dtype) and problem.is_curved(found))


@np.errstate(all="ignore")
def concluded(problem: Any, found: newton.Maximum, tol: float, max_iter: int) -> Estimate:
    """Carry on from `found` until the maximum is proven, or no row moves any more."""
    spent = int(found.steps)
    while not (
        is_proven(problem, found) or (found.converged and problem.is_curved(found) and _is_at_rest(problem, found))
    ):
        if spent >= max_iter:
            moving = f"the next step is {found.decrement:.2g} standard errors long, against tol={tol:.2g}"
            raise _not_converged("some predictors are still moving" if found.converged else moving, max_iter, problem)
        found = problem.maximise(found.params, tol, max_iter - spent)
        spent += int(found.steps)
    found = problem.unpenalised(found)
    return Estimate(problem, found.params, found.cov, float(found.loglik), spent)


def _may_separate(problem: Problem) -> bool:
    return problem.layout.has_limits and not problem.is_penalised


def _from_subsample(problem: Problem, options: Options, tol: float, steps: int) -> newton.Maximum | None:
    if problem.shrinkage is not None:
        rough = rough_information(problem)
        return rough and problem.maximise(rough[0], tol, min(steps, 30), rough[1])
    warm = warm_start(problem, tol)
    return warm and problem.maximise(warm[0], tol if options.tol or problem.is_penalised else warm[1], steps)


def _is_at_rest(problem: HostLikelihood, found: newton.Maximum) -> bool:
    """Whether another step would move no row's predictors.

    While a very far outlier is on its way into a tail, its curvature makes every step look short. So does the
    flatness of a likelihood that rises for ever.
    """
    again, size = problem.maximise(found.params, 1e30, 1), problem.layout.n_intercepts
    intercepts_move = is_moving(found.params[:size], again.params[:size], problem.unit).any()
    return bool(again.converged and not intercepts_move and not problem.count_moving(found.params, again.params))


def _start_advice(problem: Problem, start: np.ndarray | None) -> str:
    if start is not None:
        return "Check the start, or leave it out; thresholds must increase."
    own = "Check that every response is allowed, or pass a start. " * problem.layout.family.numeric
    return f"{own}Check the offset and the weights."


def _not_converged(state: str, max_iter: int, problem: HostLikelihood) -> ConvergenceError:
    diverging = (
        "This kind of model may have no finite maximum, as when some rows are predicted perfectly: simplify it, "
        "centre the columns of a scale, or add a penalty. "
    )
    return ConvergenceError(
        f"The fit did not converge within max_iter={max_iter} steps: {state}. "
        f"{diverging * (not problem.layout.has_limits)}Look for a far outlier, raise max_iter, try another start, "
        "or loosen tol."
    )
