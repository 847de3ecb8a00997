"""`Fit`: the result of fitting one model."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from jaxglm.core import newton
from jaxglm.core.families import Family
from jaxglm.errors import ConvergenceError, DataError
from jaxglm.model import prediction
from jaxglm.model.estimate import Estimate
from jaxglm.model.model import Model
from jaxglm.model.options import check_level
from jaxglm.model.summary import Summary, summarise


@dataclass(frozen=True, repr=False, eq=False)
class Fit:
    """A fitted model. It is immutable: each attribute gives a fresh copy."""

    _model: Model
    _estimate: Estimate

    @cached_property
    def _reported(self) -> tuple[np.ndarray, np.ndarray]:
        coef, cov = self._estimate.on_user_scale(self._model.layout, self._model.basis)
        coef[~self._model.problem.free] = np.nan
        if self._model.withheld is not None:
            coef[self._model.withheld] = np.nan
        finite, part = np.isfinite(coef), self._model.reported
        return coef[part], np.where(np.outer(finite, finite), cov, np.nan)[part, part]

    @cached_property
    def _names(self) -> pd.Index:
        return pd.Index(self._model.names)

    @property
    def coef(self) -> pd.Series:
        """Intercepts or thresholds, then slopes. Aliased ones are NaN, and diverging ones are not finite."""
        return pd.Series(self._reported[0], self._names.copy(), name="estimate", copy=True)

    @property
    def se(self) -> pd.Series:
        """Standard errors, from the observed information."""
        return pd.Series(np.sqrt(np.diag(self._reported[1])), self._names.copy(), name="std_error")

    @property
    def cov(self) -> pd.DataFrame:
        """The inverse of the observed information."""
        return pd.DataFrame(self._reported[1], self._names.copy(), self._names.copy(), copy=True)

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
        """`"ok"` or `"separation"`."""
        return "ok" if self._estimate.limit is None else "separation"

    @property
    def converged(self) -> bool:
        return self.status == "ok"

    @property
    def nobs(self) -> np.float64:
        """The sum of the weights of the rows used."""
        return self._model.problem.total_weight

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
    def loglik(self) -> np.float64:
        """Summed over individuals, so a table of counts adds no multinomial coefficient."""
        return np.float64(self._estimate.loglik)

    @property
    def deviance(self) -> np.float64:
        """Minus twice `loglik`."""
        return 0 - 2 * self.loglik

    @cached_property
    def null_deviance(self) -> np.float64:
        """The deviance of the model with only its intercepts, if it has any, and its offset."""
        problem = self._model.problem
        if problem.offset is None and self._model.design.intercept:
            return np.float64(-2 * problem.counts @ np.log(problem.counts / problem.total_weight))
        null = replace(problem, free=problem.free & (np.arange(len(problem.free)) < problem.layout.n_intercepts))
        tol = newton.default_tolerance(null.total_weight, null.dtype)
        with np.errstate(all="ignore"):
            found = newton.maximise(null.derivatives, null.start(), null.free, tol, newton.MAX_ITER)
        if not found.converged:
            raise ConvergenceError("The model with only intercepts and the offset did not converge. Check the offset.")
        return np.float64(-2 * found.loglik)

    @property
    def aic(self) -> np.float64:
        return self.deviance + 2 * self.n_params

    @property
    def bic(self) -> np.float64:
        return self.deviance + np.log(self.nobs) * self.n_params

    def tidy(self, level: float = 0.95, exponentiate: bool = False) -> pd.DataFrame:
        """A row for each coefficient, with its Wald z test and interval.

        `exponentiate` turns the estimate and the limits into odds ratios (for the logit link). The
        standard error and the test stay on the link scale, as in R's broom.
        """
        return wald_table(self._reported[0], self.se.to_numpy(), self._names.copy(), level, exponentiate)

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
                probability, and otherwise `"probs"`. `"class"`: the most probable level. `"cumulative"`:
                P(Y <= level). `"link"`: the right side of the model's equation; a Series for `Bernoulli`,
                and otherwise a column for each split or each level but the reference.
            offset: The offset of the new rows. It is needed when the model's offset was not a column name.
        """
        return prediction.predict(self._model, self._estimate, data, kind, offset)

    def __repr__(self) -> str:
        model = self.formula or f"{len(self.terms)} columns"
        return f"<Fit {model}: {self.family}; {self.nobs:,.10g} observations, AIC {self.aic:.2f}, {self.status}>"


def check_fit(fit: object) -> None:
    if not isinstance(fit, Fit):
        raise DataError(f"The first argument must be a Fit, from fit or fit_arrays, not a {type(fit).__name__}.")


def wald_table(estimate: np.ndarray, se: np.ndarray, index: pd.Index, level: float, exponentiate: bool) -> pd.DataFrame:
    check_level(level)
    margin = special.ndtri(0.5 + level / 2) * se
    shown = np.exp if exponentiate else np.array
    with np.errstate(over="ignore"):
        columns = {
            "estimate": shown(estimate),
            "std_error": se,
            "statistic": estimate / se,
            "p_value": 2 * special.ndtr(-np.abs(estimate / se)),
            "conf_low": shown(estimate - margin),
            "conf_high": shown(estimate + margin),
        }
    return pd.DataFrame(columns, index)
