"""How parameters and rows become linear predictors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxglm.core.backend import namespace
from jaxglm.core.families import Family, Predictors

# Up to here, vectorised comparisons with each level beat a gather or scatter, whose cost is flat.
FEW_LEVELS = 12


class Rows(NamedTuple):
    """A block of data with the rows on the last axis. A row of weight zero counts for nothing."""

    X: Any  # (columns, rows), without a constant column
    y: Any  # level codes from 0
    weights: Any
    offset: Any
    possible: Any = None  # (levels, rows): under separation, the levels that keep any probability
    added: Any = None  # (1, rows): a last column, held apart so that the members of a scan can share X


def contract(subscripts: str, left: Array, right: Array) -> Array:
    """`einsum` at the full precision of the dtype."""
    plain = partial(jnp.einsum, subscripts)
    if left.dtype == jnp.float64:
        return plain(left, right)
    # A GPU rounds float32 products to ten bits unless asked not to. On a CPU, asking selects slow kernels.
    return lax.platform_dependent(left, right, cpu=plain, default=partial(plain, precision=lax.Precision.HIGHEST))


@dataclass(frozen=True)
class Layout:
    """A family with a number of levels. Parameters are the intercepts, then each column's slopes."""

    family: Family
    n_levels: int

    @property
    def n_intercepts(self) -> int:
        return self.n_levels - 1

    @property
    def slopes_per_column(self) -> int:
        return self.n_intercepts if self.family.slopes_per_level else 1

    @property
    def predictors_per_row(self) -> int:
        return 2 if self.family.brackets else self.n_intercepts

    def n_params(self, n_columns: int) -> int:
        return self.n_intercepts + n_columns * self.slopes_per_column

    def names(self, levels: Sequence[str], columns: Sequence[str]) -> list[str]:
        slopes = [name for column in columns for name in self.family.slope_names(levels, column)]
        return self.family.intercept_names(levels) + slopes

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

    def start(self, counts: Any, mean_offset: Any, n_columns: int) -> Any:
        intercepts = self.family.start(counts) - self.family.slope_sign * mean_offset
        return self.join(intercepts, namespace(counts).zeros((n_columns, self.slopes_per_column), counts.dtype))

    def unstandardise(self, params: Any, centre: Any, scale: Any) -> Any:
        """Parameters for the columns x, from those for (x - centre) / scale. Further axes carry over."""
        intercepts, slopes = self.split(params)
        per_column = (-1, *[1] * (slopes.ndim - 1))
        slopes = slopes / scale.reshape(per_column)
        shift = (centre.reshape(per_column) * slopes).sum(axis=0)
        return self.join(intercepts - self.family.slope_sign * shift, slopes)

    def eta(self, params: Array, rows: Rows) -> tuple[Array, Array]:
        """The intercepts, and x'b + offset as (slopes per column, rows)."""
        intercepts, slopes = self.split(params)
        eta = contract("kp,pn->kn", slopes[: len(rows.X)].T, rows.X) + rows.offset[None]
        return intercepts, eta if rows.added is None else eta + slopes[-1][:, None] * rows.added

    def all_predictors(self, intercepts: Any, eta: Any) -> Any:
        """z at every split, as (splits, rows)."""
        return intercepts[:, None] + self.family.slope_sign * eta

    def row_predictors(self, params: Array, rows: Rows) -> Predictors:
        """What the family sees of each row."""
        intercepts, eta = self.eta(params, rows)
        # A row that counts for nothing must not reach a tail where its likelihood overflows, as 0 * inf is NaN.
        idle = (rows.weights[None] == 0) & (jnp.abs(eta) > 0.4 * math.log(jnp.finfo(eta.dtype).max))
        eta = jnp.where(idle, 0, eta)
        if not self.family.brackets:
            return self.all_predictors(intercepts, eta)
        edges, shift = _with_open_ends(intercepts), self.family.slope_sign * eta[0]
        return _at_level(edges[:-1], rows.y) + shift, _at_level(edges[1:], rows.y) + shift

    def seen_at(self, z: Array, y: Array) -> Predictors:
        """What the family sees of each row, from z at every split."""
        if not self.family.brackets:
            return z
        lower, upper = jnp.take_along_axis(_with_open_ends(z), jnp.stack([y, y + 1]), axis=0)
        return lower, upper

    def loglik(self, z: Predictors, y: Array, possible: Array | None = None) -> Array:
        return self.family.loglik(z, y) if possible is None else self.family.limit_loglik(z, y, possible)

    def probs(self, z: Array, possible: Array | None = None) -> Array:
        """The probability of every level, as (levels, rows), from z at every split."""

        def of_level(level: Array, seen: Predictors) -> Array:
            return self.loglik(seen, jnp.full(z.shape[1], level), possible)

        levels = jnp.arange(self.n_levels, dtype=jnp.int32)
        if self.family.brackets:
            edges = _with_open_ends(z)
            probs = jnp.exp(jax.vmap(of_level)(levels, (edges[:-1], edges[1:])))
        else:
            probs = jnp.exp(jax.vmap(of_level, (0, None))(levels, z))
        return probs if possible is None else jnp.where(possible, probs, 0)


def _with_open_ends(splits: Array) -> Array:
    end = jnp.full_like(splits[:1], jnp.inf)
    return jnp.concatenate([-end, splits, end])


def _at_level(values: Array, y: Array) -> Array:
    if len(values) > FEW_LEVELS:
        return values[y]
    picked = jnp.broadcast_to(values[0], y.shape)
    for level in range(1, len(values)):
        picked = jnp.where(y == level, values[level], picked)
    return picked
