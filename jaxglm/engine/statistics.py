"""The numbers that describe a fit: worked out from its rows when they are asked for, or kept once the rows are gone."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from jaxglm.core import newton
from jaxglm.core.covariance import covariance, dispersion_of
from jaxglm.core.derivatives import crossing_rows
from jaxglm.core.form import crosses
from jaxglm.core.information import inverse_among
from jaxglm.core.limits import vanished
from jaxglm.core.objective import Objective
from jaxglm.core.solution import Solution, Status
from jaxglm.engine import degeneracy, predicted
from jaxglm.engine.model import Model
from jaxglm.engine.problem import Problem
from jaxglm.engine.single import Estimate
from jaxglm.engine.threads import serial_blas
from jaxglm.errors import DataError
from jaxglm.formula.limits import fits_in_memory

# Forming and inverting a Hessian holds about this many matrices of its size.
_COPIES_OF_COV = 10


@dataclass(frozen=True)
class Statistics:
    #: NaN where they are not identified, and infinite or NaN where they diverge.
    coef: np.ndarray
    #: Of the standardised parameters, and of the kind that the options chose. None if there is none.
    cov: np.ndarray | None
    loglik: float
    dispersion: float
    null_deviance: float = np.nan
    null_loglik: float = np.nan
    n_crossing: int = 0
    #: See `degeneracy.unseen_variance`.
    unseen: np.ndarray | None = None
    #: Pearson's statistic, where each row is a count or holds counts.
    pearson: float | None = None
    on_boundary: bool = False


@dataclass(frozen=True)
class StatisticsOfRows:
    """The same attributes as `Statistics`, each computed on demand."""

    model: Model
    estimate: Estimate
    #: The model's own. Under separation, that of the estimate is what remains of it.
    objective: Objective[Any]
    problem: Problem | None  # None on Dask

    def kept(self) -> Statistics:
        """A covariance that has been put off, as too large, stays None."""
        put_off = self.estimate.solution.cov is None and "cov" not in vars(self)
        names = (field.name for field in fields(Statistics))
        return Statistics(*(None if put_off and name in ("cov", "unseen") else getattr(self, name) for name in names))  # pyright: ignore[reportArgumentType]

    @property
    def _maximised(self) -> Objective[Any]:
        return self.estimate.objective or self.objective

    @cached_property
    def coef(self) -> np.ndarray:
        model, cone = self.model, self.estimate.cone
        coef = model.coefficients_of(self.estimate.params)
        if cone is not None:
            signs = cone.signs(model.functionals())
            coef[signs != 0] = signs[signs != 0] * np.inf
        infinite = vanished(model.form, self.estimate.params)[model.reported]
        coef[infinite] *= np.inf
        return np.where(model.identified, coef, np.nan)

    @cached_property
    @serial_blas
    @np.errstate(all="ignore")
    def cov(self) -> np.ndarray | None:
        form, kind = self.model.form, self.model.options.cov
        # Which levels such a row might have had is not settled by the limit of the one that it has.
        unsettled = self.estimate.cone is not None and kind == "expected" and form.per_split and not form.canonical
        if self.model.spec.shrinkage is not None or unsettled:
            return None
        if self.on_boundary:
            return np.asarray(self.estimate.solution.cov)
        return np.ascontiguousarray(covariance(kind, self._maximised, self._with_bread, self.dispersion))

    @cached_property
    def _with_bread(self) -> Solution:
        found, size = self.estimate.solution, len(self.estimate.params)
        if found.cov is not None:
            return found
        if not fits_in_memory(_COPIES_OF_COV * 8 * size**2):
            raise DataError(
                f"The covariance of {size:,} parameters is too large for this machine's memory. "
                "coef and predict work without it."
            )
        information = self._maximised.derivatives(found.params).information
        return found._replace(cov=inverse_among(information, self._maximised.spec.free))

    @cached_property
    @serial_blas
    def unseen(self) -> np.ndarray | None:
        if not self.model.options.is_robust or self.cov is None:
            return None
        return degeneracy.unseen_variance(self._maximised, self._with_bread, self.cov, self.dispersion)

    @cached_property
    def dispersion(self) -> float:
        return dispersion_at(self.model, self._maximised, self.estimate.solution)

    @property
    def on_boundary(self) -> bool:
        return bool(self.estimate.solution.status == Status.BOUNDARY)

    @cached_property
    def loglik(self) -> float:
        return self._full_loglik(self.estimate.loglik)

    @cached_property
    def null_loglik(self) -> float:
        return self._full_loglik(-self.null_deviance / 2)

    @np.errstate(divide="ignore")
    def _full_loglik(self, relative: float) -> float:
        return np.float64(self.objective.full_loglik(np.float64(relative)))

    @cached_property
    @np.errstate(all="ignore")
    def null_deviance(self) -> float:
        model, design, counts = self.model, self.model.design, self.objective.summary.counts
        is_saturated = model.response.levels and design.intercept and model.options.thresholds == "flexible"
        if is_saturated and design.offset_label is None:
            return np.float64(-2 * counts @ np.log(counts / counts.sum()))
        free = model.spec.free & (model.structure.column_of < 0)
        null = self.objective.with_spec(free=free, firth=None, shrinkage=None)
        found = null.maximise(null.start(), null.default_tolerance(), newton.MAX_ITER)
        return np.float64(-2 * found.loglik if found.converged else np.nan)

    @cached_property
    def n_crossing(self) -> int:
        if not self.model.form.may_cross:
            return 0
        if self.estimate.cone is None or self.problem is None:
            return int(self.objective.total(crossing_rows, self.estimate.params))
        return sum(
            int(crosses(z).sum()) for _, z in predicted.of_used_rows(self.problem, self.estimate, predicted.LINK)
        )

    @cached_property
    def pearson(self) -> float | None:
        model, totals = self.model, self.model.totals
        counted = model.form.family.counts_events or totals.n_count_rows is not None
        if (
            not counted
            or model.form.family.has_dispersion
            or totals.has_sampling
            or model.spec.shrinkage is not None
            or self.n_crossing
        ):
            return None
        return self._maximised.data.pearson_statistic(model.form, model.spec.expand(self.estimate.params))


def dispersion_at(model: Model, objective: Objective[Any], found: Solution) -> float:
    """As `dispersion_of`, but each row of a table of counts is one observation."""
    if model.totals.n_count_rows is None or not model.form.family.has_dispersion:
        return np.float64(dispersion_of(objective, found))
    pearson = objective.data.pearson_statistic(model.form, model.spec.expand(found.params))
    return np.float64(pearson * model.nobs / model.totals.weight / df if (df := model.df_dispersion) > 0 else np.nan)
