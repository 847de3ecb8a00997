"""The public functions of `jaxglm.core`."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxglm.core import derivatives as exact
from jaxglm.core import newton, solver
from jaxglm.core.covariance import dispersion_of
from jaxglm.core.families import Family, as_family
from jaxglm.core.layout import Layout, Rows, contract
from jaxglm.core.screen import is_certain
from jaxglm.core.sharding import on_any_mesh
from jaxglm.errors import DataError

OK, NOT_CONVERGED, NOT_IDENTIFIED = range(3)


class Solution(NamedTuple):
    """The result of `fit`. Unless `status` is 0, `params`, `cov` and `loglik` are NaN."""

    params: Array
    cov: Array
    loglik: Array
    status: Array  # 0: ok; 1: not converged; 2: the maximum may not be finite or unique
    steps: Array


@on_any_mesh(per_row=True)
def loglik_rows(
    params: ArrayLike,
    X: ArrayLike,
    y: ArrayLike,
    family: str | Family,
    n_levels: int | None = None,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
) -> Array:
    """Each row's log-likelihood, times its weight. The arguments are those of `loglik`."""
    return _at(_loglik_rows, family, n_levels, params, X, y, weights, offset)


@on_any_mesh()
def loglik(
    params: ArrayLike,
    X: ArrayLike,
    y: ArrayLike,
    family: str | Family,
    n_levels: int | None = None,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
) -> Array:
    """The summed log-likelihood.

    `params` is ordered as `Fit.coef`. `X` is (rows, columns) without a constant column, and `y` holds
    level codes from 0; a code out of range gives NaN. `n_levels` defaults to what `params` implies.
    For a numeric family `y` is the response. `Gaussian` gives minus half the sum of squares.
    """
    return loglik_rows(params, X, y, family, n_levels, weights, offset).sum()


@on_any_mesh()
def score(
    params: ArrayLike,
    X: ArrayLike,
    y: ArrayLike,
    family: str | Family,
    n_levels: int | None = None,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
) -> Array:
    """The gradient of `loglik` in `params`."""
    return _at(exact.score, family, n_levels, params, X, y, weights, offset)


@on_any_mesh()
def hessian(
    params: ArrayLike,
    X: ArrayLike,
    y: ArrayLike,
    family: str | Family,
    n_levels: int | None = None,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
) -> Array:
    """The Hessian of `loglik` in `params`: minus the observed information."""
    return _at(_hessian, family, n_levels, params, X, y, weights, offset)


@on_any_mesh(per_row=True)
def probs(
    params: ArrayLike,
    X: ArrayLike,
    y: ArrayLike | None,
    family: str | Family,
    n_levels: int | None = None,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
) -> Array:
    """The probabilities, as (rows, levels), or a numeric response's mean. `y` and `weights` may be None."""
    return _at(_probs, family, n_levels, params, X, None, None, offset)


@on_any_mesh()
def fit(
    X: ArrayLike,
    y: ArrayLike,
    family: str | Family,
    n_levels: int | None = None,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
) -> Solution:
    """Maximise the likelihood, in the dtype of `X`. Works under `jit`, `vmap` and `grad`.

    `n_levels` defaults to the largest code plus one, so it is required where `y` is traced.
    Derivatives in `X`, `weights` and `offset` come from the score equation.
    """
    family = as_family(family)
    if n_levels is None and family.fixed_levels is None and not family.numeric:
        try:
            n_levels = int(y.max() if isinstance(y, Array) else np.max(y)) + 1
        except jax.errors.ConcretizationTypeError:
            raise DataError("Pass n_levels: under jit or vmap it cannot be read from y.") from None
    return _fit(_layout(family, n_levels or 2), *_arrays(X, y, weights, offset))


def _loglik_rows(layout: Layout, params: Array, rows: Rows) -> Array:
    values = layout.loglik(layout.row_predictors(params, rows), rows.y)
    values = values + layout.family.saturated(rows.y) if layout.family.numeric else values
    return jnp.where((rows.weights == 0) & ~jnp.isfinite(values), 0, rows.weights * values)


def _hessian(layout: Layout, params: Array, rows: Rows) -> Array:
    return -exact.derivatives(layout, params, rows).information


def _probs(layout: Layout, params: Array, rows: Rows) -> Array:
    return layout.fitted(layout.link(*layout.eta(params, rows))).T


