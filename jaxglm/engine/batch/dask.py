"""`fit_groups` on a Dask DataFrame: a shuffle brings each group into one partition, which fits its own."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.core.solution import Status
from jaxglm.engine.batch.fitted import FittedBatch
from jaxglm.engine.batch.groups import fit_each_group, warn_of_groups
from jaxglm.engine.batch.results import BatchResults
from jaxglm.engine.batch.shared import LevelSet, SharedModel
from jaxglm.engine.dask import pilot_problem
from jaxglm.engine.options import Options
from jaxglm.engine.threads import serial_blas
from jaxglm.formula import partitions
from jaxglm.formula.grouping import groups_of, named_columns
from jaxglm.formula.partitions import Reader
from jaxglm.formula.table import Table


@serial_blas
def fit_groups_on_dask(formula: str, data: Any, scope: Mapping[str, object], options: Options, by: Any) -> FittedBatch:
    reader, data = Reader.of(formula, data, scope, options.request, by)
    model = pilot_problem(reader, data.to_delayed(), options)[0].model
    shared = SharedModel(
        "groups",
        model.design,
        model.aliasing,
        replace(model.options, devices=options.devices),
        [LevelSet(model.response, model.structure)],
        np.zeros(0, np.int8),
        has_sampling=model.totals.has_sampling,
        keys_are_columns=True,
    )
    found = partitions.each(partial(_fit_partition, reader, shared), data.shuffle(on=list(reader.by)).to_delayed())
    numbers, keys = groups_of(named_columns(Table(partitions.stacked([labels for labels, _ in found])), reader.by))

    results, nobs, singles = BatchResults(len(keys), model.names), np.zeros(len(keys)), {}
    results.mark(np.arange(len(keys)), Status.TOO_FEW)
    ends = np.cumsum([len(part.keys) for _, part in found])
    for (_, part), own in zip(found, np.split(numbers, ends), strict=False):
        results.take_over(own, part.results)
        nobs[own] = part.nobs
        singles |= {int(own[number]): fitted for number, fitted in part.singles.items()}
    batch = FittedBatch(replace(shared, level_set_of=np.zeros(len(keys), np.int8)), None, keys, results, nobs, singles)
    warn_of_groups(batch)
    return batch


def _fit_partition(
    reader: Reader, shared: SharedModel, partition: pd.DataFrame
) -> tuple[pd.DataFrame, FittedBatch] | None:
    """A row with the key of each of its groups, and their fits."""
    partition = partition.dropna(subset=list(reader.by))
    if (read := reader.like(shared.design, partition)) is None:
        return None
    frame, outcome, X = read
    groups = groups_of(named_columns(frame.table, reader.by))[0]
    _, first, group_of = np.unique(groups, return_index=True, return_inverse=True)
    own, y = replace(shared, level_set_of=np.zeros(len(first), np.int8)), shared.level_sets[0].response.codes(outcome)
    batch = fit_each_group(own, frame, X, y, group_of, pd.RangeIndex(len(first)), None)
    return partition.iloc[first][list(reader.by)], batch.without_rows()
