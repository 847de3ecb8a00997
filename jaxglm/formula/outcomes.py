"""The responses of `fit_outcomes`: columns of the table, or of an array that is read a few columns at a time."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy import sparse

from jaxglm.errors import DataError, listing
from jaxglm.formula.column import Column
from jaxglm.formula.frame import ModelFrame
from jaxglm.formula.limits import check_size
from jaxglm.formula.reading import Request
from jaxglm.formula.response import Outcome

_CHUNK_CELLS = 2**22


class Sliced(Protocol):
    """An array of (rows, columns) that gives a dense or sparse one for `[:, start:stop]`."""

    @property
    def shape(self) -> Any: ...

    def __getitem__(self, key: Any, /) -> Any: ...


def is_array(given: object) -> bool:
    return len(getattr(given, "shape", ())) == 2 and not nw.dependencies.is_into_dataframe(given)


def outcome_names(given: Any) -> list[Hashable]:
    names: list[Hashable] = [given] if isinstance(given, str) else list(given)
    if not names or not pd.Index(names).is_unique:
        raise DataError(f"outcomes must name one or more different columns, not [{listing(names)}].")
    return names


class OutcomeList(list[Outcome]):
    def take(self, numbers: np.ndarray) -> list[Outcome]:
        return [self[number] for number in numbers.tolist()]


@dataclass(frozen=True)
class OutcomeArray:
    values: Sliced
    rows: np.ndarray | None  # those of the table that the design has; None for all
    request: Request

    @classmethod
    def of(cls, values: Any, frame: ModelFrame, request: Request) -> "OutcomeArray":
        if values.shape[0] != len(frame.table.index) or not values.shape[1]:
            raise DataError(
                f"outcomes has shape {values.shape}, but needs a row for each of the {len(frame.table.index):,} rows "
                "of data, and a column for each outcome. One with the outcomes in its rows needs transposing."
            )
        return cls(sparse.csc_array(values) if sparse.issparse(values) else values, frame.selection.source, request)

    def __len__(self) -> int:
        return self.values.shape[1]

    def __iter__(self) -> Iterator[Outcome]:
        for start in range(0, len(self), self._width):
            for outcome in self.take(np.arange(start, min(start + self._width, len(self)))):
                check_size(self.request.needs, [outcome], len(outcome.codes), {"outcomes": 0})
                yield outcome

    def take(self, numbers: np.ndarray) -> list[Outcome]:
        """Those that lie near each other come from one slice."""
        wanted, found = np.unique(numbers), {}
        for near in np.split(wanted, np.flatnonzero(np.diff(wanted // self._width)) + 1):
            part, places = self.values[:, int(near[0]) : int(near[-1]) + 1], near - near[0]
            part = part.compute() if hasattr(part, "compute") else part
            part = (
                sparse.csc_array(part)[:, places].toarray() if sparse.issparse(part) else np.asanyarray(part)[:, places]
            )
            for number, values in zip(near.tolist(), part.T, strict=True):
                column = Column.read(f"outcomes[:, {number}]", values).take(self.rows)
                found[number] = Outcome.read(column, self.request.needs, self.request.levels_given)
        return [found[number] for number in numbers.tolist()]

    @property
    def _width(self) -> int:
        return max(_CHUNK_CELLS // self.values.shape[0], 1)
