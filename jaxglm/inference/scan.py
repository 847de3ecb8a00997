"""`scan`: each of many candidate columns, added in turn to a fitted model."""

from dataclasses import replace
from functools import cached_property
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy import sparse

from jaxglm.core import newton
from jaxglm.core.rows import Rows
from jaxglm.core.solution import Status
from jaxglm.core.structure import Structure
from jaxglm.engine.batch import driver
from jaxglm.engine.batch.member import member_problem
from jaxglm.engine.batch.results import BatchResults
from jaxglm.engine.fitted import FittedModel
from jaxglm.engine.placement import Placement
from jaxglm.engine.problem import Problem
from jaxglm.engine.programs import compiled
from jaxglm.engine.progress import progress_bar
from jaxglm.engine.single import Estimate, estimate
from jaxglm.engine.structure import structure_of
from jaxglm.engine.threads import serial_blas
from jaxglm.engine.tiling import Tiling
from jaxglm.errors import ConvergenceError, DataError, check_choice
from jaxglm.formula.candidates import Candidates
from jaxglm.formula.design import Regressor
from jaxglm.formula.frame import ModelFrame
from jaxglm.inference.scan_table import scan_table
from jaxglm.inference.validity import check_fit, require_errors, require_likelihood
from jaxglm.results.fit import Fit

Test = Literal["wald", "lr", "score"]

_CANDIDATE = "(candidate)"
# The null fits that candidates with missing values need are held for this many at a time.
_NULL_FITS_AT_ONCE = 2**15
# The host examines this many candidates at a time.
_EXAMINED_AT_ONCE = 16
# A sandwich needs a candidate to be spread over more units than this, or over a fifth of them where they are few.
_ENOUGH_UNITS = 30


@serial_blas
def scan(
    fit: Fit, candidates: Any, test: Test | None = None, *, missing_value: float | None = None, progress: bool = True
) -> pd.DataFrame:
    """Add each column of `candidates` to a model in turn, and test it.

    Args:
        fit: The model without the candidates, which must still have its rows.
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
        progress: Whether long work shows a progress bar.

    Returns:
        A row for each candidate: `estimate`, `std_error`, `statistic`, `p_value`, `neg_log10_p`, `nobs` and
        `status`. Under `Categorical` or `nonparallel=True` a candidate has several slopes. The test is then
        chi-squared for all of them, and they are in further columns such as `estimate: level`.

    Examples:
        >>> import jaxglm as jg
        >>> data = jg.datasets.mental()
        >>> fit = jg.fit("impairment ~ 1", data, "cumulative")
        >>> jg.scan(fit, data[["ses", "life"]]).p_value.round(2).to_dict()
        {'ses': 0.14, 'life': 0.01}
    """
    check_fit(fit)
    model, problem = fit.inner.model, fit.inner.problem_for("scan")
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
    table_rows = problem.frame.table_rows()[problem.data.used_rows]
    source = Candidates.read(candidates, problem.frame.table, table_rows, missing_value)
    frame = problem.frame.with_design(regressors=[*model.design.regressors, Regressor(_CANDIDATE, _CANDIDATE)])
    structure = structure_of(frame.design, model.response.model_levels, model.options)
    if structure.form.per_split != model.form.per_split:
        raise DataError("With nonparallel=True, scan needs a model that has at least one term.")
    names = [name for name in structure.names if name.endswith(_CANDIDATE)]
    with progress_bar(len(source.names), "candidates", progress) as bar:
        results = BatchResults(len(source.names), names, bar)
        method = "wald" if fit.family.has_dispersion else test
        work = _Scan(fit.inner, frame, structure, source, method, results)
        work.run()
    status = results.status
    status[(status == Status.OK) & np.isnan(results.coef).any(axis=1)] = Status.TOO_FEW
    status[(status == Status.OK) & np.isnan(work.null_loglik)] = Status.NOT_CONVERGED
    status[(status == Status.OK) & results.degenerate] = Status.TOO_FEW
    results.cov[results.degenerate] = np.nan
    results.warn_of_failures(source.names, "candidates")
    labels = [name.removesuffix(f": {_CANDIDATE}") for name in names]
    return scan_table(results, source.names, test, work.null_loglik if method == "lr" else None, work.nobs, labels)


