"""Dask DataFrames: reading a partition, and a small table that stands in for them all."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeGuard, TypeVar
from uuid import uuid4

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from jaxglm.errors import DataError, Error
from jaxglm.formula.coding import as_column, is_labelled
from jaxglm.formula.column import Column
from jaxglm.formula.design import MAIN, Design
from jaxglm.formula.evaluation import Scope, State
from jaxglm.formula.expression import Expression
from jaxglm.formula.frame import ModelFrame
from jaxglm.formula.grouping import named_columns
from jaxglm.formula.limits import MAX_COLUMNS
from jaxglm.formula.reading import FormulaRows, Request, formula_rows, parsed_parts
from jaxglm.formula.response import Outcome
from jaxglm.formula.scope import gather
from jaxglm.formula.table import Table

if TYPE_CHECKING:
    import dask.dataframe as dd
    from dask.delayed import Delayed

Result = TypeVar("Result")

_SAMPLE_ROWS = 2**15


def is_partitioned(data: object) -> "TypeGuard[dd.DataFrame]":
    return nw.dependencies.is_dask_dataframe(data)


class _Opaque:
    """A function that Dask neither hashes nor searches for tasks, as it would do with what a `partial` holds."""

    def __init__(self, function: Callable[..., object]) -> None:
        self.function, self.token, self.__name__ = function, uuid4().hex, getattr(function, "func", function).__name__

    def __call__(self, part: object) -> object:
        return self.function(part)

    def __dask_tokenize__(self) -> str:
        return self.token


def lazily(function: Callable[..., object], parts: Sequence["Delayed"]) -> list["Delayed"]:
    """Make a Dask task that calls the function on each part."""
    from dask.delayed import delayed

    opaque = _Opaque(function)
    task = delayed(opaque, name=f"{opaque.__name__}-{opaque.token}")
    return [task(part) for part in parts]


def each(function: Callable[..., Result | None], parts: Sequence["Delayed"]) -> list[Result]:
    """Call the function on each part, by Dask's scheduler, and return the results that are not None, in order."""
    from dask.base import compute

    return [result for result in compute(*lazily(function, parts)) if result is not None]


def kept_on_workers(parts: list["Delayed"]) -> list["Delayed"]:
    """Have a cluster hold the parts between passes. Without one they are read each time, and need not fit in memory."""
    from dask.base import get_scheduler

    client = getattr(get_scheduler(), "__self__", None)
    return parts if client is None else client.persist(parts)


def stacked(frames: list[pd.DataFrame]) -> pd.DataFrame:
    """Join partitions. Where they have categories of their own, those are sorted, as they would be in one table."""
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


def predict_lazily(result: Any, data: "dd.DataFrame", kind: str, offset: object) -> "dd.DataFrame | dd.Series":
    if not isinstance(offset, str | None):
        raise DataError("With a Dask DataFrame, offset must be the name of a column.")
    predict = _Opaque(partial(result.predict, kind=kind, offset=offset))
    return data.map_partitions(predict, meta=predict(_no_rows(data)))


class PilotSample(NamedTuple):
    """A few rows of one partition or of them all, from which the design of the whole table is learnt."""

    rows: pd.DataFrame
    stands_for: np.ndarray  # the number of rows that each represents
    fractional: bool  # some frequency weight is


