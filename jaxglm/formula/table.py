"""Reading columns from any kind of table, and lining up values that are passed beside it."""

import copy
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from jaxglm.errors import DataError, nearest
from jaxglm.formula.column import Column

_COPIES_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3


class Table:
    """A pandas, polars or Arrow table, or a dict of columns. Only the columns that are asked for are converted."""

    def __init__(self, data: object) -> None:
        refuse_lazy("data", data)
        if isinstance(data, Mapping):
            try:
                data = pd.DataFrame(dict(data))
            except ValueError as error:
                raise DataError(f"data is not a table: {error}") from error
        #: Whether a Series that is passed beside it is matched on the index, rather than by position.
        self.is_indexed = isinstance(data, pd.DataFrame)
        self.data: Any = (
            data.copy(deep=False) if isinstance(data, pd.DataFrame) else nw.from_native(data, pass_through=True)
        )
        if not isinstance(self.data, pd.DataFrame | nw.DataFrame):
            raise DataError(f"data must be a pandas, polars or Arrow table in memory, not a {type(data).__name__}.")
        self.names: Counter[Hashable] = Counter(list(self.data.columns))
        self.index: pd.Index = data.index if isinstance(data, pd.DataFrame) else pd.RangeIndex(len(self.data))
        self.rows: np.ndarray | None = None  # its rows among those of `data`; None for all

    @classmethod
    def of_rows(cls, index: pd.Index, is_indexed: bool) -> "Table":
        """Make a table that has these rows and no columns."""
        table = copy.copy(_no_columns())
        table.index, table.is_indexed = index, is_indexed
        return table

    def snapshot(self) -> "Table":
        """Return a table that later edits to the user's do not reach. Only pandas 2 needs a copy for that."""
        frozen = copy.copy(self)
        if not self.is_indexed:
            frozen.data = self.data.clone()
        elif not _COPIES_ON_WRITE:
            frozen.data = self.data.copy()
        return frozen

    def take(self, rows: np.ndarray) -> "Table":
        part = copy.copy(self)
        part.index, part.rows = self.index[rows], rows if self.rows is None else self.rows[rows]
        return part

    def column(self, name: Hashable) -> Column:
        if name not in self.names:
            raise self.no_column(name)
        if self.names[name] > 1:
            raise DataError(f"Several columns are named {name!r}. Rename or drop all but one.")
        values = self.data[name]
        return Column.read(str(name), values if isinstance(values, pd.Series) else _to_pandas(values)).take(self.rows)

    def columns(self, names: Sequence[Hashable]) -> Iterator[Column]:
        """Read many columns. Numbers of one type come as a block, as pandas is slow to make a Series of each."""
        if self.is_indexed and all(self.names[name] == 1 for name in names):
            block = self.data.loc[:, pd.Index(names)]
            dtype, *others = set(block.dtypes)
            if not others and isinstance(dtype, np.dtype) and dtype.kind in "biuf":
                by_name = zip(names, block.to_numpy().T, strict=True)
                return (Column.read(str(name), values).take(self.rows) for name, values in by_name)
        return map(self.column, names)

    def beside(self, name: str, values: Any) -> Column:
        """Read an option that is either the name of a column, or one value for each of the table's rows."""
        if isinstance(values, str):
            return self.column(values)
        refuse_lazy(name, values)
        if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
            values = values.iloc[:, 0]
        if isinstance(values, pd.Series):
            values = reordered(name, values, self.index) if self.is_indexed else values
        elif nw.dependencies.is_into_series(values):
            values = _to_pandas(nw.from_native(values, series_only=True))
        elif not isinstance(values, pd.Index | pd.api.extensions.ExtensionArray):
            values = np.array(values, object) if isinstance(values, list | tuple) else np.asanyarray(values)
            values = values[:, 0] if values.ndim == 2 and values.shape[1] == 1 else values
        if values.shape != self.index.shape:
            raise DataError(
                f"{name} must have one value for each of the {len(self.index)} rows, not shape {values.shape}."
            )
        return Column.read(name, values)

    def no_column(self, name: Hashable) -> DataError:
        return DataError(f"There is no column {name!r}. {self._suggestion(name)}")

    def _suggestion(self, name: Hashable) -> str:
        if not self.names:
            return "There is no table to take it from, so pass the values."
        merged = [column for column in self.names if isinstance(column, str) and set(column) & set(";\t|")]
        if merged and len(self.names) <= 2:
            return f"The column {merged[0]!r} suggests that the file has another separator: see read_csv's sep."
        if 2 * sum(str(column).startswith("Unnamed: ") for column in self.names) >= len(self.names):
            return "The columns are unnamed, as when a file has lines above its header: see read_csv's skiprows."
        if isinstance(name, str) and set(name) & set("(*/"):
            return f"An option takes a name or values, so pass the values of an expression. {nearest(name, self.names)}"
        return nearest(name, self.names)


@cache
def _no_columns() -> Table:
    return Table(pd.DataFrame())


def refuse_lazy(name: str, values: object) -> None:
    """Refuse a Dask collection, which NumPy would silently load whole."""
    if hasattr(type(values), "__dask_graph__"):
        raise DataError(f"{name} must be in memory here. Only fit, fit_groups and predict take a Dask DataFrame.")


def reordered(name: str, values: pd.Series | pd.DataFrame, index: pd.Index) -> pd.Series | pd.DataFrame:
    """Put a Series or DataFrame in the order of `index`."""
    if values.index.equals(index):
        return values
    if not (values.index.is_unique and index.is_unique and index.isin(values.index).all()):
        raise DataError(
            f"The index of {name} cannot be aligned with that of the data. "
            "Give both the same index, or use .to_numpy() to match rows by position."
        )
    return values.reindex(index)


def _to_pandas(values: nw.Series) -> pd.Series:
    if values.dtype == nw.Categorical and not nw.is_ordered_categorical(values):
        values = values.cast(nw.String)  # the order of its labels is an accident of the file
    if values.dtype.is_integer() and values.null_count():
        # By way of floats, large identifiers would merge.
        return pd.Series(pd.arrays.IntegerArray(values.fill_null(0).to_numpy(), values.is_null().to_numpy()), copy=True)
    series = values.to_frame().to_pandas().iloc[:, 0]
    return series.cat.as_ordered() if isinstance(series.dtype, pd.CategoricalDtype) else series