class _Scan:
    """Fills in `results`, and for each candidate the weight of its rows and the null model's log-likelihood on them."""

    def __init__(
        self,
        fitted: FittedModel,
        frame: ModelFrame,
        structure: Structure,
        source: Candidates,
        test: Test,
        results: BatchResults,
    ) -> None:
        """`frame` and `structure` are those of the model with a candidate."""
        self.frame, self.structure, self.source, self.test, self.results = frame, structure, source, test, results
        self.model, self.problem, self.null = fitted.model, fitted.problem, fitted.estimate
        self.rows = self.problem.data.used_rows
        self.weights = self.problem.data.weights_at(self.rows)
        self.options = self.model.options.for_refits
        self.nobs = np.full(len(source.names), self.model.nobs)
        self.null_loglik = np.full(len(source.names), np.float64(fitted.statistics.loglik))

    def run(self) -> None:
        numbers = np.arange(len(self.nobs))
        refits_nulls = self.test != "wald" and self.source.may_be_missing
        for chunk in _chunks(numbers, _NULL_FITS_AT_ONCE if refits_nulls else max(len(numbers), 1)):
            self._fit(chunk, self._refit_nulls(chunk) if refits_nulls else None)

    def _fit(self, numbers: np.ndarray, nulls: np.ndarray | None) -> None:
        """`numbers` are consecutive, and `nulls` are the parameters of their own null fits."""
        results, places = self.results, self.structure.reported[-len(self.results.names) :]
        is_score = self.test == "score"
        if self.null.cone is None:
            batch = self._batch(numbers[0], nulls if is_score else None)
            for done, fits in batch.one_step(numbers) if is_score else batch.solve(numbers, self._drop_constant):
                results.keep(done, list(results.names), fits.of_params(places))
        left = self._drop_constant(results.pending(numbers))
        solve = self._one_step if is_score else None
        results.fit_singly(lambda number: self._problem_of(number, with_candidate=True), left, solve)
        if self.options.is_robust:
            for chunk in _chunks(numbers, _EXAMINED_AT_ONCE):
                results.degenerate[chunk] |= self._is_too_rare(chunk) | (results.df[chunk] < len(places))
            results.degenerate &= results.status != Status.TOO_FEW

    def _one_step(self, number: int, problem: Problem) -> Estimate:
        """The score test of one candidate, which is a Newton step from the null fit on its rows."""
        null, model = self._problem_of(number, with_candidate=False), problem.model
        found = estimate(null.objective, null.model.options)
        coef = null.model.coefficients_of(found.params)
        with np.errstate(all="ignore"):
            params = model.params_of(np.pad(coef, (0, len(model.names) - len(coef))))
            step = newton.full_step(problem.objective.derivatives(params), params, model.spec.free, np.inf)
        if found.cone is not None or not np.isfinite(step.params).all():
            raise ConvergenceError("The model has no finite maximum on the candidate's rows.")
        return Estimate(step, None, problem.objective)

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
        units, copies = self.problem.units()
        rows = np.arange(len(self.rows))
        return sparse.csr_array((np.ones(len(rows)), (rows, rows if units is None else units))), copies

    @cached_property
    def _null_batch(self) -> driver.Batch:
        """The fitted model, on the rows where a candidate is present."""
        model, frame, data = self.model, self.problem.frame, self.problem.data
        tiling = driver.member_tiling(model.form, len(self.rows), data.matrix.n_columns, len(self.nobs), data.placement)
        shared = driver.shared_rows(frame, data.matrix, self.rows, tiling, model.form, data.y[self.rows])

        def own_rows(numbers: np.ndarray) -> Rows:
            return Rows(weights=tiling.vectors(self.weights * ~self.source.columns(numbers)[1]))

        params, cov = self.null.params, np.asarray(self.null.solution.cov)
        return driver.Batch(model.spec, frame, tiling, shared, own_rows, self.options, data.radius, params, cov)

    def _batch(self, first: int, starts: np.ndarray | None) -> driver.Batch:
        """The candidate's slopes start at zero; the others at the fit, or at `starts`, whose row 0 is for `first`."""
        model, n_slopes = self.model, self.model.form.slopes_per_column
        spec = self.structure.spec(model.options.penalty, np.append(model.aliasing.aliased, False))
        own_starts = None if starts is None else np.pad(starts, [(0, 0), (0, n_slopes)])
        return replace(
            self._null_batch,
            spec=spec.on_scale(np.append(model.standardiser.scale, 1)),
            frame=self.frame,
            own_rows=self._own_rows,
            params=np.pad(self.null.params, (0, n_slopes)),
            cov=None,
            own_params=None if own_starts is None else lambda numbers: own_starts[numbers - first],
            adds_column=True,
            wants_loglik=self.test == "lr",
        )

    def _own_rows(self, numbers: np.ndarray) -> Rows:
        """The candidates keep their own dtype, so int8 is sent as an eighth of the bytes."""
        null, source = self._null_batch, self.source
        if not (source.may_be_missing or null.tiling.placement.on_cpu):
            return Rows(added=_tiled_on_device(source, numbers, null.tiling))
        values, missing = source.columns(numbers)
        added = null.tiling.vectors(values, values.dtype)[:, :, None]
        if not source.may_be_missing:
            return Rows(added=added)
        self.nobs[numbers] = ~missing @ self.problem.frequencies
        present = null.tiling.vectors(~missing, bool)
        is_weighted = self.problem.data.rows.weights is not None
        return Rows(added=added, weights=present * null.shared.weights if is_weighted else present)

    def _drop_constant(self, numbers: np.ndarray) -> np.ndarray:
        """Candidates that do not vary are common, and need no fit to tell."""
        varies = np.ones(len(numbers), bool)
        for position, number in enumerate(numbers):
            (values,), (missing,) = self.source.columns(number[None])
            self.nobs[number], present = self.problem.frequencies @ ~missing, values[~missing]
            varies[position] = (present != (present[:1] if self.model.design.intercept else 0)).any()
        self.results.mark(numbers[~varies], Status.TOO_FEW)
        return numbers[varies]

    def _refit_nulls(self, numbers: np.ndarray) -> np.ndarray:
        """Refit the model without the candidate for those that have missing values. Returns the parameters of all."""
        model, first = self.model, numbers[0]
        params = np.tile(self.null.params, (len(numbers), 1))
        chunks = _chunks(numbers, _EXAMINED_AT_ONCE)
        left = np.concatenate([self.source.columns(chunk)[1].any(axis=1) for chunk in chunks])
        for done, fits in self._null_batch.solve(numbers[left]) if self.null.cone is None else ():
            found = fits.solution
            params[done - first], self.null_loglik[done], left[done - first] = found.params, found.loglik, False

        single = BatchResults(int(left.sum()), model.names, keeps_cov=False)
        single.fit_singly(lambda place: self._problem_of(numbers[left][place], with_candidate=False))
        self.null_loglik[numbers[left]] = single.loglik
        with np.errstate(invalid="ignore"):
            params[left] = model.params_of(single.coef.T).T
        return params

    def _problem_of(self, number: int, with_candidate: bool) -> Problem:
        """The model on the rows where this candidate is present."""
        problem, response = self.problem, self.model.response
        (values,), (missing,) = self.source.columns(np.array([number]))
        rows = self.rows[~missing]
        frame = (self.frame if with_candidate else problem.frame).subset(rows, problem.frequencies[~missing])
        X, aliased = problem.loaded.user_rows(rows), self.model.aliasing.aliased
        if with_candidate:
            X, aliased = np.column_stack([X, values[~missing]]), np.append(aliased, False)
        outcome, reference = response.outcome(problem.data.y[rows]), response.reference_for(self.options.needs)
        return member_problem(frame, outcome, X, self.options, aliased, reference)


