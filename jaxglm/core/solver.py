"""A whole fit as one traceable function, for `core.fit` and for the members of a batch."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxglm.core import derivatives as exact
from jaxglm.core import newton
from jaxglm.core.layout import Layout, Rows, Ties, contract
from jaxglm.core.likelihood import Likelihood, Quantity, row_quantity
from jaxglm.core.products import sum_by_level

_MOST_SCORE_STEPS = 16


def standardised(X: Array, weights: Array, centred: Any = True) -> tuple[Array, Array, Array]:
    """(X - centre) / scale for tiles of (columns, rows), the centre and the scale. `centred` may vary by column."""
    share = lax.stop_gradient(weights / weights.sum())

    def mean(values: Array) -> Array:
        return contract("tpn,tn->tp", lax.stop_gradient(values), share).sum(axis=0)

    centre = mean(X) * centred
    deviations = X - centre[None, :, None]
    scale = mean(jnp.abs(deviations))
    # What rounding leaves of a constant column must not be blown up into data.
    varies = scale > 100 * jnp.finfo(scale.dtype).eps * jnp.abs(centre)
    scale = jnp.where(varies, scale, jnp.maximum(jnp.abs(centre), 1))
    return deviations * (1 / scale)[None, :, None], centre, scale


def unstandardised(
    layout: Layout, params: Array, cov: Array, centre: Array, scale: Array, ties: Ties | None = None
) -> tuple[Array, Array]:
    back = partial(layout.unstandardise, centre=centre, scale=scale, ties=ties)
    return back(params), back(back(cov).T)


def sum_over_tiles(function: Callable[..., Any], tiles: Any, count: Any, *arguments: Any) -> Any:
    """The sum of `function(*arguments, tile)` over the first `count` of `tiles`."""
    of_tile = partial(function, *arguments)
    first = jax.tree.map(lambda part: part[0], tiles)
    if len(jax.tree.leaves(tiles)[0]) == 1:
        return of_tile(first)
    traced_once = jax.jit(of_tile)

    def add(turn: Array, total: Any) -> Any:
        pick = partial(lax.dynamic_index_in_dim, index=turn, keepdims=False, allow_negative_indices=False)
        return jax.tree.map(jnp.add, total, traced_once(jax.tree.map(pick, tiles)))

    return lax.fori_loop(0, count, add, jax.tree.map(jnp.zeros_like, traced_once.eval_shape(first)))


@dataclass(frozen=True, kw_only=True)
class Member(Likelihood):
    """One fit's standardised rows, with a leading axis of tiles."""

    tiles: Rows
    sharing: int = 1  # see `derivatives`

    @property
    def y(self) -> Array:
        return self.tiles.y.ravel()

    @property
    def row_weights(self) -> Array:
        return self.tiles.weights.ravel()

    def mean(self, quantity: Quantity) -> Array:
        values = row_quantity(self.layout, quantity, self.y, self.tiles.offset.ravel())
        return (self.row_weights * values).sum() / self.total_weight

    @property
    def dtype(self) -> Any:
        return self.tiles.X.dtype

    @property
    def counts(self) -> Array:
        if self.layout.family.numeric:
            return self.row_weights.sum()[None]
        return sum_by_level(self.row_weights, self.y, self.layout.n_levels)

    def sum_over_rows(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return exact.unpacked(sum_over_tiles(partial(function, self.layout), self.tiles, len(self.tiles.y), *arguments))

    def derivatives(self, params: Array, loglik: bool = True) -> exact.Derivatives:
        """Without `loglik` it is zero, which saves its logarithms: up to a third of the work."""

        def of_tile(layout: Layout, params: Array, rows: Rows) -> exact.Derivatives:
            found = exact.packed_derivatives(layout, params, rows, self.sharing)
            return found if loglik else found._replace(loglik=jnp.zeros_like(found.loglik))

        return self.total(of_tile, params)

    def cluster_scores(self, params: Array) -> tuple[Array, Array] | None:
        if self.tiles.clusters is None:
            return None
        scores = jax.vmap(partial(exact.row_scores, self.layout, self.untied(params)))(self.tiles)
        clusters, size = self.tiles.clusters.ravel(), self.tiles.clusters.size
        totals = jax.ops.segment_sum(scores.swapaxes(1, 2).reshape(size, -1), clusters, size)
        return totals, self.n_clusters

    @property
    def n_clusters(self) -> Array:
        return (jax.ops.segment_sum(self.row_weights, self.tiles.clusters.ravel(), self.tiles.clusters.size) > 0).sum()

    def full_step(self, params: Array, tol: Any, loglik: bool = False) -> newton.Maximum:
        return newton.full_step(self.derivatives(params, loglik), params, self.free, tol)

    def short_cut(self, aim: Any, tol: Any, params: Array | None, cov: Array | None, loglik: bool) -> newton.Maximum:
        """Get within `aim` cheaply, in float32, and prove it with one exact step. It need not converge.

        `params` and `cov` are those of a fit to similar rows, where there is one.
        """
        tiles, ties, params, cov = single_precision((self.tiles, self.ties, params, cov))
        rough = replace(self, tiles=tiles, ties=ties)
        start = rough.start() if params is None else params
        if cov is None:
            start, _, cov, *_ = rough.full_step(start, tol)
        near = newton.approach(rough.score, start, cov, aim, _MOST_SCORE_STEPS, worst_rate=1.5)
        return self.full_step(near.astype(self.tiles.X.dtype), tol, loglik)


def single_precision(arrays: Any) -> Any:
    return jax.tree.map(lambda part: part.astype(jnp.float32) if part.dtype.kind == "f" else part, arrays)
