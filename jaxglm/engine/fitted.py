"""`FittedModel`: a model with its estimate. It is the inside of a `Fit`, and what the inference tools work on."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.core.families import Matched
from jaxglm.core.limits import vanished
from jaxglm.core.objective import Objective
from jaxglm.core.solution import Status
from jaxglm.engine import degeneracy
from jaxglm.engine.matrix import Matrix
from jaxglm.engine.model import Model
from jaxglm.engine.options import Options
from jaxglm.engine.problem import Problem
from jaxglm.engine.single import Estimate, estimate
from jaxglm.engine.statistics import Statistics, StatisticsOfRows
from jaxglm.engine.threads import serial_blas
from jaxglm.errors import DataError, listing, warn
from jaxglm.formula.frame import ModelFrame
from jaxglm.formula.response import Outcome

#: Those that need only the whole likelihood, and so suit matched sets.
_TOOLS_FOR_SETS = ("This", "anova", "bootstrap", "confint", "drop1", "scan", "score_test", "step")


@dataclass(frozen=True)
class FittedModel:
    model: Model
    estimate: Estimate
    statistics: Statistics | StatisticsOfRows
    #: None if it was loaded from a file or fitted on Dask.
    rows: Problem | None = None
    #: The moves by which `step` chose it.
    path: pd.DataFrame | None = None

    @classmethod
    def of(cls, problem: Problem, found: Estimate | None = None) -> "FittedModel":
        """By default the problem is solved here."""
        found = found or estimate(problem.objective, problem.model.options)
        return cls(problem.model, found, StatisticsOfRows(problem.model, found, problem.objective, problem), problem)

    def problem_for(self, tool: str) -> Problem:
        """The model with its rows, or an error that says that `tool` needs them."""
        if self.rows is None:
            raise no_rows(tool)
        if isinstance(family := self.model.form.family, Matched) and not tool.startswith(_TOOLS_FOR_SETS):
            raise family.refusal(tool)
        return self.rows

    @property
    def problem(self) -> Problem:
        return self.problem_for("This")

    @property
    def maximised(self) -> Objective[Any]:
        """The objective that has this maximum. Under separation it is what remains in the limit."""
        return self.estimate.objective or self.problem.objective

    def without_rows(self) -> "FittedModel":
        """It describes itself and predicts, and is cheap to send to another process."""
        if isinstance(self.statistics, Statistics):
            return self
        found, cone = self.estimate, self.estimate.cone
        kept = Estimate.at(found.params, found.loglik, cone and cone.reduced())
        return replace(self, estimate=kept, statistics=self.statistics.kept(), rows=None)

    @property
    def status(self) -> Status:
        if self.statistics.on_boundary:
            return Status.BOUNDARY
        return Status.CROSSING if self.statistics.n_crossing else Status(int(self.estimate.solution.status))

    @property
    def coef(self) -> np.ndarray:
        return self.statistics.coef

    @property
    def vanished(self) -> np.ndarray:
        """The coefficients that are infinite because the data need only a simpler family."""
        return np.asarray(vanished(self.model.form, self.estimate.params))[self.model.reported]

    @property
    def params_cov(self) -> np.ndarray:
        """The covariance of the standardised parameters, of the kind that the options chose."""
        if (cov := self.statistics.cov) is not None:
            return cov
        if self.model.spec.shrinkage is None and self.estimate.cone is None:
            raise no_rows("The covariance of so many parameters")
        return np.full((len(self.estimate.params),) * 2, np.nan)

    @cached_property
    def cov(self) -> np.ndarray:
        """The covariance of the coefficients. It is NaN for those that have no standard error."""
        known = np.isfinite(self.coef) & ~self.degenerate
        cov = self.model.covariance_of(self.params_cov)
        return cov if known.all() else np.where(np.outer(known, known), cov, np.nan)

    @cached_property
    def degenerate(self) -> np.ndarray:
        """The coefficients that rest on one cluster, whose variation a sandwich cannot measure."""
        if (unseen := self.statistics.unseen) is None:
            return np.zeros(len(self.coef), bool)
        return np.isfinite(self.coef) & (np.diag(self.model.covariance_of(unseen)) > 0)

    @property
    def degeneracy(self) -> str | None:
        """The reason why they have no standard error, if there are any."""
        if not self.degenerate.any():
            return None
        return degeneracy.reason(listing(np.array(self.model.names)[self.degenerate].tolist()), self._unit)

    @property
    def _unit(self) -> str:
        """What a sandwich takes to be independent."""
        if isinstance(self.model.form.family, Matched):
            return "matched set"
        return "cluster" if self.model.options.cov == "cluster" else "row"

    def lacks_error(self, functionals: np.ndarray, warns: bool = True) -> np.ndarray:
        """Which rows of a matrix on the standardised parameters rest on one cluster. It warns if any do."""
        if (unseen := self.statistics.unseen) is None:
            return np.zeros(len(functionals), bool)
        if (lacking := (functionals @ unseen * functionals).sum(axis=1) > 0).any() and warns:
            warn(degeneracy.reason(f"{lacking.sum():,} of {len(lacking):,} quantities", self._unit))
        return lacking

    def criterion(self, cost: float) -> np.float64:
        """An information criterion with this cost for each parameter. It is NaN where it has no meaning."""
        model = self.model
        if model.spec.shrinkage is not None or model.is_survey:
            return np.float64(np.nan)
        return np.float64(cost * (model.n_params + model.form.family.has_dispersion) - 2 * self.statistics.loglik)

    def warn_of_status(self) -> None:
        if self.estimate.cone is not None:
            diverging = ~np.isfinite(self.coef) & self.model.spec.free[self.model.reported] & ~self.vanished
            names, family = np.array(self.model.names)[diverging].tolist(), self.model.form.family
            shown = listing(names) if len(names) <= 8 else f"{len(names):,} coefficients ({listing(names, 5)})"
            lacks_firth = family.has_dispersion or family.bounds or not family.has_expected_information
            lacks_firth = lacks_firth or isinstance(family, Matched)
            penalty = "an ElasticNet" if self.model.form.may_cross or lacks_firth else "Firth()"
            warn(
                "Separation: the likelihood has no maximum in "
                f"{shown}, because some rows can be "
                "predicted perfectly. They are reported as infinite, or NaN where even the sign is open; everything "
                f"else takes its limit. Merge sparse levels, drop those terms, or use {penalty} penalty for finite "
                "estimates."
            )
        if self.statistics.on_boundary:
            warn(
                "Boundary: at the maximum, the mean of some rows is at the end of its range, such as a probability of "
                "1. The estimates hold, but have no standard errors. Use bootstrap, or the family's default link, or "
                "for risk ratios Poisson with cov='sandwich'."
            )
        if n_crossing := self.statistics.n_crossing:
            warn(
                f"Crossing: in {n_crossing:,} of the fitted rows the cumulative curves cross, so the model gives "
                "some level a negative probability, and predictions there are NaN. Make fewer terms nonparallel, use "
                "scale, or use AdjacentCategory or ContinuationRatio, which cannot cross."
            )


@serial_blas
def fit_in_memory(frame: ModelFrame, outcome: Outcome, X: Matrix, options: Options) -> FittedModel:
    """The whole of a single fit, once the table has been read."""
    problem = Problem.prepare(frame, outcome, X, options)
    problem.warn_of_data()
    return fit_problem(problem, options)


@serial_blas
def fit_problem(problem: Problem, options: Options) -> FittedModel:
    fitted = FittedModel.of(problem, estimate(problem.objective, options, problem.model.starting_point(options)))
    fitted.warn_of_status()
    return fitted


def no_rows(tool: str) -> DataError:
    return DataError(
        f"{tool} needs the fitted table in memory, but this model was loaded from a file or fitted on Dask. "
        "Refit it on a pandas, polars or Arrow table."
    )
