"""`ModelFrame`: a design together with the rows that it was read from."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from jaxglm.formula.column import Column
from jaxglm.formula.design import Design
from jaxglm.formula.formula import ParsedFormula
from jaxglm.formula.rows import Selection
from jaxglm.formula.table import Table


@dataclass(frozen=True)
class ModelFrame:
    """The rows of a model, as in R's `model.frame`: which of the table's rows enter, with what weights and offsets.

    The `row_*` methods give a value for each row of the frame, which is zero where the row is not used. The response
    and the design matrix are handed over apart, so that the matrix can be freed once it has been copied.
    """

    design: Design
    table: Table
    selection: Selection
    offset: Column | None = None  # for the table's rows
    inputs: Mapping[str, Column] | None = None  # the columns that the encoders read, for the table's rows
    parsed: Mapping[str, ParsedFormula] = field(default_factory=dict)  # each formula

    def with_design(self, **changes: object) -> "ModelFrame":
        """Return the same rows with these fields of the design replaced."""
        return replace(self, design=replace(self.design, **changes))

    def has_fractional_weights(self) -> bool:
        """Tell whether a frequency weight that the user gave is not a whole number."""
        return not self.design.fractional and self.selection.has_fractional_weights()

    def row_weights(self) -> np.ndarray | None:
        """Return frequency times sampling weight, or None when every weight is 1."""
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
        """Return the table's row behind each row of the frame."""
        return self.selection.of_design(np.arange(len(self.selection.index)))

    def without(self, rows: np.ndarray) -> "ModelFrame":
        """Return the frame with these rows counted as missing."""
        return replace(self, selection=self.selection.without(rows))

    def subset(
        self, rows: np.ndarray, weights: np.ndarray | None, table_rows: np.ndarray | None = None
    ) -> "ModelFrame":
        """Return some of the frame's `rows` with new weights. The table is cut down to `table_rows`, if given."""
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
