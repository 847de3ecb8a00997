"""From what the user passed to a `Design`, its response and its matrix."""

from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxglm.design.arrays import Matrix
from jaxglm.design.coding import as_column
from jaxglm.design.column import Column
from jaxglm.design.design import MAIN, Design, Regressor, side_by_side
from jaxglm.design.encoder import Encoder
from jaxglm.design.expression import Expression
from jaxglm.design.formula import ParsedFormula, parse
from jaxglm.design.grouping import grouping_columns, groups_of
from jaxglm.design.limits import check_size
from jaxglm.design.proportions import as_counts, holds_proportions
from jaxglm.design.response import Needs, Outcome
from jaxglm.design.rows import Selection, as_weights
from jaxglm.design.scope import gather
from jaxglm.design.table import Table, refuse_lazy, reordered
from jaxglm.errors import DataError, nearest


@dataclass(frozen=True)
class Request:
    """The options that bear on a design."""

    needs: Needs
    weights: Any = None
    sampling_weights: Any = None
    offset: Any = None
    cluster: Any = None
    formulas: Mapping[str, str] = field(default_factory=dict)  # right sides besides the main one
    missing: str = "drop"
    levels_given: bool = False
    may_be_empty: bool = False  # these are a part of the rows, so it is no error if none is usable
    may_code: bool = False  # the matrix may be a `CodedMatrix`
    proportions: bool = False  # the response holds proportions, though these rows may have only 0 and 1

    @property
    def named_columns(self) -> frozenset[str]:
        options = (self.weights, self.sampling_weights, self.offset, self.cluster)
        return frozenset(option for option in options if isinstance(option, str))


def from_formula(
    formula: str, table: Table, scope: Mapping[str, Any], request: Request, by: Sequence[Column] = ()
) -> tuple[Design, Outcome, np.ndarray]:
    """Rows go if they are missing in any column of `by`, too."""
    rows = formula_rows(formula, table.snapshot(), scope, request, by)
    design, X = _encoded(
        rows.design, rows.parts, rows.columns, rows.captured, request.needs, [rows.outcome], request.may_code
    )
    return design, rows.outcome, X


class FormulaRows(NamedTuple):
    """The rows that a formula uses, before its right side is evaluated."""

    design: Design
    outcome: Outcome
    parts: dict[str, ParsedFormula]
    columns: dict[str, Column]
    captured: dict[str, Any]


def formula_rows(
    formula: str, table: Table, scope: Mapping[str, Any], request: Request, by: Sequence[Column] = ()
) -> FormulaRows:
    parts = parsed_parts(formula, list(table.names), request, [column.name for column in by])
    if not parts[MAIN].responses:
        raise DataError(f"{formula!r} has no response. Write it as 'y ~ x'.")
    columns, captured = gather(parts.values(), table, scope)
    responses = [_response_column(part, columns, captured, len(table.index)) for part in parts[MAIN].responses]
    design = _selected(table, [*responses, *_gaps(parts, columns, captured), *by], responses, request)
    selection = design.selection.compacted()
    if selection.count_column is not None:
        outcome = _counted(responses, [column.name for column in responses], selection, request.needs)
    else:
        response, expression = responses[0].take(selection.source), parts[MAIN].responses[0]
        if not expression.is_name and selection.source is not None and selection.n_rows:
            # Now that the rows are known, a transform can learn from them alone.
            value = expression.evaluate(columns, captured, {}, selection.source)
            response = as_column(expression.text, value, selection.n_rows)
        outcome = Outcome.read(response, request.needs, request.levels_given)
    return FormulaRows(replace(design, selection=selection, formula=formula), outcome, parts, columns, captured)


def from_right_side(
    formula: str, table: Table, scope: Mapping[str, Any], request: Request, responses: Sequence[Any]
) -> tuple[Design, list[Outcome], np.ndarray]:
    """One design for several response columns, each of which keeps its own missing rows."""
    parts = parsed_parts(formula, list(table.names), request, responses)
    if parts[MAIN].responses:
        raise DataError(f"{formula!r} has a response. Write it as '~ x', and name the responses in outcomes.")
    table = table.snapshot()
    columns, captured = gather(parts.values(), table, scope)
    design = _selected(table, _gaps(parts, columns, captured), [], request)
    selection = design.selection.compacted()
    outcomes = [
        Outcome.read(column.take(selection.source), request.needs, request.levels_given)
        for column in table.columns(responses)
    ]
    design = replace(design, selection=selection, formula=formula)
    design, X = _encoded(design, parts, columns, captured, request.needs, outcomes)
    return design, outcomes, X


