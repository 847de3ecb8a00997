"""`Findings`: what a scan has learnt so far about the candidates of one chunk."""

from typing import Literal

import numpy as np

from jaxglm.core.solution import Status
from jaxglm.engine.batch.results import BatchResults
from jaxglm.engine.progress import ProgressBar
from jaxglm.inference.scan.null import NullModel

Test = Literal["wald", "lr", "score"]


class Findings:
    def __init__(self, null: NullModel, count: int, names: list[str], bar: ProgressBar | None = None) -> None:
        self.results = BatchResults(count, names, bar)
        self.nobs = np.full(count, null.model.nobs)
        self.carriers = np.zeros(count, np.int64)
        #: That of the model without the candidate, on its rows. Under Firth's penalty both include it.
        self.null_loglik = np.full(count, np.float64(null.fitted.statistics.loglik))
        self._has_loglik = not np.isnan(null.fitted.statistics.loglik)  # a quasi-likelihood has none
        #: Where it is not NaN, it stands in for the chi-squared tail.
        self.log_p = np.full(count, np.nan)
        self.firth = np.zeros(count, bool)

    def keep(
        self, numbers: np.ndarray, estimate: np.ndarray, variance: np.ndarray, status: Status | np.ndarray = Status.OK
    ) -> None:
        """Record candidates that have one slope."""
        self.results.coef[numbers, 0], self.results.cov[numbers, 0, 0] = estimate, variance
        self.results.mark(numbers, status)

    def keep_scores(
        self, null: NullModel, numbers: np.ndarray, linear: np.ndarray, curvature: np.ndarray, is_rough: bool = False
    ) -> np.ndarray:
        """Record the Newton step from zero, given sums of the null's `terms`. Returns those that it settles."""
        score, information, _ = null.efficient(linear, curvature)
        # A candidate that the covariates nearly explain needs the care of a fit.
        sound = information > (0.02 if is_rough else 1e-6) * np.abs(curvature)
        numbers, score, information, dispersion = numbers[sound], score[sound], information[sound], 1
        if null.model.form.family.is_quadratic:  # the step is the fit
            before, df = -2 * null.fitted.estimate.loglik, null.model.df_test - 1
            after = before - score**2 / information
            sound = (after > 1e-6 * before) & (df > 0)
            numbers, score, information, dispersion = (
                numbers[sound],
                score[sound],
                information[sound],
                after[sound] / df,
            )
            self.results.df[numbers] = df
        self.keep(numbers, score / information, dispersion / information)
        return numbers

    def settle_statuses(self) -> None:
        """A status is about the candidate, so infinite slopes of the covariates do not count."""
        results, status = self.results, self.results.status
        is_flat = np.isnan(results.coef).any(axis=1) & ~(results.loglik > self.null_loglik + 1e-6)
        status[(status == Status.SEPARATION) & (np.isfinite(results.coef).all(axis=1) | is_flat)] = Status.OK
        status[(status == Status.OK) & np.isnan(results.coef).any(axis=1)] = Status.TOO_FEW
        status[(status == Status.OK) & np.isnan(self.null_loglik) & self._has_loglik] = Status.NOT_CONVERGED
        status[(status == Status.OK) & results.degenerate] = Status.TOO_FEW
        results.cov[results.degenerate] = np.nan


def in_chunks(numbers: np.ndarray, size: int) -> list[np.ndarray]:
    return [numbers[start : start + size] for start in range(0, len(numbers), size)]
