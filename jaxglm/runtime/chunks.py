"""The padded shape of a batch's members, and how many of them one compiled call takes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxglm.runtime.placement import Placement
from jaxglm.runtime.tiles import aligned_empty, bucket, power_of_two_below, tile_length, write_tiles

# On a CPU a chunk is sized for the cache that the cores share, yet has enough members to turn the
# products with a shared matrix into matrix products, and few enough rows to heed Ctrl-C.
_SHARED_CACHE_FACTOR = 8
_SHARING_MEMBERS = 32
_MOST_ROWS_PER_CALL = 2**22
_MOST_CPU_BYTES = 2**26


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
        cls,
        n_rows: int,
        n_columns: int,
        n_members: int,
        values_per_row: Callable[[int], int],
        values_per_member: int,
        placement: Placement,
    ) -> "Shape":
        """`values_per_row(width)` and `values_per_member` are the working memory that each needs."""
        width = bucket(n_columns, 2)
        n_tiles = -(-n_rows // tile_length(n_rows, width, values_per_row(width), placement))
        length = bucket(-(-n_rows // n_tiles), 16, per_doubling=8)
        n_tiles = -(-n_rows // length)
        tile_bytes = placement.dtype.itemsize * (length * values_per_row(width) + values_per_member)
        if placement.on_cpu:
            wanted = max(_SHARED_CACHE_FACTOR * placement.working_bytes() / tile_bytes, _SHARING_MEMBERS)
            chunk = min(wanted, _MOST_CPU_BYTES / tile_bytes, _MOST_ROWS_PER_CALL / (n_tiles * length))
        else:
            share = -(-n_members // len(placement.devices))
            chunk = min(placement.working_bytes() / (n_tiles * tile_bytes), bucket(share, 256, per_doubling=1))
        return cls(n_tiles, width, length, power_of_two_below(chunk), placement)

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
