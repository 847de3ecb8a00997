"""The tests of candidates as whole columns: by sums at the null fit, in a batch, or failing those by single fits."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from jaxglm.core import newton
from jaxglm.core.objective import Objective
from jaxglm.core.rows import Rows
from jaxglm.core.solution import Status
from jaxglm.engine.batch import driver
from jaxglm.engine.batch.results import BatchResults
from jaxglm.engine.placement import Placement
from jaxglm.engine.problem import Problem
from jaxglm.engine.programs import compiled
from jaxglm.engine.single import Estimate, estimate
from jaxglm.engine.threads import parallel_map
from jaxglm.engine.tiling import Tiling
from jaxglm.errors import ConvergenceError, DataError, TooFewLevels
from jaxglm.formula.candidates import Candidates
from jaxglm.inference.scan.findings import Findings, in_chunks
from jaxglm.inference.scan.null import NullModel
from jaxglm.inference.scan.rare import RareScan
from jaxglm.inference.scan.saddlepoint import CENTRE

# The null fits that candidates with missing values need are held for this many at a time.
_NULL_FITS_AT_ONCE = 2**15
# The host examines this many candidates at a time.
_EXAMINED_AT_ONCE = 16
_SUMMED_AT_ONCE, _ROWS_AT_ONCE = 64, 1024
# A sandwich needs a candidate to be spread over more units than this, or over a fifth of them where they are few.
_ENOUGH_UNITS = 30


@dataclass(frozen=True)
class ColumnScan:
    """Fills in `found` for the candidates of `source`. It leaves to `rare` those that it can take."""

    rare: RareScan
    source: Candidates
    found: Findings
    _counted_on_device: list[tuple[np.ndarray, jax.Array]] = field(default_factory=list)

    @property
    def null(self) -> NullModel:
        return self.rare.null

    @property
    def _stays_on_host(self) -> bool:
        """Otherwise the host need not look at the candidates."""
        return self.null.problem.data.placement.on_cpu or self.source.may_be_missing or self.source.is_sparse

    def run(self) -> None:
        rare, found, results = self.rare, self.found, self.found.results
        if self.null.model.options.needs_single_fits:
            return self._run_singly()
        if self._stays_on_host or rare.firth:
            rare.run(self.source, found)
        columns = results.pending()
        if rare.is_one_step and self._stays_on_host and len(columns):
            _in_threads(self._sum, in_chunks(columns, _SUMMED_AT_ONCE))
        if rare.firth:
            left = self._drop_constant(results.pending())
            _in_threads(self._fit_firth, left[rare.needs_firth(found.carriers[left])].tolist())
        left, refits_nulls = results.pending(), rare.test != "wald" and self.source.may_be_missing
        for chunk in in_chunks(left, _NULL_FITS_AT_ONCE if refits_nulls else max(len(left), 1)):
            self._fit(chunk, self._refit_nulls(chunk) if refits_nulls else None)
        for numbers, carriers in self._counted_on_device:
            found.carriers[numbers] = carriers
        found.settle_statuses()
        if rare.firth:
            _in_threads(self._fit_firth, np.flatnonzero(results.status == Status.SEPARATION).tolist())
        if rare.test == "score" and rare.saddlepoint.applies:
            _in_threads(self._correct_tails, in_chunks(left[np.abs(self._z(left)) > CENTRE], _EXAMINED_AT_ONCE))

    def _run_singly(self) -> None:
        """Wald's test or the likelihood ratio, for a model that the driver cannot fit."""
        null, found, numbers = self.null, self.found, self.found.results.pending()
        has_gaps = np.zeros(len(found.nobs), bool)
        for chunk in in_chunks(numbers, _EXAMINED_AT_ONCE):
            has_gaps[chunk] = self.read(chunk)[1].any(axis=1)
        found.results.fit_singly(self._problem_of, numbers)
        if self.rare.test == "lr":
            own = np.flatnonzero(has_gaps)
            nulls = BatchResults(len(own), null.model.names, keeps_cov=False)
            nulls.fit_singly(lambda place: null.problem_on(self._present(own[place])))
            found.null_loglik[own] = nulls.loglik
        self.mark_degenerate(numbers)
        found.settle_statuses()

    def read(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`Candidates.columns`, which are counted on the way."""
        values, missing = self.source.columns(numbers)
        values = np.ascontiguousarray(values)
        self.found.carriers[numbers] = [
            np.count_nonzero(row) for row in (values if values.itemsize == 1 else values != 0)
        ]
        if self.source.may_be_missing and missing.any():
            self.found.nobs[numbers] = ~missing @ self.null.problem.frequencies
        return values, missing

    def _sum(self, numbers: np.ndarray) -> None:
        """The Newton step from the null fit of those that are complete."""
        values, missing = self.read(numbers)
        # Small whole numbers are exact in float32, which halves the work.
        is_rough = values.itemsize == 1 and self.rare.test == "score" and 1e-9 < self.null.terms.curvature.max() < 1e9
        terms = self.null.rough_terms if is_rough else self.null.terms
        if self.source.may_be_missing and missing.any():
            complete = ~missing.any(axis=1)
            numbers, values = numbers[complete], values[complete]
        # A large mean would cancel, and take the digits with it.
        origin = values[:, :1].astype(float) if self.null.model.design.intercept and values.itemsize > 1 else None
        linear, curvature = np.zeros((len(numbers), terms.linear.shape[1])), np.zeros(len(numbers))
        for start in range(0, values.shape[1], _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            block = values[:, rows].astype(terms.linear.dtype) if origin is None else values[:, rows] - origin
            linear += block @ terms.linear[rows]
            curvature += np.square(block, out=block) @ terms.curvature[rows]
        settled = np.isin(numbers, self.found.keep_scores(self.null, numbers, linear, curvature, is_rough))
        if self.rare.test == "score" and self.rare.saddlepoint.applies:
            z = self._z(numbers)
            for place in np.flatnonzero(settled & (np.abs(z) > CENTRE)):
                self.found.log_p[numbers[place]] = self.rare.saddlepoint.log_p_of_column(z[place], values[place])

    def _z(self, numbers: np.ndarray) -> np.ndarray:
        return self.found.results.coef[numbers, 0] / np.sqrt(self.found.results.cov[numbers, 0, 0])

    def _correct_tails(self, numbers: np.ndarray) -> None:
        for number, z, values, missing in zip(numbers, self._z(numbers), *self.source.columns(numbers), strict=True):
            filled = np.where(missing, values[~missing].mean(), values)
            self.found.log_p[number] = self.rare.saddlepoint.log_p_of_column(z, filled)

    def _fit(self, numbers: np.ndarray, nulls: np.ndarray | None) -> None:
        """`nulls` are the parameters of their own null fits."""
        results, places, is_score = self.found.results, self.null.wide.places, self.rare.test == "score"
        batch = self._batch(numbers, nulls if is_score else None)
        for done, fits in batch.one_step(numbers) if is_score else batch.solve(numbers, self._sift):
            results.keep(done, list(results.names), fits.of_params(places))
        left = self._sift(results.pending(numbers))
        results.fit_singly(self._problem_of, left, self._one_step if is_score else None)
        self.mark_degenerate(numbers)

    def mark_degenerate(self, numbers: np.ndarray) -> None:
        results = self.found.results
        if self.null.model.options.is_robust:
            for chunk in in_chunks(numbers, _EXAMINED_AT_ONCE):
                results.degenerate[chunk] |= self._is_too_rare(chunk) | (results.df[chunk] < len(results.names))
            results.degenerate &= results.status != Status.TOO_FEW

    def _one_step(self, number: int, problem: Problem) -> Estimate:
        """The score test of one candidate, which is a Newton step from the null fit on its rows."""
        null, model = self.null.problem_on(self._present(number)), problem.model
        found = estimate(null.objective, null.model.options)
        coef, objective = null.model.coefficients_of(found.params), problem.objective
        if found.cone is not None and found.objective is not None:
            free = model.spec.free & np.append(found.objective.spec.free, model.spec.free[len(found.params) :])
            limit = objective.data.with_rows(possible=found.objective.data.rows.possible)
            objective = Objective(model.spec._replace(free=free), limit)
        with np.errstate(all="ignore"):
            params = model.params_of(np.pad(coef, (0, len(model.names) - len(coef))))
            step = newton.full_step(objective.derivatives(params), params, objective.spec.free, np.inf)
        if not np.isfinite(step.params).all():
            raise ConvergenceError("The model has no finite maximum on the candidate's rows.")
        return Estimate(step, None, objective)

    def _fit_firth(self, number: int) -> None:
        """The penalised likelihood-ratio test by single fits. The candidate stays in the penalty of both."""
        found, results = self.found, self.found.results
        try:
            problem = self._problem_of(number)
            model, own = problem.model, problem.model.names.index(results.names[0])
            if not model.identified[own]:
                raise TooFewLevels("The covariates explain the candidate.")
            full = problem.objective.with_spec(firth=model.spec.free)
            without = full.with_spec(free=model.spec.free & (np.arange(len(model.spec.free)) != model.reported[own]))
            best, restricted = (estimate(objective, model.options) for objective in (full, without))
        except (TooFewLevels, ConvergenceError, DataError) as error:
            results.mark(
                np.array([number]), Status.TOO_FEW if isinstance(error, TooFewLevels) else Status.NOT_CONVERGED
            )
            return
        values = [full.penalised(one.params).loglik for one in (best, restricted)]
        (results.loglik[number], found.null_loglik[number]), found.firth[number] = values, True
        variance = model.covariance_of(np.asarray(best.solution.cov))[own, own]
        found.keep(np.array([number]), model.coefficients_of(best.params)[own], variance)

    def _is_too_rare(self, numbers: np.ndarray) -> np.ndarray:
        """Judged by the effective number of units, from each one's share in the candidate's sum of squares."""
        members, copies = self._units
        values, missing = self.source.columns(numbers)
        weights, values = self.null.weights * ~missing, np.where(missing, 0, values)
        with np.errstate(all="ignore"):
            mean = np.average(values, 1, weights + (weights.sum(axis=1, keepdims=True) == 0), keepdims=True)
            shares = (weights * (values - mean * self.null.model.design.intercept) ** 2) @ members
            effective = shares.sum(axis=1) ** 2 / (shares**2 @ (1 / copies))
        return effective <= np.clip((weights @ members > 0) @ copies / 5, 2, _ENOUGH_UNITS)

    @cached_property
    def _units(self) -> tuple[sparse.csr_array, np.ndarray]:
        """Which unit each row is in, and the frequency of each unit."""
        units, copies = self.null.problem.units()
        rows = np.arange(len(self.null.used))
        return sparse.csr_array((np.ones(len(rows)), (rows, rows if units is None else units))), copies

    @cached_property
    def _null_batch(self) -> driver.Batch:
        """The fitted model, on the rows where a candidate is present."""
        null, count = self.null, len(self.source.names)
        model, frame, data, rows = null.model, null.problem.frame, null.problem.data, null.used
        tiling = driver.member_tiling(model.form, len(rows), data.matrix.n_columns, count, data.placement)
        shared = driver.shared_rows(frame, data.matrix, rows, tiling, model.form, data.y[rows])
        if null.possible is not None:
            shared = shared._replace(possible=~tiling.vectors(~null.possible, bool).swapaxes(0, 1))

        def own_rows(numbers: np.ndarray) -> Rows:
            return Rows(weights=tiling.vectors(null.weights * ~self.source.columns(numbers)[1]))

        spec, cov = null.fitted.maximised.spec, np.asarray(null.fitted.estimate.solution.cov)
        options = model.options.for_refits
        return driver.Batch(spec, frame, tiling, shared, own_rows, options, data.radius, null.params, cov)

    def _batch(self, numbers: np.ndarray, starts: np.ndarray | None) -> driver.Batch:
        """The candidate's slopes start at zero; the others at the fit, or at the `starts` of these `numbers`."""
        null, n_slopes = self.null, self.null.model.form.slopes_per_column
        own_starts = None if starts is None else np.pad(starts, [(0, 0), (0, n_slopes)])
        return replace(
            self._null_batch,
            spec=null.wide_spec,
            frame=null.wide.frame,
            own_rows=self._own_rows,
            params=np.pad(null.params, (0, n_slopes)),
            cov=None,
            own_params=None if own_starts is None else lambda some: own_starts[numbers.searchsorted(some)],
            adds_column=True,
            wants_loglik=self.rare.test == "lr",
        )

    def _own_rows(self, numbers: np.ndarray) -> Rows:
        """The candidates keep their own dtype, so int8 is sent as an eighth of the bytes."""
        null, source = self._null_batch, self.source
        if not self._stays_on_host:
            added, carriers = _tiled_on_device(source, numbers, null.tiling)
            self._counted_on_device.append((numbers, carriers))
            return Rows(added=added)
        values, missing = self.read(numbers)
        added = null.tiling.vectors(values, values.dtype)[:, :, None]
        if not source.may_be_missing:
            return Rows(added=added)
        present = null.tiling.vectors(~missing, bool)
        is_weighted = self.null.problem.data.rows.weights is not None
        return Rows(added=added, weights=present * null.shared.weights if is_weighted else present)

    def _sift(self, numbers: np.ndarray) -> np.ndarray:
        """Those that are left once the ones that need no fit of their own are settled."""
        return self._drop_extreme(self._drop_constant(numbers))

    def _drop_constant(self, numbers: np.ndarray) -> np.ndarray:
        varies, null = np.ones(len(numbers), bool), self.null
        for position, number in enumerate(numbers):
            (values,), (missing,) = self.read(number[None])
            present = values[~missing & null.is_live]
            varies[position] = (present != (present[:1] if null.model.design.intercept else 0)).any()
        self.found.results.mark(numbers[~varies], Status.TOO_FEW)
        return numbers[varies]

    def _drop_extreme(self, numbers: np.ndarray) -> np.ndarray:
        """If an infinite slope fits every carrier perfectly, what remains is the null model on the other rows."""
        null, limits = self.null, np.zeros(len(numbers))
        if self.rare.test == "score" or not null.ends.any():
            return numbers
        for position, number in enumerate(numbers):
            values = self.source.columns(number[None])[0][0] * null.is_live
            agreement = np.sign(values.astype(float)) @ null.ends
            limits[position] = np.sign(agreement) * (abs(agreement) == np.count_nonzero(values))
        extreme = numbers[limits != 0]

        def others(numbers: np.ndarray) -> np.ndarray:
            values, missing = self.source.columns(numbers)
            return ~missing & (values == 0)

        if self.rare.test == "lr" and len(extreme):
            self.found.results.loglik[extreme] = self._null_maxima(extreme, others)[1]
        # Where the other rows allow no model, the candidate needs a fit after all.
        limits[np.isnan(self.found.results.loglik[numbers]) & (self.rare.test == "lr")] = 0
        self.found.keep(numbers[limits != 0], limits[limits != 0] * np.inf, np.array(np.nan), Status.SEPARATION)
        return numbers[limits == 0]

    def _refit_nulls(self, numbers: np.ndarray) -> np.ndarray:
        """Refit the model without the candidate for those that have missing values. Returns the parameters of all."""
        params = np.tile(self.null.params, (len(numbers), 1))
        chunks = in_chunks(numbers, _EXAMINED_AT_ONCE)
        own = np.concatenate([self.source.columns(chunk)[1].any(axis=1) for chunk in chunks])
        maxima = self._null_maxima(numbers[own], lambda some: ~self.source.columns(some)[1])
        params[own], self.found.null_loglik[numbers[own]] = maxima
        return params

    def _null_maxima(
        self, numbers: np.ndarray, kept: Callable[[np.ndarray], np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The parameters and log-likelihoods of the null model, on the rows that are `kept` for each candidate."""
        null, tiling = self.null, self._null_batch.tiling
        params, loglik, left = (
            np.zeros((len(numbers), len(null.params))),
            np.zeros(len(numbers)),
            np.ones(len(numbers), bool),
        )
        batch = replace(self._null_batch, own_rows=lambda some: Rows(weights=tiling.vectors(null.weights * kept(some))))
        for done, fits in batch.solve(numbers):
            places = numbers.searchsorted(done)
            params[places], loglik[places], left[places] = fits.solution.params, fits.solution.loglik, False

        single = BatchResults(int(left.sum()), null.model.names, keeps_cov=False)
        single.fit_singly(lambda place: null.problem_on(kept(numbers[left][place][None])[0]))
        with np.errstate(invalid="ignore"):
            params[left], loglik[left] = null.model.params_of(single.coef.T).T, single.loglik
        return params, loglik

    def _present(self, number: int) -> np.ndarray:
        return ~self.source.columns(np.array([number]))[1][0]

    def _problem_of(self, number: int) -> Problem:
        """The model with this candidate, on the rows where it is present."""
        values, missing = self.source.columns(np.array([number]))
        return self.null.problem_on(~missing[0], self.null.wide, values)


def _in_threads(function: Callable[..., None], items: list) -> None:
    """The first call fills the caches, which the threads would each compute."""
    for some in (items[:1], items[1:]):
        list(parallel_map(function, some))


def _tiled_on_device(source: Candidates, numbers: np.ndarray, tiling: Tiling) -> tuple[jax.Array, jax.Array]:
    """Complete candidates as (candidates, tiles, 1, length), and their numbers of carriers, on JAX's default device.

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


def _as_tiles(by_rows: bool, length: int, chunk: jax.Array, positions: jax.Array) -> tuple[jax.Array, jax.Array]:
    candidates = jnp.take(chunk.T if by_rows else chunk, positions, axis=0, mode="clip")
    return candidates.reshape(len(positions), -1, 1, length), jnp.count_nonzero(candidates, axis=1)
