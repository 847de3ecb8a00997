"""`Design`: the rows and the columns of a model."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from jaxglm.design.absent import ABSENT, absent_columns
from jaxglm.design.column import Column
from jaxglm.design.encoder import Encoder
from jaxglm.design.formula import ParsedFormula
from jaxglm.design.rows import Selection
from jaxglm.design.table import Table

MAIN, SCALE = "", "scale"


class Regressor(NamedTuple):
    """A column of the matrix."""

    name: str
    term: str
    part: str = MAIN  # or the name of another formula, whose columns come after the main one's

    @property
    def label(self) -> str:
        """Of its term."""
        return f"{self.part}: {self.term}" if self.part else self.term


@dataclass(frozen=True)
class Design:
    """All that a model needs but its response and its matrix, which is handed over apart so that it can be freed."""

    table: Table
    selection: Selection
    regressors: list[Regressor]
    terms: list[str]  # of the main formula
    intercepts: Mapping[str, bool]  # for each formula
    offset: Column | None  # for the table's rows
    offset_name: str | None = None
    ordinal: bool = False
    set_aside: frozenset[str] = frozenset()  # the columns that options name, which a dot leaves out
    formula: str | None = None
    parsed: Mapping[str, ParsedFormula] = field(default_factory=dict)  # each formula
    encoders: tuple[Encoder, ...] = ()  # one for each formula
    inputs: Mapping[str, Column] | None = None  # the encoders', for the table's rows
    labels: list[Any] | None = None  # the column names of a matrix that came as a table
    n_given: int = 0  # the columns of a given matrix
    picks: tuple[int, ...] | None = None  # those of them that the model uses, unless it is each once
    proportions: bool = False  # the response was given so, and has become a table of counts
    fractional: bool = False  # they came without trials, so only their mean is modelled

    @cached_property
    def columns(self) -> list[str]:
        return [regressor.name for regressor in self.regressors]

    @property
    def intercept(self) -> bool:
        return self.intercepts[MAIN]

    def is_scale(self, part: str) -> bool:
        """A predictor of a `Custom` family may have the same name."""
        return part == SCALE and self.ordinal

    def has_fractional_weights(self) -> bool:
        """Of those that the user gave."""
        return not self.fractional and self.selection.has_fractional_weights()

    def row_weights(self) -> np.ndarray | None:
        """Frequency times sampling weight. Zero in the rows of the design that are not used; None when all are 1."""
        selection, sampling = self.selection, self.row_sampling()
        weights = selection.weights if selection.used().all() else selection.frequencies()
        return weights if sampling is None else sampling if weights is None else weights * sampling

    def row_sampling(self) -> np.ndarray | None:
        return self._where_used(self.selection.sampling)

    def row_clusters(self) -> np.ndarray | None:
        return self._where_used(self.selection.clusters)

    def row_offsets(self) -> np.ndarray | None:
        return self._where_used(self.offset and self.offset.numbers())

    def table_rows(self) -> np.ndarray:
        """The table's row behind each row of the design."""
        return self.selection.of_design(np.arange(len(self.selection.index)))

    def encode(self, columns: Mapping[str, Column], n_rows: int) -> np.ndarray:
        """The matrix for new rows without missing values."""
        return side_by_side([encoder.encode(columns, n_rows) for encoder in self.encoders])

    def encode_complete(
        self, columns: Mapping[str, Column], wanted: np.ndarray
    ) -> Iterator[tuple[np.ndarray | slice, np.ndarray]]:
        """The positions of the `wanted` rows in which no factor is missing, with their matrix, if there are any."""
        gaps = [gap for encoder in self.encoders for gap in encoder.gaps(columns)] if wanted.any() else []
        complete = np.logical_and.reduce([wanted, *(~gap for gap in gaps)])
        if self.encoders and complete.any():
            rows = None if complete.all() else np.flatnonzero(complete)
            X = side_by_side([encoder.encode(columns, int(complete.sum()), rows) for encoder in self.encoders])
            yield slice(None) if rows is None else rows, X

    def picked(self, X: Any) -> Any:
        """The matrix for rows of a given matrix."""
        return X if self.picks is None else X[:, np.array(self.picks, int)]

    def without(self, rows: np.ndarray) -> "Design":
        """With these rows counted as missing."""
        return replace(self, selection=self.selection.without(rows))

    def without_rows(self) -> "Design":
        """All that new rows need."""
        offset, inputs = self.offset and Column(self.offset.name, ABSENT, ABSENT), self.inputs
        return replace(
            self,
            table=ABSENT,
            selection=ABSENT,
            offset=offset,
            inputs=absent_columns(inputs),
            parsed={},
        )

    def subset(self, rows: np.ndarray, weights: np.ndarray | None, table_rows: np.ndarray | None = None) -> "Design":
        """Some of the design's `rows`, with new weights, as a design on the `table_rows` (by default all)."""
        selection = self.selection.subset(rows, weights, table_rows)
        if table_rows is None:
            return replace(self, selection=selection)
        return replace(
            self,
            table=self.table.take(table_rows),
            selection=selection,
            offset=self.offset and self.offset.take(table_rows),
            inputs=self.inputs and {name: column.take(table_rows) for name, column in self.inputs.items()},
        )

    def _where_used(self, values: np.ndarray | None) -> np.ndarray | None:
        return None if values is None else np.where(self.selection.used(), self.selection.of_design(values), 0)


def side_by_side(matrices: list[np.ndarray]) -> np.ndarray:
    return matrices[0] if len(matrices) == 1 else np.vstack([X.T for X in matrices]).T
