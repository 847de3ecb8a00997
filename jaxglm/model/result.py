"""`Fit`: the result of fitting one model."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.core.covariance import dispersion_of
from jaxglm.core.families import Family
from jaxglm.core.newton import MAX_ITER
from jaxglm.core.penalties import ElasticNet, Firth
from jaxglm.design.partitions import is_partitioned, predict_lazily
from jaxglm.errors import DataError, listing, warn
from jaxglm.model import degeneracy, prediction
from jaxglm.model.estimate import Estimate
from jaxglm.model.model import Model
from jaxglm.model.predicted import count_crossing
from jaxglm.model.structure import kinds_of
from jaxglm.model.summary import Summary, summarise, summary_html
from jaxglm.model.wald import wald_table
from jaxglm.runtime.threads import serial_blas

#: What is computed from the rows on demand, and the property that holds it.
_FIGURES = {
    "coef": "_coef",
    "cov": "_internal_cov",
    "loglik": "loglik",
    "null_deviance": "null_deviance",
    "null_loglik": "_null_loglik",
    "n_crossing": "_n_crossing",
    "unseen": "_unseen",
    "pearson": "_pearson",
}


@dataclass(frozen=True, repr=False, eq=False)
class Fit:
    """A fitted model. It is immutable: each attribute gives a fresh copy."""

    _model: Model
    _estimate: Estimate
    _path: pd.DataFrame | None = None

    @classmethod
    def _of_figures(cls, model: Model, estimate: Estimate, figures: Mapping[str, Any], path: Any = None) -> "Fit":
        """For a model without rows. `figures` has what `_figures` computed from them."""
        fit = cls(model, estimate, path)
        vars(fit).update({_FIGURES[name]: value for name, value in figures.items() if value is not None})
        return fit

    def _figures(self) -> dict[str, Any]:
        """A covariance that is all NaN or has been put off stays None."""
        skipped = isinstance(self.penalty, ElasticNet) or (
            self._estimate.cov is None and "_internal_cov" not in vars(self)
        )
        left_out = ("cov", "unseen") if skipped else ()
        return {name: None if name in left_out else getattr(self, source) for name, source in _FIGURES.items()}

    def _without_rows(self) -> "Fit":
        """Cheap to send to another process."""
        if not self._model.has_rows:
            return self
        own, found = self._model, self._estimate
        model = Model.without_rows(own.design, own.basis, own.response, own.options, own.totals, own.withheld)
        limit = found.limit and found.limit.reduced()
        estimate = replace(found, problem=model.problem, cov=None, limit=limit)
        return Fit._of_figures(model, estimate, self._figures(), self._path)

    @cached_property
    def _coef(self) -> np.ndarray:
        model = self._model
        return np.where(model.identified, self._estimate.coefficients(model.basis)[model.reported], np.nan)

    @cached_property
    @serial_blas
    def _internal_cov(self) -> np.ndarray:
        """Of the standardised parameters, and of the chosen kind."""
        return self._estimate.covariance(self._model.options.cov, self.dispersion)

    @cached_property
    @serial_blas
    def _unseen(self) -> np.ndarray | None:
        if not (self._model.options.is_robust and self._model.has_rows):
            return None
        return degeneracy.unseen_variance(self._estimate, self._internal_cov, self.dispersion)

    def _lacks_error(self, functionals: np.ndarray) -> np.ndarray:
        """Which rows of a matrix on the standardised parameters rest on one cluster. It warns if any do."""
        if self._unseen is None:
            return np.zeros(len(functionals), bool)
        if (lacking := (functionals @ self._unseen * functionals).sum(axis=1) > 0).any():
            warn(degeneracy.reason("some of these quantities", self._model.options.cov))
        return lacking

    @cached_property
    def _degenerate(self) -> np.ndarray:
        """The coefficients that rest on one cluster."""
        model = self._model
        if self._unseen is None:
            return np.zeros(len(model.names), bool)
        return np.isfinite(self._coef) & (
            np.diag(model.basis.cov_to_user(model.problem, self._unseen))[model.reported] > 0
        )

    @property
    def _degeneracy(self) -> str | None:
        lacking = self._degenerate
        return degeneracy.reason(listing(self._names[lacking]), self._model.options.cov) if lacking.any() else None

    @cached_property
    def _pearson(self) -> float | None:
        """Pearson's statistic, where each row is a count or holds counts."""
        model = self._model
        counted = self.family.counts_events or model.totals.n_count_rows is not None
        if not (counted and model.has_rows) or model.totals.has_sampling or isinstance(self.penalty, ElasticNet):
            return None
        return None if self._n_crossing else self._estimate.problem.pearson(self._estimate.params)

    @cached_property
    def _cov(self) -> np.ndarray:
        model, finite = self._model, np.isfinite(self._coef) & ~self._degenerate
        cov = model.basis.cov_to_user(model.problem, self._internal_cov)[model.reported][:, model.reported]
        return np.where(np.outer(finite, finite), cov, np.nan)

    @cached_property
    def _n_crossing(self) -> int:
        return count_crossing(self._model, self._estimate) if self._model.layout.may_cross else 0

    @cached_property
    def _names(self) -> pd.Index:
        return pd.Index(self._model.names)

    @property
    def df_test(self) -> float:
        """The degrees of freedom of t and F in tests and intervals.

        They are the number of clusters less one; without clusters `df_resid` for `Gaussian`, and otherwise infinite,
        which gives z and chi-squared.
        """
        return self._model.df_test

    _df = df_test

    @property
    def coef(self) -> pd.Series:
        """Intercepts or thresholds, then slopes. Aliased ones are NaN, and diverging ones are not finite."""
        return pd.Series(self._coef, self._names.copy(), name="estimate", copy=True)

    @property
    def slopes(self) -> pd.Series:
        """`coef` without the intercepts or thresholds."""
        return self.coef.loc[self._model.structure.columns >= 0]

    @property
    def thresholds(self) -> pd.Series:
        """Of an ordinal model, at every split, whatever their structure."""
        model, size = self._model, self._model.layout.n_intercepts
        if not self.family.ordinal:
            raise DataError(f"The {self.family.title} family has no thresholds.")
        own, ties = self._coef[model.structure.columns < 0], model.problem.ties
        values = own if model.options.thresholds == "flexible" or ties is None else ties.matrix[:size, : len(own)] @ own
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
        if reason := self._degeneracy:
            warn(reason)
        return self._cov

    @property
    def nonparallel(self) -> list[str]:
        """The terms whose slopes differ between the splits."""
        design = self._model.design
        kinds = zip(design.regressors, kinds_of(design, self._model.options), strict=True)
        return list(dict.fromkeys(regressor.term for regressor, kind in kinds if kind.per_split))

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
        return self._model.totals.n_dropped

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
        per_unit_weight = self.nobs / self._model.totals.weight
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
        if not problem.has_offset and model.design.intercept and self.levels and model.options.thresholds == "flexible":
            return np.float64(-2 * problem.counts @ np.log(problem.counts / problem.total_weight))
        null = replace(problem.pinning(model.structure.column_of >= 0), firth=None, shrinkage=None)
        with np.errstate(all="ignore"):
            found = null.maximise(null.start(), null.default_tolerance(), MAX_ITER)
        return np.float64(-2 * found.loglik if found.converged else np.nan)

    @cached_property
    def _null_loglik(self) -> np.float64:
        with np.errstate(divide="ignore"):
            return np.float64(self._model.problem.full_loglik(-self.null_deviance / 2))

    @property
    def aic(self) -> np.float64:
        """NaN under `ElasticNet` and with sampling weights, where it has no meaning. So is `bic`."""
        return self._criterion(2)

    @property
    def bic(self) -> np.float64:
        return self._criterion(np.log(self.nobs))

    def _criterion(self, cost: Any) -> np.float64:
        if isinstance(self.penalty, ElasticNet) or self._model.totals.has_sampling:
            return np.float64(np.nan)
        return cost * (self.n_params + self.family.has_dispersion) - 2 * self.loglik

    def tidy(self, level: float = 0.95, exponentiate: bool = False) -> pd.DataFrame:
        """A row for each coefficient, with its Wald test and interval, from t on `df_test` degrees of freedom.

        `exponentiate` turns the estimate and the limits into odds ratios (for the logit link). The
        standard error and the test stay on the link scale, as in R's broom.
        """
        return wald_table(self._coef, self.se.to_numpy(), self.df_test, self._names.copy(), level, exponentiate)

    def summary(self) -> Summary:
        """The model, its coefficients and its fit statistics, as text."""
        return summarise(self)

    def predict(
        self,
        data: Any = None,
        kind: prediction.Kind = "response",
        *,
        offset: Any = None,
    ) -> Any:
        """Predict for each row of `data`, by default the fitted table. A row with a missing value gets NaN.

        Args:
            data: A table, or for a model from `fit_arrays` a matrix. A Dask DataFrame gives a lazy result.
            kind: `"probs"`: a column for each level. `"response"`: for `Bernoulli` a Series of the event's
                probability, for a numeric family one of the mean, and otherwise `"probs"`. `"class"`: the most
                probable level. `"cumulative"`: P(Y <= level). `"link"`: the right side of the model's equation,
                with a column for each split, level or predictor where there are several.
            offset: The offset of the new rows. It is needed when the model's offset was not a column name.
        """
        if is_partitioned(data):
            return predict_lazily(self._without_rows(), data, kind, offset)
        return prediction.predict(self._model, self._estimate, data, kind, offset)

    def save(self, path: str | PathLike[str]) -> None:
        """Write a JSON file, without the fitted rows, for `jaxglm.load`. It replaces any file there at one stroke."""
        from jaxglm.model import storage

        storage.write(path, "Fit", storage.stored_fit(self))

    def _repr_html_(self) -> str:
        return summary_html(self)

    def __repr__(self) -> str:
        model = self.formula or f"{len(self.terms)} columns"
        model = model if len(model) <= 80 else f"{model[:77]}..."
        aic = "" if np.isnan(self.aic) else f", AIC {self.aic:.2f}"
        return f"<Fit {model}: {self.family}; {self.nobs:,.10g} observations{aic}, {self.status}>"
