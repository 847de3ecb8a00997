"""From what the user passed to a `Design`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.design.arrays import Matrix
from jaxglm.design.coding import as_column
from jaxglm.design.column import Column
from jaxglm.design.encoder import Encoder
from jaxglm.design.expression import gather
from jaxglm.design.formula import parse
from jaxglm.design.response import Needs, Outcome
from jaxglm.design.rows import Selection
from jaxglm.design.table import Table, aligned, reordered
from jaxglm.errors import DataError

#: Sees the response, the number of rows and the width of each term, and may refuse them.
SizeCheck = Callable[[Outcome, int, Mapping[str, int]], None]


@dataclass(frozen=True)
class RowOptions:
    weights: Any = None
    offset: Any = None
    missing: str = "drop"
    levels_given: bool = False


@dataclass(frozen=True)
class Design:
    """All that a model needs besides the matrix itself, which is handed over separately so that it can be freed."""

    selection: Selection
    outcome: Outcome
    columns: list[str]
    terms: list[str]
    intercept: bool
    offset: Column | None  # for the user's rows
    offset_name: str | None = None
    formula: str | None = None
    encoder: Encoder | None = None
    inputs: Mapping[str, Column] | None = None  # the encoder's, for the user's rows
    labels: list[Any] | None = None  # the column names of a matrix that came as a table


def from_formula(
    formula: str, data: Any, scope: Mapping[str, Any], needs: Needs, options: RowOptions, check_size: SizeCheck
) -> tuple[Design, np.ndarray]:
    table = Table(data)
    set_aside = [option for option in (options.weights, options.offset) if isinstance(option, str)]
    parsed = parse(formula, [name for name in table.names if name not in set_aside])
    if not parsed.responses:
        raise DataError(f"{formula!r} has no response. Write it as 'y ~ x'.")
    columns, captured = gather(parsed.responses + parsed.factors, table, scope)
    for name in parsed.mentioned:
        if name not in columns:
            table.column(name)
    weights = None if options.weights is None else table.beside("weights", options.weights)
    offset = None if options.offset is None else table.beside("offset", options.offset)
    masking = [*columns.values(), *([] if offset is None else [offset])]

    responses = [_response_column(expression, columns, captured, len(table.index)) for expression in parsed.responses]
    counts = responses if len(responses) > 1 else []
    selection = Selection.of(table.index, masking + responses, weights, counts, options.missing).compacted()
    if selection.count_column is not None:
        outcome = Outcome.of_counts([column.name for column in counts], selection.count_column, needs)
    else:
        outcome = Outcome.of_labels(responses[0].take(selection.source), options.levels_given)

    intercept = parsed.intercept or needs.ordinal
    encoder, X = Encoder.learn(
        parsed,
        intercept,
        {name: column.take(selection.source) for name, column in columns.items()},
        captured,
        selection.n_rows,
        lambda widths: check_size(outcome, selection.n_rows, widths),
    )
    offset_name = options.offset if isinstance(options.offset, str) else None
    inputs = {name: columns[name] for name in encoder.inputs}
    terms = parsed.term_names
    return Design(selection, outcome, encoder.names, terms, intercept, offset, offset_name, formula, encoder, inputs), X


def _response_column(expression: Any, columns: Mapping[str, Column], captured: Mapping[str, Any], n_rows: int) -> Column:
    """Evaluated on the rows where its inputs are present, as `y > 0` would turn a missing value into False."""
    inputs = expression.inputs(columns)
    missing = np.logical_or.reduce([np.zeros(n_rows, bool), *(column.missing for column in inputs.values())])
    if expression.is_name or not missing.any():
        return as_column(expression.text, expression.evaluate(inputs, captured, {}), n_rows)
    present = np.flatnonzero(~missing)
    value = expression.evaluate({name: column.take(present) for name, column in inputs.items()}, captured, {})
    if not len(present):
        return next(column for column in inputs.values() if column.missing.any())
    # A row with a missing input borrows another's value. The input's own mask drops it.
    return as_column(expression.text, value, len(present)).take(np.maximum(np.cumsum(~missing) - 1, 0))


def from_arrays(
    X: Any, y: Any, intercept: bool, needs: Needs, options: RowOptions, check_size: SizeCheck
) -> tuple[Design, Any]:
    """Missing values in `X` are not looked for here: the pass that copies it finds them at no cost."""
    if not intercept and needs.ordinal:
        raise DataError(f"The {needs.title} family cannot have intercept=False: its thresholds are the intercepts.")
    matrix = Matrix.read("X", X)
    index, by_label = matrix.index, matrix.is_indexed
    if not by_label and isinstance(y, pd.Series | pd.DataFrame) and len(y) == len(index):
        index, by_label = y.index, True

    def beside(name: str, values: Any) -> Column | None:
        if isinstance(values, str):
            raise DataError(f"{name}={values!r} names a column, but fit_arrays has no table. Pass the values.")
        return None if values is None else aligned(name, values, index, by_label)

    weights, offset = beside("weights", options.weights), beside("offset", options.offset)
    masking = [] if offset is None else [offset]
    values = matrix.values
    if np.ndim(y) == 2 and np.shape(y)[1] > 1:
        cells = Matrix.read("y", reordered("y", y, index) if isinstance(y, pd.DataFrame) and by_label else y)
        labels = cells.labels or list(range(cells.values.shape[1]))[:: -1 if needs.fixed_levels == 2 else 1]
        counts = [aligned(f"y[{j}]", cells.values[:, j], index, False) for j in range(len(labels))]
        selection = Selection.of(index, masking, weights, counts, options.missing)
        outcome = Outcome.of_counts(labels, np.asarray(selection.count_column), needs)
    else:
        response = aligned(str(getattr(y, "name", None) or "y"), y, index, by_label)
        selection = Selection.of(index, [*masking, response], weights, [], options.missing)
        outcome = Outcome.of_labels(response, options.levels_given)
    check_size(outcome, selection.n_rows, {"X": values.shape[1]})
    names = [f"x{j}" for j in range(values.shape[1])]
    return Design(selection, outcome, names, names, intercept, offset, labels=matrix.labels), selection.of_design(values)
