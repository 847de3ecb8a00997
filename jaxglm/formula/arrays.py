"""A matrix of predictors that is passed as it is."""

import copy
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, TypeVar

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jaxglm.errors import DataError, listing
from jaxglm.formula.column import Column
from jaxglm.formula.table import Table, refuse_lazy

Values = TypeVar("Values")


@dataclass(frozen=True)
class Matrix:
    """A matrix of real numbers, of shape (rows, columns). It is not copied, and may stay on an accelerator."""

    values: Any
    rows: Table
    labels: list[Hashable] | None = None  # the column names, if it came as a table

    @classmethod
    def read(cls, name: str, X: Any) -> "Matrix":
        """Read an array or a table of numbers. Messages call it `name`."""
        refuse_lazy(name, X)
        X = X.to_frame() if isinstance(X, pd.Series) else X
        if isinstance(X, pd.DataFrame) or (not isinstance(X, np.ndarray) and nw.dependencies.is_into_dataframe(X)):
            table = Table(X)
            rows = Table.of_rows(table.index, table.is_indexed)
            if table.is_indexed and all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in set(X.dtypes)):
                return cls(X.to_numpy(), rows, list(X.columns))
            values = _stacked([table.column(label) for label in table.names], len(table.index))
            return cls(values, rows, list(table.names))
        if hasattr(X, "toarray"):
            raise DataError(f"{name} is sparse. Pass {name}.toarray().")
        if isinstance(X, np.ndarray) or not hasattr(X, "__array_namespace__"):
            try:
                X = unmasked(X)
            except ValueError as error:
                raise DataError(f"{name} must have the same number of values in each row: {error}") from error
        X = X[:, None] if X.ndim == 1 else X
        if X.ndim != 2:
            raise DataError(f"{name} must have shape (rows, columns), not {X.shape}.")
        if X.dtype.kind in "OSUcmM":
            X = _stacked([Column.read(f"x{j}", column) for j, column in enumerate(X.T)], len(X))
        return cls(X, Table.of_rows(pd.RangeIndex(len(X)), is_indexed=False))

    def like(self, n_columns: int, labels: list[Hashable] | None) -> np.ndarray:
        """Return the values with the columns of a fitted matrix. Two tables are matched by name."""
        if labels is not None and self.labels is not None and labels != self.labels:
            absent = [label for label in labels if label not in self.labels]
            if absent:
                raise DataError(f"X lacks the fitted columns {listing(absent)}.")
            return self.values[:, [self.labels.index(label) for label in labels]]
        if self.values.shape[1] != n_columns:
            raise DataError(f"X must have shape (rows, {n_columns}) as in fitting, not {self.values.shape}.")
        return self.values


def unmasked(values: object) -> np.ndarray:
    """Convert to an array with NaN in the masked cells, whose mask `np.asarray` would silently drop."""
    refuse_lazy("An array", values)
    return (
        np.ma.filled(values.astype(np.float64), np.nan) if isinstance(values, np.ma.MaskedArray) else np.asarray(values)
    )


def snapshot(values: Values) -> Values:
    """Copy the values out of reach of later edits. A memory-mapped or read-only array is trusted not to change."""
    if isinstance(values, np.ndarray) and (isinstance(values, np.memmap) or not values.flags.writeable):
        return values
    return copy.deepcopy(values) if isinstance(values, np.ndarray | list | pd.DataFrame | pd.Series) else values


def per_member_row(name: str, values: ArrayLike | None, shape: tuple[int, ...], members: slice) -> np.ndarray | None:
    """Flatten an option of a stack of shape (members, rows), such as its weights, for some of the members."""
    if values is None:
        return None
    if np.shape(values) not in (shape, shape[1:]):
        raise DataError(f"{name} must have shape {shape} or {shape[1:]}, not {np.shape(values)}.")
    return np.broadcast_to(unmasked(values), shape)[members].ravel()


def _stacked(columns: list[Column], n_rows: int) -> np.ndarray:
    values = np.empty((n_rows, len(columns)), order="F")
    for target, column in zip(values.T, columns, strict=True):
        target[:] = column.numbers("Convert it to numbers, or use fit with a formula, which codes factors.")
    return values
