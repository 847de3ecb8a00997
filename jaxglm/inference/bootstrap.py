"""`bootstrap`: one data set, many weightings."""

from dataclasses import replace
from functools import partial
from typing import get_args

import numpy as np
import pandas as pd

from jaxglm.core.existence import largest_variance
from jaxglm.core.families import Matched
from jaxglm.core.solution import Status
from jaxglm.core.standardiser import Standardiser
from jaxglm.engine.batch import driver
from jaxglm.engine.batch.member import member_problem
from jaxglm.engine.batch.reduced import Reducer
from jaxglm.engine.batch.results import BatchResults
from jaxglm.engine.fitted import FittedModel
from jaxglm.engine.options import PerRow, check_seed
from jaxglm.engine.problem import Problem
from jaxglm.engine.progress import ProgressBar, progress_bar
from jaxglm.engine.threads import serial_blas
from jaxglm.errors import DataError, check_choice, check_count
from jaxglm.formula.frame import ModelFrame
from jaxglm.formula.grouping import grouping_columns, groups_of
from jaxglm.inference import resampling
from jaxglm.inference.replicates import Bootstrap, BootstrapKind, Resampler, Statistic, apply_statistic, bootstrap_of
from jaxglm.inference.sampler import Sampler
from jaxglm.inference.validity import check_fit
from jaxglm.results.fit import Fit


@serial_blas
def bootstrap(
    fit: Fit,
    n: int,
    kind: BootstrapKind | None = None,
    by: PerRow = None,
    statistic: Statistic | None = None,
    seed: int | None = None,
    *,
    progress: bool = True,
) -> Bootstrap:
    """Refit a model on `n` resamples of its rows. A row of frequency weight f counts as f units.

    The units are those of the fit's errors. With a sandwich or sampling weights, a row of a table of counts is one
    unit. The stratified and the Bayesian bootstrap keep a fit's clusters whole.

    Args:
        fit: The model, which must still have its rows.
        n: The number of replicates.
        kind: `"pairs"` draws units with replacement, `"stratified"` does so within the groups of `by`, and
            `"cluster"` draws those groups whole, or else the fit's clusters. `"parametric"` draws new responses
            from the fit, and `"bayesian"` gives the units Dirichlet weights. The default is `"cluster"` if the
            fit has clusters, and otherwise `"pairs"`. Sampling weights multiply the counts that are drawn.
        by: The clusters or strata, as a column of the fitted table, a list of columns, or a value for each row.
        statistic: A JAX function of the coefficients, an array in the order of `fit.coef`. It returns a
            number, an array or a dict of numbers, which are reported in place of the coefficients.
        seed: A whole number. Replicate i depends on the seed and on i alone, whatever the device. By default a new
            seed is drawn.
        progress: Whether long work shows a progress bar.

    Returns:
        The replicates, with their standard errors and confidence intervals.

    Examples:
        >>> import jaxglm as jg
        >>> fit = jg.fit("ideology ~ party", jg.datasets.ideology(), "cumulative", weights="count")
        >>> jg.bootstrap(fit, 2000, seed=0).confint().loc["party[T.Dem]"].round(1).tolist()
        [-1.2, -0.7]
    """
    check_fit(fit)
    problem = fit.inner.problem_for("bootstrap")
    check_count("n", n)
    seed = check_seed(seed)
    if statistic is not None:
        apply_statistic(statistic, fit.coef.to_frame().T)  # so that a faulty one fails before the work
    default = "pairs" if problem.data.rows.clusters is None else "cluster"
    resampler = _resampler(fit, n, default if kind is None else kind, by, seed)
    with progress_bar(n, "replicates", progress) as bar:
        results = _refit(fit.inner, resampler, n, bar)
    estimable = ~fit.coef.index.isin(fit.aliased)
    results.status[(results.status == Status.OK) & np.isnan(results.coef[:, estimable]).any(axis=1)] = Status.TOO_FEW
    results.warn_of_failures(pd.RangeIndex(n), "replicates", advice="They are kept, and widen the intervals.")
    return bootstrap_of(fit, resampler, results, statistic)


