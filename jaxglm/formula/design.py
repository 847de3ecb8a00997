"""`Design`: the columns of a model, and how to build them for new rows."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxglm.formula.column import Column
from jaxglm.formula.encoder import Encoder

MAIN, SCALE = "", "scale"


class Regressor(NamedTuple):
    """One column of the design matrix, with the term and the formula that it belongs to."""

    name: str
    term: str
    part: str = MAIN  # or the name of another formula, whose columns come after the main one's

    @classmethod
    def within(cls, part: str, name: str, term: str) -> "Regressor":
        """Make the regressor for a column of the formula `part`, whose name it takes as a prefix."""
        return cls(f"{part}: {name}" if part else name, term, part)

    @property
    def label(self) -> str:
        """The name of its term, after that of its formula unless that is the main one."""
        return f"{self.part}: {self.term}" if self.part else self.term


@dataclass(frozen=True)
class Design:
    """The columns of a model's matrix, with all that was learnt to build them again for new rows.

    A design has no rows of its own; those belong to a `ModelFrame`.
    """

    regressors: list[Regressor] = field(default_factory=list)
    terms: list[str] = field(default_factory=list)  # of the main formula
    intercepts: Mapping[str, bool] = field(default_factory=lambda: {MAIN: True})  # for each formula
    offset_label: str | None = None  # what the summary calls the offset; None without one
    offset_name: str | None = None  # its column, if it was given by name
    has_exposure: bool = False  # the offset is the log of that column
    ordinal: bool = False
    set_aside: frozenset[str] = frozenset()  # the columns that options name, which a dot leaves out
    formula: str | None = None
    encoders: tuple[Encoder, ...] = ()  # one for each formula
    input_names: tuple[str, ...] | None = None  # the columns that the encoders read; None for a given matrix
    labels: list[Hashable] | None = None  # the column names of a matrix that came as a table
    n_given: int = 0  # the columns of a given matrix
    picks: tuple[int, ...] | None = None  # those of them that the model uses, unless it is each once
    proportions: bool = False  # the response was given so, and has become a table of counts
    fractional: bool = False  # they came without trials, so only their mean is modelled

    @cached_property
    def columns(self) -> list[str]:
        return [regressor.name for regressor in self.regressors]

    @property
    def intercept(self) -> bool:
        return self.intercepts[MAIN]

    def is_scale(self, part: str) -> bool:
        """Tell whether `part` is an ordinal model's scale. A predictor of a `Custom` family may have the same name."""
        return part == SCALE and self.ordinal

    def encode(self, columns: Mapping[str, Column], n_rows: int) -> np.ndarray:
        """Build the matrix for new rows without missing values."""
        return side_by_side([encoder.encode(columns, n_rows) for encoder in self.encoders])

    def encode_complete(
        self, columns: Mapping[str, Column], wanted: np.ndarray
    ) -> Iterator[tuple[np.ndarray | slice, np.ndarray]]:
        """Yield the positions and the matrix of the `wanted` rows in which no factor is missing, if there are any."""
        gaps = [gap for encoder in self.encoders for gap in encoder.gaps(columns)] if wanted.any() else []
        complete = np.logical_and.reduce([wanted, *(~gap for gap in gaps)])
        if self.encoders and complete.any():
            rows = None if complete.all() else np.flatnonzero(complete)
            X = side_by_side([encoder.encode(columns, int(complete.sum()), rows) for encoder in self.encoders])
            yield slice(None) if rows is None else rows, X

    def picked(self, X: np.ndarray) -> np.ndarray:
        """Take the model's columns from the rows of a given matrix."""
        return X if self.picks is None else X[:, np.array(self.picks, int)]


def regressors_of(parts: Iterable[str], encoders: Iterable[Encoder]) -> list[Regressor]:
    """List the columns that the encoder of each formula builds."""
    return [
        Regressor.within(part, name, term)
        for part, encoder in zip(parts, encoders, strict=True)
        for name, term in zip(encoder.names, encoder.column_terms, strict=True)
    ]


def side_by_side(matrices: Sequence[np.ndarray]) -> np.ndarray:
    return matrices[0] if len(matrices) == 1 else np.vstack([X.T for X in matrices]).T
