"""`predict_interval`: predictions with their standard errors and confidence limits."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from jaxglm.core.backend import Array
from jaxglm.engine.fitted import FittedModel
from jaxglm.engine.query import Positions, Query
from jaxglm.engine.threads import serial_blas
from jaxglm.inference.delta import check_delta, linearised, row_chunks, standard_errors, values_and_slopes
from jaxglm.results.fit import Fit
from jaxglm.results.prediction import n_values
from jaxglm.results.wald import critical_value

_COLUMNS = ["estimate", "std_error", "conf_low", "conf_high"]


@serial_blas
def predict_interval(
    fit: Fit, data: object = None, level: float = 0.95, *, offset: str | ArrayLike | None = None
) -> pd.DataFrame:
    """Predict each row's probabilities, or its mean response, with delta-method errors and confidence limits.

    With one linear predictor the limits are those of the link, transformed. Otherwise they are found on the logit
    scale. So those of a probability stay within 0 and 1. They are for the expected value, and not for a new
    observation.

    Under separation each value is its limit. One that is driven to the edge of its range has no error or interval.

    Args:
        fit: A fitted model.
        data: A table, or for a model from `fit_arrays` a matrix; by default the fitted rows.
        level: The confidence level.
        offset: The offset of the new rows. It is needed when the model's offset was not a column name.

    Returns:
        `estimate`, `std_error`, `conf_low` and `conf_high` for each (row, level). For a numeric response the level is
        its name.

    Examples:
        >>> import jaxglm as jg
        >>> fit = jg.fit("impairment ~ ses + life", jg.datasets.mental(), "cumulative")
        >>> jg.predict_interval(fit, {"ses": [1], "life": [4]}).loc[0, "Well"].round(2).to_dict()
        {'estimate': 0.39, 'std_error': 0.1, 'conf_low': 0.21, 'conf_high': 0.6}
    """
    check_delta(fit, "predict_interval")
    fitted, model, critical = fit.inner, fit.inner.model, float(critical_value(level, fit.df_test))
    if data is None:
        problem = fitted.problem_for("Predicting without data")
        query = Query.fitted(problem.frame, problem.loaded.user_chunks(), offset)
    else:
        query = Query.new(model.design, data, offset)
    size, cov = n_values(model.form, "probs"), fitted.params_cov

    def compute(_: Positions, X: Array, offsets: np.ndarray | None) -> np.ndarray:
        parts = [
            _intervals(fitted, np.asarray(X)[rows], None if offsets is None else offsets[rows], cov, critical)
            for rows in row_chunks(model, len(X))
        ]
        return np.concatenate(parts, axis=-1).reshape(-1, len(X))

    values = query.evaluate(model.aliasing, len(_COLUMNS) * size, compute).reshape(len(_COLUMNS), size, -1)
    values = values[:, np.argsort(model.response.model_order)] if fit.levels else values
    index = pd.MultiIndex.from_product(
        [query.table.index.to_flat_index(), fit.levels or [model.response.name]], names=["row", "level"]
    )
    return pd.DataFrame(values.T.reshape(-1, len(_COLUMNS)), index, pd.Index(_COLUMNS))


@np.errstate(all="ignore")
def _intervals(
    fitted: FittedModel, X: np.ndarray, offset: np.ndarray | None, cov: np.ndarray, critical: float
) -> np.ndarray:
    """The `_COLUMNS`, as (columns, levels, rows)."""
    model, at = fitted.model, linearised(fitted, X, offset)

    def error(by_predictor: np.ndarray) -> np.ndarray:
        return standard_errors(fitted, model.form.pullback(by_predictor, at.X).T, cov)

    if len(at.predictors) == 1:
        is_free = at.limits is None or np.isfinite(at.values[0]) & (at.slopes[0, 0] != 0)
        spread = np.where(is_free, error(np.ones_like(at.predictors)), np.nan)
        ends = [values_and_slopes(model, at.predictors + side * critical * spread, at.limits)[0] for side in (-1, 1)]
        return np.array([at.values, np.abs(at.slopes[:, 0]) * spread, *np.sort(ends, axis=0)])
    errors = np.array([error(slopes) for slopes in at.slopes])
    if model.form.family.numeric:
        return np.array([at.values, errors, at.values - critical * errors, at.values + critical * errors])
    rest = (1 - np.eye(len(errors))) @ at.values
    log_odds = np.log(at.values / rest)
    margin = np.where(at.values * rest == 0, 0 * errors, critical * errors / (at.values * rest))
    return np.array([at.values, errors, special.expit(log_odds - margin), special.expit(log_odds + margin)])
