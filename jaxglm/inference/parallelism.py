"""Tests of the assumption that an ordinal model's slopes are the same at every split."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations_with_replacement

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from jaxglm.core.families import Cumulative
from jaxglm.core.objective import Objective
from jaxglm.core.spec import ModelSpec
from jaxglm.engine.fitted import FittedModel
from jaxglm.engine.options import Options
from jaxglm.engine.problem import Problem
from jaxglm.engine.single import Estimate, estimate
from jaxglm.engine.threads import serial_blas
from jaxglm.engine.tiling import map_rows
from jaxglm.errors import ConvergenceError, DataError
from jaxglm.inference.refit import refitted, with_nonparallel
from jaxglm.inference.tables import table_of_tests
from jaxglm.inference.validity import check_fit, require_likelihood, require_probabilities
from jaxglm.inference.wald import quadratic_form
from jaxglm.results.fit import Fit


@serial_blas
def parallel_test(fit: Fit) -> pd.DataFrame:
    """Test an ordinal model's common slopes against a slope for each split, by likelihood ratios.

    The rows for terms are those of R's `ordinal::nominal_test`. Where a refit crosses or does not converge, `status`
    says so and there is no statistic.

    Args:
        fit: An ordinal model with three or more levels.

    Returns:
        A row `omnibus` for all of the terms together, then one for each: `statistic`, `df`, `p_value` and `status`.

    Examples:
        >>> import jaxglm as jg
        >>> fit = jg.fit("impairment ~ ses + life", jg.datasets.mental(), "cumulative")
        >>> jg.parallel_test(fit).loc["omnibus", ["statistic", "df"]].astype(float).round(3).tolist()
        [2.349, 4.0]
    """
    _check(fit, "parallel_test")
    model = fit.inner.model
    roles = zip(model.design.regressors, model.structure.roles, strict=True)
    relaxed = {regressor.term: role.scores for regressor, role in roles if role.per_split}
    terms = [term for term in fit.terms if relaxed.get(term, ()) is not None]
    if not terms:
        raise DataError("parallel_test has nothing to test, as the model has no term with a common slope.")
    choices = [True, *(relaxed | {term: None} for term in terms)]
    refits = [refitted(with_nonparallel(fit.inner.problem, choice)) for choice in choices]
    return table_of_tests(
        ["omnibus", *terms],
        [2 * (refit.loglik - fit.loglik) for refit in refits],
        [refit.n_params - fit.n_params for refit in refits],
        status=[refit.status.label for refit in refits],
    )


@serial_blas
def relax(
    fit: Fit, nonparallel: bool | str | Sequence[str] | Mapping[str, Sequence[float] | np.ndarray | None] | None = True
) -> Fit:
    """Refit an ordinal model on the same rows with another value of the option `nonparallel`.

    Args:
        fit: An ordinal model.
        nonparallel: The terms that get a slope at each split, as for `fit`. By default all of them do.

    Returns:
        The new fit.

    Examples:
        >>> import jaxglm as jg
        >>> fit = jg.fit("impairment ~ ses + life", jg.datasets.mental(), "cumulative")
        >>> jg.relax(fit, ["ses"]).slopes.index.tolist()
        ['Well|Mild: ses', 'Mild|Moderate: ses', 'Moderate|Impaired: ses', 'life']
    """
    check_fit(fit)
    problem = fit.inner.problem_for("relax")
    asked = Options.of_fit(fit.family, {"nonparallel": nonparallel, "penalty": fit.penalty})
    relaxed = FittedModel.of(with_nonparallel(problem, asked.nonparallel))
    relaxed.warn_of_status()
    return Fit(relaxed)


@serial_blas
def brant(fit: Fit) -> pd.DataFrame:
    """Test whether binary fits at each split have equal slopes, by Brant's (1990) Wald test.

    Where a binary fit is separated or does not converge, `status` says so and there is no statistic.

    Args:
        fit: A `Cumulative` model with three or more levels, parallel slopes and no scale.

    Returns:
        A row `omnibus` for all of the columns together, then one for each: `statistic`, `df`, `p_value` and `status`.

    Examples:
        >>> import jaxglm as jg
        >>> fit = jg.fit("impairment ~ ses + life", jg.datasets.mental(), "cumulative")
        >>> jg.brant(fit).df.to_dict()
        {'omnibus': 4.0, 'ses': 2.0, 'life': 2.0}
    """
    _check(fit, "brant")
    model, problem = fit.inner.model, fit.inner.problem
    if not isinstance(family := fit.family, Cumulative) or model.form.slopes_per_column > 1:
        raise DataError("brant is for a Cumulative model without nonparallel or scale. Use parallel_test.")
    kept, n_splits = np.flatnonzero(~model.aliasing.aliased), model.form.n_intercepts
    index = ["omnibus", *np.array(model.design.columns)[kept]]
    df = (n_splits - 1) * np.r_[len(kept), np.ones(len(kept))]
    if not len(kept):
        raise DataError("brant has nothing to test, as the model has no slopes.")
    form = replace(model.form, n_levels=2)
    binary = ModelSpec(form, form.per_parameter(True, ~model.aliasing.aliased), model.spec.centred)
    fits = []
    for split, name in enumerate(fit.family.intercept_names(model.response.model_levels)):
        data = problem.data.with_rows(y=(problem.data.y > split).astype(np.int32))
        try:
            fits.append(estimate(Objective(binary, data), model.options.for_refits))
        except ConvergenceError:
            return table_of_tests(index, np.nan * df, df, status=f"not_converged at {name}")
        if fits[-1].cone is not None:
            return table_of_tests(index, np.nan * df, df, status=f"separation at {name}")

    to_slopes = model.standardiser.to_user(binary, np.eye(len(binary.free)))[1 + kept]
    differences = np.kron(np.diff(np.eye(n_splits), axis=0), to_slopes)
    gaps = differences @ np.concatenate([found.params for found in fits])
    cov = differences @ _joint_covariance(problem, family, fits, binary.free) @ differences.T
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


def _joint_covariance(problem: Problem, family: Cumulative, fits: list[Estimate], free: np.ndarray) -> np.ndarray:
    """Each binary score is a multiple of the indicator of being at or below its split, whose covariances are known."""
    data, rows, offset = problem.data, problem.data.used_rows, problem.data.rows.offset
    design = np.vstack([np.ones(len(rows)), -data.matrix.take(rows)])
    z = np.array([found.params for found in fits]) @ design - (0 if offset is None else offset[rows])
    below, above, multiple = map_rows(_binary_parts, (family,), 16 * len(z), data.placement, z)

    def products(low: int, high: int) -> np.ndarray:
        weights = data.weights_at(rows) * multiple[low] * multiple[high] * below[low] * above[high]
        return (design * weights @ design.T)[np.ix_(free, free)]

    size = len(design)
    inverses = [np.linalg.inv(products(split, split)) for split in range(len(fits))]
    joint = np.zeros((len(fits), len(fits), size, size))
    for low, high in combinations_with_replacement(range(len(fits)), 2):
        joint[low, high][np.ix_(free, free)] = inverses[low] @ products(low, high) @ inverses[high]
        joint[high, low] = joint[low, high].T
    return joint.swapaxes(1, 2).reshape(len(fits) * size, -1)


def _binary_parts(family: Cumulative, z: jax.Array) -> jax.Array:
    """F, 1 - F, and the slope of the log odds, which multiplies a residual in the score."""
    link = family.distribution
    slope = jax.grad(lambda z: link.log_odds(z).sum())(z)
    return jnp.stack([jnp.exp(link.log_cdf(z)), jnp.exp(link.log_sf(z)), slope])
