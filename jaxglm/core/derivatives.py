"""The score and the observed information, exactly.

Autodiff gives each row's derivatives in its few linear predictors, and matrix products carry them
to the parameters. That costs a small fraction of `jax.hessian` of the summed likelihood.

Nothing here stacks or pads a per-row result: XLA would fuse the link function into that copy,
and the fused loop would no longer vectorise.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxglm.core.families import Predictors
from jaxglm.core.layout import FEW_LEVELS, Layout, Rows, contract


class Derivatives(NamedTuple):
    loglik: Any
    score: Any
    information: Any  # minus the Hessian


def score(layout: Layout, params: Array, rows: Rows) -> Array:
    first = jax.grad(_total(layout, rows))(layout.row_predictors(params, rows))
    return _assemble_score(layout, first, rows)


def derivatives(layout: Layout, params: Array, rows: Rows) -> Derivatives:
    # Rows are independent, so a tangent along one predictor gives that column of every row's Hessian.
    z = layout.row_predictors(params, rows)
    (loglik, first), linear = jax.linearize(jax.value_and_grad(_total(layout, rows)), z)
    hessian = _bracket_hessian if layout.family.brackets else _split_hessian
    return Derivatives(loglik, _assemble_score(layout, first, rows), -hessian(layout, lambda v: linear(v)[1], rows))


def values_per_row(layout: Layout, n_columns: int) -> int:
    """Roughly how many numbers `derivatives` holds for each row, for sizing blocks of rows."""
    n_grams = layout.slopes_per_column * (layout.slopes_per_column + 1) // 2
    products = n_columns * (n_columns + 1) // 2 if _pairs_columns(n_grams, n_columns) else n_columns
    return n_columns + products + 3 * layout.predictors_per_row**2 + 16


def _total(layout: Layout, rows: Rows) -> Callable[[Predictors], Array]:
    return lambda z: (rows.weights * layout.loglik(z, rows.y, rows.possible)).sum()


def _once(values: Array, rows: Rows) -> Array:
    """Divide by a one that XLA cannot see through, so that `values` are computed once and stored.

    XLA repeats any chain of cheap operations inside each loop that reads it, here once per column of X, but
    never a division. `lax.optimization_barrier` does not stop that on a CPU before JAX 0.12.
    """
    return values / (1 + 0 * rows.weights)


def _assemble_score(layout: Layout, first: Predictors, rows: Rows) -> Array:
    if layout.family.brackets:
        below, above = (sum_by_level(side, rows.y, layout.n_levels) for side in first)
        intercepts, by_eta = above[:-1] + below[1:], (first[0] + first[1])[None]
    else:
        intercepts = first.sum(axis=1)
        by_eta = first if layout.family.slopes_per_level else first.sum(axis=0, keepdims=True)
    return layout.join(intercepts, layout.family.slope_sign * _times_columns(by_eta, rows.X).T)


def _bracket_hessian(layout: Layout, hessian_times: Callable[[Predictors], Predictors], rows: Rows) -> Array:
    """A row touches two thresholds, so its cost does not grow with the number of levels."""
    one, zero = jnp.ones_like(rows.weights), jnp.zeros_like(rows.weights)
    lower, across, upper = (_once(h, rows) for h in (*hessian_times((one, zero)), hessian_times((zero, one))[1]))
    by_level = partial(sum_by_level, y=rows.y, n_levels=layout.n_levels)
    beside = by_level(across)[1:-1]
    corner = jnp.diag(by_level(upper)[:-1] + by_level(lower)[1:]) + jnp.diag(beside, 1) + jnp.diag(beside, -1)
    lower, upper = lower + across, upper + across
    if layout.n_levels <= FEW_LEVELS:
        split = jnp.arange(layout.n_intercepts, dtype=rows.y.dtype)[:, None]
        edge = _times_columns(jnp.where(rows.y == split, upper, jnp.where(rows.y == split + 1, lower, 0)), rows.X)
    else:
        edge = by_level((rows.X * upper).T)[:-1] + by_level((rows.X * lower).T)[1:]
    return _shared_slopes_hessian(layout, corner, edge, lower + upper, rows.X)


def _split_hessian(layout: Layout, hessian_times: Callable[[Predictors], Predictors], rows: Rows) -> Array:
    """Each row may touch every split."""
    n_splits, n_rows = layout.n_intercepts, len(rows.y)
    axes = jnp.eye(n_splits, dtype=rows.X.dtype)
    second = jax.vmap(lambda axis: hessian_times(jnp.broadcast_to(axis[:, None], (n_splits, n_rows))))(axes)
    second = _once(second, rows)
    corner = second.sum(axis=2)
    if not layout.family.slopes_per_level:
        by_eta = second.sum(axis=0)
        return _shared_slopes_hessian(layout, corner, _times_columns(by_eta, rows.X), by_eta.sum(axis=0), rows.X)
    upper_triangle, slot = _pairs(n_splits)
    weights = second[upper_triangle]
    n_slopes = len(rows.X) * n_splits
    edge = _times_columns(weights, rows.X)[slot].transpose(0, 2, 1).reshape(n_splits, n_slopes)
    slopes = _grams(weights, rows.X)[slot].transpose(2, 0, 3, 1).reshape(n_slopes, n_slopes)
    return jnp.block([[corner, edge], [edge.T, slopes]])


def _shared_slopes_hessian(layout: Layout, corner: Array, edge: Array, weights: Array, X: Array) -> Array:
    """One weighted Gram matrix serves the slopes, whatever the number of levels."""
    edge = layout.family.slope_sign * edge
    return jnp.block([[corner, edge], [edge.T, _gram(X, weights)]])


def _gram(X: Array, weights: Array) -> Array:
    return contract("pn,qn->pq", X * weights, X)


def _grams(weights: Array, X: Array) -> Array:
    """A Gram matrix for each row of `weights`."""
    if not _pairs_columns(len(weights), len(X)):
        return lax.map(partial(_gram, X), weights)
    (left, right), slot = _pairs(len(X))
    return contract("kn,pn->kp", weights, X[left] * X[right])[:, slot]


def _pairs_columns(n_grams: int, n_columns: int) -> bool:
    """Whether to multiply the pairs of columns once, rather than weight the columns for each Gram matrix."""
    return 4 * n_grams >= 3 * n_columns


def _pairs(size: int) -> tuple[tuple[Any, ...], Any]:
    """The indices of an upper triangle, and for each (i, j) its position among them."""
    upper = np.triu_indices(size)
    slot = np.empty((size, size), np.int32)
    slot[upper] = slot.T[upper] = np.arange(len(upper[0]))
    return upper, slot


def _times_columns(values: Array, X: Array) -> Array:
    """From (quantities, rows) to (quantities, columns)."""
    # XLA's fast matrix-vector kernel wants the matrix on the left.
    return contract("pn,n->p", X, values[0])[None] if len(values) == 1 else contract("kn,pn->kp", values, X)


def sum_by_level(values: Array, y: Array, n_levels: int) -> Array:
    if n_levels > FEW_LEVELS:
        return jax.ops.segment_sum(values, y, n_levels)
    return contract("kn,n->k", (y == jnp.arange(n_levels, dtype=y.dtype)[:, None]).astype(values.dtype), values)