def from_arrays(X: Any, y: Any, intercept: bool, request: Request) -> tuple[Design, Outcome, Any]:
    """Missing values in `X` are not looked for here: the pass that copies it finds them at no cost."""
    needs = request.needs
    if not intercept and needs.ordinal:
        raise DataError(f"The {needs.title} family cannot have intercept=False: its thresholds are the intercepts.")
    matrix = Matrix.read("X", X)
    table, values = matrix.rows, matrix.values
    if not table.is_indexed and isinstance(y, pd.Series | pd.DataFrame) and len(y) == len(values):
        table = Table.of_rows(y.index, is_indexed=True)
    if _is_table_of_counts(y):
        cells = Matrix.read("y", reordered("y", y, table.index) if isinstance(y, pd.DataFrame) else y)
        labels = cells.labels or list(range(cells.values.shape[1]))[:: -1 if needs.fixed_levels == 2 else 1]
        counts = [table.beside(f"y[{j}]", cells.values[:, j]) for j in range(len(labels))]
        design = _selected(table, [], counts, request)
        outcome = _counted(counts, labels, design.selection, needs)
    else:
        response = table.beside(str(getattr(y, "name", None) or "y"), y)
        design = _selected(table, [response], [response], request)
        if design.proportions:
            outcome = _counted([response], [], design.selection, needs)
        else:
            outcome = Outcome.read(response, needs, request.levels_given)
    check_size(needs, [outcome], design.selection.n_rows, {"X": values.shape[1]})
    design = _named(replace(design, labels=matrix.labels), values.shape[1], intercept, request)
    return design, outcome, design.picked(design.selection.of_design(values))


def with_formula(
    design: Design, formula: str, scope: Mapping[str, Any], needs: Needs
) -> tuple[Design, np.ndarray, np.ndarray]:
    """Another main formula on the rows used: the design, its matrix, and those of the rows that are complete in it."""
    for encoder in design.encoders:
        encoder.check_unchanged()
    parts = {**design.parsed, MAIN: parse(formula, [])}
    scope = ChainMap(*(dict(encoder.captured) for encoder in design.encoders), dict(scope))
    right_sides = [replace(parsed, responses=(), mentioned=()) for parsed in parts.values()]
    columns, captured = gather(right_sides, design.table, scope, design.inputs)
    missing = np.logical_or.reduce(
        [design.selection.dropped, *(gap.missing for gap in _gaps(parts, columns, captured))]
    )
    selection = replace(design.selection, dropped=missing)
    rows = np.flatnonzero(selection.used())
    if not len(rows):
        raise DataError(f"None of the fitted rows is complete in {formula!r}.")
    design = replace(design, selection=selection.compacted(), formula=formula)
    return *_encoded(design, parts, columns, captured, needs, []), rows


def _named(design: Design, n_columns: int, intercept: bool, request: Request) -> Design:
    """With the columns x0, x1, ..., which other formulas may name."""
    names = [f"x{j}" for j in range(n_columns)]
    others = {part: _right_side(part, text, names) for part, text in request.formulas.items()}
    wanted = [(part, term) for part, parsed in others.items() for term in parsed.term_names]
    for part, term in wanted:
        if term not in names:
            raise DataError(f"With arrays, {part} can only name columns of X, not {term!r}. {nearest(term, names)}")
    return replace(
        design,
        regressors=[
            *(Regressor(name, name) for name in names),
            *(_regressor(term, term, part) for part, term in wanted),
        ],
        terms=names,
        intercepts={MAIN: intercept} | {part: parsed.intercept for part, parsed in others.items()},
        n_given=n_columns,
        picks=(*range(n_columns), *(names.index(term) for _, term in wanted)) if wanted else None,
    )


def _regressor(name: str, term: str, part: str) -> Regressor:
    return Regressor(f"{part}: {name}" if part else name, term, part)


def _is_table_of_counts(y: Any) -> bool:
    refuse_lazy("y", y)
    shape = np.shape(y)
    return len(shape) == 2 and shape[1] > 1


def parsed_parts(
    formula: str, names: list[Any], request: Request, other_uses: Sequence[Any]
) -> dict[str, ParsedFormula]:
    set_aside = {*other_uses, *request.named_columns}
    main = parse(formula, [name for name in names if name not in set_aside])
    set_aside |= {name for response in main.responses for name in response.names}
    available = [name for name in names if name not in set_aside]
    return {MAIN: main} | {part: _right_side(part, text, available) for part, text in request.formulas.items()}


def _right_side(part: str, text: Any, available: list[Any]) -> ParsedFormula:
    if not isinstance(text, str) or (parsed := parse(text, available)).responses:
        raise DataError(f"The formula of {part} should be a right side such as '~ x', not {text!r}.")
    return parsed