def _resampler(fit: Fit, n: int, kind: BootstrapKind, by: PerRow, seed: int) -> Resampler:
    check_choice("kind", kind, get_args(BootstrapKind))
    model, problem = fit.inner.model, fit.inner.problem
    data = problem.data
    own_clusters = kind == "cluster" and by is None and data.rows.clusters is not None
    if isinstance(model.form.family, Matched) and not own_clusters:
        raise DataError("The bootstrap draws matched sets whole, so leave out kind and by.")
    if (by is None) == (kind in ("cluster", "stratified")) and not own_clusters:
        raise DataError("by goes with kind='cluster' or kind='stratified', and they need it.")
    rows, frequencies = data.used_rows, problem.frequencies
    units, copies = problem.units(kind != "pairs") if kind != "parametric" else (None, frequencies)
    if kind in ("pairs", "stratified", "parametric") and not np.allclose(copies, np.rint(copies), rtol=1e-12, atol=0):
        raise DataError(
            f"The {kind} bootstrap draws whole units, but some weights are fractional. Use kind='bayesian'."
        )
    sampler = Sampler.of(fit, "The parametric bootstrap") if kind == "parametric" else None
    batch_rows, y = (rows, data.y[rows]) if sampler is None else (rows[sampler.rows], sampler.y)
    tiling = driver.member_tiling(model.form, len(batch_rows), len(model.design.columns), n, data.placement)

    scheme: resampling.Scheme
    if sampler is not None:
        scheme = resampling.Parametric(seed, frequencies, tiling, sampler)
    elif kind == "cluster":
        clusters = (
            np.unique(np.asarray(data.rows.clusters)[rows], return_inverse=True)[1]
            if own_clusters
            else _groups(problem.frame, by, rows, least=2)
        )
        scheme = resampling.Clusters(seed, frequencies, tiling, clusters)
    else:
        strata = None if by is None else _groups(problem.frame, by, rows, least=1)
        strata = strata if strata is None or units is None else _strata_of_units(strata, units, copies)
        own = (
            resampling.Bayesian(seed, copies, tiling)
            if kind == "bayesian"
            else resampling.Pairs(seed, copies, tiling, strata)
        )
        scheme = own if units is None else resampling.Clusters(seed, frequencies, tiling, units, own)
    return Resampler(kind, scheme, batch_rows, y)


def _strata_of_units(strata: np.ndarray, units: np.ndarray, copies: np.ndarray) -> np.ndarray:
    own = strata[np.unique(units, return_index=True)[1]]
    if (own[units] != strata).any():
        raise DataError("by varies within a cluster, but clusters are drawn whole. Use kind='cluster' without by.")
    if np.bincount(own, copies).min() < 2:
        raise DataError("A stratum has a single cluster or row of counts, so it cannot be resampled. Merge strata.")
    return own


def _groups(frame: ModelFrame, by: PerRow, rows: np.ndarray, least: int) -> np.ndarray:
    """A code from 0 for each of the `rows`, with no code unused."""
    groups = frame.selection.of_design(groups_of(grouping_columns(frame.table, by))[0])[rows]
    if (groups < 0).any():
        raise DataError(f"by is missing in {(groups < 0).sum()} of the fitted rows. Fill it in, or fit without them.")
    found, codes = np.unique(groups, return_inverse=True)
    if len(found) < least:
        raise DataError("by has the same value in every fitted row, so there is nothing to resample.")
    return codes


def _refit(fitted: FittedModel, resampler: Resampler, n: int, bar: ProgressBar) -> BatchResults:
    """Fit the replicates as a batch that starts from the fit, and then singly any that the batch leaves."""
    model, problem, found = fitted.model, fitted.problem, fitted.estimate.solution
    options = replace(model.options.for_refits, cov="observed")
    frame, is_matched = problem.frame, isinstance(model.form.family, Matched)
    frame = frame if is_matched else replace(frame, selection=replace(frame.selection, clusters=None))
    results = BatchResults(n, model.names, bar, keeps_cov=False)

    def columns() -> tuple[Standardiser, np.ndarray, np.ndarray]:
        return model.standardiser, problem.data.matrix.take(resampler.rows), np.ones(len(resampler.rows), bool)

    # The replicates of a fit that is separated by a combination are so too.
    cone = fitted.estimate.cone
    if (cone is None or cone.is_listed) and not is_matched:  # the driver sums over single rows
        tiling, radius = resampler.scheme.tiling, problem.data.radius
        shared = driver.shared_rows(frame, problem.data.matrix, resampler.rows, tiling, model.form, resampler.y)
        sampling = None if shared.sampling is None else np.asarray(shared.sampling)
        # The draws take the place of the frequencies.
        shared = shared._replace(weights=tiling.vectors(np.ones(len(resampler.rows))) if sampling is None else sampling)
        draw, cov = partial(resampler.scheme.draw, sampling=sampling), np.asarray(found.cov)
        # The last step leaves an error of at most reach * tol^2 / 2 standard errors, and the existence check needs
        # reach * tol to be small.
        reach = radius * np.sqrt(largest_variance(cov))
        tol = min(3e-3 / np.sqrt(reach), 2e-3 / reach, 1e-2)
        batch = driver.Batch(model.spec, frame, tiling, shared, draw, options, radius, fitted.estimate.params, cov)
        reducer = Reducer(model.spec, options, tiling, columns, comes_first=cone is not None)
        for replicates, fits in replace(batch, wants_loglik=False, loose_tol=tol, reducer=reducer).solve(np.arange(n)):
            fits = fits._replace(solution=fits.solution._replace(cov=None))
            fits = driver.on_user_scale(fits, model.spec, model.standardiser)
            results.keep(replicates, model.names, fits.of_params(model.reported))

    def problem_of(replicate: int) -> Problem:
        weights, y = resampler.replicate(replicate)
        drawn = np.flatnonzero(weights)
        rows, reference = resampler.rows[drawn], model.response.reference_for(options.needs)
        outcome, X = model.response.outcome(y[drawn]), problem.loaded.user_rows(rows)
        subset = frame.subset(rows, weights[drawn])
        return member_problem(subset, outcome, X, options, model.aliasing.aliased, reference)

    results.fit_singly(problem_of)
    return results
