"""Optax solvers, which need only scores. They work in whitened coordinates, where the start's information is 1."""

from collections.abc import Callable
from functools import partial
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxglm.core import derivatives as exact
from jaxglm.core import newton
from jaxglm.core.layout import Layout, Rows
from jaxglm.core.solver import sum_over_tiles
from jaxglm.errors import ConvergenceError, DataError
from jaxglm.model.curvature import is_finite
from jaxglm.model.options import Options
from jaxglm.model.problem import Problem
from jaxglm.model.whitening import Whitening, whitening_of
from jaxglm.runtime.placement import compiled, precision_scope

# From this close, in standard errors, Newton's step takes over to prove the maximum and to give the covariance.
_NEAR = 1e-2
_MEMORY = 20
_MOST_WARM_STEPS = 60
_MOST_HALVINGS = 40
_LOOSEST = 1e-3
_ROUGH_DOWN_TO = 1e-2


def descend(problem: Problem, options: Options, start: np.ndarray | None) -> tuple[np.ndarray, bool]:
    """A point, and whether it is near the maximum."""
    path = _Path(problem, start)
    found = path.follow(options, _NEAR)
    return found.params, bool(found.converged)


def rough_descent(problem: Problem, tol: float) -> np.ndarray:
    """A start for Newton's step, which is within `tol` if all goes well."""
    options = Options(problem.layout.family, max_iter=_MOST_WARM_STEPS)
    try:
        return _Path(problem, None, rough=True).follow(options, tol / 2).params
    except ValueError:  # a far outlier overflows float32, and Newton's step can do without this
        return problem.start()


def wide_maximum(problem: Problem, options: Options, start: np.ndarray | None) -> newton.Maximum:
    """For a problem whose Hessian is too large to form. It has no `cov`."""
    path = _Path(problem, start, rough=True)
    tightest = float(newton.default_tolerance(problem.total_weight, problem.dtype, inexact=True))
    state = "The likelihood is flat in some direction"
    for tol in dict.fromkeys([min(options.tol or tightest, max(_LOOSEST, tightest)), tightest]):
        found = path.follow(options, tol)
        if not found.converged:
            state = f"The solver stopped after {found.steps} steps"
            break
        if problem.shrinkage is not None or is_finite(path.single, path.whitening, found, path.score_length):
            return found
    raise ConvergenceError(
        f"{state}. With {len(problem.free):,} parameters the data are probably separated, so that no maximum "
        "exists. Add a ridge penalty, jg.ElasticNet(alpha, 0), or raise max_iter."
    )


