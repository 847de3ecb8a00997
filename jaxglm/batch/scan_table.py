"""The tests of a scan, from its fits."""

import math

import numpy as np
import pandas as pd
from scipy import special

from jaxglm.batch.results import TOO_FEW, Results


def scan_table(
    results: Results, names: pd.Index, test: str, null_loglik: np.ndarray, nobs: np.ndarray, levels: list[str]
) -> pd.DataFrame:
    """`levels` label a candidate's slopes where it has several."""
    coef, df = results.coef, results.coef.shape[1]
    se = np.sqrt(np.diagonal(results.cov, axis1=1, axis2=2))
    if test == "lr":
        squared = np.where(results.codes == TOO_FEW, np.nan, np.maximum(2 * (results.loglik - null_loglik), 0))
    else:
        finite, squared = np.isfinite(se).all(axis=1), np.full(len(coef), np.nan)
        squared[finite] = (coef[finite] * np.linalg.solve(results.cov[finite], coef[finite][..., None])[..., 0]).sum(
            axis=1
        )
    log_p = log_chi2_sf(squared, df)
    if test == "wald" and (exact := np.isfinite(results.df)).any():
        log_p[exact] = log_t_tails(squared[exact], results.df[exact])
    columns = {
        "estimate": coef[:, 0] if df == 1 else np.nan,
        "std_error": se[:, 0] if df == 1 else np.nan,
        "statistic": coef[:, 0] / se[:, 0] if test == "wald" and df == 1 else squared,
        "p_value": np.exp(log_p),
        "neg_log10_p": 0 - log_p / math.log(10),
        "nobs": nobs,
        "status": results.status(names).array,
    }
    for j, level in enumerate(levels if df > 1 else ()):
        columns |= {f"estimate: {level}": coef[:, j], f"std_error: {level}": se[:, j]}
    return pd.DataFrame(columns, names)


def log_t_tails(squared: np.ndarray, df: np.ndarray) -> np.ndarray:
    """The log of both tails of the t distribution. Where they underflow, the leading terms of their expansion."""
    with np.errstate(all="ignore"):
        half, ratio = df / 2, squared / df
        far = -half * np.log1p(ratio) + np.log1p(1 / ratio) / 2 - np.log(half) - special.betaln(half, 0.5)
        tails = 2 * special.stdtr(df, -np.sqrt(squared))
        return np.where(tails < 1e-300, far - df / (df + 2) / squared, np.log(tails))


def log_chi2_sf(x: np.ndarray, df: int) -> np.ndarray:
    """The log of the chi-squared tail, from its finite series, which does not underflow."""
    half = x / 2
    total = math.log(2) + special.log_ndtr(-np.sqrt(x)) if df % 2 else np.full(len(x), -np.inf)
    with np.errstate(invalid="ignore"):
        for power in np.arange(df % 2 / 2, df / 2):
            total = np.logaddexp(total, special.xlogy(power, half) - half - special.gammaln(power + 1))
    return np.minimum(total, 0)
