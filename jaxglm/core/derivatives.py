"""The score and the observed information, exactly.

Autodiff gives each row's derivatives in its few linear predictors, and matrix products take them
to the parameters. That costs a small fraction of `jax.hessian` of the summed likelihood.

Nothing here stacks or pads a per-row result: XLA would fuse the link function into that copy,
and the fused loop would no longer vectorise.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxglm.core import matrix
from jaxglm.core.backend import Array, Scalar, namespace
from jaxglm.core.families import NumericFamily, Predictors
from jaxglm.core.form import ModelForm, crosses
from jaxglm.core.matrix import all_columns, times_columns
from jaxglm.core.rows import FEW_LEVELS, Rows, Total, sum_by_level

HessianTimes = Callable[[Predictors], Predictors]

# A row on its way into a tail moves by more than this share of its predictor in each step, whatever the link.
_AT_REST = 1e-3


class Derivatives(NamedTuple):
    loglik: Array
    score: Array
    information: Any  # minus the Hessian


class HessianBlocks(NamedTuple):
    """A symmetric matrix in the parameters. With hundreds of them, laying it out costs more than a tile's sums."""

    intercepts: Array
    cross: Array  # (intercepts, slopes per column, columns)
    grams: matrix.PackedGrams  # one for each pair of a column's slopes

    def assembled(self) -> Array:
        xp, (n_intercepts, per_column, _) = namespace(self.cross), self.cross.shape
        cross = self.cross.transpose(0, 2, 1).reshape(n_intercepts, -1)
        slopes = matrix.grams_of(self.grams)[matrix.pairs(per_column)[1]].transpose(2, 0, 3, 1)
        return xp.block([[self.intercepts, cross], [cross.T, slopes.reshape(cross.shape[1], cross.shape[1])]])


def unpacked(results: Total) -> Total:
    """With any `HessianBlocks` among the `results` laid out as a matrix."""

    def is_packed(part: object) -> bool:
        return isinstance(part, HessianBlocks)

    return jax.tree.map(lambda part: part.assembled() if is_packed(part) else part, results, is_leaf=is_packed)


def value_and_score(form: ModelForm, params: Array, rows: Rows) -> tuple[Array, Array]:
    evaluate = _by_each_predictor if form.family.takes_predictors_apart and rows.possible is None else _value_and_first
    loglik, first = evaluate(form, rows, form.row_predictors(params, rows))
    return loglik, _assemble_score(form, first, rows)


def score(form: ModelForm, params: Array, rows: Rows) -> Array:
    return value_and_score(form, params, rows)[1]


def derivatives(form: ModelForm, params: Array, rows: Rows) -> Derivatives:
    return unpacked(packed_derivatives(form, params, rows))


def packed_derivatives(form: ModelForm, params: Array, rows: Rows, sharing: int = 1) -> Derivatives:
    """`sharing` is the number of fits that `vmap` runs on this X. It only affects the speed."""
    z = form.row_predictors(params, rows)
    (loglik, first), linear = jax.linearize(partial(_value_and_first, form, rows), z)
    hessian = _assemble_matrix(form, lambda tangent: _unless_idle(form, rows, linear(tangent)[1]), rows, sharing)
    return Derivatives(loglik, _assemble_score(form, first, rows), jax.tree.map(jnp.negative, hessian))


def score_and_information(form: ModelForm, params: Array, rows: Rows, sharing: int = 1) -> Derivatives:
    """`packed_derivatives` with zero for the log-likelihood, which saves its logarithms: up to a third of the work."""
    found = packed_derivatives(form, params, rows, sharing)
    return found._replace(loglik=jnp.zeros_like(found.loglik))


SHARING_KERNELS = (packed_derivatives, score_and_information)


def gram(form: ModelForm, params: Array, rows: Rows) -> HessianBlocks:
    """The weighted cross-products of [1, x], which are the information of least squares. Only the shapes matter."""
    weights = rows.weights[None]
    return HessianBlocks(
        weights.sum(keepdims=True), times_columns(weights, rows)[None], matrix.packed_grams(weights, rows)
    )


def information_times(form: ModelForm, params: Array, direction: Array, rows: Rows) -> Array:
    return -jax.jvp(lambda params: score(form, params, rows), (params,), (direction,))[1]


def expected_information(form: ModelForm, params: Array, rows: Rows) -> Array:
    """The observed information, averaged over the responses that each row might have had."""
    if form.canonical:
        return derivatives(form, params, rows).information
    if form.family.numeric:  # in an exponential family the information is linear in the response
        mean = form.fitted(form.rescaled(form.row_predictors(params, rows)))[0]
        return derivatives(form, params, rows._replace(y=mean)).information

    @jax.checkpoint  # pyright: ignore[reportPrivateImportUsage]
    def add_level(total: Array, level: Array) -> tuple[Array, None]:
        supposed = rows._replace(y=jnp.full_like(rows.y, level))
        chance = jnp.exp(form.relative_loglik(form.row_predictors(params, supposed), supposed.y, rows.possible))
        counted = (rows.weights > 0) & (True if rows.possible is None else rows.possible[level])
        supposed = supposed._replace(weights=jnp.where(counted, rows.weights * chance, 0))
        return total + derivatives(form, params, supposed).information, None

    return lax.scan(add_level, jnp.zeros((len(params),) * 2, params.dtype), jnp.arange(form.n_levels))[0]


