"""`residuals`."""

from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
from scipy import special

from jaxglm.core.families import NumericFamily
from jaxglm.core.layout import Layout
from jaxglm.errors import DataError, check_choice
from jaxglm.inference.delta import HUGE
from jaxglm.model import predicted
from jaxglm.model.model import Model
from jaxglm.model.options import check_seed
from jaxglm.model.result import Fit
from jaxglm.model.sampler import check_table_fits, units_of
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
    if kind in ("response", "pearson"):
        check_table_fits(f"residuals(kind={kind!r})", len(chosen), len(fit.levels), "Use 'quantile' or 'deviance'.")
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
    y = model.problem.y[model.problem.used_rows]
    blocks = [_of_block(fit, kind, X, offset, y[span]) for span, X, offset in predicted.fitted_blocks(model)]
    values = np.concatenate(blocks, axis=-1)[..., rows]
    if kind != "quantile":
        return values
    (less, equal, more), share = values, np.random.default_rng(seed).random(len(rows))
    lower, upper = less + share * equal, more + (1 - share) * equal
    return np.where(lower < upper, special.ndtri(lower), -special.ndtri(upper))


def _of_block(fit: Fit, kind: Kind, X: np.ndarray, offset: np.ndarray | None, y: np.ndarray) -> np.ndarray:
    """The residuals; for `"quantile"`, the chances of less than `y`, of exactly `y`, and of more."""
    model, family, estimate = fit._model, fit.family, fit._estimate
    if kind in ("response", "pearson"):
        return _differences(family, predicted.fitted(model, estimate, X, offset), y, standardised=kind == "pearson")
    if isinstance(family, NumericFamily):
        mean = predicted.fitted(model, estimate, X, offset)[0]
        if kind == "quantile":
            return np.array(family.tails(y, mean, float(fit.dispersion)))
        return np.sign(y - mean) * np.sqrt(_row_deviances(model, predicted.link(model, estimate, X, offset), y))
    less, equal, more = tails = _level_tails(fit, X, offset, y)
    if kind == "quantile":
        return tails
    signs = 1 if family.slopes_per_level else np.where(less < more, -1, 1)
    return signs * np.sqrt(-2 * np.where(equal < 0.5, np.log(equal), np.log1p(-less - more)))


def _level_tails(fit: Fit, X: np.ndarray, offset: np.ndarray | None, y: np.ndarray) -> np.ndarray:
    model, estimate = fit._model, fit._estimate
    if model.layout.bracketed and estimate.limit is None:
        # Merging the levels on each side of a row's own leaves three, however many there were.
        z, splits = predicted.link(model, estimate, X, offset), np.array([y - 1, y])
        around = np.take_along_axis(z, splits.clip(0, len(z) - 1), axis=0)
        around = np.select([splits < 0, splits == len(z)], [-HUGE, HUGE], around)
        return predicted.fitted_at(Layout(fit.family, 3), around, model.placement)
    probs = predicted.fitted(model, estimate, X, offset)
    level = np.arange(len(probs))[:, None]
    return np.array([(probs * side).sum(axis=0) for side in (level < y, level == y, level > y)])


def _differences(family: Any, fitted: np.ndarray, y: np.ndarray, standardised: bool) -> np.ndarray:
    if family.numeric:
        gaps, variance = y - fitted[0], family.variance(fitted[0]) if standardised else 1
    elif family.fixed_levels:
        gaps, variance = np.where(y == 1, fitted[0], -fitted[1]), fitted[0] * fitted[1]
    else:
        gaps, variance = (np.arange(len(fitted))[:, None] == y) - fitted, fitted
    return np.where(gaps == 0, 0, gaps / np.sqrt(variance)) if standardised else gaps


def _row_deviances(model: Model, z: np.ndarray, y: np.ndarray) -> np.ndarray:
    loglik = map_rows(compiled(Layout.loglik_at, model.layout), 16, model.problem.placement, z.clip(-1e300), y)
    return np.maximum(-2 * loglik, 0)
