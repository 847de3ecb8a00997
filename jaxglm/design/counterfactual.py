"""How the matrix of the fitted rows would change, had one variable been different."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from jaxglm.design.coding import LevelCoding
from jaxglm.design.column import Column, positions_among
from jaxglm.design.design import Design
from jaxglm.design.differentiation import differentiate
from jaxglm.design.encoder import Encoder
from jaxglm.errors import DataError, nearest


class Change(NamedTuple):
    """What is added to a few columns of the matrix. The place just after the last column is the offset's."""

    places: np.ndarray
    amounts: np.ndarray  # (places, rows)


@dataclass(frozen=True)
class Counterfactuals:
    design: Design
    rows: np.ndarray  # of the design
    matrix_column: Callable[[int], np.ndarray]  # its values in those rows

    @cached_property
    def variables(self) -> list[str]:
        design = self.design
        return list(dict.fromkeys(r.term for r in design.regressors) if design.inputs is None else design.inputs)

    def check_variables(self, names: Iterable[str]) -> None:
        for name in (name for name in names if name not in self.variables):
            raise DataError(f"{name!r} is not a variable of the model. {nearest(name, self.variables)}")

    def column(self, name: str) -> Column:
        if self.design.inputs is None:
            return Column.read(name, self.matrix_column(self._places(name)[0]))
        return self._inputs[name]

    def is_factor(self, column: Column) -> bool:
        return not column.is_number or column.values.dtype == bool or self._level_coding(column.name) is not None

    def levels(self, column: Column) -> list[tuple[Any, Column]]:
        """Each label that some row has, with the one-row column that holds it. The formula's reference comes first."""
        codes, labels = column.labels()
        present, rows = np.unique(codes, return_index=True)
        labels = [bool(labels[code]) if column.values.dtype == bool else labels[code] for code in present]
        order = np.arange(len(labels))
        if (coding := self._level_coding(column.name)) is not None:
            positions, indicated = positions_among(labels, coding.levels), coding.indicated(True)
            is_reference = (positions == 0) if indicated is None else indicated[positions] == len(coding.levels) - 1
            order = np.lexsort((positions, ~is_reference))
        return [(labels[place], column.take(rows[place : place + 1])) for place in order]

    def setting(self, name: str, values: Iterable[Column]) -> Iterator[Change]:
        """For each one-row column, the change that gives all rows its value."""
        column, places = self.column(name), self._places(name)

        def matrix(column: Column) -> np.ndarray:
            parts = [part.encode(self._inputs | {name: column}, len(self.rows)).T for part in self._holders(name)]
            return self._stacked(parts, places, column.numbers)

        fitted = matrix(column)
        return (Change(places, matrix(value.take(np.zeros(len(self.rows), int))) - fitted) for value in values)

    def derivative(self, name: str) -> Change:
        """The change for each unit of a number. A term without a slope is refused."""
        places, parts = self._places(name), [differentiate(part, self._inputs, name) for part in self._holders(name)]
        return Change(places, self._stacked(parts, places, lambda: np.ones(len(self.rows))))

    @cached_property
    def _inputs(self) -> dict[str, Column]:
        rows = self.design.table_rows()[self.rows]
        return {name: column.take(rows) for name, column in (self.design.inputs or {}).items()}

    def _holders(self, name: str) -> list[Encoder]:
        return [part for encoder in self.design.encoders if (part := encoder.holding(name)).blocks]

    def _places(self, name: str) -> np.ndarray:
        design = self.design
        if design.inputs is None:
            return np.flatnonzero([regressor.term == name for regressor in design.regressors])
        held = [np.isin(encoder.column_terms, encoder.holding(name).column_terms) for encoder in design.encoders]
        return np.flatnonzero(np.concatenate([*held, [design.offset_name == name]]))

    @staticmethod
    def _stacked(parts: list[np.ndarray], places: np.ndarray, plain: Callable[[], np.ndarray]) -> np.ndarray:
        """The places that no formula fills, the offset's or those of a given matrix, hold the variable as it is."""
        return np.vstack([*parts, *(plain() for _ in places[sum(map(len, parts)) :])])

    def _level_coding(self, name: str) -> LevelCoding | None:
        codings = (
            encoder.codings[factor.text]
            for encoder in self.design.encoders
            for factor in encoder.factors
            if name in (factor.text, factor.labels_of)
        )
        return next((coding for coding in codings if isinstance(coding, LevelCoding)), None)


def is_zero_one(column: Column) -> bool:
    """Whether a column of numbers holds 0 and 1, and nothing else."""
    ones = np.count_nonzero(column.values == 1)
    return bool(0 < ones < len(column.values) and ones == np.count_nonzero(column.values))
