"""`fit_groups`: one model for each group of rows."""

from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
import pandas as pd
from formulaic.utils.context import capture_context

from jaxglm.batch.fits import Fits
from jaxglm.batch.mixed_prediction import member_values
from jaxglm.batch.partition import Partition
from jaxglm.batch.results import Results
from jaxglm.core.families import Family, as_family
from jaxglm.core.layout import Layout
from jaxglm.design.design import from_formula
from jaxglm.design.grouping import grouping_columns, grouping_names, groups_among, groups_of
from jaxglm.design.table import Table
from jaxglm.errors import DataError
from jaxglm.model.basis import Basis
from jaxglm.model.loaded import basis_of, warn_of_design
from jaxglm.model.model import Model, check_names, coefficient_names, reported_part
from jaxglm.model.options import FitKeywords, Options
from jaxglm.model.prediction import Kind, Positions, Query, labelled, where_identified
from jaxglm.runtime.progress import progress_bar
from jaxglm.runtime.threads import serial_blas


def fit_groups(
    formula: str, data: Any, family: str | Family, by: Any, *, progress: bool = True, **options: Unpack[FitKeywords]
) -> Fits:
    """Fit the same model to each group of rows. The options are those of `fit`, except `start`.

    The design is built once, from all rows, so factors, splines and `scale()` mean the same in every group.

    Args:
        by: A column name, a list of them, or a value for each row. Rows where it is missing are dropped.
        progress: Whether long work shows a bar.

    >>> import jaxglm as jg
    >>> fits = jg.fit_groups("admitted ~ sex", jg.datasets.admissions(), "bernoulli", by="department", weights="count")
    >>> fits.coef["sex[T.Female]"].round(2).to_dict()
    {'A': 1.05, 'B': 0.22, 'C': -0.12, 'D': 0.08, 'E': -0.2, 'F': 0.19}
    """
    family, table, scope = as_family(family), Table(data), capture_context(1) or {}
    chosen = Options.read_for_batch(options, family)
    columns = grouping_columns(table, by)
    group_of, keys = groups_of(columns)
    design, outcome, X = from_formula(formula, table, scope, family, chosen.for_rows, columns)
    response = outcome.settle(design.selection.used(), family, chosen.levels, chosen.reference)
    layout, names = Layout(family, len(response.levels)), coefficient_names(family, response.model_levels, design)
    check_names(names)
    with serial_blas, progress_bar(len(keys), "groups", progress) as bar:
        basis = basis_of(design, X, layout, chosen)
        response.warn_of_empty_levels()
        warn_of_design(design, basis)
        member_of = design.selection.of_design(group_of)
        partition = Partition(design, response, X, member_of, len(keys), family, chosen.for_members, basis.aliased)
        results = Results(len(keys), names, bar)
        partition.fit(results)
    estimable = layout.per_parameter(True, ~basis.aliased)[reported_part(layout, design)]
    results.warn_of_failures(keys, "groups", np.isnan(results.coef[:, estimable]).any(axis=1))
    named_keys = keys if grouping_names(table, by) else None
    return Fits(_Groups(partition, basis, group_of, named_keys), keys, results, partition.nobs)


@dataclass(frozen=True)
class _Groups:
    partition: Partition
    basis: Basis
    group_of: np.ndarray  # for each row of the table
    named_keys: pd.Index | None  # None where the groups were given as values

    @property
    def family(self) -> Family:
        return self.partition.family

    @property
    def options(self) -> Options:
        return self.partition.options

    def model(self, number: int) -> Model:
        return self.partition.model(number, np.flatnonzero(self.group_of == number))

    def predict(self, fits: Fits, data: Any, kind: Kind, offset: Any) -> Any:
        design, response = self.partition.design, self.partition.response
        if data is None:
            query, group_of = Query.fitted(design, [(slice(None), self.partition.X)], offset), self.group_of
        elif self.named_keys is None:
            raise DataError(
                "by was given as values, so new rows have no group. Fit with a column name, or use fits[key]."
            )
        else:
            query = Query.new(design, data, offset)
            group_of = groups_among([query.table.column(name) for name in self.named_keys.names], self.named_keys)

        def compute(positions: Positions, X: Any, offsets: np.ndarray | None) -> np.ndarray:
            values = member_values(fits, design, response, self.basis.aliased, kind, group_of[positions], X, offsets)
            return where_identified(self.basis, X, values)

        values = query.evaluate(len(response.levels) - (kind == "link"), compute)
        return labelled(self.family, response, kind, values, query.table.index)
