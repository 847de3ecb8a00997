"""`scan_threshold`: the p-value that controls the chance of any false finding in a score scan."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse, special

from jaxglm.engine.progress import progress_bar
from jaxglm.engine.threads import serial_blas
from jaxglm.errors import DataError, check_level
from jaxglm.formula.candidates import Candidates, StoredCandidates
from jaxglm.inference.sampler import Sampler
from jaxglm.inference.scan.findings import in_chunks
from jaxglm.inference.scan.null import NullModel
from jaxglm.inference.scan.rare import rare_among
from jaxglm.inference.scan.saddlepoint import CENTRE, Saddlepoint
from jaxglm.inference.validity import require_likelihood
from jaxglm.results.fit import Fit

_MOST_VALUES = 2**26
_READ_AT_ONCE, _COLUMNS_AT_ONCE = 1024, 16


@serial_blas
def scan_threshold(
    fit: Fit,
    candidates: Any,
    n: int = 1000,
    *,
    level: float = 0.95,
    seed: int | None = None,
    missing_value: float | None = None,
    progress: bool = True,
) -> float:
    """Find the p-value below which a score scan's findings are significant, allowing for all the candidates.

    It draws responses from the fit, and takes the smallest p-value of each draw. Unlike Bonferroni's threshold, it
    allows for candidates that are correlated, or too rare to reach a small p-value.

    Args:
        fit: The model without the candidates, as for `scan`.
        candidates: As for `scan`.
        n: The number of draws.
        level: The chance that no p-value is below the threshold, if no candidate has an effect.
        seed: It fixes the draws.
        missing_value: A code that stands for a missing value, as NaN does. Here it counts as the candidate's mean.
        progress: Whether long work shows a progress bar.

    Examples:
        Ten copies of a candidate cost no more than one.

        >>> import jaxglm as jg
        >>> data = jg.datasets.mental()
        >>> fit = jg.fit("impairment ~ ses", data, "cumulative")
        >>> 0.03 < jg.scan_threshold(fit, data[["life"]].to_numpy().repeat(10, axis=1), seed=0) < 0.08
        True
    """
    require_likelihood(fit, "scan_threshold", "scan(adjust='holm')")
    fit.inner.model.options.check_batchable("scan_threshold")
    check_level(level)
    sampler, null = Sampler.of(fit, "scan_threshold", by_unit=True), NullModel(fit.inner)
    saddlepoint = Saddlepoint(null)
    if fit.penalty is not None or not (saddlepoint.applies or fit.family.is_quadratic):
        raise DataError(
            "scan_threshold needs an unpenalised Gaussian, binary, ordinal or count model with one slope for each "
            "candidate. Use scan(adjust='holm')."
        )
    if fit.family.has_precision_weights:
        raise DataError("scan_threshold does not take precision_weights. Use scan(adjust='holm').")
    if not isinstance(n, int | np.integer) or (rank := math.floor((1 - level) * (n + 1) + 1e-9)) < 1:
        raise DataError(f"n={n!r} must be a whole number, and at least {math.ceil(1 / (1 - level))} at this level.")
    stored, generator = StoredCandidates.read(candidates, null.problem.frame.table), np.random.default_rng(seed)
    smallest = np.zeros(n)  # the log of each draw's smallest p-value, where that matters
    batches = in_chunks(np.arange(n), max(_MOST_VALUES // len(null.used), 1))
    with progress_bar(len(batches) * len(stored.names), "candidates", progress) as bar:
        for draws in batches:
            scores = _efficient_scores(null, sampler, generator, len(draws))
            for chunk in stored.chunks():
                for values in _filled(null, Candidates.of(chunk, null.table_rows, missing_value)):
                    _lower(smallest, draws, rank, saddlepoint, values, _z(null, values, scores, fit.dispersion))
                    bar.update(values.shape[0])
    return float(np.exp(np.sort(smallest)[rank - 1]))


def _efficient_scores(null: NullModel, sampler: Sampler, generator: np.random.Generator, count: int) -> np.ndarray:
    """Each row's score in some draws, as (rows, draws), after one Newton step of the null's parameters."""
    scores, n_rows = np.empty((len(null.used), count)), len(null.used)
    for draw in range(count):
        y = sampler.draw(generator).astype(null.rows.y.dtype)
        by_unit = null.row_derivatives(y, slice(None) if len(y) == n_rows else sampler.rows)[0]
        first = np.array([np.bincount(sampler.rows, part, n_rows) for part in by_unit])
        step = null.inverse @ null.model.spec.pullback(null.model.form.pullback_sum(first, null.rows.X))
        scores[:, draw] = (null.shift.T @ first)[0] - null.terms.linear[:, 1:] @ step
    return scores


def _filled(null: NullModel, source: Candidates) -> Iterator[Any]:
    """Yield the candidates as (candidates, rows), with their means where missing. Rare ones are sparse."""
    for numbers in in_chunks(source.numbers, _READ_AT_ONCE):
        rare, values = rare_among(null, source, numbers)
        values.data[np.isnan(values.data)] = 0
        yield values
        for some in in_chunks(np.setdiff1d(numbers, rare), _COLUMNS_AT_ONCE):
            values, missing = source.columns(some)
            means = values.sum(axis=1, keepdims=True) / np.maximum((~missing).sum(axis=1, keepdims=True), 1)
            yield np.where(missing, means, values) - means * null.model.design.intercept


def _z(null: NullModel, values: Any, scores: np.ndarray, dispersion: float) -> np.ndarray:
    """The size of the standardised score, as (candidates, draws). It is zero for a candidate that has no test."""
    curvature = (values * values) @ null.terms.curvature
    information = null.efficient(values @ null.terms.linear, curvature)[1]
    information = np.where(information > 1e-9 * np.abs(curvature), information, np.inf)
    return np.abs(values @ scores) / np.sqrt(information * dispersion)[:, None]


def _lower(
    smallest: np.ndarray, draws: np.ndarray, rank: int, saddlepoint: Saddlepoint, values: Any, z: np.ndarray
) -> None:
    """Bring `smallest` up to date. A p-value above the threshold so far cannot change it, and is not computed."""
    if not saddlepoint.applies:
        smallest[draws] = np.minimum(smallest[draws], math.log(2) + special.log_ndtr(-z.max(axis=0, initial=0)))
        return
    bound = np.partition(smallest, rank - 1)[rank - 1]
    for place, own in enumerate(z):
        for draw in np.argsort(-own)[:rank]:
            if own[draw] <= CENTRE:
                log_p = math.log(2) + special.log_ndtr(-own[draw])
            elif sparse.issparse(values):
                cells = slice(*values.indptr[place : place + 2])
                log_p = saddlepoint.log_p(own[draw], values.data[cells], values.indices[cells])
            else:
                log_p = saddlepoint.log_p_of_column(own[draw], values[place])
            if log_p >= bound:
                break
            smallest[draws[draw]] = min(smallest[draws[draw]], log_p)
            bound = np.partition(smallest, rank - 1)[rank - 1]
