"""How the value of one factor becomes named columns, in fitting and again in prediction."""

import inspect
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from formulaic.errors import FormulaicError
from formulaic.materializers.types.factor_values import FactorValuesMetadata
from formulaic.transforms.contrasts import Contrasts, CustomContrasts, TreatmentContrasts
from formulaic.utils.cast import as_columns

from jaxglm.errors import DataError, listing
from jaxglm.formula.column import Column, positions_among
from jaxglm.formula.evaluation import AskedFactor, unwrapped

#: Gives column j of a factor's coding, so that a factor of many levels is never held twice.
ColumnMaker = Callable[[int], np.ndarray]
Answer = TypeVar("Answer")

# Text with more labels than this, most of them used once, is taken for an identifier.
_MOST_SINGLE_USE_LABELS = 20


@dataclass(frozen=True)
class NumberCoding:
    """The coding of a numeric factor, which has one column or, like a spline, several. Those are its fields."""

    text: str
    fields: tuple[Hashable, ...]
    name_format: str = "{name}"
    spans_intercept: bool = False
    redundant_field: Hashable = None

    def names(self, reduced: bool) -> list[str]:
        return [self.name_format.format(name=self.text, field=field) for field in self._kept(reduced)]

    def read(self, value: object, n_rows: int) -> list[np.ndarray]:
        """Return the numbers of each field."""
        parts = fields_of(value)
        if tuple(parts) != self.fields:
            raise DataError(f"{self.text} gives the columns {listing(parts)}, not the fitted {listing(self.fields)}.")
        return [_complete(self.text, part, n_rows).numbers() for part in parts.values()]

    def columns(self, parts: list[np.ndarray], reduced: bool) -> ColumnMaker:
        return [parts[self.fields.index(field)] for field in self._kept(reduced)].__getitem__

    def _kept(self, reduced: bool) -> list[Hashable]:
        return [field for field in self.fields if not (reduced and field == self.redundant_field)]


@dataclass(frozen=True)
class LevelCoding:
    """The coding of a categorical factor, by the levels that had rows in fitting and their contrasts."""

    text: str
    levels: list[Hashable]
    contrasts: Contrasts
    spans_intercept: bool

    def names(self, reduced: bool) -> list[str]:
        name_format = self.contrasts.get_factor_format(self.levels, reduced)
        fields = self._ask(self.contrasts.get_coding_column_names, reduced)
        return [name_format.format(name=self.text, field=field) for field in fields]

    def read(self, value: object, n_rows: int) -> list[np.ndarray]:
        """Return the position of each row's level, and refuse a level that is new."""
        codes, labels = _complete(self.text, value, n_rows).labels()
        positions = positions_among(labels, self.levels)[codes]
        if (positions < 0).any():
            raise DataError(
                f"{self.text!r} has the level {listing(labels[code] for code in np.unique(codes[positions < 0]))}, "
                f"which is not among the model's levels {listing(self.levels)}. Recode or leave out those rows."
            )
        return [positions.astype(np.intp)]

    def columns(self, parts: list[np.ndarray], reduced: bool) -> ColumnMaker:
        coding = np.asarray(self._ask(self.contrasts.get_coding_matrix, reduced), np.float64).T
        return lambda j: coding[j].take(parts[0])

    def indicated(self, reduced: bool) -> np.ndarray | None:
        """Return the column that indicates each level, or None if the columns are not indicators.

        The reference level has no column, and gets the number of columns.
        """
        coding = np.asarray(self._ask(self.contrasts.get_coding_matrix, reduced))
        if not np.isin(coding, (0, 1)).all() or coding.sum(axis=1).max() > 1:
            return None
        return np.where(coding.any(axis=1), coding.argmax(axis=1), coding.shape[1]).astype(np.int32)

    def _ask(self, method: Callable[[list[Hashable], bool], Answer], reduced: bool) -> Answer:
        try:
            return method(self.levels, reduced)
        except (ValueError, FormulaicError) as error:
            raise DataError(f"Cannot code {self.text}, whose levels are {listing(self.levels)}: {error}") from error


