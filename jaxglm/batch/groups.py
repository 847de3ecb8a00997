"""`fit_groups`: one model for each group of rows."""

from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
import pandas as pd
from formulaic.utils.context import capture_context

from jaxglm.batch.fits import Fits
from jaxglm.batch.mixed_prediction import SharedDesign
from jaxglm.batch.partition import Partition
from jaxglm.batch.results import Results
from jaxglm.core.families import Family
from jaxglm.design.grouping import grouping_columns, grouping_names, groups_among, groups_of
from jaxglm.design.reading import from_formula
from jaxglm.design.table import Table
from jaxglm.errors import DataError
from jaxglm.model.basis import Basis
from jaxglm.model.loaded import basis_of, warn_of_design
from jaxglm.model.model import Model, warn_of_response
from jaxglm.model.options import FitKeywords, Options
from jaxglm.model.prediction import Kind, Positions, Query, labelled, n_values, where_identified
from jaxglm.model.structure import Structure, for_levels_of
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
    chosen, table, scope = Options.read_for_batch(family, options), Table(data), capture_context(1) or {}
    columns = grouping_columns(table, by)
    group_of, keys = groups_of(columns)
    design, outcome, X = from_formula(formula, table, scope, chosen.request, columns)
    response = outcome.settle(design.selection.used(), chosen.needs, chosen.levels, chosen.reference)
    chosen = for_levels_of(response, chosen).for_members
    structure = Structure.of(design, response.model_levels, chosen)
    with serial_blas, progress_bar(len(keys), "groups", progress) as bar:
        basis = basis_of(design, X, chosen)
        warn_of_response(response, chosen)
        warn_of_design(design, basis)
        member_of = design.selection.of_design(group_of)
        partition = Partition(design, response, X, member_of, len(keys), chosen, basis.aliased)
        results = Results(len(keys), structure.names, bar)
        partition.fit(results)
    estimable = structure.objective(basis.aliased, basis.scale).free[structure.reported]
    results.warn_of_failures(keys, "groups", np.isnan(results.coef[:, estimable]).any(axis=1))
    named_keys = keys if grouping_names(table, by) else None
    return Fits(_Groups(partition, basis, structure, group_of, named_keys), keys, results, partition.nobs)


@dataclass(frozen=True)
class _Groups:
    partition: Partition
    basis: Basis
    structure: Structure
    group_of: np.ndarray  # for each row of the table
    named_keys: pd.Index | None  # None where the groups were given as values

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

        shared = SharedDesign(design, response, self.structure, self.basis.aliased)

        def compute(positions: Positions, X: Any, offsets: np.ndarray | None) -> np.ndarray:
            values = shared.values(fits, kind, group_of[positions], X, offsets)
            return where_identified(self.basis, X, values)

        values = query.evaluate(n_values(self.structure.layout, kind), compute)
        return labelled(fits.family, response, kind, values, query.table.index)
