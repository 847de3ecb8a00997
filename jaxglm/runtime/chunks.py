"""The padded shape of a batch's members, and how many of them one compiled call takes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxglm.runtime.placement import Placement
from jaxglm.runtime.tiles import aligned_empty, bucket, power_of_two_below, tile_length, write_tiles

# On a CPU: members that share a matrix turn its products into matrix products, which pays up to about
# this many; and a call should take a few milliseconds, to spread its own cost and yet heed Ctrl-C.
_SHARING_MEMBERS = 16
_MOST_ROWS_PER_CALL = 2**22
_CACHE_FACTOR = 4


@dataclass(frozen=True)
class Shape:
    """A member's rows are `n_tiles` tiles of (width, length), and a call takes `chunk` members."""

    n_tiles: int
    width: int
    length: int
    chunk: int
    placement: Placement

    @classmethod
    def plan(
        cls, n_rows: int, n_columns: int, n_members: int, values_per_row: Callable[[int], int], placement: Placement
    ) -> "Shape":
        width = bucket(n_columns, 2)
        cost = values_per_row(width)
        n_tiles = -(-n_rows // tile_length(n_rows, width, cost, placement))
        length = bucket(-(-n_rows // n_tiles), 16, per_doubling=8)
        affordable = placement.working_bytes() / placement.dtype.itemsize / cost
        if placement.on_cpu:
            chunk = min(
                max(_CACHE_FACTOR * affordable / length, _SHARING_MEMBERS), _MOST_ROWS_PER_CALL / (n_tiles * length)
            )
        else:
            chunk = min(affordable / (n_tiles * length), bucket(n_members, 256, per_doubling=1))
        # Each member also holds several square matrices.
        chunk = min(chunk, 8 * _CACHE_FACTOR * affordable * cost / (width + cost) ** 2 if cost > length else chunk)
        return cls(-(-n_rows // length), width, length, power_of_two_below(chunk), placement)

    @property
    def n_rows(self) -> int:
        return self.n_tiles * self.length

    def vectors(self, values: np.ndarray, dtype: Any = None) -> np.ndarray:
        """From (..., rows) to (..., tiles, length), padded with zeros."""
        padded = aligned_empty((*values.shape[:-1], self.n_rows), dtype or self.placement.dtype)
        padded[..., : values.shape[-1]], padded[..., values.shape[-1] :] = values, 0
        return padded.reshape(*values.shape[:-1], self.n_tiles, self.length)

    def matrices(self, X: np.ndarray) -> np.ndarray:
        """From (..., columns, rows) to (..., tiles, width, length), padded with zeros."""
        tiles = aligned_empty((*X.shape[:-2], self.n_tiles, self.width, self.length), self.placement.dtype)
        n_columns, reached = X.shape[-2], -(-X.shape[-1] // self.length)
        tiles[..., n_columns:, :] = tiles[..., reached:, :, :] = 0
        write_tiles(np.moveaxis(tiles[..., :n_columns, :], -3, 0), X)
        return tiles
