"""`fit_stacked`: one model for each of a stack of data sets of one size."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Unpack

import numpy as np
import pandas as pd

from jaxglm.batch.fits import Fits
from jaxglm.batch.mixed_prediction import SharedDesign
from jaxglm.batch.partition import Partition
from jaxglm.batch.results import Results
from jaxglm.core.families import Family
from jaxglm.design.arrays import unmasked
from jaxglm.design.column import Column
from jaxglm.design.design import Design
from jaxglm.design.limits import check_size
from jaxglm.design.reading import from_arrays
from jaxglm.design.response import Outcome, Response
from jaxglm.errors import DataError
from jaxglm.model.loaded import warn_of_weights, without_incomplete
from jaxglm.model.model import Model, warn_of_response
from jaxglm.model.options import FitKeywords, Options
from jaxglm.model.prediction import Kind, labelled
from jaxglm.model.structure import Structure, for_levels_of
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
        y: Shape (members, rows). So have the options with a value for each row, or else shape (rows,).
        progress: Whether long work shows a bar.
    """
    X, y = unmasked(X), unmasked(y)
    if X.ndim != 3 or y.shape != X.shape[:2] or not y.size:
        raise DataError(
            f"X must have shape (members, rows, columns) and y (members, rows), not {X.shape} and {y.shape}."
        )
    stack = _Stack(X, y, Options.read_for_batch(family, options), intercept)
    keys, nobs = pd.RangeIndex(len(X), name="member"), np.empty(len(X))
    with progress_bar(len(X), "data sets", progress) as bar:
        results = Results(len(X), stack.shared.structure.names, bar)
        warn_of_response(stack.response, stack.options)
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
    def shared(self) -> SharedDesign:
        design = self._design(slice(0, 1))[0]
        structure = Structure.of(design, self.response.model_levels, self.options)
        return SharedDesign(design, self.response, structure, np.zeros(len(design.columns), bool))

    def _design(self, slab: slice) -> tuple[Design, Outcome, np.ndarray]:
        names = ("weights", "sampling_weights", "offset", "cluster")
        values: dict[str, Any] = {
            name: _per_row(name, getattr(self.chosen, name), self.y.shape, slab) for name in names
        }
        request = replace(self.chosen.request, **values, may_be_empty=True)
        X = self.X[slab].reshape(self.y[slab].size, -1)
        return from_arrays(X, self.y[slab].ravel(), self.intercept, request)

    def partition(self, slab: slice) -> Partition:
        design, outcome, X = self._design(slab)
        with np.errstate(invalid="ignore", over="ignore"):
            design = without_incomplete(
                design, X, np.flatnonzero(~np.isfinite(X @ np.ones(X.shape[1]))), self.chosen.missing
            )
        response = self.response.recoded(outcome)
        n_members = slab.stop - slab.start
        member_of = np.repeat(np.arange(n_members), self.y.shape[1])
        return Partition(design, response, X, member_of, n_members, self.options, self.shared.aliased)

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
        values = self.shared.values(fits, kind, members, self.shared.design.picked(rows), offsets)
        index = pd.MultiIndex.from_product([range(size) for size in shape], names=["member", "row"])
        return labelled(fits.family, self.response, kind, values, index)


def _per_row(name: str, values: Any, shape: tuple[int, ...], slab: slice) -> np.ndarray | None:
    if values is None:
        return None
    if np.shape(values) not in (shape, shape[1:]):
        raise DataError(f"{name} must have shape {shape} or {shape[1:]}, not {np.shape(values)}.")
    return np.broadcast_to(unmasked(values), shape)[slab].ravel()
