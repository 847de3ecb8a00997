"""`Query`: the rows to predict, from new data or from the fitted table."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass

import numpy as np

from jaxglm.core.backend import Array
from jaxglm.engine.aliasing import Aliasing
from jaxglm.engine.placement import is_resident
from jaxglm.engine.threads import parallel_map, serial_blas
from jaxglm.engine.tiling import power_of_two_below
from jaxglm.errors import DataError, warn
from jaxglm.formula.arrays import Matrix
from jaxglm.formula.column import Column
from jaxglm.formula.design import Design
from jaxglm.formula.frame import ModelFrame
from jaxglm.formula.rows import log_of_exposure
from jaxglm.formula.table import Table

Positions = np.ndarray | slice
#: Positions in a table, and the design matrix of those rows.
Chunk = tuple[Positions, Array]

_CHUNK_VALUES = 2**18


@dataclass(frozen=True)
class Query:
    """A row of the `table` that is in none of the `chunks` has a missing value."""

    table: Table
    chunks: Iterator[Chunk]
    offset: Column | None

    @classmethod
    def fitted(cls, frame: ModelFrame, chunks: Iterable[Chunk], offset: object) -> "Query":
        """The fitted table. The positions of these `chunks` are among the rows of the frame."""
        refuse_offset(offset)
        return cls(frame.table, _chunks_of_table(frame, chunks), frame.offset)

    @classmethod
    def new(cls, design: Design, data: object, offset: object) -> "Query":
        if offset is not None and design.offset_label is None:
            raise DataError("The model was fitted without an offset, so it cannot predict with one.")
        is_exposure = design.has_exposure and offset is None
        offset = design.offset_name if offset is None else offset
        if offset is None and design.offset_label is not None:
            given, wanted = ("exposure", "the logs of those") if is_exposure else ("offset", "those")
            raise DataError(f"The model's {given} was given as values. Pass {wanted} of the new rows as offset=.")
        if design.input_names is None:
            matrix = Matrix.read("X", data)
            X = design.picked(matrix.like(design.n_given, design.labels))
            table, chunks = matrix.rows, iter([(slice(None), X)] * bool(len(X)))
        else:
            table = Table(data)
            columns = {name: table.column(name) for name in design.input_names}
            chunks = design.encode_complete(columns, np.ones(len(table.index), bool))
        column = None if offset is None else table.beside("offset", offset)
        return cls(table, chunks, log_of_exposure(column) if column and is_exposure else column)

    def evaluate(
        self, aliasing: Aliasing, n_values: int, compute: Callable[[Positions, Array, np.ndarray | None], np.ndarray]
    ) -> np.ndarray:
        """Call `compute(positions, X, offset)` for each chunk, and gather the results as (n_values, rows)."""
        n_rows = len(self.table.index)
        values, is_known = np.empty((n_values, n_rows)), np.zeros(n_rows, bool)
        offsets = None if self.offset is None else self.offset.numbers()

        def fill(chunk: Chunk) -> int:
            positions, X = chunk
            values[:, positions] = compute(positions, X, None if offsets is None else offsets[positions])
            is_known[positions] = True
            if aliasing.relations is None:
                return 0
            unidentified = np.arange(n_rows)[positions][aliasing.breaks_relations(X)]
            is_known[unidentified] = False
            return len(unidentified)

        with serial_blas if n_rows * n_values > _CHUNK_VALUES / 4 else nullcontext():
            n_unidentified = sum(sum(parallel_map(fill, _shortened(*chunk, n_values))) for chunk in self.chunks)
        if n_unidentified:
            warn(f"{n_unidentified} predictions are NaN, as they depend on the aliased coefficients.")
        if not is_known.all():
            values[:, ~is_known] = np.nan
        return values


def refuse_offset(offset: object) -> None:
    if offset is not None:
        raise DataError("offset is for new data. The fitted rows have their own.")


def _shortened(positions: Positions, X: Array, n_values: int) -> list[Chunk]:
    """Chunks that stay in the cache. Rows on a GPU stay in one."""
    step = power_of_two_below(_CHUNK_VALUES / max(n_values, 4))
    if len(X) <= step or is_resident(X):
        return [(positions, X)]
    spans, X = [slice(start, min(start + step, len(X))) for start in range(0, len(X), step)], np.asarray(X)
    return [(span if isinstance(positions, slice) else positions[span], X[span]) for span in spans]


def _chunks_of_table(frame: ModelFrame, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    positions = frame.table_rows()
    yield from ((positions[rows], X) for rows, X in chunks)
    # Rows of weight zero, or without a response, were never encoded. They may hold what the model cannot code.
    others = np.ones(len(frame.table.index), bool)
    others[positions] = False
    if frame.inputs is not None and others.any():
        with suppress(DataError):
            yield from frame.design.encode_complete(frame.inputs, others)
