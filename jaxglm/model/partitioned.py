"""One model on a Dask DataFrame. Each partition is a `Problem`, and only its sums come back."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, get_args

import jax
import numpy as np
import pandas as pd

from jaxglm.core import derivatives as exact
from jaxglm.core.likelihood import Objective, Quantity
from jaxglm.core.penalties import Shrinkage
from jaxglm.design import partitions
from jaxglm.design.grouping import grouping_columns, groups_of
from jaxglm.design.limits import MAX_PARAMETERS
from jaxglm.design.partitions import Reader, Survey
from jaxglm.design.reading import from_formula
from jaxglm.design.table import Table
from jaxglm.errors import ConvergenceError, DataError
from jaxglm.model.estimate import concluded
from jaxglm.model.host_likelihood import HostLikelihood
from jaxglm.model.loaded import tiled, warn_of_aliasing, warn_of_weights, without_incomplete
from jaxglm.model.model import Model, Totals, problem_of, warn_of_response
from jaxglm.model.options import Options
from jaxglm.model.problem import Problem
from jaxglm.model.result import Fit
from jaxglm.model.warm_start import loosest_tolerance
from jaxglm.runtime.threads import serial_blas

# Each step is a pass over the table. A fit that needs more than this is almost surely separated.
_MOST_STEPS = 30
_MOST_STRAYS = 64


@serial_blas
def fit_partitioned(formula: str, data: Any, scope: Mapping[str, Any], options: Options) -> Fit:
    if options.solver not in (None, "newton"):
        raise DataError("A Dask DataFrame needs solver='newton', which takes the fewest passes over it.")
    reader, data = Reader.of(formula, data, scope, options.request)
    parts = partitions.kept_on_workers(data.to_delayed())
    sample, stands_for = learn(reader, parts, options)
    if len(sample.problem.free) > MAX_PARAMETERS:
        raise DataError(
            f"The model has {len(sample.problem.free):,} parameters, over the limit of {MAX_PARAMETERS:,} on Dask."
        )
    template = Model.without_rows(sample.design, sample.basis, sample.response, sample.options, sample.totals)
    pieces = partitions.kept_on_workers(partitions.lazily(partial(_piece, reader, template), parts))
    del parts  # so that a cluster lets each go once it has made its piece
    start = sample.starting_point(options)
    start = _rough_start(sample, stands_for) if start is None else start
    problem, totals = Partitioned.of(template, pieces, start)
    tol, max_iter = options.tol or float(problem.default_tolerance()), options.max_iter or _MOST_STEPS
    with np.errstate(all="ignore"):
        first = problem.maximise(start, tol, 1)
        if not (options.tol or problem.is_penalised) and np.isfinite(first.cov).all():
            tol = loosest_tolerance(tol, first.cov)
        found = problem.maximise(start, tol, max_iter)
        if not np.isfinite(found.loglik):
            found = problem.maximise(problem.start(), tol, max_iter)
    try:
        estimate = concluded(problem, found, tol, max_iter)
    except ConvergenceError as error:
        raise ConvergenceError(
            f"{error} The likeliest cause is separation, whose limit needs the table in memory; a Firth() or "
            "ElasticNet penalty gives finite estimates on Dask too."
        ) from None
    return Fit(replace(sample, problem=problem, totals=totals), estimate)._without_rows()


def learn(reader: Reader, parts: list[Any], options: Options) -> tuple[Model, np.ndarray]:
    """The model of a table that stands in for the partitions, and how many rows each of its own represents.

    A column that is aliased there may not be in the whole table, so rows that show this are added until there are none.
    """
    survey = reader.survey(parts)
    while True:
        model = Model.prepare(*from_formula(reader.formula, Table(survey.rows), reader.scope, reader.request), options)
        if not model.basis.aliased.any():
            break
        strays = partitions.each(partial(_strays, reader, model.design.without_rows(), model.basis), parts)
        if not strays:
            break
        rows = partitions.stacked([survey.rows, *strays])
        survey = Survey(
            rows, np.pad(survey.stands_for, (0, len(rows) - len(survey.rows)), constant_values=1), survey.fractional
        )
    warn_of_response(model.response, options)
    warn_of_aliasing(model.design, model.basis)
    warn_of_weights(survey.fractional)
    return model, survey.stands_for[model.design.table_rows()]


def _strays(reader: Reader, design: Any, basis: Any, partition: pd.DataFrame) -> pd.DataFrame | None:
    if (read := reader.like(design, partition)) is None:
        return None
    rows = read[0].table_rows()[basis.breaks_relations(read[2])]
    return partition.iloc[np.unique(rows[:: max(1, len(rows) // _MOST_STRAYS)])] if len(rows) else None


@np.errstate(all="ignore")
def _rough_start(sample: Model, stands_for: np.ndarray) -> np.ndarray:
    """A slight ridge keeps it finite where only the sample is separated."""
    problem = sample.problem.with_rows(weights=sample.problem.row_weights * stands_for, firth=None)
    if problem.shrinkage is None:
        ridge = (sample.structure.column_of >= 0) / (10 * len(stands_for))
        problem = replace(problem, shrinkage=Shrinkage(0 * ridge, ridge))
    return problem.maximise(problem.start(), np.sqrt(stands_for.mean()) / 10, _MOST_STEPS).params


@dataclass(frozen=True)
class _Piece:
    problem: Problem | None  # None if it has no row to use
    totals: Totals
    clusters: pd.Index | None  # the label of each code

    def __sizeof__(self) -> int:
        """For Dask's account of a worker's memory."""
        return 0 if self.problem is None else 8 * len(self.problem.y) * (self.problem.matrix.tiling.width + 4)


def _piece(reader: Reader, template: Model, partition: pd.DataFrame) -> _Piece:
    read = reader.like(template.design, partition)
    if read is None or not len(read[2]):
        return _Piece(
            None, Totals(0, 0, 0 if read is None else int(read[0].selection.dropped.sum()), 0, None, False), None
        )
    design, outcome, X = read
    matrix = tiled(X, template.basis, template.layout, template.placement)
    design = without_incomplete(design, X, matrix.not_finite, reader.request.missing)
    objective = template.structure.objective(template.basis.aliased, template.basis.scale)
    problem = problem_of(objective, design, matrix, template.response.recoded(outcome).y)
    cluster = reader.request.cluster
    labels = None if cluster is None else groups_of(grouping_columns(design.table, cluster))[1]
    return _Piece(problem, Totals.of(design, problem), labels)


class _Facts(NamedTuple):
    totals: Totals
    counts: Any = 0
    sums: Any = 0  # of each `Quantity`
    radius: float = 1
    clusters: Any = ()
    at_start: Any = None  # the derivatives, which so cost no pass of their own


def _facts(start: np.ndarray, piece: _Piece) -> _Facts:
    if (problem := piece.problem) is None:
        return _Facts(piece.totals)
    sums = problem.total_weight * np.array(
        [problem.mean(name) if problem.layout.family.numeric or name == "offset" else 0 for name in get_args(Quantity)]
    )
    present = () if piece.clusters is None else piece.clusters[np.unique(np.asarray(problem.clusters))]
    return _Facts(
        piece.totals,
        problem.counts,
        sums,
        problem.radius,
        present,
        problem.sum_over_rows(exact.packed_derivatives, start),
    )


def _ask(method: str, arguments: tuple[Any, ...], piece: _Piece) -> Any:
    return None if piece.problem is None else getattr(piece.problem, method)(*arguments)


def _cluster_scores(params: np.ndarray, piece: _Piece) -> pd.DataFrame | None:
    if piece.problem is None or (clustered := piece.problem.cluster_scores(params)) is None:
        return None
    scores = clustered[0]
    if piece.clusters is None:  # a row of counts is in one partition, so any rows with the same products will do
        return pd.DataFrame(np.linalg.qr(scores, "r"))
    return pd.DataFrame(scores, piece.clusters[: len(scores)])


def _scattered_information(params: np.ndarray, piece: _Piece) -> np.ndarray | None:
    labels = None if piece.clusters is None else piece.clusters.to_numpy()
    return _ask("scattered_information", (params, labels), piece)


@dataclass(frozen=True, kw_only=True)
class Partitioned(HostLikelihood):
    pieces: list[Any]  # lazy, or held by a cluster
    facts: _Facts
    template: Model

    @classmethod
    def of(cls, template: Model, pieces: list[Any], start: np.ndarray) -> tuple[Any, Totals]:
        start = template.problem.untied(start)
        totals, counts, sums, radii, clusters, at_start = zip(
            *partitions.each(partial(_facts, start), pieces), strict=True
        )
        nobs, weight, n_dropped, n_rows, *_ = zip(*totals, strict=True)
        own = template.totals
        whole = Totals(
            sum(nobs),
            sum(weight),
            sum(n_dropped),
            own.n_weighted_rows and sum(n_rows),
            own.n_clusters and len({label for some in clusters for label in some}),
            own.has_sampling,
            own.n_count_rows and sum(part.n_count_rows or 0 for part in totals),
        )
        objective: Objective = template.structure.objective(template.basis.aliased, template.basis.scale)
        facts = _Facts(whole, sum(counts), sum(sums), max(radii), at_start=(start, _added(at_start)))
        return cls(**vars(objective), pieces=pieces, facts=facts, template=template), whole

    @property
    def counts(self) -> np.ndarray:
        return self.facts.counts

    @property
    def dtype(self) -> Any:
        return self.template.placement.dtype

    @property
    def radius(self) -> float:
        return self.facts.radius

    @property
    def has_offset(self) -> bool:
        return self.template.design.offset is not None

    def mean(self, quantity: Quantity) -> Any:
        return self.facts.sums[get_args(Quantity).index(quantity)] / self.total_weight

    def sum_over_rows(self, function: Callable[..., Any], *arguments: Any) -> Any:
        start, at_start = self.facts.at_start
        if function is exact.packed_derivatives and np.array_equal(arguments[0], start):
            return at_start
        return self._sum("sum_over_rows", function, *arguments)

    def count_moving(self, before: np.ndarray, after: np.ndarray) -> int:
        return int(self._sum("count_moving", before, after))

    def cluster_scores(self, params: np.ndarray) -> tuple[np.ndarray, int | None] | None:
        n_clusters = self.facts.totals.n_clusters
        if n_clusters is None and self.facts.totals.n_count_rows is None:
            return None
        scores = pd.concat(partitions.each(partial(_cluster_scores, params), self.pieces))
        return np.asarray(scores if n_clusters is None else scores.groupby(level=0).sum()), n_clusters

    def scattered_information(self, params: np.ndarray) -> np.ndarray:
        return _added(partitions.each(partial(_scattered_information, params), self.pieces))

    def pearson(self, params: np.ndarray) -> float:
        return self._sum("pearson", params)

    def _sum(self, method: str, *arguments: Any) -> Any:
        return _added(partitions.each(partial(_ask, method, arguments), self.pieces))


def _added(records: Iterable[Any]) -> Any:
    return jax.tree.map(lambda *parts: sum(parts), *(record for record in records if record is not None))
