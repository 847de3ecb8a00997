"""The right side of a formula, with all that it learnt in fitting."""

import copy
import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np
import pandas as pd

from jaxglm.errors import DataError
from jaxglm.formula.coding import Coding, LevelCoding, learn_coding
from jaxglm.formula.column import Column
from jaxglm.formula.evaluation import Scope, State
from jaxglm.formula.expression import Expression
from jaxglm.formula.formula import Block, ParsedFormula
from jaxglm.indicators import CodedMatrix, Indicators

#: For each factor, what its coding read from its value.
Readings = dict[str, list[np.ndarray]]
Choice = TypeVar("Choice")

# Below these, columns of zeros and ones cost less than compiling a program for codes.
_MANY_LEVELS = 32
_MANY_CELLS = 2**21


class Witness(NamedTuple):
    """The inputs and the fitted values of a factor that may depend on other rows, such as `x - x.mean()`."""

    inputs: dict[str, Column]  # for the table's rows
    rows: np.ndarray  # those that were used
    readings: list[np.ndarray]

    def around(self, columns: Mapping[str, Column]) -> tuple[dict[str, Column], int, int]:
        """Stack the new rows, the fitted ones and the new ones again, and say where the last two start."""
        pairs = {name: (columns[name].series(), column.series()) for name, column in self.inputs.items()}
        if all(new.equals(old) for new, old in pairs.values()):
            return self.inputs, 0, 0
        n_new, n_old = map(len, next(iter(pairs.values())))
        joined = {name: pd.concat([new, old, new], ignore_index=True) for name, (new, old) in pairs.items()}
        return {name: Column.read(name, values) for name, values in joined.items()}, n_new, n_new + n_old


