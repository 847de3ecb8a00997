"""The standardised columns on which every model is fitted, and the way back to the user's."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxglm.core.backend import Array, namespace
from jaxglm.core.spec import ModelSpec


class Standardiser(NamedTuple):
    """Standardised columns are (x - centre) / scale, times `mixing` where the columns are nearly collinear.

    On them a unit change in any parameter is a moderate one, which the safeguards of Newton's step rely on.
    """

    centre: Array
    scale: Array
    mixing: Array | None = None

    @classmethod
    def identity(cls, n_columns: int) -> "Standardiser":
        return cls(np.zeros(n_columns), np.ones(n_columns))

    @classmethod
    def of_tiles(cls, X: Array, weights: Array, centred: Array) -> "Standardiser":
        """By the mean and the mean absolute deviation of traced tiles, each of (columns, rows).

        Rows with any weight count alike, or one very heavy row would make outliers of all the others.
        """
        used = (weights > 0).astype(X.dtype)
        X, share = lax.stop_gradient((X, used / used.sum()))

        def mean(values: Array) -> Array:
            return jnp.einsum("tpn,tn->tp", values, share).sum(axis=0)

        centre = mean(X) * centred
        scale = mean(jnp.abs(X - centre[None, :, None]))
        # What rounding leaves of a constant column must not be blown up into data.
        varies = scale > 100 * jnp.finfo(scale.dtype).eps * jnp.abs(centre)
        return cls(centre, jnp.where(varies, scale, jnp.maximum(jnp.abs(centre), 1)))

    @np.errstate(invalid="ignore", over="ignore")
    def standardise(self, X: Array) -> Any:
        """From the user's columns to standardised ones, both with the rows on the last axis."""
        per_column = (*[1] * (X.ndim - 2), -1, 1)
        scaled = (X - self.centre.reshape(per_column)) * (1 / self.scale).reshape(per_column)
        return scaled if self.mixing is None else self.mixing.T @ scaled

    def to_user(self, spec: ModelSpec, params: Array) -> Any:
        """Coefficients for the user's columns. Further axes carry over."""
        if self.mixing is not None:
            params = _mixed(spec, params, self.mixing)
        return _shifted(spec, params, self.centre, self.scale)

    def from_user(self, spec: ModelSpec, params: Array) -> Any:
        """The inverse of `to_user`."""
        params = _shifted(spec, params, -self.centre / self.scale, 1 / self.scale)
        return params if self.mixing is None else _mixed(spec, params, np.linalg.inv(self.mixing))

    def cov_to_user(self, spec: ModelSpec, cov: Array) -> Any:
        """The covariance of the coefficients for the user's columns. Further axes carry over."""
        cov = self.to_user(spec, self.to_user(spec, cov).swapaxes(0, 1))
        return (cov + cov.swapaxes(0, 1)) / 2


def _mixed(spec: ModelSpec, params: Array, mixing: Array) -> Array:
    intercepts, slopes = spec.form.split(params)
    return spec.form.join(intercepts, np.tensordot(mixing, slopes, 1))


def _shifted(spec: ModelSpec, params: Array, centre: Array, scale: Array) -> Array:
    """Parameters for the columns x, from those for (x - centre) / scale. The intercepts absorb the centres."""
    xp, form, constraints = namespace(params), spec.form, spec.constraints
    intercepts, slopes = form.split(params)
    per_column = (-1, *[1] * (slopes.ndim - 1))
    expanded = slopes if constraints is None else form.split(xp.tensordot(constraints.matrix, params, 1))[1]
    shift = ((centre / scale).reshape(per_column) * expanded).sum(axis=0)[: form.n_locations]
    shift = shift if form.per_split else form.spread(shift)
    if constraints is not None:
        shift = xp.tensordot(constraints.intercepts_back, xp.broadcast_to(shift, intercepts.shape), 1)
    return form.join(intercepts - form.family.slope_sign * shift, slopes / scale.reshape(per_column))
