"""Rows cut into tiles of a few fixed shapes, so that new data seldom compile anything.

A tile is small enough that its intermediate results stay in a core's cache. A block is the tiles of one compiled call,
which spreads the cost of the call, and a chunk is the rows that a block holds. The number of tiles in use is an
argument of the call, so on a CPU the spare ones in a block are never read.
"""

import math
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import DTypeLike

from jaxglm.engine.placement import Device, Placement, cpu_count, precision_scope, put
from jaxglm.engine.programs import Flat, compiled
from jaxglm.engine.threads import parallel_map
from jaxglm.errors import DataError

Result = TypeVar("Result")

_TILE, _ACCELERATOR_TILE, _LONGEST_TILE = 2**10, 2**13, 2**20
_SMALL_TABLE = 4 * _TILE
_MOST_TILES = 32
_WIDE = 512
# A block's values, and its working values, which set how long Ctrl-C may wait.
_BLOCK_VALUES, _BLOCK_WORK = 2**21, 2**25
_LIGHT_VALUES = 2**19
_VECTORS_PER_ROW = 3  # the response, the weights and the offset
# Rows reach an accelerator soonest in parcels of about this size, sent side by side.
_PARCEL_VALUES = 2**23
# Dask sets this for its workers. Each buffer over 64 kB then costs fresh pages, and XLA takes one for every tile.
_TRIMS_MEMORY = "MALLOC_TRIM_THRESHOLD_" in os.environ
_UNTRIMMED_VALUES = 2**13
# On a CPU, the members of one call are sized for the cache that the cores share, yet are enough to turn the products
# with a shared matrix into matrix products, and have few enough rows to heed Ctrl-C.
_SHARED_CACHE_FACTOR, _SHARING_MEMBERS, _MOST_ROWS_PER_CALL, _MOST_CPU_BYTES = 8, 32, 2**22, 2**26


class Share(NamedTuple):
    """The rows that belong on one device."""

    rows: slice
    device: Device


class Chunk(NamedTuple):
    """The rows of one block."""

    rows: slice
    n_tiles: int  # those in use
    device: Device

    @property
    def size(self) -> int:
        return self.rows.stop - self.rows.start