@dataclass(frozen=True)
class Reader:
    """A formula and its options, ready to read any partition in the same way."""

    formula: str
    scope: Scope
    request: Request
    by: tuple[str, ...] = ()

    @classmethod
    def of(
        cls, formula: str, data: "dd.DataFrame", scope: Scope, request: Request, by: str | Sequence[str] = ()
    ) -> tuple["Reader", "dd.DataFrame"]:
        """Check that the formula can be computed by partition. Return its reader and the columns that it uses."""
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
        """Select the rows of a partition, or return None if it is empty."""
        if not len(partition):
            return None
        table, request = Table(partition), replace(self.request, may_be_empty=True)
        return formula_rows(self.formula, table, self.scope, request, named_columns(table, self.by))

    def like(self, template: Design, partition: pd.DataFrame) -> tuple[ModelFrame, Outcome, np.ndarray] | None:
        """Read a partition with the columns of the `template`, or return None if it is empty."""
        reader = replace(self, request=replace(self.request, proportions=template.proportions))
        if (rows := reader.rows(partition)) is None:
            return None
        selection, inputs = rows.frame.selection, {name: rows.columns[name] for name in template.input_names or ()}
        used = {name: column.take(selection.source) for name, column in inputs.items()}
        X = template.encode(used, selection.n_rows) if selection.n_rows else np.empty((0, len(template.columns)))
        return replace(rows.frame, design=template, inputs=inputs), rows.outcome, X

    def pilot_sample(self, parts: Sequence["Delayed"]) -> PilotSample:
        """Draw a sample that also has a row for every level and for the extremes of every number."""
        samples = each(partial(self._pilot_sample, math.ceil(_SAMPLE_ROWS / max(len(parts), 1))), parts)
        if not samples:
            raise DataError("None of the rows is complete and has a positive weight.")
        frames, stands_for, fractional = zip(*samples, strict=True)
        found = PilotSample(stacked(list(frames)), np.concatenate(stands_for), any(fractional))
        self._pilot_sample(1, found.rows)  # a transform can look fixed in each partition, and yet not be
        return found

    def _pilot_sample(self, quota: int, partition: pd.DataFrame) -> PilotSample | None:
        if (rows := self.rows(partition)) is None or not (selection := rows.frame.selection).n_rows:
            return None
        used = {name: column.take(selection.source) for name, column in rows.columns.items()}
        codes = [rows.outcome.codes]
        codes += [] if selection.clusters is None else [selection.of_design(selection.clusters) > 0]
        for response in rows.frame.parsed[MAIN].responses:
            _evaluated(response, used, rows.captured)
        for factor in (factor for part in rows.frame.parsed.values() for factor in part.factors):
            if is_labelled(factor.text, value := _evaluated(factor, used, rows.captured), selection.n_rows):
                codes.append(as_column(factor.text, value, selection.n_rows).labels()[0])
        if rows.frame.design.proportions:  # a row with both cells shows that they are
            codes.append(np.diff(rows.frame.table_rows(), prepend=-1) == 0)
        numbers = [column.values for column in used.values() if column.is_number]
        numbers += [] if rows.outcome.numbers is None else [rows.outcome.numbers]
        special = [
            *(pd.Series(values).drop_duplicates().index.to_numpy()[: MAX_COLUMNS + 2] for values in codes),
            *map(_extreme_rows, numbers),
        ]
        table_rows = rows.frame.table_rows()
        distinct = table_rows if selection.count_column is None else np.unique(table_rows)
        sampled = np.random.default_rng(0).choice(distinct, min(quota, len(distinct)), replace=False)
        taken = np.union1d(sampled, table_rows[np.concatenate(special)])
        stands_for = np.where(np.isin(taken, sampled), len(distinct) / len(sampled), 1)
        return PilotSample(partition.iloc[taken], stands_for, rows.frame.has_fractional_weights())


def _extreme_rows(values: np.ndarray, chunk: int = 4096) -> list[int]:
    """Find the least and the greatest value by chunks, as `argmin` first copies a read-only column."""
    starts, rows = np.arange(0, len(values), chunk), []
    for extreme, find in ((np.minimum, np.argmin), (np.maximum, np.argmax)):
        start = starts[find(extreme.reduceat(values, starts))]
        rows.append(start + find(values[start : start + chunk]))
    return rows


def _evaluated(factor: Expression, columns: Mapping[str, Column], captured: Scope) -> object:
    """Evaluate a factor, and refuse a transform that would learn something else from one row alone."""
    state: State = {}
    value = factor.evaluate(columns, captured, state)
    if any(state.values()):
        alone: State = {}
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


def _no_rows(data: "dd.DataFrame") -> pd.DataFrame:
    from dask.dataframe.dispatch import make_meta

    return make_meta(data)
