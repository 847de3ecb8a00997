"""The sets of rows that one direction of the coefficients can move while it leaves all other rows alone.

They are the levels of a factor under any coding, the reference among them, and the rows in which a column leaves its
usual value. They are found from the matrix alone, so that arrays and formulas are served alike.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from jaxglm.core.spec import ModelSpec
from jaxglm.indicators import Indicators

_GLANCE = 512
_WORST_CONDITION = 1e5
_FEW_SETS = 64


class _Sets(NamedTuple):
    """Sets that do not overlap. Each row has the code of one, and a value in it, which is zero if it is in none."""

    codes: np.ndarray
    values: np.ndarray
    columns: np.ndarray
    weights: np.ndarray  # (sets, 1 + columns): of the constant and those columns


@dataclass(frozen=True)
class RowSets:
    """Set k is where the linear function `[1, x] @ weights[k]` is not zero. `values` has it, as (rows, sets)."""

    values: sparse.csr_array
    weights: np.ndarray

    @classmethod
    def of(cls, spec: ModelSpec, X: np.ndarray, used: np.ndarray, indicators: Indicators | None = None) -> "RowSets":
        """From standardised columns, as (columns, rows), which leave out any `indicators`."""
        free, has_constant = spec.form.split(spec.free)[1][:, 0], bool(spec.free[0])
        places = np.arange(len(free)) if indicators is None else indicators.others(np.arange(len(free)))
        if not used.all():
            X = np.where(used, X, X[:, [used.argmax()]])
        columns = [column for column, place in zip(X, places, strict=True) if free[place]]
        found = list(_among(columns, places[free[places]], has_constant))
        if indicators is not None:
            found.append(_of_indicators(indicators, free, has_constant))
        ends = np.cumsum([0, *(len(part.weights) for part in found)])
        weights = np.zeros((ends[-1], 1 + len(free)))
        codes, values = np.empty((len(used), len(found)), np.int32), np.empty((len(used), len(found)))
        for turn, part in enumerate(found):
            weights[ends[turn] : ends[turn + 1], np.r_[0, 1 + part.columns]] = part.weights
            codes[:, turn], values[:, turn] = ends[turn] + part.codes, part.values
        starts = np.arange(len(used) + 1) * len(found)
        matrix = sparse.csr_array((values.ravel(), codes.ravel(), starts), shape=(len(used), ends[-1]))
        matrix.eliminate_zeros()
        return cls(matrix, weights)

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def n_rows(self) -> int:
        return len(self.values.indptr) - 1

    @cached_property
    def mixed_signs(self) -> np.ndarray:
        """The sets whose rows would move in opposite ways."""
        return np.bincount(self.values.indices[self.values.data < 0], minlength=len(self)) > 0

    @cached_property
    def _shared(self) -> "Membership":
        inside = _inside(self.values)
        return Membership(self.values, inside.toarray() if len(self) <= _FEW_SETS else inside, len(self))

    def of_members(self, rows: np.ndarray | None) -> "Membership":
        """For members that have these rows, as (members, rows), or that each have them all."""
        if rows is None:
            return self._shared
        own = sparse.csr_array(self.values[rows.ravel()])
        shift = np.repeat(np.arange(len(rows)) * len(self), np.diff(own.indptr[:: rows.shape[1]]))
        apart = sparse.csr_array((own.data, own.indices + shift, own.indptr), shape=(rows.size, len(rows) * len(self)))
        return Membership(apart, _inside(apart), len(self))


class Membership(NamedTuple):
    """Which rows are in which sets. Members with rows of their own each have a diagonal block of the matrices."""

    values: sparse.csr_array
    inside: sparse.csr_array | np.ndarray
    n_sets: int

    @property
    def shape(self) -> tuple[int, ...]:
        return np.shape(self.inside)  # pyright: ignore[reportArgumentType, reportCallIssue]

    def sets_with(self, rows: np.ndarray) -> np.ndarray:
        """From a mask of (members, rows) to that of the sets that hold any, as (members, sets)."""
        counts = rows.reshape(-1, self.shape[0]).astype(np.float32) @ self.inside
        return counts.reshape(len(rows), self.n_sets) > 0

    def rows_in(self, sets: np.ndarray) -> np.ndarray:
        """From a mask of (members, sets) to that of their rows, as (members, rows)."""
        counts = sets.reshape(-1, self.shape[1]).astype(np.float32) @ self.inside.T
        return counts.reshape(len(sets), -1) > 0

    def combined(self, factors: np.ndarray) -> np.ndarray:
        """Each row's values times the `factors` of (members, sets), summed."""
        return (factors.reshape(-1, self.shape[1]) @ self.values.T).reshape(len(factors), -1)


def _inside(values: sparse.csr_array) -> sparse.csr_array:
    return sparse.csr_array((np.ones(values.nnz, np.float32), values.indices, values.indptr), shape=values.shape)


def _among(columns: list[np.ndarray], places: np.ndarray, has_constant: bool) -> Iterator[_Sets]:
    start = 0
    while start < len(columns):
        levels = _leading_factor(columns[start:], places[start:], has_constant)
        yield from _of_column(columns[start], places[start : start + 1], has_constant) if levels is None else [levels]
        start += 1 if levels is None else len(levels.columns)


def _leading_factor(columns: list[np.ndarray], places: np.ndarray, has_constant: bool) -> _Sets | None:
    """The levels of the longest run of columns from the first that has a coefficient for each of its distinct rows."""
    codes, longest, most = np.zeros(len(columns[0]), np.intp), None, len(columns) + has_constant
    for width, column in enumerate(columns, 1):
        if len(pd.unique(column[:_GLANCE])) > most:
            break
        own, values = pd.factorize(column)
        codes, distinct = (own, values) if width == 1 else pd.factorize(codes * len(values) + own)
        if len(distinct) > most:
            break
        if len(distinct) == width + has_constant:
            longest = width, codes
    if longest is None:
        return None
    width, codes = longest
    examples = np.empty(width + has_constant, np.intp)
    examples[codes] = np.arange(len(codes))
    coding = np.array([np.ones(len(examples))] * has_constant + [column[examples] for column in columns[:width]])
    if not np.linalg.cond(coding) < _WORST_CONDITION:
        return None
    weights = np.pad(np.linalg.inv(coding), [(0, 0), (1 - has_constant, 0)])
    return _Sets(codes, np.ones(len(codes)), places[:width], weights)


def _of_column(column: np.ndarray, place: np.ndarray, has_constant: bool) -> Iterator[_Sets]:
    """The rows in which it is not zero, and those in which it is not at its least, if many are."""
    for usual in {0.0, float(column.min()) * has_constant}:
        if np.count_nonzero(column == usual) > 2:
            sign = 1 if column.max() > usual else -1
            yield _Sets(np.zeros(len(column), np.int32), sign * (column - usual), place, sign * np.array([[-usual, 1]]))


def _of_indicators(indicators: Indicators, free: np.ndarray, has_constant: bool) -> _Sets:
    """A level whose coefficient is fixed belongs to the reference, which comes last."""
    kept = np.flatnonzero(free[indicators.start : indicators.start + indicators.width])
    recoded = np.full(indicators.width + 1, len(kept))
    recoded[kept] = np.arange(len(kept))
    codes, weights = recoded[indicators.codes], np.eye(len(kept) + has_constant, 1 + len(kept), k=1)
    weights[len(kept) :] = np.r_[1, -np.ones(len(kept))]
    return _Sets(codes % len(weights), 1.0 * (codes < len(weights)), indicators.start + kept, weights)
