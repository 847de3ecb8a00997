"""One column of user data, in one of a few plain representations."""

import datetime
import numbers
import re
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.errors import DataError, listing, plain_spelling

_REAL = {"floating", "mixed-integer-float", "decimal", "empty"}
_SCIENTIFIC_OR_DECORATED = r"[-+\u2212(~]?\s*[$€£¥]?\s*[-+]?[.,]?\d[\d.,'\s]*(e[-+]?\d+)?\s*[%$€£¥]?\)?"
_NUMBER_AS_TEXT = re.compile(_SCIENTIFIC_OR_DECORATED, re.IGNORECASE)
_BAND = re.compile(r"[<>≤≥]=?\s*\S?\d.*|.*\d\s*(\+|or \w+|and \w+)|\S?\d[\d.,]*\s*([-\u2013]|to)\s*\S?\d[\d.,]*")
_DATE_AS_TEXT = re.compile(r"(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3\d{4}|\d\d?/\d\d?/\d\d)([ T]\d\d?:.*)?")
_TIMES = (datetime.date, datetime.time, datetime.timedelta, pd.Period, np.datetime64, np.timedelta64)
# Beside a band such as "5+", up to this many whole numbers are bands too. More are a measurement with a top-code.
_MOST_NUMBERS_AMONG_BANDS = 12


