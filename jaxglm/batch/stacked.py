"""`fit_stacked`: one model for each of a stack of data sets of one size."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Unpack

import numpy as np
import pandas as pd

from jaxglm.batch.fits import Fits
from jaxglm.batch.mixed_prediction import member_values
from jaxglm.batch.partition import Partition
from jaxglm.batch.results import Results
from jaxglm.core.families import Family, as_family
from jaxglm.design.arrays import unmasked
from jaxglm.design.column import Column
from jaxglm.design.design import Design, from_arrays
from jaxglm.design.limits import check_size
from jaxglm.design.response import Outcome, Response
from jaxglm.errors import DataError
from jaxglm.model.loaded import warn_of_weights, without_incomplete
from jaxglm.model.model import Model, coefficient_names
from jaxglm.model.options import FitKeywords, Options
from jaxglm.model.prediction import Kind, labelled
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
        X: Shape (members, rows, columns). It is not copied, and may be memory-mapped.
        y: Shape (members, rows). So are `weights` and `offset`, which may also have shape (rows,).
        progress: Whether long work shows a bar.
    """
    family = as_family(family)
    X, y = unmasked(X), unmasked(y)
    if X.ndim != 3 or y.shape != X.shape[:2] or not y.size:
        raise DataError(
            f"X must have shape (members, rows, columns) and y (members, rows), not {X.shape} and {y.shape}."
        )
    stack = _Stack(X, y, family, Options.read_for_batch(options, family), intercept)
    keys, nobs = pd.RangeIndex(len(X), name="member"), np.empty(len(X))
    with progress_bar(len(X), "data sets", progress) as bar:
        results = Results(len(X), coefficient_names(family, stack.response.model_levels, stack.template), bar)
        stack.response.warn_of_empty_levels()
        fractional = None
        for slab in stack.slabs():
            partition = stack.partition(slab)
            partition.fit(results, slab.start)
            nobs[slab] = partition.nobs
            fractional = partition.design if partition.design.selection.has_fractional_weights() else fractional
    if fractional is not None:
        warn_of_weights(fractional)
    results.warn_of_failures(keys, "data sets", np.isnan(results.coef).any(axis=1))
    return Fits(stack, keys, results, nobs)


@dataclass(frozen=True)
class _Stack:
    X: np.ndarray
    y: np.ndarray
    family: Family
    chosen: Options
    intercept: bool

    @property
    def options(self) -> Options:
        return self.chosen.for_members

    def slabs(self) -> list[slice]:
        step = max(1, _SLAB_VALUES // (self.X.shape[1] * (self.X.shape[2] + 4)))
        return [slice(start, min(start + step, len(self.X))) for start in range(0, len(self.X), step)]

    @cached_property
    def response(self) -> Response:
        """The levels that any member has."""
        values = np.concatenate([pd.unique(self.y[slab].ravel()) for slab in self.slabs()])
        outcome = Outcome.of_labels(Column.read("y", values), self.chosen.levels is not None)
        check_size(self.family, [outcome], self.X.shape[1], {"X": self.X.shape[2]})
        return outcome.settle(outcome.codes >= 0, self.family, self.chosen.levels, self.chosen.reference)

    @cached_property
    def template(self) -> Design:
        return self._design(slice(0, 1))[0]

    def _design(self, slab: slice) -> tuple[Design, Outcome, np.ndarray]:
        weights, offset = (
            _per_row(name, getattr(self.chosen, name), self.y.shape, slab) for name in ("weights", "offset")
        )
        options = replace(self.chosen.for_rows, weights=weights, offset=offset, may_be_empty=True)
        X = self.X[slab].reshape(self.y[slab].size, -1)
        return from_arrays(X, self.y[slab].ravel(), self.intercept, self.family, options)

    def partition(self, slab: slice) -> Partition:
        design, outcome, X = self._design(slab)
        with np.errstate(invalid="ignore", over="ignore"):
            design = without_incomplete(
                design, X, np.flatnonzero(~np.isfinite(X @ np.ones(X.shape[1]))), self.chosen.missing
            )
        response = self.response.recoded(outcome)
        n_members = slab.stop - slab.start
        member_of = np.repeat(np.arange(n_members), self.y.shape[1])
        return Partition(
            design, response, X, member_of, n_members, self.family, self.options, np.zeros(X.shape[1], bool)
        )

    def model(self, number: int) -> Model:
        return self.partition(slice(number, number + 1)).model(0, np.arange(self.y.shape[1]))

    def predict(self, fits: Fits, data: Any, kind: Kind, offset: Any) -> Any:
        X = self.X if data is None else unmasked(data)
        n_members, _, n_columns = self.X.shape
        if X.ndim not in (2, 3) or X.shape[-1] != n_columns or X.shape[:-2] not in ((), (n_members,)):
            raise DataError(
                f"X must have shape ({n_members}, rows, {n_columns}) or (rows, {n_columns}), not {X.shape}."
            )
        if (offset is None) == (self.chosen.offset is not None and data is not None):
            raise DataError("offset goes with new data for a model that was fitted with one, and they need it.")
        shape = (n_members, X.shape[-2])
        offsets = _per_row("offset", self.chosen.offset if data is None else offset, shape, slice(None))
        rows, members = (
            np.broadcast_to(X, (*shape, n_columns)).reshape(-1, n_columns),
            np.arange(n_members).repeat(shape[1]),
        )
        values = member_values(
            fits, self.template, self.response, np.zeros(n_columns, bool), kind, members, rows, offsets
        )
        index = pd.MultiIndex.from_product([range(size) for size in shape], names=["member", "row"])
        return labelled(self.family, self.response, kind, values, index)


def _per_row(name: str, values: Any, shape: tuple[int, ...], slab: slice) -> np.ndarray | None:
    if values is None:
        return None
    if np.shape(values) not in (shape, shape[1:]):
        raise DataError(f"{name} must have shape {shape} or {shape[1:]}, not {np.shape(values)}.")
    return np.broadcast_to(unmasked(values), shape)[slab].ravel()
