"""Predicting rows that belong to different members of a batch."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxglm.batch.shared import LevelSet
from jaxglm.core.layout import Layout
from jaxglm.design.arrays import per_member_row, unmasked
from jaxglm.design.design import Design
from jaxglm.design.grouping import groups_among
from jaxglm.design.response import Response
from jaxglm.design.table import Table
from jaxglm.errors import DataError
from jaxglm.model.predicted import fitted_at, refuse_infinite
from jaxglm.model.prediction import (
    Kind,
    Positions,
    Query,
    first_level,
    is_one_column,
    labelled,
    n_values,
    values_of,
)
from jaxglm.model.result import Fit
from jaxglm.runtime.placement import Placement

if TYPE_CHECKING:
    from jaxglm.batch.fits import Fits


def predict_members(fits: "Fits", data: Any, kind: Kind, offset: Any) -> Any:
    shared, fit_of = fits._shared, lru_cache(1024)(fits._fit)
    query, members = fits._members.fitted_rows(offset) if data is None else _new_rows(fits, data, offset)
    numbers = np.flatnonzero(shared.level_set_of >= 0).tolist() if members is None else [0]
    level_sets = [shared.level_sets[shared.level_set_of[number]] for number in numbers]
    widths = [n_values(level_set.structure.layout, kind) for level_set in level_sets]

    def compute(positions: Positions, X: Any, offsets: np.ndarray | None) -> np.ndarray:
        X = np.asarray(X)
        refuse_infinite(shared.design.columns, X)
        parts = [
            _values(
                fits,
                fit_of,
                level_set,
                kind,
                np.full(len(X), number) if members is None else members[positions],
                X,
                offsets,
            )
            for number, level_set in zip(numbers, level_sets, strict=True)
        ]
        return np.vstack([np.empty((0, len(X))), *parts])

    values, index = np.split(query.evaluate(shared.basis, sum(widths), compute), np.cumsum(widths)), query.table.index
    tables = {
        number: labelled(fits.family, level_set.response, kind, part, index)
        for number, level_set, part in zip(numbers, level_sets, values, strict=False)
    }
    if members is not None:
        return tables[0]
    nothing = pd.Series(np.nan, index)
    nothing = nothing if is_one_column(fits.family, kind) else nothing.to_frame(np.nan)
    return pd.concat({key: tables.get(n, nothing) for n, key in enumerate(fits.keys())}, axis=1, names=["outcome"])


def stacked_rows(design: Design, X: np.ndarray, n_members: int, offset: Any) -> tuple[Query, np.ndarray]:
    if X.ndim not in (2, 3) or X.shape[-1] != design.n_given or X.shape[:-2] not in ((), (n_members,)):
        raise DataError(
            f"X must have shape ({n_members}, rows, {design.n_given}) or (rows, {design.n_given}), not {X.shape}."
        )
    shape = (n_members, X.shape[-2])
    index = pd.MultiIndex.from_product([range(size) for size in shape], names=["member", "row"])
    rows = np.broadcast_to(X, (*shape, design.n_given)).reshape(len(index), design.n_given)
    query = Query.new(design, rows, per_member_row("offset", offset, shape, slice(None)))
    return replace(query, table=Table.of_rows(index, is_indexed=False)), np.arange(n_members).repeat(shape[1])


def _new_rows(fits: "Fits", data: Any, offset: Any) -> tuple[Query, np.ndarray | None]:
    shared, keys = fits._shared, fits.keys()
    if shared.members == "data sets":
        return stacked_rows(shared.design, unmasked(data), len(keys), offset)
    if shared.members == "groups" and not shared.keys_are_columns:
        raise DataError("by was given as values, so new rows have no group. Fit with a column name, or use fits[key].")
    query = Query.new(shared.design, data, offset)
    return query, None if shared.members == "outcomes" else groups_among(
        [query.table.column(name) for name in keys.names], keys
    )


def _values(
    fits: "Fits",
    fit_of: Callable[[int], Fit],
    level_set: LevelSet,
    kind: Kind,
    members: np.ndarray,
    X: np.ndarray,
    offsets: np.ndarray | None,
) -> np.ndarray:
    """The link or the fitted values of each row of `X` under its member, as (values, rows). Member -1 gives NaN."""
    (response, structure), shared = level_set, fits._shared
    layout, placement = structure.layout, Placement.choose(shared.options.dtype, shared.options.devices)
    values = np.full((n_values(layout, kind), len(X)), np.nan)
    numbers, position = np.unique(members, return_inverse=True)
    params = shared.params(fits._results, structure, numbers)
    fitted = (numbers >= 0) & fits._has_fit()[numbers]
    plain = fitted & np.isfinite(params).all(axis=0)

    if len(rows := np.flatnonzero(plain[position])):
        params = params if structure.ties is None else structure.ties.matrix @ np.where(plain, params, 0)
        intercepts, slopes = layout.split(params[:, position[rows]])
        eta = np.einsum("pkn,np->kn", slopes, X[rows])
        z = layout.link(intercepts, layout.with_offset(eta, None if offsets is None else offsets[rows]))
        values[:, rows] = z if kind == "link" else fitted_at(layout, z, placement, first_level(layout, kind))

    order = np.argsort(position, kind="stable")
    bounds = np.searchsorted(position[order], np.arange(len(numbers) + 1))
    for turn in np.flatnonzero(fitted & ~plain):
        if fits._singles.get(int(numbers[turn]), True) is None:
            continue
        rows, fit = order[bounds[turn] : bounds[turn + 1]], fit_of(int(numbers[turn]))
        own = values_of(fit._model, fit._estimate, kind, X[rows], None if offsets is None else offsets[rows])
        own[:, fit._model.basis.breaks_relations(X[rows])] = np.nan
        values[:, rows] = (
            _among_shared_levels(own, fit._model.response, response, kind, layout) if layout.n_levels > 2 else own
        )
    return values


def _among_shared_levels(values: np.ndarray, own: Response, shared: Response, kind: Kind, layout: Layout) -> np.ndarray:
    """A level that the member lacks has probability zero, and no link."""

    def labels(response: Response) -> list[str]:
        if kind != "link":
            return response.model_levels
        return [
            f"{name} {response.model_levels[0] * layout.family.slopes_per_level}"
            for name in layout.family.intercept_names(response.model_levels)
        ]

    absent = np.where(np.isnan(values).all(axis=0) | (kind == "link"), np.nan, 0)
    return np.vstack([values, absent])[pd.Index(labels(own)).get_indexer(pd.Index(labels(shared)))]
