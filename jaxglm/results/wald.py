"""Wald tests and intervals, in the columns of `tidy`."""

import numpy as np
import pandas as pd
from scipy import special

from jaxglm.errors import check_level


def critical_value(level: float, df: float | np.ndarray) -> float | np.ndarray:
    check_level(level)
    return special.ndtri(0.5 + level / 2) if np.isinf(df).all() else special.stdtrit(df, 0.5 + level / 2)


def wald_table(
    estimate: np.ndarray, se: np.ndarray, df: float | np.ndarray, index: pd.Index, level: float, exponentiate: bool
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
    return pd.DataFrame(columns, index)
