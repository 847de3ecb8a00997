"""`score_test`: Rao's test of terms that a model does not have."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from formulaic.utils.context import capture_context

from jaxglm.core import derivatives as exact
from jaxglm.core.covariance import covariance
from jaxglm.core.limits import holding_vanished
from jaxglm.core.newton import full_step
from jaxglm.engine.problem import Problem
from jaxglm.engine.statistics import dispersion_at
from jaxglm.engine.threads import serial_blas
from jaxglm.errors import ConvergenceError, DataError
from jaxglm.inference.constrained import Constraints, point_at
from jaxglm.inference.refit import widened
from jaxglm.inference.validity import check_fit, require_finite
from jaxglm.inference.wald import joint_test
from jaxglm.results.fit import Fit


def score_test(fit: Fit, add: str | Sequence[str]) -> pd.DataFrame:
    """Test further terms by Rao's score test, which does not fit the larger model.

    It uses the fit's kind of covariance, so with a sandwich it is the generalised score test. R's
    `anova(test="Rao")` corresponds to `cov="expected"`.

    Args:
        fit: The model without those terms. It must come from a formula.
        add: The terms, as a right side such as `"a:b + c"`, or a list of them.

    Returns:
        One row, for all of the terms together, with `statistic`, `df` and `p_value`.

    Examples:
        >>> import jaxglm as jg
        >>> fit = jg.fit("impairment ~ ses + life", jg.datasets.mental(), "cumulative")
        >>> jg.score_test(fit, "ses:life").p_value.round(2).to_dict()
        {'ses:life': 0.44}
    """
    scope = capture_context(1) or {}
    check_fit(fit)
    smaller = fit.inner.problem_for("score_test")
    require_finite(fit, "score_test")
    if fit.penalty is not None:
        raise DataError("score_test does not take a Firth() fit. Fit the larger model, and use drop1.")
    with serial_blas, np.errstate(all="ignore"):
        problem = widened(smaller, add, scope, "add")
        model, objective = problem.model, problem.objective
        old = np.isin(model.names, fit.coef.index)
        if old.sum() != len(fit.coef):
            raise DataError(
                f"Adding {add!r} changes the coding of the model's own terms. Fit both models, and use anova."
            )
        tested = model.functionals()[~old & model.spec.free[model.reported]]
        if not len(tested):
            raise DataError(f"add={add!r} adds nothing that the model does not have.")
        params = model.params_of(fit.coef.reindex(model.names).fillna(0).to_numpy())
        if model.nobs != fit.nobs:
            params = _null_maximum(problem, tested, params)
        objective = holding_vanished(objective, params)
        at, kind = objective.derivatives(params), model.options.cov
        if kind == "expected":
            at = at._replace(information=objective.total(exact.expected_information, params))
        # The test is Wald's for one Newton step from the fit, with the covariance at the fit.
        one_step = full_step(at, params, objective.spec.free, np.inf)._replace(params=params)
        if np.isnan(one_step.cov).any():
            raise ConvergenceError(
                "The larger model is not concave at the fit, so there is no score test. Use cov='expected' or anova."
            )
        cov = (
            tested
            @ np.asarray(covariance(kind, objective, one_step, dispersion_at(model, objective, one_step)))
            @ tested.T
        )
    label = " + ".join(term for term in model.design.terms if term not in fit.terms)
    return joint_test(label, tested @ np.asarray(one_step.cov @ at.score), cov, len(tested), model)


def _null_maximum(problem: Problem, tested: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Refit the smaller model on fewer rows. A second climb makes the parameters as accurate as the likelihood."""
    constraints, point = Constraints(problem.objective, tested), point_at(problem.objective, start)
    for _ in range(2):
        point = constraints.maximum(np.zeros(len(tested)), point)
    if np.isnan(point.value):
        raise ConvergenceError("The model did not converge on the rows that are complete in the added terms.")
    return point.params
