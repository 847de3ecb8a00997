"""The padded shape of a batch's members, and how many of them one compiled call takes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxglm.runtime.placement import Placement
from jaxglm.runtime.tiles import aligned_empty, bucket, power_of_two_below

_MOST_CPU_MEMBERS = 256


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
        affordable = placement.working_bytes() / placement.dtype.itemsize / values_per_row(width)
        # Members that share a matrix turn its products into matrix products, so leave room for several.
        longest = max(64, power_of_two_below(affordable / 2))
        n_tiles = -(-n_rows // longest)
        length = bucket(-(-n_rows // n_tiles), 16)
        most = _MOST_CPU_MEMBERS if placement.on_cpu else bucket(n_members, 256, per_doubling=1)
        chunk = power_of_two_below(min(2 * affordable / length, 64 * affordable / (n_tiles * length), most))
        return cls(n_tiles, width, length, chunk, placement)

    @property
    def n_rows(self) -> int:
        return self.n_tiles * self.length

    def vectors(self, values: Any, dtype: Any = None) -> np.ndarray:
        """From (..., rows) to (..., tiles, length), padded with zeros."""
        padded = aligned_empty((*values.shape[:-1], self.n_rows), dtype or self.placement.dtype)
        padded[..., : values.shape[-1]], padded[..., values.shape[-1] :] = values, 0
        return padded.reshape(*values.shape[:-1], self.n_tiles, self.length)

    def matrix(self, X: np.ndarray) -> np.ndarray:
        """From (columns, rows) to (tiles, width, length), padded with zeros."""
        tiles = aligned_empty((self.n_tiles, self.width, self.length), self.placement.dtype)
        tiles[...] = 0
        for turn, tile in enumerate(tiles):
            part = X[:, turn * self.length : (turn + 1) * self.length]
            tile[: len(X), : part.shape[1]] = part
        return tiles
