"""Fitted values with their derivatives, for the delta method."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxglm.core.layout import Layout
from jaxglm.errors import DataError
from jaxglm.model import predicted
from jaxglm.model.margins import is_single_peaked
from jaxglm.model.result import Fit
from jaxglm.model.validity import require_errors
from jaxglm.runtime.placement import compiled
from jaxglm.runtime.tiles import map_rows

# A row's derivatives grow with the square of the number of levels.
_MOST_LEVELS = 100
_BLOCK_VALUES = 2**22
# Two infinite ends leave a level between them undefined, where two huge ones leave it empty.
HUGE = 1e100


class Linearised(NamedTuple):
    X: np.ndarray  # standardised, as (columns, rows)
    predictors: np.ndarray  # as `Layout.all_predictors`
    limits: np.ndarray | None  # see `limits_of`
    fitted: np.ndarray  # (levels, rows); one level for a numeric response
    slopes: np.ndarray  # (levels, predictors, rows)


def check_delta(fit: Fit, tool: str) -> None:
    require_errors(fit, tool)
    if len(fit.levels) > _MOST_LEVELS:
        raise DataError(f"{tool} takes at most {_MOST_LEVELS} levels, and this fit has {len(fit.levels):,}.")


def rows_per_block(layout: Layout, n_params: int = 0) -> int:
    return max(_BLOCK_VALUES // ((layout.n_intercepts + 2) ** 2 + n_params), 1)


def row_blocks(fit: Fit, n_rows: int) -> list[slice]:
    step = rows_per_block(fit._model.layout, len(fit._estimate.params))
    return [slice(start, start + step) for start in range(0, n_rows, step)]


def standard_errors(fit: Fit, gradients: np.ndarray, cov: np.ndarray) -> np.ndarray:
    """`gradients` is (values, parameters). A value that separation pins to the edge of its range has no error."""
    errors = np.sqrt(np.einsum("kp,kp->k", gradients @ cov, gradients).clip(0))
    return errors if fit._estimate.limit is None else np.where(gradients.any(axis=1), errors, np.nan)


def limits_of(fit: Fit, X: np.ndarray, offset: np.ndarray | None) -> np.ndarray | None:
    """Under separation, where the rows go: their links if those settle the fitted values, and else the latter."""
    if fit._estimate.limit is None:
        return None
    find = predicted.link if _links_settle(fit._model.layout) else predicted.fitted
    return find(fit._model, fit._estimate, X, offset)


def linearised(fit: Fit, X: Any, offset: np.ndarray | None) -> Linearised:
    """`X` is on the user's scale."""
    model, layout, X = fit._model, fit._model.layout, np.asarray(X)
    predicted.refuse_infinite(model.design.columns, X)
    limits, X = limits_of(fit, X, offset), model.basis.standardise(X)
    intercepts, slopes = layout.split(model.problem.untied(fit._estimate.params))
    predictors = layout.all_predictors(intercepts, layout.with_offset(slopes.T @ X, offset))
    return Linearised(X, predictors, limits, *fitted_and_slopes(fit, predictors, limits))


def fitted_and_slopes(fit: Fit, predictors: np.ndarray, limits: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    layout, placement = fit._model.layout, fit._model.placement
    both = map_rows(compiled(with_slopes, layout), 4 * (len(predictors) + 1) ** 2, placement, predictors, limits)
    both[..., np.isnan(predictors).any(axis=0)] = np.nan
    return both[:, 0], both[:, 1:]


def with_slopes(layout: Layout, predictors: Array, limits: Array | None) -> Array:
    """(levels, 1 + predictors, rows): each fitted value, and then its derivative in each predictor."""
    fitted, linear = jax.linearize(lambda values: _fitted(layout, layout.rescaled(values), limits), predictors)
    axes = jnp.eye(len(predictors), dtype=predictors.dtype)
    slopes = jax.vmap(lambda axis: linear(jnp.broadcast_to(axis[:, None], predictors.shape)), out_axes=1)(axes)
    both = jnp.concatenate([fitted[:, None], slopes], axis=1)
    # A probability that has underflowed is flat, though its logarithm may not have a derivative.
    return both if layout.family.numeric else jnp.where(fitted[:, None] == 0, 0, both)


def _fitted(layout: Layout, z: Array, limits: Array | None) -> Array:
    if limits is None:
        return layout.fitted(z)
    if _links_settle(layout):
        return layout.fitted(jnp.where(jnp.isfinite(limits), z, limits.clip(-HUGE, HUGE)))
    return layout.fitted(z, limits != 0) * jnp.where(jnp.isnan(limits), jnp.nan, 1)


def _links_settle(layout: Layout) -> bool:
    return layout.family.splits_stand_alone and not is_single_peaked(layout)