def jeffreys_score(form: ModelForm, params: Array, inverse: Array, rows: Rows) -> Array:
    """These rows' share in the gradient of half the log determinant of the expected information, given its inverse."""
    return jax.grad(lambda params: (inverse * expected_information(form, params, rows)).sum() / 2)(params)


def score_products(form: ModelForm, params: Array, rows: Rows) -> HessianBlocks:
    """The sum over units of the outer product of each one's score: the meat of the sandwich."""
    _, first = _value_and_first(form, rows, form.row_predictors(params, rows))
    # `first` holds the whole weight, but a frequency must enter the product only once.
    per_unit = (1 if rows.sampling is None else rows.sampling) / jnp.where(rows.weights > 0, rows.weights, 1)

    def times(tangent: Predictors) -> Predictors:
        along = per_unit * sum(part * step for part, step in zip(first, tangent, strict=True))
        return jax.tree.map(lambda part: part * along, first)

    return _assemble_matrix(form, times, rows, 1)


def row_scores(form: ModelForm, params: Array, rows: Rows) -> Array:
    """Each row's weighted score, as (parameters, rows)."""
    _, first = _value_and_first(form, rows, form.predictors(params, rows))
    first = jnp.where(rows.weights[None] > 0, first, 0)
    return form.pullback(first, all_columns(rows))


def crossing_rows(form: ModelForm, params: Array, rows: Rows) -> Array:
    return (crosses(form.linear_predictor(params, rows)) & (rows.weights > 0)).sum()


def moving_rows(form: ModelForm, before: Array, after: Array, unit: Array, rows: Rows) -> Array:
    """The number of rows whose predictors differ between these parameters by more than those at rest would."""
    start, end = (matrix.times_slopes(form.split(params)[1], rows) for params in (before, after))
    return (is_moving(start, end, unit).any(axis=0) & (rows.weights > 0)).sum()


def is_moving(before: Array, after: Array, unit: Scalar) -> Array:
    return ~(abs(after - before) <= _AT_REST * (unit + abs(before)))


def trimmed_derivatives(form: ModelForm, params: Array, reach: Array, rows: Rows) -> Derivatives:
    """Without the rows that lie further than `reach` from the centre of the standardised columns."""
    return packed_derivatives(form, params, rows._replace(weights=rows.weights * (rows.squared_lengths() <= reach**2)))


def pearson_statistic(form: ModelForm, params: Array, rows: Rows) -> Array:
    """The weighted sum of (y - mean)^2 / V(mean); for a response with levels, of 1 / P(y)."""
    if not isinstance(form.family, NumericFamily):
        loglik = form.relative_loglik(form.row_predictors(params, rows), rows.y, rows.possible)
        return jnp.where(rows.weights > 0, rows.weights * jnp.exp(-loglik), 0).sum()
    z = form.linear_predictor(params, rows)
    mean = form.fitted(z, rows.possible)[0]
    counted = (rows.weights > 0) & (rows.y != mean) & (True if rows.possible is None else rows.possible[1])
    return jnp.where(counted, rows.weights * (rows.y - mean) ** 2 / form.family.variance(mean, *z[1:]), 0).sum()


def values_per_row(form: ModelForm, n_columns: int) -> int:
    """Roughly how many numbers `derivatives` holds for each row, for sizing tiles."""
    n_grams = form.slopes_per_column * (form.slopes_per_column + 1) // 2
    weighted = n_columns * (n_columns + 1) // 2 if matrix.pairs_columns(n_grams, n_columns) else n_columns
    return n_columns + weighted + 3 * form.predictors_per_row**2 + 16


def _value_and_first(form: ModelForm, rows: Rows, z: Predictors) -> tuple[Array, Predictors]:
    def total(z: Predictors) -> Array:
        return _unless_idle(form, rows, rows.weights * form.relative_loglik(z, rows.y, rows.possible)).sum()

    loglik, first = jax.value_and_grad(total)(z)
    return loglik, _unless_idle(form, rows, first)


def _by_each_predictor(form: ModelForm, rows: Rows, z: Predictors) -> tuple[Array, Array]:
    """As `_value_and_first`. The gradient of one row of z would be padded to all of them, and so not vectorise."""

    def total(apart: tuple[Array, ...]) -> Array:
        return _unless_idle(form, rows, rows.weights * form.family.relative_loglik(apart, rows.y)).sum()

    loglik, first = jax.value_and_grad(total)(tuple(_once(part, rows) for part in z))
    return loglik, jnp.stack([_once(part, rows) for part in _unless_idle(form, rows, first)])


