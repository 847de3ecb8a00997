"""Predictions for the fitted rows or for new ones."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.design.arrays import Matrix
from jaxglm.design.column import Column
from jaxglm.design.table import Table, aligned
from jaxglm.errors import DataError, check_choice, warn
from jaxglm.model import predicted
from jaxglm.model.estimate import Estimate
from jaxglm.model.model import Model

KINDS = ("response", "probs", "class", "link", "cumulative")


@dataclass(frozen=True)
class _Piece:
    """Some rows to predict, on the user's scale."""

    positions: np.ndarray | slice
    X: Any


def predict(model: Model, estimate: Estimate, data: Any, kind: str, offset: Any) -> Any:
    check_choice("kind", kind, KINDS)
    family = model.layout.family
    if kind == "cumulative" and family.slopes_per_level:
        raise DataError(f"kind='cumulative' needs ordered levels, which the {family.title} family does not have.")
    if offset is not None and (model.design.offset is None or data is None):
        raise DataError("offset is for new data, and for a model that was fitted with one.")
    index, pieces, shift = _fitted_rows(model) if data is None else _new_rows(model, data, offset)

    compute = predicted.link if kind == "link" else predicted.probabilities
    values = np.full((model.layout.n_levels - (kind == "link"), len(index)), np.nan)
    shifts = None if shift is None else shift.numbers()
    n_unidentified = 0
    for piece in pieces:
        part = compute(model, estimate, piece.X, None if shifts is None else shifts[piece.positions])
        if model.basis.relations is not None:
            unidentified = model.basis.breaks_relations(np.asarray(piece.X))
            part[:, unidentified] = np.nan
            n_unidentified += unidentified.sum()
        values[:, piece.positions] = part
    if n_unidentified:
        warn(f"{n_unidentified} predictions are NaN, as they depend on the aliased coefficients.")
    return _labelled(model, kind, values, index)


def _fitted_rows(model: Model) -> tuple[pd.Index, Iterator[_Piece], Column | None]:
    design, matrix = model.design, model.problem.matrix
    selection = design.selection
    positions = selection.of_design(np.arange(len(selection.index)))

    def pieces() -> Iterator[_Piece]:
        for span, block in matrix.blocks():
            finite = ~np.isin(np.arange(span.start, span.stop), matrix.not_finite)
            yield _Piece(positions[span][finite], model.basis.restore(block)[finite])
        # Rows of weight zero, or without a response, were never encoded. They may hold what the model cannot code.
        others = np.ones(len(selection.index), bool)
        others[positions] = False
        if design.inputs is not None and others.any():
            with suppress(DataError):
                yield from _encoded(model, dict(design.inputs), others)

    return selection.index, pieces(), design.offset


def _new_rows(model: Model, data: Any, offset: Any) -> tuple[pd.Index, Iterator[_Piece], Column | None]:
    design = model.design
    offset = design.offset_name if offset is None else offset
    if offset is None and design.offset is not None:
        raise DataError("The model's offset was given as values. Pass those of the new rows as offset=.")
    if design.encoder is None:
        matrix = Matrix.read("X", data)
        X = matrix.like(len(design.columns), design.labels)
        shift = None if offset is None else aligned("offset", offset, matrix.index, matrix.is_indexed)
        return matrix.index, iter([_Piece(slice(None), X)] * bool(len(X))), shift
    table = Table(data)
    columns = {name: table.column(name) for name in design.encoder.inputs}
    shift = None if offset is None else table.beside("offset", offset)
    return table.index, _encoded(model, columns, np.ones(len(table.index), bool)), shift


def _encoded(model: Model, columns: dict[str, Column], wanted: np.ndarray) -> Iterator[_Piece]:
    complete = np.logical_and.reduce([wanted, *(~column.missing for column in columns.values())])
    if model.design.encoder is not None and complete.any():
        rows = None if complete.all() else np.flatnonzero(complete)
        X = model.design.encoder.encode({name: column.take(rows) for name, column in columns.items()}, complete.sum())
        yield _Piece(slice(None) if rows is None else rows, X)


def _labelled(model: Model, kind: str, values: np.ndarray, index: pd.Index) -> Any:
    response, family = model.response, model.layout.family
    binary = family.fixed_levels == 2
    if binary and kind in ("link", "response"):
        return pd.Series(values[-1], index, name=response.name, copy=False)
    if kind == "link":
        others = [response.levels[position] for position in response.model_order[1:]]
        columns = family.intercept_names(response.model_levels) if family.ordinal else others
        return pd.DataFrame(values.T, index, columns, copy=False)
    if response.reference:
        values = values[np.argsort(response.model_order)]
    if kind == "class":
        codes = np.where(np.isnan(values).any(axis=0), -1, values.argmax(axis=0))
        classes = pd.Categorical.from_codes(codes, pd.Index(response.levels), ordered=family.ordinal)
        return pd.Series(classes, index, name=response.name)
    if kind == "cumulative":
        values = np.minimum(values.cumsum(axis=0), 1)
    return pd.DataFrame(values.T, index, response.levels, copy=False)
