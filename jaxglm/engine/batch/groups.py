"""The batch of `fit_groups`: one model for each group of a table's rows."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from jaxglm.engine.batch.fitted import FittedBatch
from jaxglm.engine.batch.grouped import GroupedData
from jaxglm.engine.batch.results import BatchResults
from jaxglm.engine.batch.shared import LevelSet, SharedModel
from jaxglm.engine.loaded import aliasing_of
from jaxglm.engine.matched import without_set_intercepts
from jaxglm.engine.options import Options
from jaxglm.engine.problem import Problem, settled, warn_of_design, warn_of_response
from jaxglm.engine.progress import ProgressBar, progress_bar
from jaxglm.engine.query import Query
from jaxglm.engine.threads import serial_blas
from jaxglm.formula.frame import ModelFrame
from jaxglm.formula.grouping import grouping_columns, grouping_names, groups_of
from jaxglm.formula.reading import from_formula
from jaxglm.formula.table import Table


@serial_blas
def fit_groups_in_memory(
    formula: str, table: Table, scope: Mapping[str, object], options: Options, by: object, progress: bool
) -> FittedBatch:
    columns = grouping_columns(table, by)
    group_of, keys = groups_of(columns)
    frame, outcome, X = from_formula(formula, table, scope, options.request, columns)
    frame = without_set_intercepts(frame, options.family)
    response, y = outcome.settle(frame.selection.used(), options.needs, options.levels, options.reference)
    options = settled(options, frame.design, response)
    shared = SharedModel(
        "groups",
        frame.design,
        aliasing_of(frame, X, options),
        options,
        [LevelSet.of(frame.design, response, options)],
        np.zeros(len(keys), np.int8),
        has_sampling=frame.selection.sampling is not None,
        keys_are_columns=bool(grouping_names(table, by)),
    )
    warn_of_response(response, y, options)
    warn_of_design(frame, shared.aliasing)
    with progress_bar(len(keys), "groups", progress) as bar:
        batch = fit_each_group(shared, frame, X, y, group_of, keys, bar)
    warn_of_groups(batch)
    return batch


def fit_each_group(
    shared: SharedModel,
    frame: ModelFrame,
    X: np.ndarray,
    y: np.ndarray,
    group_of: np.ndarray,
    keys: pd.Index,
    bar: ProgressBar | None,
) -> FittedBatch:
    """`group_of` is for each row of the table."""
    data = GroupedData(shared, frame, X, y, frame.selection.of_design(group_of), len(keys))
    results = BatchResults(len(keys), shared.level_sets[0].structure.names, bar)
    data.fit(results)
    return FittedBatch(shared, _Groups(data, group_of), keys, results, data.nobs)


def warn_of_groups(batch: FittedBatch) -> None:
    shared, results = batch.shared, batch.results
    estimable = ~np.append(shared.aliasing.aliased, False)[shared.level_sets[0].structure.columns]
    results.warn_of_failures(batch.keys, "groups", np.isnan(results.coef[:, estimable]).any(axis=1))


@dataclass(frozen=True)
class _Groups:
    data: GroupedData
    group_of: np.ndarray

    def problem(self, number: int) -> Problem:
        return self.data.problem(number, np.flatnonzero(self.group_of == number))

    def without(self, columns: np.ndarray) -> BatchResults:
        results = BatchResults(self.data.n_members, [], keeps_cov=False)
        self.data.without(columns).fit(results)
        return results

    def fitted_rows(self, offset: object) -> tuple[Query, np.ndarray]:
        return Query.fitted(self.data.frame, [(slice(None), self.data.X)], offset), self.group_of
