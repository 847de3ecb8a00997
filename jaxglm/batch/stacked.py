"""`fit_stacked`: one model for each of a stack of data sets of one size."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Unpack

import numpy as np
import pandas as pd

from jaxglm.batch.division import Division
from jaxglm.batch.fits import Fits
from jaxglm.batch.mixed_prediction import stacked_rows
from jaxglm.batch.results import Results
from jaxglm.batch.shared import Shared
from jaxglm.core.families import Family
from jaxglm.design.arrays import per_member_row, snapshot, unmasked
from jaxglm.design.column import Column
from jaxglm.design.design import Design
from jaxglm.design.limits import check_size
from jaxglm.design.reading import from_arrays
from jaxglm.design.response import Outcome, Response
from jaxglm.errors import DataError
from jaxglm.model.basis import Basis
from jaxglm.model.loaded import warn_of_weights, without_incomplete
from jaxglm.model.model import Model, warn_of_response
from jaxglm.model.options import FitKeywords, Options
from jaxglm.model.prediction import Query, refuse_offset
from jaxglm.model.structure import for_levels_of
from jaxglm.runtime.progress import progress_bar
from jaxglm.runtime.threads import serial_blas

# Members are read about this many values of X at a time, which bounds the working memory.
_SLAB_VALUES = 2**23


@serial_blas
def fit_stacked(
    X: Any,
    y: Any,
    family: str | Family,
    *,
    intercept: bool = True,
    progress: bool = True,
    **options: Unpack[FitKeywords],
) -> Fits:
    """Fit the same model to each of a stack of data sets. The options are those of `fit_arrays`, except `start`.

    Args:
        X: Shape (members, rows, columns). It is copied, unless it is memory-mapped or read-only.
        y: Shape (members, rows). So have the options with a value for each row, or else shape (rows,).
        progress: Whether long work shows a bar.
    """
    X, y = unmasked(snapshot(X)), unmasked(snapshot(y))
    if X.ndim != 3 or y.shape != X.shape[:2] or not y.size:
        raise DataError(
            f"X must have shape (members, rows, columns) and y (members, rows), not {X.shape} and {y.shape}."
        )
    stack = _Stack(X, y, Options.read_for_batch(family, {k: snapshot(v) for k, v in options.items()}), intercept)
    keys, nobs = pd.RangeIndex(len(X), name="member"), np.empty(len(X))
    with progress_bar(len(X), "data sets", progress) as bar:
        results = Results(len(X), stack.shared.level_sets[0].structure.names, bar)
        warn_of_response(stack.response, stack.options)
        fractional = False
        for slab in stack.slabs():
            division = stack.division(slab)
            division.fit(results, slab.start)
            nobs[slab] = division.nobs
            fractional |= division.design.selection.has_fractional_weights()
    warn_of_weights(fractional)
    results.warn_of_failures(keys, "data sets", np.isnan(results.coef).any(axis=1))
    return Fits(stack.shared, stack, keys, results, nobs)


@dataclass(frozen=True)
class _Stack:
    X: np.ndarray
    y: np.ndarray
    chosen: Options
    intercept: bool

    @cached_property
    def options(self) -> Options:
        return for_levels_of(self.response, self.chosen).for_members

    def slabs(self) -> list[slice]:
        step = max(1, _SLAB_VALUES // (self.X.shape[1] * (self.X.shape[2] + 4)))
        return [slice(start, min(start + step, len(self.X))) for start in range(0, len(self.X), step)]

    @cached_property
    def response(self) -> Response:
        """The levels that any member has."""
        values = np.concatenate([pd.unique(self.y[slab].ravel()) for slab in self.slabs()])
        needs = self.chosen.needs
        outcome = Outcome.read(Column.read("y", values), needs, self.chosen.levels is not None)
        check_size(needs, [outcome], self.X.shape[1], {"X": self.X.shape[2]})
        return outcome.settle(outcome.codes >= 0, needs, self.chosen.levels, self.chosen.reference)

    @cached_property
    def shared(self) -> Shared:
        design = self._design(slice(0, 1))[0]
        basis = Basis.identity(np.zeros(len(design.columns), bool))
        return Shared.of_alike("data sets", design, basis, self.options, self.response, len(self.X))

    def _design(self, slab: slice) -> tuple[Design, Outcome, np.ndarray]:
        names = ("weights", "sampling_weights", "offset", "cluster")
        values: dict[str, Any] = {
            name: per_member_row(name, getattr(self.chosen, name), self.y.shape, slab) for name in names
        }
        request = replace(self.chosen.request, **values, may_be_empty=True)
        X = self.X[slab].reshape(self.y[slab].size, -1)
        return from_arrays(X, self.y[slab].ravel(), self.intercept, request)

    def division(self, slab: slice) -> Division:
        design, outcome, X = self._design(slab)
        with np.errstate(invalid="ignore", over="ignore"):
            design = without_incomplete(
                design, X, np.flatnonzero(~np.isfinite(X @ np.ones(X.shape[1]))), self.chosen.missing
            )
        response = self.response.recoded(outcome)
        n_members = slab.stop - slab.start
        member_of = np.repeat(np.arange(n_members), self.y.shape[1])
        return Division(design, response, X, member_of, n_members, self.options, self.shared.basis.aliased)

    def model(self, number: int) -> Model:
        return self.division(slice(number, number + 1)).model(0, np.arange(self.y.shape[1]))

    def fitted_rows(self, offset: Any) -> tuple[Query, np.ndarray]:
        refuse_offset(offset)
        return stacked_rows(self.shared.design, self.X, len(self.X), self.chosen.offset)
