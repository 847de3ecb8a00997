"""`residuals`."""

from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
from scipy import special

from jaxglm.core.families import NumericFamily
from jaxglm.core.layout import Layout
from jaxglm.errors import DataError, check_choice
from jaxglm.model import predicted
from jaxglm.model.model import Model
from jaxglm.model.options import check_seed
from jaxglm.model.result import Fit
from jaxglm.model.sampler import units_of
from jaxglm.model.validity import require_rows
from jaxglm.runtime.placement import compiled
from jaxglm.runtime.threads import serial_blas
from jaxglm.runtime.tiles import map_rows

Kind = Literal["response", "pearson", "deviance", "quantile"]


def residuals(fit: Fit, kind: Kind = "deviance", seed: int | None = None, *, by_unit: bool = False) -> Any:
    """A residual for each row of the fitted table; NaN in a row that was not used.

    A row with a frequency weight has the residual of each of its units. For a table of counts the rows are its cells.

    Args:
        kind: `"response"`: observed minus fitted. `"pearson"`: that over its standard deviation, without any
            dispersion. With more than two levels both have a column for each level, and Pearson's divide by the root
            of its probability. `"deviance"`: the signed root of the row's deviance; unsigned for `Categorical`.
            `"quantile"`: Dunn and Smyth's (1996) randomised residual, which is standard normal if the model is right.
        seed: For `"quantile"`.
        by_unit: Whether to give a row of frequency weight f that many times, and no row that was not used.
    """
    require_rows(fit, "residuals")
    check_choice("kind", kind, get_args(Kind))
    model = fit._model
    chosen = units_of(model, "residuals(by_unit=True)") if by_unit else np.arange(len(model.frequencies))
    values = _of_rows(fit, kind, chosen, check_seed(seed))
    design, rows = model.design, model.problem.used_rows[chosen]
    index, positions = design.table.index, design.table_rows()[rows]
    if by_unit:
        index, positions = index[positions], slice(None)
    elif design.selection.count_column is not None:
        labels = np.array(model.response.levels, object)[model.response.model_order][model.problem.y[rows]]
        index, positions = (
            pd.MultiIndex.from_arrays([list(index[positions]), labels], names=["row", "level"]),
            slice(None),
        )
    spread = np.full((len(index), *values.shape[:-1]), np.nan)
    spread[positions] = values.T
    if values.ndim == 1:
        return pd.Series(spread, index, name=kind)
    return pd.DataFrame(spread[:, np.argsort(model.response.model_order)], index, pd.Index(model.response.levels))


@serial_blas
@np.errstate(divide="ignore", invalid="ignore")
def _of_rows(fit: Fit, kind: Kind, rows: np.ndarray, seed: int) -> np.ndarray:
    """`rows` are positions among the rows used, and may repeat."""
    model, family = fit._model, fit.family
    if family.is_opaque and kind != "response":
        raise DataError(f"A Custom family has only kind='response' residuals, not {kind!r}. See also simulate.")
    fitted = predicted.fitted(model, fit._estimate, *predicted.fitted_rows(model))[:, rows]
    y = model.problem.y[model.problem.used_rows][rows]
    if kind in ("response", "pearson"):
        return _differences(family, fitted, y, standardised=kind == "pearson")
    if isinstance(family, NumericFamily):
        if kind == "deviance":
            return np.sign(y - fitted[0]) * np.sqrt(_row_deviances(fit, model)[rows])
        less, equal, more = family.tails(y, fitted[0], float(fit.dispersion))
    else:
        level = np.arange(len(fitted))[:, None]
        less, equal, more = ((fitted * side).sum(axis=0) for side in (level < y, level == y, level > y))
    if kind == "deviance":
        signs = 1 if family.slopes_per_level else np.where(less < more, -1, 1)
        return signs * np.sqrt(-2 * np.where(equal < 0.5, np.log(equal), np.log1p(-less - more)))
    share = np.random.default_rng(seed).random(len(y))
    lower, upper = less + share * equal, more + (1 - share) * equal
    return np.where(lower < upper, special.ndtri(lower), -special.ndtri(upper))


def _differences(family: Any, fitted: np.ndarray, y: np.ndarray, standardised: bool) -> np.ndarray:
    if family.numeric:
        gaps, variance = y - fitted[0], family.variance(fitted[0]) if standardised else 1
    elif family.fixed_levels:
        gaps, variance = np.where(y == 1, fitted[0], -fitted[1]), fitted[0] * fitted[1]
    else:
        gaps, variance = (np.arange(len(fitted))[:, None] == y) - fitted, fitted
    return np.where(gaps == 0, 0, gaps / np.sqrt(variance)) if standardised else gaps


def _row_deviances(fit: Fit, model: Model) -> np.ndarray:
    z = predicted.link(model, fit._estimate, *predicted.fitted_rows(model))
    y = model.problem.y[model.problem.used_rows]
    loglik = map_rows(compiled(Layout.loglik_at, model.layout), 16, model.problem.placement, z.clip(-1e300), y)
    return np.maximum(-2 * loglik, 0)
