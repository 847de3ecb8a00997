"""Optax solvers, which need only scores. They work in whitened coordinates, where the start's information is 1."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxglm.core import derivatives as exact
from jaxglm.core import newton
from jaxglm.core.backend import Array, targeting
from jaxglm.core.form import ModelForm
from jaxglm.core.objective import Objective
from jaxglm.core.rows import Rows, sum_over_tiles
from jaxglm.core.solution import Solution
from jaxglm.engine.data import TiledData
from jaxglm.engine.options import Options
from jaxglm.engine.placement import precision_scope, put
from jaxglm.engine.programs import compiled
from jaxglm.engine.separation.curvature import is_finite
from jaxglm.engine.whitening import Whitening, whitening_of
from jaxglm.errors import ConvergenceError, DataError

# From this close, in standard errors, Newton's step takes over to prove the maximum and to give the covariance.
_NEAR = 1e-2
_MEMORY = 20
_MOST_WARM_STEPS = 60
_MOST_HALVINGS = 40
_LOOSEST = 1e-3
_ROUGH_DOWN_TO = 1e-2


def descend(objective: Objective[TiledData], options: Options, start: np.ndarray | None) -> tuple[np.ndarray, bool]:
    """A point, and whether it is near the maximum."""
    path = _Path(objective, start)
    found = path.follow(options, _NEAR)
    return np.asarray(found.params), bool(found.converged)


def rough_descent(objective: Objective[TiledData], tol: float) -> np.ndarray:
    """A start for Newton's step, which is within `tol` if all goes well."""
    options = Options(objective.form.family, max_iter=_MOST_WARM_STEPS)
    try:
        return np.asarray(_Path(objective, None, rough=True).follow(options, tol / 2).params)
    except ValueError:  # a far outlier overflows float32, and Newton's step can do without this
        return objective.start()


def wide_maximum(objective: Objective[TiledData], options: Options, start: np.ndarray | None) -> Solution:
    """For a model whose Hessian is too large to form. It has no `cov`."""
    path = _Path(objective, start, rough=True)
    tightest = float(newton.default_tolerance(objective.scales.information, objective.eps, inexact=True))
    state = "The likelihood is flat in some direction"
    for tol in dict.fromkeys([min(options.tol or tightest, max(_LOOSEST, tightest)), tightest]):
        found = path.follow(options, tol)
        if not found.converged:
            state = f"The solver stopped after {found.steps} steps"
            break
        if objective.spec.shrinkage is not None or is_finite(path.single, path.whitening, found, path.score_length):
            return found
    raise ConvergenceError(
        f"{state}. With {len(objective.spec.free):,} parameters the data are probably separated, so that no maximum "
        "exists. Add a ridge penalty, jg.ElasticNet(alpha, 0), or raise max_iter."
    )


