"""`Fit`: the result of fitting one model."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from jaxglm.core.covariance import covariance, dispersion_of
from jaxglm.core.families import Family
from jaxglm.core.newton import MAX_ITER, inverse_among
from jaxglm.core.penalties import ElasticNet, Firth
from jaxglm.design.limits import fits_in_memory
from jaxglm.errors import DataError
from jaxglm.model import prediction
from jaxglm.model.estimate import Estimate
from jaxglm.model.model import Model
from jaxglm.model.options import check_level
from jaxglm.model.predicted import count_crossing
from jaxglm.model.summary import Summary, summarise
from jaxglm.runtime.threads import serial_blas

# Forming and inverting a Hessian holds about this many matrices of its size.
_COPIES_OF_COV = 10


@dataclass(frozen=True, repr=False, eq=False)
class Fit:
    """A fitted model. It is immutable: each attribute gives a fresh copy."""

    _model: Model
    _estimate: Estimate
    _path: pd.DataFrame | None = None

    @cached_property
    def _coef(self) -> np.ndarray:
        model = self._model
        return np.where(model.identified, self._estimate.coefficients(model.basis)[model.reported], np.nan)

    @cached_property
    @serial_blas
    def _internal_cov(self) -> np.ndarray:
        """Of the standardised parameters, and of the chosen kind."""
        found, kind = self._estimate, self._model.options.cov
        problem, size = found.problem, len(found.params)
        if found.cov is None and not fits_in_memory(_COPIES_OF_COV * 8 * size**2):
            raise DataError(
                f"The covariance of {size:,} parameters is too large for this machine's memory. "
                "coef and predict work without it."
            )
        # Which levels such a row might have had is not settled by the limit of the one that it has.
        unsettled = (
            found.limit is not None and kind == "expected" and problem.layout.per_split and not problem.layout.canonical
        )
        if problem.shrinkage is not None or unsettled:
            return np.full((size, size), np.nan)
        bread = (
            found.cov
            if found.cov is not None
            else inverse_among(problem.derivatives(found.params).information, problem.free)
        )
        with np.errstate(all="ignore"):
            return covariance(kind, problem, found.params, bread, self.dispersion)

    @cached_property
    def _cov(self) -> np.ndarray:
        model, finite = self._model, np.isfinite(self._coef)
        cov = model.basis.cov_to_user(model.problem, self._internal_cov)[model.reported][:, model.reported]
        return np.where(np.outer(finite, finite), cov, np.nan)

    @cached_property
    def _n_crossing(self) -> int:
        return count_crossing(self._model, self._estimate) if self._model.layout.may_cross else 0

    @cached_property
    def _names(self) -> pd.Index:
        return pd.Index(self._model.names)

    @property
    def _df(self) -> float:
        """Of the t distribution that Wald statistics follow; infinite for the normal one."""
        return float(self.df_resid) if self.family.has_dispersion else np.inf

    @property
    def coef(self) -> pd.Series:
        """Intercepts or thresholds, then slopes. Aliased ones are NaN, and diverging ones are not finite."""
        return pd.Series(self._coef, self._names.copy(), name="estimate", copy=True)

    @property
    def se(self) -> pd.Series:
        """Standard errors. They are NaN under `ElasticNet`."""
        errors = np.nan if isinstance(self.penalty, ElasticNet) else np.sqrt(np.diag(self._cov).clip(0))
        return pd.Series(errors, self._names.copy(), name="std_error")

    @property
    def cov(self) -> pd.DataFrame:
        """The covariance that the options asked for; by default the inverse of the observed information."""
        return pd.DataFrame(self._cov, self._names.copy(), self._names.copy(), copy=True)

    @property
    def penalty(self) -> Firth | ElasticNet | None:
        return self._model.options.penalty

    @property
    def path(self) -> pd.DataFrame | None:
        """If `step` chose this model: a row for each of its moves."""
        return None if self._path is None else self._path.copy()

    @property
    def family(self) -> Family:
        return self._model.layout.family

    @property
    def formula(self) -> str | None:
        return self._model.design.formula

    @property
    def levels(self) -> list[Any]:
        """The response's levels, in order."""
        return list(self._model.response.levels)

    @property
    def terms(self) -> list[str]:
        """The formula's terms, without the intercept."""
        return list(self._model.design.terms)

    @property
    def aliased(self) -> list[str]:
        """The coefficients whose columns repeat earlier ones."""
        return list(self._model.aliased)

    @property
    def status(self) -> str:
        """`"ok"`, `"separation"` or `"crossing"`."""
        return "crossing" if self._n_crossing else "ok" if self._estimate.limit is None else "separation"

    @property
    def converged(self) -> bool:
        return self.status == "ok"

    @property
    def nobs(self) -> np.float64:
        """The sum of the frequency weights of the rows used."""
        return self._model.nobs

    @property
    def n_dropped(self) -> int:
        """The number of rows left out for missing values."""
        return int(np.count_nonzero(self._model.design.selection.dropped))

    @property
    def n_params(self) -> int:
        """The number of coefficients that are not aliased."""
        return int(self._model.problem.free.sum())

    @property
    def df_resid(self) -> np.float64:
        return self.nobs - self.n_params

    @property
    def dispersion(self) -> np.float64:
        """The residual variance of a `Gaussian` fit, and otherwise 1."""
        per_unit_weight = self.nobs / self._model.problem.total_weight
        return np.float64(dispersion_of(self.family, per_unit_weight * self._estimate.loglik, self.df_resid))

    @cached_property
    def loglik(self) -> np.float64:
        """Without any penalty. It is summed over individuals, so a table of counts adds no multinomial coefficient."""
        with np.errstate(divide="ignore"):
            return np.float64(self._model.problem.full_loglik(self._estimate.loglik))

    @property
    def deviance(self) -> np.float64:
        """As R's for `Gaussian` and `Poisson`, and otherwise minus twice `loglik`."""
        return 0 - 2 * np.float64(self._estimate.loglik)

    @cached_property
    def null_deviance(self) -> np.float64:
        """The deviance of the model with only its intercepts, if it has any, and its offset."""
        model, problem = self._model, self._model.problem
        if problem.offset is None and model.design.intercept and self.levels and model.options.thresholds == "flexible":
            return np.float64(-2 * problem.counts @ np.log(problem.counts / problem.total_weight))
        null = replace(problem.pinning(model.structure.column_of >= 0), firth=None, shrinkage=None)
        with np.errstate(all="ignore"):
            found = null.maximise(null.start(), null.default_tolerance(), MAX_ITER)
        return np.float64(-2 * found.loglik if found.converged else np.nan)

    @property
    def aic(self) -> np.float64:
        """NaN under `ElasticNet` and with sampling weights, where it has no meaning. So is `bic`."""
        return self._criterion(2)

    @property
    def bic(self) -> np.float64:
        return self._criterion(np.log(self.nobs))

    def _criterion(self, cost: Any) -> np.float64:
        if isinstance(self.penalty, ElasticNet) or self._model.problem.sampling is not None:
            return np.float64(np.nan)
        return cost * (self.n_params + self.family.has_dispersion) - 2 * self.loglik

    def tidy(self, level: float = 0.95, exponentiate: bool = False) -> pd.DataFrame:
        """A row for each coefficient, with its Wald test and interval: t for `Gaussian`, and otherwise z.

        `exponentiate` turns the estimate and the limits into odds ratios (for the logit link). The
        standard error and the test stay on the link scale, as in R's broom.
        """
        return wald_table(self._coef, self.se.to_numpy(), self._df, self._names.copy(), level, exponentiate)

    def summary(self) -> Summary:
        """The model, its coefficients and its fit statistics, as text."""
        return summarise(self, self._model)

    def predict(
        self,
        data: Any = None,
        kind: prediction.Kind = "response",
        *,
        offset: Any = None,
    ) -> Any:
        """Predict for each row of `data`, by default the fitted table. A row with a missing value gets NaN.

        Args:
            data: A table, or for a model from `fit_arrays` a matrix.
            kind: `"probs"`: a column for each level. `"response"`: for `Bernoulli` a Series of the event's
                probability, for a numeric family one of the mean, and otherwise `"probs"`. `"class"`: the most
                probable level. `"cumulative"`: P(Y <= level). `"link"`: the right side of the model's equation,
                with a column for each split, level or predictor where there are several.
            offset: The offset of the new rows. It is needed when the model's offset was not a column name.
        """
        return prediction.predict(self._model, self._estimate, data, kind, offset)

    def __repr__(self) -> str:
        model = self.formula or f"{len(self.terms)} columns"
        return f"<Fit {model}: {self.family}; {self.nobs:,.10g} observations, AIC {self.aic:.2f}, {self.status}>"


def critical_value(level: float, df: Any) -> Any:
    check_level(level)
    return special.ndtri(0.5 + level / 2) if np.isinf(df).all() else special.stdtrit(df, 0.5 + level / 2)


def wald_table(
    estimate: np.ndarray, se: np.ndarray, df: Any, index: pd.Index, level: float, exponentiate: bool
) -> pd.DataFrame:
    margin = critical_value(level, df) * se
    shown = np.exp if exponentiate else np.array
    with np.errstate(all="ignore"):
        columns = {
            "estimate": shown(estimate),
            "std_error": se,
            "statistic": estimate / se,
            "p_value": 2 * special.stdtr(df, -np.abs(estimate / se)),
            "conf_low": shown(estimate - margin),
            "conf_high": shown(estimate + margin),
        }
    return pd.DataFrame(columns, index)
