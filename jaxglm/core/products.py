"""Sums over rows, each in the form that XLA runs fastest."""

from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxglm.core.layout import FEW_LEVELS, Rows, contract

_STRIP, _MOST_STRIPS = 48, 6


def times_columns(values: Array, rows: Rows) -> Array:
    """From (quantities, rows) to (quantities, columns)."""
    # XLA's fast matrix-vector kernel wants the matrix on the left.
    single = len(values) == 1
    result = contract("pn,n->p", rows.X, values[0])[None] if single else contract("kn,pn->kp", values, rows.X)
    if rows.codes is not None:
        return jnp.concatenate([result, _by_code(values, rows)], axis=1)
    if rows.added is None:
        return result
    return jnp.concatenate([result, contract("kn,n->k", values, rows.added[0])[:, None]], axis=1)


def grams(weights: Array, rows: Rows, sharing: int = 1) -> Array:
    """X diag(w) X' for each w of `weights`, as (quantities, columns, columns)."""
    X = rows.X

    def gram(weights: Array) -> Array:
        weighted, n_strips = X * weights[None], min(len(X) // _STRIP, _MOST_STRIPS)
        if n_strips < 2:
            return contract("pn,qn->pq", weighted, X)
        # XLA has no product for a symmetric result, so only the strips up to the diagonal are computed.
        strips = pairwise(len(X) * turn // n_strips for turn in range(n_strips + 1))
        lower = [
            jnp.pad(contract("pn,qn->pq", weighted[low:high], X[:high]), [(0, 0), (0, len(X) - high)])
            for low, high in strips
        ]
        return jnp.where(jnp.tri(len(X), dtype=bool), jnp.concatenate(lower), jnp.concatenate(lower).T)

    if len(weights) * sharing > 1 and pairs_columns(len(weights) * sharing, len(X)):
        (left, right), slot = pairs(len(X))
        result = contract("kn,pn->kp", weights, X[left] * X[right])[:, slot]
    else:
        result = gram(weights[0])[None] if len(weights) == 1 else lax.map(gram, weights)
    if rows.codes is not None:
        edge = _by_code((weights[:, None] * X[None]).reshape(-1, X.shape[1]), rows).reshape(len(weights), len(X), -1)
        return jnp.block([[result, edge], [edge.swapaxes(1, 2), jax.vmap(jnp.diag)(_by_code(weights, rows))]])
    if rows.added is None:
        return result
    edge = times_columns(weights * rows.added, rows)
    return jnp.concatenate([jnp.concatenate([result, edge[:, :-1, None]], axis=2), edge[:, None]], axis=1)


def _by_code(values: Array, rows: Rows) -> Array:
    """From (quantities, rows) to (quantities, indicators)."""
    return jax.ops.segment_sum(values.T, rows.codes, len(rows.indicators), mode="promise_in_bounds").T


def pairs_columns(n_grams: int, n_columns: int) -> bool:
    """Whether to multiply the pairs of columns once, rather than weight the columns for each Gram matrix."""
    return 4 * n_grams >= 3 * n_columns


def pairs(size: int) -> tuple[tuple[Any, ...], Any]:
    """The indices of an upper triangle, and for each (i, j) its position among them."""
    upper = np.triu_indices(size)
    slot = np.empty((size, size), np.int32)
    slot[upper] = slot.T[upper] = np.arange(len(upper[0]))
    return upper, slot


def sum_by_level(values: Array, y: Array, n_levels: int) -> Array:
    if n_levels > FEW_LEVELS:
        return jax.ops.segment_sum(values, y, n_levels)
    return contract("kn,n->k", (y[None] == jnp.arange(n_levels, dtype=y.dtype)[:, None]).astype(values.dtype), values)
