"""Wald tests and intervals, in the columns of `tidy`."""

from typing import Literal, get_args

import numpy as np
import pandas as pd
from scipy import special

from jaxglm.errors import check_choice, check_level

Adjustment = Literal["holm", "bh"]


def adjusted(p_values: np.ndarray, adjust: Adjustment) -> np.ndarray:
    """Holm's p-values, or Benjamini and Hochberg's. A NaN stays NaN, and does not count as a test."""
    check_choice("adjust", adjust, get_args(Adjustment))
    order = np.argsort(p_values)[: np.count_nonzero(~np.isnan(p_values))]
    rising, ranks, result = p_values[order], np.arange(1, len(order) + 1), np.full(len(p_values), np.nan)
    if adjust == "holm":
        result[order] = np.maximum.accumulate(rising * ranks[::-1])
    else:
        result[order] = np.minimum.accumulate((rising * len(order) / ranks)[::-1])[::-1]
    return np.minimum(result, 1)


def critical_value(level: float, df: float | np.ndarray) -> float | np.ndarray:
    check_level(level)
    return special.ndtri(0.5 + level / 2) if np.isinf(df).all() else special.stdtrit(df, 0.5 + level / 2)


def wald_table(
    estimate: np.ndarray,
    se: np.ndarray,
    df: float | np.ndarray,
    index: pd.Index,
    level: float,
    exponentiate: bool,
    adjust: Adjustment | None = None,
) -> pd.DataFrame:
    margin = critical_value(level, df) * se
    shown = np.exp if exponentiate else np.array
    with np.errstate(all="ignore"):
        columns = {
            "estimate": shown(estimate),
            "std_error": se,
            "statistic": estimate / se,
            "p_value": 2 * special.stdtr(df, -np.abs(estimate / se)),
            "conf_low": shown(estimate - margin),
            "conf_high": shown(estimate + margin),
        }
    if adjust is not None:
        columns["p_adjusted"] = adjusted(columns["p_value"], adjust)
    return pd.DataFrame(columns, index)