def _chunks(numbers: np.ndarray, size: int) -> list[np.ndarray]:
    return [numbers[start : start + size] for start in range(0, len(numbers), size)]


def _tiled_on_device(source: Candidates, numbers: np.ndarray, tiling: Tiling) -> jax.Array:
    """Complete candidates as (candidates, tiles, 1, length), on JAX's default device.

    The host copies runs of bytes in the order in which they lie, and leaves the transposing to the accelerator.
    """
    values, size = source.values, len(numbers)
    start = min(numbers.min(), values.shape[1] - size)
    if start >= 0 and numbers.max() < start + size:  # also the last chunk, in which some are repeated
        chunk, positions = values[source.rows, start : start + size], numbers - start
    else:
        chunk, positions = values[:, numbers][source.rows], np.arange(size)
    by_rows = abs(chunk.strides[0]) > abs(chunk.strides[1])
    padded = np.empty((tiling.capacity, size), values.dtype, order="C" if by_rows else "F")
    padded[: len(chunk)], padded[len(chunk) :] = chunk, 0
    program = compiled(_as_tiles, Placement.choose().devices[0], by_rows, tiling.length)
    return program(padded if by_rows else padded.T, positions)


def _as_tiles(by_rows: bool, length: int, chunk: jax.Array, positions: jax.Array) -> jax.Array:
    candidates = jnp.take(chunk.T if by_rows else chunk, positions, axis=0, mode="clip")
    return candidates.reshape(len(positions), -1, 1, length)
