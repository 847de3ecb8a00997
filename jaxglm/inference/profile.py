"""`confint`: profile-likelihood and Wald intervals."""

from typing import Literal

import numpy as np
import pandas as pd

from jaxglm.core import newton
from jaxglm.core.data import Data
from jaxglm.core.information import inverse_among
from jaxglm.core.objective import Objective
from jaxglm.engine.threads import parallel_map, serial_blas
from jaxglm.errors import ConvergenceError, check_choice, listing, warn
from jaxglm.inference.constrained import Constraints, Point, point_at
from jaxglm.inference.validity import require_errors, require_likelihood, require_probabilities
from jaxglm.results.fit import Fit
from jaxglm.results.wald import critical_value

_MOST_ROUNDS = 60
# The signed root is nearly straight, so the last step leaves far less error than this.
_CLOSE = 1e-3
# A profile that is still above its cut-off this far out, on the standardised scale, never falls below it.
_FARTHEST = 1e6
# From this many parameters on, a score is so much cheaper than a Hessian that its program is worth compiling.
_MANY_PARAMETERS = 50
_MOST_SCORES = 10


@serial_blas
def confint(fit: Fit, level: float = 0.95, method: Literal["profile", "wald"] = "profile") -> pd.DataFrame:
    """Find a confidence interval for each coefficient, as R's `confint` does, but without interpolating.

    A profile interval holds the values that a likelihood-ratio test would not reject. It is one-sided for a
    coefficient that diverges, and uses the penalised likelihood under `Firth`. With a dispersion the test is the
    F test, which for `Gaussian` gives the t interval.

    Args:
        fit: The fitted model.
        level: The confidence level.
        method: `"profile"`, or `"wald"` for the intervals of `tidy`, which also allow for a sandwich covariance.

    Returns:
        A row for each coefficient, with `conf_low` and `conf_high`.

    Examples:
        >>> import jaxglm as jg
        >>> fit = jg.fit("impairment ~ ses + life", jg.datasets.mental(), "cumulative")
        >>> jg.confint(fit).loc["life"].round(3).tolist()
        [0.092, 0.572]
    """
    require_errors(fit, "confint")
    check_choice("method", method, ("profile", "wald"))
    if method == "profile":
        require_likelihood(fit, "confint(method='profile')", "method='wald'")
        require_probabilities(fit, "confint(method='profile')")
    if method == "wald" or fit.family.is_quadratic:
        return fit.tidy(level).loc[:, ["conf_low", "conf_high"]]

    fitted, cut = fit.inner, float(critical_value(level, fit.df_test) * np.sqrt(fit.dispersion))
    model, coef, whole = fitted.model, fitted.coef, fitted.problem.objective
    top, functionals = point_at(fitted.maximised, fitted.estimate.params), model.functionals()
    is_finite = fitted.estimate.cone is None and not fitted.vanished.any()
    plateau = None if is_finite else _on_plateau(whole, top.value, cut)
    by_scores = model.n_params >= _MANY_PARAMETERS and model.form.is_concave and not model.spec.is_penalised
    by_scores &= not fit.family.has_dispersion
    cov = np.asarray(inverse_among(top.information, fitted.maximised.spec.free)) if by_scores else None

    def limit(task: tuple[int, int]) -> float:
        place, side = task
        if np.isfinite(coef[place]):
            found = None if cov is None else _root_by_scores(fitted.maximised, functionals[place], top, cov, side * cut)
            return _root(fitted.maximised, functionals[place], top, top.value, side * cut) if found is None else found
        if plateau is None or not model.identified[place]:
            return np.nan
        if coef[place] != -side * np.inf:
            return side * np.inf
        return _root(whole, functionals[place], plateau, top.value, side * cut)

    tasks = [(place, side) for place in range(len(coef)) for side in (-1, 1)]
    limits = pd.DataFrame(
        np.reshape(list(parallel_map(limit, tasks)), (-1, 2)), fit.coef.index, pd.Index(["conf_low", "conf_high"])
    )
    if len(failed := limits.index[np.isnan(limits.to_numpy()).any(axis=1) & model.identified]):
        warn(f"The profile of {listing(failed)} could not be followed to its end, so a limit is NaN. Try bootstrap.")
    return limits


@np.errstate(all="ignore")
def _on_plateau(objective: Objective[Data], supremum: float, cut: float) -> Point:
    """A finite point of a separated problem that is well inside the interval."""
    params = objective.start()
    for tol in 0.5 ** np.arange(1, 20):
        params = np.asarray(objective.maximise(params, tol * min(1, cut), newton.MAX_ITER).params)
        if (point := point_at(objective, params)).value > supremum - cut**2 / 20:
            return point
    raise ConvergenceError("Could not find a start for the profile of a separated fit. Use a Firth() penalty.")


@np.errstate(all="ignore")
def _root_by_scores(
    objective: Objective[Data], functional: np.ndarray, top: Point, cov: np.ndarray, cut: float
) -> float | None:
    """What `_root` finds, with the inverse information `cov` at the top in place of every Hessian.

    As in Venzon and Moolgavkar (1988), each step moves both along the profile and up to it. The result is None
    unless the steps soon settle, which they do where the likelihood is near to quadratic.
    """
    variance = functional @ cov @ functional
    along = cov @ functional / variance
    params, tol = top.params + cut * np.sqrt(variance) * along, max(_CLOSE, objective.default_tolerance())
    for _ in range(_MOST_SCORES):
        value, score = objective.value_and_score(params)
        slope = score @ along
        climb = cov @ (score - slope * functional)
        gain = climb @ score / 2
        root = np.sqrt(2 * (top.value - value - gain))
        if not (np.isfinite(root) and slope * cut < 0):
            return None
        params = params + climb + along * (root - abs(cut)) * root / slope
        if abs(root - abs(cut)) < _CLOSE and 2 * gain < tol**2:
            return float(functional @ params)
    return None


@np.errstate(all="ignore")
def _root(objective: Objective[Data], functional: np.ndarray, inside: Point, highest: float, cut: float) -> float:
    """Where the signed root of twice the fall from `highest` is `cut`: Newton's method, kept inside a bracket."""
    unit = np.linalg.norm(functional) * np.sign(cut)
    constraints, cut = Constraints(objective, functional[None] / unit), abs(cut)
    direction = constraints.matrix[0]
    close = _CLOSE * (cut / 2 if objective.form.family.has_dispersion else 1)
    origin = lower = direction @ inside.params
    error = np.sqrt(direction @ inverse_among(inside.information, objective.spec.free) @ direction)
    upper, trial, near = np.inf, origin + np.fmin(cut * error, 4), inside
    for _ in range(_MOST_ROUNDS):
        point, aim = constraints.maximum(np.array([trial]), near), np.nan
        if point.value > highest + close**2 / _CLOSE:
            raise ConvergenceError(
                "Profiling found a higher likelihood, so the fit is a local maximum. Try another start."
            )
        root = np.sqrt(2 * np.maximum(highest - point.value, 0))
        if np.isfinite(root):
            aim = trial + (root - cut) * root / constraints.slopes(point)[0]
            if abs(root - cut) < close:
                return float(aim * unit)
        lower, upper = (trial, upper) if root < cut else (lower, trial)
        near = point if root < 2 * cut else near
        if lower - origin > _FARTHEST:
            return np.inf * unit
        reach = min(upper, origin + 3 * (lower - origin)) if np.isinf(upper) else upper
        trial = aim if lower < aim < reach else reach if np.isinf(upper) else (lower + upper) / 2
    return np.nan
