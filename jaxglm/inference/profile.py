"""`confint`: profile-likelihood and Wald intervals."""

from typing import Literal

import numpy as np
import pandas as pd

from jaxglm.core import newton
from jaxglm.errors import ConvergenceError, check_choice, listing, warn
from jaxglm.inference.constrained import Constraints, Point, point_at
from jaxglm.model.problem import Problem
from jaxglm.model.result import Fit
from jaxglm.model.validity import require_errors, require_likelihood, require_probabilities
from jaxglm.model.wald import critical_value
from jaxglm.runtime.threads import parallel_map, serial_blas

_MOST_ROUNDS = 60
# The signed root is nearly straight, so the last step leaves far less error than this.
_CLOSE = 1e-3
# A profile that is still above its cut-off this far out, on the standardised scale, never falls below it.
_FARTHEST = 1e6


@serial_blas
def confint(fit: Fit, level: float = 0.95, method: Literal["profile", "wald"] = "profile") -> pd.DataFrame:
    """`conf_low` and `conf_high` for each coefficient. As R's `confint`, but by root finding, not interpolation.

    A profile interval holds the values that a likelihood-ratio test would not reject. It is one-sided for a
    coefficient that diverges, and uses the penalised likelihood under `Firth`. For `Gaussian` it is the t interval.

    >>> import jaxglm as jg
    >>> jg.confint(jg.fit("impairment ~ ses + life", jg.datasets.mental(), "cumulative")).loc["life"].round(3).tolist()
    [0.092, 0.572]
    """
    require_errors(fit, "confint")
    check_choice("method", method, ("profile", "wald"))
    if method == "profile":
        require_likelihood(fit, "confint(method='profile')", "method='wald'")
        require_probabilities(fit, "confint(method='profile')")
    if method == "wald" or fit.family.has_dispersion:
        return fit.tidy(level).loc[:, ["conf_low", "conf_high"]]

    model, found, coef, cut = fit._model, fit._estimate, fit._coef, critical_value(level, np.inf)
    top, functionals = point_at(found.problem, found.params), model.functionals()
    plateau = None if found.limit is None else _on_plateau(model.problem, top.value, cut)

    def limit(task: tuple[int, int]) -> float:
        place, side = task
        if np.isfinite(coef[place]):
            return _root(found.problem, functionals[place], top, top.value, side * cut)
        if plateau is None or not model.identified[place]:
            return np.nan
        if coef[place] != -side * np.inf:
            return side * np.inf
        return _root(model.problem, functionals[place], plateau, top.value, side * cut)

    tasks = [(place, side) for place in range(len(coef)) for side in (-1, 1)]
    limits = pd.DataFrame(
        np.reshape(list(parallel_map(limit, tasks)), (-1, 2)), fit.coef.index, pd.Index(["conf_low", "conf_high"])
    )
    if len(failed := limits.index[np.isnan(limits.to_numpy()).any(axis=1) & model.identified]):
        warn(f"The profile of {listing(failed)} could not be followed to its end, so a limit is NaN. Try bootstrap.")
    return limits


@np.errstate(all="ignore")
def _on_plateau(problem: Problem, supremum: float, cut: float) -> Point:
    """A finite point of a separated problem that is well inside the interval."""
    params = problem.start()
    for tol in 0.5 ** np.arange(1, 20):
        params = problem.maximise(params, tol, newton.MAX_ITER).params
        if (point := point_at(problem, params)).value > supremum - cut**2 / 20:
            return point
    raise ConvergenceError("Could not find a start for the profile of a separated fit. Use a Firth() penalty.")


@np.errstate(all="ignore")
def _root(problem: Problem, functional: np.ndarray, inside: Point, highest: float, cut: float) -> float:
    """Where the signed root of twice the fall from `highest` is `cut`: Newton's method, kept inside a bracket."""
    unit = np.linalg.norm(functional) * np.sign(cut)
    constraints, cut = Constraints(problem, functional[None] / unit), abs(cut)
    direction = constraints.matrix[0]
    origin = lower = direction @ inside.params
    error = np.sqrt(direction @ newton.inverse_among(inside.information, problem.free) @ direction)
    upper, trial, near = np.inf, origin + np.fmin(cut * error, 4), inside
    for _ in range(_MOST_ROUNDS):
        point, aim = constraints.maximum(np.array([trial]), near), np.nan
        if point.value > highest + 1e-3:
            raise ConvergenceError(
                "Profiling found a higher likelihood, so the fit is a local maximum. Try another start."
            )
        root = np.sqrt(2 * np.maximum(highest - point.value, 0))
        if np.isfinite(root):
            aim = trial + (root - cut) * root / constraints.slopes(point)[0]
            if abs(root - cut) < _CLOSE:
                return float(aim * unit)
        lower, upper = (trial, upper) if root < cut else (lower, trial)
        near = point if root < 2 * cut else near
        if lower - origin > _FARTHEST:
            return np.inf * unit
        reach = min(upper, origin + 3 * (lower - origin)) if np.isinf(upper) else upper
        trial = aim if lower < aim < reach else reach if np.isinf(upper) else (lower + upper) / 2
    return np.nan
