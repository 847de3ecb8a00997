"""From what the user passed to a `Design`, its response and its matrix."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.design.arrays import Matrix
from jaxglm.design.coding import as_column
from jaxglm.design.column import Column
from jaxglm.design.encoder import Encoder
from jaxglm.design.expression import Expression
from jaxglm.design.formula import ParsedFormula, parse
from jaxglm.design.limits import check_size
from jaxglm.design.response import Needs, Outcome
from jaxglm.design.rows import Selection
from jaxglm.design.scope import gather
from jaxglm.design.table import Table, reordered
from jaxglm.errors import DataError


@dataclass(frozen=True)
class RowOptions:
    weights: Any = None
    offset: Any = None
    missing: str = "drop"
    levels_given: bool = False
    may_be_empty: bool = False  # these are a part of the rows, so it is no error if none is usable


@dataclass(frozen=True)
class Design:
    """All that a model needs but its response and its matrix, which is handed over apart so that it can be freed."""

    table: Table
    selection: Selection
    columns: list[str]
    terms: list[str]
    intercept: bool
    offset: Column | None  # for the table's rows
    offset_name: str | None = None
    formula: str | None = None
    encoder: Encoder | None = None
    inputs: Mapping[str, Column] | None = None  # the encoder's, for the table's rows
    labels: list[Any] | None = None  # the column names of a matrix that came as a table

    def row_weights(self) -> np.ndarray | None:
        """Zero in the rows of the design that are not used. None when all are 1."""
        used, weights = self.selection.used(), self.selection.weights
        return weights if used.all() else np.where(used, 1.0 if weights is None else weights, 0)

    def row_offsets(self) -> np.ndarray | None:
        if self.offset is None:
            return None
        return np.where(self.selection.used(), self.selection.of_design(self.offset.numbers()), 0)

    def without(self, rows: np.ndarray) -> "Design":
        """With these rows counted as missing."""
        return replace(self, selection=self.selection.without(rows))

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


def from_formula(
    formula: str, table: Table, scope: Mapping[str, Any], needs: Needs, options: RowOptions, by: Sequence[Column] = ()
) -> tuple[Design, Outcome, np.ndarray]:
    """Rows go if they are missing in any column of `by`, too."""
    parsed = _parsed(formula, table, options, [column.name for column in by])
    if not parsed.responses:
        raise DataError(f"{formula!r} has no response. Write it as 'y ~ x'.")
    columns, captured = gather(parsed, table, scope)
    responses = [_response_column(expression, columns, captured, len(table.index)) for expression in parsed.responses]
    counts = responses if len(responses) > 1 else []
    design = _selected(table, [*columns.values(), *responses, *by], counts, options)
    selection = design.selection.compacted()
    if selection.count_column is not None:
        outcome = Outcome.of_counts([column.name for column in counts], selection.count_column, needs)
    else:
        outcome = Outcome.of_labels(responses[0].take(selection.source), options.levels_given)
    design, X = _encoded(
        replace(design, selection=selection, formula=formula), parsed, columns, captured, needs, [outcome]
    )
    return design, outcome, X


def from_right_side(
    formula: str, table: Table, scope: Mapping[str, Any], needs: Needs, options: RowOptions, responses: Sequence[Any]
) -> tuple[Design, list[Outcome], np.ndarray]:
    """One design for several response columns, each of which keeps its own missing rows."""
    parsed = _parsed(formula, table, options, responses)
    if parsed.responses:
        raise DataError(f"{formula!r} has a response. Write it as '~ x', and name the responses in outcomes.")
    columns, captured = gather(parsed, table, scope)
    design = _selected(table, list(columns.values()), [], options)
    selection = design.selection.compacted()
    outcomes = [
        Outcome.of_labels(table.column(name).take(selection.source), options.levels_given) for name in responses
    ]
    design, X = _encoded(
        replace(design, selection=selection, formula=formula), parsed, columns, captured, needs, outcomes
    )
    return design, outcomes, X


def from_arrays(X: Any, y: Any, intercept: bool, needs: Needs, options: RowOptions) -> tuple[Design, Outcome, Any]:
    """Missing values in `X` are not looked for here: the pass that copies it finds them at no cost."""
    if not intercept and needs.ordinal:
        raise DataError(f"The {needs.title} family cannot have intercept=False: its thresholds are the intercepts.")
    matrix = Matrix.read("X", X)
    table, values = matrix.rows, matrix.values
    if not table.is_indexed and isinstance(y, pd.Series | pd.DataFrame) and len(y) == len(values):
        table = Table.of_rows(y.index, is_indexed=True)
    if _is_table_of_counts(y):
        cells = Matrix.read("y", reordered("y", y, table.index) if isinstance(y, pd.DataFrame) else y)
        labels = cells.labels or list(range(cells.values.shape[1]))[:: -1 if needs.fixed_levels == 2 else 1]
        design = _selected(
            table, [], [table.beside(f"y[{j}]", cells.values[:, j]) for j in range(len(labels))], options
        )
        outcome = Outcome.of_counts(labels, np.asarray(design.selection.count_column), needs)
    else:
        response = table.beside(str(getattr(y, "name", None) or "y"), y)
        design, outcome = _selected(table, [response], [], options), Outcome.of_labels(response, options.levels_given)
    check_size(needs, [outcome], design.selection.n_rows, {"X": values.shape[1]})
    names = [f"x{j}" for j in range(values.shape[1])]
    design = replace(design, columns=names, terms=names, intercept=intercept, labels=matrix.labels)
    return design, outcome, design.selection.of_design(values)


def _is_table_of_counts(y: Any) -> bool:
    shape = np.shape(y)
    return len(shape) == 2 and shape[1] > 1


def _parsed(formula: str, table: Table, options: RowOptions, other_uses: Sequence[Any]) -> ParsedFormula:
    set_aside = {*other_uses, *(option for option in (options.weights, options.offset) if isinstance(option, str))}
    return parse(formula, [name for name in table.names if name not in set_aside])


def _selected(table: Table, columns: list[Column], counts: list[Column], options: RowOptions) -> Design:
    """A design with its rows, but no columns yet."""
    weights = None if options.weights is None else table.beside("weights", options.weights).copy()
    offset = None if options.offset is None else table.beside("offset", options.offset).copy()
    columns = columns if offset is None else [*columns, offset]
    selection = Selection.of(table.index, columns, weights, counts, options.missing)
    if not options.may_be_empty and not selection.used().any():
        gaps = {column.name: column.missing.sum() for column in (*columns, weights) if column and column.missing.any()}
        causes = "".join(f" {name!r} is missing in {count}." for name, count in gaps.items())
        raise DataError(f"None of the {len(table.index)} rows is complete and has a positive weight.{causes}")
    return Design(table, selection, [], [], True, offset, options.offset if isinstance(options.offset, str) else None)


def _encoded(
    design: Design,
    parsed: ParsedFormula,
    columns: Mapping[str, Column],
    captured: Mapping[str, Any],
    needs: Needs,
    outcomes: list[Outcome],
) -> tuple[Design, np.ndarray]:
    selection, intercept = design.selection, parsed.intercept or needs.ordinal
    inputs = {name: column for factor in parsed.factors for name, column in factor.inputs(columns).items()}
    encoder, X = Encoder.learn(
        parsed,
        intercept,
        {name: column.take(selection.source) for name, column in inputs.items()},
        captured,
        selection.n_rows,
        lambda widths: check_size(needs, outcomes, selection.n_rows, widths),
    )
    return replace(
        design, columns=encoder.names, terms=parsed.term_names, intercept=intercept, encoder=encoder, inputs=inputs
    ), X


def _response_column(
    expression: Expression, columns: Mapping[str, Column], captured: Mapping[str, Any], n_rows: int
) -> Column:
    """Evaluated on the rows where its inputs are present, as `y > 0` would turn a missing value into False."""
    inputs = expression.inputs(columns)
    missing = np.logical_or.reduce([np.zeros(n_rows, bool), *(column.missing for column in inputs.values())])
    if expression.is_name or not missing.any() or missing.all():
        return as_column(expression.text, expression.evaluate(inputs, captured, {}), n_rows)
    present = np.flatnonzero(~missing)
    value = expression.evaluate({name: column.take(present) for name, column in inputs.items()}, captured, {})
    # A row with a missing input borrows another's value. The input's own mask drops it.
    return as_column(expression.text, value, len(present)).take(np.maximum(np.cumsum(~missing) - 1, 0))
