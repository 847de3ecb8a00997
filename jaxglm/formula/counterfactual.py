"""How the matrix of the fitted rows would change, had one variable been different."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxglm.errors import DataError, nearest
from jaxglm.formula.coding import LevelCoding
from jaxglm.formula.column import Column, positions_among
from jaxglm.formula.differentiation import differentiate
from jaxglm.formula.encoder import Encoder
from jaxglm.formula.frame import ModelFrame


class Change(NamedTuple):
    """An addition to a few columns of the matrix. The place just after the last column is the offset's."""

    places: np.ndarray
    amounts: np.ndarray  # (places, rows)


@dataclass(frozen=True)
class Counterfactuals:
    """Sets or nudges one variable in the fitted rows, and follows it through every term that uses it."""

    frame: ModelFrame
    rows: np.ndarray  # of the frame
    matrix_column: Callable[[int], np.ndarray]  # its values in those rows

    @cached_property
    def variables(self) -> list[str]:
        design = self.frame.design
        return list(
            dict.fromkeys(r.term for r in design.regressors) if design.input_names is None else design.input_names
        )

    def check_variables(self, names: Iterable[str]) -> None:
        for name in (name for name in names if name not in self.variables):
            raise DataError(f"{name!r} is not a variable of the model. {nearest(name, self.variables)}")

    def column(self, name: str) -> Column:
        if self.frame.inputs is None:
            return Column.read(name, self.matrix_column(self._places(name)[0]))
        return self.frame.inputs[name].take(self._table_rows)

    def is_factor(self, column: Column) -> bool:
        return not column.is_number or column.values.dtype == bool or self._level_coding(column.name) is not None

    def levels(self, column: Column) -> list[tuple[Hashable, Column]]:
        """List each label that has rows, with a one-row column that holds it. The formula's reference comes first."""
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
        """Yield, for each one-row column, the change that gives all rows its value."""
        places, holders, rows = self._places(name), self._holders(name), self._table_rows

        def matrix(changed: dict[str, Column], plain: Callable[[], np.ndarray]) -> np.ndarray:
            parts = [part.encode({**self._inputs, **changed}, len(rows), rows).T for part in holders]
            return self._stacked(parts, places, plain)

        fitted, everywhere = matrix({}, self.column(name).numbers), np.zeros(len(self.frame.table.index), int)
        for value in values:
            changed = matrix({name: value.take(everywhere)}, value.take(everywhere[rows]).numbers)
            yield Change(places, changed - fitted)

    def derivative(self, name: str) -> Change:
        """Return the change for each unit of a numeric variable. A term without a slope is refused."""
        places = self._places(name)
        parts = [differentiate(part, self._inputs, self._table_rows, name) for part in self._holders(name)]
        return Change(places, self._stacked(parts, places, lambda: np.ones(len(self.rows))))

    @cached_property
    def _table_rows(self) -> np.ndarray:
        return self.frame.table_rows()[self.rows]

    @property
    def _inputs(self) -> Mapping[str, Column]:
        return self.frame.inputs or {}

    def _holders(self, name: str) -> list[Encoder]:
        return [part for encoder in self.frame.design.encoders if (part := encoder.holding(name)).blocks]

    def _places(self, name: str) -> np.ndarray:
        design = self.frame.design
        if design.input_names is None:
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
            for encoder in self.frame.design.encoders
            for factor in encoder.factors
            if name in (factor.text, factor.labels_of)
        )
        return next((coding for coding in codings if isinstance(coding, LevelCoding)), None)


def is_zero_one(column: Column) -> bool:
    """Tell whether a column of numbers holds 0 and 1, and nothing else."""
    values = column.values[~column.missing]
    ones = np.count_nonzero(values == 1)
    return bool(0 < ones < len(values) and ones == np.count_nonzero(values))
