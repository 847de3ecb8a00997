"""Predicting rows that belong to different members of a batch."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
import pandas as pd

from jaxglm.core.backend import Array
from jaxglm.core.form import ModelForm
from jaxglm.core.rows import Rows
from jaxglm.core.structure import Structure
from jaxglm.engine.batch.fitted import FittedBatch
from jaxglm.engine.batch.shared import LevelSet
from jaxglm.engine.batch.stacked import stacked_rows
from jaxglm.engine.fitted import FittedModel, no_rows
from jaxglm.engine.placement import Placement
from jaxglm.engine.predicted import from_link, in_limit, predicted, refuse_infinite
from jaxglm.engine.query import Positions, Query
from jaxglm.engine.separation.reduction import Limit
from jaxglm.errors import DataError
from jaxglm.formula.arrays import unmasked
from jaxglm.formula.grouping import groups_among
from jaxglm.formula.response import Response
from jaxglm.results.prediction import PredictionKind, first_level, is_one_column, labelled, n_values


def predict_members(batch: FittedBatch, data: object, kind: PredictionKind, offset: object) -> pd.Series | pd.DataFrame:
    shared, family, member = batch.shared, batch.shared.options.family, lru_cache(1024)(batch.member)
    query, member_of = _rows(batch, data, offset)
    numbers = np.flatnonzero(shared.level_set_of >= 0).tolist() if member_of is None else [0]
    level_sets = [shared.level_sets[shared.level_set_of[number]] for number in numbers]
    widths = [n_values(level_set.structure.form, kind) for level_set in level_sets]

    def compute(positions: Positions, matrix: Array, offsets: np.ndarray | None) -> np.ndarray:
        X, parts = np.asarray(matrix), [np.empty((0, len(matrix)))]
        refuse_infinite(shared.design.columns, X)
        for number, level_set in zip(numbers, level_sets, strict=True):
            owners = np.full(len(X), number) if member_of is None else member_of[positions]
            parts.append(_values(batch, member, level_set, kind, owners, X, offsets))
        return np.vstack(parts)

    values, index = (
        np.split(query.evaluate(shared.aliasing, sum(widths), compute), np.cumsum(widths)),
        query.table.index,
    )
    tables = {
        number: labelled(family, level_set.response, kind, part, index)
        for number, level_set, part in zip(numbers, level_sets, values, strict=False)
    }
    if member_of is not None:
        return tables[0]
    nothing = pd.Series(np.nan, index)
    nothing = nothing if is_one_column(family, kind) else nothing.to_frame(np.nan)
    return pd.concat({key: tables.get(n, nothing) for n, key in enumerate(batch.keys)}, axis=1, names=["outcome"])


def _rows(batch: FittedBatch, data: object, offset: object) -> tuple[Query, np.ndarray | None]:
    """With the member of each, unless every member has them all."""
    shared, keys = batch.shared, batch.keys
    if data is None:
        if batch.members is None:
            raise no_rows("Predicting without data")
        return batch.members.fitted_rows(offset)
    if shared.members == "data sets":
        return stacked_rows(shared.design, unmasked(data), len(keys), offset)
    if shared.members == "groups" and not shared.keys_are_columns:
        raise DataError("by was given as values, so new rows have no group. Fit with a column name, or use fits[key].")
    query = Query.new(shared.design, data, offset)
    if shared.members == "outcomes":
        return query, None
    return query, groups_among([query.table.column(name) for name in keys.names], keys)


def _values(
    batch: FittedBatch,
    member: Callable[[int], FittedModel],
    level_set: LevelSet,
    kind: PredictionKind,
    owners: np.ndarray,
    X: np.ndarray,
    offsets: np.ndarray | None,
) -> np.ndarray:
    """The link or the fitted values of each row of `X` under its member, as (values, rows). Member -1 gives NaN."""
    (response, structure), options = level_set, batch.shared.options
    form, constraints = structure.form, structure.constraints
    values = np.full((n_values(form, kind), len(X)), np.nan)
    numbers, position = np.unique(owners, return_inverse=True)
    params = batch.shared.params(batch.results, structure, numbers, finite=True)
    has_fit = (numbers >= 0) & batch.has_fit[numbers]
    plain = has_fit & np.isfinite(params).all(axis=0)

    if len(rows := np.flatnonzero(plain[position])):
        params = params if constraints is None else constraints.matrix @ np.where(plain, params, 0)
        own = Rows(X=X[rows].T, offset=None if offsets is None else offsets[rows])
        z = np.asarray(form.linear_predictor(params[:, position[rows]], own))
        placement = Placement.choose(options.dtype, options.devices)
        values[:, rows] = from_link(form, z, placement, first_level(form, kind))
        if batch.results.finite_part:
            moved, limits = _in_limits(batch, structure, kind, numbers, position[rows], own, z)
            values[:, rows[moved]] = limits
    if not (has_fit & ~plain).any():
        return values

    order = np.argsort(position, kind="stable")
    bounds = np.searchsorted(position[order], np.arange(len(numbers) + 1))
    for turn in np.flatnonzero(has_fit & ~plain):
        if batch.singles.get(int(numbers[turn]), True) is None:
            continue
        rows, fitted = order[bounds[turn] : bounds[turn + 1]], member(int(numbers[turn]))
        model, offset = fitted.model, None if offsets is None else offsets[rows]
        own = predicted(model, fitted.estimate, X[rows], offset, first_level(model.form, kind))
        own[:, model.aliasing.breaks_relations(X[rows])] = np.nan
        values[:, rows] = _among_shared_levels(own, model.response, response, kind, form) if form.n_levels > 2 else own
    return values


def _in_limits(
    batch: FittedBatch,
    structure: Structure,
    kind: PredictionKind,
    numbers: np.ndarray,
    position: np.ndarray,
    rows: Rows,
    z: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The rows that the finite part of their member does not describe, and their values.

    Each row belongs to the member at its `position` among the `numbers`.
    """
    form, results, options, X = structure.form, batch.results, batch.shared.options, np.asarray(rows.X)
    first, limits = first_level(form, kind), dict[Limit, int]()
    own = (results.limits.get(number) for number in numbers.tolist())
    # A member that lacks a level of the response has another form, and is predicted by its own fit.
    own = (limit if limit is not None and limit.spec.form.n_levels == form.n_levels else None for limit in own)
    pattern = np.array([-1 if limit is None else limits.setdefault(limit, len(limits)) for limit in own])

    # A member without a limit may lack columns, and then knows nothing of a row that has them.
    absent = np.isnan(form.split(batch.shared.params(results, structure, numbers))[1]).any(axis=1) & (pattern < 0)
    lacking = np.flatnonzero(absent.any(axis=0)[position])
    lacking = lacking[(absent[:, position[lacking]] & (X[:, lacking] != 0)).any(axis=0)]
    nothing = np.full((n_values(form, kind), len(lacking)), np.nan)

    reduced = np.flatnonzero((pattern >= 0)[position])
    if len(reduced):
        probes = np.transpose([limit.probe for limit in limits])[:, pattern[position[reduced]]]
        reduced = reduced[(np.abs(form.predictors(probes, Rows(X=X[:, reduced]))) > 1e-12).any(axis=0)]
    if not len(reduced):
        return lacking, nothing
    owners, parts, unknown = pattern[position[reduced]], [], []
    reduced = reduced[np.argsort(owners, kind="stable")]
    for limit, part in zip(limits, np.split(reduced, np.bincount(owners).cumsum()), strict=False):
        assert limit.standardiser is not None
        parts.append(in_limit(limit.spec, limit.standardiser, limit.cone, X[:, part].T, z[:, part], first))
        unknown.append(limit.knows_nothing_of(X[:, part]))
    links, possible, undecided = (None if part[0] is None else np.hstack(part) for part in zip(*parts, strict=True))
    values = from_link(form, np.asarray(links), Placement.choose(options.dtype, options.devices), first, possible)
    values = values if undecided is None else np.where(undecided[first:], np.nan, values)
    return np.r_[lacking, reduced], np.hstack([nothing, np.where(np.concatenate(unknown), np.nan, values)])


def _among_shared_levels(
    values: np.ndarray, own: Response, shared: Response, kind: PredictionKind, form: ModelForm
) -> np.ndarray:
    """A level that the member lacks has probability zero, and no link."""

    def labels(response: Response) -> list[str]:
        if kind != "link":
            return response.model_levels
        return [
            f"{name} {response.model_levels[0] * form.family.slopes_per_level}"
            for name in form.family.intercept_names(response.model_levels)
        ]

    absent = np.where(np.isnan(values).all(axis=0) | (kind == "link"), np.nan, 0)
    return np.vstack([values, absent])[pd.Index(labels(own)).get_indexer(pd.Index(labels(shared)))]
