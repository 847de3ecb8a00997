"""The matrix of the fitted rows, had one variable been different."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from jaxglm.design.coding import LevelCoding
from jaxglm.design.column import Column
from jaxglm.design.design import Design
from jaxglm.errors import DataError

# Transforms are NumPy code, so slopes through them are central differences. This step balances their two errors.
_STEP = 1e-6


@dataclass(frozen=True)
class Counterfactuals:
    design: Design
    rows: np.ndarray  # of the design
    X: np.ndarray  # their matrix

    @cached_property
    def columns(self) -> dict[str, Column]:
        design = self.design
        if design.inputs is None:
            return {
                regressor.term: Column.read(regressor.term, x)
                for regressor, x in zip(design.regressors, self.X.T, strict=True)
            }
        return {name: column.take(design.table_rows()[self.rows]) for name, column in design.inputs.items()}

    @property
    def variables(self) -> list[str]:
        return list(self.columns)

    def is_factor(self, name: str) -> bool:
        column = self.columns[name]
        return (
            not column.is_number
            or column.values.dtype == bool
            or any(
                isinstance(encoder.codings[factor.text], LevelCoding) and factor.labels_of == name
                for encoder in self.design.encoders
                for factor in encoder.factors
            )
        )

    def at_each_level(self, name: str) -> Iterator[tuple[Any, np.ndarray]]:
        """Each label of a factor, with the matrix in which all rows have it."""
        column = self.columns[name]
        codes, labels = column.labels()
        for code, row in zip(*np.unique(codes, return_index=True), strict=True):
            label = bool(labels[code]) if column.values.dtype == bool else labels[code]
            yield label, self.with_column(name, column.take(np.full(len(codes), row)))

    def around(self, name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The matrices just below and just above each row's value, and the distance between them."""
        column = self.columns[name]
        x = column.numbers()
        spread = x.std() or abs(x[0]) or 1
        step = _STEP * np.abs(x).clip(1e-3 * spread, spread)
        # A spline or a root may be undefined beyond the values seen.
        lowest, highest = (x.min(), x.max()) if x.std() else (-np.inf, np.inf)
        low, high = np.maximum(x - step, lowest), np.minimum(x + step, highest)
        below, above = (self.with_column(name, replace(column, values=values)) for values in (low, high))
        changed = np.flatnonzero((above != below).any(axis=0))
        jumps = np.abs(above[:, changed] - below[:, changed]).max(axis=0) > 0.1 * np.ptp(self.X[:, changed], axis=0)
        if x.std() and jumps.any():
            term = self.design.regressors[changed[jumps.argmax()]].term
            raise DataError(
                f"{name!r} has no slope, as {term} jumps at some of its values. Make that a column of its own."
            )
        return below, above, high - low

    def with_column(self, name: str, column: Column) -> np.ndarray:
        design, X = self.design, self.X.copy(order="F")
        if design.inputs is None:
            X[:, [regressor.term == name for regressor in design.regressors]] = column.values[:, None]
            return X
        columns, first = self.columns | {name: column}, 0
        for encoder in design.encoders:
            part = encoder.holding(name)
            X[:, first + np.flatnonzero(np.isin(encoder.column_terms, part.column_terms))] = part.encode(
                columns, len(X)
            )
            first += len(encoder.names)
        return X