Coding = NumberCoding | LevelCoding


def learn_coding(text: str, value: object, n_rows: int) -> Coding:
    """Decide from a factor's value in the fitted rows whether it is numeric or categorical, and find its levels."""
    parts = fields_of(value)
    if None not in parts:
        metadata = getattr(value, "__formulaic_metadata__", FactorValuesMetadata())
        return NumberCoding(text, tuple(parts), metadata.format, metadata.spans_intercept, metadata.drop_field)
    column = as_column(text, value, n_rows)
    if not isinstance(value, AskedFactor):
        if column.is_number:
            return NumberCoding(text, (None,))
        _refuse_accidental_factor(column)
        value = AskedFactor(value)
    codes, labels = column.labels()
    levels = [labels[code] for code in np.flatnonzero(np.bincount(codes[codes >= 0]))]
    if value.levels is not None:
        asked = list(value.levels)
        levels = [asked[position] for position in np.unique(positions_among(levels, asked)) if position >= 0] or asked
    if len(levels) < 2:
        raise DataError(f"{text!r} has only the level {listing(levels)} in the rows used. Take it out of the formula.")
    return LevelCoding(text, levels, _as_contrasts(value.contrasts), value.spans_intercept)


def is_labelled(text: str, value: object, n_rows: int) -> bool:
    """Tell whether the value of a factor is coded by its levels."""
    return isinstance(value, AskedFactor) or (None in fields_of(value) and not as_column(text, value, n_rows).is_number)


def as_column(text: str, value: object, n_rows: int) -> Column:
    """Read the value of an expression that should give one number or label for each row."""
    if isinstance(value, Column):
        return value
    value = unwrapped(value.data if isinstance(value, AskedFactor) else value)
    if np.shape(value) != (n_rows,):
        raise DataError(
            f"{text} gives shape {np.shape(value)}, not one value for each of the {n_rows} rows. "
            "Build it from columns of the table."
        )
    return Column.read(text, value)


def fields_of(value: object) -> dict[Hashable, object]:
    """Split a value into its columns, by field name. The one column of a plain value is under None."""
    parts = value if isinstance(value, Column | AskedFactor) else as_columns(value)
    return dict(parts) if isinstance(parts, dict) else {None: value}


def _as_contrasts(contrasts: Any) -> Contrasts:
    if contrasts is None:
        return TreatmentContrasts()
    contrasts = contrasts() if inspect.isclass(contrasts) else contrasts
    return contrasts if isinstance(contrasts, Contrasts) else CustomContrasts(contrasts)


def _complete(text: str, value: object, n_rows: int) -> Column:
    column = as_column(text, value, n_rows)
    if column.missing.any():
        raise DataError(
            f"{column.name} is undefined (NaN) in {column.missing.sum()} rows whose inputs are not missing, "
            "as the log of a negative number would be. Change the transform, or leave out those rows."
        )
    return column


def _refuse_accidental_factor(column: Column) -> None:
    ask = f"write C({column.name}) to fit one effect for each value."
    if not isinstance(column.values, pd.Categorical):
        raise DataError(f"{column.name!r} has the type {column.values.dtype}. Convert it to numbers, or {ask}")
    column.refuse_dates_and_mixtures(f"Convert it to numbers, or {ask}")
    column.refuse_numbers_as_text(f"Convert it to numbers, or {ask}")
    column.refuse_untidy_labels(ask)
    if column.is_text and len(column.values.categories) > _MOST_SINGLE_USE_LABELS:
        single = np.count_nonzero(np.bincount(column.values.codes[~column.missing]) == 1)
        if single > max(_MOST_SINGLE_USE_LABELS, len(column.missing) / 2):
            raise DataError(
                f"{column.name!r} has a different label in most rows ({listing(column.series(), 3)}), like an "
                f"identifier or a date. Leave it out, convert it to numbers, or {ask}"
            )
