"""`fit_groups`: one model for each group of rows."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
from formulaic.utils.context import capture_context

from jaxglm.batch.fits import Fits
from jaxglm.batch.grouped_rows import fit_each_group
from jaxglm.batch.partitioned_groups import partitioned_groups
from jaxglm.batch.shared import Shared
from jaxglm.core.families import Family
from jaxglm.design.grouping import grouping_columns, grouping_names, groups_of
from jaxglm.design.partitions import is_partitioned
from jaxglm.design.reading import from_formula
from jaxglm.design.table import Table
from jaxglm.model.loaded import basis_of, warn_of_design
from jaxglm.model.model import warn_of_response
from jaxglm.model.options import FitKeywords, Options
from jaxglm.model.structure import for_levels_of
from jaxglm.runtime.progress import progress_bar
from jaxglm.runtime.threads import serial_blas


def fit_groups(
    formula: str, data: Any, family: str | Family, by: Any, *, progress: bool = True, **options: Unpack[FitKeywords]
) -> Fits:
    """Fit the same model to each group of rows. The options are those of `fit`, except `start`.

    The design is built once, from all rows, so factors, splines and `scale()` mean the same in every group.

    Args:
        data: As for `fit`. A Dask DataFrame is shuffled by `by`, and each of its partitions then fits its own groups.
        by: A column name, a list of them, or a value for each row. Rows where it is missing are dropped.
        progress: Whether long work shows a bar.

    >>> import jaxglm as jg
    >>> fits = jg.fit_groups("admitted ~ sex", jg.datasets.admissions(), "bernoulli", by="department", weights="count")
    >>> fits.coef["sex[T.Female]"].round(2).to_dict()
    {'A': 1.05, 'B': 0.22, 'C': -0.12, 'D': 0.08, 'E': -0.2, 'F': 0.19}
    """
    chosen, scope = Options.read_for_batch(family, options), capture_context(1) or {}
    with serial_blas:
        fits = (
            partitioned_groups(formula, data, scope, chosen, by)
            if is_partitioned(data)
            else _in_memory(formula, Table(data), scope, chosen, by, progress)
        )
    shared, results = fits._shared, fits._results
    estimable = ~np.append(shared.basis.aliased, False)[shared.level_sets[0].structure.columns]
    results.warn_of_failures(fits.keys(), "groups", np.isnan(results.coef[:, estimable]).any(axis=1))
    return fits


def _in_memory(formula: str, table: Table, scope: Mapping[str, Any], options: Options, by: Any, progress: bool) -> Fits:
    columns = grouping_columns(table, by)
    group_of, keys = groups_of(columns)
    design, outcome, X = from_formula(formula, table, scope, options.request, columns)
    response = outcome.settle(design.selection.used(), options.needs, options.levels, options.reference)
    options = for_levels_of(response, options.for_design(design)).for_members
    shared = Shared.of_alike("groups", design, basis_of(design, X, options), options, response, len(keys))
    warn_of_response(response, options)
    warn_of_design(design, shared.basis)
    with progress_bar(len(keys), "groups", progress) as bar:
        return fit_each_group(replace(shared, keys_are_columns=bool(grouping_names(table, by))), X, group_of, keys, bar)
