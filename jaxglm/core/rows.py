"""The rows of a model as arrays, and sums over them."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxglm.core.backend import Array, targets_accelerator

Total = TypeVar("Total")

#: Up to here, vectorised comparisons with each level beat a gather or scatter, whose cost is flat.
FEW_LEVELS = 12


class Rows(NamedTuple):
    """A block of data with the rows on the last axis. A row of weight zero counts for nothing.

    Compiled code always gets the first four fields. On the host, the matrix is held apart, and weights of one and an
    offset of zero are None.
    """

    X: Array = None  # pyright: ignore[reportAssignmentType]  # (columns, rows), without a constant column
    y: Array = None  # pyright: ignore[reportAssignmentType]  # level codes from 0, or a numeric response
    weights: Any = None
    offset: Any = None
    possible: Array | None = None  # (levels, rows): under separation, the levels that keep any probability
    added: Array | None = None  # (1, rows): a last column, held apart so that the members of a scan can share X
    sampling: Array | None = None  # the factor of `weights` that is not a frequency
    clusters: Array | None = None  # codes below the number of rows
    codes: Array | None = None  # which of some last columns, the indicators of a factor, holds each row's 1
    indicators: Array | None = None  # an array as long as the number of those columns

    @property
    def n_indicators(self) -> int:
        return 0 if self.indicators is None else len(self.indicators)

    def squared_lengths(self) -> Array:
        """Of each row of the matrix, with the intercept's 1. A leading axis of tiles carries over."""
        own = sum((part * part).sum(axis=-2) for part in (self.X, self.added) if part is not None)
        return 1 + (self.codes is not None) + jnp.asarray(own)

    def take(self, rows: Array | slice) -> "Rows":
        return jax.tree.map(lambda values: values[..., rows], self)

    def overlaid(self, other: "Rows") -> "Rows":
        """These rows with every field that `other` has."""
        return Rows._make(own if new is None else new for own, new in zip(self, other, strict=True))


def sum_over_tiles(function: Callable[[Rows], Total], tiles: Rows, count: Array | int) -> Total:
    """The sum of `function` over the first `count` tiles, which lie along the first axis of every field.

    A CPU takes them in turn, so that each stays in its cache. An accelerator takes them all at once, so there the
    spare ones must have weight zero.
    """
    first = jax.tree.map(lambda part: part[0], tiles)
    if len(tiles.weights) == 1:
        return function(first)
    if targets_accelerator():
        return jax.tree.map(lambda part: _widened(part).sum(axis=0).astype(part.dtype), jax.vmap(function)(tiles))
    traced_once = jax.jit(function)

    def add(turn: jax.Array, total: Total) -> Total:
        pick = partial(lax.dynamic_index_in_dim, index=turn, keepdims=False, allow_negative_indices=False)
        return jax.tree.map(jnp.add, total, traced_once(jax.tree.map(pick, tiles)))

    return lax.fori_loop(0, count, add, jax.tree.map(jnp.zeros_like, traced_once.eval_shape(first)))


def sum_by_level(values: Array, y: Array, n_levels: int) -> Array:
    """The total of `values` in the rows of each level."""
    if isinstance(y, np.ndarray):
        return np.bincount(y, values, n_levels).astype(np.float64)
    if n_levels > FEW_LEVELS:
        return sum_by_code(values, y, n_levels)
    return (y[None] == jnp.arange(n_levels, dtype=y.dtype)[:, None]).astype(values.dtype) @ values


def sum_by_code(values: Array, codes: Array, n_codes: int) -> Array:
    """The totals along the first axis of `values` for each code. A long float32 scatter would lose digits."""
    return jax.ops.segment_sum(_widened(values), codes, n_codes, mode="promise_in_bounds").astype(values.dtype)


def _widened(values: Array) -> Array:
    return values.astype(jax.dtypes.canonicalize_dtype(np.float64)) if values.dtype == np.float32 else values
