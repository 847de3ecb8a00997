"""A matrix held on the device in tiles of (columns, rows), shifted and scaled on the way in."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxglm.indicators import CodedMatrix, Indicators
from jaxglm.runtime.placement import is_resident, precision_scope
from jaxglm.runtime.threads import parallel_map
from jaxglm.runtime.tiles import Tiling, bucket, write_tiles

# Tiles are written and checked this many values at a time, while they are in the cache.
_HOT_VALUES = 2**17
_STRIP_ROWS = 64


@dataclass(frozen=True)
class TiledMatrix:
    tiling: Tiling
    n_columns: int
    blocks: list[jax.Array]
    longest_row: float  # the largest Euclidean length
    not_finite: np.ndarray  # the rows that were not finite, and are held as zeros
    indicators: Indicators | None = None  # columns that are not in the tiles, though they count in `n_columns`

    @classmethod
    def load(cls, X: Any, tiling: Tiling, shift: np.ndarray, scale: np.ndarray) -> "TiledMatrix":
        """Copy (X - shift) / scale, in one pass that also finds the rows that are not finite."""
        if isinstance(X, CodedMatrix):
            return cls.load(X.others, tiling, X.indicators.others(shift), X.indicators.others(scale))._with(
                X.indicators
            )
        placement, shape = tiling.placement, (tiling.tiles_per_block, tiling.width, tiling.length)
        if placement.on_cpu and not is_resident(X):
            return cls.load_from_host(partial(take_rows, X), tiling, shift, scale)

        def fill(turn: int) -> tuple[Any, Any, Any]:
            span = tiling.spans[turn]
            source, start, size = X, span.start, span.stop - span.start
            if not is_resident(X):
                # Rows go over as they are, padded to one shape with values that become zeros.
                padding = np.broadcast_to(shift, (shape[0] * shape[2] - size, len(shift)))
                rows = take_rows(X, span)
                source = placement.put(np.concatenate([rows, padding]) if len(padding) else rows, turn)
                start, size = 0, len(source)
            return _fill_on_device(source, start, shift, 1 / scale, size, shape, placement.dtype)

        return cls._assemble(fill, tiling, len(shift))

    @classmethod
    def load_from_host(
        cls, read: Callable[[slice], np.ndarray], tiling: Tiling, shift: np.ndarray, scale: np.ndarray
    ) -> "TiledMatrix":
        memory = tiling.allocate((tiling.width,), tiling.placement.dtype)

        def fill(turn: int) -> tuple[Any, Any, Any]:
            block = memory(turn)
            return block, *_fill_on_host(block, read(tiling.spans[turn]), shift, 1 / scale)

        return cls._assemble(fill, tiling, len(shift))

    @classmethod
    def _assemble(cls, fill: Callable[[int], tuple[Any, Any, Any]], tiling: Tiling, n_columns: int) -> "TiledMatrix":
        def load_block(turn: int) -> tuple[jax.Array, float, np.ndarray]:
            block, longest, finite = fill(turn)
            not_finite = np.empty(0, int) if finite.all() else np.flatnonzero(~np.asarray(finite))
            return tiling.placement.put(block, turn), float(longest), tiling.spans[turn].start + not_finite

        blocks, longest, not_finite = zip(*tiling.map(load_block), strict=True)
        return cls(tiling, n_columns, list(blocks), max(longest) ** 0.5, np.concatenate(not_finite))

    def __reduce__(self) -> Any:
        """As NumPy values, since a process without x64 would unpickle a JAX array as float32."""
        return _restored, (
            self._take_tiled(np.arange(self.tiling.n_rows)),
            self.tiling,
            self.not_finite,
            self.indicators,
        )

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
        """Of the columns among those."""
        tiled, indicators = np.arange(self._n_tiled), self.indicators
        return (
            tiled if indicators is None else indicators.spliced(tiled, self.tiling.width + np.arange(indicators.width))
        )

    @cached_property
    def fields(self) -> dict[str, list[Any]]:
        """The blocks of X, and of any codes with a stand-in for the number of their indicators."""
        if self.indicators is None:
            return {"X": self.blocks}
        stand_in = np.zeros((self.tiling.tiles_per_block, self.kernel_width - self.tiling.width), bool)
        return {
            "X": self.blocks,
            "codes": self.tiling.cut(self.indicators.codes, np.int32),
            "indicators": [stand_in] * len(self.blocks),
        }

    def stretches(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Each block's rows, and its values on the host as (columns, rows)."""
        return ((span, self.stretch(span)) for span in self.tiling.spans)

    def stretch(self, span: slice, columns: Any = slice(None)) -> np.ndarray:
        """`columns` picks among those in the tiles."""
        turn = self.tiling.spans.index(span)
        tiles = np.asarray(self.blocks[turn])[: len(self.tiling.blocks[turn]), : self._n_tiled][:, columns]
        return self._in_full(np.concatenate(tiles, axis=1)[:, : span.stop - span.start], span)

    def take(self, rows: np.ndarray) -> np.ndarray:
        """The given rows, in ascending order, as (columns, rows) on the host."""
        return self._in_full(self._take_tiled(rows), rows)

    def _take_tiled(self, rows: np.ndarray) -> np.ndarray:
        tiling = self.tiling
        bounds = np.searchsorted(rows, [span.start for span in tiling.spans] + [tiling.n_rows])
        taken = np.empty((self._n_tiled, len(rows)))
        columns = np.arange(self._n_tiled)[:, None] * tiling.length

        def take_from(turn: int) -> None:
            part = slice(bounds[turn], bounds[turn + 1])
            tile, position = np.divmod(rows[part] - tiling.spans[turn].start, tiling.length)
            taken[:, part] = _take_flat(self.blocks[turn], columns + (tile * tiling.width * tiling.length + position))

        list(parallel_map(take_from, np.flatnonzero(np.diff(bounds)).tolist()))
        return taken

    def select(self, rows: np.ndarray) -> "TiledMatrix":
        """The given rows, in tiles of the same shape."""
        tiling = replace(self.tiling, n_rows=len(rows))
        return _restored(self._take_tiled(rows), tiling, np.empty(0, int), self.indicators and self.indicators.at(rows))

    def in_single_precision(self) -> "TiledMatrix":
        tiling = replace(self.tiling, placement=replace(self.tiling.placement, dtype=np.dtype(np.float32)))
        return replace(self, tiling=tiling, blocks=list(tiling.map(lambda turn: self.blocks[turn].astype(np.float32))))

    @property
    def _n_tiled(self) -> int:
        return self.n_columns - (0 if self.indicators is None else self.indicators.width)

    def _in_full(self, tiled: np.ndarray, rows: Any) -> np.ndarray:
        return tiled if self.indicators is None else self.indicators.at(rows).among(tiled)

    def _with(self, indicators: Indicators) -> "TiledMatrix":
        n_columns, longest_row = self.n_columns + indicators.width, float(np.hypot(self.longest_row, 1))
        return replace(self, n_columns=n_columns, longest_row=longest_row, indicators=indicators)


