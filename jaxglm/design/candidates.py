"""Candidate columns for a scan, read a few at a time."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.design.arrays import Matrix
from jaxglm.design.table import Table, reordered
from jaxglm.errors import DataError


@dataclass(frozen=True)
class Candidates:
    values: np.ndarray  # (table rows, candidates), perhaps on disk
    names: pd.Index
    rows: np.ndarray | slice  # the table rows that the model uses
    missing_value: float | None

    @classmethod
    def read(cls, candidates: Any, table: Table, rows: np.ndarray, missing_value: float | None) -> "Candidates":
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
        """Their values as (candidates, rows), zero where missing, and where they are missing."""
        consecutive = (np.diff(numbers) == 1).all()
        # Copying the strip before transposing it reads each row of a wide array once.
        strip = np.array(
            self.values[:, numbers[0] : numbers[-1] + 1] if consecutive else self.values[:, numbers], order="K"
        )
        values = strip[self.rows].T
        missing = np.zeros(values.shape, bool) if self.missing_value is None else values == self.missing_value
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            missing |= np.isnan(values)
            if (infinite := (np.isinf(values) & ~missing).any(axis=1)).any():
                raise DataError(f"The candidate {self.names[numbers[infinite.argmax()]]!r} holds an infinite value.")
        return (np.where(missing, 0, values) if missing.any() else values), missing
