"""Tests of the assumption that an ordinal model's slopes are the same at every split."""

from dataclasses import replace
from itertools import combinations_with_replacement
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from jaxglm.core.families import Cumulative
from jaxglm.core.links import Link
from jaxglm.errors import ConvergenceError, DataError
from jaxglm.inference.refit import refitted, with_options
from jaxglm.inference.tables import table_of_tests
from jaxglm.inference.wald import quadratic_form
from jaxglm.model.estimate import Estimate, estimate
from jaxglm.model.fitting import warn_of_status
from jaxglm.model.model import Model
from jaxglm.model.options import Options
from jaxglm.model.result import Fit
from jaxglm.model.structure import kinds_of
from jaxglm.model.validity import require_likelihood, require_probabilities, require_rows
from jaxglm.runtime.placement import compiled
from jaxglm.runtime.threads import serial_blas
from jaxglm.runtime.tiles import map_rows


@serial_blas
def parallel_test(fit: Fit) -> pd.DataFrame:
    """Likelihood-ratio tests against a slope for each split: for all terms (`omnibus`), then for each by itself.

    The rows for terms are those of R's `ordinal::nominal_test`. Where a refit crosses or does not converge, `status`
    says so and there is no statistic.

    >>> import jaxglm as jg
    >>> tests = jg.parallel_test(jg.fit("impairment ~ ses + life", jg.datasets.mental(), "cumulative"))
    >>> tests.loc["omnibus", ["statistic", "df"]].astype(float).round(3).tolist()
    [2.349, 4.0]
    """
    _check(fit, "parallel_test")
    model = fit._model
    kinds = zip(model.design.regressors, kinds_of(model.design, model.options), strict=True)
    relaxed = {regressor.term: kind.scores for regressor, kind in kinds if kind.per_split}
    terms = [term for term in fit.terms if relaxed.get(term, ()) is not None]
    if not terms:
        raise DataError("parallel_test has nothing to test, as the model has no term with a common slope.")
    choices = [True, *(relaxed | {term: None} for term in terms)]
    refits = [refitted(with_options(model, nonparallel=choice)) for choice in choices]
    return table_of_tests(
        ["omnibus", *terms],
        [2 * (refit.loglik - fit.loglik) for refit in refits],
        [refit.n_params - fit.n_params for refit in refits],
        status=[refit.status for refit in refits],
    )


@serial_blas
def relax(fit: Fit, nonparallel: Any = True) -> Fit:
    """Refit an ordinal model on the same rows with another value of the option `nonparallel`."""
    require_rows(fit, "relax")
    own = fit._model.options
    asked = Options.read(fit.family, {"nonparallel": nonparallel, "penalty": own.penalty})
    model = with_options(fit._model, nonparallel=asked.nonparallel)
    relaxed = Fit(model, estimate(model.problem, model.options))
    warn_of_status(relaxed)
    return relaxed


@serial_blas
def brant(fit: Fit) -> pd.DataFrame:
    """Brant's (1990) Wald test that binary fits at each split have equal slopes: `omnibus`, then for each column.

    It takes a `Cumulative` fit with parallel slopes and no scale. Where a binary fit is separated or does not
    converge, `status` says so and there is no statistic.
    """
    _check(fit, "brant")
    model = fit._model
    if not isinstance(family := fit.family, Cumulative) or model.layout.slopes_per_column > 1:
        raise DataError("brant is for a Cumulative model without nonparallel or scale. Use parallel_test.")
    kept, n_splits = np.flatnonzero(~model.basis.aliased), model.layout.n_intercepts
    index, df = (
        ["omnibus", *np.array(model.design.columns)[kept]],
        (n_splits - 1) * np.r_[len(kept), np.ones(len(kept))],
    )
    if not len(kept):
        raise DataError("brant has nothing to test, as the model has no slopes.")
    fits = []
    for split, name in enumerate(fit.family.intercept_names(model.response.model_levels)):
        try:
            fits.append(_binary_fit(model, split))
        except ConvergenceError:
            return table_of_tests(index, np.nan * df, df, status=f"not_converged at {name}")
        if fits[-1].limit is not None:
            return table_of_tests(index, np.nan * df, df, status=f"separation at {name}")

    to_slopes = model.basis.to_user(fits[0].problem, np.eye(len(fits[0].params)))[1 + kept]
    differences = np.kron(np.diff(np.eye(n_splits), axis=0), to_slopes)
    gaps = differences @ np.concatenate([found.params for found in fits])
    cov = differences @ _joint_covariance(model, family.distribution, fits) @ differences.T
    parts = [slice(None), *(slice(column, None, len(kept)) for column in range(len(kept)))]
    return table_of_tests(
        index, [quadratic_form(gaps[part], cov[part, part], len(gaps[part])) for part in parts], df, status="ok"
    )


def _check(fit: Fit, tool: str) -> None:
    require_likelihood(fit, tool, "wald_test on a nonparallel fit")
    require_probabilities(fit, tool)
    if not fit.family.ordinal or len(fit.levels) < 3:
        raise DataError(
            f"{tool} needs an ordinal family and three or more levels, not {fit.family.title} with {len(fit.levels)}."
        )
    if fit.penalty is not None:
        raise DataError(f"{tool} does not take a Firth() fit. Refit without the penalty.")


def _binary_fit(model: Model, split: int) -> Estimate:
    problem, layout = model.problem, replace(model.layout, n_levels=2)
    free, y = layout.per_parameter(True, ~model.basis.aliased), (problem.y > split).astype(np.int32)
    return estimate(problem.with_rows(layout=layout, free=free, ties=None, y=y), model.options.for_refits)


def _joint_covariance(model: Model, link: Link, fits: list[Estimate]) -> np.ndarray:
    """Each binary score is a multiple of the indicator of being at or below its split, whose covariances are known."""
    problem = model.problem
    rows = problem.used_rows
    design = np.vstack([np.ones(len(rows)), -problem.matrix.take(rows)])
    z = np.array([found.params for found in fits]) @ design - (0 if problem.offset is None else problem.offset[rows])
    below, above, multiple = map_rows(compiled(_binary_parts, link), 16 * len(z), problem.placement, z)

    def products(low: int, high: int) -> np.ndarray:
        weights = problem.weights_at(rows) * multiple[low] * multiple[high] * below[low] * above[high]
        return (design * weights @ design.T)[np.ix_(free, free)]

    free, size = fits[0].problem.free, len(design)
    inverses = [np.linalg.inv(products(split, split)) for split in range(len(fits))]
    joint = np.zeros((len(fits), len(fits), size, size))
    for low, high in combinations_with_replacement(range(len(fits)), 2):
        joint[low, high][np.ix_(free, free)] = inverses[low] @ products(low, high) @ inverses[high]
        joint[high, low] = joint[low, high].T
    return joint.swapaxes(1, 2).reshape(len(fits) * size, -1)


def _binary_parts(link: Link, z: jax.Array) -> jax.Array:
    """F, 1 - F, and the slope of the log odds, which multiplies a residual in the score."""
    slope = jax.grad(lambda z: link.log_odds(z).sum())(z)
    return jnp.stack([jnp.exp(link.log_cdf(z)), jnp.exp(link.log_sf(z)), slope])