def _restored(values: np.ndarray, tiling: Tiling, not_finite: np.ndarray, indicators: Indicators | None) -> TiledMatrix:
    matrix = replace(
        TiledMatrix.load(values.T, tiling, np.zeros(len(values)), np.ones(len(values))), not_finite=not_finite
    )
    return matrix if indicators is None else matrix._with(indicators)


def take_rows(X: Any, rows: np.ndarray | slice) -> np.ndarray:
    """`X[rows]` on the host. Only those rows move when `X` is on an accelerator."""
    if is_resident(X):
        return _take_resident(X, np.arange(len(X))[rows] if isinstance(rows, slice) else rows, axis=0)
    return X[rows] if isinstance(X, CodedMatrix) else np.asarray(X)[rows]


def _take_flat(array: jax.Array, positions: np.ndarray) -> np.ndarray:
    if is_resident(array):
        return _take_resident(array, positions.ravel(), axis=None).reshape(positions.shape)
    return np.asarray(array).take(positions)


def _take_resident(array: jax.Array, positions: np.ndarray, axis: int | None) -> np.ndarray:
    padded = np.resize(positions, bucket(len(positions), 256, per_doubling=1))
    with precision_scope():
        return np.asarray(jnp.take(array, padded, axis))[: len(positions)]


def times_matrix(left: np.ndarray, X: Any) -> np.ndarray:
    """`left @ X.T` in float64 on the host, computed where `X` is."""
    if is_resident(X):
        with precision_scope():
            return np.array(jnp.matmul(left, X.T.astype(jnp.float64)))
    with np.errstate(invalid="ignore", over="ignore"):
        return left @ np.asarray(X).T


@np.errstate(all="ignore")
def _fill_on_host(block: np.ndarray, X: np.ndarray, shift: np.ndarray, factor: np.ndarray) -> tuple[float, np.ndarray]:
    (n_rows, n_columns), (_, width, length) = X.shape, block.shape
    squares = np.empty((-(-n_rows // length), length))
    step = max(1, _HOT_VALUES // (width * length))
    # NumPy's loops are twice as fast without broadcasting along the last axis.
    repeats = length if width * length <= _HOT_VALUES else 1
    shifts, factors = (np.repeat(values[:, None], repeats, axis=1) for values in (shift, factor))
    for start in range(0, len(squares), step):
        hot = slice(start, min(start + step, len(squares)))
        block[hot, n_columns:] = 0
        # Centring comes before any rounding to float32.
        tiles = block[hot, :n_columns] if block.dtype == np.float64 else np.empty((hot.stop - start, n_columns, length))
        rows = X[hot.start * length : hot.stop * length]
        if repeats == 1 and len(rows) == length and rows.flags.c_contiguous:
            for low in range(0, length, _STRIP_ROWS):  # a tile this wide would leave the cache while it is transposed
                tiles[0, :, low : low + _STRIP_ROWS] = rows[low : low + _STRIP_ROWS].T
        else:
            write_tiles(tiles, rows.T, fill=shift[:, None])
        tiles -= shifts
        tiles = np.multiply(tiles, factors, out=block[hot, :n_columns])
        squares[hot] = np.einsum("tpn,tpn->tn", tiles, tiles)
    finite = np.isfinite(squares)
    if not finite.all():
        tile, position = np.nonzero(~finite)
        block[tile, :, position] = squares[tile, position] = 0
    return squares.max(), finite.ravel()


@partial(jax.jit, static_argnums=(4, 5, 6))
def _fill_on_device(
    X: jax.Array, start: int, shift: jax.Array, factor: jax.Array, size: int, shape: tuple[int, int, int], dtype: Any
) -> tuple[jax.Array, jax.Array, jax.Array]:
    n_tiles, width, length = shape
    rows = ((lax.dynamic_slice_in_dim(X, start, size) - shift[None]) * factor[None]).astype(dtype)
    squares = (rows * rows).sum(axis=1)
    finite = jnp.isfinite(squares)
    rows = jnp.pad(jnp.where(finite[:, None], rows, 0), [(0, n_tiles * length - size), (0, width - len(shift))])
    return rows.reshape(n_tiles, length, width).swapaxes(1, 2), jnp.where(finite, squares, 0).max(), finite
