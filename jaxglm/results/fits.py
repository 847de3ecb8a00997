"""`Fits`: the result of fitting one model to many groups, outcomes or data sets."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.core.families import Family
from jaxglm.core.solution import Status
from jaxglm.engine.batch.fitted import FittedBatch
from jaxglm.engine.threads import serial_blas
from jaxglm.errors import nearest
from jaxglm.formula.partitions import is_partitioned, predict_lazily
from jaxglm.results import html
from jaxglm.results.batch_prediction import predict_members
from jaxglm.results.fit import Fit
from jaxglm.results.prediction import PredictionKind, check_kind
from jaxglm.results.wald import Adjustment, adjusted, wald_table


@dataclass(frozen=True, repr=False, eq=False)
class Fits:
    """Many fits of one model, with a row for each member in order. What a member's rows cannot identify is NaN.

    >>> import jaxglm as jg
    >>> fits = jg.fit_groups("admitted ~ sex", jg.datasets.admissions(), "bernoulli", by="department", weights="count")
    >>> len(fits), fits["A"].status
    (6, 'ok')
    """

    #: What jaxglm's own tools work on. It is no part of the stable interface.
    inner: FittedBatch

    @property
    def family(self) -> Family:
        """The family, with its link."""
        return self.inner.shared.options.family

    @property
    def coef(self) -> pd.DataFrame:
        """The coefficients, with a column for each."""
        return pd.DataFrame(self.inner.results.coef, self.keys(), self.inner.results.names.copy(), copy=True)

    @property
    def se(self) -> pd.DataFrame:
        """The standard errors, laid out as `coef`."""
        variances = np.diagonal(self.inner.results.cov, axis1=1, axis2=2)
        return pd.DataFrame(np.sqrt(variances), self.keys(), self.inner.results.names.copy())

    @property
    def cov(self) -> pd.DataFrame:
        """The covariance matrices, one under another: `cov.loc[key]` is that of one member."""
        names = self.inner.results.names
        return pd.DataFrame(self.inner.results.cov.reshape(-1, len(names)), self._long_index(), names.copy(), copy=True)

    @property
    def loglik(self) -> pd.Series:
        """Each member's log-likelihood, without any penalty."""
        return pd.Series(self.inner.results.loglik, self.keys(), name="loglik", copy=True)

    @property
    def nobs(self) -> pd.Series:
        """The sum of the frequency weights of each member's rows."""
        return pd.Series(self.inner.nobs, self.keys(), name="nobs", copy=True)

    @property
    def status(self) -> pd.Series:
        """`"ok"`, `"separation"`, `"crossing"`, `"not_converged"` or `"too_few"`."""
        return self.inner.results.labelled_status(self.keys())

    def tidy(self, level: float = 0.95, exponentiate: bool = False, adjust: Adjustment | None = None) -> pd.DataFrame:
        """Tabulate the coefficients as `Fit.tidy` does, indexed by member and coefficient.

        `adjust` takes each coefficient by itself, and adjusts its p-values for the number of members that have one.
        """
        results = self.inner.results
        df = results.df.repeat(len(results.names))
        table = wald_table(
            results.coef.ravel(), self.se.to_numpy().ravel(), df, self._long_index(), level, exponentiate
        )
        if adjust is not None:
            p_values = table["p_value"].to_numpy().reshape(results.coef.shape)
            table["p_adjusted"] = np.apply_along_axis(adjusted, 0, p_values, adjust).ravel()
        return table

    @serial_blas
    def predict(self, data: Any = None, kind: PredictionKind = "response", *, offset: Any = None) -> Any:
        """Predict as `Fit.predict` does. A member that failed gives NaN.

        Groups predict each row of `data` by the model of its group. Outcomes give the columns of every outcome.
        A stack takes an array of (members, rows, columns), and gives rows indexed by member and row.
        """
        check_kind(self.family, kind)
        if is_partitioned(data):
            return predict_lazily(Fits(self.inner.without_rows()), data, kind, offset)
        return predict_members(self.inner, data, kind, offset)

    def save(self, path: str | PathLike[str]) -> None:
        """Write a JSON file, without the fitted rows, for `jaxglm.load`. It replaces any file there at one stroke."""
        from jaxglm.io.files import save

        save(path, self.inner)

    def keys(self) -> pd.Index:
        """Return the members' keys: the groups, the names of the outcomes, or positions in the stack."""
        return self.inner.keys.copy()

    def __len__(self) -> int:
        return len(self.inner.keys)

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self.inner.keys)

    def __getitem__(self, key: Hashable) -> Fit:
        """Return one member as a full `Fit`, which is fitted on demand. A member that failed raises the reason."""
        keys = self.inner.keys
        number = keys.get_loc(key) if key in keys else None
        if not isinstance(number, int | np.integer):
            raise KeyError(f"There is no member {key!r}. {nearest(key, keys[:1000])}")
        return Fit(self.inner.member(int(number)))

    def _long_index(self) -> pd.MultiIndex:
        return self.inner.index_by(self.inner.names, "term")

    def _repr_html_(self) -> str:
        counts = ", ".join(f"{count:,} {status}" for status, count in self.status.value_counts().items())
        facts = html.facts({"Formula": self.inner.shared.design.formula, "Members": counts})
        return html.panel(f"Fits: {self.family}", facts, html.table(pd.concat([self.coef, self.status], axis=1), 20))

    def __repr__(self) -> str:
        n_failed = np.count_nonzero(self.inner.results.status != Status.OK)
        return f"<Fits: {self.family}; {len(self):,} members, {n_failed:,} not ok>"
