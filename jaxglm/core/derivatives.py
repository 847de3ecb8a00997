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
from jax import Array, lax

from jaxglm.core import products
from jaxglm.core.backend import namespace
from jaxglm.core.families import Predictors
from jaxglm.core.layout import FEW_LEVELS, Layout, Rows, crosses
from jaxglm.core.products import sum_by_level, times_columns

HessianTimes = Callable[[Predictors], Predictors]


class Derivatives(NamedTuple):
    loglik: Any
    score: Any
    information: Any  # minus the Hessian


class Packed(NamedTuple):
    """A symmetric matrix in the parameters. With hundreds of them, laying it out costs more than a tile's sums."""

    corner: Any  # in the intercepts
    edge: Any  # (intercepts, slopes per column, columns)
    grams: products.PackedGrams  # one for each pair of a column's slopes

    def matrix(self) -> Any:
        xp, (n_intercepts, per_column, _) = namespace(self.edge), self.edge.shape
        edge = self.edge.transpose(0, 2, 1).reshape(n_intercepts, -1)
        slopes = products.grams_of(self.grams)[products.pairs(per_column)[1]].transpose(2, 0, 3, 1)
        return xp.block([[self.corner, edge], [edge.T, slopes.reshape(edge.shape[1], edge.shape[1])]])


def unpacked(results: Any) -> Any:
    def is_packed(part: Any) -> bool:
        return isinstance(part, Packed)

    return jax.tree.map(lambda part: part.matrix() if is_packed(part) else part, results, is_leaf=is_packed)


def value_and_score(layout: Layout, params: Array, rows: Rows) -> tuple[Array, Array]:
    loglik, first = _value_and_first(layout, rows, layout.row_predictors(params, rows))
    return loglik, _assemble_score(layout, first, rows)


def score(layout: Layout, params: Array, rows: Rows) -> Array:
    return value_and_score(layout, params, rows)[1]


def derivatives(layout: Layout, params: Array, rows: Rows) -> Derivatives:
    return unpacked(packed_derivatives(layout, params, rows))


def packed_derivatives(layout: Layout, params: Array, rows: Rows, sharing: int = 1) -> Derivatives:
    """`sharing` is the number of fits that `vmap` runs on this X. It only affects the speed."""
    z = layout.row_predictors(params, rows)
    (loglik, first), linear = jax.linearize(partial(_value_and_first, layout, rows), z)
    hessian = _assemble_matrix(layout, lambda tangent: _unless_idle(layout, rows, linear(tangent)[1]), rows, sharing)
    return Derivatives(loglik, _assemble_score(layout, first, rows), jax.tree.map(jnp.negative, hessian))


def information_times(layout: Layout, params: Array, direction: Array, rows: Rows) -> Array:
    return -jax.jvp(lambda params: score(layout, params, rows), (params,), (direction,))[1]


def expected_information(layout: Layout, params: Array, rows: Rows) -> Array:
    """The observed information, averaged over the levels that each row might have had."""
    if layout.canonical:
        return derivatives(layout, params, rows).information

    @jax.checkpoint  # pyright: ignore[reportPrivateImportUsage]
    def add_level(total: Array, level: Array) -> tuple[Array, None]:
        supposed = rows._replace(y=jnp.full_like(rows.y, level))
        chance = jnp.exp(layout.loglik(layout.row_predictors(params, supposed), supposed.y, rows.possible))
        counted = (rows.weights > 0) & (True if rows.possible is None else rows.possible[level])
        supposed = supposed._replace(weights=jnp.where(counted, rows.weights * chance, 0))
        return total + derivatives(layout, params, supposed).information, None

    return lax.scan(add_level, jnp.zeros((len(params),) * 2, params.dtype), jnp.arange(layout.n_levels))[0]


def jeffreys_score(layout: Layout, params: Array, inverse: Array, rows: Rows) -> Array:
    """These rows' share in the gradient of half the log determinant of the expected information, given its inverse."""
    return jax.grad(lambda params: (inverse * expected_information(layout, params, rows)).sum() / 2)(params)


def score_products(layout: Layout, params: Array, rows: Rows) -> Packed:
    """The sum over units of the outer product of each one's score: the meat of the sandwich."""
    _, first = _value_and_first(layout, rows, layout.row_predictors(params, rows))
    # `first` holds the whole weight, but a frequency must enter the product only once.
    per_unit = (1 if rows.sampling is None else rows.sampling) / jnp.where(rows.weights > 0, rows.weights, 1)

    def times(tangent: Predictors) -> Predictors:
        along = per_unit * sum(part * step for part, step in zip(first, tangent, strict=True))
        return jax.tree.map(lambda part: part * along, first)

    return _assemble_matrix(layout, times, rows, 1)


def row_scores(layout: Layout, params: Array, rows: Rows) -> Array:
    """Each row's weighted score, as (parameters, rows)."""
    _, first = _value_and_first(layout, rows, layout.all_predictors(*layout.eta(params, rows)))
    first = jnp.where(rows.weights[None] > 0, first, 0)
    return layout.carry(first, _all_columns(rows))


def crossing_rows(layout: Layout, params: Array, rows: Rows) -> Array:
    return (crosses(layout.link(*layout.eta(params, rows))) & (rows.weights > 0)).sum()


def values_per_row(layout: Layout, n_columns: int) -> int:
    """Roughly how many numbers `derivatives` holds for each row, for sizing tiles."""
    n_grams = layout.slopes_per_column * (layout.slopes_per_column + 1) // 2
    weighted = n_columns * (n_columns + 1) // 2 if products.pairs_columns(n_grams, n_columns) else n_columns
    return n_columns + weighted + 3 * layout.predictors_per_row**2 + 16


