"""`TiledData`: standardised rows in tiles on the host's devices, and sums over them."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import lax
from numpy.typing import DTypeLike

from jaxglm.core import derivatives as exact
from jaxglm.core.backend import Array, targets_accelerator
from jaxglm.core.data import Kernel, RowSummary, saturated_loglik
from jaxglm.core.form import ModelForm
from jaxglm.core.rows import Rows, sum_over_tiles
from jaxglm.engine.matrix import TiledMatrix
from jaxglm.engine.placement import Placement, precision_scope, put
from jaxglm.engine.programs import Flat, compiled
from jaxglm.engine.taylor import TaylorSeries, is_exact
from jaxglm.engine.threads import parallel_map
from jaxglm.engine.tiling import Tiling, bucket

# Up to here, a matrix is laid out sooner by each compiled call than once by NumPy.
_FEW_PARAMETERS = 64
# With more, a lasso never forms the whole information.
_MOST_SHARED_PARAMETERS = 128


@dataclass(frozen=True)
class TiledData:
    """A row that is not used has weight zero."""

    matrix: TiledMatrix
    #: All but the matrix: on the host, or as a block for each chunk on its device.
    vectors: Rows | list[Rows]
    #: For a table of counts: the row that holds each cell, and the frequency weight of each such row.
    count_rows: np.ndarray | None = None
    copies: np.ndarray | None = None
    #: Sums are estimated from one in this many of the rows.
    stride: int = 1
    series: TaylorSeries = field(default_factory=TaylorSeries, init=False, repr=False)
    _summaries: dict[ModelForm, RowSummary] = field(default_factory=dict, init=False, repr=False)

    def __reduce__(self) -> tuple[object, ...]:
        """Without what is on the devices or has been remembered."""
        return TiledData, (self.matrix, self.rows, self.count_rows, self.copies, self.stride)

    @cached_property
    def rows(self) -> Rows:
        """The `vectors` on the host."""
        if isinstance(self.vectors, Rows):
            return self.vectors

        def joined(*blocks: jax.Array) -> np.ndarray:
            chunks = zip(blocks, self.matrix.tiling.chunks, strict=True)
            values = np.concatenate([np.asarray(block).ravel()[: chunk.size] for block, chunk in chunks])
            return values.astype(np.float64) if values.dtype.kind == "f" else values

        return jax.tree.map(joined, *self.vectors)

    @property
    def fields(self) -> Rows:
        """Its fields are None just where those of `rows` are, but nothing is brought to the host."""
        return self.vectors if isinstance(self.vectors, Rows) else self.vectors[0]

    @property
    def placement(self) -> Placement:
        return self.matrix.tiling.placement

    @property
    def dtype(self) -> np.dtype[np.floating]:
        return self.placement.dtype

    @property
    def radius(self) -> float:
        return self.matrix.radius

    @property
    def n_rows(self) -> int:
        return self.matrix.tiling.n_rows

    @property
    def y(self) -> np.ndarray:
        return np.asarray(self.rows.y)

    @property
    def weights(self) -> np.ndarray:
        """Frequency times sampling weight."""
        return np.ones(self.n_rows) if self.fields.weights is None else self.rows.weights

    @cached_property
    def used_rows(self) -> np.ndarray:
        return np.arange(self.n_rows) if self.fields.weights is None else np.flatnonzero(self.rows.weights)

    def weights_at(self, rows: np.ndarray) -> np.ndarray:
        return np.ones(len(rows)) if self.rows.weights is None else self.rows.weights[rows]

    def with_rows(self, **changes: Any) -> "TiledData":
        return replace(self, vectors=self.rows._replace(**changes))

    def take(self, rows: np.ndarray, weights: np.ndarray) -> "TiledData":
        """Some of the rows, in ascending order, with new weights."""
        kept = Rows(y=self.y, offset=self.rows.offset).take(rows)
        return TiledData(self.matrix.select(rows), kept._replace(weights=weights))

    def split(self, held: np.ndarray, form: ModelForm, params: np.ndarray) -> tuple["TiledData", "TiledData"]:
        """What is left when these weights are held out, and what is held out.

        A sum of squares over the first follows from that over the second, taken at `params`, with no pass of its own.
        """
        rows = np.flatnonzero(held)
        rest, part = self.with_rows(weights=(self.weights - held).clip(0)), self.take(rows, held[rows])
        if is_exact(form, self.dtype) and len(params) <= _MOST_SHARED_PARAMETERS:
            whole, own = (data.total(exact.packed_derivatives, form, params) for data in (self, part))
            rest.series.remember(params, jax.tree.map(np.subtract, whole, own))
        return rest, part

    def strided(self, stride: int) -> "TiledData":
        """The same rows, whose sums are estimated from one in `stride` of them."""
        return self._sharing(replace(self, stride=stride), self.blocks)

    def on_columns(self, columns: np.ndarray) -> "TiledData":
        return self.with_matrix(self.matrix.on_columns(columns))

    def with_matrix(self, matrix: TiledMatrix) -> "TiledData":
        """With other columns in the same tiles of rows."""
        blocks = [block.overlaid(own) for block, own in zip(self.blocks, matrix.row_blocks, strict=True)]
        return self._sharing(replace(self, matrix=matrix), blocks)

    def _sharing(self, other: "TiledData", blocks: list[Rows]) -> "TiledData":
        vars(other).update(blocks=blocks, _summaries=self._summaries)
        return other

    def summary(self, form: ModelForm) -> RowSummary:
        if form not in self._summaries:
            parts = self._of_vectors(_summary, form)
            self._summaries[form] = parts[0] if len(parts) == 1 else RowSummary.combined(parts)
        return self._summaries[form]

    def saturated_loglik(self, form: ModelForm) -> float:
        return sum(self._of_vectors(saturated_loglik, form))

    @np.errstate(all="ignore")
    def _of_vectors(self, function: Kernel, form: ModelForm) -> list[Any]:
        """`function(form, vectors)` where they lie: once on the host, or for each block."""
        if isinstance(vectors := self.vectors, Rows):
            return [function(form, vectors)]
        tiling, blocks = self.matrix.tiling, self.blocks

        def of_block(turn: int) -> Any:
            program = compiled(_of_flat_block, tiling.chunks[turn].device, function, form)
            flat = program(vectors[turn]._replace(weights=blocks[turn].weights))
            return flat.record(np.asarray(flat.values))

        return list(tiling.map(of_block))

    def total(self, kernel: Kernel, form: ModelForm, *arguments: Array) -> Any:
        return self.series.total(self._one_pass, self.dtype, kernel, form, *arguments)

    def _one_pass(self, kernel: Kernel, form: ModelForm, *arguments: np.ndarray) -> Any:
        tiling, blocks, padded = self.matrix.tiling, self.blocks, [self.padded(form, one) for one in arguments]
        # A CPU skips whole blocks. An accelerator has few blocks, so it skips tiles.
        by_blocks, by_tiles = (self.stride, 1) if tiling.placement.on_cpu else (1, self.stride)

        def of_block(turn: int) -> Flat:
            _, n_tiles, device = tiling.chunks[turn]
            return compiled(_block_sum, device, kernel, form, by_tiles)(blocks[turn], n_tiles, *padded)

        found = exact.unpacked(tiling.sum(of_block, by_blocks))
        found = jax.tree.map(lambda part: part[self.places(form, part.ndim)], found)
        return found if self.stride == 1 else jax.tree.map(lambda part: part * self.stride, found)

    def maps_in_place(self, values_per_row: int) -> bool:
        """Whether `per_row` pays: the tiles are on an accelerator, which has room for the results."""
        needed = 4 * 8 * values_per_row * self.matrix.tiling.capacity
        return not self.placement.on_cpu and needed <= self.placement.working_bytes()

    def per_row(self, function: Kernel, constants: tuple[Any, ...], *arguments: Array) -> np.ndarray:
        """`function(*constants, *arguments, rows)` for all the rows, on the last axis. The first constant is a form."""
        tiling, blocks = self.matrix.tiling, self.blocks
        padded = [self.padded(constants[0], one, np.float64) for one in arguments]

        def of_block(turn: int) -> np.ndarray:
            chunk = tiling.chunks[turn]
            return np.asarray(compiled(_block_map, chunk.device, function, constants)(blocks[turn], *padded))[
                ..., : chunk.size
            ]

        parts = list(tiling.map(of_block))
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)

    def row_scores(self, form: ModelForm, params: np.ndarray) -> Iterator[np.ndarray]:
        """The weighted scores of consecutive rows, each array as (rows, parameters)."""
        tiling, blocks, padded = self.matrix.tiling, self.blocks, self.padded(form, params)

        def of_tile(place: tuple[int, int]) -> np.ndarray:
            chunk = tiling.chunks[place[0]]
            scores = compiled(_tile_scores, chunk.device, form)(blocks[place[0]], place[1], padded)
            return np.asarray(scores, np.float64)[self.places(form, 1)].T[: chunk.size - place[1] * tiling.length]

        tiles = [
            (turn, tile) for turn, chunk in enumerate(tiling.chunks) for tile in range(-(-chunk.size // tiling.length))
        ]
        return parallel_map(of_tile, tiles)

    @property
    def units(self) -> np.ndarray | None:
        """The code of each row's cluster, or else of its row of counts. None where each row stands alone."""
        return self.count_rows if self.fields.clusters is None else np.asarray(self.rows.clusters)

    @property
    def n_clusters(self) -> float:
        return np.float64(np.count_nonzero(np.bincount(np.asarray(self.units), self.rows.weights)))

    def score_products(self, form: ModelForm, params: Array) -> np.ndarray:
        if self.units is None:
            return self.total(exact.score_products, form, params)
        with precision_scope():
            products = compiled(_products, self.placement.devices[0])(self._unit_totals(form, params))
        return np.asarray(products)[self.places(form, 2)]

    def unit_scores(self, form: ModelForm, params: Array) -> np.ndarray:
        """The score of each of the `units`, as (units, parameters)."""
        totals = np.sum([np.asarray(part) for part in self._unit_totals(form, params)], axis=0)
        return totals[: np.max(np.asarray(self.units)) + 1].T[self.places(form, 1)].T

    def _unit_totals(self, form: ModelForm, params: Array) -> list[jax.Array]:
        """Partial sums of the units' scores, on the first device. Each core or device adds up its own blocks."""
        tiling, units, padded = self.matrix.tiling, np.asarray(self.units), self.padded(form, params)
        data = self
        if self.rows.clusters is None and self.copies is not None:  # a frequency enters a product of scores only once
            data = self.with_rows(weights=self.weights / np.sqrt(np.where(self.copies > 0, self.copies, 1))[units])
        blocks, codes = data.blocks, tiling.cut(units, np.int32)
        shape, n_threads = (bucket(int(units.max()) + 1, 1024, per_doubling=1), len(padded)), 1 + (not tiling.is_light)

        def add_up(turns: list[int]) -> jax.Array:
            device = tiling.chunks[turns[0]].device
            add, totals = compiled(_add_unit_scores, device, form, donated=1), compiled(_zeros, device, shape)()
            for turn in turns:
                totals = add(totals, blocks[turn]._replace(clusters=codes[turn]), tiling.chunks[turn].n_tiles, padded)
            return put(totals, self.placement.devices[0])

        on_device: list[list[int]] = [
            [turn for turn, one in enumerate(tiling.chunks) if one.device == own] for own in tiling.placement.devices
        ]
        shares = [turns[first::n_threads] for turns in on_device for first in range(min(n_threads, len(turns)))]
        return list(parallel_map(add_up, shares))

    def scattered_information(
        self, form: ModelForm, params: np.ndarray, labels: np.ndarray | None = None
    ) -> np.ndarray:
        """The information with each unit's weight times an arbitrary factor, and times its square.

        A unit's factor depends only on its label, which is by default its code.
        """
        codes = np.arange(self.n_rows) if self.units is None else self.units
        factors = pd.util.hash_array(codes if labels is None else labels[codes]) / 2.0**64  # pyright: ignore
        weighted = (self.with_rows(weights=self.weights * factors**power) for power in (1, 2))
        return np.array([data.total(exact.packed_derivatives, form, params).information for data in weighted])

    def pearson_statistic(self, form: ModelForm, params: np.ndarray) -> float:
        """Over the rows of a numeric response or of a table of counts."""
        if self.count_rows is None:
            return float(self.total(exact.pearson_statistic, form, params))
        trials = np.bincount(self.count_rows, self.weights)[self.count_rows]
        squares = self.with_rows(weights=self.weights**2 / np.where(trials > 0, trials, 1))
        return float(squares.total(exact.pearson_statistic, form, params) - self.weights.sum())

    def padded(self, form: ModelForm, values: Array, dtype: DTypeLike | None = None) -> np.ndarray:
        """With zeros, on each axis, for the parameters of the padding columns."""
        padded = np.zeros((form.n_params(self.matrix.kernel_width),) * values.ndim, dtype or self.dtype)
        padded[self.places(form, values.ndim)] = values
        return padded

    def places(self, form: ModelForm, n_axes: int) -> Any:
        """The index of the parameters among those that a compiled function sees."""
        if self.matrix.indicators is None:
            return (slice(form.n_params(self.matrix.n_columns)),) * n_axes
        intercepts, slopes = form.split(np.arange(form.n_params(self.matrix.kernel_width)))
        return np.ix_(*[form.join(intercepts, slopes[self.matrix.places])] * n_axes)

    @cached_property
    def blocks(self) -> list[Rows]:
        """All that a kernel needs of each block, on its device."""
        tiling, vectors = self.matrix.tiling, self.vectors

        def cut(values: np.ndarray) -> list[jax.Array]:
            dtype = {"f": self.dtype, "b": bool}.get(values.dtype.kind, np.int32)
            return tiling.cut(values, dtype, fill=values.dtype == bool)

        if isinstance(vectors, Rows):
            own = jax.tree.map(cut, vectors._replace(clusters=None))
        else:
            own = jax.tree.map(lambda *blocks: list(blocks), *vectors)
        own = own._replace(weights=own.weights or tiling.constant(1), offset=own.offset or tiling.constant(0))
        return [
            block.overlaid(Rows._make(None if part is None else part[turn] for part in own))
            for turn, block in enumerate(self.matrix.row_blocks)
        ]


