"""Rows cut into tiles of a few fixed shapes, so that new data seldom compile anything."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np

from jaxglm.runtime.placement import Placement
from jaxglm.runtime.threads import parallel_map

SMALL_TILE = 1024
_SMALL_TABLE = 8 * SMALL_TILE
_CPU_TILE = 16384


def bucket(size: int, step: int, per_doubling: int = 4) -> int:
    """Round up to a multiple of `step`, on a ladder with `per_doubling` rungs from each power of two to the next."""
    step = max(step, 2 ** int(math.log2(max(size, 1))) // per_doubling)
    return max(1, -(-size // step)) * step


def power_of_two_below(size: float) -> int:
    return 2 ** int(math.log2(max(size, 1)))


def aligned_empty(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """An array that the CPU backend adopts without a copy."""
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(n_bytes + 64, np.uint8)
    skip = -raw.ctypes.data % 64
    return raw[skip : skip + n_bytes].view(dtype).reshape(shape)


@dataclass(frozen=True)
class Tiling:
    """How `n_rows` rows are cut into tiles of shape (width, length)."""

    n_rows: int
    width: int
    length: int
    placement: Placement

    @classmethod
    def plan(cls, n_rows: int, n_columns: int, values_per_row: Callable[[int], int], placement: Placement) -> "Tiling":
        """`values_per_row(width)` is the working memory that a row needs."""
        small = n_rows <= _SMALL_TABLE
        width = bucket(n_columns, 8 if small else 4)
        affordable = power_of_two_below(placement.working_bytes() / placement.dtype.itemsize / values_per_row(width))
        if small:
            wanted = SMALL_TILE
        else:
            wanted = _CPU_TILE if placement.on_cpu else min(4 ** math.ceil(math.log(n_rows, 4)), 2**20)
        # Each tile returns a (width, width) matrix, which must stay small beside the tile itself.
        shortest = max(16, min(2 * power_of_two_below(2 * width), wanted))
        return cls(n_rows, width, min(wanted, max(affordable, shortest)), placement)

    @cached_property
    def spans(self) -> list[slice]:
        return [slice(start, min(start + self.length, self.n_rows)) for start in range(0, self.n_rows, self.length)]

    def cut(self, values: Any, dtype: Any, fill: Any = 0) -> list[jax.Array]:
        """Tiles of an array whose last axis is the rows, or of a constant. Padding rows hold `fill`."""
        values = np.asarray(values)
        tiles: list[jax.Array] = []
        constant: dict[tuple[object, int], jax.Array] = {}
        for turn, span in enumerate(self.spans):
            used = span.stop - span.start
            key = (self.placement.device(turn), used)
            if values.ndim or key not in constant:
                part = values[..., span] if values.ndim else np.broadcast_to(values, used)
                constant[key] = self.placement.put(_padded(part, self.length, dtype, fill), turn)
            tiles.append(constant[key])
        return tiles


def sum_over(kernel: Callable[..., Any], tiles: Sequence[Any], *arguments: Any) -> Any:
    """The float64 sum of `kernel(*arguments, tile)`, which returns an array or a record of arrays."""

    def on_host(tile: Any) -> tuple[list[np.ndarray], Any]:
        leaves, structure = jax.tree.flatten(kernel(*arguments, tile))
        return [np.asarray(leaf) for leaf in leaves], structure

    results = parallel_map(on_host, tiles)
    first, structure = next(results)
    totals = [leaf.astype(np.float64) for leaf in first]
    for leaves, _ in results:
        for total, leaf in zip(totals, leaves, strict=True):
            total += leaf
    return jax.tree.unflatten(structure, totals)


def map_rows(kernel: Callable[..., Any], tiling: Tiling, *per_row: Any) -> np.ndarray:
    """`kernel` over tiles of host arrays whose last axis is the rows, joined again on the host."""

    def run(turn: int) -> np.ndarray:
        span = tiling.spans[turn]
        tile = jax.tree.map(lambda values: _padded(values[..., span], tiling.length, values.dtype, 1), per_row)
        return np.asarray(kernel(*tiling.placement.put(tile, turn)))[..., : span.stop - span.start]

    return np.concatenate(list(parallel_map(run, range(len(tiling.spans)))), axis=-1)


def _padded(values: np.ndarray, length: int, dtype: Any, fill: Any) -> np.ndarray:
    tile = aligned_empty((*values.shape[:-1], length), dtype)
    tile[..., : values.shape[-1]], tile[..., values.shape[-1] :] = values, fill
    return tile
