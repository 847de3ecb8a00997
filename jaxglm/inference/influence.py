"""Each row's influence on the coefficients."""

import numpy as np

from jaxglm.engine.fitted import FittedModel


def row_influence(fitted: FittedModel) -> np.ndarray:
    """The derivative of the coefficients in the frequency of each row used, as (rows, coefficients)."""
    model, problem, found = fitted.model, fitted.problem, fitted.estimate
    effect = model.coefficients_of(np.asarray(found.solution.cov)).T
    effect = effect if model.spec.constraints is None else np.asarray(model.spec.constraints.matrix) @ effect
    tiles = problem.data.row_scores(model.form, model.spec.expand(found.params))
    return np.vstack([scores @ effect for scores in tiles])[problem.data.used_rows] / problem.frequencies[:, None]