@dataclass(frozen=True)
class Column:
    """The values of one variable, with a mask of the missing ones. Where `missing`, the value means nothing.

    `values` is a float64, (u)int64 or bool array, a `pd.Categorical` for labels, or a pandas array of times. Numbers
    may share memory with the user's data.
    """

    name: str
    values: Any
    missing: np.ndarray
    declared: bool = False  # the user made it a Categorical, so its labels and their order are meant

    @classmethod
    def read(cls, name: str, values: Any) -> "Column":
        if isinstance(values, np.ma.MaskedArray):
            values = pd.Series(values)
        if isinstance(getattr(values, "dtype", None), np.dtype) and values.dtype.kind in "biuf":
            values = values.to_numpy() if isinstance(values, pd.Series) else np.asarray(values)
            if values.dtype.kind == "f":
                return cls(name, values.astype(np.float64, copy=False), np.isnan(values))
            dtype = (
                bool if values.dtype.kind == "b" else _integer_type(values) if values.dtype == np.uint64 else np.int64
            )
            return cls(name, values.astype(dtype, copy=False), np.zeros(len(values), bool))
        series = pd.Series(values)
        if isinstance(series.dtype, pd.ArrowDtype) and hasattr(series.dtype.pyarrow_dtype, "ordered"):
            # The order of an unordered dictionary's labels is an accident of the file.
            labels = series.array.__arrow_array__().to_pandas()  # pyright: ignore[reportAttributeAccessIssue]
            series = labels if labels.cat.ordered else labels.astype(object)
        if isinstance(series.dtype, pd.CategoricalDtype):
            return cls(name, series.array.copy(), series.isna().to_numpy(), declared=True)
        kind = pd.api.types.infer_dtype(series, skipna=True)
        if kind in _REAL:
            return cls.read(name, series.where(series.notna()).astype("Float64").to_numpy(float, na_value=np.nan))
        if kind in ("integer", "boolean"):
            missing = series.isna().to_numpy()
            present = series[~missing]
            filled = np.zeros(len(series), bool if kind == "boolean" else _integer_type(present))
            filled[~missing] = np.asarray(present, filled.dtype)
            return cls(name, np.where(missing, np.nan, filled) if filled.dtype == float else filled, missing)
        if series.dtype.kind in "mMc":
            return cls(name, series.array.copy(), series.isna().to_numpy())
        try:
            labels = _sorted_labels(series)
        except TypeError as error:
            raise DataError(f"{name!r} holds {series.iloc[0]!r}; each cell must be one number or label.") from error
        return cls(name, labels, labels.codes < 0)

    @property
    def is_number(self) -> bool:
        return isinstance(self.values, np.ndarray)

    @property
    def is_text(self) -> bool:
        return isinstance(self.values, pd.Categorical) and not self.declared

    def take(self, rows: np.ndarray | None) -> "Column":
        return self if rows is None else replace(self, values=self.values[rows], missing=self.missing[rows])

    def copy(self) -> "Column":
        return replace(self, values=self.values.copy())

    def series(self) -> pd.Series:
        """Return the values as the user would see them in pandas."""
        series = pd.Series(np.asarray(self.values) if self.is_text else self.values, copy=True)
        if self.is_number and self.values.dtype != float and self.missing.any():
            return series.convert_dtypes().mask(self.missing)
        return series

    def exceeds_floats(self) -> bool:
        """Tell whether it holds integers, such as 64-bit identifiers, that floats cannot tell apart."""
        is_integer = self.is_number and self.values.dtype.kind in "iu"
        return is_integer and max(int(self.values.max(initial=0)), -int(self.values.min(initial=0))) > 2**53

    def labels(self) -> tuple[np.ndarray, list[Hashable]]:
        """Return a code for each row, -1 where missing, and the labels in order. Some labels may have no rows."""
        if isinstance(self.values, pd.Categorical):
            return self.values.codes, self.values.categories.tolist()
        if self.is_number and len(self.values) and not self.missing.any():
            # Small whole numbers need no hashing.
            low, high = self.values.min().item(), self.values.max().item()
            narrow = high - low < min(100 + len(self.values) // 50, 2**15) and abs(low) < 1e9
            if narrow and (self.values.dtype != float or _is_whole(self.values)):
                codes = (self.values - low if low else self.values).astype(np.int16)
                return codes, [type(low)(low + step) for step in range(int(high - low) + 1)]
        codes = np.full(len(self.missing), -1)
        codes[~self.missing], labels = pd.factorize(self.values[~self.missing], sort=True)
        return codes, labels.tolist()

    def numbers(self, remedy: str = "Convert it to numbers.") -> np.ndarray:
        """Return float64 values, with NaN where missing. Labels and infinities are refused."""
        if not self.is_number:
            self.refuse_numbers_as_text(remedy)
            shown = listing(self.series().dropna().drop_duplicates(), 3)
            raise DataError(f"{self.name!r} must hold numbers, but it holds {shown}. {remedy}")
        values = self.values.astype(np.float64, copy=False)
        if np.isinf(values).any():
            raise DataError(
                f"{self.name!r} is infinite in {np.isinf(values).sum()} of {len(values)} rows. "
                "Correct those values, or set them to NaN to leave the rows out."
            )
        return np.where(self.missing, np.nan, values) if self.values.dtype != float else values

    def refuse_numbers_as_text(self, remedy: str) -> None:
        if not self.is_text:
            return
        labels, counts = self._used_labels()
        numeric = np.array([_NUMBER_AS_TEXT.fullmatch(str(label).strip()) is not None for label in labels], bool)
        if not numeric.any() or (2 * numeric.sum() < len(labels) and 2 * counts[numeric].sum() < counts.sum()):
            return
        whole = sum(str(label).strip().isdecimal() for label in labels)
        if whole == numeric.sum() <= _MOST_NUMBERS_AMONG_BANDS and any(_BAND.fullmatch(str(one)) for one in labels):
            return
        unreadable = np.asarray(pd.isna(pd.to_numeric(pd.Series(labels, dtype=object), errors="coerce")))
        # Words are the likelier culprits, then numbers in a form that pandas does not read.
        suspects = next(mask for mask in (~numeric, unreadable, numeric) if mask.any())
        cells = [label for label, suspect in zip(labels, suspects, strict=True) if suspect]
        raise DataError(
            f"{self.name!r} looks like numbers but holds text, such as {listing(cells, 3)}. {remedy} "
            "pandas.read_csv has the options na_values, decimal and thousands."
        )

    def refuse_dates_and_mixtures(self, remedy: str) -> None:
        """Refuse labels that are dates, or numbers mixed with text, as `read_stata` makes of a top-code."""
        labels = self._used_labels()[0]
        are_times = any(isinstance(label, _TIMES) for label in labels)
        if self.is_text and (are_times or all(_DATE_AS_TEXT.fullmatch(str(label)) for label in labels)):
            raise DataError(f"{self.name!r} holds dates or times, such as {listing(labels, 2)}. {remedy}")
        words = [label for label in labels if isinstance(label, str)]
        if self.declared and words and any(isinstance(label, numbers.Real) for label in labels):
            raise DataError(f"{self.name!r} mixes numbers with text, such as {listing(words, 3)}. {remedy}")

    def refuse_untidy_labels(self, remedy: str) -> None:
        """Blank labels, and labels that differ only in case, outer spaces or Unicode form, are probably mistakes."""
        if not self.is_text:
            return
        spellings: dict[str, list[Hashable]] = {}
        for label in self._used_labels()[0]:
            spellings.setdefault(plain_spelling(label), []).append(label)
        if "" in spellings:
            raise DataError(f"{self.name!r} has the blank label {listing(spellings[''])}. Make it NaN, or {remedy}")
        for labels in spellings.values():
            if len(labels) > 1:
                raise DataError(
                    f"{self.name!r} has labels that differ only in case, spaces or Unicode form: "
                    f"{', '.join(map(ascii, labels))}. "
                    f"Give them one spelling, or {remedy}"
                )

    def _used_labels(self) -> tuple[list[Hashable], np.ndarray]:
        codes, labels = self.labels()
        counts = np.bincount(codes[~self.missing], minlength=len(labels))
        return [label for label, count in zip(labels, counts, strict=True) if count], counts[counts > 0]


def any_missing(columns: Iterable[Column], already: np.ndarray) -> np.ndarray:
    """Mark the rows that are missing in any of the columns, or `already` marked."""
    return reduce(np.logical_or, (column.missing for column in columns), already)


def plain_label(label: Hashable) -> Hashable:
    """Turn 1.0 into 1, as one missing value is enough to turn a column of integers into floats."""
    return int(label) if isinstance(label, float) and label.is_integer() else label


def positions_among(labels: Sequence[Hashable], levels: Sequence[Hashable]) -> np.ndarray:
    """Find each label among `levels`, with -1 if it is absent. The number 2 also matches the text "2"."""
    by_value = {level: position for position, level in enumerate(levels)}
    by_text = {str(plain_label(level)): position for position, level in enumerate(levels)}
    return np.array([by_value.get(label, by_text.get(str(plain_label(label)), -1)) for label in labels], np.int32)


def _integer_type(values: np.ndarray | pd.Series) -> type:
    """Choose a type that holds these integers. It is a float only if no integer type does."""
    low, high = (int(values.min()), int(values.max())) if len(values) else (0, 0)
    return np.int64 if low >= -(2**63) and high < 2**63 else np.uint64 if low >= 0 and high < 2**64 else np.float64


def _is_whole(values: np.ndarray) -> bool:
    return bool((values == np.rint(values)).all())


def _sorted_labels(series: pd.Series) -> pd.Categorical:
    codes, labels = pd.factorize(series, sort=True)
    return pd.Categorical.from_codes(codes, labels, validate=False)  # pyright: ignore[reportArgumentType]
