"""A likelihood to maximise: a layout, and rows on a device."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from jaxglm.core import derivatives as exact
from jaxglm.core.layout import Layout, Rows
from jaxglm.core.likelihood import Quantity, row_quantity
from jaxglm.core.solver import sum_over_tiles
from jaxglm.model.host_likelihood import HostLikelihood
from jaxglm.runtime.matrix import TiledMatrix
from jaxglm.runtime.placement import Placement, compiled
from jaxglm.runtime.threads import parallel_map

# A row on its way into a tail moves by more than this share of its predictor in each step, whatever the link.
_AT_REST = 1e-3
# Up to here, a matrix is laid out sooner by each compiled call than once by NumPy.
_FEW_PARAMETERS = 64


def is_moving(before: np.ndarray, after: np.ndarray, unit: float) -> np.ndarray:
    return ~(np.abs(after - before) <= _AT_REST * (unit + np.abs(before)))


def _block_sum(function: Callable[..., Any], layout: Layout, block: Rows, count: int, *arguments: Any) -> Any:
    total = sum_over_tiles(partial(function, layout), block, count, *arguments)
    return exact.unpacked(total) if len(arguments[0]) <= _FEW_PARAMETERS else total


def _tile_scores(layout: Layout, block: Rows, tile: int, params: Any) -> Any:
    return exact.row_scores(layout, params, jax.tree.map(lambda part: part[tile], block))


def _squared_residuals(layout: Layout, params: jax.Array, rows: Rows) -> jax.Array:
    mean = layout.fitted(layout.link(*layout.eta(params, rows)))[0]
    return jnp.where((rows.weights > 0) & (rows.y != mean), rows.weights * (rows.y - mean) ** 2 / mean, 0).sum()


def _inverse_probabilities(layout: Layout, params: jax.Array, rows: Rows) -> jax.Array:
    loglik = layout.loglik(layout.row_predictors(params, rows), rows.y, rows.possible)
    return jnp.where(rows.weights > 0, rows.weights * jnp.exp(-loglik), 0).sum()


@dataclass(frozen=True, kw_only=True)
class Problem(HostLikelihood):
    """Parameters refer to standardised columns. A row that is not used has weight zero."""

    matrix: TiledMatrix
    y: np.ndarray
    weights: np.ndarray | None  # None when all are 1
    offset: np.ndarray | None
    # See `Rows` for these.
    possible: np.ndarray | None = None
    sampling: np.ndarray | None = None
    clusters: np.ndarray | None = None
    # See `Selection` for these.
    count_rows: np.ndarray | None = None
    copies: np.ndarray | None = None
    stride: int = 1  # sums take one block of rows in this many

    @property
    def placement(self) -> Placement:
        return self.matrix.tiling.placement

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.placement.dtype

    @cached_property
    def used_rows(self) -> np.ndarray:
        return np.arange(len(self.y)) if self.weights is None else np.flatnonzero(self.weights)

    @property
    def row_weights(self) -> np.ndarray:
        return np.ones(len(self.y)) if self.weights is None else self.weights

    @property
    def counts(self) -> np.ndarray:
        def count() -> Any:
            if self.layout.family.numeric:
                return [len(self.y) if self.weights is None else self.weights.sum()]
            return np.bincount(self.y, self.weights, self.layout.n_levels)

        return self._once("counts", lambda: np.array(count(), np.float64))

    @property
    def radius(self) -> float:
        return self.matrix.radius

    @property
    def has_offset(self) -> bool:
        return self.offset is not None

    def mean(self, quantity: Quantity) -> Any:
        def compute() -> Any:
            values = row_quantity(self.layout, quantity, self.y, 0 if self.offset is None else self.offset)
            return (values.sum() if self.weights is None else self.weights @ values) / self.total_weight

        return 0.0 if quantity == "offset" and self.offset is None else self._once(quantity, compute)

    def count_moving(self, before: np.ndarray, after: np.ndarray) -> int:
        slopes, used = [self.layout.split(self.untied(params))[1].T for params in (before, after)], self.row_weights > 0
        return sum(
            int(is_moving(slopes[0] @ X, slopes[1] @ X, self.unit)[:, used[span]].any(axis=0).sum())
            for span, X in self.matrix.stretches()
        )

    def weights_at(self, rows: np.ndarray) -> np.ndarray:
        return np.ones(len(rows)) if self.weights is None else self.weights[rows]

    def with_rows(self, **fields: Any) -> "Problem":
        return replace(self, **fields, _memo={})

    def on_rows(self, rows: np.ndarray, weights: np.ndarray) -> "Problem":
        offset = None if self.offset is None else self.offset[rows]
        matrix = self.matrix.select(rows)
        return self.with_rows(
            matrix=matrix, y=self.y[rows], weights=weights, offset=offset, sampling=None, clusters=None, count_rows=None
        )

    def sum_over_rows(self, function: Callable[..., Any], *arguments: Any) -> Any:
        kernel = compiled(_block_sum, function, self.layout)
        found = self.matrix.tiling.sum(kernel, self.blocks, *map(self.padded, arguments), stride=self.stride)
        return jax.tree.map(lambda part: part[self._places(part.ndim)], exact.unpacked(found))

    def row_scores(self, params: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """Stretches of rows with their weighted scores, as (rows, the layout's parameters)."""
        tiling, blocks, padded = self.matrix.tiling, self.blocks, self.padded(self.untied(params))

        def of_tile(place: tuple[int, int, int]) -> tuple[slice, np.ndarray]:
            turn, position, tile = place
            span = slice(tile * tiling.length, min((tile + 1) * tiling.length, tiling.n_rows))
            scores = np.asarray(compiled(_tile_scores, self.layout)(blocks[turn], position, padded), np.float64)
            return span, scores[self._places(1)][:, : span.stop - span.start].T

        places = [(turn, *place) for turn, tiles in enumerate(tiling.blocks) for place in enumerate(tiles)]
        return parallel_map(of_tile, places)

    def cluster_scores(self, params: np.ndarray) -> tuple[np.ndarray, np.intp] | None:
        if (clusters := self.units) is None:
            return None
        totals = np.zeros((clusters.max() + 1, len(self.free)))
        for span, scores in self.row_scores(params):
            order = np.argsort(clusters[span], kind="stable")
            present, starts = np.unique(clusters[span][order], return_index=True)
            totals[present] += np.add.reduceat(scores[order], starts)
        if self.clusters is None and self.copies is not None:
            copies = self.copies[: len(totals), None]
            totals /= np.sqrt(np.where(copies > 0, copies, 1))  # a frequency enters the product of scores only once
        return totals, self.n_clusters

    @property
    def units(self) -> np.ndarray | None:
        return self.count_rows if self.clusters is None else self.clusters

    def scattered_information(self, params: np.ndarray, labels: np.ndarray | None = None) -> np.ndarray:
        """The information with each unit's weight times an arbitrary factor, and times its square.

        A unit's factor depends only on its label, which is by default its code.
        """
        codes = np.arange(len(self.y)) if self.units is None else self.units
        hashes = pd.util.hash_array(codes if labels is None else labels[codes])  # pyright: ignore[reportAttributeAccessIssue]
        factors = hashes / 2.0**64
        weighted = (self.with_rows(weights=self.row_weights * factors**power) for power in (1, 2))
        return np.array([problem.derivatives(params).information for problem in weighted])

    def pearson(self, params: np.ndarray) -> float:
        """Pearson's statistic over the rows of a numeric response or of a table of counts."""
        if self.count_rows is None:
            return float(self.total(_squared_residuals, params))
        weights, trials = self.row_weights, np.bincount(self.count_rows, self.weights)[self.count_rows]
        squares = self.with_rows(weights=weights**2 / np.where(trials > 0, trials, 1))
        return float(squares.total(_inverse_probabilities, params) - weights.sum())

    @cached_property
    def n_clusters(self) -> np.intp:
        return np.intp(np.count_nonzero(np.bincount(np.asarray(self.units), self.weights)))

    def padded(self, values: np.ndarray) -> np.ndarray:
        """With zeros, on each axis, for the parameters of the padding columns."""
        padded = np.zeros((self.layout.n_params(self.matrix.kernel_width),) * values.ndim, self.dtype)
        padded[self._places(values.ndim)] = values
        return padded

    def _places(self, n_axes: int) -> Any:
        """Of the parameters among those that a compiled function sees."""
        if self.matrix.indicators is None:
            return (slice(len(self.free)),) * n_axes
        intercepts, slopes = self.layout.split(np.arange(self.layout.n_params(self.matrix.kernel_width)))
        return np.ix_(*[self.layout.join(intercepts, slopes[self.matrix.places])] * n_axes)

    @property
    def blocks(self) -> list[Rows]:
        return self._once("blocks", self._place)

    def _place(self) -> list[Rows]:
        tiling = self.matrix.tiling
        parts = {
            **self.matrix.fields,
            "y": tiling.cut(self.y, self.layout.y_dtype(self.dtype)),
            "weights": tiling.constant(1) if self.weights is None else tiling.cut(self.weights, self.dtype),
            "offset": tiling.constant(0) if self.offset is None else tiling.cut(self.offset, self.dtype),
        }
        if self.possible is not None:
            parts["possible"] = tiling.cut(self.possible, bool, fill=True)
        if self.sampling is not None:
            parts["sampling"] = tiling.cut(self.sampling, self.dtype)
        return [Rows(**dict(zip(parts, block, strict=True))) for block in zip(*parts.values(), strict=True)]
