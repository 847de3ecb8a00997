"""How parameters and rows become linear predictors."""

import math
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxglm.core.backend import namespace
from jaxglm.core.families import Family, NumericFamily, Predictors

# Up to here, vectorised comparisons with each level beat a gather or scatter, whose cost is flat.
FEW_LEVELS = 12


class Rows(NamedTuple):
    """A block of data with the rows on the last axis. A row of weight zero counts for nothing."""

    X: Any  # (columns, rows), without a constant column
    y: Any  # level codes from 0, or a numeric response
    weights: Any
    offset: Any
    possible: Any = None  # (levels, rows): under separation, the levels that keep any probability
    added: Any = None  # (1, rows): a last column, held apart so that the members of a scan can share X
    sampling: Any = None  # the factor of `weights` that is not a frequency
    clusters: Any = None  # codes below the number of rows
    codes: Any = None  # which of some last columns, the indicators of a factor, holds each row's 1
    indicators: Any = None  # an array as long as the number of those columns


class Ties(NamedTuple):
    """A linear map from a model's coefficients to the layout's parameters, which have the same shape.

    Each column's coefficients take its first places, and the places left over are never free.
    """

    matrix: Any
    intercepts_back: Any  # undoes `matrix` among the intercepts


def contract(subscripts: str, left: Array, right: Array) -> Array:
    """`einsum` at the full precision of the dtype."""
    plain = partial(jnp.einsum, subscripts)
    if left.dtype == jnp.float64:
        return plain(left, right)
    # A GPU rounds float32 products to ten bits unless asked not to. On a CPU, asking selects slow kernels.
    return lax.platform_dependent(left, right, cpu=plain, default=partial(plain, precision=lax.Precision.HIGHEST))


