"""`ModelForm`: how parameters and rows become linear predictors, and those a likelihood."""

import math
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxglm.core.backend import Array, namespace
from jaxglm.core.families import Family, NumericFamily, Predictors
from jaxglm.core.matrix import times_slopes
from jaxglm.core.rows import FEW_LEVELS, Rows
from jaxglm.core.snapshot import Snapshot, UserFunction


@jax.tree_util.register_pytree_node_class
@dataclass(frozen=True)
class ModelForm:
    """The part of a model's specification that is compiled in.

    A split is the boundary between two neighbouring levels. At each one, z = intercept + slope_sign * eta is the
    argument of the link.

    The parameters are the intercepts, and then each column's slopes. Every column has a slope in every row of
    eta = X b + offset. A model uses fewer by fixing some and constraining others, so one program serves any choice
    of terms.
    """

    family: Family
    n_levels: int  # 0 for a numeric response
    per_split: bool = False  # each predictor has a row of eta, though the family's would share one
    scaled: bool = False  # a last row of eta holds the log of the scale

    @property
    def n_intercepts(self) -> int:
        """One for each linear predictor. In an ordinal model they are the thresholds."""
        return self.family.n_predictors(self.n_levels)

    @property
    def n_locations(self) -> int:
        """The number of rows of eta, apart from any for the scale."""
        return self.n_intercepts if self.family.slopes_per_level or self.per_split else 1

    @property
    def slopes_per_column(self) -> int:
        return self.n_locations + self.scaled

    @property
    def bracketed(self) -> bool:
        """Whether a row's predictors are just a tuple of z below its level, z above it, and any scale."""
        return self.family.brackets and not self.per_split

    @property
    def predictors_per_row(self) -> int:
        return (2 if self.bracketed else self.n_intercepts) + self.scaled

    @property
    def may_cross(self) -> bool:
        """Whether the cumulative curves have slopes of their own, so that a level's probability can be negative."""
        return self.family.brackets and self.per_split

    @property
    def has_limits(self) -> bool:
        """Whether a likelihood that rises for ever does so along a straight line, whose limit can be found."""
        return not self.scaled and self.family.has_limits(self.per_split)

    @property
    def canonical(self) -> bool:
        return self.family.canonical and not self.scaled

    @property
    def is_concave(self) -> bool:
        return self.family.is_concave and not self.scaled

    @property
    def is_plain_matrix(self) -> bool:
        """Whether each column has a slope of its own in every predictor, and nothing else does."""
        is_special = self.may_cross or self.scaled or self.family.other_predictors
        return self.slopes_per_column == self.n_intercepts and not is_special

    def y_dtype(self, real: np.dtype[Any] | None) -> np.dtype[Any] | None:
        """That of the response, given that of real numbers."""
        return real if self.family.numeric else np.dtype(np.int32)

    def n_params(self, n_columns: int) -> int:
        return self.n_intercepts + n_columns * self.slopes_per_column

    def split(self, params: Any) -> tuple[Any, Any]:
        """The intercepts, and the slopes as (columns, slopes per column). Further axes carry over."""
        slopes = params[self.n_intercepts :]
        n_columns = len(slopes) // self.slopes_per_column
        return params[: self.n_intercepts], slopes.reshape(n_columns, self.slopes_per_column, *params.shape[1:])

    def join(self, intercepts: Array, slopes: Array) -> Any:
        """The inverse of `split`."""
        flat = slopes.reshape(slopes.shape[0] * slopes.shape[1], *slopes.shape[2:])
        return namespace(slopes).concatenate([intercepts, flat])

    def per_parameter(self, of_intercepts: float, of_columns: Array) -> Any:
        """One value for all the intercepts and one for each column, spread over the parameters."""
        xp = namespace(of_columns)
        return xp.concatenate(
            [xp.full(self.n_intercepts, of_intercepts), xp.repeat(of_columns, self.slopes_per_column)]
        )

    def eta(self, params: Array, rows: Rows) -> Array:
        """X b + offset, as (slopes per column, rows). With `params` of (parameters, rows), each row has its own."""
        slopes = self.split(params)[1]
        eta = times_slopes(slopes, rows) if params.ndim == 1 else namespace(slopes).einsum("pkn,pn->kn", slopes, rows.X)
        reached = self.n_locations if self.family.ordinal else 1
        if rows.offset is None or reached == len(eta):
            return eta if rows.offset is None else eta + rows.offset[None]
        return eta + (np.arange(len(eta)) < reached).astype(eta.dtype)[:, None] * rows.offset[None]

    def predictors(self, params: Array, rows: Rows) -> Array:
        """As (predictors, rows): z at every split before any scaling, and then minus the log of any scale."""
        return self._predictors_at(params[: self.n_intercepts], self.eta(params, rows))

    def linear_predictor(self, params: Array, rows: Rows) -> Array:
        """The argument z of the link at every split, as (splits, rows). It takes NumPy arrays too."""
        return self.rescaled(self.predictors(params, rows))

    def rescaled(self, predictors: Array) -> Array:
        """From `predictors` to `linear_predictor`."""
        return predictors[:-1] * namespace(predictors).exp(predictors[-1:]) if self.scaled else predictors

    def row_predictors(self, params: Array, rows: Rows) -> Predictors:
        """Just those `predictors` on which each row's likelihood depends."""
        intercepts, eta = params[: self.n_intercepts], self.eta(params, rows)
        # A row that counts for nothing must not reach a tail where its likelihood overflows, as 0 * inf is NaN.
        idle = (rows.weights[None] == 0) & (jnp.abs(eta) > 0.4 * math.log(jnp.finfo(eta.dtype).max))
        eta = jnp.where(idle, 0, eta)
        if not self.bracketed:
            return self._predictors_at(intercepts, eta)
        bounds, shift = _with_open_ends(intercepts), self.family.slope_sign * eta[0]
        bracket = _at_level(bounds[:-1], rows.y) + shift, _at_level(bounds[1:], rows.y) + shift
        return (*bracket, -eta[1]) if self.scaled else bracket

    def fold(self, values: Array) -> Array:
        """From derivatives in `predictors`, on the first axis, to those in eta, but for `slope_sign`."""
        if self.n_locations == self.n_intercepts:
            return values
        shared = values[: 1 if self.family.other_predictors else self.n_intercepts].sum(axis=0, keepdims=True)
        return namespace(values).concatenate([shared, values[-1:]]) if self.scaled else shared

    def pullback(self, by_predictor: Array, X: Array) -> Any:
        """The chain rule from each row's derivatives in `predictors` to those in the parameters: (parameters, rows)."""
        by_slope = self.family.slope_sign * X[:, None] * self.fold(by_predictor)[None]
        return self.join(by_predictor[: self.n_intercepts], by_slope)

    def pullback_sum(self, by_predictor: Array, X: Array) -> Any:
        """`pullback`, summed over the rows."""
        by_slope = self.family.slope_sign * (X @ self.fold(by_predictor).T)
        return self.join(by_predictor[: self.n_intercepts].sum(axis=1), by_slope)

    def relative_loglik(self, predictors: Predictors, y: Array, possible: Array | None = None) -> Array:
        """Minus half of each row's deviance, from `row_predictors` or `predictors`."""
        if not isinstance(predictors, tuple):
            return self.relative_loglik_at(self.rescaled(predictors), y, possible)
        if self.scaled:
            lower, upper, log_precision = predictors
            predictors = _scaled(lower, jnp.exp(log_precision)), _scaled(upper, jnp.exp(log_precision))
        return self.relative_loglik_at(predictors, y, possible)

    def relative_loglik_at(self, z: Predictors, y: Array, possible: Array | None = None) -> Array:
        """Minus half of each row's deviance, from `linear_predictor`."""
        if self.family.brackets and not isinstance(z, tuple):
            bounds = _with_open_ends(z)
            z = _at_level(bounds[:-1], y), _at_level(bounds[1:], y)
        return self.family.relative_loglik(z, y) if possible is None else self.family.limit_loglik(z, y, possible)

    def probs(self, z: Array, possible: Array | None = None) -> Array:
        """The probability of every level, as (levels, rows). It is NaN in a row whose curves cross."""
        if possible is None and (probs := self.family.probs(z)) is not None:
            return probs

        def of_level(level: Array, seen: Predictors) -> Array:
            return self.relative_loglik_at(seen, jnp.full(z.shape[1], level), possible)

        levels = jnp.arange(self.n_levels, dtype=jnp.int32)
        if self.family.brackets:
            bounds = _with_open_ends(z)
            probs = jnp.exp(jax.vmap(of_level)(levels, (bounds[:-1], bounds[1:])))
        else:
            probs = jnp.exp(jax.vmap(of_level, (0, None))(levels, z))
        probs = probs if possible is None else jnp.where(possible, probs, 0)
        return jnp.where(crosses(z)[None], jnp.nan, probs) if self.may_cross else probs

    def fitted(self, z: Array, possible: Array | None = None) -> Array:
        """`probs`, or the mean of a numeric response as (1, rows)."""
        family = self.family
        return family.expectation(z)[None] if isinstance(family, NumericFamily) else self.probs(z, possible)

    def spread(self, shared: Array) -> Array:
        """What one row of eta adds to each predictor, in a shape that broadcasts."""
        if not self.family.other_predictors:
            return shared
        return (np.arange(self.n_intercepts) == 0).astype(shared.dtype).reshape(-1, *[1] * (shared.ndim - 1)) * shared

    def _predictors_at(self, intercepts: Array, eta: Array) -> Array:
        location = eta[: self.n_locations] if self.per_split else self.spread(eta[: self.n_locations])
        z = intercepts.reshape(self.n_intercepts, -1) + self.family.slope_sign * location
        return namespace(z).concatenate([z, -eta[-1:]]) if self.scaled else z

    def tree_flatten(self) -> tuple[list[tuple[Array, ...]], "ModelForm"]:
        """To JAX, a form is static but for the traced values that the user's functions close over."""
        traced: list[tuple[Array, ...]] = []

        def emptied(function: UserFunction, _: object) -> UserFunction:
            assert isinstance(function, Snapshot)
            traced.append(function.traced)
            return function.closing_over(())

        family = self.family.with_functions(emptied)
        return traced, replace(self, family=family) if traced else self

    @classmethod
    def tree_unflatten(cls, form: "ModelForm", traced: list[tuple[Array, ...]]) -> "ModelForm":
        remaining = iter(traced)

        def filled(function: UserFunction, _: object) -> UserFunction:
            assert isinstance(function, Snapshot)
            return function.closing_over(next(remaining))

        return replace(form, family=form.family.with_functions(filled)) if traced else form


def crosses(z: Array) -> Array:
    """The rows in which cumulative probabilities would fall from one split to the next."""
    return namespace(z).any(z[1:] < z[:-1], axis=0)


def _scaled(z: Array, factor: Array) -> Array:
    """An open end stays open, with a derivative of zero."""
    return jnp.where(jnp.isinf(z), z, jnp.where(jnp.isinf(z), 0, z) * factor)


def _with_open_ends(splits: Array) -> Array:
    end = jnp.full_like(splits[:1], jnp.inf)
    return jnp.concatenate([-end, splits, end])


def _at_level(values: Array, y: Array) -> Array:
    """Each row's entry of `values`, which is (levels,) or (levels, rows)."""
    if len(values) > FEW_LEVELS:
        return values[y] if values.ndim == 1 else jnp.take_along_axis(values, y[None], axis=0)[0]
    picked = jnp.broadcast_to(values[0], y.shape)
    for level in range(1, len(values)):
        picked = jnp.where(y == level, values[level], picked)
    return picked
