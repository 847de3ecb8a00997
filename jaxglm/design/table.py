"""Reading columns from any kind of table, and lining up values that are passed beside it."""

from collections.abc import Mapping
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from jaxglm.design.column import Column
from jaxglm.errors import DataError, nearest


class Table:
    """A pandas, polars or Arrow table, or a dict of columns. Only the columns that are asked for are converted."""

    def __init__(self, data: Any) -> None:
        if isinstance(data, Mapping):
            try:
                data = pd.DataFrame(dict(data))
            except ValueError as error:
                raise DataError(f"data is not a table: {error}") from error
        self.is_indexed = isinstance(data, pd.DataFrame)
        self._frame = data if self.is_indexed else nw.from_native(data, eager_only=True, pass_through=True)
        if not isinstance(self._frame, pd.DataFrame | nw.DataFrame):
            raise DataError(f"data must be a pandas, polars or Arrow table in memory, not a {type(data).__name__}.")
        self.names: list[Any] = list(self._frame.columns)
        self.index: pd.Index = data.index if self.is_indexed else pd.RangeIndex(len(self._frame))

    def column(self, name: Any) -> Column:
        if name not in self.names:
            raise DataError(f"There is no column {name!r}. {self.suggest(name)}")
        if self.names.count(name) > 1:
            raise DataError(f"Several columns are named {name!r}. Rename or drop all but one.")
        values: Any = self._frame[name]
        if not self.is_indexed:
            # Outside an ordered type, the order of a dictionary's labels is an accident of the file.
            if values.dtype == nw.Categorical and not nw.is_ordered_categorical(values):
                values = values.cast(nw.String)
            has_nulls = values.dtype.is_integer() and values.null_count()
            values = values.to_pandas().astype("Int64") if has_nulls else values.to_pandas()
            if isinstance(values.dtype, pd.CategoricalDtype):
                values = values.cat.as_ordered()
        return Column.read(str(name), values)

    def suggest(self, name: Any) -> str:
        merged = [column for column in self.names if isinstance(column, str) and set(column) & set(";\t")]
        if merged and len(self.names) <= 2:
            return f"The table's column {merged[0]!r} suggests that the file has another separator; see read_csv's sep."
        return nearest(name, self.names)

    def beside(self, name: str, values: Any) -> Column:
        """A column of this table by its name, or else values for its rows."""
        if isinstance(values, str):
            return self.column(values)
        return aligned(name, values, self.index, self.is_indexed)


def aligned(name: str, values: Any, index: pd.Index, by_label: bool) -> Column:
    """One value for each row. With `by_label`, a Series is matched on `index` rather than by position."""
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        values = values.iloc[:, 0]
    if isinstance(values, pd.Series):
        values = reordered(name, values, index) if by_label else values
    elif nw.dependencies.is_into_series(values):
        return _checked(Table(nw.from_native(values, series_only=True).alias(name).to_frame()).column(name), index)
    elif not isinstance(values, pd.Index | pd.api.extensions.ExtensionArray):
        values = np.array(values, object) if isinstance(values, list | tuple) else np.asanyarray(values)
        values = values[:, 0] if values.ndim == 2 and values.shape[1] == 1 else values
        if values.ndim != 1:
            raise DataError(f"{name} must have one value for each of the {len(index)} rows, not shape {values.shape}.")
    return _checked(Column.read(name, values), index)


def reordered(name: str, values: Any, index: pd.Index) -> Any:
    """A Series or DataFrame in the order of `index`."""
    if values.index.equals(index):
        return values
    if not (values.index.is_unique and index.is_unique and index.isin(values.index).all()):
        raise DataError(
            f"The index of {name} cannot be aligned with that of the data. "
            "Give both the same index, or use .to_numpy() to match rows by position."
        )
    return values.reindex(index)


def _checked(column: Column, index: pd.Index) -> Column:
    if len(column.missing) != len(index):
        raise DataError(f"{column.name} has {len(column.missing)} values, but the data have {len(index)} rows.")
    return column
