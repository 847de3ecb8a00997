"""Groups of rows, from one column or several."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from jaxglm.errors import DataError, listing
from jaxglm.formula.column import Column, plain_label, positions_among
from jaxglm.formula.table import Table


def grouping_names(table: Table, by: object) -> list[str]:
    """List the columns that `by` names. There are none if it holds a value for each row."""
    if isinstance(by, str):
        return [by]
    if isinstance(by, list | tuple) and len(by) != len(table.index) and all(isinstance(name, str) for name in by):
        return list(by)
    return []


def grouping_columns(table: Table, by: object, option: str = "by") -> list[Column]:
    """Read `by`, which is a column name, a list of them, or a value for each row."""
    names = grouping_names(table, by)
    return named_columns(table, names) if names else _tidy([table.beside(str(getattr(by, "name", None) or option), by)])


def named_columns(table: Table, names: Sequence[str]) -> list[Column]:
    return _tidy([table.column(name) for name in names])


def _tidy(columns: list[Column]) -> list[Column]:
    for column in columns:
        column.refuse_untidy_labels("make the column a Categorical.")
    return columns


def groups_of(columns: Sequence[Column]) -> tuple[np.ndarray, pd.Index]:
    """Return each row's group, -1 where a key is missing, and the keys in order. Declared levels need no rows."""
    coded = [column.labels() for column in columns]
    levels = [pd.Index([plain_label(label) for label in labels]) for _, labels in coded]
    complete = ~np.logical_or.reduce([column.missing for column in columns])
    if len(columns) == 1:
        codes = coded[0][0]
        counts = np.bincount(codes if complete.all() else codes[complete], minlength=len(levels[0]))
        kept = (counts > 0) | columns[0].declared
        groups = codes if kept.all() else np.r_[kept.cumsum() - 1, -1][codes]
        return groups, levels[0][kept].rename(columns[0].name)
    sizes = [max(len(labels), 1) for labels in levels]
    groups = np.full(len(complete), -1)
    groups[complete], seen = pd.factorize(
        np.ravel_multi_index([codes[complete] for codes, _ in coded], sizes), sort=True
    )
    keys = [labels[codes] for labels, codes in zip(levels, np.unravel_index(seen, sizes), strict=True)]
    return groups, pd.MultiIndex.from_arrays(keys, names=[column.name for column in columns])


def groups_among(columns: Sequence[Column], keys: pd.Index) -> np.ndarray:
    """Return each row's position among the known `keys`, with -1 where a key is missing."""
    groups, found = groups_of([Column(column.name, column.values, column.missing) for column in columns])
    positions = positions_among(found.tolist(), keys.tolist())
    if (positions < 0).any():
        raise DataError(f"There is no fit for the group {listing(found[positions < 0].tolist())}.")
    return np.r_[positions, -1][groups]
