"""`TiledMatrix`: a matrix held on the devices in tiles of (columns, rows), standardised on the way in."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import DTypeLike

from jaxglm.core.backend import Array
from jaxglm.core.rows import Rows
from jaxglm.core.standardiser import Standardiser
from jaxglm.engine.placement import Device, is_resident, precision_scope, put
from jaxglm.engine.programs import compiled
from jaxglm.engine.threads import parallel_map
from jaxglm.engine.tiling import Chunk, Share, Tiling, bucket, write_tiles
from jaxglm.indicators import CodedMatrix, Indicators

#: The user's matrix, of (rows, columns), on the host or on accelerators.
Matrix = Array | CodedMatrix

# Tiles are written and checked this many values at a time, while they are in the cache.
_HOT_VALUES = 2**17
_BAND_ROWS = 64


@dataclass(frozen=True)
class TiledMatrix:
    tiling: Tiling
    n_columns: int
    blocks: list[jax.Array]
    longest_row: float  # the largest Euclidean length
    not_finite: np.ndarray  # the rows that were not finite, and are held as zeros
    indicators: Indicators | None = None  # columns that are not in the tiles, though they count in `n_columns`

    @classmethod
    def load(cls, X: Matrix, tiling: Tiling, standardiser: Standardiser) -> "TiledMatrix":
        """Copy the standardised columns, in one pass that also finds the rows that are not finite."""
        centre, scale, mixing = standardiser
        if isinstance(X, CodedMatrix) and mixing is None:
            others = Standardiser(X.indicators.others(centre), X.indicators.others(scale))
            return cls.load(X.others, tiling, others).with_indicators(X.indicators)
        if is_resident(X) or not tiling.placement.on_cpu:
            fill = partial(_filled_on_device, X, tiling, standardiser)
        else:
            fill = partial(_filled_on_host, X, tiling.allocate((tiling.width,), tiling.placement.dtype), standardiser)
        blocks, longest, not_finite = zip(*tiling.map(lambda turn: fill(tiling.chunks[turn])), strict=True)
        return cls(tiling, len(centre), list(blocks), max(longest) ** 0.5, np.concatenate(not_finite))

    def __reduce__(self) -> tuple[object, ...]:
        """As NumPy values, since a process without x64 would unpickle a JAX array as float32."""
        values = self._take_tiled(np.arange(self.tiling.n_rows))
        return _restored, (values, replace(self.tiling, shares=None), self.not_finite, self.indicators)

    @property
    def radius(self) -> float:
        """The greatest length of a row, with a 1 before it."""
        return float(np.hypot(1, self.longest_row))

    @property
    def kernel_width(self) -> int:
        """The number of columns that a compiled function sees: those of the tiles, and then any indicators."""
        return self.tiling.width + (0 if self.indicators is None else bucket(self.indicators.width + 1, 32))

    @cached_property
    def places(self) -> np.ndarray:
        """The place of each column among those."""
        tiled, indicators = np.arange(self._n_tiled), self.indicators
        return (
            tiled if indicators is None else indicators.spliced(tiled, self.tiling.width + np.arange(indicators.width))
        )

    @cached_property
    def row_blocks(self) -> list[Rows]:
        """The fields of each block that describe the matrix."""
        if self.indicators is None:
            return [Rows(X=block) for block in self.blocks]
        stand_in = np.zeros((self.tiling.tiles_per_block, self.kernel_width - self.tiling.width), bool)
        codes = self.tiling.cut(self.indicators.codes, np.int32)
        return [Rows(X=block, codes=own, indicators=stand_in) for block, own in zip(self.blocks, codes, strict=True)]

    def on_host(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Each chunk's rows, and their values as (columns, rows)."""
        for block, chunk in zip(self.blocks, self.tiling.chunks, strict=True):
            tiles = np.asarray(block)[: chunk.n_tiles, : self._n_tiled]
            yield chunk.rows, self._in_full(np.concatenate(tiles, axis=1)[:, : chunk.size], chunk.rows)

    def take(self, rows: np.ndarray) -> np.ndarray:
        """The given rows, in ascending order, as (columns, rows) on the host."""
        return self._in_full(self._take_tiled(rows), rows)

    def select(self, rows: np.ndarray) -> "TiledMatrix":
        """The given rows, in tiles of the same shape."""
        tiling = replace(self.tiling, n_rows=len(rows), shares=None)
        return _restored(self._take_tiled(rows), tiling, np.empty(0, int), self.indicators and self.indicators.at(rows))

    def in_single_precision(self) -> "TiledMatrix":
        tiling = replace(self.tiling, placement=replace(self.tiling.placement, dtype=np.dtype(np.float32)))
        blocks = tiling.map(lambda turn: compiled(_narrowed, tiling.chunks[turn].device)(self.blocks[turn]))
        return replace(self, tiling=tiling, blocks=list(blocks))

    def on_columns(self, columns: np.ndarray) -> "TiledMatrix":
        """Some of the columns of a matrix without indicators, picked where they lie."""
        tiling = replace(self.tiling, width=len(columns))
        blocks = self.tiling.map(
            lambda turn: compiled(_gather, tiling.chunks[turn].device)(self.blocks[turn], [None, columns])
        )
        return replace(self, tiling=tiling, n_columns=len(columns), blocks=list(blocks))

    def with_indicators(self, indicators: Indicators) -> "TiledMatrix":
        n_columns, longest_row = self.n_columns + indicators.width, float(np.hypot(self.longest_row, 1))
        return replace(self, n_columns=n_columns, longest_row=longest_row, indicators=indicators)

    def _take_tiled(self, rows: np.ndarray) -> np.ndarray:
        tiling = self.tiling
        bounds = np.searchsorted(rows, [chunk.rows.start for chunk in tiling.chunks] + [tiling.n_rows])
        taken = np.empty((self._n_tiled, len(rows)))
        columns = np.arange(self._n_tiled)[:, None] * tiling.length

        def take_from(turn: int) -> None:
            part, block = slice(bounds[turn], bounds[turn + 1]), self.blocks[turn]
            tile, position = np.divmod(rows[part] - tiling.chunks[turn].rows.start, tiling.length)
            if is_resident(block) and 2 * len(tile) < tiling.capacity:
                taken[:, part] = _gathered(block, tile, slice(None), position).T[: self._n_tiled]
            else:
                taken[:, part] = np.asarray(block).take(columns + (tile * tiling.width * tiling.length + position))

        list(parallel_map(take_from, np.flatnonzero(np.diff(bounds)).tolist()))
        return taken

    @property
    def _n_tiled(self) -> int:
        return self.n_columns - (0 if self.indicators is None else self.indicators.width)

    def _in_full(self, tiled: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
        return tiled if self.indicators is None else self.indicators.at(rows).among(tiled)


def _restored(values: np.ndarray, tiling: Tiling, not_finite: np.ndarray, indicators: Indicators | None) -> TiledMatrix:
    matrix = replace(TiledMatrix.load(values.T, tiling, Standardiser.identity(len(values))), not_finite=not_finite)
    return matrix if indicators is None else matrix.with_indicators(indicators)


def _narrowed(block: jax.Array) -> jax.Array:
    return block.astype(np.float32)


def shares_of(X: object, devices: tuple[Device, ...] | None = None) -> tuple[Share, ...] | None:
    """Where the rows of an array on accelerators lie. One that each device holds whole is shared evenly."""
    if not (isinstance(X, jax.Array) and is_resident(X)):
        return None
    devices = devices or tuple(X.devices())
    held = {shard.index[0].indices(len(X))[:2]: shard.device for shard in X.addressable_shards}
    if len(held) == 1 or not set(held.values()) <= set(devices):
        bounds = np.linspace(0, len(X), len(devices) + 1).astype(int).tolist()
        held = {(start, stop): device for start, stop, device in zip(bounds, bounds[1:], devices, strict=False)}
    return tuple(Share(slice(*rows), device) for rows, device in sorted(held.items()) if rows[0] < rows[1])


def local_part(array: jax.Array, rows: slice, device: Device) -> tuple[jax.Array, int]:
    """An array on `device` that holds these rows of `array`, and the row at which it starts."""
    for shard in array.addressable_shards:
        start, stop, _ = shard.index[0].indices(len(array))
        if (
            shard.device == device
            and start <= rows.start
            and rows.stop <= stop
            and shard.data.shape[1:] == array.shape[1:]
        ):
            return shard.data, start
    return put(array, device), 0


def take_rows(X: Matrix, rows: np.ndarray | slice) -> np.ndarray:
    """`X[rows]` on the host. Only those rows move when `X` is on accelerators."""
    if isinstance(X, jax.Array) and (shares := shares_of(X)):
        rows = np.arange(*rows.indices(len(X))) if isinstance(rows, slice) else rows
        taken = np.empty((len(rows), *X.shape[1:]), X.dtype)
        for share in shares:
            if (inside := (rows >= share.rows.start) & (rows < share.rows.stop)).any():
                part, start = local_part(X, *share)
                taken[inside] = _gathered(part, rows[inside] - start)
        return taken
    return X[rows] if isinstance(X, CodedMatrix) else np.asarray(X)[rows]


def furthest_from(X: Matrix, used: np.ndarray, columns: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """For some columns, the greatest finite distance of a used row from their centres."""
    if not (isinstance(X, jax.Array) and (shares := shares_of(X))):
        distances = (np.abs(np.asarray(X)[:, column] - centre) for column, centre in zip(columns, centres, strict=True))
        return np.array([away.max(where=used & np.isfinite(away), initial=0) for away in distances])
    everywhere, found = np.zeros(X.shape[1]), []
    everywhere[columns] = centres
    for share in shares:
        part, start = local_part(X, *share)
        with precision_scope():
            counted = True if used.all() else used[start : start + len(part), None]
            found.append(compiled(_furthest, share.device)(part, everywhere, counted))
    return np.max(found, axis=0)[columns]


def _furthest(X: jax.Array, centres: jax.Array, counted: jax.Array) -> jax.Array:
    away = jnp.abs(X - centres)
    return jnp.where(counted & jnp.isfinite(away), away, 0).max(axis=0)


def _gathered(array: jax.Array, *index: np.ndarray | slice) -> np.ndarray:
    """`array[index]` on the host, with the positions padded so that few programs are compiled."""
    size = len(np.asarray(index[0]))
    padded = [None if isinstance(part, slice) else np.resize(part, bucket(size, 256, per_doubling=1)) for part in index]
    with precision_scope():
        return np.asarray(compiled(_gather, array.device)(array, padded))[:size]


def _gather(array: jax.Array, index: list[jax.Array | None]) -> jax.Array:
    return array[tuple(slice(None) if part is None else part for part in index)]


@np.errstate(all="ignore")
def _filled_on_host(
    X: Matrix, memory: Callable[[Chunk], np.ndarray], standardiser: Standardiser, chunk: Chunk
) -> tuple[Any, float, np.ndarray]:
    """The block, the greatest squared length of its rows, and those that are not finite."""
    block, values = memory(chunk), take_rows(X, chunk.rows)
    if standardiser.mixing is not None:  # it starts from X, as it would blow up the rounding of float32 tiles
        values, standardiser = standardiser.standardise(values.T).T, Standardiser.identity(values.shape[1])
    (n_rows, n_columns), (_, width, length) = values.shape, block.shape
    squares = np.empty((-(-n_rows // length), length))
    step = max(1, _HOT_VALUES // (width * length))
    # NumPy's loops are twice as fast without broadcasting along the last axis.
    repeats, centre = length if width * length <= _HOT_VALUES else 1, np.asarray(standardiser.centre)[:, None]
    centres, factors = (np.repeat(part, repeats, axis=1) for part in (centre, 1 / standardiser.scale[:, None]))
    for start in range(0, len(squares), step):
        hot = slice(start, min(start + step, len(squares)))
        block[hot, n_columns:] = 0
        # Centring comes before any rounding to float32.
        tiles = block[hot, :n_columns] if block.dtype == np.float64 else np.empty((hot.stop - start, n_columns, length))
        rows = values[hot.start * length : hot.stop * length]
        if repeats == 1 and len(rows) == length and rows.flags.c_contiguous:
            for low in range(0, length, _BAND_ROWS):  # a tile this wide would leave the cache while it is transposed
                tiles[0, :, low : low + _BAND_ROWS] = rows[low : low + _BAND_ROWS].T
        else:
            write_tiles(tiles, rows.T, fill=centre)
        tiles -= centres
        tiles = np.multiply(tiles, factors, out=block[hot, :n_columns])
        squares[hot] = np.einsum("tpn,tpn->tn", tiles, tiles)
    not_finite = np.flatnonzero(~np.isfinite(squares))
    if len(not_finite):
        tile, position = np.divmod(not_finite, length)
        block[tile, :, position] = squares[tile, position] = 0
    return put(block, chunk.device), float(squares.max()), chunk.rows.start + not_finite


def _filled_on_device(
    X: Matrix, tiling: Tiling, standardiser: Standardiser, chunk: Chunk
) -> tuple[Any, float, np.ndarray]:
    """As `_filled_on_host`."""
    shape = tiling.tiles_per_block, tiling.width, tiling.length
    fill = compiled(_standardised_tiles, chunk.device, shape, tiling.placement.dtype)
    block, summary, not_finite = fill(*chunk_source(X, chunk, tiling.capacity), chunk.size, standardiser)
    longest, n_not_finite = np.asarray(summary)
    return block, float(longest), chunk.rows.start + np.flatnonzero(not_finite if n_not_finite else [])


def chunk_source(array: Matrix, chunk: Chunk, capacity: int) -> tuple[Array, int]:
    """An array for the chunk's device that holds its rows, and where they start in it.

    Rows from the host go over as they are, and always `capacity` of them, so that any number needs just one program.
    """
    if isinstance(array, jax.Array) and is_resident(array):
        source, start = local_part(array, chunk.rows, chunk.device)
        return source, chunk.rows.start - start
    start = max(min(chunk.rows.start, len(array) - capacity), 0)
    source = take_rows(array, slice(start, start + capacity))
    padding = [(0, capacity - len(source))] + [(0, 0)] * (source.ndim - 1)
    return np.pad(source, padding) if len(source) < capacity else source, chunk.rows.start - start


def tiles_of(array: jax.Array, first: Array, n_tiles: int, length: int) -> jax.Array:
    """Traced: the rows from `first` on, as (tiles, length, ...). Past the end they are zero."""
    padded = jnp.pad(array, [(0, n_tiles * length)] + [(0, 0)] * (array.ndim - 1))
    return jax.lax.dynamic_slice_in_dim(padded, first, n_tiles * length).reshape(n_tiles, length, *array.shape[1:])


def _standardised_tiles(
    shape: tuple[int, int, int], dtype: DTypeLike, X: jax.Array, first: Array, size: Array, standardiser: Standardiser
) -> tuple[jax.Array, jax.Array, jax.Array]:
    n_tiles, width, length = shape
    rows, real = tiles_of(X, first, n_tiles, length), (jnp.arange(n_tiles * length) < size).reshape(n_tiles, length)
    tiles = standardiser.standardise(rows.swapaxes(1, 2)).astype(dtype)
    squares = (tiles * tiles).sum(axis=1)
    kept, not_finite = real & jnp.isfinite(squares), real & ~jnp.isfinite(squares)
    tiles = jnp.pad(jnp.where(kept[:, None], tiles, 0), [(0, 0), (0, width - X.shape[1]), (0, 0)])
    return tiles, jnp.stack([jnp.where(kept, squares, 0).max(), not_finite.sum()]), not_finite
