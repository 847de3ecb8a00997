"""From what the user passed to a `ModelFrame`, its response and its matrix."""

from collections import ChainMap
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxglm.errors import DataError, nearest
from jaxglm.formula.arrays import Matrix
from jaxglm.formula.coding import as_column
from jaxglm.formula.column import Column, any_missing
from jaxglm.formula.design import MAIN, Design, Regressor, regressors_of, side_by_side
from jaxglm.formula.encoder import Encoder
from jaxglm.formula.evaluation import Scope
from jaxglm.formula.expression import Expression
from jaxglm.formula.formula import ParsedFormula, parse
from jaxglm.formula.frame import ModelFrame
from jaxglm.formula.grouping import grouping_columns, groups_of
from jaxglm.formula.limits import check_size
from jaxglm.formula.proportions import as_counts, holds_proportions
from jaxglm.formula.response import Needs, Outcome
from jaxglm.formula.rows import Selection, as_weights, log_of_exposure
from jaxglm.formula.scope import gather
from jaxglm.formula.table import Table, refuse_lazy, reordered


@dataclass(frozen=True)
class Request:
    """The options that bear on a design."""

    needs: Needs
    weights: object = None
    sampling_weights: object = None
    offset: object = None
    cluster: object = None
    formulas: Mapping[str, str] = field(default_factory=dict)  # right sides besides the main one
    missing: str = "drop"
    levels_given: bool = False
    may_be_empty: bool = False  # these are a part of the rows, so it is no error if none is usable
    may_code: bool = False  # the matrix may be a `CodedMatrix`
    proportions: bool = False  # the response holds proportions, though these rows may have only 0 and 1
    has_precision: bool = False  # `sampling_weights` holds precision weights
    has_exposure: bool = False  # `offset` holds an exposure

    @property
    def named_columns(self) -> frozenset[str]:
        options = (self.weights, self.sampling_weights, self.offset, self.cluster)
        return frozenset(option for option in options if isinstance(option, str))


def from_formula(
    formula: str, table: Table, scope: Scope, request: Request, by: Sequence[Column] = ()
) -> tuple[ModelFrame, Outcome, np.ndarray]:
    """Read a formula's rows, response and matrix. Rows that are missing in a column of `by` are dropped too."""
    rows = formula_rows(formula, table.snapshot(), scope, request, by)
    frame, X = _encoded(rows.frame, rows.columns, rows.captured, request.needs, [rows.outcome], request.may_code)
    return frame, rows.outcome, X


class FormulaRows(NamedTuple):
    """The rows that a formula uses, before its right side is evaluated."""

    frame: ModelFrame
    outcome: Outcome
    columns: dict[str, Column]
    captured: dict[str, object]


def formula_rows(formula: str, table: Table, scope: Scope, request: Request, by: Sequence[Column] = ()) -> FormulaRows:
    """Find the columns that a formula names, select its complete rows, and read its response."""
    parts = parsed_parts(formula, list(table.names), request, [column.name for column in by])
    if not parts[MAIN].responses:
        raise DataError(f"{formula!r} has no response. Write it as 'y ~ x'.")
    columns, captured = gather(parts.values(), table, scope)
    responses = [_response_column(part, columns, captured, len(table.index)) for part in parts[MAIN].responses]
    frame = _selected(table, [*responses, *_gaps(parts, columns, captured), *by], responses, request, formula)
    selection = frame.selection.compacted()
    if selection.count_column is not None:
        outcome = _counted(responses, [column.name for column in responses], selection, request.needs)
    else:
        response, expression = responses[0].take(selection.source), parts[MAIN].responses[0]
        if not expression.is_name and selection.source is not None and selection.n_rows:
            # Now that the rows are known, a transform can learn from them alone.
            value = expression.evaluate(columns, captured, {}, selection.source)
            response = as_column(expression.text, value, selection.n_rows)
        outcome = Outcome.read(response, request.needs, request.levels_given)
    return FormulaRows(replace(frame, selection=selection, parsed=parts), outcome, columns, captured)


def from_right_side(
    formula: str, table: Table, scope: Scope, request: Request, responses: Sequence[Hashable]
) -> tuple[ModelFrame, list[Outcome], np.ndarray]:
    """Read one design for several response columns, each of which keeps its own missing rows."""
    parts = parsed_parts(formula, list(table.names), request, responses)
    if parts[MAIN].responses:
        raise DataError(f"{formula!r} has a response. Write it as '~ x', and name the responses in outcomes.")
    table = table.snapshot()
    columns, captured = gather(parts.values(), table, scope)
    frame = _selected(table, _gaps(parts, columns, captured), [], request, formula)
    selection = frame.selection.compacted()
    outcomes = [
        Outcome.read(column.take(selection.source), request.needs, request.levels_given)
        for column in (table.columns(responses) if responses else ())
    ]
    frame = replace(frame, selection=selection, parsed=parts)
    frame, X = _encoded(frame, columns, captured, request.needs, outcomes)
    return frame, outcomes, X


