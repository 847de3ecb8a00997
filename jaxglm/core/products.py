"""Sums over rows, each in the form that XLA runs fastest."""

import math
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxglm.core.backend import namespace
from jaxglm.core.layout import FEW_LEVELS, Rows, contract

_STRIP, _MOST_STRIPS = 64, 6

#: Upper triangles as (quantities, pairs), or a list of strips down to the diagonal, each (quantities, rows, columns).
PackedGrams = Any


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


def packed_grams(weights: Array, rows: Rows, sharing: int = 1) -> PackedGrams:
    """X diag(w) X' for each w of `weights`. XLA has no product for a symmetric result, so repeats are left out."""
    X = rows.X

    def strips(weights: Array) -> PackedGrams:
        weighted, n_strips = X * weights[None], min(max(len(X) // _STRIP, 1), _MOST_STRIPS)
        bounds = pairwise(len(X) * turn // n_strips for turn in range(n_strips + 1))
        return [contract("pn,qn->pq", weighted[low:high], X[:high]) for low, high in bounds]

    if len(weights) * sharing > 1 and pairs_columns(len(weights) * sharing, len(X)):
        left, right = pairs(len(X))[0]
        packed = contract("kn,pn->kp", weights, X[left] * X[right])
    else:
        packed = [strip[None] for strip in strips(weights[0])] if len(weights) == 1 else lax.map(strips, weights)
    return packed if rows.codes is None and rows.added is None else [_bordered(grams_of(packed), weights, rows)]


def grams_of(packed: PackedGrams) -> Any:
    """As (quantities, columns, columns), on NumPy or traced."""
    if not isinstance(packed, list):
        return packed[:, pairs(math.isqrt(2 * packed.shape[1]))[1]]
    if len(packed) == 1:
        return packed[0]
    xp, size = namespace(packed[0]), packed[-1].shape[2]
    lower = xp.concatenate([xp.pad(strip, [(0, 0), (0, 0), (0, size - strip.shape[2])]) for strip in packed], axis=1)
    return xp.where(np.tri(size, dtype=bool)[None], lower, lower.swapaxes(1, 2))


def _bordered(result: Array, weights: Array, rows: Rows) -> Array:
    """With the columns that are held apart from X."""
    X = rows.X
    if rows.codes is not None:
        edge = _by_code((weights[:, None] * X[None]).reshape(-1, X.shape[1]), rows).reshape(len(weights), len(X), -1)
        return jnp.block([[result, edge], [edge.swapaxes(1, 2), jax.vmap(jnp.diag)(_by_code(weights, rows))]])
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
