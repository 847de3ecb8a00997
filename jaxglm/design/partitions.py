"""Dask DataFrames: reading a partition, and a small table that stands in for them all."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple
from uuid import uuid4

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from jaxglm.design.coding import as_column, is_labelled
from jaxglm.design.column import Column
from jaxglm.design.design import MAIN, Design
from jaxglm.design.expression import Expression
from jaxglm.design.grouping import named_columns
from jaxglm.design.limits import MAX_COLUMNS
from jaxglm.design.reading import FormulaRows, Request, formula_rows, parsed_parts
from jaxglm.design.response import Outcome
from jaxglm.design.scope import gather
from jaxglm.design.table import Table
from jaxglm.errors import DataError, Error

_SAMPLE_ROWS = 2**15


def is_partitioned(data: Any) -> bool:
    return nw.dependencies.is_dask_dataframe(data)


class _Opaque:
    """A function that Dask neither hashes nor searches for tasks, as it would do with what a `partial` holds."""

    def __init__(self, function: Any) -> None:
        self.function, self.token, self.__name__ = function, uuid4().hex, getattr(function, "func", function).__name__

    def __call__(self, part: Any) -> Any:
        return self.function(part)

    def __dask_tokenize__(self) -> str:
        return self.token


def lazily(function: Callable[[Any], Any], parts: Sequence[Any]) -> list[Any]:
    from dask.delayed import delayed

    opaque = _Opaque(function)
    task = delayed(opaque, name=f"{opaque.__name__}-{opaque.token}")
    return [task(part) for part in parts]


def each(function: Callable[[Any], Any], parts: Sequence[Any]) -> list[Any]:
    """The results that are not None, in order. Dask's scheduler runs the calls, and any failure is raised."""
    from dask.base import compute

    return [result for result in compute(*lazily(function, parts)) if result is not None]


def kept_on_workers(parts: list[Any]) -> list[Any]:
    """A cluster holds them between passes. Without one, each pass reads them again, so they need not fit in memory."""
    from dask.base import get_scheduler

    client = getattr(get_scheduler(), "__self__", None)
    return parts if client is None else client.persist(parts)


def stacked(frames: list[pd.DataFrame]) -> pd.DataFrame:
    """Where the partitions have categories of their own, those are sorted, as they would be in one table."""
    united = {}
    for name in frames[0].select_dtypes("category"):
        columns = [frame[name].astype("category").cat for frame in frames]
        if not all(column.categories.equals(columns[0].categories) for column in columns):
            if any(column.ordered for column in columns):
                raise DataError(f"The partitions order {name!r} differently. Give it one pandas.CategoricalDtype.")
            labels = pd.Categorical([label for column in columns for label in column.categories]).categories
            united[name] = pd.CategoricalDtype(labels)
    # pandas takes two orders of the same categories for one type, so the old order has to be forgotten first.
    plain = [frame.astype(dict.fromkeys(united, object)) for frame in frames]
    return pd.concat(plain, ignore_index=True).astype(united)


def predict_lazily(result: Any, data: Any, kind: str, offset: Any) -> Any:
    if not isinstance(offset, str | None):
        raise DataError("With a Dask DataFrame, offset must be the name of a column.")
    predict = _Opaque(partial(result.predict, kind=kind, offset=offset))
    return data.map_partitions(predict, meta=predict(_no_rows(data)))


class Survey(NamedTuple):
    """Some rows of a partition or of them all."""

    rows: pd.DataFrame
    stands_for: np.ndarray  # the number of rows that each represents
    fractional: bool  # some frequency weight is


