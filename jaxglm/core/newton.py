"""Safeguarded Newton iteration, written once for NumPy and for traced JAX.

It expects standardised columns, so that a unit change in any parameter is a moderate one. Parameters
outside `free` keep their starting values: padding, aliased columns and an absent intercept.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from jaxglm.core.backend import Array, Scalar, choose, namespace, while_loop
from jaxglm.core.derivatives import Derivatives
from jaxglm.core.information import among, inverse_among, plus_diagonal, solve_positive
from jaxglm.core.lasso import lasso_step
from jaxglm.core.solution import Solution, Status

MAX_ITER = 100


class Scales(NamedTuple):
    """The sizes that the safeguards and the tolerance follow, so that no unit of the data matters."""

    unit: Scalar  # of a moderate change in a parameter
    information: Scalar  # roughly that of all the rows about one parameter
    eps: float  # of the rows, whose precision may be less than that of the parameters


class _State(NamedTuple):
    params: Array  # the best point so far
    at: Derivatives  # the derivatives there
    step: Array  # the next trial is params + step
    gain: Array  # what that promises, to first order
    correction: Any  # what secants have added to an inexact information; None for an exact one
    decrement: Array
    remainder: Array  # what is held against the tolerance
    concave: Array
    steps: Array


def default_tolerance(information: Scalar, eps: float, inexact: bool = False) -> Scalar:
    """The decrement at which to stop. The step that it measures is still taken, which squares the error if exact."""
    xp = namespace(information)
    return xp.maximum(xp.minimum(1e-8 * information**0.5, 2e-7 if inexact else 1e-5), 100 * eps * information**0.5)


def maximise(
    evaluate: Callable[[Array], Derivatives],
    start: Array,
    free: Array,
    tol: Scalar,
    max_iter: Array | int,
    scales: Scales,
    *,
    lasso: Array | None = None,
    inexact: bool = False,
) -> Solution:
    """Take Newton steps from `start` until one is at most `tol` standard errors long.

    The step solves `information @ step = score`, and its length in standard errors, the decrement, is the root of
    `score @ step`. A step that does not raise the likelihood is halved.

    Args:
        lasso: The weights of a penalty on the absolute parameters, which `evaluate` leaves out.
        inexact: The information is only close to minus the Hessian, so secants correct it.
    """
    xp, unit = namespace(start), scales.unit
    zero, infinity = xp.zeros_like(start), xp.asarray(xp.inf, start.dtype)

    def unfinished(state: _State) -> Array:
        stuck = (state.steps > 0) & ~(xp.abs(state.params + state.step - state.params) > 0).any()
        unsolved = lasso is not None and ~state.concave
        return ((state.remainder > tol * unit) | unsolved) & (state.steps < max_iter) & ~stuck

    def iterate(state: _State) -> _State:
        return _advance(state, _restricted(evaluate(state.params + state.step), free), lasso, scales)

    nothing = Derivatives(-infinity, zero, xp.diag(zero))
    correction = xp.diag(zero) if inexact else None
    state = _State(
        start, nothing, zero, zero[0], correction, infinity, infinity, xp.asarray(False), xp.asarray(0, xp.int32)
    )
    state = while_loop(xp, unfinished, iterate, state)
    converged = (state.remainder <= tol * unit) & state.concave
    params = xp.where(converged, state.params + state.step, state.params)
    return Solution(
        params=params,
        cov=inverse_among(state.at.information, free if lasso is None else free & ((lasso == 0) | (params != 0))),
        loglik=state.at.loglik + xp.where(converged, state.decrement**2 / 2, 0),
        status=status_of(converged),
        steps=state.steps,
        decrement=state.decrement / unit,
    )


def full_step(at: Derivatives, params: Array, free: Array, tol: Scalar) -> Solution:
    """One step without safeguards, for a point that should be at the maximum already."""
    xp, at = namespace(params), _restricted(at, free)
    cov = inverse_among(at.information, free)
    step = cov @ at.score
    decrement = xp.sqrt((at.score * step).sum())
    status = status_of((decrement <= tol) & xp.isfinite(at.loglik))
    return Solution(params + step, cov, at.loglik + decrement**2 / 2, status, xp.asarray(1, xp.int32), decrement)


def status_of(converged: Array | bool) -> Array:
    xp = namespace(converged)
    return xp.where(converged, Status.OK, Status.NOT_CONVERGED).astype(xp.int32)


def is_progress(before: Scalar, after: Scalar, gain: Scalar, eps: float, flatter: Array | bool) -> Any:
    """Whether to keep a step that promised to raise the value by `gain`.

    Close to the maximum the rise is rounding noise, so it is also enough that the slope has become `flatter`.
    """
    return (after >= before + 1e-3 * gain - 64 * eps * abs(after)) | flatter


def _restricted(at: Derivatives, free: Array) -> Derivatives:
    """Derivatives under which only the `free` parameters move."""
    return Derivatives(at.loglik, namespace(at.score).where(free, at.score, 0), among(at.information, free))


def _advance(state: _State, trial: Derivatives, lasso: Array | None, scales: Scales) -> _State:
    """Move to the trial point and aim a new step, or stay and halve the old one."""
    xp, unit = namespace(state.params), scales.unit
    params, correction, eps = state.params + state.step, state.correction, scales.eps
    finite = xp.isfinite(trial.loglik) & xp.isfinite(trial.score).all() & xp.isfinite(trial.information).all()
    if correction is not None:
        correction = _secant_correction(state, trial, unit)
        trial = trial._replace(information=trial.information + correction)
    # Where the likelihood is nearly flat, a full step would need dozens of halvings to come back.
    longest = 4 * (unit + xp.abs(params).max())
    if lasso is None:
        step, decrement, concave = _ascent(trial, finite, longest)
        gain = (trial.score * step).sum()
    else:
        step, gain, decrement, concave = lasso_step(trial, params, lasso)
        share = longest / xp.maximum(xp.abs(step).max(), longest)
        step, gain = share * step, share * gain
        trial = trial._replace(loglik=trial.loglik - (lasso * xp.abs(params)).sum())

    # What rounding the parameters alone does to the decrement.
    noise = eps * xp.sqrt((xp.abs(xp.diagonal(trial.information)) * params**2).sum())
    close = xp.maximum(1e-2 * unit * xp.minimum(1, scales.information**0.5), 10 * noise / eps**0.5)
    flatter = (state.decrement < close) & (decrement < state.decrement) & concave
    improved = is_progress(state.at.loglik, trial.loglik, state.gain, eps, flatter)

    # An inexact step leaves a share of its length, about that of the step before.
    rate = xp.where(state.decrement < unit, decrement / state.decrement, 1)
    remainder = decrement if correction is None else decrement * xp.clip(5 * rate, 1e-3, 1)
    remainder = xp.where(decrement <= 8 * noise, 0, remainder)

    moved = _State(params, trial, step, gain, correction, decrement, remainder, concave, state.steps + 1)
    stayed = state._replace(step=state.step / 2, gain=state.gain / 2, steps=state.steps + 1)
    return choose(finite & improved & xp.isfinite(decrement), moved, stayed)


def _secant_correction(state: _State, trial: Derivatives, unit: Scalar) -> Array:
    """BFGS: what to add to the information so that it explains the last fall in the score. A long step says little."""
    xp, step, fall = namespace(state.step), state.step, state.at.score - trial.score
    expected = (trial.information + state.correction) @ step
    seen, assumed = (step * fall).sum(), (step * expected).sum()
    usable = (seen > 0.05 * assumed) & (assumed > 0) & (xp.abs(step).max() < 0.5 * unit)
    seen, assumed = xp.where(usable, seen, 1), xp.where(usable, assumed, 1)
    return xp.where(usable, state.correction + xp.outer(fall, fall / seen) - xp.outer(expected, expected / assumed), 0)


class _Attempt(NamedTuple):
    step: Array
    decrement: Array
    ridge: Array  # in proportion to each parameter's curvature
    damping: Array  # the same for all parameters
    usable: Array


def _ascent(at: Derivatives, finite: Array, longest: Array) -> tuple[Array, Array, Array]:
    """A step of at most `longest`, the decrement, and whether the likelihood is concave here.

    Where it is not, a ridge is added until it is. A step that is too long is damped as Levenberg did. That holds back
    just the flat directions, where to shorten the whole step would stall the others too.
    """
    xp = namespace(at.score)
    curvature = xp.abs(xp.diagonal(at.information))
    curvature = curvature + 1e-8 * (curvature.max() + xp.abs(at.score).max()) + 1e-30

    def retry(last: _Attempt) -> _Attempt:
        step = solve_positive(plus_diagonal(at.information, last.ridge * curvature + last.damping), at.score)
        solved, damped = xp.isfinite(step).all(), last.damping > 0
        too_long = solved & ~damped & (xp.abs(step).max() > longest)
        return _Attempt(
            step,
            xp.where(damped, last.decrement, xp.sqrt(xp.abs((at.score * step).sum()))),
            xp.where(solved, last.ridge, xp.maximum(10 * last.ridge, 1e-4)),
            xp.where(too_long, xp.abs(at.score).max() / longest + xp.finfo(step.dtype).tiny, last.damping),
            solved & ~too_long,
        )

    zero = xp.zeros((), at.score.dtype)
    first = _Attempt(xp.full_like(at.score, xp.nan), zero + xp.nan, zero, zero, xp.asarray(False))
    found = while_loop(xp, lambda last: finite & ~last.usable & (last.ridge < 1e12), retry, first)
    # No decrement is less than that of one parameter alone, but with a nearly singular information its sum can cancel.
    alone = (xp.abs(at.score) / xp.sqrt(curvature)).max()
    return found.step, xp.maximum(found.decrement, alone), found.ridge == 0


class _Secants(NamedTuple):
    params: Array
    score: Array
    step: Array
    cov: Array
    decrement: Array
    steps: Array
    going: Array


def quasi_newton_start(
    score: Callable[[Array], Array], start: Array, cov: Array, tol: Scalar, max_steps: int, worst_rate: float
) -> Array:
    """Get near the maximum on scores alone, with the inverse information `cov` of a similar problem.

    Stops when the next decrement should be under `tol`, or when one is over `worst_rate` times the last.
    The result proves nothing: it is a start for `maximise`.
    """
    xp = namespace(start)

    def iterate(state: _Secants) -> _Secants:
        params = state.params + state.step
        gradient = score(params)
        cov = _secant_update(state.cov, state.step, state.score - gradient)
        step = cov @ gradient
        decrement = xp.sqrt((gradient * step).sum())
        rate = xp.where(state.steps == 0, 1, decrement / state.decrement)
        going = (decrement * rate > tol) & ((rate < worst_rate) | (state.steps == 0))
        moved = _Secants(params, gradient, step, cov, decrement, state.steps + 1, going)
        return choose(
            decrement < max(worst_rate, 1) * state.decrement, moved, state._replace(step=zero, going=xp.asarray(False))
        )

    zero = xp.zeros_like(start)
    state = _Secants(start, zero, zero, cov, xp.asarray(xp.inf, start.dtype), xp.asarray(0, xp.int32), xp.asarray(True))
    state = while_loop(xp, lambda state: state.going & (state.steps < max_steps), iterate, state)
    return state.params + state.step


def _secant_update(cov: Array, step: Array, fall: Array) -> Array:
    """BFGS: make `cov` agree with the `fall` in the score over `step`."""
    xp = namespace(step)
    curvature = (step * fall).sum()
    weight = xp.where(curvature > 0, 1 / xp.where(curvature > 0, curvature, 1), 0)
    expected = cov @ fall
    half = xp.outer(step, weight * ((1 + weight * (fall * expected).sum()) / 2 * step - expected))
    return cov + half + half.T
