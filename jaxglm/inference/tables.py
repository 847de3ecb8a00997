"""The table that every test returns."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special


def table_of_tests(
    index: Sequence[str] | pd.Index,
    statistic: ArrayLike,
    df: ArrayLike,
    df_resid: ArrayLike = np.inf,
    **more: ArrayLike,
) -> pd.DataFrame:
    """Chi-squared tests. With a finite `df_resid`, `statistic / df` is referred to the F distribution instead."""
    statistic, df = np.maximum(np.asarray(statistic, float), 0), np.asarray(df, float)
    with np.errstate(all="ignore"):
        tail = np.where(np.isinf(df_resid), special.chdtrc(df, statistic), special.fdtrc(df, df_resid, statistic / df))
    columns = {"statistic": statistic, "df": df, "p_value": np.where(df > 0, tail, np.nan), **more}
    return pd.DataFrame(columns, index if isinstance(index, pd.Index) else pd.Index(index))
