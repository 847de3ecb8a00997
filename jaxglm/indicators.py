"""A factor of many levels, held as a code for each row in place of its columns of zeros and ones."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np


class Indicators(NamedTuple):
    """`width` columns from `start` on. A row has its 1 in the column of its code; the code `width` has none."""

    start: int
    width: int
    codes: np.ndarray

    def at(self, rows: Any) -> "Indicators":
        return self._replace(codes=self.codes[rows])

    def among(self, others: np.ndarray) -> np.ndarray:
        """All the columns, as (columns, rows), from the others."""
        ones = self.codes == np.arange(self.width)[:, None]
        return np.concatenate([others[: self.start], ones, others[self.start :]], dtype=np.float64)

    def spliced(self, of_others: np.ndarray, own: Any) -> np.ndarray:
        """A value for each column, from those of the others."""
        return np.insert(of_others, self.start, np.broadcast_to(own, self.width))

    def others(self, of_all: np.ndarray) -> np.ndarray:
        return np.delete(of_all, slice(self.start, self.start + self.width))


@dataclass(frozen=True)
class CodedMatrix:
    """A matrix of (rows, columns) that has such a factor. Indexing its rows gives them in full."""

    others: np.ndarray
    indicators: Indicators

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.others.shape[1] + self.indicators.width

    def __len__(self) -> int:
        return len(self.others)

    def __getitem__(self, rows: Any) -> np.ndarray:
        return self.indicators.at(rows).among(self.others[rows].T).T