def _counted(responses: list[Column], labels: list[Any], selection: Selection, needs: Needs) -> Outcome:
    """The outcome of a table of counts, or of one column of proportions."""
    cells = np.asarray(selection.count_column)
    if len(responses) > 1:
        return Outcome.of_counts(labels, cells, needs)
    return replace(Outcome.of_counts([1, 0], cells, needs), name=responses[0].name)


def _selected(table: Table, columns: list[Column], responses: list[Column], request: Request) -> Design:
    """A design with its rows, but no columns yet."""
    weights, sampling, offset = (
        None if (values := getattr(request, name)) is None else table.beside(name, values).copy()
        for name in ("weights", "sampling_weights", "offset")
    )
    clusters = [] if request.cluster is None else grouping_columns(table, request.cluster, "cluster")
    if len(clusters) > 1:
        raise DataError("cluster takes one column. For clusters within others, give the outer ones.")
    counts, trials = responses if len(responses) > 1 else [], None
    is_binary = request.needs.fixed_levels == 2 and len(responses) == 1
    if proportions := is_binary and (request.proportions or holds_proportions(responses[0])):
        counts, trials, weights = as_counts(responses[0], weights), weights, None
    columns = [column for column in (*columns, trials, offset, sampling, *clusters) if column is not None]
    selection = replace(
        Selection.of(table.index, columns, weights, counts, request.missing),
        sampling=sampling and as_weights(sampling),
        clusters=groups_of(clusters)[0] if clusters else None,
    )
    if not request.may_be_empty and not selection.used().any():
        gaps = {column.name: column.missing.sum() for column in (*columns, weights) if column and column.missing.any()}
        causes = "".join(f" {name!r} is missing in {count}." for name, count in gaps.items())
        raise DataError(f"None of the {len(table.index)} rows is complete and has a positive weight.{causes}")
    offset_name = request.offset if isinstance(request.offset, str) else None
    return Design(
        table,
        selection,
        [],
        [],
        {MAIN: True},
        offset,
        offset_name,
        request.needs.ordinal,
        request.named_columns,
        proportions=proportions,
        fractional=proportions and trials is None,
    )


def _encoded(
    design: Design,
    parts: Mapping[str, ParsedFormula],
    columns: Mapping[str, Column],
    captured: Mapping[str, Any],
    needs: Needs,
    outcomes: list[Outcome],
    may_code: bool = False,
) -> tuple[Design, np.ndarray]:
    selection = design.selection
    # The thresholds stand in for a constant, both in the location and in the scale.
    intercepts = {part: parsed.intercept or needs.ordinal for part, parsed in parts.items()}
    factors = [factor for parsed in parts.values() for factor in parsed.factors]
    inputs = {name: column for factor in factors for name, column in factor.inputs(columns).items()}
    may_code = may_code and len(parts) == 1

    def check(widths: dict[str, int]) -> None:
        check_size(needs, outcomes, selection.n_rows, widths)

    learnt = [
        Encoder.learn(parsed, intercepts[part], inputs, captured, selection.n_rows, check, may_code, selection.source)
        for part, parsed in parts.items()
    ]
    encoders = tuple(encoder for encoder, _ in learnt)
    regressors = [
        _regressor(name, term, part)
        for part, encoder in zip(parts, encoders, strict=True)
        for name, term in zip(encoder.names, encoder.column_terms, strict=True)
    ]
    design = replace(
        design,
        regressors=regressors,
        terms=parts[MAIN].term_names,
        intercepts=intercepts,
        parsed=parts,
        encoders=encoders,
        inputs=inputs,
    )
    return design, side_by_side([X for _, X in learnt])


def _gaps(
    parts: Mapping[str, ParsedFormula], columns: Mapping[str, Column], captured: Mapping[str, Any]
) -> list[Column]:
    """Columns that between them are missing just where some factor is."""
    factors = (factor for parsed in parts.values() for factor in parsed.factors)
    return list({gap.name: gap for factor in factors for gap in factor.gaps(columns, captured, {})}.values())


def _response_column(
    expression: Expression, columns: Mapping[str, Column], captured: Mapping[str, Any], n_rows: int
) -> Column:
    """For all the rows of the table."""
    if expression.is_name:
        return columns[expression.text]
    missing = np.logical_or.reduce(
        [np.zeros(n_rows, bool), *(gap.missing for gap in expression.gaps(columns, captured, {}))]
    )
    if missing.all():
        return Column(expression.text, np.full(n_rows, np.nan), missing)
    present = np.flatnonzero(~missing) if missing.any() else None
    column = as_column(expression.text, expression.evaluate(columns, captured, {}, present), n_rows - missing.sum())
    if present is None:
        return column
    # A missing row borrows another's value.
    column = column.take(np.maximum(np.cumsum(~missing) - 1, 0))
    return replace(column, missing=column.missing | missing)
