"""`score_test`."""

from typing import Any

import numpy as np
import pandas as pd
from formulaic.utils.context import capture_context

from jaxglm.core import derivatives as exact
from jaxglm.core.covariance import covariance, dispersion_of
from jaxglm.core.newton import inverse_among
from jaxglm.errors import ConvergenceError, DataError
from jaxglm.inference.constrained import Constraints, point_at
from jaxglm.inference.refit import widened
from jaxglm.inference.wald import joint_test
from jaxglm.model.model import Model
from jaxglm.model.result import Fit
from jaxglm.model.validity import require_finite, require_rows
from jaxglm.runtime.threads import serial_blas


def score_test(fit: Fit, add: Any) -> pd.DataFrame:
    """Rao's test of further terms, such as `"x"` or `"a:b + c"`, which does not fit the larger model.

    It uses the fit's kind of covariance, so with a sandwich it is the generalised score test. R's
    `anova(test="Rao")` corresponds to `cov="expected"`.
    """
    scope = capture_context(1) or {}
    require_rows(fit, "score_test")
    require_finite(fit, "score_test")
    if fit.penalty is not None:
        raise DataError("score_test does not take a Firth() fit. Fit the larger model, and use drop1.")
    with serial_blas, np.errstate(all="ignore"):
        model = widened(fit._model, add, scope, "add")
        problem, old = model.problem, np.isin(model.names, fit.coef.index)
        if old.sum() != len(fit.coef):
            raise DataError(
                f"Adding {add!r} changes the coding of the model's own terms. Fit both models, and use anova."
            )
        tested = model.functionals()[~old & problem.free[model.reported]]
        if not len(tested):
            raise DataError(f"add={add!r} adds nothing that the model does not have.")
        params = model.params_of(fit.coef.reindex(model.names).fillna(0).to_numpy())
        if model.nobs != fit.nobs:
            params = _null_maximum(model, tested, params)
        at, kind = problem.derivatives(params), model.options.cov
        information = problem.total(exact.expected_information, params) if kind == "expected" else at.information
        bread = inverse_among(information, problem.free)
        if np.isnan(bread).any():
            raise ConvergenceError(
                "The larger model is not concave at the fit, so there is no score test. Use cov='expected' or anova."
            )
        step, df_resid = bread @ at.score, model.nobs - problem.free.sum()
        dispersion = dispersion_of(fit.family, at.loglik + at.score @ step / 2, df_resid)
        cov = tested @ covariance(kind, problem, params, bread, dispersion) @ tested.T
    label = " + ".join(term for term in model.design.terms if term not in fit.terms)
    return joint_test(label, tested @ step, cov, len(tested), model)


def _null_maximum(model: Model, tested: np.ndarray, start: np.ndarray) -> np.ndarray:
    """On fewer rows. A second climb makes the parameters, and not just the likelihood, accurate."""
    constraints, point = Constraints(model.problem, tested), point_at(model.problem, start)
    for _ in range(2):
        point = constraints.maximum(np.zeros(len(tested)), point)
    if np.isnan(point.value):
        raise ConvergenceError("The model did not converge on the rows that are complete in the added terms.")
    return point.params
