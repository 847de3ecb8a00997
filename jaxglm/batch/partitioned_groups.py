"""`fit_groups` on a Dask DataFrame: a shuffle brings each group into one partition, which fits its own."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.batch.fits import Fits
from jaxglm.batch.grouped_rows import fit_each_group
from jaxglm.batch.results import TOO_FEW, Results
from jaxglm.batch.shared import LevelSet, Shared
from jaxglm.design import partitions
from jaxglm.design.absent import ABSENT
from jaxglm.design.grouping import groups_of, named_columns
from jaxglm.design.partitions import Reader
from jaxglm.design.table import Table
from jaxglm.model.options import Options
from jaxglm.model.partitioned import learn


def partitioned_groups(formula: str, data: Any, scope: Mapping[str, Any], options: Options, by: Any) -> Fits:
    reader, data = Reader.of(formula, data, scope, options.request, by)
    sample, _ = learn(reader, data.to_delayed(), options)
    shared = Shared.of_alike("groups", sample.design, sample.basis, sample.options, sample.response, 0)
    shared = replace(shared, keys_are_columns=True).without_rows()
    found = partitions.each(partial(_fit_partition, reader, shared), data.shuffle(on=list(reader.by)).to_delayed())
    numbers, keys = groups_of(named_columns(Table(partitions.stacked([labels for labels, _ in found])), reader.by))

    results, nobs, singles = Results(len(keys), sample.names), np.zeros(len(keys)), {}
    results.mark(np.arange(len(keys)), TOO_FEW)
    for (_, fits), own in zip(found, np.split(numbers, np.cumsum([len(fits) for _, fits in found])), strict=False):
        results.take_over(own, fits._results)
        nobs[own] = fits._nobs
        singles |= {int(own[number]): fit for number, fit in fits._singles.items()}
    return Fits(replace(shared, level_set_of=np.zeros(len(keys), np.int8)), ABSENT, keys, results, nobs, singles)


def _fit_partition(reader: Reader, shared: Shared, partition: pd.DataFrame) -> tuple[pd.DataFrame, Fits] | None:
    """A row with the key of each of its groups, and their fits."""
    partition = partition.dropna(subset=list(reader.by))
    if (read := reader.like(shared.design, partition)) is None:
        return None
    (design, outcome, X), (response, structure) = read, shared.level_sets[0]
    _, first, group_of = np.unique(
        groups_of(named_columns(design.table, reader.by))[0], return_index=True, return_inverse=True
    )
    level_sets = [LevelSet(response.recoded(outcome), structure)]
    own = replace(shared, design=design, level_sets=level_sets, level_set_of=np.zeros(len(first), np.int8))
    return partition.iloc[first][list(reader.by)], fit_each_group(
        own, X, group_of, pd.RangeIndex(len(first)), None
    )._without_rows()
