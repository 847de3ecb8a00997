"""The driver of a fit to a Dask DataFrame. Each partition becomes a `TiledData`, and only its sums come back."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from jaxglm.core import derivatives as exact
from jaxglm.core.backend import Array
from jaxglm.core.data import Kernel, RowSummary
from jaxglm.core.form import ModelForm
from jaxglm.core.limits import holding_vanished
from jaxglm.core.objective import Objective
from jaxglm.core.penalties import Shrinkage
from jaxglm.core.starts import highest_maximum
from jaxglm.engine.data import TiledData
from jaxglm.engine.fitted import FittedModel
from jaxglm.engine.loaded import tiling_for, without_incomplete
from jaxglm.engine.matrix import TiledMatrix
from jaxglm.engine.model import Model, Totals
from jaxglm.engine.options import Options
from jaxglm.engine.problem import Problem, data_of, totals_of, warn_of_aliasing, warn_of_response, warn_of_weights
from jaxglm.engine.single import Estimate, concluded
from jaxglm.engine.statistics import StatisticsOfRows
from jaxglm.engine.taylor import TaylorSeries
from jaxglm.engine.threads import serial_blas
from jaxglm.engine.warm_start import loosest_tolerance
from jaxglm.errors import ConvergenceError, DataError
from jaxglm.formula import partitions
from jaxglm.formula.grouping import grouping_columns, groups_of
from jaxglm.formula.limits import MAX_PARAMETERS
from jaxglm.formula.partitions import PilotSample, Reader
from jaxglm.formula.reading import from_formula
from jaxglm.formula.table import Table

# Each step is a pass over the table. A fit that needs more than this is almost surely separated.
_MOST_STEPS = 30
_MOST_STRAYS = 64


@serial_blas
def fit_on_dask(formula: str, table: Any, scope: Mapping[str, object], options: Options) -> FittedModel:
    if options.solver not in (None, "newton"):
        raise DataError("A Dask DataFrame needs solver='newton', which takes the fewest passes over it.")
    reader, table = Reader.of(formula, table, scope, options.request)
    parts = partitions.kept_on_workers(table.to_delayed())
    pilot, stands_for = pilot_problem(reader, parts, options)
    model = pilot.model
    if (size := len(model.spec.free)) > MAX_PARAMETERS:
        raise DataError(f"The model has {size:,} parameters, over the limit of {MAX_PARAMETERS:,} on Dask.")
    parts = partitions.kept_on_workers(partitions.lazily(partial(_read, reader, model), parts))
    start = model.starting_point(options)
    start = _rough_start(pilot, stands_for) if start is None else start
    data = PartitionedData.of(model, parts, start)
    model, objective = replace(model, totals=data.totals), Objective(model.spec, data)
    found = Estimate(_maximum(objective, options, start), None, objective)
    fitted = FittedModel(model, found, StatisticsOfRows(model, found, objective, None)).without_rows()
    fitted.warn_of_status()
    return fitted


@np.errstate(all="ignore")
def _maximum(objective: "Objective[PartitionedData]", options: Options, start: np.ndarray) -> Any:
    tol, max_iter = options.tol or float(objective.default_tolerance()), options.max_iter or _MOST_STEPS
    first = objective.maximise(start, tol, 1)
    if not (options.tol or objective.spec.is_penalised) and np.isfinite(first.cov).all():
        tol = loosest_tolerance(tol, first.cov)
    found = highest_maximum(objective, start if np.isfinite(first.loglik) else objective.start(), tol, max_iter)
    try:
        return concluded(holding_vanished(objective, found.params), found, tol, max_iter)
    except ConvergenceError as error:
        raise ConvergenceError(
            f"{error} The likeliest cause is separation, whose limit needs the table in memory; a Firth() or "
            "ElasticNet penalty gives finite estimates on Dask too."
        ) from None


def pilot_problem(reader: Reader, parts: list[Any], options: Options) -> tuple[Problem, np.ndarray]:
    """The problem of a sample that stands in for the partitions, and how many rows each of its own represents.

    A column that is aliased there may not be in the whole table, so rows that show this are added until there are none.
    """
    sample = reader.pilot_sample(parts)
    while True:
        read = from_formula(reader.formula, Table(sample.rows), reader.scope, reader.request)
        pilot = Problem.prepare(*read, options)
        model = pilot.model
        if not (model.aliasing.aliased.any() and (strays := partitions.each(partial(_strays, reader, model), parts))):
            break
        rows = partitions.stacked([sample.rows, *strays])
        stands_for = np.pad(sample.stands_for, (0, len(rows) - len(sample.rows)), constant_values=1)
        sample = PilotSample(rows, stands_for, sample.fractional)
    warn_of_response(model.response, pilot.data.y, options)
    warn_of_aliasing(model.design, model.aliasing)
    warn_of_weights(sample.fractional)
    return pilot, sample.stands_for[pilot.frame.table_rows()]


def _strays(reader: Reader, model: Model, partition: pd.DataFrame) -> pd.DataFrame | None:
    if (read := reader.like(model.design, partition)) is None:
        return None
    rows = read[0].table_rows()[model.aliasing.breaks_relations(read[2])]
    return partition.iloc[np.unique(rows[:: max(1, len(rows) // _MOST_STRAYS)])] if len(rows) else None


@np.errstate(all="ignore")
def _rough_start(pilot: Problem, stands_for: np.ndarray) -> np.ndarray:
    """A slight ridge keeps it finite where only the sample is separated."""
    spec, ridge = pilot.model.spec, (pilot.model.structure.column_of >= 0) / (10 * len(stands_for))
    spec = spec._replace(firth=None, shrinkage=spec.shrinkage or Shrinkage(0 * ridge, ridge))
    objective = Objective(spec, pilot.data.with_rows(weights=pilot.data.weights * stands_for))
    return np.asarray(objective.maximise(objective.start(), np.sqrt(stands_for.mean()) / 10, _MOST_STEPS).params)


@dataclass(frozen=True)
class _Partition:
    data: TiledData | None  # None if it has no row to use
    totals: Totals
    clusters: pd.Index | None = None  # the label of each code

    def __sizeof__(self) -> int:
        """For Dask's account of a worker's memory."""
        return 0 if self.data is None else 8 * self.data.n_rows * (self.data.matrix.tiling.width + 4)


def _read(reader: Reader, model: Model, partition: pd.DataFrame) -> _Partition:
    read = reader.like(model.design, partition)
    if read is None or not len(read[2]):
        return _Partition(None, Totals(0, 0, 0 if read is None else int(read[0].selection.dropped.sum())))
    frame, outcome, X = read
    matrix = TiledMatrix.load(X, tiling_for(model.design, X, model.form.n_levels, model.options), model.standardiser)
    frame = without_incomplete(frame, X, matrix.not_finite, reader.request.missing)
    data, cluster = data_of(frame, matrix, model.response.codes(outcome)), reader.request.cluster
    labels = None if cluster is None else groups_of(grouping_columns(frame.table, cluster))[1]
    return _Partition(data, totals_of(frame, data), labels)


class _FirstPass(NamedTuple):
    """All that is wanted of a partition at the outset, so that none of it costs a pass of its own."""

    summary: RowSummary
    saturated_loglik: float
    radius: float
    clusters: Iterable[object]
    at_start: exact.Derivatives


def _first_pass(form: ModelForm, start: np.ndarray, part: _Partition) -> tuple[Totals, _FirstPass | None]:
    if (data := part.data) is None:
        return part.totals, None
    present = () if part.clusters is None else part.clusters[np.unique(np.asarray(data.units))]
    saturated = data.saturated_loglik(form) if form.family.numeric else 0
    at_start = data.total(exact.packed_derivatives, form, start)
    return part.totals, _FirstPass(data.summary(form), saturated, data.radius, present, at_start)


def _ask(method: str, arguments: tuple[object, ...], part: _Partition) -> object:
    return None if part.data is None else getattr(part.data, method)(*arguments)


def _cluster_scores(form: ModelForm, params: np.ndarray, part: _Partition) -> pd.DataFrame | None:
    if part.data is None or part.clusters is None:
        return None
    scores = part.data.unit_scores(form, params)
    return pd.DataFrame(scores, part.clusters[: len(scores)])


def _scattered_information(form: ModelForm, params: np.ndarray, part: _Partition) -> object:
    return _ask(
        "scattered_information", (form, params, None if part.clusters is None else part.clusters.to_numpy()), part
    )


@dataclass(frozen=True)
class PartitionedData:
    """The core's `Data` for partitions that are lazy or held by a cluster."""

    parts: list[Any]
    dtype: np.dtype[np.floating]
    totals: Totals
    start: np.ndarray
    first_pass: _FirstPass
    _series: TaylorSeries = field(default_factory=TaylorSeries)

    @classmethod
    def of(cls, model: Model, parts: list[Any], start: np.ndarray) -> "PartitionedData":
        start = model.spec.expand(start)
        totals, passes = zip(*partitions.each(partial(_first_pass, model.form, start), parts), strict=True)
        summaries, saturated, radii, clusters, at_start = zip(*filter(None, passes), strict=True)

        def total(name: str) -> Any:
            return None if getattr(model.totals, name) is None else sum(getattr(one, name) or 0 for one in totals)

        whole = model.totals._replace(
            **{name: total(name) for name in ("nobs", "weight", "n_dropped", "n_weighted_rows", "n_count_rows")},
            n_clusters=model.totals.n_clusters and len({label for some in clusters for label in some}),
        )
        first = _FirstPass(RowSummary.combined(summaries), sum(saturated), max(radii), (), _added(at_start))
        return cls(parts, model.placement.dtype, whole, start, first)

    @property
    def radius(self) -> float:
        return self.first_pass.radius

    @property
    def n_clusters(self) -> int:
        return self.totals.n_clusters or 0

    def summary(self, form: ModelForm) -> RowSummary:
        return self.first_pass.summary

    def saturated_loglik(self, form: ModelForm) -> float:
        return self.first_pass.saturated_loglik

    def total(self, kernel: Kernel, form: ModelForm, *arguments: Array) -> Any:
        return self._series.total(self._one_pass, self.dtype, kernel, form, *arguments)

    def _one_pass(self, kernel: Kernel, form: ModelForm, *arguments: Array) -> Any:
        if kernel is exact.packed_derivatives and np.array_equal(arguments[0], self.start):
            return self.first_pass.at_start
        return self._sum("total", kernel, form, *arguments)

    def score_products(self, form: ModelForm, params: Array) -> np.ndarray:
        if self.totals.n_clusters is None:  # any other unit lies in one partition
            return self._sum("score_products", form, params)
        scores = pd.concat(partitions.each(partial(_cluster_scores, form, np.asarray(params)), self.parts))
        totals = np.asarray(scores.groupby(level=0).sum())
        return totals.T @ totals

    def scattered_information(self, form: ModelForm, params: np.ndarray) -> np.ndarray:
        return _added(partitions.each(partial(_scattered_information, form, params), self.parts))

    def pearson_statistic(self, form: ModelForm, params: np.ndarray) -> float:
        return self._sum("pearson_statistic", form, params)

    def _sum(self, method: str, *arguments: object) -> Any:
        return _added(partitions.each(partial(_ask, method, arguments), self.parts))


def _added(records: Iterable[object]) -> Any:
    return jax.tree.map(lambda *parts: sum(parts), *records)