class _Path:
    """The loss is minus the penalised log-likelihood per unit of weight, as a function of the whitened move.

    While `rough` it is computed in float32, which doubles the speed of large matrix products.
    """

    def __init__(self, problem: Problem, start: np.ndarray | None, rough: bool = False) -> None:
        self.problem, self.start = problem, problem.start() if start is None else start
        self.single = problem.with_rows(matrix=problem.matrix.in_single_precision()) if rough else problem
        self.whitening, self.move = whitening_of(self.single), np.zeros(len(self.start))
        self.ridge = np.zeros(len(self.start)) if problem.shrinkage is None else problem.shrinkage.ridge
        self.weight, self.unit, self.rough = problem.total_weight, problem.unit, rough and problem.layout.has_limits
        self.score_length = np.inf  # whitened, where `follow` last stopped

    def params_at(self, move: np.ndarray) -> np.ndarray:
        return self.start + self.unit * self.whitening.colour(move)

    def loss(self, move: np.ndarray) -> tuple[float, np.ndarray]:
        params = self.params_at(move)
        loglik, score = (self.single if self.rough else self.problem).value_and_score(params)
        value = (self.ridge @ params**2 / 2 - loglik / self.weight) / self.unit**2
        return value, self.whitening.whiten(self.ridge * params - score / self.weight) / self.unit

    def follow(self, options: Options, tol: float) -> newton.Maximum:
        value, gradient = self.loss(self.move)
        if not (np.isfinite(value) and np.isfinite(gradient).all()):
            raise DataError("The likelihood is zero or not finite at the starting values. Check start and the offset.")
        own = options.solver in (None, "lbfgs")
        with precision_scope():
            propose = _lbfgs(self.move) if own else self._optimiser(options.solver, self.move)
        steps, decrement = 0, np.inf
        while steps < options.most_steps(first_order=True):
            with precision_scope():
                step = propose(self.move, value, gradient)
            # L-BFGS knows the curvature; for any other optimiser the start's has to do.
            decrement = np.sqrt(self.weight * max(abs(gradient @ step) * own, gradient @ gradient))
            if not (decrement > tol or self.rough):
                break
            if self.rough and decrement < _ROUGH_DOWN_TO * max(1, np.sqrt(self.weight) / 300):
                self.rough, value = False, np.inf
            landed = self._backtrack(self.move, value, gradient, step, safeguarded=own)
            if landed is None:
                break
            self.move, value, gradient, steps = *landed, steps + 1
        loglik, self.score_length = -value * self.weight * self.unit**2, np.sqrt(self.weight * gradient @ gradient)
        return newton.Maximum(self.params_at(self.move), loglik, None, decrement, steps, decrement <= tol)

    def _backtrack(
        self, move: np.ndarray, value: float, gradient: np.ndarray, step: np.ndarray, safeguarded: bool
    ) -> Any:
        """Halve the step until the loss is finite and, if `safeguarded`, lower."""
        slack = 64 * np.finfo(np.float32 if self.rough else self.problem.dtype).eps * abs(value)
        for _ in range(_MOST_HALVINGS):
            trial, slope = self.loss(move + step)
            # Close to the minimum the change in the loss is rounding noise, so its slope decides.
            lower = trial <= value + 1e-4 * (gradient @ step) or (
                trial <= value + slack and slope @ step < -(gradient @ step)
            )
            if np.isfinite(trial) and np.isfinite(slope).all() and (lower or not safeguarded):
                return move + step, trial, slope
            step = step / 2
        return None

    def _optimiser(self, optimiser: Any, move: np.ndarray) -> Callable[..., np.ndarray]:
        """A line search must be able to trace the loss, so it gets all the tiles as one array."""
        import optax

        problem, optimiser = self.problem, optax.with_extra_args_support(optimiser)
        used = [
            jax.tree.map(itemgetter(slice(len(tiles))), block)
            for block, tiles in zip(problem.blocks, problem.matrix.tiling.blocks, strict=True)
        ]
        tiles = jax.tree.map(lambda *parts: jnp.concatenate(problem.placement.put(parts)), *used)

        @jax.jit
        def update(state: Any, move: Any, value: Any, gradient: Any, tiles: Rows, whitening: Whitening) -> Any:
            def loss(move: Any) -> Any:
                params = self.start + self.unit * whitening.colour(move)
                loglik = _traced_loglik(problem.layout, problem.untied(params), tiles)
                return (self.ridge @ params**2 / 2 - loglik / self.weight) / self.unit**2

            return optimiser.update(gradient, state, move, value=value, grad=gradient, value_fn=loss)

        return _stateful(
            lambda *arguments: update(*arguments, tiles, self.whitening), optimiser.init(jnp.asarray(move))
        )


def _traced_loglik(layout: Layout, params: jax.Array, tiles: Rows) -> jax.Array:
    padded = jnp.pad(params, (0, layout.n_params(tiles.X.shape[1]) - len(params))).astype(tiles.X.dtype)
    total = partial(sum_over_tiles, partial(exact.value_and_score, layout), tiles, len(tiles.y))
    loglik, score = total(jax.lax.stop_gradient(padded))
    # The value, with the assembled score as its gradient.
    return (loglik + score @ (padded - jax.lax.stop_gradient(padded))).astype(params.dtype)


def _lbfgs(move: np.ndarray) -> Callable[..., np.ndarray]:
    return _stateful(compiled(_lbfgs_update), _directions().init(jnp.asarray(move)))


def _directions() -> Any:
    import optax

    return optax.scale_by_lbfgs(_MEMORY)


def _lbfgs_update(state: Any, move: Any, _: Any, gradient: Any) -> tuple[Any, Any]:
    direction, state = _directions().update(gradient, state, move)
    return -direction, state


def _stateful(update: Callable[..., tuple[Any, Any]], state: Any) -> Callable[..., np.ndarray]:
    def propose(*arguments: Any) -> np.ndarray:
        nonlocal state
        step, state = update(state, *arguments)
        return np.asarray(step, np.float64)

    return propose
