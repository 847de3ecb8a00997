"""Rows cut into tiles of a few fixed shapes, so that new data seldom compile anything.

A tile is small enough that its intermediate results stay in the cache. One compiled call loops over
a block of them, which spreads the cost of the call. The number of tiles in use is an argument of
the call, so the spare ones in a block are never read.
"""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import jax
import numpy as np

from jaxglm.runtime.placement import Placement, cpu_count
from jaxglm.runtime.threads import parallel_map

_TILE = 1024
_SMALL_TABLE = 4 * _TILE
_MOST_TILES = 32
# A block's values, and its working values, which set how long Ctrl-C may wait.
_BLOCK_VALUES, _BLOCK_WORK = 2**21, 2**25
_LIGHT_VALUES = 2**19
_LONGEST_GPU_TILE = 2**20
_LEAST_GPU_SHARE = 2**18
# Dask sets this for its workers. Each buffer over 64 kB then costs fresh pages, and XLA takes one for every tile.
_TRIMS_MEMORY = "MALLOC_TRIM_THRESHOLD_" in os.environ
_UNTRIMMED_VALUES = 2**13


def bucket(size: int, step: int, per_doubling: int = 4) -> int:
    """Round up to a multiple of `step`, on a ladder with `per_doubling` rungs from each power of two to the next."""
    step = max(step, power_of_two_below(size) // per_doubling)
    return max(1, -(-size // step)) * step


def power_of_two_below(size: float) -> int:
    return 2 ** int(math.log2(max(size, 1)))


def aligned_empty(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """An array that the CPU backend adopts without a copy."""
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(n_bytes + 64, np.uint8)
    skip = -raw.ctypes.data % 64
    return raw[skip : skip + n_bytes].view(dtype).reshape(shape)


def write_tiles(tiles: np.ndarray, values: np.ndarray, fill: Any = 0) -> None:
    """Write `values` of shape (..., rows) into `tiles` of shape (tiles, ..., length), which they just reach."""
    length, n_rows = tiles.shape[-1], values.shape[-1]
    whole, rest = divmod(n_rows, length)
    tiles[:whole] = np.moveaxis(values[..., : whole * length].reshape(*values.shape[:-1], whole, length), -2, 0)
    if rest:
        tiles[whole, ..., :rest], tiles[whole, ..., rest:] = values[..., whole * length :], fill


def tile_length(n_rows: int, width: int, values_per_row: int, placement: Placement, values_per_tile: int = 0) -> int:
    affordable = power_of_two_below(placement.working_bytes() / placement.dtype.itemsize / values_per_row)
    wanted = _TILE
    if not placement.on_cpu and n_rows > _SMALL_TABLE:
        share = max(n_rows / len(placement.devices), min(n_rows, _LEAST_GPU_SHARE))
        wanted = min(4 ** math.ceil(math.log(share, 4)), _LONGEST_GPU_TILE)
    elif _TRIMS_MEMORY and n_rows > _SMALL_TABLE and width**2 <= _UNTRIMMED_VALUES:
        wanted = min(wanted, power_of_two_below(_UNTRIMMED_VALUES / width))
    # Each tile adds to a (width, width) matrix, or to `values_per_tile`, which must stay small beside the tile itself.
    length = min(wanted, max(affordable, 16, 8 * power_of_two_below(width)))
    return max(length, power_of_two_below(min(2 * values_per_tile / values_per_row, 2 * n_rows, _LONGEST_GPU_TILE)))


@dataclass(frozen=True)
class Tiling:
    """How `n_rows` rows are cut into blocks of shape (tiles_per_block, width, length)."""

    n_rows: int
    tiles_per_block: int
    width: int
    length: int
    placement: Placement
    is_light: bool = False  # a pass takes less time than handing its blocks to other threads

    @classmethod
    def plan(
        cls,
        n_rows: int,
        n_columns: int,
        values_per_row: Callable[[int], int],
        placement: Placement,
        values_per_tile: int = 0,
    ) -> "Tiling":
        """`values_per_row(width)` is the working memory that a row needs."""
        small = n_rows <= _SMALL_TABLE
        width = bucket(n_columns, 8 if small or n_columns > 32 else 4, per_doubling=4 if small else 8)
        length = tile_length(n_rows, width, values_per_row(width), placement, values_per_tile)
        tiles = min(
            power_of_two_below(min(_BLOCK_VALUES / width, _BLOCK_WORK / values_per_row(width)) / length), _MOST_TILES
        )
        is_light = n_rows * values_per_row(width) <= _LIGHT_VALUES and len(placement.devices) == 1
        return cls(n_rows, tiles if placement.on_cpu and not small else 1, width, length, placement, is_light)

    @cached_property
    def blocks(self) -> list[range]:
        """The tiles in use in each block. The cores get equal shares."""
        n_tiles = -(-self.n_rows // self.length)
        n_threads = 1 if self.is_light else cpu_count()
        n_blocks = min(-(-n_tiles // (self.tiles_per_block * n_threads)) * n_threads, n_tiles)
        return [range(n_tiles * turn // n_blocks, n_tiles * (turn + 1) // n_blocks) for turn in range(n_blocks)]

    @cached_property
    def spans(self) -> list[slice]:
        """The rows of each block."""
        return [slice(tiles.start * self.length, min(tiles.stop * self.length, self.n_rows)) for tiles in self.blocks]

    def allocate(self, inner: tuple[int, ...], dtype: Any) -> Callable[[int], np.ndarray]:
        """Host memory for each block, of shape (tiles_per_block, *inner, length)."""
        if not self.placement.on_cpu:
            return lambda _: np.empty((self.tiles_per_block, *inner, self.length), dtype)
        # One allocation gets huge pages. A block's spare tiles are the next block's first ones.
        arena = aligned_empty((self.blocks[-1].start + self.tiles_per_block, *inner, self.length), dtype)
        return lambda turn: arena[self.blocks[turn].start :][: self.tiles_per_block]

    def cut(self, values: np.ndarray, dtype: Any, fill: Any = 0) -> list[jax.Array]:
        """Blocks of an array whose last axis is the rows. Padding rows hold `fill`."""
        memory = self.allocate(values.shape[:-1], dtype)
        blocks = [memory(turn) for turn in range(len(self.blocks))]
        for block, span in zip(blocks, self.spans, strict=True):
            write_tiles(block, values[..., span], fill)
        return [self.placement.put(block, turn) for turn, block in enumerate(blocks)]

    def constant(self, value: float) -> list[jax.Array]:
        """Like `cut` of one number. All but the last block share their memory."""
        shape, placement = (self.tiles_per_block, self.length), self.placement
        sizes = [math.prod(shape)] * (len(self.blocks) - 1) + [self.n_rows - self.spans[-1].start]
        return [
            _filled(value, size * bool(value), shape, placement.dtype, placement.device(turn))
            for turn, size in enumerate(sizes)
        ]

    def map(self, function: Callable[[int], Any], stride: int = 1) -> Iterator[Any]:
        """`function` of the number of each block."""
        return parallel_map(function, range(0, len(self.blocks), stride), serial=self.is_light)

    def sum(self, kernel: Callable[..., Any], blocks: Sequence[Any], *arguments: Any, stride: int = 1) -> Any:
        """The float64 sum of `kernel(block, tiles in use, *arguments)`, an array or a record of arrays."""

        def on_host(turn: int) -> tuple[list[np.ndarray], Any]:
            leaves, structure = jax.tree.flatten(kernel(blocks[turn], len(self.blocks[turn]), *arguments))
            return [np.asarray(leaf) for leaf in leaves], structure

        results = self.map(on_host, stride)
        first, structure = next(results)
        totals = [leaf.astype(np.float64) for leaf in first]
        for leaves, _ in results:
            for total, leaf in zip(totals, leaves, strict=True):
                total += leaf
        return jax.tree.unflatten(structure, totals)


@lru_cache(16)
def _filled(value: float, n_rows: int, shape: tuple[int, int], dtype: Any, device: Any) -> jax.Array:
    block = aligned_empty(shape, dtype)
    block.reshape(-1)[:n_rows], block.reshape(-1)[n_rows:] = value, 0
    return Placement(dtype, (device,)).put(block)


def map_rows(kernel: Callable[..., Any], values_per_row: int, placement: Placement, *per_row: Any) -> np.ndarray:
    """`kernel` over stretches of host arrays whose last axis is the rows, joined again on the host."""
    n_rows = per_row[0].shape[-1]
    length = tile_length(n_rows, 1, values_per_row, placement)
    long = max(8 * length, power_of_two_below(2**20 / max(values_per_row, 16)))
    if placement.on_cpu and n_rows > min(16 * length, long / 2):
        length = long

    def padded(values: np.ndarray) -> np.ndarray:
        tile = aligned_empty((1, *values.shape[:-1], length), values.dtype)
        write_tiles(tile, values, fill=1)
        return tile[0]

    def run(start: int) -> np.ndarray:
        tile = jax.tree.map(lambda values: padded(values[..., start : start + length]), per_row)
        with jax.default_device(placement.device(start // length)):  # quicker than putting the arrays there first
            return np.asarray(kernel(*tile))[..., : n_rows - start]

    return np.concatenate(list(parallel_map(run, range(0, n_rows, length))), axis=-1)
