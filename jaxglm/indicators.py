"""A factor of many levels, held as a code for each row in place of its columns of zeros and ones."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike


class Indicators(NamedTuple):
    """The `width` columns from `start` on. A row has its 1 in the column of its code; the code `width` has none."""

    start: int
    width: int
    codes: np.ndarray

    def at(self, rows: np.ndarray | slice) -> "Indicators":
        return self._replace(codes=self.codes[rows])

    def among(self, others: np.ndarray) -> np.ndarray:
        """Put the indicator columns among the others. Both have the shape (columns, rows)."""
        ones = self.codes == np.arange(self.width)[:, None]
        return np.concatenate([others[: self.start], ones, others[self.start :]], dtype=np.float64)

    def spliced(self, of_others: ArrayLike, own: np.ndarray | float) -> np.ndarray:
        """Insert the indicators' `own` values among those of the other columns."""
        return np.insert(of_others, self.start, np.broadcast_to(own, self.width))

    def others(self, of_all: ArrayLike) -> np.ndarray:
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

    def __getitem__(self, rows: np.ndarray | slice) -> np.ndarray:
        return self.indicators.at(rows).among(self.others[rows].T).T