@dataclass(frozen=True)
class Layout:
    """The part of a model that is compiled in. Parameters are the intercepts, then each column's slopes.

    Every column has a slope in every row of eta. A model uses fewer by pinning some and tying others, so one
    program serves any choice of terms.
    """

    family: Family
    n_levels: int  # 0 for a numeric response
    per_split: bool = False  # each predictor has a row of eta, though the family's would share one
    scaled: bool = False  # a last row of eta holds the log of the scale
    fingerprint: str = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "fingerprint", self.family.fingerprint())

    @property
    def n_intercepts(self) -> int:
        return self.family.n_predictors(self.n_levels)

    @property
    def n_locations(self) -> int:
        return self.n_intercepts if self.family.slopes_per_level or self.per_split else 1

    @property
    def slopes_per_column(self) -> int:
        return self.n_locations + self.scaled

    @property
    def bracketed(self) -> bool:
        """A row's predictors are a tuple: z below and above its level, and any scale."""
        return self.family.brackets and not self.per_split

    @property
    def predictors_per_row(self) -> int:
        return (2 if self.bracketed else self.n_intercepts) + self.scaled

    @property
    def may_cross(self) -> bool:
        return self.family.brackets and self.per_split

    @property
    def has_limits(self) -> bool:
        return not self.scaled and self.family.has_limits(self.per_split)

    @property
    def canonical(self) -> bool:
        return self.family.canonical and not self.scaled

    def y_dtype(self, real: Any) -> Any:
        return real if self.family.numeric else np.int32

    def n_params(self, n_columns: int) -> int:
        return self.n_intercepts + n_columns * self.slopes_per_column

    def split(self, params: Any) -> tuple[Any, Any]:
        """The intercepts, and the slopes as (columns, slopes per column). Further axes carry over."""
        slopes = params[self.n_intercepts :]
        n_columns = len(slopes) // self.slopes_per_column
        return params[: self.n_intercepts], slopes.reshape(n_columns, self.slopes_per_column, *params.shape[1:])

    def join(self, intercepts: Any, slopes: Any) -> Any:
        flat = slopes.reshape(slopes.shape[0] * slopes.shape[1], *slopes.shape[2:])
        return namespace(slopes).concatenate([intercepts, flat])

    def per_parameter(self, of_intercepts: Any, of_columns: Any) -> Any:
        """One value for all the intercepts and one for each column, spread over the parameters."""
        xp = namespace(of_columns)
        return xp.concatenate(
            [xp.full(self.n_intercepts, of_intercepts), xp.repeat(of_columns, self.slopes_per_column)]
        )

    def start(self, observed: Any, mean_offset: Any, n_columns: int, ties: Ties | None) -> Any:
        xp = namespace(observed)
        intercepts = self.family.start(observed) - self.family.slope_sign * self._spread(mean_offset * xp.ones(1))
        intercepts = intercepts if ties is None else ties.intercepts_back @ intercepts
        return self.join(intercepts, xp.zeros((n_columns, self.slopes_per_column))).astype(observed.dtype)

    def unstandardise(self, params: Any, centre: Any, scale: Any, ties: Ties | None = None) -> Any:
        """Parameters for the columns x, from those for (x - centre) / scale. Further axes carry over.

        The columns of the scale are never centred, as it has no intercept.
        """
        xp, (intercepts, slopes) = namespace(params), self.split(params)
        per_column = (-1, *[1] * (slopes.ndim - 1))
        untied = slopes if ties is None else self.split(xp.tensordot(ties.matrix, params, 1))[1]
        shift = ((centre / scale).reshape(per_column) * untied).sum(axis=0)[: self.n_locations]
        shift = shift if self.per_split else self._spread(shift)
        if ties is not None:
            shift = xp.tensordot(ties.intercepts_back, xp.broadcast_to(shift, intercepts.shape), 1)
        return self.join(intercepts - self.family.slope_sign * shift, slopes / scale.reshape(per_column))

    def eta(self, params: Array, rows: Rows) -> tuple[Array, Array]:
        """The intercepts, and x'b + offset as (slopes per column, rows)."""
        intercepts, slopes = self.split(params)
        eta = self.with_offset(contract("kp,pn->kn", slopes[: len(rows.X)].T, rows.X), rows.offset)
        if rows.codes is not None:
            eta = eta + slopes[len(rows.X) :].T.at[:, rows.codes].get(
                mode="promise_in_bounds", wrap_negative_indices=False
            )
        return intercepts, eta if rows.added is None else eta + slopes[-1][:, None] * rows.added

    def with_offset(self, eta: Any, offset: Any) -> Any:
        reached = self.n_locations if self.family.ordinal else 1
        if offset is None or reached == len(eta):
            return eta if offset is None else eta + offset[None]
        return eta + (np.arange(len(eta)) < reached).astype(eta.dtype)[:, None] * offset[None]

    def all_predictors(self, intercepts: Any, eta: Any) -> Any:
        """(predictors, rows): z at every split before any scaling, and then minus the log of any scale."""
        location = eta[: self.n_locations] if self.per_split else self._spread(eta[: self.n_locations])
        z = intercepts.reshape(self.n_intercepts, -1) + self.family.slope_sign * location
        return namespace(z).concatenate([z, -eta[-1:]]) if self.scaled else z

    def link(self, intercepts: Any, eta: Any) -> Any:
        """z at every split, as (splits, rows)."""
        return self.rescaled(self.all_predictors(intercepts, eta))

    def fold(self, values: Any) -> Any:
        """From derivatives in `all_predictors`, on the first axis, to those in eta, but for `slope_sign`."""
        if self.n_locations == self.n_intercepts:
            return values
        shared = values[: 1 if self.family.other_predictors else self.n_intercepts].sum(axis=0, keepdims=True)
        return namespace(values).concatenate([shared, values[-1:]]) if self.scaled else shared

    def carry(self, by_predictor: Any, X: Any) -> Any:
        """From each row's derivatives in `all_predictors` to its derivatives in the parameters, (parameters, rows)."""
        by_slope = self.family.slope_sign * X[:, None] * self.fold(by_predictor)[None]
        return self.join(by_predictor[: self.n_intercepts], by_slope)

    def carry_sum(self, by_predictor: np.ndarray, X: np.ndarray) -> np.ndarray:
        """`carry`, summed over the rows."""
        by_slope = self.family.slope_sign * X @ self.fold(by_predictor).T
        return self.join(by_predictor[: self.n_intercepts].sum(axis=1), by_slope)

    def row_predictors(self, params: Array, rows: Rows) -> Predictors:
        """What each row's likelihood depends on."""
        intercepts, eta = self.eta(params, rows)
        # A row that counts for nothing must not reach a tail where its likelihood overflows, as 0 * inf is NaN.
        idle = (rows.weights[None] == 0) & (jnp.abs(eta) > 0.4 * math.log(jnp.finfo(eta.dtype).max))
        eta = jnp.where(idle, 0, eta)
        if not self.bracketed:
            return self.all_predictors(intercepts, eta)
        edges, shift = _with_open_ends(intercepts), self.family.slope_sign * eta[0]
        bracket = _at_level(edges[:-1], rows.y) + shift, _at_level(edges[1:], rows.y) + shift
        return (*bracket, -eta[1]) if self.scaled else bracket

    def loglik(self, predictors: Predictors, y: Array, possible: Array | None = None) -> Array:
        """Of each row, from `row_predictors` or `all_predictors`."""
        if not isinstance(predictors, tuple):
            return self.loglik_at(self.rescaled(predictors), y, possible)
        if self.scaled:
            lower, upper, log_precision = predictors
            predictors = _stretched(lower, jnp.exp(log_precision)), _stretched(upper, jnp.exp(log_precision))
        return self.loglik_at(predictors, y, possible)

    def loglik_at(self, z: Predictors, y: Array, possible: Array | None = None) -> Array:
        """Of each row, from `link`."""
        if self.family.brackets and not isinstance(z, tuple):
            edges = _with_open_ends(z)
            z = _at_level(edges[:-1], y), _at_level(edges[1:], y)
        return self.family.loglik(z, y) if possible is None else self.family.limit_loglik(z, y, possible)

    def probs(self, z: Array, possible: Array | None = None) -> Array:
        """The probability of every level, as (levels, rows), from `link`. It is NaN in a row whose curves cross."""
        if possible is None and (probs := self.family.probs(z)) is not None:
            return probs

        def of_level(level: Array, seen: Predictors) -> Array:
            return self.loglik_at(seen, jnp.full(z.shape[1], level), possible)

        levels = jnp.arange(self.n_levels, dtype=jnp.int32)
        if self.family.brackets:
            edges = _with_open_ends(z)
            probs = jnp.exp(jax.vmap(of_level)(levels, (edges[:-1], edges[1:])))
        else:
            probs = jnp.exp(jax.vmap(of_level, (0, None))(levels, z))
        probs = probs if possible is None else jnp.where(possible, probs, 0)
        return jnp.where(crosses(z)[None], jnp.nan, probs) if self.may_cross else probs

    def fitted(self, z: Array, possible: Array | None = None) -> Array:
        """`probs`, or the mean of a numeric response as (1, rows)."""
        family = self.family
        return family.expectation(z)[None] if isinstance(family, NumericFamily) else self.probs(z, possible)

    def _spread(self, shared: Any) -> Any:
        """What one row of eta adds to each predictor, in a shape that broadcasts."""
        if not self.family.other_predictors:
            return shared
        return (np.arange(self.n_intercepts) == 0).astype(shared.dtype).reshape(-1, *[1] * (shared.ndim - 1)) * shared

    def rescaled(self, predictors: Any) -> Any:
        """From `all_predictors` to `link`."""
        return predictors[:-1] * namespace(predictors).exp(predictors[-1:]) if self.scaled else predictors


def crosses(z: Any) -> Any:
    """The rows in which cumulative probabilities would fall from one split to the next."""
    return (z[1:] < z[:-1]).any(axis=0)


def _stretched(z: Array, factor: Array) -> Array:
    """An open end stays open, with a derivative of zero."""
    return jnp.where(jnp.isinf(z), z, jnp.where(jnp.isinf(z), 0, z) * factor)


def _with_open_ends(splits: Array) -> Array:
    end = jnp.full_like(splits[:1], jnp.inf)
    return jnp.concatenate([-end, splits, end])


def _at_level(values: Array, y: Array) -> Array:
    """`values` is (levels,) or (levels, rows)."""
    if len(values) > FEW_LEVELS:
        return values[y] if values.ndim == 1 else jnp.take_along_axis(values, y[None], axis=0)[0]
    picked = jnp.broadcast_to(values[0], y.shape)
    for level in range(1, len(values)):
        picked = jnp.where(y == level, values[level], picked)
    return picked
