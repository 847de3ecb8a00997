"""`bootstrap`: one data set, many weightings."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd

from jaxglm.batch import driver, resampling
from jaxglm.batch.member import member_model
from jaxglm.batch.replicates import Bootstrap, Resampler, apply_statistic
from jaxglm.batch.results import OK, TOO_FEW, Results
from jaxglm.core.screen import largest_variance
from jaxglm.design.grouping import grouping_columns, groups_of
from jaxglm.errors import DataError, check_choice, check_count
from jaxglm.model.model import Model
from jaxglm.model.options import check_seed
from jaxglm.model.result import Fit
from jaxglm.model.sampler import Sampler
from jaxglm.model.validity import require_rows
from jaxglm.runtime.progress import progress_bar
from jaxglm.runtime.threads import serial_blas

Kind = Literal["pairs", "cluster", "stratified", "parametric", "bayesian"]


@serial_blas
def bootstrap(
    fit: Fit,
    n: int,
    kind: Kind | None = None,
    by: Any = None,
    statistic: Callable[[Any], Any] | None = None,
    seed: int | None = None,
    *,
    progress: bool = True,
) -> Bootstrap:
    """Refit a model on `n` resamples of its rows. A row of frequency weight f counts as f units.

    The units are those of the fit's errors. With a sandwich or sampling weights, a row of a table of counts is one
    unit. The stratified and the Bayesian bootstrap keep a fit's clusters whole.

    Args:
        fit: The model.
        n: The number of replicates.
        kind: `"pairs"` draws units with replacement, `"stratified"` does so within the groups of `by`, and
            `"cluster"` draws those groups whole, or else the fit's clusters. `"parametric"` draws new responses
            from the fit, and `"bayesian"` gives the units Dirichlet weights. The default is `"cluster"` if the
            fit has clusters, and otherwise `"pairs"`. Sampling weights multiply the counts that are drawn.
        by: A column of the fitted table, a list of them, or a value for each of its rows.
        statistic: A JAX function of the coefficients, an array in the order of `fit.coef`. It returns a
            number, an array or a dict of numbers, which are reported in place of the coefficients.
        seed: Replicate i depends on the seed and on i alone.
        progress: Whether long work shows a bar.

    >>> import jaxglm as jg
    >>> fit = jg.fit("ideology ~ party", jg.datasets.ideology(), "cumulative", weights="count")
    >>> jg.bootstrap(fit, 2000, seed=0).confint().loc["party[T.Dem]"].round(1).tolist()
    [-1.2, -0.7]
    """
    require_rows(fit, "bootstrap")
    check_count("n", n)
    seed = check_seed(seed)
    if statistic is not None:
        apply_statistic(statistic, fit.coef.to_frame().T)  # so that a faulty one fails before the work
    default = "pairs" if fit._model.problem.clusters is None else "cluster"
    resampler = _resampler(fit, n, default if kind is None else kind, by, seed)
    with progress_bar(n, "replicates", progress) as bar:
        results = _refit(fit, resampler, n, bar)
    estimable = ~fit.coef.index.isin(fit.aliased)
    results.codes[(results.codes == OK) & np.isnan(results.coef[:, estimable]).any(axis=1)] = TOO_FEW
    results.warn_of_failures(pd.RangeIndex(n), "replicates", advice="They are kept, and widen the intervals.")
    return Bootstrap.of(fit, resampler, results, statistic)


def _resampler(fit: Fit, n: int, kind: Kind, by: Any, seed: int) -> Resampler:
    check_choice("kind", kind, get_args(Kind))
    model = fit._model
    problem, design = model.problem, model.design
    own_clusters = kind == "cluster" and by is None and problem.clusters is not None
    if (by is None) == (kind in ("cluster", "stratified")) and not own_clusters:
        raise DataError("by goes with kind='cluster' or kind='stratified', and they need it.")
    rows, frequencies = problem.used_rows, model.frequencies
    units, copies = model.units(kind != "pairs") if kind != "parametric" else (None, frequencies)
    if kind in ("pairs", "stratified", "parametric") and not np.allclose(copies, np.rint(copies), rtol=1e-12, atol=0):
        raise DataError(
            f"The {kind} bootstrap draws whole units, but some weights are fractional. Use kind='bayesian'."
        )
    sampler = Sampler.of(fit, "The parametric bootstrap") if kind == "parametric" else None
    batch_rows, y = (rows, problem.y[rows]) if sampler is None else (rows[sampler.rows], sampler.y)
    shape = driver.plan_shape(model.layout, len(batch_rows), len(design.columns), n, problem.placement)

    scheme: resampling.Scheme
    if sampler is not None:
        scheme = resampling.Parametric(seed, frequencies, shape, sampler)
    elif kind == "cluster":
        clusters = (
            np.unique(np.asarray(problem.clusters)[rows], return_inverse=True)[1]
            if own_clusters
            else _groups(model, by, rows, least=2)
        )
        scheme = resampling.Clusters(seed, frequencies, shape, clusters)
    else:
        strata = None if by is None else _groups(model, by, rows, least=1)
        strata = strata if strata is None or units is None else _strata_of_units(strata, units, copies)
        own = (
            resampling.Bayesian(seed, copies, shape)
            if kind == "bayesian"
            else resampling.Pairs(seed, copies, shape, strata)
        )
        scheme = own if units is None else resampling.Clusters(seed, frequencies, shape, units, own)
    return Resampler(kind, scheme, batch_rows, y)


def _strata_of_units(strata: np.ndarray, units: np.ndarray, copies: np.ndarray) -> np.ndarray:
    own = strata[np.unique(units, return_index=True)[1]]
    if (own[units] != strata).any():
        raise DataError("by varies within a cluster, but clusters are drawn whole. Use kind='cluster' without by.")
    if np.bincount(own, copies).min() < 2:
        raise DataError("A stratum has a single cluster or row of counts, so it cannot be resampled. Merge strata.")
    return own


def _groups(model: Model, by: Any, rows: np.ndarray, least: int) -> np.ndarray:
    """A code from 0 for each of the `rows`, with no code unused."""
    design = model.design
    groups = design.selection.of_design(groups_of(grouping_columns(design.table, by))[0])[rows]
    if (groups < 0).any():
        raise DataError(f"by is missing in {(groups < 0).sum()} of the fitted rows. Fill it in, or fit without them.")
    found, codes = np.unique(groups, return_inverse=True)
    if len(found) < least:
        raise DataError("by has the same value in every fitted row, so there is nothing to resample.")
    return codes


def _refit(fit: Fit, resampler: Resampler, n: int, bar: Any) -> Results:
    model, found = fit._model, fit._estimate
    problem, layout, scheme = model.problem, model.layout, resampler.scheme
    options = replace(model.options.for_refits, cov="observed")
    design = replace(model.design, selection=replace(model.design.selection, clusters=None))
    results = Results(n, model.names, bar, keeps_cov=False)
    if found.limit is None:
        sampling = None if problem.sampling is None else scheme.shape.vectors(problem.sampling[resampler.rows])
        shared = driver.shared_fields(design, problem.matrix, resampler.rows, scheme.shape, layout, resampler.y)
        shared["weights"] = scheme.shape.vectors(np.ones(len(resampler.rows))) if sampling is None else sampling

        def draw(replicates: np.ndarray) -> dict[str, Any]:
            drawn = scheme.draw(replicates)
            if sampling is not None and "weights" in drawn:
                drawn["weights"] = drawn["weights"] * sampling
            return drawn

        # The last step leaves an error of reach * tol^2 / 2 standard errors at most; the screen limits reach * tol.
        radius = problem.matrix.radius
        reach = radius * np.sqrt(largest_variance(found.cov))
        tol = min(3e-3 / np.sqrt(reach), 2e-3 / reach, 1e-2)
        batch = driver.Batch(
            problem,
            design,
            scheme.shape,
            shared,
            draw,
            options,
            radius,
            found.params,
            found.cov,
            loglik=False,
            loose_tol=tol,
        )
        for replicates, solved in batch.solve(np.arange(n)):
            solved = driver.on_user_scale(solved._replace(cov=None), problem, model.basis)
            results.keep(replicates, model.names, solved.among(slice(None), model.reported))

    def model_of(replicate: int) -> Model:
        weights, y = resampler.replicate(replicate)
        drawn = np.flatnonzero(weights)
        rows, reference = resampler.rows[drawn], model.response.reference_for(options.needs)
        outcome, X = model.response.outcome(y[drawn]), model.loaded.user_rows(rows)
        return member_model(design.subset(rows, weights[drawn]), outcome, X, options, model.basis.aliased, reference)

    results.settle(model_of)
    return results
