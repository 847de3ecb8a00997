"""What a sandwich cannot measure: the variance along a direction that rests on one cluster or row.

The fit makes that unit's score zero, and no other has any, so the sandwich leaves that variance out.
"""

from typing import Any

import numpy as np

from jaxglm.core.covariance import has_full_rank
from jaxglm.core.objective import Objective
from jaxglm.core.solution import Solution

# A quantity has no standard error if more than this share of its variance, by the model, would be left out.
_MOST_UNSEEN = 0.05


@np.errstate(all="ignore")
def unseen_variance(
    objective: Objective[Any], found: Solution, sandwich: np.ndarray, dispersion: float
) -> np.ndarray | None:
    """A quadratic form that is positive for the functionals that have no standard error. None if all have one."""
    if not np.isfinite(sandwich).all():
        return None
    spec, free, bread = objective.spec, objective.spec.free, np.asarray(found.cov)
    if has_full_rank(sandwich, bread, free, dispersion):
        return None
    variances, axes = np.linalg.eigh(bread[np.ix_(free, free)])
    root = np.eye(len(free))[:, free] @ (axes * np.sqrt(variances.clip(0)))
    # Along such a direction the units' arbitrary factors have no variance, as only one of them counts.
    scattered = objective.data.scattered_information(spec.form, spec.expand(found.params))
    mean, mean_square = (root.T @ spec.pullback(information) @ root for information in scattered)
    spread, directions = np.linalg.eigh(mean_square - mean @ mean)
    lone = root @ directions[:, np.abs(spread) < np.sqrt(objective.eps)]
    return lone @ lone.T - _MOST_UNSEEN * bread if lone.size else None


def reason(subject: str, unit: str) -> str:
    return (
        f"No standard error for {subject}: the estimate rests on a single {unit}, whose variation a sandwich cannot "
        f"measure. It needs more {unit}s, or errors from the model."
    )
