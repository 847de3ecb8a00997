"""`penalty_path`: an elastic net at many strengths, with cross-validation."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jaxglm.core.existence import is_curved
from jaxglm.core.newton import MAX_ITER
from jaxglm.core.objective import Objective
from jaxglm.core.penalties import ElasticNet
from jaxglm.engine.data import TiledData
from jaxglm.engine.fitted import FittedModel
from jaxglm.engine.model import Model
from jaxglm.engine.options import check_seed
from jaxglm.engine.problem import Problem
from jaxglm.engine.single import estimate
from jaxglm.engine.threads import parallel_map, serial_blas
from jaxglm.engine.working_set import suits_working_set
from jaxglm.errors import ConvergenceError, DataError, check_count, listing
from jaxglm.formula.limits import MAX_PARAMETERS
from jaxglm.inference.validity import check_fit
from jaxglm.results import html
from jaxglm.results.fit import Fit

_N_ALPHAS = 50
# In standard errors: for the coefficients that are reported, and for those that only predict a fold.
_TOL, _FOLD_TOL = 1e-5, 1e-2
# An older information matrix serves until a fit needs more steps than this.
_STEPS_WHILE_FRESH = 6


@dataclass(frozen=True, repr=False, eq=False)
class PenaltyPath:
    """An elastic net at many strengths, as `penalty_path` returns it. Its tables run from the largest `alpha` down.

    Examples:
        >>> import jaxglm as jg
        >>> net = jg.fit("impairment ~ ses + life", jg.datasets.mental(), "cumulative", penalty=jg.ElasticNet(0.1, 1))
        >>> path = jg.penalty_path(net, [1.0, 0.01], folds=None)
        >>> path.cv["nonzero"].to_dict()
        {1.0: 0, 0.01: 2}
    """

    _problem: Problem
    _params: np.ndarray
    _cv: pd.DataFrame

    @property
    def coef(self) -> pd.DataFrame:
        """The coefficients, with a row for each `alpha`."""
        model = self._problem.model
        coef = model.coefficients_of(self._params.T).T
        return pd.DataFrame(coef, self._cv.index.copy(), pd.Index(model.names))

    @property
    def cv(self) -> pd.DataFrame:
        """The `deviance` per observation held out, its `std_error` over the folds, and the `nonzero` slopes."""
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
        """Fit the model at one strength.

        Args:
            alpha: Any positive number; by default `alpha_min`.

        Returns:
            The fitted model.
        """
        alpha = self.alpha_min if alpha is None else alpha
        model = self._problem.model
        options = replace(model.options, penalty=_penalty_at(model, _checked([alpha])[0]))
        problem = replace(self._problem, model=replace(model, options=options))
        start = self._params[np.argmin(np.abs(np.log(self._cv.index.to_numpy() / alpha)))]
        chosen = FittedModel.of(problem, estimate(problem.objective, options, start, near=True))
        chosen.warn_of_status()
        return Fit(chosen)

    def _repr_html_(self) -> str:
        return html.panel(repr(self)[1:-1], html.table(self._cv, 20))

    def __repr__(self) -> str:
        best = f", the best {self.alpha_min:.4g}" if np.isfinite(self._cv["deviance"].to_numpy()).any() else ""
        return f"<PenaltyPath: {self._problem.model.form.family}; {len(self._cv)} values of alpha{best}>"


@serial_blas
def penalty_path(fit: Fit, alphas: ArrayLike | None = None, folds: int | None = 5, seed: int | None = 0) -> PenaltyPath:
    """Refit an `ElasticNet` model at many values of `alpha`, each from the last, and cross-validate them.

    It corresponds to R's `cv.glmnet`.

    Args:
        fit: A fit with an `ElasticNet` penalty. It gives the model and `l1_ratio`; its own `alpha` plays no part.
        alphas: By default 50 values, evenly spaced in the log, down from the least at which all slopes are zero.
        folds: Their number, or None for no cross-validation. They keep clusters whole, or else balance the levels.
        seed: The seed that deals the rows into folds, or None for a new one.

    Returns:
        The coefficients and the cross-validated deviance at each `alpha`.

    Examples:
        >>> import jaxglm as jg
        >>> net = jg.fit("impairment ~ ses + life", jg.datasets.mental(), "cumulative", penalty=jg.ElasticNet(0.1, 1))
        >>> jg.penalty_path(net, [1.0, 0.01], folds=None).coef["life"].round(1).abs().to_dict()
        {1.0: 0.0, 0.01: 0.3}
    """
    check_fit(fit)
    problem = fit.inner.problem_for("penalty_path")
    model, data = problem.model, problem.data
    if not isinstance(fit.penalty, ElasticNet):
        raise DataError("penalty_path needs a fit with penalty=jg.ElasticNet(alpha, l1_ratio), at any alpha.")
    with np.errstate(all="ignore"):
        alphas = _default_alphas(problem, fit.penalty) if alphas is None else _checked(alphas)
    held = [] if folds is None else list(_held_out(problem, folds, check_seed(seed)))
    weights = data.weights

    def run(fold: np.ndarray | None) -> np.ndarray:
        if fold is None:
            return _follow(model, data, alphas, _TOL)
        rest, part = data.split(fold, model.form, model.spec.expand(fit.inner.estimate.params))
        params, test = _follow(model, rest, alphas, _FOLD_TOL), Objective(model.spec, part)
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
    return PenaltyPath(problem, params, cv)


def _checked(alphas: ArrayLike) -> np.ndarray:
    values = np.atleast_1d(alphas)
    if (
        values.ndim != 1
        or values.dtype.kind not in "iuf"
        or not len(values)
        or not ((values > 0) & (values < np.inf)).all()
    ):
        raise DataError(f"alphas should be positive numbers, not {alphas!r}.")
    return np.unique(values.astype(float))[::-1]


def _penalty_at(model: Model, alpha: float) -> ElasticNet:
    assert isinstance(model.options.penalty, ElasticNet)
    return replace(model.options.penalty, alpha=float(alpha))


def _default_alphas(problem: Problem, own: ElasticNet) -> np.ndarray:
    """As glmnet chooses them. A ridge has no value at which slopes vanish, so it counts as having a little lasso."""
    model, objective = problem.model, problem.objective
    slopes = model.spec.free & (model.structure.column_of >= 0)
    if not slopes.any():
        raise DataError("penalty_path needs a model with slopes to shrink.")
    null = objective.start()
    if len(null) <= MAX_PARAMETERS:
        null = objective.with_spec(free=model.spec.free & ~slopes, shrinkage=None).maximise(null, _TOL, MAX_ITER).params
    pulls = np.abs(objective.score(null) * model.form.per_parameter(1.0, model.standardiser.scale))[slopes]
    largest = (1 + 1e-6) * pulls.max() / objective.total_weight / max(own.l1_ratio, 1e-3)
    span = (1e-4 if model.nobs > slopes.sum() else 1e-2) * (1 if own.l1_ratio else 1e-3)
    return _checked(largest * np.geomspace(1, span, _N_ALPHAS) if largest > 0 else float(own.alpha))


def _held_out(problem: Problem, folds: int, seed: int) -> np.ndarray:
    """The weight that each fold holds out, as (folds, rows). The units of a frequency are dealt out separately."""
    check_count("folds", folds)
    model, data, generator = problem.model, problem.data, np.random.default_rng(seed)
    rows, frequencies = data.used_rows, problem.frequencies
    shares = np.zeros((folds, data.n_rows))
    if data.rows.clusters is not None:
        clusters = np.unique(data.rows.clusters[rows], return_inverse=True)[1]
        shares[generator.permutation(clusters.max() + 1)[clusters] % folds, rows] = 1
    elif (frequencies == 1).all() or problem.frame.selection.has_fractional_weights():
        order = generator.permutation(rows)
        order = order[np.argsort(data.y[order], kind="stable")] if model.response.levels else order
        shares[np.arange(len(rows)) % folds, order] = 1
    else:
        shares[:, rows] = (
            generator.multinomial(np.rint(frequencies).astype(np.int64), np.full(folds, 1 / folds)).T / frequencies
        )
    if folds < 2 or not shares.any(axis=1).all():
        raise DataError(f"folds={folds} should be at least 2, and few enough for each to have rows.")
    for share in shares if model.response.levels else ():
        if len(absent := np.flatnonzero(np.bincount(data.y[rows], 1 - share[rows]) < 1e-9)):
            labels = listing(model.response.model_levels[level] for level in absent)
            raise DataError(
                f"One fold holds all of the level {labels}, so the others cannot predict it. Merge rare levels."
            )
    return shares * data.weights


@np.errstate(all="ignore")
def _follow(model: Model, data: TiledData, alphas: np.ndarray, tol: float) -> np.ndarray:
    """The parameters at each alpha. One information matrix serves many, so most steps need only a score."""
    objective = Objective(model.spec, data)
    params, information, path = objective.start(), None, []
    tol = max(tol * (1e-3 if model.form.family.has_dispersion else 1), float(objective.default_tolerance()))
    for alpha in alphas:
        spec = model.structure.spec(_penalty_at(model, alpha), model.aliasing.aliased)
        objective, found = Objective(spec.on_scale(model.standardiser.scale), data), None
        if len(params) <= MAX_PARAMETERS and not suits_working_set(objective):
            information = objective.derivatives(params).information if information is None else information
            start = _extrapolated(path, alphas) if len(path) > 1 else params
            found = objective.maximise(start, tol, 4 * _STEPS_WHILE_FRESH, information)
            information = information if found.steps <= _STEPS_WHILE_FRESH else None
        try:
            if found is None or not (found.converged and is_curved(objective, found)):
                found = estimate(objective, model.options, params, near=True).solution
        except ConvergenceError as error:
            raise ConvergenceError(f"At alpha={alpha:.3g}: {error} Or pass larger alphas.") from error
        params = np.asarray(found.params)
        path.append(params)
    return np.array(path)


def _extrapolated(path: list[np.ndarray], alphas: np.ndarray) -> np.ndarray:
    """The path is nearly straight in alpha, except where a coefficient reaches zero."""
    before, last, wanted = alphas[len(path) - 2 : len(path) + 1]
    guess = path[-1] + (path[-1] - path[-2]) * min((wanted - last) / (last - before), 1)
    return np.where(guess * path[-1] > 0, guess, path[-1])