def from_arrays(X: object, y: Any, intercept: bool, request: Request) -> tuple[ModelFrame, Outcome, np.ndarray]:
    """Read a given matrix and response. Missing values in `X` are left to the pass that copies it, at no cost."""
    needs = request.needs
    if not intercept and needs.ordinal:
        raise DataError(f"The {needs.title} family cannot have intercept=False: its thresholds are the intercepts.")
    matrix = Matrix.read("X", X)
    table, values = matrix.rows, matrix.values
    if not table.is_indexed and isinstance(y, pd.Series | pd.DataFrame) and len(y) == len(values):
        table = Table.of_rows(y.index, is_indexed=True)
    refuse_lazy("y", y)
    if len(shape := np.shape(y)) == 2 and shape[1] > 1:  # a table of counts
        cells = Matrix.read("y", reordered("y", y, table.index) if isinstance(y, pd.DataFrame) else y)
        labels: Sequence[Hashable] = (
            cells.labels or list(range(cells.values.shape[1]))[:: -1 if needs.fixed_levels == 2 else 1]
        )
        counts = [table.beside(f"y[{j}]", cells.values[:, j]) for j in range(len(labels))]
        frame = _selected(table, [], counts, request)
        outcome = _counted(counts, labels, frame.selection, needs)
    else:
        response = table.beside(str(getattr(y, "name", None) or "y"), y)
        frame = _selected(table, [response], [response], request)
        if frame.design.proportions:
            outcome = _counted([response], [], frame.selection, needs)
        else:
            outcome = Outcome.read(response, needs, request.levels_given)
    check_size(needs, [outcome], frame.selection.n_rows, {"X": values.shape[1]})
    frame = _named(frame, matrix, intercept, request)
    return frame, outcome, frame.design.picked(frame.selection.of_design(values))


def with_formula(
    frame: ModelFrame, formula: str, scope: Scope, needs: Needs
) -> tuple[ModelFrame, np.ndarray, np.ndarray]:
    """Put another main formula on the rows used. Return its frame, its matrix and the rows complete in it."""
    for encoder in frame.design.encoders:
        encoder.check_unchanged()
    parts = {**frame.parsed, MAIN: parse(formula, [])}
    scope = ChainMap(*(dict(encoder.captured) for encoder in frame.design.encoders), dict(scope))
    right_sides = [replace(parsed, responses=(), mentioned=()) for parsed in parts.values()]
    columns, captured = gather(right_sides, frame.table, scope, frame.inputs)
    selection = replace(frame.selection, dropped=any_missing(_gaps(parts, columns, captured), frame.selection.dropped))
    rows = np.flatnonzero(selection.used())
    if not len(rows):
        raise DataError(f"None of the fitted rows is complete in {formula!r}.")
    frame = replace(frame, selection=selection.compacted(), parsed=parts).with_design(formula=formula)
    return *_encoded(frame, columns, captured, needs, []), rows


def _named(frame: ModelFrame, matrix: Matrix, intercept: bool, request: Request) -> ModelFrame:
    """Name the columns of a given matrix x0, x1 and so on, which the other formulas may use."""
    n_columns = matrix.values.shape[1]
    names = [f"x{j}" for j in range(n_columns)]
    others = {part: _right_side(part, text, names) for part, text in request.formulas.items()}
    wanted = [(part, term) for part, parsed in others.items() for term in parsed.term_names]
    for part, term in wanted:
        if term not in names:
            raise DataError(f"With arrays, {part} can only name columns of X, not {term!r}. {nearest(term, names)}")
    return frame.with_design(
        labels=matrix.labels,
        regressors=[
            *(Regressor(name, name) for name in names),
            *(Regressor.within(part, term, term) for part, term in wanted),
        ],
        terms=names,
        intercepts={MAIN: intercept} | {part: parsed.intercept for part, parsed in others.items()},
        n_given=n_columns,
        picks=(*range(n_columns), *(names.index(term) for _, term in wanted)) if wanted else None,
    )


