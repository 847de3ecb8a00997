"""The options that every way of fitting shares."""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal, TypedDict

import numpy as np
import pandas as pd

from jaxglm.core import newton
from jaxglm.core.families import Family
from jaxglm.design.design import RowOptions
from jaxglm.errors import DataError, check_choice, listing, nearest
from jaxglm.runtime.placement import DeviceSpec


class FitKeywords(TypedDict, total=False):
    weights: Any
    offset: Any
    levels: Sequence[Any] | None
    reference: Any
    missing: Literal["drop", "raise"]
    start: Any
    max_iter: int
    tol: float | None
    dtype: Any
    devices: DeviceSpec


@dataclass(frozen=True)
class Options:
    weights: Any = None
    offset: Any = None
    levels: Sequence[Any] | None = None
    reference: Any = None
    missing: str = "drop"
    start: Any = None
    max_iter: int = newton.MAX_ITER
    tol: float | None = None
    dtype: Any = "float64"
    devices: DeviceSpec = None

    @classmethod
    def read(cls, keywords: Mapping[str, Any], family: Family) -> "Options":
        known = [field.name for field in fields(cls)]
        for name in keywords.keys() - known:
            raise DataError(f"There is no option {name!r}. {nearest(name, known)}")
        options = cls(**keywords)
        check_choice("missing", options.missing, ("drop", "raise"))
        check_count("max_iter", options.max_iter)
        if options.tol is not None and not (isinstance(options.tol, numbers.Real) and 0 < options.tol <= 1):
            raise DataError(f"tol={options.tol!r} should be a positive fraction of a standard error, such as 1e-6.")
        if options.offset is not None and family.slopes_per_level:
            raise DataError(f"The {family.title} family takes no offset, as it has a predictor for each level.")
        return options

    @classmethod
    def read_for_batch(cls, keywords: Mapping[str, Any], family: Family) -> "Options":
        options = cls.read(keywords, family)
        if options.start is not None:
            raise DataError("A batch takes no start: each member starts from its own rows.")
        return options

    @property
    def for_members(self) -> "Options":
        """What is left to apply once the rows and levels are settled."""
        return Options(max_iter=self.max_iter, tol=self.tol, dtype=self.dtype, devices=self.devices)

    @property
    def for_rows(self) -> RowOptions:
        return RowOptions(self.weights, self.offset, self.missing, self.levels is not None)

    def starting_values(self, names: list[str], needed: np.ndarray) -> np.ndarray | None:
        """`start` in the order of `names`. Values that are not `needed` become zero."""
        start = self.start
        if start is None:
            return None
        if isinstance(start, Mapping | pd.Series):
            if set(start.keys()) != set(names):
                raise DataError(f"start and the coefficients differ in {listing(set(start.keys()) ^ set(names))}.")
            start = [start[name] for name in names]
        values = np.asarray(start)
        if values.shape != (len(names),) or values.dtype.kind not in "iuf" or not np.isfinite(values[needed]).all():
            raise DataError(f"start must hold a finite number for each of {len(names)} coefficients: {listing(names)}.")
        return np.where(needed, values, 0.0)


def check_count(name: str, value: Any) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or value < 1:
        raise DataError(f"{name}={value!r} should be a positive whole number.")


def check_level(level: float) -> None:
    if not isinstance(level, numbers.Real) or not 0 < level < 1:
        raise DataError(f"level={level!r} should lie between 0 and 1, such as 0.95.")
