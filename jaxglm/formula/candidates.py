"""Candidate columns for a scan, read a few at a time."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from jaxglm.errors import DataError
from jaxglm.formula.arrays import Matrix
from jaxglm.formula.table import Table, reordered


@dataclass(frozen=True)
class Candidates:
    """The columns that a scan adds to a model, one at a time."""

    values: np.ndarray  # (table rows, candidates), perhaps on disk
    names: pd.Index
    rows: np.ndarray | slice  # the table rows that the model uses
    missing_value: float | None

    @classmethod
    def read(cls, candidates: object, table: Table, rows: np.ndarray, missing_value: float | None) -> "Candidates":
        candidates = candidates.to_frame() if isinstance(candidates, pd.Series) else candidates
        if isinstance(candidates, pd.DataFrame) and table.is_indexed:
            candidates = reordered("candidates", candidates, table.index)
        matrix = Matrix.read("candidates", candidates)
        values = np.asarray(matrix.values)
        if len(values) != len(table.index):
            raise DataError(
                f"candidates has shape {values.shape}, but needs a row for each of the {len(table.index)} rows "
                "of the fitted table, dropped ones included, and a column for each candidate."
            )
        names = pd.RangeIndex(values.shape[1]) if matrix.labels is None else pd.Index(matrix.labels)
        everything = np.array_equal(rows, np.arange(len(values)))
        return cls(values, names.rename("candidate"), slice(None) if everything else rows, missing_value)

    @property
    def may_be_missing(self) -> bool:
        return self.missing_value is not None or self.values.dtype.kind == "f"

    def columns(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return these candidates as (candidates, rows), with zero where missing, and a mask of the missing cells."""
        consecutive = (np.diff(numbers) == 1).all()
        # Copying the chunk before transposing it reads each row of a wide array once.
        chunk = np.array(
            self.values[:, numbers[0] : numbers[-1] + 1] if consecutive else self.values[:, numbers], order="K"
        )
        values = chunk[self.rows].T
        missing = np.zeros(values.shape, bool) if self.missing_value is None else values == self.missing_value
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            missing |= np.isnan(values)
            if (infinite := (np.isinf(values) & ~missing).any(axis=1)).any():
                raise DataError(f"The candidate {self.names[numbers[infinite.argmax()]]!r} holds an infinite value.")
        return (np.where(missing, 0, values) if missing.any() else values), missing