def parsed_parts(
    formula: str, names: list[Hashable], request: Request, other_uses: Sequence[Hashable]
) -> dict[str, ParsedFormula]:
    """Parse the main formula and the others. A dot leaves out the columns that have another use."""
    set_aside = {*other_uses, *request.named_columns}
    main = parse(formula, [name for name in names if name not in set_aside])
    set_aside |= {name for response in main.responses for name in response.names}
    available = [name for name in names if name not in set_aside]
    return {MAIN: main} | {part: _right_side(part, text, available) for part, text in request.formulas.items()}


def _right_side(part: str, text: object, available: Sequence[Hashable]) -> ParsedFormula:
    if not isinstance(text, str) or (parsed := parse(text, available)).responses:
        raise DataError(f"The formula of {part} should be a right side such as '~ x', not {text!r}.")
    return parsed


def _counted(responses: list[Column], labels: Sequence[Hashable], selection: Selection, needs: Needs) -> Outcome:
    """Read the outcome of a table of counts, or of one column of proportions."""
    cells = np.asarray(selection.count_column)
    if len(responses) > 1:
        return Outcome.of_counts(labels, cells, needs)
    return replace(Outcome.of_counts([1, 0], cells, needs), name=responses[0].name)


def _selected(
    table: Table, columns: list[Column], responses: list[Column], request: Request, formula: str | None = None
) -> ModelFrame:
    """Read the weights, offset and clusters, and select the rows. The design has no columns yet."""
    given = {
        "weights": request.weights,
        "precision_weights" if request.has_precision else "sampling_weights": request.sampling_weights,
        "exposure" if request.has_exposure else "offset": request.offset,
    }
    weights, sampling, offset = (
        None if values is None else table.beside(name, values).copy() for name, values in given.items()
    )
    offset = log_of_exposure(offset) if offset and request.has_exposure else offset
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
    design = Design(
        offset_label=offset and offset.name,
        offset_name=request.offset if isinstance(request.offset, str) else None,
        has_exposure=request.has_exposure,
        ordinal=request.needs.ordinal,
        set_aside=request.named_columns,
        formula=formula,
        proportions=proportions,
        fractional=proportions and trials is None,
    )
    return ModelFrame(design, table, selection, offset)


def _encoded(
    frame: ModelFrame,
    columns: Mapping[str, Column],
    captured: Scope,
    needs: Needs,
    outcomes: list[Outcome],
    may_code: bool = False,
) -> tuple[ModelFrame, Any]:
    """Learn the frame's design from its rows, and build its matrix, which may be coded if `may_code`."""
    selection, parts = frame.selection, frame.parsed
    # The thresholds stand in for a constant, both in the location and in the scale.
    intercepts = {part: parsed.intercept or needs.ordinal for part, parsed in parts.items()}
    factors = [factor for parsed in parts.values() for factor in parsed.factors]
    inputs = {name: column for factor in factors for name, column in factor.inputs(columns).items()}
    may_code = may_code and len(parts) == 1
    check = partial(check_size, needs, outcomes, selection.n_rows)
    learnt = (
        Encoder.learn(parsed, intercepts[part], inputs, captured, selection.n_rows, check, may_code, selection.source)
        for part, parsed in parts.items()
    )
    encoders, matrices = zip(*learnt, strict=True)
    regressors, terms = regressors_of(parts, encoders), parts[MAIN].term_names
    frame = replace(frame, inputs=inputs).with_design(
        regressors=regressors, terms=terms, intercepts=intercepts, encoders=encoders, input_names=tuple(inputs)
    )
    return frame, side_by_side(matrices)


def _gaps(parts: Mapping[str, ParsedFormula], columns: Mapping[str, Column], captured: Scope) -> list[Column]:
    """Return columns that between them are missing just where some factor is."""
    factors = (factor for parsed in parts.values() for factor in parsed.factors)
    return list({gap.name: gap for factor in factors for gap in factor.gaps(columns, captured, {})}.values())


def _response_column(expression: Expression, columns: Mapping[str, Column], captured: Scope, n_rows: int) -> Column:
    """Evaluate a response for all the rows of the table."""
    if expression.is_name:
        return columns[expression.text]
    missing = any_missing(expression.gaps(columns, captured, {}), np.zeros(n_rows, bool))
    if missing.all():
        return Column(expression.text, np.full(n_rows, np.nan), missing)
    present = np.flatnonzero(~missing) if missing.any() else None
    column = as_column(expression.text, expression.evaluate(columns, captured, {}, present), n_rows - missing.sum())
    if present is None:
        return column
    # A missing row borrows another's value.
    column = column.take(np.maximum(np.cumsum(~missing) - 1, 0))
    return replace(column, missing=column.missing | missing)
