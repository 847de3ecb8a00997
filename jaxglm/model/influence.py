"""Each row's influence on the coefficients."""

import numpy as np

from jaxglm.model.estimate import Estimate
from jaxglm.model.model import Model


def row_influence(model: Model, estimate: Estimate) -> np.ndarray:
    """The derivative of the coefficients in the frequency of each row used, as (rows, coefficients)."""
    problem = model.problem
    effect = model.basis.to_user(problem, estimate.cov)[model.reported].T
    effect = effect if problem.ties is None else problem.ties.matrix @ effect
    influence = np.vstack([scores @ effect for _, scores in problem.row_scores(estimate.params)])
    return influence[problem.used_rows] / model.frequencies[:, None]
