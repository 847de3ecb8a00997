"""Predictions: finding the rows to predict, and labelling the results."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd

from jaxglm.core.families import Family
from jaxglm.core.layout import Layout
from jaxglm.design.absent import ABSENT, no_rows
from jaxglm.design.arrays import Matrix
from jaxglm.design.column import Column
from jaxglm.design.design import Design
from jaxglm.design.response import Response
from jaxglm.design.table import Table
from jaxglm.errors import DataError, check_choice, warn
from jaxglm.model import predicted
from jaxglm.model.basis import Basis
from jaxglm.model.estimate import Estimate
from jaxglm.model.loaded import Loaded
from jaxglm.model.model import Model
from jaxglm.runtime.placement import is_resident
from jaxglm.runtime.threads import parallel_map, serial_blas
from jaxglm.runtime.tiles import power_of_two_below

Kind = Literal["response", "probs", "class", "link", "cumulative"]
Positions = np.ndarray | slice
_STRETCH_VALUES = 2**18


@dataclass(frozen=True)
class Query:
    """Rows to predict. `pieces` give positions in the table with their matrix; other rows have a missing value."""

    table: Table
    pieces: Iterator[tuple[Positions, Any]]
    offset: Column | None

    @classmethod
    def of(cls, loaded: Loaded, data: Any, offset: Any) -> "Query":
        """The rows of `data`, or without it the fitted ones."""
        if data is None and loaded.matrix is ABSENT:
            raise no_rows("Predicting without data")
        return (
            cls.fitted(loaded.design, loaded.user_stretches(), offset)
            if data is None
            else cls.new(loaded.design, data, offset)
        )

    @classmethod
    def fitted(cls, design: Design, stretches: Iterable[tuple[Positions, Any]], offset: Any) -> "Query":
        """`stretches` give rows of the design with their matrix."""
        refuse_offset(offset)
        return cls(design.table, _fitted_pieces(design, stretches), design.offset)

    @classmethod
    def new(cls, design: Design, data: Any, offset: Any) -> "Query":
        if offset is not None and design.offset is None:
            raise DataError("The model was fitted without an offset, so it cannot predict with one.")
        offset = design.offset_name if offset is None else offset
        if offset is None and design.offset is not None:
            raise DataError("The model's offset was given as values. Pass those of the new rows as offset=.")
        if design.inputs is None:
            matrix = Matrix.read("X", data)
            X = design.picked(matrix.like(design.n_given, design.labels))
            table, pieces = matrix.rows, iter([(slice(None), X)] * bool(len(X)))
        else:
            table = Table(data)
            pieces = design.encode_complete(
                {name: table.column(name) for name in design.inputs}, np.ones(len(table.index), bool)
            )
        return cls(table, pieces, None if offset is None else table.beside("offset", offset))

    def evaluate(
        self, basis: Basis, n_values: int, compute: Callable[[Positions, Any, np.ndarray | None], np.ndarray]
    ) -> np.ndarray:
        """`compute(positions, X, offset)` for each piece, gathered as (n_values, rows)."""
        n_rows = len(self.table.index)
        values, is_known = np.empty((n_values, n_rows)), np.zeros(n_rows, bool)
        offsets = None if self.offset is None else self.offset.numbers()

        def fill(piece: tuple[Positions, Any]) -> int:
            positions, X = piece
            values[:, positions] = compute(positions, X, None if offsets is None else offsets[positions])
            is_known[positions] = True
            if basis.relations is None:
                return 0
            unidentified = np.arange(n_rows)[positions][basis.breaks_relations(X)]
            is_known[unidentified] = False
            return len(unidentified)

        with serial_blas if n_rows * n_values > _STRETCH_VALUES / 4 else nullcontext():
            n_unidentified = sum(sum(parallel_map(fill, _stretches(*piece, n_values))) for piece in self.pieces)
        if n_unidentified:
            warn(f"{n_unidentified} predictions are NaN, as they depend on the aliased coefficients.")
        if not is_known.all():
            values[:, ~is_known] = np.nan
        return values


def _stretches(positions: Positions, X: Any, n_values: int) -> list[tuple[Positions, Any]]:
    """Short enough to stay in the cache. Rows on a GPU stay in one piece."""
    step = power_of_two_below(_STRETCH_VALUES / max(n_values, 4))
    if len(X) <= step or is_resident(X):
        return [(positions, X)]
    spans, X = [slice(start, min(start + step, len(X))) for start in range(0, len(X), step)], np.asarray(X)
    return [(span if isinstance(positions, slice) else positions[span], X[span]) for span in spans]


def refuse_offset(offset: Any) -> None:
    if offset is not None:
        raise DataError("offset is for new data. The fitted rows have their own.")


def predict(model: Model, estimate: Estimate, data: Any, kind: Kind, offset: Any) -> Any:
    check_kind(model.layout.family, kind)
    query = Query.of(model.loaded, data, offset)

    def compute(_: Positions, X: Any, offsets: np.ndarray | None) -> np.ndarray:
        return values_of(model, estimate, kind, X, offsets)

    values = query.evaluate(model.basis, n_values(model.layout, kind), compute)
    return labelled(model.layout.family, model.response, kind, values, query.table.index)


def check_kind(family: Family, kind: str) -> None:
    check_choice("kind", kind, get_args(Kind))
    if family.numeric and kind not in ("response", "link"):
        raise DataError(f"kind={kind!r} needs levels, which the {family.title} family does not have.")
    if kind == "cumulative" and family.slopes_per_level:
        raise DataError(f"kind='cumulative' needs ordered levels, which the {family.title} family does not have.")


def n_values(layout: Layout, kind: Kind) -> int:
    return layout.n_intercepts if kind == "link" else max(layout.n_levels, 1) - first_level(layout, kind)


def first_level(layout: Layout, kind: Kind) -> int:
    """A binary response is the probability of its event alone."""
    return int(kind == "response" and layout.family.fixed_levels == 2)


def is_one_column(family: Family, kind: Kind) -> bool:
    if kind == "link":
        return family.fixed_levels == 2 or (family.numeric and not family.other_predictors)
    return kind == "class" or (kind == "response" and (family.fixed_levels == 2 or family.numeric))


def values_of(model: Model, estimate: Estimate, kind: Kind, X: Any, offsets: np.ndarray | None) -> np.ndarray:
    if kind == "link":
        return predicted.link(model, estimate, X, offsets)
    return predicted.fitted(model, estimate, X, offsets, first_level(model.layout, kind))


def labelled(family: Family, response: Response, kind: Kind, values: np.ndarray, index: pd.Index) -> Any:
    """From the link or the probabilities, in the model's order of levels, to what the user asked for."""
    if kind != "class" and is_one_column(family, kind):
        return pd.Series(values[-1], index, name=response.name, copy=False)
    if family.other_predictors:
        return pd.DataFrame(values.T, index, pd.Index(family.predictor_names), copy=False)
    if kind == "link":
        others = [response.levels[position] for position in response.model_order[1:]]
        columns = family.intercept_names(response.model_levels) if family.ordinal else others
        return pd.DataFrame(values.T, index, pd.Index(columns), copy=False)
    if response.reference:
        values = values[np.argsort(response.model_order)]
    if kind == "class":
        codes = np.where(np.isnan(values).any(axis=0), -1, values.argmax(axis=0))
        classes = pd.Categorical.from_codes(codes, pd.Index(response.levels), ordered=family.ordinal)
        return pd.Series(classes, index, name=response.name)
    if kind == "cumulative":
        values = np.minimum(values.cumsum(axis=0), 1)
    return pd.DataFrame(values.T, index, pd.Index(response.levels), copy=False)


def _fitted_pieces(design: Design, stretches: Iterable[tuple[Positions, Any]]) -> Iterator[tuple[Positions, Any]]:
    positions = design.table_rows()
    yield from ((positions[rows], X) for rows, X in stretches)
    # Rows of weight zero, or without a response, were never encoded. They may hold what the model cannot code.
    others = np.ones(len(design.table.index), bool)
    others[positions] = False
    if design.inputs is not None and others.any():
        with suppress(DataError):
            yield from design.encode_complete(design.inputs, others)
