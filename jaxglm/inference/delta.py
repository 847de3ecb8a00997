"""Fitted values with their derivatives, for the delta method."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxglm.core.layout import Layout
from jaxglm.errors import DataError
from jaxglm.model.predicted import refuse_infinite
from jaxglm.model.result import Fit
from jaxglm.model.validity import require_finite
from jaxglm.runtime.placement import compiled
from jaxglm.runtime.tiles import map_rows

# A row's derivatives grow with the square of the number of levels.
_MOST_LEVELS = 100
_BLOCK_VALUES = 2**22


class Linearised(NamedTuple):
    X: np.ndarray  # standardised, as (columns, rows)
    predictors: np.ndarray  # as `Layout.all_predictors`
    fitted: np.ndarray  # (levels, rows); one level for a numeric response
    slopes: np.ndarray  # (levels, predictors, rows)


def check_delta(fit: Fit, tool: str) -> None:
    require_finite(fit, tool)
    if len(fit.levels) > _MOST_LEVELS:
        raise DataError(f"{tool} takes at most {_MOST_LEVELS} levels, and this fit has {len(fit.levels):,}.")


def row_blocks(fit: Fit, n_rows: int) -> list[slice]:
    layout = fit._model.layout
    step = max(_BLOCK_VALUES // ((layout.n_intercepts + 2) ** 2 + len(fit._estimate.params)), 1)
    return [slice(start, start + step) for start in range(0, n_rows, step)]


def linearised(fit: Fit, X: Any, offset: np.ndarray | None) -> Linearised:
    """`X` is on the user's scale."""
    model, layout, X = fit._model, fit._model.layout, np.asarray(X)
    refuse_infinite(model.design.columns, X)
    X = model.basis.standardise(X)
    intercepts, slopes = layout.split(model.problem.untied(fit._estimate.params))
    predictors = layout.all_predictors(intercepts, layout.with_offset(slopes.T @ X, offset))
    return Linearised(X, predictors, *fitted_and_slopes(fit, predictors))


def fitted_and_slopes(fit: Fit, predictors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    layout, placement = fit._model.layout, fit._model.placement
    both = map_rows(compiled(_with_slopes, layout), 4 * (len(predictors) + 1) ** 2, placement, predictors)
    both[..., np.isnan(predictors).any(axis=0)] = np.nan
    return both[:, 0], both[:, 1:]


def _with_slopes(layout: Layout, predictors: jax.Array) -> jax.Array:
    fitted, linear = jax.linearize(lambda values: layout.fitted(layout.rescaled(values)), predictors)
    axes = jnp.eye(len(predictors), dtype=predictors.dtype)
    slopes = jax.vmap(lambda axis: linear(jnp.broadcast_to(axis[:, None], predictors.shape)), out_axes=1)(axes)
    return jnp.concatenate([fitted[:, None], jnp.where(fitted[:, None] == 0, jnp.nan_to_num(slopes), slopes)], axis=1)
