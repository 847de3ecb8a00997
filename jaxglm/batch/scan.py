"""`scan`: each of many candidate columns, added in turn to a fitted model."""

from dataclasses import replace
from functools import cached_property
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
from scipy import sparse

from jaxglm.batch import driver
from jaxglm.batch.member import member_model
from jaxglm.batch.results import NOT_CONVERGED, OK, TOO_FEW, Results
from jaxglm.batch.scan_table import scan_table
from jaxglm.core import newton
from jaxglm.design.candidates import Candidates
from jaxglm.design.design import Design, Regressor
from jaxglm.errors import ConvergenceError, DataError, check_choice
from jaxglm.model.estimate import Estimate, estimate
from jaxglm.model.model import Model
from jaxglm.model.result import Fit
from jaxglm.model.structure import Structure
from jaxglm.model.validity import require_errors, require_likelihood, require_rows
from jaxglm.runtime.progress import progress_bar
from jaxglm.runtime.threads import serial_blas

Test = Literal["wald", "lr", "score"]
_CANDIDATE = "(candidate)"
# The null fits that candidates with missing values need are held for this many at a time.
_SLAB = 2**15
# A sandwich needs a candidate to be spread over more units than this, or over a fifth of them where they are few.
_ENOUGH_UNITS = 30


@serial_blas
def scan(
    fit: Fit, candidates: Any, test: Test | None = None, *, missing_value: float | None = None, progress: bool = True
) -> pd.DataFrame:
    """Add each column of `candidates` to a model in turn, and test it.

    Args:
        fit: The model without them.
        candidates: A table, or an array of shape (rows, candidates), with the rows of the fitted table.
            An array is read a few columns at a time, so it may be memory-mapped; int8 is the quickest.
        test: `"wald"`, whose statistic is z; or `"lr"` or `"score"`, whose statistics are chi-squared.
            The score test fits nothing, and its estimate is one Newton step from zero. The default is `"lr"`,
            which holds its level best for rare candidates, or `"wald"` for a penalised fit or a sandwich. With a
            sandwich, a candidate that rests on too few clusters or rows has no test and the status `"too_few"`.
            Where `fit.df_test` is finite, t and F replace z and chi-squared; for `Gaussian` all three tests are one,
            and the default shows it as t.
        missing_value: A code that stands for a missing value, as NaN does. Such a row is left out
            for that candidate only.
        progress: Whether long work shows a bar.

    Returns:
        A row for each candidate: `estimate`, `std_error`, `statistic`, `p_value`, `neg_log10_p`, `nobs` and
        `status`. Under `Categorical` or `nonparallel=True` a candidate has several slopes. The test is then
        chi-squared for all of them, and they are in further columns such as `estimate: level`.
    """
    require_rows(fit, "scan")
    model = fit._model
    if test is None:
        test = "wald" if model.options.is_robust or fit.penalty is not None or fit.family.has_dispersion else "lr"
    check_choice("test", test, get_args(Test))
    require_errors(fit, "scan")
    if test != "wald":
        require_likelihood(fit, f"scan(test={test!r})", "test='wald'")
        if fit.penalty is not None:
            raise DataError(f"scan(test={test!r}) does not take a penalised fit. Use test='wald'.")
    if test == "score" and not fit.converged:
        raise DataError(f"The score test needs a fit that is ok, and this one has {fit.status}. Use test='lr'.")
    table_rows = model.design.table_rows()[model.problem.used_rows]
    source = Candidates.read(candidates, model.design.table, table_rows, missing_value)
    design = replace(model.design, regressors=[*model.design.regressors, Regressor(_CANDIDATE, _CANDIDATE)])
    structure = Structure.of(design, model.response.model_levels, model.options)
    if structure.layout.per_split != model.layout.per_split:
        raise DataError("With nonparallel=True, scan needs a model that has at least one term.")
    names = [name for name in structure.names if name.endswith(_CANDIDATE)]
    with progress_bar(len(source.names), "candidates", progress) as bar:
        results = Results(len(source.names), names, bar)
        method = "wald" if fit.family.has_dispersion else test
        work = _Scan(fit, design, structure, source, method, results)
        for start in range(0, len(source.names), _SLAB):
            work.run(np.arange(start, min(start + _SLAB, len(source.names))))
    results.codes[(results.codes == OK) & np.isnan(results.coef).any(axis=1)] = TOO_FEW
    results.codes[(results.codes == OK) & np.isnan(work.null_loglik)] = NOT_CONVERGED
    results.codes[(results.codes == OK) & results.degenerate] = TOO_FEW
    results.cov[results.degenerate] = np.nan
    results.warn_of_failures(source.names, "candidates")
    labels = [name.removesuffix(f": {_CANDIDATE}") for name in names]
    return scan_table(results, source.names, test, work.null_loglik if method == "lr" else None, work.nobs, labels)


