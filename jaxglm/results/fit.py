"""`Fit`: the result of fitting one model."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.core.families import Family
from jaxglm.core.penalties import ElasticNet, Firth
from jaxglm.core.solution import Status
from jaxglm.engine.fitted import FittedModel
from jaxglm.errors import DataError, warn
from jaxglm.formula.partitions import is_partitioned, predict_lazily
from jaxglm.results.prediction import PredictionKind, predict
from jaxglm.results.summary import Summary, summarise, summary_html
from jaxglm.results.wald import Adjustment, wald_table


@lru_cache(16)
def _index_of(names: tuple[str, ...]) -> pd.Index:
    """Pandas takes a tenth of a small fit's time to make an index of text."""
    return pd.Index(list(names))


@dataclass(frozen=True, repr=False, eq=False)
class Fit:
    """A fitted model, as `fit` and `fit_arrays` return it. It is immutable: each attribute gives a fresh copy.

    >>> import jaxglm as jg
    >>> fit = jg.fit("impairment ~ ses + life", jg.datasets.mental(), "cumulative")
    >>> fit.slopes.round(2).to_dict(), fit.status
    ({'ses': -1.11, 'life': 0.32}, 'ok')
    """

    #: What jaxglm's own tools work on. It is no part of the stable interface.
    inner: FittedModel

    @cached_property
    def _names(self) -> pd.Index:
        return _index_of(tuple(self.inner.model.names))

    @property
    def coef(self) -> pd.Series:
        """Intercepts or thresholds, then slopes. Aliased ones are NaN, and diverging ones are not finite."""
        return pd.Series(self.inner.coef, self._names.copy(), name="estimate", copy=True)

    @property
    def slopes(self) -> pd.Series:
        """`coef` without the intercepts or thresholds."""
        return self.coef.loc[self.inner.model.structure.columns >= 0]

    @property
    def thresholds(self) -> pd.Series:
        """The thresholds of an ordinal model at every split, whatever their structure."""
        model, size = self.inner.model, self.inner.model.form.n_intercepts
        if not self.family.ordinal:
            raise DataError(f"The {self.family.title} family has no thresholds.")
        values = self.inner.coef[model.structure.columns < 0]
        if model.options.thresholds != "flexible" and model.spec.constraints is not None:
            values = model.spec.constraints.matrix[:size, : len(values)] @ values
        return pd.Series(values, self.family.intercept_names(model.response.model_levels), name="threshold")

    @property
    def se(self) -> pd.Series:
        """Standard errors. They are NaN under `ElasticNet`, and for a coefficient that rests on a single cluster."""
        errors = np.nan if isinstance(self.penalty, ElasticNet) else np.sqrt(np.diag(self._explained_cov()).clip(0))
        return pd.Series(errors, self._names.copy(), name="std_error")

    @property
    def cov(self) -> pd.DataFrame:
        """The covariance that the options asked for; by default the inverse of the observed information."""
        return pd.DataFrame(self._explained_cov(), self._names.copy(), self._names.copy(), copy=True)

    def _explained_cov(self) -> np.ndarray:
        if reason := self.inner.degeneracy:
            warn(reason)
        return self.inner.cov

    @property
    def family(self) -> Family:
        """The family, with its link."""
        return self.inner.model.form.family

    @property
    def formula(self) -> str | None:
        """The formula as it was given, or None for a model from `fit_arrays`."""
        return self.inner.model.design.formula

    @property
    def levels(self) -> list[Hashable]:
        """The response's levels, in order."""
        return list(self.inner.model.response.levels)

    @property
    def terms(self) -> list[str]:
        """The formula's terms, without the intercept."""
        return list(self.inner.model.design.terms)

    @property
    def nonparallel(self) -> list[str]:
        """The terms whose slopes differ between the splits."""
        roles = zip(self.inner.model.design.regressors, self.inner.model.structure.roles, strict=True)
        return list(dict.fromkeys(regressor.term for regressor, role in roles if role.per_split))

    @property
    def penalty(self) -> Firth | ElasticNet | None:
        """The penalty, if there is one."""
        return self.inner.model.options.penalty

    @property
    def aliased(self) -> list[str]:
        """The coefficients whose columns repeat earlier ones."""
        return list(self.inner.model.aliased)

    @property
    def path(self) -> pd.DataFrame | None:
        """If `step` chose this model, a row for each of its moves."""
        return None if self.inner.path is None else self.inner.path.copy()

    @property
    def status(self) -> str:
        """`"ok"`, `"separation"`, `"crossing"` or `"boundary"`."""
        return self.inner.status.label

    @property
    def converged(self) -> bool:
        """Whether the status is `"ok"`."""
        return self.inner.status == Status.OK

    @property
    def nobs(self) -> np.float64:
        """The sum of the frequency weights of the rows used."""
        return self.inner.model.nobs

    @property
    def n_dropped(self) -> int | None:
        """The number of rows left out for missing values."""
        return self.inner.model.totals.n_dropped

    @property
    def n_params(self) -> int:
        """The number of coefficients that are not aliased."""
        return self.inner.model.n_params

    @property
    def df_resid(self) -> np.float64:
        """The residual degrees of freedom: `nobs` less `n_params`."""
        return self.nobs - self.n_params

    @property
    def df_test(self) -> float:
        """The degrees of freedom of t and F in tests and intervals.

        They are the number of clusters less one; without clusters the residual ones if the family has a
        dispersion, and otherwise infinite, which gives z and chi-squared.
        """
        return self.inner.model.df_test

    @property
    def dispersion(self) -> np.float64:
        """Pearson's estimate, which for `Gaussian` is the residual variance; or 1 if the family has no dispersion."""
        return np.float64(self.inner.statistics.dispersion)

    @property
    def loglik(self) -> np.float64:
        """The log-likelihood without any penalty.

        It is summed over individuals, so a table of counts adds no multinomial coefficient.
        """
        return np.float64(self.inner.statistics.loglik)

    @property
    def deviance(self) -> np.float64:
        """The deviance: as R's for a numeric family with one predictor, and otherwise minus twice `loglik`.

        For counts with an estimated size or extra zeros it is measured from the saturated model without those, so
        that it can be compared with that family's deviance.
        """
        return 0 - 2 * np.float64(self.inner.estimate.loglik)

    @property
    def null_deviance(self) -> np.float64:
        """The deviance of the model with only its intercepts, if it has any, and its offset."""
        return np.float64(self.inner.statistics.null_deviance)

    @property
    def aic(self) -> np.float64:
        """Akaike's information criterion. It has no meaning, and is NaN, under `ElasticNet` or sampling weights."""
        return self.inner.criterion(2)

    @property
    def bic(self) -> np.float64:
        """The Bayesian information criterion. It is NaN where `aic` is."""
        return self.inner.criterion(np.log(self.nobs))

    def tidy(self, level: float = 0.95, exponentiate: bool = False, adjust: Adjustment | None = None) -> pd.DataFrame:
        """Tabulate the coefficients with their Wald tests and intervals, from t on `df_test` degrees of freedom.

        Args:
            level: The confidence level.
            exponentiate: Turn the estimate and the limits into odds ratios (for the logit link). The standard error
                and the test stay on the link scale, as in R's broom.
            adjust: `"holm"` or `"bh"` adds `p_adjusted`: Holm's p-values, which bound the chance of any false
                rejection in the table, or Benjamini and Hochberg's, which bound the false discovery rate.

        Returns:
            A row for each coefficient: `estimate`, `std_error`, `statistic`, `p_value`, `conf_low` and `conf_high`.
        """
        return wald_table(
            self.inner.coef, self.se.to_numpy(), self.df_test, self._names.copy(), level, exponentiate, adjust
        )

    def summary(self) -> Summary:
        """Describe the model, its coefficients and how well it fits, as text."""
        return summarise(self.inner)

    def predict(self, data: Any = None, kind: PredictionKind = "response", *, offset: Any = None) -> Any:
        """Predict for each row of `data`, by default the fitted table. A row with a missing value gets NaN.

        Args:
            data: A table, or for a model from `fit_arrays` a matrix. A Dask DataFrame gives a lazy result.
            kind: `"probs"`: a column for each level. `"response"`: for `Bernoulli` a Series of the event's
                probability, for a numeric family one of the mean, and otherwise `"probs"`. `"class"`: the most
                probable level. `"cumulative"`: P(Y <= level). `"link"`: the right side of the model's equation,
                with a column for each split, level or predictor where there are several.
            offset: The offset of the new rows. It is needed when the model's offset was not a column name.

        Returns:
            A Series or a DataFrame with the index of `data`.
        """
        if is_partitioned(data):
            return predict_lazily(Fit(self.inner.without_rows()), data, kind, offset)
        return predict(self.inner, data, kind, offset)

    def save(self, path: str | PathLike[str]) -> None:
        """Write a JSON file, without the fitted rows, for `jaxglm.load`. It replaces any file there at one stroke."""
        from jaxglm.io.files import save

        save(path, self.inner)

    def _repr_html_(self) -> str:
        return summary_html(self.inner)

    def __repr__(self) -> str:
        model = self.formula or f"{len(self.terms)} columns"
        model = model if len(model) <= 80 else f"{model[:77]}..."
        aic = "" if np.isnan(self.aic) else f", AIC {self.aic:.2f}"
        return f"<Fit {model}: {self.family}; {self.nobs:,.10g} observations{aic}, {self.status}>"