@dataclass(frozen=True)
class Encoder:
    """Builds the matrix of one formula's right side, with the same columns for new rows as in fitting."""

    factors: tuple[Expression, ...]
    captured: Scope  # the caller's variables, as they were in fitting
    state: State  # of transforms such as scale() and bs()
    codings: dict[str, Coding]
    blocks: tuple[Block, ...]
    witnesses: dict[str, Witness]
    filled: frozenset[str] = frozenset()  # the columns that are missing in some row used, as z may be in z.fillna(0)

    @classmethod
    def learn(
        cls,
        formula: ParsedFormula,
        intercept: bool,
        columns: Mapping[str, Column],
        captured: Scope,
        n_rows: int,
        check_size: Callable[[dict[str, int]], None],
        may_code: bool = False,
        source: np.ndarray | None = None,
    ) -> tuple["Encoder", np.ndarray | CodedMatrix]:
        """Learn an encoder and build its matrix. `check_size` sees each term's width before any column is built.

        `source` holds the row of `columns` behind each of the `n_rows`, unless they are the same. With `may_code`, the
        matrix is a `CodedMatrix` where that pays.
        """
        state: State = {}
        codings: dict[str, Coding] = {}
        readings: Readings = {}
        witnesses = {}
        # A table of counts repeats a row for each of its cells, but transforms learn from it once.
        rows, repeats = source, slice(None)
        if source is not None and not (source[1:] > source[:-1]).all():
            rows, repeats = np.unique(source, return_inverse=True)
        n_distinct = n_rows if rows is None else len(rows)
        for factor in formula.factors:
            value = factor.evaluate(columns, captured, state, rows)
            codings[factor.text] = learn_coding(factor.text, value, n_distinct)
            parts = codings[factor.text].read(value, n_distinct)
            readings[factor.text] = [part[repeats] for part in parts]
            if not factor.is_row_wise(captured):
                used = np.arange(n_rows) if rows is None else rows
                witnesses[factor.text] = Witness(factor.inputs(columns), used, parts)
        blocks = formula.blocks(intercept, frozenset(text for text in codings if codings[text].spans_intercept))
        computed = {name for factor in formula.factors if not factor.is_name for name in factor.inputs(columns)}
        filled = frozenset(
            name for name in computed if columns[name].missing[slice(None) if rows is None else rows].any()
        )
        encoder = cls(formula.factors, captured, state, codings, blocks, witnesses, filled)
        widths = Counter[str]()
        for block in blocks:
            widths[block.term] += encoder._width(block)
        check_size(widths)
        coded = encoder._coded_matrix(readings, n_rows) if may_code else None
        return encoder, encoder._matrix(readings, n_rows, blocks) if coded is None else coded

    @cached_property
    def column_terms(self) -> list[str]:
        return [block.term for block in self.blocks for _ in range(self._width(block))]

    @cached_property
    def names(self) -> list[str]:
        return [":".join(parts) for block in self.blocks for parts in _first_fastest(self._factor_names[block])]

    @cached_property
    def _factor_names(self) -> dict[Block, list[list[str]]]:
        return {block: [self.codings[text].names(reduced) for text, reduced in block.factors] for block in self.blocks}

    def holding(self, name: str) -> "Encoder":
        """Return an encoder for just the terms that use the column `name`."""
        if name in self.filled:
            raise DataError(
                f"{name!r} is missing in some of the rows used, so it has no effect of its own. Compute the terms that "
                f"use it as columns first, or leave {name!r} out of variables=."
            )
        users = {factor.text for factor in self.factors if name in factor.names}
        terms = {block.term for block in self.blocks if users & dict(block.factors).keys()}
        blocks = tuple(block for block in self.blocks if block.term in terms)
        needed = {text for block in blocks for text, _ in block.factors}
        return replace(self, factors=tuple(factor for factor in self.factors if factor.text in needed), blocks=blocks)

    def gaps(self, columns: Mapping[str, Column]) -> Iterator[np.ndarray]:
        """Yield masks of the new rows in which some factor is missing."""
        for factor in self.factors:
            witness = self.witnesses.get(factor.text)
            seen, n_new, _ = (columns, 0, 0) if witness is None else witness.around(columns)
            yield from (gap.missing[: n_new or None] for gap in factor.gaps(seen, self.captured, self.state))

    def encode(self, columns: Mapping[str, Column], n_rows: int, rows: np.ndarray | None = None) -> np.ndarray:
        """Build the matrix for `n_rows` new rows without gaps: these `rows` of the `columns`, or all of them."""
        read = {True: self._read_beside_fitted_rows, False: self._read}
        readings = {f.text: read[f.text in self.witnesses](f, columns, n_rows, rows) for f in self.factors}
        return self._matrix(readings, n_rows, self.blocks)

    def check_unchanged(self) -> None:
        """Refuse a factor whose value has changed since fitting, as the caller's own functions may."""
        for factor in (factor for factor in self.factors if factor.text in self.witnesses):
            inputs, used, before = self.witnesses[factor.text]
            _check_same(factor, before, self._read(factor, inputs, len(used), used))

    def _read(
        self, factor: Expression, columns: Mapping[str, Column], n_rows: int, rows: np.ndarray | None
    ) -> list[np.ndarray]:
        value = factor.evaluate(columns, self.captured, copy.copy(self.state), rows)
        return self.codings[factor.text].read(value, n_rows)

    def _read_beside_fitted_rows(
        self, factor: Expression, columns: Mapping[str, Column], n_rows: int, rows: np.ndarray | None
    ) -> list[np.ndarray]:
        """Evaluate the new rows before and after the fitted ones. If neither affects the other, the model holds."""
        _, used, before = witness = self.witnesses[factor.text]
        rows = np.arange(n_rows) if rows is None else rows
        joined, fitted_start, again_start = witness.around(columns)
        places = np.r_[rows, fitted_start + used, again_start + rows]
        parts = self._read(factor, joined, len(places), places)
        first, after, last = zip(*(np.split(part, [n_rows, n_rows + len(used)]) for part in parts), strict=True)
        _check_same(factor, [*before, *first], [*after, *last])
        return list(first)

    def _coded_matrix(self, readings: Readings, n_rows: int) -> CodedMatrix | None:
        factors = [block for block in self.blocks if len(block.factors) == 1 and block.multiplier == 1]
        block = max(factors, key=lambda block: len(self._factor_names[block][0]), default=None)
        if block is None or (width := len(self._factor_names[block][0])) < _MANY_LEVELS or n_rows * width < _MANY_CELLS:
            return None
        text, reduced = block.factors[0]
        coding, place = self.codings[text], self.blocks.index(block)
        if not isinstance(coding, LevelCoding) or (column_of := coding.indicated(reduced)) is None:
            return None
        start = sum(map(self._width, self.blocks[:place]))
        others = self._matrix(readings, n_rows, self.blocks[:place] + self.blocks[place + 1 :])
        return CodedMatrix(others, Indicators(start, width, column_of[readings[text][0]]))

    def _width(self, block: Block) -> int:
        return math.prod(map(len, self._factor_names[block]))

    def _matrix(self, readings: Readings, n_rows: int, blocks: Sequence[Block]) -> np.ndarray:
        X = np.empty((n_rows, sum(map(self._width, blocks))), order="F")
        targets = iter(X.T)
        for block in blocks:
            makers = [self.codings[text].columns(readings[text], reduced) for text, reduced in block.factors]
            for choice in _first_fastest([range(len(names)) for names in self._factor_names[block]]):
                target = np.multiply(makers[0](choice[0]), block.multiplier, out=next(targets))
                with np.errstate(over="ignore"):
                    for make, j in zip(makers[1:], choice[1:], strict=True):
                        target *= make(j)
        return X


def _check_same(factor: Expression, before: list[np.ndarray], after: list[np.ndarray]) -> None:
    for old, new in zip(before, after, strict=True):
        if np.abs(new - old).max() > 1e-12 * np.abs(old).max():
            raise DataError(
                f"Cannot compute {factor.text} again: it depends on other rows, or on something that has changed since "
                "fitting. Use center() or scale(), which remember what they learnt, or compute the column first."
            )


def _first_fastest(choices: Sequence[Sequence[Choice]]) -> Iterator[tuple[Choice, ...]]:
    """List every combination in formulaic's order of columns, in which the first choice varies fastest."""
    return (combination[::-1] for combination in itertools.product(*reversed(choices)))