def _strips(numbers: np.ndarray) -> list[np.ndarray]:
    return np.array_split(numbers, -(-len(numbers) // 16))


class _Scan:
    """Fills in `results`, and for each candidate the weight of its rows and the null model's log-likelihood on them."""

    def __init__(
        self, fit: Fit, design: Design, structure: Structure, source: Candidates, test: Test, results: Results
    ) -> None:
        """`design` and `structure` are those of the model with a candidate."""
        self.design, self.structure = design, structure
        self.fit, self.model, self.source, self.test, self.results = fit, fit._model, source, test, results
        problem = self.model.problem
        self.rows = problem.used_rows
        self.weights = problem.weights_at(self.rows)
        self.options = self.model.options.for_refits
        self.nobs = np.full(len(source.names), fit.nobs)
        self.null_loglik = np.full(len(source.names), fit.loglik)

    def run(self, numbers: np.ndarray) -> None:
        """`numbers` are consecutive."""
        results, places = self.results, self.structure.reported[-len(self.results.names) :]
        nulls = self._refit_nulls(numbers) if self.test != "wald" and self.source.may_be_missing else None
        if self.fit._estimate.limit is None:
            batch = self._batch(numbers[0], nulls if self.test == "score" else None)
            rounds = batch.one_step(numbers) if self.test == "score" else batch.solve(numbers, self._drop_constant)
            for done, solved in rounds:
                results.keep(done, list(results.names), solved.among(slice(None), places))
        left = self._drop_constant(results.pending(numbers))
        results.settle(lambda number: self._model_of(number, with_candidate=True), left, self._solve)
        if self.options.is_robust:
            for strip in _strips(numbers):
                results.degenerate[strip] |= self._is_too_rare(strip) | (results.df[strip] < len(places))
            results.degenerate &= results.codes != TOO_FEW

    def _solve(self, number: int, model: Model) -> Estimate:
        if self.test != "score":
            return estimate(model.problem, model.options)
        null = self._model_of(number, with_candidate=False)
        coef = estimate(null.problem, null.options).coefficients(null.basis)[null.reported]
        with np.errstate(all="ignore"):
            params = model.params_of(np.pad(coef, (0, len(model.names) - len(coef))))
            step = newton.full_step(model.problem.derivatives(params), params, model.problem.free, np.inf)
        if not np.isfinite(step.params).all():
            raise ConvergenceError("The model has no finite maximum on the candidate's rows.")
        return Estimate(model.problem, step.params, step.cov, float(step.loglik), 1)

    def _is_too_rare(self, numbers: np.ndarray) -> np.ndarray:
        """Judged by the effective number of units, from each one's share in the candidate's sum of squares."""
        members, copies = self._units
        values, missing = self.source.columns(numbers)
        weights, values = self.weights * ~missing, np.where(missing, 0, values)
        with np.errstate(all="ignore"):
            mean = np.average(values, 1, weights + (weights.sum(axis=1, keepdims=True) == 0), keepdims=True)
            shares = (weights * (values - mean * self.model.design.intercept) ** 2) @ members
            effective = shares.sum(axis=1) ** 2 / (shares**2 @ (1 / copies))
        return effective <= np.clip((weights @ members > 0) @ copies / 5, 2, _ENOUGH_UNITS)

    @cached_property
    def _units(self) -> tuple[sparse.csr_array, np.ndarray]:
        """Which unit each row is in, and the frequency of each unit."""
        units, copies = self.model.units()
        rows = np.arange(len(self.rows))
        return sparse.csr_array((np.ones(len(rows)), (rows, rows if units is None else units))), copies

    @cached_property
    def _null_batch(self) -> driver.Batch:
        """The fitted model, on the rows where a candidate is present."""
        problem, found = self.model.problem, self.fit._estimate
        shape = driver.plan_shape(
            problem.layout, len(self.rows), problem.matrix.n_columns, len(self.nobs), problem.placement
        )
        shared = driver.shared_fields(
            self.model.design, problem.matrix, self.rows, shape, problem.layout, problem.y[self.rows]
        )

        def varying(numbers: np.ndarray) -> dict[str, Any]:
            return {"weights": shape.vectors(self.weights * ~self.source.columns(numbers)[1])}

        return driver.Batch(
            problem,
            self.model.design,
            shape,
            shared,
            varying,
            self.options,
            problem.matrix.radius,
            found.params,
            found.cov,
        )

    def _batch(self, first: int, starts: np.ndarray | None) -> driver.Batch:
        """The candidate's slopes start at zero; the others at the fit, or at `starts`, whose row 0 is for `first`."""
        null, basis, k = self._null_batch, self.model.basis, self.model.layout.slopes_per_column

        def varying(numbers: np.ndarray) -> dict[str, Any]:
            values, missing = self.source.columns(numbers)
            own: dict[str, Any] = {"added": null.shape.vectors(values, values.dtype)[:, :, None]}
            if self.source.may_be_missing:
                weights = null.shape.vectors(~missing, bool)
                own["weights"] = weights if self.model.problem.weights is None else weights * null.shared["weights"]
                self.nobs[numbers] = ~missing @ self.model.frequencies
            if starts is not None:
                own["params"] = batch.padded(np.pad(starts[numbers - first], [(0, 0), (0, k)]), axes=(1,))
            return own

        batch = replace(
            null,
            varying=varying,
            objective=self.structure.objective(np.append(basis.aliased, False), np.append(basis.scale, 1)),
            design=self.design,
            params=np.pad(self.fit._estimate.params, (0, k)),
            cov=None,
            adds_column=True,
            loglik=self.test == "lr",
        )
        return batch

    def _drop_constant(self, numbers: np.ndarray) -> np.ndarray:
        """Candidates that do not vary are common, and need no fit to tell."""
        varies = np.ones(len(numbers), bool)
        for position, number in enumerate(numbers):
            (values,), (missing,) = self.source.columns(number[None])
            self.nobs[number], present = self.model.frequencies @ ~missing, values[~missing]
            varies[position] = (present != (present[:1] if self.model.design.intercept else 0)).any()
        self.results.mark(numbers[~varies], TOO_FEW)
        return numbers[varies]

    def _refit_nulls(self, numbers: np.ndarray) -> np.ndarray:
        """Refit the model without the candidate for those that have missing values. Returns the parameters of all."""
        model, first = self.model, numbers[0]
        params = np.tile(self.fit._estimate.params, (len(numbers), 1))
        left = np.concatenate([self.source.columns(strip)[1].any(axis=1) for strip in _strips(numbers)])
        for done, solved in self._null_batch.solve(numbers[left]) if self.fit._estimate.limit is None else ():
            params[done - first], self.null_loglik[done], left[done - first] = solved.params, solved.loglik, False

        single = Results(int(left.sum()), model.names, keeps_cov=False)
        single.settle(lambda place: self._model_of(numbers[left][place], with_candidate=False))
        self.null_loglik[numbers[left]] = single.loglik
        with np.errstate(invalid="ignore"):
            params[left] = model.params_of(single.coef.T).T
        return params

    def _model_of(self, number: int, with_candidate: bool) -> Model:
        model = self.model
        (values,), (missing,) = self.source.columns(np.array([number]))
        rows = self.rows[~missing]
        design, X, aliased = (
            model.design.subset(rows, model.frequencies[~missing]),
            model.loaded.user_rows(rows),
            model.basis.aliased,
        )
        if with_candidate:
            design = replace(design, regressors=self.design.regressors)
            X, aliased = np.column_stack([X, values[~missing]]), np.append(aliased, False)
        outcome = model.response.outcome(model.problem.y[rows])
        return member_model(design, outcome, X, self.options, aliased, model.response.reference_for(self.options.needs))