def _value_and_first(layout: Layout, rows: Rows, z: Predictors) -> tuple[Array, Predictors]:
    def total(z: Predictors) -> Array:
        return _unless_idle(layout, rows, rows.weights * layout.loglik(z, rows.y, rows.possible)).sum()

    loglik, first = jax.value_and_grad(total)(z)
    return loglik, _unless_idle(layout, rows, first)


def _unless_idle(layout: Layout, rows: Rows, values: Any) -> Any:
    """Zero for a row of weight zero whose likelihood is undefined, as where its curves cross."""
    if not (layout.per_split or layout.scaled or layout.family.numeric):
        return values
    return jax.tree.map(
        lambda part: jnp.where(jnp.broadcast_to(rows.weights == 0, part.shape) & jnp.isnan(part), 0, part), values
    )


def _all_columns(rows: Rows) -> Array:
    if rows.codes is not None:
        return jnp.concatenate([rows.X, jax.nn.one_hot(rows.codes, len(rows.indicators), dtype=rows.X.dtype, axis=0)])
    return rows.X if rows.added is None else jnp.concatenate([rows.X, rows.added])


def _once(values: Array, rows: Rows) -> Array:
    """Divide by a one that XLA cannot see through, so that `values` are computed once and stored.

    XLA repeats any chain of cheap operations inside each loop that reads it, here once per column of X, but
    never a division. `lax.optimization_barrier` does not stop that on a CPU before JAX 0.12.
    """
    return values / jnp.broadcast_to(1 + 0 * rows.weights, values.shape)


def _assemble_score(layout: Layout, first: Predictors, rows: Rows) -> Array:
    if layout.bracketed:
        below, above = (sum_by_level(side, rows.y, layout.n_levels) for side in first[:2])
        intercepts, by_eta = above[:-1] + below[1:], [(first[0] + first[1])[None], *(part[None] for part in first[2:])]
    else:
        intercepts, by_eta = first[: layout.n_intercepts].sum(axis=1), [layout.fold(first)]
    by_slope = jnp.concatenate([times_columns(part, rows) for part in by_eta])
    return layout.join(intercepts, layout.family.slope_sign * by_slope.T)


def _assemble_matrix(layout: Layout, times: HessianTimes, rows: Rows, sharing: int) -> Packed:
    """Rows are independent, so a tangent along one predictor gives that column of every row's matrix."""
    corner, edge, by_eta = (_bracket_blocks if layout.bracketed else _split_blocks)(layout, times, rows)
    return Packed(corner, layout.family.slope_sign * edge, products.packed_grams(by_eta, rows, sharing))


def _bracket_blocks(layout: Layout, times: HessianTimes, rows: Rows) -> tuple[Array, Array, Array]:
    """As `_split_blocks`. A row touches two thresholds, so its cost does not grow with the number of levels."""
    axes = range(layout.predictors_per_row)
    columns = [times(tuple(jnp.full_like(rows.weights, i == j) for i in axes)) for j in axes]
    lower, across, upper = (_once(h, rows) for h in (*columns[0][:2], columns[1][1]))
    by_level = partial(sum_by_level, y=rows.y, n_levels=layout.n_levels)
    beside = by_level(across)[1:-1]
    corner = jnp.diag(by_level(upper)[:-1] + by_level(lower)[1:]) + jnp.diag(beside, 1) + jnp.diag(beside, -1)

    def edge(lower: Array, upper: Array) -> Array:
        if layout.n_levels > FEW_LEVELS:
            return by_level((_all_columns(rows) * upper).T)[:-1] + by_level((_all_columns(rows) * lower).T)[1:]
        split, y = jnp.arange(layout.n_intercepts, dtype=rows.y.dtype)[:, None], rows.y[None]
        return times_columns(jnp.where(y == split, upper, jnp.where(y == split + 1, lower, 0)), rows)

    lower, upper = (lower + across)[None], (upper + across)[None]
    if not layout.scaled:
        return corner, edge(lower, upper)[:, None], lower + upper
    with_lower, with_upper, scale = (_once(h, rows)[None] for h in columns[2])
    edges = jnp.stack([edge(lower, upper), edge(with_lower, with_upper)], axis=1)
    return corner, edges, jnp.concatenate([lower + upper, with_lower + with_upper, scale])


def _split_blocks(layout: Layout, times: HessianTimes, rows: Rows) -> tuple[Array, Array, Array]:
    """The matrix in the intercepts; in (intercepts, eta, columns); and each row's in eta, as an upper triangle."""
    size, n_intercepts, n_rows = layout.predictors_per_row, layout.n_intercepts, len(rows.y)
    axes = jnp.eye(size, dtype=rows.X.dtype)
    second = _once(jax.vmap(lambda axis: times(jnp.broadcast_to(axis[:, None], (size, n_rows))))(axes), rows)
    corner = second[:n_intercepts, :n_intercepts].sum(axis=2)
    upper_triangle, slot = products.pairs(layout.slopes_per_column)
    if size == layout.slopes_per_column > 1:
        by_eta = second[upper_triangle]
        return corner, times_columns(by_eta, rows)[slot[:n_intercepts]], by_eta
    across = layout.fold(second).swapaxes(0, 1)
    edge = times_columns(across[:n_intercepts].reshape(-1, n_rows), rows)
    by_eta = layout.fold(across)[upper_triangle] if layout.scaled else layout.fold(across[:, 0])
    return corner, edge.reshape(n_intercepts, layout.slopes_per_column, -1), by_eta
