"""Fitted values and their slopes, averaged over the fitted rows after a change, with their gradients.

The rows stay in their blocks on the device. Only the columns that change go there, and only sums come back.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxglm.core.layout import Layout, Rows
from jaxglm.design.counterfactual import Change, Counterfactuals
from jaxglm.inference.delta import limits_of, rows_per_block, with_slopes
from jaxglm.model.model import Model
from jaxglm.model.predicted import fitted_blocks
from jaxglm.model.result import Fit
from jaxglm.runtime.placement import compiled
from jaxglm.runtime.tiles import bucket, power_of_two_below

# Changes to this many columns or fewer share one program.
_FEW_COLUMNS = 4
# A gradient is a sum over rows, so it is rounded more than the directions of separation are.
_GRADIENT_PRECISION = 1e-7


class Average(NamedTuple):
    values: np.ndarray  # one for each level, in the model's order
    gradients: np.ndarray  # (levels, the layout's parameters)


class ChangedRows(NamedTuple):
    rows: Rows
    amounts: Array  # of the `Change`
    limits: Array | None  # see `limits_of`


def counterfactuals(model: Model) -> Counterfactuals:
    (basis, matrix), rows = model.loaded.unmixed, model.problem.used_rows

    def matrix_column(place: int) -> np.ndarray:
        stretches = [matrix.stretch(span, slice(place, place + 1))[0] for span in matrix.tiling.spans]
        return np.concatenate(stretches)[rows] * basis.scale[place] + basis.centre[place]

    return Counterfactuals(model.design, rows, matrix_column)


def average_after(fit: Fit, change: Change) -> Average:
    """Of the fitted values, once the change is made."""
    return _averages(fit, change, 1.0)[0]


def average_slope(fit: Fit, derivative: Change) -> Average:
    """Of the fitted values' derivatives, given those of the columns."""
    (values, gradients), limit = _averages(fit, derivative, 0.0)[1], fit._estimate.limit
    if limit is not None:
        # A slope follows a coefficient to infinity if that reaches a row whose fitted value is still free to move.
        limit = replace(limit, precision=max(limit.precision, _GRADIENT_PRECISION))
        signs = limit.signs(np.array([fit._model.problem.tied(row) for row in np.nan_to_num(gradients)]))
        values[signs != 0] = signs[signs != 0] * np.inf
        if not gradients.any():  # every row is predicted perfectly, by a curve that has become a step
            values[:] = np.nan
    return Average(values, gradients)


def _averages(fit: Fit, change: Change, extent: float) -> list[Average]:
    """Of the fitted values at `extent` times the change, and of their derivatives in `extent`."""
    model, problem, layout = fit._model, fit._model.problem, fit._model.layout
    matrix, basis, size = problem.matrix, model.basis, bucket(len(change.places), _FEW_COLUMNS, per_doubling=1)

    def in_blocks(values: np.ndarray, height: int) -> list[Array]:
        spread = np.zeros((height, len(problem.y)))
        spread[: len(values), slice(None) if len(problem.used_rows) == len(problem.y) else problem.used_rows] = values
        return matrix.tiling.cut(spread, np.float64)

    # What a unit of each amount adds to the centred and scaled columns, and last to the offset.
    units = (np.arange(len(basis.scale) + 1)[:, None] == change.places) / np.r_[basis.scale, 1][:, None]
    directions = np.zeros((matrix.kernel_width + 1, size))
    mixed = units[:-1] if basis.mixing is None else basis.mixing.T @ units[:-1]
    directions[np.r_[matrix.places, -1], : len(change.places)] = np.vstack([mixed, units[-1]])

    params = np.zeros(layout.n_params(matrix.kernel_width))
    of_intercepts, of_slopes = layout.split(np.arange(len(params)))
    places = layout.join(of_intercepts, of_slopes[matrix.places])
    params[places] = problem.untied(fit._estimate.params)

    limits = [None] * len(problem.blocks)
    if fit._estimate.limit is not None:
        found = _limits_after(fit, change._replace(amounts=extent * change.amounts))
        limits = in_blocks(found, len(found))
    blocks = list(map(ChangedRows, problem.blocks, in_blocks(change.amounts, size), limits))
    sums = matrix.tiling.sum(compiled(_block_sums, layout), blocks, params, directions, extent) / problem.total_weight
    if basis.relations is not None and _breaks_relations(basis.relations[1:], units[:-1], change.amounts):
        sums[:] = np.nan
    return [Average(part[:, 0], part[:, 1 + places]) for part in sums]


def _breaks_relations(relations: np.ndarray, units: np.ndarray, amounts: np.ndarray) -> bool:
    """Whether an aliased column would no longer follow the others as it did in fitting."""
    loadings = np.where(np.abs(relations) > 1e-7, relations, 0).T @ units
    return bool((np.abs(loadings @ amounts).max(axis=1) > 1e-5 * np.abs(loadings) @ np.abs(amounts).max(axis=1)).any())


def _limits_after(fit: Fit, change: Change) -> np.ndarray:
    def of_block(span: slice, X: np.ndarray, offset: np.ndarray | None) -> np.ndarray | None:
        beside = np.column_stack([X, np.zeros(len(X)) if offset is None else offset])
        beside[:, change.places] += change.amounts[:, span].T
        return limits_of(fit, beside[:, :-1], beside[:, -1])

    return np.hstack([np.asarray(of_block(*block)) for block in fitted_blocks(fit._model)])


def _block_sums(
    layout: Layout, block: ChangedRows, n_tiles: Array, params: Array, directions: Array, extent: Array
) -> Array:
    """`changed_sums` and their derivatives in `extent`, over the tiles in use, in pieces that bound the memory."""
    block, length = block._replace(rows=block.rows._replace(indicators=None)), block.amounts.shape[-1]
    size = math.gcd(length, power_of_two_below(rows_per_block(layout)))

    def add(piece: Array, total: Array) -> Array:
        tile, position = jnp.divmod(piece, length // size)
        rows = jax.tree.map(lambda part: lax.dynamic_slice_in_dim(part[tile], position * size, size, -1), block)
        both = jax.jvp(lambda extent: changed_sums(layout, params, rows, directions, extent), (extent,), (1.0,))
        return total + jnp.stack(both)

    return lax.fori_loop(0, n_tiles * (length // size), add, jnp.zeros((2, max(layout.n_levels, 1), 1 + len(params))))


def changed_sums(layout: Layout, params: Array, changed: ChangedRows, directions: Array, extent: Array) -> Array:
    """For each level, the weighted sum of its fitted values and then the gradient of that, as (levels, 1 + params)."""
    rows, amounts = changed.rows._replace(X=changed.rows.X.astype(params.dtype)), extent * changed.amounts

    def predictors_at(params: Array) -> Array:
        intercepts, eta = layout.eta(params, rows)
        added = (layout.split(params)[1].T @ directions[:-1]) @ amounts
        return layout.all_predictors(intercepts, layout.with_offset(eta + added, directions[-1] @ amounts))

    predictors, pull_back = jax.vjp(predictors_at, params)
    both = jnp.where(rows.weights > 0, rows.weights * with_slopes(layout, predictors, changed.limits), 0)
    (gradients,) = jax.vmap(pull_back)(both[:, 1:])
    return jnp.column_stack([both[:, 0].sum(axis=1), gradients])
