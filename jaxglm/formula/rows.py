"""Which of the user's rows enter a model, and with what weights."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from jaxglm.errors import DataError, listing
from jaxglm.formula.column import Column, any_missing


@dataclass(frozen=True)
class Selection:
    """The rows of a frame. For a table of counts they are its long form, with one for each cell that is not zero."""

    index: pd.Index  # of the user's table
    dropped: np.ndarray  # for each of the user's rows, whether it has a missing value
    source: np.ndarray | None  # the user's row behind each row of the frame; None when they are the same
    weights: np.ndarray | None  # frequencies; None when all are 1
    count_column: np.ndarray | None = None
    sampling: np.ndarray | None = None  # survey weights, for each of the user's rows
    clusters: np.ndarray | None = None  # codes, for each of the user's rows
    copies: np.ndarray | None = None  # for each row of a table of counts, the frequency weight of the whole row

    @classmethod
    def of(
        cls, index: pd.Index, columns: Iterable[Column], weights: Column | None, counts: Sequence[Column], missing: str
    ) -> "Selection":
        """Select the rows in which none of `columns`, `weights` and `counts` is missing."""
        gaps = [column for column in (*columns, *counts, weights) if column is not None and column.missing.any()]
        if gaps and missing == "raise":
            raise missing_error({column.name: int(column.missing.sum()) for column in gaps})
        dropped = any_missing(gaps, np.zeros(len(index), bool))
        frequency = None if weights is None else as_weights(weights)
        if counts:
            cells = np.stack([as_weights(column) for column in counts], axis=1)
            cells = cells if frequency is None else cells * frequency[:, None]
            source, count_column = np.nonzero((cells > 0) & ~dropped[:, None])
            return cls(index, dropped, source, cells[source, count_column], count_column, copies=frequency)
        return cls(index, dropped, None, frequency)

    @property
    def n_rows(self) -> int:
        return len(self.index if self.source is None else self.source)

    def of_design(self, values: np.ndarray) -> np.ndarray:
        """Turn a value for each of the user's rows into one for each row of the frame."""
        return values if self.source is None else values[self.source]

    def used(self) -> np.ndarray:
        """Mark the rows of the frame that are complete and have a positive weight."""
        complete = ~self.of_design(self.dropped if self.sampling is None else self.dropped | ~(self.sampling > 0))
        return complete if self.weights is None else complete & (self.weights > 0)

    def compacted(self) -> "Selection":
        """Leave out the rows that are not used."""
        used = self.used()
        if used.all():
            return self
        weights = None if self.weights is None else self.weights[used]
        return self.subset(np.flatnonzero(used), weights, None)

    def subset(self, rows: np.ndarray, weights: np.ndarray | None, table_rows: np.ndarray | None) -> "Selection":
        """Take some `rows` of the frame, as a selection from the ascending `table_rows`, which include theirs."""
        source = rows if self.source is None else self.source[rows]
        count_column = None if self.count_column is None else self.count_column[rows]
        if table_rows is None:
            return replace(self, source=source, weights=weights, count_column=count_column)
        positions = np.searchsorted(table_rows, source)
        per_row = self.sampling, self.clusters, self.copies
        others = (None if values is None else values[table_rows] for values in per_row)
        return Selection(self.index[table_rows], self.dropped[table_rows], positions, weights, count_column, *others)

    def frequencies(self) -> np.ndarray:
        """Return each row's frequency, which is zero where it is not used."""
        return np.where(self.used(), 1.0 if self.weights is None else self.weights, 0)

    @property
    def count_rows(self) -> np.ndarray | None:
        """For a table of counts, the row that holds each cell."""
        return None if self.count_column is None else self.source

    def units(self) -> np.ndarray | None:
        """Return a code for each row, shared by those that a sandwich takes together, or None if each stands alone.

        The unit is a cluster, or else a row of a table of counts.
        """
        return self.count_rows if self.clusters is None else np.where(self.used(), self.of_design(self.clusters), 0)

    def n_count_rows(self) -> float | None:
        """Count the rows used of a table of counts, each as often as its frequency weight says."""
        if self.count_rows is None:
            return None
        rows = np.unique(self.count_rows[self.used()])
        return float(len(rows) if self.copies is None else self.copies[rows].sum())

    def has_fractional_weights(self) -> bool:
        weights = None if self.weights is None else self.weights[self.used()]
        return weights is not None and not np.allclose(weights, np.rint(weights), rtol=1e-12, atol=0)

    def without(self, rows: np.ndarray) -> "Selection":
        """Count these rows of the frame as missing."""
        dropped = self.dropped.copy()
        dropped[rows if self.source is None else self.source[rows]] = True
        return replace(self, dropped=dropped)


def missing_error(counts: dict[str, int]) -> DataError:
    found = ", ".join(f"{name!r} in {count}" for name, count in counts.items())
    return DataError(f"Values are missing in some rows: {found}. Fill them in, or use missing='drop'.")


def log_of_exposure(column: Column) -> Column:
    values = column.numbers()
    if (values <= 0).any():
        raise DataError(
            f"The exposure {column.name!r} must be positive, but it holds {listing(values[values <= 0].tolist(), 3)}. "
            "Leave out the rows that had no exposure."
        )
    return Column(column.name, np.log(values), column.missing)


def as_weights(column: Column) -> np.ndarray:
    values = column.numbers()
    if (values < 0).any():
        raise DataError(
            f"{column.name!r} must not be negative, but it holds {listing(values[values < 0].tolist(), 3)}."
        )
    return values
