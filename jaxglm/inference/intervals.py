"""`predict_interval`."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from jaxglm.inference.delta import check_delta, fitted_and_slopes, linearised, row_blocks, standard_errors
from jaxglm.model.prediction import Positions, Query, n_values
from jaxglm.model.result import Fit
from jaxglm.model.wald import critical_value
from jaxglm.runtime.threads import serial_blas

_COLUMNS = ["estimate", "std_error", "conf_low", "conf_high"]


@serial_blas
def predict_interval(fit: Fit, data: Any = None, level: float = 0.95, *, offset: Any = None) -> pd.DataFrame:
    """Each row's probabilities, or its mean response, with delta-method errors and confidence limits.

    The index is (row, level); for a numeric response the level is its name. With one linear predictor the limits are
    those of the link, transformed. Otherwise they are found on the logit scale. So those of a probability stay
    within 0 and 1. They are for the expected value, and not for a new observation.

    Under separation each value is its limit. One that is driven to the edge of its range has no error or interval.
    """
    check_delta(fit, "predict_interval")
    model, cut = fit._model, critical_value(level, fit._df)
    query, size = Query.of(model.loaded, data, offset), n_values(model.layout, "probs")
    cov = model.problem.untied(fit._internal_cov)

    def compute(_: Positions, X: Any, offsets: np.ndarray | None) -> np.ndarray:
        parts = [
            _limits(fit, X[rows], None if offsets is None else offsets[rows], cov, cut)
            for rows in row_blocks(fit, len(X))
        ]
        return np.concatenate(parts, axis=-1).reshape(-1, len(X))

    values = query.evaluate(model.basis, len(_COLUMNS) * size, compute).reshape(len(_COLUMNS), size, -1)
    values = values[:, np.argsort(model.response.model_order)] if fit.levels else values
    index = pd.MultiIndex.from_product(
        [query.table.index.to_flat_index(), fit.levels or [model.response.name]], names=["row", "level"]
    )
    return pd.DataFrame(values.T.reshape(-1, len(_COLUMNS)), index, pd.Index(_COLUMNS))


@np.errstate(all="ignore")
def _limits(fit: Fit, X: Any, offset: np.ndarray | None, cov: np.ndarray, cut: float) -> np.ndarray:
    """(columns, levels, rows)."""
    layout, at = fit._model.layout, linearised(fit, X, offset)

    def error(by_predictor: np.ndarray) -> np.ndarray:
        return standard_errors(fit, layout.carry(by_predictor, at.X).T, cov)

    if len(at.predictors) == 1:
        is_free = at.limits is None or np.isfinite(at.fitted[0]) & (at.slopes[0, 0] != 0)
        spread = np.where(is_free, error(np.ones_like(at.predictors)), np.nan)
        errors = np.abs(at.slopes[:, 0]) * spread
        low, high = np.sort(
            [fitted_and_slopes(fit, at.predictors + side * cut * spread, at.limits)[0] for side in (-1, 1)], axis=0
        )
        return np.array([at.fitted, errors, low, high])
    errors = np.array([error(slopes) for slopes in at.slopes])
    if layout.family.numeric:
        return np.array([at.fitted, errors, at.fitted - cut * errors, at.fitted + cut * errors])
    rest = (1 - np.eye(len(errors))) @ at.fitted
    log_odds, margin = (
        np.log(at.fitted / rest),
        np.where(at.fitted * rest == 0, 0 * errors, cut * errors / (at.fitted * rest)),
    )
    return np.array([at.fitted, errors, special.expit(log_odds - margin), special.expit(log_odds + margin)])
