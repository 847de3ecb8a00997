"""The driver of a single fit: from an objective to its maximum, or to its limit under separation."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxglm.core import newton
from jaxglm.core.data import Data
from jaxglm.core.derivatives import is_moving, moving_rows
from jaxglm.core.existence import certified, is_curved
from jaxglm.core.limits import holding_vanished
from jaxglm.core.objective import Objective
from jaxglm.core.solution import Solution, Status
from jaxglm.core.starts import highest_maximum
from jaxglm.engine import warm_start
from jaxglm.engine.boundary import valid_start, within_bounds
from jaxglm.engine.data import TiledData
from jaxglm.engine.first_order import descend, wide_maximum
from jaxglm.engine.matched import MatchedData
from jaxglm.engine.options import Options
from jaxglm.engine.separation.common import common_limit, has_extreme_level
from jaxglm.engine.separation.matched import limit_of_sets
from jaxglm.engine.separation.recession import RecessionCone, find_limit
from jaxglm.engine.working_set import suits_working_set, working_sets
from jaxglm.errors import ConvergenceError, DataError
from jaxglm.formula.limits import MAX_PARAMETERS

# Healthy fits seldom need more steps than this, so from here it pays to look for separation.
_STEPS_BEFORE_DOUBT = {"concave": 14, "other": 40}


@dataclass(frozen=True)
class Estimate:
    """A solution on standardised columns. With a `cone`, it is the finite part, to which those directions are added.

    Its log-likelihood is the relative one, without any penalty. Its `cov` is None where that was not formed.
    """

    solution: Solution
    cone: RecessionCone | None = None
    #: What has this maximum, which with a `cone` is what remains of the original. None once the rows are gone.
    objective: Objective[Any] | None = None

    @classmethod
    def at(cls, params: np.ndarray, loglik: float, cone: RecessionCone | None = None) -> "Estimate":
        """One that was found earlier, without its rows."""
        status = np.asarray(Status.OK if cone is None else Status.SEPARATION)
        return cls(Solution(params, None, np.asarray(loglik), status, np.asarray(0), np.asarray(0.0)), cone)  # pyright: ignore[reportArgumentType]

    @property
    def params(self) -> np.ndarray:
        return np.asarray(self.solution.params)

    @property
    def loglik(self) -> float:
        return float(self.solution.loglik)


@np.errstate(all="ignore")  # rejected trial points may overflow
def estimate(
    objective: Objective[TiledData], options: Options, start: np.ndarray | None = None, near: bool = False
) -> Estimate:
    """The maximum, or its limit under separation. It raises `ConvergenceError` rather than return anything else.

    A `start` that is `near` comes from a similar fit, and is given up if the likelihood is zero there.
    """
    if len(objective.spec.free) > MAX_PARAMETERS:
        found = objective.unpenalised(wide_maximum(objective, options, start))
    elif suits_working_set(objective):
        found = working_sets(objective, start, lambda part, start: _by_newton(part, options, start, near).solution)
    else:
        return _by_newton(objective, options, start, near)
    return Estimate(found, None, objective)


def _by_newton(objective: Objective[TiledData], options: Options, start: np.ndarray | None, near: bool) -> Estimate:
    spec, tol, max_iter = objective.spec, options.tol or float(objective.default_tolerance()), options.most_steps()
    if options.solver not in (None, "newton"):
        start, arrived = descend(objective, options, start)
        if not (arrived or (spec.may_separate and find_limit(objective))):
            raise _not_converged("the solver is still far from the maximum", options.most_steps(True), objective)
        max_iter, near = newton.MAX_ITER, True

    doubt = _STEPS_BEFORE_DOUBT["concave" if spec.form.is_concave else "other"]
    steps = min(max_iter, doubt) if spec.may_separate or spec.form.family.bounds else max_iter
    # Some of very many levels are often extreme, and each step costs far more than to count.
    common = common_limit(objective) if has_extreme_level(objective) else None
    found = None
    if common is None:
        found = _first_maximum(objective, options, start, near, tol, steps)
        if certified(objective, found).converged:
            return Estimate(objective.unpenalised(found), None, holding_vanished(objective, found.params))
        common = common_limit(objective)
    if common is not None:
        rest = certified(common.rest, _first_maximum(common.rest, options, None, False, tol, steps))
        if rest.converged:
            remaining = holding_vanished(common.remaining, rest.params)
            return Estimate(rest._replace(status=np.asarray(Status.SEPARATION)), common.cone, remaining)
    if isinstance(objective.data, MatchedData) and not spec.is_penalised and (limit := limit_of_sets(objective)):
        cone, remaining = limit
        found = remaining.maximise(remaining.start(), tol, max_iter)
        found = concluded(remaining, found, tol, max_iter) if remaining.spec.free.any() else found
        return Estimate(found._replace(status=np.asarray(Status.SEPARATION)), cone, remaining)
    if spec.may_separate and (limit := find_limit(objective, common and common.remaining)):
        cone, remaining = limit
        found, remaining = _ended(
            remaining, highest_maximum(remaining, valid_start(objective), tol, max_iter), tol, max_iter
        )
        status = Status.BOUNDARY if found.status == Status.BOUNDARY else Status.SEPARATION
        return Estimate(found._replace(status=np.asarray(status)), cone, remaining)
    found = found or _first_maximum(objective, options, start, near, tol, steps)
    found, objective = _ended(objective, found, tol, max_iter)
    return Estimate(found, None, objective)


def _ended(
    objective: Objective[TiledData], found: Solution, tol: float, max_iter: int
) -> tuple[Solution, Objective[TiledData]]:
    """The maximum, which may be on a boundary, and the objective in the parameters that are finite there."""
    if objective.form.family.bounds and not found.converged:
        found = within_bounds(objective, tol)
        if found.status == Status.BOUNDARY:
            return found, objective
    objective = holding_vanished(objective, found.params)
    return concluded(objective, found, tol, max_iter), objective


def _first_maximum(
    objective: Objective[TiledData], options: Options, start: np.ndarray | None, near: bool, tol: float, steps: int
) -> Solution:
    """From the user's start, or else from the best of our own."""
    if isinstance(objective.data, MatchedData) and start is None:  # a sample of rows would break up the sets
        found = None
    elif start is None:
        found = warm_start.from_subsample(objective, tol, steps, loosen=options.tol is None)
    else:
        found = highest_maximum(objective, start, tol, steps)
    if found is None or (not np.isfinite(found.loglik) and (near or start is None)):
        found = highest_maximum(objective, valid_start(objective), tol, steps)
    if not found.converged and start is None and options.max_iter is None and not objective.form.family.bounds:
        for rescue in warm_start.rescues(objective):
            again = highest_maximum(objective, rescue, tol, newton.MAX_ITER)
            found = again if again.converged or not again.loglik < found.loglik else found
    if not np.isfinite(found.loglik):
        own = "Check that every response is allowed, or pass a start. " * objective.form.family.numeric
        advice = "Check the start, or leave it out; thresholds must increase."
        advice = f"{own}Check the offset and the weights." if start is None else advice
        raise DataError(f"The likelihood is zero or not finite at the starting values. {advice}")
    return found


