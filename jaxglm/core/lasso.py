"""The Newton step under a penalty on absolute values, for NumPy and traced JAX alike."""

from typing import Any, NamedTuple

from jaxglm.core.backend import namespace, solve_among, while_loop
from jaxglm.core.derivatives import Derivatives

_MOST_ROUNDS = 200
# Makes the quadratic model strictly concave where columns repeat. It changes the steps, but not where they end.
_DAMPING = 1e-9
_N_FRACTIONS = 24


class _Round(NamedTuple):
    point: Any
    solved: Any
    rounds: Any


def lasso_step(at: Derivatives, params: Any, lasso: Any) -> tuple[Any, Any, Any, Any]:
    """The step to the maximum of the penalised quadratic model, its gain, its length, and whether it was reached.

    Each round solves for the parameters that are not zero, and for the zeros that pull hardest. It then goes
    as far as pays, stopping any parameter at zero, so zeros are exact.
    """
    xp, dtype = namespace(params), params.dtype
    information = _made_positive(at.information)
    fractions = xp.asarray([0.5**power for power in range(_N_FRACTIONS)], dtype)
    rounding = 1e3 * float(xp.finfo(dtype).eps) * (xp.abs(at.score) + lasso)

    def pulls(point: Any) -> tuple[Any, Any]:
        slope = at.score - information @ (point - params)
        return slope, xp.where(point == 0, xp.abs(slope) - lasso - rounding, 0)

    def improve(state: _Round) -> _Round:
        point = state.point
        slope, excess = pulls(point)
        signs = xp.sign(xp.where(point == 0, slope, point))
        moving = (point != 0) | (lasso == 0) | (excess > excess.max().clip(0) / 4)
        step = solve_among(information, slope - lasso * signs, moving)

        turns = (lasso > 0) & ((point + step) * signs < 0)
        reach = xp.where(turns & (point != 0), -point / xp.where(turns, step, 1), 1)
        lengths = xp.concatenate([fractions, reach.min()[None]])[:, None]
        trials = xp.where(turns[None] & ((point == 0)[None] | (lengths >= reach[None])), 0, point + lengths * step)
        moves = trials - point[None]
        gains = (moves * ((slope - lasso * signs)[None] - moves @ information / 2)).sum(axis=1)
        best = xp.where(turns.any(), trials[gains.argmax()], point + step)
        return _Round(best, ~turns.any() & (pulls(best)[1] <= 0).all(), state.rounds + 1)

    def unfinished(state: _Round) -> Any:
        return ~state.solved & (state.rounds < _MOST_ROUNDS) & xp.isfinite(state.point).all()

    point, solved, _ = while_loop(xp, unfinished, improve, _Round(params, xp.asarray(False), xp.asarray(0, xp.int32)))
    step = point - params
    gain = (at.score * step - lasso * (xp.abs(point) - xp.abs(params))).sum()
    return step, gain, xp.sqrt(xp.abs(step @ information @ step)), solved


def _made_positive(information: Any) -> Any:
    """With as little damping as makes it positive definite. Cauchit and scale likelihoods can need a lot."""
    xp = namespace(information)
    curvature, everything = xp.abs(xp.diagonal(information)), xp.ones(len(information), bool)
    ridge = xp.diag(curvature + 1e-6 * curvature.max())

    def failed(size: Any) -> Any:
        return ~xp.isfinite(solve_among(information + size * ridge, curvature, everything)).all() & (size < 1e6)

    least = xp.asarray(max(_DAMPING, 100 * float(xp.finfo(information.dtype).eps)), information.dtype)
    return information + while_loop(xp, failed, lambda size: 10 * size, least) * ridge
