"""`Problem`: a model with its rows in memory, ready to fit."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from jaxglm.core.families import Matched
from jaxglm.core.objective import Objective
from jaxglm.core.penalties import ElasticNet
from jaxglm.core.rows import Rows
from jaxglm.core.structure import form_of
from jaxglm.engine.aliasing import Aliasing
from jaxglm.engine.data import TiledData, prepare_passes
from jaxglm.engine.loaded import LoadedMatrix, load, tiling_for
from jaxglm.engine.matched import MatchedData, within_sets
from jaxglm.engine.matrix import Matrix, TiledMatrix
from jaxglm.engine.model import Model, Totals
from jaxglm.engine.options import Options
from jaxglm.engine.structure import for_levels_of, roles_of
from jaxglm.errors import TooFewLevels, listing, warn
from jaxglm.formula.column import Column
from jaxglm.formula.design import Design
from jaxglm.formula.frame import ModelFrame
from jaxglm.formula.response import Outcome, Response
from jaxglm.formula.rows import Selection
from jaxglm.formula.table import Table
from jaxglm.indicators import CodedMatrix

# From here a fit starts on a subsample, and so needs two programs.
_MANY_ROWS = 2**15


@dataclass(frozen=True)
class Problem:
    model: Model
    #: None if the rows were read on an accelerator.
    read_frame: ModelFrame | None
    loaded: LoadedMatrix
    data: TiledData

    @classmethod
    def prepare(cls, frame: ModelFrame, outcome: Outcome, X: Matrix, options: Options) -> "Problem":
        """Load the matrix, and settle the response's levels on the rows that are left."""
        n_levels = len(outcome.labels_with_rows())
        if is_matched := isinstance(options.family, Matched):
            frame, X = within_sets(frame, outcome, X, options.missing)
        elif len(X) >= _MANY_ROWS and not (
            isinstance(X, CodedMatrix) or options.penalty or options.family.is_quadratic
        ):
            form = form_of(options.family, max(n_levels, 2), roles_of(frame.design, options))
            prepare_passes(tiling_for(frame.design, X, n_levels, options), form)
        frame, loaded = load(frame, X, n_levels, options)
        del X  # for matched sets it is a copy
        response, y = outcome.settle(frame.selection.used(), options.needs, options.levels, options.reference)
        data = MatchedData(loaded.matrix, rows_of(frame, y)) if is_matched else data_of(frame, loaded.matrix, y)
        options = replace(settled(options, frame.design, response), devices=data.placement.devices)
        model = Model(frame.design, response, loaded.aliasing, options, totals_of(frame, data))
        if model.totals.n_clusters is not None and model.totals.n_clusters < 2:
            raise TooFewLevels("cluster has the same value in every row used. It needs at least two clusters.")
        return cls(model, frame, loaded, data)

    @cached_property
    def frame(self) -> ModelFrame:
        if self.read_frame is not None:
            return self.read_frame
        design, (_, _, weights, offset, *_), index = self.model.design, self.data.rows, pd.RangeIndex(self.data.n_rows)
        selection = Selection(index, np.zeros(len(index), bool), None, weights)
        offsets = None if offset is None else Column.read("offset", offset)
        return ModelFrame(design, Table.of_rows(index, is_indexed=False), selection, offsets)

    @cached_property
    def objective(self) -> Objective[TiledData]:
        return Objective(self.model.spec, self.data)

    @cached_property
    def frequencies(self) -> np.ndarray:
        """Of the rows used."""
        return self.frame.selection.frequencies()[self.data.used_rows]

    @property
    def precisions(self) -> np.ndarray:
        """What divides the variance of each row used."""
        data = self.data
        if self.model.form.family.has_precision_weights and data.rows.sampling is not None:
            return np.asarray(data.rows.sampling)[data.used_rows]
        return np.ones(len(data.used_rows))

    def units(self, clusters: bool = True) -> tuple[np.ndarray | None, np.ndarray]:
        """What the errors take to be independent, leaving the model's clusters aside unless `clusters` is true.

        Returns a code for each row used, or None if each stands alone, and the frequency of each unit.
        """
        data = self.data
        clustered = clusters and data.rows.clusters is not None
        codes = data.units if clustered else data.count_rows
        if codes is None or not self.model.options.is_robust:
            return None, self.frequencies
        found, units = np.unique(codes[data.used_rows], return_inverse=True)
        return units, np.ones(len(found)) if clustered or data.copies is None else data.copies[found]

    def unused_chunks(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The complete rows that are not used, with their matrix on the user's scale, if there are any."""
        if self.data.fields.weights is None:
            return []
        rows = np.setdiff1d(np.flatnonzero(self.data.rows.weights == 0), self.loaded.matrix.not_finite)
        return [(rows, self.loaded.user_rows(rows))] if len(rows) else []

    def warn_of_data(self) -> None:
        warn_of_response(self.model.response, self.data.y, self.model.options)
        warn_of_design(self.frame, self.model.aliasing)


def settled(options: Options, design: Design, response: Response) -> Options:
    """The options that are left to apply once the design and the response's levels are known."""
    return for_levels_of(response, options.for_design(design)).for_members


def rows_of(frame: ModelFrame, y: np.ndarray) -> Rows:
    """All that the likelihood needs of each row of the design, but the matrix."""
    return Rows(
        y=y if y.dtype.kind == "f" else y.astype(np.int32, copy=False),
        weights=frame.row_weights(),
        offset=frame.row_offsets(),
        sampling=frame.row_sampling(),
        clusters=frame.row_clusters(),
    )


def data_of(frame: ModelFrame, matrix: TiledMatrix, y: np.ndarray) -> TiledData:
    return TiledData(matrix, rows_of(frame, y), frame.selection.count_rows, frame.selection.copies)


def totals_of(frame: ModelFrame, data: TiledData) -> Totals:
    selection, rows = frame.selection, data.rows
    weight = float(data.n_rows if rows.weights is None else rows.weights.sum())
    return Totals(
        nobs=weight if rows.sampling is None else float(selection.frequencies().sum()),
        weight=weight,
        n_dropped=int(np.count_nonzero(selection.dropped)),
        n_weighted_rows=None if selection.weights is None else len(data.used_rows),
        n_clusters=None if rows.clusters is None or isinstance(data, MatchedData) else int(data.n_clusters),
        has_sampling=rows.sampling is not None,
        n_count_rows=selection.n_count_rows(),
    )


def warn_of_design(frame: ModelFrame, aliasing: Aliasing) -> None:
    warn_of_aliasing(frame.design, aliasing)
    warn_of_weights(frame.has_fractional_weights())


def warn_of_aliasing(design: Design, aliasing: Aliasing) -> None:
    if aliasing.aliased.any():
        warn(
            f"Aliased, and so NaN: {listing(np.array(design.columns)[aliasing.aliased].tolist())}. Each is constant, "
            "or a combination of the columns before it, in the rows used. The other coefficients are those of the "
            "model without them."
        )


def warn_of_weights(fractional: bool) -> None:
    if fractional:
        warn(
            "Some weights or counts are fractional. They are read as frequencies, so standard errors treat their "
            "sum as the sample size. Survey weights need sampling_weights."
        )


def warn_of_response(response: Response, y: np.ndarray, options: Options) -> None:
    response.warn_of_empty_levels()
    warn_of_fractional_counts([(response, y)], options)


def warn_of_fractional_counts(responses: Iterable[tuple[Response, np.ndarray]], options: Options) -> None:
    family = options.family
    if (
        not family.counts_events
        or family.has_dispersion
        or options.is_robust
        or isinstance(options.penalty, ElasticNet)
    ):
        return
    if names := [response.name for response, y in responses if (y != np.rint(y)).any()]:
        warn(
            f"{listing(names)} is not always a whole number. The estimates hold, but the standard errors assume "
            "counts. For a rate, fit the count with the log of the exposure as offset; otherwise use cov='sandwich'."
        )
