"""Fitted values and their slopes, averaged over the fitted rows after a change, with their gradients.

The rows stay in their blocks on the device. Only the columns that a formula changes go there, and only sums come back.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxglm.core.backend import Array, targets_accelerator
from jaxglm.core.form import ModelForm
from jaxglm.core.rows import Rows, sum_over_tiles
from jaxglm.engine.fitted import FittedModel
from jaxglm.engine.problem import Problem
from jaxglm.engine.programs import Flat, compiled
from jaxglm.engine.tiling import bucket, power_of_two_below
from jaxglm.formula.counterfactual import Change, Counterfactuals
from jaxglm.inference.delta import functionals_of, limits_of, row_chunks, rows_per_chunk, with_slopes

# Changes to this many columns or fewer share one program.
_FEW_COLUMNS = 4
# A gradient is a sum over rows, so it is rounded more than the directions of separation are.
_GRADIENT_PRECISION = 1e-7


class Average(NamedTuple):
    values: np.ndarray  # one for each level, in the model's order
    gradients: np.ndarray  # (levels, the form's parameters)


class MatrixChange(NamedTuple):
    """A `Change` to one variable x of a given matrix, by `constant + factor * x`. It is made where the matrix lies."""

    places: np.ndarray  # the columns that hold x
    constant: float
    factor: float


class ChangedRows(NamedTuple):
    rows: Rows
    amounts: Array  # of the change
    limits: Array | None  # see `limits_of`


def counterfactuals(problem: Problem) -> Counterfactuals:
    """Make the variables of the rows used available on the host, to be read or changed."""
    (standardiser, matrix), rows = problem.loaded.unmixed, problem.data.used_rows

    def matrix_column(place: int) -> np.ndarray:
        (values,) = matrix.on_columns(np.array([place])).take(rows)
        return values * standardiser.scale[place] + standardiser.centre[place]

    return Counterfactuals(problem.frame, rows, matrix_column)


def zero_one_columns(problem: Problem) -> np.ndarray:
    """Find the columns of a given matrix that hold 0 and 1, and nothing else, in the rows used."""
    (standardiser, matrix), blocks = problem.loaded.unmixed, problem.data.blocks
    targets = np.zeros((matrix.tiling.width, 2), matrix.tiling.placement.dtype)
    targets[: matrix.n_columns] = standardiser.standardise(np.tile([0.0, 1.0], (matrix.n_columns, 1)))

    def of_block(turn: int) -> Flat:
        _, n_tiles, device = matrix.tiling.chunks[turn]
        return compiled(_matches, device)(Rows(X=matrix.blocks[turn], weights=blocks[turn].weights), n_tiles, targets)

    counts = matrix.tiling.sum(of_block)[: matrix.n_columns]
    return counts.all(axis=1) & (counts.sum(axis=1) == len(problem.data.used_rows))


def average_after(fitted: FittedModel, change: Change | MatrixChange) -> Average:
    """Average the fitted values, once the change is made."""
    return _averages(fitted, change, 1.0)[0]


def average_slope(fitted: FittedModel, derivative: Change | MatrixChange) -> Average:
    """Average the fitted values' derivatives, given those of the columns."""
    (values, gradients), cone = _averages(fitted, derivative, 0.0)[1], fitted.estimate.cone
    if cone is not None:
        # A slope follows a coefficient to infinity if that reaches a row whose fitted value is still free to move.
        cone = replace(cone, precision=max(cone.precision, _GRADIENT_PRECISION))
        signs = cone.signs(functionals_of(fitted.model.spec, np.nan_to_num(gradients)))
        values[signs != 0] = signs[signs != 0] * np.inf
        if not gradients.any():  # every row is predicted perfectly, by a curve that has become a step
            values[:] = np.nan
    return Average(values, gradients)


def _averages(fitted: FittedModel, change: Change | MatrixChange, extent: float) -> list[Average]:
    """Of the fitted values at `extent` times the change, and of their derivatives in `extent`."""
    model, problem, data = fitted.model, fitted.problem, fitted.problem.data
    form, matrix, (_, scale, mixing) = model.form, data.matrix, model.standardiser

    # What a unit of each amount adds to the centred and scaled columns, and last to the offset.
    units = (np.arange(len(scale) + 1)[:, None] == change.places) / np.r_[scale, 1][:, None]
    if isinstance(change, MatrixChange):
        units, amounts = units.sum(axis=1, keepdims=True), _amounts_in_place(problem, change)
    else:
        amounts = _in_blocks(problem, change.amounts, bucket(len(change.places), _FEW_COLUMNS, per_doubling=1))
    directions = np.zeros((matrix.kernel_width + 1, amounts[0].shape[1]))
    mixed = units[:-1] if mixing is None else mixing.T @ units[:-1]
    directions[np.r_[matrix.places, -1], : units.shape[1]] = np.vstack([mixed, units[-1]])

    limits = [None] * len(amounts) if fitted.estimate.cone is None else _limits_after(fitted, change, extent)
    blocks = list(map(ChangedRows, data.blocks, amounts, limits))
    params = data.padded(form, model.spec.expand(fitted.estimate.params), np.float64)

    def of_block(turn: int) -> Flat:
        _, n_tiles, device = matrix.tiling.chunks[turn]
        return compiled(_block_sums, device, form)(blocks[turn], n_tiles, params, directions, extent)

    sums, relations = matrix.tiling.sum(of_block) / model.totals.weight, model.aliasing.relations
    if relations is not None and _breaks_relations(relations[1:], units[:-1], change):
        sums[:] = np.nan
    return [Average(part[:, 0], part[:, 1:][:, *data.places(form, 1)]) for part in sums]


