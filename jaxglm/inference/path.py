"""`penalty_path`: an elastic net at many strengths, with cross-validation."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from jaxglm.core.newton import MAX_ITER
from jaxglm.core.penalties import ElasticNet
from jaxglm.design.limits import MAX_PARAMETERS
from jaxglm.errors import ConvergenceError, DataError, check_count, listing
from jaxglm.model import html
from jaxglm.model.estimate import estimate
from jaxglm.model.fitting import warn_of_status
from jaxglm.model.model import Model
from jaxglm.model.options import check_seed
from jaxglm.model.problem import Problem
from jaxglm.model.result import Fit
from jaxglm.model.validity import require_rows
from jaxglm.model.working_set import suits_working_set
from jaxglm.runtime.threads import parallel_map, serial_blas

_N_ALPHAS = 50
# In standard errors: for the coefficients that are reported, and for those that only predict a fold.
_TOL, _FOLD_TOL = 1e-5, 1e-2
# An older information matrix serves until a fit needs more steps than this.
_STEPS_WHILE_FRESH = 6


@dataclass(frozen=True, repr=False, eq=False)
class PenaltyPath:
    """Rows are values of `alpha`, from the largest down."""

    _model: Model
    _params: np.ndarray
    _cv: pd.DataFrame

    @property
    def coef(self) -> pd.DataFrame:
        model = self._model
        coef = model.basis.to_user(model.problem, self._params.T)[model.reported].T
        return pd.DataFrame(coef, self._cv.index.copy(), pd.Index(model.names))

    @property
    def cv(self) -> pd.DataFrame:
        """`deviance`, per observation held out; its `std_error` over the folds; and the number of `nonzero` slopes."""
        return self._cv.copy()

    @property
    def alpha_min(self) -> float:
        """The `alpha` with the least cross-validated deviance."""
        deviance = self._cv["deviance"].to_numpy()
        if not np.isfinite(deviance).any():
            raise DataError("No alpha has a finite cross-validated deviance. Pass folds, and see cv.")
        return float(self._cv.index.to_numpy()[np.nanargmin(deviance)])

    @property
    def alpha_1se(self) -> float:
        """The largest `alpha` within one standard error of that least deviance."""
        deviance, error = self._cv.loc[self.alpha_min].to_numpy()[:2]
        return float(self._cv.index.to_numpy()[np.argmax(self._cv["deviance"].to_numpy() <= deviance + error)])

    @serial_blas
    def fit(self, alpha: float | None = None) -> Fit:
        """The model at `alpha`; by default at `alpha_min`."""
        alpha = self.alpha_min if alpha is None else alpha
        model = _at(self._model, _checked([alpha])[0])
        start = self._params[np.argmin(np.abs(np.log(self._cv.index.to_numpy() / alpha)))]
        chosen = Fit(model, estimate(model.problem, model.options, start, near=True))
        warn_of_status(chosen)
        return chosen

    def _repr_html_(self) -> str:
        return html.panel(repr(self)[1:-1], html.table(self._cv, 20))

    def __repr__(self) -> str:
        best = f", the best {self.alpha_min:.4g}" if np.isfinite(self._cv["deviance"].to_numpy()).any() else ""
        return f"<PenaltyPath: {self._model.layout.family}; {len(self._cv)} values of alpha{best}>"


@serial_blas
def penalty_path(fit: Fit, alphas: Any = None, folds: int | None = 5, seed: int | None = 0) -> PenaltyPath:
    """Refit an `ElasticNet` model at many values of `alpha`, each from the last, and cross-validate them.

    As R's `cv.glmnet`. The fit gives the model and `l1_ratio`; its own `alpha` plays no part.

    Args:
        alphas: By default 50 values, evenly spaced in the log, down from the least at which all slopes are zero.
        folds: Their number, or None for no cross-validation. They keep clusters whole, or else balance the levels.
        seed: For the folds.
    """
    require_rows(fit, "penalty_path")
    model = fit._model
    if not isinstance(fit.penalty, ElasticNet):
        raise DataError("penalty_path needs a fit with penalty=jg.ElasticNet(alpha, l1_ratio), at any alpha.")
    with np.errstate(all="ignore"):
        alphas = _default_alphas(model) if alphas is None else _checked(alphas)
    held = [] if folds is None else list(_held_out(model, folds, check_seed(seed)))
    weights = model.problem.row_weights

    def run(fold: np.ndarray | None) -> np.ndarray:
        if fold is None:
            return _follow(model, model.problem, alphas, _TOL)
        rows = np.flatnonzero(fold)
        params = _follow(model, model.problem.with_rows(weights=(weights - fold).clip(0)), alphas, _FOLD_TOL)
        test = model.problem.on_rows(rows, fold[rows])
        return np.array([-2 * test.value_and_score(point)[0] / test.total_weight for point in params])

    params, *losses = parallel_map(run, [None, *held])
    deviance = error = np.nan
    if held:
        shares = np.array([fold.sum() for fold in held]) / weights.sum()
        deviance = shares @ losses
        with np.errstate(invalid="ignore"):
            error = np.sqrt(shares @ (losses - deviance) ** 2 / (len(held) - 1))
    nonzero = np.count_nonzero(params[:, model.structure.column_of >= 0], axis=1)
    cv = pd.DataFrame({"deviance": deviance, "std_error": error, "nonzero": nonzero}, pd.Index(alphas, name="alpha"))
    return PenaltyPath(model, params, cv)


def _checked(alphas: Any) -> np.ndarray:
    values = np.atleast_1d(alphas)
    if (
        values.ndim != 1
        or values.dtype.kind not in "iuf"
        or not len(values)
        or not ((values > 0) & (values < np.inf)).all()
    ):
        raise DataError(f"alphas should be positive numbers, not {alphas!r}.")
    return np.unique(values.astype(float))[::-1]


def _at(model: Model, alpha: float) -> Model:
    own: Any = model.options.penalty
    penalty = ElasticNet(float(alpha), own.l1_ratio)
    structure = replace(model.structure, penalty=penalty)
    problem = replace(model.problem, shrinkage=structure.objective(model.basis.aliased, model.basis.scale).shrinkage)
    return replace(model, structure=structure, problem=problem, options=replace(model.options, penalty=penalty))


def _default_alphas(model: Model) -> np.ndarray:
    """As glmnet chooses them. A ridge has no value at which slopes vanish, so it counts as having a little lasso."""
    problem, slopes = model.problem, model.problem.free & (model.structure.column_of >= 0)
    if not slopes.any():
        raise DataError("penalty_path needs a model with slopes to shrink.")
    null = problem.start()
    if len(null) <= MAX_PARAMETERS:
        null = replace(problem.pinning(slopes), shrinkage=None).maximise(null, _TOL, MAX_ITER).params
    own: Any = model.options.penalty
    pulls = np.abs(problem.score(null) * model.layout.per_parameter(1.0, model.basis.scale))[slopes]
    largest = (1 + 1e-6) * pulls.max() / problem.total_weight / max(own.l1_ratio, 1e-3)
    span = (1e-4 if model.nobs > slopes.sum() else 1e-2) * (1 if own.l1_ratio else 1e-3)
    return _checked(largest * np.geomspace(1, span, _N_ALPHAS) if largest > 0 else [own.alpha])


def _held_out(model: Model, folds: int, seed: int) -> np.ndarray:
    """The weight that each fold holds out, as (folds, rows). The units of a frequency are dealt out separately."""
    check_count("folds", folds)
    problem, generator = model.problem, np.random.default_rng(seed)
    rows, frequencies = problem.used_rows, model.frequencies
    shares = np.zeros((folds, len(problem.y)))
    if problem.clusters is not None:
        clusters = np.unique(problem.clusters[rows], return_inverse=True)[1]
        shares[generator.permutation(clusters.max() + 1)[clusters] % folds, rows] = 1
    elif (frequencies == 1).all() or model.design.selection.has_fractional_weights():
        order = generator.permutation(rows)
        order = order[np.argsort(problem.y[order], kind="stable")] if model.response.levels else order
        shares[np.arange(len(rows)) % folds, order] = 1
    else:
        shares[:, rows] = (
            generator.multinomial(np.rint(frequencies).astype(np.int64), np.full(folds, 1 / folds)).T / frequencies
        )
    if folds < 2 or not shares.any(axis=1).all():
        raise DataError(f"folds={folds} should be at least 2, and few enough for each to have rows.")
    for share in shares if model.response.levels else ():
        if len(absent := np.flatnonzero(np.bincount(problem.y[rows], 1 - share[rows]) < 1e-9)):
            labels = listing(model.response.model_levels[level] for level in absent)
            raise DataError(
                f"One fold holds all of the level {labels}, so the others cannot predict it. Merge rare levels."
            )
    return shares * problem.row_weights


@np.errstate(all="ignore")
def _follow(model: Model, rows: Problem, alphas: np.ndarray, tol: float) -> np.ndarray:
    """The parameters at each alpha. One information matrix serves many, so most steps need only a score."""
    params, information, path = rows.start(), None, []
    tol = max(tol * (1e-3 if rows.layout.family.has_dispersion else 1), float(rows.default_tolerance()))
    for alpha in alphas:
        problem, found = replace(rows, shrinkage=_at(model, alpha).problem.shrinkage), None
        if len(params) <= MAX_PARAMETERS and not suits_working_set(problem):
            information = problem.derivatives(params).information if information is None else information
            found = problem.maximise(
                _extrapolated(path, alphas) if len(path) > 1 else params, tol, 4 * _STEPS_WHILE_FRESH, information
            )
            information = information if found.steps <= _STEPS_WHILE_FRESH else None
        try:
            arrived = found is not None and found.converged and problem.is_curved(found)
            params = found.params if found and arrived else estimate(problem, model.options, params, near=True).params
        except ConvergenceError as error:
            raise ConvergenceError(f"At alpha={alpha:.3g}: {error} Or pass larger alphas.") from error
        path.append(params)
    return np.array(path)


def _extrapolated(path: list[np.ndarray], alphas: np.ndarray) -> np.ndarray:
    """The path is nearly straight in alpha, except where a coefficient reaches zero."""
    before, last, wanted = alphas[len(path) - 2 : len(path) + 1]
    guess = path[-1] + (path[-1] - path[-2]) * min((wanted - last) / (last - before), 1)
    return np.where(guess * path[-1] > 0, guess, path[-1])