@dataclass(frozen=True)
class Tiling:
    """How `n_rows` rows are cut into blocks of shape (tiles_per_block, width, length)."""

    n_rows: int
    tiles_per_block: int
    width: int
    length: int
    placement: Placement
    is_light: bool = False  # a pass takes less time than handing its blocks to other threads
    members_per_call: int = 1  # in a batch, where each member's rows are one block
    shares: tuple[Share, ...] | None = None  # by default the devices get equal ones

    @classmethod
    def of_fit(
        cls,
        n_rows: int,
        n_columns: int,
        values_per_row: Callable[[int], int],
        placement: Placement,
        values_per_tile: int = 0,
        shares: tuple[Share, ...] | None = None,
    ) -> "Tiling":
        """`values_per_row(width)` is the working memory that a row needs. Rows that are on devices give `shares`."""
        small = n_rows <= _SMALL_TABLE
        width = bucket(n_columns, 8 if small or n_columns > 32 else 4, per_doubling=4 if small else 8)
        per_row = values_per_row(width)
        length = _tile_length(n_rows, width, per_row, placement, values_per_tile)
        if width >= _WIDE:  # padding would cost more than another program
            length = min(length, bucket(n_rows, _TILE // 4, per_doubling=1))
        if placement.on_cpu:
            tiles = min(power_of_two_below(min(_BLOCK_VALUES / width, _BLOCK_WORK / per_row) / length), _MOST_TILES)
            is_light = n_rows * per_row <= _LIGHT_VALUES and len(placement.devices) == 1
            return cls(n_rows, 1 if small else tiles, width, length, placement, is_light)
        most = placement.working_bytes() / placement.dtype.itemsize / (length * per_row + 2 * values_per_tile)
        most = most if shares else min(most, _PARCEL_VALUES / (width * length))
        longest = max(share.rows.stop - share.rows.start for share in shares or _even_shares(n_rows, placement))
        n_tiles = -(-longest // length)
        tiles = bucket(-(-n_tiles // math.ceil(n_tiles / max(most, 1))), 1, per_doubling=4)
        return cls(n_rows, tiles, width, length, placement, shares=shares)

    @classmethod
    def of_members(
        cls,
        n_rows: int,
        n_columns: int,
        values_per_row: Callable[[int], int],
        placement: Placement,
        values_per_member: int,
        n_members: int,
    ) -> "Tiling":
        """For the members of a batch, each with up to `n_rows` rows. The tiling's own `n_rows` includes the padding."""
        width = bucket(n_columns, 2)
        per_row = values_per_row(width)
        n_tiles = -(-n_rows // _tile_length(n_rows, width, per_row, placement))
        length = bucket(-(-n_rows // n_tiles), 16, per_doubling=8)
        n_tiles = -(-n_rows // length)
        tile_bytes = placement.dtype.itemsize * (length * per_row + values_per_member)
        if placement.on_cpu:
            wanted = max(_SHARED_CACHE_FACTOR * placement.working_bytes() / tile_bytes, _SHARING_MEMBERS)
            members = min(wanted, _MOST_CPU_BYTES / tile_bytes, _MOST_ROWS_PER_CALL / (n_tiles * length))
        else:
            share = -(-n_members // len(placement.devices))
            members = min(placement.working_bytes() / (n_tiles * tile_bytes), bucket(share, 256, per_doubling=1))
        return cls(n_tiles * length, n_tiles, width, length, placement, members_per_call=power_of_two_below(members))

    @property
    def capacity(self) -> int:
        """The rows that one block can hold."""
        return self.tiles_per_block * self.length

    @cached_property
    def chunks(self) -> list[Chunk]:
        """The cores, or the accelerators, get equal shares."""
        placement, length = self.placement, self.length
        if not placement.on_cpu:
            return [
                Chunk(slice(start, min(start + self.capacity, rows.stop)), self.tiles_per_block, device)
                for rows, device in self.shares or _even_shares(self.n_rows, placement)
                for start in range(rows.start, rows.stop, self.capacity)
            ]
        n_tiles, n_threads = -(-self.n_rows // length), 1 if self.is_light else cpu_count()
        n_blocks = min(-(-n_tiles // (self.tiles_per_block * n_threads)) * n_threads, n_tiles)
        bounds = pairwise(n_tiles * turn // n_blocks for turn in range(n_blocks + 1))
        return [
            Chunk(slice(first * length, min(last * length, self.n_rows)), last - first, placement.device(turn))
            for turn, (first, last) in enumerate(bounds)
        ]

    def check_memory(self) -> None:
        """Refuse tiles that would not fit on their accelerator, beside the working memory of a call."""
        placement = self.placement
        if placement.on_cpu:
            return
        n_blocks = max(Counter(chunk.device for chunk in self.chunks).values())
        needed = n_blocks * self.capacity * (self.width + _VECTORS_PER_ROW) * placement.dtype.itemsize
        if needed > placement.free_bytes() - placement.working_bytes():
            raise DataError(
                f"The design needs {needed / 1e9:.1f} GB on each of its {len(placement.devices)} GPUs, over the limit "
                f"of the {max(placement.free_bytes() - placement.working_bytes(), 0) / 1e9:.1f} GB that are free. "
                "Pass devices='cpu' or dtype='float32', use more GPUs, or stream the table as a Dask DataFrame."
            )

    def allocate(self, inner: tuple[int, ...], dtype: DTypeLike) -> Callable[[Chunk], np.ndarray]:
        """Host memory for each chunk's block, of shape (tiles_per_block, *inner, length)."""
        if not self.placement.on_cpu:
            return lambda _: np.zeros((self.tiles_per_block, *inner, self.length), dtype)
        # One allocation gets huge pages. A block's spare tiles are the next block's first ones.
        n_tiles = self.chunks[-1].rows.start // self.length + self.tiles_per_block
        arena = aligned_empty((n_tiles, *inner, self.length), dtype)
        return lambda chunk: arena[chunk.rows.start // self.length :][: self.tiles_per_block]

    def cut(self, values: np.ndarray, dtype: DTypeLike, fill: int = 0) -> list[Any]:
        """The blocks of an array whose last axis is the rows. Padding rows hold `fill`."""
        blocks = list(map(self.allocate(values.shape[:-1], dtype), self.chunks))
        for block, chunk in zip(blocks, self.chunks, strict=True):
            write_tiles(block, values[..., chunk.rows], fill)
        return put(blocks, [chunk.device for chunk in self.chunks])

    def constant(self, value: int) -> list[jax.Array]:
        """Like `cut` of zeros or of ones. Blocks with the same padding share their memory."""
        shape, dtype = (self.tiles_per_block, self.length), self.placement.dtype
        if self.placement.on_cpu:
            sizes = [chunk.size if chunk.size % self.length else self.capacity for chunk in self.chunks]
            return [
                _ones_on_host(value * size, shape, dtype, one.device)
                for size, one in zip(sizes, self.chunks, strict=True)
            ]
        kinds = [(value * chunk.size, chunk.device) for chunk in self.chunks]
        with precision_scope():
            blocks = {(n_ones, device): compiled(_ones, device, shape, dtype)(n_ones) for n_ones, device in set(kinds)}
        return [blocks[kind] for kind in kinds]

    def vectors(self, values: np.ndarray, dtype: DTypeLike | None = None) -> np.ndarray:
        """For a batch: from (..., rows) to (..., tiles, length), padded with zeros."""
        padded = aligned_empty((*values.shape[:-1], self.capacity), dtype or self.placement.dtype)
        padded[..., : values.shape[-1]], padded[..., values.shape[-1] :] = values, 0
        return padded.reshape(*values.shape[:-1], self.tiles_per_block, self.length)

    def matrices(self, X: np.ndarray) -> np.ndarray:
        """For a batch: from (..., columns, rows) to (..., tiles, width, length), padded with zeros."""
        tiles = aligned_empty((*X.shape[:-2], self.tiles_per_block, self.width, self.length), self.placement.dtype)
        n_columns, reached = X.shape[-2], -(-X.shape[-1] // self.length)
        tiles[..., n_columns:, :] = tiles[..., reached:, :, :] = 0
        write_tiles(np.moveaxis(tiles[..., :n_columns, :], -3, 0), X)
        return tiles

    def map(self, function: Callable[[int], Result], stride: int = 1) -> Iterator[Result]:
        """`function` of the number of each block, from several threads."""
        return parallel_map(function, range(0, len(self.chunks), stride), serial=self.is_light)

    def sum(self, call: Callable[[int], Flat], stride: int = 1) -> Any:
        """The sum of the records that `call` gives for each block."""
        if self.placement.on_cpu:
            parts = self.map(lambda turn: (flat := call(turn), np.asarray(flat.values)), stride)
        else:
            parts = iter(self._sums_by_device(call))
        flat, first = next(parts)
        total = first.copy()
        for _, values in parts:
            total += values
        return flat.record(total)

    def _sums_by_device(self, call: Callable[[int], Flat]) -> list[tuple[Flat, np.ndarray]]:
        """Every call is under way before the host waits for any, and it reads once from each device."""
        totals: dict[Device, Flat] = {}
        with precision_scope():
            for turn, (_, _, device) in enumerate(self.chunks):
                flat = call(turn)
                totals[device] = compiled(_added, device)(totals[device], flat) if device in totals else flat
        return [(flat, np.asarray(flat.values)) for flat in totals.values()]


def _added(first: Flat, second: Flat) -> Flat:
    return jax.tree.map(lambda a, b: a + b, first, second)


def _even_shares(n_rows: int, placement: Placement) -> list[Share]:
    devices = placement.devices[: -(-n_rows // _SMALL_TABLE)]
    bounds = pairwise(n_rows * turn // len(devices) for turn in range(len(devices) + 1))
    return [Share(slice(*rows), device) for rows, device in zip(bounds, devices, strict=True)]


def _tile_length(n_rows: int, width: int, values_per_row: int, placement: Placement, values_per_tile: int = 0) -> int:
    affordable = power_of_two_below(placement.working_bytes() / placement.dtype.itemsize / values_per_row)
    wanted = _TILE
    if not placement.on_cpu and n_rows > _SMALL_TABLE:
        wanted = _ACCELERATOR_TILE
    elif _TRIMS_MEMORY and n_rows > _SMALL_TABLE and width**2 <= _UNTRIMMED_VALUES:
        wanted = min(wanted, power_of_two_below(_UNTRIMMED_VALUES / width))
    # Each tile adds to a (width, width) matrix, or to `values_per_tile`, which must stay small beside the tile itself.
    length = min(wanted, max(affordable, 16, 8 * power_of_two_below(width)))
    return max(length, power_of_two_below(min(2 * values_per_tile / values_per_row, 2 * n_rows, _LONGEST_TILE)))


@lru_cache(16)
def _ones_on_host(n_ones: int, shape: tuple[int, int], dtype: DTypeLike, device: Device) -> jax.Array:
    block = aligned_empty(shape, dtype)
    block.reshape(-1)[:n_ones], block.reshape(-1)[n_ones:] = 1, 0
    return put(block, device)  # pyright: ignore[reportReturnType]


def _ones(shape: tuple[int, int], dtype: np.dtype[np.floating], n_ones: jax.Array) -> jax.Array:
    return (jnp.arange(math.prod(shape)) < n_ones).astype(dtype).reshape(shape)


def bucket(size: int, step: int, per_doubling: int = 4) -> int:
    """Round up to a multiple of `step`, on a ladder with `per_doubling` rungs from each power of two to the next."""
    step = max(step, power_of_two_below(size) // per_doubling)
    return max(1, -(-size // step)) * step


def power_of_two_below(size: float) -> int:
    return 2 ** int(math.log2(max(size, 1)))


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """An array that the CPU backend adopts without a copy."""
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(n_bytes + 64, np.uint8)
    skip = -raw.ctypes.data % 64
    return raw[skip : skip + n_bytes].view(dtype).reshape(shape)


def write_tiles(tiles: np.ndarray, values: np.ndarray, fill: np.ndarray | int = 0) -> None:
    """Write `values` of shape (..., rows) into `tiles` of shape (tiles, ..., length), which they just reach."""
    length, n_rows = tiles.shape[-1], values.shape[-1]
    whole, rest = divmod(n_rows, length)
    tiles[:whole] = np.moveaxis(values[..., : whole * length].reshape(*values.shape[:-1], whole, length), -2, 0)
    if rest:
        tiles[whole, ..., :rest], tiles[whole, ..., rest:] = values[..., whole * length :], fill


def map_rows(
    function: Callable[..., Any],
    constants: Sequence[Any],
    values_per_row: int,
    placement: Placement,
    *per_row: Any,
    shared: Sequence[Any] = (),
) -> np.ndarray:
    """`function(*constants, *shared, *per_row)` over chunks of host arrays whose last axis is the rows, joined."""
    n_rows = jax.tree.leaves(per_row)[0].shape[-1]
    length = _tile_length(n_rows, 1, values_per_row, placement)
    long = max(8 * length, power_of_two_below((2**20 if placement.on_cpu else 2**25) / max(values_per_row, 16)))
    if n_rows > min(16 * length, long / 2):
        length = long

    def padded(values: np.ndarray) -> np.ndarray:
        tile = aligned_empty((1, *values.shape[:-1], length), values.dtype)
        write_tiles(tile, values, fill=1)
        return tile[0]

    def run(start: int) -> np.ndarray:
        tile = jax.tree.map(lambda values: padded(values[..., start : start + length]), per_row)
        program = compiled(function, placement.device(start // length), *constants)
        return np.asarray(program(*shared, *tile))[..., : n_rows - start]

    return np.concatenate(list(parallel_map(run, range(0, n_rows, length))), axis=-1)