def _in_blocks(problem: Problem, values: np.ndarray, height: int) -> list[jax.Array]:
    """Send `values` of the rows used to the devices, with zeros below them up to `height`."""
    data = problem.data
    spread = np.zeros((height, data.n_rows))
    spread[: len(values), slice(None) if len(data.used_rows) == data.n_rows else data.used_rows] = values
    return data.matrix.tiling.cut(spread, np.float64)


def _amounts_in_place(problem: Problem, change: MatrixChange) -> list[jax.Array]:
    ((centre, scale, _), matrix), place = problem.loaded.unmixed, change.places[0]
    constant, factor = change.constant + change.factor * centre[place], change.factor * scale[place]

    def of_block(turn: int) -> jax.Array:
        program = compiled(_line_in_column, matrix.tiling.chunks[turn].device)
        return program(matrix.blocks[turn], place, constant, factor)

    return list(matrix.tiling.map(of_block))


def _breaks_relations(relations: np.ndarray, units: np.ndarray, change: Change | MatrixChange) -> bool:
    """Whether an aliased column would no longer follow the others as it did in fitting."""
    relations = np.where(np.abs(relations) > 1e-7, relations, 0).T
    amounts = change.amounts if isinstance(change, Change) else np.ones((1, 1))
    sizes = np.abs(relations) @ np.abs(units) @ np.abs(amounts).max(axis=1)
    return bool((np.abs(relations @ units @ amounts).max(axis=1) > 1e-5 * sizes).any())


def _limits_after(fitted: FittedModel, change: Change | MatrixChange, extent: float) -> list[jax.Array]:
    """`limits_of` the changed rows, in blocks. Separation is settled on the host."""
    problem, found = fitted.problem, []
    used, offset = problem.data.used_rows, problem.data.rows.offset
    for chunk in row_chunks(fitted.model, len(used)):
        X = problem.loaded.user_rows(used[chunk])
        X = np.column_stack([X, np.zeros(len(X)) if offset is None else offset[used[chunk]]])
        if isinstance(change, MatrixChange):
            X[:, change.places] += extent * (change.constant + change.factor * X[:, change.places])
        else:
            X[:, change.places] += extent * change.amounts[:, chunk].T
        found.append(limits_of(fitted, X[:, :-1], X[:, -1]))
    return _in_blocks(problem, np.hstack(found), len(found[0]))


def _matches(block: Rows, n_tiles: Array, targets: Array) -> Flat:
    """For `targets` of shape (columns, values), the number of rows used in which the column has that value."""

    def of_tile(rows: Rows) -> Array:
        return ((rows.X[:, None] == targets[..., None]) & (rows.weights > 0)).sum(axis=-1)

    return Flat.of(sum_over_tiles(of_tile, block, n_tiles))


def _line_in_column(block: Array, place: Array, constant: Array, factor: Array) -> Array:
    return constant + factor * lax.dynamic_slice_in_dim(block, place, 1, axis=1).astype(np.float64)


def _block_sums(
    form: ModelForm, block: ChangedRows, n_tiles: Array, params: Array, directions: Array, extent: Array
) -> Flat:
    """`_changed_sums` and their derivatives in `extent`, over the tiles in use, in chunks that bound the memory."""
    block, length = block._replace(rows=block.rows._replace(indicators=None)), block.amounts.shape[-1]
    size = math.gcd(length, power_of_two_below(rows_per_chunk(form)))
    per_tile = length // size

    def of_chunk(turn: Array) -> Array:
        tile, position = jnp.divmod(turn, per_tile)
        rows = jax.tree.map(lambda part: lax.dynamic_slice_in_dim(part[tile], position * size, size, -1), block)
        return jnp.stack(jax.jvp(lambda at: _changed_sums(form, params, rows, directions, at), (extent,), (1.0,)))

    if targets_accelerator():  # it needs many rows at once, and its spare tiles have weight zero
        turns = jnp.arange(len(block.amounts) * per_tile)
        at_once = min(rows_per_chunk(form) // size, len(turns))
        return Flat.of(lax.map(of_chunk, turns, batch_size=at_once).sum(axis=0))
    zeros = jnp.zeros((2, max(form.n_levels, 1), 1 + len(params)))
    return Flat.of(lax.fori_loop(0, n_tiles * per_tile, lambda turn, total: total + of_chunk(turn), zeros))


def _changed_sums(form: ModelForm, params: Array, changed: ChangedRows, directions: Array, extent: Array) -> Array:
    """For each level, the weighted sum of its fitted values and then the gradient of that, as (levels, 1 + params)."""
    rows, amounts = changed.rows._replace(X=changed.rows.X.astype(params.dtype)), extent * changed.amounts
    addition = Rows(X=amounts, offset=directions[-1] @ amounts)

    def predictors_at(params: Array) -> Array:
        # The predictors are linear, so the change adds those of a model whose columns are the amounts.
        intercepts, slopes = form.split(params)
        of_amounts = form.join(jnp.zeros_like(intercepts), directions[:-1].T @ slopes)
        return form.predictors(params, rows) + form.predictors(of_amounts, addition)

    predictors, pullback = jax.vjp(predictors_at, params)
    both = jnp.where(rows.weights > 0, rows.weights * with_slopes(form, predictors, changed.limits), 0)
    (gradients,) = jax.vmap(pullback)(both[:, 1:])
    return jnp.column_stack([both[:, 0].sum(axis=1), gradients])