@np.errstate(all="ignore")
def concluded(objective: Objective[Data], found: Solution, tol: float, max_iter: int) -> Solution:
    """Carry on from `found` until the maximum is proven, or no row moves any more."""
    spent = int(found.steps)
    while not (certified(objective, found).converged or _is_at_rest(objective, found)):
        if spent >= max_iter:
            moving = f"the next step is {found.decrement:.2g} standard errors long, against tol={tol:.2g}"
            raise _not_converged("some predictors are still moving" if found.converged else moving, max_iter, objective)
        found = objective.maximise(found.params, tol, max_iter - spent)
        spent += int(found.steps)
    return objective.unpenalised(found)._replace(steps=np.asarray(spent))


def _is_at_rest(objective: Objective[Data], found: Solution) -> bool:
    """Whether the iteration has converged, and another step would move no row's predictors.

    While a very far outlier is on its way into a tail, its curvature makes every step look short. So does the
    flatness of a likelihood that rises for ever.
    """
    if not (found.converged and is_curved(objective, found)):
        return False
    again, size = objective.maximise(found.params, 1e30, 1), objective.form.n_intercepts
    unit = np.asarray(objective.scales.unit, float)
    if not again.converged or is_moving(found.params[:size], again.params[:size], unit).any():
        return False
    return not objective.total(moving_rows, found.params, again.params, unit)


def _not_converged(state: str, max_iter: int, objective: Objective[Data]) -> ConvergenceError:
    diverging = (
        "This kind of model may have no finite maximum, as when some rows are predicted perfectly: simplify it, "
        "centre the columns of a scale, or add a penalty. "
    )
    if objective.form.family.vanishing and objective.form.per_split:
        state += ". Some rows may have no extra variance or zeros, so that a term in formulas is infinite: leave it out"
    return ConvergenceError(
        f"The fit did not converge within max_iter={max_iter} steps: {state}. "
        f"{diverging * (not objective.form.has_limits)}Look for a far outlier, raise max_iter, try another start, "
        "or loosen tol."
    )
