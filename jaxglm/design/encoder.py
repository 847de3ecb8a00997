"""The right side of a formula, with all that it learnt in fitting."""

import copy
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.design.coding import Coding, LevelCoding, learn_coding
from jaxglm.design.column import Column
from jaxglm.design.expression import Expression
from jaxglm.design.formula import Block, ParsedFormula
from jaxglm.errors import DataError
from jaxglm.indicators import CodedMatrix, Indicators

#: For each factor, what its coding read from its value.
Readings = dict[str, list[np.ndarray]]

# Below these, columns of zeros and ones cost less than compiling a program for codes.
_MANY_LEVELS = 32
_MANY_CELLS = 2**21


@dataclass(frozen=True)
class Encoder:
    factors: tuple[Expression, ...]
    captured: Mapping[str, Any]  # the caller's variables, as they were in fitting
    state: dict[str, Any]  # of transforms such as scale() and bs()
    codings: dict[str, Coding]
    blocks: tuple[Block, ...]
    #: For factors that may depend on other rows, such as `x - x.mean()`: their inputs and readings in fitting.
    witnesses: dict[str, tuple[dict[str, Column], list[np.ndarray]]]

    @classmethod
    def learn(
        cls,
        formula: ParsedFormula,
        intercept: bool,
        columns: Mapping[str, Column],
        captured: Mapping[str, Any],
        n_rows: int,
        check_size: Callable[[dict[str, int]], None],
        may_code: bool = False,
    ) -> tuple["Encoder", Any]:
        """The encoder and its matrix. `check_size` sees the width of each term before any column is built.

        With `may_code`, the matrix is a `CodedMatrix` where that pays.
        """
        state: dict[str, Any] = {}
        codings: dict[str, Coding] = {}
        readings: Readings = {}
        witnesses = {}
        for factor in formula.factors:
            value = factor.evaluate(columns, captured, state)
            codings[factor.text] = learn_coding(factor.text, value, n_rows)
            readings[factor.text] = codings[factor.text].read(value, n_rows)
            if not factor.is_row_wise(captured):
                witnesses[factor.text] = factor.inputs(columns), readings[factor.text]
        blocks = formula.blocks(intercept, frozenset(text for text in codings if codings[text].spans_intercept))
        encoder = cls(formula.factors, captured, state, codings, blocks, witnesses)
        check_size(encoder.term_widths)
        coded = encoder._coded_matrix(readings, n_rows) if may_code else None
        return encoder, encoder._matrix(readings, n_rows) if coded is None else coded

    @cached_property
    def term_widths(self) -> dict[str, int]:
        widths: dict[str, int] = {}
        for block in self.blocks:
            widths[block.term] = widths.get(block.term, 0) + math.prod(map(len, self._factor_names[block]))
        return widths

    @cached_property
    def column_terms(self) -> list[str]:
        return [block.term for block in self.blocks for _ in range(math.prod(map(len, self._factor_names[block])))]

    @cached_property
    def names(self) -> list[str]:
        return [":".join(parts) for block in self.blocks for parts in _first_fastest(self._factor_names[block])]

    @cached_property
    def _factor_names(self) -> dict[Block, list[list[str]]]:
        return {block: [self.codings[text].names(reduced) for text, reduced in block.factors] for block in self.blocks}

    def holding(self, name: str) -> "Encoder":
        """For just the terms that use the column `name`."""
        users = {factor.text for factor in self.factors if name in factor.names}
        terms = {block.term for block in self.blocks if users & dict(block.factors).keys()}
        blocks = tuple(block for block in self.blocks if block.term in terms)
        needed = {text for block in blocks for text, _ in block.factors}
        return replace(self, factors=tuple(factor for factor in self.factors if factor.text in needed), blocks=blocks)

    def encode(self, columns: Mapping[str, Column], n_rows: int) -> np.ndarray:
        """The matrix for new rows without missing values."""
        read = {True: self._read_beside_fitted_rows, False: self._read}
        readings = {f.text: read[f.text in self.witnesses](f, columns, n_rows) for f in self.factors}
        return self._matrix(readings, n_rows)

    def _read(self, factor: Expression, columns: Mapping[str, Column], n_rows: int) -> list[np.ndarray]:
        return self.codings[factor.text].read(factor.evaluate(columns, self.captured, copy.copy(self.state)), n_rows)

    def _read_beside_fitted_rows(
        self, factor: Expression, columns: Mapping[str, Column], n_rows: int
    ) -> list[np.ndarray]:
        """Evaluate the new and the fitted rows together. If the fitted ones keep their values, so does the model."""
        fitted, before = self.witnesses[factor.text]
        joined = {
            name: Column.read(name, pd.concat([columns[name].series(), column.series()], ignore_index=True))
            for name, column in fitted.items()
        }
        after = self._read(factor, joined, n_rows + len(before[0]))
        for old, new in zip(before, after, strict=True):
            if np.abs(new[n_rows:] - old).max() > 1e-12 * np.abs(old).max():
                raise DataError(
                    f"Cannot predict: {factor.text} depends on other rows, or on something that has changed since "
                    "fitting. Use center() or scale(), which remember what they learnt, or compute the column first."
                )
        return [part[:n_rows] for part in after]

    def _coded_matrix(self, readings: Readings, n_rows: int) -> CodedMatrix | None:
        factors = [block for block in self.blocks if len(block.factors) == 1 and block.multiplier == 1]
        block = max(factors, key=lambda block: len(self._factor_names[block][0]), default=None)
        if block is None or (width := len(self._factor_names[block][0])) < _MANY_LEVELS or n_rows * width < _MANY_CELLS:
            return None
        text, reduced = block.factors[0]
        coding, place = self.codings[text], self.blocks.index(block)
        if not isinstance(coding, LevelCoding) or (column_of := coding.indicated(reduced)) is None:
            return None
        before, others = (
            replace(self, blocks=blocks)
            for blocks in (self.blocks[:place], self.blocks[:place] + self.blocks[place + 1 :])
        )
        return CodedMatrix(
            others._matrix(readings, n_rows), Indicators(len(before.names), width, column_of[readings[text][0]])
        )

    def _matrix(self, readings: Readings, n_rows: int) -> np.ndarray:
        X = np.empty((n_rows, len(self.names)), order="F")
        targets = iter(X.T)
        for block in self.blocks:
            makers = [self.codings[text].columns(readings[text], reduced) for text, reduced in block.factors]
            for choice in _first_fastest([range(len(names)) for names in self._factor_names[block]]):
                target = np.multiply(makers[0](choice[0]), block.multiplier, out=next(targets))
                with np.errstate(over="ignore"):
                    for make, j in zip(makers[1:], choice[1:], strict=True):
                        target *= make(j)
        return X


def _first_fastest(choices: Sequence[Sequence[Any]]) -> Iterator[tuple[Any, ...]]:
    """Every combination, in formulaic's order of columns."""
    return (combination[::-1] for combination in itertools.product(*reversed(choices)))
