"""`Fits`: the result of fitting one model to many groups, outcomes or data sets."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from os import PathLike
from typing import Any, Protocol

import numpy as np
import pandas as pd

from jaxglm.batch.mixed_prediction import predict_members
from jaxglm.batch.results import CROSSING, OK, SEPARATION, Results
from jaxglm.batch.shared import Shared
from jaxglm.core.families import Family
from jaxglm.design.absent import ABSENT
from jaxglm.design.partitions import is_partitioned, predict_lazily
from jaxglm.design.response import TooFewLevels
from jaxglm.errors import DataError, nearest
from jaxglm.model import html, storage
from jaxglm.model.estimate import estimate
from jaxglm.model.model import Model
from jaxglm.model.prediction import Kind, Query, check_kind
from jaxglm.model.result import Fit
from jaxglm.model.wald import wald_table
from jaxglm.runtime.threads import serial_blas


class Members(Protocol):
    """The rows of a batch."""

    def model(self, number: int) -> Model: ...
    def fitted_rows(self, offset: Any) -> tuple[Query, np.ndarray | None]:
        """With the member of each, unless every member has them all."""
        ...


@dataclass(frozen=True, repr=False, eq=False)
class Fits:
    """A row for each member, in order. What a member's rows cannot identify is NaN."""

    _shared: Shared
    _members: Members
    _keys: pd.Index
    _results: Results
    _nobs: np.ndarray
    #: Without the rows: the members that their coefficients do not describe in full. None where one could not be kept.
    _singles: Mapping[int, Fit | None] = field(default_factory=dict)

    @property
    def family(self) -> Family:
        return self._shared.options.family

    @property
    def coef(self) -> pd.DataFrame:
        return pd.DataFrame(self._results.coef, self.keys(), self._results.names.copy(), copy=True)

    @property
    def se(self) -> pd.DataFrame:
        return pd.DataFrame(
            np.sqrt(np.diagonal(self._results.cov, axis1=1, axis2=2)), self.keys(), self._results.names.copy()
        )

    @property
    def cov(self) -> pd.DataFrame:
        """The covariance matrices, one under another: `cov.loc[key]` is that of one member."""
        names = self._results.names
        return pd.DataFrame(self._results.cov.reshape(-1, len(names)), self._long_index(), names.copy(), copy=True)

    @property
    def loglik(self) -> pd.Series:
        return pd.Series(self._results.loglik, self.keys(), name="loglik", copy=True)

    @property
    def nobs(self) -> pd.Series:
        return pd.Series(self._nobs, self.keys(), name="nobs", copy=True)

    @property
    def status(self) -> pd.Series:
        """`"ok"`, `"separation"`, `"crossing"`, `"not_converged"` or `"too_few"`."""
        return self._results.status(self.keys())

    def tidy(self, level: float = 0.95, exponentiate: bool = False) -> pd.DataFrame:
        """As `Fit.tidy`, indexed by member and coefficient."""
        coef, df = self._results.coef, self._results.df.repeat(len(self._results.names))
        return wald_table(coef.ravel(), self.se.to_numpy().ravel(), df, self._long_index(), level, exponentiate)

    @serial_blas
    def predict(self, data: Any = None, kind: Kind = "response", *, offset: Any = None) -> Any:
        """As `Fit.predict`. A member that failed gives NaN.

        Groups predict each row of `data` by the model of its group. Outcomes give the columns of every outcome.
        A stack takes an array of (members, rows, columns), and gives rows indexed by member and row.
        """
        check_kind(self.family, kind)
        if is_partitioned(data):
            return predict_lazily(self._without_rows(), data, kind, offset)
        return predict_members(self, data, kind, offset)

    def save(self, path: str | PathLike[str]) -> None:
        """As `Fit.save`."""
        from jaxglm.batch.storage import stored_fits

        storage.write(path, "Fits", stored_fits(self))

    def keys(self) -> pd.Index:
        return self._keys.copy()

    def __len__(self) -> int:
        return len(self._keys)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._keys)

    def __getitem__(self, key: Any) -> Fit:
        """One member as a full `Fit`, which is fitted on demand. A member that failed raises the reason."""
        number = self._keys.get_loc(key) if key in self._keys else None
        if not isinstance(number, int | np.integer):
            raise KeyError(f"There is no member {key!r}. {nearest(key, self._keys[:1000])}")
        return self._fit(int(number))

    @serial_blas
    def _fit(self, number: int) -> Fit:
        if self._members is ABSENT:
            return self._kept(number)
        try:
            model = self._members.model(number)
        except TooFewLevels as error:
            raise DataError(f"The member {self._keys[number]!r} has no fit. {error}") from None
        options = model.options
        fit = Fit(model, estimate(model.problem, options))
        rtol, atol = np.finfo(model.problem.dtype).eps ** 0.5, options.tol or (1e-3 if options.penalty else 1e-6)
        if not np.isclose(fit.loglik, self._results.loglik[number], rtol, atol):
            raise DataError(f"The data of the member {self._keys[number]!r} have changed since it was fitted.")
        return fit

    def _kept(self, number: int) -> Fit:
        if not self._has_fit()[number] or (number in self._singles and self._singles[number] is None):
            raise DataError(
                f"The member {self._keys[number]!r} has no fit here, as its status is {self.status.iloc[number]}."
            )
        return self._singles.get(number) or self._shared.fit_of(self._results, number, self._nobs[number])

    def _without_rows(self) -> "Fits":
        if self._members is ABSENT:
            return self
        special = np.flatnonzero(self._has_fit() & ~self._shared.is_plain(self._results)).tolist()
        singles = {number: self._fit(number)._without_rows() for number in special}
        return replace(self, _shared=self._shared.without_rows(), _members=ABSENT, _singles=singles)

    def _has_fit(self) -> np.ndarray:
        return np.isin(self._results.codes, (OK, SEPARATION, CROSSING))

    def _long_index(self) -> pd.MultiIndex:
        keys, names = self._keys.repeat(len(self._results.names)), self._results.names
        levels = [keys.get_level_values(level) for level in range(keys.nlevels)]
        return pd.MultiIndex.from_arrays([*levels, np.tile(names, len(self))], names=[*keys.names, "term"])

    def _repr_html_(self) -> str:
        counts = ", ".join(f"{count:,} {status}" for status, count in self.status.value_counts().items())
        facts = html.facts({"Formula": self._shared.design.formula, "Members": counts})
        return html.panel(f"Fits: {self.family}", facts, html.table(pd.concat([self.coef, self.status], axis=1), 20))

    def __repr__(self) -> str:
        return f"<Fits: {self.family}; {len(self):,} members, {np.count_nonzero(self._results.codes != OK):,} not ok>"
