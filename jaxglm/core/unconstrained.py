"""Coordinates in which every real vector is a valid model, for optimisers and samplers.

Only the thresholds of `Cumulative` are constrained: they must increase.
"""

from typing import Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxglm.core import special
from jaxglm.core.array_model import structure_of
from jaxglm.core.backend import full_precision
from jaxglm.core.families import Family
from jaxglm.core.model_options import ArrayKeywords, ModelOptions
from jaxglm.core.structure import threshold_matrix
from jaxglm.errors import DataError


@full_precision
def constrain(free: ArrayLike, family: str | Family, n_levels: int, **options: Unpack[ArrayKeywords]) -> jax.Array:
    """Valid coefficients from any real numbers.

    For `Cumulative`, the first threshold is `free[0]`, and threshold j lies `softplus(free[j])` above the one before.
    Equidistant and symmetric thresholds have one such number for each distinct gap. The slopes stay as they are, as do
    all the coefficients of the other families.

    Args:
        free: The thresholds' numbers and then any slopes, on the last axis. Leading axes, such as draws, carry over.
        family: A family, or its name.
        n_levels: The number of levels.
        **options: Those of `loglik`. A `nonparallel` cumulative model is refused, as its curves can always cross.

    Returns:
        Coefficients of the same shape, ordered as `Fit.coef`.

    Examples:
        >>> import jaxglm as jg
        >>> [round(value, 3) for value in jg.core.constrain([1.0, -2.0, 0.5], "cumulative", n_levels=3).tolist()]
        [1.0, 1.127, 0.5]
    """
    free, to_gaps = _read("free", free, family, n_levels, options)
    size = len(to_gaps)
    gaps = free[..., :size].at[..., 1:].set(jax.nn.softplus(free[..., 1:size]))
    # Rounding must not close a gap. Widening one to prevent that leaves its gradient, so an optimiser can come back.
    least = 4 * jnp.finfo(free.dtype).eps * (1 + jnp.abs(gaps).cumsum(axis=-1))
    gaps = gaps.at[..., 1:].add(jax.lax.stop_gradient(jax.nn.relu(least - gaps))[..., 1:])
    return free.at[..., :size].set(gaps @ np.linalg.inv(to_gaps).T.astype(free.dtype))


@full_precision
def unconstrain(params: ArrayLike, family: str | Family, n_levels: int, **options: Unpack[ArrayKeywords]) -> jax.Array:
    """The inverse of `constrain`: a gap between thresholds becomes `log(exp(gap) - 1)`.

    Args:
        params: Coefficients on the last axis, ordered as `Fit.coef`.
        family: A family, or its name.
        n_levels: The number of levels.
        **options: Those of `constrain`.

    Returns:
        Real numbers of the same shape. Thresholds that decrease give NaN.

    Examples:
        >>> import jaxglm as jg
        >>> [round(value, 2) for value in jg.core.unconstrain([1.0, 1.127, 0.5], "cumulative", n_levels=3).tolist()]
        [1.0, -2.0, 0.5]
    """
    params, to_gaps = _read("params", params, family, n_levels, options)
    size = len(to_gaps)
    gaps = params[..., :size] @ to_gaps[1:].T.astype(params.dtype)
    return params.at[..., 1:size].set(jnp.where(gaps < 0, jnp.nan, gaps + special.log1mexp(-gaps)))


def log_jacobian(free: ArrayLike, family: str | Family, n_levels: int, **options: Unpack[ArrayKeywords]) -> jax.Array:
    """`log |det(d constrain / d free)|`. A sampler adds it to a log density of the coefficients to get that of `free`.

    It is the sum of `log(sigmoid(free[j]))` over the gaps between thresholds.

    Args:
        free: As for `constrain`.
        family: A family, or its name.
        n_levels: The number of levels.
        **options: Those of `constrain`.

    Returns:
        One number for each vector in `free`.

    Examples:
        >>> import jaxglm as jg
        >>> print(f"{jg.core.log_jacobian([1.0, 0.0, 0.5], 'cumulative', n_levels=3):.4f}")
        -0.6931
    """
    free, to_gaps = _read("free", free, family, n_levels, options)
    return jax.nn.log_sigmoid(free[..., 1 : len(to_gaps)]).sum(axis=-1)


def _read(
    name: str, values: ArrayLike, family: str | Family, n_levels: int, keywords: ArrayKeywords
) -> tuple[jax.Array, np.ndarray]:
    """The values, and the matrix that takes the thresholds' coefficients to the first of them and the distinct gaps.

    Its determinant is 1 or -1, so it adds nothing to `log_jacobian`.
    """
    options, values = ModelOptions.read(family, keywords), jnp.asarray(values)
    if options.family.brackets and options.nonparallel:
        raise DataError(
            "No order of the thresholds keeps the curves of a nonparallel Cumulative model from crossing. "
            "Use AdjacentCategory or ContinuationRatio, which cannot cross."
        )
    intercepts_only = ModelOptions(options.family, thresholds=options.thresholds, intercept=options.intercept)
    size = 0 if options.family.numeric else len(structure_of(intercepts_only, n_levels, 0)[0].names)
    if not values.ndim or values.shape[-1] < size:
        raise DataError(f"{name} has shape {values.shape}, but {n_levels} levels need at least {size} values.")
    values = values.astype(jnp.result_type(values, float))
    if not options.family.brackets:
        return values, np.eye(0)
    matrix = np.eye(size) if options.thresholds == "flexible" else threshold_matrix(options.thresholds, n_levels - 1)[0]
    return values, np.vstack([np.eye(1, size), np.diff(matrix[-size:], axis=0)])
