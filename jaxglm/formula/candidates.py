"""Candidate columns for a scan, as they are stored and as the scan reads them."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy import sparse

from jaxglm.errors import DataError
from jaxglm.formula.arrays import Matrix
from jaxglm.formula.table import Table, reordered

_CHUNK_BYTES = 2**28
_BLOCK_CELLS = 2**20
_SAMPLE_RUN = 256


@dataclass(frozen=True)
class StoredCandidates:
    """A dense or sparse array of (table rows, candidates), or anything that gives one for a slice of its columns."""

    values: Any
    names: pd.Index

    @classmethod
    def read(cls, candidates: Any, table: Table) -> "StoredCandidates":
        candidates = candidates.to_frame() if isinstance(candidates, pd.Series) else candidates
        if isinstance(candidates, pd.DataFrame) and table.is_indexed:
            candidates = reordered("candidates", candidates, table.index)
        values, labels = (candidates, None) if _is_read_by_slices(candidates) else _in_memory(candidates)
        if values.shape[0] != len(table.index):
            raise DataError(
                f"candidates has shape {values.shape}, but needs a row for each of the {len(table.index)} rows "
                "of the fitted table, dropped ones included, and a column for each candidate."
            )
        names = pd.RangeIndex(values.shape[1]) if labels is None else pd.Index(labels)
        return cls(values, names.rename("candidate"))

    @property
    def is_dask(self) -> bool:
        return hasattr(self.values, "to_delayed")

    def slices(self) -> list[slice]:
        """Runs of columns that suit memory, in whole chunks of the store where those are no larger."""
        itemsize = getattr(getattr(self.values, "dtype", None), "itemsize", 8)
        width = max(_CHUNK_BYTES // (self.values.shape[0] * itemsize), 1)
        stored = np.max((getattr(self.values, "chunks", None) or (1, 1))[1])
        width = min(width, stored) if self.is_dask else width - width % stored or width
        return [slice(start, start + width) for start in range(0, max(len(self.names), 1), max(width, 1))]

    def chunks(self, reused: bool = False) -> Iterator["StoredCandidates"]:
        """Yield them in memory, each read while the one before is in use.

        An array, which may be memory-mapped, needs no chunks unless each is `reused`.
        """
        if not (_is_read_by_slices(self.values) or (reused and not sparse.issparse(self.values))):
            yield self
            return
        first, *others = self.slices()
        with ThreadPoolExecutor(1) as reader:
            coming = reader.submit(self._chunk, first)
            for columns in others:
                chunk, coming = coming.result(), reader.submit(self._chunk, columns)
                yield chunk
            yield coming.result()

    def _chunk(self, columns: slice) -> "StoredCandidates":
        part = self.values[:, columns]
        return self.loaded(part.compute() if self.is_dask else part, self.names[columns])

    @classmethod
    def loaded(cls, values: object, names: pd.Index) -> "StoredCandidates":
        return cls(_in_memory(values)[0], names)


def _is_read_by_slices(values: Any) -> bool:
    is_table = nw.dependencies.is_into_dataframe(values) or nw.dependencies.is_dask_dataframe(values)
    is_in_memory = hasattr(values, "__array_namespace__") or sparse.issparse(values)
    return not (is_table or is_in_memory) and len(getattr(values, "shape", ())) == 2


def _in_memory(candidates: Any) -> tuple[Any, Any]:
    """An array, dense or with sparse columns, and any names of its columns."""
    labels = None
    if isinstance(candidates, pd.DataFrame) and {getattr(kind, "fill_value", 1) for kind in candidates.dtypes} == {0}:
        candidates, labels = candidates.sparse.to_coo(), candidates.columns  # pyright: ignore[reportAttributeAccessIssue]
    if not sparse.issparse(candidates):
        matrix = Matrix.read("candidates", candidates)
        return np.asarray(matrix.values), matrix.labels
    values = sparse.csc_array(candidates.reshape(-1, 1) if candidates.ndim == 1 else candidates)
    if not values.has_canonical_format:
        values = values.copy()
        values.sum_duplicates()
    return values, labels


@dataclass(frozen=True)
class Candidates:
    """Columns in memory, on the rows that one model uses."""

    values: Any  # (table rows, candidates)
    names: pd.Index
    rows: np.ndarray | slice
    missing_value: float | None
    #: Those seen so far to hold an infinite value. All their rows count as missing.
    infinite: set[int] = field(default_factory=set)

    @classmethod
    def of(cls, chunk: StoredCandidates, rows: np.ndarray, missing_value: float | None) -> "Candidates":
        everything = np.array_equal(rows, np.arange(chunk.values.shape[0]))
        return cls(chunk.values, chunk.names, slice(None) if everything else rows, missing_value)

    @property
    def is_sparse(self) -> bool:
        return sparse.issparse(self.values)

    @property
    def may_be_missing(self) -> bool:
        return self.missing_value is not None or self.values.dtype.kind == "f"

    def is_missing(self, values: np.ndarray) -> np.ndarray:
        missing = np.zeros_like(values, bool) if self.missing_value is None else values == self.missing_value
        return missing | np.isnan(values) if values.dtype.kind == "f" else missing

    def columns(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return these candidates as (candidates, rows), with zero where missing, and a mask of the missing cells."""
        consecutive = (np.diff(numbers) == 1).all()
        chunk = self.values[:, numbers[0] : numbers[-1] + 1] if consecutive else self.values[:, numbers]
        # Copying the chunk before transposing it reads each row of a wide array once.
        values = (chunk.toarray() if self.is_sparse else np.array(chunk, order="K"))[self.rows].T
        if not self.may_be_missing:
            return values, np.zeros(values.shape, bool)
        missing = self.is_missing(values)
        if values.dtype.kind == "f" and np.isinf(values).any():
            infinite = (np.isinf(values) & ~missing).any(axis=1)
            missing[infinite] = True
            self.infinite.update(numbers[infinite].tolist())
        return (np.where(missing, 0, values) if missing.any() else values), missing

    def rare(self, numbers: np.ndarray, most: int) -> tuple[np.ndarray, sparse.csr_array]:
        """Those of some consecutive candidates that are zero in all but `most` rows, and their sparse values.

        The values are (candidates, rows), with NaN where missing.
        """
        chunk = self.values[:, numbers[0] : numbers[-1] + 1]
        if self.is_sparse:
            kept = np.diff(chunk.indptr) <= most
            found = sparse.csr_array(chunk[:, kept].T, dtype=float, copy=True)
            found.eliminate_zeros()
        else:
            kept, found = _rare_of_dense(chunk, most)
        found = found if isinstance(self.rows, slice) else found[:, self.rows]
        found.data[self.is_missing(found.data.astype(self.values.dtype))] = np.nan
        is_finite = ~np.isin(np.arange(kept.sum()), found.tocoo().row[np.isinf(found.data)])
        is_finite &= self.missing_value != 0
        return numbers[kept][is_finite], sparse.csr_array(found[is_finite])

    @cached_property
    def numbers(self) -> np.ndarray:
        return np.arange(len(self.names))


