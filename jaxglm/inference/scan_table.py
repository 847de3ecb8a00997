"""The tests of a scan, from its fits."""

import math

import numpy as np
import pandas as pd
from scipy import special

from jaxglm.core.solution import Status
from jaxglm.engine.batch.results import BatchResults


def scan_table(
    results: BatchResults,
    names: pd.Index,
    test: str,
    null_loglik: np.ndarray | None,
    nobs: np.ndarray,
    levels: list[str],
) -> pd.DataFrame:
    """`levels` label a candidate's slopes where it has several. Without `null_loglik` the test is a quadratic form."""
    coef, df = results.coef, results.coef.shape[1]
    se = np.sqrt(np.diagonal(results.cov, axis1=1, axis2=2))
    if null_loglik is not None:
        squared = np.where(results.status == Status.TOO_FEW, np.nan, np.maximum(2 * (results.loglik - null_loglik), 0))
    else:
        finite, squared = np.isfinite(se).all(axis=1), np.full(len(coef), np.nan)
        squared[finite] = (coef[finite] * np.linalg.solve(results.cov[finite], coef[finite][..., None])[..., 0]).sum(
            axis=1
        )
    log_p = log_chi2_sf(squared, df)
    if (finite := np.isfinite(results.df)).any():
        log_p[finite] = log_f_tail(squared[finite], df, results.df[finite])
    columns = {
        "estimate": coef[:, 0] if df == 1 else np.nan,
        "std_error": se[:, 0] if df == 1 else np.nan,
        "statistic": coef[:, 0] / se[:, 0] if test == "wald" and df == 1 else squared,
        "p_value": np.exp(log_p),
        "neg_log10_p": 0 - log_p / math.log(10),
        "nobs": nobs,
        "status": results.labelled_status(names).array,
    }
    for j, level in enumerate(levels if df > 1 else ()):
        columns |= {f"estimate: {level}": coef[:, j], f"std_error: {level}": se[:, j]}
    return pd.DataFrame(columns, names)


def log_f_tail(squared: np.ndarray, df: int, df_test: np.ndarray) -> np.ndarray:
    """The log of the F tail beyond `squared / df`. Where it underflows, the leading terms of its expansion."""
    with np.errstate(all="ignore"):
        half, ratio = df_test / 2, squared / df_test
        far = -half * np.log1p(ratio) + (1 - df / 2) * np.log1p(1 / ratio) - np.log(half) - special.betaln(half, df / 2)
        tail = special.fdtrc(df, df_test, squared / df)
        return np.where(tail < 1e-300, far + (df - 2) * df_test / (df_test + 2) / squared, np.log(tail))


def log_chi2_sf(x: np.ndarray, df: int) -> np.ndarray:
    """The log of the chi-squared tail, from its finite series, which does not underflow."""
    half = x / 2
    total = math.log(2) + special.log_ndtr(-np.sqrt(x)) if df % 2 else np.full(len(x), -np.inf)
    with np.errstate(invalid="ignore"):
        for power in np.arange(df % 2 / 2, df / 2):
            total = np.logaddexp(total, special.xlogy(power, half) - half - special.gammaln(power + 1))
    return np.minimum(total, 0)
