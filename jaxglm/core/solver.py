"""A whole fit as one traceable function, for `core.fit` and for the members of a batch."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxglm.core import derivatives as exact
from jaxglm.core import newton
from jaxglm.core.layout import Layout, Rows


class Guide(NamedTuple):
    """A fit to similar rows, from which a member starts."""

    params: Any
    cov: Any
    score_steps: Any  # the most steps to take on scores alone


def standardised(rows: Rows, intercept: Any = True) -> tuple[Rows, Array, Array]:
    """The rows with (X - centre) / scale, the centre and the scale. A fit does not depend on either."""
    share = lax.stop_gradient(rows.weights / rows.weights.sum())[None]
    centre = lax.stop_gradient((rows.X * share).sum(axis=1)) * intercept
    centred = rows.X - centre[:, None]
    scale = lax.stop_gradient((jnp.abs(centred) * share).sum(axis=1))
    # What rounding leaves of a constant column must not be blown up into data.
    scale = jnp.where(scale > 1e3 * jnp.finfo(scale.dtype).eps * jnp.abs(centre), scale, jnp.maximum(jnp.abs(centre), 1))
    return rows._replace(X=centred / scale[:, None]), centre, scale


def solve(layout: Layout, tiles: Rows, free: Array, tol: Any, max_iter: Any, guide: Guide | None = None) -> newton.Maximum:
    """Maximise over `tiles`, which are rows with a leading axis."""

    def summed(function: Callable[[Layout, Array, Rows], Any], params: Array) -> Any:
        return _sum_over_tiles(partial(function, layout, params), tiles)

    if guide is None:
        counts = _sum_over_tiles(lambda rows: exact.sum_by_level(rows.weights, rows.y, layout.n_levels), tiles)
        mean_offset = (tiles.weights * tiles.offset).sum() / counts.sum()
        start = jnp.where(free, layout.start(counts, mean_offset, tiles.X.shape[1]), 0)
    else:
        start = newton.approach(partial(summed, exact.score), guide.params, guide.cov, tol, guide.score_steps)
    return newton.maximise(partial(summed, exact.derivatives), start, free, tol, max_iter)


def _sum_over_tiles(function: Callable[[Rows], Any], tiles: Rows) -> Any:
    if len(tiles.y) == 1:
        return function(jax.tree.map(lambda part: part[0], tiles))
    return jax.tree.map(lambda part: part.sum(axis=0), lax.map(function, tiles))
