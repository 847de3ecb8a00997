"""A likelihood to maximise: a layout, and rows on a device."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from jaxglm.core import derivatives as exact
from jaxglm.core.layout import Layout, Rows
from jaxglm.core.solver import sum_over_tiles
from jaxglm.runtime.matrix import TiledMatrix
from jaxglm.runtime.placement import Placement, compiled


def _block_sum(function: Callable[..., Any], layout: Layout, block: Rows, count: int, params: Any) -> Any:
    return sum_over_tiles(partial(function, layout), block, count, params)


@dataclass(frozen=True)
class Problem:
    """Parameters refer to standardised columns. A row that is not used has weight zero."""

    layout: Layout
    matrix: TiledMatrix
    y: np.ndarray
    weights: np.ndarray | None  # None when all are 1
    offset: np.ndarray | None
    free: np.ndarray  # the parameters to estimate
    possible: np.ndarray | None = None  # see `Rows`

    @property
    def placement(self) -> Placement:
        return self.matrix.tiling.placement

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.placement.dtype

    @cached_property
    def used_rows(self) -> np.ndarray:
        return np.arange(len(self.y)) if self.weights is None else np.flatnonzero(self.weights)

    @cached_property
    def counts(self) -> np.ndarray:
        """The total weight of each level."""
        return np.bincount(self.y, self.weights, self.layout.n_levels).astype(np.float64)

    @property
    def total_weight(self) -> np.float64:
        return self.counts.sum()

    def weights_at(self, rows: np.ndarray) -> np.ndarray:
        return np.ones(len(rows)) if self.weights is None else self.weights[rows]

    def start(self) -> np.ndarray:
        mean_offset = 0 if self.offset is None else np.average(self.offset, weights=self.weights)
        return np.where(self.free, self.layout.start(self.counts, mean_offset, self.matrix.n_columns), 0)

    def derivatives(self, params: np.ndarray) -> exact.Derivatives:
        size = len(params)
        loglik, score, information = self._sum(exact.derivatives, params)
        return exact.Derivatives(loglik, score[:size], information[:size, :size])

    def score(self, params: np.ndarray) -> np.ndarray:
        return self._sum(exact.score, params)[: len(params)]

    def on_rows(self, rows: np.ndarray, weights: np.ndarray) -> "Problem":
        offset = None if self.offset is None else self.offset[rows]
        return replace(self, matrix=self.matrix.select(rows), y=self.y[rows], weights=weights, offset=offset)

    def _sum(self, function: Callable[..., Any], params: np.ndarray) -> Any:
        padded = np.zeros(self.layout.n_params(self.matrix.tiling.width), self.dtype)
        padded[: len(params)] = params
        return self.matrix.tiling.sum(compiled(_block_sum, function, self.layout), self._blocks, padded)

    @cached_property
    def _blocks(self) -> list[Rows]:
        tiling = self.matrix.tiling
        parts = [
            self.matrix.blocks,
            tiling.cut(self.y, np.int32),
            tiling.constant(1) if self.weights is None else tiling.cut(self.weights, self.dtype),
            tiling.constant(0) if self.offset is None else tiling.cut(self.offset, self.dtype),
        ]
        if self.possible is not None:
            parts.append(tiling.cut(self.possible, bool, fill=True))
        return [Rows(*block) for block in zip(*parts, strict=True)]