@dataclass(frozen=True)
class Reader:
    """Reads any partition in the same way."""

    formula: str
    scope: Mapping[str, Any]
    request: Request
    by: tuple[str, ...] = ()

    @classmethod
    def of(
        cls, formula: str, data: Any, scope: Mapping[str, Any], request: Request, by: Any = ()
    ) -> tuple["Reader", Any]:
        """With the table cut down to the columns that it reads."""
        by, table = [by] if isinstance(by, str) else by, Table(_no_rows(data))
        named = {name: [getattr(request, name)] for name in ("weights", "sampling_weights", "offset", "cluster")}
        for option, names in (named | {"by": by if isinstance(by, list | tuple) else [by]}).items():
            if not all(isinstance(name, str) or (name is None and option != "by") for name in names):
                raise DataError(f"With a Dask DataFrame, {option} must be the name of a column.")
        parts = parsed_parts(formula, list(table.names), request, by).values()
        columns, captured = gather(parts, table, scope)
        for factor in (factor for part in parts for factor in part.responses + part.factors):
            if not factor.is_row_wise(captured):
                raise _needs_all_rows(factor, "may depend on other rows")
        others = [table.column(name).name for name in (*by, *(name for (name,) in named.values())) if name is not None]
        used = {*columns, *others, *(name for part in parts for name in part.mentioned)}
        kept = [name for name in table.names if name in used]
        return cls(formula, captured, request, tuple(by)), data if len(kept) == len(table.names) else data[kept]

    def rows(self, partition: pd.DataFrame) -> FormulaRows | None:
        """None if it has none to use."""
        if not len(partition):
            return None
        table, request = Table(partition), replace(self.request, may_be_empty=True)
        return formula_rows(self.formula, table, self.scope, request, named_columns(table, self.by))

    def like(self, template: Design, partition: pd.DataFrame) -> tuple[Design, Outcome, np.ndarray] | None:
        """The partition, coded as the `template`."""
        reader = replace(self, request=replace(self.request, proportions=template.proportions))
        if (rows := reader.rows(partition)) is None:
            return None
        own, inputs = rows.design, {name: rows.columns[name] for name in template.inputs or ()}
        design = replace(template, table=own.table, selection=own.selection, offset=own.offset, inputs=inputs)
        n_rows, used = (
            own.selection.n_rows,
            {name: column.take(own.selection.source) for name, column in inputs.items()},
        )
        return design, rows.outcome, template.encode(used, n_rows) if n_rows else np.empty((0, len(template.columns)))

    def survey(self, parts: Sequence[Any]) -> Survey:
        """A sample, with a row for every level and every extreme. It gives the design of the whole table."""
        surveys = each(partial(self._survey, math.ceil(_SAMPLE_ROWS / max(len(parts), 1))), parts)
        if not surveys:
            raise DataError("None of the rows is complete and has a positive weight.")
        frames, stands_for, fractional = zip(*surveys, strict=True)
        found = Survey(stacked(list(frames)), np.concatenate(stands_for), any(fractional))
        self._survey(1, found.rows)  # a transform can look fixed in each partition, and yet not be
        return found

    def _survey(self, quota: int, partition: pd.DataFrame) -> Survey | None:
        if (rows := self.rows(partition)) is None or not (selection := rows.design.selection).n_rows:
            return None
        used = {name: column.take(selection.source) for name, column in rows.columns.items()}
        codes = [
            rows.outcome.codes,
            *([] if selection.clusters is None else [selection.of_design(selection.clusters) > 0]),
        ]
        for response in rows.parts[MAIN].responses:
            _evaluated(response, used, rows.captured)
        for factor in (factor for part in rows.parts.values() for factor in part.factors):
            if is_labelled(value := _evaluated(factor, used, rows.captured)):
                codes.append(as_column(factor.text, value, selection.n_rows).labels()[0])
        if rows.design.proportions:  # a row with both cells shows that they are
            codes.append(np.diff(rows.design.table_rows(), prepend=-1) == 0)
        numbers = [column.values for column in used.values() if column.is_number]
        numbers += [] if rows.outcome.numbers is None else [rows.outcome.numbers]
        special = [
            *(pd.Series(values).drop_duplicates().index.to_numpy()[: MAX_COLUMNS + 2] for values in codes),
            *map(_extreme_rows, numbers),
        ]
        table_rows = rows.design.table_rows()
        distinct = table_rows if selection.count_column is None else np.unique(table_rows)
        sampled = np.random.default_rng(0).choice(distinct, min(quota, len(distinct)), replace=False)
        taken = np.union1d(sampled, table_rows[np.concatenate(special)])
        stands_for = np.where(np.isin(taken, sampled), len(distinct) / len(sampled), 1)
        return Survey(partition.iloc[taken], stands_for, rows.design.has_fractional_weights())


def _extreme_rows(values: np.ndarray, strip: int = 4096) -> list[int]:
    """Found within a strip, as `argmin` first copies a read-only column."""
    starts, rows = np.arange(0, len(values), strip), []
    for extreme, find in ((np.minimum, np.argmin), (np.maximum, np.argmax)):
        start = starts[find(extreme.reduceat(values, starts))]
        rows.append(start + find(values[start : start + strip]))
    return rows


def _evaluated(factor: Expression, columns: Mapping[str, Column], captured: Mapping[str, Any]) -> Any:
    """Refuses a transform whose state differs when it sees one row only."""
    state: dict[str, Any] = {}
    value = factor.evaluate(columns, captured, state)
    if any(state.values()):
        alone: dict[str, Any] = {}
        with suppress(Error):
            factor.evaluate({name: column.take(np.zeros(1, int)) for name, column in columns.items()}, captured, alone)
        if repr(alone) != repr(state):
            raise _needs_all_rows(factor, "learns from the data")
    return value


def _needs_all_rows(factor: Expression, reason: str) -> DataError:
    return DataError(
        f"{factor.text} {reason}, so it cannot be computed a partition at a time. Compute the column first, or give "
        "it fixed values, as in I((x - 10) / 2) or bs(x, knots=[2, 5], lower_bound=0, upper_bound=9)."
    )


def _no_rows(data: Any) -> pd.DataFrame:
    from dask.dataframe.dispatch import make_meta

    return make_meta(data)