def _rare_of_dense(chunk: np.ndarray, most: int) -> tuple[np.ndarray, sparse.csr_array]:
    """One read, in blocks that stay in the cache. A few runs of rows show most common columns for what they are."""
    n_rows, width = chunk.shape
    sample = np.concatenate([run[:_SAMPLE_RUN] != 0 for run in np.array_split(chunk, 4)]).view(np.uint8)
    is_common = sample.sum(axis=0, dtype=np.uint16) > 1.2 * most * len(sample) / n_rows + 2
    if is_common.all():
        return ~is_common, sparse.csr_array((0, n_rows))
    counts, height, rows, columns = is_common * (most + 1), max(_BLOCK_CELLS // width, 1), [], []
    for start in range(0, n_rows, height):
        present = chunk[start : start + height] != 0
        if counts.max() > most:
            present &= counts <= most
        order = "F" if present.flags.f_contiguous else "C"
        row, column = np.unravel_index(np.flatnonzero(present.ravel(order)), present.shape, order)
        counts += np.bincount(column, minlength=width)
        rows.append(row + start)
        columns.append(column)
    row, column, kept = np.concatenate(rows), np.concatenate(columns), counts <= most
    found = sparse.csr_array((chunk[row, column].astype(float), (column, row)), (width, n_rows))
    return kept, sparse.csr_array(found[kept])
