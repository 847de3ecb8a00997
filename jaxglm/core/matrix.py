"""Products with the design matrix: X b, X'r and X'WX, each in the form that XLA runs fastest.

The matrix is that of a `Rows` record: dense columns, and perhaps a coded factor or one added column after them.
"""

import math
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxglm.core.backend import Array, namespace
from jaxglm.core.rows import Rows, sum_by_code

_BAND, _MOST_BANDS = 64, 6

#: Upper triangles as (quantities, pairs), or a list of bands down to the diagonal, each (quantities, rows, columns).
PackedGrams = Array | list[Array]


def times_slopes(slopes: Array, rows: Rows) -> Array:
    """X b: from slopes of shape (columns, predictors) to (predictors, rows). It takes NumPy arrays too."""
    eta = slopes[: len(rows.X)].T @ rows.X
    if rows.codes is not None:
        effects = jnp.asarray(slopes[len(rows.X) :].T)
        eta = eta + effects.at[:, rows.codes].get(mode="promise_in_bounds", wrap_negative_indices=False)
    return eta if rows.added is None else eta + slopes[-1][:, None] * rows.added


def all_columns(rows: Rows) -> Array:
    """The whole matrix, dense, as (columns, rows)."""
    if rows.codes is not None:
        return jnp.concatenate([rows.X, jax.nn.one_hot(rows.codes, rows.n_indicators, dtype=rows.X.dtype, axis=0)])
    return rows.X if rows.added is None else jnp.concatenate([rows.X, rows.added])


def times_columns(values: Array, rows: Rows) -> Array:
    """X'r: from (quantities, rows) to (quantities, columns)."""
    # XLA's fast matrix-vector kernel wants the matrix on the left.
    single = len(values) == 1
    result = jnp.einsum("pn,n->p", rows.X, values[0])[None] if single else jnp.einsum("kn,pn->kp", values, rows.X)
    if rows.codes is not None:
        return jnp.concatenate([result, _by_code(values, rows)], axis=1)
    if rows.added is None:
        return result
    return jnp.concatenate([result, jnp.einsum("kn,n->k", values, rows.added[0])[:, None]], axis=1)


def packed_grams(weights: Array, rows: Rows, sharing: int = 1) -> PackedGrams:
    """X diag(w) X' for each w of `weights`. XLA has no product for a symmetric result, so repeats are left out."""
    X = rows.X

    def bands(weights: Array) -> PackedGrams:
        weighted, n_bands = X * weights[None], min(max(len(X) // _BAND, 1), _MOST_BANDS)
        bounds = pairwise(len(X) * turn // n_bands for turn in range(n_bands + 1))
        return [jnp.einsum("pn,qn->pq", weighted[low:high], X[:high]) for low, high in bounds]

    if len(weights) * sharing > 1 and pairs_columns(len(weights) * sharing, len(X)):
        left, right = pairs(len(X))[0]
        packed = jnp.einsum("kn,pn->kp", weights, X[left] * X[right])
    else:
        packed = [band[None] for band in bands(weights[0])] if len(weights) == 1 else lax.map(bands, weights)
    return packed if rows.codes is None and rows.added is None else [_bordered(grams_of(packed), weights, rows)]


def grams_of(packed: PackedGrams) -> Array:
    """As (quantities, columns, columns), on NumPy or traced."""
    if not isinstance(packed, list):
        return packed[:, pairs(math.isqrt(2 * packed.shape[1]))[1]]
    if len(packed) == 1:
        return packed[0]
    xp, size = namespace(packed[0]), packed[-1].shape[2]
    lower = xp.concatenate([xp.pad(band, [(0, 0), (0, 0), (0, size - band.shape[2])]) for band in packed], axis=1)
    return xp.where(np.tri(size, dtype=bool)[None], lower, lower.swapaxes(1, 2))


def _bordered(result: Array, weights: Array, rows: Rows) -> Array:
    """With the columns that are held apart from X."""
    X = rows.X
    if rows.codes is not None:
        border = _by_code((weights[:, None] * X[None]).reshape(-1, X.shape[1]), rows).reshape(len(weights), len(X), -1)
        return jnp.block([[result, border], [border.swapaxes(1, 2), jax.vmap(jnp.diag)(_by_code(weights, rows))]])
    assert rows.added is not None
    border = times_columns(weights * rows.added, rows)
    return jnp.concatenate([jnp.concatenate([result, border[:, :-1, None]], axis=2), border[:, None]], axis=1)


def _by_code(values: Array, rows: Rows) -> Array:
    """From (quantities, rows) to (quantities, indicators)."""
    assert rows.codes is not None
    return sum_by_code(values.T, rows.codes, rows.n_indicators).T


def pairs_columns(n_grams: int, n_columns: int) -> bool:
    """Whether to multiply the pairs of columns once, rather than weight the columns for each Gram matrix."""
    return 4 * n_grams >= 3 * n_columns


def pairs(size: int) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
    """The indices of an upper triangle, and for each (i, j) its position among them."""
    upper = np.triu_indices(size)
    slot = np.empty((size, size), np.int32)
    slot[upper] = slot.T[upper] = np.arange(len(upper[0]))
    return upper, slot
