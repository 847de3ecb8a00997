"""The Newton step under a penalty on absolute values, for NumPy and traced JAX alike."""

from typing import NamedTuple

from jaxglm.core.backend import Array, choose, namespace, while_loop
from jaxglm.core.derivatives import Derivatives
from jaxglm.core.information import solve_among

_SPARE_ROUNDS = 100
# Makes the quadratic model strictly concave where columns repeat. It changes the steps, but not where they end.
_DAMPING = 1e-9
_N_FRACTIONS = 24


class _Round(NamedTuple):
    point: Array
    signs: Array  # of the parameters that may move
    solved: Array
    rounds: Array


def lasso_step(at: Derivatives, params: Array, lasso: Array) -> tuple[Array, Array, Array, Array]:
    """The step to the maximum of the penalised quadratic model, its gain, its length, and whether it was reached.

    An active-set method. Each round solves for the parameters that have a sign, and goes as far as pays, stopping
    any of them at exactly zero. Once none needs stopping, the zeros that pull hardest are given a sign.
    """
    xp, dtype = namespace(params), params.dtype
    information = _made_positive(at.information)
    fractions = xp.asarray([0.5**power for power in range(_N_FRACTIONS)], dtype)
    rounding = 1e3 * float(xp.finfo(dtype).eps) * (xp.abs(at.score) + lasso)

    def slope_at(point: Array) -> Array:
        return at.score - information @ (point - params)

    def with_entrants(point: Array) -> Array:
        slope = slope_at(point)
        excess = xp.where((point == 0) & (lasso > 0), xp.abs(slope) - lasso - rounding, 0)
        return xp.sign(xp.where(excess > excess.max() / 4, slope, point))

    def improve(state: _Round) -> _Round:
        point, signs = state.point, state.signs
        pull = slope_at(point) - lasso * signs
        step = solve_among(information, pull, (signs != 0) | (lasso == 0))
        turns = (lasso > 0) & ((point + step) * signs < 0)
        backwards = turns & (point == 0)

        reach = xp.where(turns, -point / xp.where(turns, step, 1), 1)
        lengths = xp.concatenate([fractions, reach.min()[None]])[:, None]
        trials = xp.where(turns[None] & (lengths >= reach[None]), 0, point[None] + lengths * step[None])
        moves = trials - point[None]
        best = trials[(moves * (pull[None] - moves @ information / 2)).sum(axis=1).argmax()]

        wider = with_entrants(point + step)
        arrived = _Round(point + step, wider, (wider == xp.sign(point + step)).all(), state.rounds + 1)
        stopped = _Round(best, xp.sign(best), xp.asarray(False), state.rounds + 1)
        barred = stopped._replace(point=point, signs=xp.where(backwards, 0, signs))
        return choose(backwards.any(), barred, choose(turns.any(), stopped, arrived))

    def unfinished(state: _Round) -> Array:
        return ~state.solved & (state.rounds < _SPARE_ROUNDS + len(params)) & xp.isfinite(state.point).all()

    first = _Round(params, with_entrants(params), xp.asarray(False), xp.asarray(0, xp.int32))
    point, _, solved, _ = while_loop(xp, unfinished, improve, first)
    step = point - params
    gain = (at.score * step - lasso * (xp.abs(point) - xp.abs(params))).sum()
    return step, gain, xp.sqrt(xp.abs(step @ information @ step)), solved


def _made_positive(information: Array) -> Array:
    """With as little damping as makes it positive definite. Cauchit and scale likelihoods can need a lot."""
    xp = namespace(information)
    curvature, everything = xp.abs(xp.diagonal(information)), xp.ones(len(information), bool)
    ridge = xp.diag(xp.where(curvature > 0, curvature, 1))

    def failed(size: Array) -> Array:
        return ~xp.isfinite(solve_among(information + size * ridge, curvature, everything)).all() & (size < 1e12)

    least = xp.asarray(max(_DAMPING, 100 * float(xp.finfo(information.dtype).eps)), information.dtype)
    return information + while_loop(xp, failed, lambda size: 10 * size, least) * ridge
