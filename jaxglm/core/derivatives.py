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
from jax import Array

from jaxglm.core import products
from jaxglm.core.families import Predictors
from jaxglm.core.layout import FEW_LEVELS, Layout, Rows
from jaxglm.core.products import sum_by_level, times_columns

HessianTimes = Callable[[Predictors], Predictors]


class Derivatives(NamedTuple):
    loglik: Any
    score: Any
    information: Any  # minus the Hessian


def score(layout: Layout, params: Array, rows: Rows) -> Array:
    first = jax.grad(_total(layout, rows))(layout.row_predictors(params, rows))
    return _assemble_score(layout, first, rows)


def derivatives(layout: Layout, params: Array, rows: Rows, sharing: int = 1) -> Derivatives:
    """`sharing` is the number of fits that `vmap` runs on this X. It only affects the speed."""
    z = layout.row_predictors(params, rows)
    (loglik, first), linear = jax.linearize(jax.value_and_grad(_total(layout, rows)), z)
    # Rows are independent, so a tangent along one predictor gives that column of every row's Hessian.
    blocks = _bracket_blocks if layout.family.brackets else _split_blocks
    corner, edge, by_eta = blocks(layout, lambda tangent: linear(tangent)[1], rows)

    _, slot = products.pairs(layout.slopes_per_column)
    n_slopes = len(params) - layout.n_intercepts
    slopes = products.grams(by_eta, rows, sharing)[slot].transpose(2, 0, 3, 1).reshape(n_slopes, n_slopes)
    edge = layout.family.slope_sign * edge
    return Derivatives(loglik, _assemble_score(layout, first, rows), -jnp.block([[corner, edge], [edge.T, slopes]]))


def values_per_row(layout: Layout, n_columns: int) -> int:
    """Roughly how many numbers `derivatives` holds for each row, for sizing tiles."""
    n_grams = layout.slopes_per_column * (layout.slopes_per_column + 1) // 2
    weighted = n_columns * (n_columns + 1) // 2 if products.pairs_columns(n_grams, n_columns) else n_columns
    return n_columns + weighted + 3 * layout.predictors_per_row**2 + 16


def _total(layout: Layout, rows: Rows) -> Callable[[Predictors], Array]:
    return lambda z: (rows.weights * layout.loglik(z, rows.y, rows.possible)).sum()


def _once(values: Array, rows: Rows) -> Array:
    """Divide by a one that XLA cannot see through, so that `values` are computed once and stored.

    XLA repeats any chain of cheap operations inside each loop that reads it, here once per column of X, but
    never a division. `lax.optimization_barrier` does not stop that on a CPU before JAX 0.12.
    """
    return values / jnp.broadcast_to(1 + 0 * rows.weights, values.shape)


def _assemble_score(layout: Layout, first: Predictors, rows: Rows) -> Array:
    if layout.family.brackets:
        below, above = (sum_by_level(side, rows.y, layout.n_levels) for side in first)
        intercepts, by_eta = above[:-1] + below[1:], (first[0] + first[1])[None]
    else:
        intercepts = first.sum(axis=1)
        by_eta = first if layout.family.slopes_per_level else first.sum(axis=0, keepdims=True)
    return layout.join(intercepts, layout.family.slope_sign * times_columns(by_eta, rows).T)


def _bracket_blocks(layout: Layout, hessian_times: HessianTimes, rows: Rows) -> tuple[Array, Array, Array]:
    """As `_split_blocks`. A row touches two thresholds, so its cost does not grow with the number of levels."""
    one, zero = jnp.ones_like(rows.weights), jnp.zeros_like(rows.weights)
    lower, across, upper = (_once(h, rows) for h in (*hessian_times((one, zero)), hessian_times((zero, one))[1]))
    by_level = partial(sum_by_level, y=rows.y, n_levels=layout.n_levels)
    beside = by_level(across)[1:-1]
    corner = jnp.diag(by_level(upper)[:-1] + by_level(lower)[1:]) + jnp.diag(beside, 1) + jnp.diag(beside, -1)
    lower, upper = (lower + across)[None], (upper + across)[None]
    if layout.n_levels <= FEW_LEVELS:
        split, y = jnp.arange(layout.n_intercepts, dtype=rows.y.dtype)[:, None], rows.y[None]
        edge = times_columns(jnp.where(y == split, upper, jnp.where(y == split + 1, lower, 0)), rows)
    else:
        X = rows.X if rows.added is None else jnp.concatenate([rows.X, rows.added])
        edge = by_level((X * upper).T)[:-1] + by_level((X * lower).T)[1:]
    return corner, edge, lower + upper


def _split_blocks(layout: Layout, hessian_times: HessianTimes, rows: Rows) -> tuple[Array, Array, Array]:
    """The Hessian in the intercepts; in intercepts by slopes; and each row's in eta, as an upper triangle."""
    n_splits, n_rows = layout.n_intercepts, len(rows.y)
    axes = jnp.eye(n_splits, dtype=rows.X.dtype)
    second = _once(
        jax.vmap(lambda axis: hessian_times(jnp.broadcast_to(axis[:, None], (n_splits, n_rows))))(axes), rows
    )
    corner = second.sum(axis=2)
    if not layout.family.slopes_per_level:
        across = second.sum(axis=0)
        return corner, times_columns(across, rows), across.sum(axis=0, keepdims=True)
    upper_triangle, slot = products.pairs(n_splits)
    by_eta = second[upper_triangle]
    return corner, times_columns(by_eta, rows)[slot].transpose(0, 2, 1).reshape(n_splits, -1), by_eta
