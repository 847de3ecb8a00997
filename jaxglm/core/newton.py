"""Safeguarded Newton iteration, written once for NumPy and for traced JAX.

It expects standardised columns, so that a unit change in any parameter is a moderate one. Parameters
outside `free` keep their starting values: padding, aliased columns and an absent intercept.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxglm.core.backend import choose, inverse_positive, namespace, plus_diagonal, solve_positive, while_loop
from jaxglm.core.derivatives import Derivatives
from jaxglm.core.lasso import lasso_step

MAX_ITER = 100


class Maximum(NamedTuple):
    params: Any
    loglik: Any
    cov: Any  # the inverse information; zero outside `free`
    decrement: Any  # the length of the last step, in standard errors
    steps: Any  # evaluations of the derivatives
    converged: Any


class _State(NamedTuple):
    params: Any  # the best point so far
    at: Derivatives  # the derivatives there
    step: Any  # the next trial is params + step
    gain: Any  # what that promises, to first order
    correction: Any  # what secants have added to an inexact information
    decrement: Any
    remainder: Any  # what is held against the tolerance
    concave: Any
    steps: Any


def default_tolerance(total_weight: Any, dtype: Any, inexact: bool = False) -> Any:
    """The decrement at which to stop. The step that it measures is still taken, which squares the error if exact."""
    xp = namespace(total_weight)
    rounding = 100 * float(xp.finfo(dtype).eps) * xp.sqrt(total_weight)
    return xp.maximum(xp.minimum(1e-8 * xp.sqrt(total_weight), 2e-7 if inexact else 1e-5), rounding)


def maximise(
    evaluate: Callable[[Any], Derivatives],
    start: Any,
    free: Any,
    tol: Any,
    max_iter: Any,
    *,
    lasso: Any = None,
    inexact: bool = False,
    unit: Any = 1,
) -> Maximum:
    """Take Newton steps from `start` until one is at most `tol` standard errors long.

    Args:
        lasso: The weights of a penalty on the absolute parameters, which `evaluate` leaves out.
        inexact: The information is only close to minus the Hessian, so secants correct it.
        unit: The size of a moderate change in a parameter.
    """
    xp = namespace(start)
    zero, infinity = xp.zeros_like(start), xp.asarray(xp.inf, start.dtype)

    def unfinished(state: _State) -> Any:
        stuck = (state.steps > 0) & ~(xp.abs(state.params + state.step - state.params) > 0).any()
        unsolved = lasso is not None and ~state.concave
        return ((state.remainder > tol * unit) | unsolved) & (state.steps < max_iter) & ~stuck

    def iterate(state: _State) -> _State:
        return _advance(state, pinned(evaluate(state.params + state.step), free), lasso, unit)

    nothing = Derivatives(-infinity, zero, xp.diag(zero))
    correction = xp.diag(zero) if inexact else None
    state = _State(
        start, nothing, zero, zero[0], correction, infinity, infinity, xp.asarray(False), xp.asarray(0, xp.int32)
    )
    state = while_loop(xp, unfinished, iterate, state)
    converged = (state.remainder <= tol * unit) & state.concave
    params = xp.where(converged, state.params + state.step, state.params)
    return Maximum(
        params=params,
        loglik=state.at.loglik + xp.where(converged, state.decrement**2 / 2, 0),
        cov=inverse_among(state.at.information, free if lasso is None else free & ((lasso == 0) | (params != 0))),
        decrement=state.decrement / unit,
        steps=state.steps,
        converged=converged,
    )


def full_step(at: Derivatives, params: Any, free: Any, tol: Any) -> Maximum:
    """One step without safeguards, for a point that should be at the maximum already."""
    xp, at = namespace(params), pinned(at, free)
    cov = inverse_among(at.information, free)
    step = cov @ at.score
    decrement = xp.sqrt((at.score * step).sum())
    return Maximum(
        params + step, at.loglik + decrement**2 / 2, cov, decrement, 1, (decrement <= tol) & xp.isfinite(at.loglik)
    )


def pinned(at: Derivatives, free: Any) -> Derivatives:
    """Derivatives under which only the `free` parameters move."""
    return Derivatives(at.loglik, namespace(at.score).where(free, at.score, 0), among(at.information, free))


def among(information: Any, free: Any) -> Any:
    xp = namespace(information)
    if _is_all(free):
        return information
    return xp.where(free[:, None] & free[None], information, xp.eye(len(free), dtype=information.dtype))


def inverse_among(information: Any, free: Any) -> Any:
    """Zero outside `free`, and NaN unless positive definite within."""
    inverse = inverse_positive(among(information, free))
    return inverse if _is_all(free) else namespace(inverse).where(free[:, None] & free[None], inverse, 0)


def _is_all(free: Any) -> bool:
    """Known only on the host, where it saves passes over a large matrix."""
    return isinstance(free, np.ndarray) and bool(free.all())


def _advance(state: _State, trial: Derivatives, lasso: Any, unit: Any) -> _State:
    """Move to the trial point and aim a new step, or stay and halve the old one."""
    xp = namespace(state.params)
    params, correction = state.params + state.step, state.correction
    finite = xp.isfinite(trial.loglik) & xp.isfinite(trial.score).all() & xp.isfinite(trial.information).all()
    if correction is not None:
        correction = _secant_correction(state, trial, unit)
        trial = trial._replace(information=trial.information + correction)
    if lasso is None:
        step, concave = _ascent(trial, finite)
        gain = (trial.score * step).sum()
        decrement = xp.sqrt(xp.abs(gain))
    else:
        step, gain, decrement, concave = lasso_step(trial, params, lasso)
        trial = trial._replace(loglik=trial.loglik - (lasso * xp.abs(params)).sum())

    slack = 64 * float(xp.finfo(params.dtype).eps) * xp.abs(trial.loglik)
    gained = trial.loglik >= state.at.loglik + 1e-3 * state.gain - slack
    # Close to the maximum the gain is rounding noise, so the score decides.
    improved = gained | ((state.decrement < 1e-2 * unit) & (decrement < state.decrement) & concave)
    # Where the likelihood is nearly flat, a full step would need dozens of halvings to come back.
    longest = 4 * (unit + xp.abs(params).max())
    share = longest / xp.maximum(xp.abs(step).max(), longest)

    # An inexact step leaves a share of its length, about that of the step before.
    rate = xp.where(state.decrement < unit, decrement / state.decrement, 1)
    remainder = decrement if correction is None else decrement * xp.clip(5 * rate, 1e-3, 1)

    moved = _State(
        params, trial, share * step, share * gain, correction, decrement, remainder, concave, state.steps + 1
    )
    stayed = state._replace(step=state.step / 2, gain=state.gain / 2, steps=state.steps + 1)
    return choose(finite & improved & xp.isfinite(decrement), moved, stayed)


def _secant_correction(state: _State, trial: Derivatives, unit: Any) -> Any:
    """BFGS: what to add to the information so that it explains the last fall in the score. A long step says little."""
    xp, step, fall = namespace(state.step), state.step, state.at.score - trial.score
    expected = (trial.information + state.correction) @ step
    seen, assumed = (step * fall).sum(), (step * expected).sum()
    usable = (seen > 0.05 * assumed) & (assumed > 0) & (xp.abs(step).max() < 0.5 * unit)
    seen, assumed = xp.where(usable, seen, 1), xp.where(usable, assumed, 1)
    return xp.where(usable, state.correction + xp.outer(fall, fall / seen) - xp.outer(expected, expected / assumed), 0)


def _ascent(at: Derivatives, finite: Any) -> tuple[Any, Any]:
    """The Newton step, and whether it needed no ridge. Cauchit likelihoods are not concave everywhere."""
    xp = namespace(at.score)
    curvature = xp.abs(xp.diagonal(at.information))
    ridge = curvature + 1e-8 * (curvature.max() + xp.abs(at.score).max()) + 1e-30

    def failed(attempt: tuple[Any, Any]) -> Any:
        return finite & ~xp.isfinite(attempt[0]).all() & (attempt[1] < 1e12)

    def retry(attempt: tuple[Any, Any]) -> tuple[Any, Any]:
        return solve_positive(plus_diagonal(at.information, attempt[1] * ridge), at.score), xp.maximum(
            10 * attempt[1], 1e-4
        )

    step, next_size = while_loop(xp, failed, retry, (xp.full_like(at.score, xp.nan), xp.zeros((), at.score.dtype)))
    return step, next_size <= 1e-4


class _Approach(NamedTuple):
    params: Any
    score: Any
    step: Any
    cov: Any
    decrement: Any
    steps: Any
    going: Any


def approach(score: Callable[[Any], Any], start: Any, cov: Any, tol: Any, max_steps: Any, worst_rate: float) -> Any:
    """Get near the maximum on scores alone, with the inverse information `cov` of a similar problem.

    Stops when the next decrement should be under `tol`, or when one is over `worst_rate` times the last.
    The result proves nothing: it is a start for `maximise`.
    """
    xp = namespace(start)

    def iterate(state: _Approach) -> _Approach:
        params = state.params + state.step
        gradient = score(params)
        cov = _secant_update(state.cov, state.step, state.score - gradient)
        step = cov @ gradient
        decrement = xp.sqrt((gradient * step).sum())
        rate = xp.where(state.steps == 0, 1, decrement / state.decrement)
        going = (decrement * rate > tol) & ((rate < worst_rate) | (state.steps == 0))
        moved = _Approach(params, gradient, step, cov, decrement, state.steps + 1, going)
        return choose(
            decrement < max(worst_rate, 1) * state.decrement, moved, state._replace(step=zero, going=xp.asarray(False))
        )

    zero = xp.zeros_like(start)
    state = _Approach(
        start, zero, zero, cov, xp.asarray(xp.inf, start.dtype), xp.asarray(0, xp.int32), xp.asarray(True)
    )
    state = while_loop(xp, lambda state: state.going & (state.steps < max_steps), iterate, state)
    return state.params + state.step


def _secant_update(cov: Any, step: Any, fall: Any) -> Any:
    """BFGS: make `cov` agree with the `fall` in the score over `step`."""
    xp = namespace(step)
    curvature = (step * fall).sum()
    weight = xp.where(curvature > 0, 1 / xp.where(curvature > 0, curvature, 1), 0)
    expected = cov @ fall
    half = xp.outer(step, weight * ((1 + weight * (fall * expected).sum()) / 2 * step - expected))
    return cov + half + half.T
