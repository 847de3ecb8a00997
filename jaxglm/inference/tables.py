"""The table that every test returns."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special


def table_of_tests(index: Any, statistic: Any, df: Any, df_resid: float = np.inf, **more: Any) -> pd.DataFrame:
    """Chi-squared tests. With a finite `df_resid`, `statistic / df` is referred to the F distribution instead."""
    statistic, df = np.maximum(np.asarray(statistic, float), 0), np.asarray(df, float)
    with np.errstate(all="ignore"):
        tail = special.chdtrc(df, statistic) if np.isinf(df_resid) else special.fdtrc(df, df_resid, statistic / df)
    columns = {"statistic": statistic, "df": df, "p_value": np.where(df > 0, tail, np.nan), **more}
    return pd.DataFrame(columns, pd.Index(index))
