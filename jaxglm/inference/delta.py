"""Fitted values with their derivatives, for the delta method.

The variance of a function of the parameters is g' V g, where g is its gradient and V is their covariance.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxglm.core.backend import Array
from jaxglm.core.form import ModelForm
from jaxglm.core.rows import Rows
from jaxglm.core.spec import ModelSpec
from jaxglm.engine.fitted import FittedModel
from jaxglm.engine.model import Model
from jaxglm.engine.predicted import HUGE, LINK, predicted, refuse_infinite
from jaxglm.engine.separation.constraints import is_single_peaked
from jaxglm.engine.tiling import map_rows
from jaxglm.errors import DataError
from jaxglm.inference.validity import require_errors
from jaxglm.results.fit import Fit

# A row's derivatives grow with the square of the number of levels.
_MOST_LEVELS = 100
_CHUNK_VALUES = 2**22


class Linearised(NamedTuple):
    """The fitted values of some rows, with all that their gradients need."""

    X: np.ndarray  # standardised, as (columns, rows)
    predictors: np.ndarray  # see `ModelForm.predictors`
    limits: np.ndarray | None  # see `limits_of`
    values: np.ndarray  # (levels, rows); one level for a numeric response
    slopes: np.ndarray  # (levels, predictors, rows)


def check_delta(fit: Fit, tool: str) -> None:
    """Refuse a fit that has no covariance, or too many levels."""
    require_errors(fit, tool)
    if len(fit.levels) > _MOST_LEVELS:
        raise DataError(f"{tool} takes at most {_MOST_LEVELS} levels, and this fit has {len(fit.levels):,}.")


def rows_per_chunk(form: ModelForm, n_params: int = 0) -> int:
    return max(_CHUNK_VALUES // ((form.n_intercepts + 2) ** 2 + n_params), 1)


def row_chunks(model: Model, n_rows: int) -> list[slice]:
    """Cut the rows into chunks whose derivatives take little memory."""
    step = rows_per_chunk(model.form, len(model.spec.free))
    return [slice(start, start + step) for start in range(0, n_rows, step)]


def functionals_of(spec: ModelSpec, gradients: np.ndarray) -> np.ndarray:
    """Apply `ModelSpec.pullback` to each row of `gradients`."""
    return gradients if spec.constraints is None else gradients @ np.asarray(spec.constraints.matrix)


def standard_errors(fitted: FittedModel, gradients: np.ndarray, cov: np.ndarray) -> np.ndarray:
    """From `gradients` of shape (values, the form's parameters), and `cov`, which is `fitted.params_cov`.

    A value has no error if it rests on one cluster, or if separation drives it to the edge of its range.
    """
    functionals = functionals_of(fitted.model.spec, gradients)
    errors = np.sqrt(np.einsum("kp,kp->k", functionals @ cov, functionals).clip(0))
    errors[fitted.lacks_error(functionals)] = np.nan
    return errors if fitted.estimate.cone is None else np.where(gradients.any(axis=1), errors, np.nan)


def limits_of(fitted: FittedModel, X: np.ndarray, offset: np.ndarray | None) -> np.ndarray | None:
    """Under separation, where the rows go: their links if those settle the fitted values, and else the latter."""
    if fitted.estimate.cone is None:
        return None
    return predicted(fitted.model, fitted.estimate, X, offset, LINK if _links_settle(fitted.model.form) else 0)


def linearised(fitted: FittedModel, X: np.ndarray, offset: np.ndarray | None) -> Linearised:
    """Evaluate the rows of `X`, which is on the user's scale."""
    model = fitted.model
    refuse_infinite(model.design.columns, X)
    limits, X = limits_of(fitted, X, offset), model.standardiser.standardise(X.T)
    predictors = np.asarray(model.form.predictors(model.spec.expand(fitted.estimate.params), Rows(X=X, offset=offset)))
    return Linearised(X, predictors, limits, *values_and_slopes(model, predictors, limits))


def values_and_slopes(model: Model, predictors: np.ndarray, limits: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """The two parts of `with_slopes`, for rows on the host."""
    both = map_rows(with_slopes, (model.form,), 4 * (len(predictors) + 1) ** 2, model.placement, predictors, limits)
    both[..., np.isnan(predictors).any(axis=0)] = np.nan
    return both[:, 0], both[:, 1:]


def with_slopes(form: ModelForm, predictors: Array, limits: Array | None) -> Array:
    """(levels, 1 + predictors, rows): each fitted value, and then its derivative in each predictor."""
    values, linear = jax.linearize(lambda at: _fitted_values(form, form.rescaled(at), limits), predictors)
    axes = jnp.eye(len(predictors), dtype=predictors.dtype)
    slopes = jax.vmap(lambda axis: linear(jnp.broadcast_to(axis[:, None], predictors.shape)), out_axes=1)(axes)
    both = jnp.concatenate([values[:, None], slopes], axis=1)
    # A probability that has underflowed is flat, though its logarithm may not have a derivative.
    return both if form.family.numeric else jnp.where(values[:, None] == 0, 0, both)


def _fitted_values(form: ModelForm, z: Array, limits: Array | None) -> Array:
    if limits is None:
        return form.fitted(z)
    if _links_settle(form):
        return form.fitted(jnp.where(jnp.isfinite(limits), z, limits.clip(-HUGE, HUGE)))
    return form.fitted(z, limits != 0) * jnp.where(jnp.isnan(limits), jnp.nan, 1)


def _links_settle(form: ModelForm) -> bool:
    return form.family.splits_stand_alone and not is_single_peaked(form)
