"""`scan`: each of many candidate columns, added in turn to a fitted model."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
from scipy import special

from jaxglm.batch import driver
from jaxglm.batch.member import member_model
from jaxglm.batch.results import NOT_CONVERGED, OK, TOO_FEW, Results
from jaxglm.design.candidates import Candidates
from jaxglm.errors import DataError, check_choice
from jaxglm.model.model import Model
from jaxglm.model.options import Options
from jaxglm.model.result import Fit, check_fit
from jaxglm.runtime.progress import progress_bar
from jaxglm.runtime.threads import serial_blas

Test = Literal["wald", "lr", "score"]
_CANDIDATE = "(candidate)"
# The null fits that candidates with missing values need are held for this many at a time.
_SLAB = 2**15


@serial_blas
def scan(
    fit: Fit, candidates: Any, test: Test = "wald", *, missing_value: float | None = None, progress: bool = True
) -> pd.DataFrame:
    """Add each column of `candidates` to a model in turn, and test it.

    Args:
        fit: The model without them.
        candidates: A table, or an array of shape (rows, candidates), with the rows of the fitted table.
            An array is read a few columns at a time, so it may be memory-mapped; int8 is the quickest.
        test: `"wald"`, whose statistic is z; or `"lr"` or `"score"`, whose statistics are chi-squared.
            The score test fits nothing, and its estimate is one Newton step from zero.
        missing_value: A code that stands for a missing value, as NaN does. Such a row is left out
            for that candidate only.
        progress: Whether long work shows a bar.

    Returns:
        A row for each candidate: `estimate`, `std_error`, `statistic`, `p_value`, `neg_log10_p`, `nobs` and
        `status`. Under `Categorical` a candidate has a slope for each level. The test is then chi-squared
        for all of them, and they are in further columns such as `estimate: level`.
    """
    check_fit(fit)
    check_choice("test", test, get_args(Test))
    if test == "score" and not fit.converged:
        raise DataError("The score test needs a finite fit, and this one is separated. Use test='lr'.")
    model = fit._model
    table_rows = model.design.selection.of_design(np.arange(len(model.design.table.index)))[model.problem.used_rows]
    source = Candidates.read(candidates, model.design.table, table_rows, missing_value)
    names = model.layout.family.slope_names(model.response.model_levels, _CANDIDATE)
    with progress_bar(len(source.names), "candidates", progress) as bar:
        work = _Scan(fit, source, test, Results(len(source.names), names, bar))
        for start in range(0, len(source.names), _SLAB):
            work.run(np.arange(start, min(start + _SLAB, len(source.names))))
    results = work.results
    results.codes[(results.codes == OK) & np.isnan(results.coef).any(axis=1)] = TOO_FEW
    results.warn_of_failures(source.names, "candidates")
    return work.table()


class _Silent:
    def update(self, _: int) -> None: ...


@dataclass
class _Scan:
    fit: Fit
    source: Candidates
    test: Test
    results: Results

    def __post_init__(self) -> None:
        self.model = self.fit._model
        problem = self.model.problem
        self.rows = problem.used_rows
        self.weights = np.ones(len(self.rows)) if problem.weights is None else problem.weights[self.rows]
        self.options = Options(dtype=problem.dtype, devices=problem.placement.devices)
        self.nobs = np.full(len(self.source.names), self.fit.nobs)
        self.null_loglik = np.full(len(self.source.names), self.fit.loglik)

    @cached_property
    def _null_batch(self) -> driver.Batch:
        """The fitted model, on the rows where a candidate is present."""
        problem, layout = self.model.problem, self.model.layout
        shape = driver.plan_shape(layout, len(self.rows), problem.matrix.n_columns, len(self.nobs), problem.placement)
        shared = driver.shared_fields(
            problem.matrix, self.rows, shape, problem.weights, problem.offset, problem.y[self.rows]
        )
        found = self.fit._estimate

        def varying(numbers: np.ndarray) -> dict[str, Any]:
            return {"weights": shape.vectors(self.weights * ~self.source.columns(numbers)[1])}

        return driver.Batch(
            layout, shape, shared, varying, problem.free, self.options, problem.matrix.radius, found.params, found.cov
        )

    def _batch(self, starts: Callable[[np.ndarray], np.ndarray] | None) -> driver.Batch:
        null, k = self._null_batch, self.model.layout.slopes_per_column

        def varying(numbers: np.ndarray) -> dict[str, Any]:
            values, missing = self.source.columns(numbers)
            own: dict[str, Any] = {"added": null.shape.vectors(values, values.dtype)[:, :, None]}
            if self.source.may_be_missing:
                weights = self.weights * ~missing
                self.nobs[numbers], own["weights"] = weights.sum(axis=1), null.shape.vectors(weights)
            return own if starts is None else own | {"params": batch.padded(np.pad(starts(numbers), [(0, 0), (0, k)]))}

        batch = replace(
            null,
            varying=varying,
            free=np.pad(null.free, (0, k), constant_values=True),
            params=np.pad(self.fit._estimate.params, (0, k)),
            cov=None,
            adds_column=True,
            loglik=self.test == "lr",
        )
        return batch

    def run(self, numbers: np.ndarray) -> None:
        results, k = self.results, self.model.layout.slopes_per_column
        starts = self._refit_nulls(numbers) if self.test != "wald" and self.source.may_be_missing else None
        if self.fit.converged:
            batch = self._batch(starts if self.test == "score" else None)
            rounds = batch.one_step(numbers) if self.test == "score" else batch.solve(numbers, self._drop_constant)
            for done, solved in rounds:
                results.keep(done, list(results.names), solved.params[:, -k:], solved.cov[:, -k:, -k:], solved.loglik)
        left = self._drop_constant(results.pending(numbers))
        if self.test == "score":
            results.mark(left, TOO_FEW)
        results.settle(lambda number: self._model_of(number, with_candidate=True), self.options, left)

    def _drop_constant(self, numbers: np.ndarray) -> np.ndarray:
        """Candidates that do not vary are common, and need no fit to tell."""
        varies = np.ones(len(numbers), bool)
        for position, number in enumerate(numbers):
            (values,), (missing,) = self.source.columns(number[None])
            self.nobs[number] = self.weights @ ~missing
            varies[position] = not missing.all() and (not self.model.design.intercept or np.ptp(values[~missing]) != 0)
        self.results.mark(numbers[~varies], TOO_FEW)
        return numbers[varies]

    def _refit_nulls(self, numbers: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """Fit the model without the candidate on the rows of each. Returns a look-up of their parameters."""
        model, first = self.model, numbers[0]
        params = np.tile(self.fit._estimate.params, (len(numbers), 1))
        gaps = np.concatenate(
            [self.source.columns(part)[1].any(axis=1) for part in np.array_split(numbers, -(-len(numbers) // 64))]
        )
        nulls = Results(len(numbers), model.names, _Silent(), keeps_cov=False)
        nulls.keep(np.flatnonzero(~gaps), [], params[~gaps, :0], None, self.fit.loglik)
        for done, solved in self._null_batch.solve(numbers[gaps]) if self.fit.converged else ():
            params[done - first] = solved.params
            nulls.keep(done - first, [], solved.params[:, :0], None, solved.loglik)
        left = nulls.pending()
        nulls.settle(lambda number: self._model_of(first + number, with_candidate=False), self.options)
        for number in left:
            coef = np.zeros(len(model.problem.free))
            coef[model.reported] = nulls.coef[number]
            with np.errstate(invalid="ignore"):
                params[number] = model.basis.from_user(model.layout, np.where(model.problem.free, coef, 0))
        self.null_loglik[numbers] = nulls.loglik
        return lambda chunk: params[chunk - first]

    def _model_of(self, number: int, with_candidate: bool) -> Model:
        model = self.model
        (values,), (missing,) = self.source.columns(np.array([number]))
        rows = self.rows[~missing]
        design, X, aliased = (
            model.design.subset(rows, self.weights[~missing]),
            model.loaded.user_rows(rows),
            model.basis.aliased,
        )
        if with_candidate:
            design = replace(design, columns=[*design.columns, _CANDIDATE])
            X, aliased = np.column_stack([X, values[~missing]]), np.append(aliased, False)
        outcome = model.response.outcome(model.problem.y[rows])
        return member_model(
            design,
            outcome,
            X,
            model.layout.family,
            self.options,
            aliased,
            model.response.reference_for(model.layout.family),
        )

    def table(self) -> pd.DataFrame:
        results = self.results
        coef, df = results.coef, results.coef.shape[1]
        se = np.sqrt(np.diagonal(results.cov, axis1=1, axis2=2))
        if self.test == "lr":
            results.codes[(results.codes == OK) & np.isnan(self.null_loglik)] = NOT_CONVERGED
            squared = np.where(results.codes == TOO_FEW, np.nan, np.maximum(2 * (results.loglik - self.null_loglik), 0))
        else:
            finite, squared = np.isfinite(se).all(axis=1), np.full(len(coef), np.nan)
            squared[finite] = (
                coef[finite] * np.linalg.solve(results.cov[finite], coef[finite][..., None])[..., 0]
            ).sum(axis=1)
        log_p = log_chi2_sf(squared, df)
        columns = {
            "estimate": coef[:, 0] if df == 1 else np.nan,
            "std_error": se[:, 0] if df == 1 else np.nan,
            "statistic": coef[:, 0] / se[:, 0] if self.test == "wald" and df == 1 else squared,
            "p_value": np.exp(log_p),
            "neg_log10_p": 0 - log_p / math.log(10),
            "nobs": self.nobs,
            "status": results.status(self.source.names).array,
        }
        for j, level in enumerate(self.model.response.model_levels[1:] if df > 1 else ()):
            columns |= {f"estimate: {level}": coef[:, j], f"std_error: {level}": se[:, j]}
        return pd.DataFrame(columns, self.source.names)


def log_chi2_sf(x: np.ndarray, df: int) -> np.ndarray:
    """The log of the chi-squared tail, from its finite series, which does not underflow."""
    half = x / 2
    total = math.log(2) + special.log_ndtr(-np.sqrt(x)) if df % 2 else np.full(len(x), -np.inf)
    with np.errstate(invalid="ignore"):
        for power in np.arange(df % 2 / 2, df / 2):
            total = np.logaddexp(total, special.xlogy(power, half) - half - special.gammaln(power + 1))
    return np.minimum(total, 0)