@partial(jax.jit, static_argnums=0)
def _fit(layout: Layout, *arrays: Any) -> Solution:
    rows = _rows(layout, *arrays)
    X, centre, scale = solver.standardised(rows.X[None], rows.weights[None])
    found = _solve(layout, rows._replace(X=X[0]))

    params, cov = solver.unstandardised(layout, found.params, found.cov, centre, scale)
    dispersion = dispersion_of(layout.family, found.loglik, rows.weights.sum() - len(params))
    saturated = rows.weights @ layout.family.saturated(rows.y) if layout.family.numeric else 0
    loglik = layout.family.full_loglik(found.loglik + saturated, rows.weights.sum())
    return found._replace(params=params, cov=cov * dispersion, loglik=loglik)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _solve(layout: Layout, rows: Rows) -> Solution:
    total, dtype = rows.weights.sum(), rows.X.dtype
    tol, free = newton.default_tolerance(total, dtype), jnp.ones(layout.n_params(len(rows.X)), bool)
    member = solver.Member(layout=layout, free=free, tiles=jax.tree.map(lambda part: part[None], rows))
    maximum = member.maximise(member.start(), tol, newton.MAX_ITER)
    # A far outlier that is fitted exactly adds no information, so it need not widen the screen.
    informative = rows.weights * layout.loglik(layout.row_predictors(maximum.params, rows), rows.y) != 0
    radius = jnp.sqrt(1 + jnp.where(informative, (rows.X**2).sum(axis=0), 0).max())
    ok = is_certain(maximum, radius, total, dtype) & member.is_curved(maximum)
    lacks_level = (member.counts == 0).any()
    status = jnp.where(ok, OK, jnp.where((maximum.decrement <= tol) | lacks_level, NOT_IDENTIFIED, NOT_CONVERGED))
    params, cov, value = (jnp.where(ok, part, jnp.nan) for part in (maximum.params, maximum.cov, maximum.loglik))
    return Solution(params, cov, value, status.astype(jnp.int32), maximum.steps)


@_solve.defjvp
def _solve_jvp(layout: Layout, primals: tuple[Rows], tangents: tuple[Rows]) -> tuple[Solution, Solution]:
    """The score stays zero as the rows move, so the parameters move by `cov` times its change."""
    found = _solve(layout, *primals)
    _, score_change = jax.jvp(partial(exact.score, layout, found.params), primals, tangents)
    params_change = contract("pq,q->p", found.cov, score_change)
    _, change = jax.jvp(partial(exact.derivatives, layout), (found.params, *primals), (params_change, *tangents))
    cov_change = -contract("pq,qr->pr", contract("pq,qr->pr", found.cov, change.information), found.cov)
    unchanged = jax.custom_derivatives.zero_from_primal(found.status)
    return found, Solution(params_change, cov_change, change.loglik, unchanged, unchanged)


def _layout(family: Family, n_levels: int) -> Layout:
    if family.numeric:
        return Layout(family, 0)
    if n_levels < 2 or n_levels != (family.fixed_levels or n_levels):
        raise DataError(f"The {family.title} family cannot have {n_levels} levels. Check n_levels and params.")
    return Layout(family, int(n_levels))


def _arrays(*values: ArrayLike | None) -> list[Any]:
    return [None if part is None else jnp.asarray(part) for part in values]


def _at(function: Callable[..., Array], family: str | Family, n_levels: int | None, *values: ArrayLike | None) -> Array:
    """`function(layout, params, rows)` as one program, even where the caller uses no `jit`."""
    family, (params, X, *per_row) = as_family(family), _arrays(*values)
    n_columns = X.shape[-1]
    implied = 1 + (params.size // (n_columns + 1) if family.slopes_per_level else params.size - n_columns)
    return _compiled_at(function, _layout(family, n_levels or family.fixed_levels or implied), params, X, *per_row)


@partial(jax.jit, static_argnums=(0, 1))
def _compiled_at(function: Callable[..., Array], layout: Layout, params: Array, X: Array, *per_row: Any) -> Array:
    rows, n_columns = _rows(layout, X.astype(jnp.result_type(params, X)), *per_row), X.shape[-1]
    if params.shape != (layout.n_params(n_columns),):
        raise DataError(
            f"params has shape {params.shape}, but {layout.n_intercepts} intercepts and {n_columns} columns "
            f"need {layout.n_params(n_columns)} values. X must not hold a constant column."
        )
    return function(layout, params.astype(rows.X.dtype), rows)


def _rows(layout: Layout, X: Array, y: Array | None, weights: Array | None, offset: Array | None) -> Rows:
    if X.ndim != 2:
        raise DataError(f"X must have shape (rows, columns), not {X.shape}.")
    if offset is not None and layout.family.slopes_per_level:
        raise DataError(f"The {layout.family.title} family takes no offset.")
    X = X.astype(jnp.result_type(X, float))

    def per_row(name: str, values: Array | None, default: int) -> Array:
        values = jnp.full(len(X), default) if values is None else values
        if values.shape != (len(X),):
            raise DataError(f"{name} has shape {values.shape}, but X has {len(X)} rows.")
        return values.astype(X.dtype)

    y, weights, offset = per_row("y", y, 0), per_row("weights", weights, 1), per_row("offset", offset, 0)
    # Traced values cannot raise, so a bad code or weight poisons the result instead.
    if layout.family.numeric:
        valid = jnp.isfinite(y) & ((y >= 0) | (not layout.family.counts_events)) & (weights >= 0)
    else:
        valid = (y >= 0) & (y < layout.n_levels) & (y == jnp.round(y)) & (weights >= 0)
    # A row of weight zero may hold anything. Finite ones are kept, for the derivative in their weights.
    blank = (weights == 0) & ~(valid & jnp.isfinite(offset) & jnp.isfinite(X).all(axis=1))
    return Rows(
        X=jnp.where(blank[None], 0, X.T),
        y=jnp.where(valid, y, 0).astype(layout.y_dtype(X.dtype)),
        weights=jnp.where(valid | blank, weights, jnp.nan),
        offset=jnp.where(blank, 0, offset),
    )
