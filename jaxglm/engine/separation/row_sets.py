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
    """Set k is where the linear function `[1, x] @ weights[k]` is not zero.

    The sets lie in layers, within which they do not overlap. For each layer and row there is the code of one set, and
    the value of that set's function.
    """

    codes: np.ndarray
    values: np.ndarray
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
        codes, values = np.empty((len(found), len(used)), np.int32), np.empty((len(found), len(used)))
        for turn, part in enumerate(found):
            weights[ends[turn] : ends[turn + 1], np.r_[0, 1 + part.columns]] = part.weights
            codes[turn], values[turn] = ends[turn] + part.codes, part.values
        return cls(codes, values, weights)

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def n_rows(self) -> int:
        return self.codes.shape[1]

    @cached_property
    def mixed_signs(self) -> np.ndarray:
        """The sets whose rows would move in opposite ways."""
        return np.bincount(self.codes[self.values < 0], minlength=len(self)) > 0

    def values_in(self, rows: np.ndarray, sets: np.ndarray) -> np.ndarray:
        """As (rows, sets)."""
        return (self.values[:, rows, None] * (self.codes[:, rows, None] == sets)).sum(axis=0)

    @cached_property
    def _bits(self) -> np.ndarray:
        dtype = np.min_scalar_type(2 ** len(self) - 1)
        return np.bitwise_or.reduce((self.values != 0).astype(dtype) << self.codes.astype(dtype))

    def of_members(self, rows: np.ndarray | None) -> "Membership":
        """For members that have these rows, as (members, rows), or that each have them all."""
        if len(self) <= _FEW_SETS:
            return _Bits(self._bits[None] if rows is None else self._bits.take(rows), len(self))
        codes = self.codes[:, None] if rows is None else self.codes[:, rows]
        return _Codes(
            np.where(self.values[:, None] if rows is None else self.values[:, rows], codes, len(self)), len(self)
        )


class _Bits(NamedTuple):
    """A bit for each set in each row of (members, rows)."""

    bits: np.ndarray
    n_sets: int

    def sets_with(self, rows: np.ndarray) -> np.ndarray:
        """From a mask of (members, rows) to that of the sets that hold any, as (members, sets)."""
        return np.bitwise_or.reduce(self.bits * rows, axis=1, keepdims=True) & self._each() != 0

    def rows_in(self, sets: np.ndarray) -> np.ndarray:
        """From a mask of (members, sets) to that of their rows, as (members, rows)."""
        return self.bits & np.bitwise_or.reduce(self._each() * sets, axis=1, keepdims=True) != 0

    def _each(self) -> np.ndarray:
        return np.ones(1, self.bits.dtype) << np.arange(self.n_sets, dtype=self.bits.dtype)


class _Codes(NamedTuple):
    """The same for any number of sets, as (layers, members, rows). The code `n_sets` stands for none."""

    codes: np.ndarray
    n_sets: int

    def sets_with(self, rows: np.ndarray) -> np.ndarray:
        found = np.zeros((len(rows), self.n_sets + 1), bool)
        for layer in self.codes:
            np.put_along_axis(found, np.where(rows, layer, self.n_sets), True, axis=1)
        return found[:, :-1]

    def rows_in(self, sets: np.ndarray) -> np.ndarray:
        padded = np.pad(sets, [(0, 0), (0, 1)])
        return np.asarray(np.any([np.take_along_axis(padded, layer, axis=1) for layer in self.codes], axis=0))


#: Which rows of each member are in which sets.
Membership = _Bits | _Codes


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
        codes, n_distinct = _refined(codes, column)
        if n_distinct > most:
            break
        if n_distinct == width + has_constant:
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


def _refined(codes: np.ndarray, column: np.ndarray) -> tuple[np.ndarray, int]:
    """Codes for the distinct pairs of a code and a value, and their number."""
    own = column != column[0]
    if np.count_nonzero(column == column[own.argmax()]) != np.count_nonzero(own):  # it is no dummy
        own, values = pd.factorize(column)
        codes, distinct = pd.factorize(codes * len(values) + own)
        return codes, len(distinct)
    pairs = 2 * codes + own
    seen = np.bincount(pairs) > 0
    return (seen.cumsum() - 1).take(pairs), int(seen.sum())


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
