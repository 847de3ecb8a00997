"""A matrix held on the device as tiles of (columns, rows), shifted and scaled on the way in."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxglm.runtime.placement import is_resident, precision_scope
from jaxglm.runtime.threads import parallel_map
from jaxglm.runtime.tiles import Tiling, aligned_empty, bucket, sum_over


@dataclass(frozen=True)
class TiledMatrix:
    tiling: Tiling
    n_columns: int
    tiles: list[jax.Array]
    longest_row: float  # the largest Euclidean length
    not_finite: np.ndarray  # the rows that were not finite, and are held as zeros

    @classmethod
    def load(cls, X: Any, tiling: Tiling, shift: np.ndarray, scale: np.ndarray) -> "TiledMatrix":
        """Copy (X - shift) / scale, in one pass that also finds the rows that are not finite."""
        placement = tiling.placement
        shape = (tiling.width, tiling.length)
        resident = is_resident(X)
        # One allocation gets huge pages, which halves the cost of first touching it.
        arena = aligned_empty((len(tiling.spans), *shape), placement.dtype) if placement.on_cpu else None

        def load_tile(turn: int) -> tuple[jax.Array, float, np.ndarray]:
            span = tiling.spans[turn]
            if resident:
                size = span.stop - span.start
                tile, longest, finite = _fill_on_device(X, span.start, shift, 1 / scale, size, shape, placement.dtype)
            else:
                tile = aligned_empty(shape, placement.dtype) if arena is None else arena[turn]
                longest, finite = _fill_on_host(tile, np.asarray(X)[span], shift, 1 / scale)
            return placement.put(tile, turn), float(longest), span.start + _false_at(finite)

        tiles, longest, not_finite = zip(*parallel_map(load_tile, range(len(tiling.spans))), strict=True)
        return cls(tiling, X.shape[1], list(tiles), max(longest) ** 0.5, np.concatenate(not_finite))

    def blocks(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Each tile's rows and its values on the host, without padding."""
        for span, tile in zip(self.tiling.spans, self.tiles, strict=True):
            yield span, np.asarray(tile)[: self.n_columns, : span.stop - span.start]

    def take(self, rows: np.ndarray) -> np.ndarray:
        """The given rows, in ascending order, as (columns, rows) on the host."""
        bounds = np.searchsorted(rows, [span.start for span in self.tiling.spans] + [self.tiling.n_rows])
        taken = np.empty((self.n_columns, len(rows)))

        def take_from(turn: int) -> None:
            part = slice(bounds[turn], bounds[turn + 1])
            if part.start < part.stop:
                positions = rows[part] - self.tiling.spans[turn].start
                taken[:, part] = take_along(self.tiles[turn], positions, axis=1)[: self.n_columns]

        list(parallel_map(take_from, range(len(self.tiles))))
        return taken

    def select(self, rows: np.ndarray) -> "TiledMatrix":
        """The given rows, in tiles of the same shape."""
        tiling = replace(self.tiling, n_rows=len(rows))
        return self.load(self.take(rows).T, tiling, np.zeros(self.n_columns), np.ones(self.n_columns))

    def transformed(self, shift: np.ndarray, mixing: np.ndarray) -> "TiledMatrix":
        """(rows - shift) @ mixing."""
        placement, tiles, longest = self.tiling.placement, [], 0.0
        for turn, (_, block) in enumerate(self.blocks()):
            tile = aligned_empty((self.tiling.width, self.tiling.length), placement.dtype)
            mixed = (block.T - shift) @ mixing
            longest = max(longest, _fill_on_host(tile, mixed, np.zeros(self.n_columns), np.ones(self.n_columns))[0])
            tiles.append(placement.put(tile, turn))
        return replace(self, tiles=tiles, longest_row=longest**0.5)

    def unit_row_gram(self, used: np.ndarray) -> np.ndarray:
        """The cross-products of the `used` rows of [1, X], each scaled to unit length."""
        tiles = list(zip(self.tiles, self.tiling.cut(used, bool, False), strict=True))
        return sum_over(_unit_row_gram, tiles)[: self.n_columns + 1, : self.n_columns + 1]


def take_along(array: Any, positions: np.ndarray, axis: int = 0) -> np.ndarray:
    """`np.take`, which moves only the result when `array` is on an accelerator."""
    if not is_resident(array):
        host = np.asarray(array)
        return host[positions] if axis == 0 else host.take(positions, axis)
    padded = np.resize(positions, bucket(len(positions), 256, per_doubling=1))
    with precision_scope():
        return np.asarray(jnp.take(array, padded, axis)).take(np.arange(len(positions)), axis)


def times_matrix(left: np.ndarray, X: Any) -> np.ndarray:
    """`left @ X.T` in float64 on the host, computed where `X` is."""
    if is_resident(X):
        with precision_scope():
            return np.array(jnp.matmul(left, X.T.astype(jnp.float64)))
    with np.errstate(invalid="ignore", over="ignore"):
        return left @ np.asarray(X).T


def _fill_on_host(tile: np.ndarray, X: np.ndarray, shift: np.ndarray, factor: np.ndarray) -> tuple[float, Any]:
    n_rows, n_columns = X.shape
    tile[n_columns:], tile[:n_columns, n_rows:] = 0, 0
    filled = tile[:n_columns, :n_rows]
    with np.errstate(all="ignore"):
        np.subtract(X.T, shift[:, None], out=filled)
        filled *= factor[:, None]
        squares = np.einsum("pn,pn->n", filled, filled)
    finite = np.isfinite(squares)
    if not finite.all():
        filled[:, ~finite] = squares[~finite] = 0
    return float(squares.max()), finite


@partial(jax.jit, static_argnums=(4, 5, 6))
def _fill_on_device(
    X: jax.Array, start: int, shift: jax.Array, factor: jax.Array, size: int, shape: tuple[int, int], dtype: Any
) -> tuple[jax.Array, jax.Array, jax.Array]:
    filled = ((lax.dynamic_slice_in_dim(X, start, size).T - shift[:, None]) * factor[:, None]).astype(dtype)
    squares = (filled * filled).sum(axis=0)
    finite = jnp.isfinite(squares)
    tile = jnp.pad(jnp.where(finite[None], filled, 0), [(0, shape[0] - len(filled)), (0, shape[1] - size)])
    return tile, jnp.where(finite, squares, 0).max(), finite


def _false_at(mask: Any) -> np.ndarray:
    return np.empty(0, int) if mask.all() else np.flatnonzero(~np.asarray(mask))


@jax.jit
def _unit_row_gram(tile: tuple[jax.Array, jax.Array]) -> jax.Array:
    X, used = tile
    design = jnp.pad(X.astype(jnp.float64), [(1, 0), (0, 0)], constant_values=1)
    weights = used / (design * design).sum(axis=0)
    return jnp.einsum("pn,qn->pq", design * weights[None], design)
