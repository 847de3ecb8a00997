"""The batch of `fit_stacked`: one model for each of a stack of data sets of one size."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.core.standardiser import Standardiser
from jaxglm.engine.aliasing import Aliasing
from jaxglm.engine.batch.fitted import FittedBatch
from jaxglm.engine.batch.grouped import GroupedData
from jaxglm.engine.batch.results import BatchResults
from jaxglm.engine.batch.shared import LevelSet, SharedModel
from jaxglm.engine.loaded import without_incomplete
from jaxglm.engine.options import Options
from jaxglm.engine.problem import Problem, warn_of_response, warn_of_weights
from jaxglm.engine.progress import progress_bar
from jaxglm.engine.query import Query, refuse_offset
from jaxglm.engine.structure import for_levels_of
from jaxglm.engine.threads import serial_blas
from jaxglm.errors import DataError
from jaxglm.formula.arrays import per_member_row
from jaxglm.formula.column import Column
from jaxglm.formula.design import Design
from jaxglm.formula.frame import ModelFrame
from jaxglm.formula.limits import check_size
from jaxglm.formula.reading import from_arrays
from jaxglm.formula.response import Outcome, Response
from jaxglm.formula.table import Table

# Members are read about this many values of X at a time, which bounds the working memory.
_CHUNK_VALUES = 2**23


@serial_blas
def fit_each_data_set(X: np.ndarray, y: np.ndarray, options: Options, intercept: bool, progress: bool) -> FittedBatch:
    if X.ndim != 3 or y.shape != X.shape[:2] or not y.size:
        raise DataError(
            f"X must have shape (members, rows, columns) and y (members, rows), not {X.shape} and {y.shape}."
        )
    stack = _Stack(X, y, options, intercept)
    keys, nobs, fractional = pd.RangeIndex(len(X), name="member"), np.empty(len(X)), False
    with progress_bar(len(X), "data sets", progress) as bar:
        results = BatchResults(len(X), stack.shared.level_sets[0].structure.names, bar)
        warn_of_response(*stack.response, stack.shared.options)
        for members in stack.chunks():
            data = stack.grouped(members)
            data.fit(results, members.start)
            nobs[members] = data.nobs
            fractional |= data.frame.has_fractional_weights()
    warn_of_weights(fractional)
    results.warn_of_failures(keys, "data sets", np.isnan(results.coef).any(axis=1))
    return FittedBatch(stack.shared, stack, keys, results, nobs)


def stacked_rows(design: Design, X: np.ndarray, n_members: int, offset: Any) -> tuple[Query, np.ndarray]:
    """The rows to predict, with the member of each."""
    if X.ndim not in (2, 3) or X.shape[-1] != design.n_given or X.shape[:-2] not in ((), (n_members,)):
        raise DataError(
            f"X must have shape ({n_members}, rows, {design.n_given}) or (rows, {design.n_given}), not {X.shape}."
        )
    shape = (n_members, X.shape[-2])
    index = pd.MultiIndex.from_product([range(size) for size in shape], names=["member", "row"])
    rows = np.broadcast_to(X, (*shape, design.n_given)).reshape(len(index), design.n_given)
    query = Query.new(design, rows, per_member_row("offset", offset, shape, slice(None)))
    return replace(query, table=Table.of_rows(index, is_indexed=False)), np.arange(n_members).repeat(shape[1])


@dataclass(frozen=True)
class _Stack:
    X: np.ndarray
    y: np.ndarray
    chosen: Options
    intercept: bool

    def chunks(self) -> list[slice]:
        step = max(1, _CHUNK_VALUES // (self.X.shape[1] * (self.X.shape[2] + 4)))
        return [slice(start, min(start + step, len(self.X))) for start in range(0, len(self.X), step)]

    @cached_property
    def response(self) -> tuple[Response, np.ndarray]:
        """The levels that any member has, and the distinct values."""
        values = np.concatenate([pd.unique(self.y[members].ravel()) for members in self.chunks()])
        needs = self.chosen.needs
        outcome = Outcome.read(Column.read("y", values), needs, self.chosen.levels is not None)
        check_size(needs, [outcome], self.X.shape[1], {"X": self.X.shape[2]})
        return outcome.settle(outcome.codes >= 0, needs, self.chosen.levels, self.chosen.reference)

    @cached_property
    def shared(self) -> SharedModel:
        response, design = self.response[0], self._read(slice(0, 1))[0].design
        options = for_levels_of(response, self.chosen).for_members
        aliasing, level_sets = (
            Aliasing.none(Standardiser.identity(len(design.columns))),
            [LevelSet.of(design, response, options)],
        )
        has_sampling = self.chosen.sampling_weights is not None
        return SharedModel(
            "data sets", design, aliasing, options, level_sets, np.zeros(len(self.X), np.int8), has_sampling
        )

    def _read(self, members: slice) -> tuple[ModelFrame, Outcome, np.ndarray]:
        names = ("weights", "sampling_weights", "offset", "cluster")
        values = {name: per_member_row(name, getattr(self.chosen, name), self.y.shape, members) for name in names}
        request = replace(self.chosen.request, **values, may_be_empty=True)
        X = self.X[members].reshape(self.y[members].size, -1)
        return from_arrays(X, self.y[members].ravel(), self.intercept, request)

    def grouped(self, members: slice) -> GroupedData:
        frame, outcome, X = self._read(members)
        with np.errstate(invalid="ignore", over="ignore"):
            not_finite = np.flatnonzero(~np.isfinite(X @ np.ones(X.shape[1])))
        frame, n_members = without_incomplete(frame, X, not_finite, self.chosen.missing), members.stop - members.start
        member_of = np.repeat(np.arange(n_members), self.y.shape[1])
        return GroupedData(self.shared, frame, X, self.response[0].codes(outcome), member_of, n_members)

    def problem(self, number: int) -> Problem:
        return self.grouped(slice(number, number + 1)).problem(0, np.arange(self.y.shape[1]))

    def without(self, columns: np.ndarray) -> BatchResults:
        results = BatchResults(len(self.X), [], keeps_cov=False)
        for members in self.chunks():
            self.grouped(members).without(columns).fit(results, members.start)
        return results

    def fitted_rows(self, offset: object) -> tuple[Query, np.ndarray]:
        refuse_offset(offset)
        offsets = np.log(self.chosen.offset) if self.chosen.has_exposure else self.chosen.offset
        return stacked_rows(self.shared.design, self.X, len(self.X), offsets)