def prepare_passes(tiling: Tiling, form: ModelForm) -> None:
    """Start to compile the passes of a large fit, side by side, for a dense matrix that is still to be loaded."""
    shape, real = (tiling.tiles_per_block, tiling.length), tiling.placement.dtype
    vector, y = jax.ShapeDtypeStruct(shape, real), jax.ShapeDtypeStruct(shape, form.y_dtype(real))
    block = Rows._make([jax.ShapeDtypeStruct((shape[0], tiling.width, shape[1]), real), y, vector, vector, *Rows()[4:]])
    for kernel in (exact.packed_derivatives, exact.score):
        program = compiled(_block_sum, tiling.placement.devices[0], kernel, form, 1)
        program.prepare(block, 0, np.zeros(form.n_params(tiling.width), real))


def _summary(form: ModelForm, rows: Rows) -> RowSummary:
    return RowSummary.of(form, rows)


def _of_flat_block(function: Kernel, form: ModelForm, block: Rows) -> Flat:
    flat = jax.tree.map(lambda part: part.ravel().astype(float if part.dtype.kind == "f" else part.dtype), block)
    return Flat.of(function(form, flat))


def _block_sum(kernel: Kernel, form: ModelForm, stride: int, block: Rows, count: Array, *arguments: Array) -> Flat:
    block = block if stride == 1 else jax.tree.map(lambda part: part[::stride], block)
    total = sum_over_tiles(partial(kernel, form, *arguments), block, count)
    return Flat.of(exact.unpacked(total) if len(arguments[0]) <= _FEW_PARAMETERS else total)


def _block_map(function: Kernel, constants: tuple[Any, ...], block: Rows, *arguments: Array) -> Array:
    of_tile = partial(function, *constants, *arguments)
    values = jnp.moveaxis(jax.vmap(of_tile)(block) if targets_accelerator() else lax.map(of_tile, block), 0, -2)
    return values.reshape(*values.shape[:-2], -1)


def _tile_scores(form: ModelForm, block: Rows, tile: Array, params: Array) -> Array:
    return exact.row_scores(form, params, jax.tree.map(lambda part: part[tile], block))


def _zeros(shape: tuple[int, int]) -> jax.Array:
    return jnp.zeros(shape)


def _add_unit_scores(form: ModelForm, totals: jax.Array, block: Rows, count: Array, params: Array) -> jax.Array:
    def add(tile: Array, totals: jax.Array) -> jax.Array:
        assert block.clusters is not None
        scores = _tile_scores(form, block, tile, params).T.astype(totals.dtype)
        return totals.at[block.clusters[tile]].add(scores, mode="promise_in_bounds")

    return lax.fori_loop(0, count, add, totals)


def _products(parts: list[jax.Array]) -> jax.Array:
    totals = sum(parts[1:], parts[0])
    return totals.T @ totals