class _Path:
    """The loss is minus the penalised log-likelihood per unit of weight, as a function of the whitened move.

    While `rough` it is computed in float32, which doubles the speed of large matrix products.
    """

    def __init__(self, objective: Objective[TiledData], start: np.ndarray | None, rough: bool = False) -> None:
        self.objective, self.start = objective, objective.start() if start is None else start
        data, shrinkage = objective.data, objective.spec.shrinkage
        self.single = (
            replace(objective, data=replace(data, matrix=data.matrix.in_single_precision())) if rough else objective
        )
        self.whitening, self.move = whitening_of(self.single), np.zeros(len(self.start))
        self.ridge = np.zeros(len(self.start)) if shrinkage is None else np.asarray(shrinkage.ridge)
        self.weight, self.unit, self.rough = (
            objective.total_weight,
            objective.scales.unit,
            rough and objective.form.has_limits,
        )
        self.score_length = np.inf  # whitened, where `follow` last stopped

    def params_at(self, move: np.ndarray) -> np.ndarray:
        return self.start + self.unit * self.whitening.unwhiten(move)

    def loss(self, move: np.ndarray) -> tuple[float, np.ndarray]:
        params = self.params_at(move)
        loglik, score = (self.single if self.rough else self.objective).value_and_score(params)
        value = (self.ridge @ params**2 / 2 - loglik / self.weight) / self.unit**2
        return value, self.whitening.whiten(self.ridge * params - score / self.weight) / self.unit

    def follow(self, options: Options, tol: float) -> Solution:
        value, gradient = self.loss(self.move)
        if not (np.isfinite(value) and np.isfinite(gradient).all()):
            raise DataError("The likelihood is zero or not finite at the starting values. Check start and the offset.")
        own = options.solver in (None, "lbfgs")
        with precision_scope():
            propose = (
                _lbfgs(self.move, self.objective.data.placement.devices[0])
                if own
                else self._optimiser(options.solver, self.move)
            )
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
            landed = self._backtrack(value, gradient, step, safeguarded=own)
            if landed is None:
                break
            self.move, value, gradient, steps = *landed, steps + 1
        loglik, self.score_length = -value * self.weight * self.unit**2, np.sqrt(self.weight * gradient @ gradient)
        return Solution(self.params_at(self.move), None, loglik, newton.status_of(decrement <= tol), steps, decrement)  # pyright: ignore[reportArgumentType]

    def _backtrack(
        self, value: float, gradient: np.ndarray, step: np.ndarray, safeguarded: bool
    ) -> tuple[np.ndarray, float, np.ndarray] | None:
        """Halve the step until the loss is finite and, if `safeguarded`, lower."""
        eps = self.single.eps if self.rough else self.objective.eps
        for _ in range(_MOST_HALVINGS):
            trial, slope = self.loss(self.move + step)
            lower = newton.is_progress(-value, -trial, -gradient @ step, eps, flatter=False)
            if np.isfinite(trial) and np.isfinite(slope).all() and (lower or not safeguarded):
                return self.move + step, trial, slope
            step = step / 2
        return None

    def _optimiser(self, optimiser: Any, move: np.ndarray) -> Callable[..., np.ndarray]:
        """A line search must be able to trace the loss, so it gets all the tiles as one array."""
        import optax

        objective, optimiser = self.objective, optax.with_extra_args_support(optimiser)
        data, device = objective.data, objective.data.placement.devices[0]
        chunks = zip(data.blocks, data.matrix.tiling.chunks, strict=True)
        used = [jax.tree.map(itemgetter(slice(chunk.n_tiles)), block) for block, chunk in chunks]
        tiles = jax.tree.map(lambda *parts: jnp.concatenate(put(parts, device)), *used)

        @jax.jit
        @targeting(device.platform)
        def update(state: Any, move: Array, value: Array, gradient: Array, tiles: Rows, whitening: Whitening) -> Any:
            def loss(move: Array) -> Array:
                params = self.start + self.unit * whitening.unwhiten(move)
                loglik = _traced_loglik(objective.form, objective.spec.expand(params), tiles)
                return (self.ridge @ params**2 / 2 - loglik / self.weight) / self.unit**2

            return optimiser.update(gradient, state, move, value=value, grad=gradient, value_fn=loss)

        return _stateful(
            lambda *arguments: update(*arguments, tiles, self.whitening), optimiser.init(jnp.asarray(move))
        )


def _traced_loglik(form: ModelForm, params: jax.Array, tiles: Rows) -> Array:
    padded = jnp.pad(params, (0, form.n_params(tiles.X.shape[1]) - len(params))).astype(tiles.X.dtype)
    of_tile = partial(exact.value_and_score, form, jax.lax.stop_gradient(padded))
    loglik, score = sum_over_tiles(of_tile, tiles, len(tiles.y))
    # The value, with the assembled score as its gradient.
    return (loglik + score @ (padded - jax.lax.stop_gradient(padded))).astype(params.dtype)


def _lbfgs(move: np.ndarray, device: object) -> Callable[..., np.ndarray]:
    return _stateful(compiled(_lbfgs_update, device), compiled(_lbfgs_state, device)(move))


def _lbfgs_state(move: Array) -> object:
    import optax

    return optax.scale_by_lbfgs(_MEMORY).init(move)


def _lbfgs_update(state: Any, move: Array, _: float, gradient: Array) -> tuple[Any, object]:
    import optax

    direction, state = optax.scale_by_lbfgs(_MEMORY).update(gradient, state, move)
    return jax.tree.map(jnp.negative, direction), state


def _stateful(update: Callable[..., tuple[Array, object]], state: object) -> Callable[..., np.ndarray]:
    def propose(*arguments: object) -> np.ndarray:
        nonlocal state
        step, state = update(state, *arguments)
        return np.asarray(step, np.float64)

    return propose