def _unless_idle(form: ModelForm, rows: Rows, values: Total) -> Total:
    """Zero for a row of weight zero whose likelihood is undefined, as where its curves cross."""
    if not (form.per_split or form.scaled or form.family.numeric or form.family.bounds):
        return values
    return jax.tree.map(
        lambda part: jnp.where(jnp.broadcast_to(rows.weights == 0, part.shape) & jnp.isnan(part), 0, part), values
    )


def _once(values: Array, rows: Rows) -> Array:
    """Divide by a one that XLA cannot see through, so that `values` are computed once and stored.

    XLA repeats any chain of cheap operations inside each loop that reads it, here once per column of X, but
    never a division. `lax.optimization_barrier` does not stop that on a CPU before JAX 0.12.
    """
    return values / jnp.broadcast_to(1 + 0 * rows.weights, values.shape)


def _assemble_score(form: ModelForm, first: Predictors, rows: Rows) -> Array:
    if form.bracketed:
        below, above = (sum_by_level(side, rows.y, form.n_levels) for side in first[:2])
        intercepts, by_eta = above[:-1] + below[1:], [(first[0] + first[1])[None], *(part[None] for part in first[2:])]
    else:
        intercepts, by_eta = first[: form.n_intercepts].sum(axis=1), [form.fold(first)]
    by_slope = jnp.concatenate([times_columns(part, rows) for part in by_eta])
    return form.join(intercepts, form.family.slope_sign * by_slope.T)


def _assemble_matrix(form: ModelForm, times: HessianTimes, rows: Rows, sharing: int) -> HessianBlocks:
    """Rows are independent, so a tangent along one predictor gives that column of every row's matrix."""
    intercepts, cross, by_eta = (_bracket_blocks if form.bracketed else _split_blocks)(form, times, rows)
    return HessianBlocks(intercepts, form.family.slope_sign * cross, matrix.packed_grams(by_eta, rows, sharing))


def _bracket_blocks(form: ModelForm, times: HessianTimes, rows: Rows) -> tuple[Array, Array, Array]:
    """As `_split_blocks`. A row touches two thresholds, so its cost does not grow with the number of levels."""
    axes = range(form.predictors_per_row)
    columns = [times(tuple(jnp.full_like(rows.weights, i == j) for i in axes)) for j in axes]
    lower, across, upper = (_once(h, rows) for h in (*columns[0][:2], columns[1][1]))
    by_level = partial(sum_by_level, y=rows.y, n_levels=form.n_levels)
    beside = by_level(across)[1:-1]
    intercepts = jnp.diag(by_level(upper)[:-1] + by_level(lower)[1:]) + jnp.diag(beside, 1) + jnp.diag(beside, -1)

    def cross_block(lower: Array, upper: Array) -> Array:
        if form.n_levels > FEW_LEVELS:
            return by_level((all_columns(rows) * upper).T)[:-1] + by_level((all_columns(rows) * lower).T)[1:]
        split, y = jnp.arange(form.n_intercepts, dtype=rows.y.dtype)[:, None], rows.y[None]
        return times_columns(jnp.where(y == split, upper, jnp.where(y == split + 1, lower, 0)), rows)

    lower, upper = (lower + across)[None], (upper + across)[None]
    if not form.scaled:
        return intercepts, cross_block(lower, upper)[:, None], lower + upper
    with_lower, with_upper, scale = (_once(h, rows)[None] for h in columns[2])
    cross = jnp.stack([cross_block(lower, upper), cross_block(with_lower, with_upper)], axis=1)
    return intercepts, cross, jnp.concatenate([lower + upper, with_lower + with_upper, scale])


def _split_blocks(form: ModelForm, times: HessianTimes, rows: Rows) -> tuple[Array, Array, Array]:
    """The matrix in the intercepts; in (intercepts, eta, columns); and each row's in eta, as an upper triangle."""
    size, n_intercepts, n_rows = form.predictors_per_row, form.n_intercepts, len(rows.y)
    axes = jnp.eye(size, dtype=rows.X.dtype)
    second = _once(jax.vmap(lambda axis: times(jnp.broadcast_to(axis[:, None], (size, n_rows))))(axes), rows)
    intercepts = second[:n_intercepts, :n_intercepts].sum(axis=2)
    upper_triangle, slot = matrix.pairs(form.slopes_per_column)
    if size == form.slopes_per_column > 1:
        by_eta = second[upper_triangle]
        return intercepts, times_columns(by_eta, rows)[slot[:n_intercepts]], by_eta
    across = form.fold(second).swapaxes(0, 1)
    cross = times_columns(across[:n_intercepts].reshape(-1, n_rows), rows)
    by_eta = form.fold(across)[upper_triangle] if form.scaled else form.fold(across[:, 0])
    return intercepts, cross.reshape(n_intercepts, form.slopes_per_column, -1), by_eta
